"""What an engine's source says: its GPU guard, runtime extras, undeclared imports and flags."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import requirements
from stackpin._core.errors import InputError
from stackpin._core.python_syntax import parse
from stackpin._index.client import Index
from stackpin._matrix.engines import Engine, SourceSpec, engine_of, providers
from stackpin._matrix.sources import Guard, SourceFacts, find_source, source_path, source_releases
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_walk import foreign_imports
from stackpin._wheels.modules import Modules
from stackpin._wheels.python_source import Tree, fetch_tree, source_wheel
from stackpin._wheels.records import write_records

_OptionKind = Literal["bare", "toggle", "value", "optional value"]

_ANNOTATED = ("A", "Annotated")


def lacks_source(matrix: Matrix, package: str, version: Version) -> bool:
    """Whether this is an engine release whose source is to be read, and has not been."""
    engine = engine_of(matrix, package)
    if engine is None or engine.read is None or version < Version(engine.read.oldest):
        return False
    return find_source(matrix, package, version) is None


def update_source(
    matrix: Matrix, index: Index, package: str, version: Version
) -> SourceFacts | None:
    """Read one release into the matrix's top folder. Return None if there is nothing to read."""
    engine = engine_of(matrix, package)
    project = index.project(package) if engine and engine.read else None
    file = source_wheel(project.files(version)) if project else None
    if engine is None or file is None:
        return None
    with fetch_tree(index, file) as tree:
        facts = _read_release(matrix, engine, tree)
    root = matrix.roots[-1]
    merged = source_releases(Matrix([root]), package) | {version: facts}
    write_records(root / source_path(package), {}, releases=[merged[v] for v in sorted(merged)])
    matrix.forget()
    return facts


def declared_names(package: str, lines: Iterable[str], extras: Iterable[str]) -> set[str]:
    return set(map(requirements.name_of, declared_requirements(package, lines, extras)))


def declared_requirements(
    package: str, lines: Iterable[str], extras: Iterable[str]
) -> Iterator[Requirement]:
    """What a release requires on any platform, with `extras` and those they add."""
    wanted: dict[str, list[Requirement]] = {}
    for line in lines:
        try:
            requirement = requirements.parse(line)
        except InvalidRequirement:
            continue
        for extra in re.findall(r'extra == "(.+?)"', str(requirement.marker)) or [""]:
            wanted.setdefault(canonicalize_name(extra), []).append(requirement)
    queue = ["", *extras]
    while queue:
        for requirement in wanted.pop(canonicalize_name(queue.pop()), []):
            yield requirement
            if canonicalize_name(requirement.name) == package:
                queue += requirement.extras


def _read_release(matrix: Matrix, engine: Engine, tree: Tree) -> SourceFacts:
    """Raise InputError if the engine's entry in engines.toml no longer fits its source."""
    spec = engine.read
    if spec is None:
        raise InputError(f"engines.toml does not say what to read from {engine.name}")
    parsers = tree.matching(spec.parsers)
    if not parsers or tree.modules.keys().isdisjoint(spec.starts):
        raise InputError(
            f"{tree.filename} needs review: it lacks the `starts` or `parsers` of engines.toml"
        )
    metadata = tree.metadata()
    offered = {canonicalize_name(extra) for extra in metadata.get("provides_extra", ())}
    extras = tuple(extra for extra in spec.runtime_extras if extra in offered)
    declared = declared_names(engine.package, metadata.get("requires_dist", ()), extras)
    parser = Parser(_parsed(tree, path) for path in parsers)
    return SourceFacts(
        version=str(Version(tree.filename.split("-")[1])),
        filename=tree.filename,
        guard=_guard(spec, tree),
        runtime_extras=extras,
        undeclared=_undeclared(matrix, spec, tree, declared),
        spellings=tuple(t for s in engine.switches for t in s.spellings if parser.takes(t)),
    )


def _parsed(tree: Tree, path: str) -> ast.Module:
    module = parse(tree.text(path))
    if module is None:
        raise InputError(f"this Python cannot parse {path} in {tree.filename}; try a newer one")
    return module


def _guard(spec: SourceSpec, tree: Tree) -> Guard | None:
    for path in tree.matching(spec.guard_files):
        if spec.guard and (found := re.search(spec.guard, tree.text(path))):
            return Guard(int(found[1]), found[0], path)
    return None


