"""Find what a dotted name stands for in one release. In doubt, the answer is None."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, TypeVar

from stackpin._core.module_summary import summarize
from stackpin._index.cache import DiskCache
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.usages.code import (
    Class,
    Code,
    Function,
    Signature,
    Step,
    joined,
    read_code,
    read_loading,
)
from stackpin._wheels.usages.hints import Hints, read_hints

T = TypeVar("T")

_READER = 1  # raise this when code.py or hints.py changes what it finds
_DEEPEST = 20  # of re-exports and of base classes, which may form a cycle


class Type(NamedTuple):
    module: str
    name: str


class Routine(NamedTuple):
    module: str
    name: str
    function: Function
    owner: Type | None = None  # the class that defines it
    instance: Type | None = None  # the class that it was looked up on


class Foreign(NamedTuple):
    """It is in another distribution."""

    reference: str


class Missing(NamedTuple):
    lack: Import  # a member's name has its class in front


class Present(NamedTuple):
    """It is there, and nothing more is known."""


Found = Type | Routine | Foreign | Missing | Present | None


class Readers(NamedTuple):
    code: Callable[[str], Code] = read_code
    loading: Callable[[str], tuple[Step, ...]] = read_loading
    hints: Callable[[str], Hints] = read_hints


def cached_readers(cache_dir: Path) -> Readers:
    """Most files are the same from one release to the next."""
    return Readers(
        partial(cached, read_code, DiskCache(cache_dir, "code", Code)),
        partial(cached, read_loading, DiskCache(cache_dir, "loading", tuple[Step, ...])),
        partial(cached, read_hints, DiskCache(cache_dir, "hints", Hints)),
    )


def cached(read: Callable[[str], T], cache: DiskCache[T], text: str, variant: str = "") -> T:
    key = f"{_READER} {sha256(text.encode(errors='replace')).hexdigest()}{variant}"
    if (found := cache.get(key)) is None:
        cache.put(key, found := read(text))
    return found


class Release:
    """`stubs` gives the .pyi files that hold the names of a module's compiled part."""

    def __init__(
        self,
        modules: Modules,
        readers: Readers | None = None,
        stubs: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.modules, self._readers, self._stubs = modules, readers or Readers(), stubs or {}
        self._code: dict[str, Code] = {}
        self._references: dict[Type, dict[str, list[tuple[str, Step]]]] = {}

    def loading(self, modules: Sequence[str]) -> list[tuple[Step, ...]]:
        paths = [self.modules.files[name] for name in modules]
        return self.modules.source.read_all(paths, self._readers.loading)

    def code(self, module: str) -> Code:
        if module not in self._code:
            path = self.modules.files[module]
            [self._code[module]] = self.modules.source.read_all([path], self._readers.code)
        return self._code[module]

    def hints(self, module: str) -> Hints:
        return self.modules.source.read_all([self.modules.files[module]], self._readers.hints)[0]

    def find(self, reference: str, inside: str = "", depth: int = 0) -> Found:
        """`inside` is the module that holds the reference."""
        source, _, dotted = reference.partition(":")
        module = self.modules.absolute(source, inside) if source else inside
        parts = dotted.split(".") if dotted else []
        if module.partition(".")[0] not in self.modules.tops:
            return Foreign(joined(f"{module}:", parts))
        if depth > _DEEPEST:
            return None
        if not self.modules.holds(module):
            lack = self.modules.lacks(Import(module, None))
            return Missing(lack) if lack and not depth else None
        if not parts:
            return Present()
        if not source and parts[0] not in self.modules.summary(module).names:
            return None  # a builtin, or a name from a star
        return self._in_module(module, parts, depth)

    def _in_module(self, module: str, parts: list[str], depth: int) -> Found:
        name, *rest = parts
        below = f"{module}.{name}"
        code = self.code(module) if module in self.modules.files else Code()
        if name in code.functions:
            return None if rest else Routine(module, name, code.functions[name])
        if name in code.classes:
            return self.member(Type(module, name), rest) if rest else Type(module, name)
        source, _, other = code.imported.get(name, "").partition(":")
        if source and (self.modules.absolute(source, module), other) != (module, name):
            found = self.find(joined(code.imported[name], rest), module, depth + 1)
            # What a module fails to import is no fault of the one that asks it.
            return None if isinstance(found, Missing) and not rest else found
        is_bound = module in self.modules.files and name in self.modules.summary(module).defined
        if self.modules.holds(below) and not is_bound:
            return self.find(joined(f"{below}:", rest), module, depth)
        if self._lacks(Import(module, name)):
            return Missing(Import(module, name))
        if is_bound or name in self._typed(module):
            return None if rest else Present()
        for star in self.modules.summary(module).stars if module in self.modules.files else ():
            if self.modules.spells(Import(self.modules.absolute(star, module), name)):
                return self.find(joined(f"{star}:", parts), module, depth + 1)
        return None

    def _typed(self, module: str) -> set[str]:
        source = self.modules.source
        paths = [path for path in self._stubs.get(module, ()) if path in source.paths]
        return {name for stub in source.read_all(paths, summarize) for name in stub.names}

    def _lacks(self, item: Import) -> bool:
        """With its stubs, even a module that makes names as it runs has a known list."""
        if not (typed := self._typed(item.module)):
            return self.modules.lacks(item) is not None
        if item.name in typed or self.modules.spells(item):
            return False
        return item.name not in self.quoted(item.module)

    def quoted(self, module: str) -> set[str]:
        """The words that a module has as strings."""
        return self.modules.source.read_all([self.modules.files[module]], quoted_in)[0]

    def body(self, kind: Type) -> Class:
        return self.code(kind.module).classes[kind.name]

    def lineage(self, kind: Type, depth: int = 0) -> list[Type | Foreign | None]:
        """The class and its bases, in the order of look-up. The standard library's are left out."""
        found: list[Type | Foreign | None] = [kind]
        for reference in self.body(kind).bases:
            base = self.find(reference, kind.module) if reference and depth < _DEEPEST else None
            if isinstance(base, Type):
                found += self.lineage(base, depth + 1)
            elif not isinstance(base, Foreign):
                found += [None] * (reference != ":object")
            elif not _is_inert(base):
                found.append(base)
        return [each for at, each in enumerate(found) if each not in found[at + 1 :]]

    def member(self, kind: Type, parts: Sequence[str], after: Type | None = None) -> Found:
        """`after` skips the classes up to that one, as `super()` does."""
        name, *rest = parts
        lineage = self.lineage(kind)
        lineage = lineage[lineage.index(after) + 1 :] if after in lineage and after else lineage
        for each in lineage:
            if not isinstance(each, Type):
                is_last = each and each is lineage[-1]
                return Foreign(joined(each.reference, parts)) if each and is_last else None
            body = self.body(each)
            if name in body.attributes:
                if not rest:
                    return Present()
                maker = body.attributes[name]
                is_named = maker and not maker.startswith(("self:", "super:"))
                return self.find(joined(maker, rest), each.module) if is_named else None
            if name in body.methods:
                method = Routine(each.module, f"{each.name}.{name}", body.methods[name], each, kind)
                return None if rest else method
            if body.open:
                return None
        return None if name[:2] == "__" else Missing(Import(kind.module, f"{kind.name}.{name}"))

    def annotated(self, kind: Type, parts: Sequence[str]) -> Found:
        """Like `member`, but it takes a field to be of the class that it is annotated with."""
        name, *rest = parts
        for each in self.lineage(kind) if rest else ():
            if not isinstance(each, Type):
                break
            if hint := self.hints(each.module).classes.get(f"{each.name}.{name}"):
                inner = self.find(f":{hint}", each.module)
                return self.annotated(inner, rest) if isinstance(inner, Type) else None
        return self.member(kind, parts)

    def methods(self, kind: Type) -> dict[str, Routine]:
        own = (each for each in self.lineage(kind) if isinstance(each, Type))
        found = {n: self.member(kind, [n]) for each in own for n in self.body(each).methods}
        return {name: each for name, each in found.items() if isinstance(each, Routine)}

    def references(self, kind: Type) -> dict[str, list[tuple[str, Step]]]:
        """The steps of a class's methods by what they refer to, each with the method's name."""
        if kind not in self._references:
            found = self._references[kind] = {}
            for name, method in self.methods(kind).items():
                for step in method.function.steps:
                    found.setdefault(step.reference, []).append((name, step))
        return self._references[kind]

    def constructor(self, kind: Type) -> Found:
        own = [self.body(each) for each in self.lineage(kind) if isinstance(each, Type)]
        if any("__new__" in body.methods for body in own):
            return None
        first = next((b for b in own if b.fields is not None or "__init__" in b.methods), None)
        if first is None or "__init__" in first.methods:
            return self.member(kind, ["__init__"])
        if len(own) < len(self.lineage(kind)):
            return None
        fields = tuple(name for body in own for name in body.fields or body.attributes)
        return Routine(*kind, Function(Signature((), fields, (), more_positional=True)))


def quoted_in(text: str) -> set[str]:
    return set(re.findall(r"[\"'](\w+)[\"']", text))


def _is_inert(base: Foreign) -> bool:
    top = re.split("[.:]", base.reference)[0]
    return top in sys.stdlib_module_names or top in ("msgspec", "typing_extensions")
