"""Compile real attention kernels with each pinned triton, for each architecture, on a CPU.

Writes matrices/stackpin_matrices/measured/triton.json after every release, and passes over those
that it already holds. It downloads torch once and each triton, and executes them.
"""

import argparse
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version
from stored_results import record_lines

from stackpin._core.errors import OperationalError, StackpinError
from stackpin._core.files import write_atomically
from stackpin._core.requirements import exact_version
from stackpin._core.stack import Launch, Stack
from stackpin._core.target import TargetSpec
from stackpin._index.client import open_index
from stackpin._inputs.exact import read_lock
from stackpin._matrix.builds import releases
from stackpin._matrix.engines import engines
from stackpin._matrix.recipes import Kernel
from stackpin._matrix.rehearsals import KernelTrial, TritonTable, triton_table
from stackpin._matrix.store import Matrix, bundled_root
from stackpin._target.build import build_target
from stackpin._verify.install import find_uv
from stackpin._verify.probes.spec import ProbeSpec
from stackpin._verify.run import Options, set_up
from stackpin._verify.steps import StepRunner

ARCHITECTURES = (70, 75, 80, 90, 100, 120)
OLDEST = Version("2.1.0")  # earlier ones have another launcher
# torch only lends its tensors here, so one release serves every triton.
BASE = ("torch==2.3.0", "numpy<2", "setuptools")
PYTHON = "3.11"
# All that the kernels' files need from the rest of their engine.
SHIMS = {
    "vllm/platforms.py": "from torch import cuda as current_platform\n",
    "sglang/srt/layers/context_flashattention_nopad.py": "context_attention_fwd = None\n",
}


class Subject(NamedTuple):
    package: str
    version: str
    kernel: Kernel

    @property
    def file(self) -> str:
        return self.kernel.launchers[0].partition(":")[0].replace(".", "/") + ".py"

    def __str__(self) -> str:
        return f"{self.file} of {self.package} {self.version}, head size {self.kernel.head_size}"


_PREFIX = "vllm.attention.ops.prefix_prefill:context_attention_fwd"
_EXTEND = "sglang.srt.layers.extend_attention:extend_attention_fwd"
SUBJECTS = (
    Subject("vllm", "0.5.5", Kernel("prefix-prefill", (_PREFIX,), "vllm_prefix", head_size=128)),
    Subject(
        "sglang", "0.2.9.post1", Kernel("extend-256", (_EXTEND,), "sglang_extend", head_size=256)
    ),
)


def pinned_tritons(matrix: Matrix) -> list[Version]:
    lines = {
        line
        for engine in engines(matrix).values()
        for builds in releases(matrix, engine.package).values()
        for build in builds
        for line in build.requires
        if re.match(r"triton(?![\w-])", line)
    }
    pinned = {_lowest(Requirement(line)) for line in lines}
    return [v for v in releases(matrix, "triton") if v in pinned and v >= OLDEST]


def _lowest(requirement: Requirement) -> Version | None:
    compatible = (Version(each.version) for each in requirement.specifier if each.operator == "~=")
    return exact_version(requirement) or next(compatible, None)


def fetch_kernels(folder: Path) -> None:
    with open_index() as index:
        for subject in SUBJECTS:
            project = index.project(subject.package)
            files = project.files(Version(subject.version)) if project else ()
            wheel = next(file for file in files if file.filename.endswith(".whl"))
            with index.open_file(wheel) as stream, zipfile.ZipFile(stream) as archive:
                archive.extract(subject.file, folder)
    for name, text in SHIMS.items():
        (folder / name).write_text(text)


def uv(*arguments: str, text: str = "") -> None:
    if subprocess.run([find_uv(), "--quiet", *arguments], input=text.encode()).returncode:
        raise OperationalError(f"uv {' '.join(arguments)} failed")


def measure(runner: StepRunner, triton: Version, kernels: Path) -> Iterator[KernelTrial]:
    python = f"--python={runner.environment.python}"
    uv("pip", "install", "--no-cache", "--no-deps", python, f"triton=={triton}")
    runner = replace(runner, packages=runner.environment.list_packages()[1])
    stack = Stack({}, launch=Launch(env={"PYTHONPATH": str(kernels)}))
    names = [subject.kernel.name for subject in SUBJECTS]
    recipe = {"kernel": [msgspec.to_builtins(subject.kernel) for subject in SUBJECTS]}
    spec = ProbeSpec([f"kernel:{name}" for name in names], recipe=recipe)
    for sm in ARCHITECTURES:
        target = build_target(TargetSpec.of(gpus=[f"sm_{sm}"]), runner.matrix)
        gpu = replace(target.gpus[0], shared_memory=None)  # record the need, whatever it is
        for name, result in zip(names, runner.run(spec, target, stack, gpu), strict=True):
            print(triton, sm, name, result.outcome, result.detail, flush=True)
            if result.outcome != "skipped":
                failed = result.outcome == "failed"
                error, shared = (result.detail, None) if failed else (None, result.facts["shared"])
                yield KernelTrial(str(triton), sm, name, error, shared)


def save(triton: Version, measured: list[KernelTrial]) -> None:
    """Read the file afresh, so that several runs can share the releases between them."""
    held = triton_table(Matrix([bundled_root()])).compilations
    rows = [row for row in held if Version(row.triton) != triton] + measured
    rows.sort(key=lambda row: (Version(row.triton), row.sm, row.kernel))
    table = TritonTable({subject.kernel.name: str(subject) for subject in SUBJECTS}, tuple(rows))
    write_atomically(bundled_root() / "measured" / "triton.json", record_lines(table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", type=Version, help="measure these, even if held")
    matrix = Matrix([bundled_root()])
    held = {Version(row.triton) for row in triton_table(matrix).compilations}
    wanted = parser.parse_args().versions or [v for v in pinned_tritons(matrix) if v not in held]
    with TemporaryDirectory() as name:
        folder = Path(name)
        lock = str(folder / "base.txt")
        fetch_kernels(folder)
        uv("pip", "compile", "-", f"--python-version={PYTHON}", "-o", lock, text="\n".join(BASE))
        target = build_target(TargetSpec.of(python=PYTHON), matrix)
        with set_up(read_lock(lock, matrix), target, matrix, Options()) as setup:
            if setup.runner is None:
                raise OperationalError(setup.install.detail)
            for triton in wanted:
                save(triton, list(measure(setup.runner, triton, folder)))


if __name__ == "__main__":
    try:
        main()
    except StackpinError as error:
        sys.exit(f"error: {error}")
