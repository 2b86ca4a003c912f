"""`ParsedInput`, which every reader returns, and the context that selects its packages."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, lru_cache

from msgspec import Struct
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stackpin._core import kinds
from stackpin._core.compilation import Compilation
from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Kind, Location
from stackpin._core.markers import marker_environment
from stackpin._core.remedy import advice
from stackpin._core.source_build import BuiltLast
from stackpin._core.stack import Launch, Pin
from stackpin._core.target import Target, TargetSpec
from stackpin._core.text import redact
from stackpin._matrix.store import Matrix

# These formats have their own rules for combining with other inputs.
COMPOSE = "Compose"
CONDA_ENVIRONMENT = "conda environment"
DOCKER_RUN = "docker run"
KUBERNETES = "Kubernetes"
PIXI_LOCK = "pixi lock"
PIXI_MANIFEST = "pixi manifest"
NOTEBOOK = "notebook"
SETUP_PY = "setup.py"
SCRIPT = "install commands"
TRTLLM_ENGINE = "TensorRT-LLM engine"
PIP_FREEZE = "pinned requirements"
# An installer resolves each of these as a whole, unlike a series of commands.
RESOLVED_TOGETHER = (PIP_FREEZE, "requirements", "pyproject.toml", "Pipfile", SETUP_PY)
# Users see one id. Here the input was read whole, so `fix` and `verify` can go on.
NO_GPU_PACKAGE = Kind(kinds.UNREAD_INPUT.id, "input", "The input names no GPU package.")

SYSTEM = "system"  # among `venvs`, the environment that the image comes with
DOCKERS = ("docker", "podman", "nerdctl", "nvidia-docker")
DOCKER = rf"(?:\b(?:{'|'.join(DOCKERS)})|\$\{{?\w{{0,30}}DOCKER\w{{0,9}}\}}?)"
RUNS_A_CONTAINER = DOCKER + r"(?: -\S++(?: (?!run )[^-\s]\S*+)?){0,9}(?: container)? run\b"

_EXTRA_TEST = re.compile(r'\bextra (==|!=) "([^"]*)"|"([^"]*)" (==|!=) extra\b')
_parse_marker = lru_cache(4096)(Marker)  # a lock is read once for each choice of extras


def with_extras_settled(marker: Marker, active: Collection[str]) -> Marker:
    """Settle a marker's tests of `extra`, which uv and Poetry make against all chosen extras."""

    def settled(test: re.Match[str]) -> str:
        is_active = canonicalize_name(test[2] or test[3] or "") in active
        return f'os_name {"==" if is_active == ("==" in (test[1], test[4])) else "!="} "posix"'

    text, count = _EXTRA_TEST.subn(settled, str(marker))
    return Marker(text) if count else marker


class InstallContext(Struct, frozen=True, dict=True):
    """The target and the extras, which decide the packages that an input installs."""

    matrix: Matrix
    target: Target
    extras: frozenset[str] = frozenset()  # the project's extras and groups that are installed
    builds: frozenset[tuple[str, str]] = frozenset()  # those that a lock's project asks for
    venv: str = ""  # one of the input's `venvs`
    image: str | None = None  # the one whose packages the commands find
    overridden: frozenset[str] = frozenset()  # the packages on which no declared bound counts

    @cached_property
    def _marker_results(self) -> dict[str, bool]:
        return {}

    def marker_holds(self, marker: Marker | str | None) -> bool:
        """Evaluate a marker for the target. An empty marker holds."""
        text = str(marker or "")
        if text and text not in self._marker_results:
            self._marker_results[text] = self._evaluate(text)
        return self._marker_results.get(text, True)

    def _evaluate(self, text: str) -> bool:
        sets = {"extras": self.extras, "dependency_groups": self.extras}
        try:
            marker = with_extras_settled(_parse_marker(text), self.extras)
            return marker.evaluate({**marker_environment(self.target), **sets}, "lock_file")
        except (ValueError, SyntaxError, RecursionError, AssertionError) as error:
            raise InputError(f"cannot evaluate the marker {redact(text)}") from error


SelectPins = Callable[[InstallContext], Iterable[Pin]]


def fixed_pins(pins: Iterable[Pin]) -> SelectPins:
    """Select the same pins in every context."""
    kept = tuple(pins)
    return lambda _context: kept


class Branch(Struct, frozen=True):
    """What a script installs when its undecided tests go one way."""

    tests: dict[str, bool]
    cpu: str | None  # None: any
    other_image: str | None  # if it is not the input's
    select: SelectPins | None
    findings: tuple[Finding, ...]  # beside those that every branch has


