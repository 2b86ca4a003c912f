"""Measuring the values that an engine's flags take, and what each attention backend refuses."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from stackpin._core.python_syntax import parse
from stackpin._matrix.fact_ranges import Fact
from stackpin._matrix.serves_spec import Backends
from stackpin._wheels.evaluate import Capability, Class, Evaluator, decided
from stackpin._wheels.members import Members

# argparse converts a value before it looks at the choices, so any other type may take more.
_PLAIN_TYPES = ("str", "int", "str.lower", "str.upper", "nullable_str", "optional_type(str)")
_BARE_ACTIONS = ("'store_true'", "'store_false'", "argparse.BooleanOptionalAction")
_BARE = ["True", "False"]  # what the type `bool` lists
_READS_DASHES = "lambda s: s.lower().replace('-', '_')"


def evaluated(wheel: Members, path: str, text: str) -> list[str]:
    """The values that an expression in this file lists. Empty if that is not decided."""
    match parse(text):
        case ast.Module([ast.Expr(node)]):
            return _texts(decided(partial(Evaluator(wheel).value, path, node)))
    return []


def _texts(values: object) -> list[str]:
    if type(values) is not tuple or not all(isinstance(v, str | int | None) for v in values):
        return []
    return [str(value) for value in values if value is not None]


def choice_facts(wheel: Members, paths: list[str]) -> Iterator[Fact]:
    """A flag that has several definitions takes what any does."""
    found: dict[str, list[list[str]]] = {}
    for path in paths:
        for flag, values in _Parser(wheel, path).choices():
            found.setdefault(flag, []).append(values)
    for flag, lists in found.items():
        if all(values == _BARE for values in lists):
            yield Fact("bare", flag)
        elif all(values and "True" not in values for values in lists):
            yield from (Fact("choice", flag, value) for values in lists for value in values)


class _Parser:
    def __init__(self, wheel: Members, path: str) -> None:
        self._evaluator, self._path = Evaluator(wheel), path
        tree = parse(wheel.text(path))
        self._nodes = list(ast.walk(tree)) if tree else []
        self._locals = {node.arg for node in self._nodes if isinstance(node, ast.arg)}
        self._assigned = {
            ast.unparse(
                node.targets[0] if isinstance(node, ast.Assign) else node.target
            ): node.value
            for node in self._nodes
            if isinstance(node, ast.Assign | ast.AugAssign)
        }

    def choices(self) -> Iterator[tuple[str, list[str]]]:
        for node in self._nodes:
            match node:
                case ast.Call(ast.Attribute(attr="add_argument"), names, keywords):
                    flags = (str(n.value) for n in names if isinstance(n, ast.Constant))
                    values = self._of({each.arg: each.value for each in keywords}, None)
                    yield from ((flag, values) for flag in flags if flag.startswith("--"))
                case ast.AnnAssign(
                    ast.Name(name), ast.Subscript(ast.Name("A"), ast.Tuple([kind, *notes]))
                ):
                    given = {k.arg: k.value for n in notes for k in getattr(n, "keywords", ())}
                    if given.keys().isdisjoint(("no_cli", "cli_name")):
                        yield f"--{name.replace('_', '-')}", self._of(given, kind)

    def _of(self, keywords: dict[str | None, ast.expr], kind: ast.expr | None) -> list[str]:
        converter = ast.unparse(keywords.get("type", ast.Name("str")))
        if "action" in keywords:
            return _BARE if ast.unparse(keywords["action"]) in _BARE_ACTIONS else []
        if converter not in _PLAIN_TYPES or keywords.keys() & {"const", "type_parser"}:
            return []
        if node := keywords.get("choices", kind):
            if isinstance(node, ast.Name) and node.id in self._locals:
                return []
            return _texts(decided(partial(self._evaluator.value, self._path, node)))
        return self._of_field(keywords[None]) if None in keywords else []

    def _of_field(self, node: ast.expr) -> list[str]:
        """As in `**kwargs["field"]`, after `kwargs = get_kwargs(Config)`."""
        written = ast.unparse(node)
        field = self._assigned.get(written, node)
        changed = {
            target.removeprefix(name): ast.unparse(value)
            for name in (written, ast.unparse(field))
            for target, value in self._assigned.items()
            if re.fullmatch(rf"{re.escape(name)}\['(type|choices|action|nargs)'\]", target)
        }
        match field, self._assigned.get(ast.unparse(getattr(field, "value", field))):
            case ast.Subscript(_, ast.Constant(str(name))), ast.Call(_, [config]):
                cls = decided(partial(self._evaluator.value, self._path, config))
            case _:
                return []
        if not isinstance(cls, Class) or changed not in ({}, {"['type']": _READS_DASHES}):
            return []
        values = _texts(decided(partial(self._evaluator.field_type, cls, name)))
        return values + [value.replace("_", "-") for value in values if changed]


def backend_facts(wheel: Members, spec: Backends) -> Iterator[Fact]:
    """Ask each backend's class what the engine asks it."""
    if not any(spec.guard in wheel.text(path) for path in wheel.matching(spec.guard_files)):
        return
    evaluator = Evaluator(wheel)
    gpus = {sm: Capability(*divmod(sm, 10)) for sm in spec.sms}
    questions: dict[str, tuple[str, Mapping[Any, object]]] = {
        "sm": ("supports_compute_capability", gpus),
        "dtype": ("supports_dtype", {each: each for each in spec.dtypes}),
        "cache": ("supports_kv_cache_dtype", {each: each for each in spec.cache_dtypes}),
        "head": ("supports_head_size", {each: each for each in spec.head_sizes}),
        "block": ("supports_block_size", {each: each for each in spec.block_sizes}),
    }
    for path in wheel.matching(spec.files):
        for name in evaluated(wheel, path, f"{spec.enum}.__members__"):
            member = ast.Attribute(ast.Name(spec.enum), name)
            dotted = decided(partial(evaluator.value, path, member))
            if dotted == "" and name not in spec.registered:
                yield Fact("refuses", f"{name} sm", " ".join(map(str, gpus)))
            cls = isinstance(dotted, str) and decided(partial(evaluator.named, dotted))
            if not isinstance(cls, Class) or _defines(cls, "validate_configuration"):
                continue
            if decided(partial(evaluator.call, cls, "is_mla")):
                yield Fact("refuses", f"{name} attention", "plain")
            for aspect, (method, values) in questions.items():
                answers = {
                    k: decided(partial(evaluator.call, cls, method, v)) for k, v in values.items()
                }
                if refused := [str(key) for key, answer in answers.items() if answer is False]:
                    yield Fact("refuses", f"{name} {aspect}", " ".join(refused))


def _defines(cls: Class, method: str) -> bool:
    return any(getattr(node, "name", None) == method for node in cls.node.body)
