"""A project that a build copies in: its files, and the extras and groups that a command chooses."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.graphs import reachable
from stackpin._core.stack import Pin
from stackpin._inputs.build_files import setting
from stackpin._inputs.documents import load_toml
from stackpin._inputs.folders import Folder
from stackpin._inputs.parsed import (
    InstallContext,
    ParsedInput,
    ReadFile,
    unread_finding,
)
from stackpin._inputs.pins import build_label
from stackpin._inputs.pip import applicable_pins
from stackpin._inputs.requirements import RequirementLine, RequirementsFile, RequirementsReader
from stackpin._inputs.scripts.image_files import BuildFiles, Written
from stackpin._inputs.scripts.install_calls import Call
from stackpin._inputs.setup_py import read_setup_py
from stackpin._inputs.text import Source
from stackpin._inputs.workspace import PYPROJECT, Project
from stackpin._matrix.store import Matrix

_EXTRAS = re.compile(r"(.*?)\[([^\[\]]*)\]")
# pip asks the build backend, which knows nothing of these tables.
_OTHER_TOOLS_TABLES = re.compile(
    r"^\[\[?tool\.(?:uv|poetry\.source|pdm\.source)\b.*+(?:\n(?!\[\[?[\w\"]).*+)*+", re.MULTILINE
)


def split_extras(text: str) -> tuple[str, frozenset[str]]:
    found = _EXTRAS.fullmatch(text[-1000:])
    path = (found[1] if found else text).removeprefix("file://").removeprefix("file:")
    return path, _names([found[2]] if found else [])


def read_project(
    folder: str, files: BuildFiles, read_file: ReadFile, matrix: Matrix, with_uv: bool
) -> ParsedInput | None:
    """Read what installing a folder of the image requires, under the project's own name."""
    for name in (PYPROJECT, "setup.cfg", "setup.py"):
        found = files.content(posixpath.join(folder, name))
        if found is None:
            continue
        source = Source(found.text, found.made_from or files.script)
        if name == PYPROJECT and _states_dependencies(document := load_toml(source)):
            blanked = _OTHER_TOOLS_TABLES.sub(lambda table: "\n" * table[0].count("\n"), found.text)
            own = setting(document, "project", "name") or setting(
                document, "tool", "poetry", "name"
            )
            parsed = read_file(found.text if with_uv else blanked, source.name, matrix)
            return replace(parsed, name=canonicalize_name(str(own)))
        if found.made_from and (built := from_build_files(source)):
            return built
        if name == "setup.py":
            return _from_setup_py(source, folder, files)
    return None


def project_files(call: Call, lock: str, files: BuildFiles) -> tuple[str, str]:
    """Return the paths of the lock and the project that a command means. They may not exist."""
    flags = ("--directory", "--project", *(("-C", "-P") * call.action.startswith("poetry")))
    start = files.path(posixpath.join(".", *call.values(*flags)))
    own = "Pipfile" if lock == "Pipfile.lock" else PYPROJECT
    parts = start.split("/")
    folders = ["/".join(parts[:end]) for end in range(len(parts), 0, -1)][:20]
    if files.address(start) and not any(files.exists(f"{start}/{name}") for name in (own, lock)):
        folders = []  # the clone may have a project there, whatever was copied in above it
    held = (f for f in folders if files.exists(f"{f}/{own}") or f"{f}/{own}" in files.fetched)
    folder = next(held, start).rstrip("/")
    return f"{folder}/{lock}", f"{folder}/{own}"


def chosen_extras(
    call: Call,
    parsed: ParsedInput,
    project: Written | None,
    only_named: bool,
) -> frozenset[str]:
    """Return the extras and groups that a command installs, with its tool's default groups."""
    document = load_toml(Source(project.text, project.made_from or PYPROJECT)) if project else {}
    poetry = _table(document, "tool", "poetry", "group")
    groups = _names([*_table(document, "dependency-groups"), *poetry, "dev"])
    stated = _names(_table(document, "project", "optional-dependencies"))
    chosen = _names(call.values("--extra", "--extras", "-E", "--group", "-G", "--with"))
    chosen |= _names(" ".join(call.values("--categories")).split())
    if call.has("--all-extras"):
        chosen |= stated or parsed.extras - groups
    if call.has("--all-groups"):
        chosen |= groups
    if only := call.values("--only-group", "--only"):
        return chosen | _names(only)
    if call.action == "uv sync" and not call.has("--no-default-groups"):
        usual = setting(document, "tool", "uv", "default-groups")
        listed = map(str, usual) if isinstance(usual, list) else ["dev"]
        chosen |= groups if usual == "all" else _names(listed)
    elif call.action.startswith("poetry") and not only_named:
        chosen |= groups - _names(name for name in poetry if setting(poetry, name, "optional"))
    no_dev = ["dev"] * call.has("--no-dev")
    return chosen - _names([*call.values("--no-extra", "--no-group", "--without"), *no_dev])


