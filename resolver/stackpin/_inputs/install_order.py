"""Follow which releases each install command finds, and which it leaves.

An installer holds a package back only for the others of its own command. It keeps what is there
and in range, takes the newest release of the rest, and replaces whatever that release refuses.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from functools import cached_property
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.remedy import advice
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Target
from stackpin._core.text import listing
from stackpin._inputs.brought import as_served, foreseen_pins, has_own_stack
from stackpin._inputs.dependents import fits, led_to, newest_needs, required_by, ruled_out
from stackpin._inputs.parsed import InstallContext
from stackpin._inputs.pins import (
    UNSTATED,
    can_agree,
    declared_dependencies,
    dependencies_of,
    from_index_of,
    is_left_to_extras,
    is_pytorch_build,
    pin_of,
)
from stackpin._judge import Judge
from stackpin._matrix.builds import releases
from stackpin._matrix.dependents import dependents, is_kernel_library
from stackpin._matrix.engines import engine_of
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import describe_image
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import is_cuda_package

Pins = Mapping[str, Pin]


class Manner(Struct, frozen=True):
    """How a command treats what is installed."""

    upgrades: bool  # the packages that it names
    renews_all: bool  # their dependencies too
    with_dependencies: bool
    in_order: bool  # as uv: what it has chosen holds back the packages that it meets later


class Outcome(Struct, frozen=True):
    changed: Pins = {}
    torch: Pin | None = None  # the requirement that replaces the torch that is there
    rival: str | None = None  # a package for which an installer may pick another torch


class Environment(Struct, frozen=True, dict=True):
    """What the image and the commands so far have left."""

    stated: Pins
    removed: frozenset[str]
    context: InstallContext
    earlier: Pins = {}  # releases that came with a package, and outlast it or its torch

    @cached_property
    def releases(self) -> Pins:
        """The GPU packages whose release is known, with those that the stated ones bring."""
        context = self.context
        pins = tuple(pin for pin in self.stated.values() if is_of_interest(pin.name, context))
        now = context.matrix.once(_settled, context.target, context.image, pins, self.removed)
        gone = self.removed.union(self.stated)
        return {**{name: pin for name, pin in self.earlier.items() if name not in gone}, **now}

    @property
    def names(self) -> Collection[str]:
        there, context = self.releases, self.context
        resolved = [pin for pin in self.stated.values() if not pin.without_dependencies]
        needs = [each for pin in there.values() for each in _needs(pin, context)]
        common = [each for each in needs if each.name in dependents(context.matrix)]
        brought = {*led_to([*resolved, *common], context), *(each.name for each in common)}
        return {*self.stated, *there, *brought - self.removed}

    def meets(self, pin: Pin) -> bool:
        there = self.releases.get(pin.name)
        return there is not None and _accepts(pin, there)

    @property
    def may_hold_more(self) -> bool:
        base = describe_image(self.context.matrix, self.context.image)
        return bool(self.context.image and not (base and base.holds_at_most_torch))


def is_of_interest(name: str, context: InstallContext) -> bool:
    return bool(releases(context.matrix, name)) or name in dependents(context.matrix)


def is_in_order(wanted: Pins, before: Environment) -> bool:
    """Whether the command meets an earlier GPU package, and it is known which torch is there."""
    context = before.context
    earlier = [pin for pin in before.stated.values() if is_of_interest(pin.name, context)]
    if not (earlier or before.removed or context.image):
        return False
    if not any(is_of_interest(name, context) for name in wanted):
        return False
    if torch := before.releases.get("torch"):
        return not (torch.version and torch.version.is_prerelease) or _is_free(wanted, context)
    is_bare = bool(earlier) and all(pin.without_dependencies for pin in earlier)
    is_bare = is_bare and not (before.may_hold_more or "torch" in before.stated)
    return is_bare or "torch" in before.removed


def _is_free(wanted: Pins, context: InstallContext) -> bool:
    """Whether no constraint keeps a vendor's torch, nor a build beside it of unknown release."""
    base, names = describe_image(context.matrix, context.image), {*wanted}
    if not (base and base.tag < base.family.constrained_since):
        return False
    names |= led_to(wanted.values(), context)
    return names.isdisjoint(tag_words(context.matrix).with_torch)


def uninstalling(names: Set[str], before: Environment) -> dict[str, Pin]:
    """The stated pins that are left, at the releases that they had."""
    context = before.context
    left = {name: pin for name, pin in before.stated.items() if name not in names}
    if not (gone := frozenset(name for name in names if is_of_interest(name, context))):
        return left
    left |= {
        name: replace(pin, lacks=pin.lacks | gone)
        for name, pin in left.items()
        if is_of_interest(name, context)
    }
    expected = {name: pin for name, pin in before.releases.items() if name not in gone}
    found = _corrections(expected, Environment(left, before.removed | gone, context))
    return left | {name: replace(pin, lacks=pin.lacks | gone) for name, pin in found.items()}


