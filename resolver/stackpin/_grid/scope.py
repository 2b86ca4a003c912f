"""Which GPUs, drivers and engines a view shows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from stackpin._core.request import Request
from stackpin._core.target import Driver, NamedGpu, Target, TargetSpec
from stackpin._index.client import offline_default_index
from stackpin._matrix.cuda import paired_driver, toolkits
from stackpin._matrix.engines import engine_requirement
from stackpin._matrix.engines import engines as known_engines
from stackpin._matrix.gpus import gpu_table, is_tegra
from stackpin._matrix.store import Matrix, read
from stackpin._solve.job import Job, silent
from stackpin._target.build import build_target, parse_driver
from stackpin._target.gpu_names import find_gpu


class _File(Struct, forbid_unknown_fields=True):
    gpus: list[str]
    first_engines: list[str]
    oldest_driver: int


class Scope(Struct, frozen=True):
    """A target for each row, and the engines, each with the range of its releases."""

    targets: tuple[Target, ...]
    engines: tuple[Requirement, ...]


def make_scope(
    gpus: Sequence[str],
    engines: Sequence[str],
    spec: TargetSpec,
    matrix: Matrix,
    offline: bool = False,
) -> Scope:
    """Each GPU is a machine of its own, with its usual CPU. `spec` states the rest."""
    spec = replace(spec, model=build_target(TargetSpec(model=spec.model), matrix, offline).model)
    specs = (replace(spec, gpus=(NamedGpu(name),)) for name in gpus or usual_gpus(matrix))
    targets = [build_target(each, matrix) for each in specs]
    rows = (replace(target, gpus=(gpu,)) for target in targets for gpu in target.gpus)
    asked = (engine_requirement(matrix, text) for text in engines)
    return Scope(tuple(dict.fromkeys(rows)), tuple(dict.fromkeys(asked)))


def _defaults(matrix: Matrix) -> _File:
    return read(matrix.paths("view.toml")[-1], _File)


def usual_gpus(matrix: Matrix) -> list[str]:
    """Oldest architecture first."""
    listed = [find_gpu(matrix, name) for name in _defaults(matrix).gpus]
    shown = {gpu.sm for gpu in listed}
    for gpu in gpu_table(matrix).models.values():
        if gpu.sm > min(shown, default=0) and gpu.sm not in shown and not is_tegra(matrix, gpu):
            listed.append(gpu)
            shown.add(gpu.sm)
    return [gpu.name for gpu in sorted(listed, key=lambda gpu: gpu.sm)]


def usual_engines(matrix: Matrix, from_images: bool = True, serving: bool = False) -> list[str]:
    """If `serving`, only those whose command takes a model."""
    known = known_engines(matrix)
    names = dict.fromkeys([*_defaults(matrix).first_engines, *known])
    fitting = (name for name in names if not serving or "model" in known[name].options)
    return [name for name in fitting if from_images or not known[name].from_image]


def chosen_drivers(matrix: Matrix, texts: Sequence[str], scope: Scope) -> list[Driver]:
    """Oldest first. By default, the branches that CUDA releases came with, and a detected one."""
    drivers = {parse_driver(matrix, text) for text in texts}
    if not drivers:
        paired = (paired_driver(matrix, toolkit.cuda) for toolkit in toolkits(matrix))
        branches, oldest = {d.branch for d in paired if d}, _defaults(matrix).oldest_driver
        drivers = {Driver.of(str(branch)) for branch in branches if branch >= oldest}
        drivers |= {target.driver for target in scope.targets if target.driver}
    return sorted(drivers, key=lambda driver: driver.parts)


@contextmanager
def offline_job(
    scope: Scope, matrix: Matrix, report: Callable[[str], None] = silent
) -> Iterator[Job]:
    """A view describes the default index, as the matrix does, whatever the user's settings."""
    with offline_default_index() as index:
        yield Job(Request(scope.targets[0]), matrix, index, offline=True, report=report)
