"""Read Kubernetes manifests. Each container that may use a GPU is an environment of its own.

No kind of workload is named here: a container is whatever has an image or asks for a GPU.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.text import printable, redact
from stackpin._core.yaml_text import InvalidYaml, parse_documents
from stackpin._inputs.docker.container import (
    SHM,
    as_list,
    as_mapping,
    image_named,
    line_of,
    read_pulled,
    script_lines,
    started,
    with_unjudged,
    without_image,
    words_in,
)
from stackpin._inputs.docker.nodes import (
    Devices,
    devices,
    has_gpu_runtime,
    needs_gpu_node,
    node_target,
)
from stackpin._inputs.docker.options import BuildOptions
from stackpin._inputs.parsed import KUBERNETES, ParsedInput, ReadFile, unread_finding
from stackpin._inputs.shell import within_limit
from stackpin._inputs.start_command import start_command
from stackpin._inputs.text import Source, read_text
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import describe_image, is_gpu_image, names_an_engine, parse_reference
from stackpin._matrix.store import Matrix

MAX_CONTAINERS = 200

_HELM = re.compile(
    r'^[^#\n]*?\{\{[^}\n]{0,200}?(?:\.Values|\.Release|\.Chart|include ")',
    re.MULTILINE,
)
_HOLDS_TEXT = ("ConfigMap", "Secret", "CustomResourceDefinition")
_NO_CONTAINERS = ("metadata", "status", "volumes", "env", "affinity")
_INHERITED = (
    "nodeSelector",
    "affinity",
    "volumes",
    "resources",
    "hostIPC",
    "enableServiceLinks",
    "runtimeClassName",
)
_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]++)\)")
_OWN_FOLDER = r" (?:-t|--(?:target|prefix|user))\b|venv"
_RUNTIME_PACKAGES = re.compile(r"""^[ \t]*+["']?(?:pip|uv|conda)["']?:""", re.MULTILINE)


class _Container(NamedTuple):
    keys: dict[str, Any]
    pod: dict[str, Any]  # what it inherits from the levels above it
    devices: Devices
    is_helper: bool = False  # it prepares for, or runs beside, the one with the GPU

    @property
    def image(self) -> tuple[str, int] | None:
        return image_named(self.keys.get("image"))

    @property
    def has_shm(self) -> bool:
        mounts = map(as_mapping, as_list(self.keys.get("volumeMounts")))
        is_mounted = any(str(each.get("mountPath")).rstrip("/") == SHM for each in mounts)
        return is_mounted or str(self.pod.get("hostIPC")).lower() == "true"

    @property
    def runs_ray(self) -> bool:
        command = [self.keys.get(key) for key in ("name", "command", "args")]
        return bool(re.search(r"\bray\b", words_in(command)))


def read_manifests(source: Source, read_file: ReadFile, matrix: Matrix) -> list[ParsedInput]:
    objects = list(_objects(_documents(source)))
    manifests = _Manifests(objects, source.name, read_file, matrix)
    workloads = [
        (each, list(manifests.containers(each, {})))
        for each in objects
        if each.get("kind") not in _HOLDS_TEXT and not manifests.is_used_runtime(each)
    ]
    some_ask = any(one.devices.gpu for _, containers in workloads for one in containers)
    found: list[ParsedInput] = []
    for workload, containers in workloads:
        judged = [one for one in containers if manifests.may_use_gpu(workload, one, some_ask)]
        judged = judged or [one for one in containers if manifests.is_beside_gpu(one, some_ask)]
        if len(found) + len(judged) > MAX_CONTAINERS:
            limit = f"{MAX_CONTAINERS} GPU containers"
            raise InputError(f"{printable(source.name)} has more than {limit}")
        unread = (
            *_runtime_installs(workload, source.name),
            *_initial_installs(containers, source.name),
        )
        for one in judged:
            parsed = manifests.read(workload, one)
            spans = _spans_machines(workload, judged, one)
            found.append(replace(parsed, spans_machines=spans, findings=parsed.findings + unread))
            unread = ()
    # Among other files, one with only a Service is passed over like a sidecar.
    return found or [ParsedInput(source.name, KUBERNETES, service_without_gpu=True)]


def _documents(source: Source) -> list[Any]:
    """A template may be valid YAML, and a rendered ConfigMap may hold a template as text."""
    start = 0
    for part in re.split(r"(?m)^(?=---)", source.text):
        is_text = re.search(rf"(?m)^kind: *[\"']?(?:{'|'.join(_HOLDS_TEXT)})\b", part)
        has_containers = not is_text and re.search(r"(?m)^[ -]*+(?:image|containers):", part)
        if has_containers and (found := _HELM.search(part)):
            raise _unrendered(source, start + found.start())
        start += len(part)
    try:
        return list(parse_documents(source.text, source.name))
    except InvalidYaml as error:
        if found := source.search(r"^[ \t]*+\{\{|:[ \t]++\{\{"):
            raise _unrendered(source, found.start()) from error
        raise


def _unrendered(source: Source, offset: int) -> InputError:
    return InputError(
        f"{printable(source.name)}:{source.at(offset).line}: this is a template, whose values are "
        "not filled in. Render it first: helm template CHART | stackpin check -"
    )


def _objects(documents: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for document in map(as_mapping, documents):
        if isinstance(members := document.get("items", document.get("objects")), list):
            yield from _objects(members)
        elif document:
            yield document


def _name(manifest: dict[str, Any]) -> str:
    metadata = as_mapping(manifest.get("metadata"))
    return str(metadata.get("name") or metadata.get("generateName") or "")


def _spans_machines(workload: dict[str, Any], judged: list[_Container], one: _Container) -> bool:
    """Whether it may be one of a group of pods that serve one model together."""
    groups = (as_mapping(each) for each in as_mapping(workload.get("spec")).values())
    has_workers = any(group.get("size", "1") != "1" or "workerSpec" in group for group in groups)
    other_pods = any(other.pod is not one.pod for other in judged)
    return has_workers or other_pods or one.runs_ray


def _runtime_installs(workload: dict[str, Any], file: str) -> Iterator[Finding]:
    """Ray takes its runtime environment as YAML inside a string."""
    for key, value in as_mapping(workload.get("spec")).items():
        if isinstance(value, str) and _RUNTIME_PACKAGES.search(value):
            message = f"the packages that `{redact(key)}` installs are not judged"
            fix = "Check them as a requirements file, with --image."
            yield unread_finding(message, Location(file, line_of(key)), fix)


def _initial_installs(containers: list[_Container], file: str) -> Iterator[Finding]:
    """An init container can hand packages to the others only through a folder of their own."""
    for keys in (one.keys for one in containers if one.is_helper and not one.devices.gpu):
        text = words_in([keys.get("command"), keys.get("args")])
        if re.search(r"\bpip[0-9.]*+ install\b", text) and re.search(_OWN_FOLDER, text):
            message = f"what the container {redact(str(keys.get('name')))} installs is not judged"
            yield unread_finding(message, Location(file, line_of(keys.get("name"))))


def _filled(text: str, variables: dict[str, str]) -> str:
    """Fill in `$(NAME)`. One that is not set stays as written, and `$$` is a dollar sign."""
    size = 0

    def value(found: re.Match[str]) -> str:
        nonlocal size
        result = variables.get(found[1], found[0]) if found[1] else "$"
        size = within_limit(size + len(result) - len(found[0]))
        return result

    return _REFERENCE.sub(value, text)


class _Manifests:
    """The objects of one file, which may refer to each other by name."""

    def __init__(
        self, objects: list[dict[str, Any]], file: str, read_file: ReadFile, matrix: Matrix
    ) -> None:
        self.file, self.read_file, self.matrix = file, read_file, matrix
        self._maps: dict[str, list[dict[str, Any]]] = {}
        self._runtimes: dict[str, dict[str, Any]] = {}
        for each in objects:
            if each.get("kind") == "ConfigMap":
                self._maps.setdefault(_name(each), []).append(each)
            elif str(each.get("kind")).endswith("ServingRuntime"):
                self._runtimes[_name(each)] = each
        self._services = [
            _name(each)
            for each in objects
            if (each.get("apiVersion"), each.get("kind")) == ("v1", "Service")
            and as_mapping(each.get("spec")).get("clusterIP") != "None"
        ]
        self._used = {
            str(as_mapping(as_mapping(part).get("model")).get("runtime"))
            for each in objects
            for part in as_mapping(each.get("spec")).values()
        }

    def is_used_runtime(self, manifest: dict[str, Any]) -> bool:
        """Whether it is a KServe runtime that is judged with the service that names it."""
        return self._runtimes.get(name := _name(manifest)) is manifest and name in self._used

    def containers(self, node: object, pod: dict[str, Any]) -> Iterator[_Container]:
        if isinstance(node, list):
            for item in node:
                yield from self.containers(item, pod)
        elif isinstance(node, dict):
            yield from self._within(*self._with_runtime(node, pod))

    def _within(self, keys: dict[str, Any], pod: dict[str, Any]) -> Iterator[_Container]:
        own = {key: keys[key] for key in _INHERITED if keys.get(key)}
        asked = devices((pod | own).get("resources"), self.matrix)
        has_image = bool(image_named(keys.get("image")))
        if has_image:
            own.pop("resources", None)
        pod = pod | own if own or "containers" in keys else pod
        inner: list[_Container] = []
        for key, value in keys.items():
            for one in () if key in _NO_CONTAINERS else self.containers(value, pod):
                inner.append(one._replace(is_helper=True) if key == "initContainers" else one)
        if "containers" in keys and any(one.devices.gpu and not one.is_helper for one in inner):
            inner = [one._replace(is_helper=True) for one in inner]
        if has_image or ("resources" in own and asked.gpu and not inner):
            yield _Container(keys, pod, asked)
        yield from inner

    def _with_runtime(
        self, keys: dict[str, Any], pod: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """KServe adds a model's arguments and variables to those of its runtime's container."""
        name = keys.get("runtime")
        spec = as_mapping(self._runtimes.get(name, {}).get("spec")) if isinstance(name, str) else {}
        if not as_list(spec.get("containers")) or "modelFormat" not in keys:
            return keys, pod
        base = as_mapping(as_list(spec["containers"])[0])
        added = {key: as_list(base.get(key)) + as_list(keys.get(key)) for key in ("args", "env")}
        inherited = {key: spec[key] for key in _INHERITED if spec.get(key)}
        return base | keys | added | {"runtime": None}, inherited | pod

    def may_use_gpu(self, workload: dict[str, Any], container: _Container, some_ask: bool) -> bool:
        """Some clusters hand out GPUs unasked, so an engine's image counts without a request."""
        if container.devices.gpu:
            return True
        if container.is_helper or container.devices.other_vendor or not container.image:
            return False
        image, matrix = container.image[0], self.matrix
        if not some_ask:
            return is_gpu_image(image, matrix) or names_an_engine(image, matrix)
        if not is_gpu_image(image, matrix):
            return False
        # A router or a cache may run in the engine's image. Ray's head must match its workers.
        args = self._options(workload, container).launch.args
        return not args or container.runs_ray or bool(start_command(args, image, matrix))

    def is_beside_gpu(self, container: _Container, some_ask: bool) -> bool:
        """Whether its pod may give a GPU to an image of which nothing is known."""
        pod, matrix = container.pod, self.matrix
        if container.is_helper or container.devices.other_vendor or not container.image:
            return False
        if is_gpu_image(container.image[0], matrix):  # `may_use_gpu` has ruled it out
            return False
        reference = parse_reference(container.image[0])
        if reference and reference.repository.endswith(tuple(tag_words(matrix).monitors)):
            return False
        command = words_in([container.keys.get(key) for key in ("command", "args")])
        if describe_image(matrix, container.image[0]) and "install" not in command:
            return False
        by_label = not some_ask and needs_gpu_node(pod, self.file, matrix)
        return by_label or has_gpu_runtime(pod, matrix)

    def read(self, workload: dict[str, Any], container: _Container) -> ParsedInput:
        keys = container.keys
        options = self._options(workload, container)
        image, line = container.image or ("", line_of(next(iter(keys))))
        place = Location(self.file, line)
        message = "the container's image is set outside this file"
        message += f": `{redact(image)}`" if image else ""
        parsed = read_pulled(image, place, options, self.read_file, self.matrix)
        parsed = parsed or without_image(message, "Name the image with --image.", place, options)
        start = next((line_of(key) for key in keys if key in ("command", "args")), line)
        # An operator may mount it for its own kinds of workload.
        is_plain = workload.get("apiVersion") in ("v1", "apps/v1", "batch/v1")
        small_shm = is_plain and not container.has_shm
        parsed = started(parsed, options, Location(self.file, start), small_shm=small_shm)
        mounts = (as_mapping(each).get("mountPath") for each in as_list(keys.get("volumeMounts")))
        hooks = as_mapping(keys.get("lifecycle"))
        at = next((line_of(key) for key in hooks if key == "postStart"), line)
        parsed = with_unjudged(parsed, mounts, hooks.get("postStart"), Location(self.file, at))
        nodes = node_target(container.pod, self.file, self.matrix)
        title = "/".join(filter(None, (str(workload.get("kind") or ""), _name(workload))))
        title += f", {keys['name']}" if keys.get("name") and isinstance(keys["name"], str) else ""
        return replace(
            parsed,
            name=f"{self.file} ({redact(title, 200)})",
            format=KUBERNETES,
            target=replace(nodes, gpu_memory=container.devices.gb).over(parsed.target),
            reserved_cards=container.devices.cards,
            findings=(*parsed.findings, *self._kustomized(image, place)),
        )

    def _options(self, workload: dict[str, Any], container: _Container) -> BuildOptions:
        keys = container.keys
        variables = self._environment(workload, keys)
        words = [w for key in ("command", "args") for w in as_list(keys.get(key))]
        words = [word for word in words if isinstance(word, str)]
        fill = partial(_filled, variables=variables)
        argv, scripts = list(map(fill, words)), script_lines(words, self.file, fill)
        mounted = dict(self._mounted(workload, container))
        for at, word in enumerate(argv[:2]):
            text = mounted.get(word)
            if text and (word.endswith(".sh") or re.match(r"#!.*sh\b", text)):
                argv = ["sh", "-c", text, *argv[at + 1 :]]
                scripts = script_lines([text], self.file, str)
                break
        # The operator of a custom resource may set a command of its own.
        is_replaced = keys.get("command") or "." in str(workload.get("apiVersion"))
        return BuildOptions(
            entrypoint=() if is_replaced else None,
            command=argv,
            environment=self._links(container.pod) | variables,
            scripts=scripts,
        )

    def _links(self, pod: dict[str, Any]) -> dict[str, str]:
        """The variable that Kubernetes gives a pod for each Service with an address."""
        if str(pod.get("enableServiceLinks")).lower() == "false":
            return {}
        return {
            f"{name.upper().replace('-', '_')}_PORT": f"tcp://{name}" for name in self._services
        }

    def _environment(self, workload: dict[str, Any], keys: dict[str, Any]) -> dict[str, str]:
        """A value that only the cluster holds is `$NAME`, which the readers take as unknown."""
        variables: dict[str, str] = {}
        for origin in map(as_mapping, as_list(keys.get("envFrom"))):
            data = self._data(workload, origin.get("configMapRef"))
            variables |= {f"{origin.get('prefix') or ''}{key}": data[key] for key in data}
        for entry in map(as_mapping, as_list(keys.get("env"))):
            name, value = str(entry.get("name")), entry.get("value")
            if origin := as_mapping(entry.get("valueFrom")):
                reference = as_mapping(origin.get("configMapKeyRef"))
                data = self._data(workload, reference)
                variables[name] = data.get(str(reference.get("key")), f"${name}")
            else:
                variables[name] = _filled(value, variables) if isinstance(value, str) else ""
        return {name: str(value) for name, value in variables.items()}

    def _mounted(
        self, workload: dict[str, Any], container: _Container
    ) -> Iterator[tuple[str, str]]:
        """The files that ConfigMaps put in the container."""
        volumes = {
            str(v.get("name")): v for v in map(as_mapping, as_list(container.pod.get("volumes")))
        }
        for mount in map(as_mapping, as_list(container.keys.get("volumeMounts"))):
            volume, path = volumes.get(str(mount.get("name")), {}), str(mount.get("mountPath"))
            for name, text in self._data(workload, volume.get("configMap")).items():
                yield path if mount.get("subPath") == name else posixpath.join(path, name), text

    def _data(self, workload: dict[str, Any], reference: object) -> dict[str, str]:
        def namespace(manifest: dict[str, Any]) -> object:
            return as_mapping(manifest.get("metadata")).get("namespace")

        named = self._maps.get(str(as_mapping(reference).get("name")), [])
        near = [each for each in named if namespace(each) == namespace(workload)]
        near = near or [each for each in named if not (namespace(each) and namespace(workload))]
        data = as_mapping(near[-1].get("data")) if near else {}
        return {key: value for key, value in data.items() if isinstance(value, str)}

    def _kustomized(self, image: str, place: Location) -> Iterator[Finding]:
        path = os.path.join(os.path.dirname(self.file), "kustomization.yaml")
        reference = parse_reference(image)
        if reference and os.path.isfile(self.file) and os.path.isfile(path):
            images = read_text(path).partition("\nimages:")[2]
            if re.search(rf"name: *[\"']?\S*{re.escape(reference.repository)}(?![\w/-])", images):
                message = f"{redact(path, 300)} replaces this image, and its choice is not judged"
                fix = "Check what is deployed: kubectl kustomize FOLDER | stackpin check -"
                yield unread_finding(message, place, fix)
