"""Search for the smallest change of versions that clears a finding and passes the judge."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding, Kind, errors
from stackpin._core.remedy import ChangePins, PinChange, Remedy, advice
from stackpin._core.requirements import exact_version
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Target
from stackpin._judge.added_requirements import added_requirements, needs_override
from stackpin._judge.checks.engine import guard_findings
from stackpin._judge.checks.gpu_code import binary_errors
from stackpin._judge.context import Context
from stackpin._judge.identify import Member, breaks_bound
from stackpin._judge.infer import engine_rank
from stackpin._judge.ranges import pick_versions
from stackpin._judge.verdict import release_findings, stack_findings
from stackpin._matrix.builds import find_build, releases
from stackpin._matrix.engines import engine_of, is_offered
from stackpin._matrix.indexes import vendors
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import variant_builds, variant_index, variants

# No other version clears these, or their own remedy already names the wheel.
_NOT_SEARCHED = (
    kinds.DRIVER_BEFORE_GPU,
    kinds.DRIVER_AFTER_GPU,
    kinds.TWO_PROVIDERS,
    kinds.CXX11_ABI,
    kinds.MODEL_MEMORY,
    kinds.MODEL_SPLIT,
    kinds.MODEL_CONTEXT,
    kinds.MODEL_FLAGS,
)
# Their own remedy is "use another version", so a judged change replaces it, even for a warning.
_ABOUT_VERSIONS = (
    kinds.NO_GPU_CODE,
    kinds.NOT_A_CUDA_BUILD,
    kinds.TRITON_GPU,
    kinds.TORCH_ABI,
    kinds.CUDA_LIBRARY,
    kinds.DECLARED_BOUND,
    kinds.YANKED,
)
_AS_BAD_AS_ERRORS = (
    kinds.DECLARED_BOUND,
    kinds.VERSION_CHECK,
    kinds.CUDA_LIBRARY,
    kinds.LIKELY_FAILS,
)
_RELEASE_NAMED = re.compile(r"\A\S+ \d\S*(?: \([^)]*\))?|, which (?:came|was last) in [^\s;]+")
_TRIALS = 8  # whole stacks judged for each package of a finding
_SEARCHES = 6  # findings searched for; later ones can still share an earlier one's remedy


class Trial(Struct, frozen=True):
    """One pin replaced, and the verdict on the result."""

    old: Pin
    new: Pin
    followers: dict[str, Pin]  # the other stated pins that must move with it
    findings: list[Finding]

    def clears(self, finding: Finding) -> bool:
        # Beside a vendor's torch, the error of a pin that stays is only a warning, yet still there.
        staying = set(finding.packages) - {self.old.name, *self.followers}
        softened = self.new.version is not None and self.new.version.local is not None
        # Without its label, a build that is as wrong as before only warns.
        unlabels = bool(self.old.version and self.old.version.local) and not softened
        # Of the breaks between a release and one unpinned dependency, only the widest is shown.
        is_open = finding.severity == "warning" and len(finding.packages) > 1
        return not any(
            (other.kind == finding.kind or (is_open and other.packages == finding.packages))
            and (
                other.severity in ("error", finding.severity)
                or (other.kind is kinds.NO_GPU_CODE and other.packages[0] == finding.packages[0])
                or (unlabels and other.severity == "warning" and other.kind == finding.kind)
                or (softened and other.severity == "warning" and other.packages[0] in staying)
            )
            and set(other.packages) & {*finding.packages, self.new.name}
            for other in self.findings
        )


class RemedySearch:
    def __init__(
        self, target: Target, stack: Stack, findings: list[Finding], matrix: Matrix
    ) -> None:
        self._target, self._stack, self._matrix = target, stack, matrix
        self._before = set(map(_cause, findings))
        self._errors_before = set(map(_cause, errors(findings)))
        self._refused_before = {None, *map(_refusal, findings)}
        settled, self._ranges = pick_versions(target, stack, matrix)
        self._context = Context(target, settled, matrix)
        self._accepted: list[Trial] = []
        self._searches = 0

    def improve(self, finding: Finding) -> Finding:
        searched = finding.kind not in _NOT_SEARCHED and finding.kind.category != "image"
        if not searched or finding.severity not in ("error", "warning"):
            return finding
        if finding.severity == "warning" and self._ranges.keys() & {*finding.packages}:
            return finding  # the judge has already looked through the range
        if finding.kind is kinds.MODEL_CONFIG:
            finding = self._without_harm(finding)
        if change := self._into_all_bounds(finding):
            return _with_range(finding, change, self._breaks_bound(change))
        named = {*finding.packages}
        related = (t for t in self._accepted if {t.old.name, *t.followers} & named)
        trial = next((t for t in related if t.clears(finding)), None)
        worth_it = finding.severity == "error" or finding.kind in _ABOUT_VERSIONS
        if trial is None and worth_it and self._searches < _SEARCHES:
            self._searches += 1
            trial = self._search(finding)
        return _with_judged(finding, self.remedy(trial)) if trial else finding

    def _without_harm(self, finding: Finding) -> Finding:
        """A library that loads the model is no fix if the engine is known to fail with it."""
        from stackpin._judge.checks.model import RESOLVE_IT

        harmful = any(map(self._is_harmful, finding.remedies))
        return replace(finding, remedies=advice(RESOLVE_IT)) if harmful else finding

    def _is_harmful(self, remedy: Remedy) -> bool:
        from stackpin._matrix.serves import measured_releases

        if not isinstance(remedy, ChangePins) or not isinstance(
            remedy.changes[0].new, SpecifierSet
        ):
            return False
        name, wanted = remedy.changes[0].package, remedy.changes[0].new
        old = self._context.stack.pins.get(name)
        oldest = next(iter(wanted.filter(measured_releases(self._matrix, name))), None)
        if old is None or oldest is None:
            return False
        return any(
            finding.severity == "error" and _cause(finding) not in self._errors_before
            for finding in self.attempt(old, Pin(name, oldest)).findings
            if name in finding.packages
        )

    def _into_all_bounds(self, finding: Finding) -> PinChange | None:
        """Move a drifted dependency into the range that meets every known bound, not just one."""
        for name in finding.packages:
            old = self._stack.pins.get(name)
            if old is None or old.version is None or is_tracked(name, self._matrix):
                continue
            allowed = _allowed_range(self._context, name)
            if allowed is None or allowed.contains(old.version, prereleases=True):
                continue
            if self._is_pinned_by_another(old, finding):
                continue
            if self._accepts(self.attempt(old, Pin(name, None, allowed, old.extras)), finding):
                return PinChange.into(name, old.version, allowed)
        return None

    def _is_pinned_by_another(self, pin: Pin, finding: Finding) -> bool:
        """To move it would break a package that has no part in the fault."""
        others = (m for m in self._context.tracked if m.name not in finding.packages)
        needs = (r for own in map(self._context.declared, others) if own for r in own.on(pin.name))
        return any(each.specifier == f"=={pin.version}" for each in needs)

    def _breaks_bound(self, change: PinChange) -> bool:
        """A rule may override a declared bound that no working release meets."""
        bounds = (bound for each in self._context.requirers for bound in each.on(change.package))
        new = change.new
        return isinstance(new, Version) and any(new not in bound.specifier for bound in bounds)

    def _search(self, finding: Finding) -> Trial | None:
        matrix = self._matrix
        if finding.kind is kinds.DECLARED_BOUND and not is_tracked(finding.packages[0], matrix):
            return None  # moving that package into the bound is the smallest change
        names = dict.fromkeys([*finding.packages, *self._pinners(finding.packages)])
        stated = [self._context.stack.pins[name] for name in names if name in self._stack.pins]
        stated = [pin for pin in stated if not pin.is_conda]  # the candidates are wheels
        found: list[Trial] = []
        for pin in (pin for pin in stated if is_tracked(pin.name, matrix) and not pin.implied_by):
            offered = (new for new in _replacements(self._context, pin) if _may_mend(new, finding))
            # The releases before a flag came must not use up the trials of those after.
            tried = (self.attempt(pin, new) for new in islice(offered, 2 * _TRIALS))
            trials = islice(filter(self._takes_launch, tried), _TRIALS)
            if nearest := self._nearest_sound(t for t in trials if self._accepts(t, finding)):
                found.append(nearest)
        best = min(found, key=self._cost, default=None)
        self._accepted += [best] if best else []
        return best

    def _nearest_sound(self, accepted: Iterator[Trial]) -> Trial | None:
        """Walk on while a fault is kept. Past that, one step is worth it to have no new warning."""
        tried: list[Trial] = []
        for trial in accepted:
            tried.append(trial)
            sound = [each for each in tried if not self._kept_faults(each)]
            if len(sound) == 2 or (sound and not self.new_warnings(sound[-1])):
                break

        def rank(trial: Trial) -> tuple[int, int, bool]:
            kept = self._kept_faults(trial)
            return len(errors(kept)), len(kept), bool(self.new_warnings(trial))

        return min(tried, key=rank, default=None)

    def _kept_faults(self, trial: Trial) -> list[Finding]:
        """The errors and known breaks that the stack had, and that its new releases have too."""
        staying = self._stack.pins.keys() - {trial.old.name, *trial.followers}
        return [
            finding
            for finding in trial.findings
            if finding.severity == "error"
            or (finding.severity == "warning" and finding.id not in kinds.JUDGE_IDS)
            if _cause(finding) in self._before and not staying.issuperset(finding.packages)
        ]

    def _pinners(self, names: tuple[str, ...]) -> Iterator[str]:
        """The packages that pin one of `names` exactly, and so must move for it to move."""
        for member in self._context.tracked:
            declared = self._context.declared(member)
            if declared and any(map(declared.exact, names)):
                yield member.name

    def attempt(self, old: Pin, new: Pin, *more: Pin) -> Trial:
        kept = {name: pin for name, pin in self._stack.pins.items() if name != old.name}
        kept |= {pin.name: pin for pin in more}
        stack = replace(self._stack, pins=kept).with_pin(new)
        followers: dict[str, Pin] = {}
        while moved := self._followers(stack, {new.name, *followers}):
            followers |= moved
            stack = replace(stack, pins={**stack.pins, **moved}, complete=False)
        return Trial(old, new, followers, stack_findings(self._target, stack, self._matrix))

    def _followers(self, stack: Stack, changed: set[str]) -> dict[str, Pin]:
        """New pins for the stated ones that contradict the changed ones."""
        settled, _ = pick_versions(self._target, stack, self._matrix)
        context = Context(self._target, settled, self._matrix)
        brought = (
            m for m in context.tracked if any(p.name in changed for p in context.chain(m.pin))
        )
        pins = (pin for member in brought for pin in _pins_to_match(context, member))
        return {pin.name: pin for pin in pins if pin.name in stack.pins.keys() - changed}

    def _takes_launch(self, trial: Trial) -> bool:
        return self._refused_before.issuperset(map(_refusal, trial.findings))

    def _accepts(self, trial: Trial, finding: Finding) -> bool:
        return trial.clears(finding) and not self.new_faults(trial)

    def new_faults(self, trial: Trial) -> list[Finding]:
        """The errors, likely errors, broken bounds, mixes of CUDAs and refused flags it brings."""
        return [
            f
            for f in trial.findings
            if self._is_new_fault(f) or _refusal(f) not in self._refused_before
        ]

    def _is_new_fault(self, finding: Finding) -> bool:
        if finding.severity == "error":
            return _cause(finding) not in self._errors_before
        return finding.kind in _AS_BAD_AS_ERRORS and _cause(finding) not in self._before

    def new_warnings(self, trial: Trial) -> int:
        return len({_cause(f) for f in trial.findings if f.severity == "warning"} - self._before)

    def _cost(self, trial: Trial) -> tuple[int, ...]:
        doubts = len(self._kept_faults(trial)), self.new_warnings(trial)
        return len(errors(trial.findings)), *doubts, len(trial.followers)

    def remedy(self, trial: Trial) -> ChangePins:
        matrix, pins, old, new = self._matrix, self._stack.pins, trial.old, trial.new
        local = new.version and new.version.local
        index = None
        if new.version and local:
            index = variant_index(matrix, new.name, new.version, self._target.cpu, local)
        if new.name == old.name:
            changes = [PinChange(new.name, old.version, new.version, index)]
        else:
            changes = [
                PinChange(old.name, old.version, None),
                PinChange(new.name, None, new.version, index),
            ]
        engines_first = sorted(
            trial.followers.values(),
            key=lambda pin: (engine_rank(pin.name, matrix), not is_tracked(pin.name, matrix)),
        )
        changes += [
            PinChange(pin.name, pins[pin.name].stated, pin.version)
            if pin.version
            else PinChange.into(pin.name, pins[pin.name].stated, pin.specifier)
            for pin in engines_first
        ]
        leaves = tuple(dict.fromkeys(finding.id for finding in self._kept_faults(trial)))
        return ChangePins(tuple(changes), judged=True, leaves=leaves)


def _cause(finding: Finding) -> tuple[Kind, tuple[str, ...]]:
    return finding.kind, finding.packages[:1]


def _refusal(finding: Finding) -> str | None:
    """What a release does not take of the launch, in words that any release would have."""
    if finding.kind is not kinds.LAUNCH_FLAG or finding.severity not in ("error", "warning"):
        return None
    return _RELEASE_NAMED.sub("", finding.message)


def _may_mend(new: Pin, finding: Finding) -> bool:
    """The range that has a missing name was measured, so no release outside it is worth a trial."""
    own = (r.changes[0] for r in finding.remedies if isinstance(r, ChangePins))
    return finding.kind is not kinds.MISSING_NAME or all(
        change.new.contains(new.version, prereleases=True)
        for change in own
        if change.package == new.name and new.version and isinstance(change.new, SpecifierSet)
    )


def _with_range(finding: Finding, change: PinChange, overrides: bool) -> Finding:
    """Narrow the finding's own change of that package, or else add the change."""
    remedies = list(finding.remedies)
    why = "as an override of the declared bound" if overrides else ""
    whole = ChangePins((change,), why, meets_all_bounds=not overrides)
    for place, remedy in enumerate(remedies):
        if isinstance(remedy, ChangePins) and remedy.changes[0].package == change.package:
            if overrides:
                remedies[place] = whole
            elif remedy.changes[0].requirement != change.requirement:
                changes = (change, *remedy.changes[1:])
                remedies[place] = replace(remedy, changes=changes, meets_all_bounds=True)
            break
    else:
        remedies.append(whole)
    return replace(finding, remedies=tuple(remedies))


