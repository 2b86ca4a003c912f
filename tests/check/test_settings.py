"""The values that a release takes for its flags and variables, and the cache that it adopts."""

import re

import pytest
from msgspec.structs import replace

from stackpin._core.stack import Launch
from stackpin._judge.context import Context
from stackpin._judge.launch import launch_for
from stackpin._matrix.conditions import Condition
from stackpin._model.read import read_model
from tests.support.judging import stack, target
from tests.support.models import dense, write

SGLANG = "python3 -m sglang.launch_server --model-path m"
SERVE = "vllm serve m"
LMDEPLOY = "lmdeploy serve api_server m"
TRANSFER = (SERVE + " --kv-transfer-config '{{{}}}'").format
NAMED = f"{SERVE} --attention-backend"
VARIABLE = "VLLM_ATTENTION_BACKEND={} vllm serve m".format
SPECULATE = SERVE + """ --speculative-config '{"method": "mtp"}'"""
FP8_CACHE = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}


@pytest.fixture
def judged(check, save, tmp_path):
    """The findings of a script, each as "severity id: message"."""

    def run(pin, command, gpu="a100", config=None):
        write(tmp_path, {"m/config.json": config or dense()})
        model = str(tmp_path / "m")
        started = re.sub(r" m\b", f" {model}", command)
        script = save("run.sh", f"pip install {pin}\n{started}\n")
        found = check(script, "--gpu", gpu, "--model", model)["findings"]
        return [f"{each['severity']} {each['id']}: {each['message']}" for each in found]

    return run


@pytest.mark.parametrize(
    ("pin", "command", "severity", "words"),
    [
        ("vllm==0.10.2", VARIABLE("FLASH_ATTENTION"), "error", "exits on VLLM_ATTENTION_BACKEND"),
        ("vllm==0.9.2", VARIABLE("FLASH_ATTENTION"), "warning", "ignores VLLM_ATTENTION_BACKEND"),
        ("vllm==0.11.0", VARIABLE("flash_attn"), "error", "exits on VLLM_ATTENTION_BACKEND"),
        ("vllm==0.11.0", VARIABLE("TRITON_ATTN_VLLM_V1"), "error", "exits on it"),
        ("vllm==0.15.0", VARIABLE("FLASHMLA"), "warning", "was last in 0.14.1"),
        ("vllm==0.15.0", f"{NAMED} XFORMERS", "error", "was last in 0.11.2"),
        ("vllm==0.12.0", VARIABLE("FLASHMLA"), "error", "FLASHMLA on A100"),
        ("vllm==0.19.0", f"{NAMED} TRITON_MLA", "error", "without latent attention"),
        ("vllm==0.19.0", f"{NAMED} flash_attn --dtype float", "error", "with --dtype float"),
        ("vllm==0.19.0", f"{NAMED} TRITON_ATTN --block-size 8", "error", "with --block-size 8"),
        ("vllm==0.14.0", f"{NAMED} FLASH_ATTN --kv-cache-dtype bfloat16", "error", "bfloat16"),
        ("vllm==0.10.2", SPECULATE, "error", "mtp, which came in 0.11.0"),
        ("vllm==0.9.2", f"{SERVE} --enable-lora --max-lora-rank 48", "error", "rank 48"),
        ("vllm==0.9.2", f"{SERVE} -q int4", "warning", "only if no plugin"),
        ("vllm==0.11.0", f"{SERVE} --reasoning-parser deepseek-r1", "warning", "or fork"),
        ("vllm==0.11.0", f"{SERVE} --enforce-eager True", "error", "takes none"),
        ("sglang==0.5.2", f"{SGLANG} --trust-remote-code=true", "error", "takes none"),
        ("vllm==0.19.0", f"{SERVE} -cc.use_cudagraph=false", "warning", "key use_cudagraph"),
        ("vllm==0.19.0", f"{SERVE} -tp 2 -dcp 4", "error", "with --tensor-parallel-size 2"),
        ("sglang==0.4.6", f"{SGLANG} --speculative-algo NGRAM", "error", "came in 0.5.3"),
        ("sglang==0.5.2", f"{SGLANG} --tp 2 --dp 4 --enable-dp-attention", "error", "--dp-size 4"),
        ("lmdeploy==0.9.1", "lmdeploy serve api_server m --quant-policy 16", "error", "16"),
        ("lmdeploy==0.9.1", f"{LMDEPLOY} --tool-call-parser glm47", "error", "came in 0.13.0"),
        ("vllm==0.19.0", f"{SERVE} -tp 2 -dcp 2", "error", "KV heads"),
        ("vllm==0.35.0", f"{SERVE} -tp 4 -dcp 4", "error", "KV heads"),
        ("vllm==0.10.2", TRANSFER('"kv_connector": "A"'), "error", "without the key kv_role"),
        ("vllm==0.19.0", f"{SERVE} --speculative-config.method ngram", "error", "without the key"),
        ("sglang==0.5.2", f"{SGLANG} --port $PORT --nnodes 2", "error", "--tp-size 1"),
        ("vllm==0.10.1 vllm-own==1", f"{SERVE} --reasoning-parser minimax_m2", "warning", "plugin"),
    ],
)
def test_a_refused_value(judged, pin, command, severity, words):
    found = [text for text in judged(pin, command) if " launch-flag:" in text]
    assert len(found) == 1
    assert found[0].startswith(severity)
    assert words in found[0]


