"""Read the containers that a script starts with `docker run`. Each is an environment of its own."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.target import TargetSpec
from stackpin._core.text import printable, redact
from stackpin._inputs.docker.container import (
    SHM,
    dotenv,
    read_pulled,
    started,
    with_unjudged,
    without_image,
)
from stackpin._inputs.docker.options import BuildOptions, cpu_of
from stackpin._inputs.parsed import DOCKER_RUN, ContainerRun, ParsedInput, ReadFile
from stackpin._inputs.scripts.install_calls import Argument, Call, Option
from stackpin._inputs.shell import is_known
from stackpin._matrix.images import is_gpu_image, names_an_engine
from stackpin._matrix.store import Matrix

MAX_RUNS = 200

# Every other option of `docker run` takes a value.
_SWITCH = re.compile(
    r"-[ditPq]+|--(?:|rm|rmi|replace|privileged|init|read-only|detach|interactive|tty|quiet"
    r"|publish-all|sig-proxy|no-healthcheck|oom-kill-disable|use-api-socket|env-host|no-hosts)"
)
_TAGGED = re.compile(r"(?![0-9.]*:)\w[\w./-]*:[\w.-]+")


def read_runs(script: ParsedInput, read_file: ReadFile, matrix: Matrix) -> list[ParsedInput]:
    """Those that have to do with a GPU."""
    read = ((run, _read(run, read_file, matrix)) for run in dict.fromkeys(script.containers))
    found = list(islice(((run.arguments[0][1].line, p) for run, p in read if p), MAX_RUNS + 1))
    if len(found) > MAX_RUNS:
        raise InputError(f"{printable(script.name)} starts more than {MAX_RUNS} containers")
    is_alone = len(found) == 1 and not (script.select or script.launch.args)
    named, seen = [], Counter[int]()
    for line, parsed in found:
        seen[line] += 1  # a function may run its line again
        place = f"line {line}" + f", run {seen[line]}" * (seen[line] > 1)
        name = script.name if is_alone else f"{script.name} ({place})"
        named.append(replace(parsed, name=name, format=DOCKER_RUN))
    return named


def _read(run: ContainerRun, read_file: ReadFile, matrix: Matrix) -> ParsedInput | None:
    call, is_whole = _taken_apart(run.arguments, matrix)
    (image, place), *command = call.names or [("", call.location)]
    environment = dict(_environment(call, run))
    devices = " ".join(call.values("--runtime", "--device"))
    has_gpu = call.has("--gpus") or "nvidia" in devices + run.arguments[0][0]
    is_probe = "nvidia-smi" in [word for word, _ in call.names[:2] + call.names[1:][-1:]]
    if is_probe or not (has_gpu or _is_for_gpus(image, matrix)):
        return None
    mounts = dict(_mounts(call))
    entrypoints = call.values("--entrypoint")
    words = [word for word, _ in command]
    if run.input and re.search(r"\b(?:ba)?sh(?: -s)?$", " ".join([*entrypoints[-1:], *words])):
        words = [*words[: words.index("-s") if "-s" in words else None], "-c", run.input]
    options = BuildOptions(
        entrypoint=entrypoints[-1].split() if entrypoints else None,
        command=words or None,
        environment=environment,
        mounts={
            path: to for to, source in mounts.items() if source and (path := _on_disk(source, run))
        },
        workdir=[".", *call.values("-w", "--workdir")][-1],
    )
    message = f"the container's image is not known: `{redact(image)}`"
    parsed = None if "=" in image else read_pulled(image, place, options, read_file, matrix)
    parsed = parsed or without_image(message, "Name it with --image.", place, options)
    has_shm = not is_whole or call.has("--ipc", "--shm-size") or SHM in str(call.options)
    parsed = started(parsed, options, call.location, small_shm=not has_shm)
    if call.has("--gpus") and "nvidia" not in devices and run.arguments[0][0] == "docker":
        parsed = replace(parsed, launch=replace(parsed.launch, gpus_option=is_whole))
    parsed = with_unjudged(parsed, mounts, None, call.location)
    target = TargetSpec(cpu=cpu_of(" ".join(call.values("--platform")))).over(parsed.target)
    return replace(parsed, target=target, reserved_cards=_cards(call), may_not_run=run.may_not_run)


def _taken_apart(arguments: Sequence[Argument], matrix: Matrix) -> tuple[Call, bool]:
    """Its names are the image and its command. False: a variable may hold more options."""
    words = [word for word, _ in arguments]
    options: list[Option] = []
    variable: tuple[int, int] | None = None  # the last one's place, and the options before it
    at, names_image = words.index("run") + 1, False
    while at < len(words) and (words[at].startswith("-") or not is_known(words[at])):
        words[at] = re.sub("^-[ditPq]+(?=[a-z])(?![ditq])", "-", words[at])  # as in -itp 80:80
        name, equals, value = words[at].partition("=")
        location = arguments[at][1]
        if not name.startswith("-"):
            variable = variable if names_image else (at, len(options))
            names_image = names_image or bool(re.search("(?i)image|img", name))
        elif name[1:2] != "-" and name[2:] and not _SWITCH.fullmatch(name):
            options.append((name[:2], words[at][2:].removeprefix("="), location))
        elif equals or _SWITCH.fullmatch(name) or "".join(words[at + 1 : at + 2])[:2] == "--":
            options.append((name, value, location))
        else:
            at += 1
            options.append((name, "".join(words[at : at + 1]), location))
        at += 1
    is_whole = variable is None
    word = "".join(words[at : at + 1])
    if variable and (names_image or not (_is_for_gpus(word, matrix) or _TAGGED.fullmatch(word))):
        at, options = variable[0], options[: variable[1]]  # it is the image
    elif "/" not in word and not _TAGGED.fullmatch(word):  # an unknown switch may have taken a word
        tagged = (i for i, each in enumerate(words) if i > at and _TAGGED.fullmatch(each))
        if image := next((i for i in tagged if _is_for_gpus(words[i], matrix)), None):
            at, is_whole = image, False
    return Call("run", options, [*arguments[at:]], arguments[0][1]), is_whole


def _is_for_gpus(image: str, matrix: Matrix) -> bool:
    is_named = "/" in image and image[0] not in "/."
    return is_named and (is_gpu_image(image, matrix) or names_an_engine(image, matrix))


def _mounts(call: Call) -> Iterator[tuple[str, str]]:
    """Each place in the container, and what is mounted there."""
    for source, *rest in (re.split(":(?![-=])", v) for v in call.values("-v", "--volume")):
        yield from ((to, source) for to in rest[:1])
    for value in call.values("--mount"):
        keys = dict(part.partition("=")[::2] for part in value.split(","))
        to = keys.get("target") or keys.get("dst") or keys.get("destination", "")
        yield to, keys.get("source") or keys.get("src", "")


def _environment(call: Call, run: ContainerRun) -> Iterator[tuple[str, str]]:
    """A name alone takes its value from the script."""
    for name in call.values("--env-file"):
        yield from dotenv(_on_disk(name, run) or "").items()
    for name, equals, value in (text.partition("=") for text in call.values("-e", "--env")):
        yield name, value if equals else dict(run.exported).get(name, f"${name}")


def _on_disk(path: str, run: ContainerRun) -> str | None:
    """Only the project's own files are read, not the rest of the host."""
    path = re.sub(r"^\$(?:PWD\b|\{PWD\})", ".", path)
    inside = os.path.normpath(os.path.join(run.workdir, path)).lstrip("/")
    found = os.path.abspath(os.path.join(run.top, inside))
    return found if os.path.exists(found) else None


def _cards(call: Call) -> int | None:
    """None if it takes all that the machine has."""
    asked = " ".join(call.values("--gpus")).strip("\"'")
    if re.fullmatch("device=[0-9]+(?:,[0-9]+)*", asked):
        return asked.count(",") + 1
    return int(asked) if re.fullmatch("[1-9][0-9]{0,3}", asked) else None