def as_brought(wanted: Pin, before: Environment) -> Pin | None:
    """A build of torch that an earlier package has brought stays, whatever index is named now."""
    if wanted.name in before.stated or not is_pytorch_build(wanted.name, before.context.matrix):
        return None
    there = before.releases.get(wanted.name)
    root = there and _root(there, before.stated, before.releases)
    if not (there and root and root.command and _accepts(wanted, there)):
        return None
    if is_left_to_extras(wanted.name, root, before.context):
        return None
    kept = replace(wanted, variant=there.variant, origins=there.origins, command=root.command)
    is_other = wanted.variant not in (None, there.variant)
    return replace(kept, found_from=root.name, assumed=there.assumed) if is_other else kept


def outcome_of(wanted: Pins, manner: Manner, before: Environment) -> Outcome:
    """What a command does to the releases that are there."""
    context, old = before.context, before.releases.get("torch")
    wanted = {
        name: pin
        for name, pin in wanted.items()
        if is_of_interest(name, context) and (pin.variant != UNSTATED or _is_newest(pin, before))
    }
    if not manner.with_dependencies:
        fresh = (pin for pin in wanted.values() if manner.upgrades or not before.meets(pin))
        picks = (_alone({pin.name: pin}, context).get(pin.name) for pin in fresh)
        return Outcome({pin.name: pin for pin in picks if pin})
    free = _Resolution(wanted, manner, before)
    mover = free.torch and free.torch.assumed and wanted.get(free.torch.implied_by or "")
    if not (old and mover) or manner.renews_all:
        return free.outcome
    # A range moves torch, so an older release in that range may let it stay.
    ahead, kept = list(takewhile(mover.name.__ne__, wanted)), {"torch": _exact(old)}
    is_common = mover.name in dependents(context.matrix)
    is_indirect = is_common and fits(kept, newest_needs(mover, context))
    is_settled = manner.in_order and (is_indirect or "torch" in ahead)
    is_tied = any(is_indirect or name in ahead for name in free.tied)
    newest = (_needs(as_served(wanted[name], context), context) for name in (*ahead, mover.name))
    moved = {"torch": _exact(free.changed["torch"])}
    is_tied = is_tied or any(fits(kept, needs) and not fits(moved, needs) for needs in newest)
    is_new = manner.upgrades or mover.version or mover.name in before.names
    may_be_there = before.may_hold_more and (is_indirect or not is_new)
    can_stay = not any(ruled_out(wanted.values(), kept, context))
    if (is_settled or is_tied or may_be_there) and can_stay:
        held = _Resolution({**wanted, **kept}, manner, before)
        if "torch" not in held.changed:
            return Outcome(held.changed, rival=None if is_settled else mover.name)
    return free.outcome


def _is_newest(checkout: Pin, before: Environment) -> bool:
    """A repository's head requires what the newest release does, unless as old as the image."""
    matrix, name = before.context.matrix, checkout.name
    is_common = name in dependents(matrix) and not releases(matrix, name)
    is_at_ref = any("@" in (each.url or "").rpartition("/")[2] for each in checkout.origins)
    torch = before.releases.get("torch")
    is_installed = torch and _root(torch, before.stated, before.releases)
    return bool(is_common and is_installed) and not is_at_ref


def as_left(
    outcome: Outcome, wanted: Pins, command: int, before: Environment, stated: Pins
) -> dict[str, Pin]:
    """The pins to add to `stated`, so that the judge sees what the command has left."""
    found: dict[str, Pin] = {}
    context, asked = before.context, wanted.get("torch")
    if outcome.torch and not (asked and asked.version) and not has_own_stack(wanted, context):
        found["torch"] = replace(outcome.torch, command=command)
    changed = {name: replace(pin, command=command) for name, pin in outcome.changed.items()}
    for name in changed.keys() & stated.keys() - wanted.keys() - found.keys():
        if stated[name].variant and not stated[name].version:  # it leaves its first index
            found[name] = replace(changed[name], assumed=True)
    after = Environment({**stated, **found}, before.removed.difference(stated, found), context)
    found |= _corrections({**before.releases, **changed}, after)
    if outcome.rival:
        torch = found.get("torch") or stated.get("torch") or changed.get("torch")
        torch = torch or before.releases["torch"]
        found["torch"] = replace(torch, rival=outcome.rival)
    return found


