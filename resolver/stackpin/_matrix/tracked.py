"""The packages that the matrix tracks, and how each is measured."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._matrix.builds import Dotted
from stackpin._matrix.store import Matrix, read

_Name = Annotated[str, Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]


class Package(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of tracked.toml, whose comments explain the fields."""

    name: _Name
    since: dict[str, str] = {}
    pinned_by: tuple[str, ...] = ()
    prereleases: bool = False
    core: tuple[str, ...] = ()
    read: tuple[str, ...] = ("*",)
    ignore: tuple[str, ...] = ()
    by_cuda: bool = False
    dlopens: bool = False
    sdists: bool = False
    metadata_only: bool = False
    reviewed: dict[str, str] = {}
    skip: dict[str, str] = {}

    def __post_init__(self) -> None:
        for version in self.since.values():
            Version(version)
        for versions in (*self.reviewed, *self.skip):
            SpecifierSet(versions)


class _File(Struct, forbid_unknown_fields=True):
    pythons: tuple[Dotted, ...] = ()
    oldest_glibc: Dotted | None = None
    cuda_sonames: tuple[str, ...] = ()
    packages: tuple[Package, ...] = ()


def _load(matrix: Matrix) -> list[_File]:
    return [read(path, _File) for path in matrix.paths("tracked.toml")]


def tracked_packages(matrix: Matrix) -> dict[str, Package]:
    """In the order of the file, where a package follows those that pin it."""
    return {package.name: package for file in matrix.once(_load) for package in file.packages}


def select_packages(matrix: Matrix, names: Sequence[str]) -> list[Package]:
    """The tracked packages of these names; all of them if there is none."""
    tracked = tracked_packages(matrix)
    if not tracked:
        raise InputError(f"{matrix.roots[0]} is not a matrix folder: it has no tracked.toml")
    wanted = set(map(canonicalize_name, names))
    if unknown := sorted(wanted - tracked.keys()):
        raise InputError(f"{unknown[0]!r} is not tracked; these are: {', '.join(tracked)}")
    return [package for name, package in tracked.items() if name in wanted or not wanted]


def known_pythons(matrix: Matrix) -> tuple[str, ...]:
    return tuple(dict.fromkeys(python for file in matrix.once(_load) for python in file.pythons))


def oldest_glibc(matrix: Matrix) -> Version:
    stated = (file.oldest_glibc for file in reversed(matrix.once(_load)))
    return Version(next(filter(None, stated), "2.0"))


def cuda_sonames(matrix: Matrix) -> tuple[str, ...]:
    """Patterns for the sonames that NVIDIA's driver and packages provide."""
    return tuple(pattern for file in matrix.once(_load) for pattern in file.cuda_sonames)


def reason_for(table: dict[str, str], version: Version) -> str | None:
    """The entry of a package's `reviewed` or `skip` table that covers a release."""
    for versions, reason in table.items():
        if SpecifierSet(versions).contains(version, prereleases=True):
            return reason
    return None
