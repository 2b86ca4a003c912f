"""Releases that cannot import themselves: from the wheel's source to the finding."""

import pytest
from packaging.version import Version

from stackpin._index.client import open_index
from stackpin._judge.added_requirements import added_requirements
from stackpin._matrix.own_faults import own_faults
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_records.rewrite import rewrite
from stackpin._wheels.stored_modules import ModuleStore
from tests.support.index import LoopbackIndex
from tests.support.judging import severities, small_matrix, stack, target, verdict

PLAN = """
format = 1
importers.app = { oldest = "1", starts = ["app"], uses = [{ name = "x", starts = ["app.x"] }] }
holders = { lib = ["the-lib", "lib-fork"], cgi = ["legacy-cgi"], imp = [] }
"""
FUTURE = "from __future__ import annotations\n"
SOURCES = {
    "import os": None,
    "import typing\nX = typing.Unpack": "<3.11",
    "from datetime import UTC": "<3.11",
    "import imp": ">=3.12",
    "from collections.abc import Mapping\nfrom typing import Union\nX = Union[int, str]": None,
    "def f(a: int | None): pass": "<3.10",
    "class A:\n    def f(self) -> list[int]: pass": "<3.9",
    "def f():\n    a: list[int] | None = []": None,
    FUTURE + "def f(a: list[int] | None): pass": None,
    FUTURE + "X = list[int]": "<3.9",
    "list = [1]\nX = list[0] | 2": None,
    "from .queue import Queue\nimport queue\nX = Queue[int]": None,
    "def f(a):\n    match a:\n        case 1:\n            pass": "<3.10",
    "try:\n    import tomllib\nexcept ImportError:\n    tomllib = None": None,
    "import sys\nif sys.version_info >= (3, 11):\n    import tomllib": None,
    "import typing\ntyping.Unpack = None\nfrom typing import Unpack": None,
    "from .gone import a": "",
    "from .queue import Gone": "",
    "import unknown_module": None,
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    root = tmp_path_factory.mktemp("matrix")
    small_matrix(root)
    (root / "imports.toml").write_text(PLAN)
    (root / "engines.toml").write_text("format = 1")
    cache = tmp_path_factory.mktemp("cache")
    with LoopbackIndex() as served, open_index(index_url=served.url, cache_dir=cache) as index:

        def add(version, source, *requires, part="", **fields):
            members = {"app/__init__.py": source, "app/x.py": part, "app/queue.py": "Queue = {}"}
            served.add("app", version, requires, members=members, **fields)

        for number, source in enumerate(SOURCES):
            add(f"1.{number}", source)
        add("2", "import lib")
        add("3", "import lib", "middle")
        add("4", "import tomllib", requires_python=">=3.11")
        add("5", "import cgi")
        add("6", "", part="import tomllib\nimport lib")
        add("7", "from ._built import a", tags=(), sdist=True)
        served.add("middle", "1", ["the-lib"])
        rewrite(ModuleStore(index, cache), Matrix([root]), ["app"], [], print)
    return Matrix([root])


@pytest.mark.parametrize(("number", "source"), [*enumerate(SOURCES)])
def test_what_a_file_needs_of_python_and_of_its_own_release(measured, number, source):
    faults = own_faults(measured, "app", Version(f"1.{number}"))
    assert next((fault.pythons for fault in faults), None) == SOURCES[source]


@pytest.mark.parametrize(
    ("pins", "python", "complete", "expected"),
    [
        ("app==1.1", "3.10", False, {"python": "error"}),
        ("app==1.1", "3.11", False, {}),
        ("app==1.16", "3.12", False, {"missing-name": "error"}),
        ("app==2", "3.12", True, {"undeclared-import": "error"}),
        ("app==2 lib-fork==1", "3.12", True, {}),
        ("app==2", "3.12", False, {"undeclared-import": "warning"}),
        ("app==2 other==1", "3.12", False, {}),
        ("app==3", "3.12", False, {}),
        ("app==4", "3.10", False, {}),
        ("app==5", "3.13", True, {"undeclared-import": "error"}),
        ("app==5", "3.12", True, {}),
        ("app==6", "3.10", True, {"python": "warning"}),
        ("app==7", "3.12", True, {}),
    ],
)
def test_findings(measured, pins, python, complete, expected):
    found = verdict(measured, stack(*pins.split(), complete=complete), "a100", python=python)
    assert severities(found) == expected


@pytest.mark.parametrize(("version", "names"), [("2", ["the-lib"]), ("3", []), ("5", [])])
def test_a_lock_gets_what_the_release_forgot(measured, version, names):
    on = target(measured, "a100", python="3.12")
    added = added_requirements(on, "app", Version(version), measured)
    assert [each.requirement.name for each in added] == names


@pytest.mark.parametrize(
    ("pin", "python", "rule"),
    [
        ("unsloth-zoo==2025.7.1", "3.10", "unsloth-zoo-typing-unpack"),
        ("mamba-ssm==2.0.2", "3.12", "mamba-ssm-20-activations"),
        ("sglang[openai]==0.4.4.post3", "3.12", "sglang-client-imports-server"),
    ],
)
def test_a_written_rule_speaks_for_its_cause(matrix, pin, python, rule):
    ids = severities(verdict(matrix, pin, "a100", python=python)).keys()
    assert ids & {rule, "python", "missing-name", "undeclared-import"} == {rule}
