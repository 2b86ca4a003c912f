"""The `check` command: judge locks, dumps and container files."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._commands.settings import IndexOptions, Progress, silent
from stackpin._core import kinds
from stackpin._core.check_result import CheckedStack, CheckResult
from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location, by_severity
from stackpin._core.kinds import BUILT_IN
from stackpin._core.markers import DEFAULT_PYTHON
from stackpin._core.remedy import advice
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Target, TargetSpec
from stackpin._core.text import listing, printable, redact
from stackpin._inputs.branches import across_branches, without_label
from stackpin._inputs.combine import combine
from stackpin._inputs.detect import read_inputs
from stackpin._inputs.doubts import with_doubts
from stackpin._inputs.input_target import states_python
from stackpin._inputs.named_indexes import passed_indexes
from stackpin._inputs.parsed import (
    COMPOSE,
    DOCKER_RUN,
    KUBERNETES,
    PIP_FREEZE,
    PIXI_LOCK,
    PIXI_MANIFEST,
    BuildFlags,
    InstallContext,
    ParsedInput,
    unread_note,
)
from stackpin._inputs.served_model import ServedModels
from stackpin._inputs.stacks import InputStack, stacks_of
from stackpin._judge import Judge
from stackpin._matrix.images import describe_image, is_gpu_image, names_an_engine
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix
from stackpin._matrix.wheels import stands_alone
from stackpin._target.build import build_target, checked_spec, is_auto

_PLAIN_LISTS = (PIP_FREEZE, "requirements")


class _Planned(NamedTuple):
    """One environment to judge, with the input that it came from."""

    reading: ParsedInput
    target: Target
    selected: InputStack


def check(
    paths: Sequence[str | Path],
    flags: TargetSpec,
    matrix: Matrix,
    *,
    image: str | None = None,
    installed: bool = False,
    extras: Collection[str] = (),
    ignore: Collection[str] = (),
    build_args: Sequence[str] = (),
    measure_from: IndexOptions | None = None,
    offline: bool = False,
    report: Progress = silent,
) -> CheckResult:
    """What `flags` leaves out is taken from each input.

    With `measure_from`, the releases that the matrix lacks are first measured from that index,
    and a model that an input names is read from the hub.
    """
    own_machine = _own_machine(flags)
    flags = _checked_flags(flags, matrix, offline, measure_from is not None)
    models = ServedModels(matrix, offline or measure_from is None)
    ignored = _known_ids(ignore, matrix)
    scope = InstallContext(matrix, build_target(flags, matrix))
    readings = _readings(paths, image, installed, scope, _build_arguments(build_args))
    readings = [replace(each, target=each.target.over(own_machine)) for each in readings]
    if flags.python:
        readings = [replace(each, python_in_doubt=False) for each in readings]
    chosen = _known_extras(extras, readings)
    planned = []
    for reading, target in (models.settle(flags, each) for each in readings):
        stacks = stacks_of(reading, InstallContext(matrix, target, chosen))
        planned += [_Planned(reading, target, selected) for selected in stacks]
    _require_packages(planned, matrix)
    verdicts, measured = [], list[str]()
    for reading, target, selected in planned:
        if measure_from is not None:
            from stackpin._commands.measure import measure_stack

            measured += measure_stack(target, selected.stack, matrix, measure_from, report)
        verdict = Judge(matrix, target).stack(selected.stack, search_remedies=True, apart=ignored)
        found = [*selected.findings, *with_doubts(verdict.findings, reading, selected, matrix)]
        defaults = [m for m in verdict.members if m.origin == "measured" and not m.variant]
        found += passed_indexes([(m.pin, m.cuda) for m in defaults], selected.stack, found, matrix)
        if len(selected.extras) > 1 and not chosen:
            found = _with_extras_apart(found, _Planned(reading, target, selected), matrix)
        found = _with_presumption(found, reading, InstallContext(matrix, target, chosen))
        if measure_from is not None:
            found = [_once_measured(finding, selected.stack) for finding in found]
        kept = [finding for finding in found if not finding.is_named(ignored)]
        checked = _checked(_Planned(reading, target, selected), kept, matrix)
        checked = replace(checked, assumed_python=_assumed_python(flags, reading, target, matrix))
        if any(pin.variant for pin in selected.stated):
            checked = replace(checked, default_builds=frozenset(m.name for m in defaults))
        verdicts.append(replace(checked, fit=verdict.fit) if target.model else checked)
    return CheckResult(tuple(_with_branches_joined(planned, verdicts)), tuple(measured))


def _once_measured(finding: Finding, stack: Stack) -> Finding:
    """What `--measure` has left open, it would leave open again."""
    if not (finding.packages and "--measure" in (finding.fix or "")):
        return finding
    pins = [stack.pins[name] for name in finding.packages if name in stack.pins]
    is_exact = all(pin.version or any(origin.url for origin in pin.origins) for pin in pins)
    fix = "Measure the wheel with `stackpin inspect`." if is_exact else "Pin exact versions."
    return replace(finding, remedies=advice(fix))


def _with_extras_apart(found: list[Finding], planned: _Planned, matrix: Matrix) -> list[Finding]:
    """Nobody may install every extra, so an error that no single one has only warns."""
    reading, target, selected = planned
    unseen = {each.cause for each in found if each.severity == "error"}
    for extra in sorted(selected.extras):
        if not unseen:
            return found
        for alone in stacks_of(reading, InstallContext(matrix, target, frozenset({extra}))):
            own = (*alone.findings, *Judge(matrix, target).stack(alone.stack).findings)
            unseen -= {each.cause for each in own if each.severity == "error"}
    return [
        each.only_if("several extras are installed together") if each.cause in unseen else each
        for each in found
    ]


def _with_presumption(
    found: list[Finding], reading: ParsedInput, scope: InstallContext
) -> list[Finding]:
    """An error only warns if it rests on files that the user did not name."""
    if reading.presumes is None or not any(each.severity == "error" for each in found):
        return found
    alone, certain = reading.presumes.read_without(), set()
    for selected in stacks_of(alone, scope):
        judged = Judge(scope.matrix, scope.target).stack(selected.stack).findings
        own = (*selected.findings, *with_doubts(judged, alone, selected, scope.matrix))
        certain |= {each.cause for each in own if each.severity == "error"}
    same_python = alone.target.python == reading.target.python and alone.image == reading.image
    return [
        each
        if each.cause in certain and (same_python or each.kind is not kinds.PYTHON)
        else each.only_if(reading.presumes.condition)
        for each in found
    ]


def _with_branches_joined(
    planned: Sequence[_Planned], verdicts: Sequence[CheckedStack]
) -> Iterator[CheckedStack]:
    pairs = zip(planned, verdicts, strict=True)
    for _, same in groupby(pairs, lambda pair: (id(pair[0].reading), pair[0].selected.venv)):
        plans, stacks = zip(*same, strict=True)
        found = [stack.findings for stack in stacks]
        joined = across_branches(found) if plans[0].reading.branches else found
        judged = [
            replace(stack, findings=tuple(by_severity(findings)))
            for stack, findings in zip(stacks, joined, strict=True)
        ]
        if plans[0].reading.branches and _are_alike(plans, judged):
            judged = [replace(judged[0], name=without_label(judged[0].name))]
        yield from judged


def _are_alike(plans: Sequence[_Planned], stacks: Sequence[CheckedStack]) -> bool:
    """Whether a reader could tell these branches apart only by their names."""
    shown = [
        ([(p.name, p.stated, p.variant) for p in plan.selected.stated], stack.image, stack.findings)
        for plan, stack in zip(plans, stacks, strict=True)
    ]
    return len(shown) > 1 and all(each == shown[0] for each in shown)


def _assumed_python(
    flags: TargetSpec, reading: ParsedInput, target: Target, matrix: Matrix
) -> str | None:
    is_stated = states_python(reading, matrix) and not reading.python_in_doubt
    if flags.python or not reading.select or is_stated:
        return None
    return target.python or DEFAULT_PYTHON


def _own_machine(flags: TargetSpec) -> TargetSpec:
    """With `--gpu auto`, this machine's toolkit counts where nothing else names one."""
    if flags.toolkit or not any(map(is_auto, flags.gpus)):
        return TargetSpec()
    from stackpin._target.host import host_toolkit

    return TargetSpec(toolkit=host_toolkit())


