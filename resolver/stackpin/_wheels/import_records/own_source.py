"""What a release's own files ask of the Python and of each other as they are loaded."""

import re
import sys
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import NamedTuple

from stackpin._core.python_syntax import parse
from stackpin._matrix.conditions import specifier
from stackpin._matrix.own_faults import OwnFault, Stdlib
from stackpin._wheels.import_walk import Walk, holds, is_patched
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.python_source import parents
from stackpin._wheels.usages.code import Step, read_operators
from stackpin._wheels.usages.lookup import Readers

_UNION = "builtins:|"
_MAY_BE_UNION = re.compile(
    r"\| *(?:None|bool|bytes|dict|float|int|list|str)\b|\|(?<=(?:one|str|int) \|)"
)
_NO_ANNOTATION = re.compile(r"\n(?:class |\w+(?:: .*)? = ).*")
_IMPORTED = re.compile(r"\n(?:import|from) (.*)")
_LATER_SYNTAX = re.compile(r"  case [^=\n]+:\n")


class Found(NamedTuple):
    fault: OwnFault
    module: str  # that is missing, or lacks the name


class OwnSource:
    def __init__(self, stdlib: Stdlib, readers: Readers) -> None:
        self.pythons, self._readers = stdlib.pythons, readers
        self._lacking = {name: span for span, names in stdlib.lacking for name in names.split()}
        self._reader = cache(self._make_reader)  # one object, so that its results are remembered

    def faults(self, walk: Walk, modules: Collection[str], oldest: str) -> Iterator[Found]:
        """Of `modules`, which `walk` has visited. `oldest`: the first Python that installs them."""
        [(package, own)] = walk.packages.items()
        assume, patches = walk.assumed(package), walk.patches.get(package, set())
        paths = [own.files[module] for module in modules]
        read = own.source.read_all(paths, self._reader(oldest))
        for module, path, (steps, syntax) in zip(modules, paths, read, strict=True):
            if syntax:
                yield Found(OwnFault("uses newer syntax", path, syntax), "")
            asked = [("uses", step.reference) for step in steps if holds(step.when, assume)]
            for item in _certain_imports(own, module, assume):
                if item.top not in own.tops:
                    asked.append(("imports", f"{item.module}:{item.name or ''}"))
                elif (lack := own.lacks(item)) and not is_patched(lack, patches):
                    what = " from ".join(filter(None, reversed(lack)))
                    yield Found(OwnFault(f"imports {what}", path), lack.module)
            for verb, reference in asked:
                for name in filter(self._lacking.__contains__, _leading(reference)):
                    source, _, attribute = name.partition(":")
                    if not is_patched(Import(source, attribute or None), patches):
                        what = f"{verb} {_spelled(name)}"
                        fault = OwnFault(what, path, self._lacking[name])
                        yield Found(fault, "" if attribute else source)
                    break

    def _make_reader(self, oldest: str) -> Callable[[str], tuple[list[Step], str]]:
        """Parsing every file would take hours, so only those are that spell what `oldest` lacks."""
        lacks = [name for name, span in self._lacking.items() if oldest in specifier(span)]
        pairs = (name[:-2].split(":") for name in lacks if name.endswith("[]"))
        # Each starts with its text, which makes the search many times quicker.
        generics = [
            (module.removeprefix("builtins"), re.compile(rf"{name}\[(?<!\w{name}\[)"))
            for module, name in pairs
        ]
        return partial(self._read, oldest, generics + [("|", _MAY_BE_UNION)] * (_UNION in lacks))

    def _read(
        self, oldest: str, signs: list[tuple[str, re.Pattern[str]]], text: str
    ) -> tuple[list[Step], str]:
        steps = self._readers.loading(text)
        run = "\n".join(_NO_ANNOTATION.findall(text)) if "import annotations" in text else text
        imports = "|" + " ".join(_IMPORTED.findall(text))
        operators = any(word in imports and sign.search(run) for word, sign in signs)
        every = (*steps, *(read_operators(text) if operators else ()))
        # Annotations are evaluated late on the newest Pythons, so a removed name may do no harm.
        kept = [
            step
            for step in every
            if any(
                span and not (step.is_annotation and span[0] == ">")
                for span in map(self._lacking.get, _leading(step.reference))
            )
        ]
        # A file that this Python cannot parse has no steps.
        doubted = not steps or "except*" in text or _LATER_SYNTAX.search(text)
        return kept, _syntax(text, oldest) if doubted else ""


def _certain_imports(own: Modules, module: str, assume: frozenset[str]) -> Iterator[Import]:
    for statement in own.summary(module).imports:
        if not (statement.guard or statement.after) and holds(statement.when, assume):
            # Python can import a package's `__init__` by that name too.
            source = own.absolute(statement.module, module).removesuffix(".__init__")
            yield from (Import(source, name) for name in statement.names or (None,))


@cache
def _leading(reference: str) -> tuple[str, ...]:
    """`a:`, `a:b`, `a.b:` and `a.b:c` for `a:b.c`, and the same with its subscript."""
    if reference[0] == ".":
        return ()
    dotted = reference.replace(":", ".").removesuffix("[]").strip(".")
    dotted = f"builtins.{dotted}" if reference[0] == ":" else dotted
    names = []
    for each in (*parents(dotted), dotted):
        names += [f"{each}:", ":".join(each.rsplit(".", 1))]
    return (*names, f"{names[-1]}[]") if reference.endswith("[]") else tuple(names)


def _spelled(name: str) -> str:
    dotted = name.removeprefix("builtins:").replace(":", ".").strip(".").replace("[]", "[...]")
    return "`X | Y` for a type" if name == _UNION else dotted


def _syntax(text: str, oldest: str) -> str:
    """The Pythons that cannot parse a file, as far as the running one can tell."""
    first, newest = int(oldest.partition(".")[2]), sys.version_info.minor
    if first > newest:
        return ""
    minors = range(first, newest + 1)
    parsed = next((minor for minor in minors if parse(text, minor)), newest + 1)
    return f"<3.{parsed}" if parsed > first else ""
