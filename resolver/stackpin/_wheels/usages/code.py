"""What one Python file defines, and which names its module level and its functions use.

A reference is `module:dotted.name`. The module may be relative, empty for the file's own scope,
or `self` or `super` inside a method.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.module_summary import bound, flatten, is_typing, only_raises, source_of
from stackpin._core.python_syntax import parse

_Def = ast.FunctionDef | ast.AsyncFunctionDef

# Any other decorator may rename or swallow arguments.
_TRANSPARENT = re.compile(
    r"\w*method|override|final|no_grad|inference_mode|(lru_)?cache|\w*contextmanager"
    r"|\w*docstring\w*|profiling_decorator|deprecated"
)
_RECORDS = ("dataclasses:dataclass", "dataclasses.dataclass", "msgspec:Struct", "msgspec.Struct")
_TYPES = {"None", "bool", "bytes", "dict", "float", "int", "list", "str"}
# After an early exit on such a test, the rest is written for some releases only.
_PROBES = re.compile(r"(?i:version|available|greater|_gte?_|_lt_|signature)|attr\(|[A-Z_]{4}")


class Arguments(Struct, array_like=True, frozen=True):
    positional: int = 0
    keywords: tuple[str, ...] = ()
    unpacks: bool = False  # it may pass more


class Signature(Struct, array_like=True, frozen=True):
    """Without a method's `self`."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    more_positional: bool = False
    more_keywords: bool = False

    def refusal(self, call: Arguments) -> str | None:
        """How a call differs from what this takes, such as `with tokenizer=`."""
        named = (*self.positional, *self.keyword_only)
        if not self.more_keywords and (extra := [k for k in call.keywords if k not in named]):
            return f"with {extra[0]}="
        if not self.more_positional and call.positional > len(self.positional):
            return f"with {call.positional} positional argument{'s' * (call.positional > 1)}"
        given = (*self.positional[: call.positional], *call.keywords)
        absent = [name for name in self.required if name not in given]
        return f"without {absent[0]}" if absent and not call.unpacks else None


class Step(Struct, array_like=True, frozen=True):
    reference: str
    call: Arguments | None = None
    when: tuple[str, ...] = ()  # the conditions around it
    is_import: bool = False
    is_annotation: bool = False


class Function(Struct, array_like=True, frozen=True):
    signature: Signature
    steps: tuple[Step, ...] = ()
    decorators: tuple[str, ...] = ()  # as written; only those that may change the arguments


class Class(Struct, array_like=True, frozen=True):
    bases: tuple[str, ...]  # references; empty text for one that is computed
    methods: dict[str, Function]
    attributes: dict[str, str]  # each with the reference of what always makes it, or empty text
    fields: tuple[str, ...] | None  # of a dataclass or a msgspec struct
    open: bool  # it makes attributes as it runs


class Code(Struct, array_like=True, frozen=True):
    """A name that is bound in several ways is in none of the tables."""

    imported: dict[str, str] = {}  # name -> reference
    functions: dict[str, Function] = {}
    classes: dict[str, Class] = {}


def read_code(text: str) -> Code:
    """Empty for source that this Python cannot read."""
    with suppress(RecursionError):
        return code_of(module.body if (module := parse(text)) else [])
    return Code()


def code_of(body: list[ast.stmt]) -> Code:
    nodes, counts = _scope_of(body)
    imported = _imported(nodes, counts)
    single = [node for node in nodes if counts[getattr(node, "name", "")] == 1]
    return Code(
        imported,
        {node.name: _function(node) for node in single if isinstance(node, _Def)},
        {n.name: _class(n, imported) for n in single if isinstance(n, ast.ClassDef)},
    )


def read_loading(text: str) -> tuple[Step, ...]:
    """What a file does with its imports as it is loaded. This is much quicker than `read_code`."""
    with suppress(RecursionError):
        body, nodes, counts = _top_level(text)
        imported = _imported(nodes, counts)
        annotations = imported.get("annotations") != "__future__:annotations"
        steps = _Scope(imported, annotations).steps(body)
        return tuple(step for step in steps if step.reference[0] not in ":.")
    return ()


def read_operators(text: str) -> tuple[Step, ...]:
    """Like `read_loading`, with `name[]` for each subscript and `builtins:|` for each union."""
    with suppress(RecursionError):
        body, nodes, counts = _top_level(text)
        names = dict.fromkeys(counts, "") | _imported(nodes, counts)
        return _Operators(names, names.get("annotations") != "__future__:annotations").steps(body)
    return ()


def _top_level(text: str) -> tuple[list[ast.stmt], list[ast.AST], Counter[str]]:
    """The statements, also flattened, and how often each name is bound."""
    body = module.body if (module := parse(text)) else []
    return body, *_scope_of(body)


