"""Which versions are chosen, and what is said of a named package that is not at its newest."""

from pathlib import Path

import pytest

from tests.solve.conftest import WHEELS

OLD_VLLM = ("--gpu", "a100", "--engine", "vllm==0.6.6.post1")


def held(result):
    return [f["message"] for f in result.json["findings"] if f["id"] == "held-back"]


@pytest.fixture
def app(stacks):
    """An application package that did not exist in the engine's time, but for a placeholder."""
    stacks.add("app", "0.0.0", uploaded="2024-05-01")
    stacks.add("app", "1.0", ["own", "helper"], uploaded="2026-11-01")
    stacks.add("own", "1", uploaded="2024-01-01")
    stacks.add("own", "2", uploaded="2026-11-01")
    return stacks


def test_the_era_is_only_for_what_the_engine_needs(resolve, app):
    result = resolve(*OLD_VLLM, "app")
    assert [result.pins[name] for name in ("app", "own", "helper")] == ["1.0", "2", "1"]
    assert not held(result)


def test_a_named_dependency_of_the_engine_is_the_newest_with_its_own_needs(resolve, app):
    app.add("helper", "4", ["own"], uploaded="2026-11-02")
    pins = resolve(*OLD_VLLM, "helper").pins
    assert (pins["helper"], pins["own"]) == ("4", "2")


def test_a_package_that_a_rule_holds_is_reported_with_the_bound(resolve, cli, stacks):
    (message,) = held(resolve(*OLD_VLLM, "transformers"))
    assert message.startswith("transformers is 4.47.1, not its newest release 5.5.4: vllm 0.6.6")
    assert "transformers is 4.47.1" in cli("resolve", *OLD_VLLM, "transformers").err


def test_a_package_whose_newest_release_clashes_with_the_engine(resolve, app):
    app.add("app", "2.0", ["torch>=2.10"])
    assert held(resolve(*OLD_VLLM, "app")) == [
        "app is 1.0, not its newest release 2.0: app 2.0 needs torch>=2.10, "
        "but vllm 0.6.6.post1 needs torch==2.5.1."
    ]


def test_a_clash_further_down_is_found_by_a_search(resolve, app):
    app.add("app", "2.0", ["middle"])
    app.add("middle", "1", ["triton>=3.6"])
    (message,) = held(resolve(*OLD_VLLM, "app"))
    assert "middle 1 needs triton>=3.6" in message
    assert "vllm 0.6.6.post1 works only with triton<3.4" in message


@pytest.mark.parametrize(
    ("facts", "words"),
    [({"requires_python": ">=3.14"}, "needs Python >=3.14"), ({"yanked": True}, None)],
)
def test_a_newest_release_that_cannot_be_installed(resolve, app, facts, words):
    app.add("app", "2.0", **facts)
    messages = held(resolve(*OLD_VLLM, "--python", "3.12", "app"))
    assert words in messages[0] if words else not messages


def test_the_users_own_bound_needs_no_report(resolve, app):
    assert not held(resolve(*OLD_VLLM, "app<1"))


def test_an_existing_lock_is_named_as_what_holds_a_package(cli, app):
    cli("resolve", *OLD_VLLM, "app", "-o", "lock.txt")
    app.add("app", "2.0")
    again = cli("resolve", *OLD_VLLM, "app", "-o", "lock.txt", "--refresh")
    assert "app==1.0" in Path("lock.txt").read_text()
    assert "the existing lock holds it" in " ".join(again.err.split())


@pytest.mark.parametrize("needs", [["torch<2.11"], ["zoo"]])
def test_a_merely_named_torch_moves_down_for_a_package_that_caps_it(resolve, stacks, needs):
    stacks.add("tuner", "1", ["torch"])
    stacks.add("tuner", "2", needs)
    stacks.add("zoo", "1", ["torch<2.11"])
    result = resolve("--gpu", "a100", "torch", "tuner")
    assert (result.pins["tuner"], result.pins["torch"]) == ("2", "2.10.0")
    assert any("needs torch<2.11" in group["reason"] for group in result.json["passed_over"])


def test_an_engine_stays_and_the_package_that_caps_it_is_reported(resolve, stacks):
    stacks.add("tuner", "1", ["torch"])
    stacks.add("tuner", "2", ["torch<2.11"])
    result = resolve("--gpu", "a100", "--engine", "vllm", "tuner")
    assert (result.pins["vllm"], result.pins["tuner"]) == ("0.20.0", "1")
    assert "tuner 2 needs torch<2.11" in held(result)[0]


def test_a_release_from_long_before_its_cap_is_a_warning(resolve, stacks):
    stacks.add("tuner", "1", ["torch"], uploaded="2024-01-01")
    stacks.add("tuner", "2", ["torch<2.11"], uploaded="2026-03-01")
    result = resolve("--gpu", "a100", "--engine", "vllm", "tuner")
    finding = result.findings["held-back"]
    assert (finding["severity"], result.json["status"]) == ("warning", "unverified")
    Path("lock.json").write_text(result.out)
    resolve("--gpu", "a100", "--engine", "vllm", "tuner", "-o", "lock.json")
    assert Path("lock.json").read_text() == result.out
    assert "'tuner>=2'" in finding["fix"]
    assert resolve("--gpu", "a100", "--engine", "vllm", "tuner>=2").pins["vllm"] == "0.19.1"


