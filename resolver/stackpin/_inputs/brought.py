"""Add the GPU packages that an installer brings for what an input names, as torch for whisperx.

`dependents.py` says what is required. Here that meets the input's own pins and its image: a package
is added, a range is narrowed, or a note says that a later command may replace a pin.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.remedy import advice
from stackpin._core.stack import OWN_BUILD, Origin, Pin
from stackpin._core.text import redact
from stackpin._inputs.dependents import (
    as_range,
    brought_names,
    fits,
    led_to,
    required_by,
    ruled_out,
)
from stackpin._inputs.parsed import InstallContext
from stackpin._inputs.pins import (
    UNSTATED,
    at_newest,
    can_agree,
    dependencies_of,
    from_index_of,
    is_pytorch_build,
    narrowed,
    on_its_index,
    spelled,
)
from stackpin._matrix.builds import releases
from stackpin._matrix.dependents import dependents, is_kernel_library
from stackpin._matrix.engines import engine_of
from stackpin._matrix.image_tags import tag_words


def foreseen_pins(
    roots: Collection[Pin], pins: Mapping[str, Pin], held: Version | None, context: InstallContext
) -> tuple[dict[str, Pin], list[Finding]]:
    """What an installer adds to `pins`, in an image with the torch `held` or with none."""
    if not held and (torch := _conda_torch(pins, context) or _torch_of_built(pins, context)):
        return {"torch": torch}, []
    if has_own_stack(pins, context):
        return {}, []
    brought, notes = _brought_pins(roots, pins, context)
    stated = on_its_index(pins["torch"], context) if "torch" in pins else None
    if stated and stated.version and (pins["torch"].version or not held):
        later = (pin for pin in pins.values() if pin.name not in brought and stated.command)
        return brought, notes or list(later_replacements(later, stated, context))
    if held and not (stated and stated.replaces):
        brought, more = _beside_image(brought, pins, held, context)
        notes += more
    elif not (stated or "torch" in brought) and (torch := _torch_in_range(roots, context)):
        brought["torch"] = torch
    return brought, notes


def has_own_stack(pins: Mapping[str, Pin], context: InstallContext) -> bool:
    """A serving engine, or a torch of no known release, settles the GPU packages by itself."""
    engines = (pin for pin in pins.values() if engine_of(context.matrix, pin.name))
    return any(pin.name != "torch" or pin.variant == UNSTATED for pin in engines)


def later_replacements(
    pins: Iterable[Pin], torch: Pin, context: InstallContext
) -> Iterator[Finding]:
    """The judge fits a range to the torch that is there, where an installer takes the newest."""
    for pin in pins:
        is_later = (pin.command or 0) > (torch.command or 0)
        if is_later and not (pin.version or pin.variant or pin.is_conda):
            needs = dependencies_of([at_newest(pin, context)], context)
            if needed := next((n for n in needs if not fits({"torch": torch}, [n])), None):
                yield _may_replace(pin, needed, torch)


def order_notes(pins: Mapping[str, Pin]) -> Iterator[Finding]:
    """Where the order of the commands gives another build than they seem to."""
    for pin in pins.values():
        if pin.replaces:
            yield _replacement_note(pin)
        if pin.rival:
            message = (
                f"a later command may leave another {pin.name}, by how its installer settles "
                f"{pin.rival}; that is not judged"
            )
            fix = advice(f"Pin {pin.name} in the last command that installs a GPU package.")
            yield Finding(kinds.IMPLIED_PINS, "note", (pin.name,), message, fix, (), pin.location)
        if pin.found_from:
            message = (
                f"{pin.found_from} has already brought {pin.name}, "
                "so this command keeps that build and does not use its index"
            )
            fix = advice(f"Install {pin.name} before {pin.found_from}.")
            yield Finding(kinds.IMPLIED_PINS, "note", (), message, fix, (), pin.location)


def _replacement_note(torch: Pin) -> Finding:
    needs = "is likely to need" if torch.assumed else "needs"
    message = (
        f"{torch.implied_by} {needs} {spelled(torch)}, "
        f"which replaces the torch {torch.replaces} that is installed before it"
    )
    fix = advice("Pin torch in the same command to keep it.")
    return Finding(kinds.IMPLIED_PINS, "note", (), message, fix, (), torch.location)


def _conda_torch(pins: Mapping[str, Pin], context: InstallContext) -> Pin | None:
    """A conda package that needs torch brings conda's, which pip then leaves alone."""
    for pin in () if "torch" in pins else pins.values():
        as_wheel = [Pin(pin.name, None)] * pin.is_conda
        if as_wheel and (
            is_pytorch_build(pin.name, context.matrix)
            or "torch" in brought_names(as_wheel, context)
        ):
            specs = (replace(o.conda_spec, build="") for o in pin.origins if o.conda_spec)
            origin = Origin(conda=True, conda_spec=next(specs, None))
            return Pin("torch", None, location=pin.location, origins=(origin,), assumed=True)
    return None


def _torch_of_built(pins: Mapping[str, Pin], context: InstallContext) -> Pin | None:
    """An engine that is built from a release's source asks for the torch that its wheel does."""
    for pin in () if "torch" in pins else pins.values():
        if pin.variant == OWN_BUILD and not pin.without_dependencies:
            needs = (each for each in dependencies_of([pin], context) if each.name == "torch")
            if torch := next(needs, None):
                return from_index_of(pin, torch, context)
    return None


