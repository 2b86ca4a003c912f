"""What a dependency's annotations and `**kwargs` say, for the usages that a sweep finds."""

import ast
from collections.abc import Iterator

from msgspec import Struct

from stackpin._core.python_syntax import parse
from stackpin._wheels.usages.spelled_out import Def, annotated_class


class Forward(Struct, array_like=True, frozen=True):
    """A function hands the keywords that it does not name to one callee."""

    callee: str
    spelled: tuple[str, ...]  # its strings, which may be keywords that it takes out


class Hints(Struct, array_like=True, frozen=True):
    """By `Class.member`. The values are names in the file's scope."""

    classes: dict[str, str] = {}
    forwards: dict[str, Forward] = {}


def read_hints(text: str) -> Hints:
    hints = Hints({}, {})
    for owner, node in _members(text):
        if isinstance(node, ast.AnnAssign) and (kind := annotated_class(node.annotation)):
            hints.classes[f"{owner}.{ast.unparse(node.target)}"] = ast.unparse(kind)
        elif isinstance(node, Def) and (forward := _forward(node)):
            hints.forwards[f"{owner}.{node.name}"] = forward
    return hints


def _members(text: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in module.body if (module := parse(text)) else ():
        if isinstance(node, ast.ClassDef):
            yield from ((node.name, member) for member in node.body)


def _forward(function: Def) -> Forward | None:
    if function.args.kwarg is None:
        return None
    name = function.args.kwarg.arg
    callees: list[str] = []
    accounted: set[ast.AST] = set()
    parts = list(ast.walk(function))
    for part in parts:
        match part:
            case ast.Call(ast.Attribute(owner, "get" | "pop" | "setdefault"), [ast.Constant(), *_]):
                accounted.add(owner)
            case ast.Subscript(owner, ast.Constant()) | ast.Compare(ast.Constant(), _, [owner]):
                accounted.add(owner)
            case ast.Call(callee, _, keywords):
                passed = [k.value for k in keywords if not k.arg and ast.unparse(k.value) == name]
                accounted.update(passed)
                callees += [ast.unparse(callee)] * len(passed)
    uses = {part for part in parts if isinstance(part, ast.Name) and part.id == name}
    if len(callees) != 1 or not callees[0].isidentifier() or uses - accounted:
        return None
    strings = (str(part.value) for part in parts if isinstance(part, ast.Constant))
    return Forward(callees[0], tuple(filter(str.isidentifier, strings)))
