"""Read launch flags however they are written, and spell them as an engine release takes them."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from itertools import dropwhile, pairwise

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.stack import Launch
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import Engine, ServingEngine, Setting, Switch
from stackpin._matrix.flag_names import usual_args
from stackpin._matrix.serves import Release, find_release
from stackpin._matrix.sources import nearest_source
from stackpin._matrix.store import Matrix

_BOOLEANS = {"1": "true", "0": "false"}
_NAME = re.compile(r"\A-[^.=]+")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]")


def settings(launch: Launch) -> dict[str, str]:
    """Flag or variable -> value. The last one wins, and `--no-x` is `--x=no`."""
    found = {name: _plain(value) for name, value in launch.env.items()}
    for word, following in zip(launch.args, (*launch.args[1:], "-"), strict=False):
        if not word.startswith("--"):
            continue
        flag, equals, value = word.partition("=")
        flag = flag.replace("_", "-")
        if flag.startswith("--no-") and not equals:
            found["--" + flag.removeprefix("--no-")] = "no"
        elif equals:
            found[flag] = _plain(value)
        else:
            found[flag] = "true" if following.startswith("-") else _plain(following)
    return found


def long_settings(launch: Launch) -> dict[str, str]:
    """The flags alone. A short one, such as -tp, is read as a long one."""
    return settings(Launch(tuple(re.sub("^-(?=[a-z])", "--", word) for word in launch.args)))


def spelled_out(launch: Launch, aliases: Mapping[str, str], start: int = 0) -> Launch:
    """With each flag from `start` on under its usual name, also before a key: `-cc.mode`."""
    words = (
        _NAME.sub(lambda name: aliases.get(name[0], name[0]), word) for word in launch.args[start:]
    )
    return Launch((*launch.args[:start], *words), launch.env)


def usual_launch(launch: Launch, engine: Engine, release: Release | None = None) -> Launch:
    """With the engine's flags under the names that every reader looks for."""
    return replace(launch, args=usual_args(launch.args, engine, release)) if launch.args else launch


def stated_value(given: Mapping[str, str], engine: Engine, setting: Setting) -> str | None:
    """The value that `long_settings` hold for a setting, under any spelling."""
    names = (f"--{text.lstrip('-').replace('_', '-')}" for text in engine.options.get(setting, ()))
    return next(filter(None, map(given.get, names)), None)


def launch_value(launch: Launch, engine: Engine, setting: Setting) -> str | None:
    return stated_value(long_settings(usual_launch(launch, engine)), engine, setting)


def stated_method(launch: Launch, engine: Engine) -> str | None:
    """The quantisation method that the launch names."""
    if not launch.args:
        return None
    usual = spelled_out(usual_launch(launch, engine), engine.commands.aliases)
    return stated_value(long_settings(usual), engine, "quantization")


def is_tensor_parallel(launch: Launch, engine: Engine) -> bool:
    if not launch.args:
        return False
    size = launch_value(launch, engine, "tensor-parallel") or ""
    return bool(re.fullmatch("[2-9]|[1-9][0-9]+", size))


def runs_any(launch: Launch, commands: Iterable[str]) -> bool:
    """Whether it holds the words of one of them in a row. A program may have a folder."""
    return any(
        [posixpath.basename(word), *launch.args[at + 1 : at + len(wanted)]] == wanted
        for wanted in map(str.split, commands)
        for at, word in enumerate(launch.args)
    )


def _plain(value: str) -> str:
    return _BOOLEANS.get(value, value.lower())


@cache
def setting_of(spelling: str) -> tuple[str, str]:
    """A short flag is no setting, so it matches no launch."""
    is_flag = spelling.startswith("-")  # its value may hold spaces, as JSON does
    launch = Launch(tuple(spelling.split(maxsplit=1))) if is_flag else Launch.of([spelling])
    return next(iter(settings(launch).items()), (spelling, "true"))


def has_value(spelling: str) -> bool:
    return " " in spelling or "=" in spelling


