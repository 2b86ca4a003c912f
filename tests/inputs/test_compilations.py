"""What a Dockerfile compiles is judged by the settings of its build."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

DEVEL = "FROM nvidia/cuda:12.4.1-devel-ubuntu22.04 AS build\nRUN "
GIT = "https://git.test/a"
VLLM = f"pip install git+{GIT}/vllm@v0.8.5"
LLAMA = "pip install llama-cpp-python"
CMAKE = f"git clone {GIT}/llama.cpp . && cmake -B b -DGGML_CUDA=ON"
WHEELS = "--extra-index-url https://index.test/llama-cpp-python/whl"


@pytest.fixture
def said(matrix, write):
    def run(text, driver="580"):
        target = TargetSpec.of(gpus=["h100"], driver=driver)
        stacks = check([write("Dockerfile", text)], target, matrix).stacks
        return "\n".join(f"{f.severity}: {f.message}" for s in stacks for f in s.findings)

    return run


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (f"TORCH_CUDA_ARCH_LIST='8.0;8.6' {VLLM}", "error: vllm has no code for H100"),
        (f"TORCH_CUDA_ARCH_LIST=8.0+PTX {VLLM}", "unknown: vllm may leave out the PTX"),
        (f"TORCH_CUDA_ARCH_LIST=Hopper {VLLM}", "unknown: facts from public wheels"),
        (f"TORCH_CUDA_ARCH_LIST=8.0 VLLM_USE_PRECOMPILED=1 {VLLM}", "unknown: facts from public"),
        (f"TORCH_CUDA_ARCH_LIST=8.0 pip install git+{GIT}/vllm", "error: vllm has no code"),
        (
            f"TORCH_CUDA_ARCH_LIST='9.0 12.0' pip install git+{GIT}/pytorch@v2.4.0",
            "asks for sm 120, which CUDA 12.4 cannot compile",
        ),
        (
            f"TORCH_CUDA_ARCH_LIST=8.6 pip install --no-build-isolation git+{GIT}/nets",
            "warning: nets has no code for H100 (sm_90): by TORCH_CUDA_ARCH_LIST, it is built for",
        ),
        (
            f"TORCH_CUDA_ARCH_LIST=9.0 pip install --no-build-isolation git+{GIT}/nets",
            "may be built with GPU code",
        ),
        (f"pip install git+{GIT}/detectron2", "warning: detectron2 is built from source without"),
        (LLAMA, "warning: llama-cpp-python is built from source without CUDA"),
        (f"{LLAMA} && CMAKE_ARGS=-DGGML_CUDA=on {LLAMA}", "built from source without CUDA"),
        (f"CMAKE_ARGS=$MINE {LLAMA}", "unknown: llama-cpp-python may hold GPU code"),
        (f"{LLAMA} -f /wheels", "unknown: llama-cpp-python may hold GPU code"),
        (f"CMAKE_ARGS=-DGGML_CUDA=on {LLAMA}", "unknown: llama-cpp-python is compiled for no"),
        (f"CMAKE_ARGS=-DLLAMA_CUBLAS=on {LLAMA}", "refuses LLAMA_CUBLAS"),
        (f"CUDAARCHS=86-real {LLAMA} -C cmake.args=-DGGML_CUDA=on", "error: llama-cpp-python has"),
        (f"{LLAMA} {WHEELS}/cu118", "warning: llama-cpp-python has no code for H100"),
        (f"{LLAMA} {WHEELS}/cu130", "links the libraries of CUDA 13, and the image has CUDA 12"),
        (f"{LLAMA}==0.2.90 {WHEELS}/cu124", "unknown: llama-cpp-python 0.2.90 may hold"),
        (f"{CMAKE} -DCMAKE_CUDA_ARCHITECTURES='86-real;89-real'", "error: llama-cpp has no code"),
        (f"{CMAKE} -DCMAKE_CUDA_ARCHITECTURES=native", "unknown: llama-cpp is compiled for no"),
        (f"git clone {GIT}/llama.cpp . && make GGML_CUDA=1", "unknown: llama-cpp is compiled for"),
        (
            f"CUDAARCHS=61-real; {CMAKE} -DCMAKE_CUDA_FLAGS='-gencode arch=compute_90,code=sm_90'",
            "unknown: llama-cpp is compiled for no",
        ),
        (
            f"export CUDAARCHS=90; {CMAKE}; CUDAARCHS=61-real cmake -DGGML_CUDA=ON",
            "warning: llama-cpp has no code",
        ),
        ("cmake -DCMAKE_CUDA_ARCHITECTURES=86-real ..", "only if its CMake files keep that list"),
    ],
)
def test_what_is_said(said, commands, message):
    assert message in said(f"{DEVEL}{commands}")


@pytest.mark.parametrize(
    "commands",
    [
        f"TORCH_CUDA_ARCH_LIST='9.0a 12.0' {VLLM}",
        "FORCE_CUDA=1 TORCH_CUDA_ARCH_LIST=8.6+PTX pip install torch==2.6.0 torch-scatter",
        f"FORCE_CUDA=1 TORCH_CUDA_ARCH_LIST=9.0 pip install torch==2.6.0 git+{GIT}/pytorch3d",
        f"{LLAMA} {WHEELS}/cu124",
        f"CUDAARCHS=90 CMAKE_ARGS=-DGGML_CUDA=on pip wheel -w /w llama-cpp-python && {LLAMA} -f /w",
        f"{CMAKE} -DCMAKE_CUDA_ARCHITECTURES=86",
        f"{CMAKE} -DCMAKE_CUDA_ARCHITECTURES=all-major",
        f"{CMAKE} -DGGML_NATIVE=OFF",
    ],
)
def test_a_list_that_covers_the_gpu_is_a_note(said, commands):
    found = said(DEVEL + commands)
    assert "has code for H100" in found
    assert not any(word in found for word in ("unknown:", "error:", "likely to fail"))


def test_ptx_needs_the_driver_of_its_toolkit(said):
    assert "needs driver 550" in said(f"{DEVEL}{CMAKE} -DCMAKE_CUDA_ARCHITECTURES=86", "535")


def test_a_program_is_judged_where_it_is_copied(said):
    build = f"{DEVEL}cd /l && {CMAKE} -DCMAKE_CUDA_ARCHITECTURES=86-real\n"
    found = said(f"{build}FROM ubuntu:22.04\nCOPY --from=build /l/b/bin/server /")
    assert "error: llama-cpp has no code" in found and "the image has none" in found
    assert "error:" not in said(f"{build}FROM ubuntu:22.04\nCOPY --from=build /etc/ssl /")
    assert "llama-cpp" not in said(f"{build}FROM python:3.11\nRUN pip install torch")


def test_a_list_in_one_branch_only_warns(said):
    test = f"if nvidia-smi; then A=90; else A=86-real; fi; pip install idna; {CMAKE}"
    found = said(f"{DEVEL}{test} -DCMAKE_CUDA_ARCHITECTURES=$A")
    assert "warning: llama-cpp has no code" in found and "error:" not in found


def test_an_arg_without_a_default_is_taken_from_a_compose_file(said, write):
    services = (
        "services:\n  a: {build: {context: ., args: {V: 2.6.0}}}\n"
        "  b: {gpus: all, build: {context: ., args: {V: 2.0.1}}}\n"
    )
    text = "ARG IMAGE=python:3.11\nFROM $IMAGE\nARG V\nRUN pip install torch==$V"
    write("compose.yaml", services)
    found = said(text)
    assert "error: torch 2.0.1 has no code" in found and "took V from the service b" in found
    write("compose.yaml", "services: [")
    assert "unknown: what `torch==$V`" in said(text.replace("torch==", "idna torch=="))


BARE, FILLED = "nvidia/cuda:12.4.1-devel-ubuntu22.04", "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-devel"


@pytest.mark.parametrize(
    ("image", "steps", "reason"),
    [
        (BARE, "pip install torch flash-attn", "no earlier command"),
        (BARE, "pip install ninja && pip install --no-build-isolation flash-attn", "no earlier"),
        (BARE, "pip install torch && pip install flash-attn", None),
        (BARE, "pip install vllm && uv pip install --system flash-attn", "isolated build"),
        (FILLED, "pip install flash-attn", None),
        (FILLED, "pip install flash-attn==1.0.7", "pip's settings"),
        (FILLED, "pip install flash-attn==1.0.9", None),
        (BARE, "pip install torch flash-attn==1.0.5", None),
        (FILLED, "pip install -U pip && pip install flash-attn", "pip is 25.3"),
        (FILLED, "pip install -U pip && pip install flash-attn --no-build-isolation", None),
        (FILLED, "UV_NO_BUILD_ISOLATION=1 uv pip install --system flash-attn", None),
        (BARE, "pip install torch flash-attn -f /wheels", None),
    ],
)
def test_a_build_that_imports_torch_must_find_one(matrix, write, image, steps, reason):
    path = write("Dockerfile", f"FROM {image}\nRUN {steps}\n")
    (stack,) = check([path], TargetSpec.of(gpus=["h100"]), matrix).stacks
    found = [each.message for each in stack.findings if each.id == "build-isolation"]
    assert [reason in message for message in found] == [True] * bool(reason)
