"""Both ends of the rules about a quantisation or a model, and the flags that avoid them."""

import pytest
from msgspec.structs import replace

from stackpin._core.model import Model
from stackpin._core.stack import Launch
from stackpin._judge import Judge
from stackpin._matrix.rules import rules
from stackpin._model.config import Config
from stackpin._model.describe import describe, with_tokenizer
from tests.support.judging import only, severities, stack, target, verdict
from tests.support.models import dense


def compressed(inputs=None, **weights):
    group = {"weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"all": group}}


def quantized(section, model_type="qwen3", **more):
    return dense(model_type, quantization_config=section, **more)


FP8 = quantized({"quant_method": "fp8"})
BLOCKS = quantized({"quant_method": "fp8", "weight_block_size": [128, 128]})
QWEN35 = BLOCKS | {"model_type": "qwen3_5"}
NEXT = BLOCKS | {"model_type": "qwen3_next"}
GLM4 = dense("glm4", architectures=["Glm4ForCausalLM"])
GPTQ = quantized({"quant_method": "gptq", "bits": 4, "sym": True})
ZERO_POINTS = quantized({"quant_method": "gptq", "bits": 4, "sym": False})
INT8 = quantized(compressed({"num_bits": 8}, num_bits=8))
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 128}
ASYMMETRIC = quantized(compressed(num_bits=4, symmetric=False), "qwen3_moe", **EXPERTS)
SYMMETRIC = quantized(compressed(num_bits=4, symmetric=True), "qwen3_moe", **EXPERTS)
NEW_KEYS = quantized(compressed(num_bits=4, zp_dtype=None))
NVFP4 = quantized({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "qwen3_moe", **EXPERTS)
MXFP4 = quantized({"quant_method": "mxfp4"}, "qwen3_moe", **EXPERTS)
FLOAT8 = {"num_bits": 8, "type": "float"}
CHANNELS = quantized(compressed(FLOAT8, **FLOAT8, strategy="channel"), "glm4_moe", **EXPERTS)
COMPRESSED_BLOCKS = quantized(compressed(FLOAT8, **FLOAT8, block_structure=[128, 128]))
GLM4_BLOCKS = BLOCKS | EXPERTS | {"model_type": "glm4_moe"}
AWQ_EXPERTS = quantized({"quant_method": "awq", "bits": 4}, "qwen3_moe", **EXPERTS)
AWQ_MIXTRAL = AWQ_EXPERTS | {"model_type": "mixtral"}
BNB_MIXTRAL = quantized({"load_in_4bit": True}, "mixtral", **EXPERTS)
QWEN35_EXPERTS = QWEN35 | {"model_type": "qwen3_5_moe", "num_experts": 8}
DEEP_GEMM = "vllm-deep-gemm-sm120"
ROUTER = "vllm-fastapi-included-router"
INTERLEAVED = "vllm-transformers-gemma3-interleaved"
MODEL_OF = {
    INTERLEAVED: dense("gemma3"),
    "fp4-moe-sglang-sm110": NVFP4,
    "sglang-transformers-head-dim": dense("mixtral"),
    "fp4-moe-sglang-sm120": NVFP4,
    "fp8-moe-vllm-sm120": CHANNELS,
    "fp8-blocks-sglang-ampere": BLOCKS,
    "sglang-awq-gptq-need-vllm": AWQ_EXPERTS,
}


def judge_for(matrix, gpu, config):
    model = config and describe(Model("a/b"), Config(config, "config.json"), None, matrix)
    return Judge(matrix, replace(target(matrix, gpu), model=model))


def severity(judge, matrix, rule_id, pins):
    rule = next(rule for rule in rules(matrix) if rule.id == rule_id)
    found = judge.rule_finding(rule, pins)
    return found and found.severity


@pytest.mark.parametrize(
    ("rule", "vllm", "gpu", "config", "expected"),
    [
        (DEEP_GEMM, "0.23.0", "rtx-5090", BLOCKS, None),
        (DEEP_GEMM, "0.24.0", "rtx-5090", BLOCKS, "error"),
        (DEEP_GEMM, "0.26.0", "rtx-5090", BLOCKS, None),
        (DEEP_GEMM, "0.27.1", "rtx-5090", BLOCKS, "error"),
        (DEEP_GEMM, "0.28.0", "rtx-5090", BLOCKS, None),
        (DEEP_GEMM, "0.27.1", "h100", BLOCKS, None),
        (DEEP_GEMM, "0.27.1", "rtx-5090", FP8, None),
        (DEEP_GEMM, "0.27.1", "rtx-5090", QWEN35, None),
        (f"{DEEP_GEMM}-qwen35", "0.24.0", "rtx-5090", QWEN35, "error"),
        (DEEP_GEMM, "0.27.1", "rtx-5090", QWEN35_EXPERTS, None),
        (f"{DEEP_GEMM}-experts", "0.27.1", "rtx-5090", QWEN35_EXPERTS, "error"),
        ("gptq-vllm-bitblas", "0.8.5.post1", "t4", GPTQ, "error"),
        ("gptq-vllm-bitblas", "0.8.5.post1", "t4", ZERO_POINTS, None),
        ("gptq-vllm-bitblas", "0.8.5.post1", "a100", GPTQ, None),
        ("int8-vllm-blackwell", "0.28.0", "b200", INT8, "warning"),
        ("int8-vllm-blackwell", "0.28.0", "b200", FP8, None),
        ("asymmetric-moe-vllm", "0.22.1", "a100", ASYMMETRIC, "error"),
        ("asymmetric-moe-vllm", "0.22.1", "a100", SYMMETRIC, None),
        ("vllm-compressed-tensors-keys", "0.13.0", "a100", NEW_KEYS, "warning"),
        ("vllm-compressed-tensors-keys", "0.13.0", "a100", SYMMETRIC, None),
        ("vllm-nemotron-nas", "0.7.3", "a100", dense("nemotron-nas"), "error"),
        ("vllm-nemotron-nas", "0.7.3", "a100", None, None),
        ("vllm-gemma2-needs-flashinfer", "0.5.1", "a100", dense("gemma2"), "error"),
        ("vllm-gemma2-needs-flashinfer", "0.5.3.post1", "t4", dense("gemma2"), "error"),
        ("vllm-gemma2-needs-flashinfer", "0.5.4", "a100", dense("gemma2"), None),
        ("vllm-glm4-residual", "0.8.4", "a100", GLM4, "warning"),
        ("vllm-glm4-residual", "0.8.5", "a100", GLM4, None),
        ("fp8-moe-vllm-sm120", "0.14.1", "rtx-5090", CHANNELS, "error"),
        ("fp8-moe-vllm-sm120", "0.14.1", "rtx-5090", GLM4_BLOCKS, None),
        ("awq-moe-vllm-turing-marlin", "0.13.0", "t4", AWQ_EXPERTS, "warning"),
        ("awq-moe-vllm-turing-marlin", "0.14.0", "t4", AWQ_EXPERTS, None),
        ("awq-moe-vllm-turing-marlin", "0.10.2", "t4", AWQ_MIXTRAL, "warning"),
        ("fp8-blocks-vllm-ampere", "0.8.5", "a100", BLOCKS, "error"),
        ("fp8-blocks-vllm-ampere", "0.8.5", "a100", COMPRESSED_BLOCKS, None),
        ("vllm-deep-gemm-qwen35-compressed", "0.19.1", "b200", QWEN35, None),
        ("awq-moe-vllm-named", "0.8.5", "a100", AWQ_EXPERTS, None),
        ("gptq-vllm-fused-weights", "0.5.5", "a100", GPTQ | {"model_type": "phi3"}, "warning"),
        ("gptq-vllm-fused-weights", "0.5.5", "a100", ZERO_POINTS | {"model_type": "phi3"}, None),
        ("bitsandbytes-moe-vllm", "0.10.0", "a100", BNB_MIXTRAL, "error"),
        ("fp4-moe-vllm-sm120-absent", "0.11.0", "rtx-5090", NVFP4, "error"),
        ("fp4-moe-vllm-sm120-absent", "0.11.0", "rtx-5090", MXFP4, None),
        ("fp8-vllm-qwen3-next", "0.10.2", "h100", NEXT, "error"),
        ("fp8-vllm-qwen3-next", "0.11.0", "h100", NEXT, None),
        ("fp8-vllm-qwen3-next", "0.10.2", "h100", BLOCKS, None),
        ("fp8-vllm-qwen3-next", "0.10.2", "h100", dense("qwen3_next"), None),
    ],
)
def test_a_rule_holds_only_for_its_releases_and_models(matrix, rule, vllm, gpu, config, expected):
    judge = judge_for(matrix, gpu, config)
    assert severity(judge, matrix, rule, stack(f"vllm=={vllm}")) == expected


@pytest.mark.parametrize(
    ("rule", "vllm", "gpu", "config", "flag"),
    [
        (DEEP_GEMM, "0.24.0", "rtx-5090", BLOCKS, "VLLM_USE_DEEP_GEMM=0"),
        ("gptq-vllm-bitblas", "0.8.5", "t4", GPTQ, "--quantization gptq"),
    ],
)
def test_the_chosen_launch_avoids_the_kernel(matrix, rule, vllm, gpu, config, flag):
    judge = judge_for(matrix, gpu, config)
    assert flag in " ".join(judge.launch(stack(f"vllm=={vllm}")).words)
    assert severity(judge, matrix, rule, stack(f"vllm=={vllm}", launch=Launch.of([flag]))) is None


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        ({"tokenizer_class": "TokenizersBackend"}, "warning"),
        ({"tokenizer_class": "TokenizersBackend", "auto_map": {"AutoTokenizer": ["a.B"]}}, None),
        ({"tokenizer_class": "Qwen2Tokenizer"}, None),
    ],
)
def test_a_tokenizer_that_transformers_5_saved_needs_it(matrix, tokenizer, expected):
    config = Config(dense(), "config.json")
    model = describe(Model("a/b"), config, None, matrix)
    model = with_tokenizer(model, config, Config(tokenizer, "tokenizer"), Config({}, "sentence"))
    judge = Judge(matrix, replace(target(matrix, "a100"), model=model))
    pins = stack("transformers==4.57.6")
    assert severity(judge, matrix, "transformers-5-tokenizer-class", pins) == expected


