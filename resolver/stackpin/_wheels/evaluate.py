"""Work out an expression or a small method in a wheel from its syntax tree. None of it is run.

Whatever rests on the machine, the config or syntax that is not listed here raises `Undecided`.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from stackpin._core.python_syntax import parse
from stackpin._wheels.members import Members
from stackpin._wheels.python_source import absolute_module

_MOST_STEPS = 5000  # of one question; a cycle ends here
_LONGEST = 2000  # of a list
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
    ast.Add: operator.add,
    ast.Mod: lambda left, right: int(left) % right,
    ast.BitOr: lambda left, right: (*_members(left), *_members(right)),  # of types
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "sorted", "get_args"), tuple),
}
_WRAPPERS = ("A", "Annotated", "SkipValidation")  # their first argument is the type


class Undecided(Exception):
    pass


class Capability(NamedTuple):
    major: int
    minor: int


class _Member(NamedTuple):
    """Of an enum."""

    name: str
    value: Any


class Class(NamedTuple):
    path: str
    node: ast.ClassDef


_Scope = Mapping[str, Any]
_Names = dict[str, ast.stmt | None]  # None: it is bound or changed more than once


class Evaluator:
    """A list, a set and a `Literal` are all tuples, and `torch.float16` is "float16"."""

    def __init__(self, wheel: Members) -> None:
        self._wheel, self._steps = wheel, 0

    def value(self, path: str, node: ast.expr) -> Any:
        return self._ask(lambda: self._value(path, node, {}))

    def call(self, cls: Class, method: str, *arguments: object) -> Any:
        return self._ask(lambda: self._call(cls, self._lineage(cls), method, arguments))

    def field_type(self, cls: Class, name: str) -> Any:
        def annotation() -> Any:
            match self._find(self._lineage(cls), name):
                case owner, ast.AnnAssign(annotation=node):
                    return self._value(owner.path, node, {})
            raise Undecided

        return self._ask(annotation)

    def named(self, dotted: str) -> Any:
        module, _, name = dotted.rpartition(".")
        return self._ask(lambda: self._global(self._wheel.module_path(module), name))

    def _ask(self, question: Callable[[], Any]) -> Any:
        self._steps = 0
        try:
            return question()
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise Undecided from error

    def _global(self, path: str | None, name: str) -> Any:
        match path and self._wheel.read(path, _module_names).get(name), path:
            case ast.ClassDef() as node, str(path):
                return Class(path, node)
            case ast.ImportFrom(names=[alias]) as node, str(path):
                source = self._wheel.module_path(absolute_module(node, path))
                return self._global(source, alias.name)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value), str(path):
                return self._value(path, value, {})
        raise Undecided

    def _value(self, path: str, node: ast.expr, scope: _Scope) -> Any:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Undecided

        def of(part: ast.expr) -> Any:
            return self._value(path, part, scope)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name("bool"):
                return (True, False)
            case ast.Name(name):
                return scope[name] if name in scope else self._global(path, name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = (of(i.value) if isinstance(i, ast.Starred) else [of(i)] for i in items)
                return _bounded(tuple(item for part in parts for item in _items(part)))
            case ast.Dict(keys) if all(keys):
                return tuple(of(key) for key in keys if key)
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, [])]):
                each = of(source)
                each = self._enum(each) if isinstance(each, Class) else _items(each)
                return tuple(self._value(path, item, {**scope, name: one}) for one in each)
            case ast.Subscript(ast.Name(kind), inner):
                return self._type(kind, inner.elts if isinstance(inner, ast.Tuple) else [inner], of)
            case ast.BinOp(left, op, right):
                return _bounded(_OPERATORS[type(op)](of(left), of(right)))
            case ast.Compare(left, ops, rights):
                steps = zip(ops, (left, *rights), rights, strict=False)
                return all(_OPERATORS[type(op)](of(a), of(b)) for op, a, b in steps)
            case ast.BoolOp(op, operands):
                return (any if isinstance(op, ast.Or) else all)(map(of, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return not of(operand)
            case ast.IfExp(test, body, other):
                return of(body if of(test) else other)
            case ast.Attribute(ast.Name("torch"), name):
                return {"half": "float16", "float": "float32"}.get(name, name)
            case ast.Attribute(owner, name):
                return self._attribute(of(owner), name)
            case ast.Call(function, arguments, []):
                return self._called(function, tuple(map(of, arguments)), of, scope)
        raise Undecided

    def _type(self, kind: str, parts: list[ast.expr], of: Callable[[ast.expr], Any]) -> Any:
        if kind in _WRAPPERS:
            return of(parts[0])
        if kind not in ("Literal", "Optional", "Union"):
            raise Undecided
        values = [of(part) for part in parts]
        if kind == "Literal":
            values = [each if isinstance(each, tuple) else (each,) for each in values]
        return _bounded(tuple(item for each in values for item in _members(each)))

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Capability | _Member) and name in owner._fields:
            return getattr(owner, name)
        if isinstance(owner, Class) and name == "__members__":
            return tuple(member for member, _ in _assigned(owner.node))
        if isinstance(owner, Class) and name == "__annotations__" and not owner.node.bases:
            fields = (item for item in owner.node.body if isinstance(item, ast.AnnAssign))
            return tuple(ast.unparse(field.target) for field in fields)
        match self._find(self._lineage(owner), name) if isinstance(owner, Class) else None:
            case cls, ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return self._value(cls.path, value, {})
        raise Undecided

    def _enum(self, cls: Class) -> list[_Member]:
        return [_Member(n, self._value(cls.path, value, {})) for n, value in _assigned(cls.node)]

    def _called(
        self,
        function: ast.expr,
        arguments: tuple[Any, ...],
        of: Callable[[ast.expr], Any],
        scope: _Scope,
    ) -> Any:
        match function:
            case ast.Name("DeviceCapability"):
                return Capability(*arguments)
            case ast.Name(name) if not any(isinstance(each, Class) for each in arguments):
                return _FUNCTIONS[name](*arguments)
            case ast.Attribute(ast.Call(ast.Name("super"), []), method):
                return self._call(scope["cls"], iter(scope["super"]), method, arguments)
            case ast.Attribute(source, method):
                owner = of(source)
                if isinstance(owner, Class):
                    return self._call(owner, self._lineage(owner), method, arguments)
                if isinstance(owner, str) and method == "startswith":
                    return owner.startswith(*arguments)
                if method == "keys":
                    return _items(owner)
        raise Undecided

    def _call(
        self, cls: Class, lineage: Iterator[Class], method: str, arguments: tuple[Any, ...]
    ) -> Any:
        owner, node = self._find(lineage, method)
        if not isinstance(node, ast.FunctionDef):
            raise Undecided
        names = [each.arg for each in node.args.args if each.arg != "cls"]
        scope = {"cls": cls, "super": lineage, **dict(zip(names, arguments, strict=True))}
        return next(self._returns(owner.path, node.body, scope), None)

    def _returns(self, path: str, body: list[ast.stmt], scope: dict[str, Any]) -> Iterator[Any]:
        for node in body:
            match node:
                case ast.Return(ast.expr() as value):
                    yield self._value(path, value, scope)
                case ast.If(test, then, other):
                    taken = then if self._value(path, test, scope) else other
                    yield from self._returns(path, taken, scope)
                case ast.Assign([ast.Name(name)], value):
                    scope[name] = self._value(path, value, scope)
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    raise Undecided

    def _lineage(self, cls: Class) -> Iterator[Class]:
        """With several bases, the order is left open."""
        for _ in range(_LONGEST):
            yield cls
            base = self._value(cls.path, cls.node.bases[0], {}) if cls.node.bases else None
            if cls.node.bases[1:] or not isinstance(base, Class):
                return
            cls = base

    def _find(self, lineage: Iterator[Class], name: str) -> tuple[Class, ast.stmt | None]:
        for cls in lineage:
            if name in (names := _bound(cls.node.body)):
                return cls, names[name]
        raise Undecided


def _items(value: object) -> tuple[Any, ...]:
    if type(value) not in (tuple, list):
        raise Undecided
    return tuple(value)  # type: ignore[arg-type]


def _members(value: object) -> tuple[Any, ...]:
    return () if value is None else _items(value)


def _bounded(value: Any) -> Any:
    if isinstance(value, tuple | str | bytes) and len(value) > _LONGEST:
        raise Undecided
    return value


def _assigned(node: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for item in node.body:
        match item:
            case ast.Assign([ast.Name(name)], value):
                yield name, value


def _module_names(text: str) -> _Names:
    tree = parse(text)
    return _bound(tree.body if tree else [])


def _bound(body: list[ast.stmt]) -> _Names:
    names: _Names = {}
    for name, node in _bindings(body):
        names[name] = None if name in names else node
    return names


def _bindings(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt | None]]:
    for node in body:
        match node:
            case ast.ImportFrom(module, aliases, level):
                yield from (
                    (a.asname or a.name, ast.ImportFrom(module, [a], level)) for a in aliases
                )
            case (
                ast.ClassDef(name=name)
                | ast.FunctionDef(name=name)
                | ast.Assign([ast.Name(name)])
                | ast.AnnAssign(ast.Name(name))
            ):
                yield name, node
            case (
                ast.AugAssign(ast.Name(name))
                | ast.Assign([ast.Subscript(ast.Name(name))])
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
            ):
                yield name, None
            case ast.If() | ast.Try() | ast.For() | ast.With():
                inner = [*node.body, *getattr(node, "orelse", ())]
                yield from ((name, None) for name, _ in _bindings(inner))


def decided(question: Callable[[], Any]) -> Any:
    """None if it is not."""
    with suppress(Undecided):
        return question()
    return None
