"""How a container is built and started, and the flags that its command gives a server."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from stackpin._core.deployment import WRITTEN_FOR
from stackpin._core.stack import Launch
from stackpin._core.target import DOCKER_CPUS
from stackpin._inputs.scripts.flow import Locate
from stackpin._inputs.scripts.install_calls import ASSIGNMENT
from stackpin._inputs.scripts.syntax import commands_in, parse
from stackpin._inputs.shell import fields
from stackpin._inputs.text import Source


class BuildOptions(Struct, frozen=True):
    """The options of `docker build` and `docker run` that a service or a pod may set."""

    context: str | None = None
    arguments: Mapping[str, str] = {}
    target: str | None = None
    entrypoint: Sequence[str] | None = None
    command: Sequence[str] | None = None
    environment: Mapping[str, str] = {}
    scripts: Mapping[str, Locate] = {}  # where each word of that command is written
    mounts: Mapping[str, str] = {}  # a path of the host -> its place in the container
    workdir: str = "."
    first_line: int = 1  # of the Dockerfile's text in its file
    images: Mapping[str, str] = {}  # a name in a FROM -> the image that stands for it
    find_base: "Callable[[str], Base | None] | None" = None

    @property
    def launch(self) -> Launch:
        argv = (*(self.entrypoint or ()), *(self.command or ()))
        return launch_of(plain_shell(argv), self.environment)


class Base(Struct, frozen=True):
    """An image that the same repository builds."""

    image: str
    source: Source
    options: BuildOptions
    origin: str  # what says so, in words


def cpu_of(platform: str) -> str | None:
    return next((cpu for word, cpu in DOCKER_CPUS.items() if word in platform), None)


def plain_shell(argv: Sequence[str]) -> Sequence[str]:
    """Leave out a shell's other options, as in `bash -eo pipefail -lc -- SCRIPT`."""
    if argv and posixpath.basename(argv[0]) in ("sh", "bash"):
        end = 1
        while end < len(argv) and re.fullmatch("[-+][-a-z]*|pipefail", argv[end]):
            end += 1
        if any(re.fullmatch("-[a-z]*c[a-z]*", word) for word in argv[1:end]):
            return (argv[0], "-c", *argv[end:])
    return argv


def is_shell(argv: Sequence[str]) -> bool:
    return len(argv) > 2 and posixpath.basename(argv[0]) in ("sh", "bash") and "c" in argv[1]


def launch_of(argv: Sequence[str], env: Mapping[str, str]) -> Launch:
    """Find the flags and variables in a container's command, looking inside `sh -c`."""
    args, env = list(argv), dict(env)
    if is_shell(args):
        lines = []
        for command in commands_in(parse(args[2])):
            if WRITTEN_FOR in env and any(w.raw.startswith("model=$(") for w in command.words):
                continue  # the script swaps the model's name for the folder of its download
            lines.append([each for word in command.words for each in fields(word.raw, env)])
            env |= dict(word.split("=", 1) for word in lines[-1] if ASSIGNMENT.match(word))
        # The server is the command with the most flags.
        server = max(
            reversed(lines),
            key=lambda words: (sum(w[:2] == "--" for w in words), "serve" in words),
            default=[],
        )
        args = [*server, *args[3:]]
    return Launch(tuple(args), env)
