"""How a stack is chosen."""

from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from stackpin._matrix import store
from stackpin._matrix.store import load_matrix
from tests.solve.conftest import WHEELS
from tests.support.binaries import container, library
from tests.support.models import dense, write


def reason_for(result, version):
    groups = result.json["passed_over"]
    return next(g["reason"] for g in groups if version in SpecifierSet(g["versions"]))


def test_the_gpu_decides_the_release(resolve, stacks):
    assert resolve("--gpu", "a100", "--engine", "vllm").pins["vllm"] == "0.20.0"
    volta = resolve("--gpu", "v100", "--engine", "vllm")
    assert volta.pins["vllm"] == "0.19.1"
    assert "sm_70" in reason_for(volta, "0.20.0")


def test_an_old_driver_gets_cuda_12_and_hears_of_the_upgrade(resolve, stacks):
    result = resolve("--gpu", "a100", "--driver", "535", "--engine", "vllm")
    assert result.pins["vllm"] == "0.19.1"
    assert result.json["min_driver"] == "525.60.13"
    assert "--driver 580" in result.json["alternatives"][0]["command"]


def test_several_gpus_get_one_lock(resolve, stacks):
    assert resolve("--gpu", "h100", "--gpu", "v100", "--engine", "vllm").pins["vllm"] == "0.19.1"


def test_a_release_is_refused_for_its_torch_without_the_index(resolve, stacks):
    result = resolve("--gpu", "b200", "--engine", "vllm==0.9.2", "--offline")
    assert result.code == 1
    assert "torch" in result.json["findings"][0]["packages"]
    assert stacks.paths == []


def test_it_never_slides_back_to_a_release_with_loose_metadata(resolve, stacks):
    stacks.add("torch", "2.16.0", tags=WHEELS)
    stacks.add("vllm", "0.2.2", ["torch>=2.1"], tags=WHEELS)
    for args in (["--engine", "vllm"], ["vllm"]):
        result = resolve("--gpu", "a100", *args, "torch==2.16.0")
        assert result.code == 1
        assert "torch==2.16.0" in result.findings["conflict"]["message"]


def test_other_packages_are_from_the_engines_time(resolve, stacks):
    result = resolve("--gpu", "a100", "--engine", "vllm==0.6.6.post1")
    assert (result.pins["helper"], result.pins["transformers"]) == ("1", "4.47.1")
    assert result.pins["setuptools"] == "75.6.0"
    assert result.json["status"] == "supported"
    assert "old-stack" in result.findings


def test_highest_takes_the_newest_that_the_rules_allow(resolve, stacks):
    pins = resolve("--gpu", "a100", "--engine", "vllm==0.6.6.post1", "--resolution", "highest").pins
    assert pins["helper"] == "3"
    assert pins["transformers"].startswith("4.")


def test_a_forced_later_release_is_the_oldest_and_is_reported(resolve, stacks):
    stacks.add("app", "1", ["helper>1"])
    result = resolve("--gpu", "a100", "--engine", "vllm==0.6.6.post1", "app")
    assert result.pins["helper"] == "2"
    assert result.findings["later-than-engine"]["packages"] == ["helper"]


def test_without_engine_the_named_packages_are_the_newest(resolve, stacks):
    pins = resolve("--gpu", "a100", "vllm==0.6.6.post1", "helper").pins
    assert (pins["helper"], pins["transformers"]) == ("3", "4.47.1")


def test_a_pin_that_a_rule_forbids_is_refused_with_the_rule(resolve, stacks):
    result = resolve("--gpu", "a100", "--engine", "vllm==0.6.6.post1", "transformers>=5")
    assert result.code == 1
    assert "tokenizer" in result.json["findings"][0]["message"]


def test_a_release_that_the_matrix_lacks_is_mentioned_or_unverified(resolve, stacks):
    stacks.add("vllm", "99.0", ["torch==2.11.0"], tags=WHEELS, uploaded="2030-01-01")
    assert "not measured" in reason_for(resolve("--gpu", "a100", "--engine", "vllm"), "99.0")
    named = resolve("--gpu", "a100", "--engine", "vllm==99.0")
    assert (named.code, named.json["status"]) == (0, "unverified")
    assert resolve("--gpu", "a100", "--engine", "vllm==99.0", "--strict").code == 1


def test_a_mirror_that_lacks_a_dependency_passes_the_release_over(resolve, stacks):
    stacks.projects["torch"] = [f for f in stacks.projects["torch"] if "2.11" not in f.filename]
    result = resolve("--gpu", "a100", "--engine", "vllm")
    assert result.pins["vllm"] == "0.19.1"
    assert "not on the index" in reason_for(result, "0.20.0")


def test_launch_flags_are_in_the_releases_spelling(resolve, stacks):
    args = resolve("--gpu", "v100", "--engine", "vllm==0.6.6.post1").json["launch"]["args"]
    assert args[args.index("--dtype") + 1] in ("half", "float16")


