"""Does the stack keep the bounds that its releases declare, with one provider of each module?"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import asdict, replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding
from stackpin._core.markers import DEFAULT_PYTHON
from stackpin._core.remedy import (
    Advice,
    ChangePins,
    PinChange,
    Remedy,
    advice,
)
from stackpin._core.stack import AddedRequirement, Pin, Stack
from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._judge.identify import Member, breaks_bound
from stackpin._judge.shared import from_pins
from stackpin._matrix.conditions import version_within
from stackpin._matrix.indexes import companions, lockstep
from stackpin._matrix.installers import bound_varies
from stackpin._matrix.variants import is_cuda_package

Added = Callable[[str, Version], list[AddedRequirement]]

_REFUSED = "pip and uv refuse these pins together, unless told to skip dependencies"
_APART = "Separate installs leave that in place, and `pip check` fails"
_SHOWN = 3  # broken bounds of one release; the remedy names them all


class _Broken(Finding, frozen=True):
    """One broken bound, with the two halves of its message."""

    requirer: str = ""
    bound: str = ""
    apart: bool = False  # no one command installs both


def check_bounds(context: Context, added: Added) -> Iterator[Finding]:
    """`added` gives a release's added requirements, some of which override its bounds."""
    for member in context.tracked:
        yield from _broken_bounds(context, member, added)
        providers = context.find(member.name)
        if member.name == context.table.role(member.name) and len(providers) > 1:
            message = f"{listing(providers)} install the same module and overwrite each other"
            fix = f"Uninstall them all, then install only {member.name}."
            yield context.finding(
                kinds.TWO_PROVIDERS, "warning", providers[::-1], message, advice(fix)
            )


@from_pins
def check_lockstep(context: Context) -> list[Finding]:
    """The parts of one release must all have its version, though no metadata says so."""
    return list(_out_of_step(context))


def _out_of_step(context: Context) -> Iterator[Finding]:
    for pin in context.stack.pins.values():
        for entry in lockstep(context.matrix, pin.name, pin.version) if pin.version else ():
            member = context.member(pin)
            for part in (part for name in entry.parts for part in context.find(name)):
                if breaks_bound(part, Requirement(f"{part.name}=={pin.version}")):
                    message = f"{part} is a part of {pin.name}, and must match {member}"
                    remedy = ChangePins((PinChange(part.name, part.pin.stated, pin.version),))
                    yield context.finding(
                        kinds.LOCKSTEP, "error", [part, member], message, [remedy], entry.evidence
                    )


@from_pins
def _outside_bounds(context: Context, package: str) -> list[tuple[Member, Requirement]]:
    """The members that a package's requirements rule out, each with that requirement."""
    member = context.member(context.stack.pins[package])
    declared = context.declared(as_published(context, member))
    if declared is None or member.pin.without_dependencies:
        return []
    found = []
    for name in declared.names():
        for other in context.find(name):
            if is_condas_library(context, other):
                continue
            if other.pin.without_dependencies or _is_for_other_python(context, member, name):
                continue
            found += [(other, r) for r in declared.on(name) if breaks_bound(other, r)][:1]
    return found


def is_condas_library(context: Context, member: Member) -> bool:
    """That is no Python package, so the wheel of its name is installed beside it."""
    return member.pin.is_conda and is_cuda_package(context.matrix, member.name)


def as_published(context: Context, member: Member) -> Member:
    """torchvision for the CPU is made for the same torch as its default build."""
    is_companion = member.name in companions(context.matrix, "torch")
    if is_companion and member.variant == "cpu" and member.version:
        return context.member(Pin(member.name, Version(member.version.public)))
    return member


def _is_for_other_python(context: Context, member: Member, name: str) -> bool:
    """The matrix has the bounds of one wheel of a release."""
    python, build = (context.target.python or "").replace(".", ""), member.build
    is_other = build and f"-cp{python}-" not in build.filename
    return bool(is_other) and bound_varies(context.matrix, member.name, member.version, name)


def _broken_bounds(context: Context, member: Member, added: Added) -> Iterator[Finding]:
    for other, wanted in _outside_bounds(context, member.name):
        is_moved = member.pin.assumed and context.may_move(member.pin, other.pin)
        if not (is_moved or is_overridden(other, _overrides(context, member, added))):
            yield broken_bound(context, member, other, wanted, member.evidence)


