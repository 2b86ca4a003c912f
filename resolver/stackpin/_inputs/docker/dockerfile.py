"""Read a Dockerfile: the image, packages and command of its last stage. Nothing is run.

`stages.py` applies the instructions. Here the last stage is started, and then described.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import dropwhile

from msgspec.structs import replace

from stackpin._core.deployment import WRITTEN_FOR
from stackpin._core.finding import Finding
from stackpin._core.remedy import advice
from stackpin._core.target import TargetSpec
from stackpin._core.text import redact
from stackpin._inputs.branches import in_every_branch
from stackpin._inputs.built_engines import engine_folders
from stackpin._inputs.checkouts import checkout_at
from stackpin._inputs.docker.entry_point import repeated_program
from stackpin._inputs.docker.options import BuildOptions, is_shell, launch_of, plain_shell
from stackpin._inputs.docker.stages import Build, Stage, variables_in
from stackpin._inputs.docker.system import (
    may_bring_python,
    other_pip,
    system_python,
)
from stackpin._inputs.parsed import (
    SYSTEM,
    ParsedInput,
    Presumption,
    ReadFile,
    unread_finding,
    unread_note,
)
from stackpin._inputs.scripts.environments import found_by, is_shared
from stackpin._inputs.scripts.file_commands import is_shell_script, text_file
from stackpin._inputs.scripts.image_files import IN_PATH
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.starts import JOINS_CLUSTER, launch_from, main_start, other_starts
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.scripts.uv_python import unmet_python
from stackpin._inputs.text import Source
from stackpin._matrix.engines import engine_of
from stackpin._matrix.images import describe_image, is_gpu_image, names_an_engine, python_in_tag
from stackpin._matrix.installers import inits
from stackpin._matrix.store import Matrix

_CUDA_BUILD = (
    r"^[^#\n]*?\s(?:(?:-D ?|make .{0,99}?\b)\w{0,30}(?:CUDA|CUBLAS)=(?:ON|on|1)\b"
    r"|cargo (?:build|install) .{0,200}?cuda|nvcc .{0,200}?\.cu\b|--preset .?(?i:cuda))"
)
_LINKS_PACKAGES = r"\.pth\b|pyvenv\.cfg|(?i:system.site.packages)|PYTHONPATH.{0,500}-packages"
_RUNS_ITS_ARGUMENTS = (
    r"""(?m)^[ \t]*+(?:exec (?:(?:gosu|su-exec|env|tini) .{0,300}?)?)?"?\$\{?@\}?"?[ \t]*$"""
)
_START_SCRIPT = r"\S*/(?:[\w-]*entrypoint|start(?:up)?|run|launch|init|\S*\.bash)"
_OUTSIDE = (
    r"(?m)^[^#\n]{0,200}?(?<![^\s:'\"])(/(?!opt/|usr/)[\w./-]{1,200}?)"
    r"/(?:bin/(?:activate|python)|lib/python[0-9.]++/site-packages)"
)
_IDLES = r"(?:ba|z)?sh|(?:sleep|tail|nvidia-smi).*"
_GIVES_POETRY_A_PLACE = r"(?i)virtualenvs.create|VIRTUAL_ENV\b|activate|poetry run pip|venv/bin"
_NO_PACKAGE = "no package is seen to be installed, so what the command runs is not judged"
_NO_IMAGE = r"^$|\$|^[:/]|:(?:$|[-.])"  # an ARG without a value has left a gap in its name


def read_dockerfile(
    source: Source, read_file: ReadFile, matrix: Matrix, options: BuildOptions
) -> ParsedInput:
    read_once = cache(read_file)  # each branch may name the same lock
    return in_every_branch(
        lambda choices: _read(Build(source, read_once, matrix, options, choices))
    )


def _read(build: Build) -> ParsedInput:
    source, options, matrix, stage = build.source, build.options, build.matrix, build.last_stage()
    argv = _start(stage, options)
    whole = Source("\n".join(each.text for each in _sources(build)), source.name)
    installs, environment = stage.script.installs, {**stage.env, **options.environment}
    image = None if re.search(_NO_IMAGE, stage.image or "") else stage.image
    base = describe_image(matrix, image)
    python = system_python(whole, installs, image, matrix) or installs.stack_python
    # The image's own Python may come first on PATH, whatever a link in /usr/bin says.
    is_linked = bool(installs.image_python and python and _is_only_linked(python, stage))
    has_engine = bool(base and base.contents and names_an_engine(image, matrix))
    own = (
        _own_environment(whole, stage, None if is_linked else python)
        if base and (base.holds_only_torch or (has_engine and installs.names_a_framework()))
        else ""
    )
    is_split = has_engine or (base and base.holds_packages and SYSTEM in installs.separate_venvs())
    beside = _beside_image(whole, installs) if is_split and not own else ()
    if python == installs.stack_python and (other := other_pip(installs, image, matrix)):
        message = f"`pip` installs for Python {other} and uv for {python}; they are judged as one"
        installs.doubt(message, stage.location)
    may_hide_torch = bool(base and base.version_of("torch") and installs.may_hide_image)
    uses_image = base and base.holds_packages and not installs.names_a_framework()
    tagged = None if python or base else python_in_tag(image, matrix)
    open_pythons = None if python or uses_image else installs.open_pythons
    # A serving script that stackpin wrote states its settings in variables that it does not export.
    start = None if WRITTEN_FOR in environment else main_start(stage.script.servers)
    findings = (
        *other_starts(stage.script.servers if start else ()),
        *_build_findings(build, stage, environment),
        *_image_findings(build, stage, image, argv),
        *_environment_notes(stage, own, python),
        *_beside_poetry(whole, stage),
        *unmet_python(installs, python or installs.image_python),
    )
    return ParsedInput(
        source.name,
        "Dockerfile",
        installs.select if installs.steps else None,
        TargetSpec(python=python or (None if open_pythons else tagged), cpu=stage.cpu),
        requires_python=open_pythons,
        picks_python=bool(open_pythons),
        launch=launch_from(stage.script.servers, argv[3:])
        if start
        else launch_of(argv, environment),
        spans_machines=bool(re.search(JOINS_CLUSTER, " ".join(argv))),
        launch_location=stage.started if options.command is None else None,
        in_container=True,
        added_toolkit=stage.toolkit,
        adds_no_compiler=not stage.compiler,
        system_steps=None if None in stage.system else "\n".join(filter(None, stage.system)),
        image=image,
        image_location=stage.location,
        overrides=installs.overrides,
        venvs=(SYSTEM, *beside) if beside else installs.separate_venvs(),
        beside_image=beside,
        pythons=installs.pythons,
        engine_folders=stage.script.engine_folders or engine_folders(argv, matrix),
        builders=stage.builders,
        compilations=tuple(installs.compilations.values()),
        removed=installs.removed,
        edits=installs.edits,
        hides_image=bool(own),
        torch_in_doubt=installs.torch_in_doubt or may_hide_torch,
        python_in_doubt=is_linked
        or bool(tagged)
        or (
            not installs.stack_python
            and (installs.python_in_doubt or may_bring_python(whole, matrix))
        ),
        findings=tuple(_naming_arguments(each, build.unset) for each in findings),
        presumes=_presumption(build),
        build_arguments=frozenset(build.names),
    )


def _is_only_linked(python: str, stage: Stage) -> bool:
    installs = stage.script.installs
    naming = [each for each in installs.commands if python in each and not each.startswith("apt")]
    is_link = (
        re.match(r"(?:ln|update-alternatives) .*/usr/bin/python3? ", f"{each} ") for each in naming
    )
    return python != installs.image_python and bool(naming) and all(is_link)


def _sources(build: Build) -> list[Source]:
    return [build.source, *(base.source for base in build.bases)]


def _presumption(build: Build) -> Presumption | None:
    """The image under a tag may be older than its Dockerfile, or built with other values."""
    if not build.bases:
        return None
    base, alone = build.bases[-1], replace(build.options, find_base=None)
    return Presumption(
        f"{redact(base.image)} is what {redact(base.source.name)} builds",
        cache(lambda: read_dockerfile(build.source, build.read_file, build.matrix, alone)),
    )


def _naming_arguments(finding: Finding, unset: Mapping[str, str]) -> Finding:
    names = [unset[name] for name in variables_in(finding.message) if name in unset]
    if finding.severity != "unknown" or not names:
        return finding
    return replace(finding, remedies=advice(f"Pass {_flags_for(names)}."))


def _flags_for(names: Sequence[str]) -> str:
    return " ".join(f"--build-arg {redact(name)}=VALUE" for name in dict.fromkeys(names))


def _start(stage: Stage, options: BuildOptions) -> Sequence[str]:
    """Follow the container's command, since it may install packages too, and return it."""
    script, files = stage.script, stage.script.files
    files.workdir = files.path(options.workdir)
    for folder, target in options.mounts.items():
        files.mount(folder, target)
    stops_at, script.unknown_program = script.choices.stops_at, None
    stage.leave_build()
    script.variables |= options.environment
    script.export([*stage.env, *options.environment])
    ran = len(script.installs.commands)
    argv = _follow(_command_line(stage, options), stage, options)
    if is_shell(argv) and argv[3:] and re.search(_RUNS_ITS_ARGUMENTS, argv[2]):
        _follow(argv[3:], stage, options)
    if script.unknown_program and _is_bare(stage):
        script.installs.not_followed(*script.unknown_program)
    if argv and not any(script.installs.progress) and _is_bare(stage):
        _report_bare_start(argv, script.installs.commands[ran:], stage)
    _report_outside_environment([*argv, *script.installs.commands[ran:]], stage)
    script.choices.stops_at = stops_at  # an exit here says nothing of the build
    return argv


