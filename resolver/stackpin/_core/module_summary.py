"""What one Python file binds and imports as it is loaded."""

import ast
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.python_syntax import outline, parse

_TYPE_ALIAS = re.compile(r"^( *)type +(\w+)(?:\[.*\])? *=", re.M)  # a newer Python's syntax
_MODULE_GETATTR = re.compile(r"def __getattr__\(\s*(?!self|cls)")
_GLOBAL = re.compile(r"global +([\w, ]+)\n")
_WRITES_GLOBALS = re.compile(
    r"globals\(\)(?<! in globals\(\))(?<!\wglobals\(\))"
    r"(?!\.(?:get|items|keys|values)\(|\[[^=\n]*\](?! *=[^=]))"
    r"|sys\.modules\[__name__\]|sys\.modules\.get\(__name__"
)
_LAZY_LOADER = re.compile(r'LazyLoader\(\s*"(\w+)",\s*globals\(\)')  # it binds that one name
_MAKES_MODULES = re.compile(
    r"sys\.modules(?:\[(?!__name__\])[^\n]*\] *=[^=]|\.(?:setdefault|update))"
)
_FINDS_MODULES = re.compile(
    r"meta_path|__path__(?<!self\.__path__)(?: *[+:]?=[^=]|\.(?:app|ins|ext))|declare_namesp"
)
_EDITS_PATH = re.compile(r"sys\.path(?:\.(?:app|ins|ext)| *\+?=[^=]|\[)")
_SETS = re.compile(r"\.(?<!self\.)(\w+) *= ")
_PROBES = re.compile(r"attr\(\s*(?!self\b)[\w.]+,\s*[\"'](\w+)")
_INJECTS = re.compile(r"modules(?:\[|\.setdefault\()\s*[\"']([\w.]+)")
_ALL = re.compile(r"\n__all__(?:: [^=\n]+)? \+?= [\[(]([^\])]*)")
_IMPORT_ERRORS = {"ImportError", "Exception", "BaseException"}


class Guard(IntEnum):
    """What the `try` around an import survives."""

    NONE = 0
    MODULE = 1  # a missing module, but not a missing name
    ALL = 2


class Statement(Struct, array_like=True, frozen=True, gc=False):
    """One import statement. A relative module keeps its dots."""

    module: str
    names: tuple[str, ...]  # empty for `import module`
    when: tuple[str, ...] = ()  # the conditions around it
    guard: Guard = Guard.NONE
    replaced: bool = False  # the handler makes up for it, so that nothing is lost
    # In a handler: it runs only if one of these (module, name) pairs cannot be imported.
    after: tuple[tuple[str, str], ...] = ()


class Summary(Struct, array_like=True, frozen=True, gc=False):
    names: frozenset[str] = frozenset()  # all that it may bind, or that its lazy table spells
    defined: tuple[str, ...] = ()  # those that it does not import
    stars: tuple[str, ...] = ()
    imports: tuple[Statement, ...] = ()
    open: bool = False  # it makes names as it runs, so it may have any
    lazy: bool = False  # a table in the style of transformers stands in for it
    gathers: bool = False  # that table takes in the `__all__` of each module below it
    deferred: dict[str, str] = {}  # a name -> the module that is loaded when it is asked for
    makes_modules: bool = False  # it adds to sys.modules
    finds_modules: bool = False  # it changes where modules are looked for
    edits_path: bool = False
    patches: frozenset[str] = frozenset()  # names and modules that it may add to other modules


UNKNOWN = Summary(open=True, makes_modules=True, finds_modules=True)


def summarize(text: str) -> Summary:
    """UNKNOWN for source that this Python cannot read."""
    module = parse(text) if _MODULE_GETATTR.search(text) else None
    module = module or outline(text) or outline(_TYPE_ALIAS.sub(r"\1\2 =", text))
    try:
        return _summary(module, text) if module else UNKNOWN
    except RecursionError:
        return UNKNOWN


def exported(text: str) -> list[str]:
    """The names in `__all__`. This is quick enough for every file of a wheel."""
    return re.findall(r"\w+", " ".join(_ALL.findall(text)))