def _with_judged(finding: Finding, judged: ChangePins) -> Finding:
    """Add a judged change to the finding's own remedies, in place of any that it repeats."""
    installs = {change.requirement for change in judged.changes[:2]}
    kept = [
        remedy
        for remedy in (() if finding.kind in _ABOUT_VERSIONS else finding.remedies)
        if not (isinstance(remedy, ChangePins) and remedy.changes[0].requirement in installs)
    ]
    return replace(finding, remedies=(*kept, judged))


def _replacements(context: Context, pin: Pin) -> Iterator[Pin]:
    """What could replace a pin: the version that others pin, its other builds, then neighbours."""
    role = context.table.role(pin.name)
    name = role if pin.name in context.table.package(role).provided_by else pin.name
    now = Version(pin.version.public if pin.version else "0")
    overridden = needs_override(context.target, name, now, context.matrix)
    pinned = filter(None, (requirer.exact(name) for requirer in context.requirers))
    others = [] if name == "torch" and _has_unread_engine(context) else _nearest(context, name, now)
    for version in dict.fromkeys([*pinned, now, *others]):
        for variant in _builds_to_try(context, name, version, served=version != now):
            local = Version(f"{version}+{variant}") if variant else version
            same = (name, local) == (pin.name, pin.version)
            if same or not _passes(context, name, version, variant):
                continue
            if overridden or not needs_override(context.target, name, version, context.matrix):
                # The command decides what an install brings, and so which warnings stay.
                yield Pin(
                    name, local, extras=pin.extras, location=pin.location, command=pin.command
                )
            if version != now:
                break