def _follow(argv: Sequence[str], stage: Stage, options: BuildOptions) -> Sequence[str]:
    script, before = stage.script, stage.script.installs.progress
    written, argv = argv, _with_script(argv, stage)
    if is_shell(argv):
        if argv[3:] and not re.search(_RUNS_ITS_ARGUMENTS, argv[2]):
            script.give(argv[3:] if argv[2] in written else ("$0", *argv[3:]))
        script.run(argv[2], options.scripts.get(argv[2], lambda _offset: stage.start_location))
    elif argv and argv[0][:1] != "-" and script.installs.progress == before:
        script.run(shlex.join(argv), lambda _offset: stage.start_location)
    return argv


def _report_bare_start(argv: Sequence[str], pythons: Sequence[str], stage: Stage) -> None:
    """`pythons` are the commands of the start that name a Python."""
    idles = re.fullmatch(_IDLES, posixpath.basename(argv[0]) + "".join(argv[1:2]))
    if pythons or re.search(r"\buv run\b", " ".join(argv)):
        stage.script.installs.findings.append(unread_finding(_NO_PACKAGE, stage.start_location))
    elif stage.is_changed and not idles:
        stage.script.installs.findings.append(unread_note(_NO_PACKAGE, stage.start_location))


def _report_outside_environment(commands: Sequence[str], stage: Stage) -> None:
    """The start uses one that no step makes, so it likely comes with a volume."""
    installs, variables = stage.script.installs, stage.script.variables
    found = re.search(_OUTSIDE, "\n".join([*commands, variables.get("PYTHONPATH", "")]))
    is_made = installs.folders or installs.made or installs.pythons or installs.torch_in_doubt
    if found and not (is_made or is_shared(found[1]) or _is_bare(stage)):
        message = f"the build does not make the environment {redact(found[1])}, so it is not judged"
        installs.findings.append(unread_note(message, stage.start_location))


