"""Engines and features: what each engine turns on by itself, and how its flags are spelled."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._core.finding import Evidence
from stackpin._core.stack import Stack
from stackpin._core.text import redact
from stackpin._matrix.conditions import PackageCondition, check_range
from stackpin._matrix.packages import package_table
from stackpin._matrix.sources import nearest_source
from stackpin._matrix.store import Matrix, read

_USUAL_REPOSITORY = "/models"


class Feature(Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    group: str | None = None  # an engine runs with one feature of a group
    packages: tuple[str, ...] = ()  # without an engine, a stack that lists one of these may use it
    in_names: str | None = None  # a pattern for a word that suggests it in a model's name


class Default(PackageCondition, frozen=True, kw_only=True):
    """Features that the engine turns on without being asked."""

    on: tuple[str, ...] = ()
    possible: tuple[str, ...] = ()  # for some models only
    always: bool = False  # flags cannot turn it off
    evidence: tuple[Evidence, ...]


class RequiredFlags(PackageCondition, frozen=True, kw_only=True):
    """Features that the engine must be told to turn on or off, or it fails on this GPU."""

    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    reason: str
    evidence: tuple[Evidence, ...]


class Switch(Struct, frozen=True, forbid_unknown_fields=True):
    """One setting in all its spellings, the best first. Which a release takes is measured."""

    spellings: tuple[str, ...]  # "--flag", "--flag value", "--flag=value" or "VARIABLE=value"
    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    versions: str = ""  # where a release takes a spelling that does not work in it

    def __post_init__(self) -> None:
        check_range(self.versions)


Setting = Literal[
    "model",
    "revision",
    "dtype",
    "tensor-parallel",
    "context",
    "quantization",
    "load-format",
    "trust-remote-code",
    "memory-share",
]


class CommandForms(Struct, frozen=True, forbid_unknown_fields=True):
    """What else people write in a start command. It is only read, never written."""

    aliases: dict[str, str] = {}  # another name -> the option
    pipeline: tuple[str, ...] = ()  # the number of pipeline stages
    spread: tuple[str, ...] = ()  # with these, the split does not say what one card holds
    config: tuple[str, ...] = ()  # a file of further flags
    shows: dict[str, str] = {}  # a flag -> the feature that it turns on, with any value
    # A command that picks a server, and so a parser, by the kind of model.
    general: tuple[str, ...] = ()
    general_since: str = "0"


class Builder(Struct, frozen=True, forbid_unknown_fields=True):
    """The command whose output loads only in the releases that made it."""

    program: str
    output: str  # the option that names the folder
    packages: tuple[str, ...]


class SourceSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """Where to look in an engine's wheels."""

    oldest: str  # the first release that is read
    starts: tuple[str, ...]  # the modules that its server imports as it starts
    parsers: tuple[str, ...]  # globs of the files that define its flags and variables
    assume: tuple[str, ...] = ()  # conditions around imports that hold on an NVIDIA GPU
    guard: str | None = None  # a regular expression for its refusal of a GPU; group 1 is the sm
    guard_files: tuple[str, ...] = ()
    runtime_extras: tuple[str, ...] = ()  # extras that hold its server, where a release has them


