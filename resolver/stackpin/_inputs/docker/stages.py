"""Apply a Dockerfile's instructions in order, stage by stage."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.target import DOCKER_CPUS
from stackpin._core.text import listing, printable, redact
from stackpin._inputs.branches import Choices
from stackpin._inputs.docker.options import Base, BuildOptions, cpu_of
from stackpin._inputs.docker.syntax import Instruction, exec_form, instructions
from stackpin._inputs.docker.system import (
    added_toolkit,
    may_add_compiler,
    sole_toolkit,
    system_step,
)
from stackpin._inputs.parsed import ParsedInput, ReadFile, unread_finding, unread_note
from stackpin._inputs.scripts import gpu_programs
from stackpin._inputs.scripts.environments import named_by
from stackpin._inputs.scripts.follow import Script
from stackpin._inputs.scripts.image_files import BuildFiles, Written, repository_top
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.leftovers import listed_in
from stackpin._inputs.scripts.patches import source_edits
from stackpin._inputs.scripts.unfollowed import (
    edit_findings,
    is_packed_environment,
    runs_pip,
)
from stackpin._inputs.shell import expand, expand_lines, split
from stackpin._inputs.text import Source
from stackpin._matrix.images import describe_image, is_gpu_image, known_image
from stackpin._matrix.store import Matrix

MAX_STAGES = 200
MAX_INSTRUCTIONS = 5000
MAX_BASES = 10

_MAX_BUILDERS = 20
_IGNORED_INSTRUCTIONS = frozenset(
    {"EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "USER", "VOLUME"}
)
_ENVIRONMENT_PATH = re.compile(
    r"(?<!\.)env\b|-packages|app-root/?$|conda|mamba|\.local\b|^/(?:usr(?:/local)?(?:/lib)?|opt)?/?$"
)
_IMAGES_OWN_PATH = re.compile(
    r"^/(?:opt/conda|usr/local)(?:/lib(?:/python[^/]*(?:/\w+-packages)?)?)?/?$"
)
_ONLY_A_VARIABLE = r"""(?:eval |(?:ba)?sh -c )?"?\$\{?(\w+)\}?"?"""
_PLATFORM_ARGUMENTS = (
    "TARGETARCH",
    "TARGETPLATFORM",
    "BUILDARCH",
    "BUILDPLATFORM",
    "TARGETVARIANT",
)


class NoStageError(InputError):
    """A Dockerfile is empty."""


class Stage(Struct):
    image: str | None
    location: Location
    script: Script
    cpu: str | None = None
    toolkit: str | None = None
    is_changed: bool = False  # some step has added to its image
    compiler: bool = False  # some step may have installed one
    system: frozenset[str | None] = frozenset()  # the `system_step` of each step
    env: dict[str, str] = {}
    image_needs: tuple[str, ...] = ()  # the ARGs in its FROM that have no value
    entrypoint: Sequence[str] | None = None  # None: that of the base image
    command: Sequence[str] = ()
    started: Location | None = None  # the last CMD or ENTRYPOINT
    builders: tuple[ParsedInput, ...] = ()  # the stages whose engines it may hold
    copied_from: tuple[tuple[str, Location], ...] = ()  # those that gave it folders of other kinds

    @property
    def start_location(self) -> Location:
        return self.started or self.location

    def built_engines(self) -> tuple[ParsedInput, ...]:
        """The stages that built the engines in it, as they stand now."""
        if not self.script.engine_folders:
            return self.builders
        installs = self.script.installs.copy()
        select = installs.select if installs.steps else None
        own = ParsedInput("", "", select, image=self.image, image_location=self.location)
        return (*self.builders, own)[-_MAX_BUILDERS:]

    def leave_build(self) -> None:
        """An image keeps its ENV and its SHELL, but no ARG, and no server that a step started."""
        script = self.script
        script.variables = {
            n: v for n, v in script.variables.items() if n in self.env or not n.isidentifier()
        }
        script.empty, script.servers = script.empty.intersection(self.env), ()

    def child(self) -> "Stage":
        """It inherits the stage's ARGs too."""
        installs, variables = self.script.installs.copy(), {**self.script.variables}
        script = replace(self.script, installs=installs, variables=variables, engine_folders=())
        return replace(self, script=script, env={**self.env}, builders=self.built_engines())


