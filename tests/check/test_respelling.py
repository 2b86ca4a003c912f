"""However a command spells its flags, it is read as the release would read it."""

import json
import random

import pytest
from packaging.version import Version

from stackpin._matrix.engines import engine_of
from stackpin._matrix.serves import find_release
from tests.support.models import dense, write

VLLM, SGLANG = "vllm serve {m}", "python3 -m sglang.launch_server --model-path {m}"
OWN_CODE = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
ROPE, OVERRIDE = f"'{json.dumps(YARN)}'", f"'{json.dumps({'rope_scaling': YARN})}'"
SHARED = {
    "--trust-remote-code": [""],
    "--dtype": ["float16", "bfloat16", "half"],
    "--quantization": ["fp8", "awq", "bitsandbytes"],
    "--load-format": ["bitsandbytes", "auto"],
    "--kv-cache-dtype": ["fp8_e5m2"],
    "--cpu-offload-gb": ["4"],
}
FLAGS = {
    "vllm": {
        "--tensor-parallel-size": ["2", "3"],
        "--pipeline-parallel-size": ["2"],
        "--max-model-len": ["2048", "32768", "900000"],
        "--gpu-memory-utilization": ["0.02", "0.95"],
        "--hf-overrides": [OVERRIDE],
        "--enforce-eager": [""],
        "--enable-prefix-caching": [""],
        "--enable-expert-parallel": [""],
    },
    "sglang": {
        "--tp-size": ["2", "3"],
        "--dp-size": ["2"],
        "--context-length": ["2048", "900000"],
        "--mem-fraction-static": ["0.02"],
        "--attention-backend": ["triton", "flashinfer"],
        "--disable-cuda-graph": [""],
    },
}


@pytest.fixture
def judged(check, save, tmp_path):
    def run(pin, command, gpu="a100", *more, **config):
        write(tmp_path, {"m/config.json": dense() | {"max_position_embeddings": 8192} | config})
        model = str(tmp_path / "m")
        script = save("run.sh", f"pip install {pin}\n{command.replace('{m}', model)}\n")
        return check(script, "--gpu", gpu, "--model", model, *more)["findings"]

    return run


def severities(found, kind):
    return [each["severity"] for each in found if each["id"] == kind]


def respelled(flag, value, engine, release, chance):
    names = [flag, *(name for name, usual in engine.commands.aliases.items() if usual == flag)]
    name = chance.choice([n for n in names if n[1] != "-" or release.defines(n)])
    starts = [name[:end] for end in range(4, len(name)) if release.full_name(name[:end]) == name]
    name = chance.choice(starts) if starts and chance.random() < 0.7 else name
    if engine.name == "vllm" and chance.random() < 0.5:
        name = name[:2] + name[2:].replace("-", "_")
    return name + (chance.choice(" =") + value if value else "")


@pytest.mark.parametrize("seed", range(24))
def test_respelling_keeps_the_verdict(judged, matrix, seed):
    chance = random.Random(seed)
    pin = chance.choice(["vllm==0.9.2", "vllm==0.15.0", "sglang==0.4.3.post4", "sglang==0.5.9"])
    package, version = pin.split("==")
    engine, release = engine_of(matrix, package), find_release(matrix, package, Version(version))
    known = [each for each in (SHARED | FLAGS[package]).items() if release.defines(each[0])]
    flags = [(flag, chance.choice(values)) for flag, values in chance.sample(known, 4)]
    gpu, config = chance.choice(["t4", "a100", "h100"]), chance.choice([{}, OWN_CODE])

    def verdict(words):
        command = " ".join([VLLM if package == "vllm" else SGLANG, *words])
        found = judged(pin, command, gpu, **config)
        return [(each["severity"], each["id"], each["message"]) for each in found]

    other = [respelled(flag, value, engine, release, chance) for flag, value in flags]
    assert verdict(other) == verdict(map(" ".join, flags)), other


@pytest.mark.parametrize(
    ("version", "words", "refused"),
    [
        ("0.5.4", "--model {m}", True),
        ("0.5.4", "{m} --model {m}", False),
        ("0.5.5", "{m} --model={m}", True),
        ("0.8.2", "--model={m}", True),
        ("0.8.3", "--model={m}", False),
        ("0.9.2", "--model {m}", True),
        ("0.9.2", "{m} --model={m}", False),
        ("0.11.0", "--model={m}", False),
        ("0.11.1", "--model {m}", False),
    ],
)
def test_the_models_flag_after_serve(judged, version, words, refused):
    found = judged(f"vllm=={version}", f"vllm serve {words}")
    assert severities(found, "launch-flag") == ["error"] * refused


LONG, SGLANG_LONG = f"{VLLM} --max-model-len 32768", f"{SGLANG} --context-length 32768"
ALLOW, SGLANG_ALLOW = "VLLM_ALLOW_LONG_MAX_MODEL_LEN", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"
POSITIONS = """'{"max_position_embeddings": 32768}'"""


@pytest.mark.parametrize(
    ("pin", "command", "expected"),
    [
        ("vllm==0.9.1", f"{LONG} --rope-scaling {ROPE}", []),
        ("vllm==0.9.1", f"{LONG}0 --rope-scaling {ROPE}", ["warning"]),
        ("vllm==0.15.0", f"{LONG} --hf-overrides {OVERRIDE}", []),
        ("vllm==0.15.0", f"{LONG} --hf-overrides.max_position_embeddings 32768", []),
        ("vllm==0.15.0", f"{LONG} --hf-overrides '{{\"rope_scaling\": [1]}}'", ["warning"]),
        ("vllm==0.30.0", f"{LONG} --hf-overrides {OVERRIDE}", ["warning"]),
        ("vllm==0.9.1", f"{ALLOW}=1 {LONG}", ["note"]),
        ("vllm==0.9.1", f"{ALLOW}=0 {LONG}", ["error"]),
        ("vllm==0.5.3", f"{ALLOW}=1 {LONG}", ["error"]),
        ("sglang==0.5.9", f"{ALLOW}=1 {SGLANG_LONG}", ["error"]),
        ("sglang==0.5.9", f"{SGLANG_LONG} --json-model-override-args {POSITIONS}", []),
        ("sglang==0.5.9", f"{SGLANG_ALLOW}=1 {SGLANG_LONG} --json-model-over {OVERRIDE}", []),
    ],
)
def test_a_launch_may_lengthen_the_context(judged, pin, command, expected):
    assert severities(judged(pin, command), "model-context") == expected


def test_a_judged_fix_takes_the_launchs_flags(judged):
    command = "python -m vllm.entrypoints.openai.api_server --model {m} --quantization fp8"
    found = judged("vllm==0.4.1", command, "sm_86", "--python", "3.9", hidden_size=512)
    assert severities(found, "model-quantization") == ["error"]
    assert "0.4.0" not in json.dumps([f for f in found if f["id"] == "model-quantization"])


def test_a_library_without_a_bound_is_named_plainly(judged):
    found = judged("lmdeploy==0.5.2.post1", "lmdeploy serve api_server {m}", model_type="own")
    assert any("transformers, whose measured releases do not" in f["message"] for f in found)


def test_some_releases_allow_a_longer_context_by_default(judged):
    assert "error" not in severities(judged("sglang==0.4.6", SGLANG_LONG), "model-context")
    assert "error" in severities(judged("sglang==0.4.3", SGLANG_LONG), "model-context")
