"""The hardware that a pod asks for: its resources, and the labels of the nodes that may run it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.target import Driver, Gpu, NamedGpu, TargetSpec
from stackpin._core.text import printable
from stackpin._inputs.docker.container import as_list, as_mapping, line_of
from stackpin._inputs.docker.options import cpu_of
from stackpin._matrix.gpus import gpu_table, is_tegra
from stackpin._matrix.kubernetes import Meaning, cluster_names
from stackpin._matrix.store import Matrix
from stackpin._target.gpu_names import find_gpu

MAX_CHOICES = 64

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_NAMING: tuple[Meaning, ...] = ("instance", "gpu", "family", "sm-major", "generation")

_Term = dict[Meaning, list[str]]  # a node has one of the values of each


class Devices(NamedTuple):
    gpu: bool = False
    cards: int | None = None
    gb: int | None = None  # of a part of a card
    other_vendor: bool = False


def devices(resources: object, matrix: Matrix) -> Devices:
    names, stated = cluster_names(matrix), as_mapping(resources)
    asked = stated | as_mapping(stated.get("requests")) | as_mapping(stated.get("limits"))
    other_vendor = False
    for name, count in asked.items():
        if count in (None, "0"):
            continue
        if _match(names.cards, name):
            is_number = isinstance(count, str) and re.fullmatch("[1-9][0-9]{0,2}", count)
            return Devices(True, int(count) if is_number else None)
        if share := _match(names.shares, name):
            gb = share.groupdict().get("gb")
            return Devices(True, 1, int(gb)) if gb else Devices(True)
        other_vendor |= bool(_match(names.others, name))
    # A claim's class and count are in another object.
    return Devices(bool(stated.get("claims")) and not other_vendor, other_vendor=other_vendor)


def _match(patterns: list[str], name: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(pattern, name) for pattern in patterns)), None)


def node_target(pod: Mapping[str, Any], file: str, matrix: Matrix) -> TargetSpec:
    """Every GPU that the pod's labels name, and the oldest driver. A preference binds nothing."""
    terms = list(_terms(pod, file, matrix))
    gpus = dict.fromkeys(gpu for term in terms for gpu in _gpus(term, file, matrix))
    if len(gpus) > MAX_CHOICES:
        raise _too_many(file)
    drivers = [term.get("driver", [""]) for term in terms]
    stated = [text for each in drivers for text in each]
    is_known = all(re.fullmatch(r"[1-9][0-9]{2}(\.[0-9]{1,3}){0,2}", text) for text in stated)
    cpus = {cpu_of(text) for term in terms for text in term.get("cpu", [""])}
    return TargetSpec(
        tuple(gpus),
        str(min(stated, key=lambda text: Driver.of(text).parts)) if stated and is_known else None,
        cpu=cpus.pop() if len(cpus) == 1 else None,
    )


def has_gpu_runtime(pod: Mapping[str, Any], matrix: Matrix) -> bool:
    return pod.get("runtimeClassName") in cluster_names(matrix).runtimes


def needs_gpu_node(pod: Mapping[str, Any], file: str, matrix: Matrix) -> bool:
    """An instance type or a CPU may be that of any node."""
    return any(term.keys() - {"instance", "family", "cpu"} for term in _terms(pod, file, matrix))


def _terms(pod: Mapping[str, Any], file: str, matrix: Matrix) -> Iterator[_Term]:
    """A node must meet the selector, and one of the affinity's terms."""
    labels = cluster_names(matrix).labels
    selector = [(key, [value]) for key, value in as_mapping(pod.get("nodeSelector")).items()]
    required: object = pod
    for key in ("affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms"):
        required = as_mapping(required).get(key)
    required = required or pod.get("nodeSelectorTerms")  # as a chart's values may give them
    if len(as_list(required)) > MAX_CHOICES:
        raise _too_many(file)
    for written in as_list(required) or [{}]:
        tests = map(as_mapping, as_list(as_mapping(written).get("matchExpressions")))
        rows = [(str(t.get("key")), t.get("operator"), as_list(t.get("values"))) for t in tests]
        allowed: dict[str, list[str]] = {}
        for key, values in [*selector, *((k, v) for k, operator, v in rows if operator == "In")]:
            texts = [value for value in values if isinstance(value, str)]
            if key in labels and len(texts) > MAX_CHOICES:
                raise _too_many(file)
            if key in labels and texts:
                allowed[key] = [text for text in allowed.get(key, texts) if text in texts]
        for key, operator, values in rows:
            if operator == "NotIn" and key in allowed:
                allowed[key] = [text for text in allowed[key] if text not in values]
        if all(allowed.values()):
            # Of two labels with one meaning, the table's first says more.
            yield {labels[key]: allowed[key] for key in reversed(labels) if key in allowed}


def _gpus(term: _Term, file: str, matrix: Matrix) -> Iterator[NamedGpu]:
    """Those of the label that says most, less the ones that another label rules out."""
    choices = [
        {name: value for value in term[meaning] for name in _names(meaning, value, term, matrix)}
        for meaning in _NAMING
        if meaning in term
    ]
    archs = [{name: _sm(name, matrix) for name in names} for names in choices]
    # An instance type that is not listed says less than a GPU's name.
    best = next((at for at, each in enumerate(archs) if any(each.values())), 0)
    sizes = term.get("mib", [""])
    mib = min(map(int, sizes)) if all(re.fullmatch("[0-9]{4,6}", s) for s in sizes) else None
    for name, value in choices[best].items() if choices else ():
        sm = archs[best][name]
        if not sm or all(sm in each.values() for each in archs if all(each.values())):
            yield NamedGpu(name, location=Location(file, line_of(value)), mib=mib)


def _names(meaning: Meaning, value: str, term: _Term, matrix: Matrix) -> list[str]:
    """A label's value, as names that --gpu takes."""
    table, found = gpu_table(matrix), []
    if meaning == "family" and (gpu := _known(f"{value}.xlarge", matrix)):
        return [gpu.name]
    if meaning == "generation":
        found = table.families.get(value.lower().partition("-")[0], [])
    elif meaning == "sm-major":
        minors = term.get("sm-minor")
        found = [sm for sm in table.architectures if str(sm // 10) == value]
        found = [sm for sm in found if not minors or str(sm % 10) in minors]
    nodes = [table.architectures[sm] for sm in found]
    for suffix in cluster_names(matrix).suffixes:
        value = value.removesuffix(suffix)
    nodes = [gpu for gpu in nodes if not is_tegra(matrix, gpu)] or nodes
    return [gpu.name for gpu in nodes] or [str(value)]


def _known(name: str, matrix: Matrix) -> Gpu | None:
    try:
        return find_gpu(matrix, name)
    except InputError:
        return None


def _sm(name: str, matrix: Matrix) -> int | None:
    gpu = _known(name, matrix)
    return gpu.sm if gpu else None


def _too_many(file: str) -> InputError:
    return InputError(f"{printable(file)} gives a pod more than {MAX_CHOICES} kinds of node")