@pytest.mark.parametrize(
    ("rule", "pins", "gpu", "holds"),
    [
        ("sglang-outlines-json-schema", "sglang==0.4.2.post3 outlines==0.1.11", "a100", True),
        ("sglang-outlines-json-schema", "sglang==0.4.2.post4 outlines==0.1.11", "a100", False),
        ("triton-key-absent", "torch==2.4.0 triton==2.0.0", "a100", False),
        ("triton-key-absent", "torch==2.4.0 triton==2.1.0", "a100", True),
        (f"{ROUTER}-unlisted", "vllm==0.8.4 fastapi==0.137.0", "a100", False),
        (f"{ROUTER}-unlisted", "vllm==0.8.5 fastapi==0.137.0", "a100", True),
        (f"{ROUTER}-v0", "vllm==0.8.4 fastapi==0.137.0", "a100", False),
        (f"{ROUTER}-v0", "vllm==0.8.4 fastapi==0.137.0", "t4", True),
        ("vllm-nixl-cuda-13", "vllm==0.19.1 nixl-cu13==0.9.0 torch==2.10.0", "a100", False),
        ("vllm-nixl-cuda-13", "vllm==0.19.1 nixl-cu13==1.0.1 torch==2.10.0", "a100", True),
        ("vllm-nixl-cuda-13", "vllm==0.19.1 nixl-cu13==1.3.0 torch==2.10.0", "a100", False),
        ("vllm-triton-cache-dirs-parallel", "vllm==0.5.3 triton==3.4.0", "a100", False),
        ("vllm-outlines-json-schema-request", "vllm==0.6.2 outlines==0.1.9", "a100", True),
        ("vllm-outlines-json-schema-request", "vllm==0.6.3 outlines==0.1.9", "a100", False),
        (INTERLEAVED, "vllm==0.10.0 transformers==4.56.2", "a100", False),
        (INTERLEAVED, "vllm==0.10.0 transformers==4.57.0", "a100", True),
        (INTERLEAVED, "vllm==0.10.1 transformers==4.57.0", "a100", False),
        ("fp4-moe-sglang-sm110", "sglang==0.5.8.post1", "thor", True),
        ("fp4-moe-sglang-sm110", "sglang==0.5.21", "thor", True),
        ("fp4-moe-sglang-sm110", "sglang==0.5.22", "thor", False),
        ("fp4-moe-sglang-sm120", "sglang==0.5.4.post3", "rtx-5090", True),
        ("sglang-flashinfer-sampler", "sglang==0.2.5 flashinfer==0.1.6", "t4", False),
        ("sglang-transformers-head-dim", "sglang==0.4.6 transformers==4.52.3", "a100", True),
        ("fp4-moe-sglang-sm120", "sglang==0.5.3", "thor", False),
        ("fp8-moe-vllm-sm120", "vllm==0.15.0", "gb10", True),
        ("fp8-moe-vllm-sm120", "vllm==0.15.0", "b200", False),
        ("flash-attn-before-torch-22", "flash-attn==1.0.9 torch==2.2.2", "a100", True),
        ("fp8-blocks-sglang-ampere", "sglang==0.5.0rc2", "a100", True),
        ("sglang-awq-gptq-need-vllm", "sglang==0.5.0rc1", "a100", True),
        ("sglang-awq-gptq-need-vllm", "sglang==0.5.0rc2", "a100", False),
    ],
)
def test_a_rule_follows_the_branch_that_runs(matrix, rule, pins, gpu, holds):
    judge = judge_for(matrix, gpu, MODEL_OF.get(rule))
    assert bool(severity(judge, matrix, rule, stack(*pins.split()))) is holds