def _checked_flags(flags: TargetSpec, matrix: Matrix, offline: bool, measure: bool) -> TargetSpec:
    """Unless it is to `measure`, the hub is asked only for a model that is not on the disk."""
    if flags.model and not (offline or measure):
        from stackpin._model.read import ModelNotOnDisk

        with suppress(ModelNotOnDisk):
            return checked_spec(flags, matrix, offline=True)
    return checked_spec(flags, matrix, offline)


def _checked(planned: _Planned, found: list[Finding], matrix: Matrix) -> CheckedStack:
    reading, target, selected = planned
    stated = selected.stated
    place = reading.image_location or next((pin.location for pin in stated if pin.location), None)
    located = (replace(finding, location=_encodable(finding.location)) for finding in found)
    findings = tuple(by_severity(located))
    name, file = printable(selected.name), place.file if place else None
    judged = (is_tracked(pin.name, matrix) or stands_alone(matrix, pin.name) for pin in stated)
    assumed = (pin.assumed for pin in selected.stack.pins.values())
    covered = bool(reading.image) or any(judged) or any(assumed)
    return CheckedStack(
        name,
        reading.format,
        file,
        target,
        stated,
        reading.image,
        findings,
        covered,
        selected.stack,
        selected.extras,
        reading.observed,
        unread_requirements=selected.unread,
        presumed_files=_presumed_files(planned, matrix),
    )


