"""A container as a YAML file or `docker run` describes it: an image, a command and variables."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any

from msgspec.structs import replace

from stackpin._core.finding import Location
from stackpin._core.stack import Launch
from stackpin._core.text import listing, redact
from stackpin._core.yaml_text import YamlScalar
from stackpin._inputs.docker.dockerfile import read_dockerfile
from stackpin._inputs.docker.options import BuildOptions
from stackpin._inputs.parsed import ParsedInput, ReadFile, unread_finding, unread_note
from stackpin._inputs.scripts.flow import Locate
from stackpin._inputs.shell import split
from stackpin._inputs.text import Source, read_text
from stackpin._matrix.store import Matrix

SHM = "/dev/shm"

_HOLDS_PACKAGES = re.compile(r"/(?:site|dist)-packages\b|(?:venv|/conda(?:/envs.*)?)/?$")
_INSTALLS = re.compile(r"\b(?:pip[0-9.]*+|conda|uv) ++(?:install|sync)\b")


def read_pulled(
    image: str, place: Location, options: BuildOptions, read_file: ReadFile, matrix: Matrix
) -> ParsedInput | None:
    """Read a container that starts from a ready image. None if `image` cannot name one."""
    if not re.fullmatch(r"[^\s$\\'\"]+", image):
        return None
    source = Source(f"FROM {image}", place.file)
    return read_dockerfile(source, read_file, matrix, replace(options, first_line=place.line))


def without_image(message: str, fix: str, place: Location, options: BuildOptions) -> ParsedInput:
    """A container whose command can still be judged once --image names its image."""
    return ParsedInput(
        "",
        "",
        launch=options.launch,
        in_container=True,
        image_location=place,
        findings=(unread_finding(message, place, fix),),
    )


def started(
    parsed: ParsedInput, options: BuildOptions, location: Location, *, small_shm: bool
) -> ParsedInput:
    launch = Launch(parsed.launch.args, {**parsed.launch.env, **options.environment}, small_shm)
    return replace(parsed, launch=launch, launch_location=parsed.launch_location or location)


def with_unjudged(
    parsed: ParsedInput, mounts: Iterable[object], hook: object, location: Location
) -> ParsedInput:
    """Add what changes a container's packages as it starts: its mounts, and the hook after that."""
    found, places = [], tuple(p for p in map(str, mounts) if _HOLDS_PACKAGES.search(p[-500:]))
    if places:
        message = f"what is mounted at {listing(map(redact, places), 2)} is not judged"
        found.append(unread_note(message, location))
    if _INSTALLS.search(words_in(hook)):
        found.append(unread_finding("what the postStart hook installs is not judged", location))
    return replace(parsed, findings=(*parsed.findings, *found), edits=(*parsed.edits, *places))


def image_named(value: object) -> tuple[str, int] | None:
    """An image as one word, or in the parts that charts and operators take, and its tag's line."""
    if isinstance(value, str):
        is_block = isinstance(value, YamlScalar) and value.words_by_line[:1] == (0,)
        return value.strip(), line_of(value) + is_block
    parts = {key: part for key, part in as_mapping(value).items() if isinstance(part, str) and part}
    name = parts.get("repository") or parts.get("name")
    if name is None:
        return None
    image = "/".join(filter(None, (parts.get("registry"), name)))
    image += "".join(
        sign + parts[key] for sign, key in ((":", "tag"), ("@", "digest")) if key in parts
    )
    return image, line_of(parts.get("tag", name))


def script_lines(
    words: Iterable[object], file: str, fill: Callable[[str], str]
) -> dict[str, Locate]:
    """For each word of a command, with its variables filled in, the lines that it is written on."""
    found = {fill(w): _locator(w, file, fill) for w in words if isinstance(w, YamlScalar)}
    # Compose splits a command that is one string, and its script is then one of the parts.
    for text, locate in list(found.items()):
        if quoted := re.search(r"""\s-[a-z]*c\s+["']""", text):
            for part in split(text, {})[2:]:
                found.setdefault(part, _shifted(locate, quoted.end()))
    return found


def _shifted(locate: Locate, start: int) -> Locate:
    return lambda offset: locate(start + offset)


def _locator(scalar: YamlScalar, file: str, fill: Callable[[str], str]) -> Locate:
    # Folding moves line ends, but keeps the words and their order.
    starts = [word.start() for word in re.finditer(r"\S+", scalar)] if scalar.words_by_line else []
    cuts = [starts[n] if n < len(starts) else len(scalar) for n in accumulate(scalar.words_by_line)]
    ends = list(accumulate(len(fill(scalar[a:b])) for a, b in pairwise([0, *cuts[:-1]])))
    return lambda offset: Location(file, scalar.line + bisect_right(ends, offset))


def line_of(value: object, default: int = 1) -> int:
    return value.line if isinstance(value, YamlScalar) else default


def words_in(value: object) -> str:
    """The keys and scalars of a value, in order."""
    if isinstance(value, dict):
        value = [*map(list, value.items())]
    return " ".join(map(words_in, value)) if isinstance(value, list) else str(value or "")


def as_mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def dotenv(path: str) -> dict[str, str]:
    text = read_text(path) if os.path.isfile(path) else ""
    rows = re.findall(r"^(?:export )?[ \t]*+(\w++)[ \t]*+=[ \t]*+(.*)", text, re.MULTILINE)
    return {name: " ".join(split(value.partition(" #")[0], {})) for name, value in rows}
