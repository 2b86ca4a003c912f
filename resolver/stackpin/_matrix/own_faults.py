"""Why a release cannot import itself, whatever the versions of its dependencies."""

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.conditions import specifier
from stackpin._matrix.store import Matrix, UnreadableFile, read

STDLIB = "stdlib.json"


class OwnFault(Struct, frozen=True, omit_defaults=True):
    """With neither `pythons` nor `holders`, the release lacks a module or a name of its own."""

    what: str  # such as `uses typing.Unpack`
    file: str
    pythons: str = ""  # those that it fails on: `<3.10` or `>=3.12`
    holders: tuple[str, ...] = ()  # packages that supply the module; the first is to be installed
    bare: tuple[str, ...] = ()  # the extras with which nothing brings a holder; "" for no extra
    use: str | None = None  # only this part of the release fails
    importers: tuple[str, ...] = ()  # the releases
    instead: str | None = None  # the nearest release that works on the Python at `edge`
    beside: str | None = None  # that `use` is for

    @property
    def edge(self) -> str:
        """The Python that fails, next to one that works."""
        return self._python(-self.pythons.startswith("<"))

    @property
    def working_python(self) -> str:
        return self._python(-self.pythons.startswith(">"))

    def _python(self, step: int) -> str:
        return f"3.{int(self.pythons.rpartition('.')[2]) + step}"

    def is_on(self, python: str | None) -> bool:
        return not self.pythons or (python is not None and python in specifier(self.pythons))


class _File(Struct):
    faults: list[OwnFault]


class Stdlib(Struct):
    """A name is `module:`, `module:name`, `module:name[]` for a subscript, or `builtins:|`."""

    pythons: list[str]
    lacking: list[tuple[str, str]]  # a range of Pythons, and the names that they lack


def own_faults_path(package: str) -> str:
    return f"measured/source/own/{package}.json"


def own_faults(matrix: Matrix, package: str, version: Version) -> list[OwnFault]:
    return [fault for fault in matrix.once(_load, package) if version.public in fault.importers]


def _load(matrix: Matrix, package: str) -> list[OwnFault]:
    """A later stackpin may bring newer records than the last update made, so all layers count."""
    found = []
    for path in matrix.paths(own_faults_path(package)):
        faults = read(path, _File).faults
        try:
            for fault in () if matrix.is_bundled(path) else faults:
                (
                    specifier(fault.pythons),
                    Version(fault.instead or "0"),
                    fault.pythons and fault.edge,
                )
        except ValueError as error:
            raise UnreadableFile(path, str(error)) from error
        found += faults
    return found