class Engine(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    package: str
    serve: tuple[str, ...] = ()  # starts its server; empty for a library
    serve_since: dict[str, tuple[str, ...]] = {}  # release -> the command from then on
    from_image: bool = False  # it ships as a container image, not on an index
    repository_flags: tuple[str, ...] = ()  # its server does not start without one of them
    builder: Builder | None = None
    read: SourceSpec | None = None  # None: its source is not read
    defaults: tuple[Default, ...] = ()  # in order: a later one sees what earlier ones turned on
    needs: tuple[RequiredFlags, ...] = ()
    switches: tuple[Switch, ...] = ()
    # The spellings of each, the best first. One without dashes is a positional argument.
    options: dict[Setting, tuple[str, ...]] = {}
    commands: CommandForms = CommandForms()

    @property
    def repository_arguments(self) -> tuple[str, ...]:
        return tuple(f"{flag}={_USUAL_REPOSITORY}" for flag in self.repository_flags[:1])

    @property
    def start_commands(self) -> list[tuple[str, ...]]:
        return list(filter(None, (self.serve, *self.serve_since.values(), self.commands.general)))

    def after_program(self, args: Sequence[str]) -> int | None:
        """The place of its server's first argument, if `args` start that."""
        plain = [posixpath.basename(word) for word in args]
        for command in self.start_commands if args else ():
            words = list(command[1:] if "-m" in command else command)  # any Python will do
            for at in range(len(plain)):
                if plain[at : at + len(words)] == words:
                    # `trtllm-serve serve` spells out its default command.
                    return at + len(words) + (plain[at + len(words) :][:1] == ["serve"])
        return None

    def serve_for(self, version: Version) -> tuple[str, ...]:
        since = [first for first in self.serve_since if Version(first) <= version]
        return self.serve_since[max(since, key=Version)] if since else self.serve


class _Engines(Struct, forbid_unknown_fields=True):
    engine: tuple[Engine, ...] = ()
    providers: dict[str, tuple[str, ...]] = {}


class _Features(Struct, forbid_unknown_fields=True):
    features: dict[str, Feature] = {}


def _load_files(matrix: Matrix) -> list[_Engines]:
    return [read(path, _Engines) for path in matrix.paths("engines.toml")]


def _load_engines(matrix: Matrix) -> dict[str, Engine]:
    return {engine.name: engine for file in matrix.once(_load_files) for engine in file.engine}


def _load_features(matrix: Matrix) -> dict[str, Feature]:
    paths = matrix.paths("features.toml")
    return {name: item for path in paths for name, item in read(path, _Features).features.items()}


def engines(matrix: Matrix) -> dict[str, Engine]:
    """Every engine by name. One that embeds another comes before it."""
    return matrix.once(_load_engines)


def find_engine(matrix: Matrix, name: str) -> Engine:
    known = engines(matrix)
    if name not in known:
        raise InputError(f"unknown engine {name!r}; choose from {', '.join(sorted(known))}")
    return known[name]


def engine_requirement(matrix: Matrix, text: str) -> Requirement:
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    if parsed is None or parsed.url or parsed.marker or not text.isprintable():
        raise InputError(f"--engine {redact(text)!r} is not a name with a range, as in vllm==0.5.5")
    parsed.name = find_engine(matrix, re.sub(r"[_.]", "-", parsed.name.lower())).name
    return parsed


def engine_of(matrix: Matrix, package: str) -> Engine | None:
    return matrix.once(_by_package).get(package)


def _by_package(matrix: Matrix) -> dict[str, Engine]:
    return {engine.package: engine for engine in reversed(engines(matrix).values())}


def runtime_extras(matrix: Matrix, package: str, version: Version) -> tuple[str, ...]:
    """The extras without which this release installs no server."""
    source = nearest_source(matrix, package, version)
    return source.runtime_extras if source else ()


def providers(matrix: Matrix) -> dict[str, tuple[str, ...]]:
    """Importable module -> the packages that hold it. The first is the one to install."""
    files = matrix.once(_load_files)
    return {module: names for file in files for module, names in file.providers.items()}


def features(matrix: Matrix) -> dict[str, Feature]:
    return matrix.once(_load_features)


def known_features(matrix: Matrix) -> dict[str, str]:
    return {name: feature.description for name, feature in features(matrix).items()}


class ServingEngine(NamedTuple):
    engine: Engine
    version: Version


def is_offered(matrix: Matrix, package: str, version: Version) -> bool:
    """An engine's earliest releases, as before its source is read, are never proposed."""
    if (engine := engine_of(matrix, package)) is None:
        return True
    first = (
        engine.read.oldest if engine.read else package_table(matrix).package(package).offered_from
    )
    return version >= Version(first)


def serving_engine(stack: Stack, matrix: Matrix) -> ServingEngine | None:
    """The engine that a stack runs. Any other engine in it is only a library."""
    held = [engine for engine in engines(matrix).values() if engine.package in stack.pins]
    servers = [engine for engine in held if "model" in engine.options]
    started = (e for e in servers if servers[1:] and e.after_program(stack.launch.args) is not None)
    engine = next(started, held[0] if held else None)
    version = engine and stack.pins[engine.package].version
    return ServingEngine(engine, version) if engine and version else None


def features_of(packages: Collection[str], matrix: Matrix) -> frozenset[str]:
    known = features(matrix).items()
    return frozenset(name for name, each in known if any(p in packages for p in each.packages))


def features_in_name(model: str, matrix: Matrix) -> frozenset[str]:
    words = re.split(r"[-_/.:]", model.lower()[-200:])
    patterns = ((name, each.in_names) for name, each in features(matrix).items() if each.in_names)
    return frozenset(name for name, p in patterns if any(re.fullmatch(p, w) for w in words))


def rivals(names: Iterable[str], matrix: Matrix) -> frozenset[str]:
    """Every feature that shares a group with one of `names`, those included."""
    return matrix.once(_rivals, frozenset(names))


def _rivals(matrix: Matrix, names: frozenset[str]) -> frozenset[str]:
    known = features(matrix)
    groups = {known[name].group for name in names if name in known} - {None}
    return frozenset(name for name, feature in known.items() if feature.group in groups)
