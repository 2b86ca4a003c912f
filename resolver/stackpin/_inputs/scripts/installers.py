"""Work out what the command lines of pip, uv, conda and the project managers install."""

import posixpath
import re
from collections.abc import Mapping, Sequence, Set
from itertools import pairwise

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._core.finding import Location
from stackpin._core.requirements import name_of
from stackpin._core.stack import OWN_BUILD, Origin, Pin
from stackpin._core.text import listing, redact
from stackpin._inputs.checkouts import checkout_at, in_repository
from stackpin._inputs.conda import from_channels, parse_match_spec, split_conda
from stackpin._inputs.parsed import (
    InstallContext,
    ParsedInput,
    fixed_pins,
    unread_finding,
    unread_note,
)
from stackpin._inputs.pins import (
    NIGHTLY,
    UNSTATED,
    at_tag,
    build_label,
    can_agree,
    from_first_index,
    is_pytorch_build,
    pin_of,
    spelled,
)
from stackpin._inputs.pip import (
    InstallStep,
    requested_pins,
    unnamed_findings,
    with_options,
)
from stackpin._inputs.requirements import (
    RequirementsFile,
    RequirementsReader,
    TreeLine,
    logical_lines,
)
from stackpin._inputs.scripts.compilations import BuildSettings, compilation_of, program_compilation
from stackpin._inputs.scripts.environments import (
    chosen_python,
    is_shared,
    named_by,
    named_in,
    of_project,
    pinned_python,
    python_among,
)
from stackpin._inputs.scripts.file_commands import text_file
from stackpin._inputs.scripts.image_files import PROJECT_FILES
from stackpin._inputs.scripts.install_calls import Argument, Call, parse_call
from stackpin._inputs.scripts.installs import (
    MAX_PROJECTS,
    WHEEL_FILES,
    Installs,
    pins_torch,
    usual_context,
)
from stackpin._inputs.scripts.isolation import torch_builds
from stackpin._inputs.scripts.local_projects import (
    as_project_chooses,
    chosen_extras,
    project_files,
    read_project,
    split_extras,
)
from stackpin._inputs.scripts.settings import (
    conda_channels,
    configure_conda,
    report_conda,
    report_options,
    with_settings,
)
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.scripts.uv_python import settle_uv_python
from stackpin._inputs.shell import is_known
from stackpin._matrix.builds import CPUS, find_build
from stackpin._matrix.dependents import dependents
from stackpin._matrix.installers import (
    has_every_build,
    is_package_list,
    listed_in_clone,
    option_patterns,
)
from stackpin._matrix.packages import is_tracked

_PIP = re.compile(r"(?:(?:uv )?pip[0-9.]*+|\$.*) (install|sync|uninstall)")
# Commands that take requirements as `pip install` does.
_TOOLS = ("uv tool install", "pipx install")  # each application gets an environment
_LIKE_PIP = (*_TOOLS, "uv add", "pdm add", "poetry add", "pipenv install")
_PROJECT_LOCKS = {
    "uv sync": "uv.lock",
    "poetry install": "poetry.lock",
    "poetry sync": "poetry.lock",
    "pdm install": "pdm.lock",
    "pdm sync": "pdm.lock",
    "pipenv install": "Pipfile.lock",
    "pipenv sync": "Pipfile.lock",
}
_EXPORTS = {"uv export": "uv sync", "poetry export": "poetry install", "pdm export": "pdm sync"}
_PIPED = ("-", "/dev/stdin")
_BUILDS = ("build", "uv build", "poetry build", "pdm build")


