"""Read a Compose file. Each service is an environment of its own."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.finding import Finding, Location
from stackpin._core.target import TargetSpec
from stackpin._core.text import listing, redact
from stackpin._core.yaml_text import YamlScalar
from stackpin._inputs.built_engines import Mounts, with_builders
from stackpin._inputs.docker.container import (
    SHM,
    as_list,
    as_mapping,
    dotenv,
    line_of,
    read_pulled,
    script_lines,
    started,
    with_unjudged,
    without_image,
    words_in,
)
from stackpin._inputs.docker.dockerfile import read_dockerfile
from stackpin._inputs.docker.options import BuildOptions, cpu_of
from stackpin._inputs.docker.recipe import Recipe, as_docker_finds
from stackpin._inputs.docker.repository import Repository
from stackpin._inputs.docker.stages import NoStageError
from stackpin._inputs.documents import invalid_file, load_yaml
from stackpin._inputs.parsed import (
    COMPOSE,
    NO_BUILD_FLAGS,
    BuildFlags,
    ParsedInput,
    ReadFile,
    unread_finding,
    unread_note,
)
from stackpin._inputs.scripts.image_files import project_top
from stackpin._inputs.shell import expand, split
from stackpin._inputs.text import Source, read_text
from stackpin._matrix.images import is_gpu_image, names_an_engine
from stackpin._matrix.store import Matrix

MAX_SERVICES = 200
MAX_FILES = 50

_MAX_EXTENDS = 20
_MAX_MERGED = 1000


def read_compose(
    document: Any, source: Source, read_file: ReadFile, matrix: Matrix, flags: BuildFlags
) -> Iterator[ParsedInput]:
    project = _Project()
    services = project.services(document, source)
    variables = dotenv(os.path.join(os.path.dirname(source.name), ".env")) | dict(os.environ)
    every = {
        n: _Service(d.keys, d.source, variables, read_file, matrix, flags)
        for n, d in services.items()
    }
    builders = {
        each.image: each for each in every.values() if each.keys.get("build") and each.image
    }
    read = []
    for name, service in every.items():
        location = Location(service.source.name, services[name].line)
        parsed = service.read(location, builders.get(service.image))
        parsed = replace(parsed, name=f"{source.name} ({redact(name)})", format=COMPOSE)
        read.append((parsed, service.mounts()))
    yield from _without_cpu_services(list(with_builders(read)), source, matrix)
    if project.findings:
        yield ParsedInput(source.name, COMPOSE, findings=tuple(project.findings))


def compose_recipes(source: Source, matrix: Matrix) -> Iterator[Recipe]:
    """How each service is built."""
    variables = dotenv(os.path.join(os.path.dirname(source.name), ".env"))
    for name, each in _Project().services(load_yaml(source), source).items():
        service = _Service(each.keys, each.source, variables, _reads_nothing, matrix)
        if each.keys.get("build") and "dockerfile_inline" not in as_mapping(each.keys["build"]):
            names = {"file": source.name, "name": f"the service {name}", "label": f"service:{name}"}
            yield replace(service.recipe(), **names)


def _reads_nothing(_text: str, name: str, _matrix: Matrix) -> ParsedInput:
    return ParsedInput(name, "")


def _without_cpu_services(
    services: list[ParsedInput], source: Source, matrix: Matrix
) -> list[ParsedInput]:
    """Where some services ask for a GPU, the others on plain images are meant for the CPU."""
    first = next((each for each in services if not each.service_without_gpu), None)
    left_out = [
        each.name
        for each in services
        if first and each.service_without_gpu and each.select
        if not (is_gpu_image(each.image, matrix) or names_an_engine(each.image, matrix))
    ]
    if not left_out:
        return services
    names = listing(name.removeprefix(source.name).strip(" ()") for name in left_out)
    note = unread_note(f"the services that ask for no GPU are not judged: {names}", None)
    return [
        replace(each, findings=(*each.findings, note)) if each is first else each
        for each in services
        if each.name not in left_out
    ]


class _Service(Struct):
    keys: dict[str, Any]
    source: Source
    variables: Mapping[str, str]
    read_file: ReadFile
    matrix: Matrix
    flags: BuildFlags = NO_BUILD_FLAGS

    @property
    def folder(self) -> str:
        return os.path.dirname(self.source.name)

    @property
    def image(self) -> str:
        return self._text(self.keys.get("image")).removesuffix(":latest")

    def read(self, location: Location, builder: "_Service | None") -> ParsedInput:
        """`builder` is the service that builds its image."""
        words = [*as_list(self.keys.get("entrypoint")), *as_list(self.keys.get("command"))]
        options = BuildOptions(
            entrypoint=self._argv("entrypoint"),
            command=self._argv("command"),
            environment=self._environment(),
            scripts=script_lines(words, self.source.name, self._text),
            mounts={path: to for path, to in self.mounts().items() if self._is_beside(path)},
            workdir=self._text(self.keys.get("working_dir")) or ".",
        )
        builder = self if self.keys.get("build") else builder
        read = builder._built if builder else self._pulled
        has_shm = self.keys.keys() & {"shm_size", "ipc"} or self._mounts_shm()
        parsed = started(read(options, location), options, location, small_shm=not has_shm)
        if parsed.select or self.asks_for_gpu():
            hook = self.keys.get("post_start")
            parsed = with_unjudged(parsed, self.mounts().values(), hook, location)
        built_for = as_list(as_mapping(builder and builder.keys["build"]).get("platforms"))
        platform = self.keys.get("platform") or (built_for[0] if len(built_for) == 1 else None)
        target = TargetSpec(cpu=cpu_of(self._text(platform))).over(parsed.target)
        return replace(
            parsed,
            target=target,
            service_without_gpu=not self.asks_for_gpu(),
            reserved_cards=self._reserved_cards(),
        )

    def mounts(self) -> Mounts:
        found = {}
        for volume in as_list(self.keys.get("volumes")):
            keys = as_mapping(volume)
            parts = [self._text(keys.get(key)) for key in ("source", "target")]
            source, target, *_ = parts if keys else (*self._text(volume).split(":"), "")
            if source and target:
                is_path = source.startswith(".")
                found[os.path.abspath(os.path.join(self.folder, source)) if is_path else source] = (
                    target
                )
        return found

    def _is_beside(self, path: str) -> bool:
        """Only the project's own files are read, not a volume or the rest of the host."""
        top = project_top(self.folder)
        return f"{path}{os.sep}".startswith(os.path.join(os.path.abspath(top), ""))

    def _mounts_shm(self) -> bool:
        listed = (*as_list(self.keys.get("volumes")), *as_list(self.keys.get("tmpfs")))
        places = (self._text(as_mapping(each).get("target", each)).split(":") for each in listed)
        return any(part.rstrip("/") == SHM for parts in places for part in parts[:2])

    def _pulled(self, options: BuildOptions, location: Location) -> ParsedInput:
        written = self.keys.get("image")
        image = self._text(written)
        place = Location(location.file, line_of(written, location.line))
        message = f"the service's image is not known: `{redact(image or 'extends')}`"
        fix = "Set its variables in .env, or name the image with --image."
        if not (written or "extends" in self.keys):
            message = "the service names no image, so this may be an override file"
            fix = "Pipe in `docker compose config`, or name the image with --image."
        parsed = read_pulled(image, place, options, self.read_file, self.matrix)
        return parsed or without_image(message, fix, location, options)

    def recipe(self) -> Recipe:
        build, context, path = self._build()
        return Recipe(
            self.source.name,
            "a service",
            path,
            context,
            tuple(filter(None, (self.image, *map(self._text, as_list(build.get("tags")))))),
            self._pairs(build.get("args")),
            self._text(build.get("target")) or None,
            self._pairs(build.get("additional_contexts")),
            asks_for_gpu=self.asks_for_gpu(),
        )

    def _build(self) -> tuple[dict[str, Any], str, str]:
        """The keys of its `build`, with the context and the Dockerfile's path."""
        build = as_mapping(self.keys["build"]) or {"context": self.keys["build"]}
        context = os.path.normpath(os.path.join(self.folder, self._text(build.get("context"))))
        name = self._text(build.get("dockerfile")) or "Dockerfile"
        return build, context, as_docker_finds(os.path.normpath(os.path.join(context, name)))

    def _built(self, options: BuildOptions, location: Location) -> ParsedInput:
        build, context, path = self._build()
        if isinstance(inline := build.get("dockerfile_inline"), YamlScalar):
            source = Source("\n" * inline.line + self._text(inline), self.source.name)
        elif os.path.isfile(path):
            source = Source(read_text(path), path)
        else:
            message = f"{redact(path, 300)} is not there, so the service is not judged"
            return ParsedInput("", "", findings=(unread_finding(message, location),))
        recipe = self.recipe()
        arguments = {**recipe.arguments, **self.flags.arguments}
        options = replace(options, context=context, arguments=arguments, target=recipe.target)
        if not self.flags.replaces_image:
            repository = Repository(source, self.matrix, compose_recipes, self.source)
            options = repository.options(recipe, options)
        try:
            return read_dockerfile(source, self.read_file, self.matrix, options)
        except NoStageError as error:  # the other services still start
            message = f"{error}, so the service is not judged"
            return ParsedInput("", "", findings=(unread_finding(message, location),))

    def asks_for_gpu(self) -> bool:
        asked = words_in([self.keys.get(key) for key in ("deploy", "devices", "runtime")])
        is_shown = self._environment().get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
        return "gpus" in self.keys or is_shown or bool(re.search("nvidia|gpu", asked))

    def _reserved_cards(self) -> int | None:
        """None if it takes all that the machine has."""
        reserved: object = self.keys
        for key in ("deploy", "resources", "reservations", "devices"):
            reserved = as_mapping(reserved).get(key)
        devices = [each for each in as_list(reserved) if re.search("nvidia|gpu", words_in(each))]
        counts = []
        for device in map(as_mapping, devices or as_list(self.keys.get("gpus"))):
            count = self._text(device.get("count"))
            ids = [
                one for i in as_list(device.get("device_ids")) for one in self._text(i).split(",")
            ]
            unknown = any("$" in one or one == "all" for one in ids)
            counts.append(
                int(count) if re.fullmatch("[0-9]{1,4}", count) else len(ids) * (not unknown)
            )
        return sum(counts) if counts and all(counts) else None

    def _environment(self) -> dict[str, str]:
        env: dict[str, str] = {}
        for file in as_list(self.keys.get("env_file")):
            env |= dotenv(os.path.join(self.folder, self._text(as_mapping(file).get("path", file))))
        return env | self._pairs(self.keys.get("environment"))

    def _text(self, value: object) -> str:
        """Fill in the variables of a scalar. `$$` is a dollar sign."""
        parts = value.split("$$") if isinstance(value, str) else []
        return "$".join(expand(part.replace("\\", "\\\\"), self.variables) for part in parts)

    def _argv(self, key: str) -> list[str] | None:
        value = self.keys.get(key)
        if isinstance(value, list):
            return [self._text(word) for word in value]
        return None if value is None else split(self._text(value), {})

    def _pairs(self, value: object) -> dict[str, str]:
        """Read a mapping, or a list of NAME=value. A name alone takes its value from `.env`."""
        written, found = _as_pairs(value), self.variables.get
        pairs = {
            self._text(n): found(n) if v is None else self._text(v) for n, v in written.items()
        }
        return {name: text for name, text in pairs.items() if text is not None}


