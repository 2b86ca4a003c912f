"""The modules of each release of a package."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.errors import OperationalError
from stackpin._core.requirements import name_of
from stackpin._index.client import Index
from stackpin._index.errors import UnreadableMetadata
from stackpin._matrix.importers import Dependency
from stackpin._matrix.missing_names import Listing
from stackpin._wheels.engine_source import declared_requirements
from stackpin._wheels.measure import Report
from stackpin._wheels.modules import Modules
from stackpin._wheels.python_source import source_wheel
from stackpin._wheels.sdist import Sdist, source_archive
from stackpin._wheels.stored_modules import ModuleStore

T = TypeVar("T")


def listing(index: Index, package: str) -> Listing:
    project = index.project(package)
    finals = (
        [version for version in project.versions if not version.is_prerelease] if project else []
    )
    return Listing(str(max(finals, default=0)), len(finals))


def requirement_lines(index: Index, package: str, version: Version) -> Sequence[str]:
    """Empty if its metadata cannot be read."""
    project = index.project(package)
    file = source_wheel(project.files(version)) if project else None
    with suppress(UnreadableMetadata):
        return index.metadata(file).requires if file else ()
    return ()


def accepted(index: Index, package: str, version: Version, other: str) -> SpecifierSet:
    """The releases of `other` that one release can be installed with. In doubt, all."""
    lines = requirement_lines(index, package, version)
    with suppress(UnreadableMetadata):
        for each in declared_requirements(package, lines, ()):
            if name_of(each) == other:
                return each.specifier
    return SpecifierSet()


def read_releases(
    store: ModuleStore,
    package: str,
    versions: str,
    read: Callable[[Modules], T],
    report: Report,
    sdists: bool = False,
) -> dict[Version, T]:
    """`read` of each final release, oldest first."""
    project = store.index.project(package)
    if project is None:
        raise OperationalError(f"the index has no {package}")

    def one(version: Version) -> Iterator[tuple[Version, T]]:
        report(f"{package} {version}: reading its imports and names")
        files = project.files(version)
        if file := source_wheel(files):
            wheel = store.open(file)
            yield version, read(wheel)
            if wheel.problem:
                raise OperationalError(wheel.problem)
            wheel.save()
        elif sdists and (file := source_archive(files)):
            yield version, read(Modules(Sdist(store.index, file)))

    newest_first = sorted(SpecifierSet(versions).filter(project.versions, False), reverse=True)
    with ThreadPoolExecutor(2) as pool:
        found = [pair for pairs in pool.map(lambda v: [*one(v)], newest_first) for pair in pairs]
    store.sources.results.clear()
    return dict(reversed(found))


def read_dependency(
    store: ModuleStore, dependency: Dependency, read: Callable[[Modules], T], report: Report
) -> dict[Version, T]:
    package, versions = dependency.package, dependency.versions
    return read_releases(store, package, versions, read, report, dependency.sdists)