class ContainerRun(Struct, frozen=True):
    """A script's `docker run`, with its variables filled in."""

    arguments: tuple[tuple[str, Location], ...]
    exported: tuple[tuple[str, str], ...]
    top: str  # the project's folder on the disk
    workdir: str  # the script's, with `top` as the root
    may_not_run: bool
    input: str = ""  # the text on its standard input


class BuildFlags(Struct, frozen=True):
    """What the command line says about the Dockerfiles among the inputs."""

    arguments: Mapping[str, str] = {}
    replaces_image: bool = False


NO_BUILD_FLAGS = BuildFlags()


class Presumption(Struct, frozen=True):
    """Something that was taken from files which the user did not name."""

    condition: str
    read_without: "Callable[[], ParsedInput]"


class ParsedInput(Struct, frozen=True):
    """One environment that an input describes.

    Its packages depend on the target, so `select` computes them once the target is known.
    """

    name: str  # the file, and the service or container in it
    format: str
    select: SelectPins | None = None  # None: it names no package. A name may come more than once.
    target: TargetSpec = TargetSpec()
    observed: bool = False  # it describes a machine that exists, not a plan for one
    complete: bool | None = False  # None: it is complete if it lists its packages' dependencies
    extras: frozenset[str] = frozenset()
    conflicts: tuple[frozenset[str], ...] = ()  # at most one extra of each set can be installed
    dependencies: Mapping[str, frozenset[str]] = {}  # of each package of a poetry.lock
    requires_python: SpecifierSet | None = None
    picks_python: bool = False  # its installer passes over an image's that is not in that range
    environments: tuple[str, ...] = ()  # markers, one of which the target must meet
    launch: Launch = Launch()
    launch_location: Location | None = None
    launch_is_locked: bool = False  # stackpin chose it, so it says nothing about the machine
    in_container: bool = False
    added_toolkit: str | None = None  # by a Dockerfile: a release, or SOME_TOOLKIT
    adds_no_compiler: bool = False
    system_steps: str | None = None
    reserved_cards: int | None = None  # by a Compose service or a pod
    spans_machines: bool = False  # its server may use the cards of other pods too
    overrides: tuple[str, ...] = ()
    venvs: tuple[str, ...] = ()  # the conda or virtual environments that are judged apart
    pythons: Mapping[str, str | None] = {}  # of each of those
    beside_image: tuple[str, ...] = ()  # those of them that do not see the image's packages
    removed: frozenset[str] = frozenset()  # the packages that its commands uninstall for good
    edits: tuple[str, ...] = ()  # its commands that may patch installed Python files
    hides_image: bool = False  # its environment does not see the image's packages
    torch_in_doubt: bool = False  # a step that is not followed may have picked another torch
    python_in_doubt: bool = False  # the build may bring another Python than its image's
    may_not_run: bool = False  # a container in a branch that its script leaves open
    image: str | None = None
    image_location: Location | None = None
    service_without_gpu: bool = False  # a Compose service that shows no sign of using a GPU
    findings: tuple[Finding, ...] = ()
    branches: tuple[Branch, ...] = ()  # if there are any, `select` is only the first one's
    containers: tuple[ContainerRun, ...] = ()  # those that a script starts
    engine_folders: tuple[str, ...] = ()  # that its commands build engines into
    builders: tuple["ParsedInput", ...] = ()  # the stages and services whose engines it is handed
    compilations: tuple[Compilation, ...] = ()  # of what is no pin: checkouts and programs
    presumes: Presumption | None = None
    build_arguments: frozenset[str] = frozenset()  # the ARGs that a Dockerfile declares
    # Only verify reads these two.
    named: frozenset[str] | None = None  # what the user asked for; None: the input does not say
    built_last: BuiltLast = BuiltLast()


# Reads a lock that an install command names, given its text and its name.
ReadFile = Callable[[str, str, Matrix], ParsedInput]


def unread_finding(message: str, location: Location | None, fix: str | None = None) -> Finding:
    """Report a part of the input that may install something, and that could not be read."""
    return Finding(kinds.UNREAD_INPUT, "unknown", (), message, advice(fix), location=location)


def unread_note(message: str, location: Location | None, fix: str | None = None) -> Finding:
    """The same, for a part that is unlikely to bear on the verdict."""
    return Finding(kinds.UNREAD_INPUT, "note", (), message, advice(fix), location=location)


def unknown_install(shown: str) -> str:
    return f"what `{shown}` installs is not known, so it is not judged"
