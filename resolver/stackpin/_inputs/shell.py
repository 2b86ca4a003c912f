"""Cut a shell script into tokens, and expand its words."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from stackpin._core.errors import InputError

MAX_EXPANSION = 64 << 10  # what variables may add to one word, or to one instruction
ELEMENT = "\x1f"  # before each element of an array, which may hold spaces; it is white space itself

# A quote must close on its line, since a comment or a heredoc in there may hold an apostrophe.
_NO_BRACKET = r"""[^()'"\\]++|\\[\s\S]|'[^'\n]*+'|"(?:[^"\\\n]++|\\.)*+"|[^()]"""
_BRACKETS = rf"\((?:{_NO_BRACKET}|" * 3 + r"\([^()]*+\)?" + r")*+\)?" * 3
_SUBSTITUTION = rf"\${_BRACKETS}|`[^`]*+`?"
_BRACED = r"\$\{(?:[^{}]++|\{[^{}]*+\})*+\}?"
_DOUBLE = rf'"(?:\\.|{_SUBSTITUTION}|[^"\\$`]++|\$)*+"?'
_TOKEN = re.compile(
    rf"""
    (?P<skip>[^\S\n]++|\\\n|\#[^\n]*+)
    | (?P<heredoc><<-?[ \t]*+(?P<name>["'\\]?[A-Za-z_][\w.-]{{0,99}}+["']?))
    | (?P<redirect>(?!<\()[0-9&]?(?:<<<?|>>|[<>]&?))
    | (?P<operator>&&|\|\||;;&?|[;&|()\n])
    | (?P<word><\((?:[^()]++|\([^()]*+\))*+\)?
      | (?:\\.?|'[^']*+'?|{_DOUBLE}|{_SUBSTITUTION}|{_BRACED}|[^\s;&|()<>'"\\`$]++|\$)++)
    """,
    re.VERBOSE | re.DOTALL,
)
_LINE_END = re.compile(r"(?<!\\)\n")
_PIECE = re.compile(
    rf"""\\.?|'[^']*+'?|{_DOUBLE}|{_SUBSTITUTION}|{_BRACED}|\$\w*+|[^'"\\`$]++""", re.DOTALL
)
_VARIABLE = re.compile(rf"\\[$\"\\\n]|{_BRACED}|\$\w++")
_PARAMETER = re.compile(r"\$\{(\w++)(?:(:?[-=+?]|##?|%%?|//?|,,|\^\^|:)(.*))?\}|\$(\w+)", re.DOTALL)
_ARRAY = re.compile(r"""("?)\$\{(\w++)\[[@*]\]\}\1""")
_UNEXPANDED = re.compile(r"\$[\w{(@*#?]|`")
_MAX_PATTERN_CHARS = 200


class Word(Struct, frozen=True):
    raw: str  # with its quotes and variables
    offset: int


class Heredoc(Struct, frozen=True):
    """The text of a heredoc, and its offset in the script."""

    text: str
    offset: int
    expands: bool


def tokens(script: str) -> Iterator[tuple[str | None, Word | Heredoc]]:
    position = 0
    line_end = resume = -1  # the heredocs of the current line lie between the two
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["heredoc"]:
            if position > line_end:
                end = _LINE_END.search(script, position)
                line_end = resume = end.end() if end else len(script)
            name = re.sub(r"""["'\\]""", "", token["name"])
            close = re.compile(rf"^[ \t]*+{re.escape(name)}[ \t]*+$", re.M).search(script, resume)
            text = script[resume : close.start() if close else None]
            yield "heredoc", Heredoc(text, resume, expands=name == token["name"])
            resume = close.end() + 1 if close else len(script)
        elif token.lastgroup != "skip":
            yield token.lastgroup, Word(token[0], token.start())
        if position == line_end:
            position = resume


def fields(raw: str, variables: Mapping[str, str]) -> list[str]:
    """Expand, split and unquote a word as the shell does. Unknown variables stay as written."""
    found: list[list[str]] = [[]]
    size = 0
    if (array := _ARRAY.fullmatch(raw)) and array[2] in variables:
        is_kept = raw.endswith('@]}"') and ELEMENT in variables[array[2]]
        return list(filter(None, variables[array[2]].split(ELEMENT if is_kept else None)))
    for piece in _PIECE.findall(raw):
        if piece.startswith(("$(", "`")):
            parts = [piece]
        elif piece.startswith("$"):
            parts = _split_fields(expand(piece, variables))
        elif piece.startswith('"'):
            parts = [expand(piece[1:].removesuffix('"'), variables)]
        elif piece.startswith("'"):
            parts = [piece[1:].removesuffix("'")]
        else:
            parts = [piece.removeprefix("\\\n").removeprefix("\\")]
        size = within_limit(size + sum(map(len, parts)) - len(piece))
        found[-1].append(parts[0])
        found += ([part] for part in parts[1:])
    return [word for word in map("".join, found) if word]


