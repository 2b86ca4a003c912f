"""Complete a partial input: add the pins that its releases and its image imply."""

from collections import deque
from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.stack import OWN_BUILD, Pin, Stack
from stackpin._core.target import Target
from stackpin._judge.checks.gpu_code import binary_errors
from stackpin._judge.context import Context
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins, shared
from stackpin._matrix.builds import find_build, releases
from stackpin._matrix.conditions import pin_within
from stackpin._matrix.engines import engine_of, engines
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import Image, describe_image
from stackpin._matrix.indexes import companions
from stackpin._matrix.requires import Declared
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import (
    likely_torch_variants,
    may_have_variant,
    torch_of,
    variant_builds,
)


def with_implied_pins(target: Target, stack: Stack, matrix: Matrix) -> Stack:
    """The stack with the exact pins that its releases declare, and theirs in turn."""
    stated = Context(target, stack, matrix)
    pins = _with_children(stated, stack.image, None)
    # Some engines give only a range for torch, or for another engine that pins one.
    for parent in _ranked(stated) if not (stack.complete or "torch" in pins) else ():
        context = Context(target, replace(stack, pins=pins), matrix)
        is_open = "torch" not in pins and not _is_removed(context, "torch", parent)
        if is_open and (choices := _contemporaries(context, parent.pin)):
            runs = (pin for pin in choices if not binary_errors(target, pin, matrix))
            pins = _with_children(context, stack.image, next(runs, choices[0]))
    return replace(stack, pins=pins)


def _ranked(context: Context) -> list[Member]:
    return sorted(context.tracked, key=lambda member: engine_rank(member.name, context.matrix))


@from_pins
def _with_children(given: Context, image: str | None, chosen: Pin | None) -> Mapping[str, Pin]:
    """Follow the exact pins of `chosen`, which is added, or else those of every member."""
    pins = dict(given.stack.pins)
    context = Context(given.target, replace(given.stack, pins=pins, image=image), given.matrix)
    if chosen:
        pins[chosen.name] = chosen
    elif "torch" in pins:
        pins["torch"] = _with_likely_variant(context, pins["torch"])
    waiting = deque([context.member(chosen)] if chosen else _ranked(context))
    while waiting:
        for child in _children(context, waiting.popleft()):
            pins[child.name] = child.pin
            waiting.append(child)
    return pins if given.answers is None else shared(context.stack, given.matrix).pins


@from_pins
def _contemporaries(context: Context, of: Pin) -> list[Pin]:
    """The releases in an engine's declared range that are no younger than it, newest first."""
    parent, matrix = context.member(of), context.matrix
    declared = context.declared(parent)
    if not (declared and parent.build and engine_of(matrix, parent.name)):
        return []
    pinned = (pin for pin in context.stack.pins.values() if declared.on(pin.name))
    if any(_is_yet_to_pin_torch(context, pin) for pin in pinned):
        return []
    for name in (engine.package for engine in engines(matrix).values()):
        wanted = declared.on(name) if name not in context.stack.pins else []
        known = releases(matrix, name) if wanted else {}
        in_range = [v for v in known if all(v in each.specifier for each in wanted)]
        then = parent.build.released or "9"
        timely = [v for v in in_range if (known[v][0].released or "") <= then] or in_range[:1]
        pins = [
            Pin(name, version, variant=parent.variant, implied_by=parent.name)
            for version in reversed(timely)
        ]
        if pins:
            return [pin for pin in pins if _suits(context, pin, declared)] or pins
    return []


def _suits(context: Context, pin: Pin, engine: Declared) -> bool:
    """Whether what a release pins, as torch does triton, is within the engine's own bounds."""
    own = context.declared(context.member(pin))
    pinned = own.pins.items() if own else ()
    return all(version in each.specifier for name, version in pinned for each in engine.on(name))


def _is_yet_to_pin_torch(context: Context, pin: Pin) -> bool:
    """An engine's range brings its own torch, once it is at a release."""
    if pin.version or pin.name == "torch" or not engine_of(context.matrix, pin.name):
        return False
    return any(pin.specifier.filter(releases(context.matrix, pin.name)))


def engine_rank(name: str, matrix: Matrix) -> int:
    """Engines come first, and one that embeds another before it: their pins decide the rest."""
    order = [engine.package for engine in engines(matrix).values()]
    return order.index(name) if name in order else len(order)


def _children(context: Context, parent: Member) -> Iterator[Member]:
    declared = context.declared(parent)
    if declared is None:
        return
    # Whoever replaced an engine's torch has most likely replaced its companions too.
    replaced = _for_another_torch(context, parent)
    for name, version in declared.pins.items():
        if _is_open(context, name, parent) and (pin := _imply(context, name, version, parent)):
            child = context.member(_with_likely_variant(context, pin))
            if not (replaced and _for_another_torch(context, child)):
                yield child


def _for_another_torch(context: Context, member: Member) -> bool:
    torch, declared = context.stack.pins.get("torch"), context.declared(member)
    pinned = declared.exact("torch") if declared else None
    return bool(pinned and torch and torch.version and not pin_within(torch, f"=={pinned.public}"))


