"""A stack on a target, with the answers that every check needs: builds, features, conditions."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.markers import python_full_version
from stackpin._core.remedy import Remedy
from stackpin._core.stack import Launch, Pin, Stack
from stackpin._core.target import Driver, Gpu, Target, slug
from stackpin._core.text import listing
from stackpin._judge.flags import (
    has_value,
    hides_flags,
    is_glob,
    is_like,
    is_set,
    is_set_in_part,
    is_tensor_parallel,
    runs_any,
    settings,
    spelled_out,
    stated_method,
    switches_in,
)
from stackpin._judge.identify import Member, identify
from stackpin._judge.shared import answers_for, from_pins, remembered
from stackpin._matrix.builds import Library
from stackpin._matrix.commands import loose_model, server_start
from stackpin._matrix.conditions import (
    Condition,
    PackageCondition,
    driver_within,
    pin_within,
    sm_within,
    specifier,
)
from stackpin._matrix.engines import (
    Default,
    Engine,
    ServingEngine,
    engine_of,
    engines,
    features_in_name,
    features_of,
    known_features,
    rivals,
    serving_engine,
)
from stackpin._matrix.gpus import tegra_archs
from stackpin._matrix.images import Image, describe_image, forward_compatible_branch, own_driver
from stackpin._matrix.marks import marks_of, package_of
from stackpin._matrix.packages import Use, is_tracked, package_table
from stackpin._matrix.requires import Declared, declared
from stackpin._matrix.serves import find_release
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import variant_cuda
from stackpin._matrix.wheels import Standing, standing, wheel_table

if TYPE_CHECKING:
    from stackpin._judge.model_plan import ModelPlan


class Certainty(IntEnum):
    """Whether a condition holds, or some GPU code is called."""

    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


class Outcome(NamedTuple):
    """The result of testing a condition."""

    certainty: Certainty
    open: tuple[str, ...] = ()  # for MAYBE, what the input does not settle, in words


_FAILS, _HOLDS = Outcome(Certainty.NEVER), Outcome(Certainty.ALWAYS)


class Features(NamedTuple):
    on: frozenset[str]
    possible: frozenset[str] = frozenset()  # the model, or code that is not seen, may turn them on


_Meeting = tuple[Condition, list[Member] | None]


class Context:
    def __init__(self, target: Target, stack: Stack, matrix: Matrix) -> None:
        self.target = target
        self.stack = stack
        self.matrix = matrix
        self.table = package_table(matrix)
        self.wheels = wheel_table(matrix)
        self.answers = answers_for(target, stack, matrix)
        self._standings: dict[str, Standing] = {}
        self._members, self._meeting = self._remembered()
        launch = stack.launch
        # All that features and calls depend on, beside the pins.
        machine = target if stack.image else matrix.once(_without_idle_driver, target)
        self.situation = (machine, launch.args, *launch.env.items(), stack.image, stack.toolkit)
        self._features, self._called = self._remembered_in(self.situation)

    @from_pins
    def _remembered(self) -> tuple[dict[str, Member], dict[int, _Meeting]]:
        return {}, {}

    @from_pins
    def _remembered_in(
        self, situation: Hashable
    ) -> tuple[dict[Gpu | None, Features], dict[tuple[str, Gpu | None], Certainty]]:
        return {}, {}

    # The machine

    @property
    def gpus(self) -> tuple[Gpu | None, ...]:
        """The GPUs to judge. A target without any is judged once, for None."""
        return self.target.gpus or (None,)

    @property
    def tegra(self) -> frozenset[int]:
        return tegra_archs(self.matrix)

    @cached_property
    def image(self) -> Image | None:
        image = describe_image(self.matrix, self.stack.image)
        return image.on(self.target.cpu) if image else None

    @cached_property
    def toolkit(self) -> str | None:
        """A release, NO_TOOLKIT or SOME_TOOLKIT. None if nothing says."""
        stated = self.target.toolkit or self.stack.toolkit
        return stated or (self.image.toolkit if self.image else None)

    @property
    def _toolkit_release(self) -> str | None:
        return self.toolkit if self.toolkit and self.toolkit[0].isdigit() else None

    def driver(self, gpu: Gpu | None) -> Driver | None:
        """The host's driver, or the newer driver libraries that the image brings."""
        image, matrix = self.image, self.matrix
        compatible = image and forward_compatible_branch(matrix, image, self.target)
        if image and compatible and (brought := own_driver(matrix, image)):
            return Driver(brought.parts, f"the image's {brought}")
        return self.target.driver_for(gpu) if gpu else self.target.driver

    # The packages

    @cached_property
    @from_pins
    def tracked(self) -> list[Member]:
        """The members whose builds the matrix is meant to know, and others with GPU code."""
        return [
            self.member(pin)
            for name, pin in self.stack.pins.items()
            if is_tracked(name, self.matrix)
            or (self.wheels.has_records(name) and self.member(pin).build)
        ]

    @cached_property
    @from_pins
    def requirers(self) -> list[Declared]:
        """What each tracked member requires, where that is known."""
        return list(filter(None, map(self.declared, self.tracked)))

    @cached_property
    def torch(self) -> Member | None:
        return next(iter(self.find("torch")), None)

    @cached_property
    @from_pins
    def serving(self) -> ServingEngine | None:
        return serving_engine(self.stack, self.matrix)

    @cached_property
    def model_plan(self) -> "ModelPlan | None":
        if self.target.model is None:
            return None
        from stackpin._judge.model_plan import ModelPlan

        return ModelPlan(self.target, self.target.model, self.stack, self.matrix)

    def member(self, pin: Pin) -> Member:
        known = self._members.get(pin.name)
        if known is None or known.pin is not pin:
            known = self._members[pin.name] = identify(pin, self.target.cpu, self.matrix)
        return known

    @from_pins
    def find(self, name: str, versions: str = "") -> list[Member]:
        """The members in a range that have this name, an old one, or provide the same module."""
        pins = self.stack.pins
        return [
            self.member(pins[other])
            for other in self.table.matching(name)
            if other in pins and pin_within(pins[other], versions)
        ]

    def declared(self, member: Member) -> Declared | None:
        """What a member requires, with the extras that hold its server."""
        if member.build is None:
            return None
        return declared(self.target, member.build, member.pin.extras, self.matrix)

    def core(self, member: Member) -> Library | None:
        """The GPU code that a member cannot do without, if any is known."""
        build = member.build
        if build and build.by_cuda:
            cuda = self.torch.cuda if self.torch else None
            return next(
                (lib for lib in build.libraries.values() if cuda and lib.cuda == cuda), None
            )
        if build and (build.sass or build.ptx):
            return Library(build.sass, build.ptx, build.ptx_isa)
        return member.conda_code

    def chain(self, pin: Pin) -> Iterator[Pin]:
        """A pin, then the one that implies it, and so on up to one that the input states."""
        seen = set()
        link: Pin | None = pin
        while link and link.name not in seen:
            seen.add(link.name)
            yield link
            link = self.stack.pins.get(link.implied_by or "")

    def root(self, pin: Pin) -> Pin:
        """The pin that the input states, at the end of its chain."""
        return [*self.chain(pin)][-1]

    def command(self, pin: Pin) -> int:
        """The number of the install command that brings it; 0 if there is none."""
        return self.root(pin).command or 0

    # Conditions and features

    def test(
        self, condition: Condition, gpu: Gpu | None, features: Features | None = None
    ) -> Outcome:
        """Test a whole condition on one GPU. `features` replaces the stack's own."""
        if self.members_meeting(condition) is None:
            return _FAILS
        return self.test_target(condition, gpu, features)

    def test_own(
        self, condition: PackageCondition, pin: Pin, gpu: Gpu | None, features: Features | None
    ) -> Outcome:
        """Test a condition from the entry of the package that `pin` is of."""
        return (
            self.test(condition, gpu, features) if pin_within(pin, condition.versions) else _FAILS
        )

    def members_meeting(self, condition: Condition) -> list[Member] | None:
        """The members that meet the part about packages. None if that part fails."""
        if self.answers is None:
            return self._members_meeting(condition)
        # A condition has no hash. It is kept with the answer, so that no other gets its id.
        if (known := self._meeting.get(id(condition))) is None:
            known = self._meeting[id(condition)] = condition, self._members_meeting(condition)
        return known[1]

    def _members_meeting(self, condition: Condition) -> list[Member] | None:
        members = []
        for name, versions in condition.packages.items():
            found = self.find(name, versions)
            if found and (cuda := condition.cuda.get(name)) is not None:
                found = [member for member in found if _is_within(member.cuda, cuda)]
            if not found:
                return None
            members.append(found[0])
        if members and condition.without_extra in members[0].pin.extras:
            return None
        extras = members[0].pin.extras if members else frozenset()
        if condition.only_extras and not (extras and extras.issubset(condition.only_extras)):
            return None
        if condition.mixed_cuda and not _mixes_cuda(members):
            return None
        if any(self._has_mark(mark) is not has for mark, has in condition.marks.items()):
            return None
        if condition.same_version:
            twins = [m for name in condition.same_version for m in self.find(name) if m.version]
            # Whoever replaced one of them has most likely replaced the unlisted one too.
            twins = [twin for twin in twins if not twin.pin.implied_by] or twins
            if len({Version(m.version.public) for m in twins if m.version}) < 2:
                return None
            members += [twin for twin in twins if twin not in members]
        if condition.missing and not self.stack.complete:
            return None
        absent = (*condition.missing, *(n for n in condition.without if n not in self.passed_over))
        return None if any(map(self.find, absent)) else members

    def _has_mark(self, mark: str) -> bool | None:
        """None if the stack has no release of the mark's package."""
        package = package_of(self.matrix, mark) or ""
        version = next((member.version for member in self.find(package)), None)
        return mark in marks_of(self.matrix, package, version) if version else None

    def test_target(
        self, condition: Condition, gpu: Gpu | None, features: Features | None = None
    ) -> Outcome:
        """Test the part about the machine and the features."""
        if not self._machine_meets(condition, gpu):
            return _FAILS
        if condition.small_shm and not self.stack.launch.small_shm:
            return _FAILS
        if condition.not_gpus_option and self.stack.launch.gpus_option:
            return _FAILS
        if (words := self.left_open(condition)) is None:
            return _FAILS
        unsettled = [*words]
        if condition.features or condition.any_feature or condition.unless:
            on, possible = features or self.features(gpu)
            if not on.isdisjoint(condition.unless) or _features_off(condition, on | possible):
                return _FAILS
            if off := _features_off(condition, on):
                unsettled.append(f"{listing(off)} {'are' if off[1:] else 'is'} in use")
        return Outcome(Certainty.MAYBE, tuple(unsettled)) if unsettled else _HOLDS

    def left_open(self, condition: Condition) -> tuple[str, ...] | None:
        """Test the part about the launch and the model: what stays open, or None if it fails."""
        of_launch = condition.flags or condition.all_flags or condition.without_flags
        if not (of_launch or condition.commands or condition.model):
            return (condition.when,) if condition.when else ()
        if (known := self._tested.get(id(condition))) is None:
            known = self._tested[id(condition)] = condition, self._left_open(condition)
        return known[1]

    @cached_property
    def _tested(self) -> dict[int, tuple[Condition, tuple[str, ...] | None]]:
        """Shared by all stacks that start one engine alike."""
        launch, engine = self.stack.launch, self.serving and self.serving.engine.name
        start = (engine, launch.args, launch.written_model, *launch.env.items(), self.stack.image)
        return self.matrix.once(remembered, "launch", self.target.model, start)

    def _left_open(self, condition: Condition) -> tuple[str, ...] | None:
        if not self._launch_meets(condition):
            return None
        if (unsettled := condition.unsettled(self.target.model)) is None:
            return None
        if (model := condition.model) and model.quiet and not model.holds(self.target.model):
            return None
        absent = [text for text in condition.without_flags if text.startswith("-")]
        if absent and self.serving and hides_flags(self.stack.launch, self.serving.engine):
            unsettled.append(f"the launch's file or variable does not set {absent[0]}")
        asked = (*condition.flags, *condition.all_flags)
        is_flag = any(text.startswith("-") for text in asked)
        if is_flag and not condition.commands and self._starts_wrapper:
            unsettled.append("the program hands its flags to the engine")
        return tuple(unsettled)

    @cached_property
    def _starts_wrapper(self) -> bool:
        """Whether the launch's flags are those of another program than an engine."""
        args = self.stack.launch.args
        is_program = args and not args[0].startswith("-")
        return bool(is_program) and not self.started

    @cached_property
    def started(self) -> tuple[Engine, int] | None:
        return server_start(self.stack.launch.args, self.stack.image, self.matrix)

    @cached_property
    def _settings(self) -> dict[str, str]:
        """The launch's, each flag under its usual name, in full if only its start is given."""
        if not (self.serving and self.stack.launch.args):
            return settings(self.stack.launch)
        engine, version = self.serving
        aliases = engine.commands.aliases
        start = self.started[1] if self.started else 0  # `nice -n` is not the engine's -n
        given = settings(spelled_out(self.stack.launch, aliases, start))
        release = find_release(self.matrix, engine.package, version)
        if release is None or self._starts_wrapper:
            return given
        full = ((release.full_name(flag), value) for flag, value in given.items())
        return {aliases.get(flag, flag): value for flag, value in full} | given

    @cached_property
    def _with_model(self) -> dict[str, str]:
        """Those, and a model that no flag introduces under the engine's flag for it."""
        args, written = self.stack.launch.args, self.stack.launch.written_model
        if not (args and self.started):
            return self._settings
        engine, start = self.started
        at = loose_model(args, start, engine)
        flags = [flag for flag in engine.options["model"] if flag.startswith("--")]
        if flags and written:
            return self._settings | settings(Launch((flags[0], written)))
        if at is None or not flags:
            return self._settings
        return settings(Launch((flags[0], args[at]))) | self._settings

    def _launch_meets(self, condition: Condition) -> bool:
        if condition.commands and not self._runs_any(condition.commands):
            return False
        given = self._with_model
        if not all(is_like(text, given) for text in condition.all_flags):
            return False
        wanted = not condition.flags or any(
            (is_like if is_glob(text) else is_set)(text, self._given(text))
            for text in condition.flags
        )
        return wanted and not any(
            is_set_in_part(text, self._given(text)) or (is_glob(text) and is_like(text, given))
            for text in condition.without_flags
        )

    def _runs_any(self, commands: Collection[str]) -> bool:
        """An image's entry point is one of the engine's commands, though which is not known."""
        if self.started and self.started[1] == 0:
            return all(runs_any(Launch(tuple(c)), commands) for c in self.started[0].start_commands)
        return runs_any(self.stack.launch, commands)

    def _given(self, spelling: str) -> dict[str, str]:
        """A bare `--model` asks how the model is written, and one with a value which it is."""
        return self._with_model if has_value(spelling) else self._settings

    def _machine_meets(self, condition: Condition, gpu: Gpu | None) -> bool:
        target, image, toolkit = self.target, self.stack.image, condition.with_toolkit
        return (
            (not condition.sm or (gpu is not None and sm_within(gpu.sm, condition.sm)))
            and (not condition.gpus or bool(gpu and slug(gpu.name) in map(slug, condition.gpus)))
            and (not condition.driver or driver_within(self.driver(gpu), condition.driver))
            and (not condition.python or _python_within(target, condition.python))
            and (not condition.glibc or _is_within(target.glibc, condition.glibc))
            and (not toolkit or _is_within(self._toolkit_release, toolkit))
            and condition.cpu in (None, target.cpu)
            and (condition.image is None or bool(image and fnmatchcase(image, condition.image)))
            and not (image and condition.not_image and fnmatchcase(image, condition.not_image))
        )

    @cached_property
    def passed_over(self) -> list[str]:
        """The engines that would serve, if the launch did not start another."""
        if not (self.stack.launch.args and self.serving):
            return []
        names = (engine.package for engine in engines(self.matrix).values())
        return list(takewhile(self.serving.engine.package.__ne__, names))

    @property
    def has_server(self) -> bool:
        """torch counts as an engine too, but the user's own code decides what it does."""
        return bool(self.serving and self.serving.engine.serve)

    def features(self, gpu: Gpu | None) -> Features:
        """Those that are asked for, set by flags, or turned on by the engine itself."""
        if gpu not in self._features:
            self._features[gpu] = self._active_features(gpu)
        return self._features[gpu]

    def _active_features(self, gpu: Gpu | None) -> Features:
        plan = self.model_plan
        asked = self.target.features | plan.features if plan else self.target.features
        listed = [name for name, pin in self.stack.pins.items() if not pin.implied_by]
        possible = frozenset() if self.has_server else features_of(listed, self.matrix)
        if self.serving is None:
            return Features(asked, possible - asked)
        engine, version = self.serving
        switches = switches_in(self.stack.launch, engine, version, self.matrix)
        on = asked.union(*(switch.on for switch in switches))
        if is_tensor_parallel(self.stack.launch, engine):
            on |= {"tensor-parallel"}
        if self.stack.launch.args:
            given = self._with_model
            on |= {name for flag, name in engine.commands.shows.items() if is_set(flag, given)}
            for flag in () if plan else engine.options.get("model", ()):
                possible |= features_in_name(given.get(flag, ""), self.matrix)
        # The launch may quantise the weights as they load. A checkpoint's own method says more.
        method = stated_method(self.stack.launch, engine)
        if (
            method
            and method in known_features(self.matrix)
            and not (plan and plan.model.quantization)
        ):
            on |= {method}
        chosen = rivals(on, self.matrix) if on else frozenset()
        turned_off = {name for switch in switches for name in switch.off}
        for default in self._defaults():
            if self.test_target(default, gpu, Features(on)).certainty is Certainty.ALWAYS:
                decided = chosen if default.always else chosen | turned_off
                added = {n for n in default.on if not (plan and plan.passes_over(n, gpu))} - decided
                on |= added
                possible |= set(default.possible) - decided
                chosen |= rivals(added, self.matrix)
        return Features(on, possible - on)

    @from_pins
    def _defaults(self) -> list[Default]:
        """Those of the engine whose part about packages holds."""
        assert self.serving
        engine = self.serving.engine
        pin = self.stack.pins[engine.package]
        own = (default for default in engine.defaults if pin_within(pin, default.versions))
        return [default for default in own if self.members_meeting(default) is not None]

    # Which code runs

    def called(
        self, member: Member, gpu: Gpu | None, uses: Iterable[Use] | None = None
    ) -> Certainty:
        """Whether a member's GPU code runs, or that part of it which `uses` describes."""
        is_shared = self.answers is not None and self.stack.pins.get(member.name) is member.pin
        if uses is not None or not is_shared:
            return self._is_called(member, gpu, uses)
        if (known := self._called.get((member.name, gpu))) is None:
            known = self._called[member.name, gpu] = self._is_called(member, gpu, None)
        return known

    def _is_called(self, member: Member, gpu: Gpu | None, uses: Iterable[Use] | None) -> Certainty:
        if uses is None:
            if engine_of(self.matrix, member.name):
                return Certainty.ALWAYS
            if self.is_for_another_cuda(member):
                return Certainty.NEVER
            if self.stands_alone(member):
                return self._called_by_standing(member)
            if member in self._called_libraries:
                return Certainty.ALWAYS
            uses = self.table.package(member.name).uses
        outcomes = (self.test_own(use, member.pin, gpu, None) for use in uses)
        return max((outcome.certainty for outcome in outcomes), default=Certainty.NEVER)

    def severity(self, member: Member, gpu: Gpu | None) -> Severity | None:
        """How much it matters that a member cannot run. None: not at all."""
        called = self.called(member, gpu)
        if called is Certainty.ALWAYS:
            return "error"
        if called is Certainty.NEVER and self.stands_alone(member):
            return None if self.standing(member.name) is Standing.ENGINES else "note"
        if called is Certainty.MAYBE or not self.is_dependency(member):
            return "warning"
        return None if self.is_for_another_cuda(member) else self.table.package(member.name).idle

    def stands_alone(self, member: Member) -> bool:
        """Whether no table says when its GPU code is called."""
        return self.wheels.stands_alone(member.name)

    @from_pins
    def standing(self, name: str) -> Standing:
        if name not in self._standings:
            self._standings[name] = standing(self.matrix, name, self.stack, self.target.cpu)
        return self._standings[name]

    def is_chosen(self, member: Member) -> bool:
        """Whether only the user can have wanted it. A dump lists whatever else is installed."""
        listed = self._server is not None and not self.stack.complete
        return self.standing(member.name) is Standing.CHOSEN and not listed

    def _called_by_standing(self, member: Member) -> Certainty:
        settings = self.wheels.settings
        if member.name in settings.optional or self.standing(member.name) is Standing.ENGINES:
            return Certainty.NEVER
        # A wheel that only links CUDA may do so in a plugin that is never loaded.
        only_links = member.wheel and member.build and not member.build.all_libraries
        sure = self.is_chosen(member) and not (only_links or member.name in settings.also_for_cpu)
        return Certainty.ALWAYS if sure else Certainty.MAYBE

    @cached_property
    @from_pins
    def _called_libraries(self) -> list[Member]:
        """The CUDA libraries that a member other than torch calls: those of its own major."""
        pins, table = self.stack.pins, self.table
        calls = [
            (role, self.member(pins[caller]).cuda_major)
            for caller in table.callers.intersection(pins)
            for role in table.package(caller).calls
        ]
        if not calls and self.lone_runtime:
            major = self.lone_runtime.cuda_major
            calls = [(role, major) for name in table.callers for role in table.package(name).calls]
        return [
            library
            for role, major in dict.fromkeys(calls)
            for name in table.package(role).by_cuda_major
            for library in self.find(name)
            if library.cuda_major == major
        ]

    def calls_library(self, member: Member) -> bool:
        """Whether it is a CUDA library that a member other than torch calls."""
        return member in self._called_libraries

    @cached_property
    @from_pins
    def lone_runtime(self) -> Member | None:
        """A library of the only CUDA in a stack without torch, which is there to be used."""
        pins = self.stack.pins
        if self.torch or self.serving or len(pins) == 1:  # one release says nothing of its stack
            return None
        libraries = [
            self.member(pins[name])._replace(documented_cuda=str(version.major))
            for runtime in self.table.runtimes.values()
            for name in runtime.packages
            if runtime.follows_cuda and name in pins and (version := pins[name].version)
        ]
        majors = {member.cuda_major for member in (*libraries, *self.tracked)} - {None}
        return libraries[0] if libraries and len(majors) == 1 else None

    def is_dependency(self, member: Member) -> bool:
        """Whether another member brought it in, so that the user need not want it."""
        if self.stands_alone(member):
            return self.standing(member.name) is not Standing.CHOSEN
        if member.pin.implied_by or self.table.package(member.name).by_cuda_major:
            return True
        return self._is_required(member.name) or self._server is not None

    def is_left_over(self, member: Member) -> bool:
        """Whether the stack's server neither requires it nor is known to call it."""
        server = self._server
        if server is None or server.name == member.name or self._is_required(member.name):
            return False
        if engine := engine_of(self.matrix, member.name):
            return bool(engine.serve) and server.build is not None
        optional = bool(self.table.package(member.name).uses)
        return optional and all(self.called(member, gpu) < Certainty.ALWAYS for gpu in self.gpus)

    @cached_property
    def _server(self) -> Member | None:
        if self.serving is None or not self.serving.engine.serve:
            return None
        return self.member(self.stack.pins[self.serving.engine.package])

    @from_pins
    def _is_required(self, package: str) -> bool:
        names = self.table.matching(self.table.role(package))
        return any(requirer.on(name) for requirer in self.requirers for name in names)

    def is_for_another_cuda(self, member: Member) -> bool:
        """Whether it is a CUDA library that neither this torch nor another member loads."""
        if not self.table.package(member.name).by_cuda_major or member in self._called_libraries:
            return False
        return self.torch is None or self.torch.cuda_major not in (None, member.cuda_major)

    # Wording

    def label(self, member: Member) -> str:
        """A member's name and version, and who pins it if the input does not."""
        root = self.root(member.pin)
        if root is member.pin:
            return str(member)
        requirer = self.declared(self.member(self.stack.pins[member.pin.implied_by or ""]))
        how = "pinned by" if requirer and requirer.exact(member.name) else "assumed for"
        return f"{member} ({how} {self.member(root)})"

    def may_move(self, pin: Pin, other: Pin) -> bool:
        """Whether `pin` is installed later, and so brings `other` within its bounds."""
        return self.command(pin) > self.command(other) and not pin.without_dependencies

    def finding(
        self,
        kind: Kind,
        severity: Severity,
        members: Iterable[Member],
        message: str,
        remedies: Iterable[Remedy] = (),
        evidence: Iterable[Evidence] | None = None,
    ) -> Finding:
        """A finding about members. It also names the stated packages that imply them."""
        members = list(members)
        chains = [[*self.chain(member.pin)] for member in members]
        names = [member.name for member in members] + [chain[-1].name for chain in chains]
        if evidence is None:
            evidence = (member.evidence for member in members)
        return Finding(
            kind,
            severity,
            tuple(dict.fromkeys(names)),
            message,
            tuple(remedies),
            tuple(dict.fromkeys(evidence)),
            next((pin.location for chain in chains for pin in chain if pin.location), None),
        )


