"""Read pylock.toml, poetry.lock, pdm.lock and Pipfile.lock."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._core.finding import Location
from stackpin._core.stack import Origin, Pin
from stackpin._core.target import TargetSpec
from stackpin._inputs.documents import invalid_file, validated
from stackpin._inputs.parsed import InstallContext, ParsedInput, SelectPins
from stackpin._inputs.pins import (
    UNSTATED,
    build_label,
    from_index,
    make_pin,
    parse_specifier,
    parse_version,
    version_in_url,
    with_origins,
)
from stackpin._inputs.poetry import any_python, ranges
from stackpin._inputs.text import Source
from stackpin._matrix.store import Matrix

_VALID_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_CPYTHON_WHEEL = re.compile(r"-cp3(9|[1-9][0-9])-cp3\1-[^-/]+\.whl")


def locked_pin(
    source: Source,
    name: str,
    version: str | None,
    url: str | None,
    location: Location,
    matrix: Matrix,
) -> Pin:
    """Make a pin. `url` is that of the package's index or of one of its files."""
    if not _VALID_NAME.fullmatch(name):
        raise invalid_file(source, "as a lock", f"line {location.line} has no valid package name")
    found = make_pin(name, version, location)
    in_file = version_in_url(url or "")
    if in_file and (not found.version or in_file.public == str(found.version)):
        found = replace(found, version=in_file, variant=None)
    return from_index(found, url, matrix)


def normalised(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(canonicalize_name, names))


def json_locations(source: Source, pattern: str) -> dict[str, Location]:
    """Map each name that the pattern's group matches to its first line."""
    return {found[1]: source.at(found.start()) for found in reversed([*source.find_all(pattern)])}


class _Locked(Struct, frozen=True):
    pin: Pin
    markers: tuple[str | None, ...] = (None,)  # it is installed if any of them holds


def _select_locked(packages: Iterable[_Locked]) -> SelectPins | None:
    kept = tuple(packages)

    def select(context: InstallContext) -> Iterator[Pin]:
        return (each.pin for each in kept if any(map(context.marker_holds, each.markers)))

    return select if kept else None


def table_locations(source: Source, table: str) -> Iterator[Location]:
    """Yield the line of the name in each `[[table]]`, and after those line 1 without end."""
    for found in source.find_all(rf"^[ \t]*+\[\[ ?{table} ?\]\](?:\s*+name)?"):
        yield source.at(found.end())
    while True:
        yield Location(source.name, 1)


class Place(Struct):
    """A file, folder, repository or index, with the keys that any of these formats gives one."""

    name: str | None = None
    type: str | None = None
    url: str | None = None
    path: str | None = None
    subdirectory: str | None = None
    commit_id: str | None = field(default=None, name="commit-id")  # pylock's
    resolved_reference: str | None = None  # Poetry's
    hash: str | None = None
    hashes: dict[str, str] = {}  # pylock's

    def origin(self) -> Origin:
        sha256 = self.hashes.get("sha256")
        named = {"sha256": sha256} if sha256 else self.hashes
        hashes = (self.hash,) if self.hash else tuple(f"{k}:{v}" for k, v in named.items())
        url = self.url or (self.path and quote(self.path))
        if url and (commit := self.commit_id or self.resolved_reference):
            url = f"{self.type}+{url.removeprefix(f'{self.type}+')}@{commit}"
        if url and self.subdirectory:
            url += f"#subdirectory={self.subdirectory}"
        return Origin(url, hashes)


def repository(url: str | None, commit: str | None, subdirectory: str | None) -> Place:
    return Place(type="git", url=url, commit_id=commit or "HEAD", subdirectory=subdirectory)


def file_origins(place: Place | None, files: Iterable[Place]) -> list[Origin]:
    """A package's files or, if the lock gives it a `place` of its own, that with their hashes."""
    origins = [file.origin() for file in files]
    if place and (url := place.origin().url):
        return [Origin(url, tuple(each for origin in origins for each in origin.hashes))]
    return [replace(origin, listed=True) for origin in origins]


