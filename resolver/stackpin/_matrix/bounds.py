"""bounds/: the passages that decide a rule's range, and which releases have them."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.version import Version

from stackpin._core import requirements
from stackpin._matrix.conditions import check_range, specifier
from stackpin._matrix.marks import Mark
from stackpin._matrix.store import Matrix, UnreadableFile, read

Verdicts = dict[Version, bool | None]  # None: the files to look in are gone
SIGNS = {True: "#", False: ".", None: "?"}
UNREAD = " "


class Bound(Struct, frozen=True, forbid_unknown_fields=True):
    """What the releases in a rule's range, and no others, have in common."""

    has: dict[str, str] = {}  # globs, separated by spaces -> a pattern
    lacks: dict[str, str] = {}
    within: str = ""  # the part of the range that comes from another source

    def __post_init__(self) -> None:
        check_range(self.within)
        if not self.marks:
            raise ValueError("a bound needs `has` or `lacks`")

    @property
    def marks(self) -> list[tuple[Mark, bool]]:
        tables = ((self.has, True), (self.lacks, False))
        return [
            (Mark(tuple(files.split()), pattern), wanted)
            for table, wanted in tables
            for files, pattern in table.items()
        ]

    @property
    def digest(self) -> str:
        """Stored with the verdicts, so that those of an edited bound do not count."""
        from hashlib import sha256  # slow to load, and `check` needs no digest

        return sha256(msgspec.json.encode(self)).hexdigest()[:8]


class BoundTable(Struct, frozen=True, forbid_unknown_fields=True):
    releases: dict[str, str] = {}  # by package, those that are read
    rules: dict[str, dict[str, Bound]] = {}  # by id, then by package

    def __post_init__(self) -> None:
        for text in self.releases.values():
            check_range(text)

    def of(self, package: str) -> dict[str, Bound]:
        return {id: each[package] for id, each in self.rules.items() if package in each}

    @property
    def packages(self) -> list[str]:
        return sorted({package for each in self.rules.values() for package in each})


class Row(Struct, frozen=True, array_like=True):
    rule: str
    digest: str
    signs: str  # one for each release


class _File(Struct):
    releases: list[str]
    rules: list[Row]


def _load_table(matrix: Matrix) -> BoundTable:
    root = matrix.roots[0]
    paths = [*root.glob("bounds.toml"), *sorted(root.glob("bounds/*.toml"))]
    tables = [read(path, BoundTable) for path in paths]
    return BoundTable(
        {package: text for table in tables for package, text in table.releases.items()},
        {id: bounds for table in tables for id, bounds in table.rules.items()},
    )


def bound_table(matrix: Matrix) -> BoundTable:
    return matrix.once(_load_table)


def bounds_path(package: str) -> str:
    return f"measured/bounds/{package}.json"


def _load(matrix: Matrix, package: str, root: Path) -> dict[str, Verdicts]:
    bounds, path = bound_table(matrix).of(package), root / bounds_path(package)
    found: dict[str, Verdicts] = {id: {} for id in bounds}
    file = read(path, _File) if path in matrix.paths(bounds_path(package)) else _File([], [])
    meanings = {sign: verdict for verdict, sign in SIGNS.items()}
    try:
        versions = list(map(Version, file.releases))
        for row in file.rules:
            if row.rule in bounds and row.digest == bounds[row.rule].digest:
                pairs = zip(versions, row.signs, strict=True)
                found[row.rule] = {v: meanings[sign] for v, sign in pairs if sign in meanings}
    except ValueError as error:
        raise UnreadableFile(path, str(error)) from error
    return found


def verdicts(matrix: Matrix, package: str, root: Path) -> dict[str, Verdicts]:
    """By rule, what one folder of the matrix knows of each release, oldest first."""
    return matrix.once(_load, package, root)


def range_of(found: Mapping[Version, bool | None], typed: str) -> str | None:
    """The range of the releases that meet a bound. Before the first read, `typed` stands."""
    met = {version: bool(found[version]) for version in sorted(found)}
    if not any(met.values()):
        return None
    oldest = min(met)
    starts = (str(clause) for clause in specifier(typed) if clause.operator == ">=")
    floor = [start for start in starts if met[oldest] and oldest in specifier(start)]
    return ",".join(filter(None, [*floor, requirements.range_of(met)]))
