"""Does the stack keep the bounds that its libraries declare, or test as they run?"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding
from stackpin._core.markers import marker_environment, marker_holds
from stackpin._core.remedy import ChangePins, PinChange
from stackpin._core.requirements import name_of, parse
from stackpin._core.stack import Pin
from stackpin._judge.checks.bounds import broken_bound, is_overridden
from stackpin._judge.context import Context
from stackpin._judge.flags import settings
from stackpin._judge.identify import Member, breaks_bound
from stackpin._matrix.builds import releases
from stackpin._matrix.conditions import specifier
from stackpin._matrix.dependents import dependents
from stackpin._matrix.libraries import LibraryBound, libraries, library_bounds, own_bounds
from stackpin._matrix.requires import required_name

_SUREST_FIRST = (kinds.VERSION_CHECK, kinds.DECLARED_BOUND, kinds.LATER_CAP)
_OFF = ("", "no", "false", "0")


def with_libraries(context: Context, known: list[Finding]) -> list[Finding]:
    """Add a finding once for each pair, and not where an error says more.

    Ranges are left unsettled, since an installer would keep these bounds as it picks."""
    said = {frozenset(f.packages[:2]) for f in known if f.severity == "error"}
    warned = {frozenset(f.packages[:2]) for f in known if f.severity == "warning"}
    found = [*known]
    for finding in sorted(_findings(context), key=lambda f: _SUREST_FIRST.index(f.kind)):
        pair = frozenset(finding.packages[:2])
        if pair not in said and not (finding.kind is kinds.LATER_CAP and pair in warned):
            said.add(pair)
            found = _with(found, finding)
        elif finding.kind is not kinds.LATER_CAP:
            common = context.stack.pins.keys() & dependents(context.matrix)
            when = _unless_moved_back(context, finding.packages[1], finding.packages[0], common)
            found = [f.only_if(when) if when and set(f.packages[:2]) == pair else f for f in found]
    return found


def _unless_moved_back(
    context: Context, library: str, other: str, among: Iterable[str]
) -> str | None:
    """An installer mends the broken bounds of each package that a later command needs."""
    pins = context.stack.pins
    if any(context.may_move(pins[name], pins[other]) for name in among):
        return f"no later install needs {library}, which would move {other} back"
    return None


def _with(found: list[Finding], new: Finding) -> list[Finding]:
    """A test says what a broken bound does, and it stops the program before a missing name can."""
    if new.kind is not kinds.VERSION_CHECK:
        return [*found, new]
    on_pair = [each for each in found if set(each.packages[:2]) == set(new.packages[:2])]
    lesser = [f for f in on_pair if f.kind is kinds.DECLARED_BOUND and _holds(new, f)]
    if lesser:
        new = replace(new, remedies=lesser[0].remedies)
    lesser += (f for f in on_pair if f.kind is kinds.MISSING_NAME and _holds(f, new))
    return [*(each for each in found if each not in lesser), new]


def _holds(wide: Finding, narrow: Finding) -> bool:
    """Whether the range that mends `narrow` mends `wide` too."""
    outer, inner = (
        [change.new for r in f.remedies if isinstance(r, ChangePins) for change in r.changes][:1]
        for f in (wide, narrow)
    )
    if not (outer and inner):
        return False
    texts = [f"=={new}" if isinstance(new, Version) else str(new) for new in (*inner, *outer)]
    return specifier(texts[0]).to_range().is_subset(specifier(texts[1]).to_range())


def is_moved(context: Context, member: Member, other: Member) -> bool:
    """Whether a later install of the library is known to replace this release of the other."""
    return context.may_move(member.pin, other.pin) and any(
        required_name(own.requires) == other.name and breaks_bound(other, parse(own.requires))
        for own in _own_bounds(context, member)
        if not own.when
    )


def _own_bounds(context: Context, member: Member) -> list[LibraryBound]:
    version = member.pin.version
    return own_bounds(context.matrix, member.name, version) if version else []


def declared_within(
    context: Context, member: Member, name: str, good: SpecifierSet
) -> SpecifierSet:
    """The library's own bound on a package, if it lies within `good`: a fix must keep it."""
    own = [parse(bound.requires) for bound in _own_bounds(context, member) if not bound.when]
    bounds = (each.specifier for each in own if name_of(each) == name and not each.marker)
    wide = specifier(str(good)).to_range()
    good = next((each for each in bounds if specifier(str(each)).to_range().is_subset(wide)), good)
    is_floor = all(clause.operator == ">=" for clause in good)
    return _agreeing(context, name, good, own) if own and is_floor else good


