"""Has a dependency drifted away from an engine release, within the range that it declares?

That is inferred where the engine's next releases add a cap. `imports` has what was measured.
"""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import ChangePins, PinChange
from stackpin._core.requirements import name_of, parse
from stackpin._core.stack import AddedRequirement, Pin
from stackpin._judge.checks.rules import apply_rule, candidate_rules, met_rules
from stackpin._judge.context import Context
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins
from stackpin._matrix.builds import releases_after
from stackpin._matrix.conditions import specifier
from stackpin._matrix.dated import release_days
from stackpin._matrix.engines import engine_of
from stackpin._matrix.libraries import own_bounds

_SOON = timedelta(days=90)  # a later cap is more likely about the later release's own code
_ANY_LATER = Version("99999")
_CAPPED = re.compile(r"([\w.-]+)[^;]*<")


def drop_known(context: Context, drifted: list[Finding], any_use: bool = True) -> list[Finding]:
    """Report each pair of packages once, and not where a written rule already does.

    Without `any_use`, a rule about one use of the pair does not speak for its other uses."""
    if not drifted:
        return []
    rules = (rule for rule in met_rules(context) if any_use or not rule.when)
    known = list(filter(None, (apply_rule(rule, context) for rule in rules)))
    kept: list[Finding] = []
    for finding in drifted:
        enough, pair = {"error", finding.severity}, set(finding.packages[:2])
        if not any(f.severity in enough and pair <= set(f.packages) for f in known + kept):
            kept.append(finding)
    return kept


def unlisted_findings(context: Context, member: Member) -> Iterator[Finding]:
    """The rules that a new install triggers, as it takes the newest of what nothing pins."""
    stack, image, pin = context.stack, context.image, member.pin
    is_asked_for = pin.command or (pin.location and stack.resolved_together)
    is_installed = is_asked_for and not (pin.without_dependencies or pin.implied_by)
    may_hold_them = stack.image and (not image or image.holds_packages)
    if not is_installed or stack.complete or may_hold_them:
        return
    widest: dict[str, tuple[SpecifierSet, Finding]] = {}
    for name, broken, finding in _open_breaks(context, member):
        if name not in widest or not broken.to_range().is_subset(widest[name][0].to_range()):
            widest[name] = broken, finding
    # A list of requirements may be an excerpt of an environment that works.
    severity: Severity = "warning" if pin.command else "note"
    for name, (_, finding) in widest.items():
        message = f"{finding.message}; only if {name}, which is not pinned, is at its newest"
        yield replace(finding, severity=severity, message=message)


def _open_breaks(context: Context, member: Member) -> Iterator[tuple[str, SpecifierSet, Finding]]:
    """Each unlisted dependency with no cap, a range that holds its newest, and the error there."""
    own = context.declared(member)
    for rule in candidate_rules(context):
        unlisted = [name for name in rule.packages if not context.find(name)]
        if len(unlisted) != 1 or not (own and own.on(name := unlisted[0])):
            continue
        if not all(context.declared(m) for other in rule.packages for m in context.find(other)):
            continue  # a package whose requirements are not known may cap it
        broken = specifier(rule.packages[name])
        bounds = (r.specifier for requirer in context.requirers for r in requirer.on(name))
        is_open = broken and all(_ANY_LATER in each for each in (broken, *bounds))
        if is_open and _installs(context, name, broken) and not _library_caps(context, name):
            stack = context.stack.with_pin(Pin(name, None, broken))
            finding = apply_rule(rule, Context(context.target, stack, context.matrix))
            if finding and finding.severity == "error":
                yield name, broken, finding


def _library_caps(context: Context, name: str) -> bool:
    """Whether a library that is installed with its dependencies keeps the newest out."""
    pins = (pin for pin in context.stack.pins.values() if not pin.without_dependencies)
    own = (b for p in pins if p.version for b in own_bounds(context.matrix, p.name, p.version))
    needs = (parse(bound.requires) for bound in own if not bound.when)
    return any(name_of(r) == name and not r.marker and _ANY_LATER not in r.specifier for r in needs)