def is_set(spelling: str, given: Mapping[str, str]) -> bool:
    name, value = setting_of(spelling)
    if value == "true" and not has_value(spelling):
        return given.get(name, "no") not in ("false", "no")  # the next word may be a model
    return given.get(name) == value


def is_glob(spelling: str) -> bool:
    return any(sign in spelling for sign in "*?[")


def is_like(spelling: str, given: Mapping[str, str]) -> bool:
    """Whether it, or one of its keys, has a value that the glob matches and no variable hides."""
    name, glob = setting_of(spelling)
    values = [value for flag, value in given.items() if flag.partition(".")[0] == name]
    if any(value == "true" and flag.startswith(f"{name}.") for flag, value in given.items()):
        values.append("1")  # a key's 1 was read as true, but may be a count
    return is_set(spelling, given) or any(
        (glob == "*" or "$" not in value) and fnmatchcase(value, glob) for value in values
    )


def is_set_in_part(spelling: str, given: Mapping[str, str]) -> bool:
    """Whether it is set, also by the start of its name or by one of its keys, as in `--a.b`."""
    name, value = setting_of(spelling)
    starts = (flag for flag in given if len(flag) > 2 and name.startswith(flag))
    rest = f" {value}" if value != "true" or has_value(spelling) else ""
    return (
        is_set(spelling, given)
        or any(flag.startswith(f"{name}.") for flag in given)
        or any(is_set(flag + rest, given) for flag in starts if flag.startswith("--"))
    )


def hides_flags(launch: Launch, engine: Engine) -> bool:
    """Whether a file, or a variable that is no flag's value, may hold more flags."""
    options = dropwhile(lambda word: not word.startswith("--"), launch.args)
    return not settings(launch).keys().isdisjoint(engine.commands.config) or any(
        _VARIABLE.match(word) and ("=" in before or not before.startswith("-"))
        for before, word in pairwise(options)
    )


def spellings_for(engine: Engine, switch: Switch, version: Version, matrix: Matrix) -> list[str]:
    """The spellings of a switch that this release takes, the best first."""
    source = nearest_source(matrix, engine.package, version)
    if not version_within(version, switch.versions):
        return []
    if source:
        return [text for text in switch.spellings if text in source.spellings]
    release = find_release(matrix, engine.package, version)  # too early for its source to be read
    return [text for text in switch.spellings if release and release.lists(text)]


def switches_in(launch: Launch, engine: Engine, version: Version, matrix: Matrix) -> list[Switch]:
    """The switches that `launch` sets, in a spelling that this release heeds."""
    given = settings(launch)
    if not given:
        return []
    if launch.args:
        given |= _usual_switches(launch, given, ServingEngine(engine, version), matrix)
    return [
        switch
        for switch in engine.switches
        if any(is_set(text, given) for text in spellings_for(engine, switch, version, matrix))
    ]


def _usual_switches(
    launch: Launch, given: Iterable[str], serving: ServingEngine, matrix: Matrix
) -> dict[str, str]:
    """A release's tables are large, so they are loaded only if a switch may be cut short."""
    engine, version = serving
    names = {setting_of(text)[0] for switch in engine.switches for text in switch.spellings}
    others = tuple(flag for flag in given if flag not in names)
    may_be_short = any(name.startswith(others) for name in names)
    release = find_release(matrix, engine.package, version) if may_be_short else None
    return settings(usual_launch(launch, engine, release))


def flags_for(
    serving: ServingEngine, matrix: Matrix, *, on: Iterable[str] = (), off: Iterable[str] = ()
) -> tuple[str, ...]:
    """For each feature to turn on or off, the first switch that this release has for it."""
    engine, version = serving
    options = [
        *([switch for switch in engine.switches if name in switch.on] for name in on),
        *([switch for switch in engine.switches if name in switch.off] for name in off),
    ]
    if not options:
        return ()
    usable = {
        s: texts[0] for s in engine.switches if (texts := spellings_for(engine, s, version, matrix))
    }
    chosen = {next((switch for switch in option if switch in usable), None) for option in options}
    return tuple(text for switch, text in usable.items() if switch in chosen)