def _is_bare(stage: Stage) -> bool:
    """A CUDA image with no stack in it is likely to get one as it starts."""
    installs = stage.script.installs
    base = describe_image(installs.matrix, stage.image)
    is_cuda = base and is_gpu_image(stage.image, installs.matrix)
    return bool(is_cuda) and not (installs.has_stack(base) or installs.compilations)


def _command_line(stage: Stage, options: BuildOptions) -> Sequence[str]:
    entrypoint, command = stage.entrypoint, stage.command
    if options.entrypoint is not None:
        entrypoint, command = options.entrypoint, ()
    return (*(entrypoint or ()), *(command if options.command is None else options.command))


def _with_script(argv: Sequence[str], stage: Stage) -> Sequence[str]:
    """Return the command with a copied script in place of its name."""
    if argv and posixpath.basename(argv[0]) in inits(stage.script.installs.matrix):
        argv = tuple(dropwhile(lambda word: word.startswith("-"), argv[1:]))
    for index, word in enumerate(argv[:2]):
        script = text_file(word, stage.script.files) or text_file(
            IN_PATH + word, stage.script.files
        )
        if script and (word.endswith(".sh") or is_shell_script(script)):
            return ("sh", "-c", script.text, *argv[index + 1 :])
        is_start = not (script or index) and re.fullmatch(_START_SCRIPT, word) and _is_bare(stage)
        is_start = is_start or (index == 1 and not script and _is_given_to_a_shell(argv))
        if is_start or re.fullmatch(r"\S+\.sh", word):
            message = f"the script {redact(word)} is not there, so what it does is not judged"
            report = unread_finding if _is_bare(stage) else unread_note
            stage.script.installs.findings.append(report(message, stage.start_location))
    return plain_shell(argv)


