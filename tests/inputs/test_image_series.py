"""Facts that hold for a range of tags, and the libraries that a plain image lacks."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec
from stackpin._matrix.image_records import series_for
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import describe_image, find_image

AWS = "public.ecr.aws/deep-learning-containers"
ACPT = "mcr.microsoft.com/aifx/acpt/stable-ubuntu2204-cu126-py310-torch280:1"
TGI = "ghcr.io/huggingface/text-generation-inference"
CUDA = "nvidia/cuda:12.4.1-{}-ubuntu22.04"


@pytest.fixture
def judge(matrix, write):
    def severities(image, packages="", gpu="a100", driver="580", before="true"):
        text = f"FROM {image}\nRUN {before}\n" + f"RUN pip install {packages}\n" * bool(packages)
        target = TargetSpec.of(gpus=[gpu], driver=driver)
        stack = check([write("Dockerfile", text)], target, matrix).stacks[-1]
        return {each.id: each.severity for each in stack.findings}

    return severities


@pytest.mark.parametrize(
    ("reference", "python", "glibc"),
    [
        ("pytorch/pytorch:1.12.1-cuda11.3-cudnn8-devel", "3.7", "2.27"),
        ("nvcr.io/nvidia/pytorch:22.12-py3", "3.8", "2.31"),
        ("pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime", "3.10", "2.31"),
        ("pytorch/pytorch:2.3.1-cuda12.1-cudnn8-devel", "3.10", "2.35"),
        ("pytorch/pytorch:2.4.0-cuda12.1-cudnn9-devel", "3.11", "2.35"),
        ("pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime", "3.12", "2.39"),
        ("pytorch/pytorch:3.0.0-cuda14.0-cudnn9-runtime", None, None),
        ("nvcr.io/nvidia/pytorch:23.08-py3", "3.10", "2.35"),
        ("lmsysorg/sglang:v0.4.9.post6-cu126", "3.10", "2.35"),
        ("lmsysorg/sglang:v0.5.6.post1", "3.12", "2.39"),
        ("lmsysorg/sglang:v0.5.8-rocm700-mi30x", None, None),
        ("vllm/vllm-openai:v0.5.4", "3.10", "2.31"),
    ],
)
def test_a_series_gives_python_and_glibc(matrix, reference, python, glibc):
    image = describe_image(matrix, reference)
    assert (image.python, image.glibc) == (python, glibc)


def test_a_series_lists_no_tag(matrix):
    assert describe_image(matrix, "lmsysorg/sglang:v0.5.10").cuda_minor == "12.9"
    assert find_image(matrix, "lmsysorg/sglang:v0.5.10") is None


def test_every_publishers_series_is_readable(matrix):
    for name in {each.name for each in tag_words(matrix).publishers} - {"third-party"}:
        assert matrix.paths(f"images/sourced/{name}.toml")
        series_for(matrix, name, "1.0")


@pytest.mark.parametrize(
    ("reference", "contents", "variant", "cuda"),
    [
        ("runpod/worker-v1-vllm:v2.5.0stable-cuda12.1.0", {"vllm": "0.8.4"}, None, "12.1"),
        ("runpod/worker-comfyui:5.5.1-base-cuda12.8.1", {}, None, "12.8"),
        ("runpod/pytorch:1.0.2-cu1300-torch260-ubuntu2404", {"torch": "2.6.0"}, "cu126", "13.0"),
        (f"{AWS}/pytorch-training:2.7.1-gpu-py312-cu128", {"torch": "2.7.1"}, "cu128", "12.8"),
        (f"{AWS}/pytorch-training:2.6.0-gpu-py312-cu126", {"torch": "2.6.0"}, None, "12.6"),
        (f"{AWS}/vllm:0.16.0-gpu-py312", {"vllm": "0.16.0"}, None, "12.9"),
        (ACPT, {"torch": "2.8.0"}, "cu126", "12.6"),
        (f"{TGI}:2.4", {"torch": "2.4.0"}, "cu124", "12.1"),
        ("nvidia/cudagl:11.3.0-devel-ubuntu20.04", {}, None, "11.3"),
    ],
)
def test_other_publishers_images_are_presumed(matrix, reference, contents, variant, cuda):
    image = describe_image(matrix, reference)
    assert (image.contents, image.variant, image.cuda_minor) == (contents, variant, cuda)
    assert image.presumed


@pytest.mark.parametrize(
    "reference", [f"{TGI}:2.4.1-rocm", "runpod/worker-v1-vllm:v9.0.0", "acme/vllm-openai-ubi9:0.4"]
)
def test_nothing_is_guessed_outside_a_series(matrix, reference):
    assert describe_image(matrix, reference) is None


def test_an_error_on_an_inferred_cuda_only_warns(judge):
    assert judge("lmsysorg/sglang:v0.5.17", gpu="4090", driver="570")["image-driver"] == "error"
    assert judge("lmsysorg/sglang:v0.5.22", gpu="4090", driver="570")["image-driver"] == "warning"


def test_an_image_on_ngcs_base_has_no_driver_gate(judge):
    assert "image-driver" not in judge("lmsysorg/sglang:v0.4.6.post5-cu124", "", "4090", "535")


def test_a_servers_own_kernels_do_not_pass_with_its_torch(judge):
    assert judge(f"{TGI}:2.4.1")["image-contents"] == "unknown"


def test_an_embeddings_image_is_for_the_gpu_in_its_tag(judge):
    image = "ghcr.io/huggingface/text-embeddings-inference:"
    assert judge(image + "1.5", gpu="h100")["image-gpu"] == "warning"
    assert "image-gpu" not in judge(image + "hopper-1.5", gpu="h100")


@pytest.mark.parametrize(
    ("flavour", "packages", "before", "warns"),
    [
        ("base", "cupy-cuda12x==13.3.0", "true", True),
        ("base", "ctranslate2==4.5.0", "true", True),
        ("runtime", "onnxruntime-gpu==1.22.0", "true", True),
        ("runtime", "cupy-cuda12x==13.3.0", "true", False),
        ("cudnn-runtime", "onnxruntime-gpu==1.22.0", "true", False),
        ("base", "onnxruntime-gpu[cuda,cudnn]==1.22.0", "true", False),
        ("base", "cupy-cuda12x==13.3.0 torch==2.5.1", "true", False),
        ("base", "cupy-cuda12x==13.3.0", "apt-get install -y cuda-libraries-12-4", False),
    ],
)
def test_cuda_libraries_that_the_image_lacks(judge, flavour, packages, before, warns):
    assert ("cuda-library" in judge(CUDA.format(flavour), packages, before=before)) == warns


@pytest.mark.parametrize(
    ("reference", "contents", "cuda", "python"),
    [
        ("tensorflow/tensorflow:2.16.1-gpu-jupyter", {}, "12.3", "3.11"),
        ("gcr.io/deeplearning-platform-release/pytorch-cu124.2-4.py310", {}, "12.4", "3.10"),
        (f"{AWS}/pytorch-inference:2.1.0-gpu-py310", {"torch": "2.1.0"}, "11.8", "3.10"),
        ("ultralytics/ultralytics:8.3.94", {"torch": "2.5.1"}, "", "3.11"),
        ("ultralytics/ultralytics:8.3.95", {"torch": "2.6.0"}, "", "3.11"),
        ("axolotlai/axolotl:0.9.2-latest", {"torch": "2.6.0"}, "12.4", "3.11"),
        ("verlai/verl:app-verl0.6-sglang0.5.2-mcore0.13.0", {"sglang": "0.5.2"}, "", "3.12"),
        ("nvcr.io/nvidia/jax:25.01-py3", {}, "12.8", "3.12"),
        ("nvcr.io/nvidia/deepstream:8.0-triton-multiarch", {}, "12.8", None),
        (f"{AWS}/djl-inference:0.34.0-lmi16.0.0-cu128", {"vllm": "0.10.2"}, "12.8", "3.12"),
        (f"{AWS}/djl-inference:0.27.0-deepspeed0.12.6-cu121", {}, "12.1", None),
        ("unsloth/unsloth", {"torch": "2.11.0"}, "12.8", "3.12"),
        ("runpod/pytorch:3.10-2.0.0-117", {"torch": "2.0.0"}, "11.7", "3.10"),
        ("rapidsai/rapidsai:21.08-cuda11.2-base-ubuntu20.04-py3.8", {}, "11.2", "3.8"),
        ("rapidsai/base:24.10-cuda12.5-py3.11", {}, "12.5", "3.11"),
        ("paddlepaddle/paddle:3.0.0-gpu-cuda11.8-cudnn8.9-trt8.6", {}, "11.8", None),
    ],
)
def test_other_frameworks_images_are_presumed(matrix, reference, contents, cuda, python):
    image = describe_image(matrix, reference)
    assert (image.contents, image.cuda_minor, image.python) == (contents, cuda, python)
    assert image.presumed


@pytest.mark.parametrize(
    "reference",
    [
        "ultralytics/ultralytics:9.0.0",
        "ultralytics/ultralytics:8.3.95-cpu",
        "tensorflow/tensorflow:2.16.1",
        "ollama/ollama:rocm",
        "ghcr.io/ggml-org/llama.cpp:server-cuda-b5000",
    ],
)
def test_other_tags_of_theirs_stay_unknown(judge, matrix, reference):
    assert describe_image(matrix, reference) is None
    assert judge(reference)["image-unknown"] == "unknown"


def test_a_jetsons_image_is_for_its_cpu_and_gpu(judge):
    image = "dustynv/pytorch:2.7-r36.4.0-cu128-24.04"
    assert judge(image) == {"image-cpu": "warning", "image-unknown": "unknown"}
    assert judge(image, gpu="gh200")["image-gpu"] == "warning"
    for packages in ("torch==2.7.0", "torch", "torchvision", "torchaudio==2.7.0"):
        assert set(judge(image, packages, "Jetson AGX Orin", "540").values()) == {"unknown"}


def test_an_image_with_no_cuda_base_has_its_makers_driver(judge):
    assert judge("ollama/ollama:0.32.0", driver="535")["image-driver"] == "warning"
    assert "image-driver" not in judge("ollama/ollama:0.12.0", driver="535")


@pytest.mark.parametrize("tag", ["v0.6.2", "v0.6.4.post1"])
def test_doubt_about_a_base_does_not_reach_its_wheels(judge, tag):
    assert judge(f"vllm/vllm-openai:{tag}", gpu="4090", driver="545")["image-driver"] == "warning"
    assert judge(f"vllm/vllm-openai:{tag}", gpu="5090")["no-gpu-code"] == "error"


@pytest.mark.parametrize(
    ("packages", "is_replaced"),
    [
        ("torchvision", False),
        ("'torchvision>=0.15'", False),
        ("'torchvision>=0.25'", True),
        ("-U torchvision", True),
    ],
)
def test_ngc_holds_its_own_torchvision(judge, packages, is_replaced):
    found = judge("nvcr.io/nvidia/pytorch:24.08-py3", packages, "v100", "560")
    assert ("no-gpu-code" in found) == is_replaced


def test_ngcs_torchvision_is_not_judged_by_the_public_wheel(judge):
    found = judge("nvcr.io/nvidia/pytorch:25.01-py3", "torch torchvision", "b200")
    assert set(found.values()) == {"note"}
