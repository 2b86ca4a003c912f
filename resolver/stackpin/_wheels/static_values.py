"""The tables and class facts that a module defines, as far as they are plain without running it.

A condition is false unless it is assumed: what engines put under one is for other hardware.
"""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from stackpin._core.errors import InputError
from stackpin._core.python_syntax import parse
from stackpin._wheels.members import Members
from stackpin._wheels.python_source import absolute_module

_DEEPEST = 8  # of re-exports and base classes; a cycle ends here


class Entry(NamedTuple):
    key: str
    value: ast.expr
    table: str  # the innermost one that holds it


class _Class(NamedTuple):
    bases: list[str]
    members: dict[str, list[ast.stmt]]  # attributes and small methods, as statements that return


class _Module(NamedTuple):
    classes: dict[str, _Class]
    imports: dict[str, tuple[ast.ImportFrom, str]]  # in any scope: tables import lazily


class Reader:
    def __init__(self, wheel: Members, assume: Collection[str]) -> None:
        self._wheel, self._assume = wheel, assume

    def tables(self, path: str) -> dict[str, list[Entry]]:
        """Every mapping that the file assigns to a name, with its spreads and updates."""
        tree = parse(self._wheel.text(path))
        if tree is None:
            wheel = self._wheel.filename
            raise InputError(f"this Python cannot parse {path} in {wheel}; try a newer one")
        tables: dict[str, list[Entry]] = {}
        for node in self._run(tree.body, into_functions=True):
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ):
                    tables[name] = list(self._entries(path, value, name, tables))
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "update"), [value])):
                    new = list(self._entries(path, value, name, tables))
                    tables.setdefault(name, []).extend(new)  # the table may be an imported one
                case ast.Assign([ast.Subscript(ast.Name(id=name), key)], value) if name in tables:
                    if text := self._text(path, key):
                        tables[name].append(Entry(text, value, name))
        return tables

    def classes(self, path: str) -> list[str]:
        return list(self._wheel.read(path, _index).classes)

    def origin(self, path: str, name: str) -> str | None:
        """The top-level package that the file imports a name from."""
        imported = self._wheel.read(path, _index).imports.get(name)
        return absolute_module(imported[0], path).partition(".")[0] if imported else None

    def member(self, path: str, name: str, member: str, depth: int = 0) -> ast.expr | None:
        """A class's attribute, or what its method returns. The class may be an imported one."""
        module = self._wheel.read(path, _index)
        if depth > _DEEPEST:
            return None
        if name not in module.classes:
            if name not in module.imports:
                return None
            node, original = module.imports[name]
            source = self._wheel.module_path(absolute_module(node, path))
            return self.member(source, original, member, depth + 1) if source else None
        bases, members = module.classes[name]
        if member not in members:
            inherited = (self.member(path, base, member, depth + 1) for base in bases)
            return next(filter(None, inherited), None)
        value = next(
            (n.value for n in self._run(members[member]) if isinstance(n, ast.Return)), None
        )
        while isinstance(value, ast.IfExp):
            value = value.body if self._holds(value.test) else value.orelse
        match value:
            case ast.Call(ast.Attribute(ast.Name(id=other), method), []):
                return self.member(path, other, method, depth + 1)
        return value

    def _run(self, body: list[ast.stmt], into_functions: bool = False) -> Iterator[ast.stmt]:
        for node in body:
            if isinstance(node, ast.If):
                yield from self._run(node.body if self._holds(node.test) else node.orelse)
            elif isinstance(node, ast.Try | ast.With) or (
                isinstance(node, ast.FunctionDef) and into_functions
            ):
                yield from self._run(node.body)
            else:
                yield node

    def _holds(self, test: ast.expr) -> bool:
        match test:
            case ast.BoolOp(op, parts):
                return (any if isinstance(op, ast.Or) else all)(map(self._holds, parts))
            case ast.UnaryOp(ast.Not(), operand):
                return not self._holds(operand)
        return ast.unparse(test) in self._assume

    def _entries(
        self, path: str, node: ast.expr, table: str, tables: dict[str, list[Entry]]
    ) -> Iterator[Entry]:
        pairs: list[tuple[ast.expr | None, ast.expr]] = []  # no key: a spread
        match node:
            case ast.Name(id=name) | ast.Call(ast.Attribute(ast.Name(id=name), "copy")):
                yield from tables.get(name, ())
            case ast.Dict(keys, values):
                pairs += zip(keys, values, strict=True)
            case ast.Call(_, arguments, keywords):
                pairs += [(None, argument) for argument in arguments]
                pairs += [(ast.Constant(k.arg) if k.arg else None, k.value) for k in keywords]
            case ast.List(items):
                pairs += [
                    (i.elts[0], i.elts[-1]) for i in items if isinstance(i, ast.Tuple) and i.elts
                ]
                # A list of classes, which a loop registers by their model types.
                names = (item for item in items if isinstance(item, ast.Name))
                pairs += [(ast.Attribute(item, "model_type"), item) for item in names]
            case ast.DictComp(ast.Attribute(attr="model_type"), _, [loop]):
                pairs.append((None, loop.iter))
        for key, value in pairs:
            if key is None:
                yield from self._entries(path, value, table, tables)
            elif text := self._text(path, key):
                yield Entry(text, value, table)

    def _text(self, path: str, node: ast.expr | None) -> str | None:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Attribute(ast.Name(id=name), attribute):
                value = self.member(path, name, attribute)
                return self._text(path, value) if isinstance(value, ast.Constant) else None
        return None


def _index(text: str) -> _Module:
    module = _Module({}, {})
    tree = parse(text)
    for node in _statements(tree.body if tree else []):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module.imports.setdefault(alias.asname or alias.name, (node, alias.name))
        elif isinstance(node, ast.ClassDef):
            bases = [base.id for base in node.bases if isinstance(base, ast.Name)]
            module.classes.setdefault(node.name, _Class(bases, dict(_members(node))))
    return module


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Without the bodies of `except`, which hold stand-ins for what could not be imported."""
    for node in body:
        yield node
        if isinstance(node, ast.If | ast.Try):
            yield from _statements(node.body + node.orelse)
        elif isinstance(node, ast.FunctionDef):
            yield from _statements(node.body)


def _members(node: ast.ClassDef) -> Iterator[tuple[str, list[ast.stmt]]]:
    for item in node.body:
        match item:
            case ast.Assign([ast.Name(id=name)], value) | ast.AnnAssign(
                ast.Name(id=name), _, ast.expr() as value
            ):
                yield name, [ast.Return(value)]
            case ast.FunctionDef(name=name, args=ast.arguments(args=[] | [_])):
                yield name, item.body
