"""Imports between packages: those in the matrix, and those that `--measure` walks."""

import pytest
from packaging.version import Version

from stackpin._matrix.importers import import_plan
from stackpin._matrix.missing_names import all_missing_names, missing_names
from stackpin._matrix.rehearsals import passed_rehearsals, rehearsals
from tests.support.index import LoopbackIndex, status
from tests.support.judging import stack

GUARDED = "try:\n    from lib import Old\nexcept ImportError:\n    {}"
TRAINER = "sentence-transformers==3.2.1 accelerate==1.0.1"
DECLARED = {"declared-bound": "warning"}


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("peft==0.17.1 transformers==5.0.0", {"peft-transformers-hybrid-cache": "error"}),
        ("peft==0.17.1 transformers==99.0", {"peft-transformers-hybrid-cache": "warning"}),
        ("peft==0.17.1 transformers==4.57.6", {}),
        ("diffusers==0.14.0 huggingface-hub==0.26.0", {"diffusers-hub-cached-download": "error"}),
        ("diffusers==0.43.0 huggingface-hub==1.30.0", {"missing-name": "error"}),
        ("diffusers==0.43.0 huggingface-hub==1.31.0", DECLARED),
        ("diffusers==0.43.0 huggingface-hub==1.32.0", {}),
        ("trl==1.16.0 transformers==4.54.1", {"missing-name": "warning", **DECLARED}),
        ("lm-eval==0.4.9 transformers==5.0.0", {"missing-name": "error"}),
        (f"{TRAINER} transformers==4.46.0", {"changed-signature": "warning"}),
        (f"{TRAINER} transformers==4.45.2", {}),
        ("peft==0.8.2 accelerate==0.30.0", {"missing-name": "warning"}),
        ("verl==0.7.1 trl==0.29.1", {"missing-name": "warning"}),
        ("sglang==0.4.3 outlines==0.1.11", {}),
        ("gradio==4.44.1 huggingface-hub==1.0.0", {"missing-name": "error"}),
        ("unsloth==2024.12.1 unsloth-zoo==2025.1.1", {"missing-name": "error"}),
    ],
)
def test_the_matrix_knows_the_imports_of_projects(check, save, pins, expected):
    file = save("r.txt", pins.replace(" ", "\n"))
    findings = check(file, "--gpu", "a100")["findings"]
    assert {f["id"]: f["severity"] for f in findings if f["severity"] != "note"} == expected
    for id in expected:
        assert id not in [f["id"] for f in check(file, "--gpu", "a100", "--ignore", id)["findings"]]


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("ray[serve]==2.55.1 vllm==0.22.1", ["moved-import"]),
        ("ray[serve]==2.55.1 vllm==0.10.0", ["missing-name"]),
        ("ray==2.55.1 vllm==0.10.0", []),  # this vllm requires ray, and not for serving
    ],
)
def test_ray_serve_is_judged_against_vllm(check, save, pins, expected):
    findings = check(save("r.txt", pins.replace(" ", "\n")), "--gpu", "a100")["findings"]
    assert [f["id"] for f in findings if f["packages"][:1] == ["ray"]] == expected


@pytest.mark.parametrize(("python", "errors"), [("3.13", ["missing-name"]), ("3.14", [])])
def test_an_annotation_is_not_evaluated_from_python_3_14(check, save, python, errors):
    file = save("r.txt", "pyannote.audio==3.4.0\ntorchaudio==2.9.1")
    findings = check(file, "--gpu", "a100", "--python", python)["findings"]
    assert [f["id"] for f in findings if f["severity"] == "error"] == errors


def test_every_former_rule_is_measured(matrix):
    for id, rule in import_plan(matrix).rules.items():
        assert id in {record.rule for record in all_missing_names(matrix, rule.importer).missing}


def test_no_stack_that_started_misses_a_name_at_start_up(matrix):
    for engine, version in {(each.engine, each.version) for each in rehearsals(matrix)}:
        for passed in passed_rehearsals(matrix, engine, Version(version)):
            pins = stack(*(f"{name}=={text}" for name, text in passed.pins.items())).pins
            records = (r for n, pin in pins.items() for r in missing_names(matrix, n, pin.version))
            assert not [
                r for r in records if r.is_unconditional and not r.feature and r.applies(pins)
            ]


@pytest.fixture
def index(monkeypatch):
    """lib 3 drops a name."""
    with LoopbackIndex() as served:
        for version, text in [("1", "Old = 1"), ("2", "Old = New = 1"), ("3", "New = 1")]:
            served.add("lib", version, members={"lib/__init__.py": text})
        monkeypatch.setenv("PIP_INDEX_URL", served.url)
        yield served


@pytest.fixture
def walk(check, save, index):
    def run(source, *pins, measure=True):
        if source is not None:
            members = {"app/__init__.py": source, "app/extra.py": "from lib import Old"}
            index.add("app", "1", ["lib"], members=members)
        save("r.txt", "\n".join(pins or ("app==1", "lib==3")))
        found = check("r.txt", "--gpu", "a100", *["--measure"] * measure)["findings"]
        return [f for f in found if f["id"] in ("missing-name", "moved-import")]

    return run


