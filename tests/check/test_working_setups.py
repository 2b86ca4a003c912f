"""Findings that the input itself rules out, each beside an input that keeps them."""

import json

import pytest


def fixes(check, save, script, *args):
    found = check(save("run.sh", script + "\n"), *(args or ("--gpu", "a100")))["findings"]
    return {each["id"]: each["fix"] for each in found}


@pytest.mark.parametrize(("library", "warned"), [("ms-swift==2.5.0.post1", False), ("", True)])
def test_a_librarys_cap_keeps_the_newest_out(check, save, library, warned):
    found = fixes(check, save, f"pip install vllm==0.6.3 {library}")
    assert ("vllm-transformers-5-tokenizer" in found) == warned


def test_no_override_breaks_another_packages_pin(check, save):
    found = fixes(check, save, "pip install sglang==0.4.0 vllm==0.6.5 outlines==0.1.11")
    assert "vllm<=0.6.4.post1" in found["sglang-outlines-json-schema"]


@pytest.mark.parametrize(
    ("options", "warned"),
    [("--gpus all", False), ("--runtime nvidia --gpus all", True), ("--runtime nvidia", True)],
)
def test_gpus_alone_mounts_the_hosts_driver_first(check, save, options, warned):
    found = fixes(check, save, f"docker run {options} vllm/vllm-openai:v0.16.0 --model m")
    assert ("vllm-image-driver-library" in found) == warned


@pytest.mark.parametrize(
    ("pins", "rule"),
    [
        ("lmdeploy==0.6.1 triton==2.3.1", "lmdeploy-triton-volta"),
        ("lmdeploy==0.4.2 transformers==4.42.0", "lmdeploy-qwen2-cache-position"),
        ("lmdeploy==0.11.0 transformers==5.0.0", "lmdeploy-pytorch-transformers-5-rope"),
        ("lmdeploy==0.6.1 transformers==4.49.0", "lmdeploy-transformers-logits-warper"),
    ],
)
@pytest.mark.parametrize("flag", ["", "--backend pytorch"])
def test_turbomind_escapes_the_pytorch_engines_faults(check, save, pins, rule, flag):
    sizes = {"num_hidden_layers": 4, "hidden_size": 3584, "num_attention_heads": 28}
    config = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], **sizes}
    model = save("m/config.json", json.dumps(config))
    script = f"pip install {pins}\nlmdeploy serve api_server m {flag}"
    assert (rule in fixes(check, save, script, "--gpu", "v100", "--model", model)) == bool(flag)