def python_tool(
    installs: Installs, arguments: list[Argument], variables: Mapping[str, str]
) -> bool:
    """Return whether the command installs or removes packages."""
    call = parse_call(arguments)
    if call.action in ("pipx install", "pipx inject"):
        call = _pipx(arguments)
    if call.action == "poetry bundle":  # a plugin, which installs into a new environment
        call = replace(call, action="poetry install", names=[])
    words = [word for word, _ in call.names]
    installs.building = _build_settings(installs, arguments, variables)
    pip = _PIP.fullmatch(call.action)
    makes_environment = call.action.split()[0] == "venv" or call.action == "uv venv"
    if pip or makes_environment or call.action in (*_LIKE_PIP, *_PROJECT_LOCKS):
        named = (*call.values("-p", "--python"), arguments[0][0])
        if arguments[0][0] in ("pip", "pip3") and not (installs.made or installs.image_python):
            named += (installs.pip_python or "",)
        elif re.fullmatch("(?:pip|python)3?", arguments[0][0]) and _was_in_passing(installs):
            named += (installs.pip_python or installs.image_python or "",)
        if call.action == "uv venv":
            named += (pinned_python(".", variables, installs.files),)
        if call.action.startswith("uv pip"):
            named += (variables.get("UV_PYTHON", ""),)
        installs.python = python_among(named) or installs.python
        installs.python_in_doubt |= not python_among(named) and not all(map(is_known, named))
    installs.shares_packages |= call.has("--system-site-packages")
    installs.folders += tuple(map(installs.files.path, _folders(call, variables)))
    if makes_environment:
        installs.pythons[installs.folders[-1]] = installs.python
    if makes_environment or call.action == "uv sync":
        if not is_shared(installs.folders[-1]):
            installs.new_environment()
        if call.is_uv and not call.has("--seed") and installs.folders[-1] not in installs.made:
            installs.without_pip |= {installs.folders[-1]}
        installs.made |= {installs.folders[-1]}
    if pip:
        _pip(installs, pip[1], call, variables)
    elif call.action in _LIKE_PIP and (call.names or call.has("-r", "-e", "--editable")):
        # Poetry writes name@1.2 for name==1.2.
        names = [(re.sub(r"@(?=[0-9])", "==", word), at) for word, at in call.names]
        first = len(installs.steps)
        venv = _tool_environment(installs, arguments, words) if call.action in _TOOLS else ""
        if venv:
            installs.new_environment()
        _pip(installs, "install", replace(call, names=names), variables)
        if venv:
            installs.made |= {venv}
            installs.without_pip |= {venv}
            installs.place_in(venv, first)
    elif call.action in _PROJECT_LOCKS:
        _sync(installs, call, variables)
    elif call.action == "uv python" and words[:1] == ["install"] and len(words) == 2:
        installs.python = installs.python or python_among(words[1:])
    elif call.action.endswith("setup.py") and {"install", "develop"} & set(words):
        folder = posixpath.dirname(call.action.partition(" ")[2]) or "."
        options = [("--no-build-isolation", "", call.location)]
        names = [(folder, call.location)] if folder[0] in "./" else [(f"./{folder}", call.location)]
        _pip(installs, "install", Call("pip install", options, names, call.location), variables)
    elif call.action == "pipx run":
        installs.not_followed(" ".join([call.action, *words[:1]]), call.location)
    elif re.fullmatch(r"python\S* (?:\S*/)?install[\w-]*\.py", call.action):
        installs.not_followed(call.action, call.location)
    else:
        _prepare(installs, call, variables)
        return False
    return True


def _was_in_passing(installs: Installs) -> bool:
    """`python3.9 -m pip` does not make that the Python of the plain names."""
    named = (f"python{installs.python} ", f"pip{installs.python} ")
    commands = [each.split() for each in installs.commands[-200:]]
    is_named = any(f"{posixpath.basename(words[0])} " in named for words in commands)
    is_moved = installs.made or installs.pythons or any(map(chosen_python, commands))
    return is_named and not is_moved


def _tool_environment(installs: Installs, arguments: list[Argument], words: list[str]) -> str:
    """The application's name, if it gets GPU packages. A folder's name is not known here."""
    call, known = parse_call(arguments), dependents(installs.matrix)
    app, *names = (re.split(r"[^\w.-]", w)[0] for w in (*(w for w, _ in call.names), "", *words))
    by_name = (each for each in installs.commands if "pipx install " in each)
    if call.action == "pipx inject" and not any(f" {app}" in each for each in by_name):
        return ""
    return app if any(is_gpu_package(n, installs.matrix) or n in known for n in names) else ""


