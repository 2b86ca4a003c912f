"""What a build brings or changes beside its install commands, and inputs that cannot be read."""

import json

import pytest

from stackpin._core.errors import InputError

RUNTIME = "FROM nvidia/cuda:12.4.0-runtime-ubuntu22.04\n"
TORCH = RUNTIME + "RUN pip install torch==2.5.1 torchvision==0.20.1\n"
PAGE = "https://flashinfer.ai/whl/cu124/torch2.5"
SITE = "/usr/local/lib/python3.10/dist-packages"
POD = "apiVersion: v1\nkind: Pod\nspec:\n  {}\n  containers:\n  - image: {}\n"


@pytest.fixture
def graded(stacks):
    def run(words, *args):
        return {f.severity for f in stacks(*args)[0].findings if words in f.message}

    return run


def notebook(code):
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": "code", "source": code}]}), "a.ipynb"


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (f"'sglang[all]==0.4.2' --find-links {PAGE}/flashinfer/", set()),
        (f"'sglang[all]==0.4.5' --find-links {PAGE}/flashinfer-python", set()),
        (f"'sglang[all]==0.4.5' --extra-index-url {PAGE}/", set()),
        (f"flashinfer-python==0.2.3 -i {PAGE} && pip install 'sglang[all]==0.4.5'", set()),
        (f"sglang[all]==0.4.5 && pip install flashinfer-python -i {PAGE}", {"error"}),
        ("'sglang[all]==0.4.5' --find-links /wheels", {"warning"}),
        ("'sglang[all]==0.4.5'", {"error"}),
        ("sglang==0.5.5", {"error"}),
        (f"sglang==0.5.5 --find-links {PAGE}/flashinfer-python", {"error"}),
        ("sglang==0.5.5 && pip install flashinfer-jit-cache -i https://a.test/whl/cu128", set()),
        ("sglang==0.5.5 && flashinfer install-jit-cache-wheel", set()),
    ],
)
def test_a_prebuilt_flashinfer_needs_no_toolkit(graded, asked, expected):
    start = "CMD python3 -m sglang.launch_server --attention-backend flashinfer"
    assert graded("FlashInfer compiles", f"{RUNTIME}RUN pip install {asked}\n{start}") == expected


@pytest.mark.parametrize(
    ("before", "step", "is_unknown"),
    [
        ("FROM ollama/ollama:0.19.0 AS o\n", "COPY --from=o /bin/ollama /bin/", True),
        ("", "COPY --from=ghcr.io/ggml-org/llama.cpp:server-cuda /app /app", True),
        ("", "COPY --from=nvcr.io/nvidia/tritonserver:24.08-py3 /opt/tritonserver /t", True),
        ("", "COPY --from=nvidia/cuda:12.4.1-devel-ubuntu22.04 /a/libcublas.so.12 /lib/", True),
        ("", "RUN curl -fsSL https://ollama.com/install.sh | sh", True),
        ("", 'RUN sh -c "$(curl -fsSL https://ollama.com/install.sh)"', True),
        ("", "RUN wget https://a.test/v1/asr-linux-x86_64-cuda.tar.gz", True),
        ("", "ADD https://a.test/onnxruntime-linux-x64-gpu-1.20.0.tgz /", True),
        ("FROM debian AS b\nRUN wget https://a.test/a-cuda.zip\n", "COPY --from=b /a /a", True),
        ("", "COPY --from=ghcr.io/astral-sh/uv:0.5.9 /uv /bin/uv", False),
        ("FROM vllm/vllm-openai:v0.11.0 AS b\nRUN get /m\n", "COPY --from=b /m /m", False),
        ("", "RUN wget https://a.test/cuda-keyring_1.1-1_all.deb", False),
        ("", "RUN curl http://ollama:11434/api/tags", False),
    ],
)
def test_gpu_programs_in_no_package_are_unknown(graded, before, step, is_unknown):
    expected = {"unknown"} if is_unknown else set()
    assert graded("may hold GPU code", before + TORCH + step) == expected


@pytest.mark.parametrize(
    "given",
    [
        notebook("!git clone https://git.test/a/b\n%cd b\n!pip install -r requirements.txt"),
        ("from setuptools import setup\nsetup(install_requires=computed())\n", "setup.py"),
        (POD.format("runtimeClassName: nvidia", "a.test/own"), "pod.yaml"),
        (POD.format("nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}", "a.test/b"), "pod.yaml"),
    ],
)
def test_what_may_hold_packages_is_unknown(graded, given):
    assert "unknown" in graded("", *given)


@pytest.mark.parametrize(
    "given",
    [
        notebook("print(1)"),
        (POD.format("nodeSelector: {kubernetes.io/arch: amd64}", "a.test/own"), "pod.yaml"),
    ],
)
def test_what_plainly_holds_none_is_refused(stacks, given):
    with pytest.raises(InputError, match="no package"):
        stacks(*given)


@pytest.mark.parametrize("enter", ["%cd b", "%cd /content/b", "os.chdir('b')"])
def test_a_notebook_clones_its_own_repository(stacks, write, enter):
    write(".git/config", "[remote]\nurl = https://git.test/a/b.git\n")
    write("requirements.txt", "torch==2.8.0\n")
    code = f"URL = 'https://git.test/a/b.git'\nif new:\n    !git clone $URL\n{enter}\n"
    (found,) = stacks(*notebook(code + "!pip install -r requirements.txt"))
    assert str(found.stack.pins["torch"].version) == "2.8.0"


def test_a_name_that_is_bound_twice_is_not_filled_in(graded):
    code = "V = '2.8.0'\nif old: V = pick()\n!pip install numpy torch=={V}"
    assert "unknown" in graded("", *notebook(code))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (f"sed -i s/functional_tensor/functional/ {SITE}/basicsr/data/degradations.py", "note"),
        ("find / -name degradations.py -exec sed -i s/functional_tensor/functional/ {} +", "note"),
        (f"sed -i s/a/b/ {SITE}/basicsr/utils.py", "warning"),
        (f"sed -i s/functional_tensor/functional/ {SITE}/other/a.py", "warning"),
    ],
)
def test_a_patch_mends_an_import(graded, step, expected):
    assert graded("basicsr imports", f"{TORCH}RUN pip install basicsr && {step}") == {expected}


def test_branches_that_look_alike_are_one(stacks):
    test = "if python3 -c 'x'; then pip install numpy -i https://a.test; else pip install numpy; fi"
    (found,) = stacks(f"{TORCH}RUN {test}")
    assert found.name.endswith("Dockerfile")


def test_a_checkout_of_a_library_for_gpus_is_named_so(graded):
    step = "RUN pip install 'unsloth @ git+https://git.test/unslothai/unsloth.git'"
    assert not graded("not known to hold GPU code", TORCH + step)
