"""Inputs that leave something open."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from stackpin._core.finding import SEVERITIES
from stackpin._core.stack import Stack
from stackpin._judge import Judge
from tests.support.judging import (
    build,
    only,
    screen,
    severities,
    small_matrix,
    stack,
    target,
    verdict,
)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    triton = ('triton==3.0.0; platform_machine == "x86_64"', 'other==1; sys_platform == "win32"')
    extras = ('sglang[core]; extra == "all"', 'vllm==0.19.0; extra == "core"')
    return small_matrix(
        tmp_path_factory.mktemp("matrix"),
        build("torch==2.10.0", "70 80", cuda="12.8", requires=triton),
        build("torch==2.11.0", "80", cuda="13.0"),
        build("triton==3.0.0"),
        build("vllm==0.19.0", "70 80", cuda="12.9", requires=("torch==2.10.0", "numpy>=1")),
        build(
            "vllm==0.20.0", "80", cuda="13.0", released="2026-04-01", requires=("torch==2.11.0",)
        ),
        build("sglang==0.1.0", cpu="any", released="2026-03-01", requires=("vllm>=0.4",)),
        build("lmdeploy==1.0", "70 80", released="2026-09-01", requires=("torch>=2",)),
        build("sglang==0.4.0", cpu="any", requires=extras),
    )


def implied(small, *pins, **fields):
    full = Judge(small, target(small, "a100")).with_implied_pins(stack(*pins, **fields))
    return {name: str(pin.version) for name, pin in full.pins.items() if pin.implied_by}


def test_exact_pins_are_followed_through_extras_and_markers(small):
    expected = {"vllm": "0.19.0", "torch": "2.10.0", "triton": "3.0.0"}
    assert implied(small, "sglang[all]==0.4.0") == expected
    assert implied(small, "sglang==0.4.0") == {}


def test_a_declared_range_means_a_release_of_that_time(small):
    assert implied(small, "sglang==0.1.0")["vllm"] == "0.19.0"
    assert "assumed for sglang 0.1.0" in verdict(small, "sglang==0.1.0", "p100")[0].message
    assert severities(verdict(small, "sglang==0.1.0", "p100"))["no-gpu-code"] == "error"
    assert implied(small, "sglang==0.1.0", "torch==2.11.0") == {}


def test_a_declared_range_passes_if_a_release_in_it_does(small):
    assert implied(small, "lmdeploy==1.0") == {"torch": "2.11.0"}
    assert severities(verdict(small, "lmdeploy==1.0", "v100", driver="535")) == {}


def test_a_newer_release_is_expected_to_lack_what_the_last_one_dropped(small):
    likely = {"likely-fails": "warning", "unmeasured": "unknown"}
    assert severities(verdict(small, "torch==2.12.0", "v100")) == likely
    assert severities(verdict(small, "torch==2.12.0", "a100", driver="535")) == likely
    assert severities(verdict(small, "torch==2.12.0", "b200")) == {"unmeasured": "unknown"}


def test_a_stated_version_is_never_replaced(small):
    assert implied(small, "vllm==0.19.0", "torch==2.11.0") == {}
    assert implied(small, "torch==2.10.0", "triton-nightly==3.0.0") == {}
    assert implied(small, "vllm==0.20.0", "torch>=2") == {"torch": "2.11.0"}


def test_what_a_complete_input_lacks_is_not_installed(small):
    assert implied(small, "torch==2.10.0", complete=True) == {}


def test_an_engines_variant_is_handed_down_to_its_torch(small):
    assert "driver-cuda-major" in severities(verdict(small, "vllm==0.20.0", "a100", driver="535"))
    for pins in (stack("vllm==0.20.0+cu129"), stack("vllm==0.20.0", variant="cu129")):
        assert "error" not in severities(verdict(small, pins, "a100", driver="535")).values()
    old = verdict(small, stack("sglang[all]==0.4.0", variant="cu130"), "a100", driver="535")
    assert "torch" in only(old, "driver-cuda-major").packages


def test_inferring_is_said_in_a_note(small):
    note = only(verdict(small, "vllm==0.19.0", "a100"), "implied-pins")
    assert note.severity == "note"
    assert "torch 2.10.0 and triton 3.0.0" in note.message


def test_a_range_that_holds_a_good_release_only_warns(small):
    found = verdict(small, "vllm>=0.19", "v100")
    assert severities(found) == {"no-gpu-code": "warning"}
    assert found[0].fix.startswith("Pin vllm==0.19.0")
    assert "vllm>=0.19 as 0.20.0" in only(found, "loose-range").message


def test_a_range_without_a_good_release_is_an_error(small):
    assert severities(verdict(small, "vllm>=0.20", "v100")) == {"no-gpu-code": "error"}
    assert severities(verdict(small, "vllm", "p100"))["no-gpu-code"] == "error"


def test_a_range_is_picked_to_agree_with_the_other_pins(small):
    assert severities(verdict(small, "vllm torch==2.10.0", "v100")) == {}


@pytest.mark.parametrize(
    ("pin", "id"),
    [
        ("torch==2.10.1", "unmeasured"),
        ("torch>=3", "unmeasured"),
        ("torch==2.11.0rc1", "unmeasured"),
        ("torch==2.11.0.dev20260101+cu128", "unmeasured"),
        ("torch==2.11.0+cu129", "unmeasured"),
        ("tensorrt-llm==0.14.0", "unmeasured"),
        ("torch==2.11.0a0+b4e4ee81d3.nv25.12", "own-build"),
        ("vllm==0.20.0+g1234567.d20260101", "own-build"),
    ],
)
def test_what_nothing_covers_is_unknown(small, pin, id):
    assert severities(verdict(small, pin, "v100")) == {id: "unknown"}


def test_no_gpu_is_unknown_but_ordinary_packages_are_silent(small):
    assert severities(verdict(small, "torch==2.10.0")) == {"no-gpu": "unknown"}
    assert verdict(small, "requests==2.0 numpy") == []


def test_screening_judges_one_release_with_its_pins(small):
    v100 = target(small, "v100")
    assert severities(screen(v100, "vllm", Version("0.19.0"), small)) == {}
    assert screen(v100, "vllm", Version("0.20.0"), small)[0].id == "no-gpu-code"
    assert severities(screen(v100, "torch", Version("2.11.0"), small, "cu126")) == {}
    assert screen(v100, "requests", Version("2.0"), small) == []


PINS = st.dictionaries(
    st.sampled_from(["torch", "vllm", "triton", "triton-nightly", "flash-attn", "flashinfer"]),
    st.sampled_from(["", ">=2.11", "==2.*"])
    | st.builds(
        "=={}{}".format,
        st.sampled_from(["2.10.0", "2.11", "0.19.0", "0.20.0", "3.0.0", "2", "2.11.0.dev1"]),
        st.just("") | st.from_regex(r"\+(cu[0-9]+|cpu|x)(torch[0-9]{1,3})?", fullmatch=True),
    ),
)


@given(PINS, st.lists(st.sampled_from(["v100", "a100", "b200"]), unique=True), st.booleans())
def test_any_stack_gets_sourced_findings_whatever_its_order(small, pins, gpus, complete):
    texts = [name + bound for name, bound in pins.items()]
    found = verdict(small, stack(*texts, complete=complete), *gpus, driver="535")
    assert all(f.packages and f.evidence and f.fix and f.location for f in found)
    ranks = [SEVERITIES.index(f.severity) for f in found]
    assert ranks == sorted(ranks)
    backwards = verdict(small, stack(*texts[::-1], complete=complete), *gpus, driver="535")
    assert severities(backwards) == severities(found)


def test_a_range_that_an_engine_brings_is_fitted_to_its_other_pins(matrix):
    pins = Stack(stack("tensorrt-llm==1.2.0").pins, resolved_together=True)
    assert "declared-bound" not in severities(verdict(matrix, pins, "h200", python="3.12"))
