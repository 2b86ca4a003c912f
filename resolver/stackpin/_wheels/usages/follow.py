"""Follow a package's own calls from where it starts, and note what it asks of other packages."""

import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

from stackpin._matrix.missing_names import How
from stackpin._wheels.import_walk import Need, Walk, holds
from stackpin._wheels.usages.code import Arguments, Signature, Step, joined
from stackpin._wheels.usages.lookup import Foreign, Found, Release, Routine, Type


class Usage(NamedTuple):
    how: How
    reference: str  # into the other package
    detail: Arguments | Signature | None = None  # of the call, or of the overriding method
    replaced: frozenset[str] = frozenset()  # the subclass's methods that do not call the base's
    only_with: str = ""  # it is reached through an override of this, which the base may not have
    swept: bool = False  # it is also held to the dependency's annotations and `**kwargs`

    @property
    def top(self) -> str:
        return self.reference.partition(":")[0].partition(".")[0]


class Follower:
    """A start is a module, `module:function`, `module:Class.method` or `module:Class`.

    A class stands for its constructor, its overrides, and the methods that extend a base's.
    """

    def __init__(self, package: str, release: Release, assume: Collection[str]) -> None:
        self._release, self._assume = release, frozenset(assume)
        self.walk = Walk({package: release.modules}, {package: assume})
        self.needs: list[Need] = []
        self.usages: dict[Usage, str] = {}  # each with the first file that has it
        self.within: dict[Usage, str] = {}  # the function there, for those that are in one
        self._loaded: set[str] = set()
        self._called: set[tuple[str, str, Type | None]] = set()
        self._due: list[tuple[Routine, str]] = []

    def start(self, starts: Collection[str]) -> None:
        self._load(start.partition(":")[0] for start in starts)
        for start in starts:
            found = self._release.find(start) if ":" in start else None
            self._enter(found)
            if isinstance(found, Type):
                self._subclass(found)
        while self._due:
            self._run(*self._due.pop(0))

    def _load(self, modules: Iterable[str]) -> None:
        self.needs += self.walk.start(modules)
        new = [module for module in self.walk.visited if module not in self._loaded]
        self._loaded.update(new)
        own = self._release.modules.tops
        for module, steps in zip(new, self._release.loading(new), strict=True):
            for step in steps:
                usage = Usage(_how(step), step.reference, step.call)
                if usage.top not in own and holds(step.when, self._assume):
                    self._note(usage, module)

    def _run(self, routine: Routine, only_with: str) -> None:
        module = routine.module
        for step in routine.function.steps:
            if not holds(step.when, self._assume):
                continue
            if step.is_import:
                source = step.reference.partition(":")[0]
                self._load([self._release.modules.absolute(source, module)])
            found = self._find(step.reference, routine)
            if isinstance(found, Foreign):
                usage = Usage(_how(step), found.reference, step.call, only_with=only_with)
                if usage not in self.usages:
                    self.within[usage] = routine.name
                self._note(usage, module)
            elif step.call:
                self._enter(found, only_with)

    def _find(self, reference: str, routine: Routine) -> Found:
        scope, _, dotted = reference.partition(":")
        if scope not in ("self", "super"):
            return self._release.find(reference, routine.module)
        if not (routine.instance and dotted):
            return None
        after = routine.owner if scope == "super" else None
        return self._release.member(routine.instance, dotted.split("."), after)

    def _enter(self, found: Found, only_with: str = "") -> None:
        routine = self._release.constructor(found) if isinstance(found, Type) else found
        if isinstance(routine, Routine):
            key = (routine.module, routine.name, routine.instance)
            if key not in self._called:
                self._called.add(key)
                self._due.append((routine, only_with))
                self._load([routine.module])

    def _subclass(self, kind: Type) -> None:
        base = self._release.lineage(kind)[-1]
        if not isinstance(base, Foreign):
            return
        methods = self._release.methods(kind)
        replaced = frozenset(
            name
            for name, method in methods.items()
            if not any(step.reference == f"super:{name}" for step in method.function.steps)
        )
        for name, method in methods.items():
            reference, signature = joined(base.reference, [name]), method.function.signature
            if not method.function.decorators and name != "__init__":
                self._note(Usage("override", reference, signature, replaced), method.module)
            if name not in replaced:
                self._enter(method, reference)

    def _note(self, usage: Usage, module: str) -> None:
        if usage.top not in sys.stdlib_module_names:
            self.usages.setdefault(usage, self._release.modules.files[module])


def _how(step: Step) -> How:
    if step.is_import:
        return "import"
    if step.is_annotation:
        return "annotation"
    return "call" if step.call else "attribute"
