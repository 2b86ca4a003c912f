"""Where the torch and the kernels beside an engine really come from."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

INDEX = "https://index.test/whl"
UV = "uv pip install --system"
CONDA = "conda install 'pytorch>=2.2' torchvision pytorch-cuda=12.1 -c pytorch -c nvidia"


@pytest.fixture
def said(matrix, write):
    def run(commands, base="python:3.11"):
        path = write("Dockerfile", f"FROM {base}\nRUN {commands}")
        result = check([path], TargetSpec.of(gpus=["h100"]), matrix)
        return "\n".join(f"{f.id}: {f.message}" for s in result.stacks for f in s.findings)

    return run


@pytest.mark.parametrize(
    "command",
    [
        f"{UV} vllm==0.10.0 --torch-backend=cu128",
        f"UV_TORCH_BACKEND=cu128 {UV} vllm==0.10.0",
        f"{UV} vllm==0.10.0 --extra-index-url {INDEX}/cu128",
        f"pip install vllm==0.10.0 --extra-index-url {INDEX}/cu128",
    ],
)
def test_an_engine_takes_its_torch_from_the_index_of_its_command(said, command):
    assert "torch 2.7.1+cu128, torchaudio 2.7.1+cu128" in said(command)


def test_the_backend_does_not_choose_the_build_of_the_engine(matrix, write):
    path = write("Dockerfile", f"FROM python:3.12\nRUN {UV} vllm==0.26.0 --torch-backend cu128")
    (stack,) = check([path], TargetSpec.of(gpus=["h100"], driver="570"), matrix).stacks
    assert "driver-cuda-major" in [f.id for f in stack.findings if f.severity == "error"]


def test_a_later_index_leaves_the_torch_that_an_engine_brought(said):
    again = f"pip install vllm==0.10.0 --extra-index-url {INDEX}/cu128"
    assert "+cu128" not in said(f"pip install vllm==0.10.0 && {again}")


def test_only_uv_is_held_to_an_index_that_lacks_the_torch(said):
    assert "judged vllm as 0.8.5.post1" in said(f"{UV} vllm --torch-backend cu124")
    assert "not-on-index" in said(f"{UV} vllm==0.10.0 --torch-backend cu124")
    by_pip = said(f"pip install vllm==0.10.0 --extra-index-url {INDEX}/cu124")
    assert "not-on-index" not in by_pip
    assert "torch 2.7.1 is judged as the default index's build" in by_pip


def test_pip_replaces_the_torch_of_conda_unless_it_is_the_pinned_one(said):
    assert "conda" not in said(f"{CONDA} && pip install vllm==0.10.0")
    assert "torch 2.5.1 (conda" in said(f"{CONDA} && pip install vllm==0.7.3")


def test_nothing_is_said_to_come_with_a_package_under_no_deps(said):
    found = said("pip install --no-deps vllm==0.10.0 && pip install compressed-tensors")
    assert "from what compressed-tensors declares" in found
    assert "from what vllm" not in found
    found = said("pip install --no-deps xformers==0.0.29.post3", "a/b:1")
    assert "assumed that the environment already has torch 2.6.0" in found


@pytest.mark.parametrize(("extra", "brings"), [("", False), ("[all]", True)])
def test_sglang_brings_its_kernels_and_torch_only_with_an_extra(said, extra, brings):
    first = f"pip install 'sglang{extra}==0.4.5'"
    found = said(
        f"{first} && pip install flashinfer-python -i https://flashinfer.ai/whl/cu124/torch2.5\n"
        "CMD python3 -m sglang.launch_server --attention-backend flashinfer",
        "nvidia/cuda:12.4.0-runtime-ubuntu22.04",
    )
    assert ("FlashInfer compiles" in found) == brings
    found = said(f"{first} && pip install torch==2.5.1 -i {INDEX}/cu121")
    assert ("has already brought torch" in found) == brings


def test_a_range_of_torchvision_is_judged_on_its_index(said):
    found = said(f"pip install torch==2.8.0 torchvision -i {INDEX}/cu121")
    assert "not-on-index" in found
    assert "torchvision as 0.23.0" in found
    found = said(f"pip install torch==2.8.0 && pip install --no-deps torchvision -i {INDEX}/cu121")
    assert "torchvision 0.20.1" in found
