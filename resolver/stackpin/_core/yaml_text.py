"""Load YAML, with limits on its depth and size."""

from collections.abc import Iterator
from typing import Any

from stackpin._core.errors import InputError
from stackpin._core.text import printable, redact

MAX_NESTING = 100
MAX_YAML_NODES = 200_000  # with aliases expanded
MAX_STREAM_NODES = 1_000_000  # in all of a file's documents; a chart's definitions are large


class InvalidYaml(InputError):
    """The text is no YAML, as opposed to YAML that is past a limit."""


class YamlScalar(str):
    """A YAML scalar. It stays as written, so that 3.10 is not 3.1."""

    line = 1
    words_by_line: tuple[int, ...] = ()  # as it is written, if that is on several lines


def parse_yaml(document: str, name: str, lines: bool = True) -> Any:
    """Load the first document as dicts, lists, scalars and None. Tags are ignored.

    With `lines`, each scalar is a YamlScalar.
    """
    return next(parse_documents(document, name, lines, MAX_YAML_NODES), None)


def parse_documents(
    stream: str, name: str, lines: bool = True, limit: int = MAX_STREAM_NODES
) -> Iterator[Any]:
    import yaml

    try:
        yield from _documents(stream, name, lines, limit)
    except yaml.MarkedYAMLError as error:
        # The exception's own text would quote the line.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        row = "".join(stream.split("\n")[line - 1 : line])
        is_tab = "any token" in str(error.problem) and row.lstrip(" ").startswith("\t")
        reason = "a tab is used to indent" if is_tab else str(error.problem)
        raise InvalidYaml(f"{_invalid(name, reason)} (line {line})") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise _invalid(name, "it holds a control character") from error


def _documents(document: str, name: str, lines: bool, limit: int) -> Iterator[Any]:
    """Build it from events: PyYAML's loaders recurse, and do not count what aliases repeat."""
    import yaml

    anchors: dict[str | None, tuple[Any, int]] = {}
    stack: list[tuple[list[Any], str | None, int]] = [([], None, 0)]
    count, rows = 0, document.split("\n") if lines else []
    for event in yaml.parse(document, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(([], event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            items, anchor, before = stack.pop()
            value = _mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
            anchors[anchor] = (value, count - before)
            stack[-1][0].append(value)
        elif isinstance(event, yaml.ScalarEvent):
            text = YamlScalar(event.value) if lines else event.value
            if isinstance(text, YamlScalar) and (start := event.start_mark) and event.end_mark:
                text.line = start.line + 1
                if written := rows[text.line : event.end_mark.line + 1]:
                    first = "" if event.style in ("|", ">") else rows[start.line][start.column :]
                    text.words_by_line = tuple(len(row.split()) for row in (first, *written))
            is_null = event.implicit[0] and text in ("", "~", "null")
            anchors[event.anchor] = (None if is_null else text, 1)
            stack[-1][0].append(None if is_null else text)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _invalid(name, "an alias comes before its anchor is complete")
            stack[-1][0].append(anchors[event.anchor][0])
            count += anchors[event.anchor][1]
        elif isinstance(event, yaml.DocumentEndEvent):
            yield stack[0][0].pop()
        count += 1
        if len(stack) > MAX_NESTING:
            raise InputError(f"{printable(name)} nests deeper than {MAX_NESTING} levels")
        if count > limit:
            raise InputError(f"{printable(name)} expands to over {limit} values")


def _mapping(items: list[Any]) -> dict[str, Any]:
    pairs = zip(items[::2], items[1::2], strict=True)
    own = {key: value for key, value in pairs if isinstance(key, str)}
    bases = own.pop("<<", [])
    merged: dict[str, Any] = {}
    for base in reversed(bases) if isinstance(bases, list) else [bases]:
        merged |= base if isinstance(base, dict) else {}
    return merged | own


def _invalid(name: str, reason: str) -> InvalidYaml:
    return InvalidYaml(f"{printable(name)} is not valid YAML: {redact(reason, 200)}")
