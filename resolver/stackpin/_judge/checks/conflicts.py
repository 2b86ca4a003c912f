"""What a release refuses of flags that it takes one by one."""

import re
from collections.abc import Iterator, Mapping

from packaging.version import Version

from stackpin._judge.context import Context
from stackpin._judge.flags import is_set, stated_value
from stackpin._matrix.commands import CommandReading
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import ServingEngine

_Refused = Iterator[tuple[str, str]]  # the words that follow "exits on", and the fix


def count_of(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else None


class Conflicts:
    """`is_open` says that a file or a variable may hold more flags than are `given`."""

    def __init__(
        self,
        context: Context,
        serving: ServingEngine,
        reading: CommandReading,
        given: Mapping[str, str],
        *,
        is_open: bool,
    ) -> None:
        self._context, self._reading, self._given, self._is_open = context, reading, given, is_open
        self._engine, self._version = serving.engine, Version(serving.version.public)

    def __iter__(self) -> _Refused:
        yield from self._batch()
        if not self._is_open:
            yield from list(self._multiples()) or self._shared_heads()
            yield from self._required_keys()

    def _applies(self, versions: str, unless: tuple[str, ...]) -> bool:
        is_lifted = any(flag.startswith(unless) for flag in self._given)
        return version_within(self._version, versions) and not is_lifted

    def _size(self, flag: str) -> int | None:
        """1 if it is left out."""
        text = self._given.get(flag, "true")  # as 1 is read
        return 1 if text == "true" else count_of(text)

    def _multiples(self) -> _Refused:
        for each in self._reading.multiples:
            part, whole = self._size(each.of), self._size(each.flag)
            is_asked = is_set(each.only_with or each.of, self._given)
            applies = is_asked and self._applies(each.versions, each.unless)
            if applies and part and whole and whole % part:
                fix = f"Make {each.flag} a multiple of {part}."
                yield f"{each.of} {part} with {each.flag} {whole}", fix

    def _shared_heads(self) -> _Refused:
        plan, limit = self._context.model_plan, self._reading.shared_heads
        if not (limit and plan and plan.listed and self._applies(limit.versions, limit.unless)):
            return
        attention, size, cards = plan.model.attention, *map(self._size, (limit.flag, limit.cards))
        if not (attention and cards and size and size > 1):
            return
        is_mixed = attention.global_head_size  # its layers may differ in KV heads too
        if attention.mla or is_mixed or plan.mentions(*self._reading.other_class):
            return
        heads = attention.kv_heads
        what = f"{limit.flag} {size} with {limit.cards} {cards}, as the model has {heads} KV heads"
        least = heads if version_within(self._version, limit.may_span) else heads * size
        if cards < least:
            yield what, f"Leave out {limit.flag}, or raise {limit.cards} to {heads * size}."

    def _required_keys(self) -> _Refused:
        for each in self._reading.required_keys:
            flag, _, key = each.key.partition(".")
            value = self._given.get(each.given.partition(" ")[0])  # empty for null
            has_cause = value and is_set(each.given, self._given)
            if has_cause and self._applies(each.versions, (each.key, *each.unless)):
                written = key.replace("-", "_")
                yield f"{flag} without the key {written}", f"Add {written} to it."

    def _batch(self) -> _Refused:
        context, batch, given = self._context, self._reading.batch, self._given
        tokens = count_of(given.get(batch.tokens)) if batch else None
        if not (batch and tokens and self._version >= Version(batch.since)):
            return
        plan, (on, possible) = context.model_plan, context.features(context.gpus[0])
        length = count_of(stated_value(given, self._engine, "context"))
        if plan and plan.started and not plan.mentions("rope", "override"):
            length = plan.stated_context if plan.stated("context") else plan.default_context
        may_chunk = (
            batch.feature in on
            or (batch.feature in possible and (length or 0) > batch.chunks_above)
            or any(flag.startswith(batch.chunks_with) and given[flag] == "true" for flag in given)
            or self._is_open
        )
        floors = {
            f"its {batch.sequences}": count_of(given.get(batch.sequences)),
            "the context, as prompts are not chunked": None if may_chunk else length,
        }
        for what, floor in floors.items():
            if floor and tokens < floor:
                fix = f"Raise it to {floor}, or leave it out."
                yield f"{batch.tokens} {tokens}: it must cover {what}", fix
