"""Read the dependencies in pyproject.toml (standard, uv, Poetry), Pipfile and environment.yml."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.graphs import reachable
from stackpin._core.requirements import name_of
from stackpin._core.stack import Origin, Pin
from stackpin._core.target import TargetSpec
from stackpin._core.text import listing, redact
from stackpin._core.yaml_text import YamlScalar
from stackpin._inputs.build_files import setting
from stackpin._inputs.conda import from_channels, parse_match_spec, split_conda
from stackpin._inputs.declared import poetry_pythons
from stackpin._inputs.documents import invalid_file, validated
from stackpin._inputs.folders import Folder
from stackpin._inputs.locks import normalised
from stackpin._inputs.parsed import (
    CONDA_ENVIRONMENT,
    InstallContext,
    ParsedInput,
    fixed_pins,
    unread_finding,
    unread_note,
)
from stackpin._inputs.pins import (
    UNSTATED,
    at_newest,
    at_tag,
    dependencies_of,
    from_first_index,
    from_index,
    from_indexes,
    from_own_index,
    parse_specifier,
    pin_of,
    with_origins,
)
from stackpin._inputs.pip import (
    InstallStep,
    applicable_pins,
    installed_after,
    library_limits,
    listed_findings,
    relevant_constraints,
    requested_pins,
    unnamed_findings,
)
from stackpin._inputs.poetry import joined, ranges, requirement_text
from stackpin._inputs.pyproject import Place, Pyproject, place_of, with_own_metadata
from stackpin._inputs.requirements import (
    RawLine,
    RequirementLine,
    RequirementsFile,
    RequirementsReader,
    parse_requirement,
)
from stackpin._inputs.text import Source, read_text
from stackpin._inputs.workspace import PYPROJECT, Project
from stackpin._matrix.engines import engine_of
from stackpin._matrix.installers import option_patterns
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix

_UNFOLLOWED = (
    *("uv.exclude-newer", "uv.resolution", "uv.no-binary-package", "pdm.resolution.overrides"),
    *("uv.torch-backend", "uv.pip.torch-backend"),
)


class _Line(NamedTuple):
    extra: str  # or group; "" for what is always installed
    entry: RequirementLine
    place: Place | None = None  # the one that Poetry or Pipenv writes beside it


def read_pyproject(document: object, source: Source) -> ParsedInput:
    valid, ignored = _as_pip_reads(document, source)
    project = _Project(valid, source)
    file, root = project.file, project.root
    environments = root.tool.uv.environments
    return ParsedInput(
        source.name,
        "Pipfile" if file.packages else "pyproject.toml",
        project.select if project.lines else None,
        extras=normalised([*_groups(file), *filter(None, (line.extra for line in project.lines))]),
        conflicts=tuple(project.conflicts()),
        requires_python=_pythons(file),
        environments=(environments,) if isinstance(environments, str) else tuple(environments),
        overrides=tuple(project.overriding),
        findings=(
            *ignored,
            *unnamed_findings(project.unread),
            *project.unfollowed(),
            *_unfollowed_settings(document, source),
        ),
    )


def _unfollowed_settings(document: object, source: Source) -> Iterator[Finding]:
    for path in _UNFOLLOWED:
        if setting(document, "tool", *path.split(".")) not in (None, "highest"):
            message = f"`tool.{path}` is not followed, and may change what is installed"
            place = _locations(source).get(path.rpartition(".")[2], Location(source.name, 1))
            yield unread_note(message, place, "Check the lock instead.")


def with_other_settings(parsed: ParsedInput, source: Source, matrix: Matrix) -> ParsedInput:
    """For a project that is checked alone, where no command tells which tool installs it."""
    found, beside = [], os.path.join(os.path.dirname(source.name), "uv.toml")
    tables = source.find_all(r"^\[tool\.hatch\.envs\b.*+(?:\n(?!\[).*+)*+")
    for table in tables:
        names = re.findall(r"[\"']([\w.-]++)", table[0])
        if any(is_tracked(canonicalize_name(n), matrix) for n in names) or "/whl/" in table[0]:
            found = [unread_note("hatch's environments are not judged", source.at(table.start()))]
    if os.path.isfile(beside):
        source, matters = Source(read_text(beside), beside), option_patterns(matrix).settings
        if key := source.search(rf"^\[{{0,2}}(?:pip\.)?{matters}(?: *+=|\]\])"):
            message = "uv.toml is not followed, and may change what is installed"
            found.append(unread_note(message, source.at(key.start()), "Check the lock instead."))
    return replace(parsed, findings=(*parsed.findings, *found))


def _as_pip_reads(document: object, source: Source) -> tuple[Pyproject, list[Finding]]:
    """pip installs a project whatever is wrong in the tables of uv and PDM."""
    try:
        return validated(document, Pyproject, source, "pyproject.toml"), []
    except InputError as error:
        found = re.search(r"at `\$\.tool\.(uv|pdm)\b([\w.-]*)", str(error))
        if not (found and isinstance(document, dict) and "project" in document):
            raise
    tools = {name: table for name, table in document["tool"].items() if name != found[1]}
    valid, others = _as_pip_reads({**document, "tool": tools}, source)
    message = (
        f"`tool.{found[1]}{found[2]}` is not valid, so the project is judged as pip installs it, "
        f"without [tool.{found[1]}]"
    )
    return valid, [unread_finding(message, Location(source.name, 1)), *others]


class _Project:
    def __init__(self, file: Pyproject, source: Source) -> None:
        self.file, self.source, self.root = file, source, _workspace_root(source) or file
        self.name = canonicalize_name(file.project.name or file.tool.poetry.name)
        self.locations = _locations(source)
        self.unread = RequirementsFile()
        self.lines = [*self._standard_lines(), *self._table_lines(), *self._dynamic_lines()]
        self.sources = self.root.sources() | file.sources()
        uv, tool = self.root.tool.uv, file.tool
        self.overriding = [each for each in uv.override_dependencies if isinstance(each, str)]
        self.overrides = list(map(self._entry, self.overriding))
        self.constraints = list(map(self._entry, uv.constraint_dependencies))
        self.excluded = normalised(e for e in uv.exclude_dependencies if isinstance(e, str))
        own = [*tool.uv.index, *(uv.index if self.root is not file else ())]
        named = (*reversed(own), *tool.poetry.source, *file.source)
        self.indexes = {index.name: index.url for index in named}
        self.shared = (*(index.url for index in own if not index.explicit), *uv.extra_index_url)
        # These are searched for every package too, though not as pip's extra indexes are.
        primary = (i for i in tool.poetry.source if i.priority in ("primary", "default"))
        self.searched = [
            *self.shared,
            *uv.find_links,
            *(i.url for i in (*primary, *tool.pdm.source)),
        ]

    def select(self, context: InstallContext) -> Iterator[Pin]:
        context = replace(context, extras=self._with_included(context))
        wanted = [
            (pin, line.place)
            for line in self.lines
            if not line.extra or line.extra in context.extras
            for pin in applicable_pins([line.entry], context)
            if pin.name != self.name and pin.name not in self.excluded
        ]
        pins = [pin for pin, _ in wanted]
        forced = _relevant(self.overrides, pins, context)
        # An override whose marker fails removes the package.
        overridden = normalised(each.requirement.name for each in self.overrides)
        wanted = [(pin, place) for pin, place in wanted if pin.name not in overridden]
        pins = [*(pin for pin, _ in wanted), *forced]
        limits = _relevant(self.constraints, pins, context)
        places = {pin.name: [place] for pin, place in wanted if place}
        uv = self.root.tool.uv
        index_url, strategy = uv.index_url, uv.index_strategy
        origin = Origin(index_url=index_url, extra_index_urls=self.shared, limits=None)
        if not uv.exclude_newer and uv.resolution == "highest":
            stated = applicable_pins(self.constraints, context)
            origin = replace(origin, limits=library_limits(stated, context.matrix))
        for pin in (*pins, *limits):
            own = places.get(pin.name) or self.sources.get(pin.name, [])
            place = next((each for each in own if _applies(each, context)), None)
            pin = _from_place(pin, place, self.indexes, context) if place else pin
            if not engine_of(context.matrix, pin.name):  # its exact pins still tell its stack
                pin = with_own_metadata(pin, self.root.tool.uv.dependency_metadata)
            pin = with_origins(pin, origin)
            pin = pin if place else from_indexes(pin, index_url, self.searched, context)
            yield (
                pin if place or not self.shared else from_first_index(pin, strategy, context.matrix)
            )

    def conflicts(self) -> Iterator[frozenset[str]]:
        for conflict in self.file.tool.uv.conflicts:
            own = (e for e in conflict if canonicalize_name(e.package or self.name) == self.name)
            yield normalised(filter(None, (each.extra or each.group for each in own)))

    def unfollowed(self) -> Iterator[Finding]:
        """A folder of the same repository often holds the GPU packages."""
        folders = {
            name: line.entry.location
            for line in self.lines
            if (name := name_of(line.entry.requirement)) != self.name
            for place in ([line.place] if line.place else self.sources.get(name, []))
            if place.workspace or (place.path and not place.path.endswith(".whl"))
        }
        if folders:
            message = f"what the local projects require is not judged: {listing(folders)}"
            yield unread_note(message, next(iter(folders.values())), "Check the lock instead.")
        places = (*(line.place for line in self.lines), *chain(*self.sources.values()))
        used = {*self.searched, self.root.tool.uv.index_url}
        used |= {self.indexes.get(place.index or "") for place in places if place}
        named = [url for url in self.locations if re.fullmatch(r"\S+/whl/cu[0-9]++/?", url)]
        if named and used.isdisjoint(named):
            message = f"no package is bound to `{redact(named[-1])}`, so it is not judged"
            yield unread_note(message, self.locations[named[-1]])

    def _with_included(self, context: InstallContext) -> frozenset[str]:
        """`app[gpu]` in app's own lists stands for that extra, and a group can include a group."""

        def included(extra: str) -> frozenset[str]:
            listed = self._included.get(extra, ())
            return normalised(
                n for names, when in listed if context.marker_holds(when) for n in names
            )

        return frozenset(reachable(["", *context.extras], included)) - {""}

    @cached_property
    def _included(self) -> dict[str, list[tuple[Iterable[str], Marker | None]]]:
        found: dict[str, list[tuple[Iterable[str], Marker | None]]] = {}
        for extra, entry, _ in self.lines:
            if name_of(wanted := entry.requirement) == self.name:
                found.setdefault(extra, []).append((wanted.extras, wanted.marker))
        groups = [
            (name, group.include_groups) for name, group in self.file.tool.poetry.group.items()
        ]
        for name, items in self.file.dependency_groups.items():
            tables = (item for item in items if isinstance(item, dict))
            groups.append((name, [str(table.get("include-group")) for table in tables]))
        for name, included in groups:
            found.setdefault(canonicalize_name(name), []).append((included, None))
        return found

    def _entry(self, text: str) -> RequirementLine:
        requirement = parse_requirement(text)
        if requirement is None:
            raise invalid_file(self.source, "as a project", f"`{text[:200]}` is not a requirement")
        location = self.locations.get(text) or self.locations.get(name_of(requirement))
        return RequirementLine(requirement, (), location or Location(self.source.name, 1))

    def _standard_lines(self) -> Iterator[_Line]:
        project, tool = self.file.project, self.file.tool
        lists = [
            ("", project.dependencies),
            *project.optional_dependencies.items(),
            *self.file.dependency_groups.items(),
            ("dev", tool.uv.dev_dependencies),
        ]
        for group, texts in tool.pdm.dev_dependencies.items():  # these may be `-e PATH`
            lists.append((group, list(filter(parse_requirement, texts))))
            others = (text for text in texts if not parse_requirement(text))
            self.unread.unnamed += (self._raw(text) for text in others)
        for extra, texts in lists:
            own = (text for text in texts if isinstance(text, str))
            yield from (_Line(canonicalize_name(extra), self._entry(text)) for text in own)

    def _table_lines(self) -> Iterator[_Line]:
        """Poetry's and Pipenv's. An optional dependency belongs to the extras that name it."""
        project, extras_of = self.file.project, dict[str, list[str]]()
        for extra, texts in (self.file.tool.poetry.extras | project.optional_dependencies).items():
            for wanted in filter(None, map(parse_requirement, texts)):
                extras_of.setdefault(name_of(wanted), []).append(extra)
        always = {name_of(self._entry(text).requirement) for text in project.dependencies}
        for group, name, detail in self.file.details():
            # A range that PEP 440 lacks allows any version.
            versions, is_whole = joined(ranges(detail.version) or [SpecifierSet()])
            text = requirement_text(name, detail, versions if is_whole else SpecifierSet())
            entry, name = self._entry(text), canonicalize_name(name)
            # Beside the standard list, Poetry's table only adds details to what is listed.
            is_optional = not group and (name not in always if always else detail.optional)
            for extra in extras_of.get(name, ()) if is_optional else [group]:
                yield _Line(canonicalize_name(extra), entry, place_of(detail))

    def _dynamic_lines(self) -> Iterator[_Line]:
        """Read what the build takes from files, and note what it computes."""
        file, folder = self.file, os.path.dirname(self.source.name)
        dynamic, poetry = file.tool.setuptools.dynamic, file.tool.poetry
        for extra, directive in {"": dynamic.dependencies, **dynamic.optional_dependencies}.items():
            reader = RequirementsReader({})
            for name in directive.files:
                if os.path.isfile(os.path.join(folder, name)):
                    reader.option("-r", name, Location(self.source.name, 1))
                else:
                    self.unread.unnamed.append(self._raw(name))
            self.unread.unnamed += (*reader.found.unnamed, *reader.found.invalid)
            yield from (_Line(canonicalize_name(extra), e) for e in reader.found.requirements)
        for key, stated in (
            ("dependencies", dynamic.dependencies.files or poetry.dependencies),
            ("optional-dependencies", dynamic.optional_dependencies or poetry.name),
        ):
            if key in file.project.dynamic and not stated:
                self.unread.unnamed.append(self._raw(f'dynamic = ["{key}"]'))

    def _raw(self, text: str) -> RawLine:
        return RawLine(redact(text), self.locations.get(text, Location(self.source.name, 1)))


