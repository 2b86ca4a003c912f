"""Tell which conda or virtual environment, and which Python, a command names."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from stackpin._inputs.parsed import SYSTEM
from stackpin._inputs.scripts.image_files import BuildFiles
from stackpin._inputs.scripts.install_calls import CONDA, Argument, parse_call
from stackpin._inputs.shell import is_known

_IN_ITS_BIN = re.compile(r"(.+)/bin/(?:activate|pip[0-9.]*|python[0-9.]*)")
_PYTHON = re.compile(r"(?:^|python@?|pip)(3\.(?:[2-9]|[1-9][0-9]))(?:\.[0-9]+)?$")
_CHOOSES_PYTHON = re.compile(
    r"(?:pyenv (?:global|local|shell)|poetry env use|uv python pin|pdm use|virtualenv) "
    r"|(?:ln|update-alternatives) (?:.* )?python3?(?: |$)"
)
_INSTALLS_PIP = re.compile(r"get-pip\.py|-m ?pip install (?:.* )?pip(?:[ =<>]|$)")
_HAS_ITS_OWN_PIP = re.compile(r"conda|mamba|[Mm]iniforge|pyenv|virtualenv|activate")
# The image's own Python goes by many names.
_SHARED = re.compile(r"base|/usr(?:/local)?|.*/\.local|.*/\w*(?:conda|forge|mamba)3?")


def activated(words: Sequence[str], files: BuildFiles) -> str | None:
    """The environment of the commands that follow: "" for none, and None for no change."""
    if "deactivate" in words[:2]:
        return ""
    if words[1:2] == ["activate"] and words[0] in (*CONDA, "source", "."):
        return _plain(words[-1] if words[2:] else "base", files)
    if words[0] in ("source", ".") and (found := _IN_ITS_BIN.fullmatch(words[-1])):
        return _plain(files.path(found[1]), files)
    return None


def named_by(arguments: list[Argument], files: BuildFiles) -> str:
    """The environment that the command itself names, or ""."""
    call, program = parse_call(arguments), arguments[0][0]
    if program.rpartition("/")[2] in CONDA:
        return _plain([*call.values("-n", "--name"), *call.values("-p", "--prefix"), ""][0], files)
    if call.action.startswith("uv pip") and call.has("--system") and not call.has("-p", "--python"):
        return SYSTEM
    found = _IN_ITS_BIN.fullmatch([*call.values("-p", "--python"), program][0])
    return _plain(files.path(found[1]), files) if found else ""


def named_in(file: str, files: BuildFiles) -> str:
    """The environment that an environment.yml makes."""
    content = files.content(file)
    found = re.search(r"""(?m)^name: *["']?([\w.-]+)""", content.text) if content else None
    return _plain(found[1], files) if found else ""


def found_by(
    words: Sequence[str], variables: Mapping[str, str], made: Collection[str], files: BuildFiles
) -> str:
    """The environment that a program finds by itself, of those that the build has `made`."""
    program = posixpath.basename(words[0])
    if program == "uv" and words[1:2] == ["pip"] and not variables.get("UV_SYSTEM_PYTHON"):
        folder = files.path(variables.get("VIRTUAL_ENV") or ".venv")
        return _plain(folder, files) if folder in made else ""
    if not program.startswith(("pip", "python")):
        return ""
    folder = variables.get("PATH", "").partition(":")[0].rstrip("/").removesuffix("/bin")
    return _plain(folder, files) if folder in made or "/envs/" in folder else ""


def of_project(folder: str, variables: Mapping[str, str], files: BuildFiles) -> str:
    """The environment that uv keeps for a project, whichever one is active."""
    return _plain(posixpath.join(folder, variables.get("UV_PROJECT_ENVIRONMENT", ".venv")), files)


def python_among(words: Iterable[str]) -> str | None:
    """The first Python that is named, as in `3.11.9` or `/usr/bin/python3.11`."""
    return next((found[1] for word in words if (found := _PYTHON.search(word[-20:]))), None)


def chosen_python(words: Sequence[str]) -> str | None:
    """The Python that a command gives the plain name."""
    names = [posixpath.basename(word).removeprefix("--python=") for word in words[:20]]
    return python_among(names) if _CHOOSES_PYTHON.match(" ".join(names)) else None


def python_of_pip(words: Sequence[str], before: str | None) -> str | None:
    """The Python of the plain `pip` after a command: the one that installed pip last."""
    program = posixpath.basename(words[0])
    if program.startswith("python") and _INSTALLS_PIP.search(" ".join(words[:20])):
        return python_among([program])
    return None if _HAS_ITS_OWN_PIP.search(" ".join(words[:2])) else before


def pinned_python(folder: str, variables: Mapping[str, str], files: BuildFiles) -> str:
    """What uv is told to use there."""
    pinned = files.content(f"{folder}/.python-version")
    return variables.get("UV_PYTHON") or (pinned.text.strip() if pinned else "")


def is_shared(folder: str) -> bool:
    return not is_known(folder) or bool(_SHARED.fullmatch(folder))


def _plain(name: str, files: BuildFiles) -> str:
    """conda's `envs/a` is the environment `a`."""
    name = (files.path(name) if "/" in name else name).rpartition("/envs/")[2]
    return "" if is_shared(name) else name
