"""What a package imports, reads or calls that some releases of a dependency do not have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Kind
from stackpin._core.stack import Pin
from stackpin._matrix.conditions import specifier
from stackpin._matrix.store import Matrix, UnreadableFile, read

How = Literal["import", "attribute", "call", "override", "annotation"]  # the surest first


class MissingName(Struct, frozen=True, omit_defaults=True):
    """Every release of `dependency` from `first` to `last` lacks the name, or differs in a call."""

    dependency: str
    first: str
    last: str
    avoid: str  # a specifier that keeps clear of them
    module: str
    name: str | None  # None: the module itself is missing
    file: str  # of the importer
    importers: tuple[str, ...]  # the releases that import it
    feature: str | None = None  # the import happens only with this on
    use: str | None = None  # only this part of the importer makes it
    beside: str | None = None  # that part is for this package
    extras: tuple[str, ...] = ()  # those of the importer that stand for that part
    guarded: bool = False  # it is in a `try`, and older releases met it
    rule: str | None = None  # the id that its finding has, if not the usual one
    how: How = "import"
    call: str | None = None  # the call that fails, such as `with tokenizer=`
    without: tuple[str, ...] = ()  # packages that replace the override
    # From the walk of one stack:
    through: tuple[tuple[str, str], ...] = ()  # the releases that lead to the importer
    idle: bool = False  # nothing there was certain to load the importer
    undeclared: bool = False  # nothing there installed the dependency

    @property
    def is_unconditional(self) -> bool:
        """Whether the import breaks the importer in any stack."""
        return not (self.use or self.guarded or self.through or self.idle)

    @property
    def kind(self) -> Kind:
        if self.guarded:
            return kinds.MOVED_IMPORT
        if self.rule:
            return Kind(self.rule)
        return kinds.CHANGED_SIGNATURE if self.call else kinds.MISSING_NAME

    @property
    def subject(self) -> str:
        if not self.name:
            return self.module
        if self.call:
            return self.name
        return (
            f"{self.name} from {self.module}"
            if self.how == "import"
            else f"{self.module}.{self.name}"
        )

    @property
    def what(self) -> str:
        """What the importer does, such as `imports b from a`."""
        if self.how == "call":
            return f"calls {self.subject} {self.call}"
        verb = {"import": "imports", "override": "overrides"}.get(self.how, "uses")
        return f"{'tries to import' if self.guarded else verb} {self.subject}"

    def fault(self, dependency: object) -> str:
        """What the dependency does about it."""
        if self.how == "override":
            return f"{dependency} calls {self.call}, and the override does not take that"
        return f"{dependency} {'does not accept' if self.call else 'lacks'}"

    def applies(self, pins: Mapping[str, Pin]) -> bool:
        """Whether a stack has the dependency in a release to avoid, and all that leads there."""
        pin = pins.get(self.dependency)
        if pin is None or pin.version is None or (self.beside and self.beside not in pins):
            return False
        if specifier(self.avoid).contains(pin.version.public, prereleases=True):
            return False
        return self.is_reached(pins)

    def is_reached(self, pins: Mapping[str, Pin]) -> bool:
        led = ((pins[name].version if name in pins else None, text) for name, text in self.through)
        return all(version and version.public == text for version, text in led)


class Listing(NamedTuple):
    """The final releases of a package that an index had."""

    newest: str
    releases: int

    def is_after(self, other: "Listing") -> bool:
        return Version(self.newest) > Version(other.newest)


NOT_READ = Listing("0", 0)


class ImportsFile(Struct):
    missing: list[MissingName]
    uses: dict[str, list[str]] = {}  # the releases that have each part
    read: dict[str, Listing] = {}  # the importer and its dependencies


def missing_names_path(package: str) -> str:
    return f"measured/source/imports/{package}.json"


def updated_path(package: str) -> str:
    """In a user's folder: what `matrix update` wrote to replace the bundled records."""
    return f"measured/source/updated/{package}.json"


def _read(matrix: Matrix, path: Path) -> ImportsFile:
    file = read(path, ImportsFile)
    try:
        if not matrix.is_bundled(path):
            for record in file.missing:
                Version(record.first), Version(record.last), SpecifierSet(record.avoid)
            for listing in file.read.values():
                Version(listing.newest)
    except ValueError as error:
        raise UnreadableFile(path, str(error)) from error
    return file


def _load(matrix: Matrix, package: str) -> ImportsFile:
    files = [_read(matrix, path) for path in matrix.paths(missing_names_path(package))]
    for updated in (_read(matrix, path) for path in matrix.paths(updated_path(package))):
        # A later stackpin may bring newer records than the last update made.
        pairs = (
            (each, updated.read.get(name, each)) for f in files for name, each in f.read.items()
        )
        if not any(bundled.is_after(own) for bundled, own in pairs):
            files = [updated, *(file for file in files if not file.read)]
    merged = ImportsFile([], {}, {})
    for file in files:
        merged.missing += file.missing
        merged.uses |= file.uses
        merged.read |= file.read
    return merged


def _importers(matrix: Matrix) -> frozenset[str]:
    patterns = (missing_names_path("*"), updated_path("*"))
    return frozenset(path.stem for pattern in patterns for path in matrix.paths(pattern))


def importers(matrix: Matrix) -> frozenset[str]:
    return matrix.once(_importers)


def all_missing_names(matrix: Matrix, package: str) -> ImportsFile:
    return matrix.once(_load, package) if package in importers(matrix) else ImportsFile([])


def missing_names(matrix: Matrix, package: str, version: Version) -> list[MissingName]:
    return matrix.once(_missing_from, package, version.public)


def _missing_from(matrix: Matrix, package: str, public: str) -> list[MissingName]:
    return [r for r in all_missing_names(matrix, package).missing if public in r.importers]
