"""Builds whose outcome the reader cannot settle, and findings that the rest of an input answers."""

import json

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

CUDA = "FROM nvidia/cuda:12.4.1-cudnn-runtime-ubuntu22.04\n"
CONFLICTING = """
[project]
name = "app"
optional-dependencies = { cpu = ["torch==2.7.1+cpu"], gpu = ["torch==2.6.0"] }
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
"""


@pytest.fixture
def said(matrix, write):
    def run(text, name="Dockerfile"):
        (stack,) = check([write(name, text)], TargetSpec.of(gpus=["h100"]), matrix).stacks
        return " ".join(f"{f.severity}: {f.message} {f.fix}" for f in stack.findings)

    return run


def test_extras_that_uv_refuses_together_are_not_judged(said, write):
    write("pyproject.toml", CONFLICTING)
    found = said(CUDA + "COPY . .\nRUN uv sync --all-extras\n")
    assert "uv refuses cpu and gpu together" in found
    assert "error:" not in found


@pytest.mark.parametrize(("pip", "is_said"), [("pip", True), ("python -m pip", False)])
def test_two_pythons_are_not_silently_one(said, pip, is_said):
    setup = "apt-get install python3.11 python3-pip && ln -sf /usr/bin/python3.11 /usr/bin/python"
    steps = f"uv pip install --system timm && {pip} install torch==2.5.1"
    assert ("installs for Python 3.10" in said(f"{CUDA}RUN {setup} && {steps}\n")) is is_said


def test_an_edited_lock_is_not_called_absent(said, write):
    write("uv.lock", "version = 1\n")
    found = said(CUDA + 'COPY . .\nRUN sed -i "s|a|$B|" uv.lock && uv sync\n')
    assert "uv.lock is changed in a way" in found


def test_an_images_cudnn_counts(said):
    assert "libcudnn" not in said(CUDA + "RUN pip install torch==2.1.1 onnxruntime-gpu==1.20.0\n")
    assert "libcudnn.so.8" in said(CUDA + "RUN pip install torch==2.5.1 ctranslate2==4.4.0\n")


def test_a_capped_torchvision_holds_back_what_needs_torch(said):
    found = said("monai>=1.3.2\npeft==0.12.0\ntorchvision>=0.19.1,<0.20\n", "requirements.txt")
    assert "torch 2.4.1" in found
    assert "cannot load" not in found


def test_no_fix_offers_a_torch_that_lacks_the_gpu_too(said):
    assert "torch==1.5.1" not in said("torch==1.9.0\ntorchvision==0.10.0\n", "requirements.txt")


@pytest.mark.parametrize(("category", "fails"), [("new", False), ("old", True)])
def test_pipenv_installs_the_categories_that_it_is_given(said, write, category, fails):
    groups = {"default": {}, "new": "==2.4.0", "old": "==2.0.1"}
    locked = {name: pin and {"torch": {"version": pin}} for name, pin in groups.items()}
    write("Pipfile.lock", json.dumps({"_meta": {"pipfile-spec": 6}, **locked}))
    steps = f'COPY . .\nRUN pipenv install --categories="packages {category}"\n'
    assert ("error:" in said(f"FROM python:3.9\n{steps}")) is fails


def test_a_file_of_flags_is_said_to_be_unread(said):
    found = said('FROM vllm/vllm-openai:v0.11.0\nCMD ["--config", "/c.yaml"]\n')
    assert "the flags in the file that --config names are not judged" in found


def test_a_checkout_says_which_requirements_are_left_out(said):
    image = "FROM pytorch/pytorch:1.11.0-cuda11.3-cudnn8-runtime\n"
    assert "triton" in said(image + "RUN pip install git+https://git.test/openai/whisper.git\n")


