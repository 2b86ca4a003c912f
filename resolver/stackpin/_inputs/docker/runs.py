"""Read the containers that a script starts with `docker run`. Each is an environment of its own."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.target import TargetSpec
from stackpin._core.text import printable, redact
from stackpin._inputs.docker.container import SHM, dotenv, read_pulled, started, without_image
from stackpin._inputs.docker.options import BuildOptions, cpu_of
from stackpin._inputs.parsed import DOCKER_RUN, ContainerRun, ParsedInput, ReadFile
from stackpin._inputs.scripts.install_calls import Argument, Call, Option
from stackpin._inputs.shell import is_known
from stackpin._matrix.images import is_gpu_image, names_an_engine
from stackpin._matrix.store import Matrix

MAX_RUNS = 200

# Every other option of `docker run` takes a value.
_SWITCH = re.compile(
    r"-[ditPq]+|--(?:rm|rmi|replace|privileged|init|read-only|detach|interactive|tty|quiet"
    r"|publish-all|sig-proxy|no-healthcheck|oom-kill-disable|use-api-socket|env-host|no-hosts)"
)
_TAGGED = re.compile(r"\w[\w./-]*:[\w.-]+")


def read_runs(script: ParsedInput, read_file: ReadFile, matrix: Matrix) -> list[ParsedInput]:
    """Those that have to do with a GPU."""
    if len(script.containers) > MAX_RUNS:
        raise InputError(f"{printable(script.name)} starts more than {MAX_RUNS} containers")
    read = {run: _read(run, read_file, matrix) for run in script.containers}
    found = {run.arguments[0][1].line: parsed for run, parsed in read.items() if parsed}
    is_alone = len(found) == 1 and not script.select
    return [
        replace(parsed, name=script.name + f" (line {line})" * (not is_alone), format=DOCKER_RUN)
        for line, parsed in found.items()
    ]


def _read(run: ContainerRun, read_file: ReadFile, matrix: Matrix) -> ParsedInput | None:
    call, is_whole = _taken_apart(run.arguments, matrix)
    (image, place), *command = call.names or [("", call.location)]
    environment = dict(_environment(call, run))
    devices = " ".join(call.values("--runtime", "--device"))
    has_gpu = call.has("--gpus") or "nvidia" in devices + run.arguments[0][0]
    is_probe = "nvidia-smi" in [word for word, _ in call.names[:2]]
    if is_probe or not (has_gpu or _is_for_gpus(image, matrix)):
        return None
    mounts = [value.split(":") for value in call.values("-v", "--volume")]
    entrypoints = call.values("--entrypoint")
    options = BuildOptions(
        entrypoint=entrypoints[-1].split() if entrypoints else None,
        command=[word for word, _ in command] or None,
        environment=environment,
        mounts={path: to[0] for source, *to in mounts if to and (path := _on_disk(source, run))},
        workdir=[".", *call.values("-w", "--workdir")][-1],
    )
    message = f"the container's image is not known: `{redact(image)}`"
    parsed = read_pulled(image, place, options, read_file, matrix)
    parsed = parsed or without_image(message, "Name it with --image.", place, options)
    has_shm = not is_whole or call.has("--ipc", "--shm-size") or SHM in str(call.options)
    parsed = started(parsed, options, call.location, small_shm=not has_shm)
    target = TargetSpec(cpu=cpu_of(" ".join(call.values("--platform")))).over(parsed.target)
    return replace(parsed, target=target, reserved_cards=_cards(call))


def _taken_apart(arguments: Sequence[Argument], matrix: Matrix) -> tuple[Call, bool]:
    """Its names are the image and its command. False: a variable may hold more options."""
    words = [word for word, _ in arguments]
    options: list[Option] = []
    variable: tuple[int, int] | None = None  # the last one's place, and the options before it
    at, names_image = words.index("run") + 1, False
    while at < len(words) and (words[at].startswith("-") or not is_known(words[at])):
        name, equals, value = words[at].partition("=")
        location = arguments[at][1]
        if not name.startswith("-"):
            variable = variable if names_image else (at, len(options))
            names_image = names_image or bool(re.search("(?i)image|img", name))
        elif name[1:2] != "-" and name[2:] and not _SWITCH.fullmatch(name):
            options.append((name[:2], words[at][2:].removeprefix("="), location))
        elif equals or _SWITCH.fullmatch(name):
            options.append((name, value, location))
        else:
            at += 1
            options.append((name, "".join(words[at : at + 1]), location))
        at += 1
    is_whole = variable is None
    word = "".join(words[at : at + 1])
    if variable and (names_image or not (_is_for_gpus(word, matrix) or _TAGGED.fullmatch(word))):
        at, options = variable[0], options[: variable[1]]  # it is the image
    return Call("run", options, [*arguments[at:]], arguments[0][1]), is_whole


def _is_for_gpus(image: str, matrix: Matrix) -> bool:
    is_named = "/" in image and image[0] not in "/."
    return is_named and (is_gpu_image(image, matrix) or names_an_engine(image, matrix))


def _environment(call: Call, run: ContainerRun) -> Iterator[tuple[str, str]]:
    """A name alone takes its value from the script."""
    for name in call.values("--env-file"):
        yield from dotenv(_on_disk(name, run) or "").items()
    for name, equals, value in (text.partition("=") for text in call.values("-e", "--env")):
        yield name, value if equals else dict(run.exported).get(name, f"${name}")


def _on_disk(path: str, run: ContainerRun) -> str | None:
    """Only the project's own files are read, not the rest of the host."""
    inside = os.path.normpath(os.path.join(run.workdir, path)).lstrip("/")
    found = os.path.abspath(os.path.join(run.top, inside))
    return found if os.path.exists(found) else None


def _cards(call: Call) -> int | None:
    """None if it takes all that the machine has."""
    asked = "".join(call.values("--gpus")[-1:]).strip("\"'")
    if re.fullmatch("device=[0-9]+(?:,[0-9]+)*", asked):
        return asked.count(",") + 1
    return int(asked) if re.fullmatch("[1-9][0-9]{0,3}", asked) else None
