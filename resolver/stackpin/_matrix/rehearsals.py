"""What was found by running: `verify` on the default stacks, and Triton on real kernels."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from packaging.version import Version

from stackpin._core.finding import Evidence, Grade
from stackpin._core.stack import Launch
from stackpin._matrix.store import Matrix, read

Outcome = Literal["passed", "failed", "skipped"]
SERVED = "measured/served.json"  # the stacks that ran on a real GPU


class Run(Struct, frozen=True, omit_defaults=True):
    """One stack on one GPU architecture."""

    gpu: str
    sm: int
    drivers: tuple[str, ...]  # those on which the stack was this GPU's default
    steps: dict[str, Outcome]
    args: tuple[str, ...] = ()  # the launch flags
    env: dict[str, str] = {}
    backend: str | None = None  # the attention backend that the engine chose
    reasons: dict[str, str] = {}  # why a step failed or was skipped
    toolkit: str | None = None  # the machine's, in a run on a real GPU

    @property
    def passed_steps(self) -> tuple[str, ...]:
        return tuple(name for name, outcome in self.steps.items() if outcome == "passed")

    @property
    def passed(self) -> bool:
        """Nothing failed, and more was shown than that the stack installs."""
        return "failed" not in self.steps.values() and len(self.passed_steps) > 1


class Rehearsal(Struct, frozen=True):
    """One installed stack."""

    engine: str
    version: str
    python: str
    cpu: str
    date: str
    runs: tuple[Run, ...]
    pins: dict[str, str]

    @property
    def passed(self) -> bool:
        """It passed on at least one architecture, so its packages work together."""
        return any(run.passed for run in self.runs)

    def passed_with(self, sm: int, launch: Launch) -> Run | None:
        same = (run for run in self.runs if (run.args, run.env) == (launch.args, launch.env))
        return next((run for run in same if run.sm == sm and run.passed), None)

    def evidence(self, run: Run) -> Evidence:
        steps = ", ".join(run.passed_steps)
        grade: Grade = "hardware" if "serve" in run.passed_steps else "rehearsed"
        machine = f" (CUDA toolkit: {run.toolkit})" if run.toolkit else ""
        return Evidence(grade, f"stackpin verify for {run.gpu}{machine} on {self.date}: {steps}")


class Refusal(Struct, frozen=True):
    """A default target that has no stack to rehearse."""

    engine: str
    gpu: str
    driver: str
    reason: str


class Results(Struct, frozen=True):
    """The content of measured/rehearsals.json and served.json."""

    rehearsals: tuple[Rehearsal, ...] = ()
    refusals: tuple[Refusal, ...] = ()


def _load(matrix: Matrix) -> tuple[Rehearsal, ...]:
    paths = [*matrix.paths(SERVED), *matrix.paths("measured/rehearsals.json")]
    return tuple(record for path in paths for record in read(path, Results).rehearsals)


def rehearsals(matrix: Matrix) -> tuple[Rehearsal, ...]:
    return matrix.once(_load)


def passed_rehearsals(matrix: Matrix, engine: str, version: Version) -> list[Rehearsal]:
    """The stacks of one engine release that passed, the latest first."""
    found = [
        record
        for record in rehearsals(matrix)
        if record.engine == engine and Version(record.version) == version and record.passed
    ]
    return sorted(found, key=lambda record: record.date, reverse=True)


def find_rehearsal(
    matrix: Matrix, pins: Mapping[str, str], python: str, cpu: str
) -> Rehearsal | None:
    """The rehearsal of exactly these pins on this platform."""
    wanted = (dict(pins), python, cpu)
    return next((r for r in rehearsals(matrix) if (r.pins, r.python, r.cpu) == wanted), None)


class KernelTrial(Struct, frozen=True, omit_defaults=True):
    """One kernel, in float16, by one triton, for one architecture."""

    triton: str
    sm: int
    kernel: str  # a key of Table.kernels
    error: str | None = None  # the compiler's last words; None if it compiled
    shared: int | None = None  # bytes of shared memory


class TritonTable(Struct, frozen=True):
    """The content of measured/triton.json."""

    kernels: dict[str, str] = {}  # what each one is
    compilations: tuple[KernelTrial, ...] = ()


def _load_triton(matrix: Matrix) -> TritonTable:
    paths = matrix.paths("measured/triton.json")
    return read(paths[-1], TritonTable) if paths else TritonTable()


def triton_table(matrix: Matrix) -> TritonTable:
    return matrix.once(_load_triton)


def compilations(matrix: Matrix, triton: Version, sm: int) -> list[KernelTrial]:
    """Empty if that pair was not measured."""
    release = Version(triton.public)
    rows = triton_table(matrix).compilations
    return [row for row in rows if row.sm == sm and Version(row.triton) == release]