def as_project_chooses(lock: ParsedInput, project: ParsedInput | None) -> ParsedInput:
    """Take from a poetry.lock the builds and the groups that its project and command ask for."""
    locked, wanted = lock.select, project and project.select
    if not (locked and project and wanted):
        return lock

    def needed(names: Iterable[str]) -> set[str]:
        return set(reachable(names, lambda name: lock.dependencies.get(name, ())))

    def select(context: InstallContext) -> list[Pin]:
        chosen = list(wanted(context))
        every = needed(pin.name for pin in wanted(replace(context, extras=project.extras)))
        # What no list explains, as with a folder's package, is taken to be installed.
        kept = needed([*(pin.name for pin in chosen), *(lock.dependencies.keys() - every)])
        builds = frozenset((pin.name, build_label(pin)) for pin in chosen)
        return [pin for pin in locked(replace(context, builds=builds)) if pin.name in kept]

    return replace(lock, select=select)


def _names(texts: Iterable[str]) -> frozenset[str]:
    names = (name for text in texts for name in re.split(r"[\s,]+", text) if name)
    return frozenset(name if "$" in name else canonicalize_name(name) for name in names)


def _table(document: object, *keys: str) -> dict[str, object]:
    found = setting(document, *keys)
    return found if isinstance(found, dict) else {}


def _states_dependencies(document: object) -> bool:
    project, dynamic = _table(document, "project"), setting(document, "project", "dynamic")
    if project and not (isinstance(dynamic, list) and "dependencies" in dynamic):
        return True
    from_files = setting(document, "tool", "setuptools", "dynamic", "dependencies")
    return bool(from_files or setting(document, "tool", "poetry", "dependencies"))


def _from_setup_py(source: Source, folder: str, files: BuildFiles) -> ParsedInput | None:
    name = source.value(r"""\bname ?= ?["']([\w.-]++)["']""") or ""

    def read_list(listed: str) -> RequirementsFile | None:
        if (opened := files.open(posixpath.join(folder, listed))) is None:
            return None
        reader = RequirementsReader({}, files.open)
        reader.read(*opened)
        return reader.found

    parsed = replace(read_setup_py(source, read_list), name=canonicalize_name(name))
    notes = tuple(each for each in parsed.findings if each.severity == "note")
    findings = notes + (_computed(source),) * (notes != parsed.findings)
    if compiled := source.search(r"\bCUDAExtension\b|\bnvcc\b|\bCMakeExtension\b"):
        message = "setup.py may compile GPU code, which is not judged"
        findings += (unread_finding(message, source.at(compiled.start())),)
    return replace(parsed, findings=findings)


def _computed(source: Source) -> Finding:
    message = "setup.py computes some of its requirements, and those are not judged"
    return unread_finding(message, Location(source.name, 1), "Check the output of `pip freeze`.")


def from_build_files(source: Source) -> ParsedInput | None:
    """Read a project whose backend takes its requirements from setup.cfg or from other files."""
    declared = None
    with suppress(InputError):  # the caller reports the folder as not followed
        declared = Project.read(Folder(os.path.abspath(os.path.dirname(source.name)), [])).declared
    if declared is None or declared.dependencies is None:
        return None
    lists = {"": declared.dependencies, **(declared.extras or {})}

    def select(context: InstallContext) -> list[Pin]:
        entries = (entry for extra in ("", *context.extras) for entry in lists.get(extra, ()))
        lines = [RequirementLine(e.requirement, (), Location(source.name, 1)) for e in entries]
        return applicable_pins(lines, context)

    return ParsedInput(declared.name, "project", select, extras=frozenset(declared.extras or ()))
