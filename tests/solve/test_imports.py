"""`resolve` follows the measured imports, with no `--measure`."""

import os
from pathlib import Path

import pytest

from stackpin._matrix import store
from stackpin._matrix.missing_names import MissingName, missing_names_path
from stackpin._matrix.store import load_matrix
from stackpin._wheels.records import write_records


def test_a_project_gets_a_dependency_that_has_its_names(resolve, index):
    index.add("peft", "0.17.1", ["transformers"])
    for version in ("4.57.6", "5.5.4"):
        index.add("transformers", version)
    assert resolve("--gpu", "a100", "peft").pins["transformers"] == "4.57.6"
    refused = resolve("--gpu", "a100", "peft", "transformers==5.5.4")
    assert refused.code == 1
    assert "HybridCache" in refused.out


@pytest.fixture
def optional(index, monkeypatch):
    """The backend of app 3 needs a name that lib 2 lacks. app 1 has no such backend."""
    monkeypatch.setattr(store, "load_matrix", load_matrix)
    record = MissingName(
        "lib",
        "2",
        "2",
        "<2",
        "lib",
        "Old",
        "app/backend.py",
        ("3",),
        use="its backend",
        beside="lib",
    )
    path = Path(os.environ["STACKPIN_DATA_DIR"], missing_names_path("app"))
    write_records(path, {"uses": {"its backend": ["2", "3"]}}, missing=[record])
    for name, version in [("app", "1"), ("app", "2"), ("app", "3"), ("lib", "1"), ("lib", "2")]:
        index.add(name, version)
    index.add("other", "1", ["lib"])


@pytest.mark.parametrize(
    ("wanted", "pins", "warns"),
    [
        ("app lib", ("3", "1"), False),
        ("app lib==2", ("2", "2"), False),
        ("app!=2 lib==2", ("3", "2"), True),
        ("app other", ("3", "2"), True),
    ],
)
def test_an_optional_part_is_kept_working_if_both_were_named(
    resolve, optional, wanted, pins, warns
):
    result = resolve("--gpu", "a100", *wanted.split())
    assert result.code == 0
    assert (result.pins["app"], result.pins["lib"]) == pins
    assert ("missing-name" in result.findings) == warns


def test_the_dependency_moves_past_every_range_at_once(resolve, index, optional):
    path = Path(os.environ["STACKPIN_DATA_DIR"], missing_names_path("app"))
    records = [
        MissingName(
            "lib", v, v, f"<{v}", "lib", f"N{v}", "app/backend.py", ("3",), use="its backend"
        )
        for v in "23"
    ]
    write_records(path, {}, missing=records)
    index.add("lib", "3")
    assert resolve("--gpu", "a100", "app", "lib").pins == {"app": "3", "lib": "1"}


def test_setuptools_is_added_for_a_package_that_assumes_it(resolve, cli, index, monkeypatch):
    monkeypatch.setattr(store, "load_matrix", load_matrix)
    index.add(
        "setuptools", "81.0.0", members={"pkg_resources/__init__.py": "globals().update(x())"}
    )
    index.add("setuptools", "82.0.0", members={"setuptools/__init__.py": ""})
    guarded = "try:\n import pkg_resources\nexcept ImportError:\n pass"
    index.add("app", "1", members={"app/__init__.py": "from pkg_resources import made"})
    index.add("app", "2", members={"app/__init__.py": guarded})
    assert resolve("--gpu", "a100", "--measure", "app==2").pins == {"app": "2"}
    cli("resolve", "--gpu", "a100", "app==1", "-o", "lock.txt")
    checked = cli("check", "lock.txt", "--measure")
    assert "warning [missing-name]" in checked.out
    assert "Install setuptools<82.0.0" in checked.out
    assert resolve("--gpu", "a100", "app==1").pins == {"app": "1", "setuptools": "81.0.0"}


def test_a_pre_release_is_no_way_around_a_missing_name(resolve, index):
    for version in ("0.17.0rc1", "0.17.1"):
        index.add("peft", version, ["transformers"])
    index.add("transformers", "5.5.4")
    assert resolve("--gpu", "a100", "peft").code == 1
    for asked in (["peft", "--pre"], ["peft==0.17.0rc1"]):
        assert resolve("--gpu", "a100", *asked).pins["peft"] == "0.17.0rc1"


@pytest.mark.parametrize(("wanted", "moved"), [("lib", "lib is 1"), ("lib==2", "app is 2")])
def test_a_named_package_that_was_moved_says_why(resolve, optional, wanted, moved):
    message = resolve("--gpu", "a100", "app", wanted).findings["held-back"]["message"]
    assert message.startswith(moved) and "the import of Old from lib by app" in message


def test_a_release_from_before_the_records_is_no_sure_way_out(resolve, index):
    for version in ("0.0.2", "0.17.1"):
        index.add("peft", version, ["transformers"])
    index.add("transformers", "5.5.4")
    result = resolve("--gpu", "a100", "peft")
    assert result.pins["peft"] == "0.0.2"
    assert result.findings["held-back"]["severity"] == "warning"
    assert "held-back" not in resolve("--gpu", "a100", "peft<0.1").findings