class _PylockPackage(Struct):
    name: str
    version: str | None = None
    marker: str | None = None
    index: str | None = None
    archive: Place | None = None
    directory: Place | None = None
    vcs: Place | None = None
    sdist: Place | None = None
    wheels: list[Place] = []

    def origins(self) -> list[Origin]:
        places = filter(None, (self.archive, self.directory, self.vcs))
        files = filter(None, (*self.wheels, self.sdist))
        return [*(place.origin() for place in places), *file_origins(None, files)]


class _Pylock(Struct, rename="kebab"):
    lock_version: str = "1.0"
    requires_python: str = ""
    environments: list[str] = []
    extras: list[str] = []
    dependency_groups: list[str] = []
    default_groups: list[str] = []
    packages: list[_PylockPackage] = []


def _only_python(lock: _Pylock) -> str | None:
    """uv writes `requires-python = ">=3.11"` even where it lists only the wheels for 3.11."""
    allowed, found = parse_specifier(lock.requires_python), set[str]()
    for package in lock.packages:
        names = [wheel.name or wheel.url or wheel.path or "" for wheel in package.wheels]
        tags = [_CPYTHON_WHEEL.search(name) for name in names]
        found |= {f"3.{tag[1]}" for tag in tags if tag}
        if len(found) > 1:
            return None
    return next((each for each in found if allowed is None or f"{each}.99" in allowed), None)


def read_pylock(document: object, source: Source, matrix: Matrix) -> ParsedInput:
    lock = validated(document, _Pylock, source, "pylock.toml")
    if lock.lock_version.partition(".")[0] != "1":
        raise invalid_file(source, "pylock.toml", "only lock-version 1 can be read")
    packages = []
    for package, location in zip(lock.packages, table_locations(source, "packages"), strict=False):
        file = package.archive or next(iter(package.wheels), Place())
        url = file.url or file.path or file.name
        found = locked_pin(source, package.name, package.version, url, location, matrix)
        found = with_origins(found, *package.origins())
        packages.append(_Locked(from_index(found, package.index, matrix), (package.marker,)))
    return ParsedInput(
        source.name,
        "pylock.toml",
        _select_locked(packages),
        TargetSpec(python=_only_python(lock)),
        complete=True,
        extras=normalised([*lock.extras, *lock.dependency_groups, *lock.default_groups]),
        requires_python=parse_specifier(lock.requires_python),
        environments=tuple(lock.environments),
    )


_MAX_POETRY_EXTRAS = 200


class _PoetryPackage(Struct):
    name: str
    version: str
    markers: str | dict[str, str] | None = None  # by group, where they differ
    groups: list[str] = []
    optional: bool = False
    dependencies: dict[str, Any] = {}
    source: Place = field(default_factory=Place)
    files: list[Place] = []

    def origins(self) -> list[Origin]:
        if self.source.type == "legacy" and self.source.url:  # an index
            return [Origin(extra_index_urls=(self.source.url,)), *file_origins(None, self.files)]
        return file_origins(self.source, self.files)


class _PoetryMetadata(Struct, rename="kebab"):
    python_versions: str = "*"


class _Poetry(Struct):
    metadata: _PoetryMetadata = field(default_factory=_PoetryMetadata)
    package: list[_PoetryPackage] = []
    extras: dict[str, Any] = {}