def read_conda_environment(document: object, source: Source, matrix: Matrix) -> ParsedInput:
    items = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(items, list):
        raise invalid_file(source, "as a conda environment", "`dependencies` is not a list")
    reader = RequirementsReader(os.environ)
    channels = document.get("channels") if isinstance(document, dict) else None
    pins, findings = [], []
    for item in items:
        lines = item.get("pip") if isinstance(item, dict) else None
        if isinstance(item, YamlScalar):
            location = Location(source.name, item.line)
            if pin := parse_match_spec(item, location, matrix):
                pins.append(from_channels(pin, channels) if isinstance(channels, list) else pin)
            else:
                findings.append(unread_finding(f"`{redact(item)}` is not understood", location))
            continue
        for line in lines if isinstance(lines, list) else [item]:
            if isinstance(line, YamlScalar):
                reader.line(line.strip(), Location(source.name, line.line))
            elif isinstance(line, dict) and any(line.values()) and (pins or channels):
                key = next(iter(line))
                place = Location(source.name, getattr(key, "line", 1))
                findings.append(unread_finding(f"`{redact(str(key))}:` is not understood", place))
    packages, python = split_conda(pins, matrix)
    # conda runs pip last.
    steps = [
        InstallStep(fixed_pins(packages)),
        InstallStep(lambda context: requested_pins(reader.found, context)),
    ]
    return ParsedInput(
        source.name,
        CONDA_ENVIRONMENT,
        (lambda context: installed_after(steps, context))
        if packages or reader.found.requirements
        else None,
        TargetSpec(python=python),
        findings=(*findings, *listed_findings(reader.found, matrix, beside=packages)),
    )


