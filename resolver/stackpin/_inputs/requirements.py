"""Parse pip's requirements format, with hashes, includes and line numbers."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from packaging.requirements import Requirement

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.lazy_pattern import lazy_pattern
from stackpin._core.text import printable, redact
from stackpin._inputs.text import display_name, read_text

MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 1000
MAX_REQUIREMENTS = 20_000
MAX_REQUIREMENT_CHARS = 65_536

_COMMENT = lazy_pattern(r"(?:^|\s)#")
_VARIABLE = lazy_pattern(r"\$\{([A-Z0-9_]+)\}")
_LINE_OPTIONS = lazy_pattern(r"\s(?:--[a-z]|-C)")
_HASH = lazy_pattern(r"--hash[=\s]\s*[\"']?([^\s\"']*)")
_DIGEST = lazy_pattern(r"sha(?:256|384|512):[0-9a-f]+")
_OPTION = lazy_pattern(r"(--[\w-]+|-\w)[=\s]*(.*)", re.DOTALL)
_EDITABLE = lazy_pattern(r"(?:-e|--editable)[=\s]+([^\s\"'].*)")
_EGG = lazy_pattern(r"[#&]egg=([\w.-]+(?:\[[\w.,-]*\])?)")
_WHEEL = lazy_pattern(r"([A-Za-z0-9][\w.]*)-\d[^-]*(?:-[^-]+){3,4}\.whl(\[[\w.,-]*\])?")
_NAMED_URL = lazy_pattern(r"[\w.-]+\s*(?:\[[^\]]*\]\s*)?@")
_PATH = lazy_pattern(r"[./~]|[A-Za-z]:\\|[\w+]+://|file:|[\w.-]+/")
_ARCHIVE = lazy_pattern(r"\.(?:whl|zip|tgz|tar\.(?:gz|bz2|xz))(?:\[[\w.,-]*\])?$")
_HUGE_NUMBER = lazy_pattern(r"\d{200}")
_INDEX_OPTION = lazy_pattern(r"\s(--(?:extra-)?index-url|--find-links)\b")
_ALIASES = {
    "-r": "--requirement",
    "--requirements": "--requirement",
    "-c": "--constraint",
    "--constraints": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "--default-index": "--index-url",
    "--index": "--extra-index-url",
    "-f": "--find-links",
}
_IGNORED_OPTIONS = frozenset(
    {
        "--all-releases",
        "--no-binary",
        "--only-binary",
        "--only-final",
        "--prefer-binary",
        "--require-hashes",
        "--trusted-host",
        "--use-feature",
    }
)


class RequirementLine(Struct, frozen=True):
    """One named requirement. A wheel's path or URL becomes `name @ url`."""

    requirement: Requirement
    hashes: tuple[str, ...]
    location: Location


class RawLine(Struct, frozen=True):
    """A line that gives no named requirement. Its text is redacted."""

    text: str
    location: Location

    def __str__(self) -> str:
        return f"{printable(self.location.file)}:{self.location.line}: {self.text}"


class TreeLine(Struct, frozen=True):
    """A folder or a repository, given as `-e ./x[extra]` or `git+URL`. It may hold a secret."""

    text: str
    editable: bool
    constraint: bool
    shown: RawLine


class RequirementsFile(Struct):
    """A requirements file together with the files that it includes."""

    requirements: list[RequirementLine] = []
    constraints: list[RequirementLine] = []
    # pip accepts these, but they name no package: editables, folders, archives, includes by URL.
    unnamed: list[RawLine] = []
    trees: list[TreeLine] = []  # those of them that can be locked
    invalid: list[RawLine] = []
    includes: list[str] = []  # the name of each included file
    index_url: str | None = None
    extra_index_urls: list[str] = []
    find_links: list[str] = []
    ignored: list[RawLine] = []  # an index that is written after a requirement
    no_index: bool = False
    pre: bool = False


def read_requirements(path: str | Path) -> RequirementsFile:
    """Read a file as pip would, and refuse the first line that pip would refuse."""
    reader = RequirementsReader(os.environ)
    reader.read(read_text(path), display_name(path))
    if reader.found.invalid:
        line, *_ = reader.found.invalid
        raise invalid_line(line)
    return reader.found


def invalid_line(line: RawLine) -> InputError:
    unset = _VARIABLE.search(line.text)
    hint = f"{unset[1]} is not set" if unset else "write a requirement such as name==1.2.3"
    return InputError(f"{line} is not a valid requirement; {hint}")


def parse_requirement(text: str) -> Requirement | None:
    """Parse a specifier, a wheel or an `#egg=` URL. Return None if it is not valid."""
    if len(text) > MAX_REQUIREMENT_CHARS or _HUGE_NUMBER.search(text):
        return None
    if is_path(text):
        url, _, marker = text.partition(";")
        url = url.strip()
        if egg := _EGG.search(url):
            name = egg[1]
        elif wheel := _WHEEL.fullmatch(file_name(url)):
            name, url = wheel[1] + (wheel[2] or ""), url.removesuffix(wheel[2] or "")
        else:
            return None
        text = f"{name} @ {url.replace(' ', '%20')}" + (f" ; {marker}" if marker else "")
    elif _NAMED_URL.match(text):  # pip and uv need no space between a URL and its marker
        text = text.replace("; ", " ; ", 1)
    try:
        return Requirement(text)
    except (ValueError, SyntaxError, RecursionError):
        return None


def is_path(text: str) -> bool:
    """Whether pip would take the text for a path or a URL, not for a name."""
    if _NAMED_URL.match(text):
        return False
    return bool(_PATH.match(text) or is_archive(text.partition(";")[0].strip()))


def is_archive(path: str) -> bool:
    return bool(_ARCHIVE.search(path[-200:]))


