"""Can a release import itself, on this Python and with only what the stack installs?"""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import ChangePins, PinChange, Remedy, UsePython
from stackpin._core.requirements import parse
from stackpin._core.stack import AddedRequirement
from stackpin._core.target import Target
from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins
from stackpin._matrix.engines import engine_of
from stackpin._matrix.importers import import_plan
from stackpin._matrix.missing_names import importers
from stackpin._matrix.own_faults import OwnFault, own_faults
from stackpin._matrix.store import Matrix


def check_own_faults(context: Context, found: list[Finding]) -> Iterator[Finding]:
    """`found` holds the other findings, among which a written rule may give the same cause."""
    for member, faults in _faults(context):
        said = [each for each in found if member.name in each.packages and each.severity != "note"]
        absent = [f for f in faults if f.holders and _is_absent(context, member, f, said)]
        alike = [fault for fault in absent if not fault.pythons]
        single = [f for f in faults if not f.holders or (f.pythons and f in absent)]
        for group in (*([fault] for fault in single), *filter(None, [alike])):
            finding = _finding(context, member, group)
            if finding and not any(_covers(other, finding, group) for other in said):
                said.append(finding)
                yield finding


@from_pins
def _faults(context: Context) -> list[tuple[Member, list[OwnFault]]]:
    pins, matrix, python = context.stack.pins, context.matrix, context.target.python
    return [
        (context.member(pins[name]), faults)
        for name in sorted(importers(matrix) & pins.keys())
        if (version := pins[name].version)
        if (faults := [f for f in own_faults(matrix, name, version) if f.is_on(python)])
    ]


def own_requirements(
    target: Target, name: str, version: Version, matrix: Matrix
) -> Iterator[AddedRequirement]:
    """The packages that a release starts with, and that nothing it requires would bring."""
    for fault in own_faults(matrix, name, version):
        if fault.holders and not fault.use and fault.is_on(target.python):
            reason = f"{name} {version} {fault.what} without declaring it"
            evidence = (Evidence("measured", fault.file),)
            requirement = parse(fault.holders[0])
            yield AddedRequirement(
                requirement, kinds.UNDECLARED_IMPORT, reason, True, evidence=evidence
            )


def _finding(context: Context, member: Member, faults: list[OwnFault]) -> Finding | None:
    """Several faults are all undeclared imports."""
    fault, pin, engine = faults[0], member.pin, engine_of(context.matrix, member.name)
    if engine:  # its starts are its server's
        loaded = not engine.serve or bool(context.serving and context.serving.engine is engine)
    else:  # an engine requires more than it loads
        loaded = not any(requirer.on(member.name) for requirer in context.requirers)
    unwanted = (fault.use or fault.holders) and not loaded
    if unwanted or member.origin == "own" or (fault.beside or pin.name) not in context.stack.pins:
        return None
    sure = loaded and not fault.use
    when = f"for {fault.use}" if fault.use else "as it starts" if loaded else "if it is loaded"
    what = listing([fault.what, *(each.what.removeprefix("imports ") for each in faults[1:])], None)
    message, kind = f"{member} {what} {when}", kinds.MISSING_NAME
    remedies: list[Remedy] = []
    if fault.pythons:
        message, kind = f"{message}, which Python {context.target.python} lacks", kinds.PYTHON
        remedies.append(UsePython(fault.working_python))
    if packages := [each.holders[0] for each in faults if each.holders]:
        listed = _is_listing(context, fault)
        kind, sure = kinds.UNDECLARED_IMPORT, sure and listed
        them = "them" if packages[1:] else "it" if not fault.pythons else packages[0]
        message += f", and does not declare {them}"
        message += "" if listed else f"; only if nothing else installs {them}"
        remedies.insert(0, ChangePins(tuple(PinChange(p, None, SpecifierSet()) for p in packages)))
    elif not fault.pythons:
        message += ", which its own files lack"
    if fault.instead and (not fault.pythons or fault.edge == context.target.python):
        remedies.append(ChangePins((PinChange(pin.name, pin.version, Version(fault.instead)),)))
    evidence = [Evidence("measured", f"{each.file} in {pin.name} {pin.version}") for each in faults]
    severity: Severity = "error" if sure else "warning"
    finding = context.finding(kind, severity, [member], message, remedies, evidence)
    return replace(finding, packages=(*finding.packages, *packages))


def _is_absent(context: Context, member: Member, fault: OwnFault, said: list[Finding]) -> bool:
    """Whether all that the input installs is known to bring no holder, and that is news."""
    stack, image, holder = context.stack, context.image, fault.holders[0]
    if any(map(context.find, fault.holders)) or any(holder in each.packages for each in said):
        return False
    if _is_listing(context, fault):
        return True
    if member.pin.is_conda or (stack.image and (not image or image.holds_packages)):
        return False
    alone = all(pin.implied_by or pin is member.pin for pin in stack.pins.values())
    return (alone or stack.complete) and set(member.pin.extras or [""]) <= set(fault.bare)


def _is_listing(context: Context, fault: OwnFault) -> bool:
    """Even a full one often leaves out what environments used to come with."""
    known = import_plan(context.matrix).dependencies.values() if fault.pythons else ()
    return context.stack.complete and not any(d.seeded for d in known if d.package in fault.holders)


def _covers(other: Finding, finding: Finding, faults: list[OwnFault]) -> bool:
    """A rule names the module or the package. One that yields to this finding is dropped later."""
    is_enough = other.severity in ("error", finding.severity)
    if finding.kind.about_python:
        return other.kind.about_python and is_enough
    if other.kind.category != "rule" or (finding.id in other.kind.yields_to and not is_enough):
        return False
    names = (f.holders[0] if f.holders else f.what.split()[1].rpartition(".")[2] for f in faults)
    return not set(re.findall(r"[\w-]+", other.message)).isdisjoint(names)