@pytest.mark.parametrize(
    ("version", "expected"), [("0.10.1.1", ["warning"]), ("0.10.2", []), ("0.11.0", ["error"])]
)
def test_newer_syntax_on_python_39_stops_what_imports_it(matrix, version, expected):
    judge = Judge(matrix, target(matrix, "a100", python="3.9"))
    found = judge.stack(stack(f"vllm=={version}")).findings
    assert [f.severity for f in found if "syntax from 3.10" in f.message] == expected


CACHE = "flashinfer-jit-cache-version", "flashinfer-python==0.6.8 flashinfer-jit-cache=="
SCHEMA = "sglang-outlines-json-schema", "outlines==0.1.11 sglang=="
XGRAMMAR = Launch.of(["--grammar-backend xgrammar"])
CACHING = Launch.of(["--enable-prefix-caching"])
BY_FLASHINFER = Launch.of(["--enable-prefix-caching", "VLLM_ATTENTION_BACKEND=FLASHINFER"])
NIGHTLY = "triton-nightly-torch-2.1", "torch==2.1.2 triton-nightly sglang=="


@pytest.mark.parametrize(
    ("rule", "pins", "version", "launch", "expected"),
    [
        (*CACHE, "0.6.8.post1", Launch(), "warning"),
        (*CACHE, "0.6.9", Launch(), "error"),
        (*SCHEMA, "0.4.1.post6", XGRAMMAR, "error"),
        (*SCHEMA, "0.4.1.post7", XGRAMMAR, "warning"),
        (*SCHEMA, "0.4.1.post7", Launch(), "error"),
        ("triton-volta-mma", "triton==3.0.0 lmdeploy==", "0.6.5", CACHING, None),
        ("triton-3.3-half-dot", "triton==3.3.1 lmdeploy==", "0.9.2", CACHING, "warning"),
        ("triton-3.3-half-dot", "triton==3.3.0 vllm==", "0.9.2", CACHING, "error"),
        ("triton-3.3-half-dot", "triton==3.3.0 vllm==", "0.9.2", BY_FLASHINFER, "warning"),
        (*NIGHTLY, "0.1.14", Launch(), "warning"),
        (*NIGHTLY, "0.1.15", Launch(), "error"),
        (*CACHE, "0.6.9", Launch.of(["FLASHINFER_DISABLE_VERSION_CHECK=true"]), None),
    ],
)
def test_a_path_around_the_failure_is_no_error(matrix, rule, pins, version, launch, expected):
    pins = stack(*(pins + version).split(), launch=launch)
    assert severity(judge_for(matrix, "v100", None), matrix, rule, pins) == expected


