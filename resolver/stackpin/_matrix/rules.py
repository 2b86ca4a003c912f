"""Known breaks: what a binary cannot say, each with its source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from stackpin._core.errors import InputError
from stackpin._core.finding import Evidence, Kind, Severity
from stackpin._core.kinds import JUDGE_IDS
from stackpin._core.stack import Launch
from stackpin._core.target import TargetSpec
from stackpin._matrix.conditions import Condition, check_range
from stackpin._matrix.importers import import_plan
from stackpin._matrix.packages import package_table
from stackpin._matrix.store import Matrix, read

MOVED_RANGES = "measured/ranges.json"


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that triggers a rule."""

    pins: tuple[str, ...] = ()
    gpu: str | None = None
    driver: str | None = None
    python: str | None = None
    cpu: str | None = None
    glibc: str | None = None
    toolkit: str | None = None
    image: str | None = None
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # beside the first of the rule's `flags`
    model: dict[str, Any] | None = None  # the config of a model on the hub
    code: str | None = None  # its own.py, which the config names
    log: str | None = None  # the failing program's output; a signature must match it

    @property
    def target(self) -> TargetSpec:
        gpus = [self.gpu] if self.gpu else []
        machine = self.driver, self.python, self.cpu, self.glibc
        return TargetSpec.of(gpus, *machine, self.features, toolkit=self.toolkit)


class Shown(Condition, frozen=True, kw_only=True):
    """What in an input settles a rule's `when`."""

    label: str | None = None  # a glob for the local version of the rule's first package
    flag: str | None = None  # of the launch, with its value


class Rule(Condition, frozen=True, kw_only=True):
    """One known break. The first of its `packages` is the one affected."""

    id: str
    message: str
    fix: str
    evidence: tuple[Evidence, ...]
    example: Example
    severity: Severity = "error"  # an error whose condition stays open is a warning
    last_resort: bool = False  # a release or image that triggers it comes after all that do not
    shown_by: tuple[Shown, ...] = ()  # if any of these holds, `when` does
    ruled_out_by: tuple[Shown, ...] = ()  # if any of these holds, `when` does not
    fix_without_float16: str | None = None  # the only remedy for a model that overflows in it
    warn_otherwise: bool = False  # with its features off it is a warning, not nothing
    yields_to: tuple[str, ...] = ()  # findings about the same package that say it already
    blame: tuple[str, ...] = ()  # the packages to name, if not all of `packages`
    signatures: tuple[str, ...] = ()  # regular expressions for the error text
    requires: tuple[str, ...] = ()  # requirements that avoid it; the solver adds them
    overrides: bool = False  # `requires` replaces the bound that the package declares
    turn_off: tuple[str, ...] = ()  # features that launch flags can turn off to avoid it

    def __post_init__(self) -> None:
        try:
            super().__post_init__()
        except ValueError as error:
            raise ValueError(f"rule {self.id}: {error}") from None

    @property
    def kind(self) -> Kind:
        return Kind(
            self.id,
            yields_to=self.yields_to,
            about_python=bool(self.python),
            last_resort=self.last_resort,
        )

    def example_launch(self, *more: str) -> Launch:
        launch = Launch.of((*self.flags[:1], *self.example.flags, *more))
        return replace(launch, args=(*" ".join(self.commands[:1]).split(), *launch.args))

    @property
    def requirements(self) -> list[Requirement]:
        try:
            return [Requirement(text) for text in self.requires]
        except InvalidRequirement as error:
            raise InputError(f"rule {self.id} has a bad `requires`: {error}") from error


class RuleFile(Struct, forbid_unknown_fields=True):
    rule: tuple[Rule, ...] = ()


class MovedRange(Struct, frozen=True):
    """A bundled rule's range, as releases that a user measured have ended or extended it."""

    rule: str
    package: str
    typed: str
    measured: str

    def __post_init__(self) -> None:
        check_range(self.measured)


class _MovedFile(Struct):
    ranges: list[MovedRange]


def _load_moved(matrix: Matrix) -> list[MovedRange]:
    return [each for path in matrix.paths(MOVED_RANGES) for each in read(path, _MovedFile).ranges]


def moved_ranges(matrix: Matrix) -> list[MovedRange]:
    return matrix.once(_load_moved)


def _read(matrix: Matrix, path: Path) -> Iterator[Rule]:
    moved = moved_ranges(matrix) if path.is_relative_to(matrix.roots[0]) else ()
    for rule in read(path, RuleFile).rule:
        for each in moved:
            # A later stackpin that has changed the range knows better.
            if each.rule == rule.id and rule.packages.get(each.package) == each.typed:
                rule = replace(rule, packages=rule.packages | {each.package: each.measured})
        yield rule


def _load(matrix: Matrix) -> tuple[Rule, ...]:
    paths = matrix.paths("rules/*.toml")
    for folder in matrix.rule_folders:
        if not folder.is_dir():
            raise InputError(f"the rules folder {folder} does not exist")
        paths += sorted(folder.glob("*.toml"))
    # A later rule with the same id replaces the earlier, so users can correct a bundled one.
    return tuple({rule.id: rule for path in paths for rule in _read(matrix, path)}.values())


def rules(matrix: Matrix) -> tuple[Rule, ...]:
    return matrix.once(_load)


def _all_rules(matrix: Matrix) -> tuple[Rule, ...]:
    paths = matrix.paths("rules/diagnose/*.toml")
    log_only = [rule for path in paths for rule in _read(matrix, path)]
    return tuple({rule.id: rule for rule in (*log_only, *rules(matrix))}.values())


def all_rules(matrix: Matrix) -> tuple[Rule, ...]:
    """The judge's rules, and those that only a log can show."""
    return matrix.once(_all_rules)


def _by_package(matrix: Matrix) -> dict[str, list[Rule]]:
    table = package_table(matrix)
    index: dict[str, list[Rule]] = {}
    for rule in rules(matrix):
        for name in table.matching(next(iter(rule.packages), "")):
            index.setdefault(name, []).append(rule)
    return index


def rules_for(matrix: Matrix, name: str) -> list[Rule]:
    """The rules that affect a package; for "", those that name none."""
    return matrix.once(_by_package).get(name, [])


def finding_ids(matrix: Matrix) -> frozenset[str]:
    """Every id that the judge can give a finding, or gave one before it became a log's rule."""
    return JUDGE_IDS.union((rule.id for rule in all_rules(matrix)), import_plan(matrix).rules)