@pytest.mark.parametrize(
    ("image", "install", "severity"),
    [
        ("acme/pytorch2:1", "torch", "note"),
        ("acme/base:1", "torch", "warning"),
        ("acme/pytorch2:1", "-U torch", None),
        ("acme/pytorch2:1", "torch==2.9.1", None),
        ("python:3.12", "torch", None),
    ],
)
def test_an_unknown_image_may_meet_a_range_of_torch(stacks, image, install, severity):
    (stack,) = stacks(f"FROM {image}\nRUN pip install {install} bitsandbytes==0.41.1\n")
    (found,) = (each for each in stack.findings if each.id.startswith("bitsandbytes-cuda-"))
    assert found.severity == (severity or "warning")
    assert ("no torch of its own" in found.message) is bool(severity)


@pytest.mark.parametrize("python", [None, "3.12"])
def test_a_bound_for_one_python_says_when_that_is_assumed(stacks, python):
    (stack,) = stacks("numpy==1.24.4\nopencv-python-headless==4.11.0.86\n", "r.txt", python=python)
    (found,) = (each for each in stack.findings if each.id == "declared-bound")
    assert ("on the assumed Python 3.12" in found.message) is not bool(python)


@pytest.mark.parametrize(
    "docker", ["docker --context gpu", "docker -D -H ssh://a container", "$DOCKER", "${DOCKER_CMD}"]
)
def test_docker_run_in_other_spellings(stacks, docker):
    (stack,) = stacks(f"#!/bin/sh\n{docker} run --gpus all vllm/vllm-openai:v0.8.5\n", "run.sh")
    assert stack.image == "vllm/vllm-openai:v0.8.5"


PYTHON = "FROM python:3.11\n"
TORCH = "FROM pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime\n"
WHEELS = """FROM nvidia/cuda:12.8.1-devel-ubuntu24.04 AS b
RUN git clone https://git.example/a/my-cuda-ops && pip wheel ./my-cuda-ops -w /made && {move}
RUN git clone https://git.example/a/other && pip wheel ./other -w /wheels
FROM python:3.12
COPY --from=b /wheels/* wheels/
RUN pip install torch==2.9.0 wheels/*
"""
LONG = 'FROM vllm/vllm-openai:v0.6.3.post1\nCMD ["--model", "m", "--max-model-len", "{}"]'
OLD_HUB = PYTHON + "RUN pip install transformers==4.51.3 && pip install huggingface-hub==0.19.3"
BUILT = """FROM nvidia/cuda:12.8.1-devel-ubuntu22.04
RUN pip install {} && git clone -b v0.11.0 https://git.example/vllm-project/vllm /v
RUN pip install --no-build-isolation -e /v
"""
WHEEL = PYTHON + "RUN pip install https://a.example/torch-2.8.0-cp311-cp311-manylinux_2_28_{}.whl"
MMDET = PYTHON + "RUN pip install mmcv==2.2.0 && pip install mmdet==3.3.0 --no-deps"
CU130 = PYTHON + "RUN pip install torch==2.10.0 -i https://a.example/whl/cu130 && pip install"
LINKED = """FROM nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04
RUN apt-get install -y python3.11 python3-pip && ln -sf /usr/bin/python3.11 /usr/bin/python
RUN update-alternatives --install /usr/bin/pip pip /usr/bin/{} 1
RUN pip install torch==2.7.0 onnxruntime-gpu==1.24.1
"""
SGLANG = PYTHON + "RUN pip install sglang{}==0.4.6"
EDITED = """FROM vllm/vllm-openai:v0.11.0
RUN sed -i s/a/b/ /usr/lib/dist-packages/vllm/{}
CMD ["--model", "m", "--num-scheduler-steps", "4"]
"""
OLD_TOOLS = "RUN pip install 'torch>=2' deepspeed==0.13.5"