def _pipx(arguments: list[Argument]) -> Call:
    """`inject` first names the application whose environment it installs into."""
    call = parse_call([each for each in arguments if each[0] != "-f"])  # here, --force
    passed = [(word, call.location) for text in call.values("--pip-args") for word in text.split()]
    options = [*call.options, *parse_call([("pip", call.location), *passed]).options]
    names = call.names[call.action == "pipx inject" :]
    return Call("pipx install", options, names, call.location)


def _build_settings(
    installs: Installs, arguments: list[Argument], variables: Mapping[str, str]
) -> BuildSettings:
    return BuildSettings([word for word, _ in arguments], variables, installs.toolkit)


def build_program(
    installs: Installs, arguments: list[Argument], variables: Mapping[str, str]
) -> None:
    """The program is named after the clone that is built."""
    words = [word for word, _ in arguments]
    folder = next((name for flag, name in pairwise(words) if flag == "-S"), ".")
    address, inside = installs.files.address(folder) or ("", "")
    location, matrix = arguments[0][1], installs.matrix
    name = checkout_at(address, location, matrix).name or "program"
    settings = _build_settings(installs, arguments, variables)
    if built := program_compilation(name, location, settings, matrix):
        if installs.compilations.get(name, built).sass != built.sass:
            built = replace(built, doubt="this is the one of its builds that runs")
        installs.compiles(built)
        top = installs.files.path(folder).removesuffix(inside).rstrip("/")
        installs.program_folders = installs.program_folders | {name: top}


def _prepare(installs: Installs, call: Call, variables: Mapping[str, str]) -> None:
    """Follow a command that makes settings, requirements or wheels for a later install."""
    words = [word for word, _ in call.names]
    outputs = call.values("-o", "--output", "--output-file")
    if call.action.endswith(" config") and words[1:] and words[0] in ("set", "unset"):
        installs.settings[words[1].rpartition(".")[2].replace("_", "-")] = " ".join(words[2:])
    elif call.action in _EXPORTS:
        exported = _alone(installs)
        _sync(exported, replace(call, action=_EXPORTS[call.action]), variables, export=True)
        exported.uv_pythons = {}  # the list is installed for any Python
        installs.exports |= dict.fromkeys(map(installs.files.path, outputs or _PIPED), exported)
    elif call.action.endswith("pip compile") and outputs:
        exported = _alone(installs)
        _pip(exported, "compile", call, variables)
        installs.exports[installs.files.path(outputs[0])] = exported
    elif re.fullmatch(r"pip[0-9.]* (?:wheel|download)", call.action):
        _build(installs, call, call.values("-w", "--wheel-dir") or ["."], variables)
    elif call.action in _BUILDS or (call.action.endswith("setup.py") and "bdist_wheel" in words):
        folder = installs.files.path(words[0] if words and call.action in _BUILDS else ".")
        into = call.values("-o", "--outdir", "--out-dir", "--dist-dir") or [f"{folder}/dist"]
        options = [("--no-build-isolation", "", call.location)] * (call.action not in _BUILDS)
        project = Call("pip install", options, [(folder, call.location)], call.location)
        _build(installs, project, into, variables)


def _alone(installs: Installs) -> Installs:
    return Installs(installs.files, installs.read_file, installs.matrix, settings=installs.settings)


def _build(
    installs: Installs, call: Call, folders: list[str], variables: Mapping[str, str]
) -> None:
    """Installing a wheel brings its dependencies, though its build may leave them out."""
    built, folder = _alone(installs), installs.files.path(folders[0])
    built.building = installs.building
    options = [option for option in call.options if option[0] != "--no-deps"]
    _pip(built, "install", replace(call, options=options), variables)
    installs.wheels[folder] = (*installs.wheels.get(folder, ()), built)[-MAX_PROJECTS:]


