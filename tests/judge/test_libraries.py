"""The bounds that libraries declare or test, and the rules about trainers and launches."""

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement

from stackpin._core.stack import Launch, Stack
from stackpin._judge.flags import is_set_in_part
from tests.support.judging import severities, stack, verdict

REFUSED, MAY_REFUSE = {"version-check": "error"}, {"version-check": "warning"}
DECLARED = {"declared-bound": "warning"}


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("transformers==4.46.0 tokenizers==0.19.1", REFUSED),
        ("transformers==4.46 tokenizers<0.20", REFUSED),
        ("transformers==4.46.0 tokenizers>=0.19", {}),
        ("transformers==4.45.2 tokenizers==0.21.0rc0", MAY_REFUSE),
        ("transformers==99.0 tokenizers==0.19.1", {}),
        ("transformers==4.57.1 huggingface-hub==1.2.0", {"transformers-hub-1": "error"}),
        ("llamafactory==0.9.2 transformers==4.51.3", MAY_REFUSE),
        ("llamafactory==0.9.3.dev0 transformers==4.56.1", MAY_REFUSE),
        ("llamafactory==0.9.3.dev0 transformers==4.51.3", {}),
        ("unsloth==2026.6.8 torch==2.11.0", DECLARED),
        ("unsloth==2026.6.8 torch>=2.6", {}),
        ("unsloth==2025.2.5 trl==0.15.0", {"unsloth-trl-sft-patch": "error"}),
        ("unsloth==2025.2.5 trl==0.14.0", {}),
        ("unsloth-zoo==2026.2.1 vllm==0.15.1", {}),
        ("vllm==0.20.0 numpy==2.5.0", DECLARED),
        ("vllm==0.10.2 lmcache==0.3.5", {"torch-abi": "warning"}),
        ("vllm==0.10.2 lmcache==0.3.7", {}),
        ("vllm==0.19.0 vllm-omni==0.18.0", {"missing-name": "error"}),
        ("trl==0.11.4 transformers==4.45.2", {}),
        ("trl==0.11.4 transformers==4.46.1", {"trl-batch-samples": "warning"}),
        ("trl==0.9.6 transformers==4.46.1 llamafactory==0.9.1", {}),
        ("trl==0.17.0 transformers==4.52.4", {}),
        ("trl==0.27.0 transformers==5.3.0", {"trl-optional-packages": "warning"}),
    ],
)
def test_a_library_holds_its_dependencies_to_its_bounds(matrix, pins, expected):
    assert severities(verdict(matrix, pins, "a100")) == expected


@pytest.mark.parametrize(
    ("library", "dependency", "expected"),
    [
        ({"command": 1}, {"command": 2}, REFUSED),
        ({"command": 2}, {"command": 1}, {}),
        ({"command": 2, "without_dependencies": True}, {"command": 1}, REFUSED),
        ({"assumed": True}, {}, {}),
    ],
)
def test_a_later_install_moves_the_dependency(matrix, library, dependency, expected):
    first, second = stack("transformers==4.46.0", "tokenizers==0.19.1").pins.values()
    pins = {first.name: replace(first, **library), second.name: replace(second, **dependency)}
    assert severities(verdict(matrix, Stack(pins), "a100")) == expected


def test_an_override_replaces_only_a_declared_bound(matrix):
    overrides = (Requirement("torch==2.11.0"), Requirement("tokenizers==0.19.1"))
    declared = stack("unsloth==2026.6.8", "torch==2.11.0", overrides=overrides)
    tested = stack("transformers==4.46.0", "tokenizers==0.19.1", overrides=overrides)
    assert severities(verdict(matrix, declared, "a100")) == {}
    assert severities(verdict(matrix, tested, "a100")) == REFUSED


def test_a_rule_about_one_trainer_does_not_hide_an_import(matrix):
    found = severities(verdict(matrix, "trl==0.11.4 transformers==5.3.0", "a100"))
    assert {"trl-trainer-tokenizer", "missing-name"} <= found.keys()


@pytest.mark.parametrize(
    ("config", "warns"),
    [('{"model":"Qwen/Qwen3-0.6B"}', True), ('{"model":"yuhuili/EAGLE3-LLaMA3.1"}', False)],
)
def test_a_glob_rules_a_launch_out(matrix, config, warns):
    launch = Launch(("vllm", "serve", "m", "--speculative-config", config))
    found = severities(verdict(matrix, stack("vllm==0.13.0", launch=launch), "a100"))
    assert ("vllm-draft-model" in found) == warns


@pytest.mark.parametrize(
    ("version", "folder", "expected"),
    [
        ("0.6.16", {}, {"flashinfer-cubin-version"}),
        ("0.6.16", {"FLASHINFER_CUBIN_DIR": "$HOME/cubins"}, set()),
        ("0.6.10", {"FLASHINFER_CUBIN_DIR": "/cubins"}, {"flashinfer-cubin-folder"}),
    ],
)
def test_a_variable_with_any_value_rules_a_launch_out(matrix, version, folder, expected):
    pins = (f"flashinfer-python=={version}", "flashinfer-cubin==0.6.8.post1")
    found = severities(verdict(matrix, stack(*pins, launch=Launch(env=folder)), "a100"))
    assert {id for id in found if "cubin" in id} == expected


@pytest.mark.parametrize(
    ("beside", "expected"),
    [((), "warning"), (("bitsandbytes==0.45.5",), "error"), (("bitsandbytes==0.46.1",), None)],
)
def test_a_stated_quantisation_needs_its_package(matrix, beside, expected):
    launch = Launch(("vllm", "serve", "a/m", "--quantization", "bitsandbytes"))
    found = verdict(matrix, stack("vllm==0.11.0", *beside, launch=launch), "a100")
    assert severities(found).get("model-package") == expected


