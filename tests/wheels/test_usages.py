"""Attributes, calls and overrides between packages. Python itself confirms each expectation."""

import inspect
import sys
from importlib import import_module, invalidate_caches

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackpin._index.client import open_index
from stackpin._matrix.missing_names import all_missing_names
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_records.rewrite import rewrite
from stackpin._wheels.stored_modules import ModuleStore
from stackpin._wheels.usages.code import Arguments, Code, read_code
from stackpin._wheels.usages.follow import Follower
from stackpin._wheels.usages.lookup import Release
from stackpin._wheels.usages.meet import Unmet, meets
from tests.support.index import LoopbackIndex
from tests.support.judging import matrix_of_imports
from tests.wheels.test_imports import modules_of

LIB = {
    "lib/__init__.py": "from . import sub\nfrom .core import *",
    "lib/sub.py": "def f(a, *, b=1): pass\ndef loose(**options): pass",
    "lib/core.py": """
from dataclasses import dataclass
from functools import wraps

def renames(f):
    return wraps(f)(lambda **k: f(**{"new" if n == "old" else n: v for n, v in k.items()}))

@renames
def renamed(new=1): pass

@dataclass
class Options:
    size: int = 1

class Dynamic:
    def __getattr__(self, name): return 1

class Base:
    def __init__(self, new=None):
        self.kept = 1
        self.step(1, count=2)
        self.rare()
        repr(self.rare)
        if new: self.rare(1)
    def step(self, batch, count=0): pass
    def rare(self, x=0): pass
""",
}
SUBCLASS = "import lib\nclass main(lib.Base):\n "
CALLED = "import lib\ndef main():\n "


def faults(source):
    app = Release(modules_of({"app/__init__.py": source}))
    follower = Follower("app", app, ())
    follower.start(["app:main"])
    answers = (meets(Release(modules_of(LIB)), usage) for usage in follower.usages)
    return [(a.how, a.lack.name, a.call) for a in answers if isinstance(a, Unmet)]


@pytest.fixture
def fails(tmp_path, monkeypatch):
    def run(source):
        for path, text in {**LIB, "app/__init__.py": source}.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        invalidate_caches()
        try:
            getattr(import_module("app"), "main", dict)()
        except (AttributeError, ImportError, TypeError):
            return True
        finally:
            for name in ("app", "lib", "lib.sub", "lib.core"):
                sys.modules.pop(name, None)
        return False

    return run


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("import lib\nx = lib.gone", ("attribute", "gone", None)),
        ("import lib as l\n@l.sub.gone\ndef f(): pass", ("attribute", "gone", None)),
        ("from lib import sub\nclass A:\n x = [sub.gone]", ("attribute", "gone", None)),
        ("import lib\ndef f(x=lib.Base.gone): pass", ("attribute", "Base.gone", None)),
        ("from lib.sub import f\nf(1, c=2)", ("call", "f", "with c=")),
        ("import lib\nlib.renamed(other=1)", ("call", "renamed", "with other=")),
        ("from lib.sub import f\nf(1, 2)", ("call", "f", "with 2 positional arguments")),
        ("from lib.sub import f\nf(b=2)", ("call", "f", "without a")),
        (CALLED + "from lib.sub import gone", ("import", "gone", None)),
        (CALLED + "lib.Options(width=1)", ("call", "Options", "with width=")),
        (CALLED + "x = lib.Base()\n x.step(1, old=1)", ("call", "Base.step", "with old=")),
        (CALLED + "for _ in 'a': other()\ndef other(): lib.gone", ("attribute", "gone", None)),
        (
            SUBCLASS + "def __init__(self): super().__init__(old=1)",
            ("call", "Base.__init__", "with old="),
        ),
        (
            SUBCLASS + "def __init__(self): self.own()\n def own(self): self.gone",
            ("attribute", "Base.gone", None),
        ),
        (SUBCLASS + "def step(self, batch): pass", ("override", "Base.step", "with count=")),
    ],
)
def test_what_is_certain_to_fail_is_found(source, fault, fails):
    assert faults(source) == [fault]
    assert fails(source)


