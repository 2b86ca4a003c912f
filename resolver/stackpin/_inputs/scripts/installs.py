"""The record of what a script or a stage has installed, and into which environments."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from stackpin._core.compilation import Compilation
from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.stack import Pin
from stackpin._core.target import TargetSpec
from stackpin._core.text import listing, printable, redact
from stackpin._inputs.checkouts import Checkout
from stackpin._inputs.dependents import brought_names
from stackpin._inputs.parsed import (
    NO_GPU_PACKAGE,
    SYSTEM,
    InstallContext,
    ReadFile,
    unknown_install,
    unread_finding,
    unread_note,
)
from stackpin._inputs.pins import dependencies_of
from stackpin._inputs.pip import InstallStep, installed_after
from stackpin._inputs.scripts.compilations import BuildSettings, with_compilation
from stackpin._inputs.scripts.image_files import BuildFiles
from stackpin._inputs.scripts.isolation import TorchBuild, build_finding
from stackpin._inputs.scripts.leftovers import Mention, leftover_findings, mentions_in, unread_list
from stackpin._matrix.dependents import dependents
from stackpin._matrix.engines import engine_of
from stackpin._matrix.images import Image, describe_image
from stackpin._matrix.installers import build_helpers, packaging_tools
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.source_builds import from_source
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import is_cuda_package
from stackpin._matrix.wheels import stands_alone
from stackpin._target.build import build_target

MAX_VENVS = 50
MAX_PROJECTS = 50
WHEEL_FILES = re.compile(r"([^/]*\*[^/]*|[^/]*\.whl)$")


class Installs(Struct):
    """The install commands so far, and what could not be followed in them."""

    files: BuildFiles
    read_file: ReadFile
    matrix: Matrix

    # What is installed, and how
    steps: list[InstallStep] = []
    named: frozenset[str] = frozenset()  # the packages that the commands ask for
    uninstalled: frozenset[str] = frozenset()
    stripped: dict[str, Location] = {}  # the CUDA libraries that were uninstalled
    synced: tuple[str, ...] = ()  # the locks and projects that were installed
    locked: frozenset[str] = frozenset()  # the packages of the last `uv sync`
    past_lock: frozenset[str] = frozenset()  # the GPU packages that a plain sync may replace
    has_hashes: bool = False  # then an installer insists on a list of every dependency
    overrides: tuple[str, ...] = ()
    settings: dict[str, str] = {}  # those of `pip config set`

    # Where
    venvs: dict[int, str] = {}  # a step's index -> the environment that its command names
    made: frozenset[str] = frozenset()  # the folders of the virtual environments
    without_pip: frozenset[str] = frozenset()  # those of them that uv made
    folders: tuple[str, ...] = ()  # those of the image that may hold an environment
    shares_packages: bool = False  # some environment was made to see the image's

    # For which Python
    python: str | None = None  # the one that was named last
    image_python: str | None = None
    pip_python: str | None = None  # the one that get-pip.py gave the plain `pip`
    pythons: dict[str, str | None] = {}  # by environment
    uv_pythons: dict[str, SpecifierSet] = {}  # an environment -> those that uv may choose for it
    filled: tuple[int, str | None] = (0, None)  # the last step with GPU packages, and its Python
    python_needs: tuple[tuple[SpecifierSet, str, Location], ...] = ()  # with what needs each
    python_in_doubt: bool = False  # a command names one by a variable that is not known

    # What is compiled, or prepared for a later command
    building: BuildSettings | None = None  # of the command that runs
    toolkit: str | None = None  # the release of the image's CUDA toolkit
    compilations: dict[str, Compilation] = {}  # of the checkouts and programs, by name
    program_folders: dict[str, str] = {}  # where each of those programs is built
    # Each with whether torch may be there before it, and whether pip was upgraded.
    torch_builds: tuple[tuple[TorchBuild, bool, bool], ...] = ()
    exports: dict[str, "Installs"] = {}  # a file of requirements -> what a tool wrote to it
    wheels: dict[str, tuple["Installs", ...]] = {}  # a folder -> what was built into it
    spare_wheels: tuple[Checkout, ...] = ()  # built, and not seen to be installed so far

    # What is not followed
    findings: list[Finding] = []
    checkouts: tuple[Checkout, ...] = ()
    mentions: dict[str, Mention] = {}  # the pins and wheels in commands that are not followed
    copied_list: Mention | None = None  # a file that lists torch or an engine
    commands: tuple[str, ...] = ()  # those that name a Python or pip, with their variables set
    edits: tuple[str, ...] = ()  # the commands that may patch installed Python files
    torch_in_doubt: bool = False

    def copy(self) -> "Installs":
        return replace(
            self,
            files=self.files.fork(),
            steps=[*self.steps],
            findings=[*self.findings],
            settings={**self.settings},
            venvs={**self.venvs},
            pythons={**self.pythons},
            exports={**self.exports},
            wheels={**self.wheels},
        )

    def include(self, other: "Installs", folders: Sequence[str] = ()) -> None:
        """Take over what another stage installed: of several environments, those in `folders`."""
        known, apart = set(map(id, self.steps)), other.separate_venvs() if folders else ()
        copied = [venv for venv in apart if any(_is_of(venv, each) for each in folders)]
        is_clear = all(any(_is_of(venv, each) for venv in copied) for each in folders)
        for index, step in enumerate(other.steps):
            venv = other.venvs.get(index, "")
            if id(step) not in known and not (is_clear and venv in apart and venv not in copied):
                self.venvs |= {len(self.steps): venv} if venv in apart else {}
                self.steps.append(step)
        self.pythons = {
            v: python for v, python in other.pythons.items() if v in apart
        } | self.pythons
        self.findings = list(dict.fromkeys([*self.findings, *other.findings]))
        self.checkouts = tuple(dict.fromkeys((*self.checkouts, *other.checkouts)))
        self.overrides = tuple(dict.fromkeys((*self.overrides, *other.overrides)))
        self.compilations = self.compilations | other.compilations
        self.named |= other.named
        self.mentions = other.mentions | self.mentions
        self.copied_list = self.copied_list or other.copied_list
        self.stripped = other.stripped | self.stripped
        self.has_hashes |= other.has_hashes
        self.shares_packages |= other.shares_packages
        self.made |= other.made
        self.commands = tuple(dict.fromkeys((*self.commands, *other.commands)))
        self.edits = tuple(dict.fromkeys((*self.edits, *other.edits)))
        self.torch_in_doubt |= other.torch_in_doubt
        self.synced = tuple(dict.fromkeys((*self.synced, *other.synced)))
        self.python = self.python or other.python
        self.python_in_doubt |= other.python_in_doubt
        self.uv_pythons = other.uv_pythons | self.uv_pythons
        self.filled = self.filled if self.filled[1] else (0, other.filled[1])

    def copy_from(self, other: "Installs", source: str, destination: str) -> None:
        """Follow a stage's files, with the wheels and exports among them."""
        self.files.copy_from(other.files, source, destination)
        self._copy_programs(other, source)
        self.move_wheels(other, source, destination)
        source, target = posixpath.normpath(source), self.files.path(destination)
        if source in other.exports:
            inside = posixpath.join(target, posixpath.basename(source))
            self.exports |= dict.fromkeys((target, inside), other.exports[source])

    def move_wheels(self, other: "Installs", source: str, destination: str) -> None:
        source, target = posixpath.normpath(source), self.files.path(destination)
        if built := other.wheels.get(source) or other.wheels.get(WHEEL_FILES.sub("", source)[:-1]):
            self.wheels[target] = (*self.wheels.get(target, ()), *built)[-MAX_PROJECTS:]
            self.spare_wheels = tuple(dict.fromkeys((*self.spare_wheels, *other.spare_wheels)))

    def _copy_programs(self, other: "Installs", source: str) -> None:
        """A program may have been installed elsewhere, so any copy may bring it."""
        for name, built in other.compilations.items():
            if (folder := other.program_folders.get(name)) is None:
                continue
            self.program_folders = self.program_folders | {name: folder}
            if f"{source}/".startswith(f"{folder}/"):
                self.compiles(built)
            elif name not in self.compilations:
                self.compiles(replace(built, doubt=built.doubt or "it is among what is copied"))

    def select(self, context: InstallContext) -> Iterator[Pin]:
        """A step that names no environment may be for any of them."""
        apart = {i for i, venv in self.venvs.items() if venv != SYSTEM and not self.shares_packages}
        steps = [
            replace(step, hides_image=index in apart)
            for index, step in enumerate(self.steps)
            if not context.venv or self.venvs.get(index, context.venv) == context.venv
        ]
        for pin in installed_after(steps, context):
            yield replace(pin, location=self.files.in_script(pin.location))

    def place_in(self, venv: str, first_step: int) -> None:
        if venv:
            self.venvs = dict.fromkeys(range(first_step, len(self.steps)), venv) | self.venvs
            python = self.pythons.setdefault(venv, self.python)
            if python and self.filled[0] > first_step:
                self.filled = (self.filled[0], python)

    def new_environment(self) -> None:
        """What came before the first one cannot be in it."""
        if not (self.made or self.shares_packages or self.venvs) and self.has_stack(None):
            self.place_in(SYSTEM, 0)

    def is_systems_pip(self, first_step: int) -> bool:
        """Of a plain `pip` outside any environment. A shell's own files may activate one."""
        if self.made and self.made <= self.without_pip and self.filled[0] > first_step:
            return True
        has_profile = any(re.search("bashrc|profile", path) for path in self.files.written)
        return SYSTEM in self.venvs.values() and not has_profile

    def separate_venvs(self) -> tuple[str, ...]:
        """The environments that hold more than packaging tools, if there are several."""
        if len(set(self.venvs.values())) < 2:
            return ()
        usual, tools = usual_context(self.matrix), packaging_tools(self.matrix)
        filled = dict.fromkeys(
            venv
            for index, venv in sorted(self.venvs.items())
            if any(pin.name not in tools for pin in self.steps[index].select(usual))
        )
        if len(filled) > MAX_VENVS:
            raise InputError(f"{printable(self.files.script)} has over {MAX_VENVS} environments")
        return tuple(filled) if len(filled) > 1 else ()

    @property
    def progress(self) -> tuple[int, int, int]:
        """It changes with every command that installs, or is reported."""
        return len(self.steps), len(self.findings), len(self.checkouts)

    @property
    def stack_python(self) -> str | None:
        """A tool may be installed with another Python than the GPU packages."""
        return self.filled[1] or self.python

    @property
    def open_pythons(self) -> SpecifierSet | None:
        """Those that uv may choose for the GPU packages, where no command names one."""
        if self.stack_python:
            return None
        if self.filled[0]:
            return self.uv_pythons.get(self.venvs.get(self.filled[0] - 1, ""))
        return next(reversed(self.uv_pythons.values()), None)

    def has_stack(self, base: Image | None) -> bool:
        """Whether the image or the commands give torch or an engine."""
        is_filled = bool(base and base.holds_packages)
        return is_filled or self.names_a_framework() or self._brings_packages()

    @property
    def may_hide_image(self) -> bool:
        """Whether an environment of its own may get another torch than the image's."""
        is_apart = self.synced or set(self.venvs.values()) - {SYSTEM}
        return bool(is_apart) and not pins_torch([*self.select(usual_context(self.matrix))])

    @property
    def removed(self) -> frozenset[str]:
        return self.uninstalled - self.named

    def reported(self, image: str | None = None) -> tuple[Finding, ...]:
        base = describe_image(self.matrix, image)
        is_filled = bool(base and base.holds_packages)
        brings = not is_filled and self._brings_packages()
        has_stack = self.has_stack(base)
        found = (*self.findings, *(each.finding(has_stack) for each in self.checkouts))
        found += tuple(self._stripped_findings()) if has_stack else ()
        for spare in self.spare_wheels:
            if spare.name not in self.named and spare not in self.checkouts:
                message = (
                    f"the wheel of `{spare.shown}` is not seen to be installed, so it is not judged"
                )
                found += (unread_note(message, spare.location),)
        for build, has_torch, has_new_pip in self.torch_builds:
            lacks_torch = bool(base) and not (has_torch or is_filled)
            found += tuple(
                filter(None, [build_finding(build, lacks_torch, has_new_pip or not image)])
            )
        if not any(each.severity == "unknown" for each in found):
            seen = {*self.named, *self.uninstalled, *self._implied(base)}
            found += tuple(leftover_findings(self.mentions, seen))
            if self.copied_list and not (has_stack or self.synced or self.compilations):
                found += (unread_list(self.copied_list),)
        judged = any(is_tracked(n, self.matrix) or stands_alone(self.matrix, n) for n in self.named)
        judged = judged or brings or bool(self.compilations) or self.compiles_a_pin()
        is_locked = self.has_hashes or any(map(self.files.exists, self.synced))
        if (
            base
            and self.named - packaging_tools(self.matrix)
            and not (is_filled or judged or found or is_locked)
        ):
            fix = "Check the output of `pip freeze` in the image."
            message = "no GPU package is named, and what these packages require is not judged"
            found += (replace(unread_note(message, None, fix), kind=NO_GPU_PACKAGE),)
        for address in sorted(self.files.own_clones):
            message = f"the clone of `{redact(address, 200)}` is taken to match this checkout"
            found += (unread_note(message, None),)
        first: dict[str, Finding] = {}  # a command that is repeated is reported once
        for each in found:
            first.setdefault(each.message, each)
        return tuple(replace(f, location=self.files.in_script(f.location)) for f in first.values())

    def _implied(self, base: Image | None) -> Iterator[str]:
        """What is judged without being named. Asked only if some mention is left."""
        if self.mentions.keys() - self.named:
            usual = usual_context(self.matrix)
            yield from (pin.name for pin in dependencies_of(self.select(usual), usual))
            yield from base.contents if base else ()

    def _stripped_findings(self) -> Iterator[Finding]:
        if gone := [name for name in self.stripped if name not in self.named]:
            message = (
                f"the build uninstalls {listing(gone)}; whether it can do without is not judged"
            )
            yield unread_finding(message, self.stripped[gone[0]])

    def _brings_packages(self) -> bool:
        usual = usual_context(self.matrix)
        is_named = not self.named.isdisjoint(dependents(self.matrix))
        return is_named and bool(brought_names(self.select(usual), usual))

    def compiles_a_pin(self) -> bool:
        is_named = not self.named.isdisjoint(from_source(self.matrix))
        return is_named and any(pin.compiled for pin in self.select(usual_context(self.matrix)))

    def names_a_framework(self) -> bool:
        return self._has_framework(self.named)

    def _has_framework(self, names: Set[str]) -> bool:
        return any(name == "torch" or engine_of(self.matrix, name) for name in names)

    def has_more_than(self, other: "Installs") -> bool:
        """Whether a step that the other lacks names a GPU package."""
        shared, usual = set(map(id, other.steps)), usual_context(self.matrix)
        own = (step for step in self.steps if id(step) not in shared and not step.removes)
        return any(is_tracked(pin.name, self.matrix) for step in own for pin in step.select(usual))

    def holds_environment(self, folder: str) -> bool:
        inside = posixpath.join("/", folder).rstrip("/") + "/"
        return any(f"{each}/".startswith(inside) for each in self.folders)

    def not_followed(self, what: str, location: Location) -> None:
        self.doubt(unknown_install(redact(what)), location)

    def doubt(self, message: str, location: Location) -> None:
        self.findings.append(unread_finding(message, location))
        self.torch_in_doubt = True

    def doubt_changes(self, names: Iterable[str], location: Location) -> None:
        """Call it for the files that an installer reads."""
        for name in filter(self.files.exists, names):
            if command := self.files.changed_by(name):
                message = f"`{redact(command)}` may change {redact(posixpath.basename(name))}"
                self.doubt(f"{message}, which is judged as it was", location)
                return

    def needs_python(self, wanted: SpecifierSet | None, what: str, location: Location) -> None:
        self.python_needs += ((wanted, what, location),) if wanted else ()

    def add_step(self, step: InstallStep) -> None:
        """Its pins remember how the running command would compile them."""
        if settings := self.building:
            select, matrix = step.select, self.matrix
            step = replace(
                step,
                select=lambda given: [with_compilation(p, settings, matrix) for p in select(given)],
            )
        self.steps.append(step)

    def compiles(self, built: Compilation | None) -> None:
        if built:
            self.compilations = self.compilations | {built.name: built}

    def uninstall(self, names: Set[str], location: Location) -> None:
        self.named, self.uninstalled = self.named - names, self.uninstalled | names
        self.compilations = {n: each for n, each in self.compilations.items() if n not in names}
        libraries = (name for name in sorted(names) if is_cuda_package(self.matrix, name))
        self.stripped = self.stripped | dict.fromkeys(libraries, location)

    def notice(self, words: Iterable[str], location: Location) -> None:
        """Remember the pins and wheels among words that are not seen to install anything."""
        self.mentions = mentions_in(words, location, self.matrix) | self.mentions

    def will_build(self, builds: Iterable[TorchBuild]) -> None:
        """Call it before the command's packages are asked for."""
        for build in builds:
            others = self.named - packaging_tools(self.matrix) - build_helpers(self.matrix)
            has_torch = bool(others or self.checkouts or self.findings or self.synced)
            if build.name not in self.named:
                self.torch_builds += ((build, has_torch, "pip" in self.named),)

    def ask_for(self, names: Set[str]) -> None:
        """Call it before the step is added."""
        self.named |= names
        if self._has_framework(names):
            self.filled = (len(self.steps) + 1, self.python)
            self.stripped = {}  # it brings its libraries again


def _is_of(venv: str, folder: str) -> bool:
    """Whether the folder is the environment, or in it. conda's go by their names."""
    folder = posixpath.join("/", folder).rstrip("/") + "/"
    if venv.startswith("/"):
        return folder.startswith(f"{venv}/")
    return f"/envs/{venv}/" in folder


def pins_torch(pins: Sequence[Pin]) -> bool:
    return any(pin.name == "torch" and pin.version for pin in pins)


def usual_context(matrix: Matrix) -> InstallContext:
    return InstallContext(matrix, build_target(TargetSpec(), matrix))
