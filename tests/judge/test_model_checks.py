"""What `check` and `resolve` say of a model. The releases are real; the configs are made up."""

import json
from pathlib import Path

import pytest

from stackpin._matrix import store
from tests.judge.test_regressions import judge_for
from tests.support.judging import stack
from tests.support.models import dense, write

# 8 billion values, with 144 KiB of KV cache for a token.
MEDIUM = dense(layers=36, hidden=4096, heads=32, kv_heads=8, inner=14336, torch_dtype="bfloat16")
SMALL = dense(hidden=512, torch_dtype="bfloat16")
QWEN3 = SMALL | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
GEMMA = SMALL | {"architectures": ["Gemma2ForCausalLM"], "model_type": "gemma2", "head_dim": 256}
REMOTE = SMALL | {
    "architectures": ["QWenLMHeadModel"],
    "model_type": "qwen",
    "auto_map": {"AutoConfig": "configuration.Config"},
}
NEW_ROPE = SMALL | {"rope_scaling": {"rope_type": "llama3", "factor": 8}}
UNLISTED = SMALL | {"architectures": ["NovelForCausalLM"]}
YARN = SMALL | {
    "max_position_embeddings": 40960,
    "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768},
}
LINEAR = SMALL | {"max_position_embeddings": 4096, "rope_scaling": {"type": "linear", "factor": 4}}
DECLARED = SMALL | {"max_position_embeddings": 8192, "model_max_length": 131072}
DRAFT = SMALL | {"architectures": ["LlamaForCausalLMEagle3"]}
MISTRAL = SMALL | {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
ENCODER = dense("bert", hidden=512, architectures=["BertModel"], max_position_embeddings=514)


def quantised(method, config=SMALL, **more):
    return config | {"quantization_config": {"quant_method": method, **more}}


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path, matrix):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setattr(store, "load_matrix", lambda rules=(): matrix)


def about_model(findings):
    found = (f for f in findings if f["id"].startswith("model-") and f["severity"] != "note")
    return {f["id"].removeprefix("model-"): f for f in reversed(list(found))}


@pytest.fixture
def check(cli):
    def run(config, pins, gpu, *more):
        Path("model.json").write_text(json.dumps(config))
        Path("pins.txt").write_text(pins.replace(" ", "\n"))
        args = ("pins.txt", "--gpu", gpu, "--model", "model.json", "--format", "json", *more)
        return about_model(cli("check", *args).json["findings"])

    return run


@pytest.fixture
def start(cli):
    """Check a vllm command on an A100."""

    def run(config, flags, *more, release="0.36.0", env="A=1", gpu="a100"):
        lines = ["FROM python:3.12", f"RUN pip install vllm=={release}", f"ENV {env}"]
        dockerfile = "\n".join([*lines, f"CMD vllm serve ./m {flags}"])
        write(Path(), {"m/config.json": config, "Dockerfile": dockerfile.encode()})
        args = ("Dockerfile", "--gpu", gpu, "--model", "./m", "--format", "json", *more)
        return about_model(cli("check", *args).json["findings"])

    return run


@pytest.fixture
def resolve(cli):
    """From the bundled snapshot, which holds the default stacks."""

    def run(config, gpu, *more):
        Path("model.json").write_text(json.dumps(config))
        args = ("--gpu", gpu, "--model", "model.json", "--offline", "--format", "json", *more)
        return cli("resolve", *args).json

    return run


