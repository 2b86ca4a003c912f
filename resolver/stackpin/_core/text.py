"""Text that is safe to print, and phrases that messages share."""

import re
from collections.abc import Iterable

from stackpin._core.lazy_pattern import lazy_pattern

_SECRETS = lazy_pattern(
    r"""
    (?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]+)(?=@)  # credentials in a URL
    | (?<=[A-Z][A-Z0-9_]=)[^\s=]\S*            # the value of an environment variable
    | (?<=\?)[^\s\#]+                          # a query, which may be a signature
    | \b(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|nvapi-|pypi-|AKIA)[\w-]{12,}
    """,
    re.VERBOSE,
)
_NAMED_SECRET = lazy_pattern(
    r"((?:key|token|secret|passw(?:or)?d|credentials?|auth)(?:_\w{1,30})?[\"']?\s?[=: ]\s?)\S+",
    re.IGNORECASE,
)


def redact(text: str, width: int = 120, named: bool = True) -> str:
    """A piece of input as a message may quote it: short, on one line, without secrets.

    `named` also hides what follows a word such as "key". A parser's message has no secret there.
    """
    # A long text ends before its first URL, which could lose the "@" that marks its credentials.
    kept = text if len(text) <= 2000 else text[:2000].partition("://")[0] + "..."
    safe = _SECRETS.sub("****", kept)
    safe = printable(_NAMED_SECRET.sub(r"\1****", safe) if named else safe)
    return safe if len(safe) <= width else safe[: width - 3] + "..."


def abridged(text: str, width: int) -> str:
    """Cut from the middle: an error's text ends with its cause, or its place."""
    start = width // 3
    return text if len(text) <= width else f"{text[:start]} ... {text[start + 5 - width :]}"


def printable(text: str) -> str:
    """`text` without anything that could end a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def listing(items: Iterable[object], most: int | None = 4) -> str:
    """Such as "a, b and c". More than `most` items are cut short."""
    words = list(dict.fromkeys(map(str, items)))
    if most and len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