@pytest.mark.measures
def test_a_walk_finds_a_missing_name_and_the_releases_that_have_it(walk):
    assert walk("from lib import Old", measure=False) == []
    (found,) = walk(None)
    assert (found["severity"], found["packages"]) == ("error", ["app", "lib"])
    assert "app 1 imports Old from lib as it starts, which lib 3 lacks" in found["message"]
    assert "lib<3" in found["fix"]
    assert walk(None, "app==1", "lib==2") == []


@pytest.mark.measures
def test_what_was_found_is_kept_and_no_wheel_is_read_twice(walk, index):
    first = walk("from lib import Old")
    index.requests.clear()
    assert walk(None) == first != []
    assert not [path for path in index.paths if path.startswith("/files/")]
    index.stop()
    assert walk(None, measure=False) == first


@pytest.mark.parametrize(
    "source",
    [
        "from lib import New",
        "def later():\n    from lib import Old",
        "if some_condition():\n    from lib import Old",
        GUARDED.format("from lib import New as Old"),
        "import lib\nlib.Old = 1\nfrom lib import Old",
        "from lib import InNoRelease",
        "import not_in_the_lock",
    ],
)
@pytest.mark.measures
def test_an_import_that_may_succeed_or_never_run_is_no_finding(walk, source):
    assert walk(source) == []


RIVAL = "try:\n        import rival\n    except ImportError:\n        raise\n    Old = rival.Old"


@pytest.mark.parametrize("handler", ["Old = None", RIVAL])
@pytest.mark.measures
def test_a_guarded_import_that_older_releases_met_warns(walk, handler):
    (found,) = walk(GUARDED.format(handler))
    assert (found["id"], found["severity"]) == ("moved-import", "warning")


@pytest.mark.parametrize(("source", "severity"), [("import app", "error"), ("", "warning")])
@pytest.mark.measures
def test_a_dependency_fails_only_if_something_loads_it(walk, index, source, severity):
    index.add("top", "1", ["app"], members={"top.py": source})
    (found,) = walk("from lib import Old", "top==1", "app==1", "lib==3")
    assert found["severity"] == severity


@pytest.mark.measures
def test_a_wheel_that_cannot_be_read_is_named_and_not_blamed(cli, save, index):
    index.add("app", "1", ["lib"], members={"app.py": "from lib import Old"})
    index.fail("/files/lib-3", status(503))
    run = cli("check", save("r.txt", "app==1\nlib==3"), "--gpu", "a100", "--measure")
    assert run.code == 0
    assert "The imports of lib were not read" in run.err


@pytest.mark.measures
def test_resolve_steps_around_a_missing_name(cli, index):
    def pins(*args):
        lock = cli("resolve", "--gpu", "a100", "--format", "json", *args).json
        assert lock["status"] == "supported", lock
        return {p["name"]: p["version"] for p in lock["packages"]}

    index.add("app", "1", ["lib"], members={"app.py": "from lib import Old"})
    index.add("top", "1", ["app"], members={"top.py": "import app"})
    assert pins("top")["lib"] == "3"
    assert pins("top", "--measure")["lib"] == "2"
    assert pins("app", "--measure")["lib"] == "2"
    refused = cli("resolve", "--gpu", "a100", "app", "lib==3", "--measure")
    assert refused.code == 1
    assert "imports Old from lib" in refused.out + refused.err


def test_resolve_passes_the_version_test_of_a_named_package(cli, index):
    index.add("transformers", "4.52.4")
    index.add("transformers", "4.53.3")
    index.add("verl", "0.6.1", ["transformers"])
    lock = cli("resolve", "--gpu", "a100", "--format", "json", "verl").json
    assert {p["name"]: p["version"] for p in lock["packages"]}["transformers"] == "4.52.4"


@pytest.mark.measures
def test_resolve_passes_every_release_in_the_run_and_remembers_it(cli, index):
    index.add("lib", "4", members={"lib/__init__.py": "New = 1"})
    for version in "12":
        index.add("app", version, ["lib"], members={"app.py": "from lib import Old"})
    index.add("top", "1", ["app"], members={"top.py": "import app"})
    for options in (["--measure"], []):
        lock = cli("resolve", "--gpu", "a100", "--format", "json", "top", *options).json
        assert {p["name"]: p["version"] for p in lock["packages"]} == {
            "top": "1",
            "app": "2",
            "lib": "2",
        }
        assert lock["status"] == "supported"


@pytest.mark.measures
def test_resolve_moves_the_importer_if_the_dependency_is_pinned(cli, index):
    index.add("app", "1", ["lib"], members={"app.py": "from lib import New"})
    index.add("app", "2", ["lib"], members={"app.py": "from lib import Old"})
    index.add("top", "1", ["app", "lib==3"], members={"top.py": "import app"})
    lock = cli("resolve", "--gpu", "a100", "--format", "json", "top", "--measure").json
    assert {p["name"]: p["version"] for p in lock["packages"]} == {
        "top": "1",
        "app": "1",
        "lib": "3",
    }


def test_the_fix_for_a_missing_name_keeps_the_declared_bound(check, save):
    file = save("r.txt", "diffusers==0.43.0\nhuggingface-hub==1.30.0\n")
    (finding,) = check(file, "--gpu", "a100")["findings"]
    assert ">=1.32.0" in finding["fix"]
