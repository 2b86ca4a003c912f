"""The one form that every lock, dump and solver result takes before it is judged."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.compilation import Compilation
from stackpin._core.finding import Evidence, Kind, Location

OWN_BUILD = "ngc"  # the variant of a package that is built from source, or for an image
SOME_TOOLKIT = "some"  # a container has a CUDA toolkit, of a release that is not known


class CondaChoice(Struct, frozen=True):
    """How the judge settled which build conda installs."""

    channel: str
    is_version_sure: bool
    is_cuda_sure: bool
    may_be_for_cpu: str | None = None  # the reason


class CondaSpec(Struct, frozen=True):
    """What an input tells conda about a package, beside its version."""

    channels: tuple[str, ...] = ()  # their names alone, the preferred one first
    build: str = ""  # the build string, or a pattern for it
    cuda: str | None = None  # "12.1", from the build string or else the selector
    selector: str = ""  # the metapackage that asks for CUDA
    without_driver: bool = False  # it is solved as for a machine that has none
    choice: CondaChoice | None = None


class Origin(Struct, frozen=True):
    """Where an input says that a package comes from. A relative path starts at the input."""

    url: str | None = None  # a file, folder or repository; None: it is found on an index
    hashes: tuple[str, ...] = ()  # each as "sha256:..."
    index_url: str | None = None  # replaces the default index
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    explicit: bool = False  # only `extra_index_urls` may supply it
    first_match: bool = False  # as uv: a dependency comes from the first index that has it
    conda: bool = False  # the same name on an index may be another project
    listed: bool = False  # `url` is that of a file on an index, which a lock has written out
    conda_spec: CondaSpec | None = None
    # The constraints on libraries that it may bring. None: it is not resolved to the newest.
    limits: tuple[str, ...] | None = ()

    def __repr__(self) -> str:
        return "Origin(...)"  # its URLs may hold passwords


class Pin(Struct, frozen=True, cache_hash=True):
    """One package of a stack."""

    name: str  # normalised
    version: Version | None  # with its local part (+cu121torch2.3); None if the input is loose
    specifier: SpecifierSet = SpecifierSet()  # the range, if loose
    extras: frozenset[str] = frozenset()
    variant: str | None = None  # "cu126" or "cpu", where an index line or a URL implies it
    location: Location | None = None
    implied_by: str | None = None  # the package whose exact pin this was inferred from
    # One for each line or file that the input lists.
    origins: tuple[Origin, ...] = ()
    command: int | None = None  # which of several commands resolves it, counted from 1
    is_nightly: bool = False  # whichever build of the day its index has
    upgrades: bool = False  # a range that is installed with --upgrade, over what an image holds
    assumed: bool = False  # no input names it, but an installer is likely to bring it
    replaces: Version | None = None  # what was installed, until `implied_by` needed this
    found_from: str | None = None  # what brought it, before a command asked for another build
    rival: str | None = None  # a package for which an installer may pick another release
    written: SpecifierSet | None = None  # the input's own range, if other packages narrow it
    held_by: str | None = None  # a range whose newest release, unlike an older one, holds it back
    lacks: frozenset[str] = frozenset()  # what was uninstalled after it
    without_dependencies: bool = False  # as with --no-deps, so its bounds are meant to be ignored
    compiled: Compilation | None = None  # then that is judged, in place of a wheel
    torch_variant: str | None = None  # what its indexes serve of the torch that it pins

    @property
    def is_conda(self) -> bool:
        return any(origin.conda for origin in self.origins)

    @property
    def is_bound(self) -> bool:
        """Whether only one index may supply it."""
        return any(
            each.explicit or (each.index_url and not (each.extra_index_urls or each.find_links))
            for each in self.origins
        )

    @property
    def binds_torch(self) -> bool:
        """Whether the torch that it pins may come only as `torch_variant`."""
        return bool(self.torch_variant) and any(each.first_match for each in self.origins)

    @property
    def conda_choice(self) -> CondaChoice | None:
        return next((o.conda_spec.choice for o in self.origins[-1:] if o.conda_spec), None)

    @property
    def stated(self) -> Version | SpecifierSet:
        return self.version or self.specifier


class AddedRequirement(Struct, frozen=True):
    """A requirement that a release has but does not declare."""

    requirement: Requirement
    kind: Kind  # of the finding that a stack without it gets
    reason: str
    installs: bool  # False: only a bound, for when something else installs the package
    overrides: bool = False  # it replaces the declared bound
    evidence: tuple[Evidence, ...] = ()
    fatal: bool = True  # False: breaking it is only a warning on this target


class Launch(Struct, frozen=True):
    """The flags and variables that an engine is started with."""

    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    small_shm: bool = False  # its container is left with the runtime's own /dev/shm
    written_model: str | None = None  # the command's, where `args` hold the name that was read
    gpus_option: bool = False  # `docker run --gpus` alone gives its container the GPUs

    @classmethod
    def of(cls, spellings: Iterable[str]) -> "Launch":
        """From settings that are each "--flag", "--flag value" or "VARIABLE=value"."""
        args: list[str] = []
        env: dict[str, str] = {}
        for spelling in spellings:
            if spelling.startswith("-"):
                args += spelling.split()
            else:
                name, _, value = spelling.partition("=")
                env[name] = value
        return cls(tuple(args), env)

    @property
    def words(self) -> list[str]:
        """As a shell takes them: the variables, then the flags."""
        return [*(f"{name}={value}" for name, value in sorted(self.env.items())), *self.args]


class Stack(Struct, frozen=True):
    """Packages that are to run together."""

    pins: Mapping[str, Pin]
    complete: bool = False  # a package that is not listed is not installed
    launch: Launch = Launch()
    image: str | None = None  # the container image that they run in
    image_location: Location | None = None
    overrides: tuple[Requirement, ...] = ()  # these replace the bounds that packages declare
    toolkit: str | None = None  # the one that a Dockerfile adds to its image
    adds_no_compiler: bool = False  # it is a Dockerfile's, and no step of that may install one
    resolved_together: bool = False  # one install command asks for all its pins
    is_planned: bool = False  # it is yet to be installed, unlike a listing or a dump
    has_ranges: bool = False  # its input leaves some release open, so it is no listing
    has_unseen: bool = False  # a part of its input was not read, and may pin what seems open
    has_unread: bool = False  # some packages' requirements were not read
    removed: frozenset[str] = frozenset()  # uninstalled, so its image no longer holds them
    builders: tuple["Stack", ...] = ()  # those that built the engines that it loads
    system_steps: str | None = None  # all that its Dockerfile adds to the system; None: not known
    compilations: tuple[Compilation, ...] = ()  # of its pins, and of checkouts and programs

    def with_pin(self, pin: Pin) -> "Stack":
        return replace(self, pins={**self.pins, pin.name: pin})