@pytest.mark.parametrize(
    ("config", "pins", "gpu", "kind", "severity", "words"),
    [
        (QWEN3, "vllm==0.6.6.post1", "a100", "architecture", "error", "is in 0.8.4 and later"),
        (QWEN3, "vllm==0.8.2", "a100", "architecture", "warning", "transformers' own code"),
        (UNLISTED, "vllm==0.35.0", "a100", "architecture", "unknown", "NovelForCausalLM"),
        (REMOTE, "vllm==0.35.0", "a100", "architecture", "unknown", "to 0.23.0"),
        (QWEN3, "vllm==0.8.5 transformers==4.50.0", "a100", "config", "error", "model type qwen3"),
        (QWEN3, "transformers==4.50.0", "a100", "config", "error", "model type qwen3"),
        (QWEN3, "transformers<4.50", "a100", "config", "error", "model type qwen3"),
        (NEW_ROPE, "sglang==0.1.17", "v100", "config", "error", "rope type llama3"),
        (
            SMALL | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
            "vllm==0.10.2 transformers==4.55.2",
            "a100",
            "config",
            "error",
            "rope_parameters",
        ),
        (quantised("awq", bits=4), "vllm==0.19.1", "v100", "quantization", "error", "sm_75"),
        (quantised("mxfp4"), "vllm==0.35.0", "t4", "quantization", "error", "AWQ"),
        (quantised("novel"), "vllm==0.35.0", "a100", "unjudged", "unknown", "novel"),
        (quantised("bitsandbytes"), "vllm==0.35.0", "a100", "quantization", "error", "0.27.1"),
        (quantised("bitsandbytes"), "vllm==0.27.1", "a100", "package", "warning", "bitsandbytes>="),
        (quantised("gptq", GEMMA, bits=4), "vllm==0.19.1", "v100", "dtype", "error", "overflow"),
        (GEMMA, "sglang==0.5.1.post2", "t4", "dtype", "error", "overflow"),
        (SMALL | {"head_dim": 40}, "vllm==0.6.6.post1", "a100", "attention", "error", "size 40"),
        (SMALL | {"head_dim": 96}, "sglang==0.5.23", "a100", "unjudged", "unknown", "size 96"),
        (SMALL, "torch==2.10.0", "a100", "unjudged", "unknown", "no engine"),
        (SMALL, "vllm==0.99.0", "a100", "architecture", "unknown", "LlamaForCausalLM"),
    ],
)
def test_what_a_stack_cannot_load(check, config, pins, gpu, kind, severity, words):
    finding = check(config, pins, gpu)[kind]
    assert finding["severity"] == severity
    assert words in f"{finding['message']} {finding['fix']}"


@pytest.mark.parametrize(
    ("config", "pins", "gpu"),
    [
        (QWEN3, "vllm==0.8.5 transformers==4.51.3", "a100"),
        (REMOTE, "vllm==0.23.0 transformers==5.12.0", "a100"),
        (NEW_ROPE, "vllm==0.6.6.post1", "v100"),
        (GEMMA, "vllm==0.19.1", "v100"),
        (quantised("gptq", bits=4), "vllm==0.19.1", "v100"),
        (SMALL | {"head_dim": 80}, "vllm==0.6.6.post1", "a100"),  # xformers takes over
    ],
)
def test_what_it_can(check, config, pins, gpu):
    assert check(config, pins, gpu) == {}


def test_a_refusal_names_the_nearest_release_that_loads_it(check):
    remedy = check(QWEN3, "vllm==0.6.6.post1", "a100")["architecture"]["remedies"][-1]
    assert remedy["changes"][0]["new"] in ("0.8.4", "0.8.5")


def test_gemma_is_never_run_in_float16(check, resolve):
    assert "float32" in check(GEMMA, "vllm==0.8.5", "t4", "--feature", "fp16")["dtype"]["fix"]
    assert resolve(GEMMA, "v100", "--engine", "vllm")["launch"]["args"][1:] == [
        "--dtype",
        "float32",
    ]


@pytest.mark.parametrize(
    ("gpu", "more", "severity"),
    [
        ("t4", (), None),
        ("t4", ("--gpu-count", "1"), "error"),
        ("g4dn.xlarge", (), "error"),
        ("t4", ("--gpu-count", "2"), None),
        ("v100", ("--gpu-count", "1", "--gpu-memory", "32"), None),
        ("v100-32gb", ("--gpu-count", "1"), None),
        ("t4", ("--gpu-count", "1", "--gpu-memory", "18"), "warning"),
        ("t4", ("--gpu-memory", "1"), "unknown"),
        ("l4", ("--gpu-count", "1", "--context", "32k"), "warning"),
    ],
)
def test_memory_is_an_error_only_on_a_known_count(check, gpu, more, severity):
    assert check(MEDIUM, "vllm==0.19.1", gpu, *more).get("memory", {}).get("severity") == severity


