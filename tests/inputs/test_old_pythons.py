"""An old Python sends an installer back to an older release, which may be before the matrix's."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

UNKNOWN = {"unmeasured": "unknown"}


@pytest.mark.parametrize(
    ("image", "packages", "expected"),
    [
        ("python:3.8", "xformers", {}),
        ("python:3.8", "cupy-cuda12x", UNKNOWN),
        ("python:3.8", "jax[cuda12]", UNKNOWN),
        ("python:3.9", "faiss-gpu", UNKNOWN),
        ("python:3.7", "xformers", UNKNOWN),
        ("python:3.7", "bitsandbytes==0.41.1", UNKNOWN | {"undeclared-import": "warning"}),
        ("python:3.8", "'faiss-gpu>=1.14'", {"python": "error"}),
        ("python:3.8", "faiss-gpu==1.15.1", {"python": "error"}),
        ("pytorch/pytorch:1.12.1-cuda11.3-cudnn8-devel", "torchvision", {}),
    ],
)
def test_a_range_on_an_old_python(matrix, write, image, packages, expected):
    path = write("Dockerfile", f"FROM {image}\nRUN pip install {packages}\n")
    stack = check([path], TargetSpec.of(gpus=["a100"], driver="580"), matrix).stacks[-1]
    said = {each.id: each.severity for each in stack.findings if each.severity != "note"}
    assert said == expected


@pytest.mark.parametrize(
    ("python", "glibc", "picks"),
    [
        ("3.6", "2.27", "torch as 1.10.1 and torchvision as 0.11.2"),
        ("3.7", "2.31", "torch as 1.13.1 and torchvision as 0.14.1"),
        ("3.8", "2.27", "torch as 2.4.1 and torchvision as 0.19.1"),
        ("3.9", "2.27", "torch as 2.6.0 and torchvision as 0.21.0"),
        ("3.9", "2.31", "torch as 2.8.0 and torchvision as 0.23.0"),
    ],
)
def test_a_range_is_what_an_installer_can_take(matrix, write, python, glibc, picks):
    path = write("requirements.txt", "torch\ntorchvision\n")
    target = TargetSpec.of(gpus=["t4"], driver="580", python=python, glibc=glibc)
    findings = check([path], target, matrix).stacks[-1].findings
    assert {each.severity for each in findings} == {"note"}
    assert any(picks in each.message for each in findings)


@pytest.mark.parametrize(
    ("packages", "refused"),
    [
        ("-U torch torchvision", False),
        ("-U torch", False),
        ("-U torch torchvision --index-url https://download.pytorch.org/whl/cu118", False),
        ("onnxruntime-gpu", False),
        ("sglang", False),  # a pure wheel, until its torch is old enough
        ("torch==2.7.0", True),
        ("'torch>=2.7'", True),
        ("-U torch xformers", True),  # pip takes its sdist, and goes back no further
        ("vllm", True),
    ],
)
def test_a_range_on_an_old_glibc(matrix, write, packages, refused):
    image = "pytorch/pytorch:1.13.1-cuda11.6-cudnn8-devel"
    path = write("Dockerfile", f"FROM {image}\nRUN pip install {packages}\n")
    stack = check([path], TargetSpec.of(gpus=["t4"], driver="580"), matrix).stacks[-1]
    assert any(each.id == "glibc" for each in stack.findings) == refused