@pytest.mark.parametrize(("config", "expected"), [(SYMMETRIC, "warning"), (None, "note")])
def test_compressed_experts_need_the_driver_for_marlins_ptx(matrix, config, expected):
    model = config and describe(Model("a/b"), Config(config, "config.json"), None, matrix)
    machine = replace(target(matrix, "h200", driver="570.133.20"), model=model)
    found = Judge(matrix, machine).stack(stack("vllm==0.18.0")).findings
    assert [f.severity for f in found if "Marlin" in f.message] == [expected]


def test_no_judged_fix_swaps_the_torch_under_an_unmeasured_engine(matrix):
    machine = target(matrix, "v100", features=["chunked-prefill"])
    report = Judge(matrix, machine).stack(stack("vllm==0.8.6", "torch==2.6.0"))
    finding = only(report.findings, "triton-volta-slice-layout")
    assert "--no-enable-chunked-prefill" in finding.fix and "torch==" not in finding.fix


@pytest.mark.parametrize(
    ("pins", "gpu", "expected"),
    [
        ("transformers==4.57.6", "a100", "error"),
        ("transformers==4.57.6", "h100", None),
        ("transformers==4.57.6 vllm==0.11.0", "a100", None),
    ],
)
def test_transformers_runs_fbgemm_from_hopper(matrix, pins, gpu, expected):
    judge = judge_for(matrix, gpu, quantized({"quant_method": "fbgemm_fp8"}))
    assert severity(judge, matrix, "fbgemm-transformers-hopper", stack(*pins.split())) == expected


