"""The tables of pyproject.toml that both `check` and `resolve` read. A Pipfile fits them too."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._core.stack import Pin
from stackpin._inputs.poetry import Detailed


class Index(Struct, rename="kebab"):
    name: str = ""
    url: str = ""
    explicit: bool = False
    default: bool = False
    format: str = "simple"
    exclude_newer: Any = None
    priority: str = "primary"  # Poetry's
    secondary: bool = False


class Place(Struct, frozen=True):
    """Where a dependency comes from: an entry of `[tool.uv.sources]`, or its like."""

    index: str | None = None
    url: str | None = None
    path: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    workspace: bool | str = False
    editable: bool | None = None
    package: bool | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class Conflict(Struct):
    """One of a set of extras and groups that cannot be installed together."""

    extra: str | None = None
    group: str | None = None
    package: str | None = None


class Workspace(Struct):
    members: list[str] = []
    exclude: list[str] = []


class Metadata(Struct):
    """An entry of uv's `dependency-metadata`, which replaces what a package declares."""

    name: str = ""
    version: str | None = None


def with_own_metadata(pin: Pin, entries: Iterable[Metadata]) -> Pin:
    versions = (each.version for each in entries if canonicalize_name(each.name) == pin.name)
    is_replaced = any(version in (None, str(pin.version)) for version in versions)
    return replace(pin, without_dependencies=True) if is_replaced else pin


class Uv(Struct, rename="kebab"):
    sources: dict[str, Place | list[Place]] = {}
    index: list[Index] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    index_strategy: str | None = None
    exclude_newer: Any = None
    resolution: Any = "highest"
    constraint_dependencies: list[str] = []
    override_dependencies: list[Any] = []  # a table limits one to a package's dependencies
    exclude_dependencies: list[Any] = []
    dependency_metadata: list[Metadata] = []
    dev_dependencies: list[str] = []
    find_links: list[str] = []
    conflicts: list[list[Conflict]] = []
    environments: str | list[str] = []
    workspace: Workspace | None = None
    package: bool | None = None


Table = dict[str, str | Detailed | list[Detailed]]


class PoetryGroup(Struct, rename="kebab"):
    dependencies: Table = {}
    include_groups: list[str] = []


class Poetry(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    dependencies: Table = {}
    dev_dependencies: Table = {}
    extras: dict[str, list[str]] = {}
    group: dict[str, PoetryGroup] = {}
    source: list[Index] = []


class Directive(Struct):
    """Where setuptools finds a dynamic value."""

    file: str | list[str] = []
    attr: str | None = None

    @property
    def files(self) -> list[str]:
        return [self.file] if isinstance(self.file, str) else self.file


class Dynamic(Struct, rename="kebab"):
    version: Directive = field(default_factory=Directive)
    dependencies: Directive = field(default_factory=Directive)
    optional_dependencies: dict[str, Directive] = {}


class Setuptools(Struct):
    dynamic: Dynamic = field(default_factory=Dynamic)


class Pdm(Struct, rename="kebab"):
    source: list[Index] = []
    dev_dependencies: dict[str, list[str]] = {}


class Tools(Struct):
    pdm: Pdm = field(default_factory=Pdm)
    setuptools: Setuptools = field(default_factory=Setuptools)
    uv: Uv = field(default_factory=Uv)
    poetry: Poetry = field(default_factory=Poetry)


class ProjectTable(Struct, rename="kebab"):
    name: str = ""
    version: Any = None
    requires_python: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class Pyproject(Struct, rename="kebab"):
    project: ProjectTable = field(default_factory=ProjectTable)
    dependency_groups: dict[str, list[Any]] = {}
    tool: Tools = field(default_factory=Tools)
    packages: Table = {}  # a Pipfile's
    dev_packages: Table = {}
    source: list[Index] = []

    def details(self) -> Iterator[tuple[str, str, Detailed]]:
        """Yield the group, name and details of each dependency in Poetry's and Pipenv's tables."""
        poetry = self.tool.poetry
        tables = [
            ("", poetry.dependencies | self.packages),
            ("dev", poetry.dev_dependencies | self.dev_packages),
            *((name, group.dependencies) for name, group in poetry.group.items()),
        ]
        for group, table in tables:
            for name, value in table.items():
                for detail in value if isinstance(value, list) else [value]:
                    if name != "python":
                        yield group, name, Detailed(detail) if isinstance(detail, str) else detail

    def sources(self) -> dict[str, list[Place]]:
        return {
            canonicalize_name(name): value if isinstance(value, list) else [value]
            for name, value in self.tool.uv.sources.items()
        }


def place_of(detail: Detailed) -> Place | None:
    """Where one of Poetry's or Pipenv's dependencies comes from, unless its URL says so."""
    index, path = detail.source or detail.index, detail.path or detail.file
    if not (index or path or detail.git):
        return None
    return Place(
        index=index,
        path=path,
        git=detail.git,
        rev=detail.rev,
        tag=detail.tag,
        branch=detail.branch,
        subdirectory=detail.subdirectory,
        editable=detail.develop,
    )
