"""The one name that a flag is read under: no alias, no underscores, and not cut short."""

import re
from collections.abc import Sequence

from stackpin._matrix.commands import END
from stackpin._matrix.engines import Engine
from stackpin._matrix.serves import Release

_NAME = re.compile(r"--?[A-Za-z][\w-]*+(?=[.=+]|\Z)", re.ASCII)  # before a key or a value
_PATH = re.compile(r"(?!.*/s?bin/).*/.*(?<!\.sh)(?<!\.py)")


def option_flags(engine: Engine) -> list[str]:
    """Those that say which model runs, and on how many cards."""
    forms = engine.commands
    flags = (flag for flags in engine.options.values() for flag in flags if flag.startswith("-"))
    return [*flags, *forms.pipeline, *forms.spread, *forms.config]


def usual_name(written: str, engine: Engine, release: Release | None = None) -> str:
    """Without a release, only the start of one of the `option_flags` is completed."""
    name, aliases = written.replace("_", "-"), engine.commands.aliases
    if name.startswith("--") and name not in aliases:
        name = _in_release(name, release) if release else _among_options(name, engine)
    return aliases.get(name, name)


def _in_release(name: str, release: Release) -> str:
    full = release.full_name(name)
    if name.startswith("--no-") and not release.defines(full):
        return "--no-" + release.full_name(name.replace("--no-", "--", 1))[2:]
    return full


def _among_options(name: str, engine: Engine) -> str:
    """Where another flag starts so too, the engine exits, and the reading does not matter."""
    aliases = engine.commands.aliases
    flags = [flag.replace("_", "-") for flag in (*option_flags(engine), *aliases)]
    longer = {aliases.get(flag, flag) for flag in flags if flag.startswith(name)}
    return longer.pop() if len(longer) == 1 and name not in flags else name


def usual_word(word: str, engine: Engine, release: Release | None = None) -> str:
    name = _NAME.match(word)
    return usual_name(name[0], engine, release) + word[name.end() :] if name else word


def usual_args(
    args: Sequence[str], engine: Engine, release: Release | None = None
) -> tuple[str, ...]:
    """The flags of another program, before, after or in place of the engine, stay as they are."""
    start = engine.after_program(args)
    if start is None and not _lacks_program(args):
        return tuple(args)
    start = start or 0
    end = next((at for at in range(start, len(args)) if args[at] in END), len(args))
    own = (usual_word(word, engine, release) for word in args[start:end])
    return (*args[:start], *own, *args[end:])


def _lacks_program(args: Sequence[str]) -> bool:
    """Whether they are for an entry point: flags, perhaps after a model."""
    rest = args[1:] if args and _PATH.fullmatch(args[0]) and args[0][0] != "-" else args
    return bool(rest) and rest[0].startswith("-")