def read_poetry_lock(document: object, source: Source, matrix: Matrix) -> ParsedInput:
    lock = validated(document, _Poetry, source, "poetry.lock")
    packages = []
    for package, location in zip(lock.package, table_locations(source, "package"), strict=False):
        markers = package.markers
        found = locked_pin(
            source, package.name, package.version, package.source.url, location, matrix
        )
        packages.append(
            _Locked(
                with_origins(found, *package.origins()),
                tuple(map(markers.get, package.groups or markers))
                if isinstance(markers, dict)
                else (markers,),
            )
        )
    if not any(package.groups for package in lock.package):
        packages = _with_extra_markers(_one_version_each(packages), lock)
    pythons = ranges(lock.metadata.python_versions)
    locked = _select_locked(packages)
    dependencies: dict[str, frozenset[str]] = {}
    for package in lock.package:
        name = canonicalize_name(package.name)
        dependencies[name] = normalised([*package.dependencies, *dependencies.get(name, ())])
    return ParsedInput(
        source.name,
        "poetry.lock",
        (lambda context: _one_build_each(locked(context), context)) if locked else None,
        complete=True,
        dependencies=dependencies,
        extras=normalised(lock.extras),
        requires_python=any_python(pythons) if pythons else None,
    )


def _one_build_each(pins: Iterable[Pin], context: InstallContext) -> Iterator[Pin]:
    """The builds of several extras may share one marker.

    The project picks one, or else an extra's name does, or else being the only one for CUDA.
    """
    by_name: dict[str, list[Pin]] = {}
    for pin in pins:
        by_name.setdefault(pin.name, []).append(pin)
    words = {word for extra in context.extras for word in extra.split("-")}
    for name, builds in by_name.items():
        if len({(pin.version, pin.variant) for pin in builds}) == 1:
            yield from builds
            continue
        asked = [pin for pin in builds if (name, build_label(pin)) in context.builds]
        named = [pin for pin in builds if build_label(pin) in words]
        default = [pin for pin in builds if not build_label(pin)]
        fitting = asked or named or [*filter(_is_cuda_build, builds)] or default
        unsure = replace(builds[0], version=None, variant=UNSTATED, origins=())
        yield fitting[0] if len(fitting) == 1 else unsure


def _with_extra_markers(packages: list[_Locked], lock: _Poetry) -> list[_Locked]:
    """Poetry 1 only marks a package as optional. The extras that lead to it install it."""
    optional = {canonicalize_name(p.name): p.dependencies for p in lock.package if p.optional}
    markers: dict[str, list[str]] = {}
    for extra, names in list(lock.extras.items())[:_MAX_POETRY_EXTRAS]:
        queue = [str(name).partition(" ")[0] for name in names] if isinstance(names, list) else []
        marker = f"extra == {str(canonicalize_name(extra))!r}"
        for name in map(canonicalize_name, queue):
            if name in optional and marker not in markers.setdefault(name, []):
                markers[name].append(marker)
                queue += optional[name]
    return [
        _Locked(each.pin, tuple(markers[each.pin.name])) if each.pin.name in markers else each
        for each in packages
    ]


def _one_version_each(packages: list[_Locked]) -> list[_Locked]:
    """Keep the CUDA build of a package with several versions, or else leave its version open.

    Poetry 1 does not record which platform each version is for.
    """
    cuda = {each.pin.name for each in packages if _is_cuda_build(each.pin)}
    kept = [each for each in packages if each.pin.name not in cuda or _is_cuda_build(each.pin)]
    count = Counter(each.pin.name for each in kept)
    return [
        each
        if count[each.pin.name] == 1
        else _Locked(replace(each.pin, version=None, variant=UNSTATED, origins=()))
        for each in kept
    ]


def _is_cuda_build(found: Pin) -> bool:
    return build_label(found).startswith("cu")


class _PdmPackage(Struct):
    name: str
    version: str | None = None
    marker: str | None = None
    extras: list[str] = []
    url: str | None = None
    path: str | None = None
    git: str | None = None
    revision: str | None = None
    subdirectory: str | None = None
    files: list[Place] = []

    def origins(self) -> list[Origin]:
        if self.git:
            return [repository(self.git, self.revision, self.subdirectory).origin()]
        place = Place(url=self.url, path=self.path, subdirectory=self.subdirectory)
        return file_origins(place, self.files)