@pytest.mark.parametrize(
    "source",
    [
        "import lib\nx = lib.sub.f(1, b=2), lib.sub.loose(c=1), lib.Options(size=2)",
        "import lib\nx = lib.gone if hasattr(lib, 'gone') else None",
        "import lib\nx = hasattr(lib, 'gone') and lib.gone",
        "import lib\nx = lambda: lib.gone",
        "import lib\nx = [lib.gone for _ in ()]",
        "import lib\ntry: lib.gone\nexcept AttributeError: pass",
        "import lib, contextlib\nwith contextlib.suppress(Exception): lib.gone",
        "import lib\nif hasattr(lib, 'gone'): lib.gone",
        "import lib\ndef unused(): lib.gone",
        "import lib\nclass A:\n lib = ''\n x = lib.upper",
        "import lib\nlib = ''\nlib.upper",
        "from __future__ import annotations\nimport lib\ndef f(x: lib.gone): pass",
        "import lib\nlib.renamed(old=1)",
        "import lib\nlib.sub.f(*[1])",
        "import lib\ndef main(lib=''): lib.upper",
        CALLED + "x = lib.Dynamic()\n x.anything",
        CALLED + "if not hasattr(lib, 'gone'): return\n lib.gone",
        CALLED + "try: return 1\n except OSError: pass\n lib.gone",
        SUBCLASS + "def __init__(self): lib.Base.__init__(self, 1); self.kept",
        SUBCLASS + "def __init__(self): self.own = 1; self.own",
        SUBCLASS + "def rare(self): pass",
        SUBCLASS + "def later(self): super().later(); self.gone",
        SUBCLASS + "def __init__(self): pass\n def step(self): pass",
        SUBCLASS + "def step(self, batch, **more): pass\n def other(self, x): pass",
        "import lib\nclass M:\n def step(self, *a, **k): pass\nclass main(M, lib.Base): pass",
    ],
)
def test_what_may_work_is_not_reported(source, fails):
    assert faults(source) == []
    assert not fails(source)


NAMES = st.lists(st.sampled_from("abcd"), unique=True)


@given(NAMES, st.integers(0, 4), st.integers(0, 4), st.booleans(), st.integers(0, 4), NAMES)
def test_a_refused_call_is_one_that_python_refuses(names, defaults, star, more, count, keywords):
    parameters = [name + "=0" * (at >= defaults) for at, name in enumerate(names)]
    parameters[star:star] = ["*"] if parameters[star:] else []
    source, scope = f"def f({', '.join([*parameters, *['**k'] * more])}): pass", {}
    exec(source, scope)
    refusal = read_code(source).functions["f"].signature.refusal(Arguments(count, (*keywords,)))
    try:
        inspect.signature(scope["f"]).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        assert refusal or "multiple values" in str(error)
    else:
        assert refusal is None


@given(st.text("def clas(x):\n=.@*1,", max_size=40))
def test_any_text_can_be_read(text):
    assert isinstance(read_code(text), Code)


def test_cycles_of_bases_and_imports_end():
    members = {"a/__init__.py": "from .b import x\nclass A(B): pass\nclass B(A): pass"}
    release = Release(modules_of(members | {"a/b.py": "from a import x"}))
    assert release.find("a:x.y") is release.find("a:A.y") is None


def test_a_usage_is_recorded_only_if_some_release_meets_it(tmp_path):
    matrix_of_imports(tmp_path, '["app"]', '[{ name = "x", starts = ["app:x"] }]')
    source = "import lib\ndef x(a: lib.New):\n lib.f(old=1)\n lib.never"
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        served.add("app", "1", members={"app/__init__.py": source})
        served.add("lib", "1", members={"lib/__init__.py": "def f(old): pass"})
        served.add("lib", "2", members={"lib/__init__.py": "def f(old): pass\nNew = 1"})
        served.add("lib", "3", members={"lib/__init__.py": "def f(): pass\nNew = 1"})
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), ["app"], [], print)
    records = all_missing_names(Matrix([tmp_path]), "app").missing
    assert [(r.what, r.how, r.avoid, r.use) for r in records] == [
        ("uses lib.New", "annotation", ">=2", None),
        ("calls f with old=", "call", "<3", "x"),
    ]
