"""Follow the imports that loading some modules is certain to make. Nothing is run."""

import ast
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from stackpin._core.module_summary import Guard, Statement
from stackpin._core.python_syntax import parse
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.python_source import parents

Each = Callable[[Callable[[str], None], Iterable[str]], Iterable[None]]  # `map`, or a pool's


class Need(NamedTuple):
    """An import from another distribution."""

    item: Import
    package: str  # the importer
    file: str
    through: tuple[str, ...]  # the packages that lead to the importer, from the first
    guard: Guard
    replaced: bool
    after: tuple[Import, ...]  # it is made only if one of these fails

    def survives(self, lack: Import) -> bool:
        return self.guard is Guard.ALL or (self.guard is Guard.MODULE and lack.name is None)


class _Step(NamedTuple):
    item: Import
    chain: tuple[str, ...]  # the packages so far
    by: str = ""  # the module that asks


class Walk:
    """Visits each module of some packages once, however many times it is started."""

    def __init__(
        self,
        packages: Mapping[str, Modules],
        assume: Mapping[str, Collection[str]],  # by package: the conditions that hold
        each: Each = map,
    ) -> None:
        self.packages, self._assume, self._each = packages, assume, each
        self.visited: dict[str, str] = {}  # module -> package
        self.patches: dict[str, set[str]] = {}  # by package: what its loaded modules may add
        self._edit_path: set[str] = set()
        self.holders: dict[str, list[str]] = {}  # top-level module -> packages
        for name, modules in packages.items():
            for top in modules.tops:
                self.holders.setdefault(top, []).append(name)

    def start(self, modules: Iterable[str]) -> list[Need]:
        """The needs that no earlier start has reached."""
        needs: list[Need] = []
        steps = [_Step(Import(module, None), ()) for module in modules if self.owner(module)]
        asked: set[Import] = set()
        while steps:
            self._load({name for step in steps for name in _with_parents(step.item.module)})
            following: list[_Step] = []
            for step in steps:
                for module in _with_parents(step.item.module):
                    if module not in self.visited:
                        following += self._visit(module, step.chain, needs)
                if step.item.name and step.item not in asked:
                    asked.add(step.item)
                    following += self._for_name(step)
            steps = following
        return needs

    def is_avoided(self, need: Need, patcher: str | None = None) -> bool:
        """Whether the importer may bring its own copy, or code on the way may supply the name."""
        item, own = need.item, self.packages[need.package]
        if need.package in self._edit_path and item.top in own.vendored:
            return True
        involved = {
            need.package,
            patcher or need.package,
            *need.through,
            *self.holders.get(item.top, ()),
        }
        return any(is_patched(item, self.patches.get(package, set())) for package in involved)

    def assumed(self, package: str) -> frozenset[str]:
        return frozenset(self._assume.get(package, ()))

    def owner(self, module: str) -> str | None:
        holders = self.holders.get(module.partition(".")[0], ())
        return next((name for name in holders if module in self.packages[name].files), None)

    def _load(self, modules: set[str]) -> None:
        wanted: dict[str, list[str]] = {}
        for module in modules - self.visited.keys():
            if package := self.owner(module):
                wanted.setdefault(package, []).append(module)
        list(self._each(lambda package: self.packages[package].load(wanted[package]), wanted))

    def _visit(self, module: str, chain: tuple[str, ...], needs: list[Need]) -> Iterator[_Step]:
        if (package := self.owner(module)) is None:
            return
        self.visited[module] = package
        summary = self.packages[package].summary(module)
        self.patches.setdefault(package, set()).update(summary.patches)
        if summary.edits_path:
            self._edit_path.add(package)
        chain = (*(chain[: chain.index(package)] if package in chain else chain), package)
        yield from self._follow(summary.imports, module, chain, needs)

    def _follow(
        self,
        statements: Iterable[Statement],
        module: str,
        chain: tuple[str, ...],
        needs: list[Need],
    ) -> Iterator[_Step]:
        own, assume = self.packages[chain[-1]], self.assumed(chain[-1])
        for statement in statements:
            if not holds(statement.when, assume):
                continue
            source = own.absolute(statement.module, module)
            items = [Import(source, name) for name in statement.names or (None,)]
            if items[0].top in sys.stdlib_module_names:
                continue
            if not (statement.guard or statement.after):
                yield from (_Step(item, chain, module) for item in items)
            if not _is_own(own, source):
                needs += _needs(statement, items, own, module, chain)

    def _for_name(self, step: _Step) -> Iterator[_Step]:
        """`from a import b` may load a.b, or the module that a lazy table has for b."""
        module, name = step.item
        assert name
        package = self.owner(module)
        summary = self.packages[package].summary(module) if package else None
        if package and summary and name in summary.deferred:
            source = self.packages[package].absolute(summary.deferred[name], module)
            yield _Step(Import(source, name), step.chain)
        elif self.owner(f"{module}.{name}") and (
            summary is None or summary.lazy or step.by == module or name not in summary.names
        ):
            yield _Step(Import(f"{module}.{name}", None), step.chain)


def is_patched(item: Import, patches: set[str]) -> bool:
    return not patches.isdisjoint((item.name, item.module, *_with_parents(item.module)[1:]))


def _is_own(own: Modules, module: str) -> bool:
    """A namespace, such as `google`, is shared: it takes a module of the package's own."""
    return any(name in own.files or name in own.compiled for name in _with_parents(module))


def _needs(
    statement: Statement, items: list[Import], own: Modules, module: str, chain: tuple[str, ...]
) -> Iterator[Need]:
    after = tuple(Import(own.absolute(m, module), name or None) for m, name in statement.after)
    for item in items:
        file = own.files[module]
        yield Need(item, chain[-1], file, chain[:-1], statement.guard, statement.replaced, after)


@cache
def _with_parents(module: str) -> tuple[str, ...]:
    return (*parents(module), module)


def holds(conditions: Iterable[str], assume: frozenset[str]) -> bool:
    return all(_value(test, assume) for test in conditions)


@cache
def _value(test: str, assume: frozenset[str]) -> bool | None:
    """None if `assume` does not settle the condition."""
    module = parse(test)
    statement = module.body[0] if module and module.body else None
    return _evaluate(statement.value, assume) if isinstance(statement, ast.Expr) else None


def _evaluate(test: ast.expr, assume: frozenset[str]) -> bool | None:
    text = ast.unparse(test)
    if text in assume:
        return True
    if f"not {text}" in assume or (text.endswith("TYPE_CHECKING") and " " not in text):
        return False
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        value = _evaluate(test.operand, assume)
        return None if value is None else not value
    if isinstance(test, ast.BoolOp):
        values = {_evaluate(part, assume) for part in test.values}
        decisive = isinstance(test.op, ast.Or)
        return decisive if decisive in values else None if None in values else not decisive
    return None


def foreign_imports(
    modules: Modules, starts: Iterable[str], assume: Collection[str] = ()
) -> dict[Import, str]:
    """What one package is certain to import from others, with the first file that does."""
    found: dict[Import, str] = {}
    for need in Walk({"own": modules}, {"own": assume}).start(starts):
        if not (need.guard or need.after):
            found.setdefault(need.item, need.file)
    return found
