"""`check` offers no fix that harms, and says one cause once."""

import random

import pytest
from packaging.version import Version

from stackpin._core.finding import Finding, errors
from stackpin._core.remedy import Advice, ChangePins
from stackpin._core.stack import Launch
from stackpin._judge import Judge
from stackpin._judge.flags import is_like, settings
from stackpin._judge.offers import offers, without_way
from stackpin._matrix.libraries import library_releases
from stackpin._matrix.rules import rules
from tests.support.judging import only, stack, target, verdict

NGC = "nvcr.io/nvidia/pytorch:24.08-py3"


def told(matrix, pins, gpu="a100", image=None, args=(), **fields):
    given = stack(*pins.split(), image=image, launch=Launch(args), is_planned=True)
    judge = Judge(matrix, target(matrix, gpu, **fields))
    return [f for f in judge.stack(given, search_remedies=True).findings if f.severity != "note"]


@pytest.mark.parametrize(
    ("pins", "image", "id", "has", "lacks"),
    [
        (
            "llamafactory==0.9.0 accelerate==0.34.2",
            None,
            "accelerate-fsdp-flat-weights",
            "Install accelerate==0.33.0 (judged",
            "1.0",
        ),
        ("accelerate==0.34.2", None, "accelerate-fsdp-flat-weights", "1.0 or later.", "But"),
        ("torch==2.6.0 bitsandbytes==0.45.0", None, "bitsandbytes-triton-ops", "0.45.1", "triton<"),
        ("deepspeed==0.14.0", NGC, "deepspeed-elastic-agent", "Install deepspeed==0.1", "torch<"),
        ("deepspeed==0.15.4", NGC, "torch-250-cudnn-attention", "change the image", "judged"),
        ("vllm==0.20.0 deepspeed==0.17.0", None, "moved-import", "", "Install torch<2.9.0.$"),
    ],
)
def test_a_fix_suits_the_rest_of_the_stack(matrix, pins, image, id, has, lacks):
    fix = f"{only(told(matrix, pins, image=image), id).fix}$"
    assert has in fix
    assert lacks not in fix


def test_an_engine_is_not_installed_over_its_own_image(matrix):
    found = told(matrix, "", "t4", "vllm/vllm-openai:v0.6.3", features=["int8"])
    assert "change the image" in only(found, "vllm-063-int8-turing").fix


def test_a_pin_that_follows_is_judged_as_written(matrix):
    pins = "vllm==0.28.0 flashinfer-python==0.6.16.post3 flashinfer-cubin==0.6.13"
    assert (
        "flashinfer-python==0.6.13 (judged"
        in only(told(matrix, pins), "flashinfer-cubin-version").fix
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_change_of_a_library_brings_an_error_or_breaks_a_bound(matrix, seed):
    """The changes are applied to the pins as text, apart from the code that vets them."""
    pick = random.Random(seed)
    names = ["transformers", *pick.sample(["accelerate", "peft", "trl", "llamafactory"], 2)]
    pins = {name: pick.choice(library_releases(matrix, name)[-40:]) for name in names}

    def faults(versions):
        found = verdict(matrix, " ".join(f"{n}=={v}" for n, v in versions.items()), "a100")
        bounds = ("declared-bound", "version-check")
        return {f.cause for f in found if f.severity == "error" or f.id in bounds}

    for finding in told(matrix, " ".join(f"{n}=={v}" for n, v in pins.items())):
        for remedy in (r for r in finding.remedies if isinstance(r, ChangePins)):
            after = dict(pins)
            for change in (c for c in remedy.changes if c.package in pins):
                new, known = change.new, library_releases(matrix, change.package)
                fitting = [new] if isinstance(new, Version) else list(new.filter(known))
                later = (version for version in fitting if version > pins[change.package])
                after[change.package] = next(later, fitting[-1])
            assert faults(after) <= faults(pins), remedy.summary


@pytest.mark.parametrize(
    ("text", "words", "rest"),
    [
        ("Install a 1, or b<2.", "or b<2.", "Install a 1."),
        ("Install a 1, or b<2.", "Install a 1", "Install b<2."),
        ("Install a 1, or a later b.", "Install a 1", "Install a later b."),
        ("Install a 1, or add --eager.", "Install a 1", "Add --eager."),
        ("Merge it, or install a 1, or b 2.", "or install a 1", "Merge it, or install b 2."),
        ("Install a 1.", "Install a 1.", ""),
        ("Install a 1, or 2.", "Install a 1", None),
        ("Install a 1, or b 2. Then build.", "Install a 1", None),
    ],
)
def test_a_sentence_without_one_of_its_ways(text, words, rest):
    assert without_way(text, words) == rest


def test_every_rule_can_be_read_for_versions(matrix):
    for rule in rules(matrix):
        finding = Finding(rule.kind, rule.severity, tuple(rule.packages), rule.message)
        assert all(offer.versions for offer in offers(finding, Advice(rule.fix)))


@pytest.mark.parametrize(
    ("pins", "fields", "shown", "named"),
    [
        (
            "transformers==5.11.0 peft==0.18.1",
            {"features": ["lora"]},
            "transformers-peft-shard-adapter",
            "missing-name",
        ),
        ("vllm==0.8.2 torch==2.6.0+cu126", {}, "cxx11-abi", "xformers"),
    ],
)
def test_one_cause_is_one_finding(matrix, pins, fields, shown, named):
    found = told(matrix, pins, "h100", **fields)
    assert named in only(found, shown).message
    assert named not in [finding.id for finding in found]


def test_faults_that_only_share_a_cure_stay_apart(matrix):
    found = {finding.id for finding in told(matrix, "accelerate==0.34.0")}
    assert found >= {"accelerate-fsdp-flat-weights", "accelerate-fsdp-layer-names"}


@pytest.mark.parametrize(("value", "needs"), [("bitsandbytes", True), ("safetensors", False)])
def test_a_load_format_needs_the_package_of_its_method(matrix, value, needs):
    found = told(matrix, "sglang[all]==0.5.9", args=("--load-format", value))
    assert ("model-package" in [finding.id for finding in found]) is needs


def test_a_range_of_an_embedded_engine_brings_its_own_torch(matrix):
    assert not errors(told(matrix, "sglang==0.1.14 vllm<0.4"))


def test_an_ignored_finding_hides_no_other(matrix):
    judge = Judge(matrix, target(matrix, "h100", features=["lora"]))
    given, apart = (
        stack("transformers==5.11.0", "peft==0.18.1"),
        ["transformers-peft-shard-adapter"],
    )
    assert only(judge.stack(given, search_remedies=True, apart=apart).findings, "missing-name")


def test_an_assumed_torch_keeps_the_engines_bound_on_triton(matrix):
    assert "declared-bound" not in [f.id for f in told(matrix, "lmdeploy==0.18.0", "p100")]


def test_a_flags_glob_may_hold_a_space():
    given = settings(Launch(("--limit", '{"video": 0}')))
    assert is_like("--limit *video?? 0*", given)
    assert not is_like("--limit *video?? 1*", given)