def test_another_abi_is_mended_by_the_torch_that_is_pinned(matrix):
    found = verdict(matrix, "vllm==0.6.3 torch==2.6.0+cu126", "a100")
    assert "torch==2.4.0" in next(each.fix for each in found if each.id == "cxx11-abi")


def test_a_short_flag_in_a_rule_matches_nothing():
    assert not is_set_in_part("-q awq", {"--quantization": "gptq"})


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("transformers==4.44.2 tokenizers==0.20.3 sentence-transformers==3.0.1", MAY_REFUSE),
        ("huggingface-hub==0.20.0 datasets==3.2.0", {}),
        ("huggingface-hub==1.0.1 transformers==4.44.2", {}),
        ("transformers==4.44.2 huggingface-hub==1.0.1", {"transformers-hub-1": "error"}),
        ("datasets==3.2.0 huggingface-hub==0.20.0", {"missing-name": "error"}),
    ],
)
def test_a_later_step_can_repair_a_pin(matrix, steps, expected):
    pins = enumerate(stack(*steps.split()).pins.values(), 1)
    stepwise = Stack({pin.name: replace(pin, command=number) for number, pin in pins})
    assert severities(verdict(matrix, stepwise, "a100")) == expected


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("transformers==5.5.2 regex==2024.11.6", REFUSED),
        ("transformers==5.5.2 peft==0.18.0", {}),
        ("transformers==5.5.2 hqq==0.2.0", MAY_REFUSE),
        ("diffusers==0.32.0 accelerate==1.0.1", {}),
        ("diffusers==0.32.0 accelerate==1.0.1 bitsandbytes==0.45.5", MAY_REFUSE),
        ("numba==0.60.0 numpy==2.1.0", REFUSED),
        ("numba==0.60.0 numpy==2.0.2", {}),
        ("mmdet==3.3.0 mmengine==0.7.0", REFUSED),
        ("unsloth==2025.11.3 datasets==4.4.1", REFUSED),
        ("sglang==0.4.8 sgl-kernel==0.1.8", REFUSED),
        ("sglang==0.5.3 sgl-kernel==0.3.12", MAY_REFUSE),
        ("sglang==0.5.3 sgl-kernel==0.3.15", DECLARED),
    ],
)
def test_a_guard_is_said_once(matrix, pins, expected):
    assert severities(verdict(matrix, pins, "h100")) == expected


def test_a_removed_name_is_said_once(matrix):
    found = verdict(matrix, "trl==0.6.0 transformers==4.39.0", "h100")
    assert severities(found) == {"missing-name": "error"}


def test_a_variable_turns_a_guard_off(matrix):
    launch = Launch(env={"SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1"})
    pins = stack("sglang==0.5.3", "sgl-kernel==0.3.12", launch=launch)
    assert severities(verdict(matrix, pins, "h100")) == DECLARED


@pytest.mark.parametrize(("engine", "expected"), [((), "error"), (("vllm==0.8.5",), "warning")])
def test_a_feature_settles_a_guard_unless_an_engine_loads_the_model(matrix, engine, expected):
    pins = stack("transformers==4.51.3", "auto-gptq==0.4.1", *engine)
    found = verdict(matrix, pins, "a100", features=frozenset({"gptq"}))
    assert severities(found)["version-check"] == expected


def test_a_fix_passes_over_a_torch_whose_triton_the_library_refuses(matrix):
    found = verdict(matrix, "liger-kernel==0.8.4 torch==2.0.1", "a100", python="3.10")
    fix = next(each.fix for each in found if each.id == "missing-name")
    assert "torch>=2.3.1" in fix and "2.1.2" not in fix


@pytest.mark.parametrize(
    ("pins", "severity"),
    [
        ("bitsandbytes==0.42.0 torch==2.5.1", "warning"),
        ("bitsandbytes==0.42.0 torch==2.5.1 vllm==0.7.3", None),  # its flags would show the use
    ],
)
def test_a_listed_package_may_have_its_feature_in_use(matrix, pins, severity):
    found = severities(verdict(matrix, stack(*pins.split()), "a100"))
    assert found.get("bitsandbytes-cuda-12.4") == severity


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("pytorch-lightning==1.7.7 torchmetrics==1.2.0", "error"),
        ("fastapi==0.99.1 pydantic==2.9.2", "error"),
        ("sglang==0.4.6 torchao==0.16.0", "warning"),
        ("sglang==0.5.12 torchao==0.17.0", None),
        ("setfit==1.1.3 sentence-transformers==5.4.0", None),  # it aliases the old modules
    ],
)
def test_a_name_is_missing_only_where_it_is_used(matrix, pins, expected):
    assert severities(verdict(matrix, pins, "h100")).get("missing-name") == expected


@pytest.mark.parametrize(("extras", "holds"), [("", True), ("[jax]", False), ("[pytorch]", False)])
def test_transformer_engine_for_jax_needs_no_torch_part(matrix, extras, holds):
    pins = f"transformer-engine{extras}==2.3.0 transformer-engine-cu12==2.3.0"
    assert ("transformer-engine-torch-part" in severities(verdict(matrix, pins, "h100"))) is holds


def test_an_unpinned_unsloth_zoo_draws_no_warning(matrix):
    found = verdict(matrix, "unsloth==2025.3.19 vllm==0.8.4", "a100")
    assert "unsloth-local-config" not in severities(found)