def _groups(file: Pyproject) -> dict[str, list[Any]]:
    return {**file.dependency_groups, **file.project.optional_dependencies}


def _workspace_root(source: Source) -> Pyproject | None:
    """The file whose sources, indexes and overrides hold for this member of a uv workspace."""
    if os.path.basename(source.name) != PYPROJECT or not os.path.isfile(source.name):
        return None
    with suppress(InputError):  # a broken file in a folder above is not this input's fault
        project = Project.read(Folder(os.path.dirname(os.path.abspath(source.name)), []), source)
        return None if project.root is project else project.root.file
    return None


def _pythons(file: Pyproject) -> SpecifierSet | None:
    standard = parse_specifier(file.project.requires_python)
    with suppress(InputError):
        return poetry_pythons(file, PYPROJECT) & (standard or SpecifierSet())
    return standard


def _relevant(limits: list[RequirementLine], pins: list[Pin], context: InstallContext) -> list[Pin]:
    """The limits on what is installed. Every release of an engine needs torch, so a range does."""
    stated = applicable_pins(limits, context)
    newest = (at_newest(pin, context) for pin in pins if stated and not pin.version)
    needed = (each for each in dependencies_of(newest, context) if each.name == "torch")
    return relevant_constraints(
        stated, [*pins, *(Pin(each.name, None) for each in needed)], context
    )


