"""Read the Python files that a model's `auto_map` names. Nothing is run."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import decode_source
from typing import NamedTuple

from stackpin._core.errors import InputError, OperationalError
from stackpin._core.model import Code, CodeFile, Part, passage_key
from stackpin._core.module_summary import Statement, Summary, summarize
from stackpin._core.python_syntax import parse
from stackpin._core.text import printable
from stackpin._matrix.model_code import lacking_releases
from stackpin._matrix.rules import rules
from stackpin._matrix.store import Matrix
from stackpin._model.config import MAX_CONFIG_BYTES, Config
from stackpin._model.files import ModelFiles

MOST_FILES = 64
MAX_CODE_BYTES = 1 << 20

_SETTINGS = ("processor_config.json", "preprocessor_config.json")
_REFERENCE = re.compile(
    r"(?:(\w[\w.-]{0,95}/\w[\w.-]{0,95})--)?(\w[\w-]{0,120})\.(\w{1,120})", re.ASCII
)

Opener = Callable[[str], ModelFiles]  # the files of another repository


class _Source(NamedTuple):
    tree: ast.Module
    summary: Summary
    text: str  # in one spelling, without comments and docstrings


def read_code(
    files: ModelFiles, config: Config, tokenizer: Config, opener: Opener, matrix: Matrix
) -> Code | None:
    """None if no file names any."""
    named = list(_entries(config, tokenizer))
    reader = _Reader(files, opener)
    for name in _SETTINGS:
        try:
            settings = Config.parse(files.read(name, MAX_CONFIG_BYTES) or b"{}", files.label(name))
            named += [each for each in _entries(settings, settings) if each[1] == "processor"]
        except (InputError, OperationalError) as error:
            reader.fail("processor", error)
    for reference, part in named:
        try:
            reader.load(reference, part)
        except (InputError, OperationalError) as error:
            reader.fail(part, error)
    return reader.code(matrix) if named else None


def _entries(config: Config, tokenizer: Config) -> Iterator[tuple[str, Part]]:
    """Of several classes for the model or the tokenizer, only the usual one is sure to load."""
    stated = tokenizer.values.get("auto_map")
    own = (
        {"AutoTokenizer": stated}
        if isinstance(stated, list)
        else tokenizer.section("auto_map").values
    )
    models = []
    for key, value in {**config.section("auto_map").values, **own}.items():
        if key.startswith("AutoModel"):
            models.append(str(value))
        elif key == "AutoTokenizer":  # the slow class, and then the fast one
            classes = list(filter(None, value if isinstance(value, list) else [value]))
            yield from ((str(each), "tokenizer") for each in classes[-1:])
        elif key == "AutoConfig":
            yield str(value), "config"
        elif key.endswith(("Processor", "FeatureExtractor")):
            yield str(value), "processor"
    usual = [each for each in models if each.rpartition(".")[2] in config.items("architectures")]
    yield from ((each, "model") for each in (usual or models)[:1])


class _Reader:
    def __init__(self, files: ModelFiles, opener: Opener) -> None:
        self._files, self._opener = files, opener
        self._sources: dict[tuple[str, str], _Source | None] = {}  # by repository and module
        self._parts: dict[tuple[str, str], dict[Part, None]] = {}
        self._named: set[tuple[str, str]] = set()
        self._unread: dict[str, str] = {}

    def fail(self, part: Part, error: Exception) -> None:
        self._unread.setdefault(part, printable(str(error))[:300])

    def load(self, reference: str, part: Part) -> None:
        found = _REFERENCE.fullmatch(reference)
        if found is None:
            raise InputError(f"auto_map holds {reference[:60]!r}, which is not MODULE.CLASS")
        repository, entry, name = found.groups("")
        self._named.add((repository, entry))
        queue = {entry: True}  # each with whether it must be a file
        while queue:
            module, is_needed = queue.popitem()
            source = self._source(repository, module)
            if source is None and is_needed:
                raise InputError(f"{repository or 'the model'} has no {_path(module)}")
            if source is None or part in self._parts.setdefault((repository, module), {}):
                continue
            summary = source.summary
            if module == entry and not (name in summary.names or summary.stars or summary.open):
                raise InputError(f"{_path(module)} does not define {name}")
            self._parts[repository, module][part] = None
            queue |= _relatives(module, _certain(summary))

    def _source(self, repository: str, module: str) -> _Source | None:
        if (repository, module) not in self._sources:
            if len(self._sources) >= MOST_FILES:
                raise InputError(f"it has more than the limit of {MOST_FILES} files")
            files = self._opener(repository) if repository else self._files
            data = files.read(_path(module), MAX_CODE_BYTES)
            self._sources[repository, module] = None if data is None else _parsed(data, module)
        return self._sources[repository, module]

    def code(self, matrix: Matrix) -> Code:
        conditions = (rule.model.code for rule in rules(matrix) if rule.model and rule.model.code)
        patterns = {passage_key(p): p for each in conditions for p in each.patterns}
        sources = {key: each for key, each in self._sources.items() if each and self._parts[key]}
        # Code that has been mended may put a removed name back, or add to the module path.
        patched = {name for each in sources.values() for name in each.summary.patches}
        patched |= {name for each in sources.values() for name in _assigned(each.tree)}
        finds_own = any(s.summary.edits_path or s.summary.makes_modules for s in sources.values())
        files = []
        for key, (tree, summary, text) in sources.items():
            absolute = [each for each in _certain(summary) if not each.module.startswith(".")]
            items = (
                f"{each.module}:{name}".rstrip(":")
                for each in absolute
                for name in each.names or ("",)
                if patched.isdisjoint((name, each.module))
            )
            modules = [each.module for each in absolute]
            modules += _demanded(tree) if key in self._named else ()
            tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
            files.append(
                CodeFile(
                    _path(key[1]),
                    tuple(self._parts[key]),
                    tuple(sorted({item for item in items if lacking_releases(matrix, item)})),
                    () if finds_own else tuple(sorted(tops)),
                    tuple(key for key, each in patterns.items() if re.search(each, text, re.M)),
                )
            )
        return Code(tuple(files), " ".join(patterns), tuple(self._unread.items()))


def _path(module: str) -> str:
    return f"{module.replace('.', '/')}.py"


def _parsed(data: bytes, module: str) -> _Source:
    try:
        text = decode_source(data)
        if tree := parse(text):
            for node in ast.walk(tree):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value = ast.Constant(...)
            return _Source(tree, summarize(text), f"{ast.unparse(tree)}\n")
    except (SyntaxError, ValueError, LookupError, RecursionError):
        pass
    raise InputError(f"{_path(module)} cannot be parsed as Python")


def _assigned(tree: ast.Module) -> Iterator[str]:
    """The attributes that it may set anywhere, also through a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif (
            isinstance(node, ast.Constant) and isinstance(node.value, str) and "." not in node.value
        ):
            yield node.value


def _certain(summary: Summary) -> list[Statement]:
    return [each for each in summary.imports if not (each.when or each.guard or each.after)]


def _relatives(module: str, statements: Iterable[Statement]) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for each in statements:
        level = len(each.module) - len(rest := each.module.lstrip("."))
        if level > module.count(".") + 1:
            raise InputError(f"{_path(module)} imports from outside the model's folder")
        if level:
            names = [rest] if rest else each.names
            found |= {".".join([*module.split(".")[:-level], name]): bool(rest) for name in names}
    return found


def _demanded(tree: ast.Module) -> Iterator[str]:
    """What transformers demands before it loads a file, even if only a function imports it."""
    queue: list[ast.AST] = [tree]
    for node in queue:
        if isinstance(node, ast.Import) and not (node.names[1:] or node.names[0].asname):
            yield node.names[0].name
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
        elif isinstance(node, ast.If) and any(isinstance(n, ast.Call) for n in ast.walk(node.test)):
            continue
        elif not isinstance(node, ast.Try | ast.expr):
            queue += ast.iter_child_nodes(node)