@pytest.mark.parametrize(
    ("pins", "flags", "expected"),
    [
        ("lmdeploy==0.7.0.post2 transformers==4.49.0", [], "warning"),
        ("lmdeploy==0.7.0.post2 transformers==4.49.0", ["--backend pytorch"], "error"),
        ("lmdeploy==0.7.0.post3 transformers==4.49.0", [], None),
        ("lmdeploy==0.7.0.post2 transformers==4.48.3", [], None),
    ],
)
def test_lmdeploys_pytorch_engine_needs_logits_warper(matrix, pins, flags, expected):
    judge, pins = judge_for(matrix, "a100", None), stack(*pins.split(), launch=Launch.of(flags))
    assert severity(judge, matrix, "lmdeploy-transformers-logits-warper", pins) == expected


@pytest.mark.parametrize(
    ("flag", "fails"),
    [("--tensor-parallel-size 4", True), ("-tp=2", True), ("-tp 1", False), ("-tp $N", False)],
)
def test_the_launch_shows_tensor_parallelism_without_a_model(matrix, flag, fails):
    assert flashinfer_comm_fails(matrix, "0.23.0", flag, "--enforce-eager") == fails


def test_vllm_imports_flashinfer_comm_to_compile_on_one_gpu(matrix):
    assert flashinfer_comm_fails(matrix, "0.23.0", "-tp 1")


def test_a_later_vllm_imports_flashinfer_comm_at_every_start(matrix):
    assert flashinfer_comm_fails(matrix, "0.27.1", "-tp 1", "--enforce-eager")


def flashinfer_comm_fails(matrix, vllm, *flags):
    pins = stack(f"vllm=={vllm}", "flashinfer-python==0.6.16.post3", launch=Launch.of(flags))
    found = verdict(matrix, pins, "b200", python="3.10")
    return any("needs Python 3.12" in f.message and f.severity == "error" for f in found)


@pytest.mark.parametrize(
    ("release", "toolkit", "fails"),
    [
        ("0.2.13", "12.2", True),
        ("0.2.13", "12.8", False),
        ("0.2.12", "12.2", False),
        ("0.2.14", "12.2", False),
    ],
)
def test_one_flashinfer_release_needs_a_newer_toolkit(matrix, release, toolkit, fails):
    found = verdict(matrix, f"vllm==0.10.1.1 flashinfer-python=={release}", "a10g", toolkit=toolkit)
    assert any("template-stub" in f.message and f.severity == "error" for f in found) == fails


@pytest.mark.parametrize(
    ("gpu", "flags", "expected"),
    [
        ("v100", [], "warning"),
        ("t4", [], "warning"),
        ("v100", ["VLLM_USE_FLASHINFER_SAMPLER=0"], None),
        ("a100", [], None),
    ],
)
def test_vllms_image_brings_a_flashinfer_that_samples(matrix, gpu, flags, expected):
    image = stack(image="vllm/vllm-openai:v0.11.0", launch=Launch.of(flags))
    assert severities(verdict(matrix, image, gpu)).get("flashinfer-in-vllm-image") == expected


@pytest.mark.parametrize(("gpu", "expected"), [("v100", "warning"), ("t4", None)])
def test_the_image_before_it_fails_only_below_turing(matrix, gpu, expected):
    found = severities(verdict(matrix, stack(image="vllm/vllm-openai:v0.10.2"), gpu))
    assert found.get("flashinfer-in-vllm-image-volta") == expected


@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [
        ("0.24.0", ["VLLM_USE_FLASHINFER_SAMPLER=1"], "error"),
        ("0.24.0", [], None),
        ("0.23.0", ["VLLM_USE_FLASHINFER_SAMPLER=1"], None),
    ],
)
def test_turing_refuses_flashinfers_sampler_only_if_asked(matrix, version, flags, expected):
    pins = stack(f"vllm=={version}", launch=Launch.of(flags))
    assert severities(verdict(matrix, pins, "t4")).get("flashinfer-vllm-turing") == expected


def test_gemma_2_is_not_sent_to_an_older_vllm_that_refuses_it_too(matrix):
    config = dense("gemma2", architectures=["Gemma2ForCausalLM"], attn_logit_softcapping=50.0)
    found = judge_for(matrix, "t4", config).stack(stack("vllm==0.5.5")).findings
    assert "vllm==0.5." not in only(found, "vllm-xformers-soft-cap").fix


OLD_SERVER = ("vllm==0.4.2", "pydantic==2.8.2")


