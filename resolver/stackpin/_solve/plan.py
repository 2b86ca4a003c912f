"""One way to meet a request: an engine release, a Python, a CUDA variant and any overrides."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core.finding import Finding
from stackpin._core.requirements import exact_version, name_of
from stackpin._core.stack import OWN_BUILD, Pin, Stack
from stackpin._core.target import Driver, Target
from stackpin._judge import Report
from stackpin._matrix.model_limits import model_limits
from stackpin._solve.job import Job


class EngineRelease(NamedTuple):
    name: str  # of the engine's package
    version: Version

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Plan(Struct, frozen=True):
    target: Target  # with a Python
    engine: EngineRelease | None = None
    variant: str | None = None
    indexes: Mapping[str, str] = {}  # packages bound to a vendor's
    repairs: tuple[Requirement, ...] = ()  # overrides that rules offer
    image: str | None = None  # serves the TensorRT engines that the stack builds
    image_driver: Driver | None = None
    matched: tuple[Requirement, ...] = ()  # what they must be built with, to load in that image

    def overrides(self, job: Job) -> dict[str, Requirement]:
        return {name_of(r): r for r in self.repairs} | job.overrides(self.target)


class Refusal(Struct, frozen=True):
    """Why a plan leads to no stack. The first finding is the main cause."""

    findings: tuple[Finding, ...]
    python: bool = False  # another Python might do
    overrides: tuple[Requirement, ...] = ()  # rules offer these as a way round
    suspects: frozenset[str] = frozenset()  # the packages of a conflict that the search proved
    last_resort: bool = False  # the findings are only warnings, and the plan may yet be taken

    @classmethod
    def of(cls, errors: tuple[Finding, ...]) -> "Refusal":
        """From the judge's errors. Those about Python count only if there are no others."""
        lasting = tuple(finding for finding in errors if not finding.kind.about_python)
        return cls(lasting or errors, python=not lasting)


def core_report(job: Job, plan: Plan) -> Report:
    """The verdict on the plan's core: the engine release, and the exact pins that it implies."""
    judge, overrides = job.judge(plan.target), plan.overrides(job)
    if plan.engine is None:
        return judge.stack(Stack({}))
    name, version = plan.engine
    trees, plugins = job.request.trees, _requested_plugins(job, plan)
    if not (plan.variant or overrides or trees or plugins):
        return judge.release(name, version)
    pins = {bound: Pin(bound, None, variant=plan.variant) for bound in plan.indexes}
    pins |= {own: Pin(own, tree.version, variant=OWN_BUILD) for own, tree in trees.items()}
    for other, override in overrides.items():
        if pinned := exact_version(override):
            pins[other] = replace(pins.get(other) or Pin(other, None), version=pinned)
    pins[name] = replace(pins.get(name) or Pin(name, None), version=version)
    implied = judge.with_implied_pins(judge.shared(Stack(pins))).pins
    exact = {other: pin for other, pin in implied.items() if pin.version}
    for bound in plan.indexes.keys() - exact.keys() - overrides.keys():
        # The engine gives it only a range, which would be judged as the default index's build.
        if assumed := judge.release(name, version).stack.pins.get(bound):
            exact[bound] = replace(assumed, variant=plan.variant)
    stack = judge.shared(Stack(plugins | exact, overrides=tuple(overrides.values())))
    return judge.stack(replace(stack, launch=judge.launch(stack)))


def _requested_plugins(job: Job, plan: Plan) -> dict[str, Pin]:
    """They decide, with the engine's release, whether the model's quantisation runs."""
    if plan.target.model is None or plan.target.model.quantization is None:
        return {}
    roots = [stated.requirement for stated in job.roots(plan.target)]
    return {
        each.plugin: Pin(each.plugin, None)
        for each in model_limits(job.matrix).method_plugins
        for root in roots
        if name_of(root) == each.plugin
        or (name_of(root) == each.package and each.extra in root.extras)
    }


def core_refusal(job: Job, plan: Plan) -> Refusal | None:
    # An override to a range leaves its package open until the search is done.
    loose = {name for name, r in plan.overrides(job).items() if not exact_version(r)}
    found = tuple(f for f in core_report(job, plan).errors if loose.isdisjoint(f.packages))
    return Refusal.of(found) if found else None
