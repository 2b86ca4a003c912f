import io
import json
import os
import sys

import pytest

from stackpin._core.finding import Evidence, Finding, Kind, Location
from stackpin._core.remedy import advice
from stackpin._output.findings import findings_count, findings_text, github_text, sarif_text

PLAIN = Finding(
    Kind("glibc"),
    "unknown",
    ("a",),
    "it breaks",
    advice("Pin a."),
    (Evidence("measured", "a.whl"),),
    Location("my dir/r.txt", 3),
)
HOSTILE = Finding(
    Kind("x\n::stop-commands::y"),
    "error",
    (),
    "100%0A\n::error::z\r\x1b[2J\u2028[link](https://index.test) {0}",
    location=Location("a,line=9::b\n.txt", 1),
)


def test_text():
    assert findings_text([PLAIN]) == (
        "unknown [glibc] my dir/r.txt:3\n  it breaks\n  Fix: Pin a.\n  Evidence (measured): a.whl\n"
    )
    assert findings_count([PLAIN, HOSTILE, HOSTILE]) == "2 errors, 1 unknown"


def test_an_annotation():
    assert github_text([PLAIN]) == (
        "::warning file=my dir/r.txt,line=3,title=stackpin unknown (glibc)"
        "::it breaks. Fix: Pin a.\n"
    )


def test_text_cannot_add_a_line_or_a_property():
    assert len(findings_text([HOSTILE]).splitlines()) == 2
    (line,) = github_text([HOSTILE]).splitlines()
    _, command, message = line.split("::", 2)
    assert [part.partition("=")[0] for part in command.split(",")] == [
        "error file",
        "line",
        "title",
    ]
    assert message.startswith("100%250A")
    assert line.isprintable()


def test_sarif():
    document = json.loads(sarif_text([PLAIN, HOSTILE, PLAIN]))
    (run,) = document["runs"]
    rules, results = run["tool"]["driver"]["rules"], run["results"]
    assert (document["version"], len(rules)) == ("2.1.0", 2)
    assert all(rules[result["ruleIndex"]]["id"] == result["ruleId"] for result in results)
    assert results[0]["level"] == "warning"
    assert results[0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20dir/r.txt"},
        "region": {"startLine": 3},
    }
    assert r"\[link\](https://index.test) {{0}}" in results[1]["message"]["text"]


def test_paths_are_from_the_working_folder_and_every_result_has_one(cli, save, tmp_path):
    save("deps/r.txt", "torch==2.4.0\n")
    run = cli(
        "check", tmp_path / "deps/r.txt", "--gpu", "b200", "--driver", "535", "--format", "sarif"
    )
    results = run.json["runs"][0]["results"]
    uris = {r["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for r in results}
    assert (run.code, uris) == (1, {"deps/r.txt"})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
def test_a_file_name_that_is_no_text(cli, save, form):
    name = save(os.fsdecode(b"r\xff.txt"), "torch==2.11.0\n")
    run = cli("check", name, "--gpu", "v100", "--format", form)
    assert run.code == 1
    assert "no-gpu-code" in run.out


@pytest.mark.parametrize(
    ("words", "uri"),
    [
        (("--image", "vllm/vllm-openai:v0.5.0"), "vllm/vllm-openai%3Av0.5.0"),
        (("-",), "stdin"),
        (("--installed",), "environment"),
    ],
)
def test_sarif_has_what_github_requires_without_a_file(cli, save, monkeypatch, words, uri):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"torch==2.4.0\n")))
    metadata = "Name: torch\nVersion: 2.4.0\n"
    save("env/lib/python3.11/site-packages/torch-2.4.0.dist-info/METADATA", metadata)
    save("env/pyvenv.cfg", "version = 3.11.7\n")
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("env"))
    (run,) = cli("check", *words, "--gpu", "b200", "--format", "sarif").json["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert {(p["artifactLocation"]["uri"], p["region"]["startLine"]) for p in places} == {(uri, 1)}
    for rule in run["tool"]["driver"]["rules"]:
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))


def test_a_rules_description_is_within_githubs_limit():
    (run,) = json.loads(sarif_text([Finding(Kind("a"), "error", (), "{" * 2000)]))["runs"]
    assert 0 < len(run["tool"]["driver"]["rules"][0]["fullDescription"]["text"]) <= 1024
    assert run["results"][0]["locations"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("compose.yml", "services:\n  a:\n    image: x\n   b: 1\n", "expected key (line 4)"),
        (
            "pod.yaml",
            "apiVersion: v1\nkind: Pod\nspec:\n\ta: 1\n",
            "tab is used to indent (line 4)",
        ),
        ("pod.yaml", "apiVersion: v1\nkind: Pod\nspec: @x\n", "any token (line 3)"),
        ("pyproject.toml", "[project]\nname\n", "a key in a key/value pair (at line 2"),
        ("pyproject.toml", f"[project]\n[{'k' * 300}]\n[{'k' * 300}]\n", "twice (at line 3"),
    ],
)
def test_a_syntax_error_keeps_its_words_and_its_line(cli, save, name, text, said):
    run = cli("check", save(name, text))
    assert run.code == 2 and said in run.err
