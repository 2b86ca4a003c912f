"""Where an engine's own arguments start in a command, and what changes how it reads them."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import Engine, engines
from stackpin._matrix.store import Matrix, read

END = frozenset({"&&", "||", "|", ";", "&", ">", ">>", "2>&1", "#"})  # of a command, in a shell
_PROGRAM = re.compile(r"\.(?:sh|py)$|/s?bin/[^/]+$")
_HUB_ID = re.compile(r"\w[\w.-]*+/\w[\w.-]*+(?<!\.sh)(?<!\.py)")


class Batch(Struct, frozen=True, forbid_unknown_fields=True):
    since: str
    tokens: str
    sequences: str
    chunks_above: int
    chunks_with: tuple[str, ...] = ()
    feature: str = ""


class BackendNaming(Struct, frozen=True, forbid_unknown_fields=True):
    flags: tuple[str, ...]  # the names are measured as the choices of the first
    variable: str
    checks_variable: str
    dtype: str
    block: str
    dtype_names: dict[str, str] = {}
    by_layer: tuple[str, ...] = ()

    def exits_on(self, spelling: str, taken: Sequence[str], version: Version) -> bool:
        """Whether it sets the variable, which this release reads and holds to other names."""
        is_read = any(text.startswith(self.variable) for text in taken)
        is_checked = is_read and version_within(version, self.checks_variable)
        return is_checked and spelling.startswith(self.variable)


class Multiple(Struct, frozen=True, forbid_unknown_fields=True):
    versions: str
    flag: str
    of: str
    only_with: str | None = None
    unless: tuple[str, ...] = ()


class SharedHeads(Struct, frozen=True, forbid_unknown_fields=True):
    versions: str
    flag: str
    cards: str
    may_span: str
    unless: tuple[str, ...] = ()


class RequiredKey(Struct, frozen=True, forbid_unknown_fields=True):
    versions: str
    key: str
    given: str
    unless: tuple[str, ...] = ()


class CommandReading(Struct, frozen=True, forbid_unknown_fields=True):
    """commands.toml explains the fields."""

    extended_by: dict[str, str] = {}
    checked_with: dict[str, str] = {}
    closed: tuple[str, ...] = ()
    only_if: dict[str, str] = {}
    also_takes: dict[str, tuple[str, ...]] = {}  # values that are no choices, yet work
    cache_flag: str = ""
    plain_cache: str | None = None
    backend: BackendNaming | None = None
    multiples: tuple[Multiple, ...] = ()
    shared_heads: SharedHeads | None = None
    required_keys: tuple[RequiredKey, ...] = ()
    other_parser: tuple[str, ...] = ()
    other_class: tuple[str, ...] = ()
    batch: Batch | None = None
    abilities: dict[str, str] = {}
    serve_refuses: dict[str, str] = {}
    module_refuses_model: str | None = None
    module_drops_model: str | None = None
    image_runs_module: str | None = None
    dashes_only: bool = False


def command_readings(matrix: Matrix) -> dict[str, CommandReading]:
    files = (read(path, dict[str, CommandReading]) for path in matrix.paths("commands.toml"))
    return {name: entry for file in files for name, entry in file.items()}


def command_reading(matrix: Matrix, engine: Engine) -> CommandReading:
    return matrix.once(command_readings).get(engine.name, CommandReading())


def servers(matrix: Matrix) -> list[Engine]:
    """The engines whose command names a model."""
    return [engine for engine in engines(matrix).values() if "model" in engine.options]


def server_start(
    args: Sequence[str], image: str | None, matrix: Matrix
) -> tuple[Engine, int] | None:
    """The engine that `args` start, and the place of its first argument."""
    for engine in servers(matrix):
        if (start := engine.after_program(args)) is not None:
            return engine, start
    # An engine's own image has the server as its entry point, so only the arguments are written.
    named = set(re.split(r"[/:_-]", (image or "").lower()))
    own = next((engine for engine in servers(matrix) if engine.name in named), None)
    is_argument = args and (args[0].startswith("-") or _HUB_ID.fullmatch(args[0]))
    is_folder = args[1:] and args[0].startswith("/") and args[1].startswith("--")
    if own and (is_argument or (is_folder and not _PROGRAM.search(args[0]))):
        return own, 0
    return None


def loose_model(words: Sequence[str], start: int, engine: Engine) -> int | None:
    """The place of a model that no flag introduces."""
    end = next((at for at in range(start, len(words)) if words[at] in END), len(words))
    loose = list(positionals(words, start, end, engine))
    if not engine.options["model"][0].startswith("-"):
        return next((at for at in loose if at == start or "/" in words[at]), None)
    is_general = [*words[start - 1 : start]] == [*engine.commands.general[-1:]]
    return start if is_general and start in loose else None


def positionals(words: Sequence[str], start: int, end: int, engine: Engine) -> Iterator[int]:
    """The places of the words that are surely no option's first value."""
    bare = {text for switch in engine.switches for text in switch.spellings}
    bare.update(engine.options.get("trust-remote-code", ()))
    for at in range(start, end):
        before = words[at - 1] if at > start else ""
        is_value = before.startswith("-") and "=" not in before and before not in bare
        if not (is_value or words[at].startswith("-") or "=" in words[at]):
            yield at