def _is_open(context: Context, name: str, parent: Member) -> bool:
    """Whether the input leaves the version of `name` to be inferred."""
    if parent.pin.without_dependencies and name != "torch":
        return False
    if stated := context.stack.pins.get(name):
        return stated.version is None and not stated.is_nightly
    if context.find(name) or _is_removed(context, name, parent):
        return False
    # What a complete input lacks is not installed, but no engine runs without its torch.
    return (
        not context.stack.complete
        or parent.pin.implied_by is not None
        or engine_of(context.matrix, name) is not None
    )


def _is_removed(context: Context, name: str, parent: Member) -> bool:
    """Only a later command can bring back what was uninstalled."""
    if name not in context.stack.removed:
        return False
    return not parent.pin.command or name in context.root(parent.pin).lacks


def _imply(context: Context, name: str, version: Version, parent: Member) -> Pin | None:
    chosen = parent.origin == "vendor" or parent.pin.variant
    variant = parent.variant if chosen and context.table.package(name).has_variants else None
    variant = variant if _may_be_built(context, variant, parent) else None
    stated = context.stack.pins.get(name)
    if stated is None or _replaces_conda(context, stated, parent):
        variant = variant or _variant_on_its_indexes(context, name, parent)
        assumed = bool(
            stated and name == "torch" and not _replaces_conda(context, stated, parent, surely=True)
        )
        return Pin(name, version, variant=variant, implied_by=parent.name, assumed=assumed)
    if not stated.specifier.contains(version, prereleases=True):
        return None
    is_replaced = stated.command and context.may_move(parent.pin, stated)
    if (stated.is_bound and not is_replaced) or _may_be_built(context, stated.variant, parent):
        variant = stated.variant or variant
    return replace(stated, version=version, variant=variant, implied_by=parent.name)


def _may_be_built(context: Context, variant: str | None, parent: Member) -> bool:
    """An installer takes the default builds where a CUDA's index lacks the pinned torch."""
    torch = _pinned_torch(context, "torch", parent) if (variant or "").startswith("cu") else None
    if torch is None or torch.local or (parent.version and parent.version.local):
        return True
    return may_have_variant(context.matrix, torch, context.target.cpu, variant)


def _pinned_torch(context: Context, name: str, parent: Member) -> Version | None:
    """The torch that `parent` installs, if `name` is torch or is built with it."""
    if name != "torch" and name not in companions(context.matrix, "torch"):
        return None
    declared = None if parent.pin.without_dependencies else context.declared(parent)
    return declared.exact("torch") if declared else None


def _variant_on_its_indexes(context: Context, name: str, parent: Member) -> str | None:
    variant = context.root(parent.pin).torch_variant
    torch = _pinned_torch(context, name, parent) if variant else None
    if not (variant and torch) or torch.local:
        return None
    built = likely_torch_variants(context.matrix, torch, context.target.cpu)
    return variant if variant == "cpu" or variant in built else None


def _replaces_conda(context: Context, stated: Pin, parent: Member, surely: bool = False) -> bool:
    """pip replaces conda's torch, and what came with it, unless that is the pinned release."""
    if not stated.is_conda or context.root(parent.pin).is_conda:
        return False
    from stackpin._judge.conda_choice import picks_another

    pinned, torch = _pinned_torch(context, stated.name, parent), context.stack.pins.get("torch")
    if not (pinned and torch):
        return False
    return (
        picks_another(context, torch, pinned, surely) if torch.is_conda else bool(torch.implied_by)
    )


def _with_likely_variant(context: Context, pin: Pin) -> Pin:
    """Guess torch's variant from the CUDA libraries beside it, or from its image.

    `collect_env` prints most versions without a label such as +cu128.
    """
    if pin.name != "torch" or pin.version is None or pin.version.local or pin.variant:
        return pin
    if variant := _variant_in_place_of_cpu_build(context, pin):
        return replace(pin, variant=variant)
    cudas = _library_cudas(context) or _image_cudas(context)
    if len(cudas) != 1:
        return pin
    builds = variant_builds(context.matrix, pin.name, pin.version, context.target.cpu)
    fitting = (build.variant for build in builds if build.sass and build.cuda in cudas)
    return replace(pin, variant=next(fitting, None))


def _variant_in_place_of_cpu_build(context: Context, torch: Pin) -> str | None:
    """An engine's CUDA image holds a CUDA build of its torch, which on Arm may be no default."""
    image, engine = context.image, _engine_of_image(context)
    if image is None or engine is None or torch.version is None:
        return None
    declared = context.declared(context.member(engine))
    default = find_build(context.matrix, torch.name, torch.version, context.target.cpu)
    if not (declared and default and declared.exact(torch.name) == torch.version):
        return None
    if default.sass or default.ptx or not default.measured:
        return None
    return f"cu{image.cuda_minor.replace('.', '')}" if image.cuda else "cuda"


