"""Marks: passages that were looked for in the source of each release of a package."""

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Mark(Struct, frozen=True, forbid_unknown_fields=True):
    files: tuple[str, ...]  # globs
    pattern: str = ""

    def __post_init__(self) -> None:
        check_patterns(self.pattern)


class MarkSpec(Struct, frozen=True, forbid_unknown_fields=True):
    since: str  # the first release that is read
    marks: dict[str, Mark]


class Marked(Struct, frozen=True, array_like=True):
    version: str
    marks: tuple[str, ...]


class _File(Struct):
    releases: list[Marked]


def _load_specs(matrix: Matrix) -> dict[str, MarkSpec]:
    files = (read(path, dict[str, MarkSpec]) for path in matrix.paths("marks.toml"))
    return {package: spec for file in files for package, spec in file.items()}


def mark_specs(matrix: Matrix) -> dict[str, MarkSpec]:
    return matrix.once(_load_specs)


def _owners(matrix: Matrix) -> dict[str, str]:
    return {mark: package for package, spec in mark_specs(matrix).items() for mark in spec.marks}


def package_of(matrix: Matrix, mark: str) -> str | None:
    return matrix.once(_owners).get(mark)


def marks_path(package: str) -> str:
    return f"measured/marks/{package}.json"


def _load(matrix: Matrix, package: str) -> dict[Version, tuple[str, ...]]:
    records = (
        each for path in matrix.paths(marks_path(package)) for each in read(path, _File).releases
    )
    return dict(sorted({Version(each.version): each.marks for each in records}.items()))


def marked_releases(matrix: Matrix, package: str) -> dict[Version, tuple[str, ...]]:
    """Oldest first."""
    return matrix.once(_load, package)


def _marks_of(matrix: Matrix, package: str, version: Version) -> tuple[str, ...]:
    known = marked_releases(matrix, package)
    return next((known[each] for each in reversed(known) if each <= version), ())


def marks_of(matrix: Matrix, package: str, version: Version) -> tuple[str, ...]:
    """That release's marks, or else those of the last one before it that was read."""
    return matrix.once(_marks_of, package, version)
