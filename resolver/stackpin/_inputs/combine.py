"""Decide which inputs describe one environment, and on which machines each is judged."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple, replace

from stackpin._core.stack import Launch, Pin
from stackpin._core.target import TargetSpec
from stackpin._inputs.parsed import (
    DOCKER_RUN,
    PIP_FREEZE,
    SCRIPT,
    TRTLLM_ENGINE,
    InstallContext,
    ParsedInput,
    unread_note,
)
from stackpin._inputs.pins import (
    merge_by_name,
)
from stackpin._matrix.commands import server_start


def combine(inputs: Sequence[ParsedInput], context: InstallContext) -> list[ParsedInput]:
    """Merge the dumps that agree, and place every other input on each machine that they show."""
    merged: list[ParsedInput] = []
    frozen = [parsed for parsed in inputs if parsed.format == PIP_FREEZE]
    for parsed in sorted(inputs, key=lambda parsed: not parsed.observed):
        # One `pip freeze` beside a dump is more of that dump; two are two environments.
        joins = parsed.observed or frozen == [parsed]
        host = next((i for i, r in enumerate(merged) if joins and _agree(r, parsed, context)), None)
        if host is None:
            merged.append(parsed)
        else:
            merged[host] = _merge(merged[host], parsed)
    machines = [r for r in merged if r.observed and (r.target.gpus or r.target.driver)]
    stacks = [r for r in merged if r.select or r.image or r.findings or r.launch.args]
    stacks = _with_starts(stacks, context)
    stacks = [each for stack in stacks for each in _in_images(stack, stacks)]
    stacks = [each for stack in stacks for each in _by_python(stack)]
    return [each for stack in stacks for each in _on_machines(stack, machines)] or merged[:1]


def _agree(first: ParsedInput, second: ParsedInput, context: InstallContext) -> bool:
    """Whether two inputs can describe the same environment on the same machine."""
    if not first.observed or not (second.observed or first.select):
        return False
    if first.select is None or second.select is None:
        # A dump of only a machine stays separate, so that it applies to every other input.
        if first.select or second.select:
            return False
    elif merge_by_name([*first.select(context), *second.select(context)])[1]:
        return False
    facts = zip(astuple(first.target)[1:], astuple(second.target)[1:], strict=True)
    same_gpus = not (first.target.gpus and second.target.gpus) or _gpu_names(first) == _gpu_names(
        second
    )
    return same_gpus and all(_is_same(one, other) for one, other in facts if one and other)


def _is_same(one: object, other: object) -> bool:
    """One dump may give Python 3.12, and another 3.12.3."""
    return one == other or f"{one}".startswith(f"{other}.") or f"{other}".startswith(f"{one}.")


def _gpu_names(parsed: ParsedInput) -> set[str]:
    return {gpu.name for gpu in parsed.target.gpus}


def _merge(first: ParsedInput, second: ParsedInput) -> ParsedInput:
    def select(context: InstallContext) -> list[Pin]:
        return [pin for part in (first, second) if part.select for pin in part.select(context)]

    completeness = {first.complete, second.complete}
    return replace(
        first,
        name=f"{first.name} + {second.name}",
        format=" and ".join(dict.fromkeys((first.format, second.format))),
        select=select if first.select else None,
        target=first.target.over(second.target),
        complete=True if True in completeness else None if None in completeness else False,
        launch=Launch(env={**second.launch.env, **first.launch.env}),
        findings=first.findings + second.findings,
        branches=(),
    )


def _with_starts(stacks: list[ParsedInput], context: InstallContext) -> list[ParsedInput]:
    """A script that only starts a server does so in each stack that starts none itself."""

    def is_idle(stack: ParsedInput) -> bool:
        has_packages = bool(stack.select or stack.image) and stack.format != DOCKER_RUN
        return has_packages and not server_start(stack.launch.args, stack.image, context.matrix)

    starts = [
        s for s in stacks if s.format == SCRIPT and s.launch.args and not (s.select or s.image)
    ]
    if not (starts and (idle := list(filter(is_idle, stacks)))):
        return _beside_containers(stacks, starts)
    started = [
        replace(
            stack,
            name=f"{stack.name} + {script.name}",
            launch=Launch(script.launch.args, {**stack.launch.env, **script.launch.env}),
            launch_location=script.launch_location,
            launch_is_locked=False,
            spans_machines=stack.spans_machines or script.spans_machines,
            findings=stack.findings + script.findings,
        )
        for stack in idle
        for script in starts
    ]
    return [*started, *(each for each in stacks if each not in (*starts, *idle))]


def _beside_containers(stacks: list[ParsedInput], starts: list[ParsedInput]) -> list[ParsedInput]:
    """A script's containers are judged even if no input has the packages for its own server."""
    left = [script for script in starts if script.containers]
    first = next((stack for stack in stacks if stack.format == DOCKER_RUN), None)
    if not (left and first):
        return stacks
    message = "the server that starts here is not judged, since no input has its packages"
    notes = (unread_note(message, each.launch_location) for each in left if each.launch_location)
    noted = replace(first, findings=(*first.findings, *notes))
    return [noted if each is first else each for each in stacks if each not in left]


def _in_images(stack: ParsedInput, stacks: Sequence[ParsedInput]) -> Iterator[ParsedInput]:
    """Place a built engine in the image of each container that is checked with it."""
    needs_image = stack.format == TRTLLM_ENGINE and not stack.image
    containers = [parsed for parsed in stacks if parsed.image and needs_image]
    for container in containers:
        name = f"{stack.name} in {container.name}"
        yield replace(
            stack, name=name, image=container.image, image_location=container.image_location
        )
    if not containers:
        yield stack


def _by_python(parsed: ParsedInput) -> list[ParsedInput]:
    """Environments with different Pythons need targets of their own."""
    if len({parsed.pythons.get(venv) for venv in parsed.venvs}) < 2:
        return [parsed]
    return [
        replace(
            parsed,
            venvs=(v,),
            target=replace(parsed.target, python=parsed.pythons.get(v)),
            requires_python=None if parsed.pythons.get(v) else parsed.requires_python,
        )
        for v in parsed.venvs
    ]


def _on_machines(stack: ParsedInput, machines: Sequence[ParsedInput]) -> Iterator[ParsedInput]:
    own = stack.target
    others = [machine for machine in machines if machine is not stack]
    if stack.observed and own.gpus:
        # A dump has its own machine. nvidia-smi adds the driver, or shows a second machine.
        others = [m for m in others if not m.select and m.target.driver not in (None, own.driver)]
    if not others or (stack.observed and own.gpus and own.driver):
        yield stack
    for machine in others:
        seen = machine.target
        host = TargetSpec(python=seen.python, glibc=seen.glibc) if not stack.image else TargetSpec()
        hardware = TargetSpec(
            seen.gpus, seen.driver, None, seen.cpu, host.glibc, toolkit=seen.toolkit
        )
        lacks_driver = stack.observed and not own.driver
        target = own.over(hardware) if lacks_driver else hardware.over(own)
        yield replace(stack, name=f"{stack.name} on {machine.name}", target=target.over(host))
