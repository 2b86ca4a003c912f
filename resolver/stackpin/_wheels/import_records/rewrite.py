"""Check the names that packages import against every release of their dependencies.

Each release is cached once it is read, so a run that was stopped goes on from there, and a later
one fetches only new releases.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import filterfalse

from msgspec.structs import replace
from packaging.version import Version

from stackpin._index.client import Index
from stackpin._matrix.engines import engine_of
from stackpin._matrix.importers import Dependency, ImportPlan, Use, import_plan
from stackpin._matrix.missing_names import MissingName, missing_names_path, updated_path
from stackpin._matrix.name_history import name_history
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_records.importers import Imports, read_importer
from stackpin._wheels.import_records.names import write_names
from stackpin._wheels.import_records.own_records import write_own_faults
from stackpin._wheels.import_records.releases import accepted, listing, read_dependency
from stackpin._wheels.import_records.sweeps import contemporaries, once_met, only_new
from stackpin._wheels.import_records.version_ranges import Lacking, Lacks, missing_ranges
from stackpin._wheels.measure import Report
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.records import write_records
from stackpin._wheels.stored_modules import ModuleStore
from stackpin._wheels.usages.follow import Usage
from stackpin._wheels.usages.lookup import Readers, Release, cached_readers
from stackpin._wheels.usages.meet import Unmet, meets
from stackpin._wheels.usages.sweep import is_sweep

Releases = Mapping[Version, Imports]


def lacking(
    dependency: Dependency,
    readers: Readers,
    wanted: set[Import],
    usages: set[Usage],
    modules: Modules,
) -> Lacking:
    def is_sure(lack: Import) -> bool:
        dotted = ".".join(filter(None, lack))
        return not (dependency.doubted and re.match(dependency.doubted, dotted))

    modules.load({item.module for item in wanted})
    fails = {item: lack for item in wanted if (lack := modules.lacks(item)) and is_sure(lack)}
    asked = wanted | {Import(item.module, None) for item in wanted}
    release = Release(modules, readers, dependency.stubs)
    answers = {usage: meets(release, usage) for usage in usages}
    answers = {u: a for u, a in answers.items() if a is True or (a and is_sure(a.lack))}
    if pattern := dependency.as_files:
        fails |= {item: lack for item in wanted if (lack := _unshipped(modules, item, pattern))}
        for usage in (usage for usage in usages if usage.swept and usage.how == "import"):
            if lack := _unshipped(modules, Import(*usage.reference.split(":", 1)), pattern):
                answers[usage] = Unmet(lack, "import")
    if pattern := dependency.in_house:
        fails |= {item: item for item in wanted if _is_in_house(modules, item, pattern)}
        for usage in usages:
            item = Import(*usage.reference.split(":", 1))
            if usage.how == "import" and _is_in_house(modules, item, pattern):
                answers[usage] = Unmet(item, "import")
    return Lacking(fails, {item for item in asked if not modules.spells(item)}, answers)


def _unshipped(modules: Modules, item: Import, pattern: str) -> Import | None:
    match = re.match(pattern, item.module)
    return Import(match[0], None) if match and not modules.holds(match[0]) else None


def _is_in_house(modules: Modules, item: Import, pattern: str) -> bool:
    if item.module not in modules.files:
        return False
    summary = modules.summary(item.module)
    sources = [each.module for each in summary.imports if item.name in each.names]
    only = bool(sources) and all(re.match(pattern, source) for source in sources)
    return only and item.name not in summary.defined


def records_for(
    plan: ImportPlan, name: str, releases: Releases, dependency: Dependency, lacks: Lacks
) -> Iterator[MissingName]:
    importer = plan.importers[name]
    rules = {
        Import(rule.module, each): id
        for id, rule in plan.rules.items()
        if rule.importer == name
        for each in rule.names or (None,)
    }
    for use in (None, *filterfalse(is_sweep, importer.uses)):
        needs = {version: each.needs.get(use, ()) for version, each in releases.items()}
        usages = {version: each.usages.get(use, {}) for version, each in releases.items()}
        ids = {} if use else rules
        for record in missing_ranges(needs, dependency.package, lacks, ids, usages):
            if use:
                without = importer.subclassed_by if record.how == "override" else ()
                yield replace(
                    record, use=use.name, beside=use.beside, extras=use.extras, without=without
                )
            else:
                yield replace(record, feature=importer.feature)


def swept_records(
    index: Index, name: str, uses: Iterable[Use], releases: Releases, engine: str, lacks: Lacks
) -> Iterator[MissingName]:
    for use in (use for use in uses if is_sweep(use) and use.beside == engine):
        having = [version for version, each in releases.items() if use in each.needs]
        met = {
            v: once_met(releases[v].needs[use], releases[v].usages[use], (lacks[e] for e in then))
            for v, then in contemporaries(index, name, having, engine, lacks).items()
        }
        needs, usages = {v: m[0] for v, m in met.items()}, {v: m[1] for v, m in met.items()}
        for record in missing_ranges(needs, engine, lacks, {}, usages):
            file, _, function = record.file.partition(":")
            part = f"{use.name} (if {function} runs)" if function else use.name
            yield replace(record, file=file, use=part, beside=use.beside, extras=use.extras)


def read_importers(
    store: ModuleStore, plan: ImportPlan, names: Collection[str], report: Report
) -> dict[str, Releases]:
    @cache
    def read(name: str) -> Releases:
        return read_importer(store, name, plan.importers[name], report)

    def unpatched(name: str) -> Releases:
        if (patcher := plan.importers[name].patched_by) is None:
            return read(name)
        patchers = [
            (accepted(store.index, patcher, version, name), each.patches)
            for version, each in read(patcher).items()
        ]
        return {
            version: each.without(set().union(*(p for span, p in patchers if version in span)))
            for version, each in read(name).items()
        }

    return {name: unpatched(name) for name in names}


def rewrite(
    store: ModuleStore,
    matrix: Matrix,
    names: Collection[str],
    tops: Collection[str],
    report: Report,
) -> None:
    """Write the records of the importers `names`, and the lists of names of the modules `tops`."""
    plan = import_plan(matrix)
    imports = read_importers(store, plan, names, report)
    asked = {name: _asked(releases) for name, releases in imports.items()}
    every = {item for items in asked.values() for item in items}
    used = {name: _used(releases) for name, releases in imports.items()}
    reached = {n: {i.top for i in asked[n]} | {u.top for u in used[n]} for n in imports}
    readers = cached_readers(store.index.cache_dir)
    records: dict[str, list[MissingName]] = {name: [] for name in imports}
    read = {name: {name, plan.importers[name].patched_by or name} for name in imports}
    for top, dependency in plan.dependencies.items():
        held = [
            name
            for name in imports
            if dependency.against == "all"
            or (dependency.against == "projects" and engine_of(matrix, name) is None)
            if top in reached[name]
        ]
        if not held:
            continue
        check = partial(
            lacking,
            dependency,
            readers,
            {item for item in every if item.top == top},
            {usage for name in held for usage in used[name] if usage.top == top},
        )
        lacks = read_dependency(store, dependency, check, report)
        for name in held:
            read[name].add(dependency.package)
            found = list(records_for(plan, name, imports[name], dependency, lacks))
            parts, engine = plan.importers[name].uses, dependency.package
            swept = swept_records(store.index, name, parts, imports[name], engine, lacks)
            found += list(only_new(swept, found))
            # What an engine goes on without is its own affair.
            copes = engine_of(matrix, name) or plan.importers[name].spans_releases
            records[name] += (r for r in found if not (r.guarded and copes))
    for name, releases in imports.items():
        uses = {
            use.name: [str(v) for v, each in releases.items() if use.name in _parts(each)]
            for use in plan.importers[name].uses
        }
        listed = {package: listing(store.index, package) for package in sorted(read[name])}
        fields: dict[str, object] = {"read": listed} | ({"uses": uses} if uses else {})
        path = updated_path(name) if matrix.roots[1:] else missing_names_path(name)
        write_records(matrix.roots[-1] / path, fields, missing=records[name])
        matrix.damaged.discard(matrix.roots[-1] / path)
        write_own_faults(store, matrix, name, report)
    for top in tops:
        wanted = {item for item in every if item.top == top}
        if plan.importers.keys() - names and (history := name_history(matrix, top)):
            wanted.update(Import(*each) for each in history.listed())  # for the other importers
        write_names(store, matrix.roots[-1], top, plan.dependencies[top], wanted, report)
    matrix.forget()


def _parts(imports: Imports) -> set[str]:
    return {use.name for use in imports.needs if use}


def _asked(releases: Releases) -> set[Import]:
    return {
        item
        for each in releases.values()
        for needs in each.needs.values()
        for need in needs
        for item in (need.item, *need.after)
    }


def _used(releases: Releases) -> set[Usage]:
    return {usage for each in releases.values() for used in each.usages.values() for usage in used}