def _scope_of(body: list[ast.stmt]) -> tuple[list[ast.AST], Counter[str]]:
    nodes = [node for node in flatten(body, typing=True) if not _is_overload(node)]
    return nodes, Counter(name for node in nodes for name in bound(node))


def _imported(nodes: Iterable[ast.AST], counts: Mapping[str, int]) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for node in nodes:
        for name, reference in _bindings(node):
            found.setdefault(name, []).append(reference)
    return {name: each[0] for name, each in found.items() if each == each[:1] * counts[name]}


def _bindings(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom):
        names = (alias for alias in node.names if alias.name != "*")
        yield from ((a.asname or a.name, f"{source_of(node)}:{a.name}") for a in names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield (alias.asname, f"{alias.name}:") if alias.asname else (top, f"{top}:")


def _decorators(node: _Def | ast.ClassDef) -> list[str]:
    called = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
    return [ast.unparse(each) for each in called]


def _is_overload(node: ast.AST) -> bool:
    return isinstance(node, _Def) and any(name.endswith("overload") for name in _decorators(node))


def _function(node: _Def, in_class: bool = False) -> Function:
    decorators = [name.rpartition(".")[2] for name in _decorators(node)]
    args = node.args
    positional = [each.arg for each in (*args.posonlyargs, *args.args)]
    keyword_only = [each.arg for each in args.kwonlyargs]
    required = positional[: len(positional) - len(args.defaults)]
    required += (n for n, value in zip(keyword_only, args.kw_defaults, strict=True) if not value)
    own = positional[:1] if in_class and "staticmethod" not in decorators else []
    signature = Signature(
        tuple(positional[len(own) :]),
        tuple(keyword_only),
        tuple(name for name in required if name not in own),
        bool(args.vararg),
        bool(args.kwarg),
    )
    parameters = [each.arg for each in ast.walk(args) if isinstance(each, ast.arg)]
    names = _locals(node.body, parameters) | dict.fromkeys(own, "self:")
    written = zip(decorators, map(ast.unparse, node.decorator_list), strict=True)
    opaque = tuple(text for name, text in written if not _TRANSPARENT.fullmatch(name))
    return Function(signature, _Scope(names, in_function=True).steps(node.body), opaque)


def _locals(body: list[ast.stmt], parameters: list[str]) -> dict[str, str]:
    """The reference of each local name, or empty text. An instance's ends in a dot."""
    nodes, counts = _scope_of(body)
    counts.update(parameters)
    names = dict.fromkeys(counts, "") | _imported(nodes, counts)
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(maker)) if counts[name] == 1:
                reference = _Scope(names).reference(maker)
                names[name] = reference and f"{reference}."
    return names


def _class(node: ast.ClassDef, imported: Mapping[str, str]) -> Class:
    scope = _Scope({"self": "self:"})
    nodes, counts = _scope_of(node.body)
    methods = {
        n.name: _function(n, True) for n in nodes if isinstance(n, _Def) and counts[n.name] == 1
    }
    attributes = {name: "" for name in counts if name not in methods}
    is_open = "__getattr__" in counts or "__getattribute__" in counts
    is_open |= any(each.arg == "metaclass" for each in node.keywords)
    seen: set[ast.AST] = set()  # a parent is walked before its children
    for part in ast.walk(node):
        match part:
            case ast.Assign([ast.Attribute(ast.Name("self"), name) as target], ast.Call(maker)):
                made = scope.reference(maker)
                attributes[name] = made if attributes.get(name, made) == made else ""
                seen.add(target)
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()) if part not in seen:
                attributes[name] = ""
            case ast.Call(ast.Name("setattr"), [ast.Name("self" | "cls"), *_]):
                is_open = True
    bases = [scope.reference(b.value if isinstance(b, ast.Subscript) else b) for b in node.bases]
    makers = {
        imported.get(name, name) for name in (*_decorators(node), *map(ast.unparse, node.bases))
    }
    is_record = not makers.isdisjoint(_RECORDS)
    annotated = (each.target for each in nodes if isinstance(each, ast.AnnAssign))
    return Class(
        tuple(bases),
        methods,
        attributes,
        tuple(map(ast.unparse, annotated)) if is_record else None,
        is_open,
    )


def _arguments(call: ast.Call) -> Arguments:
    plain = [each for each in call.args if not isinstance(each, ast.Starred)]
    keywords = tuple(each.arg for each in call.keywords if each.arg)
    unpacks = len(plain) + len(keywords) < len(call.args) + len(call.keywords)
    match call:
        case ast.Call(ast.Attribute(), [ast.Name("self"), *_]):
            return Arguments(0, keywords, True)  # `Base.method(self)`, or a plain argument
    return Arguments(len(plain), keywords, unpacks)


