"""What a release refuses in its start command, each beside a command that it takes."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stackpin._core.stack import Launch
from stackpin._judge import Judge
from stackpin._judge.flags import is_like, long_settings
from stackpin._lint.rules import _example_model
from stackpin._matrix.rules import rules
from stackpin._model.gguf import gguf_architecture
from stackpin._model.read import read_model
from stackpin._target.build import build_target
from tests.support.judging import stack, target
from tests.support.models import dense, write

SGLANG = "python3 -m sglang.launch_server --model-path m"
BATCH = "--max-num-batched-tokens 4096 --max-model-len"
TOOLS = "vllm serve m --enable-auto-tool-choice --tool-call-parser"


@pytest.fixture
def errors(matrix):
    """The messages of the errors of one kind."""

    def run(id, pins, command, model=None, gpu="a100"):
        machine = replace(target(matrix, gpu), model=model and read_model(model, matrix))
        judged = replace(stack(*pins.split()), launch=Launch(tuple(command.split())))
        found = Judge(matrix, machine).stack(judged).findings
        return " ".join(f.message for f in found if f.id == id and f.severity == "error")

    return run


def test_the_arguments_of_an_engines_image(check, save):
    command = "--model a/b --reasoning-parser qwen3"
    text = f"services:\n  llm:\n    image: vllm/vllm-openai:v0.8.5\n    command: {command}\n"
    assert check(save("compose.yaml", text), "--gpu", "a100")["errors"] == ["launch-flag"]


IMAGE = "vllm/vllm-openai:v0.11.0"
POD = "apiVersion: {}\nkind: Pod\nspec:\n  containers:\n  - image: " + IMAGE + "\n    {}\n"
SERVICE = f"services:\n  llm:\n    image: {IMAGE}\n    "


@pytest.mark.parametrize(
    ("name", "text", "refused"),
    [
        ("compose.yaml", f"{SERVICE}command: vllm serve a/b", True),
        ("compose.yaml", f"{SERVICE}command: [serve, a/b]", True),
        ("compose.yaml", f"{SERVICE}command: python3 -m vllm.entrypoints.openai.api_server", True),
        ("compose.yaml", f"{SERVICE}command: a/b --port 80", False),
        ("compose.yaml", f"{SERVICE}command: serve --model a/b", False),
        ("compose.yaml", f"{SERVICE}entrypoint: ''\n    command: vllm serve a/b", False),
        ("compose.yaml", f"{SERVICE}entrypoint: vllm\n    command: serve a/b", False),
        ("Dockerfile", f"FROM {IMAGE}\nCMD vllm serve a/b", True),
        ("Dockerfile", f"FROM {IMAGE} AS a\nENTRYPOINT []\nFROM a\nCMD vllm serve a/b", False),
        ("Dockerfile", "FROM lmsysorg/sglang:v0.5.5\nCMD python3 -m sglang.launch_server", False),
        ("pod.yaml", POD.format("v1", "args: [vllm, serve, a/b]"), True),
        ("pod.yaml", POD.format("v1", "command: [vllm, serve, a/b]"), False),
        ("pod.yaml", POD.format("acme.example/v1", "args: [vllm, serve, a/b]"), False),
    ],
)
def test_a_program_passed_to_the_images_server(check, save, name, text, refused):
    assert check(save(name, text), "--gpu", "a100")["errors"] == ["launch-flag"] * refused


def test_the_command_after_an_emptied_entry_point_is_judged(check, save):
    text = f"FROM {IMAGE}\nENTRYPOINT []\nCMD vllm serve a/b --num-scheduler-steps 8"
    found = check(save("Dockerfile", text), "--gpu", "a100")["findings"]
    assert any("unknown flag --num-scheduler-steps" in each["message"] for each in found)


@pytest.mark.parametrize(
    ("more", "severities"),
    [
        ("--port $PORT", ["error"]),
        ("--limit-mm-per-prompt.image 0", ["warning"]),
        ("--limit-mm-per-prompt.image 1", ["error"]),
        ("--limit-mm-per-prompt.image 4", ["error"]),
        ("--limit_mm image=0", ["warning"]),
        ("--mm_encoder_attn TORCH_SDPA", []),
        ("--config more.yaml", ["warning"]),
        ("--port 80 ${MORE}", ["warning"]),
    ],
)
def test_a_flag_that_a_rule_misses_may_be_written_otherwise(matrix, more, severities):
    rule = next(rule for rule in rules(matrix) if rule.id == "vllm-vision-attention-backend")
    spec = replace(rule.example.target, model=_example_model(rule, matrix))
    launch = Launch(("vllm", "serve", "m", *more.split()), Launch.of(rule.flags[:1]).env)
    pins = replace(stack(*rule.example.pins), launch=launch)
    found = Judge(matrix, build_target(spec, matrix)).rule_finding(rule, pins)
    assert [each.severity for each in filter(None, [found])] == severities


VISION = "vllm-vision-attention-backend"
FORCED = "fp8-cache-vllm-forced-v1-backend"


@pytest.mark.parametrize(
    ("family", "version", "backend", "refused"),
    [
        (VISION, "0.9.0", "FLEX_ATTENTION", False),
        (VISION, "0.9.1", "FLEX_ATTENTION", True),
        (VISION, "0.9.2", "TRITON_ATTN", False),
        (VISION, "0.12.0", "TRITON_ATTN", True),
        (VISION, "0.9.2", "FLASH_ATTN", False),
        (VISION, "0.9.2", "FLASH_ATTN_VLLM_V1", True),
        (FORCED, "0.9.2", "FLASH_ATTN", True),
        (FORCED, "0.9.2", "FLASH_ATTN_VLLM_V1", False),
    ],
)
def test_a_backend_is_refused_by_its_exact_name(matrix, family, version, backend, refused):
    example = next(rule for rule in rules(matrix) if rule.id == family)
    spec = replace(example.example.target, model=_example_model(example, matrix))
    judge = Judge(matrix, build_target(spec, matrix))
    launch = Launch.of(["VLLM_USE_V1=1", f"VLLM_ATTENTION_BACKEND={backend}"])
    pins = replace(stack(f"vllm=={version}"), launch=launch)
    found = [judge.rule_finding(rule, pins) for rule in rules(matrix) if rule.id.startswith(family)]
    assert any(found) == refused


def test_vllms_backends_do_not_bind_sglang(check, save):
    pins = save("requirements.txt", "sglang==0.3.0\nvllm==0.5.5\nflashinfer==0.1.6\n")
    assert check(pins, "--gpu", "t4", "--feature", "fp16")["errors"] == []


def test_a_fix_says_that_it_overrides_a_bound(check, save):
    pins = save("requirements.txt", "sglang==0.4.0.post2\noutlines==0.1.13\n")
    fixes = {each["id"]: each["fix"] for each in check(pins, "--gpu", "h100")["findings"]}
    wanted = "Install outlines==0.0.41, as an override of the declared bound."
    assert fixes["sglang-outlines-json-schema"] == wanted


def gguf(architecture):
    key, value = b"general.architecture", architecture.encode()
    head = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, len(key)) + key
    return head + struct.pack("<IQ", 8, len(value)) + value


@pytest.mark.parametrize(
    ("pins", "command", "words"),
    [
        ("vllm==0.10.0", "vllm serve m --rope_scaling=x --tool-server demo", "came in 0.10.1"),
        ("vllm==0.13.0", "vllm serve m --task embed", "--task, which was last in 0.12.0"),
        ("vllm==0.9.2", f"{TOOLS} qwen3_coder", "qwen3_coder, which came in 0.10.0"),
        ("sglang==0.4.6", f"{SGLANG} --reasoning-parser qwen3", "came in 0.4.6.post1"),
        ("sglang==0.4.6", f"{SGLANG} --enable_metrics", "takes no underscores"),
        ("sglang==0.5.9", f"{SGLANG} --kv-cache-dtype fp8", "exits on --kv-cache-dtype fp8"),
        ("sglang==1.0.1", f"{SGLANG} --dtype bf16", "exits on --dtype bf16"),
        ("sglang==0.4.3", f"{SGLANG} --attention-backend trtllm_mha", "which came in"),
        ("vllm==0.11.0", "vllm serve m --dtype=fp16", "exits on --dtype fp16"),
        ("vllm==0.8.5", "vllm serve m --kv-cache-dtype bfloat16", "which came in"),
        ("lmdeploy==0.6.0", "lmdeploy serve api_server m --reasoning-parser x", "unknown flag"),
    ],
)
def test_what_the_release_lacks(errors, pins, command, words):
    assert words in errors("launch-flag", pins, command)


@pytest.mark.parametrize(
    ("pins", "command"),
    [
        ("vllm==0.10.0", f"{TOOLS} qwen3_coder --uvicorn-log-level info --port 80 --of-a-fork"),
        ("vllm==0.10.0", "vllm serve m --no-enable-prefix-caching --compilation-config.level 3"),
        ("vllm==0.9.2", f"{TOOLS} qwen3_coder --tool-parser-plugin own.py"),
        ("vllm==0.9.2", f"{TOOLS} qwen3_coder --tool-parser-plug own.py"),
        ("vllm==0.9.2", f"{TOOLS} qwen3_coder --config plugins.yaml"),
        ("vllm==0.9.2", f"{TOOLS} qwen3_coder $MORE"),
        ("vllm==0.9.2", "vllm serve m --tool-call-parser qwen3_coder"),
        ("vllm==0.13.0", "vllm serve m --port 80 && evaluate --task embed"),
        ("vllm==0.19.0", "vllm serve m --omni"),
        ("vllm==0.13.0", "python3 evaluate.py --task embed"),
        ("sglang==0.5.19", f"{SGLANG} --tp 2 --mem-frac 0.8 --tool-call-parser auto"),
        ("sglang==1.0.1", f"{SGLANG} --kv-cache-dtype bf16 --attention-backend of_a_plugin"),
        ("vllm==0.11.0", "vllm serve m --dtype ${DTYPE} --kv-cache-dtype {{.Values.cache}}"),
        ("vllm==0.33.0", "vllm serve m --kv-cache-dtype of_a_plugin"),
    ],
)
def test_what_it_takes(errors, pins, command):
    assert errors("launch-flag", pins, command) == ""


@pytest.mark.parametrize(
    ("architecture", "flags", "refusing", "taking"),
    [
        ("Qwen2VLForConditionalGeneration", "--enable-lora", "0.6.3", "0.6.4"),
        ("GptOssForCausalLM", "--pipeline-parallel-size 2", "0.10.1", "0.10.2"),
        ("GemmaForCausalLM", "--pipeline-parallel-size=2", "0.5.4", "0.6.4"),
        ("Qwen2ForCausalLM", "-q bitsandbytes", "0.6.3", "0.6.4"),
    ],
)
def test_what_a_models_class_lacks(errors, tmp_path, architecture, flags, refusing, taking):
    write(tmp_path, {"m/config.json": dense(architectures=[architecture])})

    def on(version, flags):
        return errors("model-flags", f"vllm=={version}", f"vllm serve ./m {flags}", "m")

    assert f"for {architecture}" in on(refusing, flags)
    assert f"for {architecture}" not in on(taking, flags) + on(
        refusing, "--pipeline-parallel-size 1"
    )


@pytest.mark.parametrize("model", [None, "m"])
def test_a_method_that_is_applied_as_the_weights_load(errors, tmp_path, model):
    write(tmp_path, {"m/config.json": dense()})
    command = ("model-quantization", "vllm==0.8.5", "vllm serve ./m -q fp8", model)
    assert "from sm_80" in errors(*command, gpu="t4")
    assert errors(*command) == ""


@pytest.mark.parametrize(
    ("architecture", "library", "refused"),
    [
        ("qwen3moe", "4.54.1", True),
        ("qwen3moe", "4.56.1", False),
        ("deepseek2", "4.56.1", True),
        ("qwen35", "5.16.1", True),
        ("qwen35", "5.17.0", False),
    ],
)
def test_a_gguf_architecture(errors, tmp_path, architecture, library, refused):
    write(tmp_path, {"m.gguf": gguf(architecture)})
    found = errors("model-config", f"vllm==0.10.2 transformers=={library}", "", "m.gguf")
    assert (f"no GGUF file of {architecture}" in found) is refused


@pytest.mark.parametrize(
    ("library", "refused"), [("sglang==0.5.5", False), ("transformers==4.57.1", True)]
)
def test_a_model_type_whose_refusal_the_engine_catches(errors, tmp_path, library, refused):
    config = dense("deepseek_v32", architectures=["DeepseekV32ForCausalLM"])
    write(tmp_path, {"m/config.json": config})
    assert bool(errors("model-config", library, "", "m")) is refused


@pytest.mark.parametrize(
    ("pin", "command", "refused"),
    [
        ("vllm==0.8.5", "python3 -m vllm.entrypoints.api_server --model a/b", True),
        ("vllm==0.8.4", "python3 -m vllm.entrypoints.api_server --model a/b", False),
        ("vllm==0.8.5", "python3 -m vllm.entrypoints.openai.api_server --model a/b", False),
        ("vllm==0.26.0", "python3 -m vllm.entrypoints.api_server --model a/b", True),
        ("vllm==0.4.2", "/opt/bin/vllm serve a/b", True),
        ("sglang==0.5.15", "sglang serve a/b", True),
        ("sglang==0.5.15", "sglang serve --model a/b", False),
        ("sglang==0.5.15", "sglang serve --model-path=a/b", False),
        ("sglang==0.5.16", "sglang serve a/b", False),
    ],
)
def test_a_rule_sees_which_program_starts(check, save, pin, command, refused):
    found = check(save("run.sh", f"pip install {pin}\n{command}\n"), "--gpu", "h100")
    assert bool(found["errors"]) is refused


def test_a_rule_about_flags_passes_the_same_stack_with_other_flags(matrix):
    guards = [rule for rule in rules(matrix) if rule.flags or rule.all_flags or rule.without_flags]
    assert len(guards) > 10
    for rule in guards:
        spec = replace(rule.example.target, model=_example_model(rule, matrix))
        judge = Judge(matrix, build_target(spec, matrix))
        pins = stack(*rule.example.pins, complete=bool(rule.missing), image=rule.example.image)
        other = rule.example_launch(*rule.without_flags[:1]) if rule.without_flags else Launch()
        launches = (rule.example_launch(), other)
        found = [judge.rule_finding(rule, replace(pins, launch=each)) for each in launches]
        assert list(map(bool, found)) == [True, False], rule.id


@settings(max_examples=30)
@given(st.integers(0, 70), st.binary(max_size=4))
def test_a_damaged_gguf_file_names_nothing_else(tmp_path_factory, cut, more):
    path, whole = tmp_path_factory.getbasetemp() / "cut.gguf", gguf("llama")
    path.write_bytes(whole[:cut] + b"\xff" + more)
    assert gguf_architecture(path) == ("llama" if cut >= len(whole) else None)


@pytest.mark.parametrize(
    ("version", "flags", "id", "refused"),
    [
        ("0.11.0", "--limit-mm-per-prompt image=2", "vllm-media-limit-json", True),
        ("0.11.0", '--limit-mm-per-prompt {"image":2}', "vllm-media-limit-json", False),
        ("0.11.0", "--limit-mm-per-prompt.image=2", "vllm-media-limit-json", False),
        ("0.11.0", "--async-scheduling -pp 2", "vllm-pipeline-async", True),
        ("0.11.0", "--async-scheduling -pp=2", "vllm-pipeline-async", True),
        ("0.11.0", "--async-scheduling -pp 1", "vllm-pipeline-async", False),
        ("0.11.0", "--async-scheduling -pp $N", "vllm-pipeline-async", False),
        ("0.6.3", "--speculative-model a/b -pp 2", "vllm-pipeline-draft", True),
        ("0.8.2", "--speculative-model a/b -pp 2", "vllm-pipeline-draft-fallback", True),
        ("0.11.0", "--max-num-batched-tokens 128 --max-num-seqs 256", "launch-flag", True),
        ("0.11.0", "--model a/b", "launch-flag", True),
        ("0.11.1", "--model a/b", "launch-flag", False),
        ("0.11.0", f"{BATCH} 8192", "launch-flag", False),
        ("0.6.3", f"{BATCH} 8192", "launch-flag", True),
        ("0.6.3", f"{BATCH} 4096", "launch-flag", False),
        ("0.6.3", f"{BATCH} 65536", "launch-flag", False),
        ("0.6.3", f"{BATCH} 8192 --enable-chunked-prefill", "launch-flag", False),
        ("0.6.3", f"{BATCH} 8192 --config a.yaml", "launch-flag", False),
    ],
)
def test_flags_that_are_refused_together(errors, version, flags, id, refused):
    assert bool(errors(id, f"vllm=={version}", f"vllm serve m {flags}")) is refused


def test_a_glob_for_more_than_one_takes_every_larger_count(matrix):
    counts = ("--num-scheduler-steps ", "--pipeline-parallel-size ", "--pp-size ")
    globs = {text for rule in rules(matrix) for text in rule.all_flags if text.startswith(counts)}
    assert globs
    for text in globs:
        launches = {n: Launch((text.split()[0], str(n))) for n in (0, 1, 2, 10, 11, 16)}
        taken = [n for n, launch in launches.items() if is_like(text, long_settings(launch))]
        is_for_three = text == "--pipeline-parallel-size *[3-9]"  # it misses 10 to 12
        assert taken == ([16] if is_for_three else [2, 10, 11, 16]), text


def test_a_wrappers_flags_are_no_error(errors):
    id, flag = "vllm-tool-choice-parser", "--enable-auto-tool-choice"
    assert errors(id, "vllm==0.11.0", f"vllm serve m {flag}")
    assert not errors(id, "vllm==0.11.0", f"python app.py {flag}")


@pytest.mark.parametrize(
    ("pin", "model_type", "id", "warns"),
    [
        ("vllm==0.6.4.dev22+g5b8a1fde", "qwen3", "model-architecture", True),
        ("vllm==0.8.3.dev1+gabc", "qwen3", "model-architecture", False),
        ("vllm==0.1.dev9+gabc", "qwen3", "model-architecture", False),
        ("vllm==0.7.3", "qwen3", "model-architecture", True),
        ("vllm==0.15.0", "glm4_moe_lite", "model-config", True),
        ("vllm==0.20.0", "glm4_moe_lite", "model-config", False),
        ("vllm==0.8.5", "whisper", "vllm-audio-extra", True),
        ("vllm[audio]==0.8.5", "whisper", "vllm-audio-extra", False),
    ],
)
def test_a_model_with_only_the_engine_pinned(check, save, pin, model_type, id, warns):
    name = {
        "qwen3": "Qwen3ForCausalLM",
        "glm4_moe_lite": "Glm4MoeLiteForCausalLM",
        "whisper": "WhisperForConditionalGeneration",
    }[model_type]
    config = save("config.json", json.dumps({"model_type": model_type, "architectures": [name]}))
    found = check(save("requirements.txt", pin), "--gpu", "a100", "--model", config)
    assert ((id, "warning") in [(f["id"], f["severity"]) for f in found["findings"]]) is warns


SHM = "volumeMounts: [{name: a, mountPath: /dev/shm}]"


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        (f"{SERVICE}command: --model a/b -tp 2", True),
        (f"{SERVICE}command: --model a/b", False),
        (f"{SERVICE}command: --model a/b -tp 2\n    ipc: host", False),
        (f"{SERVICE}command: --model a/b -tp 2\n    shm_size: 8g", False),
        (POD.format("v1", "args: [--model, a/b, -tp, '2']"), True),
        (POD.format("v1", f"args: [--model, a/b, -tp, '2']\n    {SHM}"), False),
        (POD.format("acme.example/v1", "args: [--model, a/b, -tp, '2']"), False),
    ],
)
def test_several_cards_need_shared_memory(check, save, text, warns):
    found = check(save("a.yaml", text), "--gpu", "a100")["findings"]
    assert ("container-shared-memory" in [finding["id"] for finding in found]) is warns


@pytest.mark.parametrize(("torch", "errors"), [("2.0.1", ["torch-abi"]), ("2.1.0", [])])
def test_an_early_vllm_is_judged_from_its_wheel(check, save, torch, errors):
    pins = save("requirements.txt", f"vllm==0.2.2\ntorch=={torch}")
    assert check(pins, "--gpu", "a100", "--python", "3.10")["errors"] == errors


@pytest.mark.parametrize(
    ("service", "more", "warns"),
    [("vllm", "", True), ("llm", "", False), ("vllm", "  enableServiceLinks: false\n", False)],
)
def test_a_service_that_takes_the_name_of_a_variable(check, save, service, more, warns):
    text = POD.format("v1", "args: [--model, a/b]") + more
    text += f"---\napiVersion: v1\nkind: Service\nmetadata:\n  name: {service}\n"
    found = check(save("a.yaml", text), "--gpu", "a100")["findings"]
    assert ("vllm-service-port" in [finding["id"] for finding in found]) is warns


def test_an_early_vllm_is_never_the_way_out_of_a_range(check, save):
    found = check(save("requirements.txt", "vllm>=0.2"), "--gpu", "a100", "--driver", "470")
    assert found["errors"] == ["driver-cuda-major"]


@pytest.mark.parametrize(("device", "errors"), [("MIG-377e-554c", ["vllm-device-uuid"]), ("0", [])])
def test_a_script_exports_a_variable_that_a_rule_names(check, save, device, errors):
    text = f"pip install vllm==0.11.0\nexport CUDA_VISIBLE_DEVICES={device}\nvllm serve a/b\n"
    assert check(save("run.sh", text), "--gpu", "a100")["errors"] == errors


def test_an_installed_lender_need_not_be_the_one_that_a_message_names(errors, tmp_path):
    config = dense(quantization_config={"quant_method": "awq", "bits": 4})
    model = str(write(tmp_path, {"config.json": config}))
    assert not errors("model-package", "sglang==0.4.6 vllm==0.8.4", SGLANG, model)


@pytest.mark.parametrize(
    ("engine", "model_type", "architecture", "offered"),
    [
        ("sglang==0.5.8.post1", "ministral3", "Ministral3ForCausalLM", "Find a release"),
        ("sglang==0.5.1", "glm4v_moe", "Glm4vMoeForConditionalGeneration", "Install sglang=="),
    ],
)
def test_a_transformers_that_breaks_the_engine_is_no_fix(
    check, save, tmp_path, engine, model_type, architecture, offered
):
    config = dense(model_type=model_type, architectures=[architecture])
    model = write(tmp_path, {"config.json": config})
    found = check(save("requirements.txt", engine), "--gpu", "h100", "--model", model)
    (fix,) = [each["fix"] for each in found["findings"] if each["id"] == "model-config"]
    assert fix.startswith(offered) and "Install transformers" not in fix


@pytest.mark.parametrize(
    ("flag", "warns"),
    [("--enable-metrics", True), ("--of-a-fork", False), ("--max_num_seqs", False)],
)
def test_another_engines_flag_warns(check, save, flag, warns):
    script = save("run.sh", f"pip install vllm==0.20.0\nvllm serve a/b {flag}\n")
    found = [
        each for each in check(script, "--gpu", "a100")["findings"] if each["id"] == "launch-flag"
    ]
    assert [each["severity"] for each in found] == ["warning"] * warns


def test_a_release_that_keeps_a_warning_is_no_fix_for_it(check, save):
    script = save("run.sh", "pip install vllm==0.8.4\nvllm serve a/b --reasoning-parser qwen3\n")
    fixes = {each["id"]: each["fix"] for each in check(script, "--gpu", "a100")["findings"]}
    assert "judged" in fixes["launch-flag"]
    assert "judged" not in fixes["vllm-transformers-5-tokenizer"]


@pytest.mark.parametrize(
    ("version", "asked"),
    [("0.0.9", False), ("0.3.0", False), ("0.9.1rc1", False), ("0.13.0", True), ("99", True)],
)
def test_no_flag_of_a_later_release_is_asked_for(errors, tmp_path, version, asked):
    config = dense(model_type="own", auto_map={"AutoConfig": "own.Config"})
    write(tmp_path, {"m/config.json": config})
    model = str(tmp_path / "m")
    found = errors(
        "model-flags", f"lmdeploy=={version}", f"lmdeploy serve api_server {model}", model
    )
    assert ("--trust-remote-code" in found) == asked