def test_a_context_beyond_the_models_own(check):
    assert (
        "32,768" in check(SMALL, "vllm==0.35.0", "a100", "--context", "64k")["context"]["message"]
    )


def test_the_answer_has_the_command_and_the_sizes(resolve):
    lock = resolve(MEDIUM, "t4")
    assert (lock["engine"], lock["status"]) == ("vllm", "supported")
    assert lock["launch"]["args"] == [
        "./model.json",
        "--dtype",
        "half",
        "--tensor-parallel-size",
        "2",
    ]
    assert lock["model"]["kv_bytes_per_token"] == 144 * 1024
    assert (lock["model"]["gpu_count"], lock["model"]["context"]) == (2, 32768)


def test_the_context_is_cut_to_what_fits(resolve):
    lock = resolve(MEDIUM, "l4", "--engine", "vllm")
    model = lock["model"]
    assert lock["launch"]["args"][1:] == ["--max-model-len", str(model["context"])]
    used = model["weights_bytes"] + model["context"] * model["kv_bytes_per_token"]
    assert 17 < used / 2**30 < 19


def test_sglang_has_its_own_spelling(resolve):
    args = resolve(MEDIUM, "a100", "--engine", "sglang", "--gpu-count", "2", "--context", "8k")
    expected = "--model-path ./model.json --tp-size 2 --context-length 8192"
    assert " ".join(args["launch"]["args"]) == expected


def test_a_refusal_says_what_would_work(resolve):
    lock = resolve(MEDIUM, "t4", "--engine", "vllm", "--gpu-count", "1")
    assert lock["status"] == "unsolvable"
    assert "--gpu-count 2" in lock["alternatives"][0]["command"]
    assert "AWQ" in lock["findings"][0]["fix"]


def test_another_engine_is_offered(resolve):
    lock = resolve(NEW_ROPE, "v100", "--engine", "sglang")
    assert lock["status"] == "unsolvable"
    assert lock["alternatives"][0]["command"].endswith("--engine vllm")


def test_an_engine_does_not_win_because_less_is_known_of_it(resolve):
    config = quantised("awq", bits=4)
    assert resolve(config, "v100")["status"] == "unsolvable"


def test_an_unlisted_architecture_is_never_supported(resolve):
    assert resolve(UNLISTED, "a100", "--engine", "vllm")["status"] == "unverified"


@pytest.mark.parametrize(
    "option",
    ["--gpu-count=0", "--gpu-count=two", "--gpu-memory=-1", "--context=0", "--context=1e9"],
)
def test_a_bad_size_is_named(cli, option):
    result = cli("resolve", "--gpu", "a100", "--engine", "vllm", option)
    assert (result.code, option.partition("=")[0] in result.err) == (2, True)


@pytest.mark.parametrize(
    ("config", "pins", "limit"),
    [
        (YARN, "vllm==0.29.0", 131072),
        (YARN, "vllm==0.30.0", 40960),
        (YARN, "sglang==0.5.23", 40960),
        (LINEAR, "vllm==0.36.0", 16384),
        (LINEAR, "sglang==0.5.23", 16384),
        (DECLARED, "vllm==0.6.6.post1", 131072),
        (DECLARED, "vllm==0.36.0", 131072),
        (NEW_ROPE, "vllm==0.36.0", 32768),
    ],
)
def test_each_release_derives_its_own_limit(check, config, pins, limit):
    assert "context" not in check(config, pins, "a100", "--context", str(limit))
    refusal = check(config, pins, "a100", "--context", str(limit + 1))["context"]
    assert (refusal["severity"], f"{limit:,} tokens" in refusal["message"]) == ("error", True)


@pytest.mark.parametrize("lengths", [LINEAR, DECLARED])
def test_a_context_that_the_engine_would_extend_is_cut_too(resolve, lengths):
    keys = ("max_position_embeddings", "model_max_length", "rope_scaling")
    config = MEDIUM | {"num_key_value_heads": 16} | {key: lengths.get(key) for key in keys}
    assert resolve(config, "l4")["launch"]["args"][1:] == ["--max-model-len", "10240"]


