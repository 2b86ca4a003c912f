"""imports.toml: where the walk of a package's imports starts, and whose releases it is held to."""

from typing import Literal

from msgspec import Struct

from stackpin._matrix.engines import engines
from stackpin._matrix.store import Matrix, read


class Use(Struct, frozen=True, forbid_unknown_fields=True):
    """A part of a package that only some users load."""

    name: str
    starts: tuple[str, ...]
    assume: tuple[str, ...] = ()
    beside: str | None = None
    extras: tuple[str, ...] = ()
    versions: str = ""


class Importer(Struct, frozen=True, forbid_unknown_fields=True):
    oldest: str
    starts: tuple[str, ...]
    assume: tuple[str, ...] = ()
    feature: str | None = None
    uses: tuple[Use, ...] = ()
    patched_by: str | None = None
    subclassed_by: tuple[str, ...] = ()
    spans_releases: bool = False


class Dependency(Struct, frozen=True, forbid_unknown_fields=True):
    package: str
    versions: str
    against: Literal["all", "projects", "none"] = "all"
    listed: str | None = None
    unlisted: str | None = None
    stubs: dict[str, tuple[str, ...]] = {}
    seeded: bool = False
    doubted: str | None = None
    as_files: str | None = None
    in_house: str | None = None
    sdists: bool = False


class FormerRule(Struct, frozen=True, forbid_unknown_fields=True):
    """A rule that the measurements replaced. Its findings keep its id."""

    importer: str
    module: str
    names: tuple[str, ...] = ()  # none: the module itself is missing

    def covers(self, module: str, name: str | None) -> bool:
        return module == self.module and (name in self.names if name else not self.names)


class ImportPlan(Struct, frozen=True, forbid_unknown_fields=True):
    importers: dict[str, Importer] = {}
    dependencies: dict[str, Dependency] = {}  # by top-level module
    rules: dict[str, FormerRule] = {}  # by id
    engine_uses: dict[str, tuple[Use, ...]] = {}  # by package
    holders: dict[str, tuple[str, ...]] = {}  # by top-level module


def _load(matrix: Matrix) -> ImportPlan:
    plans = [read(path, ImportPlan) for path in matrix.paths("imports.toml")]
    uses = {package: each for plan in plans for package, each in plan.engine_uses.items()}
    importers = {
        engine.package: Importer(r.oldest, r.starts, r.assume, uses=uses.get(engine.package, ()))
        for engine in engines(matrix).values()
        if (r := engine.read)
    }
    return ImportPlan(
        importers | {name: each for plan in plans for name, each in plan.importers.items()},
        {module: each for plan in plans for module, each in plan.dependencies.items()},
        {id: each for plan in plans for id, each in plan.rules.items()},
        holders={module: each for plan in plans for module, each in plan.holders.items()},
    )


def import_plan(matrix: Matrix) -> ImportPlan:
    return matrix.once(_load)