def _brought_pins(
    roots: Iterable[Pin], pins: Mapping[str, Pin], context: InstallContext
) -> tuple[dict[str, Pin], list[Finding]]:
    """The packages that `roots` add to `pins`, and the ranges there that they narrow."""
    found: dict[str, Pin] = {}
    notes: list[Finding] = []
    commands: dict[int | None, list[Pin]] = {}
    for root in (root for root in roots if root.name in dependents(context.matrix)):
        commands.setdefault(root.command, []).append(root)
    for command, own in commands.items():
        beside = [pin for pin in pins.values() if pin.command == command]
        before = {n: pin for n, pin in pins.items() if 0 < (pin.command or 0) < (command or 0)}
        needs = list(required_by(own, beside, context, before))
        there = {
            name: on_its_index(pin, context) if (pin.command or 0) < (command or 0) else pin
            for name, pin in pins.items()
        }
        if clash := next((each for each in needs if not fits(there, [each[1]])), None):
            stated = there[clash[1].name]
            if not (command and stated.version and (stated.command or 0) > command):
                notes.append(_may_replace(*clash, stated))
            continue
        later = (p for p in pins.values() if command and (p.command or 0) > command)
        moved = {p.name: p for p in dependencies_of(later, context) if p.name != "torch"}
        # Which release of these an earlier checkout has left is not known.
        unsure = led_to((pin for pin in before.values() if pin.variant == UNSTATED), context)
        unsure = {name for name in unsure if is_kernel_library(context.matrix, name)}
        for root, needed in needs:
            if needed.name in unsure or not fits(moved, [needed]):
                continue
            earlier = found.get(needed.name) or pins.get(needed.name)
            if earlier is None:
                found[needed.name] = from_index_of(root, needed, context)
            elif _is_narrowed(earlier, needed, command):
                both = narrowed(earlier.specifier, as_range(needed).specifier)
                written = pins[needed.name].specifier if needed.name in pins else None
                is_open = _may_step_back(root, needed, pins, context)
                held_by = root.name if is_open else earlier.held_by
                found[needed.name] = replace(
                    earlier, specifier=both, written=written, held_by=held_by
                )
    return found, notes


def _may_step_back(
    root: Pin, needed: Pin, pins: Mapping[str, Pin], context: InstallContext
) -> bool:
    """uv keeps the newest torch that is named first, if an older release of `root` allows it."""
    if root.version or needed.name != "torch" or "torch" not in takewhile(root.name.__ne__, pins):
        return False
    newest = {"torch": as_served(pins["torch"], context)}
    return not (fits(newest, [needed]) or any(ruled_out([root], newest, context)))


def _beside_image(
    brought: Mapping[str, Pin], pins: Mapping[str, Pin], held: Version, context: InstallContext
) -> tuple[dict[str, Pin], list[Finding]]:
    """An installer keeps the image's torch, and what came with it, if that is in range."""

    def not_held(found: Mapping[str, Pin]) -> dict[str, Pin]:
        names = ("torch", *tag_words(context.matrix).with_torch)
        return {name: pin for name, pin in found.items() if name not in names}

    wanted = brought.get("torch")
    # An image that is older than every known release may have too old a Python for today's.
    if not (context.target.python or held in releases(context.matrix, "torch")):
        return not_held(brought), []
    root = pins.get(wanted.implied_by or "") if wanted else None
    if root and root.variant == UNSTATED:  # a checkout may be as old as the image
        return not_held(brought), []
    if not wanted or as_range(wanted).specifier.contains(held, prereleases=True):
        notes = later_replacements(not_held(pins).values(), Pin("torch", held), context)
        return not_held(brought), list(notes)
    message = (
        f"{wanted.implied_by or 'what is installed'} is likely to need {spelled(wanted)}, "
        f"which replaces the image's torch {held}"
    )
    fix = advice("Pin torch in the same command to keep it.")
    note = Finding(kinds.IMPLIED_PINS, "note", (), message, fix, (), wanted.location)
    return {**brought, "torch": replace(wanted, assumed=True)}, [note]


def _torch_in_range(roots: Iterable[Pin], context: InstallContext) -> Pin | None:
    """A kernel library may ask only for a range, where the judge follows exact pins."""
    needs = [
        (root, needed)
        for root in roots
        for needed in dependencies_of([as_served(root, context)], context)
        if needed.name == "torch"
    ]
    if not needs or any(needed.version for root, needed in needs):
        return None
    return from_index_of(*needs[0], context)


def as_served(pin: Pin, context: InstallContext) -> Pin:
    """A range at the newest release that its indexes have."""
    return at_newest(on_its_index(pin, context) if pin.is_bound else pin, context)


def _may_replace(root: Pin, needed: Pin, stated: Pin) -> Finding:
    message = (
        f"{redact(spelled(root))} is likely to need {spelled(needed)}, so it replaces "
        f"{redact(spelled(stated))} if it is installed later; that is not judged"
    )
    fix = advice(f"Install {root.name} and {stated.name} with one command.")
    names = (stated.name, root.name)
    return Finding(kinds.IMPLIED_PINS, "note", names, message, fix, (), root.location)


def _is_narrowed(pin: Pin, needed: Pin, command: int | None) -> bool:
    """A range that another command installs is not held back."""
    is_range = not (pin.version or pin.is_conda) and can_agree(pin, needed)
    return is_range and (pin.assumed or pin.command == command)