def _engine_of_image(context: Context) -> Pin | None:
    """The engine that the image is made for, if it is a public build and still installed."""
    image = context.image
    if image is None or image.own_builds:
        return None
    engine = context.stack.pins.get(image.family.package or "")
    return engine if engine and engine.version == image.version_of(engine.name) else None


def _library_cudas(context: Context) -> set[str]:
    """torch pins its CUDA libraries exactly, so the listed ones tell its build."""
    runtimes = (runtime for runtime in context.table.runtimes.values() if runtime.follows_cuda)
    pins = (context.stack.pins.get(name) for runtime in runtimes for name in runtime.packages)
    stated = (pin.version for pin in pins if pin and not pin.implied_by)
    return {f"{version.major}.{version.minor}" for version in stated if version}


def _image_cudas(context: Context) -> set[str]:
    """The CUDA of the engine's own image, if that takes its torch from that CUDA's index."""
    image, engine = context.image, _engine_of_image(context)
    if image is None or image.cuda is None or engine is None:
        return set()
    releases = context.table.package(engine.name).image_torch
    return (
        {".".join(image.cuda.split(".")[:2])}
        if releases and pin_within(engine, releases)
        else set()
    )


def with_image_pins(stack: Stack, matrix: Matrix) -> Stack:
    """The stack with the image's packages, except those that its own pins replace."""
    image = describe_image(matrix, stack.image)
    if image is None:
        return stack
    pins = {name: _as_installed(pin, image) for name, pin in stack.pins.items()}
    if not stack.complete:
        replaced = _replaced(pins, image, matrix)
        for name in image.contents.keys() - pins.keys() - replaced - stack.removed:
            held = Pin(name, None, location=stack.image_location, implied_by=image.reference)
            pins[name] = _as_installed(held, image)
        if (torch := pins.get("torch")) and torch.variant == OWN_BUILD:
            pins = {name: _built_with_torch(p, image, matrix) or p for name, p in pins.items()}
    return replace(
        stack, pins={**{name: pins[name] for name in stack.pins}, **dict(sorted(pins.items()))}
    )


def _is_held(pin: Pin, held: Version) -> bool:
    """Whether the image's version meets the pin, so that an installer leaves it alone."""
    if pin.version is None:
        is_new = pin.is_nightly or pin.upgrades
        return not is_new and pin.specifier.contains(held, prereleases=True)
    if pin.version.local and not held.local:
        return False
    return Version(pin.version.public) == Version(held.public)


def _as_installed(pin: Pin, image: Image) -> Pin:
    held = image.version_of(pin.name)
    own = image.own_builds and pin.name in image.family.own_builds
    if held is None:
        # Only the vendor knows what an unlisted image holds, so the pin may be its build.
        is_companion = image.family.package == "torch" and not image.contents
        unlisted = own and not image.listed and (pin.name == image.family.package or is_companion)
        return replace(pin, variant=OWN_BUILD) if unlisted and not pin.upgrades else pin
    if not _is_held(pin, held):
        return pin
    # A range that the image meets asks no index.
    variant = OWN_BUILD if own else (pin.version and pin.variant) or image.variant or pin.variant
    return replace(pin, version=pin.version or held, variant=variant)


def _replaced(pins: dict[str, Pin], image: Image, matrix: Matrix) -> set[str]:
    """The image's packages that an installer would swap for what a pin requires."""
    names: set[str] = set()
    for pin in pins.values():
        held = image.version_of(pin.name)
        if pin.without_dependencies or (held and _is_held(pin, held)):
            continue
        if _built_with_torch(pin, image, matrix):
            continue
        known = releases(matrix, pin.name)
        allowed = [Version(pin.version.public)] if pin.version else pin.specifier.filter(known)
        if pin.name != "torch" and engine_of(matrix, pin.name):  # no older one is tried to keep it
            allowed = sorted(allowed)[-1:]
        unmet = [set(_unmet(known[v][0].requires, image)) for v in allowed if v in known]
        names |= set.intersection(*unmet) if unmet else set()
    return names


def _built_with_torch(pin: Pin, image: Image, matrix: Matrix) -> Pin | None:
    """The torchvision that a vendor builds for the image's torch, if it meets a range."""
    torch = image.version_of("torch")
    is_own = image.own_builds and pin.name in image.family.own_builds
    if not (torch and is_own) or pin.name not in tag_words(matrix).with_torch:
        return None
    if pin.version or pin.upgrades or pin.is_nightly or pin.is_conda:
        return None
    known, base = releases(matrix, pin.name), Version(torch.base_version)
    paired = (v for v in pin.specifier.filter(known) if torch_of(matrix, known[v][0]) == base)
    version = next(paired, None)
    return (
        replace(pin, version=version, variant=OWN_BUILD) if version or not pin.specifier else None
    )


def _unmet(requires: tuple[str, ...], image: Image) -> list[str]:
    names: list[str] = []
    for text in requires:
        if not text.lower().replace("_", "-").startswith(tuple(image.contents)):
            continue
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        name = canonicalize_name(requirement.name)
        held = image.version_of(name)
        if held and not requirement.specifier.contains(held, prereleases=True):
            names.append(name)
    return names