def uv_run(installs: Installs, arguments: list[Argument], variables: Mapping[str, str]) -> None:
    """`uv run` first installs the project. Its own options end at the command's name."""
    call = parse_call(arguments)
    end = next((i for i, each in enumerate(arguments) if [each] == call.names[:1]), None)
    call = replace(parse_call(arguments[:end]), action="uv sync")
    call = replace(call, options=[*call.options, ("--inexact", "", call.location)])
    installs.building = _build_settings(installs, arguments[:end], variables)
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
        _sync(installs, call, variables)
        return
    chooses = call.has("--extra", "--group", "--only-group", "--all-extras", "--all-groups")
    is_new = lock not in installs.synced and (
        installs.files.exists(lock) or not installs.names_a_framework()
    )
    if (chooses or is_new) and (installs.files.exists(lock) or installs.files.exists(project)):
        _sync(installs, call, variables)
    elif lock in installs.synced:
        _doubt_undone(installs, installs.past_lock & installs.locked, "run", call)


def _doubt_undone(installs: Installs, names: Set[str], verb: str, call: Call) -> None:
    if names:
        message = (
            f"`uv {verb}` returns to the lock, and may undo the install of {listing(sorted(names))}"
        )
        installs.doubt(message, call.location)


def _sync(
    installs: Installs, call: Call, variables: Mapping[str, str], export: bool = False
) -> None:
    """Install a project from its lock, or from its own file if it has none."""
    if call.has("--only-root", "--dry-run"):
        return
    call = with_settings(call, variables, installs)
    lock, project = project_files(call, _PROJECT_LOCKS[call.action], installs.files)
    installs.synced += (lock,)
    has_lock = installs.files.exists(lock) and not installs.files.changed_by(lock).startswith("rm ")
    name = lock if has_lock or not installs.files.exists(project) else project
    if downloaded := installs.files.fetched.get(lock) or installs.files.fetched.get(project):
        installs.not_followed(downloaded, call.location)
    elif not installs.files.exists(name) and (
        checkout := _checkout(installs, posixpath.dirname(lock))
    ):
        _add_checkout(installs, checkout, call.location, call)
    elif parsed := _read(installs, name, call.location):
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
            parsed = as_project_chooses(parsed, _read(installs, project, call.location))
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
            command = _requirements(installs, replace(call, options=indexes, names=[]), {}).found
        left_out = call.values("--no-install-package", "--no-emit-package")
        pins = _add(installs, parsed, extras, command, left_out)
        if call.is_uv and not export:
            installs.locked = frozenset(pin.name for pin in pins)
            if not call.has("--inexact") and installs.synced.count(lock) > 1:
                _doubt_undone(installs, installs.past_lock - installs.locked, "sync", call)
            installs.past_lock = frozenset()
        if name != lock:
            _doubt_ranges(installs, pins, call)
        elif call.is_uv and not call.has("--frozen") and installs.files.exists(project):
            _doubt_lock(installs, pins, _read(installs, project, call.location), extras, call)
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