@pytest.mark.parametrize(
    ("pin", "command"),
    [
        ("vllm==0.10.2", VARIABLE("TRITON_ATTN_VLLM_V1")),
        ("vllm==0.11.0", VARIABLE("${BACKEND}")),
        ("vllm==0.12.0", VARIABLE("XFORMERS")),  # a rule says it
        ("vllm==0.14.0", f"{VARIABLE('FLASHMLA')} --attention-backend FLASH_ATTN"),
        ("vllm==0.19.0", f"{NAMED} auto --moe-backend flashinfer-cutlass"),
        ("vllm==0.19.0", f"{NAMED} CUSTOM --enable-lora --max-lora-rank 1"),
        ("vllm==0.9.2", f"{SERVE} --max-lora-rank 48 -q None"),
        ("vllm==0.11.0", SPECULATE),
        ("vllm==0.33.0", f"{SERVE} --disable-log-requests"),
        ("vllm==0.6.3", f"{SERVE} --enable-chunked-prefill False"),
        ("vllm==0.19.0", f"{SERVE} -cc.pass_config.fuse_norm_quant=true -cc.custom_ops+=all"),
        ("sglang==0.5.2", f"{SGLANG} --tp 2 --dp 4"),
        ("sglang==0.5.2", f'{SGLANG} --nnodes 2 "$@"'),
        ("sglang==0.5.2", f"{SGLANG} --nnodes 2 $(cat flags)"),
        ("sglang==0.5.2", f"{SGLANG} --nnodes 2 --trust-remote-code $SPLIT"),
        ("sglang==0.5.2", "python3 -m sglang.launch_server $SPLIT --model-path m --nnodes 2"),
        ("sglang==0.5.2", "python3 -m sglang.launch_server ... --model-path m"),
        ("vllm==0.19.0", f"{SERVE} $SPLIT -dcp 2"),
        ("vllm==0.6.3", f"{SERVE} $CHUNKS --max-num-batched-tokens 512 --max-model-len 2048"),
        ("vllm==0.10.1", f'{SERVE} --enable-auto-tool-choice "$@" --tool-call-parser minimax_m2'),
        ("vllm==0.8.5", "vllm serve --help"),
        ("vllm==0.19.0", f"{SERVE} -tp 4 -dcp 2"),
        ("vllm==0.36.0", f"{SERVE} -tp 2 -dcp 2"),
        ("vllm==0.10.2", TRANSFER('"kv_connector": "A", "kv_role": "kv_both"')),
        ("vllm==0.10.2", TRANSFER('"kv_connector": null')),
        ("lmdeploy==0.14.0", f"{LMDEPLOY} --reasoning-parser qwen-qwq --tool-call-parser qwen"),
    ],
)
def test_a_value_that_is_left_alone(judged, pin, command):
    assert not [text for text in judged(pin, command) if " launch-flag:" in text]


@pytest.mark.parametrize(
    ("version", "flags", "is_taken"),
    [("0.13.0", "", False), ("0.15.0", "", True), ("0.15.0", "--kv-cache-dtype bfloat16", False)],
)
def test_the_cache_that_a_checkpoint_names(judged, version, flags, is_taken):
    config = dense(quantization_config=FP8_CACHE)
    found = judged(f"vllm=={version}", f"{NAMED} FLASH_ATTN {flags}", "l40s", config)
    assert any(text.startswith("error fp8-cache-") for text in found) == is_taken


def test_a_patched_engine_may_take_the_value(check, save):
    recipe = f"""FROM vllm/vllm-openai:v0.11.0
COPY parsers.py /usr/local/lib/python3.12/dist-packages/vllm/reasoning/__init__.py
ENTRYPOINT {SERVE} --reasoning-parser minimax_m2
"""
    found = check(save("Dockerfile", recipe), "--gpu", "a100")["findings"]
    assert [each["severity"] for each in found if each["id"] == "launch-flag"] == ["warning"]


@pytest.mark.parametrize("command", ["vllm serve s3://b/a", "vllm serve s3://b/a $MORE"])
def test_a_rule_sees_the_name_that_the_command_gives(judged, command):
    assert any(" vllm-bucket-as-repository:" in text for text in judged("vllm==0.10.1", command))


@pytest.mark.parametrize(("size", "is_met"), [("4", True), ("1", False), ("$N", False)])
def test_a_conditions_flag_may_be_a_glob(matrix, size, is_met):
    launch = Launch(("vllm", "serve", "m", "-pp", size))
    context = Context(target(matrix, "a100"), stack("vllm==0.19.0", launch=launch), matrix)
    condition = Condition(flags=("--enforce-eager", "--pipeline-parallel-size [1-9]*"))
    assert (context.left_open(condition) is not None) == is_met


def test_a_dtype_is_read_before_the_first_release_whose_source_is(judged):
    command = "python -m vllm.entrypoints.openai.api_server --dtype half --model m"
    config = dense(torch_dtype="bfloat16")
    assert not [text for text in judged("vllm==0.2.7", command, "t4", config) if "dtype" in text]


def test_an_engine_that_takes_any_context_only_warns(judged):
    found = judged("lmdeploy==0.9.1", "lmdeploy serve api_server m --session-len 9000000")
    assert [text.split()[0] for text in found if "model-context" in text] == ["warning"]


@pytest.mark.parametrize(("command", "severity"), [(SGLANG, "error"), ("python app.py", "warning")])
def test_a_servers_import_fails_once_it_is_started(judged, command, severity):
    found = judged("sglang==0.1.14 vllm==0.4.0", command)
    assert any(text.startswith(f"{severity} sglang-vllm-input-metadata") for text in found)


def test_a_refused_cache_of_the_checkpoints_is_replaced(matrix, tmp_path):
    write(tmp_path, {"m/config.json": dense(hidden=384, quantization_config=FP8_CACHE)})
    machine = replace(target(matrix, "a100"), model=read_model(str(tmp_path / "m"), matrix))
    launch = launch_for(machine, stack("vllm==0.30.0"), matrix)
    assert "--kv-cache-dtype bfloat16" in " ".join(launch.args)
