"""What the judge must know of a package beyond its wheels: its names, and when it is called."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from packaging.version import Version

from stackpin._core.finding import Evidence
from stackpin._matrix.builds import Build, find_build, measured_packages, releases
from stackpin._matrix.conditions import PackageCondition
from stackpin._matrix.store import Matrix, read

# One case in which a package's GPU code is called.
Use = PackageCondition


class Kernels(Struct, frozen=True, forbid_unknown_fields=True):
    """The kernels of one feature, which may cover other GPUs than the package's core set."""

    name: str
    library: str  # a glob
    uses: tuple[Use, ...]
    evidence: tuple[Evidence, ...]
    when: str  # the uses, in words
    avoid: str  # how to do without them
    min_sm: int = 0  # on older GPUs the engine refuses the feature


class Package(Struct, frozen=True, forbid_unknown_fields=True):
    renamed_from: tuple[str, ...] = ()
    provided_by: tuple[str, ...] = ()  # other projects that install the same module
    by_cuda_major: tuple[str, ...] = ()  # its real names; torch calls the one for its own CUDA
    uses: tuple[Use, ...] = ()  # an engine is always called
    calls: tuple[str, ...] = ()  # CUDA libraries, in its own major
    opens: tuple[str, ...] = ()  # those that it does not link, and falls back to the CPU without
    idle: Literal["note", "warning"] | None = None  # if it cannot run, but is only pulled in
    gpu_build: bool = False  # a build without GPU code is of no use
    has_variants: bool = False  # a CUDA variant that pins it means the same variant of it
    image_torch: str | None = None  # releases whose image takes the torch of its own CUDA
    unmeasurable: str | None = None  # why no wheel of it is in the matrix
    cuda: dict[str, str] = {}  # if so, the CUDA major of each range of releases
    by_rules: bool = False  # it compiles on demand, so rules say which GPUs it runs on
    only_pins: bool = False  # it holds no GPU code, and is tracked for the packages that it pins
    later_torch_may_work: bool = False  # than the one in its wheel's name
    also_loads_in: dict[str, str] = {}  # the torch in a wheel's name -> later ones that load it
    misnamed_abi: str | None = None  # releases whose cxx11abiFALSE wheels may use the C++11 ABI
    post_builds: bool = False  # a .postN is a build for another CUDA, with other GPU code
    offered_from: str = "0"  # earlier releases are judged, and never proposed
    kernels: tuple[Kernels, ...] = ()
    evidence: tuple[Evidence, ...] = ()


class Runtime(Struct, frozen=True, forbid_unknown_fields=True):
    """A CUDA library whose soname ends in the major version of the packages that hold it."""

    packages: tuple[str, ...]
    follows_cuda: bool = True  # that major is also CUDA's


class Assembler(Struct, frozen=True, forbid_unknown_fields=True):
    """A ptxas that some triton releases keep for some architectures."""

    name: str
    versions: str
    sm: str


class _File(Struct, forbid_unknown_fields=True):
    lenient_ptxas: str | None = None
    assemblers: tuple[Assembler, ...] = ()
    package: dict[str, Package] = {}
    runtime: dict[str, Runtime] = {}


class PackageTable(Struct, frozen=True):
    assemblers: tuple[Assembler, ...]
    lenient_ptxas: str | None  # CUDA releases whose code is reported to load on older drivers
    runtimes: dict[str, Runtime]  # by "libcudart"
    packages: dict[str, Package]  # under every name
    roles: dict[str, str]  # an old name or another provider -> the usual name
    names: dict[str, tuple[str, ...]]  # a name -> all that satisfy a mention of it
    callers: frozenset[str]  # the packages that state `calls`

    def package(self, name: str) -> Package:
        return self.packages.get(name, _PLAIN)

    def role(self, name: str) -> str:
        return self.roles.get(name, name)

    def matching(self, name: str) -> tuple[str, ...]:
        return self.names.get(name, (name,))

    def cuda_major_of(self, names: Iterable[str]) -> str | None:
        """The one CUDA that the sonames among these belong to."""
        parts = (name.partition(".so.") for name in names)
        majors = {
            version.partition(".")[0]
            for library, _, version in parts
            if library in self.runtimes and self.runtimes[library].follows_cuda
        }
        return majors.pop() if len(majors) == 1 else None


_PLAIN = Package()


def _load(matrix: Matrix) -> PackageTable:
    files = [read(path, _File) for path in matrix.paths("packages.toml")]
    packages = {name: package for file in files for name, package in file.package.items()}
    roles: dict[str, str] = {}
    names: dict[str, tuple[str, ...]] = {}
    for name, package in packages.items():
        others = (*package.renamed_from, *package.provided_by)
        roles |= dict.fromkeys(others, name)
        names |= dict.fromkeys((name, *package.renamed_from), (name, *others))
    aliases = {name: packages[role] for name, role in roles.items()}
    aliases |= {name: item for item in packages.values() for name in item.by_cuda_major}
    return PackageTable(
        assemblers=tuple(assembler for file in files for assembler in file.assemblers),
        lenient_ptxas=next((f.lenient_ptxas for f in files[::-1] if f.lenient_ptxas), None),
        runtimes={name: runtime for file in files for name, runtime in file.runtime.items()},
        packages=aliases | packages,
        roles=roles,
        names=names,
        callers=frozenset(name for name, package in packages.items() if package.calls),
    )


def package_table(matrix: Matrix) -> PackageTable:
    return matrix.once(_load)


def _current(matrix: Matrix, name: str) -> dict[Version, list[Build]]:
    first = Version(package_table(matrix).package(name).offered_from)
    return {v: builds for v, builds in releases(matrix, name).items() if v.release >= first.release}


def current_releases(matrix: Matrix, name: str) -> dict[Version, list[Build]]:
    """The measured releases, without those that are kept only to judge old pins."""
    return matrix.once(_current, name)


def builds_for(matrix: Matrix, name: str, cpu: str) -> dict[Version, Build]:
    """The build of each current release that has one for this CPU."""
    found = ((each, find_build(matrix, name, each, cpu)) for each in current_releases(matrix, name))
    return {version: build for version, build in found if build}


def is_tracked(name: str, matrix: Matrix) -> bool:
    """Whether the matrix is meant to know this package's builds."""
    return name in matrix.once(_tracked)


def _tracked(matrix: Matrix) -> frozenset[str]:
    return measured_packages(matrix).union(package_table(matrix).packages)
