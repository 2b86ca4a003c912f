"""Walk the engine's releases, newest first, until one leads to a stack."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding, errors, last_resorts
from stackpin._core.markers import DEFAULT_PYTHON, PYTHONS
from stackpin._core.requirements import allows_minor, contradicts
from stackpin._matrix.builds import find_build
from stackpin._matrix.packages import current_releases
from stackpin._solve.attempt import Solution, attempt, caps_on_engine
from stackpin._solve.cuda_libraries import supplying_torch, unmet_by_torch
from stackpin._solve.engine_releases import EngineReleases
from stackpin._solve.explain import bound_text, refusal
from stackpin._solve.graph import Dependency
from stackpin._solve.job import Job
from stackpin._solve.plan import EngineRelease, Plan, Refusal, core_report
from stackpin._solve.precheck import precheck, quick_refusal
from stackpin._solve.source_builds import BuildCheck
from stackpin._solve.vendor_builds import vendor_plans

T = TypeVar("T")


@dataclass
class Choice(Generic[T]):
    best: T | None = None
    refusals: dict[Version | None, Refusal] = field(default_factory=dict)  # by engine release


def choose(job: Job) -> Choice[Solution]:
    try:
        if caps := _caps(job):
            capped = _Walk(job, _Searches(job, caps)).run()
            if capped.best:
                return capped
        return _Walk(job, _Searches(job)).run()
    except _Hopeless as hopeless:
        return Choice(refusals={None: hopeless.refusal})


def _caps(job: Job) -> list[Dependency]:
    """A library that is merely named, as torch is, moves down for a package that caps it."""
    engine, request = job.engine, job.request
    if engine is None or engine.serve or request.engine or len(job.roots(request.target)) < 2:
        return []
    caps = caps_on_engine(job, next(_on_each_python(job, Plan(request.target))), engine.package)
    # An exact pin may only follow the default index's build, which a vendor's can replace.
    return [cap for cap in caps if cap.specifier and not (request.vendor_indexes and cap.exact)]


def first_viable_plan(
    job: Job, refuse: Callable[[Plan], Refusal | None] = lambda plan: None
) -> Choice[Plan]:
    """The first plan that passes the prechecks and `refuse`. It may yet fail in a search."""
    return _Walk[Plan](job, lambda plan: refuse(plan) or plan).run()


def best_plan(job: Job, beating: Plan | None = None) -> Plan | None:
    """The first viable plan; with `beating`, only among the releases newer than that plan's."""
    floor = beating.engine.version if beating and beating.engine else None
    walk = _Walk[Plan](job, lambda plan: _too_new(job, plan) or plan)
    if beating and floor and not is_second_choice(job, beating):
        plan = walk.first_choice_above(floor)
    else:
        plan = walk.run().best
    if floor and plan and plan.engine and plan.engine.version <= floor:
        return None
    return None if plan and beating and plan.repairs and not beating.repairs else plan


def _too_new(job: Job, plan: Plan) -> Refusal | None:
    """The walk leaves it to a search to report the cutoff, and a plan alone has none."""
    if plan.engine is None or not (cutoff := job.request.cutoff(plan.engine.name)):
        return None
    build = find_build(job.matrix, *plan.engine, plan.target.cpu)
    if build is None or (build.released or "") <= cutoff[:10]:
        return None
    return refusal(kinds.CONFLICT, [plan.engine.name], f"{plan.engine} is past the cutoff.")


def is_second_choice(job: Job, plan: Plan) -> bool:
    """Whether the walk reaches this plan only after it has tried older releases too."""
    if plan.engine is None:
        return False
    version = plan.engine.version
    return _comes_late(job, version) or bool(last_resorts(core_report(job, plan).findings))


def _comes_late(job: Job, version: Version) -> bool:
    return (version.is_prerelease and not job.request.pre) or bool(_unlisted(job, version))


def _unlisted(job: Job, version: Version | None) -> tuple[Finding, ...]:
    if not (job.engine and job.engine.serve and version):
        return ()
    return job.judge(job.request.target).architecture_findings(job.engine.package, version)


@dataclass
class _Hopeless(Exception):
    """No release of the engine can help."""

    refusal: Refusal