class _PdmTarget(Struct):
    requires_python: str = ""
    platform: str = ""  # such as manylinux_2_17_x86_64, or macos_14_0_arm64

    @property
    def marker(self) -> str:
        if self.platform.startswith(("macos", "windows")):
            return "sys_platform != 'linux'"
        cpu = next((cpu for cpu in ("x86_64", "aarch64") if self.platform.endswith(cpu)), None)
        return f"platform_machine == '{cpu}'" if cpu else ""


class _PdmMetadata(Struct):
    targets: list[_PdmTarget] = []


class _Pdm(Struct):
    metadata: _PdmMetadata = field(default_factory=_PdmMetadata)
    package: list[_PdmPackage] = []


def read_pdm_lock(document: object, source: Source, matrix: Matrix) -> ParsedInput:
    lock = validated(document, _Pdm, source, "pdm.lock")
    packages = []
    for package, location in zip(lock.package, table_locations(source, "package"), strict=False):
        found = locked_pin(source, package.name, package.version, package.url, location, matrix)
        found = with_origins(found, *package.origins())
        packages.append(
            _Locked(replace(found, extras=normalised(package.extras)), (package.marker,))
        )
    targets = lock.metadata.targets
    pythons = [each for target in targets for each in ranges(target.requires_python) or ()]
    return ParsedInput(
        source.name,
        "pdm.lock",
        _select_locked(packages),
        complete=True,
        requires_python=any_python(pythons) if pythons else None,
        environments=tuple(target.marker for target in targets),
    )


class _PipenvPackage(Struct):
    version: str = ""
    markers: str | None = None
    extras: list[str] = []
    index: str | None = None
    file: str | None = None
    path: str | None = None
    git: str | None = None
    ref: str | None = None
    subdirectory: str | None = None
    hashes: tuple[str, ...] = ()

    def origin(self, indexes: dict[str | None, str | None]) -> Origin:
        """The first of the lock's `indexes` is its main one."""
        if self.git:
            return repository(self.git, self.ref, self.subdirectory).origin()
        place = Place(url=self.file, path=self.path, subdirectory=self.subdirectory)
        main, own = next(iter(indexes.values()), None), indexes.get(self.index)
        return Origin(place.origin().url, self.hashes, main, (own,) if own else ())


class _PipenvMeta(Struct):
    sources: list[Place] = []
    requires: dict[str, str] = {}


def read_pipfile_lock(document: dict[str, Any], source: Source, matrix: Matrix) -> ParsedInput:
    meta = validated(document.pop("_meta"), _PipenvMeta, source, "Pipfile.lock")
    groups = validated(document, dict[str, dict[str, _PipenvPackage]], source, "Pipfile.lock")
    indexes = {index.name: index.url for index in meta.sources}
    locations = json_locations(source, r'"([\w.-]++)"\s*+:\s*+\{')
    packages: dict[str, dict[str, _Locked]] = {}
    # Pipenv installs the default group's version of a package that several groups hold.
    for group in sorted(groups, key="default".__eq__):
        for name, package in groups[group].items():
            url = package.file or indexes.get(package.index)
            location = locations.get(name, Location(source.name, 1))
            found = locked_pin(source, name, package.version.lstrip("="), url, location, matrix)
            found = replace(found, extras=normalised(package.extras))
            packages.setdefault(canonicalize_name(group), {})[found.name] = _Locked(
                with_origins(found, package.origin(indexes)), (package.markers,)
            )
    python = parse_version(meta.requires.get("python_version"))
    categories = frozenset(packages.keys() - {"default", "develop"})

    def select(context: InstallContext) -> Iterable[Pin]:
        chosen = (
            each for name, each in packages.items() if name not in categories - context.extras
        )
        locked = _select_locked({n: p for each in chosen for n, p in each.items()}.values())
        return locked(context) if locked else ()

    return ParsedInput(
        source.name,
        "Pipfile.lock",
        select if packages else None,
        TargetSpec(python=f"3.{python.minor}" if python and 1 < python.minor < 99 else None),
        complete=True,
        extras=categories,
    )
