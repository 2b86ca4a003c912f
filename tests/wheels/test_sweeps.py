"""Sweeps of the modules that integrate an engine."""

import pytest

from stackpin._index.client import open_index
from stackpin._matrix.importers import Use
from stackpin._matrix.missing_names import all_missing_names
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_records.rewrite import rewrite
from stackpin._wheels.stored_modules import ModuleStore
from stackpin._wheels.usages.follow import Follower
from stackpin._wheels.usages.lookup import Readers, Release
from stackpin._wheels.usages.meet import Unmet, meets
from stackpin._wheels.usages.sweep import Sweeper
from tests.support.index import LoopbackIndex
from tests.support.judging import matrix_of_imports
from tests.wheels.test_imports import modules_of

LIB = """
from dataclasses import dataclass

@dataclass
class Args:
    size: int = 1

@dataclass
class Config:
    args: "Args | None" = None

class LLM:
    def __init__(self, model=None, **kwargs):
        if "dropped" in kwargs: kwargs.pop("dropped")
        Args(**kwargs)

class Lenient:
    def __init__(self, **kwargs):
        keep_known(kwargs)
        Args(**kwargs)
"""


def faults(source, folder):
    modules = modules_of({"app/__init__.py": "", "app/on_lib.py": f"import lib\n{source}"})
    sweeper = Sweeper(Readers(), folder, ["has_lib()"])
    follower = Follower("app", sweeper.release(modules), ["has_lib()"])
    follower.start(sweeper.starts(modules, Use("x", ("app.on_*:*",))))
    engine = Release(modules_of({"lib/__init__.py": LIB}))
    answers = (meets(engine, usage._replace(swept=True)) for usage in follower.usages)
    return [a.call or a.lack.name or a.lack.module for a in answers if isinstance(a, Unmet)]


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("def f(): import lib.gone", "lib.gone"),
        ("class A:\n def _hook(self): lib.gone", "gone"),
        ("def f(): lib.gone\ndef _test_f(): f()", "gone"),
        ("def f(): _g()\ndef _g(): lib.gone", "gone"),
        ("if has_lib():\n def f(): lib.gone\nelse:\n def f(): pass", "gone"),
        ("def f(): lib.LLM(model=1, old=1)", "with old="),
        ("def f(**k):\n a = {'old': 1, **k}\n print(a)\n lib.Args(**a)", "with old="),
        ("def f():\n a = dict(size=1)\n a['old'] = 1\n lib.LLM(**a)", "with old="),
        ("def f():\n a = {'old': 1}\n b = {**a}\n lib.Args(**a)", "with old="),
        ("def f(**a):\n a.setdefault('old', 1)\n lib.LLM(**a)", "with old="),
        ("def f(c: 'lib.Config'): c.gone", "Config.gone"),
        ("def f(c: lib.Config | None):\n a = c.args\n a.gone", "Args.gone"),
    ],
)
def test_what_nothing_guards_is_found(source, fault, tmp_path):
    assert faults(source, tmp_path) == [fault]


@pytest.mark.parametrize(
    "source",
    [
        "def _unused(): lib.gone",
        "class A:\n def __del__(self): lib.gone",
        "def g(): lib.gone\ndef f():\n try: g()\n except AttributeError: pass",
        "class A:\n def g(self): lib.gone\n def f(self):\n  if self.old: self.g()",
        "if old():\n def f(): lib.gone",
        "def f(): lib.LLM(size=1, dropped=1), lib.Lenient(old=1)",
        "def f():\n a = {'old': 1}\n a.pop('old')\n lib.Args(**a)",
        "def f():\n a = {'old': 1}\n del a['old']\n lib.Args(**a)",
        "def f():\n a = {'old': 1}\n prune(a)\n lib.Args(**a)",
        "def f(x):\n a = {'old': 1}\n if x: a = {}\n lib.Args(**a)",
        "def f(x):\n a = {}\n if x: a['old'] = 1\n lib.Args(**a)",
        "def f():\n a = {}\n lib.Args(**a)\n a['old'] = 1",
        "def f(c: 'lib.Gone'): c.size",
        "def f(c: lib.Config):\n c = other()\n c.gone",
        "def f(c: lib.Config):\n if isinstance(c, lib.Config): return\n c.gone",
    ],
)
def test_what_may_work_is_not_reported(source, tmp_path):
    assert faults(source, tmp_path) == []


@pytest.mark.parametrize(
    ("requires", "found"),
    [
        ([], [("lib.current", "<3", "x (if live runs)")]),
        (['lib==1; extra == "serve"'], [("lib.ancient", "<2", "x (if dead runs)")]),
    ],
)
def test_only_what_the_engine_of_its_day_met_is_recorded(requires, found, tmp_path):
    matrix_of_imports(tmp_path, "[]", '[{ name = "x", beside = "lib", starts = ["app:*"] }]')
    source = "import lib\ndef dead(): lib.ancient\ndef live(): lib.current"
    releases = [("1", "ancient = 1", 2020), ("2", "current = 1", 2021), ("3", "", 2023)]
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        members = {"app/__init__.py": source}
        served.add("app", "1", requires, members=members, uploaded="2022-01-01T00:00:00Z")
        for version, text, year in releases:
            day = f"{year}-01-01T00:00:00Z"
            served.add("lib", version, members={"lib/__init__.py": text}, uploaded=day)
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), ["app"], [], print)
    records = all_missing_names(Matrix([tmp_path]), "app").missing
    assert [(r.subject, r.avoid, r.use) for r in records if r.last == "3"] == found