class Build:
    """Applies the instructions in order, stage by stage."""

    def __init__(
        self,
        source: Source,
        read_file: ReadFile,
        matrix: Matrix,
        options: BuildOptions,
        choices: Choices,
        user: "Build | None" = None,
    ) -> None:
        """`user` is the build that starts from this one's image."""
        self.user = user
        self.bases: list[Base] = user.bases if user else []  # those that were read
        self.tried: list[str] = user.tried if user else []
        self.names: set[str] = set()  # of all its ARGs
        self.unset: dict[str, str] = {}  # a variable -> the ARG without a value that it stands for
        self.source, self.options, self.choices = source, options, choices
        self.read_file, self.matrix = read_file, matrix
        self.arguments: dict[str, str] = {}  # those before the first FROM
        self.declared: dict[str, str] = {}  # the same names; Docker expands an unset one to ""
        self.stages: dict[str, Stage] = {}  # by number and by name
        self.used: set[int] = set()  # the ids of the stages that a later one reads
        self.count = 0

    def last_stage(self) -> Stage:
        stage = None
        for count, each in enumerate(instructions(self.source, self.options.first_line)):
            if count >= MAX_INSTRUCTIONS or self.count > MAX_STAGES:
                limits = f"{MAX_INSTRUCTIONS} instructions or {MAX_STAGES} stages"
                raise InputError(f"{printable(self.source.name)} has more than {limits}")
            if each.keyword == "FROM":
                stage = self._from(each)
            elif stage is None and each.keyword == "ARG":
                self._set_platform(each)
                self._argument(each, self.arguments)
                self.declared |= dict.fromkeys(split(each.joined, {}), "")
            else:
                stage = stage or self._new_stage(None, each)
                self._apply(each, stage)
        if target := self.options.target:
            stage = self.stages.get(target.lower())
        if stage is None:
            error = InputError if target else NoStageError
            raise error(f"{printable(self.source.name)} has no stage {redact(target or '')}")
        return stage

    def other_stages(self, last: Stage) -> Iterator[Finding]:
        """Those that `--target` can choose, if they hold other GPU packages."""
        names = [
            redact(name)
            for name, stage in self.stages.items()
            if not (self.options.target or name.isdigit() or stage is last)
            and id(stage) not in self.used
            and (
                (stage.image != last.image and is_gpu_image(stage.image, self.matrix))
                or stage.script.installs.has_more_than(last.script.installs)
            )
        ]
        if names:
            fix = "To judge another, check a Compose service that has it as its `target`."
            yield unread_note(f"only the last stage is judged, not {listing(names)}", None, fix)

    def _new_stage(self, image: str | None, each: Instruction) -> Stage:
        context = self.options.context
        contexts = _likely_contexts(self.source.name) if context is None else (context,)
        files = BuildFiles(self.source.name, contexts)
        base = known_image(self.matrix, image)
        installs = Installs(
            files, self.read_file, self.matrix, image_python=base.python if base else None
        )
        script = Script(installs, self.choices)
        return Stage(image, Location(self.source.name, each.line), script)

    def read_stages(self, last: Stage) -> Iterator[Finding]:
        """What is copied from a stage may hold its packages, in a place that is not known."""
        own = last.script.installs
        for name, location in dict(last.copied_from).items():
            built = self.stages[name.lower()].script.installs
            if built.names_a_framework() and not own.names_a_framework():
                message = (
                    f"the stage {redact(name)} has GPU packages, which are not seen to be copied"
                )
                yield unread_note(message, location)

    def _set_platform(self, each: Instruction) -> None:
        for name in variables_in(each.joined):
            if name in _PLATFORM_ARGUMENTS and name not in self.arguments:
                self.arguments[name] = self._platform(name, None)

    def _from(self, each: Instruction) -> Stage:
        self._set_platform(each)
        image, *rest = split(each.joined, self.declared | self.arguments) or [""]
        parent = None if image.isdigit() else self.stages.get(image.lower())
        self.used.add(id(parent))
        stage = parent.child() if parent else self._first_stage(image, each)
        platform = dict(each.flags).get("platform", "")
        if not any(name in platform for name in _PLATFORM_ARGUMENTS):
            stage.cpu = cpu_of(expand(platform, self.arguments)) or stage.cpu
        self.stages |= dict.fromkeys([str(self.count), *map(str.lower, rest[1:2])], stage)
        self.count += 1
        return stage

    def _first_stage(self, image: str, each: Instruction) -> Stage:
        """One that starts from an image, which another Dockerfile of the repository may make."""
        image = self.options.images.get(image, image)
        stage = self._new_stage(None if image == "scratch" else image, each)
        unset = self.declared.keys() - self.arguments.keys()
        stage.image_needs = tuple(n for n in variables_in(each.joined) if n in unset)
        find = self.options.find_base
        base = find(image) if find and stage.image else None
        if base is None or len(self.tried) >= MAX_BASES or self._is_reading(base):
            return stage
        self.tried.append(image)
        with suppress(InputError):  # it is not the file that was asked about
            build = Build(
                base.source, self.read_file, self.matrix, base.options, self.choices, self
            )
            made = build.last_stage().child()
            script = made.script
            script.installs.files = script.files.continued_by(stage.script.files)
            made.leave_build()
            self.bases.append(base)
            return replace(made, image_needs=())
        return stage

    def _is_reading(self, base: Base) -> bool:
        is_same = os.path.realpath(self.source.name) == os.path.realpath(base.source.name)
        is_same &= self.options.target == base.options.target or not self.user
        return is_same or bool(self.user and self.user._is_reading(base))

    def _argument(self, each: Instruction, variables: dict[str, str]) -> None:
        for word in split(each.joined, variables):
            name, equals, default = word.partition("=")
            value = self.options.arguments.get(
                name, default if equals else self.arguments.get(name)
            )
            self.names.add(name)
            if value is not None:
                variables[name] = value

    def _without_default(self, name: str, stage: Stage) -> None:
        """Docker itself sets the platform's ARGs. Any other is empty, unless the image sets it."""
        if name in _PLATFORM_ARGUMENTS:
            stage.script.variables[name] = self._platform(name, stage.cpu)
        else:
            stage.script.empty |= {name}
            self.unset[name] = name

    def _platform(self, name: str, fixed: str | None) -> str:
        if name.endswith("VARIANT"):
            return ""
        words = (word for word, cpu in DOCKER_CPUS.items() if cpu == fixed)
        word = next(words, None) or self.choices.machine(as_docker=True)
        return word if name.endswith("ARCH") else f"linux/{word}"

    def _apply(self, each: Instruction, stage: Stage) -> None:
        script, location = stage.script, Location(self.source.name, each.line)
        if each.keyword in ("RUN", "COPY", "ADD"):
            self._add_to_system(each, stage)
        if each.keyword == "ARG":
            self._argument(each, script.variables)
            for name in split(each.joined, {}):
                if name not in script.variables and "=" not in name:
                    self._without_default(name, stage)
            script.variables |= stage.env  # ENV wins over ARG
        elif each.keyword == "ENV":
            self._environment(each, stage)
        elif each.keyword == "WORKDIR":
            script.files.workdir = script.files.path(" ".join(split(each.joined, script.variables)))
        elif each.keyword in ("COPY", "ADD"):
            self._copy(each, stage)
        elif each.keyword == "RUN":
            self._run(each, script)
        elif each.keyword == "SHELL":
            words = [expand(word, script.variables) for word in exec_form(each) or ["sh"]]
            script.activate(named_by([(word, location) for word in words], script.files))
        elif each.keyword in ("CMD", "ENTRYPOINT"):
            if (argv := exec_form(each)) is None:
                argv = ["sh", "-c", each.joined]
            setattr(stage, "command" if each.keyword == "CMD" else "entrypoint", argv)
            stage.started = location
        elif each.keyword not in _IGNORED_INSTRUCTIONS:
            message = f"`{redact(each.keyword.lower())}` is not an instruction, so it is not judged"
            fix = "Check for a missing backslash at the end of the line before."
            script.installs.findings.append(unread_finding(message, location, fix))

    def _add_to_system(self, each: Instruction, stage: Stage) -> None:
        """Note what it adds beside packages: a toolkit, a compiler, or another stage's engines."""
        script = stage.script
        stage.toolkit = added_toolkit(each, script.variables, self.matrix) or stage.toolkit
        script.installs.toolkit = sole_toolkit(stage.image, stage.toolkit, self.matrix)
        stage.is_changed = True
        stage.compiler |= may_add_compiler(each, self.matrix)
        stage.system |= {system_step(each, self.matrix)}
        for name in _stages_read(each, script.variables):
            self.used.add(id(self.stages.get(name)))
            handed = self.stages[name].built_engines() if name in self.stages else ()
            stage.builders = (*stage.builders, *handed)[-_MAX_BUILDERS:]

    def _environment(self, each: Instruction, stage: Stage) -> None:
        script, location = stage.script, Location(self.source.name, each.line)
        name, *rest = words = split(each.joined, script.variables) or [""]
        pairs = [word.partition("=")[::2] for word in words]
        stage.env |= dict(pairs) if "=" in name else {name: " ".join(rest)}
        script.variables |= stage.env
        script.installs.notice(words, location)
        for name, value in stage.env.items():  # `ENV X=$Y` passes on that Y has no default
            if value.strip("${}") in script.empty and value.startswith("$"):
                script.empty |= {name}
                del script.variables[name]
                if argument := self.unset.get(value.strip("${}")):
                    self.unset[name] = argument

    def _copy(self, each: Instruction, stage: Stage) -> None:
        script = stage.script
        *sources, destination = exec_form(each) or split(each.joined, script.variables) or [""]
        for heredoc in each.heredocs:
            path = destination + heredoc.name if destination.endswith("/") else destination
            text = expand_lines(heredoc.text, script.variables) if heredoc.expands else heredoc.text
            script.files.written[script.files.path(path)] = Written(
                "\n" * (heredoc.line - 1) + text
            )
        origin = dict(each.flags).get("from")
        for source in sources if origin is None and not each.heredocs else ():
            if "://" not in source:
                script.files.copy(source, destination)
            elif re.search(r"\.git(?:#|$)", source):
                script.files.fetched[script.files.path(destination)] = "git+" + source.replace(
                    "#", "@"
                )
            else:
                name = posixpath.basename(source) * destination.endswith(("/", "."))
                script.files.fetched[script.files.path(posixpath.join(destination, name))] = source
        origin = origin and expand(origin, self.arguments | script.variables)
        other = self.stages.get((origin or "").lower())
        for source in sources:
            if other:
                script.installs.copy_from(
                    other.script.installs, f"/{source.lstrip('/')}", destination
                )
        location, words = Location(self.source.name, each.line), [each.keyword, *sources]
        if origin is not None:
            self._copy_environment(origin, sources, stage, location)
        else:
            edits = edit_findings([*words, destination], script.files, location, self.matrix)
            script.installs.findings += edits
            script.installs.findings += gpu_programs.downloaded(sources, location, self.matrix)
            script.installs.edits += source_edits([*words, destination], script.files)
            paths = (posixpath.join(destination, posixpath.basename(name)) for name in sources)
            lists = (listed_in(path, script.files, location, self.matrix) for path in paths)
            script.installs.copied_list = next(filter(None, lists), script.installs.copied_list)
            if each.keyword == "ADD" and any(map(is_packed_environment, sources)):
                script.installs.not_followed(" ".join(words), location)

    def _copy_environment(
        self, origin: str, sources: list[str], stage: Stage, location: Location
    ) -> None:
        script, own_image = stage.script, stage.image
        other = self.stages.get(origin.lower())
        usual = any(map(_ENVIRONMENT_PATH.search, sources))
        built = other.script.installs if other and other.script is not script else None
        if built and (usual or any(map(built.holds_environment, sources))):
            script.installs.include(built, sources)
            if built.names_a_framework() and (python := built.stack_python or built.image_python):
                what = f"what the stage {redact(origin)} installs"
                script.installs.needs_python(SpecifierSet(f"=={python}.*"), what, location)
        elif built and not all(posixpath.splitext(each)[1] for each in sources):
            stage.copied_from += ((origin, location),)
        image = other.image if other else origin
        # A builder that installs nothing passes on the packages of its image. One without a
        # slash in its name, such as python, has none.
        base = describe_image(self.matrix, image) if image and image != own_image else None
        is_filled = base and base.contents and any(map(_IMAGES_OWN_PATH.search, sources))
        if is_filled or (usual and "/" in (image or "") and not (built and built.steps)):
            script.installs.not_followed(f"COPY --from={image}", location)
        elif image and image != own_image and not (built and built.steps and usual):
            is_changed = bool(other and other.is_changed)
            found = gpu_programs.copied(image, sources, is_changed, location, self.matrix)
            script.installs.findings += found
        if built and other and other.toolkit and not (built.steps or built.compilations):
            script.installs.findings += gpu_programs.compiled(sources, location)
        script.installs.findings += gpu_programs.among(built.findings) if built else ()

    def _run(self, each: Instruction, script: Script) -> None:
        for name, value in each.flags:
            mount = dict(
                part.partition("=")[::2] for part in expand(value, script.variables).split(",")
            )
            if name != "mount" or mount.get("type", "bind") != "bind":
                continue
            target = mount.get("target") or mount.get("dst") or mount.get("destination") or "."
            source = mount.get("source") or mount.get("src") or "."
            if "from" not in mount:
                script.files.copy(source, target)
            elif other := self.stages.get(mount["from"].lower()):
                script.installs.copy_from(other.script.installs, f"/{source.lstrip('/')}", target)
        if argv := exec_form(each):
            quoted = " ".join("'" + word.replace("'", "'\\''") + "'" for word in argv)
            self._shell(script, quoted, each.line)
            return
        # A heredoc alone is the script. Any other belongs to a command, as in a shell.
        if each.heredocs and len(each.joined.split()) == 1:
            if not re.match(r"#!.*python", each.heredocs[0].text):
                self._shell(script, each.heredocs[0].text, each.heredocs[0].line)
            elif runs_pip(each.heredocs[0].text):
                script.installs.not_followed(each.joined, Location(self.source.name, each.line))
            return
        alone = re.fullmatch(_ONLY_A_VARIABLE, each.joined)
        if alone and alone[1] not in script.variables:
            script.installs.not_followed(each.joined, Location(self.source.name, each.line))
            return
        bodies = (f"\n{heredoc.text}\n{heredoc.name}" for heredoc in each.heredocs)
        self._shell(script, each.text + "".join(bodies), each.line)

    def _shell(self, script: Script, text: str, line: int) -> None:
        part = Source(text, self.source.name)
        script.run(text, lambda offset: Location(part.name, line + part.at(offset).line - 1))


def variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\$\{?(\w+)", text)))


def _likely_contexts(name: str) -> tuple[str, ...]:
    """A Dockerfile is often kept below its context, which may be the top of its repository."""
    folder = os.path.dirname(name)
    levels = range((repository_top(folder) or 1) + 1)
    return (*(os.path.join(folder, *[os.pardir] * up) for up in levels), "")


def _stages_read(each: Instruction, variables: Mapping[str, str]) -> list[str]:
    """Those that `COPY --from` or `RUN --mount` names."""
    flags = ",".join(f"{name}={expand(value, variables)}" for name, value in each.flags)
    return re.findall(r"\bfrom=([^,]+)", flags.lower())