def _installs(context: Context, name: str, versions: SpecifierSet) -> bool:
    """An installer stops at the last release for the target's Python."""
    last = max(release_days(context.matrix, name, context.target.python), default=None)
    return last is None or last in versions or last == max(release_days(context.matrix, name, None))


class Cap(NamedTuple):
    package: str
    specifier: SpecifierSet
    by: Member  # the release that declares it

    @property
    def text(self) -> str:
        return f"{self.package}{self.specifier}"

    @property
    def evidence(self) -> Evidence:
        return Evidence("inferred", f"{self.by} requires {self.text}")


def cap_requirements(context: Context, member: Member) -> Iterator[AddedRequirement]:
    for cap in _caps(context, member.pin):
        reason = f"{member} leaves {cap.package} open, and {cap.by} caps it"
        requirement, evidence = parse(cap.text), (cap.evidence,)
        yield AddedRequirement(
            requirement, kinds.LATER_CAP, reason, installs=False, evidence=evidence, fatal=False
        )


def cap_findings(context: Context, member: Member) -> Iterator[Finding]:
    for cap in _caps(context, member.pin):
        pin = context.stack.pins.get(cap.package)
        if pin and pin.version and not cap.specifier.contains(pin.version, prereleases=True):
            other = context.member(pin)
            message = (
                f"{member} admits {other}, but {cap.by} soon after requires {cap.text}, "
                "so its use of that package may fail"
            )
            remedy = ChangePins((PinChange(cap.package, pin.version, cap.specifier),))
            found = context.finding(
                kinds.LATER_CAP, "warning", [member, other], message, [remedy], [cap.evidence]
            )
            if (engine := engine_of(context.matrix, member.name)) and not engine.serve:
                found = replace(found, severity="note", message=f"{message}; no break is known")
            yield found


@from_pins
def _caps(context: Context, pin: Pin) -> list[Cap]:
    return list(_later_caps(context, context.member(pin)))


def _later_caps(context: Context, member: Member) -> Iterator[Cap]:
    """The upper bounds of the next releases. Exact pins are added by habit, and do not count."""
    own = context.declared(member)
    seen: set[str] = set()
    for later in _next_releases(context, member):
        theirs = context.declared(later)
        if own is None or theirs is None or later.build is None:
            return
        for name in sorted(_capped(later.build.requires) - seen):
            if cap := _upper_bound(theirs.on(name)):
                seen.add(name)
                if _narrows(cap, own.on(name)):
                    yield Cap(name, cap, later)


@cache
def _capped(requires: tuple[str, ...]) -> frozenset[str]:
    matches = filter(None, map(_CAPPED.match, requires))
    return frozenset(canonicalize_name(match[1]) for match in matches)


def _next_releases(context: Context, member: Member) -> Iterator[Member]:
    if member.build is None or member.build.released is None:
        return
    last_day = str(date.fromisoformat(member.build.released) + _SOON)
    own = Version(member.build.version)
    for version, builds in releases_after(context.matrix, member.name, own):
        if not version.is_prerelease and (builds[0].released or "") <= last_day:
            later = context.member(Pin(member.name, version))
            if later.build:
                yield later


def _upper_bound(requirements: list[Requirement]) -> SpecifierSet:
    clauses = (clause for requirement in requirements for clause in requirement.specifier)
    return SpecifierSet([clause for clause in clauses if clause.operator in ("<", "<=")])


def _narrows(cap: SpecifierSet, requirements: list[Requirement]) -> bool:
    """Whether the release needs the package, has no cap of its own, and can live with this one."""
    clauses = [clause for requirement in requirements for clause in requirement.specifier]
    return (
        bool(requirements)
        and all(clause.operator in (">", ">=", "!=") for clause in clauses)
        and not (SpecifierSet(clauses) & cap).to_range().is_empty
    )