def _applies(place: Place, context: InstallContext) -> bool:
    scope = place.extra or place.group
    in_scope = not scope or canonicalize_name(scope) in context.extras
    return in_scope and context.marker_holds(place.marker)


def _from_place(pin: Pin, place: Place, indexes: dict[str, str], context: InstallContext) -> Pin:
    wheel = parse_requirement(place.url or place.path or "")
    if not (wheel and wheel.url) and (place.git or place.path or place.url or place.workspace):
        url = place.url or place.path or "."
        if place.git:
            revision = place.rev or place.tag or place.branch
            url = f"git+{place.git.removeprefix('git+')}" + f"@{revision}" * bool(revision)
            url += f"#subdirectory={place.subdirectory}" * bool(place.subdirectory)
        pin = replace(pin, version=None, specifier=SpecifierSet(), variant=UNSTATED)
        return at_tag(with_origins(pin, Origin(url)), url, context.matrix)
    pin = replace(pin_of(wheel, pin.location), extras=pin.extras) if wheel else pin
    index = indexes.get(place.index or "")
    urls = (index,) if index else ()
    origin = Origin(wheel.url if wheel else None, extra_index_urls=urls, explicit=bool(index))
    pin = from_index(with_origins(pin, origin), place.url or index, context.matrix)
    return from_own_index(pin, index, context.matrix) if index else pin


def _locations(source: Source) -> dict[str, Location]:
    """Map each quoted string, and each key, to its first line."""
    found = source.find_all(r"""^[ \t]*+(\w[\w.-]*+)(?=[ \t]*+=)|"([^"\n]*+)"|'([^'\n]*+)'""")
    return {
        each[2] or each[3] or canonicalize_name(each[1] or ""): source.at(each.start())
        for each in reversed([*found])
    }