@pytest.mark.parametrize(
    ("rule", "pins", "expected"),
    [
        ("sympy-mpmath-14", ("sympy==1.12", "mpmath==1.4.0a0"), "error"),
        ("sympy-mpmath-14", ("sympy==1.12", "mpmath==1.4.0"), None),
        ("sympy-mpmath-15", ("sympy==1.12", "mpmath==1.5.0a0"), "error"),
        ("tritonserver-numpy-2", ("tritonserver==2.52.0", "numpy==2.1.2"), None),
        ("trtllm-019-torch-27", ("tensorrt-llm==0.20.0rc2", "torch==2.7.0"), "warning"),
        ("trtllm-019-torch-27", ("tensorrt-llm==0.20.0rc3", "torch==2.7.0"), None),
        ("trtllm-pynvml-12", ("tensorrt-llm==0.16.0.dev2024112600", "pynvml==12.0.0"), "error"),
        ("vllm-fastapi-pydantic-schema", (*OLD_SERVER, "fastapi==0.115.0"), "error"),
        ("vllm-fastapi-pydantic-schema", (*OLD_SERVER, "fastapi==0.115.1"), None),
        ("flash-attn-blackwell", ("flash-attn==1.0.9",), "warning"),
        ("flash-attn-blackwell", ("flash-attn==2.7.2.post1",), "warning"),
        ("flash-attn-blackwell", ("flash-attn==2.7.3",), None),
        ("tensorrt-llm-python-3.10-or-3.12", ("tensorrt-llm==1.0.0",), "error"),
    ],
)
def test_the_ends_that_no_passage_decides(matrix, rule, pins, expected):
    judge = Judge(matrix, target(matrix, "b200", python="3.11"))
    assert severity(judge, matrix, rule, stack(*pins)) == expected


@pytest.mark.parametrize(("stages", "expected"), [("1", "warning"), ("2", None), ("10", None)])
def test_the_first_fused_all_reduce_spares_a_pipeline(matrix, stages, expected):
    model = describe(Model("a/b"), Config(FP8 | {"model_type": "qwen3_5"}, "c"), None, matrix)
    split = replace(target(matrix, "h100", features=["tensor-parallel"]), model=model)
    pins = replace(stack("vllm==0.23.0"), launch=Launch(("vllm", "serve", "m", "-pp", stages)))
    found = severity(Judge(matrix, split), matrix, "fp4-vllm-fused-all-reduce-early", pins)
    assert found == expected


@pytest.mark.parametrize("model_type", ["starcoder2", "phimoe"])
def test_a_window_in_every_layer_refuses_prefix_caching(matrix, model_type):
    config = Config(dense(model_type, sliding_window=4096), "config.json")
    model = describe(Model("a/b"), config, None, matrix)
    judge = Judge(matrix, replace(target(matrix, "h100", features=["prefix-caching"]), model=model))
    assert severity(judge, matrix, "vllm-prefix-caching-window", stack("vllm==0.6.3")) == "error"


def test_a_refused_fp8_checkpoint_is_not_told_to_be_fp8(matrix):
    config = Config(quantized(compressed(FLOAT8, **FLOAT8)), "config.json")
    t4 = replace(target(matrix, "t4"), model=describe(Model("a/b"), config, None, matrix))
    found = Judge(matrix, t4).stack(stack("vllm==0.15.0")).findings
    assert only(found, "model-quantization").fix.endswith("a checkpoint in AWQ or GPTQ.")


@pytest.mark.parametrize(("model_type", "expected"), [("qwen3_5", "warning"), ("gemma3", None)])
def test_only_a_residual_norm_is_fused_with_the_all_reduce(matrix, model_type, expected):
    config = Config(FP8 | {"model_type": model_type}, "config.json")
    model = describe(Model("a/b"), config, None, matrix)
    split = target(matrix, "h100", features=["tensor-parallel"])
    judge = Judge(matrix, replace(split, model=model))
    assert severity(judge, matrix, "fp4-vllm-fused-all-reduce", stack("vllm==0.25.0")) == expected


@pytest.mark.parametrize(("size", "expected"), [(128, None), (256, "error")])
def test_an_fp8_cache_fits_turing_only_with_narrow_heads(matrix, size, expected):
    model = describe(Model("a/b"), Config(dense(head_dim=size), "config.json"), None, matrix)
    judge = Judge(matrix, replace(target(matrix, "t4", features=["fp8-kv-cache"]), model=model))
    found = severities(judge.stack(stack("vllm==0.22.0")).findings)
    assert found.get("vllm-flashinfer-turing-prefill-fp8") == expected


@pytest.mark.parametrize(("triton", "expected"), [("3.2.0", "warning"), ("3.3.0", None)])
def test_triton_compiles_bfloat16_for_old_gpus_from_3_3(matrix, triton, expected):
    judge = Judge(matrix, target(matrix, "t4", features=["bf16"]))
    assert severity(judge, matrix, "bf16-hardware", stack(f"triton=={triton}")) == expected