def _presumed_files(planned: _Planned, matrix: Matrix) -> frozenset[str]:
    reading, target, selected = planned
    if reading.presumes is None:
        return frozenset()

    def files(parsed: ParsedInput, pins: Iterable[Pin]) -> frozenset[str]:
        places = (parsed.image_location, *(pin.location for pin in pins))
        return frozenset(place.file for place in places if place)

    alone = reading.presumes.read_without()
    stacks = stacks_of(alone, InstallContext(matrix, target))
    return files(reading, selected.stated) - files(alone, (p for s in stacks for p in s.stated))


def _encodable(location: Location | None) -> Location | None:
    """Replace the bytes of a file's name that are not text, since JSON cannot carry them."""
    return location and Location(location.file.encode(errors="replace").decode(), location.line)


def _build_arguments(given: Sequence[str]) -> dict[str, str]:
    """As in Docker, a name alone takes its value from the environment, if that has one."""
    values = {}
    for name, equals, value in (text.partition("=") for text in given):
        if not re.fullmatch(r"[\w.-]+", name):
            raise InputError("--build-arg takes NAME=VALUE, or the NAME of a variable")
        if equals or name in os.environ:
            values[name] = value if equals else os.environ[name]
    return values


def _with_unused(readings: list[ParsedInput], arguments: Collection[str]) -> list[ParsedInput]:
    """Docker does not refuse them either, so one list of flags can serve several builds."""
    unused = [redact(n) for n in arguments if not any(n in r.build_arguments for r in readings)]
    if not (unused and readings):
        return readings
    note = unread_note(f"--build-arg is not used: no input has an ARG {listing(unused)}", None)
    return [replace(readings[0], findings=(*readings[0].findings, note)), *readings[1:]]


def _readings(
    paths: Sequence[str | Path],
    image: str | None,
    installed: bool,
    scope: InstallContext,
    arguments: dict[str, str],
) -> list[ParsedInput]:
    if not (paths or image or installed):
        raise InputError(
            "nothing to check: give a file, - for standard input, --installed or --image"
        )
    readings = read_inputs(paths, scope.matrix, BuildFlags(arguments, bool(image)))
    if installed:
        from stackpin._inputs.environment import read_installed

        readings.append(read_installed(scope.matrix))
    readings = [r for r in readings if not _is_unrelated_service(r, scope)] or readings
    if image:
        readings = [r if r.observed and not r.select else _in_image(r, image) for r in readings]
        if not any(reading.image for reading in readings):
            readings.append(ParsedInput("--image", "image", image=image))
    readings = [replace(r, image=_without_login(r.image)) for r in readings]
    return _with_unused(combine(readings, scope), arguments)


