"""Measuring what a release serves: its architectures, configs, quantisation methods and options."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core.distribution import File
from stackpin._core.errors import InputError
from stackpin._core.python_syntax import parse
from stackpin._matrix.engines import engine_of
from stackpin._matrix.fact_ranges import Fact, facts_of, serves_path, to_rows
from stackpin._matrix.serves import LIBRARY
from stackpin._matrix.serves_spec import Keys, Pattern, ServesSpec, serves_specs
from stackpin._matrix.store import Matrix
from stackpin._wheels.accepted import backend_facts, choice_facts, evaluated
from stackpin._wheels.engine_source import Parser
from stackpin._wheels.members import Members, SourceCache
from stackpin._wheels.model_classes import lacking_abilities
from stackpin._wheels.model_imports import import_facts, name_facts
from stackpin._wheels.python_source import source_wheel
from stackpin._wheels.records import write_records
from stackpin._wheels.static_values import Entry, Reader

_ENTRY_CLASS = re.compile(r"\nEntryClass(Remapping)? \+?= (\[[^\]]*\]|\([^)]*\)|\w+)")
_DTYPES = {
    "half": "float16",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "float32": "float32",
}


def final_releases(matrix: Matrix, cache: SourceCache, package: str) -> dict[Version, File]:
    """The releases that are to be measured, each with the wheel to read."""
    spec = serves_specs(matrix).packages.get(package)
    project = cache.index.project(package) if spec else None
    if spec is None or project is None:
        return {}
    finals = (v for v in project.versions if v >= Version(spec.oldest) and not v.is_prerelease)
    return {v: file for v in sorted(finals) if (file := source_wheel(project.files(v)))}


def measure_serves(
    matrix: Matrix, cache: SourceCache, package: str, version: Version, file: File
) -> set[Fact]:
    """Raise InputError if the package's entry in read_serves.toml no longer fits its source."""
    specs = serves_specs(matrix)
    spec = specs.packages[package]
    wheel = Members(cache, file)
    facts = set(_ReleaseReader(package, spec, wheel).facts())
    by_pattern = {fact.name for fact in facts if fact.table == "choice"}
    facts |= {
        f for f in choice_facts(wheel, wheel.matching(spec.parsers)) if f.name not in by_pattern
    }
    if spec.backends:
        facts.update(backend_facts(wheel, spec.backends))
    stand_ins = {fact for fact in facts if fact.name in specs.fallbacks}
    facts = facts - stand_ins | {Fact("fallback", specs.fallbacks[f.name]) for f in stand_ins}
    facts |= import_facts(wheel, (f.value for f in facts if f.table == "module"), spec.models)
    if engine := engine_of(matrix, package):
        parser = Parser(filter(None, (parse(wheel.text(p)) for p in wheel.matching(spec.parsers))))
        spellings = (text for texts in engine.options.values() for text in texts)
        facts |= {Fact("option", text) for text in spellings if parser.defines(text)}
    lenders = {fact.value for fact in facts if fact.table in ("borrows", "quantization")} - {""}
    for needed in map(Requirement, cache.index.metadata(file).requires if lenders else ()):
        extras = ("", *engine.read.runtime_extras) if engine and engine.read else ("",)
        applies = not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras)
        if needed.name in lenders and applies:
            facts = {fact for fact in facts if fact[:2] != ("lender", needed.name)}
            facts.add(Fact("lender", needed.name, str(needed.specifier)))
    found = {fact.name if fact.table == "borrows" else fact.table for fact in facts}
    expected = {table for table, since in spec.expects.items() if version >= Version(since)}
    if lacking := sorted(expected - found):
        raise InputError(
            f"{file.filename} needs review: read_serves.toml finds no {', '.join(lacking)} in it"
        )
    return facts


def unchecked_names(matrix: Matrix) -> dict[Version, list[str]]:
    """For each measured transformers, the names that models import and it was not searched for."""
    wanted = {
        item
        for package in serves_specs(matrix).packages
        for layer in facts_of(matrix, package).layers
        for (table, _), items in layer.rows.items()
        if table == "imports"
        for item in items
        if ":" in item
    }
    known = facts_of(matrix, LIBRARY)
    lacking = {v: [n for n in wanted if not known.values(v, "has", n)] for v in known.releases}
    return {version: sorted(names) for version, names in lacking.items() if names}


def check_names(cache: SourceCache, file: File, names: list[str]) -> set[Fact]:
    return name_facts(Members(cache, file), names)


def store_serves(
    matrix: Matrix, package: str, facts: Mapping[Version, set[Fact]], *, anew: bool = False
) -> None:
    """Add facts to the matrix's top folder, or with `anew` replace what it has."""
    if not facts:
        return
    path = matrix.roots[-1] / serves_path(package)
    layers = facts_of(matrix, package).layers  # this finds out whether the file is damaged
    kept = not anew and path in matrix.paths(serves_path(package))
    merged = layers[0].by_release() if kept else {}
    for version, new in facts.items():
        merged.setdefault(version, set()).update(new)
    write_records(path, {"releases": list(map(str, sorted(merged)))}, facts=list(to_rows(merged)))
    matrix.damaged.discard(path)
    matrix.forget()


