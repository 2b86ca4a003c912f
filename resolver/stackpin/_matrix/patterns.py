"""The regular expressions that the database states."""

import re

from stackpin._matrix.store import AS_SHIPPED


def check_patterns(*patterns: str, grouped: bool = False) -> None:
    """`grouped`: they become parts of a larger one, where a global flag is an error."""
    for pattern in () if AS_SHIPPED.get() else patterns:
        try:
            re.compile(f"(?:{pattern})" if grouped else pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
