"""Find the model, and the number of cards, in the command that starts an engine's server."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from msgspec import Struct

from stackpin._matrix.commands import END, command_reading, loose_model, positionals, server_start
from stackpin._matrix.engines import Engine, engines
from stackpin._matrix.flag_names import option_flags, usual_name
from stackpin._matrix.store import Matrix

_UNEXPANDED = re.compile(r"[$`]|\{\{")


class _Word(Struct, frozen=True):
    usual: str  # as it is read here
    kept: str  # as the judge gets it, which knows whether the release takes that spelling
    was_joined: bool = False  # to its flag, by `=`


class StartCommand(Struct, frozen=True):
    args: tuple[str, ...]  # the whole command, with each option in its usual spelling
    place: int  # of the model in `args`
    revision: str | None
    cards: int | None  # None: the command does not settle how much a card holds
    stages: int  # of its pipeline, which may span machines
    complete: bool  # False: a file or a variable holds more flags
    joined: str = ""  # what stands before the model in its word, as `--model=`

    @property
    def model(self) -> str:
        return self.args[self.place].removeprefix(self.joined)

    @property
    def names_model(self) -> bool:
        return not _UNEXPANDED.search(self.model)

    def serving(self, name: str) -> tuple[str, ...]:
        return (*self.args[: self.place], self.joined + name, *self.args[self.place + 1 :])


def start_command(args: Sequence[str], image: str | None, matrix: Matrix) -> StartCommand | None:
    """None if `args` start no engine that the matrix knows, or give it no model."""
    found = server_start(args, image, matrix)
    return _read(args, *found, matrix) if found else None


def only_switches(args: Sequence[str], matrix: Matrix) -> tuple[str, ...]:
    """The flags that turn an engine's features on or off, without those that suit one model."""
    known = engines(matrix).values()
    options = {flag for engine in known for flags in engine.options.values() for flag in flags}
    switches = {text for engine in known for each in engine.switches for text in each.spellings}
    kept: list[str] = []
    for word, following in zip_longest(args, args[1:]):
        if word not in options:
            pair = f"{word} {following}"
            kept += pair.split() if pair in switches else [word] if word in switches else []
    return tuple(kept)


def _read(args: Sequence[str], engine: Engine, start: int, matrix: Matrix) -> StartCommand | None:
    reading = command_reading(matrix, engine)
    own = list(_usual_words(args[start:], engine, dashes_only=reading.dashes_only))
    words = [*args[:start], *(word.usual for word in own)]
    kept = [*args[:start], *(word.kept for word in own)]
    end = next((at for at in range(start, len(words)) if words[at] in END), len(words))
    values = {words[at]: at + 1 for at in range(start, end - 1) if words[at].startswith("-")}

    def given(flags: Sequence[str]) -> int | None:
        at = next((values[flag] for flag in flags if flag in values), None)
        return None if at is None or words[at].startswith("--") else at

    def size(flags: Sequence[str]) -> int | None:
        text = "1" if (at := given(flags)) is None else words[at]
        return int(text) if re.fullmatch("[1-9][0-9]{0,2}", text) else None

    loose = list(positionals(words, start, end, engine))
    place = given(engine.options["model"])
    # After `serve`, some releases take `--model=X` and refuse `--model X`.
    is_told_apart = bool(reading.serve_refuses) and "serve" in args[:start]
    rejoin = place if is_told_apart and place and own[place - start].was_joined else None
    if rejoin and start in loose:
        place = None  # the positional replaces it
    if place is None:
        place = loose_model(words, start, engine)
    if place is None:
        return None
    complete = given(engine.commands.config) is None and not any(
        _UNEXPANDED.search(words[at]) and words[at] not in ("$@", "${@}")
        for at in loose
        if at != place
    )
    split, stages = size(engine.options.get("tensor-parallel", ())), size(engine.commands.pipeline)
    settled = complete and given(engine.commands.spread) is None
    revision = given(engine.options.get("revision", ()))
    joined = ""
    if rejoin:
        flag = f"{kept[rejoin - 1]}="
        kept[rejoin - 1 : rejoin + 1] = [flag + kept[rejoin]]
        place, joined = (place - 1, flag) if place == rejoin else (place, "")
    return StartCommand(
        tuple(kept),
        place,
        None if revision is None else words[revision],
        split * stages if split and stages and settled else None,
        stages or 1,
        complete,
        joined,
    )


def _usual_words(args: Sequence[str], engine: Engine, *, dashes_only: bool) -> Iterator[_Word]:
    """Give the options that matter here their usual names, and their values a word each."""
    aliases = engine.commands.aliases
    known = {flag.replace("_", "-"): flag for flag in (*option_flags(engine), *aliases.values())}
    for word in args:
        name, equals, value = word.partition("=")
        if not (flag := known.get(usual_name(name, engine))):
            yield _Word(word, word)
            continue
        read = name if dashes_only else name.replace("_", "-")
        yield _Word(flag, flag if read in known or read in aliases else name)
        if equals:
            value = value.strip("\"'")
            yield _Word(value, value, was_joined=True)
