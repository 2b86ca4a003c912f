"""What echo, grep, sed, cut and tr make of a text, in the plain forms that builds use.

A line that is left out becomes empty, so that the others keep their numbers.
"""

import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

_MAX_PATTERN_CHARS = 300
_MAX_LINE_CHARS = 1000
_CLASSES = {"[:space:]": r"\s", "[:blank:]": r" \t", "[:digit:]": "0-9", "[:alnum:]": "A-Za-z0-9"}
_DELETE = re.compile(r"/((?:\\.|[^/\\])++)/I?\s*+d")
_REPLACE = re.compile(r"s([/|#@,:])((?:\\.|(?!\1)[^\\])++)\1((?:\\.|(?!\1)[^\\])*+)\1(g?)")

Edit = Callable[[str], str | None]  # of one line; None leaves it out


class Filter(NamedTuple):
    edits: list[Edit]
    files: list[str]  # none: it reads standard input

    def apply(self, text: str) -> str | None:
        lines: list[str | None] = [*text.split("\n")]
        for edit in self.edits:
            if any(len(line or "") > _MAX_LINE_CHARS for line in lines):
                return None
            lines = [line and edit(line) for line in lines]
        return "\n".join(line or "" for line in lines)


def printed(program: str, words: list[str]) -> str | None:
    """The output of echo or printf."""
    if program == "echo":
        return _unescaped(" ".join(w for w in words if w not in ("-e", "-n")))
    form, *values = words or [""]
    if form.count("%") != form.count("%s") or form.count("%") > 1:
        return None
    return _unescaped("".join(form.replace("%s", value) for value in values or [""]))


def _unescaped(text: str) -> str:
    return "\\".join(part.replace("\\n", "\n") for part in text.split("\\\\"))


def filter_of(program: str, words: list[str]) -> Filter | None:
    """None for another program, or for an option that is not followed."""
    flags, values, rest = _options(words, {"cut": "dfc", "grep": "e", "sed": "e"}.get(program, ""))
    if program == "cat" and not flags:
        return Filter([], rest)
    if program == "cut" and not flags:
        return _cut(dict(values), rest)
    if program == "tr" and all(re.fullmatch(r"[\w.+, ]+|-", each) for each in rest):
        if flags == {"d"} and len(rest) == 1:
            return Filter([lambda line: line.translate(dict.fromkeys(map(ord, rest[0])))], [])
        if not flags and len(rest) == 2 and len(rest[0]) == len(rest[1]):
            return Filter([lambda line: line.translate(str.maketrans(rest[0], rest[1]))], [])
    scripts, files = ([value for _, value in values], rest) if values else (rest[:1], rest[1:])
    if program == "grep" and flags <= set("vEFiqhs"):
        return _grep(scripts, flags, files)
    if program == "sed" and flags <= set("iEr"):
        parts = [part.strip() for script in scripts for part in script.split(";") if part.strip()]
        edits = [edit for part in parts if (edit := _sed(part, bool(flags & set("Er"))))]
        return Filter(edits, files) if len(edits) == len(parts) else None
    return None


def regex(pattern: str, extended: bool = True, flags: int = 0) -> re.Pattern[str] | None:
    """Compile a POSIX expression, unless it repeats so much that a match could take long."""
    for name, members in _CLASSES.items():
        pattern = pattern.replace(name, members)
    if not extended:
        pattern = re.sub(
            r"\\?[(){}|+?]|\\.",
            lambda found: found[0][1:] if found[0][1:] in (*"(){}|+?",) else _escaped(found[0]),
            pattern,
        )
    bare = re.sub(r"\\.|\[[^\]]*\]", "x", pattern)
    repeats = len(re.findall(r"[*+{]", bare)) + len(re.findall(r"[?(]", bare)) / 4
    if len(pattern) > _MAX_PATTERN_CHARS or repeats > 2.75 or re.search(r"\)[*+{]|\[:", bare):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            return re.compile(re.sub(r"\\[<>]", r"\\b", pattern), flags)
    except (re.error, Warning, OverflowError):
        return None


def _escaped(text: str) -> str:
    return text if len(text) > 1 else f"\\{text}"


def _options(words: list[str], valued: str) -> tuple[set[str], list[tuple[str, str]], list[str]]:
    flags: set[str] = set()
    values, rest = [], []
    remaining = iter(words)
    for word in remaining:
        if not re.match("-.", word):
            rest.append(word)
        elif word[1] in valued:
            values.append((word[1], word[2:] or next(remaining, "")))
        else:
            flags.update("i" if word == "--in-place" else word[1:].partition(".")[0])
    return flags, values, rest


def _cut(values: dict[str, str], files: list[str]) -> Filter | None:
    listed, separator = values.get("f") or values.get("c", ""), values.get("d", "\t")
    if not separator or not re.fullmatch(r"[1-9](?:[-,][1-9]){0,9}", listed):
        return None
    ranges = (range(int(part[0]) - 1, int(part[-1])) for part in listed.split(","))
    kept = {index for each in ranges for index in each}

    def edit(line: str) -> str:
        if "f" not in values:
            return "".join(char for index, char in enumerate(line) if index in kept)
        parts = [part for index, part in enumerate(line.split(separator)) if index in kept]
        return separator.join(parts) if separator in line else line

    return Filter([edit], files)


def _grep(patterns: list[str], flags: set[str], files: list[str]) -> Filter | None:
    case = re.IGNORECASE if "i" in flags else 0
    texts = map(re.escape, patterns) if "F" in flags else patterns
    found = [each for text in texts if (each := regex(text, bool(flags & set("EF")), case))]

    def edit(line: str) -> str | None:
        return line if any(each.search(line) for each in found) != ("v" in flags) else None

    return Filter([edit], files) if len(found) == len(patterns) else None


def _sed(script: str, extended: bool) -> Edit | None:
    if deletion := _DELETE.fullmatch(script):
        unwanted = regex(deletion[1], extended, re.IGNORECASE if "/I" in script[-4:] else 0)
        return unwanted and (lambda line: None if unwanted.search(line) else line)
    parts = _REPLACE.fullmatch(script)
    old = parts and regex(parts[2], extended)
    if not parts or not old or len(parts[3]) > _MAX_PATTERN_CHARS:
        return None
    if any(int(number) > old.groups for number in re.findall(r"\\([0-9])", parts[3])):
        return None

    def new(found: re.Match[str]) -> str:
        def piece(mark: re.Match[str]) -> str:
            char = mark[1] or "0"
            return found[int(char)] or "" if char in "0123456789" else char.replace("n", "\n")

        return re.sub(r"&|\\(.)", piece, parts[3])

    return partial(old.sub, new, count=0 if parts[4] else 1)
