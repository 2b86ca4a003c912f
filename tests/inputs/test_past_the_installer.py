"""Changes to the packages that a plain reading of the install commands would miss."""

import json

import pytest

SITE = "/usr/local/lib/python3.12/site-packages"
TORCH = "FROM python:3.12\nRUN pip install torch==2.8.0\n"
VLLM = "FROM vllm/vllm-openai:v0.11.0\n"


@pytest.fixture
def said(stacks):
    def run(*args, **target):
        findings = stacks(*args, **target)[-1].findings
        return "\n".join(f"{each.severity} {each.id}: {each.message}" for each in findings)

    return run


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (f"RUN rm -rf {SITE}/torch", "unknown unread-input"),
        (f"RUN cp -r /src/torch/* {SITE}/torch/", "unknown unread-input"),
        (f"RUN unzip torch-2.1.0-cp312-cp312-linux_x86_64.whl -d {SITE}", "unknown unread-input"),
        (f"COPY fork {SITE}/vllm", "unknown unread-input"),
        ("RUN git clone https://git.test/a/vllm /v\nENV PYTHONPATH=/v", "unknown unread-input"),
        ('RUN eval "$INSTALL_CMD"', "unknown unread-input"),
        ("RUN python -m installer a.whl", "unknown unread-input"),
        (f"COPY config.py {SITE}/vllm/", "note unread-input"),
        (f"RUN cd {SITE} && patch -p1 < /a.diff", "note unread-input"),
        ("RUN pip install dgl -f https://dgl.test/torch-2.3/cu121/", "unknown unjudged-wheel"),
        ("RUN pip install 'axolotl[flash-attn]==0.9.0'", "unknown unjudged-wheel"),
        ("RUN pip install pycuda", "unknown unjudged-wheel"),
    ],
)
def test_what_is_not_followed_is_said(said, step, expected):
    assert expected in said(TORCH + step)


@pytest.mark.parametrize(
    "step",
    [
        f"RUN rm -rf {SITE}/torch/test {SITE}/pip",
        f"RUN cp -r {SITE}/torch /backup",
        "RUN pip install einops-exts --extra-index-url https://index.test/whl/cu128",
        "RUN pip install compel -f https://data.test.com/cu121/",
        "CMD exec $SERVER",
    ],
)
def test_what_leaves_the_gpu_packages_alone_is_not(said, step):
    assert said(TORCH + step) == said(TORCH)


@pytest.mark.parametrize("start", [TORCH, VLLM])
def test_an_upgrade_ignores_the_pins_of_what_is_there(said, start):
    found = said(start + "RUN pip install -U triton")
    assert "requires triton==3.4.0, not" in found and "Separate installs" in found


def test_a_package_is_held_back_for_a_torch_that_fits_the_other_pins(said):
    found = said("accelerate\ntorch>=2.1\ntriton<3.2", "requirements.txt")
    assert "as 2.5.1" in found and "declared-bound" not in found


def test_a_torch_that_is_pinned_again_is_not_replaced(said):
    commands = "pip install pyannote.audio && pip install torch==2.7.1"
    assert "replaces" not in said(f"FROM python:3.12\nRUN {commands}")


@pytest.mark.parametrize(("python", "is_broken"), [("3.10", False), (None, False), ("3.11", True)])
def test_a_bound_of_one_pythons_wheel(said, python, is_broken):
    found = said("onnxruntime-gpu==1.17.1\nnumpy==1.23.4", "requirements.txt", python=python)
    assert ("declared-bound" in found) == is_broken


def test_an_old_conda_cuda_is_said_once(said):
    packages = "dependencies: [pytorch=1.7.1, torchvision=0.8.2, cudatoolkit=10.2]"
    assert said(packages, "environment.yml").count("no-gpu-code") == 1


def test_each_branch_keeps_the_findings_that_it_shares(stacks):
    found = stacks(TORCH + "RUN pip install pycuda; if which a; then pip install b; fi")
    assert ["unjudged-wheel" in {f.id for f in each.findings} for each in found] == [True, True]


def test_a_grep_into_a_file_is_no_question(stacks):
    assert len(stacks(TORCH + "RUN grep -v a r.txt > s.txt && pip install -r s.txt")) == 1


def test_ubuntus_pip_by_its_short_name_and_under_comments(stacks):
    text = "FROM ubuntu:22.04\n# or conda\nRUN apt install -y pip && pip install mamba-ssm"
    assert stacks(text)[0].target.python == "3.10"


def test_images_are_called_what_they_are(said):
    assert "latest" not in said(f"FROM ghcr.io/astral-sh/uv@sha256:{'a' * 64}\nRUN pip install a")
    compose = "services:\n  a:\n    image: nvidia/dcgm-exporter\n    runtime: nvidia\n"
    assert said(compose, "compose.yaml").startswith("note image-unknown")


def test_a_pod_may_ask_for_a_gpu_by_its_model(said):
    container = "{image: a.test/b:1, resources: {limits: {nvidia.com/a100: 1}}}"
    pod = f"apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - {container}\n"
    assert "image-unknown" in said(pod, "pod.yaml")


@pytest.mark.parametrize(
    "call", ["system('pip install {}')", "run_line_magic('pip', 'install {}')"]
)
def test_a_notebooks_call_of_its_shell(stacks, call):
    cell = {"cell_type": "code", "source": "get_ipython()." + call.format("torch==2.8.0")}
    (found,) = stacks(json.dumps({"nbformat": 4, "cells": [cell]}), "a.ipynb")
    assert [pin.name for pin in found.packages] == ["torch"]
