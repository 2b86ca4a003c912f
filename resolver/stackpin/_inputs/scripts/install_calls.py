"""Take apart the command lines of pip, uv, conda and the project managers."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from stackpin._core.finding import Location

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*\+?)=(.*)", re.DOTALL)
PYTHON_TOOL = re.compile(
    r"python(?:[0-9.]*|\.sh|\$.*)|pip[0-9.]*|pip-(?:sync|compile)|pipx|uv|poetry|pdm|pipenv|\$.*"
    r"|virtualenv"
)
CONDA = ("conda", "mamba", "micromamba")

# Programs that run the rest of their line, perhaps after arguments of their own.
_WRAPPERS = frozenset(
    {"sudo", "env", "exec", "command", "nohup", "export", "eval", "timeout", "nice", "retry"}
    | {"gosu", "su-exec", "stdbuf", "xargs", "local", "declare", "readonly"}
    | {"time", "xvfb-run", "proxychains4"}
)
_RUNNERS = ("uv", "poetry", "pdm", "pipenv", *CONDA)  # they do so after `run`
_KNOWN_PROGRAM = re.compile(
    rf"(?!\$\W*\w+\W*$)(?:{PYTHON_TOOL.pattern}|{'|'.join(CONDA)}|(?:ba)?sh|.*\.sh|echo|sed|tee)"
)
# The options of pip, uv and conda that take a value.
_TAKES_VALUE = re.compile(
    r"-[rceiftpbnmowCPEG]|--(?:requirements?|constraints?|overrides?|editable|(?:extra-|default-)?index"
    r"(?:-url)?|find-links|target|prefix|root|src|python(?:-version|-platform)?|platform|abi"
    r"|implementation|(?:no|only)-binary|trusted-host|(?:default-|resume-)?(?:timeout|retries)"
    r"|proxy|(?:client-)?cert|cache-dir|log|progress-bar|root-user-action|report|exists-action"
    r"|config-settings?|global-option|use-(?:feature|deprecated)|torch-backend|prerelease"
    r"|(?:upgrade|index|fork)-strategy|link-mode|resolution|exclude-newer(?:-package)?|extra|group"
    r"|(?:upgrade|reinstall|refresh|no-build-isolation)-package|build-constraints?|color|excludes?"
    r"|keyring-provider|allow-insecure-host|directory|project|config-file|channel|name|file"
    r"|uploaded-prior-to|all-releases|only-final|with|extras|without|only"
    r"|no-(?:extra|group|install-package|emit-package)|only-group|package|output(?:-file)?|format"
    r"|wheel-dir|out-?dir|with-requirements|env-file|install-option|build-option|pip-args"
    r"|categories|optional|source|python-preference|preview-features|(?:no-binary|no-build|no-sources)-package"
    r"|(?:override|constraint|exclude)-dependencies)"
)
# pip takes the start of an option for the whole.
_PIP_OPTIONS = (
    *("--index-url", "--extra-index-url", "--find-links", "--requirement", "--constraint"),
    *("--force-reinstall", "--ignore-installed", "--no-deps", "--upgrade", "--no-cache-dir"),
    *("--break-system-packages", "--no-build-isolation", "--trusted-host"),
)

Argument = tuple[str, Location]  # a word of a command line
Option = tuple[str, str, Location]  # its name, and its value or ""


class Call(Struct, frozen=True):
    """One command line, taken apart."""

    action: str  # "uv pip install"
    options: list[Option]
    names: list[Argument]
    location: Location

    @property
    def flags(self) -> set[str]:
        return {name for name, _, _ in self.options}

    @property
    def is_uv(self) -> bool:
        return self.action.startswith("uv ")

    def values(self, *names: str) -> list[str]:
        return [value for name, value, _ in self.options if name in names]

    def last(self, name: str) -> str:
        return ["", *self.values(name)][-1]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


def without_prefixes(
    arguments: list[Argument], inits: Collection[str] = (), starts: Collection[Sequence[str]] = ()
) -> tuple[dict[str, str], list[Argument]]:
    """Split off the variables and wrappers, such as `sudo`, that come before a command.

    `starts`: the first words of more commands that are sure to be no wrapper's own.
    """
    assigned = {}
    words = [word.rpartition("/")[2] for word, _ in arguments]
    known = {i for i, word in enumerate(words) if _KNOWN_PROGRAM.fullmatch(word)}
    known |= {i for i in range(len(words)) for s in starts if words[i : i + len(s)] == [*s]}
    last_known = max(known, default=-1)
    wrapped = in_runner = False
    for index, word in enumerate(words):
        if assignment := ASSIGNMENT.fullmatch(arguments[index][0]):
            assigned[assignment[1]] = assignment[2]
        elif index > 1 and words[index - 2 : index] == ["env", "-u"]:
            assigned[word] = f"${word}"  # its old value no longer counts
        elif index and words[index - 1 : index + 1] == ["command", "-v"]:
            return assigned, arguments[index - 1 :]
        elif word in _RUNNERS and words[index + 1 : index + 2] == ["run"]:
            wrapped = in_runner = True
        elif word in _WRAPPERS or word in inits:
            wrapped, in_runner = True, False
        elif in_runner and (words[index - 1] in _RUNNERS or takes_value(words[index - 1])):
            continue
        elif not arguments[index][0].startswith("-"):
            wrappers_own = wrapped and index < last_known and index not in known
            if not wrappers_own:
                return assigned, arguments[index:]
    return assigned, []


def takes_value(option: str) -> bool:
    return bool(_TAKES_VALUE.fullmatch(option))


def _as_pip_spells(word: str) -> str:
    name, equals, value = word.replace("--no-dependencies", "--no-deps").partition("=")
    whole = (each for each in _PIP_OPTIONS if len(name) > 5 and each.startswith(name))
    return next(whole, name) + equals + value


def _parse_options(arguments: list[Argument]) -> tuple[list[Option], list[Argument]]:
    """Split the words into options with their values, and the rest."""
    options, rest = [], []
    remaining: Iterator[Argument] = iter(arguments)
    for word, location in remaining:
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            rest.append((word, location))
        elif word.startswith("--") and equals:
            options.append((name, value, location))
        elif _TAKES_VALUE.fullmatch(word) or re.fullmatch("-[qvU]+[rcei]", word):
            flag = word if word.startswith("--") else f"-{word[-1]}"
            options += [("-U", "", location)] * (word[1] != "-" and "U" in word)
            options.append((flag, next(remaining, ("", location))[0], location))
        elif word[:2] in ("-r", "-c", "-e", "-i", "-f", "-m"):
            options.append((word[:2], word[2:], location))
        else:
            options.append((word, "", location))
    return options, rest


def parse_call(arguments: list[Argument]) -> Call:
    word, location = arguments[0]
    program = word if word.startswith("$") and "/" not in word else posixpath.basename(word)
    options, rest = _parse_options(arguments[1:])
    if program.startswith(("python", "$")):
        program = next(
            (value for name, value, _ in options if name == "-m" and value.strip()), program
        )
    program = "venv" if program == "virtualenv" else program
    if re.fullmatch("pip[0-9.]*", program):
        options, rest = _parse_options([(_as_pip_spells(w), at) for w, at in arguments[1:]])
    if program == "build":  # these of its flags take no value
        options, rest = _parse_options([a for a in arguments[1:] if a[0] not in ("-w", "-n")])
    if program in ("pip-sync", "pip-compile", "build"):
        return Call(program.replace("-", " "), options, rest, location)
    verbs = 2 if program == "uv" and rest and rest[0][0] in ("pip", "tool") else 1
    action = " ".join([program, *(word for word, _ in rest[:verbs])])
    return Call(action, options, rest[verbs:], location)