def _pip(installs: Installs, verb: str, call: Call, variables: Mapping[str, str]) -> None:
    call = with_settings(call, variables, installs)
    flags = call.flags
    if flags & {"--dry-run", "--help", "-h"}:
        return
    if verb in ("sync", "compile"):
        files = [("-r", word, at) for word, at in call.names]
        call = replace(call, options=[*call.options, *files], names=[])
    before = installs.progress
    found = _requirements(installs, call, variables).found
    if verb != "uninstall":
        _report_pip_options(installs, call, found)
        read = (installs.files.opened.get(name, "") for name in found.includes)
        installs.doubt_changes(filter(None, read), call.location)
        _trees(installs, found, call)
        installs.findings += unnamed_findings(found)
        installs.torch_in_doubt |= bool(found.unnamed or found.invalid) and "--no-deps" not in flags
    elif any(not is_known(word) for word, _ in call.names) or not (call.names or found.includes):
        message = "it is not known what this command uninstalls, so that is judged as present"
        installs.findings.append(unread_finding(message, call.location))
    if not found.requirements:
        unexplained = before == installs.progress
        if unexplained and verb != "uninstall" and not (found.trees or found.includes):
            installs.not_followed(call.action, call.location)  # as after xargs
        return
    installs.has_hashes |= any(each.hashes for each in found.requirements)
    names = {name_of(each.requirement) for each in found.requirements}
    if verb == "uninstall":
        installs.uninstall(names, call.location)
    else:
        if verb != "compile":
            installs.will_build(torch_builds(found, call, variables, installs.matrix))
        installs.ask_for(names)
        if call.action == "uv pip install" and not call.has("--system"):
            installs.past_lock |= {name for name in names if is_gpu_package(name, installs.matrix)}
        _settle_torch(installs, found, call)
        _doubt_ranges(
            installs, [pin_of(line.requirement, None) for line in found.requirements], call
        )
    upgrades = any(
        re.fullmatch(r"-[a-z]*[UI]\w*|--(upgrade|.*reinstall|ignore-installed)", f) for f in flags
    )
    is_eager = "eager" in call.values("--upgrade-strategy") or call.is_uv
    renews_all = upgrades and (
        is_eager or not flags & {"-U", "--upgrade"} or "--force-reinstall" in flags
    )
    strategy = call.last("--index-strategy")

    def select(context: InstallContext) -> list[Pin]:
        pins = requested_pins(found, context)
        if _for_older(call, installs):
            pins = [
                replace(p, origins=tuple(replace(o, limits=None) for o in p.origins)) for p in pins
            ]
        return (
            [from_first_index(pin, strategy, installs.matrix) for pin in pins]
            if call.is_uv
            else pins
        )

    installs.add_step(
        InstallStep(
            select,
            removes=verb == "uninstall",
            replaces_all=verb == "sync" and before[0] == len(installs.steps),
            upgrades=upgrades,
            renews_all=renews_all,
            is_uv=call.is_uv,
            with_dependencies=verb != "sync" and verb != "uninstall" and "--no-deps" not in flags,
            ignores_bounds="--no-deps" in flags,
            is_held=any(re.match("-c |--constraint", each.text) for each in found.unnamed),
        )
    )


def _settle_torch(installs: Installs, found: RequirementsFile, call: Call) -> None:
    """An exact pin ends any doubt of torch, unless its build comes from an unknown place."""
    wanted = (line.requirement for line in found.requirements)
    builds = [
        pin_of(each, None) for each in wanted if is_pytorch_build(name_of(each), installs.matrix)
    ]
    installs.torch_in_doubt &= not pins_torch(builds)
    unlabelled = not all(build_label(pin) or _has_one_build(pin, installs) for pin in builds)
    for url in filter(None, (found.index_url, *found.extra_index_urls, *found.find_links)):
        is_only_source = call.has("--no-index") and installs.files.path(url) not in installs.wheels
        is_mixed = unlabelled and (is_only_source or has_every_build(installs.matrix, url))
        if builds and (is_mixed or re.search(r"^\$|/whl/.*\$", url)):
            message = f"the index `{redact(url)}` is not known, so torch's build may be another"
            installs.doubt(message, call.location)
        # uv takes a pre-release where its first index has no other.
        elif (found.pre or call.is_uv) and url != found.index_url and NIGHTLY in url:
            message = f"`{redact(url)}` may supply nightly builds; only releases are judged"
            installs.findings.append(unread_finding(message, call.location))


def _report_pip_options(installs: Installs, call: Call, found: RequirementsFile) -> None:
    """A command that only resolves may be for another machine. A project has its own reader."""
    if re.search("compile|download", call.action):
        return
    has_project = found.trees or any(name.endswith(".toml") for name in found.includes)
    own = [each for each in call.options if not (has_project and each[0].endswith("-dependencies"))]
    report_options(replace(call, options=own), installs)
    if "pip" in call.action and call.has("--group") and not has_project:
        installs.not_followed(f"--group {call.last('--group')}", call.location)


