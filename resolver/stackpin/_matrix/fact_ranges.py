"""Facts that hold for ranges of a package's releases: the form of the files in measured/serves/."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.store import Matrix, read

# What a name and its values are, in each table.
Table = Literal[
    "architecture",  # -> its tasks
    "module",  # an architecture -> the module that defines it
    "backend",  # an architecture or a quantisation method -> the engine's cores that have it
    "alias",  # an architecture -> the name that it is rewritten to
    "converted",  # a suffix of pooling models -> the suffix of the model that stands in
    "plugin",  # an architecture -> the plugin that serves it
    "fallback",  # the kinds of model that can run on transformers' own code
    "model-type",
    "rope-type",
    "rope-limit",  # a model type -> the only rope types that its config class takes
    "config-key",
    "no-float16",  # a model type
    "quantization",  # a method -> the package whose class it is, if not its own
    "lowest-sm",  # a method or a scheme's class -> 75
    "dtype",  # a method -> the dtypes that it computes in
    "requires",  # a method -> a requirement
    "borrows",  # a table -> the package that supplies it
    "lender",  # that package -> the releases of it that are taken
    "option",  # a spelling
    "flag",  # a flag that the server's parser may define; it surely lacks all others
    "choice",  # a flag -> the values that it may take
    "bare",  # a flag that takes no value
    "inverse",  # the start of a flag -> the start that the parser pairs with it
    "key",  # a flag that takes JSON -> its only keys
    "variable",  # one that its list of environment variables has
    "refuses",  # "BACKEND aspect" -> the values that an attention backend refuses, in one string
    "takes-cache",  # a method whose checkpoints may set the KV cache's dtype
    "lacks",  # an architecture -> the abilities that the engine tests its class for in vain
    "only",  # an ability -> the architectures that have it, where the engine keeps a list
    "gguf",  # an architecture that transformers reads from a GGUF file
    "gguf-reader",  # the package that reads a GGUF file's config for the engine
    "imports",  # a module -> "module:name" of the library, or a module of its own
    "has",  # "module:name" -> "yes" or "no"
]


class Fact(NamedTuple):
    table: Table
    name: str
    value: str = ""


# A table, a name, and for each value its releases: "0.8.3 0.10.1..0.12.0 0.14.0..". A range holds
# only releases that the file lists, and an open one reaches the last of them.
Row = tuple[Table, str, dict[str, str]]


class _File(Struct):
    releases: list[str]  # those that were measured, oldest first
    facts: list[Row]

    def __post_init__(self) -> None:
        ranges = {text for _, _, values in self.facts for text in values.values()}
        ends = set(" ".join(ranges).replace("..", " ").split())
        if unknown := ends.difference(self.releases):
            raise ValueError(f"a range ends at {min(unknown)!r}, which `releases` lacks")
        versions = list(map(Version, self.releases))
        if versions != sorted(set(versions)):
            raise ValueError("`releases` is out of order")


class Layer:
    """One file."""

    def __init__(self, path: Path) -> None:
        file = read(path, _File)
        self.releases = file.releases
        self.positions = {Version(text): n for n, text in enumerate(file.releases)}
        self.rows = {(table, name): values for table, name, values in file.facts}
        self._numbers = {text: n for n, text in enumerate(file.releases)}
        self.members = cache(self._members)

    def _members(self, ranges: str) -> frozenset[int]:
        found: set[int] = set()
        for item in ranges.split():
            first, dots, last = item.partition("..")
            end = self._numbers[(last or self.releases[-1]) if dots else first]
            found.update(range(self._numbers[first], end + 1))
        return frozenset(found)

    def by_release(self) -> dict[Version, set[Fact]]:
        facts: list[set[Fact]] = [set() for _ in self.releases]
        for (table, name), values in self.rows.items():
            for value, ranges in values.items():
                fact = Fact(table, name, value)
                for position in self.members(ranges):
                    facts[position].add(fact)
        return {version: facts[position] for version, position in self.positions.items()}


class Facts:
    """A package's files, the user's over the bundled one."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers[::-1]
        self.releases = tuple(sorted({v for layer in layers for v in layer.positions}))
        self._names: dict[Table, list[str]] = {}

    def __contains__(self, version: Version) -> bool:
        return any(version in layer.positions for layer in self.layers)

    def values(self, version: Version, table: Table, name: str) -> list[str]:
        """Empty if the release lacks the name."""
        for layer in self.layers:
            if not (values := layer.rows.get((table, name))):
                continue
            position = layer.positions.get(version)
            if found := [v for v, ranges in values.items() if position in layer.members(ranges)]:
                return found
        return []

    def names(self, version: Version, table: Table) -> list[str]:
        return [name for name in self.all_names(table) if self.values(version, table, name)]

    def all_names(self, table: Table) -> list[str]:
        """Of any release."""
        if table not in self._names:
            names = {name for layer in self.layers for t, name in layer.rows if t == table}
            self._names[table] = sorted(names)
        return self._names[table]

    def ever(self, table: Table, name: str) -> bool:
        return any((table, name) in layer.rows for layer in self.layers)


def serves_path(package: str) -> str:
    return f"measured/serves/{package}.json"


def _load(matrix: Matrix, package: str) -> Facts:
    return Facts([Layer(path) for path in matrix.paths(serves_path(package))])


def facts_of(matrix: Matrix, package: str) -> Facts:
    return matrix.once(_load, package)


def to_rows(facts: Mapping[Version, set[Fact]]) -> Iterator[Row]:
    versions = sorted(facts)
    positions: dict[Fact, list[int]] = {}
    for position, version in enumerate(versions):
        for fact in facts[version]:
            positions.setdefault(fact, []).append(position)
    for (table, name), group in groupby(sorted(positions), key=lambda f: (f.table, f.name)):
        yield table, name, {f.value: " ".join(_ranges(positions[f], versions)) for f in group}


def _ranges(positions: list[int], versions: list[Version]) -> Iterator[str]:
    for _, group in groupby(enumerate(positions), key=lambda pair: pair[1] - pair[0]):
        run = [versions[position] for _, position in group]
        if run[-1] is versions[-1]:
            yield f"{run[0]}.."
        else:
            yield f"{run[0]}..{run[-1]}" if run[1:] else str(run[0])