@pytest.mark.parametrize(
    ("text", "phrase", "without"),
    [
        (
            TORCH + "RUN pip install torch==2.7.1",
            "the image's torchvision 0.20.1 and torchaudio 2.5.1 cannot load",
            TORCH + "RUN pip install torch==2.7.1 torchvision==0.22.1 torchaudio==2.7.1",
        ),
        (
            PYTHON + "RUN pip install torch==2.6.0 && pip install triton==2.3.1",
            "triton 2.3.1",
            PYTHON + "RUN pip install openai-whisper==20231117 && pip install torch==2.6.0",
        ),
        (
            "FROM nvcr.io/nvidia/pytorch:25.04-py3\nRUN pip install onnxruntime-gpu==1.32.0",
            "links libcublas.so.13",
            "FROM nvcr.io/nvidia/pytorch:25.10-py3\nRUN pip install onnxruntime-gpu==1.32.0",
        ),
        (
            PYTHON + "RUN pip install vllm==0.8.5 torch --extra-index-url https://a.example/cu118",
            "+cu118",
            PYTHON + "RUN pip install vllm==0.27.0 torch --extra-index-url https://a.example/cu118",
        ),
        (
            "FROM acme/notebook:python-3.10\nRUN pip install onnxruntime-gpu",
            "onnxruntime-gpu as 1.23.2",
            "FROM acme/notebook:python-3.12\nRUN pip install onnxruntime-gpu",
        ),
        (
            WHEELS.format(move="rsync -a /made/ /wheels/"),
            "my-cuda-ops` is not seen to be installed",
            WHEELS.format(move="cp /made/*.whl /wheels/"),
        ),
        (
            PYTHON + "RUN pip install 'transformers[torch]' && pip install sympy==1.13.1",
            "not sympy 1.13.1",
            PYTHON + "RUN pip install sympy==1.13.1 && pip install 'transformers[torch]'",
        ),
        (
            PYTHON + "RUN pip install f5-tts",
            "torchcodec as",
            PYTHON + "RUN pip install git+https://git.example/a/whisperx && pip install f5-tts",
        ),
        (
            "FROM nvcr.io/nvidia/pytorch:23.10-py3\nRUN pip install -U bitsandbytes",
            "which replaces the torch",
            "FROM nvcr.io/nvidia/pytorch:23.10-py3\nRUN pip install timm torchvision",
        ),
        (
            'FROM vllm/vllm-openai:v0.21.0\nCMD ["python3", "handler.py"]',
            "entry point is the server",
            'FROM vllm/vllm-openai:v0.21.0\nCMD ["acme/model", "--port", "80"]',
        ),
        (BUILT.format("torch==2.7.1"), "keep the installed torch", BUILT.format("ninja")),
        (WHEEL.format("aarch64"), "is for CPU aarch64, so x86_64", WHEEL.format("x86_64")),
        (MMDET, "error:", f"{MMDET} && sed -i s/a/b/ /usr/lib/site-packages/mmdet/__init__.py"),
        (
            PYTHON + "RUN pip install -U torch==2.9.0 xformers git+https://git.example/a/xformers",
            "which version of xformers",
            PYTHON + "RUN pip install -U torch==2.9.0 xformers",
        ),
        (CU130 + " vllm==0.19.0", "another major", CU130 + " --force-reinstall vllm==0.19.0"),
        (LINKED.format("pip3"), "error:", LINKED.format("pip3.11")),
        (SGLANG.format(""), "only with an extra", SGLANG.format("[srt]")),
        (OLD_HUB + " && pip install einops", "error:", OLD_HUB + " && pip install peft"),
        (
            TORCH + "RUN pip install torch==2.6.0",
            "the image's torchvision",
            TORCH + "RUN python -m venv /v && /v/bin/pip install torch==2.6.0",
        ),
        (EDITED.format("models/llama.py"), "error:", EDITED.format("arg_utils.py")),
        (LONG.format(32768), "Past 8192 tokens", LONG.format(2048)),
        (OLD_HUB, "error:", OLD_HUB + " && pip install sentence-transformers"),
        (PYTHON + OLD_TOOLS + " accelerate", "only if the releases that", PYTHON + OLD_TOOLS),
        (
            PYTHON + "RUN pip install onnxruntime onnxruntime-gpu",
            "the build for the CPU",
            PYTHON + "RUN pip install onnxruntime-gpu",
        ),
    ],
)
def test_what_tells_two_builds_apart(said, text, phrase, without):
    assert phrase in said(text)
    assert phrase not in said(without)


def test_a_range_of_torchvision_follows_a_torch_for_the_cpu(said):
    text = "--extra-index-url https://a.example/whl/cpu\ntorch==2.8.0+cpu\ntorchvision\n"
    assert "torchvision as 0.23.0" in said(text, "requirements.txt")


