"""What the bundled matrix says that releases serve."""

import pytest
from packaging.version import Version

from stackpin._core.model import Quantization
from stackpin._matrix.model_limits import (
    attention_backends,
    bfloat16_fallback,
    documented,
    memory_share,
)
from stackpin._matrix.serves import find_release, measured_releases, releases_where
from stackpin._matrix.store import Matrix, bundled_root

MATRIX = Matrix([bundled_root()])
AWQ = Quantization("awq", "W4A16", 4)
BNB = Quantization("bitsandbytes", "NF4", 4)


def release(text, **pins):
    package, version = text.split()
    return find_release(MATRIX, package, Version(version), {n: Version(v) for n, v in pins.items()})


def test_support_has_holes_and_ends():
    llama4 = releases_where(MATRIX, "vllm", lambda r: r.architecture("Llama4ForCausalLM"))
    assert llama4[:2] == [Version("0.8.3"), Version("0.10.1")]
    qwen = releases_where(MATRIX, "vllm", lambda r: r.architecture("QWenLMHeadModel"))
    assert qwen[-1] == Version("0.23.0")


def test_a_release_that_was_not_measured_has_no_record():
    assert release("vllm 99.0") is None
    assert release("vllm 0.10.0+cu118").architecture("GptOssForCausalLM") is None


def test_rewritten_names_plugins_and_the_fallback():
    new = release("vllm 0.36.0")
    assert "Thinker" in new.architecture("Qwen2_5OmniModel").name
    assert new.architecture("Qwen3ForSequenceClassification").tasks == {"pooling"}
    assert new.architecture("LlamaForCausalLM").backends == {"transformers"}
    assert new.plugin("BartForConditionalGeneration").endswith("bart-plugin")
    assert release("vllm 0.10.0").falls_back(multimodal=True)
    assert not release("vllm 0.10.0").falls_back(moe=True)


def test_old_sglang_has_the_rope_types_of_its_vllm():
    assert release("sglang 0.1.17").knows_rope("llama3") is False
    assert release("sglang 0.3.0").knows_rope("llama3") is True
    assert release("sglang 0.1.16").knows_rope("llama3") is None
    assert release("sglang 0.1.16", vllm="0.4.2").knows_rope("llama3") is False


def test_a_scheme_that_sglang_takes_from_vllm_is_not_called_unsupported():
    packed = Quantization("compressed-tensors", "W4A16", 4)
    assert release("sglang 0.4.9.post2").methods(packed) == ()
    assert release("sglang 0.4.10").methods(packed) is None
    assert release("sglang 0.5.4").methods(packed)


def test_transformers_knows_a_model_type_before_its_rope_type_and_keys():
    old = release("transformers 4.41.2")
    assert old.knows_model_type("llama")
    assert old.refuses_rope("llama", "llama3")
    assert old.refuses_rope("phi3", "longrope")
    assert not old.refuses_rope("qwen2", "yarn")
    assert not release("transformers 4.55.2").knows_key("dtype")
    assert release("transformers 5.0.0").knows_key("rope_parameters")


@pytest.mark.parametrize(
    ("engine", "quantization", "sm", "dtype", "first"),
    [
        ("vllm 0.10.0", AWQ, 70, "float16", None),
        ("vllm 0.10.0", AWQ, 75, "float16", "awq"),
        ("vllm 0.10.0", AWQ, 75, "float32", None),
        ("vllm 0.10.0", AWQ, 80, "bfloat16", "awq_marlin"),
        ("vllm 0.10.0", Quantization("gptq", "W3A16", 3), 80, "bfloat16", None),
        ("vllm 0.19.1", Quantization("mxfp4", "MXFP4", 4), 75, None, None),
        ("vllm 0.11.0", Quantization("compressed-tensors", "W4A16", 4), 75, None, None),
        (
            "vllm 0.12.0",
            Quantization("compressed-tensors", "W4A16", 4),
            75,
            None,
            "compressed-tensors",
        ),
        (
            "vllm 0.10.0",
            Quantization("compressed-tensors", "FP8", 8),
            80,
            None,
            "compressed-tensors",
        ),
        ("vllm 0.26.0", Quantization("modelopt", "FP8", 8), 80, None, None),
        ("vllm 0.26.0", Quantization("modelopt", "NVFP4", 4), 80, None, "modelopt_fp4"),
        ("vllm 0.28.0", BNB, 90, None, None),
        ("sglang 0.3.0", AWQ, 75, "float16", "awq"),
        ("sglang 1.0.1", Quantization("fp8", "FP8", 8), 75, None, None),
    ],
)
def test_which_method_runs_a_checkpoint(engine, quantization, sm, dtype, first):
    methods = release(engine).methods(quantization)
    assert next((method.name for method in methods if method.runs(sm, dtype)), None) == first