def broken_bound(
    context: Context, member: Member, other: Member, wanted: Requirement, why: Evidence
) -> Finding:
    name, bound = canonicalize_name(wanted.name), wanted.specifier
    is_assumed = not context.target.python and "python_" in str(wanted.marker)
    where = f" on the assumed Python {DEFAULT_PYTHON}" if is_assumed else ""
    requirer, broken = context.label(member), f"{name}{bound}{where}, not {context.label(other)}"
    remedies: tuple[Remedy, ...] = (
        ChangePins((PinChange.into(name, other.version, bound),)),
        Advice(f"Install a release of {member.name} that admits {other}."),
    )
    if holder := _holder(context, member, other, bound):
        agree = f"Install releases of {member.name} and {holder.name} that agree on {name}"
        remedies = advice(f"{agree}; `stackpin fix` looks for them.")
    message = f"{requirer} requires {broken}"
    finding = context.finding(
        kinds.DECLARED_BOUND, "warning", [other, member], message, remedies, [why]
    )
    apart = _installed_by(context, member) != _installed_by(context, other)
    return _Broken(**asdict(finding), requirer=requirer, bound=broken, apart=apart)


def _holder(context: Context, member: Member, other: Member, bound: SpecifierSet) -> Pin | None:
    """A stated pin whose own bound on `other` every release within `bound` would break."""
    own = context.declared(member)
    for each in context.tracked:
        root = context.root(each.pin)
        follows = root.name in (member.name, other.name) or (own and own.on(root.name))
        if follows or each.pin.assumed or each.pin.without_dependencies:
            continue
        declared = context.declared(each)
        kept = (
            (r for r in declared.on(other.name) if not breaks_bound(other, r)) if declared else ()
        )
        if any((r.specifier & bound).to_range().is_empty for r in kept):
            return root
    return None


def _installed_by(context: Context, member: Member) -> int | str | None:
    """The command or the image that brings it; None if the input is one list."""
    stated = context.root(member.pin)
    return stated.command or stated.implied_by


def _overrides(context: Context, member: Member, added: Added) -> list[Requirement]:
    """Those of the user, and of the rules about this release."""
    by_rules = added(member.name, member.version) if member.version else ()
    return [*context.stack.overrides, *(each.requirement for each in by_rules if each.overrides)]


def is_overridden(member: Member, overrides: Iterable[Requirement]) -> bool:
    """Whether an override replaces the bounds on a package with one that it meets."""
    own = (each for each in overrides if canonicalize_name(each.name) == member.name)
    if member.version is None:
        return any(not breaks_bound(member, each) for each in own)
    return any(version_within(member.version, str(each.specifier)) for each in own)


def without_sequels(findings: Sequence[Finding], stated: Stack, settled: Context) -> list[Finding]:
    """No installer takes a range that breaks a bound, so one error about its release will do."""
    broken = (
        each.packages[-1] for each in findings if isinstance(each, _Broken) and not each.apart
    )
    ranges = {name for name in broken if name in stated.pins and not stated.pins[name].version}
    pins = settled.stack.pins.values() if ranges else ()
    brought = {pin.name for pin in pins if pin.name in ranges or pin.implied_by in ranges}
    loads = (each for each in findings if each.kind in (kinds.TORCH_ABI, kinds.MISSING_NAME))
    sequels = [each for each in loads if brought.intersection(each.packages)][1:]
    return [each for each in findings if each not in sequels]


def with_bounds_joined(findings: Sequence[Finding]) -> list[Finding]:
    """Broken bounds have one effect however many they are, so they make one finding."""
    broken = [finding for finding in findings if isinstance(finding, _Broken)]
    if not broken:
        return list(findings)
    by_requirer: dict[str, list[str]] = {}
    for finding in broken:
        by_requirer.setdefault(finding.requirer, []).append(finding.bound)
    clauses = [
        f"{name} requires " + "; ".join(bounds[:_SHOWN]) + _more(len(bounds) - _SHOWN)
        for name, bounds in by_requirer.items()
    ]
    joined = replace(
        broken[0],
        packages=tuple(dict.fromkeys(name for each in broken for name in each.packages)),
        message=f"{'; '.join(clauses)}. {_APART if all(f.apart for f in broken) else _REFUSED}",
        remedies=_joined_remedies(broken),
        evidence=tuple(dict.fromkeys(item for each in broken for item in each.evidence)),
    )
    return [joined if f is broken[0] else f for f in findings if f not in broken[1:]]


def _more(count: int) -> str:
    return f"; and {count} more" if count > 0 else ""


def _joined_remedies(broken: Sequence[Finding]) -> tuple[Remedy, ...]:
    """Those that clear every finding, or else one change of all the pins."""
    if shared := [r for r in broken[0].remedies if all(r in each.remedies for each in broken)]:
        return tuple(shared)
    firsts = [r for each in broken for r in each.remedies[:1] if isinstance(r, ChangePins)]
    changes = list(dict.fromkeys(change for remedy in firsts for change in remedy.changes))
    agree = len({change.package for change in changes}) == len(changes)
    if len(firsts) == len(broken) and agree and not any(remedy.judged for remedy in firsts):
        return ChangePins(tuple(changes)), Advice("Run `stackpin fix` for the fewest changes.")
    return advice("Run `stackpin fix`, which finds the fewest changes that make the pins agree.")