def _is_given_to_a_shell(argv: Sequence[str]) -> bool:
    return posixpath.basename(argv[0]) in ("sh", "bash") and bool(
        re.fullmatch(r"[^-\s]\S*", argv[1])
    )


def _build_findings(build: Build, stage: Stage, env: Mapping[str, str]) -> Iterator[Finding]:
    """What the build does that is not judged."""
    installs = stage.script.installs
    installs.findings += _clones_on_path(env, stage, build.matrix)
    reported = installs.reported(stage.image)
    yield from reported
    yield from build.other_stages(stage)
    yield from build.read_stages(stage)
    for source in _sources(build):
        compiled = source.search(_CUDA_BUILD)
        is_said = any(each.message == _NO_PACKAGE for each in reported)
        if compiled and not (is_said or installs.compilations or installs.compiles_a_pin()):
            message = "the program that this compiles for CUDA is not judged"
            yield unread_note(message, source.at(compiled.start()))


def _image_findings(
    build: Build, stage: Stage, image: str | None, argv: Sequence[str]
) -> Iterator[Finding]:
    if image != stage.image:
        message = "the base image depends on an ARG that has no default"
        flags = _flags_for(stage.image_needs)
        fix = f"Pass {flags}, or name" if flags else "Name"
        yield unread_finding(message, stage.location, f"{fix} the image with --image.")
    for message in dict.fromkeys(
        f"{redact(base.image)} is read from {redact(base.source.name)}, as {base.origin} builds it"
        for base in reversed(build.bases)
    ):
        yield unread_note(message, None)
    if stage.entrypoint is None and build.options.entrypoint is None:
        yield from repeated_program(image, argv, stage.start_location, build.matrix)


def _environment_notes(stage: Stage, own: str, python: str | None) -> Iterator[Finding]:
    """Where the packages do not end up in the environment or the Python that one would expect."""
    installs = stage.script.installs
    if own and not installs.names_a_framework():
        message = f"the environment {redact(own)} does not see the image's torch"
        yield unread_note(message, stage.location)
    if installs.stack_python not in (None, python):
        message = f"`pip` installs for the system's Python {python}, not {installs.stack_python}"
        yield unread_note(message, stage.location, "Use `python -m pip`.")


def _beside_poetry(source: Source, stage: Stage) -> Iterator[Finding]:
    installs = stage.script.installs
    has_own = any(lock.endswith("poetry.lock") for lock in installs.synced)
    if has_own and not source.search(_GIVES_POETRY_A_PLACE):
        by_pip = [each.split() for each in installs.commands if re.match("pip3? install ", each)]
        if any(is_gpu_package(word, installs.matrix) for words in by_pip for word in words):
            message = "Poetry's environment and pip's are judged as one, but may be two"
            yield unread_finding(message, stage.location, "Use `poetry run pip`.")


def _clones_on_path(env: Mapping[str, str], stage: Stage, matrix: Matrix) -> Iterator[Finding]:
    for folder in filter(None, env.get("PYTHONPATH", "").split(":")):
        address, inside = stage.script.files.address(folder) or ("", "")
        name = checkout_at(address, stage.location, matrix).name
        if inside in ("", ".", "python") and engine_of(matrix, name):
            message = f"the clone of {name} on PYTHONPATH hides an installed one, and is not judged"
            yield unread_finding(message, stage.location)


def _beside_image(source: Source, installs: Installs) -> tuple[str, ...]:
    """The environments that are made next to an image's packages, and do not see them."""
    filled = dict.fromkeys(venv for venv in installs.venvs.values() if venv in installs.made)
    if not filled or installs.shares_packages or source.search(_LINKS_PACKAGES):
        return ()
    installs.place_in(SYSTEM, 0)  # the steps that name none
    return tuple(filled)


def _own_environment(source: Source, stage: Stage, python: str | None) -> str:
    """The virtual environment that `python` runs in, if it is cut off from the image's packages."""
    installs = stage.script.installs
    folder = found_by(["python"], stage.env, installs.made, installs.files)
    if not (folder or installs.venvs) and installs.steps and installs.image_python:
        return f"of Python {python}" if python not in (None, installs.image_python) else ""
    is_apart = (
        folder in (*installs.made, *filter(None, installs.pythons)) and not installs.shares_packages
    )
    return folder if is_apart and not source.search(_LINKS_PACKAGES) else ""
