"""Facts measured from wheels: one Build per release, CPU and CUDA variant."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._matrix.store import Matrix, Row, UnreadableFile, read, read_rows

CPUS = ("x86_64", "aarch64")

Arch = Annotated[str, Meta(pattern=r"^[0-9]{1,10}[af]?$")]  # "70", "90a", "100f"
Dotted = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")]


class Library(Struct, frozen=True, omit_defaults=True):
    """The GPU code of one shared library: its main set, and the groups that differ from it."""

    sass: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()
    ptx_isa: Dotted | None = None
    containers: int = 0  # how many hold this set; a container is one compiled source file
    others: tuple["Library", ...] = ()  # heaviest first
    cuda: Dotted | None = None  # only where it is not the build's


class Ptxas(Struct, frozen=True, omit_defaults=True):
    """An assembler that triton bundles."""

    name: str
    cuda: Dotted
    targets: tuple[Arch, ...]


class Build(Struct, frozen=True, omit_defaults=True):
    """One build of one release. `sass` and `ptx` are its core set."""

    package: str
    version: str
    cpu: str  # "any" for a pure Python wheel
    filename: str = ""
    variant: str = "default"
    released: str | None = None  # ISO date of the release's first file
    yanked: bool = False
    pythons: tuple[Dotted, ...] = ()  # "3.12": those that it has a wheel for; empty if unknown
    requires_python: str | None = None
    taken_from: Dotted | None = None  # with an older glibc, an installer finds no wheel or sdist
    measured: bool = True  # False: only the metadata was read, so no `sass` says nothing
    cuda: Dotted | None = None  # "12.1", or "12" where the wheel tells no more
    core: str | None = None  # the library that the core set is taken from, as in `libraries`
    sass: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()
    ptx_isa: Dotted | None = None
    containers: int = 0
    others: tuple[Library, ...] = ()  # the core library's groups that differ from the core set
    libraries: dict[str, Library] = {}  # the other libraries with GPU code, as "vllm/_moe_C"
    by_cuda: bool = False  # no core: it loads the one of `libraries` that is for torch's CUDA
    needs: tuple[str, ...] = ()  # CUDA sonames that it links and does not hold
    provides: tuple[str, ...] = ()  # CUDA sonames that it holds
    glibc: Dotted | None = None  # the newest symbol version that its binaries need
    cxx11_abi: bool | None = None
    ptxas: tuple[Ptxas, ...] = ()
    requires: tuple[str, ...] = ()  # Requires-Dist

    @property
    def all_libraries(self) -> dict[str, Library]:
        """`libraries`, after the core one."""
        core = Library(self.sass, self.ptx, self.ptx_isa, self.containers, self.others)
        return {self.core: core, **self.libraries} if self.core else self.libraries


class _File(Struct):
    builds: list[Build]


class _Key(Struct, frozen=True):
    version: str
    cpu: str
    variant: str = "default"


def builds_path(package: str) -> str:
    return f"measured/builds/{package}.json"


def read_builds(path: Path, *, thorough: bool = True) -> list[Build]:
    builds = read(path, _File).builds
    try:
        for build in builds if thorough else ():
            Version(build.version)
            for text in build.requires:
                Requirement(text)
    except ValueError as error:
        raise UnreadableFile(path, str(error).splitlines()[0]) from error
    return builds


def _stored(matrix: Matrix, package: str) -> dict[Version, list[Build | Row]]:
    # To build and check every bundled record would take longer than the rest of a command.
    merged: dict[_Key, Build | Row] = {}
    for path in matrix.paths(builds_path(package)):
        if matrix.is_bundled(path):
            merged.update(read_rows(path, "builds", _Key) or ())
        else:
            merged |= {_Key(b.version, b.cpu, b.variant): b for b in read_builds(path)}
    releases: dict[Version, list[Build | Row]] = {}
    for key, build in merged.items():
        releases.setdefault(Version(key.version), []).append(build)
    return dict(sorted(releases.items()))


def _release(matrix: Matrix, package: str, version: Version) -> list[Build]:
    stored = matrix.once(_stored, package).get(version, ())
    return [each.read(Build) if isinstance(each, Row) else each for each in stored]


def _load(matrix: Matrix, package: str) -> dict[Version, list[Build]]:
    versions = matrix.once(_stored, package)
    return {version: matrix.once(_release, package, version) for version in versions}


def _packages(matrix: Matrix) -> frozenset[str]:
    return frozenset(path.stem for path in matrix.paths(builds_path("*")))


def measured_packages(matrix: Matrix) -> frozenset[str]:
    return matrix.once(_packages)


def releases(matrix: Matrix, package: str) -> dict[Version, list[Build]]:
    """Every measured release of a package, oldest first."""
    return matrix.once(_load, package) if package in measured_packages(matrix) else {}


def releases_after(
    matrix: Matrix, package: str, version: Version
) -> Iterator[tuple[Version, list[Build]]]:
    stored = matrix.once(_stored, package) if package in measured_packages(matrix) else {}
    return ((each, matrix.once(_release, package, each)) for each in stored if each > version)


def find_build(matrix: Matrix, package: str, version: Version, cpu: str) -> Build | None:
    """The default index's build of a release."""
    if package not in measured_packages(matrix):
        return None
    builds = matrix.once(_release, package, Version(version.public) if version.local else version)
    return next((build for kind in (cpu, "any") for build in builds if build.cpu == kind), None)
