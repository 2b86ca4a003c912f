"""Where a package's wheels say what it serves. read_serves.toml explains the fields."""

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.fact_ranges import Table
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class _Strict(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Keys(_Strict, frozen=True):
    table: Table
    files: tuple[str, ...]
    names: tuple[str, ...]
    backend: str | None = None


class Pattern(_Strict, frozen=True):
    table: Table
    files: tuple[str, ...]
    pattern: str
    name: str = r"\1"
    value: str = ""
    only_with: str = ""
    evaluate: bool = False
    backend: str | None = None

    def __post_init__(self) -> None:
        check_patterns(self.pattern, self.only_with)


class Ability(_Strict, frozen=True):
    name: str
    files: tuple[str, ...]
    guard: str
    signs: tuple[str, ...]


class Backends(_Strict, frozen=True):
    files: tuple[str, ...]
    enum: str
    guard_files: tuple[str, ...]
    guard: str
    registered: tuple[str, ...] = ()
    sms: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()
    cache_dtypes: tuple[str, ...] = ()
    head_sizes: tuple[int, ...] = ()
    block_sizes: tuple[int, ...] = ()


class ServesSpec(_Strict, frozen=True):
    oldest: str
    expects: dict[Table, str] = {}
    assume: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    tasks: dict[str, str] = {}
    entry_classes: tuple[str, ...] = ()
    schemes: tuple[str, ...] = ()
    parsers: tuple[str, ...] = ()
    keys: tuple[Keys, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    abilities: tuple[Ability, ...] = ()
    backends: Backends | None = None

    def __post_init__(self) -> None:
        for version in (self.oldest, *self.expects.values()):
            Version(version)


class Specs(_Strict, frozen=True):
    fallbacks: dict[str, str] = {}
    packages: dict[str, ServesSpec] = {}


def _load(matrix: Matrix) -> Specs:
    files = [read(path, Specs) for path in matrix.paths("read_serves.toml")]
    return Specs(
        {name: kind for file in files for name, kind in file.fallbacks.items()},
        {name: spec for file in files for name, spec in file.packages.items()},
    )


def serves_specs(matrix: Matrix) -> Specs:
    return matrix.once(_load)
