"""What `uv sync`, `uv run`, Poetry, PDM and Pipenv install of a project."""

import posixpath
import re
from collections.abc import Mapping, Set

from msgspec.structs import replace

from stackpin._core.stack import Pin
from stackpin._core.text import listing, redact
from stackpin._inputs.parsed import (
    ParsedInput,
    unread_note,
)
from stackpin._inputs.pins import (
    can_agree,
    is_pytorch_build,
    spelled,
)
from stackpin._inputs.scripts.compilations import BuildSettings
from stackpin._inputs.scripts.environments import (
    of_project,
)
from stackpin._inputs.scripts.file_commands import text_file
from stackpin._inputs.scripts.install_calls import Argument, Call, parse_call
from stackpin._inputs.scripts.installs import (
    Installs,
    usual_context,
)
from stackpin._inputs.scripts.local_projects import (
    as_project_chooses,
    chosen_extras,
    project_files,
)
from stackpin._inputs.scripts.pip_commands import (
    add_checkout,
    add_parsed,
    checkout_address,
    doubt_ranges,
    read_named,
    requirements_of,
)
from stackpin._inputs.scripts.settings import (
    report_options,
    with_settings,
)
from stackpin._inputs.scripts.uv_python import settle_uv_python
from stackpin._inputs.shell import is_known
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix

PROJECT_LOCKS = {
    "uv sync": "uv.lock",
    "poetry install": "poetry.lock",
    "poetry sync": "poetry.lock",
    "pdm install": "pdm.lock",
    "pdm sync": "pdm.lock",
    "pipenv install": "Pipfile.lock",
    "pipenv sync": "Pipfile.lock",
}


def build_settings(
    installs: Installs, arguments: list[Argument], variables: Mapping[str, str]
) -> BuildSettings:
    return BuildSettings([word for word, _ in arguments], variables, installs.toolkit)


def uv_run(installs: Installs, arguments: list[Argument], variables: Mapping[str, str]) -> None:
    """`uv run` first installs the project. Its own options end at the command's name."""
    call = parse_call(arguments)
    end = next((i for i, each in enumerate(arguments) if [each] == call.names[:1]), None)
    call = replace(parse_call(arguments[:end]), action="uv sync")
    call = replace(call, options=[*call.options, ("--inexact", "", call.location)])
    installs.building = build_settings(installs, arguments[:end], variables)
    script = text_file(arguments[end][0], installs.files) if end else None
    if end and script and re.search(r"(?m)^# /// script", script.text):
        installs.not_followed(f"uv run {arguments[end][0]}", call.location)
        return
    if call.has("--no-sync", "--no-project", "--script") or variables.get("UV_NO_SYNC"):
        return
    lock, project = project_files(call, "uv.lock", installs.files)
    in_clone = installs.files.address(project) and not installs.files.exists(project)
    if installs.files.fetched.keys() & {lock, project} or (
        in_clone and lock not in installs.synced
    ):
        sync_project(installs, call, variables)
        return
    chooses = call.has("--extra", "--group", "--only-group", "--all-extras", "--all-groups")
    is_new = lock not in installs.synced and (
        installs.files.exists(lock) or not installs.names_a_framework()
    )
    if (chooses or is_new) and (installs.files.exists(lock) or installs.files.exists(project)):
        sync_project(installs, call, variables)
    elif lock in installs.synced:
        _doubt_undone(installs, installs.past_lock & installs.locked, "run", call)


def _chosen_by(extras: Set[str], parsed: ParsedInput, matrix: Matrix) -> frozenset[str]:
    """The GPU packages that a project needs anyway, where one of several extras picks the build."""
    if not (parsed.select and any(extras & each for each in parsed.conflicts)):
        return frozenset()
    names = (pin.name for pin in parsed.select(usual_context(matrix)))
    return frozenset(name for name in names if is_pytorch_build(name, matrix))


def _doubt_undone(installs: Installs, names: Set[str], verb: str, call: Call) -> None:
    if names:
        message = (
            f"`uv {verb}` returns to the lock, and may undo the install of {listing(sorted(names))}"
        )
        installs.doubt(message, call.location)


