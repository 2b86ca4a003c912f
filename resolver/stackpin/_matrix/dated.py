"""When the engines' usual dependencies were released, and for which Pythons."""

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._matrix.store import Matrix, read


class DatedRelease(Struct, frozen=True, array_like=True):
    version: str
    day: str
    requires_python: str


class _File(Struct, forbid_unknown_fields=True):
    releases: list[DatedRelease]  # final, and not yanked


class _Listed(Struct):
    dated: list[str] = []
    precautions: list[str] = []


def left_open(matrix: Matrix, guarded: bool = True) -> list[str]:
    """The packages that were read, each before those that it requires.

    `guarded`: also those that projects cap as a precaution."""
    listed = matrix.once(_listed)
    return [name for name in listed.dated if guarded or name not in listed.precautions]


def _listed(matrix: Matrix) -> _Listed:
    return next((read(path, _Listed) for path in matrix.paths("libraries.toml")[-1:]), _Listed())


def dated_path(package: str) -> str:
    return f"measured/dated/{package}.json"


def release_days(matrix: Matrix, package: str, python: str | None) -> dict[Version, str]:
    """The day of each release that this Python can install. Empty if the package was not read."""
    return matrix.once(_release_days, package, python)


def _release_days(matrix: Matrix, package: str, python: str | None) -> dict[Version, str]:
    paths = matrix.paths(dated_path(package))
    if not paths:
        return {}
    return {
        Version(each.version): each.day
        for each in read(paths[-1], _File).releases
        if python is None or f"{python}.99" in SpecifierSet(each.requires_python)
    }