def _doubt_ranges(installs: Installs, pins: Sequence[Pin], call: Call) -> None:
    """Report the settings under which an installer picks otherwise than the judge does."""
    known = dependents(installs.matrix)
    pins = [pin for pin in pins if is_tracked(pin.name, installs.matrix) or pin.name in known]
    if pins and "pip" in call.action and call.last("--torch-backend") == "auto":
        message = (
            "`--torch-backend auto` picks torch's build by the driver that it finds, and the CPU's "
            "where it finds none, as in most image builds; the default build is judged"
        )
        fix = "Name the CUDA, as in `--torch-backend cu128`."
        installs.findings.append(unread_finding(message, call.location, fix))
    if pins_torch(pins) or all(pin.version and pin.name not in known for pin in pins):
        return
    for flag in _for_older(call, installs):
        shown = f"{flag} {redact(call.last(flag))}"
        installs.doubt(f"`{shown}` picks older releases than those that are judged", call.location)


def _for_older(call: Call, installs: Installs) -> list[str]:
    older = option_patterns(installs.matrix).older
    flags = (flag for flag in sorted(call.flags) if re.fullmatch(older, flag[2:100]))
    return [flag for flag in flags if call.last(flag) != "highest"]


def _has_one_build(pin: Pin, installs: Installs) -> bool:
    """An old torchaudio holds no GPU code, and so has no CUDA variants."""
    build = pin.version and find_build(installs.matrix, pin.name, pin.version, CPUS[0])
    return bool(build and build.measured and not build.cuda)


def _requirements(
    installs: Installs, call: Call, variables: Mapping[str, str]
) -> RequirementsReader:
    reader = RequirementsReader(variables, installs.files.open)
    for name, value, location in call.options:
        is_list = name in ("-r", "--requirement", "--requirements")
        if name == "--torch-backend":
            reader.option("--extra-index-url", f"/whl/{call.last(name)}", location)
        elif is_list and (exported := installs.exports.get(installs.files.path(value))):
            installs.include(exported)
            reader.found.includes.append(value)
        elif is_list and (listed := _listed_in_clone(installs, value, location)):
            for text in listed:
                reader.requirement(text, location)
        elif is_list and (address := _clone_requiring(installs, value)):
            _add_checkout(installs, address, location, call)
            reader.found.includes.append(value)
        elif is_list and value.endswith(".toml"):
            if parsed := _read(installs, value, location):
                extras = chosen_extras(call, parsed, installs.files.content(value), True)
                _add(installs, parsed, extras, reader.found)
                reader.found.includes.append(value)
        elif name in ("-f", "--find-links") and installs.files.path(value) in installs.wheels:
            _include_built(installs, installs.wheels[installs.files.path(value)])
        else:
            reader.option(name, value, location)
    for word, location in call.names:
        address = installs.files.fetched.get(installs.files.path(word), "")
        text = address if address.endswith(".whl") else installs.files.as_own_clone(word)
        reader.requirement(text, location)
    return reader


def _listed_in_clone(installs: Installs, name: str, location: Location) -> tuple[str, ...]:
    if installs.files.exists(name):
        return ()
    clone = installs.files.address(name) if "://" not in name else (name, "")
    clone = clone and (in_repository(clone[0]) or clone)
    listed = listed_in_clone(installs.matrix, *clone) if clone else ()
    if clone and listed:
        message = (
            f"{clone[1]} of `{redact(clone[0], 200)}` is taken to list {listing(listed)}; "
            "the rest of it is not judged"
        )
        installs.findings.append(unread_note(message, location))
    return listed


def _clone_requiring(installs: Installs, name: str) -> str | None:
    """The clone whose own package takes its requirements from that file."""
    address, file = (not installs.files.exists(name) and installs.files.address(name)) or ("", "")
    return address if is_package_list(installs.matrix, address, file) else None


def _trees(installs: Installs, found: RequirementsFile, call: Call) -> None:
    """Follow the folders, repositories and built wheels among a command's requirements."""
    for tree in found.trees[:MAX_PROJECTS]:
        if _tree(installs, tree, found, call):
            found.unnamed.remove(tree.shown)