def _builds_to_try(
    context: Context, name: str, version: Version, *, served: bool
) -> list[str | None]:
    """A companion of a labelled torch keeps that label. None is the default build."""
    torch, named = context.torch, _variants(context, name, version, served=served)
    label = torch.version.local if torch and torch.version and name != "torch" else None
    if torch and label and torch.origin == "vendor" and context.table.package(name).has_variants:
        default = find_build(context.matrix, name, version, context.target.cpu)
        if default and default.cuda not in (None, torch.cuda):
            if label in named:
                return [label, *(each for each in named if each != label)]
            if not engine_of(context.matrix, name) and not named:
                return [label]
    return [None, *named]


def _has_unread_engine(context: Context) -> bool:
    """Such an engine is built for one torch, and nothing shows that it loads into another."""
    serving = context.serving
    if serving is None or not serving.engine.serve:
        return False
    return any(member.build is None for member in context.find(serving.engine.package))


def _pins_to_match(context: Context, member: Member) -> Iterator[Pin]:
    """New pins for those that contradict a member's bounds or its CUDA."""
    declared = context.declared(member)
    if declared is None:
        return
    for other in context.tracked if member.origin == "vendor" else ():
        theirs = context.declared(other)
        tied = declared.exact(other.name) or (theirs and theirs.exact(member.name))
        differs = other.cuda_major not in (None, member.cuda_major)
        if tied and differs and other.version and _has_variant(context, other, member.variant):
            yield Pin(other.name, Version(f"{other.version.public}+{member.variant}"))
    for name in declared.names():
        pin = context.stack.pins.get(name)
        for requirement in declared.on(name) if pin else ():
            if pin and breaks_bound(context.member(pin), requirement):
                # As the user would write it: a range would count as implied, and be doubted.
                exact = exact_version(requirement)
                yield Pin(name, exact, requirement.specifier, pin.extras)


