"""Tell which Python uv gives a project's environment, and whether a project allows the build's."""

from collections.abc import Iterator, Mapping

from packaging.specifiers import SpecifierSet

from stackpin._core.finding import Finding
from stackpin._core.requirements import allows_minor
from stackpin._inputs.parsed import ParsedInput, unread_finding, unread_note
from stackpin._inputs.scripts.environments import of_project, pinned_python, python_among
from stackpin._inputs.scripts.install_calls import Call
from stackpin._inputs.scripts.installs import Installs

_MINORS = [f"3.{minor}" for minor in range(2, 20)]


def settle_uv_python(
    installs: Installs, call: Call, project: ParsedInput, folder: str, variables: Mapping[str, str]
) -> None:
    """uv takes the one it is told, then one that is there and will do, and else the newest."""
    wanted = project.requires_python or SpecifierSet()
    allowed = [m for m in _MINORS if allows_minor(wanted, m)]
    given = call.values("-p", "--python")
    told = python_among(given or [pinned_python(folder, variables, installs.files)])
    venv = of_project(folder, variables, installs.files)
    present = installs.pythons.get(venv) or installs.python or installs.image_python
    is_unfit = bool(present and present not in allowed)
    needs = f"the project needs Python {wanted}"
    if told or given:
        installs.python = told or installs.python
        if told and told not in allowed:
            message = f"{needs}, so uv may refuse the {told} that it is told to use"
            installs.findings.append(unread_finding(message, call.location))
    elif allowed and allowed[-1] != _MINORS[-1] and (is_unfit or len(allowed) == 1):
        installs.python = allowed[-1]
    elif wanted:
        installs.uv_pythons = installs.uv_pythons | {venv: wanted}
        if is_unfit:
            installs.python = None
            message = f"{needs}, so uv takes another than {present}; which one is not known"
            fix = "Name it in a .python-version that is there when uv runs."
            installs.findings.append(unread_note(message, call.location, fix))
    if is_unfit and not given:
        installs.pythons.pop(venv, None)  # uv makes the environment again
        if told in (None, *allowed) and not _may_download(call, variables):
            message = f"{needs}, not {present}, and uv may not download one, so it may refuse"
            installs.findings.append(unread_finding(message, call.location))


def unmet_python(installs: Installs, python: str | None) -> Iterator[Finding]:
    """With several environments, each may have another Python."""
    for wanted, what, location in installs.python_needs if len(installs.pythons) < 2 else ():
        if python and not allows_minor(wanted, python):
            message = f"{what} needs Python {wanted}, but {python} is judged, as no other is seen"
            yield unread_finding(message, location)
            return


def _may_download(call: Call, variables: Mapping[str, str]) -> bool:
    setting = variables.get("UV_PYTHON_DOWNLOADS", "").lower()
    return not call.has("--no-python-downloads") and setting not in ("never", "0", "false")
