"""Rewrite a file so that `read_code` sees what it only implies.

That is the keys of a `**options`, the class of an annotated parameter, and which of two
definitions holds.
"""

import ast
from collections import Counter
from collections.abc import Iterator

from stackpin._core.module_summary import bound, flatten
from stackpin._core.python_syntax import parse
from stackpin._wheels.import_walk import holds

INSTANCE = "__instance__"  # `T.__instance__` stands for a parameter that is annotated with T

Def = ast.FunctionDef | ast.AsyncFunctionDef

_TESTS = ("isinstance", "hasattr", "getattr", "type")
_KEEPS_KEYS = ("copy", "get", "items", "keys", "setdefault", "update", "values")
_ONLY_SHOWS = ("debug", "info", "print", "warning")


def spelled_out(assume: frozenset[str], text: str) -> ast.Module:
    module = parse(text) or ast.Module([], [])
    module.body = [*_settled(module.body, assume)]
    for node in module.body:
        for function in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(function, Def):
                function.body = [*_settled(function.body, assume)]
                _name_keywords(function)
                _name_classes(function)
    return module


def _settled(body: list[ast.stmt], assume: frozenset[str]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If) and holds([ast.unparse(node.test)], assume):
            yield from _settled(node.body, assume)
        else:
            yield node


def _name_keywords(function: Def) -> None:
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    unpacked = [(call, each.value) for call in calls for each in call.keywords if not each.arg]
    for call, value in unpacked:
        keys = _literal_keys(value) or _keys(function, ast.unparse(value), call.lineno)
        call.keywords += (ast.keyword(key, ast.Constant(None)) for key in dict.fromkeys(keys))


def _keys(function: Def, name: str, line: int) -> list[str]:
    """Those that the dict `name` is sure to have at a line."""
    keys: list[str] = []
    made: set[ast.AST] = set()
    for node in (each for each in function.body if (each.end_lineno or line) < line):
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                if ast.unparse(target) == name:
                    keys = _literal_keys(value)
                    made.add(target)
                elif isinstance(target, ast.Subscript) and ast.unparse(target.value) == name:
                    keys += _strings([target.slice])
            case ast.Expr(ast.Call(ast.Attribute(owner, "setdefault" | "update" as how)) as call):
                if ast.unparse(owner) == name and how == "setdefault":
                    keys += _strings([*call.args[:1]])
                elif ast.unparse(owner) == name:
                    keys += _literal_keys(ast.Call(ast.Name("dict"), call.args, call.keywords))
    for part in ast.walk(function) if keys else ():
        for child in ast.iter_child_nodes(part):
            is_use = isinstance(child, ast.Name | ast.Attribute) and ast.unparse(child) == name
            if is_use and child not in made and not _keeps_keys(part, child):
                return []
    return keys


def _keeps_keys(parent: ast.AST, child: ast.AST) -> bool:
    """Whatever else gets hold of a dict may take keys out."""
    match parent:
        case ast.Attribute(attr=method):
            return method in _KEEPS_KEYS
        case ast.Subscript(ctx=context):
            return not isinstance(context, ast.Del)
        case ast.Call(callee):
            return ast.unparse(callee).endswith(_ONLY_SHOWS)
        case ast.keyword(None) | ast.FormattedValue() | ast.Compare():
            return True
        case ast.Dict(keys, values):
            return any(not k and v is child for k, v in zip(keys, values, strict=True))
    return False


def _literal_keys(node: ast.expr) -> list[str]:
    match node:
        case ast.Dict(keys):
            return _strings(keys)
        case ast.Call(ast.Name("dict"), args, keywords):
            given = [key for each in args for key in _literal_keys(each)]
            return given + [each.arg for each in keywords if each.arg]
    return []


def _strings(nodes: list[ast.expr | None]) -> list[str]:
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str) and value.isidentifier()]


def annotated_class(hint: ast.expr | None) -> ast.expr | None:
    """The one class that an annotation names, besides None."""
    match hint:
        case ast.Constant(str(text)):
            body = module.body if (module := parse(text)) else []
            return annotated_class(getattr(body[0], "value", None)) if body else None
        case ast.Subscript(ast.Name("Optional"), inner):
            return annotated_class(inner)
        case ast.BinOp(inner, ast.BitOr(), ast.Constant(None)):
            return annotated_class(inner)
        case ast.Name() | ast.Attribute():
            return hint
    return None


def _name_classes(function: Def) -> None:
    """A name that is bound again, or whose class is tested, may be anything."""
    nodes = list(flatten(function.body, typing=False))
    doubts = Counter(name for node in nodes for name in bound(node))
    for part in ast.walk(function):
        if isinstance(part, ast.Call) and part.args and ast.unparse(part.func) in _TESTS:
            doubts[ast.unparse(part.args[0])] += 2
    known: dict[str, ast.expr] = {}
    for each in (*function.args.args, *function.args.kwonlyargs):
        if not doubts[each.arg] and (kind := annotated_class(each.annotation)):
            known[each.arg] = ast.Attribute(kind, INSTANCE)
    for node in nodes if known else ():
        match node:
            case ast.Assign([ast.Name(name)], ast.Attribute() as value) if doubts[name] == 1:
                if _root(value) in known and not doubts[ast.unparse(value)]:
                    known[name] = value
    owners = [part for part in ast.walk(function) if isinstance(part, ast.Attribute)]
    for part in owners:
        if isinstance(part.value, ast.Name) and part.value.id in known:
            part.value = known[part.value.id]


def _root(node: ast.expr) -> str:
    return ast.unparse(node).partition(".")[0]
