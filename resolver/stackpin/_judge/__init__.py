"""The judge: a target, a stack and the matrix in, findings out. `Judge` is the only way in.

It reads nothing but the matrix, so every command gets the same verdict for the same stack.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.finding import NONE_ACCEPTED, Accepted, Finding, by_severity, errors
from stackpin._core.needs import Need
from stackpin._core.remedy import Remedy
from stackpin._core.stack import SOME_TOOLKIT, AddedRequirement, Launch, Pin, Stack
from stackpin._core.target import Driver, Gpu, Target
from stackpin._judge import verdict
from stackpin._judge.added_requirements import added_requirements, code_requirements
from stackpin._judge.checks import driver, engine, image_driver, machine, platform, rules
from stackpin._judge.checks.bounds import with_bounds_joined, without_sequels
from stackpin._judge.context import Context
from stackpin._judge.flags import flags_for
from stackpin._judge.identify import Member
from stackpin._judge.infer import with_image_pins, with_implied_pins
from stackpin._judge.launch import launch_for, release_stack
from stackpin._judge.python_of_remedies import with_needed_python
from stackpin._judge.ranges import pick_versions
from stackpin._judge.shared import shared
from stackpin._matrix.conditions import driver_within
from stackpin._matrix.engines import engine_of
from stackpin._matrix.rules import Rule
from stackpin._matrix.store import Matrix

if TYPE_CHECKING:
    from stackpin._core.memory import Fit

__all__ = ["Judge", "Report"]


class Report:
    """The verdict on one stack. Each part is worked out when it is first read."""

    def __init__(self, judge: "Judge", stack: Stack, find: Callable[[], Sequence[Finding]]) -> None:
        self.stack = stack
        self._target, self._matrix, self._find = judge.target, judge.matrix, find
        self._accepted = judge.accepted

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The worst first."""
        return tuple(self._find())

    @property
    def errors(self) -> tuple[Finding, ...]:
        """Those that count against the stack."""
        return self._accepted.left_of(errors(self.findings))

    @property
    def min_driver(self) -> Driver | None:
        """The oldest driver that runs the GPUs and all code that is sure to be called."""
        return driver.minimum_driver(self._context)

    @property
    def min_glibc(self) -> str | None:
        """The oldest glibc that the measured wheels install and load with."""
        return platform.minimum_glibc(self._context)

    @property
    def needs(self) -> tuple[Need, ...]:
        """What the machine must have, beside its driver."""
        return machine.machine_needs(self._context)

    @property
    def fit(self) -> "Fit | None":
        """How the target's model runs on this stack."""
        # The engine may be the image's.
        stack = with_image_pins(self._context.stack, self._matrix) if self.stack.image else None
        context = Context(self._target, stack, self._matrix) if stack else self._context
        return plan.fit if (plan := context.model_plan) else None

    @property
    def members(self) -> list[Member]:
        """The GPU packages, each with the build that it was judged as."""
        return self._context.tracked

    @property
    def cuda(self) -> str | None:
        """The CUDA that torch is built for, or else that of any other package."""
        members = (self._context.torch, *self.members)
        return next((member.cuda for member in members if member and member.cuda), None)

    @cached_property
    def _context(self) -> Context:
        settled, _ = pick_versions(self._target, self.stack, self._matrix)
        return Context(self._target, settled, self._matrix)