def test_a_users_rule_sends_the_search_back(resolve, stacks):
    Path("rules").mkdir()
    Path("rules/own.toml").write_text(
        """format = 1
        [[rule]]
        id = "our-helper"
        packages = { vllm = "", helper = ">=2" }
        message = "It breaks our plugin."
        fix = "Hold helper back."
        evidence = [{ grade = "reported", source = "our tracker" }]
        example.pins = ["vllm==0.20.0", "helper==2"]
        """
    )
    assert resolve("--gpu", "a100", "--engine", "vllm").pins["helper"] == "2"
    assert resolve("--gpu", "a100", "--engine", "vllm", "--rules", "rules").pins["helper"] == "1"


def test_why(cli, stacks):
    refused = cli("why", "vllm==0.20.0", "--gpu", "v100")
    assert refused.code == 1
    assert "no code for V100" in refused.out
    chosen = cli("why", "vllm", "--gpu", "v100", "--format", "json").json
    assert (chosen["usable"], chosen["chosen"]) == (True, "0.19.1")
    older = cli("why", "vllm==0.19.1", "--gpu", "a100")
    assert older.code == 0
    assert "0.20.0 is chosen" in older.out
    capped = cli("why", "transformers", "--engine", "vllm==0.6.6.post1", "--gpu", "a100")
    assert "works only with transformers<5" in capped.out


@pytest.mark.parametrize(
    ("gpu", "outcome"), [("v100", "no code for V100"), ("a100", "can be used")]
)
def test_why_names_the_users_bound_and_looks_beyond_it(cli, stacks, gpu, outcome):
    Path("pyproject.toml").write_text(
        '[project]\nname = "p"\nversion = "1"\ndependencies = ["vllm<=0.19.1"]\n'
    )
    run = cli("why", "vllm==0.20.0", "--gpu", gpu)
    assert run.code == 1 and "not-on-index" not in run.out and outcome in run.out
    assert "pyproject.toml asks for vllm<=0.19.1" in run.out


def test_exclude_newer_reaches_releases_older_than_the_matrix(resolve, stacks):
    for minor in range(12):
        stacks.add("vllm", f"99.{minor}", uploaded="2030-01-01")
    stacks.add("vllm", "0.1.0", uploaded="2023-06-20")
    result = resolve("--gpu", "a100", "--engine", "vllm", "--exclude-newer", "2023-07-01")
    assert (result.pins, result.json["status"]) == ({"vllm": "0.1.0"}, "unverified")


def test_measure_judges_a_release_that_the_matrix_lacks(resolve, index, monkeypatch):
    monkeypatch.setattr(store, "load_matrix", load_matrix)  # it writes to the user's own layer
    index.add("torch", "2.10.0", tags=WHEELS)
    members = {"torch/lib/libtorch_cuda.so": library(container("80 90"))}
    index.add("torch", "99.0", tags=WHEELS, members=members)
    assert resolve("--gpu", "a100", "--engine", "torch").pins["torch"] == "2.10.0"
    assert resolve("--gpu", "a100", "--engine", "torch", "--measure").pins["torch"] == "99.0"
    assert "sm_70" in reason_for(resolve("--gpu", "v100", "--engine", "torch"), "99.0")


def test_a_model_gets_a_release_that_lists_it_and_what_it_needs(resolve, stacks):
    """vllm 0.28 dropped bitsandbytes, and 0.24 the first Qwen."""
    for vllm, torch in [("0.23.0", "2.11.0"), ("0.24.0", "2.11.0")]:
        needs = [f"torch=={torch}", "transformers>=4.45.2"]
        stacks.add("vllm", vllm, needs, tags=WHEELS, uploaded="2026-06-01")
    stacks.add("bitsandbytes", "0.49.2", uploaded="2026-02-16")
    config = dense("qwen", hidden=512, torch_dtype="bfloat16") | {
        "architectures": ["QWenLMHeadModel"],
        "auto_map": {"AutoConfig": "configuration.Config"},
        "quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True},
    }
    write(Path("model"), {"config.json": config})
    result = resolve("--gpu", "a100", "--engine", "vllm", "--model", "model")
    assert (result.pins["vllm"], result.pins["bitsandbytes"]) == ("0.23.0", "0.49.2")
    assert "--trust-remote-code" in result.json["launch"]["args"]
    assert any("does not list QWenLMHeadModel" in g["reason"] for g in result.json["passed_over"])


def test_a_requested_plugin_runs_the_checkpoint(resolve, stacks):
    needs = ["torch==2.11.0", "transformers>=4.45.2"]
    stacks.add("vllm", "0.24.0", needs, tags=WHEELS, uploaded="2026-06-01")
    stacks.add("vllm-gguf-plugin", "0.0.5", uploaded="2026-06-01")
    config = dense(hidden=512, quantization_config={"quant_method": "gguf"})
    write(Path("model"), {"config.json": config})
    asked = ("--gpu", "a100", "--model", "model", "vllm==0.24.0")
    assert resolve(*asked).code == 1
    assert resolve(*asked, "vllm-gguf-plugin").pins["vllm"] == "0.24.0"