@pytest.mark.parametrize("place", ['git = "https://git.example/a/diffusers.git"', 'path = "d"'])
def test_a_projects_own_source_is_no_release(said, place):
    text = '[project]\nname = "x"\ndependencies = ["diffusers", "torch==2.1.0"]\n'
    assert "diffusers 0." in said(text, "pyproject.toml")
    found = said(f"{text}[tool.uv.sources]\ndiffusers = {{ {place} }}\n", "pyproject.toml")
    assert "diffusers 0." not in found
    assert "not judged" in found


def test_a_service_without_a_stage_does_not_hide_the_others(stacks, write):
    write("Empty", "")
    built = "  b: {build: {context: ., dockerfile: Empty}, runtime: nvidia}\n"
    first, second = stacks("services:\n  a: {image: 'vllm/vllm-openai:v0.21.0'}\n" + built, "c.yml")
    assert first.image == "vllm/vllm-openai:v0.21.0"
    assert "has no stage" in second.findings[0].message


def test_a_venv_is_apart_from_a_torch_that_is_only_brought(stacks):
    steps = "pip install accelerate && python3 -m venv /q && /q/bin/pip install torch==2.9.1"
    system, venv = stacks(f"FROM nvcr.io/nvidia/pytorch:25.11-py3\nRUN {steps}\n")
    assert [pin.name for pin in venv.packages] == ["torch"]
    assert any("torch 2.10.0a0" in each.message for each in system.findings)


def test_a_replaced_package_loses_its_first_index(said):
    first = "pip install torch torchvision --index-url https://a.example/whl/cu124"
    found = said(f"{PYTHON}RUN {first} && pip install 'mineru[all]==2.7.6'")
    assert "+cu124" not in found
    assert "torchvision 0.24.0" in found


def test_a_replaced_build_for_the_cpu_is_gone(said):
    first = f"{PYTHON}RUN pip install torch torchaudio --index-url https://a.example/whl/cpu"
    assert "+cpu" in said(first)
    assert "+cpu" not in said(f"{first} && pip install coqui-tts==0.27.2")


@pytest.mark.parametrize(
    ("run", "is_said"), [("", True), ("--extra gpu", False), ("--no-sync", False)]
)
def test_uv_run_may_drop_the_build_that_an_extra_chose(said, write, run, is_said):
    write("pyproject.toml", CONFLICTING.replace('"app"', '"app"\ndependencies = ["torch"]'))
    found = said(f"{CUDA}COPY . .\nRUN uv sync --extra gpu\nCMD uv run {run} app.py\n")
    assert ("may undo the install of torch" in found) is is_said


@pytest.mark.parametrize(("method", "is_said"), [("auto_round", False), ("round", True)])
def test_a_method_that_its_checkpoint_renames(said, method, is_said):
    found = said(f'FROM vllm/vllm-openai:v0.27.1\nCMD ["a/m", "--quantization", "{method}"]')
    assert ("exits on --quantization" in found) is is_said


def test_condas_toolkit_does_not_hold_back_pips_torch(said):
    text = "dependencies:\n  - python=3.12\n  - cuda-toolkit=12.4\n  - pip:\n    - torch\n"
    assert "torch as 2.16" in said(text, "environment.yml")


def test_a_range_that_fails_as_written_stays_an_error(said):
    assert "error: torch 1.13.1 has no code" in said("torch<2\nultralytics\n", "requirements.txt")


@pytest.mark.parametrize(
    ("pins", "has", "lacks"),
    [
        ("torch<=2.5.0 llamafactory peft==0.18.1", "transformers<5.20", "torch==2.4.1"),
        ("vllm==0.7.3 xgrammar==0.1.18", "xgrammar<0.1.14", "not xgrammar 0.1.13"),
        ("trl==0.17.0 vllm==0.22.0", "vllm<0.12", "bears on this too: trl"),
    ],
)
def test_the_fix_that_works_is_kept(said, pins, has, lacks):
    found = said("\n".join(pins.split()), "requirements.txt")
    assert has in found
    assert lacks not in found
