"""Parsing Python source. Nothing is run."""

import ast
import re
import warnings

# A top-level definition: its first line, and every line until the next that starts a statement.
_DEFINITION = re.compile(
    r"^(?:async +def|def|class) +(\w+).*(?:\n(?:[ \t#)\]].*)?(?=\n|\Z))*", re.M
)


def parse(text: str, minor: int | None = None) -> ast.Module | None:
    """Return None for source that this Python, or the older 3.`minor`, cannot read."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text, feature_version=minor and (3, minor))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def outline(text: str) -> ast.Module | None:
    """Parse only the top level: the bodies of definitions are most of the cost of parsing."""
    quotes = ('"""', "'''")
    if any(found[0].count(quote) % 2 for found in _DEFINITION.finditer(text) for quote in quotes):
        return parse(text)  # a string runs past what looked like the end of a body
    return parse(_DEFINITION.sub(r"def \1(): pass", text)) or parse(text)