def _allowed_range(context: Context, name: str) -> SpecifierSet | None:
    """The versions of a package that every declared and added bound admits, if there are any."""
    added = [
        each
        for member in context.tracked
        if member.version
        for each in added_requirements(context.target, member.name, member.version, context.matrix)
        if canonicalize_name(each.requirement.name) == name
    ]
    bounds = [each.requirement for each in added]
    if not any(each.overrides for each in added):
        bounds += [requirement for each in context.requirers for requirement in each.on(name)]
    allowed = SpecifierSet(clause for bound in bounds for clause in bound.specifier).to_range()
    return allowed.to_specifier_set() if added and not allowed.is_empty else None


def _nearest(context: Context, name: str, now: Version) -> list[Version]:
    offered = (v for v in releases(context.matrix, name) if is_offered(context.matrix, name, v))
    known = sorted({*offered, now})
    here = known.index(now)
    order = sorted(range(len(known)), key=lambda index: (abs(index - here), -index))
    return [known[index] for index in order if _may_fit(context, name, known[index])]


def _may_fit(context: Context, name: str, version: Version) -> bool:
    """Whether a release is installable and within the bounds of the other pins."""
    build = find_build(context.matrix, name, version, context.target.cpu)
    return not (build is None or build.yanked or version.is_prerelease) and all(
        version in requirement.specifier
        for requirer in context.requirers
        for requirement in requirer.on(name)
    )


