"""model_code.toml, and the releases that meet an import in a model's own code."""

import re

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.importers import import_plan
from stackpin._matrix.name_history import name_history
from stackpin._matrix.store import Matrix, read


class CodeTable(Struct, frozen=True, forbid_unknown_fields=True):
    doubted: tuple[str, ...] = ()
    patchers: tuple[str, ...] = ()
    tokenizer_flags: tuple[str, ...] = ()
    modules: dict[str, tuple[str, ...]] = {}


def _load(matrix: Matrix) -> CodeTable:
    return read(matrix.paths("model_code.toml")[-1], CodeTable)


def code_table(matrix: Matrix) -> CodeTable:
    return matrix.once(_load)


def is_doubted(matrix: Matrix, item: str) -> bool:
    """Whether a "module" or a "module:name" may import in releases whose source lacks it."""
    dotted = item.replace(":", ".")
    dependency = import_plan(matrix).dependencies.get(dotted.partition(".")[0])
    if dependency and dependency.doubted and re.match(dependency.doubted, dotted):
        return True
    return any(re.search(pattern, item) for pattern in code_table(matrix).doubted)


def _lacking(matrix: Matrix, item: str) -> frozenset[Version]:
    module, _, name = item.partition(":")
    history = name_history(matrix, module)
    if history is None:
        return frozenset()

    def lacking(key: str, having: list[Version] | None) -> frozenset[Version]:
        is_sure = having and not is_doubted(matrix, key)
        return frozenset(history.releases).difference(having or ()) if is_sure else frozenset()

    # A module that comes and goes with its parent is not listed.
    while "." in module and history.of_module(module) is None:
        module, name = module.rpartition(".")[0], ""
    present = history.of_module(module) or []
    without_name = lacking(item, history.of_name(module, name) if name else None)
    return lacking(module, present) | without_name.intersection(present)


def lacking_releases(matrix: Matrix, item: str) -> frozenset[Version]:
    """Those that were read, and are sure to lack a "module" or a "module:name"."""
    return matrix.once(_lacking, item)
