"""Select the packages that a parsed input installs on a target, as stacks for the judge."""

from collections.abc import Iterator, Mapping, Set

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.remedy import advice
from stackpin._core.requirements import name_of
from stackpin._core.stack import Launch, Origin, Pin, Stack
from stackpin._core.target import Target
from stackpin._core.text import listing, redact
from stackpin._inputs.branches import branches_of
from stackpin._inputs.brought import (
    foreseen_pins,
    has_own_stack,
    later_replacements,
    order_notes,
)
from stackpin._inputs.checkouts import named_checkouts
from stackpin._inputs.dependents import as_range, is_followed
from stackpin._inputs.extras import extra_choices
from stackpin._inputs.input_target import allows_python
from stackpin._inputs.install_order import Environment, left_by_image
from stackpin._inputs.parsed import (
    CONDA_ENVIRONMENT,
    RESOLVED_TOGETHER,
    SCRIPT,
    SYSTEM,
    InstallContext,
    ParsedInput,
    unread_finding,
    unread_note,
)
from stackpin._inputs.pins import (
    UNSTATED,
    as_nightly,
    can_agree,
    declared_dependencies,
    dependencies_of,
    installable_in,
    is_left_to_extras,
    is_off_index,
    merge_by_name,
    narrowed,
    on_its_index,
    spelled,
)
from stackpin._inputs.pip import upgraded_alone, wheel_cpu, wheel_python
from stackpin._inputs.requirements import parse_requirement
from stackpin._matrix.builds import measured_packages
from stackpin._matrix.engines import engine_of
from stackpin._matrix.images import describe_image, names_an_engine
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import variants
from stackpin._matrix.wheels import wheel_table

# A listing with fewer of its packages' dependencies than this was filtered, or written by hand.
_LISTED_SHARE = 0.9


class InputStack(Struct, frozen=True):
    """A stack, the pins that the input itself states, and the findings about the input."""

    name: str
    stack: Stack
    stated: tuple[Pin, ...]
    findings: tuple[Finding, ...]
    conflicting: tuple[Pin, ...]  # each contradicts a pin of `stated`
    extras: frozenset[str] = frozenset()
    venv: str = ""
    unread: tuple[str, ...] = ()  # the packages whose own requirements were not looked at


def stacks_of(parsed: ParsedInput, context: InstallContext) -> Iterator[InputStack]:
    """Yield one stack, or one for each environment, branch, or extra that excludes another."""
    if parsed.venvs:
        for venv in parsed.venvs:
            one = replace(parsed, name=f"{parsed.name} (environment {redact(venv)})", venvs=())
            if venv in parsed.beside_image:  # a container's command is for its image's engine
                has_engine = names_an_engine(parsed.image, context.matrix)
                one = replace(one, hides_image=True, launch=Launch() if has_engine else one.launch)
            yield from stacks_of(one, replace(context, venv=venv))
    elif parsed.branches:
        for branch in branches_of(parsed, context):
            yield from stacks_of(branch, context)
    else:
        choices, left_out = extra_choices(parsed, context)
        for label, extras in choices:
            one = replace(parsed, name=parsed.name + label, findings=(*parsed.findings, *left_out))
            image = None if parsed.hides_image else parsed.image
            yield _stack_of(one, replace(context, extras=extras, image=image))


def _stack_of(parsed: ParsedInput, context: InstallContext) -> InputStack:
    """`pins` are what the input names, and `judged` what an installer makes of those."""
    overrides = tuple(filter(None, map(parse_requirement, parsed.overrides)))
    context = replace(context, overridden=frozenset(map(name_of, overrides)))
    pins, conflicts = merge_by_name(parsed.select(context) if parsed.select else ())
    findings = [*parsed.findings, *_platform_findings(parsed, context)]
    findings += (_conflict(*pair, parsed.observed) for pair in conflicts)
    findings += (_impossible(pin) for pin in pins.values() if _allows_nothing(pin))
    if parsed.in_container or parsed.format == SCRIPT:
        findings += _for_another_machine(pins, context.target)
    complete = _is_complete(parsed, pins, context)
    judged, notes = _as_installed(parsed, pins, complete, context)
    unread = () if complete or parsed.observed else _unread(parsed, pins, context)
    judged, apart = _not_inferred(pins, judged, context)
    removed = parsed.removed | apart
    if parsed.hides_image and (base := describe_image(context.matrix, parsed.image)):
        removed |= {"torch", *base.contents}
    stack = Stack(
        judged,
        complete,
        parsed.launch,
        parsed.image,
        parsed.image_location,
        overrides,
        parsed.added_toolkit,
        parsed.adds_no_compiler,
        resolved_together=parsed.format in RESOLVED_TOGETHER,
        is_planned=not parsed.observed,
        builders=tuple(s.stack for one in parsed.builders for s in stacks_of(one, context)),
        removed=removed,
        has_ranges=any(not (pin.version or pin.implied_by) for pin in pins.values()),
        has_unseen=any(f.kind is kinds.UNREAD_INPUT and f.severity != "note" for f in findings),
        has_unread=bool(unread),
        system_steps=parsed.system_steps,
        compilations=(*filter(None, (p.compiled for p in pins.values())), *parsed.compilations),
    )
    return InputStack(
        parsed.name,
        stack,
        tuple(_as_stated(pin) for pin in pins.values() if not pin.implied_by),
        (*findings, *notes),
        tuple(second for _, second in conflicts),
        context.extras,
        context.venv,
        unread,
    )