def file_name(url: str) -> str:
    path = url.partition("#")[0].partition("?")[0]
    return unquote(path.replace("\\", "/").rpartition("/")[2])


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, with continuations joined and comments removed."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        code = _COMMENT.split(line, maxsplit=1)[0].rstrip()
        parts.append(code.removesuffix("\\"))
        if not code.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


# Takes an included path and the including file's name, and returns the included text and name.
Opener = Callable[[str, str], tuple[str, str] | None]


def _open_beside(target: str, including: str) -> tuple[str, str]:
    path = os.path.join(os.path.dirname(including), target)
    if not os.path.isfile(path):  # a pipe or a device could block for ever
        raise InputError(f"{printable(including)} includes {redact(path, 300)}, which is no file")
    short = os.path.normpath(path)
    return read_text(path), short if os.path.realpath(short) == os.path.realpath(path) else path


class RequirementsReader:
    """Gathers files, or the arguments of a pip command, into `found`."""

    def __init__(self, variables: Mapping[str, str], opener: Opener = _open_beside) -> None:
        self.found = RequirementsFile()
        self._variables = variables
        self._opener = opener
        self._open: list[str] = []
        self._done: set[tuple[str, bool]] = set()
        self._includes = 0
        self._requirements = 0

    def read(self, text: str, name: str, constraint: bool = False) -> None:
        if name in self._open:
            raise InputError(f"{printable(' -> '.join([*self._open, name]))}: includes in a cycle")
        if len(self._open) > MAX_INCLUDE_DEPTH:
            raise InputError(f"{printable(name)}: includes nest deeper than {MAX_INCLUDE_DEPTH}")
        if (name, constraint) in self._done:
            return
        self._done.add((name, constraint))
        self._open.append(name)
        for number, line in logical_lines(text):
            self.line(line, Location(name, number), constraint)
        self._open.pop()

    def line(self, line: str, location: Location, constraint: bool = False) -> None:
        if line.startswith("-"):
            self._option_line(line, location)
        else:
            self.requirement(line, location, constraint)

    def requirement(self, line: str, location: Location, constraint: bool = False) -> None:
        self._requirements += 1
        if self._requirements > MAX_REQUIREMENTS:
            raise InputError(f"{printable(location.file)}: over {MAX_REQUIREMENTS} requirements")
        text = _LINE_OPTIONS.split(line, maxsplit=1)[0]
        hashes = tuple(digest.lower() for digest in _HASH.findall(line, len(text)))
        text = self._expand(text).strip().removesuffix(";")  # pip allows an empty marker
        requirement = parse_requirement(text)
        if requirement and all(map(_DIGEST.fullmatch, hashes)):
            entries = self.found.constraints if constraint else self.found.requirements
            entries.append(RequirementLine(requirement, hashes, location))
            if option := _INDEX_OPTION.search(line):
                self.found.ignored.append(RawLine(option[1], location))
        elif not requirement and is_path(text):
            self._tree(TreeLine(text, False, constraint, RawLine(redact(line), location)))
        else:
            self.found.invalid.append(RawLine(redact(line), location))

    def option(self, name: str, value: str, location: Location) -> bool:
        """Apply one option. Return False if a requirements file may not hold it."""
        written, name = name, _ALIASES.get(name, name)
        if name == "--pre":
            self.found.pre = True
        elif name == "--no-index":
            self.found.no_index = True
        elif not value:
            return name in _IGNORED_OPTIONS
        elif name in ("--requirement", "--constraint"):
            self._include(written, value, location)
        elif name == "--editable":
            shown = RawLine(redact(f"-e {value}"), location)
            self._tree(TreeLine(self._expand(value), True, False, shown))
        elif name == "--index-url":
            self.found.index_url = self._expand(value)
        elif name == "--extra-index-url":
            self.found.extra_index_urls.append(self._expand(value))
        elif name == "--find-links":
            self.found.find_links.append(self._expand(value))
        else:
            return name in _IGNORED_OPTIONS
        return True

    def _tree(self, line: TreeLine) -> None:
        self.found.trees.append(line)
        self.found.unnamed.append(line.shown)

    def _option_line(self, line: str, location: Location) -> None:
        # The value of -e may hold spaces, as in `-e name @ ./x` or before a marker.
        editable = _EDITABLE.fullmatch(_LINE_OPTIONS.split(line, maxsplit=1)[0])
        options = [("-e", editable[1])] if editable else _options(line)
        if not options or not all(self.option(name, value, location) for name, value in options):
            self.found.invalid.append(RawLine(redact(line), location))

    def _include(self, option: str, target: str, location: Location) -> None:
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise InputError(f"{printable(location.file)}: more than {MAX_INCLUDES} includes")
        if "://" not in target and (opened := self._opener(self._expand(target), location.file)):
            self.found.includes.append(opened[1])
            self.read(*opened, constraint=option.lstrip("-").startswith("c"))
        else:
            self.found.unnamed.append(RawLine(redact(f"{option} {target}"), location))

    def _expand(self, text: str) -> str:
        return _VARIABLE.sub(lambda found: self._variables.get(found[1]) or found[0], text)


def _options(line: str) -> list[tuple[str, str]]:
    """Split a line into options, each with its value or ""."""
    try:
        # Backslashes here are a Windows path's.
        words = shlex.split(line.replace("\\", "/")) if len(line) <= MAX_REQUIREMENT_CHARS else []
    except ValueError:
        return []
    options: list[tuple[str, str]] = []
    for word in words:
        if option := _OPTION.fullmatch(word):
            options.append((option[1], option[2]))
        elif options and not options[-1][1]:
            options[-1] = (options[-1][0], word)
        elif not options:
            return []
    return options