def _undeclared(matrix: Matrix, spec: SourceSpec, tree: Tree, declared: set[str]) -> dict[str, str]:
    """Report only modules with a known package: a name guessed from an import may be anyone's."""
    known = providers(matrix)
    found: dict[str, str] = {}
    for item, path in foreign_imports(Modules(tree), spec.starts, spec.assume).items():
        module = item.module.partition(".")[0]
        if module in known and declared.isdisjoint(known[module]):
            found.setdefault(module, path)
    return dict(sorted(found.items()))


class _Option(NamedTuple):
    kind: _OptionKind  # a toggle also has a `--no-` form
    choices: frozenset[str] | None = None


class Parser:
    """The options that some modules define, by `add_argument` or as annotated fields."""

    def __init__(self, modules: Iterable[ast.Module]) -> None:
        self._words: set[str] = set()
        self._options: dict[str, _Option] = {}
        for module in modules:
            nodes = list(ast.walk(module))
            self._words.update(word for node in nodes for word in _words(node))
            self._options.update(_options(nodes))

    def defines(self, name: str) -> bool:
        """Whether it has this flag, or a positional argument of this name."""
        return name in self._options

    def takes(self, spelling: str) -> bool:
        """Whether it accepts a flag such as `--dtype half`, or a variable such as `NAME=1`."""
        name, _, value = spelling.replace(" ", "=").partition("=")
        if not name.startswith("-"):
            return name in self._words and self._accepts_value(value)
        option = self._options.get(name)
        if option is None:
            positive = self._options.get(name.replace("--no-", "--", 1))
            return positive is not None and positive.kind == "toggle" and not value
        if not value:
            return option.kind != "value"
        if option.kind in ("bare", "toggle"):
            return False
        return value in option.choices if option.choices else self._accepts_value(value)

    def _accepts_value(self, value: str) -> bool:
        return value.isdigit() or value in ("True", "False") or value in self._words


def _options(nodes: list[ast.AST]) -> Iterator[tuple[str, _Option]]:
    """Where `add_argument` gets `**keywords`, the module's field of that name gives the type."""
    fields = [node for node in nodes if isinstance(node, ast.AnnAssign)]
    booleans = {_flag(field) for field in fields if _is_boolean(field.annotation)}
    for field in filter(_is_option, fields):
        yield _flag(field), _Option("bare" if _flag(field) in booleans else "value")
    for call in nodes:
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            for flag in (text for node in call.args for text in _strings(node)):
                if kind := _kind(keywords, boolean=flag in booleans):
                    yield flag, _Option(kind, _choices(keywords.get("choices")))


def _kind(keywords: dict[str | None, ast.expr], *, boolean: bool) -> _OptionKind | None:
    given = {
        name: ast.unparse(keywords[name])
        for name in ("action", "type", "nargs")
        if name in keywords
    }
    action = given.get("action", "")
    if "Deprecated" in action or given.get("type") == "bool":
        return None  # the first may refuse it; the second reads "False" as true
    if action.endswith("BooleanOptionalAction") or (None in keywords and not action and boolean):
        return "toggle"
    if action in ("'store_true'", "'store_false'"):
        return "bare"
    return "optional value" if given.get("nargs") == "'?'" else "value"


def _choices(node: ast.expr | None) -> frozenset[str] | None:
    if isinstance(node, ast.List | ast.Tuple) and all(
        isinstance(e, ast.Constant) for e in node.elts
    ):
        return frozenset(text for element in node.elts for text in _strings(element))
    return None


def _strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value


def _words(node: ast.AST) -> Iterator[str]:
    """Yield string constants and assigned names. A valid value appears as one of these."""
    yield from _strings(node)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id


def _flag(field: ast.AnnAssign) -> str:
    return "--" + ast.unparse(field.target).replace("_", "-")


def _is_boolean(annotation: ast.expr) -> bool:
    return any(isinstance(node, ast.Name) and node.id == "bool" for node in ast.walk(annotation))


def _is_option(field: ast.AnnAssign) -> bool:
    annotation = field.annotation
    return (
        isinstance(annotation, ast.Subscript)
        and ast.unparse(annotation.value) in _ANNOTATED
        and not any(getattr(node, "arg", None) == "no_cli" for node in ast.walk(annotation))
    )