def _not_inferred(
    pins: Mapping[str, Pin], judged: dict[str, Pin], context: InstallContext
) -> tuple[dict[str, Pin], frozenset[str]]:
    """What an engine would bring only with an extra is the input's own build, of any release."""
    unstated = [name for name in pins if name not in judged and name != "torch"]
    lacking = {
        pin.name: replace(pin, lacks=pin.lacks | names)
        for pin in judged.values()
        if (names := {name for name in unstated if is_left_to_extras(name, pin, context)})
    }
    apart = frozenset(name for pin in lacking.values() for name in unstated if name in pin.lacks)
    return judged | lacking, apart


def _is_complete(parsed: ParsedInput, pins: Mapping[str, Pin], context: InstallContext) -> bool:
    """Beside an image, what the input lacks may be in the image."""
    if parsed.image or any(_hides_release(pin, context.matrix) for pin in pins.values()):
        return False
    return _looks_complete(pins, context) if parsed.complete is None else parsed.complete


def _hides_release(pin: Pin, matrix: Matrix) -> bool:
    """A tracked package from a checkout or a nightly index is no release that the matrix knows."""
    return pin.variant == UNSTATED and not pin.version and is_tracked(pin.name, matrix)


def _as_stated(pin: Pin) -> Pin:
    return replace(pin, variant=None) if pin.variant == UNSTATED else pin


def _as_installed(
    parsed: ParsedInput, pins: dict[str, Pin], complete: bool, context: InstallContext
) -> tuple[dict[str, Pin], list[Finding]]:
    """The pins to judge, and what is said about how they differ from the input's."""
    judged, findings = _with_known_releases(pins, parsed.in_container, context.matrix)
    findings += (*order_notes(pins), *_without_server(pins, context))
    findings += _without_torch(pins, parsed, context) if parsed.in_container else ()
    held = _held_by_image(parsed, context)
    held_torch = next((pin.version for pin in held if pin.name == "torch"), None)
    if upgraded := [name for name in pins if pins[name].upgrades]:
        judged |= upgraded_alone(upgraded, pins, held, context)
    if not complete and _is_foreseeable(parsed, context.matrix):
        roots = list(_with_dependencies(parsed, pins))
        brought, notes = foreseen_pins(roots, pins, held_torch, context)
        judged = _with_brought(judged, brought, notes, parsed.removed)
        findings += notes
    elif parsed.image and "torch" in pins and not describe_image(context.matrix, parsed.image):
        torch = on_its_index(pins["torch"], context)
        if torch.version and torch.command:
            findings += later_replacements(pins.values(), torch, context)
    is_apart = complete or (parsed.pythons and context.venv != SYSTEM)
    if held_torch and "torch" in judged and judged["torch"].version != held_torch and not is_apart:
        findings += left_by_image(Environment(pins, parsed.removed, context))
    if not (complete or parsed.launch_is_locked):  # our locks list what a repository needs
        findings += named_checkouts(judged, pins, parsed.image, context.matrix)
    if "torch" in pins and pins["torch"].version != held_torch:
        findings += _not_on_its_index(pins["torch"], context)
    if "torch" not in pins:
        findings += _pinned_not_on_its_index(pins, held_torch, context)
    if "torch" in judged and (not held_torch or judged["torch"].upgrades):
        findings += _range_not_on_its_index(judged, context)
    if parsed.hides_image and (wanted := judged.get("torch")) and not wanted.version:
        judged["torch"] = replace(wanted, upgrades=True)
    return judged, findings


def _without_server(pins: Mapping[str, Pin], context: InstallContext) -> Iterator[Finding]:
    """An engine is judged with the extra that holds its server, which a command may leave out."""
    for pin in pins.values() if "torch" not in pins else ():
        if pin.command and is_left_to_extras("torch", pin, context):
            message = f"{pin.name} is judged with its server, which it installs only with an extra"
            yield unread_note(message, pin.location, "To serve, ask for that extra.")