class _Searches:
    """Carries out a walk's plans, and learns from those that fail."""

    def __init__(self, job: Job, caps: Sequence[Dependency] = ()) -> None:
        self._job, self._caps = job, caps
        self._suspects: frozenset[str] = frozenset()
        self._builds = BuildCheck(job)

    def __call__(self, plan: Plan) -> Solution | Refusal:
        for cap in self._caps:
            if plan.engine and not cap.admits(plan.engine.version):
                return refusal(kinds.CONFLICT, [cap.node.name, cap.by], f"{bound_text(cap)}.")
        if refused := self._builds.known_refusal(plan):
            return refused
        outcome = attempt(self._job, plan, self._suspects)
        if isinstance(outcome, Solution):
            settled = self._builds.settle(self._without_compiling(outcome))
            if hopeless := self._builds.hopeless:
                raise _Hopeless(hopeless)
            return settled
        if plan.engine and outcome.suspects:
            if self._refusal_without_engine:
                raise _Hopeless(self._refusal_without_engine)
            self._suspects |= {plan.engine.name, *outcome.suspects}
        return outcome

    @cached_property
    def _refusal_without_engine(self) -> Refusal | None:
        """Set if the other requirements have no solution even without the engine."""
        job = self._job
        if job.engine is None or job.request.vendor_indexes:
            return None  # a vendor's index may have what they lack
        rest = job.with_request(job.request.without(job.engine.package))
        refusals = []
        for plan in _on_each_python(rest, Plan(job.request.target)):
            outcome = attempt(rest, plan)
            if not (isinstance(outcome, Refusal) and outcome.suspects):
                return None
            refusals.append(outcome)
            if not outcome.python:
                break
        return refusals[0]

    def _without_compiling(self, solution: Solution) -> Solution:
        """Move to another Python, if that saves the user from compiling a package."""
        job, plan = self._job, solution.plan
        if _compiles(solution) and not (job.request.target.python or job.request.kept.python):
            for other in list(_on_each_python(job, plan))[:3]:
                if other != plan and not precheck(job, other):
                    retried = attempt(job, other)
                    if isinstance(retried, Solution) and not _compiles(retried):
                        return retried
        return solution


def _compiles(solution: Solution) -> bool:
    return any(release.compiles for _, release in solution.releases.values())


def _warning_count(outcome: object) -> float:
    if isinstance(outcome, Solution):
        return sum(finding.severity == "warning" for finding in outcome.findings)
    return math.inf if isinstance(outcome, Refusal) else 0


def _rank(outcome: object) -> tuple[float, float]:
    held_off = isinstance(outcome, Refusal) and outcome.last_resort and len(outcome.findings)
    return _warning_count(outcome), held_off or math.inf


def _on_each_python(job: Job, plan: Plan) -> Iterator[Plan]:
    request = job.request
    pythons = [request.target.python]
    if not request.target.python:
        pythons = list(dict.fromkeys([request.kept.python or DEFAULT_PYTHON, *PYTHONS]))
        build = plan.engine and find_build(job.matrix, *plan.engine, plan.target.cpu)
        pythons = [p for p in pythons if p and allows_minor(request.requires_python, p)] or pythons
        if build:
            pythons = [python for python in pythons if python in build.pythons] or pythons
    return (replace(plan, target=replace(plan.target, python=python)) for python in pythons)


