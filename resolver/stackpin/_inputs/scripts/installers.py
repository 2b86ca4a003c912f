"""Hand each command of pip, uv or a project manager to its reader, and follow those of conda."""

import posixpath
import re
from collections.abc import Mapping
from itertools import pairwise

from msgspec.structs import replace

from stackpin._core.finding import Location
from stackpin._inputs.checkouts import checkout_at
from stackpin._inputs.conda import from_channels, parse_match_spec, split_conda
from stackpin._inputs.parsed import (
    fixed_pins,
)
from stackpin._inputs.pip import (
    InstallStep,
)
from stackpin._inputs.requirements import (
    logical_lines,
)
from stackpin._inputs.scripts.compilations import program_compilation
from stackpin._inputs.scripts.environments import (
    chosen_python,
    is_shared,
    named_by,
    named_in,
    pinned_python,
    python_among,
)
from stackpin._inputs.scripts.install_calls import Argument, Call, parse_call
from stackpin._inputs.scripts.installs import (
    MAX_PROJECTS,
    Installs,
    pins_torch,
)
from stackpin._inputs.scripts.pip_commands import add_parsed, pip_command, read_named
from stackpin._inputs.scripts.project_commands import PROJECT_LOCKS, build_settings, sync_project
from stackpin._inputs.scripts.settings import (
    conda_channels,
    configure_conda,
    report_conda,
)
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.shell import is_known
from stackpin._matrix.dependents import dependents
from stackpin._matrix.packages import is_tracked

_PIP = re.compile(r"(?:(?:uv )?pip[0-9.]*+|\$.*) (install|sync|uninstall)")
# Commands that take requirements as `pip install` does.
_TOOLS = ("uv tool install", "pipx install")  # each application gets an environment
_LIKE_PIP = (*_TOOLS, "uv add", "pdm add", "poetry add", "pipenv install")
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
    installs.building = build_settings(installs, arguments, variables)
    pip = _PIP.fullmatch(call.action)
    makes_environment = call.action.split()[0] == "venv" or call.action == "uv venv"
    if pip or makes_environment or call.action in (*_LIKE_PIP, *PROJECT_LOCKS):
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
        pip_command(installs, pip[1], call, variables)
    elif call.action in _LIKE_PIP and (call.names or call.has("-r", "-e", "--editable")):
        # Poetry writes name@1.2 for name==1.2.
        names = [(re.sub(r"@(?=[0-9])", "==", word), at) for word, at in call.names]
        first = len(installs.steps)
        venv = _tool_environment(installs, arguments, words) if call.action in _TOOLS else ""
        if venv:
            installs.new_environment()
        pip_command(installs, "install", replace(call, names=names), variables)
        if venv:
            installs.made |= {venv}
            installs.without_pip |= {venv}
            installs.place_in(venv, first)
    elif call.action in PROJECT_LOCKS:
        sync_project(installs, call, variables)
    elif call.action == "uv python" and words[:1] == ["install"] and len(words) == 2:
        installs.python = installs.python or python_among(words[1:])
    elif call.action.endswith("setup.py") and {"install", "develop"} & set(words):
        folder = posixpath.dirname(call.action.partition(" ")[2]) or "."
        options = [("--no-build-isolation", "", call.location)]
        names = [(folder, call.location)] if folder[0] in "./" else [(f"./{folder}", call.location)]
        pip_command(
            installs, "install", Call("pip install", options, names, call.location), variables
        )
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


def build_program(
    installs: Installs, arguments: list[Argument], variables: Mapping[str, str]
) -> None:
    """The program is named after the clone that is built."""
    words = [word for word, _ in arguments]
    folder = next((name for flag, name in pairwise(words) if flag == "-S"), ".")
    address, inside = installs.files.address(folder) or ("", "")
    location, matrix = arguments[0][1], installs.matrix
    name = checkout_at(address, location, matrix).name or "program"
    settings = build_settings(installs, arguments, variables)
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
        sync_project(exported, replace(call, action=_EXPORTS[call.action]), variables, export=True)
        exported.uv_pythons = {}  # the list is installed for any Python
        installs.exports |= dict.fromkeys(map(installs.files.path, outputs or _PIPED), exported)
    elif call.action.endswith("pip compile") and outputs:
        exported = _alone(installs)
        pip_command(exported, "compile", call, variables)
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
    pip_command(built, "install", replace(call, options=options), variables)
    installs.spare_wheels = (*installs.spare_wheels, *built.checkouts)[-MAX_PROJECTS:]
    installs.wheels[folder] = (*installs.wheels.get(folder, ()), built)[-MAX_PROJECTS:]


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
        elif parsed := read_named(installs, name, call.location):
            installs.python = parsed.target.python or installs.python
            first = len(installs.steps)
            add_parsed(installs, parsed, frozenset())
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


def _folders(call: Call, variables: Mapping[str, str]) -> list[str]:
    """Return the folders where a command makes an environment or installs packages."""
    words = [*call.action.split(), *(word for word, _ in call.names)]
    if words[0] == "venv" or words[:2] == ["uv", "venv"]:
        return words[words.index("venv") + 1 :][:1] or [".venv"]
    if call.action in PROJECT_LOCKS:
        return [variables.get("UV_PROJECT_ENVIRONMENT", ".venv")]
    return call.values("--prefix", "--root", "--target", "-t")