class Judge:
    """Judges stacks for one target. It is cheap to make: the matrix holds the caches."""

    def __init__(self, matrix: Matrix, target: Target, accepted: Accepted = NONE_ACCEPTED) -> None:
        self.matrix, self.target, self.accepted = matrix, target, accepted

    def stack(
        self, stack: Stack, *, search_remedies: bool = False, apart: Collection[str] = ()
    ) -> Report:
        """With `search_remedies`, errors also get changes of versions that were tried and pass,
        advised versions are tried too, and one cause is one finding, but for the ids `apart`."""

        def find() -> list[Finding]:
            found = verdict.stack_findings(self.target, stack, self.matrix)
            if not search_remedies:
                return found
            if errors(found):
                settled = self._context(pick_versions(self.target, stack, self.matrix)[0])
                found = without_sequels(self.with_remedies(stack, found), stack, settled)
            as_installed = cache(lambda: self._context(self.settled(stack)))
            if not stack.complete:
                from stackpin._judge.fresh_install import fresh_findings

                found = by_severity([*found, *fresh_findings(as_installed(), found)])
            return self._as_told(stack, as_installed, found, apart)

        return Report(self, stack, find)

    def release(self, name: str, version: Version, variant: str | None = None) -> Report:
        """One release with the exact pins that it implies, under the flags that it needs."""
        target, matrix = self.target, self.matrix
        if target.model and target.model.code and not self._serves(name):
            # Only the whole stack shows whether an engine stands in for the model's own code.
            target = replace(target, model=replace(target.model, code=None))
        stack = release_stack(target, name, version, matrix, variant)
        find = partial(verdict.release_findings, target, name, version, matrix, variant)
        return Report(self, stack, find)

    def image(self, reference: str) -> Report:
        """An image as it is, started with the flags that its engine needs.

        An image that fails one of the quick checks is reported with that failure alone.
        """
        stack = Stack({}, image=reference)
        if found := verdict.quick_image_errors(self.target, stack, self.matrix):
            return Report(self, stack, lambda: found)
        return self.stack(replace(stack, launch=self.launch(with_image_pins(stack, self.matrix))))

    def image_findings(self, stack: Stack) -> list[Finding]:
        """Only what the stack's image means for it, as when choosing a base for a judged lock."""
        return verdict.image_findings(self.target, stack, self.matrix)

    def unsupported_driver_findings(self, packages: tuple[str, ...]) -> list[Finding]:
        """The errors for a driver that does not run the GPUs, whatever the image."""
        return image_driver.unsupported_driver_findings(self.target, packages, self.matrix)

    def guard_findings(self, name: str, version: Version) -> tuple[Finding, ...]:
        """Only an engine's own refusal of a GPU, which is far quicker to find than the rest."""
        return engine.guard_findings(self.target, name, version, self.matrix)

    def architecture_findings(self, name: str, version: Version) -> tuple[Finding, ...]:
        """Empty if the release lists the target's model, or there is no model. This is quick."""
        if self.target.model is None:
            return ()
        from stackpin._judge.checks.model import architecture_findings

        return tuple(architecture_findings(self._context(Stack({name: Pin(name, version)}))))

    def rule_finding(self, rule: Rule, stack: Stack) -> Finding | None:
        """The finding of one rule, in force or not, if the stack triggers it."""
        return rules.apply_rule(rule, self._context(self.with_implied_pins(stack)))

    def rule_remedies(self, rule: Rule, stack: Stack) -> tuple[Remedy, ...]:
        """What avoids a rule's break in this stack, whether or not the stack triggers it."""
        return rules.rule_remedies(rule, self._context(stack))

    def with_remedies(self, stack: Stack, findings: list[Finding]) -> list[Finding]:
        """The same findings, with the smallest change of versions that clears each."""
        from stackpin._judge.remedies import RemedySearch

        search = RemedySearch(self.target, stack, findings, self.matrix)
        return [search.improve(finding) for finding in findings]

    def added_requirements(self, name: str, version: Version) -> list[AddedRequirement]:
        """What a release needs but does not declare, for the solver to backtrack on."""
        return added_requirements(self.target, name, version, self.matrix)

    def code_requirements(self, name: str, version: Version) -> list[AddedRequirement]:
        """What it needs for the model's own code, where no engine serves the model."""
        return code_requirements(self.target, name, version, self.matrix)

    def launch(self, stack: Stack) -> Launch:
        """The flags and variables that the stack's engine needs on this target."""
        return launch_for(self.target, stack, self.matrix)

    def launch_with_toolkit(self, stack: Stack) -> Launch:
        """The launch that the stack would get on a machine whose toolkit compiles everything."""
        inside = replace(stack, launch=Launch(), toolkit=SOME_TOOLKIT)
        return launch_for(replace(self.target, toolkit=None), inside, self.matrix)

    def feature_flags(self, stack: Stack, feature: str) -> tuple[str, ...]:
        """What turns a feature on in the stack's engine. Empty if nothing does."""
        serving = self._context(stack).serving
        return flags_for(serving, self.matrix, on=[feature]) if serving else ()

    def features(self, stack: Stack, gpu: Gpu | None) -> frozenset[str]:
        """The features that are on: asked for, set by flags, or the engine's defaults."""
        return self._context(stack).features(gpu).on

    def shared(self, stack: Stack) -> Stack:
        """The same few pins, for judging on many targets without repeating what they settle."""
        return shared(stack, self.matrix)

    def with_implied_pins(self, stack: Stack) -> Stack:
        return with_implied_pins(self.target, stack, self.matrix)

    def with_image_pins(self, stack: Stack) -> Stack:
        return with_image_pins(stack, self.matrix)

    def settled(self, stack: Stack) -> Stack:
        """With its image's packages and the implied ones, and each range at a release."""
        return pick_versions(self.target, with_image_pins(stack, self.matrix), self.matrix)[0]

    def driver_key(self, stack: Stack) -> Callable[[Driver], Hashable]:
        """A key that is equal for two drivers only if the stack fares alike on both."""
        context = self._context(stack)
        floors = (floor for gpu in context.gpus for floor in driver.driver_floors(context, gpu))
        drivers = list({floor.driver for floor in floors if floor.severity != "note"})
        drivers += machine.toolkit_drivers(context)
        ranges = rules.driver_ranges(context)
        return lambda driver: (
            *(driver.at_least(floor) for floor in drivers),
            *(driver_within(driver, versions) for versions in ranges),
        )

    def _as_told(
        self,
        stack: Stack,
        as_installed: Callable[[], Context],
        found: list[Finding],
        apart: Collection[str],
    ) -> list[Finding]:
        """Each cause once, and with no fix that is known to harm."""
        told = with_bounds_joined(found)
        faults = [each for each in found if each.severity in ("error", "warning")]
        if len(faults) > 1:
            from stackpin._judge.one_cause import with_causes_joined

            told = with_causes_joined(as_installed(), told, apart)
        told = [with_needed_python(finding, self.target, self.matrix) for finding in told]
        if not (faults or stack.image):
            return told
        from stackpin._judge.offers import advised

        # In an image, even a note's fix may replace what the image is built around.
        if not (any(map(advised, told if stack.image else faults)) or (stack.image and faults)):
            return told
        from stackpin._judge.remedies import RemedySearch
        from stackpin._judge.vetting import Vetting

        search = RemedySearch(self.target, stack, found, self.matrix)
        return list(map(Vetting(as_installed(), search, found).vetted, told))

    def _serves(self, name: str) -> bool:
        return bool((known := engine_of(self.matrix, name)) and known.serve)

    def _context(self, stack: Stack) -> Context:
        return Context(self.target, stack, self.matrix)
