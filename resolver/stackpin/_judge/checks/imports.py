"""Does a package use what another one lacks?"""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from stackpin._core.finding import Evidence, Finding
from stackpin._core.remedy import ChangePins, PinChange, Remedy, advice
from stackpin._core.requirements import parse
from stackpin._core.stack import AddedRequirement
from stackpin._core.target import Target
from stackpin._judge.checks.drift import drop_known
from stackpin._judge.checks.libraries import declared_within, is_moved
from stackpin._judge.context import Context
from stackpin._judge.identify import Member
from stackpin._judge.shared import alone
from stackpin._matrix.conditions import specifier
from stackpin._matrix.engines import engine_of
from stackpin._matrix.missing_names import MissingName, importers, missing_names
from stackpin._matrix.store import Matrix

_SAME_SOURCE = re.compile(r"cu\d+|cpu")  # local versions that differ only in what is compiled
_LAZY_ANNOTATIONS = Version("3.14")  # PEP 649


def check_imports(context: Context) -> list[Finding]:
    """`check_engines` does this for the engines."""
    found: list[Finding] = []
    for name in sorted(importers(context.matrix) & context.stack.pins.keys()):
        pin = context.stack.pins[name]
        if pin.version and not engine_of(context.matrix, name):
            found += name_findings(context, context.member(pin), pin.version)
    return drop_known(context, found, any_use=False)


def name_requirements(
    target: Target, name: str, version: Version, matrix: Matrix
) -> Iterator[AddedRequirement]:
    """One requirement for each bound, worded for the first range that the bound avoids."""
    known = missing_names(matrix, name, version)
    records = [record for record in known if record.is_unconditional or record.undeclared]
    absent = {record.dependency for record in records if record.undeclared}
    context = Context(target, alone(name, version, matrix), matrix)
    for text, record in {r.dependency + r.avoid: r for r in reversed(records)}.items():
        yield AddedRequirement(
            parse(text),
            record.kind,
            f"{name} {version} {record.what}, which {record.fault(_span(record))}",
            installs=record.dependency in absent,
            evidence=(_evidence(record),),
            fatal=_runs(context, record),
        )


def name_findings(context: Context, member: Member, version: Version) -> Iterator[Finding]:
    """At most one for each dependency, and none for a custom build, whose source may differ."""
    if member.origin == "own":
        return
    by_dependency: dict[str, list[MissingName]] = {}
    for record in missing_names(context.matrix, member.name, version):
        if record.applies(context.stack.pins) and not _is_unwanted(context, member, record):
            by_dependency.setdefault(record.dependency, []).append(record)
        elif record.undeclared and _is_absent(context, record):
            yield _absent_finding(context, member, record)
    for name, records in by_dependency.items():
        other = context.member(context.stack.pins[name])
        if not is_moved(context, member, other):
            record = _most_telling(context, member, other, records)
            if not context.stack.pins.keys().isdisjoint(record.without):
                continue
            found = [_finding(context, member, other, record)]
            # Rules were written for the common ones, and say when they matter.
            yield from found if record.how == "import" else drop_known(context, found)


def _is_absent(context: Context, record: MissingName) -> bool:
    pins = context.stack.pins
    return record.dependency not in pins and record.is_reached(pins)


def _absent_finding(context: Context, member: Member, record: MissingName) -> Finding:
    """Only a whole lock shows that nothing else installs it."""
    message = (
        f"{member} {record.what} {_when(record)}, and nothing lists {record.dependency}, "
        "whose older releases have it"
    )
    change = PinChange.into(record.dependency, None, specifier(record.avoid))
    sure = context.stack.complete and _is_loaded(context, member, record)
    remedies, evidence = [ChangePins((change,))], [_evidence(record)]
    return context.finding(
        record.kind, "error" if sure else "warning", [member], message, remedies, evidence
    )


def _most_telling(
    context: Context, member: Member, other: Member, records: list[MissingName]
) -> MissingName:
    """The gravest. For a release that was not read, the range nearest to it."""
    if read := [record for record in records if _was_read(other, record)]:
        return min(read, key=lambda r: (not _is_loaded(context, member, r), r.guarded, bool(r.use)))
    assert other.version
    have = Version(other.version.public)
    return next((r for r in records if have <= Version(r.last)), records[-1])


def _finding(context: Context, member: Member, other: Member, record: MissingName) -> Finding:
    read = _was_read(other, record)
    fault = record.fault(other if read else _span(record))
    message = f"{member} {record.what} {_when(record)}, which {fault}"
    if not read:
        message += f"; {other} may do the same" if record.call else f", and {other} may lack too"
    if record.guarded:
        message += "; older releases have it"
    good = declared_within(context, member, record.dependency, specifier(record.avoid))
    change = PinChange.into(record.dependency, other.version, good)
    single_releases = record.avoid.count(",") > 1  # too long a list to print
    text = f"Install a release outside {_span(record)}." if single_releases else ""
    remedies: Sequence[Remedy] = [ChangePins((change,), text=text)]
    if other.origin == "own":  # the rest of its image is built against it
        remedies = advice(f"Use a release of {member.name} that is made for {other}.")
    return context.finding(
        record.kind,
        "error" if read and _is_loaded(context, member, record) else "warning",
        [member, other],
        message,
        remedies,
        [_evidence(record)],
    )


def _was_read(other: Member, record: MissingName) -> bool:
    have = other.version
    if have is None or (have.local and not _SAME_SOURCE.fullmatch(have.local)):
        return False
    if have.is_prerelease:
        return have.public == record.first == record.last
    return Version(record.first) <= Version(have.public) <= Version(record.last)


def _is_loaded(context: Context, member: Member, record: MissingName) -> bool:
    """Whether the import is certain to be made, and to end the program."""
    if record.use or record.guarded or record.idle or not _runs(context, record):
        return False
    is_engine = engine_of(context.matrix, member.name)
    return bool(record.through or is_engine) or not _is_brought_along(context, member)


def _is_unwanted(context: Context, member: Member, record: MissingName) -> bool:
    """Whether it is in a part that nothing suggests a use for, as with the ray that vllm needs."""
    optional = record.use or record.guarded
    asked = not member.pin.extras.isdisjoint(record.extras)
    return bool(optional) and not asked and _is_brought_along(context, member)


def _is_brought_along(context: Context, member: Member) -> bool:
    """An engine requires more than it loads."""
    return any(requirer.on(member.name) for requirer in context.requirers)


def _runs(context: Context, record: MissingName) -> bool:
    python = context.target.python
    if record.how == "annotation" and python and Version(python) >= _LAZY_ANNOTATIONS:
        return False
    return not record.feature or any(record.feature in context.features(g).on for g in context.gpus)


def _when(record: MissingName) -> str:
    if record.through:
        return f"when {' '.join(record.through[0])} loads it"
    if part := record.use or record.feature:
        return f"for {part}"
    return "if it is loaded" if record.idle else "as it starts"


def _span(record: MissingName) -> str:
    versions = dict.fromkeys((record.first, record.last))
    return f"{record.dependency} {' to '.join(versions)}"


def _evidence(record: MissingName) -> Evidence:
    return Evidence("measured", f"{record.file}, against the wheels of {_span(record)}")
