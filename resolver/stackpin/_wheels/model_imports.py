"""What an engine's model modules import from transformers, and which releases have those names."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from stackpin._core.python_syntax import outline
from stackpin._matrix.fact_ranges import Fact
from stackpin._matrix.serves import LIBRARY
from stackpin._wheels.members import Members
from stackpin._wheels.python_source import absolute_module, parents

# Thousands of large files are read, so these stand in for the parser. An import in the first
# column is under no condition.
_LONG_STRING = re.compile(r'""".*?"""', re.S)
_IMPORT = re.compile(r"\nfrom (\.*)([\w.]*) import (\([^)]*\)|.*)|\nimport ([\w.]+)")
_COMMENT = re.compile(r"#.*")
_ALL = re.compile(r"\n__all__ = \[([^\]]*)\]")
_GLOBAL = re.compile(r"^\s+global +(.+)", re.M)
_FAST = re.compile(r"(Fast|_fast)$")


def import_facts(wheel: Members, modules: Iterable[str], own: Collection[str]) -> set[Fact]:
    """Follow the modules' imports through the packages in `own`. Dead ends are left out."""
    wheel.fetch(wheel.matching(f"{package.replace('.', '/')}/*" for package in own))
    inside = tuple(f"{package}." for package in own)
    edges: dict[str, set[str]] = {}
    queue = list(modules)
    while queue:
        module = queue.pop()
        path = wheel.module_path(module)
        if module in edges or path is None:
            continue
        edges[module] = set()
        for node, name in wheel.read(path, top_imports):
            source = absolute_module(node, path)
            if source.partition(".")[0] == LIBRARY:
                edges[module].add(f"{source}:{name}")
            else:
                named = (m for m in (source, f"{source}.{name}") if m.startswith(inside))
                edges[module].update(filter(wheel.module_path, named))
        edges[module].discard(f"{LIBRARY}:")
        queue += edges[module]
    useful = {item for items in edges.values() for item in items if ":" in item}
    while more := {m for m, items in edges.items() if m not in useful and items & useful}:
        useful |= more
    return {Fact("imports", m, item) for m, items in edges.items() for item in items & useful}


def top_imports(text: str) -> list[tuple[ast.ImportFrom, str]]:
    found = []
    code = _COMMENT.sub("", _LONG_STRING.sub("", f"\n{text}")).replace("\\\n", " ")
    for dots, module, names, whole in _IMPORT.findall(code):
        node = ast.ImportFrom(module or whole, [], len(dots))
        found += [(node, name) for name in re.findall(r"(\w+)(?: as \w+)?", names) or [""]]
    return found


def name_facts(wheel: Members, names: Collection[str]) -> set[Fact]:
    """Whether a release has each "module:name". It has one if its source leaves any doubt."""
    pairs = [(name, *name.split(":")) for name in names]
    wheel.fetch(filter(None, (wheel.module_path(module) for _, module, _ in pairs)))
    library = _Library(wheel)
    return {Fact("has", key, "yes" if library.has(m, name) else "no") for key, m, name in pairs}


class _Library:
    def __init__(self, wheel: Members) -> None:
        self._wheel = wheel
        self._top = wheel.text(f"{LIBRARY}/__init__.py")
        # From version 5, the "fast" modules and classes are other names for the plain ones.
        self._has_aliases = "_alias" in self._top
        self._exports: dict[str, set[str]] = {}

    def has(self, module: str, name: str) -> bool:
        if self._defines(module, name):
            return True
        if not self._has_aliases:
            return False
        named = re.search(rf'[".]{re.escape(module.partition(".")[2])}"', self._top)
        if named and self._wheel.module_path(module) is None:
            return True
        return self._defines(_FAST.sub("", module), _FAST.sub("", name))

    def _defines(self, module: str, name: str) -> bool:
        path = self._wheel.module_path(module)
        if path is None or not name:
            return path is not None
        names = self._wheel.read(path, _bound_names)
        if names is None or name in names or self._wheel.module_path(f"{module}.{name}"):
            return True
        if "*" not in names:
            return False
        if "define_import_structure" not in names:
            return True
        # Such a package offers all that the `__all__` of its modules name. Outside `auto`, a name
        # begins as its model's folder does, which spares fetching nearly the whole wheel.
        models = f"{LIBRARY}.models"
        likely = [f"{models}.{name[:2].lower()}*", f"{models}.auto"]
        files = "configuration_*" if name.endswith("Config") else "*"
        packages = [module] if models in parents(module) else likely
        return any(name in self._exported(f"{p.replace('.', '/')}/{files}") for p in packages)

    def _exported(self, glob: str) -> set[str]:
        if glob not in self._exports:
            paths = [path for path in self._wheel.matching([glob]) if "/modular_" not in path]
            self._exports[glob] = {n for names in self._wheel.read_all(paths, _all) for n in names}
        return self._exports[glob]


def _all(text: str) -> list[str]:
    return re.findall(r"\w+", " ".join(_ALL.findall(text)))


def _bound_names(text: str) -> frozenset[str] | None:
    """Every name that a module may bind, and its strings if it is lazy. None: it may be any."""
    top_level = outline(text)
    if top_level is None:
        return None
    names = {name for node in ast.walk(top_level) for name in _bound(node, "_LazyModule" in text)}
    names.update(re.findall(r"\w+", " ".join(_GLOBAL.findall(text))))
    return None if "__getattr__" in names else frozenset(names)


def _bound(node: ast.AST, lazy: bool) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif lazy and isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
