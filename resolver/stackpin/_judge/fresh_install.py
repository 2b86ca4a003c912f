"""What breaks if the input is installed today, with the newest of what it leaves open?

Pins that worked when they were written fail later, as `diffusers==0.25.0` does on a new
huggingface-hub. The picks follow the bounds that the matrix knows, so a finding only warns.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.finding import Finding, errors
from stackpin._core.markers import DEFAULT_PYTHON, marker_environment, marker_holds
from stackpin._core.remedy import ChangePins, PinChange, Remedy
from stackpin._core.requirements import exclusive, has_cap, name_of, parse
from stackpin._core.stack import Pin
from stackpin._judge.checks.bounds import is_overridden
from stackpin._judge.checks.imports import check_imports
from stackpin._judge.checks.libraries import with_libraries
from stackpin._judge.checks.rules import check_rules
from stackpin._judge.context import Context
from stackpin._judge.identify import breaks_bound
from stackpin._matrix.builds import find_build
from stackpin._matrix.dated import left_open, release_days
from stackpin._matrix.libraries import libraries, own_bounds
from stackpin._matrix.missing_names import missing_names
from stackpin._matrix.packages import is_tracked

_TRIALS = 60


def fresh_findings(context: Context, known: list[Finding]) -> Iterator[Finding]:
    """One for each pick, unless `known` has one about that pair. Ranges are at their releases."""
    stack = context.stack
    if stack.complete or not (picks := _Picker(context).picks()):
        return
    done: set[str] = set()
    for finding in _errors_with(context, picks):
        picked = (name for name in reversed(finding.packages[:2]) if name in picks)
        name = min(picked, key=lambda name: has_cap(picks[name].specifier), default=None)
        if name and name not in done and not any(_covers(other, finding) for other in known):
            done.add(name)
            found = finding.only_if(f"{name}, which is not pinned, is at its newest")
            found = replace(found, remedies=_with_cap(context, picks[name], finding))
            # A list of exact pins may be a part of an environment that works.
            is_sure = (picks[name].command or stack.has_ranges) and not stack.has_unseen
            yield found if is_sure else replace(found, severity="note")


def _errors_with(context: Context, picks: Mapping[str, Pin]) -> tuple[Finding, ...]:
    stack = replace(context.stack, pins={**context.stack.pins, **picks})
    picked = Context(context.target, stack, context.matrix)
    return errors(with_libraries(picked, [*check_rules(picked), *check_imports(picked)]))


def _covers(other: Finding, finding: Finding) -> bool:
    is_enough = other.id == finding.id or other.severity != "note"
    return is_enough and set(finding.packages[:2]) <= set(other.packages)


def _with_cap(context: Context, pick: Pin, finding: Finding) -> tuple[Remedy, ...]:
    """To hold back the pick is a smaller change than to move a pin, if no other fault follows."""
    name, kept = pick.name, list[Remedy]()

    def fails(bound: str) -> bool:
        picks = _Picker(context, bound).picks()
        return name not in picks or any(
            name in f.packages[:2] for f in _errors_with(context, picks)
        )

    for remedy in finding.remedies:
        changes = remedy.changes if isinstance(remedy, ChangePins) else ()
        if not (own := [change for change in changes if change.package == name]):
            kept.append(remedy)
        elif not fails(own[0].requirement):
            return finding.remedies
    older = (
        v for v in _in_range(context, name, pick.specifier) if pick.version and v < pick.version
    )
    series = (next(same) for _, same in groupby(older, key=lambda v: v.release[:2]))
    for version in islice(series, _TRIALS):
        if not fails(f"{name}=={version}"):
            return (ChangePins((PinChange.into(name, None, SpecifierSet(f"<={version}")),)), *kept)
    return finding.remedies


def _in_range(context: Context, name: str, wanted: SpecifierSet) -> list[Version]:
    """Newest first."""
    torch = context.torch and context.torch.version
    build = (
        find_build(context.matrix, "torch", Version(torch.public), context.target.cpu)
        if torch
        else None
    )
    pythons = (build and build.pythons) or (DEFAULT_PYTHON,)
    # Where an old torch rules out the usual Python, its oldest assumes the least.
    python = context.target.python or (DEFAULT_PYTHON if DEFAULT_PYTHON in pythons else pythons[0])
    return list(wanted.filter(release_days(context.matrix, name, python)))[::-1]


def _is_renewed(pin: Pin) -> bool:
    return bool(pin.command) and pin.upgrades


class _Picker:
    """Takes each library's newest release that fits the pins, and the picks before it."""

    def __init__(self, context: Context, *limits: str) -> None:
        self._context, self._matrix = context, context.matrix
        self._held = [each.limits for pin in context.stack.pins.values() for each in pin.origins]
        self._limits = list(map(parse, set(limits).union(*filter(None, self._held))))
        self._environment = marker_environment(context.target)
        self._bounds: dict[str, list[tuple[int | None, SpecifierSet]]] = {}  # each by its command
        self._brought_by: dict[str, Pin] = {}
        self._picks: dict[str, Pin] = {}

    def picks(self) -> dict[str, Pin]:
        stack = self._context.stack
        if None in self._held:
            return {}
        for pin in stack.pins.values():
            if pin.version and self._is_resolved(pin):
                self._take(pin)
        names = self._names()
        # An old release holds back what it requires, and so whatever else needs that.
        for name in sorted(names, key=lambda name: not has_cap(self._wanted(name))):
            stated, root = stack.pins.get(name), self._brought_by.get(name)
            if stated is None and root:
                stated = Pin(name, None, location=root.location, command=root.command)
            if stated and self._is_open(stated) and (version := self._newest(stated)):
                self._picks[name] = replace(stated, version=version)
                self._take(self._picks[name])
            elif stated and not stated.version:
                break  # what it asks of the rest is not known
        return self._picks

    def _names(self) -> list[str]:
        """An image may hold any of them, and a package that was not read may cap some."""
        stack, image = self._context.stack, self._context.image
        is_held = (image and image.holds_packages) or any(map(self._may_cap, stack.pins.values()))
        free = left_open(self._matrix, guarded=not is_held)
        if stack.image and not (image and image.holds_at_most_torch):
            free = []
        renewed = [name for name, pin in stack.pins.items() if stack.image and _is_renewed(pin)]
        return [name for name in left_open(self._matrix) if name in free or name in renewed]

    def _is_resolved(self, pin: Pin) -> bool:
        root = self._context.root(pin)
        is_asked_for = root.command or self._context.stack.resolved_together
        return bool(is_asked_for) and not (root.without_dependencies or root.is_conda)

    def _is_open(self, pin: Pin) -> bool:
        is_plain = not (pin.version or pin.variant or any(o.url for o in pin.origins))
        is_kept = is_overridden(self._context.member(pin), self._context.stack.overrides)
        return is_plain and not is_kept and self._is_resolved(pin)

    def _wanted(self, name: str) -> SpecifierSet:
        stated = self._context.stack.pins.get(name) or Pin(name, None)
        return stated.specifier & self._range(name, stated)

    def _range(self, name: str, asking: Pin) -> SpecifierSet:
        """What is installed anew is held only to the bounds of its own command."""
        bounds = self._bounds.get(name, ())
        own = (b for command, b in bounds if command == asking.command or not _is_renewed(asking))
        limits = (each.specifier for each in self._limits if name_of(each) == name)
        return SpecifierSet(clause for bound in (*own, *limits) for clause in bound)

    def _newest(self, pin: Pin) -> Version | None:
        versions = _in_range(self._context, pin.name, self._wanted(pin.name))
        fitting = (v for v in versions if all(self._fits(n, pin) for n in self._needs(pin.name, v)))
        return next(fitting, None)

    def _may_cap(self, pin: Pin) -> bool:
        """Whether it is conda's, or held to an old release, so that its bounds are not known."""
        is_old = pin.version or has_cap(pin.specifier)
        is_read = pin.name in libraries(self._matrix) or is_tracked(pin.name, self._matrix)
        is_known = is_read or pin.implied_by or pin.name in left_open(self._matrix)
        is_narrowed = pin.written is not None and has_cap(pin.specifier)  # so by an old package
        return pin.is_conda or is_narrowed or bool(is_old and not is_known)

    def _fits(self, need: Requirement, asking: Pin) -> bool:
        name = name_of(need)
        there = self._picks.get(name) or self._context.stack.pins.get(name)
        is_held = there and (there.command == asking.command or not _is_renewed(asking))
        if there and is_held and breaks_bound(self._context.member(there), need):
            return False
        return not exclusive(need.specifier, self._range(name, asking))

    def _needs(self, name: str, version: Version) -> list[Requirement]:
        needs = (parse(b.requires) for b in own_bounds(self._matrix, name, version) if not b.when)
        return [each for each in needs if marker_holds(each.marker, self._environment)]

    def _take(self, pin: Pin) -> None:
        assert pin.version
        needs = self._needs(pin.name, pin.version)
        if declared := self._context.declared(self._context.member(pin)):
            needs += (each for name in left_open(self._matrix) for each in declared.on(name))
        # A library's record lacks the requirements that have no bound, but its imports show them.
        imports = missing_names(self._matrix, pin.name, pin.version) if needs else ()
        needs += (parse(each.dependency) for each in imports if each.is_unconditional)
        for need in needs:
            name = name_of(need)
            bound = self._context.root(pin).command, need.specifier
            self._bounds.setdefault(name, []).append(bound)
            if name not in self._context.stack.removed:
                self._brought_by.setdefault(name, self._context.root(pin))