def _corrections(expected: Pins, after: Environment) -> dict[str, Pin]:
    """The judge fits all ranges to each other, so those that no command fitted are pinned."""
    found: dict[str, Pin] = {}
    matrix = after.context.matrix
    names = sorted(expected, key=lambda name: (not engine_of(matrix, name), name == "torch"))
    for name in after.removed.intersection(expected):  # no longer inferred, so it is named
        if engine_of(matrix, name) or is_pytorch_build(name, matrix):
            pin = expected[name]
            is_range = pin.assumed and pin.implied_by
            found[name] = replace(pin, version=None, upgrades=True) if is_range else pin
    for name in (*names, *names):  # a pin may move a range that was right before it
        now = replace(after, stated={**after.stated, **found})
        pin, stated, judged = expected[name], now.stated.get(name), now.releases.get(name)
        if judged and _accepts(_exact(pin), judged):
            continue
        if stated is None:
            if engine_of(matrix, name) or (judged and is_pytorch_build(name, matrix)):
                found[name] = replace(pin, assumed=True)
        elif judged and not stated.version and _accepts(stated, pin):
            found[name] = replace(stated, version=pin.version, assumed=True)
    return found


class _Resolution:
    """One command's walk over its requirements, in which nothing that is there holds it back."""

    def __init__(self, wanted: Pins, manner: Manner, before: Environment) -> None:
        self.changed: dict[str, Pin] = {}
        self.torch: Pin | None = None
        self.tied: list[str] = []  # what it could keep, but for the new torch
        self._rival: str | None = None
        self._manner, self._before, self._context = manner, before, before.context
        self._kept: dict[str, Pin] = {}  # each with the named package that leads to it
        known = {
            name: before.stated.get(name) or Pin(name, None)
            for name in (() if manner.renews_all else before.names)
            if name in dependents(self._context.matrix) and "torch" in before.releases
        }
        wanted = {n: p for n, p in wanted.items() if not self._is_done(p, known.get(n))}
        self._alone = _alone(wanted, self._context, known.values())
        roots = sorted(wanted.values(), key=lambda pin: pin.name != "torch")
        self._fixed = {
            p.name: p for p in (*dependencies_of(roots, self._context), *roots) if p.version
        }
        common = [pin for pin in roots if pin.name in dependents(self._context.matrix)]
        for root in roots:
            self._require(root, root)
        if not has_own_stack(wanted, self._context):
            needs = required_by(common, roots, self._context, known)
            for root, needed in sorted(needs, key=lambda each: each[1].name != "torch"):
                self._require(root, needed)
        while self._kept:
            self._keep(*self._kept.popitem())

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.changed, self.torch, self._rival)

    def _is_done(self, pin: Pin, old: Pin | None) -> bool:
        """What a common package requires was met when it came."""
        if old is None or self._manner.upgrades or pin.version or old.without_dependencies:
            return False
        return pin.extras <= old.extras and can_agree(old, pin)

    def _require(self, root: Pin, pin: Pin) -> None:
        context, manner, old = self._context, self._manner, self._before.releases.get(pin.name)
        if pin.name in self.changed or not _is_followed(pin.name, context.matrix):
            return
        renews = manner.renews_all or (manner.upgrades and pin is root and not pin.version)
        if self._before.meets(pin) and not renews:
            self._kept.setdefault(pin.name, root)
            return
        asked = pin if pin is root else from_index_of(root, pin, context)
        new = self._alone.get(pin.name)
        if not (new and _accepts(pin, new)):
            new = _alone({pin.name: asked}, context).get(pin.name)
        if new is None:
            return
        self.changed[pin.name] = new
        if pin.name == "torch" and old and pin is not root and not _accepts(_exact(old), new):
            is_sure = bool(root.version) and root.name not in dependents(context.matrix)
            self.torch = replace(
                asked, assumed=not is_sure, replaces=old.version, upgrades=not pin.version
            )
        for needed in _needs(new, context):
            self._require(root, needed)

    def _keep(self, name: str, root: Pin) -> None:
        """What stays has requirements too, and goes if a new release breaks them."""
        needs = _needs(self._before.releases[name], self._context)
        if name in self.changed:
            return
        if fits({each: _exact(pin) for each, pin in (self._fixed | self.changed).items()}, needs):
            for needed in needs:
                if not self._before.meets(needed):
                    is_open = needed.name == "torch" and self._before.releases.get("torch")
                    if is_open and "torch" not in self._fixed | self.changed:
                        self._rival = name  # the installer may replace it instead
                    self._require(root, needed)
        elif name in self._alone:
            self.changed[name] = self._alone[name]
            self.tied.append(name)


