"""Read the bounds that the packages of libraries.toml declare, and those that they test.
Read the days and Pythons of those under `dated`.

python scripts/read_libraries.py [PACKAGE ...]
"""

import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from itertools import groupby

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stackpin._core.distribution import File
from stackpin._core.errors import OperationalError
from stackpin._index.client import Index, open_index
from stackpin._index.errors import UnreadableMetadata
from stackpin._matrix.dated import DatedRelease, dated_path
from stackpin._matrix.libraries import LibraryBound, library_path
from stackpin._matrix.requires import required_name
from stackpin._matrix.store import bundled_root, read
from stackpin._wheels.members import Members, SourceCache
from stackpin._wheels.python_source import source_wheel
from stackpin._wheels.records import write_records
from stackpin._wheels.sdist import source_archive


class Check(Struct, forbid_unknown_fields=True):
    file: str | list[str]
    pattern: str
    requires: list[str] = field(default_factory=lambda: ["{0}"])
    within: str = "(?s).*"
    when: str | None = None
    feature: str | None = None
    beside: str | None = None
    without: tuple[str, ...] = ()
    unless: str | None = None


class Spec(Struct, forbid_unknown_fields=True):
    since: str
    soon: int
    precautions: list[str]
    packages: list[str]
    bounded: list[str]
    dated: list[str]
    checks: dict[str, list[Check]]


def files_of(index: Index, name: str, since: str) -> Iterator[tuple[str, File]]:
    """Yanked releases too, which an exact pin still installs."""
    if (project := index.project(name)) is None:
        raise OperationalError(f"the index has no {name}")
    for version in sorted(each for each in project.versions if not each.is_prerelease):
        files = project.files(version)
        file = source_wheel(files) or source_archive(files)
        if file and (file.uploaded or "9") >= since:
            yield str(version), file


def spelled(line: str) -> str | None:
    """One spelling for each bound, without its extras. None if it bounds nothing."""
    found = Requirement(line)
    marker = f"; {found.marker}" if found.marker else ""
    return f"{canonicalize_name(found.name)}{found.specifier}{marker}" if found.specifier else None


def declared(sources: SourceCache, spec: Spec, file: File) -> Iterator[LibraryBound]:
    for line in sources.index.metadata(file).requires:
        is_kept = required_name(line) in (*spec.packages, *spec.bounded) and "extra" not in line
        if is_kept and (text := spelled(line)):
            yield LibraryBound(text, "", "")


def tested(sources: SourceCache, checks: list[Check], file: File) -> Iterator[LibraryBound]:
    members = Members(sources, file)
    for check in checks:
        paths = members.matching([check.file] if isinstance(check.file, str) else check.file)
        part = re.search(check.within, "".join(map(members.text, paths)))
        gates = (check.feature, check.beside, check.without, check.unless)
        for match in re.finditer(check.pattern, part[0] if part else ""):
            groups = match.groups()
            after = int(groups[-1]) + 1 if groups[-1].isdigit() else None
            lines = (template.format(*groups, next=after) for template in check.requires)
            for text in filter(None, map(spelled, lines)):
                yield LibraryBound(text, "", "", paths[0], check.when, None, *gates)


def bounds_of(sources: SourceCache, spec: Spec, name: str, file: File) -> set[LibraryBound] | None:
    try:
        found = set(declared(sources, spec, file) if name in spec.packages else ())
    except UnreadableMetadata:
        return None
    if name in spec.checks and file.filename.endswith(".whl"):
        checked = set(tested(sources, spec.checks[name], file))
        always = (each for each in checked if not (each.when or each.beside or each.without))
        found = checked | found - {LibraryBound(each.requires, "", "") for each in always}
    return found


def limits(bounds: set[LibraryBound]) -> set[tuple[str, str]]:
    """Each package with each clause that keeps it from a newer release."""
    always = (b for b in bounds if not (b.when or b.beside or b.without))
    plain = (Requirement(b.requires) for b in always if ";" not in b.requires)
    clauses = ((each.name, clause) for each in plain for clause in each.specifier)
    return {(name, str(c)) for name, c in clauses if c.operator not in (">", ">=")}


def added_soon(
    releases: dict[str, set[LibraryBound]], days: dict[str, date], version: str, spec: Spec
) -> Iterator[LibraryBound]:
    """A project that caps a package by habit says nothing new by moving the cap."""
    seen = limits(releases[version])
    capped = {name for name, clause in seen if not clause.startswith("!=")} | {*spec.precautions}
    for later in list(releases)[list(releases).index(version) + 1 :]:
        if 0 <= (days[later] - days[version]).days <= spec.soon:
            for name, clause in limits(releases[later]) - seen:
                seen.add((name, clause))
                if clause.startswith("!=") or (clause.startswith("<") and name not in capped):
                    yield LibraryBound(name + clause, "", "", added_in=later)


def spans(releases: dict[str, set[LibraryBound]]) -> Iterator[LibraryBound]:
    for bound in sorted(set().union(*releases.values()), key=repr):
        for has_it, run in groupby(releases.items(), lambda pair: bound in pair[1]):  # noqa: B023
            versions = [version for version, _ in run]
            if has_it:
                yield replace(bound, first=versions[0], last=versions[-1])


def write_dated(index: Index, name: str, since: str) -> None:
    releases = [
        DatedRelease(version, file.uploaded[:10], file.requires_python or "")
        for version, file in files_of(index, name, since)
        if file.uploaded and file.yanked is None
    ]
    write_records(bundled_root() / dated_path(name), {}, releases=releases)


def main() -> None:
    spec = read(bundled_root() / "libraries.toml", Spec)
    with open_index() as index, ThreadPoolExecutor(6) as pool:
        sources = SourceCache(index)
        for name in (name for name in spec.dated if name in (sys.argv[1:] or spec.dated)):
            write_dated(index, name, spec.since)
        every = sorted({*spec.packages, *spec.checks})
        for name in (n for n in sys.argv[1:] or every if n in every):
            is_library = name in spec.packages
            files = dict(files_of(index, name, spec.since))
            found = pool.map(partial(bounds_of, sources, spec, name), files.values())
            releases = {v: each for v, each in zip(files, found, strict=True) if each is not None}
            days = {v: date.fromisoformat((files[v].uploaded or "9999-01-01")[:10]) for v in files}
            if is_library:
                releases = {
                    v: {*releases[v], *added_soon(releases, days, v, spec)} for v in releases
                }
            path = bundled_root() / library_path(name)
            write_records(path, {"releases": list(releases)}, bounds=list(spans(releases)))
            print(name, len(releases), flush=True)


if __name__ == "__main__":
    main()