class _Scope:
    """Lists what a block does on every run that meets the conditions."""

    def __init__(
        self, names: Mapping[str, str], annotations: bool = False, in_function: bool = False
    ) -> None:
        self._names, self._annotations, self._in_function = names, annotations, in_function

    def steps(self, body: list[ast.stmt]) -> tuple[Step, ...]:
        return tuple(dict.fromkeys(self._block(body, ())))

    def reference(self, node: ast.expr) -> str:
        """Empty for anything but a dotted name."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        match node:
            case ast.Name(name):
                start = self._names.get(name, f":{name}")
            case ast.Call(ast.Name("super"), []):
                start = "super:"
            case _:
                return ""
        if not start or (start.endswith(".") and not parts):
            return ""
        return joined(start.removesuffix("."), parts)

    def _block(self, body: list[ast.stmt], when: tuple[str, ...]) -> Iterator[Step]:
        for node in body:
            yield from self._statement(node, when)
            if isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break):
                return
            if isinstance(node, ast.If | ast.Try) and self._may_leave(node):
                test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
                if not test:
                    return
                if _PROBES.search(test):
                    when = (*when, f"not ({test})")

    def _may_leave(self, node: ast.stmt) -> bool:
        exits = ast.Return | ast.Continue | ast.Break
        return any(isinstance(each, exits) for each in flatten([node], typing=False))

    def _statement(self, node: ast.stmt, when: tuple[str, ...]) -> Iterator[Step]:
        values: list[ast.expr | None] = []
        hints: list[ast.expr | None] = []
        match node:
            case ast.If(test, body, orelse):
                if is_typing(test):
                    yield from self._block(orelse, when)
                    return
                values, text = [test], ast.unparse(test)
                yield from self._block(body, (*when, text))
                yield from self._block(orelse, (*when, f"not ({text})"))
            case ast.Try(body, handlers, orelse) if all(map(only_raises, handlers)):
                yield from self._block([*body, *orelse], when)
            case ast.With(items, body) if not any("suppress" in ast.unparse(i) for i in items):
                values = [item.context_expr for item in items]
                yield from self._block(body, when)
            case ast.For(iter=head, body=body) | ast.While(test=head, body=body):
                values = [head]
                yield from self._block(body if self._in_function else [], when)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                values = [*node.decorator_list, *node.args.defaults, *node.args.kw_defaults]
                parameters = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
                hints = [node.returns, *(each.annotation for each in parameters)]
            case ast.ClassDef():
                values = [*node.decorator_list, *node.bases]
                own = dict.fromkeys(_scope_of(node.body)[1], "")
                inner = type(self)({**self._names, **own}, self._annotations)
                yield from inner._block(node.body, when)
            case ast.Import(names) if self._in_function:
                yield from (Step(f"{each.name}:", None, when, is_import=True) for each in names)
            case ast.ImportFrom() if self._in_function:
                yield from (Step(each, None, when, is_import=True) for _, each in _bindings(node))
            case ast.AnnAssign(annotation=hint, value=value):
                values, hints = [value], [hint]
            case ast.Assign(value=v) | ast.AugAssign(value=v) | ast.Expr(v) | ast.Return(v):
                values = [v]
            case ast.Assert(test):
                values = [test]
        for value in filter(None, values):
            yield from self._expression(value, when)
        for hint in filter(None, hints) if self._annotations else ():
            yield from (replace(s, is_annotation=True) for s in self._expression(hint, when))

    def _expression(self, node: ast.AST, when: tuple[str, ...]) -> Iterator[Step]:
        parts: Iterable[ast.AST]
        match node:
            case ast.Attribute() if reference := self.reference(node):
                yield Step(reference, None, when)
                return
            case ast.Call(callee) if reference := self.reference(callee):
                yield Step(reference, _arguments(node), when)
                parts = (*node.args, *node.keywords)
            case ast.IfExp(test=first) | ast.BoolOp(values=[first, *_]):
                parts = [first]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                parts = [node.generators[0].iter]
            case ast.Lambda():
                return
            case _:
                parts = ast.iter_child_nodes(node)
        for part in parts:
            yield from self._expression(part, when)


class _Operators(_Scope):
    def _expression(self, node: ast.AST, when: tuple[str, ...]) -> Iterator[Step]:
        match node:
            case ast.Subscript(value) if reference := self.reference(value):
                yield Step(f"{reference}[]", None, when)
            case ast.BinOp(left, ast.BitOr(), right) if {*map(ast.unparse, (left, right))} & _TYPES:
                yield Step("builtins:|", None, when)
        yield from super()._expression(node, when)


def joined(reference: str, parts: Iterable[str]) -> str:
    module, _, name = reference.partition(":")
    return f"{module}:{'.'.join(filter(None, (name, *parts)))}"