def _summary(module: ast.Module, text: str) -> Summary:
    running = list(flatten(module.body, typing=False))
    names = {name for node in running for name in bound(node)}
    names.update(re.findall(r"\w+", " ".join(_GLOBAL.findall(text))), _LAZY_LOADER.findall(text))
    for node in running if ":=" in text else ():
        names.update(p.target.id for p in _expressions(node) if isinstance(p, ast.NamedExpr))
    defined = {n for node in running if not _is_import(node) for n in bound(node)}
    lazy = "import_structure" in text and any(_calls(node, "_LazyModule") for node in running)
    table: set[str] | None = set()
    if lazy or ("submod_attrs=" in text and any(_calls(node, "attach") for node in running)):
        table = {word for node in running for word in _strings(node)}
    elif "__getattr__" in names:
        table = _getattr_names(running, text)
    is_open = table is None or (not lazy and _makes_names(running, text))
    declared = list(flatten(module.body, typing=True)) if table != set() else running
    names.update(table or (), (name for node in declared for name in bound(node)))
    injected = _INJECTS.findall(text)
    return Summary(
        frozenset(names),
        tuple(sorted(defined)),
        tuple(source_of(n) for n in declared if isinstance(n, ast.ImportFrom) and _is_star(n)),
        tuple(_statements(module.body, Statement("", ()))),
        is_open,
        lazy,
        lazy and "define_import_structure(" in text,
        dict(_deferred(module.body)) if table else {},
        bool(_MAKES_MODULES.search(text)),
        bool(_FINDS_MODULES.search(text)),
        bool(_EDITS_PATH.search(text)),
        frozenset([*_SETS.findall(text), *_PROBES.findall(text), *injected]),
    )


# Names


def flatten(body: Iterable[ast.AST], typing: bool) -> Iterator[ast.AST]:
    """The statements of the module's own scope. `typing`: also those for type checkers."""
    for node in body:
        yield node
        if isinstance(node, ast.If) and is_typing(node.test) and not typing:
            yield from flatten(node.orelse, typing)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for field in ("body", "handlers", "cases", "orelse", "finalbody"):
                yield from flatten(getattr(node, field, ()), typing)


def _expressions(node: ast.AST) -> Iterator[ast.AST]:
    """All inside a statement, short of the statements that it holds."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from ast.walk(child)


def bound(node: ast.AST) -> Iterable[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return (node.name,)
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [a.asname or a.name.partition(".")[0] for a in node.names if a.name != "*"]
    if isinstance(node, ast.match_case):
        captures = (getattr(p, "name", getattr(p, "rest", None)) for p in ast.walk(node.pattern))
        return list(filter(None, captures))
    if isinstance(node, ast.Assign | ast.AnnAssign):  # its value may be a very long table
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts: Iterable[ast.AST] = (part for target in targets for part in ast.walk(target))
    else:
        parts = _expressions(node)
    return [p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)]


def _strings(node: ast.AST) -> Iterator[str]:
    for part in _expressions(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str) and len(part.value) < 200:
            yield from filter(str.isidentifier, part.value.split("."))


def _calls(node: ast.AST, suffix: str) -> bool:
    value = node.value if isinstance(node, ast.Assign) else None
    return isinstance(value, ast.Call) and ast.unparse(value.func).endswith(suffix)


def _makes_names(running: list[ast.AST], text: str) -> bool:
    if _WRITES_GLOBALS.search(_LAZY_LOADER.sub("", text)) or "global_enum" in text:
        return True
    if "exec(" in text and re.search(r"(?<![\w.])exec\(", text):
        return True
    if "locals()" not in text and "vars()" not in text:
        return False
    parts = (part for node in running for part in _expressions(node))
    return any(isinstance(part, ast.Name) and part.id in ("locals", "vars") for part in parts)


def _getattr_names(running: list[ast.AST], text: str) -> set[str] | None:
    """The names that a module's `__getattr__` answers to. None unless it spells them all."""
    hooks = [node for node in running if "__getattr__" in bound(node)]
    hook = hooks[0]
    if hooks[1:] or not isinstance(hook, ast.FunctionDef) or not hook.args.args:
        return None
    argument = hook.args.args[0].arg

    def keys(node: ast.expr | None) -> set[str] | None:
        if isinstance(node, ast.Name):
            made = [each for each in running if node.id in bound(each)]
            grown = re.search(rf"{node.id}(\.(update|add|app|ext|setd)|\[.*\] *=[^=])", text)
            single = made[0] if len(made) == 1 and not grown else None
            value = single.value if isinstance(single, ast.Assign | ast.AnnAssign) else None
            return None if isinstance(value, ast.Name) else keys(value)
        items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", [node])
        literal = [item.value for item in items if isinstance(item, ast.Constant)]
        return set(map(str, literal)) if len(literal) == len(items) else None

    def answered(body: list[ast.stmt]) -> set[str] | None:
        found: set[str] = set()
        for index, node in enumerate(body):
            match node:
                case ast.Raise():
                    return found
                case ast.If(ast.Compare(ast.Name(name), [op], [table])) if name == argument:
                    if isinstance(op, ast.NotIn) and isinstance(node.body[0], ast.Raise):
                        rest: set[str] | None = set()
                    elif isinstance(op, ast.In | ast.Eq):
                        rest = answered([*node.orelse, *body[index + 1 :]])
                    else:
                        return None
                    own = keys(table)
                    return None if own is None or rest is None else own | rest
                case ast.Import() | ast.ImportFrom() | ast.Expr():
                    continue
            break
        return None

    return answered(hook.body)