def _accepts(wanted: Pin, there: Pin) -> bool:
    return wanted.variant != UNSTATED and can_agree(_exact(there), wanted)


def _exact(pin: Pin) -> Pin:
    return Pin(pin.name, pin.version)


def _needs(pin: Pin, context: InstallContext) -> list[Pin]:
    needs = declared_dependencies(pin, context)
    names = [name for name in needs.names() if is_of_interest(name, context)] if needs else []
    return [pin_of(each, None) for name in names if needs for each in needs.on(name)]


def _is_followed(name: str, matrix: Matrix) -> bool:
    """torch's own CUDA libraries go with it."""
    is_known = is_pytorch_build(name, matrix) or is_kernel_library(matrix, name)
    return is_known or bool(releases(matrix, name) and not is_cuda_package(matrix, name))


def _alone(wanted: Pins, context: InstallContext, common: Iterable[Pin] = ()) -> Pins:
    """What a command picks in an environment that holds only the `common` packages."""
    earlier = (pin for pin in common if pin.name not in wanted)
    pins = [replace(pin, command=2) for pin in wanted.values()]
    pins += (replace(pin, command=1, without_dependencies=True) for pin in earlier)
    return context.matrix.once(_settled, context.target, None, tuple(pins), frozenset())


def _settled(
    matrix: Matrix,
    target: Target,
    image: str | None,
    given: tuple[Pin, ...],
    removed: frozenset[str],
) -> Pins:
    context, base = InstallContext(matrix, target, image=image), describe_image(matrix, image)
    pins = {pin.name: pin for pin in given}
    held = base.version_of("torch") if base and "torch" not in removed else None
    judged = {name: pin for name, pin in pins.items() if pin.variant != UNSTATED}
    if not Environment(pins, removed, context).may_hold_more:
        roots = [pin for pin in given if pin.command and not pin.without_dependencies]
        brought, _ = foreseen_pins(roots, pins, held, context)
        judged |= {n: p for n, p in brought.items() if p.variant != UNSTATED and n not in removed}
    settled = Judge(matrix, target).settled(Stack(judged, image=image, removed=removed)).pins
    beside = matrix.once(_beside_torch, target, image) if image else {}
    found = {name: pin for name, pin in beside.items() if name not in removed}
    for name, pin in settled.items():
        root = _root(pin, pins, settled)
        if name in pins or not (root and root.without_dependencies):
            found[name] = pin
    unstated = pins.keys() - judged.keys()
    unstated |= {name for name, pin in judged.items() if pin.is_conda and not pin.version}
    return {
        name: pin
        for name, pin in found.items()
        if pin.version and _is_followed(name, matrix) and name not in unstated
    }


def _root(pin: Pin, stated: Pins, settled: Pins) -> Pin | None:
    """The stated package that leads to it. None: the image does."""
    name = pin.name
    for _ in range(len(settled) + 1):
        if name in stated or name not in settled:
            break
        name = settled[name].implied_by or ""
    return stated.get(name)


def left_by_image(now: Environment) -> Iterator[Finding]:
    """What came with the image's torch stays, unless it is replaced along with that."""
    context, torch = now.context, now.releases.get("torch")
    if not (torch and context.image):
        return
    beside = context.matrix.once(_beside_torch, context.target, context.image)
    left = {n: _exact(pin) for n, pin in beside.items() if now.releases.get(n) == pin}
    stack = Stack({**left, "torch": _exact(torch)})
    found = Judge(context.matrix, context.target).stack(stack).findings if left else ()
    if broken := [each for each in found if each.kind is kinds.TORCH_ABI]:
        names = [each.packages[0] for each in broken]
        shown = listing(f"{name} {left[name].version}" for name in names)
        message = f"the image's {shown} cannot load beside the new torch {torch.version}"
        fix = advice(f"Install {listing(names)} in the same command as torch.")
        finding = replace(broken[0], packages=(*names, "torch"), message=message, remedies=fix)
        yield replace(finding, location=torch.location).only_if("that is imported")


def _beside_torch(matrix: Matrix, target: Target, image: str) -> Pins:
    """The torchvision and torchaudio that came with an image."""
    base, names = describe_image(matrix, image), tag_words(matrix).with_torch
    if base is None or base.own_builds or not base.holds_packages:
        return {}
    pins = {name: Pin(name, None, implied_by=image) for name in names}
    settled = Judge(matrix, target).settled(Stack(pins, image=image)).pins
    return {name: settled[name] for name in names} if "torch" in settled else {}