def _variants(context: Context, name: str, version: Version, *, served: bool) -> list[str]:
    """The variants of a release; with `served`, only those whose index is known."""
    matrix, cpu = context.matrix, context.target.cpu
    names = (build.variant for build in variant_builds(matrix, name, version, cpu))
    return [each for each in names if not served or variant_index(matrix, name, version, cpu, each)]


def _passes(context: Context, name: str, version: Version, variant: str | None) -> bool:
    target, matrix = context.target, context.matrix
    if variant is None and not find_build(matrix, name, version, target.cpu):
        return False
    # Most releases fail on their own guard or binaries, which is quick to test.
    pin = Pin(name, version, variant=variant)
    if guard_findings(target, name, version, matrix) or binary_errors(target, pin, matrix):
        return False
    found = release_findings(target, name, version, matrix, variant)
    guessed = (kinds.UNMEASURED, kinds.MODEL_ARCHITECTURE)
    unjudged = {finding.packages[0] for finding in found if finding.kind in guessed}
    return unjudged.isdisjoint((name, "torch")) and all(f.severity != "error" for f in found)


def _has_variant(context: Context, member: Member, variant: str | None) -> bool:
    """torch's companions have every variant that it has. Other vendors' builds need a source."""
    own_index = any(member.name.startswith(each.prefixes) for each in vendors(context.matrix))
    if member.version and (own_index or engine_of(context.matrix, member.name)):
        return variant in variants(context.matrix, member.name, member.version, context.target.cpu)
    return context.table.package(member.name).has_variants
