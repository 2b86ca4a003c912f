"""What a package requires does not override the index, bounds or commands of the input."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

INDEX = "https://index.test/whl"


@pytest.fixture
def said(matrix, write):
    def messages(name, text):
        result = check([write(name, text)], TargetSpec.of(gpus=["h100"]), matrix)
        return "\n".join(f"{each.severity}: {each.message}" for each in result.findings)

    return messages


def project(dependencies, tables=""):
    return "pyproject.toml", f'[project]\nname = "a"\ndependencies = {dependencies}\n{tables}'


def bound(dependencies, cuda):
    index = f'[[tool.uv.index]]\nname = "t"\nurl = "{INDEX}/{cuda}"\nexplicit = true\n'
    return project(dependencies, index + '[tool.uv.sources]\ntorch = { index = "t" }\n')


def dockerfile(*commands, image="python:3.11"):
    return "Dockerfile", f"FROM {image}\n" + "".join(f"RUN {each}\n" for each in commands)


@pytest.mark.parametrize(
    ("file", "label"),
    [
        (bound(["torch", "nemo-toolkit"], "cu121"), "2.5.1+cu121"),
        (bound(["torch", "facenet-pytorch"], "cu128"), "+cu128"),
        (dockerfile(f"uv pip install nemo-toolkit --extra-index-url {INDEX}/cu121"), "2.5.1+cu121"),
        (dockerfile("uv pip install nemo-toolkit --torch-backend cu121"), "2.5.1+cu121"),
    ],
)
def test_a_dependent_steps_back_to_what_the_index_has(said, file, label):
    text = said(*file)
    assert label in text
    assert "unknown" not in text


def test_pip_looks_past_an_extra_index(said):
    command = f"pip install nemo-toolkit --extra-index-url {INDEX}/cu121"
    assert "is judged as the default index's build" in said(*dockerfile(command))


@pytest.mark.parametrize(
    "dependencies", [["torch>=2.6"], ["torch", "whisperx==3.8.6"], ["torch", "vllm==0.9.0"]]
)
def test_a_range_that_misses_its_index_is_reported(said, dependencies):
    assert "on the cu121 index, so the install may fail" in said(*bound(dependencies, "cu121"))


def test_an_override_does_not_step_a_dependent_back(said):
    overrides = '[tool.uv]\noverride-dependencies = ["torch==2.9.0"]\n'
    assert "torchaudio 2.8.0" in said(*project(["whisperx>=3.7,<3.8.7"], overrides))


def test_a_checkout_that_comes_last_replaces_torch(said):
    file = dockerfile("pip install torch==2.5.1", "pip install git+https://git.test/a/whisperx.git")
    assert "which replaces the torch 2.5.1" in said(*file)


@pytest.mark.parametrize(
    ("file", "severity"),
    [
        (project(["torch==1.12.1"]), "error"),
        (("requirements.txt", "torch==1.12.1\n"), "error"),
        (("list.txt", "Package Version\n------- -------\ntorch   1.12.1\n"), "warning"),
    ],
)
def test_only_a_listing_may_show_condas_torch(said, file, severity):
    assert f"{severity}: torch 1.12.1 has no code" in said(*file)


def test_a_bound_holds_an_engine_back_through_a_library(said):
    assert "vllm as 0.14.0" in said("requirements.txt", "numpy<2\nvllm\n")
    assert "vllm as 0.14.0" not in said(*dockerfile("pip install 'numpy<2'", "pip install vllm"))


@pytest.mark.parametrize(("wanted", "is_open"), [(">=2.5", True), (">=2.6", False)])
def test_installers_may_differ_in_which_range_steps_back(said, wanted, is_open):
    text = said(*project(["torch", "torchaudio", f"facenet-pytorch{wanted},<2.7"]))
    assert "cannot load" in text
    assert ("uv may take an older facenet-pytorch" in text) == is_open


def test_nothing_comes_with_an_engine_under_no_deps(said):
    assert "torchaudio" not in said(*dockerfile("pip install --no-deps vllm", "pip install torch"))


def test_a_companion_brings_back_an_images_torch(said):
    commands = ("pip uninstall -y torch torchvision", "pip install torchvision")
    image = "nvcr.io/nvidia/pytorch:25.01-py3"
    assert "inferred torch " in said(*dockerfile(*commands, image=image))
