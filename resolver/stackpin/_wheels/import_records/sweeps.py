"""Hold what a sweep finds to the engine of the project's own day.

Integration modules keep code for old engines that nothing calls. What the engine lacked even then
is such code, so it says nothing about other releases.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.requirements import name_of, parse
from stackpin._index.client import Index
from stackpin._matrix.missing_names import MissingName
from stackpin._wheels.import_records.releases import requirement_lines
from stackpin._wheels.import_records.version_ranges import Lacking, Lacks
from stackpin._wheels.import_walk import Need
from stackpin._wheels.python_source import source_wheel
from stackpin._wheels.usages.follow import Usage

_CURRENT = timedelta(60)  # a project may lag the newest engine by so long


def contemporaries(
    index: Index, package: str, versions: Iterable[Version], engine: str, lacks: Lacks
) -> dict[Version, list[Version]]:
    """The engines that each release was written for, newest first. Without dates, none."""
    days, own = _days(index, engine, lacks), _days(index, package, versions)
    found: dict[Version, list[Version]] = {}
    for version, day in own.items():
        then = [each for each in reversed(days) if days[each] <= day]
        bounds = _declared(index, package, version, engine)
        then = [each for each in then if any(each in bound for bound in bounds)] or then
        recent = sum(days[each] > day - _CURRENT for each in then)
        found[version] = then[: recent + 1]
    return found


def _days(index: Index, package: str, versions: Iterable[Version]) -> dict[Version, datetime]:
    project = index.project(package)
    files = {v: source_wheel(project.files(v)) for v in versions} if project else {}
    return {
        v: datetime.fromisoformat(f.uploaded[:10]) for v, f in files.items() if f and f.uploaded
    }


def _declared(index: Index, package: str, version: Version, engine: str) -> list[SpecifierSet]:
    """In any extra."""
    lines = [line for line in requirement_lines(index, package, version) if engine in line]
    with suppress(InvalidRequirement):
        return [each.specifier for each in map(parse, lines) if name_of(each) == engine]
    return []


def once_met(
    needs: Sequence[Need], usages: Mapping[Usage, str], engines: Iterable[Lacking]
) -> tuple[list[Need], dict[Usage, str]]:
    """The part that one of the engines meets: the one that meets the most."""

    def met(engine: Lacking) -> tuple[list[Need], dict[Usage, str]]:
        return (
            [need for need in needs if not _fails(need, engine)],
            {usage: file for usage, file in usages.items() if engine.usages.get(usage) is True},
        )

    return max(map(met, engines), key=lambda each: sum(map(len, each)), default=([], {}))


def _fails(need: Need, engine: Lacking) -> bool:
    is_made = not need.after or any(item in engine.fails for item in need.after)
    return is_made and need.item in engine.fails


def only_new(records: Iterable[MissingName], known: Sequence[MissingName]) -> Iterator[MissingName]:
    """Without the releases for which a known record covers the range."""
    for record in records:
        covered = {
            version
            for other in known
            if other.extras in ((), record.extras) and not other.guarded
            if Version(other.first) <= Version(record.first)
            if Version(other.last) >= Version(record.last)
            for version in other.importers
        }
        if left := tuple(each for each in record.importers if each not in covered):
            yield replace(record, importers=left)