def test_an_unknown_method_or_scheme_is_not_a_refusal():
    assert release("vllm 0.26.0").methods(Quantization("novel")) is None
    assert release("vllm 0.26.0").methods(Quantization("modelopt", "W4A8_AWQ", 4)) is None


def test_bitsandbytes_needs_its_package_and_at_first_two_flags():
    (old,), (new,) = (release(f"vllm {v}").methods(BNB) for v in ("0.7.3", "0.27.1"))
    assert old.flags == {"quantization": "bitsandbytes", "load-format": "bitsandbytes"}
    assert (new.requires, new.flags) == (("bitsandbytes>=0.48.1",), {})


def test_a_model_needs_the_transformers_that_has_what_it_imports():
    engine, name = release("vllm 0.11.0"), "Qwen3VLForConditionalGeneration"
    assert not engine.lacking_imports(name, Version("4.57.0"))
    assert engine.lacking_imports(name, Version("4.56.2"))
    assert not engine.lacking_imports("LlamaForCausalLM", Version("4.56.2"))


def test_options_are_spelled_by_release():
    assert [release(f"vllm {v}").option("model") for v in ("0.5.1", "0.5.2")] == ["--model", ""]
    assert release("sglang 1.0.1").option("tensor-parallel") == "--tp-size"
    assert release("lmdeploy 0.9.0").option("trust-remote-code") is None


def test_gemma_is_refused_in_float16_and_falls_back_to_float32():
    assert release("vllm 0.9.1").refuses_float16("gemma2")
    assert bfloat16_fallback(MATRIX, "vllm", Version("0.9.1")).without_float16 == "float32"
    assert bfloat16_fallback(MATRIX, "vllm", Version("0.8.5")).becomes == "error"


def test_head_sizes_and_sinks():
    def backend(version, feature):
        (found,) = (
            b for b in attention_backends(MATRIX, "vllm", Version(version)) if b.feature == feature
        )
        return found

    assert not backend("0.11.0", "flash-attention").takes_head_size(80)
    assert backend("0.12.0", "flash-attention").takes_head_size(80)
    assert not backend("0.12.0", "flash-attention").has_sinks(80)
    assert backend("0.12.0", "triton-attention").has_sinks(75)
    assert not backend("0.24.0", "flashinfer").runs_on(75)


@pytest.mark.parametrize("package", ["vllm", "sglang", "lmdeploy"])
def test_every_release_has_a_share_of_memory(package):
    for version in measured_releases(MATRIX, package):
        assert 0.7 < memory_share(MATRIX, package, version).fraction(24) < 0.95


@pytest.mark.parametrize(
    ("architecture", "listed", "unlisted"),
    [
        ("Qwen3ForCausalLM", "1.0.0", "0.13.0"),
        ("GptOssForCausalLM", "1.1.0", "1.1.0rc0"),
        ("LlamaForCausalLM", "0.13.0", "0.8.0"),
        ("QWenLMHeadModel", "0.21.0", "1.0.0"),
        ("Phi3ForCausalLM", "1.0.0", "0.9.0"),
        ("Qwen3_5ForConditionalGeneration", "1.4.0rc1", "1.2.1"),
    ],
)
def test_tensorrt_llm_is_known_from_documents(architecture, listed, unlisted):
    assert documented(MATRIX, "tensorrt-llm", Version(listed), architecture)
    assert not documented(MATRIX, "tensorrt-llm", Version(unlisted), architecture)