def _without_idle_driver(matrix: Matrix, target: Target) -> Target:
    """Without its driver, unless that may decide which features are on or which code is called."""
    matters = target.driver and (target.model or matrix.once(_driver_decides_calls))
    return target if matters else replace(target, driver=None)


def _driver_decides_calls(matrix: Matrix) -> bool:
    defaults = (default for engine in engines(matrix).values() for default in engine.defaults)
    packages = package_table(matrix).packages.values()
    uses = (use for package in packages for use in package.uses)
    of_kernels = (use for package in packages for each in package.kernels for use in each.uses)
    return any(condition.driver for condition in (*defaults, *uses, *of_kernels))


@cache
def _is_within(have: str | None, versions: str) -> bool:
    return bool(have and specifier(versions).contains(have))


def _python_within(target: Target, versions: str) -> bool:
    by_patch = target.python and any(each.version.count(".") > 1 for each in specifier(versions))
    return _is_within(python_full_version(target) if by_patch else target.python, versions)


def _mixes_cuda(members: list[Member]) -> bool:
    labels = (member.version.local for member in members if member.version)
    labelled = {cuda for label in labels if (cuda := variant_cuda(label or ""))}
    plain = {member.cuda for member in members if member.cuda and member.is_unlabelled}
    return bool(labelled) and len(labelled | plain) > 1


def _features_off(condition: Condition, on: frozenset[str]) -> list[str]:
    """The features that a condition asks for and that are not among `on`."""
    off = [name for name in condition.features if name not in on]
    if condition.any_feature and on.isdisjoint(condition.any_feature):
        off.append(" or ".join(condition.any_feature))
    return off
