"""Which files to measure: comparing the index's list of a package's releases with the matrix."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from stackpin._core.distribution import File, Metadata
from stackpin._index.projects import Project
from stackpin._matrix.builds import CPUS, Build, releases
from stackpin._matrix.coverage import Listed, listed_releases
from stackpin._matrix.sdists import sourced_metadata
from stackpin._matrix.store import Matrix
from stackpin._matrix.tracked import Package, known_pythons, oldest_glibc, reason_for

_LINUX = re.compile(r"(?:manylinux(?:1|2010|2014|_\d+_\d+)|linux)_(\w+)")
_GLIBC_MINOR = re.compile(r"manylinux_2_(\d{1,3})_")
_PYTHON_3 = re.compile(r"(cp|py)3(\d*)")
_PREFERRED_MINOR = 11  # fixed, so that measuring a release again reads the same file


class WheelTask(Struct, frozen=True):
    """One file to measure."""

    package: Package
    release: Build  # with only the facts that the index lists
    file: File

    @property
    def is_wheel(self) -> bool:
        return self.file.filename.endswith(".whl")

    @property
    def reads_binaries(self) -> bool:
        return self.is_wheel and not self.package.metadata_only

    def sourced(self, matrix: Matrix) -> Metadata | None:
        """What the matrix gives in place of an sdist's own metadata."""
        name, version = self.release.package, Version(self.release.version)
        return None if self.is_wheel else sourced_metadata(matrix, name, version)

    def __str__(self) -> str:
        cpu = "" if self.release.cpu == "any" else f" ({self.release.cpu})"
        return f"{self.release.package} {self.release.version}{cpu}"


class Plan(Struct):
    """The work for one package, oldest release first."""

    package: Package
    tasks: list[WheelTask] = []
    relisted: list[Build] = []  # yanked since, or with more wheels
    listed: list[Listed] = []


class Wheel(Struct, frozen=True):
    """A wheel that CPython on Linux can install."""

    file: File
    cpu: str  # "any" for a pure one
    tags: frozenset[Tag]
    build_number: int


def plan_package(matrix: Matrix, package: Package, project: Project) -> Plan:
    plan = Plan(package)
    pins = {cpu: list(_pins(matrix, package, cpu)) for cpu in CPUS}
    unreadable = {e.version: e for e in listed_releases(matrix, package.name) if e.unreadable}
    for version in reversed(project.versions):
        cpus = [cpu for cpu in CPUS if _is_tracked(package, version, cpu, pins[cpu])]
        if not cpus:
            continue
        if reason := reason_for(package.skip, version):
            plan.listed.append(Listed(str(version), skipped=reason))
            continue
        found = (task_for(matrix, package, version, project.files(version), cpu) for cpu in cpus)
        tasks = {task.release.cpu: task for task in found if task}
        readable = (task.is_wheel or task.sourced(matrix) for task in tasks.values())
        if str(version) in unreadable and not any(readable):
            plan.listed.append(unreadable[str(version)])
            continue
        skipped = None if tasks else f"it has no Linux wheel for {' or '.join(cpus)}"
        plan.listed.append(Listed(str(version), tuple(tasks), skipped))
        for task in tasks.values():
            _compare(matrix, task, plan)
    return plan


def task_for(
    matrix: Matrix, package: Package, version: Version, files: Sequence[File], cpu: str
) -> WheelTask | None:
    wheels = wheels_for(files, cpu)
    if not wheels:
        files = [file for file in files if package.sdists and not file.filename.endswith(".whl")]
    if not files:
        return None
    release = _listed_build(package.name, version, files, wheels, matrix)
    return WheelTask(package, release, wheels[0].file if wheels else files[0])


def stored_build(matrix: Matrix, release: Build) -> Build | None:
    builds = releases(matrix, release.package).get(Version(release.version), ())
    return next((build for build in builds if build.cpu == release.cpu), None)


def linux_wheel(file: File) -> Wheel | None:
    try:
        _, _, build, tags = parse_wheel_filename(file.filename)
    except (InvalidWheelFilename, ValueError):
        return None
    usable = [tag for tag in tags if _cpu(tag) and _PYTHON_3.fullmatch(tag.interpreter)]
    if not usable:
        return None
    return Wheel(file, min(map(_cpu, usable)), frozenset(usable), build[0] if build else -1)


def wheels_for(files: Sequence[File], cpu: str) -> list[Wheel]:
    """The wheels for this CPU, or else the pure ones. The first is the one to measure."""
    wheels = list(filter(None, map(linux_wheel, files)))
    native = [wheel for wheel in wheels if wheel.cpu == cpu]
    return sorted(native or [wheel for wheel in wheels if wheel.cpu == "any"], key=_preference)


