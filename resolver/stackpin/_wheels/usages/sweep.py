"""Where the modules that integrate an engine are entered: a start of the form `GLOB:*`."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from stackpin._index.cache import DiskCache
from stackpin._matrix.importers import Use
from stackpin._wheels.modules import Modules
from stackpin._wheels.usages.code import Code, code_of
from stackpin._wheels.usages.lookup import Readers, Release, cached
from stackpin._wheels.usages.spelled_out import Def, spelled_out

_READER = 2  # raise this when this file or spelled_out.py changes what it finds


class _Swept(Struct, array_like=True, frozen=True):
    code: Code = Code()
    defined: tuple[str, ...] = ()  # under no condition: `function`, `Class` and `Class.method`
    named: tuple[str, ...] = ()  # the names that it reads, with a dot before a member of `self`


def is_sweep(use: Use) -> bool:
    return all(start.endswith(":*") for start in use.starts)


class Sweeper:
    """Reads the releases of one package."""

    def __init__(self, readers: Readers, cache_dir: Path, assume: Collection[str]) -> None:
        assumed = frozenset(assume)
        store = DiskCache(cache_dir, "swept", _Swept)
        variant = f"{_READER} {sorted(assumed)}"
        self._read = cache(partial(cached, partial(_read, assumed), store, variant=variant))
        self._readers = readers._replace(code=lambda text: self._read(text).code)

    def release(self, modules: Modules) -> Release:
        return Release(modules, self._readers)

    def starts(self, modules: Modules, use: Use) -> list[str]:
        """The modules, and what only others call there.

        What they call themselves is reached by following them, and so only if nothing guards it.
        """
        globs = [start.removesuffix(":*") for start in use.starts]
        found = sorted(m for m in modules.files if any(fnmatchcase(m, glob) for glob in globs))
        files = modules.source.read_all([modules.files[module] for module in found], self._read)
        named = {name for file in files for name in file.named}
        return found + [
            f"{module}:{name}"
            for module, file in zip(found, files, strict=True)
            for name in file.defined
            if (name[name.index(".") :] if "." in name else name) not in named
        ]


def _read(assume: frozenset[str], text: str) -> _Swept:
    with suppress(RecursionError):
        module = spelled_out(assume, text)
        module.body = [node for node in module.body if not _is_test(node)]
        return _Swept(code_of(module.body), (*_defined(module),), (*sorted({*_named(module)}),))
    return _Swept()


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, Def) and node.name.startswith(("test_", "_test_"))


def _defined(module: ast.Module) -> Iterator[str]:
    for node in module.body:
        if isinstance(node, Def) and not node.name.startswith("_"):
            yield node.name
        elif isinstance(node, ast.ClassDef):
            yield node.name
            methods = (each.name for each in node.body if isinstance(each, Def))
            # Python goes on after an error in `__del__`.
            yield from (f"{node.name}.{name}" for name in methods if name != "__del__")


def _named(module: ast.Module) -> Iterator[str]:
    classes = {node.name for node in module.body if isinstance(node, ast.ClassDef)}
    for node in ast.walk(module):
        match node:
            case ast.Attribute(ast.Name(owner), name) if owner in ("self", "cls", *classes):
                yield f".{name}"
            case ast.Name(name) if name not in classes:
                yield name
