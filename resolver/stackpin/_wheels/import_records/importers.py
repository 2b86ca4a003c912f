"""What each release of a package asks of others, at start-up and in each of its parts."""

from collections.abc import Mapping
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from packaging.version import Version

from stackpin._matrix.conditions import specifier
from stackpin._matrix.importers import Importer, Use
from stackpin._wheels.import_records.releases import read_releases
from stackpin._wheels.import_walk import Need, is_patched
from stackpin._wheels.measure import Report
from stackpin._wheels.modules import Modules
from stackpin._wheels.stored_modules import ModuleStore
from stackpin._wheels.usages.follow import Follower, Usage
from stackpin._wheels.usages.lookup import Readers, Release, cached_readers
from stackpin._wheels.usages.sweep import Sweeper, is_sweep


class Imports(NamedTuple):
    needs: dict[Use | None, list[Need]]  # None: at start-up. A part that it lacks is left out.
    usages: dict[Use | None, dict[Usage, str]]  # each with its file
    patches: set[str]

    def without(self, patches: set[str]) -> "Imports":
        needs = {
            use: [need for need in needs if not is_patched(need.item, patches)]
            for use, needs in self.needs.items()
        }
        usages = {use: _unpatched(each, patches) for use, each in self.usages.items()}
        return self._replace(needs=needs, usages=usages)


def _unpatched(usages: dict[Usage, str], patches: set[str]) -> dict[Usage, str]:
    """The package may probe for any part of a name, or set it."""
    return {
        usage: file
        for usage, file in usages.items()
        if patches.isdisjoint(usage.reference.partition(":")[2].split(".")[-1:])
    }


def read_importer(
    store: ModuleStore, package: str, importer: Importer, report: Report
) -> dict[Version, Imports]:
    readers = cached_readers(folder := store.index.cache_dir)
    sweepers = {
        use: Sweeper(readers, folder, importer.assume + use.assume)
        for use in filter(is_sweep, importer.uses)
    }
    read = partial(_imports, package, importer, readers, sweepers, [])
    releases = read_releases(store, package, f">={importer.oldest}", read, report, sdists=True)
    for version, imports in releases.items():
        for use in (use for use in importer.uses if version not in specifier(use.versions)):
            imports.needs.pop(use, None)
            imports.usages.pop(use, None)
    return releases


def _imports(
    package: str,
    importer: Importer,
    readers: Readers,
    sweepers: Mapping[Use, Sweeper],
    likely: list[str],
    modules: Modules,
) -> Imports:
    """`likely` holds the modules of the last release: one fetch of them saves many small ones."""
    modules.load([*likely])
    release = Release(modules, readers)
    visited: set[str] = set()
    found = Imports({}, {}, set())
    at_start: set[Need | Usage] = set()
    for use in (None, *filterfalse(is_sweep, importer.uses)):
        if use and not any(start.partition(":")[0] in modules.files for start in use.starts):
            continue
        follower = Follower(package, release, importer.assume + (use.assume if use else ()))
        follower.start(importer.starts + (use.starts if use else ()))
        walk, needs = follower.walk, follower.needs
        patches = set().union(*walk.patches.values())
        usages = _unpatched(follower.usages, patches)
        found.needs[use] = [n for n in needs if n not in at_start and not walk.is_avoided(n)]
        found.usages[use] = {u: file for u, file in usages.items() if u not in at_start}
        at_start.update(() if use else (*needs, *usages))
        found.patches.update(patches)
        visited.update(walk.visited)
    for use, sweeper in sweepers.items():
        if starts := sweeper.starts(modules, use):
            follower = Follower(package, sweeper.release(modules), importer.assume + use.assume)
            follower.start(starts)
            found.needs[use], found.usages[use] = _of_engine(follower, use)
            visited.update(follower.walk.visited)
    likely[:] = visited
    return found


def _of_engine(follower: Follower, use: Use) -> tuple[list[Need], dict[Usage, str]]:
    """What a sweep found to be asked, under no guard, of the package that the part is beside.

    The file of a usage has its function after a colon.
    """
    walk = follower.walk
    needs = [n for n in follower.needs if n.item.top == use.beside and not n.guard]
    patches = set().union(*walk.patches.values())
    usages = {
        usage._replace(swept=True): f"{file}:{follower.within.get(usage, '')}"
        for usage, file in _unpatched(follower.usages, patches).items()
        if usage.top == use.beside
    }
    return [need for need in needs if not walk.is_avoided(need)], usages