def _without_torch(
    pins: Mapping[str, Pin], parsed: ParsedInput, context: InstallContext
) -> Iterator[Finding]:
    """An engine's torch may be uninstalled, or left out by `--no-deps`."""
    is_left_out = any(pin.without_dependencies for pin in pins.values())
    is_left_out = is_left_out and _is_foreseeable(parsed, context.matrix)
    if "torch" in pins or not (is_left_out or "torch" in parsed.removed):
        return
    there = Environment(pins, parsed.removed, context).releases
    engine = next((pin for pin in there.values() if engine_of(context.matrix, pin.name)), None)
    if engine and "torch" not in there:
        message = f"{engine.name} needs torch, and the commands are not seen to leave one"
        yield unread_finding(message, engine.location, "Install torch by name.")


def _unread(
    parsed: ParsedInput, pins: Mapping[str, Pin], context: InstallContext
) -> tuple[str, ...]:
    """The pins whose requirements may add a GPU package, or hold a range of one back."""
    matrix, wheels = context.matrix, wheel_table(context.matrix)
    follows = _is_foreseeable(parsed, matrix) and not has_own_stack(pins, context)

    def is_known(pin: Pin) -> bool:
        is_measured = is_tracked(pin.name, matrix) or wheels.is_toolkit(pin.name)
        return is_measured or _is_locked(pin) or (follows and is_followed(pin, context))

    resolved = (p for p in pins.values() if not (p.without_dependencies or p.implied_by))
    return tuple(pin.name for pin in resolved if not is_known(pin))


def _with_known_releases(
    pins: Mapping[str, Pin], in_container: bool, matrix: Matrix
) -> tuple[dict[str, Pin], list[Finding]]:
    """A nightly build is judged by its CUDA. Any other unstated release is left out."""
    judged, findings = {}, []
    for name, pin in pins.items():
        if known := as_nightly(pin, matrix) if _hides_release(pin, matrix) else _as_stated(pin):
            judged[name] = known
        else:
            findings.append(_unstated(pin, in_container))
    return judged, findings


def _with_brought(
    judged: Mapping[str, Pin], brought: Mapping[str, Pin], notes: list[Finding], removed: Set[str]
) -> dict[str, Pin]:
    """Each note names first the package that may be replaced, which is then only assumed."""
    doubted = {name for note in notes for name in note.packages[:1]}
    own = {n: replace(pin, assumed=True) if n in doubted else pin for n, pin in judged.items()}
    return own | {n: p for n, p in brought.items() if p.variant != UNSTATED and n not in removed}


def _held_by_image(parsed: ParsedInput, context: InstallContext) -> list[Pin]:
    base = describe_image(context.matrix, parsed.image)
    if base is None or parsed.hides_image:
        return []
    held = (Pin(name, base.version_of(name)) for name in base.contents)
    return [pin for pin in held if pin.version and pin.name not in parsed.removed]


def _not_on_its_index(torch: Pin, context: InstallContext, wanted: str = "") -> Iterator[Finding]:
    """The judge falls back on the default build, which an installer does only with more indexes."""
    if not (torch.is_bound and torch.version and (torch.variant or "").startswith("cu")):
        return
    known = variants(context.matrix, "torch", torch.version, context.target.cpu)
    if known and torch.variant not in known and not (torch.version.local or torch.is_conda):
        message = (
            f"no source lists {wanted or f'torch {torch.version}'} on the {torch.variant} index, "
            "so the install may fail; its default build is judged"
        )
        listed = listing(sorted(each for each in known if each.startswith("cu")), None)
        fix = advice(f"Use an index that has it: {listed}.")
        yield Finding(kinds.NOT_ON_INDEX, "unknown", ("torch",), message, fix, (), torch.location)


def _pinned_not_on_its_index(
    pins: Mapping[str, Pin], held: Version | None, context: InstallContext
) -> Iterator[Finding]:
    """uv looks for an engine's torch only on the first index that has any."""
    for root in (pin for pin in pins.values() if pin.binds_torch and not pin.without_dependencies):
        needs = declared_dependencies(root, context)
        version = needs.exact("torch") if needs else None
        if version and version != held and not is_left_to_extras("torch", root, context):
            torch = Pin("torch", version, variant=root.torch_variant, location=root.location)
            yield from _not_on_its_index(replace(torch, origins=(Origin(explicit=True),)), context)
            return


def _range_not_on_its_index(pins: Mapping[str, Pin], context: InstallContext) -> Iterator[Finding]:
    """The range itself, or what the pins of its command leave of it, may miss its index."""
    torch = pins["torch"]
    if torch.version or not torch.is_bound or torch.name in context.overridden:
        return
    beside = (p for p in pins.values() if p.command == torch.command and not p.without_dependencies)
    for needed in dependencies_of(beside, context):
        if needed.name == torch.name and can_agree(torch, needed):
            torch = replace(torch, specifier=narrowed(torch.specifier, as_range(needed).specifier))
    allowed = installable_in(torch, context) if is_off_index(torch, context) else ()
    listed = (v for v in allowed if variants(context.matrix, "torch", v, context.target.cpu))
    if newest := next(listed, None):
        yield from _not_on_its_index(replace(torch, version=newest), context, spelled(torch))