def _tree(installs: Installs, tree: TreeLine, found: RequirementsFile, call: Call) -> bool:
    path, extras = split_extras(tree.text)
    location = tree.shown.location
    if built := installs.wheels.get(installs.files.path(WHEEL_FILES.sub("", path)) * ("*" in path)):
        _include_built(installs, built)
        return not extras
    with_uv = call.is_uv
    parsed = read_project(path, installs.files, installs.read_file, installs.matrix, with_uv)
    if parsed and extras - parsed.extras:  # then the context is that of another project
        others = (replace(installs.files, contexts=(each,)) for each in installs.files.contexts)
        read = (read_project(path, f, installs.read_file, installs.matrix, with_uv) for f in others)
        parsed = next((each for each in read if each and extras <= each.extras), parsed)
    if parsed is None:
        if checkout := _checkout(installs, path):
            _add_checkout(installs, checkout, location, call, extras)
        return bool(checkout)
    if not call.has("--no-deps"):
        installs.doubt_changes((f"{path}/{name}" for name in PROJECT_FILES), location)
        installs.needs_python(parsed.requires_python, "the project", location)
        _add(installs, parsed, extras | chosen_extras(call, parsed, None, True), found)
    if is_tracked(parsed.name, installs.matrix):
        own = Pin(parsed.name, None, variant=UNSTATED, location=location)
        installs.steps.append(InstallStep(fixed_pins([own])))
    return extras <= parsed.extras or call.has("--no-deps")


def _include_built(installs: Installs, built: Sequence[Installs]) -> None:
    for each in built:  # as new steps, since another environment may have them already
        installs.include(replace(each, steps=list(map(replace, each.steps))))


def _checkout(installs: Installs, path: str) -> str | None:
    if re.match(r"git\+|[\w.-]+ ?@ ?git\+", path):
        return path
    address, inside = installs.files.address(path) or ("", "")
    if not address.startswith("git+") or "*" in inside or inside.endswith(".whl"):
        return None
    return address + f"#subdirectory={inside}" * bool(inside)


def _add_checkout(
    installs: Installs,
    address: str,
    location: Location,
    call: Call,
    extras: frozenset[str] = frozenset(),
) -> None:
    checkout = checkout_at(address, location, installs.matrix, call.flags, extras)
    pin = Pin(checkout.name, None, extras=extras, variant=UNSTATED, location=location)
    pin = at_tag(pin, address, installs.matrix)
    is_package = is_tracked(pin.name, installs.matrix)
    is_known = is_package or pin.name in dependents(installs.matrix)
    if installs.building and (checkout.may_have_gpu_code or is_package):
        source = replace(pin, origins=(Origin(address),))
        built = compilation_of(source, installs.building, installs.matrix)
        if built and built.is_listed and is_package:
            pin = replace(pin, compiled=built)
        elif built and not is_package:
            installs.compiles(built)
            checkout = checkout._replace(is_judged=built.is_listed)
    # A build against what is installed has often had its pins taken out.
    alone = call.has("--no-deps") or (pin.variant == OWN_BUILD and "torch" in installs.named)
    # The name is only a guess, but what was installed under it before is now replaced.
    if is_known or installs.steps:
        step = InstallStep(fixed_pins([pin]), removes=not is_known)
        installs.steps.append(replace(step, with_dependencies=not alone, ignores_bounds=alone))
    installs.named |= {pin.name} if is_known else set()
    if is_known:
        release = f"{pin.name} {pin.version}" if pin.version else f"the newest {pin.name}"
        checkout = checkout._replace(taken_for=release)
    installs.checkouts += () if is_package else (checkout,)