def _split_fields(text: str) -> list[str]:
    """A command whose output is not known stays in one word."""
    parts = [""]
    for found in re.finditer(rf"(\s++)|{_SUBSTITUTION}|[^\s$`]++|\$", text):
        if found[1]:
            parts.append("")
        else:
            parts[-1] += found[0]
    return parts


def is_known(word: str) -> bool:
    """Whether every variable and command in an expanded word had a value."""
    return not _UNEXPANDED.search(word)


def with_substitutions(raw: str, replacement: Callable[[str], str | None]) -> str:
    """Replace each `$(command)` of a word for which `replacement` has an answer."""

    def one(found: re.Match[str]) -> str:
        return replacement(found[0].removeprefix("$")[1:-1]) or found[0]

    pieces = _PIECE.findall(raw) if "$(" in raw or "`" in raw else [raw]
    return "".join(p if p[0] in "'\\" else re.sub(_SUBSTITUTION, one, p) for p in pieces)


def split(text: str, variables: Mapping[str, str]) -> list[str]:
    """Split a Dockerfile instruction or a Compose command, which have no operators, into words."""
    words = re.findall(rf"""(?:\\.?|'[^']*+'?|{_DOUBLE}|{_BRACED}|[^\s'"\\$]++|\$)++""", text)
    found, size = [], 0
    for word in words:
        found.append(" ".join(fields(word, variables)))
        size = within_limit(size + len(found[-1]) - len(word))
    return found


def expand(text: str, variables: Mapping[str, str], depth: int = 0) -> str:
    size = 0

    def value(found: re.Match[str]) -> str:
        nonlocal size
        if found[0].startswith("\\"):
            return found[0][1:].strip("\n")
        result = _parameter(found[0], variables, depth)
        size = within_limit(size + len(result))
        return result

    return _VARIABLE.sub(value, text)


def expand_lines(text: str, variables: Mapping[str, str]) -> str:
    """Expand a heredoc's text. Continuations stay, so that its lines keep their numbers."""
    return expand(text.replace("\\\n", "\\\\\n"), variables)


def within_limit(size: int) -> int:
    if size > MAX_EXPANSION:
        raise InputError(f"a variable expands to more than {MAX_EXPANSION >> 10} KiB")
    return size


def _parameter(text: str, variables: Mapping[str, str], depth: int) -> str:
    found = _PARAMETER.fullmatch(text)
    if not found or depth > 5:
        return text
    value, operator = variables.get(found[1] or found[4]), found[2] or ""
    unquoted = re.sub(r'^"([^"]*+)"$', r"\1", found[3] or "")
    operand = expand(unquoted, variables, depth + 1)
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith(("-", "=")):
        return (value or "") if is_set else operand
    if operator.endswith("+"):
        return operand if is_set else ""
    if value is None:
        return text
    if operator in ("", "?", ":?"):
        return value.removeprefix(ELEMENT)
    if not is_known(value):
        return text
    if operator in (",,", "^^"):
        return value.lower() if operator == ",," else value.upper()
    if operator == ":":
        part = re.fullmatch(r"([0-9]{1,4})(?::([0-9]{1,4}))?", operand)
        return value[int(part[1]) :][: int(part[2] or len(value))] if part else text
    too_long = len(value) + len(operand) > _MAX_PATTERN_CHARS
    return text if too_long else _edited(value, operator, operand)


def _edited(value: str, operator: str, pattern: str) -> str:
    if operator.startswith("/"):
        old, _, new = re.sub(r"""["']""", "", pattern).partition("/")
        return value.replace(old.replace("\\", ""), new, -1 if operator == "//" else 1)
    size = len(value)
    for cut in range(size, -1, -1) if len(operator) == 2 else range(size + 1):
        if operator[0] == "#" and fnmatchcase(value[:cut], pattern):
            return value[cut:]
        if operator[0] == "%" and fnmatchcase(value[size - cut :], pattern):
            return value[: size - cut]
    return value
