"""What the images of one repository share, and the rules that hold across repositories."""

from itertools import chain

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from stackpin._core.finding import Evidence, Grade
from stackpin._matrix.cuda import numbers
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    """One repository. Its tags are in imported/NAME.json and sourced/NAME.toml."""

    name: str
    repository: str
    also: tuple[str, ...] = ()  # other addresses of the same images
    engines: tuple[str, ...] = ()  # those that `stackpin image` picks from it for
    package: str | None = None  # the newest image is the one with the newest release of this
    flavours: tuple[str, ...] = ("",)  # those that may be picked, the first by default
    monthly: bool = False  # a tag starts with an NGC release, whose facts are in ngc.toml
    presumed: bool = False  # no source says that its images share their month's facts
    ungated: bool = False  # it starts on any driver, and then looks for a compatibility mode
    own_builds: tuple[str, ...] = ()  # packages that the vendor builds itself for these images
    exact: tuple[str, ...] = ()  # an engine file loads only in the same release of these
    tags: tuple[str, ...] = ()  # regular expressions that read facts from a tag's own words
    no_toolkit: str = ""  # a regular expression for the tags that have no nvcc
    no_compiler: str = ""  # and one for those that have no C compiler
    no_torch: str = ""  # and one for those without torch, in a family that holds packages
    constrained_since: str = ""  # the first tag whose pip is held to the image's own packages
    starts_server: str = ""  # the source that shows its entry point to be the engine's server
    programs: str = ""  # a regular expression for the first two words that this server refuses
    no_library: tuple[tuple[str, str], ...] = ()  # patterns: CUDA libraries, the tags without them
    unjudged: str = ""  # GPU code in its images that is in no package

    def __post_init__(self) -> None:
        check_patterns(
            *self.tags,
            self.no_toolkit,
            self.no_compiler,
            self.no_torch,
            self.programs,
            *chain(*self.no_library),
        )


class System(Struct, frozen=True, forbid_unknown_fields=True):
    """A Linux distribution."""

    glibc: str | None = None  # None: it has musl
    python: str | None = None  # its own python3
    rpm: bool = False  # its packages are not Debian's
    also: tuple[str, ...] = ()
    builds_on: bool = True  # a generated Dockerfile may, if its Python is known


class Floor(Struct, frozen=True, forbid_unknown_fields=True):
    """The oldest GPU that a vendor supports in its own builds of a package."""

    package: str
    min_sm: int
    source: str
    versions: str = ""

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)


class SystemNeeds(Struct, frozen=True, forbid_unknown_fields=True):
    """What a package needs from the image, beside its wheels."""

    packages: tuple[str, ...]
    source: str
    versions: str = ""
    toolkit: bool = False  # it runs nvcc, or links the toolkit's libraries
    cuda_of: str | None = None  # its CUDA major is the N of a pinned NAME-cuN, not torch's
    apt: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)


class PythonFetcher(Struct, frozen=True, forbid_unknown_fields=True):
    """A uv release, and the Pythons that it can download."""

    uv: str
    pythons: tuple[str, ...]
    source: str


class Families(Struct, frozen=True, forbid_unknown_fields=True):
    families: list[Family] = []
    systems: dict[str, System] = {}
    systems_source: str = ""
    short_versions: tuple[str, ...] = ()
    part_suffix: str = ""
    floors: list[Floor] = []
    needs: list[SystemNeeds] = []
    python_fetcher: PythonFetcher | None = None
    ungated_source: str = ""
    tagged_engines: tuple[str, ...] = ()


def _load(matrix: Matrix) -> Families:
    files = [read(path, Families) for path in matrix.paths("images/families.toml")]
    return Families(
        list({family.name: family for file in files for family in file.families}.values()),
        {name: system for file in files for name, system in file.systems.items()},
        "; ".join(file.systems_source for file in files if file.systems_source),
        tuple(name for file in files for name in file.short_versions),
        next((file.part_suffix for file in reversed(files) if file.part_suffix), ""),
        [floor for file in files for floor in file.floors],
        [needs for file in files for needs in file.needs],
        next((file.python_fetcher for file in reversed(files) if file.python_fetcher), None),
        "; ".join(file.ungated_source for file in files if file.ungated_source),
        tuple(name for file in files for name in file.tagged_engines),
    )


def image_families(matrix: Matrix) -> Families:
    return matrix.once(_load)


def family_of(matrix: Matrix, repository: str) -> Family | None:
    """A mirror puts its prefix before the whole name, or in place of the registry's host."""
    families = image_families(matrix).families
    names = {name: one for one in families for name in (one.repository, *one.also)}
    mirrored = (one for name, one in names.items() if repository.endswith(_path(name)))
    return names.get(repository) or next(mirrored, None)


def _path(repository: str) -> str:
    owner, slash, rest = repository.partition("/")
    return f"/{rest}" if "." in owner else f"/{repository}" if slash else f"/library/{repository}"


def find_system(matrix: Matrix, name: str | None) -> System | None:
    systems = image_families(matrix).systems
    return next((one for key, one in systems.items() if name in (key, *one.also)), None)


class Exemption(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The older driver branches that the images of one CUDA minor start on."""

    cuda: str
    branches: tuple[int, ...]
    geforce: bool = False  # the container runtime lets GeForce cards in as well
    evidence: Evidence | None = None


class _Exemptions(Struct, forbid_unknown_fields=True):
    exemptions: list[Exemption]
    source: str = ""
    grade: Grade = "vendor"


def _load_exemptions(matrix: Matrix) -> dict[tuple[int, ...], Exemption]:
    paths = matrix.paths("images/imported/drivers.json") + matrix.paths(
        "images/sourced/drivers.toml"
    )
    return {
        numbers(one.cuda): Exemption(
            one.cuda, one.branches, one.geforce, one.evidence or Evidence(file.grade, file.source)
        )
        for file in (read(path, _Exemptions) for path in paths)
        for one in file.exemptions
    }


def find_exemption(matrix: Matrix, cuda: str) -> Exemption | None:
    """None where no source lists the branches for this CUDA."""
    return matrix.once(_load_exemptions).get(numbers(cuda)[:2])
