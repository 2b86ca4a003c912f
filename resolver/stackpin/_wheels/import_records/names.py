"""List the releases that have each module and name of a package."""

import re
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stackpin._core.module_summary import summarize
from stackpin._matrix.importers import Dependency
from stackpin._matrix.name_history import history_path, to_ranges
from stackpin._wheels.import_records.releases import listing, read_dependency
from stackpin._wheels.measure import Report
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.python_source import parents
from stackpin._wheels.records import write_records
from stackpin._wheels.stored_modules import ModuleStore

_NOT_IMPORTED = re.compile(r"\.(tests?|testing|benchmarks?|examples|_?vendor|modular_|convert_)")
_HOUSEKEEPING = re.compile(r"__(?!version__)|_?logger$|_[A-Z_]+_FOR_DOC$|\w+_DOCSTRING$|.$")
_EXISTS = ""


def write_names(
    store: ModuleStore,
    root: Path,
    top: str,
    dependency: Dependency,
    wanted: set[Import],
    report: Report,
) -> None:
    """Only what differs between releases is kept: nothing else can explain an error."""
    read = partial(_spelled, top, dependency, wanted)
    narrowed = replace(dependency, versions=dependency.listed or dependency.versions)
    releases = read_dependency(store, narrowed, read, report)
    held: dict[str, dict[str, list[int]]] = {}
    listed = set(wanted)
    opened: set[str] = set()
    for position, (modules, own, is_open) in enumerate(releases.values()):
        listed |= own
        opened |= is_open
        for module, names in modules.items():
            positions = held.setdefault(module, {})
            for name in (_EXISTS, *names):
                positions.setdefault(name, []).append(position)
    dropped = {
        name
        for module, positions in held.items()
        for name, having in positions.items()
        if having[-1] < positions[_EXISTS][-1] and Import(module, name) in listed
    }
    rows = []
    for module, positions in sorted(held.items()):
        whole = positions[_EXISTS]
        groups: dict[str, list[str]] = {}
        for name, having in sorted(positions.items()):
            moved_here = name in dropped and whole[0] > 0
            if (having != whole or moved_here) and Import(module, name) in listed:
                groups.setdefault(to_ranges(having, len(releases)), []).append(name)
        above = next((held[p][_EXISTS] for p in reversed([*parents(module)]) if p in held), None)
        if groups or whole != above:
            names_by_range = {ranges: " ".join(names) for ranges, names in groups.items()}
            rows.append((module, to_ranges(whole, len(releases)), names_by_range))
    fields: dict[str, object] = {"package": dependency.package, "releases": [*map(str, releases)]}
    fields["read"] = listing(store.index, dependency.package)
    if named := [module for module, _, names in rows if names and module in opened]:
        fields["open"] = named
    write_records(root / history_path(top), fields, modules=rows)


def _spelled(
    top: str, dependency: Dependency, wanted: set[Import], modules: Modules
) -> tuple[dict[str, frozenset[str]], set[Import], set[str]]:
    """Each module's names, those worth listing, and the modules that make others as they run."""
    every = (*modules.files, *modules.compiled)
    held = {name for module in every for name in (*parents(module), module)}
    below: dict[str, set[str]] = {}
    for parent, _, child in (module.rpartition(".") for module in held | modules.folders):
        below.setdefault(parent, set()).add(child)
    held = {m for m in held if m.partition(".")[0] == top and not _NOT_IMPORTED.search(m)}
    unlisted = re.compile(dependency.unlisted or r"\b\B")
    listed = {module for module in held & modules.files.keys() if not unlisted.search(module)}
    read = listed | ({item.module for item in wanted} & held & modules.files.keys())
    modules.load(read)
    found: dict[str, frozenset[str]] = dict.fromkeys(held, frozenset())
    own: set[Import] = set()
    for module in read:
        stubs = [path for path in dependency.stubs.get(module, ()) if path in modules.source.paths]
        typed = {n for stub in modules.source.read_all(stubs, summarize) for n in stub.names}
        found[module] = frozenset([*modules.spelled(module), *typed])
        if module in listed:
            # What a plain module only imports is not there for others to use.
            offered = (
                found[module] if modules.is_package(module) else modules.summary(module).defined
            )
            own.update(Import(module, name) for name in offered if not _HOUSEKEEPING.match(name))
    # `from package import x` loads the module x, whether or not the package's source names it.
    found = {module: names.union(below.get(module, ())) for module, names in found.items()}
    return found, own, {module for module in read if modules.summary(module).open}
