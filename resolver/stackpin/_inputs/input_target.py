"""Settle the target that an input is judged for, with the Python that it is taken to use."""

from itertools import islice

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from stackpin._core import kinds
from stackpin._core.errors import InputError
from stackpin._core.finding import Finding
from stackpin._core.markers import DEFAULT_PYTHON
from stackpin._core.remedy import advice
from stackpin._core.requirements import allows_minor
from stackpin._core.target import Gpu, NamedGpu, Target, TargetSpec
from stackpin._core.text import printable, redact
from stackpin._inputs.parsed import (
    SCRIPT,
    InstallContext,
    ParsedInput,
)
from stackpin._inputs.pip import wheel_python
from stackpin._matrix.images import describe_image
from stackpin._matrix.store import Matrix
from stackpin._target.build import build_target, reported_gpu

_PYTHONS = [f"3.{minor}" for minor in sorted(range(6, 20), key=lambda minor: abs(minor - 12.1))]


def target_for(
    flags: TargetSpec, parsed: ParsedInput, matrix: Matrix
) -> tuple[Target, list[Finding]]:
    """Settle the target from the flags, then the input, then its image.

    The caller has checked `flags`, so any invalid value is blamed on the input.
    """
    stated = parsed.target
    if parsed.image and (image := describe_image(matrix, parsed.image)):
        python = _image_python(parsed, matrix)
        stated = TargetSpec(glibc=image.glibc).over(stated).over(TargetSpec(python=python))
    if parsed.image or parsed.in_container:
        stated = replace(stated, toolkit=None)  # the host's is not in a container
    known, findings = ({}, []) if flags.gpus else _known_gpus(stated, matrix)
    cpu = next((gpu.cpu for gpu in known.values()), None)
    spec = flags.over(replace(stated, gpus=tuple(known))).over(TargetSpec(cpu=cpu))
    try:
        target = build_target(spec, matrix, offline=True)
    except InputError as error:
        raise InputError(f"the target in {printable(parsed.name)}: {error}") from error
    if not target.python and (python := _assumed_python(parsed, InstallContext(matrix, target))):
        assumed = build_target(TargetSpec(python=python), matrix, offline=True)
        target = replace(target, python=assumed.python, patch=assumed.patch)
    return target, findings


def allows_python(parsed: ParsedInput, python: str) -> bool:
    return allows_minor(parsed.requires_python, python)


def states_python(parsed: ParsedInput, matrix: Matrix) -> bool:
    """Whether the input or its image leaves no choice of Python."""
    if parsed.target.python or _image_python(parsed, matrix):
        return True
    return sum(allows_python(parsed, python) for python in _PYTHONS) == 1


def _image_python(parsed: ParsedInput, matrix: Matrix) -> str | None:
    image = describe_image(matrix, parsed.image)
    python = image.python if image else None
    return None if python and parsed.picks_python and not allows_python(parsed, python) else python


def _known_gpus(stated: TargetSpec, matrix: Matrix) -> tuple[dict[NamedGpu, Gpu], list[Finding]]:
    known, findings = {}, []
    for named in stated.gpus[:64]:
        try:
            known[named] = reported_gpu(matrix, named.name, named.capability)
        except InputError:
            message = f"the GPU `{redact(named.name)}` is not one that the matrix can identify"
            fix = "Name it with --gpu, or give its architecture, as in --gpu sm_86."
            findings.append(
                Finding(kinds.UNKNOWN_GPU, "unknown", (), message, advice(fix), (), named.location)
            )
    return known, findings


def _assumed_python(parsed: ParsedInput, context: InstallContext) -> str | None:
    """Return the nearest Python that the input is for, if it is not for the default."""
    commands = parsed.select if parsed.in_container or parsed.format == SCRIPT else None
    if for_wheels := next(
        filter(None, map(wheel_python, commands(context) if commands else ())), ""
    ):
        return None if for_wheels == DEFAULT_PYTHON else for_wheels
    wanted = parsed.requires_python or SpecifierSet()
    allowed = [python for python in _PYTHONS if allows_python(parsed, python)]
    # A bound such as `<=3.12` allows only the first patch releases of its last Python.
    whole = [python for python in allowed if f"{python}.99" in wanted]
    patches = (f"{python}.{patch}" for python in allowed for patch in range(30, -1, -1))
    candidates = whole or list(islice(wanted.filter(patches), 1)) or allowed
    fitting = (python for python in whole if _covers(parsed, context, python))
    found = next(fitting, next(iter(candidates), None))
    return None if found == DEFAULT_PYTHON else found


def _covers(parsed: ParsedInput, context: InstallContext, python: str) -> bool:
    """An exported list states its Pythons only in the markers of its lines."""
    context = replace(context, target=replace(context.target, python=python))
    if parsed.environments:
        return any(map(context.marker_holds, parsed.environments))
    if not parsed.select or parsed.extras or parsed.in_container or parsed.complete:
        return True
    return any(not pin.implied_by for pin in parsed.select(context))
