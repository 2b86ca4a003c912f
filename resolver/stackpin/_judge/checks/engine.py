"""What does an engine's own source say of the stack: its GPU guard, its imports and its flags?"""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding
from stackpin._core.remedy import (
    ChangePins,
    PinChange,
    RespellFlag,
    advice,
)
from stackpin._core.requirements import parse
from stackpin._core.stack import AddedRequirement
from stackpin._core.target import Target
from stackpin._core.text import listing
from stackpin._judge.checks import drift, image_age, imports
from stackpin._judge.context import Context
from stackpin._judge.flags import is_set, settings, spellings_for
from stackpin._judge.identify import Member
from stackpin._judge.shared import alone, from_pins
from stackpin._matrix.commands import command_reading
from stackpin._matrix.engines import Engine, engine_of, providers
from stackpin._matrix.sources import SourceFacts, find_source, nearest_source
from stackpin._matrix.store import Matrix


def check_engines(context: Context) -> list[Finding]:
    found = list(_misspelt_flags(context))
    drifted: list[Finding] = []
    for engine, member, version in _engines_in(context):
        found += _guard(context, member, version)
        if engine.serve and not (context.serving and context.serving.engine is engine):
            continue  # it is only a library here, so its server does not start
        if source := find_source(context.matrix, member.name, version):
            found += _undeclared(context, member, source)
        found += drift.unlisted_findings(context, member)
        found += image_age.held_findings(context, member)
        drifted += imports.name_findings(context, member, version)
        drifted += drift.cap_findings(context, member)
    return found + drift.drop_known(context, drifted)


def check_guards(context: Context) -> Iterator[Finding]:
    for _, member, version in _engines_in(context):
        yield from _guard(context, member, version)


def guard_findings(
    target: Target, name: str, version: Version, matrix: Matrix
) -> tuple[Finding, ...]:
    return matrix.once(_guard_findings, replace(target, driver=None), name, version)


def _guard_findings(
    matrix: Matrix, target: Target, name: str, version: Version
) -> tuple[Finding, ...]:
    return tuple(check_guards(Context(target, alone(name, version, matrix), matrix)))


def source_requirements(
    target: Target, name: str, version: Version, matrix: Matrix
) -> list[AddedRequirement]:
    """The requirements that keep a stack clear of the findings about a release's source."""
    if engine_of(matrix, name) is None:
        return [*imports.name_requirements(target, name, version, matrix)]
    context = Context(target, alone(name, version, matrix), matrix)
    return [
        *_undeclared_requirements(name, version, matrix),
        *imports.name_requirements(target, name, version, matrix),
        *drift.cap_requirements(context, context.member(context.stack.pins[name])),
    ]


@from_pins
def _engines_in(context: Context) -> list[tuple[Engine, Member, Version]]:
    return [
        (engine, context.member(pin), pin.version)
        for pin in context.stack.pins.values()
        if pin.version and (engine := engine_of(context.matrix, pin.name))
    ]


def _undeclared_requirements(
    name: str, version: Version, matrix: Matrix
) -> Iterator[AddedRequirement]:
    source = find_source(matrix, name, version)
    if source is None:
        return
    for module, path in source.undeclared.items():
        for package in providers(matrix).get(module, ())[:1]:
            reason = f"{name} {version} imports {module} without declaring it"
            evidence = (_evidence(source, path),)
            yield AddedRequirement(
                parse(package), kinds.UNDECLARED_IMPORT, reason, True, evidence=evidence
            )


def _guard(context: Context, member: Member, version: Version) -> Iterator[Finding]:
    source = nearest_source(context.matrix, member.name, version)
    guard = source and source.guard
    refused = [gpu for gpu in context.target.gpus if guard and gpu.sm < guard.sm]
    if not (source and guard and refused):
        return
    message = f'{member} refuses {listing(gpu.label for gpu in refused)}: "{guard.message}"'
    flags = " ".join(f"--gpu sm_{gpu.sm}" for gpu in refused)
    fix = (
        f"Use a GPU of sm_{guard.sm} or later, or the older release that "
        f"`stackpin resolve {flags} --engine {member.name}` finds."
    )
    evidence = _evidence(source, guard.file)
    if Version(version.public) != Version(source.version):
        evidence = Evidence("inferred", evidence.source)
    yield context.finding(kinds.ENGINE_GUARD, "error", [member], message, advice(fix), [evidence])


def _undeclared(context: Context, member: Member, source: SourceFacts) -> Iterator[Finding]:
    if not context.stack.complete or member.pin.implied_by:
        return
    for module, path in source.undeclared.items():
        packages = providers(context.matrix).get(module, ())
        if packages and not any(map(context.find, packages)):
            yield Finding(
                kinds.UNDECLARED_IMPORT,
                "error",
                (member.name, packages[0]),
                f"{member} imports {module} as its server starts, and does not declare it",
                (ChangePins((PinChange(packages[0], None, SpecifierSet()),)),),
                (_evidence(source, path),),
                member.pin.location,
            )


def _misspelt_flags(context: Context) -> Iterator[Finding]:
    """Find the switches that are set in another release's spelling."""
    serving, given = context.serving, settings(context.stack.launch)
    if not given or not serving:
        return
    engine, version = serving
    source = find_source(context.matrix, engine.package, version)
    if source is None:
        return
    for switch in engine.switches:
        used = [text for text in switch.spellings if is_set(text, given)]
        taken = spellings_for(engine, switch, version, context.matrix)
        if used and taken and set(used).isdisjoint(taken):
            member = context.member(context.stack.pins[engine.package])
            naming = command_reading(context.matrix, engine).backend
            is_checked = naming and naming.exits_on(used[0], taken, version)
            exits = is_checked or used[0].startswith("-")
            effect = "exits on it" if exits else "runs as if it were not set"
            message = f"{member} does not take {used[0]}, and {effect}"
            remedy = RespellFlag(add=(taken[0],), drop=(used[0],))
            evidence = [Evidence("measured", source.filename)]
            yield context.finding(
                kinds.LAUNCH_FLAG,
                "error" if is_checked else "warning",
                [member],
                message,
                [remedy],
                evidence,
            )


def _evidence(source: SourceFacts, path: str) -> Evidence:
    return Evidence("measured", f"{path} in {source.filename}")