def test_longrope_starts_with_its_original_length(resolve):
    config = SMALL | {"original_max_position_embeddings": 4096, "rope_scaling": {"type": "su"}}
    assert resolve(config, "a100")["model"]["context"] == 4096
    assert resolve(config, "a100", "--context", "32k")["status"] == "supported"


@pytest.mark.parametrize(
    ("variable", "severity"),
    [("VLLM_USE_FLASHINFER_SAMPLER=0", "error"), ("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1", None)],
)
def test_only_its_own_variable_lifts_the_limit(start, variable, severity):
    found = start(SMALL, "--max-model-len 40000", env=variable)
    assert found.get("context", {}).get("severity") == severity


@pytest.mark.parametrize(
    ("files", "context", "flags"),
    [
        ({"sentence_bert_config.json": {"max_seq_length": 256}}, 256, []),
        ({"tokenizer_config.json": {"model_max_length": 512}}, 512, []),
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, 514, []),
        ({"tokenizer_config.json": b"{"}, 514, []),
        (
            {"tokenizer_config.json": {"auto_map": {"AutoTokenizer": []}}},
            514,
            ["--trust-remote-code"],
        ),
    ],
)
def test_what_the_tokenizers_files_add(cli, files, context, flags):
    write(Path("m"), {"config.json": ENCODER | {"position_embedding_type": "absolute"}, **files})
    lock = cli("resolve", "--gpu", "l4", "--model", "./m", "--offline", "--format", "json").json
    assert lock["model"]["context"] == context
    assert lock["launch"]["args"] == ["./m", "--dtype", "half", *flags]


def gptq(config=SMALL, **more):
    return quantised("gptq", config, **{"bits": 4, "group_size": 128, "sym": True, **more})


def packed(order):
    weights = {"num_bits": 4, "type": "int", "group_size": 128, "actorder": order}
    return quantised("compressed-tensors", config_groups={"group_0": {"weights": weights}})


@pytest.mark.parametrize(
    ("config", "loads", "refuses", "words"),
    [
        (gptq(desc_act=True), "vllm==0.29.0", "vllm==0.30.0", "(act-order)"),
        (packed("group"), "vllm==0.29.0", "vllm==0.36.0", "to 0.29.0"),
        (gptq(sym=False), "vllm==0.21.0", "vllm==0.22.0", "(asymmetric)"),
        (gptq(sym=False), "sglang==0.5.19", "sglang==0.5.23", "(asymmetric)"),
        (gptq(bits=3), "vllm==0.21.0", "vllm==0.36.0", "to 0.21.0"),
        (gptq(group_size=32), "vllm==0.36.0", "lmdeploy==0.18.0", "group size 32"),
        (gptq(MISTRAL), "lmdeploy==0.13.0", "lmdeploy==0.18.0", "no core"),
    ],
)
def test_forms_of_a_method_that_a_release_refuses(check, config, loads, refuses, words):
    assert "quantization" not in check(config, loads, "a100")
    assert words in check(config, refuses, "a100")["quantization"]["message"]


@pytest.mark.parametrize("config", [gptq(desc_act=True, group_size=-1), packed("weight")])
def test_an_order_that_needs_no_kernel_is_taken(check, config):
    assert check(config, "vllm==0.36.0", "a100") == {}


@pytest.mark.parametrize("pins", ["vllm==0.36.0", "vllm==0.8.2"])
def test_a_draft_is_not_served_alone(check, pins):
    finding = check(DRAFT, pins, "a100")["architecture"]
    assert (finding["severity"], "draft" in finding["message"]) == ("error", True)


def test_bitsandbytes_is_not_split(check):
    config = quantised("bitsandbytes", MEDIUM | {"num_hidden_layers": 200}, load_in_4bit=True)
    finding = check(config, "vllm==0.27.1", "t4", "--gpu-count", "2")["memory"]
    assert "does not load with tensor parallelism" in finding["message"]
    assert "pipeline parallelism" in finding["fix"]


