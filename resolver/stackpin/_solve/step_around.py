"""Step around a missing name or a version test in a part that the user is likely to want.

A bound would not do. It could leave no solution where a warning is right, or walk the importer
back to a release that merely lacks the part.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.lock import Lock, PassedOver
from stackpin._core.remedy import ChangePins, PinChange
from stackpin._core.request import Stated
from stackpin._core.requirements import name_of, parse, range_of
from stackpin._core.stack import Pin
from stackpin._matrix.missing_names import MissingName, all_missing_names, missing_names
from stackpin._solve.job import Job

_ROUNDS = 4
_STATUSES = ("supported", "workaround", "unverified", "unsolvable")


def step_around(job: Job, solve: Callable[[Job], Lock]) -> Lock:
    """The lock from `solve`, or one with fewer such warnings that is otherwise no worse."""
    first = lock = solve(job)
    for _ in range(_ROUNDS):
        if (better := next(_improvements(job, lock, solve), None)) is None:
            break
        lock = better
    if lock is first:
        return lock
    return replace(lock, request=first.request, passed_over=_passed_over(first, lock))


def _improvements(job: Job, lock: Lock, solve: Callable[[Job], Lock]) -> Iterator[Lock]:
    if not (_warnings(lock) or _guards(job, lock)):
        return
    job = job.with_request(lock.request)
    yield from _past_names(job, lock, solve)
    yield from _past_guards(job, lock, solve)


def _past_names(job: Job, lock: Lock, solve: Callable[[Job], Lock]) -> Iterator[Lock]:
    wanted = _wanted(job, lock)
    for importer, record in wanted:
        origin = (
            f"the {'import' if record.how == 'import' else 'use'} of {record.subject} by {importer}"
        )
        have = f"{record.dependency} {lock.stack.pins[record.dependency].version}"
        reason = f"{have} {'has other arguments' if record.call else 'lacks it'}"
        for bound in _bounds(job, lock, importer, record):
            constraints = (*job.request.constraints, Stated(parse(bound), origin, reason))
            other = solve(job.with_request(replace(job.request, constraints=constraints)))
            if (
                _STATUSES.index(other.status) <= _STATUSES.index(lock.status)
                and len(_wanted(job, other)) < len(wanted)
                and not (record.idle and _moves_named(job, lock, other, importer))
            ):
                yield other


def _past_guards(job: Job, lock: Lock, solve: Callable[[Job], Lock]) -> Iterator[Lock]:
    """No such test is worth another engine, or another warning."""
    for tester, change in _guards(job, lock):
        bound = parse(f"{change.package}{change.new}")
        stated = Stated(bound, f"the version test of {tester}", f"it stops on {change.old}")
        constraints = (*job.request.constraints, stated)
        other = solve(job.with_request(replace(job.request, constraints=constraints)))
        if (
            _STATUSES.index(other.status) <= _STATUSES.index(lock.status)
            and (other.engine and other.engine.version) == (lock.engine and lock.engine.version)
            and _count(other) < _count(lock)
        ):
            yield other


def _count(lock: Lock) -> int:
    return sum(finding.severity == "warning" for finding in lock.findings)


def _guards(job: Job, lock: Lock) -> list[tuple[str, PinChange]]:
    """The failing tests of the packages that were named, unless an existing lock holds the pair."""
    pins, kept = lock.stack.pins, job.request.kept.versions
    return [
        (finding.packages[1], remedy.changes[0])
        for finding in lock.findings
        if finding.kind is kinds.VERSION_CHECK and finding.severity == "warning"
        if finding.packages[1] in _named(job)
        if not all(kept.get(name) == pins[name].version for name in finding.packages[:2])
        for remedy in finding.remedies[:1]
        if isinstance(remedy, ChangePins) and isinstance(remedy.changes[0].new, SpecifierSet)
    ]


def _warnings(lock: Lock) -> list[Finding]:
    about_imports = (kinds.MISSING_NAME, kinds.CHANGED_SIGNATURE, kinds.MOVED_IMPORT)
    warnings = (f for f in lock.findings if f.kind in about_imports and f.severity == "warning")
    return [finding for finding in warnings if len(finding.packages) > 1]


def _named(job: Job) -> dict[str, set[str]]:
    """With their extras."""
    named: dict[str, set[str]] = {}
    for stated in job.roots(job.request.target):
        named.setdefault(name_of(stated.requirement), set()).update(stated.requirement.extras)
    return named


def _wanted(job: Job, lock: Lock) -> list[tuple[str, MissingName]]:
    """One record for each pair of packages, unless an existing lock holds that pair."""
    pins, named, kept = lock.stack.pins, _named(job), job.request.kept.versions
    found = []
    for importer, dependency, *_ in (finding.packages for finding in _warnings(lock)):
        version = pins[importer].version
        assert version
        held = all(kept.get(name) == pins[name].version for name in (importer, dependency))
        records = [
            record
            for record in missing_names(job.matrix, importer, version)
            if record.dependency == dependency and record.applies(pins)
            if (record.through or not held) and _is_wanted(importer, record, named)
        ]
        found += [(importer, record) for record in records[:1]]
    return found


def _is_wanted(importer: str, record: MissingName, named: dict[str, set[str]]) -> bool:
    if record.use is None:
        return not record.guarded and bool(record.through or record.idle)
    if importer not in named or (record.beside and record.beside not in named):
        return False
    return not record.extras or not named[importer].isdisjoint(record.extras)


def _bounds(job: Job, lock: Lock, importer: str, record: MissingName) -> Iterator[str]:
    """First move the dependency; then the importer, among its releases that have the part."""
    version, named = lock.stack.pins[importer].version, _named(job)
    assert version
    # The next release down may lack another name, which would be no gain.
    avoids = {
        other.avoid
        for other in missing_names(job.matrix, importer, version)
        if other.dependency == record.dependency
        and other.use
        and _is_wanted(importer, other, named)
    }
    yield record.dependency + ",".join(sorted({record.avoid, *avoids}))
    file = all_missing_names(job.matrix, importer)
    pins = {name: Pin(name, pin.version) for name, pin in lock.stack.pins.items()}
    failing = {version for r in file.missing if r.applies(pins) for version in r.importers}
    having = file.uses.get(record.use or "", [])
    if good := [version for version in having if version not in failing]:
        yield f"{importer}>={good[0]},<={good[-1]},{range_of({v: v in good for v in having})}"


def _moves_named(job: Job, old: Lock, new: Lock, importer: str) -> bool:
    """What nothing is known to load is not worth an older release of what the user asked for."""
    named, before, after = _named(job), old.stack.pins, new.stack.pins
    return importer not in named and any(before.get(name) != after.get(name) for name in named)


def _passed_over(first: Lock, lock: Lock) -> tuple[PassedOver, ...]:
    """The bound hides the engine's newer releases from the search, so they are added here."""
    if not (first.engine and lock.engine and lock.engine.version < first.engine.version):
        return lock.passed_over
    name, newest = first.engine.name, Version(first.engine.version.public)
    cause = next((f for f in _warnings(first) if name in f.packages), _warnings(first)[0])
    hidden = PassedOver(name, newest, newest, cause.message, cause.packages)
    return tuple(dict.fromkeys((*first.passed_over, hidden, *lock.passed_over)))