def sync_project(
    installs: Installs, call: Call, variables: Mapping[str, str], export: bool = False
) -> None:
    """Install a project from its lock, or from its own file if it has none."""
    if call.has("--only-root", "--dry-run"):
        return
    call = with_settings(call, variables, installs)
    lock, project = project_files(call, PROJECT_LOCKS[call.action], installs.files)
    installs.synced += (lock,)
    has_lock = installs.files.exists(lock) and not installs.files.changed_by(lock).startswith("rm ")
    name = lock if has_lock or not installs.files.exists(project) else project
    if downloaded := installs.files.fetched.get(lock) or installs.files.fetched.get(project):
        installs.not_followed(downloaded, call.location)
    elif not installs.files.exists(name) and (
        checkout := checkout_address(installs, posixpath.dirname(lock))
    ):
        add_checkout(installs, checkout, call.location, call)
    elif parsed := read_named(installs, name, call.location):
        extras = chosen_extras(call, parsed, installs.files.content(project), export)
        for word in (*sorted(extras), *(word for word, _ in call.names)):
            if not is_known(word):
                installs.not_followed(f"{call.action} {word}", call.location)
        if both := next(
            (each & extras for each in parsed.conflicts if len(each & extras) > 1), None
        ):
            message = f"uv refuses {listing(map(redact, sorted(both)))} together, so none is judged"
            installs.doubt(message, call.location)
            return
        if name == lock and call.action.startswith("poetry") and installs.files.exists(project):
            parsed = as_project_chooses(parsed, read_named(installs, project, call.location))
        if call.action == "uv sync":
            settle_uv_python(installs, call, parsed, posixpath.dirname(lock), variables)
        else:
            installs.needs_python(parsed.requires_python, "the project", call.location)
        if name != lock and call.has("--frozen", "--locked"):
            message = f"{posixpath.basename(lock)} is not there, so the project is judged instead"
            installs.findings.append(unread_note(message, call.location))
        first, command = len(installs.steps), None
        if not export:
            # A lock has its sources, and uv's own environment holds nothing else to remove.
            settled = ("--exact", *("--no-sources",) * call.has("--frozen"))
            options = [each for each in call.options if each[0] not in settled]
            report_options(replace(call, options=options), installs)
        if name != lock and call.is_uv:
            indexes = [each for each in call.options if re.search("index|links|^-[if]$", each[0])]
            command = requirements_of(installs, replace(call, options=indexes, names=[]), {}).found
        left_out = call.values("--no-install-package", "--no-emit-package")
        pins = add_parsed(installs, parsed, extras, command, left_out)
        if call.is_uv and not export:
            installs.locked = frozenset(pin.name for pin in pins)
            if not call.has("--inexact") and installs.synced.count(lock) > 1:
                _doubt_undone(installs, installs.past_lock - installs.locked, "sync", call)
            installs.past_lock = _chosen_by(extras, parsed, installs.matrix)
        if name != lock:
            doubt_ranges(installs, pins, call)
        elif call.is_uv and not call.has("--frozen") and installs.files.exists(project):
            _doubt_lock(installs, pins, read_named(installs, project, call.location), extras, call)
        if call.action == "uv sync" and not call.has("--active"):
            installs.place_in(of_project(posixpath.dirname(lock), variables, installs.files), first)


def _doubt_lock(
    installs: Installs,
    locked: list[Pin],
    project: ParsedInput | None,
    extras: frozenset[str],
    call: Call,
) -> None:
    """uv locks again where the project has moved on, or may be told to."""
    context = replace(usual_context(installs.matrix), extras=extras)
    wanted = project.select(context) if project and project.select else ()
    for pin in (each for each in wanted if is_tracked(each.name, installs.matrix)):
        same = [replace(each, variant=None) for each in locked if each.name == pin.name]
        if same and not any(can_agree(each, replace(pin, variant=None)) for each in same):
            message = (
                f"uv.lock does not fit the project's {spelled(pin)}, so uv locks again or stops"
            )
            installs.doubt(message, call.location)
            return
    if call.has("-U", "--upgrade"):
        installs.not_followed("uv sync --upgrade", call.location)