class _Definition(NamedTuple):
    keys: dict[str, Any]
    source: Source  # the file that its paths and lines belong to
    line: int


class _Project:
    """Collects the services of a file, and of the files that it includes and extends."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._files: dict[str, tuple[Any, Source]] = {}
        self._included: set[str] = set()

    def services(self, document: Any, source: Source) -> dict[str, _Definition]:
        self._included.add(os.path.normpath(source.name))
        found: dict[str, _Definition] = {}
        for item in as_list(as_mapping(document).get("include")):
            first, *overrides = as_list(as_mapping(item).get("path", item)) or [None]
            if (file := self._open(first, source)) and file[1].name not in self._included:
                found |= self.services(*file)
            for path in overrides:
                self._not_merged(str(path), source)
        for name in as_mapping(as_mapping(document).get("services")):
            keys, home = self._extended(name, document, source)
            line = getattr(name, "line", 1) if home is source else 1
            found[name] = _Definition(keys, home, line)
        if len(found) > MAX_SERVICES:
            raise invalid_file(source, "Compose", f"it has more than {MAX_SERVICES} services")
        override = re.sub(r"(?<=compose)(?=\.ya?ml$)", ".override", source.name)
        if override != source.name and os.path.isfile(override):
            self._not_merged(override, source)
        return found

    def _extended(self, name: str, document: Any, source: Source) -> tuple[dict[str, Any], Source]:
        """Return a service with what it inherits, and the file that gives its image."""
        merged: dict[str, Any] = {}
        home = source
        for _ in range(_MAX_EXTENDS):
            keys = as_mapping(as_mapping(as_mapping(document).get("services")).get(name))
            home = home if merged.keys() & {"image", "build"} else source
            merged = _merged(keys, merged)
            base = as_mapping(keys.get("extends")) or {"service": keys.get("extends")}
            file = self._open(base["file"], source) if "file" in base else (document, source)
            if not (file and isinstance(base.get("service"), str)):
                break
            name, (document, source) = base["service"], file
        return merged, home

    def _open(self, written: object, source: Source) -> tuple[Any, Source] | None:
        path = os.path.normpath(os.path.join(os.path.dirname(source.name), str(written)[:4096]))
        if path not in self._files and os.path.isfile(path):
            if len(self._files) >= MAX_FILES:
                raise invalid_file(source, "Compose", f"it refers to more than {MAX_FILES} files")
            file = Source(read_text(path), path)
            self._files[path] = load_yaml(file), file
        if path not in self._files:
            message = f"{redact(path, 300)} is not there, so its services are not judged"
            self.findings.append(
                unread_finding(message, Location(source.name, getattr(written, "line", 1)))
            )
        return self._files.get(path)

    def _not_merged(self, path: str, source: Source) -> None:
        message = f"what {redact(path, 300)} overrides is not judged"
        fix = "Check the merged file: docker compose config | stackpin check -"
        self.findings.append(unread_finding(message, Location(source.name, 1), fix))


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """As `extends` does it: variables, mounts and the keys of a build add up."""
    found = base | own
    for key in base.keys() & own.keys():
        old, new = base[key], own[key]
        if key in ("environment", "args"):
            found[key] = _as_pairs(old) | _as_pairs(new)
        elif key in ("volumes", "env_file"):
            found[key] = [*as_list(old), *as_list(new)][-_MAX_MERGED:]
        elif key == "build":
            found[key] = _merged(*(as_mapping(each) or {"context": each} for each in (old, new)))
    return found


def _as_pairs(value: object) -> dict[str, Any]:
    parts = (str(item).partition("=") for item in value) if isinstance(value, list) else ()
    return {name: text if equals else None for name, equals, text in parts} or as_mapping(value)
