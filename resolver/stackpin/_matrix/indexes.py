"""What only a vendor's index supplies: companions of a CUDA build, and wheels behind stubs."""

import re
from fnmatch import fnmatchcase

from msgspec import Struct
from packaging.version import Version

from stackpin._core.finding import Evidence
from stackpin._matrix.conditions import specifier
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Companions(Struct, frozen=True, forbid_unknown_fields=True):
    """Packages that a vendor builds once for each variant of another, on the same index."""

    of: str
    packages: tuple[str, ...]
    evidence: tuple[Evidence, ...]
    unlisted: tuple[str, ...] = ()  # it builds these too, but the matrix lacks those builds
    addresses: tuple[str, ...] = ()  # regular expressions for that index and its mirrors

    def __post_init__(self) -> None:
        check_patterns("|".join(self.addresses))


class Vendor(Struct, frozen=True, forbid_unknown_fields=True):
    """An index other than PyTorch's, and the packages that it serves."""

    word: str  # in its address
    prefixes: tuple[str, ...]  # of the packages' names
    per_torch: bool = False  # its addresses also name a torch release


class Stubs(Struct, frozen=True, forbid_unknown_fields=True):
    """Sdists that hold no code, and download the real wheel when they are built."""

    packages: tuple[str, ...]  # globs
    index: str
    evidence: tuple[Evidence, ...]


class Lockstep(Struct, frozen=True, forbid_unknown_fields=True):
    """Parts that a package needs in its own version, and does not declare so."""

    package: str
    versions: str
    parts: tuple[str, ...]
    evidence: tuple[Evidence, ...]


class _File(Struct, forbid_unknown_fields=True):
    companions: tuple[Companions, ...] = ()
    vendors: tuple[Vendor, ...] = ()
    stubs: tuple[Stubs, ...] = ()
    lockstep: tuple[Lockstep, ...] = ()


def _load(matrix: Matrix) -> list[_File]:
    return [read(path, _File) for path in matrix.paths("indexes.toml")]


def companions(matrix: Matrix, package: str) -> list[str]:
    entries = (entry for file in matrix.once(_load) for entry in file.companions)
    return [name for entry in entries if entry.of == package for name in entry.packages]


def is_unlisted_companion(matrix: Matrix, name: str) -> bool:
    return any(name in entry.unlisted for file in matrix.once(_load) for entry in file.companions)


def is_companions_index(matrix: Matrix, url: str) -> bool:
    entries = (entry for file in matrix.once(_load) for entry in file.companions)
    return any(re.search(address, url) for entry in entries for address in entry.addresses)


def vendors(matrix: Matrix) -> list[Vendor]:
    return [entry for file in matrix.once(_load) for entry in file.vendors]


def lockstep(matrix: Matrix, package: str, version: Version) -> list[Lockstep]:
    return [e for e in matrix.once(_lockstep_of, package) if version in specifier(e.versions)]


def _lockstep_of(matrix: Matrix, package: str) -> list[Lockstep]:
    return [e for file in matrix.once(_load) for e in file.lockstep if e.package == package]


def stubs_of(matrix: Matrix, package: str) -> Stubs | None:
    """The entry that an sdist of this package belongs to."""
    entries = (entry for file in matrix.once(_load) for entry in file.stubs)
    return next((e for e in entries if any(fnmatchcase(package, g) for g in e.packages)), None)