@pytest.mark.parametrize(
    ("rule", "pin", "gpu", "config", "method"),
    [
        ("gptq-vllm-bitblas", "vllm==0.8.5", "t4", GPTQ | EXPERTS, "moe_wna16"),
        ("awq-moe-vllm-turing", "vllm==0.8.5", "t4", AWQ_EXPERTS, "moe_wna16"),
        ("fp8-moe-sglang", "sglang==0.5.16", "a100", GLM4_BLOCKS, "humming"),
    ],
)
def test_another_method_avoids_the_kernel(matrix, rule, pin, gpu, config, method):
    judge, launch = judge_for(matrix, gpu, config), Launch.of([f"--quantization {method}"])
    assert severity(judge, matrix, rule, stack(pin))
    assert severity(judge, matrix, rule, stack(pin, launch=launch)) is None


@pytest.mark.parametrize(
    ("rule", "vllm", "gpu", "config", "plain", "with_lora"),
    [
        ("fp8-moe-vllm-lora", "0.11.0", "a100", GLM4_BLOCKS, None, None),
        ("fp8-moe-vllm-lora", "0.11.1", "a100", GLM4_BLOCKS, None, "error"),
        ("fp8-moe-vllm-lora", "0.13.0", "a100", CHANNELS, None, "error"),
        ("fp8-moe-vllm-lora", "0.19.1", "a100", CHANNELS, None, "error"),
        ("fp8-moe-vllm-lora", "0.20.0", "a100", CHANNELS, None, None),
        ("fp8-moe-vllm-sm120", "0.15.0", "rtx-5090", CHANNELS, "error", None),
    ],
)
def test_lora_sends_fp8_experts_to_triton(matrix, rule, vllm, gpu, config, plain, with_lora):
    judge, pin = judge_for(matrix, gpu, config), f"vllm=={vllm}"
    assert severity(judge, matrix, rule, stack(pin)) == plain
    launch = Launch.of(["--enable-lora"])
    assert severity(judge, matrix, rule, stack(pin, launch=launch)) == with_lora


DUAL, STREAMS = "vllm-lora-dependent-launch-dual-stream", "VLLM_LORA_ENABLE_DUAL_STREAM=1"
LORA, RANK = "--enable-lora", "--max-lora-rank"
OFF = ["--disable-flashinfer", "--disable-flashinfer-sampling"]


@pytest.mark.parametrize(
    ("rule", "pins", "flags", "expected"),
    [
        (DUAL, "vllm==0.20.0 triton==3.6.0", [LORA, STREAMS], None),
        (DUAL, "vllm==0.20.0 triton==3.6.0", [LORA, f"{RANK} 64"], None),
        (DUAL, "vllm==0.20.0 triton==3.6.0", [LORA, STREAMS, f"{RANK} 64"], "warning"),
        ("vllm-lora-dependent-launch", "vllm==0.13.0", [LORA, f"{RANK} 8"], None),
        ("vllm-lora-dependent-launch", "vllm==0.13.0", [LORA, f"{RANK} 1"], None),
        ("vllm-lora-dependent-launch", "vllm==0.13.0", [LORA, f"{RANK} 16"], "error"),
        ("sglang-flashinfer-before-0.1.0", "sglang==0.2.6 flashinfer==0.0.9", OFF, "error"),
        ("sglang-flashinfer-before-0.1.4", "sglang==0.2.13 flashinfer==0.1.3", OFF, "error"),
    ],
)
def test_a_rule_holds_only_for_its_launches(matrix, rule, pins, flags, expected):
    launched = stack(*pins.split(), launch=Launch.of(flags))
    assert severity(judge_for(matrix, "b200", None), matrix, rule, launched) == expected


@pytest.mark.parametrize(
    ("torch", "expected"),
    [("2.1.2", "warning"), ("2.1.2+cu121", None), ("2.2.0+cu121", "warning")],
)
def test_a_static_torch_needs_no_nvjitlink(matrix, torch, expected):
    judge = Judge(matrix, target(matrix, "a100", toolkit="12.0"))
    assert severity(judge, matrix, "torch-nvjitlink-121", stack(f"torch=={torch}")) == expected


OFFLOAD = "vllm-offload-ignored", ["--cpu-offload-gb 10"]
BIASES = "fp8-flag-vllm-biases", ["--quantization fp8"]
ROPE = "vllm-rope-scaling-type", ['--rope-scaling {"type":"yarn"}']
DRAFT = "vllm-v1-lora-speculation", [LORA, "--speculative-config {}", "VLLM_USE_V1=1"]
PACKED = "vllm-latent-packed-weights", []