def _in_image(reading: ParsedInput, image: str) -> ParsedInput:
    """That the input's own image is not known no longer matters."""
    answered = None if reading.image else reading.image_location
    findings = tuple(f for f in reading.findings if not answered or f.location != answered)
    return replace(
        reading, image=image, image_location=None, service_without_gpu=False, findings=findings
    )


def _without_login(image: str | None) -> str | None:
    """Drop `user:password@` from a reference, so that no message quotes it."""
    return image and re.sub(r"^.*@(?!sha[0-9]+:)", "", image)


def _is_unrelated_service(reading: ParsedInput, scope: InstallContext) -> bool:
    """Whether it is a Compose service, such as a database, that has nothing to do with GPUs."""
    if not reading.service_without_gpu or is_gpu_image(reading.image, scope.matrix):
        return False
    is_unread = any(each.severity != "note" for each in reading.findings)
    return not (reading.select or is_unread or names_an_engine(reading.image, scope.matrix))


def _require_packages(planned: Sequence[_Planned], matrix: Matrix) -> None:
    """Refuse an input without packages. Among services, pods or environments, one is enough."""
    filled = [_may_hold_packages(each, matrix) for each in planned]
    shared = (COMPOSE, DOCKER_RUN, KUBERNETES, PIXI_LOCK, PIXI_MANIFEST)
    services = any(
        f for f, each in zip(filled, planned, strict=True) if each.reading.format in shared
    )
    # Of a script's branches, too, one is enough.
    scripts = {
        id(p.reading) for f, p in zip(filled, planned, strict=True) if f and p.reading.branches
    }
    for is_filled, (reading, _, selected) in zip(filled, planned, strict=True):
        if is_filled or id(reading) in scripts or (services and reading.format in shared):
            continue
        reasons = [each.message for each in selected.findings if each.severity != "note"]
        reasons += [f"{redact(reading.image)} is not known to hold any"] if reading.image else []
        if reading.format == KUBERNETES:
            reasons.append("no container in it asks for an NVIDIA GPU or has a GPU image")
        reason = reasons[0] if reasons else "give a lock, a package listing or --image as well"
        raise InputError(f"no package for the target in {printable(selected.name)}: {reason}")


def _may_hold_packages(planned: _Planned, matrix: Matrix) -> bool:
    reading = planned.reading
    if planned.selected.stated or reading.compilations or is_gpu_image(reading.image, matrix):
        return True
    # In a plain list, a line that cannot be read is more likely a mistake than a package.
    is_unread = any(each.severity == "unknown" for each in planned.selected.findings)
    if is_unread and reading.format not in _PLAIN_LISTS and not reading.service_without_gpu:
        return True
    if reading.image is None or (
        reading.service_without_gpu and not names_an_engine(reading.image, matrix)
    ):
        return False
    from_flag = reading.image_location is None
    image = describe_image(matrix, reading.image)
    return from_flag or image is None or bool(image.presumed)


def _known_ids(ignore: Collection[str], matrix: Matrix) -> set[str]:
    names = {name.strip().lower() for text in ignore for name in text.split(",")}
    if not names:
        return names
    from stackpin._matrix.rules import finding_ids

    known = {*finding_ids(matrix), *(kind.id for kind in BUILT_IN if kind.category == "input")}
    for name in sorted(names - known):
        raise InputError(f"--ignore: no finding has the id {name!r}{_nearest(name, known)}")
    return names


def _known_extras(extras: Collection[str], readings: Sequence[ParsedInput]) -> frozenset[str]:
    names: frozenset[str] = frozenset(map(canonicalize_name, extras))
    known = {extra for reading in readings for extra in reading.extras}
    for name in sorted(names - known):
        raise InputError(f"--extra: no input has the extra {name!r}{_nearest(name, known)}")
    return names


def _nearest(name: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    near = get_close_matches(name[:100], sorted(known), cutoff=0.4)
    return f"; the nearest are {printable(', '.join(near))}" if near else ""
