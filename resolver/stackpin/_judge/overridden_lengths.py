"""The lengths of a model's config, once the launch has replaced some of its keys."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from stackpin._core.model import Lengths, Model
from stackpin._matrix.layouts import config_keys
from stackpin._matrix.serves import Release
from stackpin._matrix.store import Matrix

_ROPE_FLAG = "--rope-scaling"  # sets the key of that name
_MOST = 1 << 31

_Keys = dict[str, Any]


def overridden_lengths(
    model: Model, given: Mapping[str, str], release: Release | None, matrix: Matrix
) -> Lengths | None:
    """None if the flags that are `given` replace none of them in a way that can be read."""
    keys, table = _overrides(given), config_keys(matrix)
    own = model.lengths or (Lengths(model.context) if model.context else None)
    if not (keys and own):
        return None
    for section in table.text:
        keys |= _object(keys.get(section))
    positions = min(filter(None, (_number(keys.get(key)) for key in table.positions)), default=0)
    declared = _number(keys.get("model_max_length"))
    lengths = replace(
        own, positions=int(positions) or own.positions, declared=int(declared) or own.declared
    )
    # The releases that have the flag are older than the key rope_parameters.
    newer = None if release and release.defines(_ROPE_FLAG) else keys.get("rope_parameters")
    rope = _object(keys.get("rope_scaling")) or _object(newer)
    kind, factor = rope.get("rope_type", rope.get("type")), _number(rope.get("factor"))
    if isinstance(kind, str) and factor and kind not in table.scaled_ropes:
        original = int(_number(rope.get("original_max_position_embeddings"))) or None
        lengths = replace(lengths, rope=kind, factor=factor, original=original)
    return None if lengths == own else lengths


def _overrides(given: Mapping[str, str]) -> _Keys:
    """`--a.b.c 2` is `--a '{"b": {"c": 2}}'`."""
    found: _Keys = {}
    for name, text in given.items():
        flag, *path = name.split(".")
        if flag == _ROPE_FLAG:
            path.insert(0, flag[2:])
        elif "override" not in flag:
            continue
        value: object = text
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        section, keys = found, [key.replace("-", "_") for key in path]
        for key in keys[:-1]:
            inner = section[key] = _object(section.get(key))
            section = inner
        section.update({keys[-1]: value} if keys else _object(value))
    return found


def _object(value: object) -> _Keys:
    return value if isinstance(value, dict) else {}


def _number(value: object) -> float:
    """0 unless it may be a length or a factor."""
    return value if isinstance(value, int | float) and 1 <= value <= _MOST else 0