def _deferred(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """A lazy module repeats its table as imports for type checkers."""
    for block in body:
        if isinstance(block, ast.If) and is_typing(block.test):
            for node in block.body:
                if isinstance(node, ast.ImportFrom) and not _is_star(node):
                    kept = (a.name for a in node.names if a.asname in (None, a.name))
                    yield from ((name, source_of(node)) for name in kept)


# Imports


def _statements(body: list[ast.stmt], around: Statement) -> Iterator[Statement]:
    """`around` holds the conditions and guards of the block."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (replace(around, module=alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = tuple(alias.name for alias in node.names if alias.name != "*")
            yield replace(around, module=source_of(node), names=names)
        elif isinstance(node, ast.If) and is_typing(node.test):
            yield from _statements(node.orelse, around)
        elif isinstance(node, ast.If) and any(map(_is_import, flatten([node], typing=False))):
            test = ast.unparse(node.test)
            yield from _statements(node.body, replace(around, when=(*around.when, test)))
            other = replace(around, when=(*around.when, f"not ({test})"))
            yield from _statements(node.orelse, other)
        elif isinstance(node, ast.Try):
            yield from _tried(node, around)


def _tried(node: ast.Try, around: Statement) -> Iterator[Statement]:
    survived = [handler for handler in node.handlers if not only_raises(handler)]
    guard = max(map(_catches, survived), default=Guard.NONE)
    if guard is Guard.NONE:
        # Any other error that is caught may cut the block short.
        yield from () if survived else _statements([*node.body, *node.orelse], around)
        return
    inside = replace(around, guard=max(guard, around.guard))
    tried = list(_statements(node.body, inside))
    handler = next(each for each in survived if _catches(each))
    first = tuple(
        (each.module, name)
        for each in tried
        if each.when == around.when and each.after == around.after
        for name in each.names or ("",)
    )
    instead = list(_statements(handler.body, replace(around, after=first))) if first else []
    tops = {_top(each.module) for each in tried}
    replaced = _makes_up(handler, tops)
    yield from (replace(each, replaced=each.replaced or replaced) for each in tried)
    # In a handler's own handler, it would take every earlier attempt to have failed.
    yield from () if around.after else instead


def _makes_up(handler: ast.ExceptHandler, tops: set[str]) -> bool:
    """Whether a handler supplies a stand-in, and does not just go on without."""
    own = list(_statements(handler.body, Statement("", ())))
    others = {_top(each.module) for each in own}
    if others & tops or any(map(_is_import, handler.body)):
        return True
    # A rival package that is only tried in turn, as another engine is, may well be absent.
    if any(not (each.guard or each.when or each.after) for each in own):
        return False
    for node in flatten(handler.body, typing=False):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return True
        value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
        if value and not (isinstance(value, ast.Constant) and value.value in (None, False, True)):
            return True
    return False


def _catches(handler: ast.ExceptHandler) -> Guard:
    caught = set(re.findall(r"\w+", ast.unparse(handler.type))) if handler.type else _IMPORT_ERRORS
    if caught & _IMPORT_ERRORS:
        return Guard.ALL
    return Guard.MODULE if "ModuleNotFoundError" in caught else Guard.NONE


def only_raises(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and not any(map(_is_import, ast.walk(handler)))


def is_typing(test: ast.expr) -> bool:
    return getattr(test, "id", getattr(test, "attr", "")) == "TYPE_CHECKING"


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_star(node: ast.ImportFrom) -> bool:
    return node.names[0].name == "*"


def source_of(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def _top(module: str) -> str:
    return module.partition(".")[0]
