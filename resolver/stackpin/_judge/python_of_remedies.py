"""Say so where a remedy names only releases that the target's Python is too old for."""

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.finding import Finding
from stackpin._core.remedy import Advice, ChangePins, PinChange, Remedy
from stackpin._core.target import Target
from stackpin._matrix.builds import find_build, releases
from stackpin._matrix.dated import release_days
from stackpin._matrix.installable import is_too_new
from stackpin._matrix.store import Matrix

_MINORS_AHEAD = 8


def with_needed_python(finding: Finding, target: Target, matrix: Matrix) -> Finding:
    return replace(finding, remedies=tuple(_told(r, target, matrix) for r in finding.remedies))


def _told(remedy: Remedy, target: Target, matrix: Matrix) -> Remedy:
    if not isinstance(remedy, ChangePins) or remedy.judged:
        return remedy
    for change in remedy.changes:
        if python := _later_python(change, target, matrix):
            needs = f"Python {python} or later"
            if remedy.text:  # it may name other ways too
                return Advice(f"{remedy.summary} '{change.requirement}' needs {needs}.")
            return Advice(f"Use {needs} and {remedy.summary[0].lower()}{remedy.summary[1:]}")
    return remedy


def _later_python(change: PinChange, target: Target, matrix: Matrix) -> str | None:
    """The first Python that takes a release of the change, if the target's takes none."""
    if target.python is None or change.new is None:
        return None
    name, new = change.package, change.new
    dated = release_days(matrix, name, None)
    known = sorted(dated or releases(matrix, name))
    wanted = [v for v in known if (v in new if isinstance(new, SpecifierSet) else v == new)]
    if not wanted or (isinstance(new, SpecifierSet) and wanted[0] == known[0]):
        return None  # a release that was not read may do

    def takes(python: str, version: Version) -> bool:
        if dated:
            return version in release_days(matrix, name, python)
        build = find_build(matrix, name, version, target.cpu)
        return build is None or not is_too_new(build, replace(target, python=python))

    pythons = (f"3.{Version(target.python).minor + step}" for step in range(_MINORS_AHEAD))
    first = next((each for each in pythons if any(takes(each, v) for v in wanted)), None)
    return None if first == target.python else first
