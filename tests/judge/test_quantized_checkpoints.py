"""Quantised checkpoints that run: with finer blocks, with a plugin, or just outside a rule."""

import pytest
from msgspec.structs import replace

from stackpin._core.model import Model, Quantization
from stackpin._core.stack import Launch
from stackpin._judge import Judge
from stackpin._model.config import Config
from stackpin._model.describe import describe
from tests.support.judging import only, severities, stack, target
from tests.support.models import dense

FLOAT8 = {"num_bits": 8, "type": "float"}
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GROUP = {"weights": FLOAT8 | {"block_structure": [128, 128]}, "input_activations": FLOAT8}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {"all": GROUP}}
CHANNELS = COMPRESSED | {"config_groups": {"all": GROUP | {"weights": FLOAT8}}}


def described(matrix, section, **more):
    config = dense(hidden=1024, heads=8, quantization_config=section, **more)
    return describe(Model("a/b"), Config(config, "config.json"), None, matrix)


def findings(matrix, model, pins, gpu="h100", flags=""):
    launch = Launch(("vllm", "serve", "a/b", *flags.split()))
    judge = Judge(matrix, replace(target(matrix, gpu), model=model))
    return judge.stack(stack(*pins.split(), launch=launch)).findings


@pytest.mark.parametrize(
    ("vllm", "gpu", "section", "sizes", "splits"),
    [
        ("0.28.0", "h100", BLOCKS, {}, False),
        ("0.29.0", "h100", BLOCKS, {}, True),
        ("0.36.0", "l40s", BLOCKS, {}, True),
        ("0.36.0", "a100", BLOCKS, {}, False),
        ("0.36.0", "h100", COMPRESSED, {}, False),
        ("0.36.0", "h100", BLOCKS, {"moe_intermediate_size": 1408}, False),
        ("0.36.0", "h100", BLOCKS, {"n_shared_experts": 1}, False),
        ("0.12.0", "a100", AWQ, {}, False),
        ("0.13.0", "a100", AWQ, {}, True),
    ],
)
def test_only_experts_get_finer_blocks(matrix, vllm, gpu, section, sizes, splits):
    sizes = {"num_experts": 8, "moe_intermediate_size": 1536} | sizes
    found = findings(matrix, described(matrix, section, **sizes), f"vllm=={vllm}", gpu, "-tp 8")
    assert ("model-split" not in severities(found)) is splits


@pytest.mark.parametrize(
    ("method", "plugin", "supplied"),
    [
        ("bitsandbytes", "vllm-bnb-plugin", "vllm==0.30.0 vllm-bnb-plugin==0.0.3"),
        ("bitsandbytes", "vllm-bnb-plugin", "vllm==0.30.0 vllm-bnb-plugin"),
        ("gguf", "vllm-gguf-plugin", "vllm==0.30.0 vllm-gguf-plugin==0.0.5"),
        ("gguf", "vllm-gguf-plugin", "vllm[extra-quant]==0.30.0"),
    ],
)
def test_a_plugin_supplies_its_method(matrix, method, plugin, supplied):
    model = replace(described(matrix, None), quantization=Quantization(method))
    assert "model-quantization" not in severities(findings(matrix, model, supplied))
    assert plugin in only(findings(matrix, model, "vllm==0.30.0"), "model-quantization").fix


def test_a_plugin_supplies_no_other_method(matrix):
    model = described(matrix, {"load_in_4bit": True})
    found = findings(matrix, model, "vllm[extra-quant]==0.30.0 vllm-gguf-plugin==0.0.5")
    assert severities(found)["model-quantization"] == "error"


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm}


NVFP4, MIXED = modelopt("NVFP4"), modelopt("MIXED_PRECISION")
MXFP4, ROUNDED = {"quant_method": "mxfp4"}, {"quant_method": "auto-round", "bits": 4}
B12X = "--linear-backend flashinfer_b12x"
DRAFT = '--moe-backend marlin --speculative-config {"method":"mtp"}'
MARLIN = '--kernel-config {"linear_backend":"marlin"}'


@pytest.mark.parametrize(
    ("rule", "vllm", "fails", "change"),
    [
        ("vllm-cutlass-sm103-cuda-12", "0.19.1", {"gpu": "b300"}, {"section": MXFP4}),
        (
            "fp4-vllm-linear-backend",
            "0.25.1",
            {"section": MIXED, "flags": B12X},
            {"section": NVFP4},
        ),
        ("moe-vllm-marlin-draft", "0.28.0", {"flags": DRAFT}, {"section": BLOCKS}),
        ("moe-vllm-marlin-draft", "0.28.0", {"flags": DRAFT}, {"model_type": "gemma4"}),
        ("fp8-moe-vllm-channels", "0.8.3", {"section": CHANNELS}, {"gpu": "h100"}),
        (
            "marlin-vllm-qwen35-split",
            "0.19.1",
            {"section": ROUNDED, "flags": "-tp 4"},
            {"flags": "-tp 2"},
        ),
        (
            "fp8-vllm-cutlass-ampere-modelopt",
            "0.29.0",
            {"section": MIXED, "gpu": "a100"},
            {"flags": MARLIN},
        ),
    ],
)
def test_a_rule_spares_the_setup_that_works(matrix, rule, vllm, fails, change):
    def found(section=NVFP4, model_type="qwen3_5_moe", gpu="l40s", flags=""):
        model = described(matrix, section, model_type=model_type, num_experts=8)
        return severities(findings(matrix, model, f"vllm=={vllm}", gpu, flags))

    assert rule in found(**fails)
    assert rule not in found(**fails | change)