class _ReleaseReader:
    def __init__(self, package: str, spec: ServesSpec, wheel: Members) -> None:
        self._package, self._spec, self._wheel = package, spec, wheel
        self._reader = Reader(wheel, spec.assume)
        self._tables = cache(self._reader.tables)
        self._abilities = [
            ability
            for ability in spec.abilities
            if any(ability.guard in wheel.text(path) for path in wheel.matching(ability.files))
        ]

    def facts(self) -> Iterator[Fact]:
        spec, wheel = self._spec, self._wheel
        named = (glob for keys in spec.keys for glob in keys.files)
        models = (f"{package.replace('.', '/')}/*" for package in spec.models)
        wheel.fetch(wheel.matching((*named, *models, *spec.schemes, *spec.parsers)))
        for keys in spec.keys:
            for path in wheel.matching(keys.files):
                tables = self._tables(path)
                for entry in (entry for name in keys.names for entry in tables.get(name, ())):
                    yield from self._entry(keys, path, entry)
        for pattern in spec.patterns:
            yield from self._matches(pattern)
        paths = wheel.matching(spec.entry_classes)
        for path, names in zip(paths, wheel.read_all(paths, _entry_classes), strict=True):
            for name in names:
                yield Fact("architecture", name, self._task(name))
                yield Fact("module", name, path.removesuffix(".py").replace("/", "."))
                yield from self._lacks(name, path, name)
        for path in wheel.matching(spec.schemes):
            for name in self._reader.classes(path):
                yield from self._limits(path, name, name)

    def _entry(self, keys: Keys, path: str, entry: Entry) -> Iterator[Fact]:
        name = entry.key
        if keys.table == "architecture":
            if "." in name:
                return  # a class that is patched, not an architecture
            module = self._module(entry.value)
            runs_on_library = module is not None and module.endswith(f".{LIBRARY}")
            yield Fact(keys.table, name, self._task(entry.table))
            yield from [Fact("module", name, module)] if module else ()
            yield from [Fact("backend", name, LIBRARY)] if runs_on_library else ()
            match entry.value, module and self._wheel.module_path(module), self._task(entry.table):
                case ast.Tuple([_, ast.Constant(str(cls))]), str(source), "generate" | "pooling":
                    yield from self._lacks(name, source, cls)
        elif keys.table == "quantization":
            origin = self._reader.origin(path, ast.unparse(entry.value))
            yield Fact(keys.table, name, origin if origin and origin != self._package else "")
            yield from self._limits(path, ast.unparse(entry.value), name)
        elif keys.table == "plugin" and isinstance(entry.value, ast.Constant):
            yield Fact(keys.table, name, str(entry.value.value))
        else:
            yield Fact(keys.table, name)
        if keys.backend:
            yield Fact("backend", name, keys.backend)

    def _lacks(self, architecture: str, path: str, cls: str) -> Iterator[Fact]:
        if self._abilities and self._task(architecture) != "draft":
            for ability in lacking_abilities(self._wheel, path, cls, self._abilities):
                yield Fact("lacks", architecture, ability)

    def _task(self, name: str) -> str:
        tasks = self._spec.tasks.items()
        return next((task for glob, task in tasks if fnmatchcase(name, glob)), "generate")

    def _module(self, value: ast.expr) -> str | None:
        """A registry names it as ("llama", "Class"), or as f"{PACKAGE}.llama.Class"."""
        match value:
            case ast.Tuple([ast.Constant(str(name)), _]):
                pass
            case ast.JoinedStr([_, ast.Constant(str(rest))]):
                name = rest.rpartition(".")[0].lstrip(".")
            case _:
                return None
        places = (name, *(f"{package}.{name}" for package in self._spec.models))
        return next(filter(self._wheel.module_path, places), None)

    def _limits(self, path: str, cls: str, name: str) -> Iterator[Fact]:
        match self._reader.member(path, cls, "get_min_capability"):
            case ast.Constant(int(sm)):
                yield Fact("lowest-sm", name, str(sm))
        match self._reader.member(path, cls, "get_supported_act_dtypes"):
            case ast.List(items):
                dtypes = (_DTYPES.get(getattr(item, "attr", "")) for item in items)
                yield from (Fact("dtype", name, dtype) for dtype in dtypes if dtype)

    def _matches(self, pattern: Pattern) -> Iterator[Fact]:
        paths = self._wheel.matching(pattern.files)
        for path, pairs in zip(paths, self._wheel.read_all(paths, _finder(pattern)), strict=True):
            for names, values in pairs:
                for name in _words(names.replace("FOLDER", path.split("/")[-2])):
                    name = name.replace("_", "-") if pattern.table in ("flag", "bare") else name
                    is_code = pattern.evaluate
                    found = (
                        evaluated(self._wheel, path, values) if is_code else _words(values) or [""]
                    )
                    yield from (Fact(pattern.table, name, value) for value in found)
                    if pattern.backend:
                        yield Fact("backend", name, pattern.backend)


@cache
def _finder(pattern: Pattern) -> Callable[[str], list[tuple[str, str]]]:
    def find(text: str) -> list[tuple[str, str]]:
        matches = re.finditer(pattern.pattern, text) if re.search(pattern.only_with, text) else ()
        return [(match.expand(pattern.name), match.expand(pattern.value)) for match in matches]

    return find


def _words(text: str) -> list[str]:
    """The strings in a piece of source, or else the text itself."""
    return re.findall(r"""["']([^"']+)["']""", text) or text.split()


def _entry_classes(text: str) -> Iterable[str]:
    names = []
    for remapping, value in _ENTRY_CLASS.findall(text):
        names += re.findall(r'"(\w+)"' if remapping else r"\w+", re.sub(r"#.*", "", value))
    return names