@pytest.mark.parametrize(
    ("case", "vllm", "fails", "runs"),
    [
        (OFFLOAD, "0.22.0", dense("qwen3"), dense("llama")),
        (OFFLOAD, "0.23.0", dense("qwen3"), GPTQ),
        (OFFLOAD, "0.25.0", GPTQ, dense("qwen3_5")),
        (BIASES, "0.20.0", dense("qwen2"), FP8 | {"model_type": "qwen2"}),
        (ROPE, "0.8.5", dense("qwen2"), dense("gemma3", vision_config={"hidden_size": 64})),
        (DRAFT, "0.10.0", dense("llama"), dense("qwen2")),
        (
            PACKED,
            "0.22.0",
            quantized(compressed(num_bits=4), "deepseek_v3"),
            quantized(compressed(num_bits=4, type="float"), "deepseek_v3"),
        ),
    ],
)
def test_a_model_that_takes_another_path_is_spared(matrix, case, vllm, fails, runs):
    rule, flags = case
    pins = stack(f"vllm=={vllm}", launch=Launch.of(flags))
    assert severity(judge_for(matrix, "b200", fails), matrix, rule, pins)
    assert not severity(judge_for(matrix, "b200", runs), matrix, rule, pins)


@pytest.mark.parametrize(
    ("rule", "model_type", "wrong", "right"),
    [
        ("transformers-deepseek-tokenizer", "deepseek_v3", "5.3.0", "5.2.0"),
        ("transformers-deepseek-tokenizer", "deepseek_v3", "5.6.0", "5.5.4"),
        ("transformers-olmo2-tokenizer", "olmo2", "5.6.0", "5.5.4"),
    ],
)
def test_a_tokenizer_is_wrong_in_some_releases_only(matrix, rule, model_type, wrong, right):
    judge = judge_for(matrix, "a100", dense(model_type))
    assert severity(judge, matrix, rule, stack(f"transformers=={wrong}")) == "warning"
    assert not severity(judge, matrix, rule, stack(f"transformers=={right}"))


@pytest.mark.parametrize(("complete", "expected"), [(False, "warning"), (True, None)])
def test_only_a_complete_list_rules_out_an_optional_package(matrix, complete, expected):
    pins = stack("torch==1.10.0", "setuptools==60.0.0", complete=complete)
    judge = judge_for(matrix, "v100", dense())
    assert severity(judge, matrix, "torch-tensorboard-distutils", pins) == expected


NEXT_INT4 = quantized(compressed(num_bits=4), "qwen3_next")
QWEN35_CHANNELS = CHANNELS | {"model_type": "qwen3_5"}
GRANITE4_CHANNELS = CHANNELS | {"model_type": "granitemoehybrid"}
DRAFTS = ["--speculative-algorithm NEXTN"]


@pytest.mark.parametrize(
    ("rule", "pin", "config", "flags"),
    [
        ("sglang-qwen3-next-packed", "sglang==0.5.14", NEXT_INT4, []),
        ("sglang-qwen3-5-tensor-scales", "sglang==0.5.10", QWEN35_CHANNELS, []),
        ("sglang-deepseek-unquantised", "sglang==0.5.3", dense("deepseek_v3"), []),
        ("sglang-mamba-draft-slot", "sglang==0.5.14", QWEN35, DRAFTS),
        ("sglang-gptq-vision-tower", "sglang==1.0.1", GPTQ | {"model_type": "qwen2_5_vl"}, []),
        ("vllm-ernie-shared-experts", "vllm==0.10.0", dense("ernie4_5_moe"), []),
        ("vllm-granite4-quantized-experts", "vllm==0.25.0", GRANITE4_CHANNELS, []),
    ],
)
def test_a_common_setup_that_works_gets_no_warning(matrix, rule, pin, config, flags):
    judge = judge_for(matrix, "h100", config)
    assert severity(judge, matrix, rule, stack(pin, launch=Launch.of(flags))) is None


@pytest.mark.parametrize(("flags", "expected"), [([], None), (["--backend pytorch"], "error")])
def test_a_model_that_turbomind_serves_escapes_the_other_engines_fault(matrix, flags, expected):
    config = dense("llama", architectures=["LlamaForCausalLM"], head_dim=128)
    judge = judge_for(matrix, "sm_86", config)
    pins = stack("lmdeploy==0.8.0", launch=Launch.of(flags))
    assert severity(judge, matrix, "lmdeploy-attention-shared-memory", pins) == expected
