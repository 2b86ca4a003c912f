"""Read an input as text, and remove what editors, terminals and web pages add around it.

Lines keep their numbers throughout, so that a finding can point into the user's file.
"""

import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from json import detect_encoding
from pathlib import Path
from textwrap import dedent
from typing import BinaryIO

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.lazy_pattern import lazy_pattern
from stackpin._core.text import printable

MIB = 1 << 20
MAX_BYTES = 32 * MIB
STDIN = "-"
PROMPT = lazy_pattern(
    r"""
    ^[ \t]*+(?:\([\w.-]++\)[ ]?)*+                 # (venv)
    (?: \[?[\w.-]++@[\w.-]++(?:[: ][^\s$\#%]*+|\])?[ ]?[$\#%](?:[ ]|$)   # user@host:~$
      | (?:PS[ ])?[A-Z]:\\[^>\n]*+>                # PS C:\>
      | [~/][^\s$\#]*+[ ]?[$\#][ ] | bash-[\d.]++[$\#][ ]
      | (?:[$%\u276f\u279c]|>>>)(?:[ ]|$) | [!%](?=pip|uv|nvidia-smi|python|conda)
    )(.*)
    """,
    re.MULTILINE | re.VERBOSE,
)

_INVISIBLE = lazy_pattern("[\ufeff\u200b-\u200f\u2060\x1a]|\x1b\\[[0-9;?]{0,40}[A-Za-z]")
_ODD_SPACE = lazy_pattern("[\xa0\u2007\u202f\u3000]")

_DRAFTS: ContextVar[Mapping[Path, bytes] | None] = ContextVar("drafts", default=None)
_MANY_LINES = 5
_FLAGS = re.MULTILINE | re.IGNORECASE | re.ASCII
_FENCE = lazy_pattern(r"^[ \t]*+(?:```++|~~~++)[\w .=\"+-]*+$", re.MULTILINE)
_QUOTE = lazy_pattern(r"^> ?(?![>=])", re.MULTILINE)
_HTML = lazy_pattern(r"^[ \t]*+</?(?:details|summary|pre|code)>.*", re.MULTILINE)
# What Compose, torchrun, BuildKit and CI runners put before each line.
_LOG_PREFIX = lazy_pattern(
    r"^(?:[\w.-]{1,80}[-_][0-9]{1,3} ++\| ?|\[rank[0-9]++\]: ?|#[0-9]++ [0-9]++\.[0-9]++ "
    r"|[0-9-]{10}T[0-9:.]++Z )++",
    re.MULTILINE,
)


class Source:
    """An input's text and name. Its searches ignore case, and match `^` and `$` on every line."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self._starts: list[int] = []

    def at(self, offset: int) -> Location:
        if not self._starts:
            self._starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        return Location(self.name, bisect_right(self._starts, offset))

    def search(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text, _FLAGS)

    def find_all(self, pattern: str) -> Iterator[re.Match[str]]:
        return re.finditer(pattern, self.text, _FLAGS)

    def value(self, *patterns: str) -> str | None:
        """Return the first group of the first pattern that matches."""
        return next((found[1] for p in patterns if (found := self.search(p))), None)

    def run_of(self, pattern: str, start: int) -> Iterator[re.Match[str]]:
        """Yield the matches that follow each other from `start` on, with nothing between."""
        compiled = re.compile(pattern, _FLAGS)
        while found := compiled.match(self.text, start):
            yield found
            start = found.end()


def display_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == STDIN else str(path)


@contextmanager
def reading_drafts(drafts: Mapping[Path, bytes]) -> Iterator[None]:
    """Read these in place of the files at their resolved paths, to judge an unsaved edit."""
    token = _DRAFTS.set(drafts)
    try:
        yield
    finally:
        _DRAFTS.reset(token)


@contextmanager
def open_input(path: str | Path) -> Iterator[BinaryIO]:
    """Open a file, or standard input for "-". Any failure to read it becomes an InputError."""
    try:
        if str(path) == STDIN:
            if sys.stdin is None:
                raise ValueError("it is closed")
            yield sys.stdin.buffer
        elif (drafts := _DRAFTS.get()) and (draft := drafts.get(Path(path).resolve())):
            yield BytesIO(draft)
        else:
            with open(path, "rb") as stream:
                yield stream
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else None
        name = printable(display_name(path))
        raise InputError(f"cannot read {name}: {reason or error}") from error


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    """Read UTF-8, UTF-16 or UTF-32 text, with or without a byte order mark."""
    with open_input(path) as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        name = printable(display_name(path))
        raise InputError(f"{name} is larger than the limit of {limit // MIB} MiB")
    return clean(data.decode(detect_encoding(data), errors="replace"))


def clean(text: str) -> str:
    """Normalise line ends and spaces, and drop invisible characters and colour codes."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text))


def without_log_marks(text: str) -> str:
    """Remove a log's line prefixes and `<br>`, and unescape a text that was pasted as a string."""
    if text.count("\\n") > _MANY_LINES * max(1, text.count("\n")):
        text = text.replace("\\n", "\n")
    return _LOG_PREFIX.sub("", re.sub(r"<br ?/?>", " ", text))


def without_markup(text: str) -> str:
    return dedent(_HTML.sub("", _FENCE.sub("", _QUOTE.sub("", text))))


def without_prompts(text: str) -> str:
    return dedent(PROMPT.sub("", text))


def fenced_blocks(text: str) -> Iterator[tuple[int, str]]:
    """Yield the inside of each Markdown code block, with the number of lines before it."""
    before = 0
    for index, part in enumerate(_FENCE.split(_QUOTE.sub("", text))):
        if index % 2:
            yield before, part
        before += part.count("\n")