def test_the_vocabulary_must_split_too(resolve):
    config = dense(hidden=768, heads=12, kv_heads=12, inner=3072, torch_dtype="bfloat16")
    for vocabulary, cards in ((32000, 2), (50257, 3)):
        lock = resolve(config | {"vocab_size": vocabulary}, "a100", "--gpu-count", "3")
        assert lock["model"]["gpu_count"] == cards


def test_an_unchecked_layout_is_planned_from_a_rough_count(resolve):
    lock = resolve(MEDIUM | {"architectures": ["OlmoForCausalLM"], "model_type": "olmo"}, "t4")
    assert (lock["status"], lock["model"]["gpu_count"]) == ("unverified", 2)
    assert lock["model"]["weights_bytes"] is None


def test_experts_beside_an_unquantised_mlp_stay_quantised(resolve):
    config = GEMMA | {"enable_moe_block": True, "num_experts": 64, "moe_intermediate_size": 512}
    sizes = [
        resolve(quantised("fp8", config, ignore=ignore), "h100")["model"]["weights_bytes"]
        for ignore in ([], ["model.layers.0.mlp*"])
    ]
    assert sizes[1] - sizes[0] == 3 * 512 * 256


@pytest.mark.parametrize(
    ("text", "tokens"), [("33k", 33000), ("33K", 33792), ("40.5k", 40500), ("1M", 1048576)]
)
def test_the_units_of_a_commands_context(start, text, tokens):
    assert start(SMALL, f"--max-model-len={text}")["context"]["message"].endswith(f"{tokens:,}")


def test_replicas_share_experts_but_not_dense_layers(start):
    dense_model, count = MEDIUM | {"num_hidden_layers": 144}, ("--gpu-count", "8")
    experts = MEDIUM | {"num_local_experts": 8}
    assert start(dense_model, "-dp 8", *count)["memory"]["severity"] == "error"
    assert start(experts, "-dp 1", *count)["memory"]["severity"] == "error"
    assert start(experts, "-dp 8 --enable-expert-parallel", *count).keys() == {"unjudged"}
    assert start(dense_model, "-tp 16 --nnodes 2", *count).keys() == {"unjudged"}


@pytest.mark.parametrize(
    ("config", "method", "severity"),
    [
        (gptq(), "gptq_marlin", None),
        (gptq(), "awq", "error"),
        (packed(None), "awq", "error"),
        (SMALL, "awq", "warning"),
        (SMALL, "fp8", None),
    ],
)
def test_a_commands_method_must_be_the_checkpoints(start, config, method, severity):
    found = start(config, f"--quantization {method}")
    assert found.get("quantization", {}).get("severity") == severity


def test_naming_awq_turns_off_marlin_and_with_it_bfloat16(start):
    config = quantised("awq", bits=4)
    assert start(config, "", release="0.8.5") == {}
    assert "--dtype half" in start(config, "--quantization awq", release="0.8.5")["dtype"]["fix"]


@pytest.mark.parametrize(
    ("config", "pins", "gpu", "refused"),
    [
        (SMALL | {"head_dim": 256, "global_head_dim": 512}, "vllm==0.36.0", "t4", True),
        (SMALL | {"head_dim": 256, "global_head_dim": 512}, "vllm==0.36.0", "a10", False),
        (SMALL | {"head_dim": 256}, "vllm==0.36.0", "t4", False),
        (GEMMA, "vllm==0.36.0", "t4", True),
        (GEMMA, "vllm==0.19.1", "t4", True),  # FlashInfer has no float32
        (GEMMA, "vllm==0.10.2", "t4", False),
        (GEMMA | {"head_dim": 128}, "vllm==0.36.0", "t4", False),
    ],
)
def test_a_wide_head_overflows_turings_shared_memory(check, config, pins, gpu, refused):
    assert (
        "shared memory" in check(config, pins, gpu).get("attention", {}).get("message", "")
    ) == refused