def _agreeing(
    context: Context, name: str, floor: SpecifierSet, own: list[Requirement]
) -> SpecifierSet:
    """Raised past the releases whose exact pins the library refuses, as it may torch's triton."""
    environment = marker_environment(context.target)
    own = [each for each in own if marker_holds(each.marker, environment)]
    for place, version in enumerate(floor.filter(sorted(releases(context.matrix, name)))):
        theirs = context.declared(context.member(Pin(name, version)))
        pinned = ((each, theirs and theirs.exact(name_of(each))) for each in own)
        if all(each.specifier.contains(pin, prereleases=True) for each, pin in pinned if pin):
            return specifier(f">={version}") if place else floor
    return floor


def _findings(context: Context) -> Iterator[Finding]:
    pins = context.stack.pins
    for name in sorted(libraries(context.matrix) & pins.keys()):
        pin = pins[name]
        if pin.version is None or pin.assumed:
            continue
        member = context.member(pin)
        around = library_bounds(context.matrix, name, pin.version)
        broken = [list(_broken(context, member, bounds)) for bounds in around]
        for other, bound in broken[-1] if broken else ():
            if len(broken) > 1:
                if bound.tested_in and any(o is other and b.tested_in for o, b in broken[0]):
                    yield _refusal(context, member, other, _as_around(bound))
            elif bound.tested_in:
                yield _refusal(context, member, other, bound)
            elif _binds(context, member, other, parse(bound.requires)):
                yield _unmet(context, member, other, bound)


def _broken(
    context: Context, member: Member, bounds: list[LibraryBound]
) -> Iterator[tuple[Member, LibraryBound]]:
    for bound in bounds:
        if (pin := context.stack.pins.get(required_name(bound.requires))) and not pin.assumed:
            other = context.member(pin)
            is_broken = breaks_bound(other, parse(bound.requires))
            if is_broken and not _is_spared(context, member, other, bound):
                yield other, bound


def _is_spared(context: Context, member: Member, other: Member, bound: LibraryBound) -> bool:
    pins = context.stack.pins
    if (bound.beside and bound.beside not in pins) or not pins.keys().isdisjoint(bound.without):
        return True
    if bound.unless and settings(context.stack.launch).get(bound.unless, "no") not in _OFF:
        return True
    if bound.when:  # it need not declare what it tests
        return is_moved(context, member, other)
    return context.may_move(member.pin, other.pin)


def _is_asked_for(context: Context, bound: LibraryBound) -> bool:
    """An engine loads models with its own code, so its features say nothing of a library."""
    on = (context.features(gpu).on for gpu in context.gpus)
    return not context.has_server and any(bound.feature in each for each in on)


def _as_around(bound: LibraryBound) -> LibraryBound:
    when = " and ".join(filter(None, ("it is like the releases around it", bound.when)))
    return replace(bound, when=when, feature=None)


def _binds(context: Context, member: Member, other: Member, wanted: Requirement) -> bool:
    return (
        not any(each.pin.without_dependencies or each.pin.is_conda for each in (member, other))
        and not is_overridden(other, context.stack.overrides)
        and marker_holds(wanted.marker, marker_environment(context.target))
    )


def _unmet(context: Context, member: Member, other: Member, bound: LibraryBound) -> Finding:
    wanted = parse(bound.requires)
    if not bound.added_in:
        why = Evidence("measured", f"the requirements of {member}")
        return broken_bound(context, member, other, wanted, why)
    later = f"{member.name} {bound.added_in}"
    return context.finding(
        kinds.LATER_CAP,
        "warning",
        [member, other],
        f"{member} admits {context.label(other)}, but {later} soon after requires {wanted}",
        [ChangePins((PinChange.into(other.name, other.version, wanted.specifier),))],
        [Evidence("inferred", f"{later} requires {wanted}")],
    )


def _refusal(context: Context, member: Member, other: Member, bound: LibraryBound) -> Finding:
    wanted = parse(bound.requires)
    # Its own comparison may let a pre-release through, and conda may patch the test.
    is_near = other.version is not None and other.version.is_prerelease
    when = None if _is_asked_for(context, bound) else bound.when
    if not when and (is_near or member.pin.is_conda):
        when = "its test is as published"
    when = when or _unless_moved_back(context, member.name, other.name, context.stack.pins)
    message = f"{context.label(member)} tests for {wanted}, and stops on {context.label(other)}"
    good = declared_within(context, member, other.name, wanted.specifier)
    finding = context.finding(
        kinds.VERSION_CHECK,
        "error",
        [other, member],
        message,
        [ChangePins((PinChange.into(other.name, other.version, good),))],
        [Evidence("measured", f"{bound.tested_in} in the wheels of {member.name}")],
    )
    return finding.only_if(when) if when else finding
