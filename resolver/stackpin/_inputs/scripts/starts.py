"""The commands of a script that start a server or a container, and the launch that they give."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from stackpin._core.finding import Finding, Location
from stackpin._core.stack import Launch
from stackpin._core.text import listing, printable
from stackpin._inputs.branches import in_common
from stackpin._inputs.parsed import DOCKER, DOCKERS, RUNS_A_CONTAINER, unread_note
from stackpin._matrix.commands import server_start, servers
from stackpin._matrix.store import Matrix

# Other programs, such as `ssh` and `pkill`, may name a server without starting it here.
_RUNS_A_SERVER = re.compile(r"python[0-9.]*|\$.*|srun|mpirun|numactl|taskset|setsid|nsys")
_OTHER_SERVER = re.compile(r"\w+\.entrypoints\.[\w.]*server")  # only rules know its flags
_OWN_ARGUMENTS = ("$@", "${@}", "$*")
_MAX_BRANCHES = 50

JOINS_CLUSTER = r"\bray start\b"


class Start(Struct, frozen=True):
    """A server's command, with its variables filled in."""

    words: tuple[str, ...]
    exported: Mapping[str, str]
    location: Location
    may_not_run: bool


def starts_server(words: Sequence[str], matrix: Matrix) -> bool:
    program, found = posixpath.basename(words[0]), server_start(words, None, matrix)
    is_server = found or any(map(_OTHER_SERVER.fullmatch, words[2:4]))
    is_own = found and any(command[0] == program for command in found[0].start_commands)
    is_run = is_own or _RUNS_A_SERVER.fullmatch(program)
    return bool(is_server and is_run) and {"-h", "--help"}.isdisjoint(words)


def is_docker(word: str) -> bool:
    return bool(re.fullmatch(DOCKER, posixpath.basename(word)))


def starts_container(words: Sequence[str]) -> bool:
    return is_docker(words[0]) and bool(
        re.match(RUNS_A_CONTAINER, " ".join(["docker", *words[1:20]]))
    )


def first_words(matrix: Matrix) -> list[Sequence[str]]:
    """Those of the commands that start a server or a container."""
    commands = (each for engine in servers(matrix) for each in engine.start_commands)
    return [*commands, *((name, "run") for name in DOCKERS)]


def main_start(starts: Sequence[Start]) -> Start | None:
    """The one with the most flags."""
    return max(reversed(starts), key=lambda s: sum(w[:1] == "-" for w in s.words), default=None)


def launch_from(starts: Sequence[Start], given: Sequence[str] = ()) -> Launch:
    """The main one's. `given`: the script's own arguments, if they are known."""

    def launch(start: Start) -> Launch:
        words = (given if given and word in _OWN_ARGUMENTS else [word] for word in start.words)
        return Launch(tuple(word for each in words for word in each), start.exported)

    main = main_start(starts)
    instead = [each for each in starts if main and main.may_not_run and each.may_not_run]
    return (
        in_common([launch(each) for each in (main, *instead[:_MAX_BRANCHES]) if each]) or Launch()
    )


def other_starts(starts: Sequence[Start]) -> Iterator[Finding]:
    main = main_start(starts)
    others = dict.fromkeys(s.location for s in starts if main and s.words != main.words)
    if main and others:
        places = listing(f"{printable(each.file)}:{each.line}" for each in others)
        yield unread_note(f"only this start of a server is judged, not {places}", main.location)
