"""The GPU wheels beside torch, and packages that share a file, by the bundled measurements."""

import pytest
from packaging.version import Version

from stackpin._core.distribution import File
from stackpin._judge import Judge
from stackpin._wheels.overlaps import compare
from stackpin._wheels.plan import wheels_for
from tests.support.judging import only, severities, stack, target, verdict

NO_CODE, OLD_DRIVER = {"no-gpu-code": "error"}, {"driver-cuda-major": "error"}
UNMEASURED = {"unmeasured": "unknown"}


@pytest.mark.parametrize(
    ("pins", "gpu", "driver", "expected"),
    [
        ("jax[cuda13]==0.12.1", "v100", "535", NO_CODE | OLD_DRIVER),
        ("jax[cuda13]==0.12.1", "h100", "580", {}),
        ("jax[cuda13]==0.12.1", "gh200", "535", OLD_DRIVER),
        ("jax==0.12.1", "v100", "535", {}),
        ("onnxruntime-gpu==1.27.0", "a100", "535", OLD_DRIVER),
        ("onnxruntime-gpu==1.26.0", "a100", "535", {}),
        ("onnxruntime-gpu==1.32.0", "b200", "580", NO_CODE),
        ("onnxruntime-gpu==1.12.1", "a100", "535", {}),
        ("paddlepaddle-gpu==2.4.2", "a100", "535", NO_CODE),
        ("paddlepaddle-gpu==2.4.2.post117", "a100", "535", UNMEASURED),
        ("tensorflow==2.8.4", "t4", "470", {}),
        ("cupy-cuda13x==14.0.0", "v100", "580", NO_CODE),
        ("faiss-gpu-cu12==1.12.0", "h100", "580", NO_CODE),
        ("faiss-gpu-cu12==1.12.0", "l4", "580", {}),
        ("ctranslate2==4.9.5", "a100", "470", {"driver-cuda-major": "warning"}),
        ("tensorflow==2.22.1", "h100", "580", {}),
        ("tensorflow==2.19.0", "t4", "470", {"driver-cuda-major": "warning"}),
        ("torchao==0.17.0 torch==2.8.0", "a100", "535", {}),
        ("numpy==2.2.0 pandas==2.2.3 gpustat==1.1 cuda-python==12.6.0", "v100", "535", {}),
        # Without torch, the libraries of the stack's only CUDA are there to be called.
        ("numba==0.60 nvidia-cuda-nvrtc==13.0.88", "a100", "535", OLD_DRIVER),
        ("numba==0.60 nvidia-cuda-nvrtc==13.0.88", "v100", "580", NO_CODE),
        ("numba==0.60 nvidia-cuda-nvrtc==13.0.88", "a100", "580", {}),
        ("nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime-cu12==12.8.90", "a100", "535", {}),
        ("nvidia-cublas-cu12==12.9.1.4 nvidia-cudnn-cu12==9.29.0.40", "v100", "535", NO_CODE),
        ("nvidia-cublas-cu12==12.9.1.4 nvidia-cudnn-cu12==9.10.2.21", "v100", "535", {}),
        ("jax-cuda12-pjrt==0.12.1 nvidia-cudnn-cu12==9.99", "a100", "535", UNMEASURED),
        ("onnxruntime-gpu==1.26.0 nvidia-cublas-cu12==12.99", "a100", "535", UNMEASURED),
        ("pycuda==2025.1", "v100", "535", {"unjudged-wheel": "unknown"}),
    ],
)
def test_verdicts(matrix, pins, gpu, driver, expected):
    assert severities(verdict(matrix, pins, gpu, driver=driver)) == expected


def test_an_early_lmdeploy_brings_its_triton(matrix):
    assert "lmdeploy-triton-volta" in severities(verdict(matrix, "lmdeploy==0.5.1", "v100"))


def test_torchcodec_needs_its_own_torch(matrix):
    wrong = verdict(matrix, "torchcodec==0.9.1 torch==2.10.0", "a100", driver="535")
    assert only(wrong, "torch-abi").severity == "error"
    right = verdict(matrix, "torchcodec==0.10.0 torch==2.10.0", "a100", driver="535")
    assert severities(right) == {}


def test_an_engines_helper_for_other_gpus_is_no_finding(matrix):
    chosen = verdict(matrix, "sgl-deep-ep==9", "a100", driver="580")
    assert "likely-fails" in severities(chosen)
    brought = verdict(matrix, "sglang==1.0.1", "a100", driver="580")
    assert not [f for f in brought if f.severity != "note" and "sgl-deep-ep" in f.packages]


def test_a_release_that_most_likely_fails_too_is_no_remedy(matrix):
    judge, pins = Judge(matrix, target(matrix, "v100", driver="535")), stack("jax[cuda13]==0.12.1")
    found = judge.with_remedies(pins, list(judge.stack(pins).errors))
    assert found
    assert not any(getattr(remedy, "judged", False) for f in found for remedy in f.remedies)


@pytest.mark.parametrize(
    ("pins", "severity"),
    [
        ("nvidia-cudnn-cu12==9.10.2.21 nvidia-cudnn-cu13==9.28.1.4", "warning"),
        ("onnxruntime==1.32.0 onnxruntime-gpu==1.26.0", "warning"),
        ("opencv-python==4.10.0.84 opencv-python-headless==4.10.0.84", "note"),
    ],
)
def test_shared_files(matrix, pins, severity):
    assert only(verdict(matrix, pins, "h100", driver="580"), "shared-file").severity == severity


def test_two_cudnns_that_are_both_called_are_an_error(matrix):
    libraries = ("nvidia-cudnn-cu12==9.10.2.21", "nvidia-cudnn-cu13==9.28.1.4")
    pins = stack("torch==2.16.0", "jax-cuda12-plugin==0.12.1", *libraries, complete=True)
    assert only(verdict(matrix, pins, "h100", driver="580"), "shared-file").severity == "error"


def test_a_build_script_at_the_top_of_two_wheels_is_no_finding(matrix):
    found = verdict(matrix, "flashinfer-python==0.6.6 torch-c-dlpack-ext==0.1.5", "h100")
    assert "shared-file" not in {finding.id for finding in found}


def test_versioned_libraries_do_not_crowd_out_the_file_that_every_pair_shares():
    def side(crc):
        files = ({f"p/l.so.{n}": crc, "p/the_extension.so": crc} for n in range(20))
        return {Version(str(n)): each for n, each in enumerate(files)}

    overlap = compare({"a": side(1), "b": side(2)})
    assert overlap.differing(Version("19"), Version("3")) == ["p/the_extension.so"]


def test_of_two_wheels_the_one_that_installers_take_is_measured():
    names = [f"x-1-py3-none-{tag}_x86_64.whl" for tag in ("manylinux2014", "manylinux_2_28")]
    assert wheels_for([File(name, "") for name in names], "x86_64")[0].file.filename == names[1]