def _is_foreseeable(parsed: ParsedInput, matrix: Matrix) -> bool:
    """Whether the input's packages go into an empty environment, or beside a known torch."""
    if parsed.image or parsed.in_container:
        base = describe_image(matrix, parsed.image)
        return base is not None and base.holds_at_most_torch
    formats = (SCRIPT, CONDA_ENVIRONMENT, *RESOLVED_TOGETHER)
    return parsed.format in formats and not parsed.observed


def _with_dependencies(parsed: ParsedInput, pins: Mapping[str, Pin]) -> Iterator[Pin]:
    for pin in pins.values():
        resolved = pin.command or parsed.format in RESOLVED_TOGETHER
        if resolved and not _is_locked(pin):
            yield pin


def _is_locked(pin: Pin) -> bool:
    """A pin with hashes is from a lock, which lists all that it needs."""
    return any(origin.hashes for origin in pin.origins)


def _unstated(pin: Pin, in_container: bool) -> Finding:
    message = (
        f"the input does not say which version of {pin.name} is installed, so it is not judged"
    )
    fix = "Check the output of `pip list` in that environment."
    if any(each.index_url for each in pin.origins) and not any(each.url for each in pin.origins):
        fix = "Which releases its index has is not known: pin it, or check `pip list` there."
    elif in_container:
        fix = "If it is a checkout, install a release's tag; or check `pip list` in the image."
    return Finding(
        kinds.UNREAD_INPUT, "unknown", (pin.name,), message, advice(fix), (), pin.location
    )


def _looks_complete(pins: Mapping[str, Pin], context: InstallContext) -> bool:
    """Guess whether a listing is complete, from the share of its packages' dependencies in it."""
    measured = (pins[name] for name in measured_packages(context.matrix) if name in pins)
    needed = {
        name
        for needs in filter(None, (declared_dependencies(pin, context) for pin in measured))
        for name in needs.names()
        if name in pins or needs.on(name)  # parsing a line is slow, and only the absent matter
    }
    return len(needed) > 5 and len(needed & pins.keys()) >= _LISTED_SHARE * len(needed)


def _conflict(first: Pin, second: Pin, observed: bool) -> Finding:
    both = f"the input gives both {spelled(first)} and {spelled(second)}"
    if observed:
        message, fix = f"{both}; only the first is judged", "Give each environment its own file."
        return Finding(
            kinds.UNREAD_INPUT, "unknown", (first.name,), message, advice(fix), (), second.location
        )
    message, fix = f"{both}, which no installer accepts", "Remove one of them."
    return Finding(
        kinds.CONFLICTING_PINS, "error", (first.name,), message, advice(fix), (), second.location
    )


def _allows_nothing(pin: Pin) -> bool:
    return not pin.version and 1 < len(pin.specifier) < 50 and pin.specifier.is_unsatisfiable()


def _impossible(pin: Pin) -> Finding:
    message, fix = f"no version meets {redact(spelled(pin))}", "Widen the range."
    return Finding(
        kinds.CONFLICTING_PINS, "error", (pin.name,), message, advice(fix), (), pin.location
    )


def _for_another_machine(pins: Mapping[str, Pin], target: Target) -> Iterator[Finding]:
    """It only warns, since a command may have a fallback, or run another Python."""
    for kind, what, built_for, actual in (
        (kinds.PYTHON, "Python", wheel_python, target.python),
        (kinds.OTHER_PLATFORM, "CPU", wheel_cpu, target.cpu),
    ):
        unfit = [pin for pin in pins.values() if actual and built_for(pin) not in (None, actual)]
        for pin in unfit[:1]:
            names = tuple(each.name for each in unfit)
            own = built_for(pin)
            message = f"the wheel of {pin.name} is for {what} {own}, so {actual} cannot install it"
            message += f". The same goes for {listing(names[1:])}" if names[1:] else ""
            fix = advice(f"Name the wheel for that {what}.")
            yield Finding(kind, "warning", names, message, fix, (), pin.location)


def _platform_findings(parsed: ParsedInput, context: InstallContext) -> Iterator[Finding]:
    python, cpu = context.target.python, context.target.cpu
    if python and not allows_python(parsed, python):
        message = f"the input is for Python {parsed.requires_python}, not {python}"
    elif parsed.environments and not any(map(context.marker_holds, parsed.environments)):
        with_python = f" with Python {python}" if python else ""
        message = f"the input does not cover Linux on {cpu}{with_python}"
    else:
        return
    yield Finding(
        kinds.OTHER_PLATFORM, "error", (), message, advice("Lock it again for the target.")
    )