def allowed_pythons(pythons: Iterable[str], requires_python: str | None) -> tuple[str, ...]:
    try:
        allowed = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        allowed = SpecifierSet()  # installers ignore one that they cannot read
    return tuple(p for p in pythons if f"{p}.0" in allowed or f"{p}.99" in allowed)


def _compare(matrix: Matrix, task: WheelTask, plan: Plan) -> None:
    """Add the task to the plan if its build is new, or note how its listing has changed."""
    stored, sourced = stored_build(matrix, task.release), task.sourced(matrix)
    if stored is None or (sourced and sourced.requires != stored.requires):
        plan.tasks.append(task)
        return
    # A mirror may hold only some of a release's wheels, so Pythons are added and never removed.
    pythons = allowed_pythons(
        sorted({*stored.pythons, *task.release.pythons}, key=Version), stored.requires_python
    )
    listed = task.release
    current = replace(stored, yanked=listed.yanked, pythons=pythons, taken_from=listed.taken_from)
    if current != stored:
        plan.relisted.append(current)


def _is_tracked(package: Package, version: Version, cpu: str, pins: list[SpecifierSet]) -> bool:
    if version.local or version.is_devrelease:
        return False
    if any(pin.contains(version, prereleases=False) for pin in pins):
        return True
    in_range = cpu in package.since and version >= Version(package.since[cpu])
    return in_range and (package.prereleases or not version.is_prerelease)


def _pins(matrix: Matrix, package: Package, cpu: str) -> Iterator[SpecifierSet]:
    """Yield the exact pins on `package` from the measured packages that it follows."""
    texts = {
        text
        for name in package.pinned_by
        for builds in releases(matrix, name).values()
        for build in builds
        if build.cpu in (cpu, "any")
        for text in build.requires
        if canonicalize_name(text).startswith(package.name)
    }
    for requirement in map(Requirement, texts):
        exact = any(clause.operator == "==" for clause in requirement.specifier)
        if canonicalize_name(requirement.name) == package.name and exact:
            marker = str(requirement.marker or "")
            # Only the CPU matters here: any other condition in the marker is taken to hold.
            if "platform_machine" not in marker or cpu in marker:
                yield requirement.specifier


def _listed_build(
    name: str,
    version: Version,
    files: Sequence[File],
    wheels: Sequence[Wheel],
    matrix: Matrix,
) -> Build:
    """A Build with only the facts that the index lists. Without `wheels`, it is the sdist's."""
    file = wheels[0].file if wheels else files[0]
    live = [wheel for wheel in wheels if wheel.file.yanked is None] or wheels
    uploaded = min(filter(None, (file.uploaded for file in files)), default=None)
    return Build(
        package=name,
        version=str(version),
        cpu=wheels[0].cpu if wheels else "any",
        filename=file.filename,
        released=uploaded[:10] if uploaded else None,
        yanked=file.yanked is not None,
        pythons=tuple(
            each for each in known_pythons(matrix) if any(_installs(wheel, each) for wheel in live)
        ),
        requires_python=file.requires_python,
        taken_from=_taken_from(files, live, matrix),
    )


def _taken_from(files: Sequence[File], wheels: Sequence[Wheel], matrix: Matrix) -> str | None:
    """An installer builds an sdist, where there is one, before it tries an older release."""
    if not all(file.filename.endswith(".whl") for file in files):
        return None
    oldest = f"2.{min(map(_glibc_minor, wheels), default=0)}"
    return oldest if Version(oldest) > oldest_glibc(matrix) else None


def _glibc_minor(wheel: Wheel) -> int:
    return min(map(int, _GLIBC_MINOR.findall(wheel.file.filename)), default=0)


def _cpu(tag: Tag) -> str:
    linux = _LINUX.fullmatch(tag.platform)
    return linux[1] if linux else "any" if tag.platform == "any" else ""


def _minor(tag: Tag) -> int:
    return int(tag.interpreter[3:] or 0)


def _preference(wheel: Wheel) -> tuple[object, ...]:
    minor = max(map(_minor, wheel.tags))
    one_python = any(tag.abi.startswith("cp") for tag in wheel.tags)
    return (
        wheel.file.yanked is not None,
        all(tag.abi.endswith("t") for tag in wheel.tags),  # free-threaded
        (abs(minor - _PREFERRED_MINOR), -minor) if one_python else (0, 0),
        -wheel.build_number,
        # Installers take the one for the newest glibc, and xgboost's other one has no GPU code.
        -_glibc_minor(wheel),
        wheel.file.filename,
    )


def _installs(wheel: Wheel, python: str) -> bool:
    minor = int(python.split(".")[1])
    if not allowed_pythons([python], wheel.file.requires_python):
        return False
    return any(
        _minor(tag) <= minor
        if tag.abi == "abi3" or tag.interpreter.startswith("py")
        else _minor(tag) == minor and not tag.abi.endswith("t")
        for tag in wheel.tags
    )
