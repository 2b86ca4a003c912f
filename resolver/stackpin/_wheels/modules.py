"""The modules of one release, and whether they meet an import. Any doubt counts as a yes."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

from stackpin._core.module_summary import Summary, exported, summarize
from stackpin._wheels.python_source import parents

T = TypeVar("T")

_COMPILED = re.compile(r"(.+?)(\.[^./]+)?\.(?:so|pyc)")
_INSTALLED_AS_CODE = re.compile(r"[^/]+\.data/(?:pure|plat)lib/")
_VENDORS = re.compile(r"(vendor|third_?party|extern)\w*$")
_NOT_LOADED = re.compile(r"/(modular|convert)_[^/]*$")
# transformers 5 answers to its old "fast" names, and finds a tokenizer for many a model's name.
_FAST = re.compile(r"(Fast|_fast)$")


class Import(NamedTuple):
    module: str
    name: str | None  # None for `import module`

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]


class Source(Protocol):
    """The files of a wheel or an sdist."""

    @property
    def paths(self) -> Sequence[str]: ...

    def read_all(self, paths: Sequence[str], reader: Callable[[str], T]) -> list[T]: ...


class Modules:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.summaries: dict[str, Summary] = {}  # by path
        self.gathered: dict[str, frozenset[str]] = {}  # by package

    @cached_property
    def files(self) -> dict[str, str]:
        """The path of each module that has source."""
        found = {_dotted(path[:-3]): path for path in self.source.paths if path.endswith(".py")}
        packages = {name[:-9]: path for name, path in found.items() if name.endswith(".__init__")}
        return {n: path for n, path in found.items() if not n.endswith(".__init__")} | packages

    @cached_property
    def compiled(self) -> set[str]:
        paths = (path for path in self.source.paths if path.endswith((".so", ".pyc")))
        matches = filter(None, map(_COMPILED.fullmatch, paths))
        return {_dotted(match[1]).removesuffix(".__init__") for match in matches}

    @cached_property
    def folders(self) -> set[str]:
        """Any folder can be imported, as a namespace package."""
        direct = {path.rpartition("/")[0] for path in self.source.paths}
        return {name for folder in direct if folder for name in parents(_dotted(f"{folder}/x"))}

    @cached_property
    def tops(self) -> set[str]:
        return {name.partition(".")[0] for name in (*self.files, *self.compiled)}

    @cached_property
    def vendored(self) -> set[str]:
        """The top-level names that it may supply itself, by putting a folder on `sys.path`."""
        pairs = (module.rpartition(".") for module in self.files)
        return {
            name
            for folder, _, name in pairs
            if _VENDORS.search(folder)
            or (folder and folder not in self.files and self.is_package(f"{folder}.{name}"))
        }

    def holds(self, module: str) -> bool:
        return module in self.files or module in self.compiled or module in self.folders

    def is_package(self, module: str) -> bool:
        return self.files.get(module, "").endswith("/__init__.py")

    def load(self, modules: Iterable[str]) -> None:
        """Read these together, which takes fewer requests."""
        self.load_paths(self.files[module] for module in modules if module in self.files)

    def load_paths(self, paths: Iterable[str]) -> None:
        if new := sorted({path for path in paths if path not in self.summaries}):
            self.summaries.update(zip(new, self.source.read_all(new, summarize), strict=True))

    def summary(self, module: str) -> Summary:
        if (path := self.files[module]) not in self.summaries:
            self.load_paths([path])
        return self.summaries[path]

    def absolute(self, name: str, module: str) -> str:
        """The module that `name`, which may be relative, means inside `module`."""
        if not (level := len(name) - len(rest := name.lstrip("."))):
            return name
        base = [*module.split("."), *[""] * self.is_package(module)][:-level]
        return ".".join([*base, rest] if rest else base)

    def lacks(self, item: Import) -> Import | None:
        """What an import is certain to miss: the name, or its whole module."""
        if not self.holds(item.module):
            return Import(item.module, None) if self._lacks_module(item.module) else None
        if item.name is None or (item.name.startswith("__") and item.name != "__version__"):
            return None
        return None if self._may_have(item.module, item.name, set()) else item

    def spells(self, item: Import) -> bool:
        """Whether the files show that the import is met. Here a doubt counts as a no."""
        module, name = item
        if name is None or self.holds(f"{module}.{name}") or module in self.compiled:
            return self.holds(module)
        return module in self.files and name in self.spelled(module)

    def spelled(self, module: str, seen: frozenset[str] = frozenset()) -> frozenset[str]:
        """The names that a module's source gives it."""
        summary = self.summary(module)
        if summary.gathers:
            return summary.names | self.gathered_by(module)
        starred = {self.absolute(star, module) for star in summary.stars} & self.files.keys()
        self.load(starred)
        seen |= {module}
        taken = (name for other in starred - seen for name in self.spelled(other, seen | starred))
        return summary.names | {name for name in taken if not name.startswith("_")}

    def gathered_by(self, package: str) -> frozenset[str]:
        """The names in the `__all__` of the modules that a package's lazy table takes in."""
        if package not in self.gathered:
            below = f"{package}.models." if f"{package}.models" in self.files else f"{package}."
            paths = [path for name, path in self.files.items() if name.startswith(below)]
            lists = self.source.read_all([p for p in paths if not _NOT_LOADED.search(p)], exported)
            self.gathered[package] = frozenset(name for names in lists for name in names)
        return self.gathered[package]

    def _lacks_module(self, module: str) -> bool:
        above = [name for name in parents(module) if self.holds(name)]
        # Other distributions may add to a namespace package.
        if not (regular := [name for name in above if name in self.files]):
            return False
        if not self.compiled.isdisjoint(above):
            return False
        self.load(regular)
        child = module.removeprefix(f"{above[-1]}.").partition(".")[0]
        for name in regular:
            summary = self.summary(name)
            if summary.lazy:
                aliased = summary.finds_modules or summary.makes_modules
                if aliased and (child in summary.names or _FAST.search(child)):
                    return False
            elif (
                summary.finds_modules
                or (
                    summary.makes_modules
                    and (name == above[-1] or f"{above[-1]}.{child}" in summary.patches)
                )
                or (name == above[-1] and summary.open)
            ):
                return False
        return True

    def _may_have(self, module: str, name: str, seen: set[str]) -> bool:
        if module in seen:
            return False
        seen.add(module)
        if module in self.compiled or self.holds(f"{module}.{name}"):
            return True
        if module not in self.files:
            return not (self.holds(module) and self._lacks_module(f"{module}.{name}"))
        summary = self.summary(module)
        if summary.open or name in summary.names or (summary.finds_modules and not summary.lazy):
            return True
        if summary.gathers:
            plain = _FAST.sub("", name)
            if self._has_aliases and plain.endswith("Tokenizer"):
                return True
            gathered = self.gathered_by(module)
            return name in gathered or (
                self._has_aliases and (plain in gathered or plain in summary.names)
            )
        starred = [self.absolute(star, module) for star in summary.stars]
        if summary.lazy:  # these are for type checkers, and its stand-ins have no other names
            starred = [other for other in starred if ".dumm" not in other]
        self.load(starred)
        return any(self._may_have(other, name, seen) for other in starred)

    @cached_property
    def _has_aliases(self) -> bool:
        summaries = (self.summary(top) for top in self.tops if top in self.files)
        return any(s.lazy and (s.finds_modules or s.makes_modules) for s in summaries)


def _dotted(stem: str) -> str:
    if ".data/" in stem:
        stem = _INSTALLED_AS_CODE.sub("", stem)
    return stem.replace("/", ".")