class _Walk(Generic[T]):
    def __init__(self, job: Job, carry_out: Callable[[Plan], T | Refusal]) -> None:
        self._job, self._carry_out = job, carry_out
        self._releases = EngineReleases(job, job.engine) if job.engine else None
        self._kept = job.request.kept.versions.get(job.engine.package) if job.engine else None
        self._last_resorts = 0  # how many such findings a plan may have

    def first_choice_above(self, floor: Version) -> T | None:
        """A second choice would lose to the release at `floor`, so none is tried."""
        choice = Choice[T]()
        in_order = self._releases.in_order() if self._releases else []
        newer = (v for v in in_order if v > floor and not _comes_late(self._job, v))
        self._try_each(choice, newer, one_of_many=True)
        return choice.best

    def run(self) -> Choice[T]:
        choice = Choice[T]()
        versions = self._releases.in_order() if self._releases else [None]
        unlisted: list[Version | None] = []

        def listing_model() -> Iterator[Version | None]:
            for version in versions:
                if found := _unlisted(self._job, version):
                    choice.refusals[version] = Refusal(found)
                    unlisted.extend([] if errors(found) else [version])
                else:
                    yield version

        # A release that lists the model wins over one that would try a generic fallback.
        for tier in (listing_model(), unlisted):
            if self._try_each(choice, tier, len(versions) > 1) or self._try_last_resorts(choice):
                break
        return choice

    def _try_each(
        self, choice: Choice[T], versions: Iterable[Version | None], one_of_many: bool
    ) -> bool:
        tried = []
        self._last_resorts = 0
        for version in versions:
            tried.append(version)
            if self._try_release(choice, version, (), one_of_many):
                return True
            if version == self._kept and self._try_with_overrides(choice, version):
                return True
        # A stack that overrides no declared bound wins, however much older it is.
        return any(self._try_with_overrides(choice, version) for version in tried)

    def _try_last_resorts(self, choice: Choice[T]) -> bool:
        """Take the release with the fewest such findings."""
        refusals = choice.refusals
        while held := [version for version in refusals if refusals[version].last_resort]:
            version = min(held, key=lambda each: len(refusals[each].findings))
            found = refusals[version].findings
            self._last_resorts = len(found)
            if self._try_release(choice, version, ()):
                # What is also true of the chosen release does not explain the choice.
                shared = {finding.id for finding in found}
                for other in (each for each in held if each != version):
                    refused = refusals.pop(other)
                    if own := tuple(f for f in refused.findings if f.id not in shared):
                        refusals[other] = replace(refused, findings=own)
                return True
        return False

    def _try_with_overrides(self, choice: Choice[T], version: Version | None) -> bool:
        """Try again with the overrides that rules offer, unless they break the user's bounds."""
        repairs = choice.refusals[version].overrides
        stated = self._job.stated(self._job.request.target)
        if not repairs or any(contradicts(a, b) for a in repairs for b in stated):
            return False
        return self._try_release(choice, version, repairs)

    def _try_release(
        self,
        choice: Choice[T],
        version: Version | None,
        repairs: tuple[Requirement, ...],
        one_of_many: bool = False,
    ) -> bool:
        job = self._job
        plan = Plan(job.request.target, repairs=repairs)
        served: Plan | Refusal = plan
        if self._releases and version:
            engine = EngineRelease(self._releases.package, version)
            job.report(f"Considering {engine}")
            refused = quick_refusal(job, engine) if one_of_many else None
            served = refused or self._releases.with_image(replace(plan, engine=engine))
        outcome = served if isinstance(served, Refusal) else self._in_some_build(served)
        if isinstance(outcome, Refusal):
            choice.refusals[version] = outcome
            return False
        choice.best = outcome
        choice.refusals.pop(version, None)
        return True

    def _in_some_build(self, plan: Plan) -> T | Refusal:
        """Take the default index's builds, unless a vendor's give fewer warnings."""
        best = self._on_some_python(plan)
        if not (self._job.request.vendor_indexes and _warning_count(best)):
            return best
        assert isinstance(best, Solution | Refusal)
        for other in vendor_plans(self._job, plan, best.findings):
            if not _warning_count(best):
                break
            best = min(best, self._on_some_python(other), key=_rank)
        return best

    def _on_some_python(self, plan: Plan) -> T | Refusal:
        refusals = []
        for each in _on_each_python(self._job, plan):
            outcome = precheck(self._job, each) or self._unless_last_resort(each)
            if not (isinstance(outcome, Refusal) and outcome.python):
                return outcome
            refusals.append(outcome)
        return refusals[0]

    def _unless_last_resort(self, plan: Plan) -> T | Refusal:
        """An existing lock keeps its release whatever the warnings."""
        if plan.engine is None or plan.engine.version == self._kept:
            return self._carry_out(plan)
        foreseen = self._doubts(plan, core_report(self._job, plan).findings)
        found = tuple(finding for finding in foreseen if self._is_foreseeable(plan, finding))
        if len(found) <= self._last_resorts:
            outcome = self._carry_out(plan)
            found = ()
            if isinstance(outcome, Solution):
                found = (*self._doubts(plan, outcome.findings), *self._unsupplied(outcome))
            if len(found) <= self._last_resorts:
                return outcome
        return Refusal(found, last_resort=True)

    def _doubts(self, plan: Plan, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """A Dockerfile uses the engine's image as it is, with none of the lock's other packages."""
        found = last_resorts(findings)
        if plan.engine and plan.image and self._job.only_dockerfile:
            return tuple(f for f in found if f.packages == (plan.engine.name,))
        return found

    def _unsupplied(self, solution: Solution) -> tuple[Finding, ...]:
        """Libraries that an older torch brings. A server does not move for what the CPU can run."""
        plan, unmet = solution.plan, unmet_by_torch(solution.findings)
        if not (unmet and plan.engine and plan.engine.name == "torch"):
            return ()
        matrix = self._job.matrix
        wanted = supplying_torch(matrix, plan.target.cpu, solution.report.needs)
        older = (each for each in current_releases(matrix, "torch") if each < plan.engine.version)
        return unmet if wanted and any(wanted.specifier.filter(older)) else ()

    def _is_foreseeable(self, plan: Plan, finding: Finding) -> bool:
        """The matrix does not know which build a URL or an extra index supplies."""
        index, direct = self._job.index, self._job.direct(plan.target)
        return all(name not in direct and index.holder(name) is index for name in finding.packages)
