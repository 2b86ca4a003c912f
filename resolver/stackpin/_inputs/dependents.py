"""Follow what the packages of dependents.toml require, as far as the GPU packages."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, tee

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.markers import DEFAULT_PYTHON, plain_extra
from stackpin._core.requirements import has_cap
from stackpin._core.stack import Pin
from stackpin._inputs.parsed import InstallContext
from stackpin._inputs.pins import (
    UNSTATED,
    at_newest,
    can_agree,
    dependencies_of,
    from_index_of,
    installable_in,
    intersect_pins,
    is_off_index,
    is_pytorch_build,
    merge_by_name,
    pin_of,
)
from stackpin._matrix.builds import Build
from stackpin._matrix.dependents import (
    Run,
    dependents,
    has_unread_extra,
    is_kernel_library,
    runs_of,
)
from stackpin._matrix.requires import Declared, required_name
from stackpin._matrix.store import Matrix


def required_by(
    roots: Iterable[Pin],
    beside: Collection[Pin],
    context: InstallContext,
    before: Mapping[str, Pin] | None = None,
) -> Iterator[tuple[Pin, Pin]]:
    """Each root with the GPU packages that it leads to, if installed with the pins `beside` it.

    What was installed `before` stays if it is in range, and so brings nothing new.
    """
    known = dependents(context.matrix)
    queue = [(root, root) for root in roots]
    # A capped torchvision holds torch back as an exact one does.
    capped = (
        p for p in beside if has_cap(p.specifier) and is_pytorch_build(p.name, context.matrix)
    )
    pinning = [*beside, *(at_newest(pin, context) for pin in capped if pin.name != "torch")]
    held, _ = merge_by_name([*beside, *dependencies_of(pinning, context)])
    seen = {(root.name, root.extras) for root, _ in queue}
    while queue:
        # A package's release is picked once those that lead to it have set their bounds.
        queue.sort(key=lambda each: -context.matrix.once(_reach, each[1].name))
        root, pin = queue.pop(0)
        fitting, spare = tee(
            filter(partial(fits, held), _requirements(held.get(pin.name, pin), context))
        )
        choices = filter(partial(_stays_on_index, root, held, context), fitting)
        # If the index suits no release of a named package, that is left to be reported.
        newest = next(chain(choices, spare if pin is root else ()), [])
        usable = (each for each in chain([newest], choices) if _has_torch(held, each, context))
        for needed in next(usable, newest):
            if root.variant == UNSTATED and is_kernel_library(context.matrix, needed.name):
                continue
            held[needed.name] = intersect_pins(held.get(needed.name, needed), needed) or needed
            if needed.name not in known:
                yield root, needed
            elif (
                (kept := (before or {}).get(needed.name))
                and not needed.extras
                and can_agree(kept, needed)
            ):
                continue
            elif (needed.name, needed.extras) not in seen:
                seen.add((needed.name, needed.extras))
                queue.append((root, needed))


def brought_names(pins: Iterable[Pin], context: InstallContext) -> set[str]:
    """Plain `transformers` brings no GPU package, though `transformers[torch]` does."""
    roots = [pin for pin in pins if pin.name in dependents(context.matrix)]
    return {needed.name for _, needed in required_by(roots, roots, context)}


def newest_needs(pin: Pin, context: InstallContext) -> list[Pin]:
    """What the newest release in a common package's range requires itself."""
    return next(_requirements(pin, context), [])


def led_to(pins: Iterable[Pin], context: InstallContext) -> set[str]:
    """The names that the newest releases of common packages require, directly or not."""
    queue, names = list(pins), set[str]()
    for pin in queue:
        for needed in newest_needs(pin, context):
            queue += [needed] * (needed.name not in names)
            names.add(needed.name)
    return names


def ruled_out(
    roots: Iterable[Pin], present: Mapping[str, Pin], context: InstallContext
) -> Iterator[str]:
    """The packages in `present` that no release which a root allows can be installed beside."""
    for root in (root for root in roots if root.variant != UNSTATED):  # a fork may allow more
        refused = (
            {needed.name for needed in needs if not fits(present, [needed])}
            for needs in _requirements(root, context)
        )
        names = next(refused, set())
        while names and (others := next(refused, None)) is not None:
            names &= others
        yield from names


def is_followed(pin: Pin, context: InstallContext) -> bool:
    """Whether it is known what a release that the pin allows requires."""
    is_listed = pin.name in dependents(context.matrix)
    return is_listed and next(_requirements(pin, context), None) is not None


def fits(held: Mapping[str, Pin], needs: list[Pin]) -> bool:
    return all(can_agree(held[each.name], each) for each in needs if each.name in held)


def as_range(pin: Pin) -> Pin:
    specifier = SpecifierSet(f"=={pin.version}") if pin.version else pin.specifier
    return replace(pin, version=None, specifier=specifier)


def _reach(matrix: Matrix, name: str) -> int:
    """How many packages its newest release leads to, which is more than any of those does."""
    names = [name]
    for each in names:
        lines = (line for run in runs_of(matrix, each)[-1:] for line in run.requires)
        names += {required_name(line) for line in lines if not plain_extra(line)}.difference(names)
    return len(names)


def _requirements(pin: Pin, context: InstallContext) -> Iterator[list[Pin]]:
    """What each release that the pin allows requires, newest first. A checkout allows any."""
    if pin.is_conda or has_unread_extra(context.matrix, pin.extras):
        return
    wanted, python = as_range(pin).specifier, context.target.python or DEFAULT_PYTHON
    for run in context.matrix.once(_runs_in, pin.name, wanted, python):
        build = Build(pin.name, run.releases[-1], "any", requires=run.requires)
        needs = Declared(context.target, build, pin.extras)
        pins = (pin_of(each, None) for name in needs.names() for each in needs.on(name))
        yield [Pin(p.name, None) if p.name in context.overridden else p for p in pins]


def _runs_in(matrix: Matrix, name: str, wanted: SpecifierSet, python: str) -> list[Run]:
    """uv ignores a cap on Python, so a range that has no other release takes a capped one."""
    newest_first = reversed(runs_of(matrix, name))
    runs = [run for run in newest_first if any(Version(each) in wanted for each in run.releases)]
    return [run for run in runs if f"{python}.9" in SpecifierSet(run.requires_python)] or runs


def _stays_on_index(
    root: Pin, held: Mapping[str, Pin], context: InstallContext, needs: list[Pin]
) -> bool:
    """Whether the index that a range is bound to has a release that `needs` allows."""
    for needed in (each for each in needs if is_pytorch_build(each.name, context.matrix)):
        stated = held.get(needed.name) or Pin(needed.name, None)
        stated = stated if stated.origins else from_index_of(root, stated, context)
        both = replace(stated, specifier=stated.specifier & as_range(needed).specifier)
        if is_off_index(both, context) and not is_off_index(stated, context):
            return False
    return True


def _has_torch(held: Mapping[str, Pin], needs: list[Pin], context: InstallContext) -> bool:
    """Whether some torch that `needs` allows suits the target and the other pins, as of triton."""
    torch = next((each for each in needs if each.name == "torch" and not each.version), None)
    if torch is None or ("torch" in held and held["torch"].version):
        return True
    usable = installable_in(torch, context)
    return any(fits(held, list(dependencies_of([Pin("torch", v)], context))) for v in usable)