@pytest.mark.parametrize(
    ("more", "refuses", "loads", "words"),
    [
        ({"sliding_window": 4096}, "vllm==0.10.2", "vllm==0.11.0", "sliding window"),
        ({"attn_logit_softcapping": 50.0}, "vllm==0.11.0", "vllm==0.10.1.1", "soft cap"),
    ],
)
def test_what_flex_attention_lacks(check, more, refuses, loads, words):
    assert words in check(GEMMA | more, refuses, "t4")["attention"]["message"]
    assert "attention" not in check(GEMMA | more, loads, "t4")


SEEING = dense(
    "qwen2_5_vl",
    hidden=512,
    heads=8,
    kv_heads=8,
    architectures=["Qwen2_5_VLForConditionalGeneration"],
    vision_config={"num_heads": 12},
)


@pytest.mark.parametrize(("release", "has_flag"), [("0.10.1.1", False), ("0.36.0", True)])
def test_the_vision_heads_must_split_too(start, release, has_flag):
    found = start(SEEING, "-tp 8", release=release)["split"]
    assert found["severity"] == "error" and "12 heads of its vision encoder" in found["message"]
    assert ("--mm-encoder-tp-mode data" in found["fix"]) == has_flag
    assert "1, 2 and 4 cards" in found["fix"]


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (SEEING, "-tp 4"),
        (SEEING, "-tp 8 --mm-encoder-tp-mode data"),
        (SEEING | {"model_type": "llava"}, "-tp 8"),
        (SEEING | {"vision_config": {"num_heads": [3, 6]}}, "-tp 8"),
    ],
)
def test_a_vision_encoder_that_splits_or_stays_whole_is_no_obstacle(start, config, flags):
    assert "split" not in start(config, flags)


def test_resolve_takes_no_more_cards_than_the_vision_heads_split_over(resolve):
    lock = resolve(SEEING, "h100", "--engine", "vllm", "--gpu-count", "8")
    assert "--tensor-parallel-size 4" in json.dumps(lock).replace('", "', " ")


@pytest.mark.parametrize(
    ("pins", "architecture", "rope"),
    [
        ("lmdeploy==0.14.0", "Qwen2_5_VLForConditionalGeneration", "mrope"),
        ("lmdeploy==0.9.1", "Phi3ForCausalLM", "su"),
        ("vllm==0.30.0", "HunYuanVLForConditionalGeneration", "xdrope"),
        ("vllm==0.18.0", "NovelForCausalLM", "proportional"),
    ],
)
def test_a_rope_type_that_other_code_than_the_table_reads(matrix, pins, architecture, rope):
    config = SMALL | {"architectures": [architecture], "rope_scaling": {"rope_type": rope}}
    found = judge_for(matrix, "h100", config).stack(stack(pins)).findings
    assert not [each for each in found if "not know the model's rope type" in each.message]


@pytest.mark.parametrize(
    ("release", "flag", "severity"),
    [
        ("0.8.5", "", "error"),
        ("0.8.5", "--dtype=half", "warning"),
        ("0.9.0.1", "", "warning"),
        ("0.9.1", "", None),
        ("0.9.1", "--dtype=half", "error"),
    ],
)
def test_only_a_release_that_refuses_a_dtype_fails_on_it(start, release, flag, severity):
    found = start(GEMMA, flag, release=release, gpu="t4")
    assert found.get("dtype", {}).get("severity") == severity


def test_an_older_sglang_runs_int8_by_another_method(cli):
    group = {"weights": {"num_bits": 8}, "input_activations": {"num_bits": 8}}
    config = quantised("compressed-tensors", config_groups={"group_0": group})

    def found(flags):
        script = f"pip install sglang==0.4.9\npython -m sglang.launch_server --model-path m {flags}"
        write(Path(), {"m/config.json": config, "run.sh": script.encode()})
        args = ("run.sh", "--gpu", "a100", "--model", "./m", "--format", "json")
        return about_model(cli("check", *args).json["findings"])

    assert found("--quantization w8a8_int8") == {}
    assert "--quantization w8a8_int8" in found("")["flags"]["message"]
