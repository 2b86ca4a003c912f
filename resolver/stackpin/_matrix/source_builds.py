"""source_builds.toml: what reading a setup.py cannot tell about a build against torch."""

from typing import Literal

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.conditions import version_within
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Listed(Struct, frozen=True, forbid_unknown_fields=True):
    """Releases that compile CUDA against torch."""

    name: str
    source: str
    versions: str = ""
    toolkit: str = ""
    env: dict[str, str] = {}
    archs: dict[str, tuple[int, ...]] = {}
    imports_torch: bool = False  # no release has a wheel, or declares the torch that it imports
    build_requires: tuple[str, ...] = ()  # of its pyproject.toml, which makes every pip isolate


class FromSource(Struct, frozen=True, forbid_unknown_fields=True):
    """How a project's build chooses its GPU code. The patterns are for a command's settings."""

    names: tuple[str, ...]
    reads: Literal["torch", "cmake"]
    source: str
    fatal: bool = False  # nothing of it runs on a GPU without that code
    filters: bool = False  # it drops architectures and PTX from the list, and does not fail
    only_source: bool = False  # the default index has no wheel of it
    unless: str = ""  # a pattern: then it compiles no CUDA, on purpose
    switch: str = ""  # a pattern: without it, it is built for the CPU
    switch_shown: str = ""
    finds_gpu: bool = False  # it needs no switch where the build sees a GPU
    refused: str = ""  # an old switch, at which its newest release stops
    default: str = ""  # CMake's list, if none is given and `default_if` is found
    default_if: str = ""

    def __post_init__(self) -> None:
        check_patterns(self.unless, self.switch, self.default_if, grouped=True)


class WheelIndex(Struct, frozen=True, forbid_unknown_fields=True):
    name: str  # one of a `FromSource`
    versions: str
    address: str
    archs: str  # as CMake takes them
    source: str

    def __post_init__(self) -> None:
        check_patterns(self.address, grouped=True)


class _Torch(Struct, frozen=True, forbid_unknown_fields=True):
    versions: str
    cxx_standard: int
    source: str


class Isolation(Struct, frozen=True, forbid_unknown_fields=True):
    pip: str  # the first release that isolates every build
    source: str


class _File(Struct, forbid_unknown_fields=True):
    isolation: Isolation | None = None
    providers: dict[str, str] = {}
    torch: tuple[_Torch, ...] = ()
    package: tuple[Listed, ...] = ()
    from_source: tuple[FromSource, ...] = ()
    wheel_index: tuple[WheelIndex, ...] = ()


def _load(matrix: Matrix) -> list[_File]:
    return [read(path, _File) for path in matrix.paths("source_builds.toml")]


def listed_builds(matrix: Matrix, name: str, version: Version) -> list[Listed]:
    entries = (entry for file in matrix.once(_load) for entry in file.package)
    return [e for e in entries if e.name == name and version_within(version, e.versions)]


def build_providers(matrix: Matrix) -> dict[str, str]:
    return {module: name for file in matrix.once(_load) for module, name in file.providers.items()}


def oldest_cxx(matrix: Matrix, torch: Version) -> int:
    """The oldest C++ standard that a torch's headers accept; 0 if that is not known."""
    entries = (entry for file in matrix.once(_load) for entry in file.torch)
    return max((e.cxx_standard for e in entries if version_within(torch, e.versions)), default=0)


def is_always_compiled(matrix: Matrix, name: str) -> bool:
    entries = (entry for file in matrix.once(_load) for entry in file.package)
    return any(e.name == name and not e.versions for e in entries)


def importing_torch(matrix: Matrix) -> dict[str, str]:
    """Each such package, with its source."""
    return {
        e.name: e.source for file in matrix.once(_load) for e in file.package if e.imports_torch
    }


def isolation(matrix: Matrix) -> Isolation | None:
    return next(filter(None, (file.isolation for file in reversed(matrix.once(_load)))), None)


def from_source(matrix: Matrix) -> dict[str, FromSource]:
    return matrix.once(_by_name)


def _by_name(matrix: Matrix) -> dict[str, FromSource]:
    entries = (entry for file in matrix.once(_load) for entry in file.from_source)
    return {name: entry for entry in entries for name in entry.names}


def wheel_indexes(matrix: Matrix, name: str) -> list[WheelIndex]:
    return [each for file in matrix.once(_load) for each in file.wheel_index if each.name == name]