def conda(installs: Installs, arguments: list[Argument]) -> bool:
    call = parse_call(arguments)
    verb = call.action.rpartition(" ")[2]
    installs.shares_packages |= call.has("--clone")
    if verb == "config":
        configure_conda(call, installs)
    if verb not in ("install", "create", "env") or call.has("--dry-run"):
        return False
    if verb == "create":
        installs.new_environment()
    names, lists = call.names * (verb != "env"), call.values("-f", "--file")
    if verb == "env" and call.names and call.names[0][0] in ("create", "update"):
        lists = lists or ["environment.yml"]
    for name in lists:
        opened = None if name.endswith((".yml", ".yaml")) else installs.files.open(name)
        if opened and "://" not in opened[0]:  # a plain list of conda's own packages
            names += ((line, Location(opened[1], n)) for n, line in logical_lines(opened[0]))
        elif parsed := _read(installs, name, call.location):
            installs.python = parsed.target.python or installs.python
            first = len(installs.steps)
            _add(installs, parsed, frozenset())
            if not call.has("-n", "--name", "-p", "--prefix"):
                installs.place_in(named_in(name, installs.files), first)
    specs = {name: parse_match_spec(*name, installs.matrix) for name in names}
    for word, location in (name for name, spec in specs.items() if not spec or "$" in name[0]):
        if is_gpu_package(word, installs.matrix) or not re.match(r"[\w.-]++[=<>]", word):
            installs.not_followed(f"{call.action} {word}", location)
    channels = conda_channels(call, installs)
    asked = (from_channels(pin, channels) for pin in specs.values() if pin)
    pins, python = split_conda(asked, installs.matrix)
    installs.python = python or installs.python
    if python:
        installs.pythons[named_by(arguments, installs.files)] = python
    if pins:
        installs.ask_for({pin.name for pin in pins})
        installs.torch_in_doubt &= not pins_torch(pins)
        if any(is_tracked(pin.name, installs.matrix) for pin in pins):
            report_conda(call, installs)
        installs.steps.append(InstallStep(fixed_pins(pins)))
    return verb != "env" or bool(lists)


def _read(installs: Installs, name: str, location: Location) -> ParsedInput | None:
    if opened := installs.files.open(name):
        installs.doubt_changes([name], location)
        return installs.read_file(*opened, installs.matrix)
    is_changed = installs.files.path(name) in installs.files.written
    why = (
        "is changed in a way that is not followed" if is_changed else "is not in the build context"
    )
    message = f"{redact(posixpath.basename(name))} {why}, so it is not judged"
    installs.doubt(message, location)
    return None


def _add(
    installs: Installs,
    parsed: ParsedInput,
    extras: frozenset[str],
    command: RequirementsFile | None = None,
    left_out: Sequence[str] = (),
) -> list[Pin]:
    """Install a lock or a project, with a command's indexes and constraints; return its pins."""
    installs.python = installs.python or parsed.target.python
    installs.findings += parsed.findings
    installs.overrides += parsed.overrides
    if not (select := parsed.select):
        return []
    skipped = set(map(canonicalize_name, left_out))

    def selected(context: InstallContext) -> list[Pin]:
        pins = [p for p in select(replace(context, extras=extras)) if p.name not in skipped]
        if parsed.complete:  # a lock lists what each extra brings
            pins = [
                p if is_tracked(p.name, installs.matrix) else replace(p, extras=frozenset())
                for p in pins
            ]
        return with_options(pins, command, context) if command else pins

    usual = selected(usual_context(installs.matrix))
    installs.ask_for({pin.name for pin in usual})
    installs.torch_in_doubt &= not pins_torch(usual)
    installs.add_step(InstallStep(selected))
    return usual


def _folders(call: Call, variables: Mapping[str, str]) -> list[str]:
    """Return the folders where a command makes an environment or installs packages."""
    words = [*call.action.split(), *(word for word, _ in call.names)]
    if words[0] == "venv" or words[:2] == ["uv", "venv"]:
        return words[words.index("venv") + 1 :][:1] or [".venv"]
    if call.action in _PROJECT_LOCKS:
        return [variables.get("UV_PROJECT_ENVIRONMENT", ".venv")]
    return call.values("--prefix", "--root", "--target", "-t")
