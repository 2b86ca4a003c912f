"""Write down the releases that cannot import themselves: see _matrix/own_faults.py."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import filterfalse
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.distribution import File, Metadata
from stackpin._core.requirements import name_of
from stackpin._index.client import Index
from stackpin._index.errors import UnreadableMetadata
from stackpin._matrix.conditions import specifier
from stackpin._matrix.engines import providers, runtime_extras
from stackpin._matrix.importers import Importer, import_plan
from stackpin._matrix.own_faults import STDLIB, OwnFault, Stdlib, own_faults_path
from stackpin._matrix.store import Matrix, bundled_root, read
from stackpin._wheels.engine_source import declared_requirements
from stackpin._wheels.import_records.own_source import Found, OwnSource
from stackpin._wheels.import_records.releases import read_releases
from stackpin._wheels.import_walk import Walk
from stackpin._wheels.measure import Report
from stackpin._wheels.modules import Modules
from stackpin._wheels.plan import allowed_pythons
from stackpin._wheels.python_source import source_wheel
from stackpin._wheels.records import write_records
from stackpin._wheels.sdist import Sdist, source_archive
from stackpin._wheels.stored_modules import ModuleStore, WheelModules
from stackpin._wheels.usages.lookup import cached_readers
from stackpin._wheels.usages.sweep import is_sweep

_FEW = 5  # an extra with more requirements is taken to bring anything


class _Want(NamedTuple):
    name: str
    versions: str
    extras: tuple[str, ...]


class _Release(NamedTuple):
    found: list[Found]
    foreign: dict[str, str]  # the top-level modules of others that it starts with, and a file each
    file: File
    modules: set[str]  # of an sdist, whose build may make more
    library: tuple[
        str, ...
    ] = ()  # the files that need no server's extras, as any import loads them


def write_own_faults(store: ModuleStore, matrix: Matrix, package: str, report: Report) -> None:
    plan, index = import_plan(matrix), store.index
    importer = plan.importers[package]
    source = OwnSource(
        read((matrix.paths(STDLIB) or [bundled_root() / STDLIB])[-1], Stdlib),
        cached_readers(index.cache_dir),
    )
    each = partial(_read, package, importer, source)
    releases = read_releases(store, package, f">={importer.oldest}", each, report, sdists=True)
    # Only known packages count: a name guessed from an import may be anyone's.
    held = {top: (d.package,) for top, d in plan.dependencies.items() if not d.seeded}
    holders = held | providers(matrix) | plan.holders
    written = {module for release in releases.values() for module in release.modules}
    records: dict[OwnFault, list[Version]] = {}
    for version, release in releases.items():
        for fault in _most_telling([*_faults(release, importer, holders, written)]):
            is_server = fault.file not in release.library
            runtime = runtime_extras(matrix, package, version) if is_server else ()
            if kept := _unless_brought(index, package, release.file, runtime, fault):
                records.setdefault(kept, []).append(version)
    rows = [_record(fault, versions, records, releases) for fault, versions in records.items()]
    path = matrix.roots[-1] / own_faults_path(package)
    if rows:
        write_records(path, {}, faults=rows)
    else:
        path.unlink(missing_ok=True)
    matrix.damaged.discard(path)


def _read(package: str, importer: Importer, source: OwnSource, modules: Modules) -> _Release:
    assert isinstance(modules.source, WheelModules | Sdist)
    file = modules.source.file
    is_sdist = isinstance(modules.source, Sdist)
    release = _Release([], {}, file, set(modules.files) if is_sdist else set())
    pythons = allowed_pythons(source.pythons, file.requires_python)
    at_start: set[str] = set()
    for use in (None, *filterfalse(is_sweep, importer.uses)) if pythons else ():
        starts = [start.partition(":")[0] for start in (use.starts if use else ())]
        if use and modules.files.keys().isdisjoint(starts):
            continue
        walk = Walk({package: modules}, {package: importer.assume + (use.assume if use else ())})
        needs = walk.start(start.partition(".")[0] for start in importer.starts)
        release = release._replace(library=release.library or tuple(need.file for need in needs))
        for need in (*needs, *walk.start((*importer.starts, *starts))):
            doubtful = use or need.guard or need.after or need.item.top in modules.folders
            if not (doubtful or walk.is_avoided(need)):
                release.foreign.setdefault(need.item.top, need.file)
        new = [module for module in walk.visited if module not in at_start]
        at_start.update(() if use else new)
        for fault, module in source.faults(walk, new, pythons[0]):
            if not fault.pythons or any(specifier(fault.pythons).filter(pythons)):
                part = replace(fault, use=use.name, beside=use.beside) if use else fault
                release.found.append(Found(part, module))
    return release


def _faults(
    release: _Release, importer: Importer, holders: dict[str, tuple[str, ...]], written: set[str]
) -> Iterator[OwnFault]:
    for fault, module in release.found:
        fault = replace(fault, use=fault.use or importer.feature)
        if module and fault.pythons.startswith(">"):  # a package may bring the module back
            yield from [replace(fault, holders=holders[module])] if module in holders else ()
        elif fault.pythons or not release.modules or module in written:
            yield fault
    for top, file in release.foreign.items() if not importer.feature else ():
        if top in holders and top not in " ".join(importer.assume):  # which takes it for granted
            yield OwnFault(f"imports {top}", file, holders=holders[top])


def _most_telling(faults: list[OwnFault]) -> Iterator[OwnFault]:
    """Leave out each fault that happens only where another one does."""
    kept: list[OwnFault] = []

    def breadth(fault: OwnFault) -> int:
        return sum(f"3.{minor}" in specifier(fault.pythons) for minor in range(100))

    for fault in sorted(faults, key=lambda f: (bool(f.use), bool(f.holders), -breadth(f))):
        if not any(
            other.use in (None, fault.use)
            and other.holders in ((), fault.holders)
            and other.pythons[:1] in ("", fault.pythons[:1])
            and breadth(other) >= breadth(fault)
            for other in kept
        ):
            kept.append(fault)
            yield fault


def _record(
    fault: OwnFault,
    versions: list[Version],
    every: dict[OwnFault, list[Version]],
    releases: dict[Version, _Release],
) -> OwnFault:
    alike = (f for f in every if f.use in (None, fault.use) and not f.holders)
    python = fault.edge if fault.pythons else None
    bad = {version for other in alike if other.is_on(python) for version in every[other]}
    good = [
        version
        for version, release in releases.items()
        if not (fault.holders or version in bad)
        if not python or allowed_pythons([python], release.file.requires_python)
    ]
    instead = next((v for v in good if v > versions[-1]), good[-1] if good else None)
    return replace(fault, importers=tuple(map(str, versions)), instead=instead and str(instead))


def _unless_brought(
    index: Index, package: str, file: File, runtime: tuple[str, ...], fault: OwnFault
) -> OwnFault | None:
    if not fault.holders:
        return fault
    if (metadata := _metadata(index, file)) is None:
        return None
    base = _wants(package, metadata.requires, runtime)
    is_dynamic = not base and not file.filename.endswith(".whl")  # its build adds them
    if is_dynamic or _brings(index, base, fault.holders):
        return None
    choices = {e: _wants(package, metadata.requires, (*runtime, e)) for e in ("", *metadata.extras)}
    few = (extra for extra, wants in choices.items() if len(wants - base) <= _FEW)
    bare = (extra for extra in few if _brings(index, choices[extra], fault.holders) is False)
    return replace(fault, bare=tuple(sorted(map(canonicalize_name, bare))))


def _brings(index: Index, wants: frozenset[_Want], holders: tuple[str, ...]) -> bool | None:
    """Whether the newest releases in range lead to a holder. None if what is unreadable may."""
    seen: set[_Want] = set()
    while new := wants - seen:
        if any(want.name in holders for want in new):
            return True
        seen |= new
        wants = wants.union(*(_wants_of_newest(index, want) or () for want in new))
    return None if any(_wants_of_newest(index, want) is None for want in seen) else False


@cache
def _wants(package: str, lines: tuple[str, ...], extras: tuple[str, ...]) -> frozenset[_Want]:
    return frozenset(
        _Want(name_of(each), str(each.specifier), tuple(sorted(each.extras)))
        for each in declared_requirements(package, lines, extras)
        if name_of(each) != package
    )


@cache
def _wants_of_newest(index: Index, want: _Want) -> frozenset[_Want] | None:
    project = index.project(want.name)
    version = max(
        specifier(want.versions).filter(project.versions if project else ()), default=None
    )
    files = project.files(version) if project and version else ()
    file = source_wheel(files) or source_archive(files) or next(iter(files), None)
    metadata = _metadata(index, file) if file else None
    return _wants(want.name, metadata.requires, want.extras) if metadata else None


def _metadata(index: Index, file: File) -> Metadata | None:
    with suppress(UnreadableMetadata):
        return index.metadata(file)
    return None
