"""The bounds that libraries without GPU code declare, or test as they run."""

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.store import Matrix, read


class LibraryBound(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Every release that was read, from `first` to `last`, has this bound."""

    requires: str
    first: str
    last: str
    tested_in: str | None = None  # the file that it is tested by; None: it is only declared
    when: str | None = None  # the test is made only then
    added_in: str | None = None  # they lack it, and this release added it soon after
    feature: str | None = None  # with this on, `when` holds
    beside: str | None = None  # the test is made only if this package is there too
    without: tuple[str, ...] = ()  # beside one of these, it is no news
    unless: str | None = None  # a variable that turns the test off


class _File(Struct, forbid_unknown_fields=True):
    releases: list[str]  # oldest first
    bounds: list[LibraryBound]


def library_path(package: str) -> str:
    return f"measured/libraries/{package}.json"


def libraries(matrix: Matrix) -> frozenset[str]:
    return matrix.once(_libraries)


def library_bounds(matrix: Matrix, package: str, version: Version) -> list[list[LibraryBound]]:
    """Those of a release that was read, or of the two around a development build."""
    if package not in libraries(matrix):
        return []
    places, bounds = matrix.once(_load, package)
    text = version.base_version if version.is_devrelease else str(version)
    if (place := places.get(text, places.get(f"{text}.0"))) is None:
        return []
    around = (place - 1, place) if version.is_devrelease else (place,)
    return [[b for b in bounds if places[b.first] <= each <= places[b.last]] for each in around]


def own_bounds(matrix: Matrix, package: str, version: Version) -> list[LibraryBound]:
    """Without those that only its later releases added."""
    around = library_bounds(matrix, package, version)
    return [bound for bounds in around for bound in bounds if not bound.added_in]


def library_releases(matrix: Matrix, package: str) -> list[Version]:
    """Those that were read, oldest first."""
    return matrix.once(_releases, package)


def _releases(matrix: Matrix, package: str) -> list[Version]:
    return sorted(map(Version, matrix.once(_load, package)[0]))


def _libraries(matrix: Matrix) -> frozenset[str]:
    return frozenset(path.stem for path in matrix.paths(library_path("*")))


def _load(matrix: Matrix, package: str) -> tuple[dict[str, int], list[LibraryBound]]:
    file = read(matrix.paths(library_path(package))[-1], _File)
    return {release: place for place, release in enumerate(file.releases)}, file.bounds