def test_an_extra_follows_its_package_without_reading_every_release(resolve, index):
    for version in range(1, 41):
        index.add("lib", str(version), [f'dep>={1 + (version == 40)}; extra == "x"'])
    index.add("dep", "1")
    assert resolve("--gpu", "a100", "lib[x]").pins["lib"] == "39"
    assert len([r for r in index.requests if "/lib-" in r.path]) < 15


def test_a_release_from_before_an_extra_does_not_meet_it(resolve, stacks):
    stacks.add("proxy", "1", uploaded="2026-01-01")
    stacks.add("proxy", "2", ['torch<2.11; extra == "server"'], uploaded="2026-03-01")
    pins = resolve("--gpu", "a100", "--engine", "vllm", "proxy[server]").pins
    assert (pins["proxy"], pins["vllm"]) == ("2", "0.19.1")
    refused = resolve("--gpu", "a100", "--engine", "vllm==0.20.0", "proxy[server]")
    assert refused.code == 1
    assert "unknown-extra" in resolve("--gpu", "a100", "proxy[server]<2").findings


def test_releases_from_before_an_extra_are_not_all_read(resolve, index):
    for version in range(1, 101):
        index.add("lib", str(version), ['dep>=2; extra == "x"'] * (version > 70))
    index.add("dep", "1")
    assert resolve("--gpu", "a100", "lib[x]").code == 1
    assert len({r.path for r in index.requests if "/lib-" in r.path}) < 60


def test_a_long_walk_finds_the_newest_release_whose_extra_fits(resolve, index):
    for version in range(1, 61):
        index.add("lib", str(version), [f'dep>={1 + (version > 12)}; extra == "x"'])
    index.add("app", "1", ["dep==1"])
    index.add("dep", "1")
    index.add("dep", "2")
    assert resolve("--gpu", "a100", "app==1", "lib[x]").pins["lib"] == "12"


def test_a_stub_is_not_supported(resolve, index):
    index.add("cuda-tile", "1", tags=(), sdist=True)
    assert resolve("--gpu", "a100", "cuda-tile").json["status"] == "unverified"


def redate(index, day):
    for files in index.projects.values():
        for file in files:
            file.uploaded = day(file)


def test_a_mirror_without_upload_times_is_reported(resolve, cli, stacks):
    redate(stacks, lambda file: None)
    assert "helper" in resolve(*OLD_VLLM).findings["no-upload-times"]["packages"]
    assert "# dates: not used" in cli("resolve", *OLD_VLLM).out


def test_a_mirrors_own_dates_are_not_used(resolve, cli, stacks):
    # Someone once fetched an ancient release through this mirror, before the engine came out.
    stacks.add("helper", "0.1")
    redate(stacks, lambda f: f"{2023 if '-0.1-' in f.filename else 2026}-12-01T00:00:00Z")
    result = resolve(*OLD_VLLM)
    assert result.pins["helper"] == "3"
    assert "were not used" in result.findings["no-upload-times"]["message"]
    assert "# dates: not used" in cli("resolve", *OLD_VLLM).out


@pytest.fixture
def client(index):
    index.add(
        "client",
        "1",
        [
            'timeout; python_full_version < "3.11.3"',
            'split<2; python_full_version < "3.11.3"',
            'split>=2; python_full_version >= "3.11.3"',
        ],
        tags=WHEELS,
    )
    for name, version in [("timeout", "1"), ("split", "1"), ("split", "2")]:
        index.add(name, version)


@pytest.mark.parametrize(
    ("python", "timeout", "split"),
    [("3.11.2", "1", "1"), ("3.11.3", None, "2"), ("3.11", "1", "2"), ("3.12", None, "2")],
)
def test_markers_on_the_patch_release(resolve, client, python, timeout, split):
    pins = resolve("--gpu", "a100", "--python", python, "client").pins
    assert (pins.get("timeout"), pins["split"]) == (timeout, split)


def test_a_stored_lock_is_not_stale_for_an_early_patch_release(cli, client):
    cli("resolve", "--gpu", "a100", "--python", "3.11.9", "client", "-o", "lock.txt")
    Path("lock.txt").write_text(Path("lock.txt").read_text().replace("3.11.9", "3.11"))
    for python in ("3.11", "3.11.9"):
        args = ("--gpu", "a100", "--python", python, "client", "-o", "lock.txt", "--check")
        assert cli("resolve", *args).code == 0


def test_a_floor_on_the_patch_release(resolve, index):
    index.add("lib", "1")
    index.add("lib", "2", requires_python=">=3.11.5")
    loose = resolve("--gpu", "a100", "--python", "3.11", "lib")
    assert loose.pins["lib"] == "2"
    assert "lib needs Python >=3.11.5" in loose.findings["late-patch"]["message"]
    assert resolve("--gpu", "a100", "--python", "3.11.2", "lib").pins["lib"] == "1"


def test_a_gpu_package_from_a_folder_is_not_judged_as_its_public_wheel(resolve, index):
    Path("torch").mkdir()
    Path("torch/pyproject.toml").write_text('[project]\nname = "torch"\nversion = "2.11.0"\n')
    index.add("setuptools", "75.0")
    result = resolve("--gpu", "v100", "torch @ file:./torch")
    assert (result.json["status"], result.pins["torch"]) == ("unverified", "2.11.0")
    assert "own-build" in result.findings
