"""Which imports a wheel's source is certain to make, and which it is certain to miss."""

import io
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from stackpin._core.module_summary import UNKNOWN, Guard, summarize
from stackpin._index.client import open_index
from stackpin._matrix.missing_names import all_missing_names
from stackpin._matrix.name_history import History, _File, name_history, to_ranges
from stackpin._matrix.store import Matrix
from stackpin._wheels.import_records.rewrite import rewrite
from stackpin._wheels.import_records.version_ranges import Lacking, missing_ranges
from stackpin._wheels.import_walk import Need, Walk, foreign_imports
from stackpin._wheels.modules import Import, Modules
from stackpin._wheels.python_source import Tree
from stackpin._wheels.stored_modules import ModuleStore
from tests.support.distributions import make_zip
from tests.support.index import LoopbackIndex
from tests.support.judging import small_matrix


def modules_of(members):
    return Modules(Tree(io.BytesIO(make_zip(members)), "demo-1.0-py3-none-any.whl"))


@pytest.mark.parametrize(
    ("source", "certain"),
    [
        ("import dep", True),
        ("from dep.sub import name", True),
        ("from . import other", True),
        ("from .other import name", True),
        ("import demo.other", True),
        ("if on_gpu():\n    import dep", True),
        ("if on_gpu() or unknown:\n    import dep", True),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    import dep", True),
        ("try:\n    import dep\nexcept ImportError:\n    print('no')\n    raise", True),
        ("if on_gpu() and unknown:\n    import dep", False),
        ("if on_gpu():\n    pass\nelse:\n    import dep", False),
        ("if TYPE_CHECKING:\n    import dep", False),
        ("try:\n    import dep\nexcept ImportError:\n    dep = None", False),
        ("try:\n    from . import other\nexcept Exception:\n    pass", False),
        ("try:\n    import os\nexcept ImportError:\n    import dep", False),
        ("with suppress(ImportError):\n    import dep", False),
        ("def later():\n    import dep", False),
        ('def f():\n    """\nimport dep\n    """', False),
        ("import os", False),
        ("other = (", False),
    ],
)
def test_only_certain_imports_count(source, certain):
    members = {"demo/__init__.py": "", "demo/main.py": source, "demo/other.py": "import dep"}
    found = foreign_imports(modules_of(members), ["demo.main", "demo.gone"], assume=["on_gpu()"])
    assert {item.top for item in found} == ({"dep"} if certain else set())


def test_a_package_is_imported_before_its_module():
    members = {"demo/__init__.py": "import dep\nfrom . import main", "demo/main.py": "import demo"}
    found = foreign_imports(modules_of(members), ["demo.main"])
    assert found == {Import("dep", None): "demo/__init__.py"}


LAZY = """
_import_structure = {"cache": ["Cache"], "models": ["Model"]}
if TYPE_CHECKING:
    from .cache import Cache
    from .models import Model
else:
    sys.modules[__name__] = _LazyModule(__name__, globals()["__file__"], _import_structure)
"""


def test_a_lazy_table_loads_only_the_module_that_is_asked_for():
    members = {"lib/__init__.py": LAZY, "lib/cache.py": "import a", "lib/models.py": "import b"}
    modules = modules_of({**members, "app.py": "from lib import Cache"})
    assert {item.top for item in foreign_imports(modules, ["app"])} == {"a"}
    assert modules.lacks(Import("lib", "Model")) is None
    assert modules.lacks(Import("lib", "Gone")) == Import("lib", "Gone")


HOOK = "def __getattr__(key):\n    if key == '{}':\n        return 1\n    raise AttributeError(key)"


@pytest.mark.parametrize(
    ("source", "lacks"),
    [
        ("other = 1", True),
        ("def f():\n    name = 1", True),
        ("if TYPE_CHECKING:\n    from x import name", True),
        (HOOK.format("other"), True),
        (HOOK.format("name"), False),
        ("name = 1", False),
        ("class name: pass", False),
        ("type name = int", False),
        ("try:\n    from x import y as name\nexcept ImportError:\n    pass", False),
        ("from x import *", False),
        ("def __getattr__(key): ...", False),
        ("def f():\n    global a, name\n    name = 1", False),
        ("globals()[key] = 1", False),
        ("sys.modules[__name__] = Lazy()", False),
        ("other = (", False),
    ],
)
def test_a_name_is_lacking_only_beyond_doubt(source, lacks):
    modules = modules_of({"dep/__init__.py": "", "dep/mod.py": source})
    assert bool(modules.lacks(Import("dep.mod", "name"))) == lacks


@pytest.mark.parametrize(
    ("members", "lacks"),
    [
        ({"dep/__init__.py": ""}, True),
        ({"dep/__init__.py": "sys.modules['dep.mod'] = alias"}, False),
        ({"dep/__init__.py": "__path__ = extend_path(__path__, __name__)"}, False),
        ({"dep/mod.cpython-311-x86_64-linux-gnu.so": ""}, False),
        ({"dep/mod/name.py": ""}, False),
        ({"dep.abi3.so": ""}, False),
        ({"stub.py": ""}, False),
    ],
)
def test_a_module_is_lacking_only_beyond_doubt(members, lacks):
    found = modules_of(members).lacks(Import("dep.mod", "name"))
    assert found == (Import("dep.mod", None) if lacks else None)


def programs(*templates):
    piece = st.builds(str.format, st.sampled_from(templates), st.sampled_from("abc"))
    return st.lists(piece, max_size=4).map("\n".join)


BINDINGS = programs(
    "{} = 1",
    "{}, other = 1, 2",
    "{}: int",
    "import os as {}",
    "from os import sep as {}",
    "def {}(): pass",
    "class K:\n    {} = 1",
    "def f():\n    {} = 1",
    "def g():\n    global {0}\n    {0} = 1\ng()",
    "for {} in [1]:\n    pass",
    "if ({} := 1):\n    pass",
    "if False:\n    {} = 1",
    "match 1:\n    case {}:\n        pass",
    "match [1]:\n    case [*{}]:\n        pass",
    "other = ({} := 1)",
    "globals()['{}'] = 1",
    "globals().update({}=1)",
    "import sys\nsetattr(sys.modules[__name__], '{}', 1)",
    "exec('{} = 1')",
    "from .inner import *",
    HOOK,
)
IMPORTS = programs(
    "from drifted import {}",
    "import drifted.{}",
    "from drifted.inner import {}",
    "def f():\n    from drifted import {}",
    "if False:\n    from drifted import {}",
    "try:\n    from drifted import {}\nexcept ImportError:\n    pass",
    "try:\n    import drifted.{}\nexcept (OSError, ModuleNotFoundError):\n    pass",
    "try:\n    from drifted import {}\nexcept ImportError:\n    raise",
    "try:\n    from drifted import {}\nfinally:\n    pass",
    "try:\n    import os\nexcept ImportError:\n    from drifted import {}",
    "import drifted\ndrifted.{} = 1",
    "import drifted\nsetattr(drifted, '{}', 1)",
)


def python_fails(members):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for path, text in members.items():
            Path(folder, path).parent.mkdir(exist_ok=True)
            Path(folder, path).write_text(text)
        patch.syspath_prepend(folder)
        invalidate_caches()
        try:
            import_module("importer")
        except ImportError:
            return True
        finally:
            for name in ("importer", "drifted", "drifted.inner"):
                sys.modules.pop(name, None)
    return False


@given(BINDINGS, st.sampled_from(["", "a = 1", "b = c = 1"]), IMPORTS)
@settings(max_examples=300)
def test_python_fails_wherever_the_reader_says_that_it_must(bindings, inner, imports):
    members = {"drifted/__init__.py": bindings, "drifted/inner.py": inner}
    dependency = modules_of(members)
    walk = Walk({"importer": modules_of({"importer.py": imports}), "drifted": dependency}, {})
    needs = [need for need in walk.start(["importer"]) if not need.after]
    lacks = [(need, dependency.lacks(need.item)) for need in needs if not walk.is_avoided(need)]
    if any(lack and not need.survives(lack) for need, lack in lacks):
        assert python_fails({**members, "importer.py": imports})


@given(BINDINGS)
@settings(max_examples=300)
def test_no_name_that_python_binds_is_lacking(bindings):
    members = {"drifted/__init__.py": bindings, "drifted/inner.py": "c = 1"}
    for name in "abc":
        if modules_of(members).lacks(Import("drifted", name)):
            assert python_fails({**members, "importer.py": f"from drifted import {name}"})


@given(st.text("ab =(:\n\t\0\\'#", max_size=30))
def test_text_that_does_not_parse_may_hold_any_name(text):
    assert summarize(f"x = (\n{text}".replace(")", "")) == UNKNOWN


def test_lacks_become_ranges():
    old, new, odd = (Import("dep", name) for name in ("old", "new", "odd"))
    lacks = {"1": [new], "2": [], "3": [odd], "4": [], "5": [old], "6": [old, odd]}
    lacks = {Version(v): Lacking({item: item for item in items}) for v, items in lacks.items()}
    needs = [Need(item, "demo", "main.py", (), Guard.NONE, False, ()) for item in (old, new, odd)]
    importers = {Version("1.0"): needs, Version("1.1"): needs, Version("2.0"): []}
    found = missing_ranges(importers, "dep", lacks, {old: "old-is-gone"})
    assert [(r.first, r.last, r.avoid, r.name, r.rule, r.importers) for r in found] == [
        ("1", "1", ">=2", "new", None, ("1.0", "1.1")),
        ("3", "3", "!=3", "odd", None, ("1.0", "1.1")),
        ("5", "6", "<5", "old", "old-is-gone", ("1.0", "1.1")),
    ]


def test_a_release_that_only_may_have_the_name_is_no_way_out():
    item = Import("dep", "name")
    lacks = [Lacking({}), Lacking({item: item}, {item}), Lacking({}, {item})]
    needs = {Version("1"): [Need(item, "demo", "main.py", (), Guard.NONE, False, ())]}
    (found,) = missing_ranges(needs, "dep", dict(zip(map(Version, "123"), lacks, strict=True)), {})
    assert (found.first, found.last, found.avoid) == ("2", "2", "<2")


@pytest.mark.parametrize(
    ("path", "avoided"),
    [("app/_vendor/dep.py", True), ("app/bare/dep/__init__.py", True), ("app/dep.py", False)],
)
def test_a_package_that_edits_the_path_may_bring_its_own_copy(path, avoided):
    members = {"app/__init__.py": "sys.path.insert(0, here)\nimport dep", path: ""}
    walk = Walk({"app": modules_of(members)}, {})
    (need,) = walk.start(["app"])
    assert walk.is_avoided(need) == avoided


@given(st.sets(st.integers(0, 11), min_size=1).map(sorted))
def test_positions_survive_their_short_form(positions):
    file = _File("dep", [*map(str, range(12))], [("dep", to_ranges(positions, 12), {})])
    assert History(file).of_module("dep") == [Version(str(n)) for n in positions]


PLAN = """
format = 1
importers.app = { oldest = "1", starts = ["app"], uses = [{ name = "x", starts = ["app.x"] }] }
dependencies.lib = { package = "lib", versions = ">=1" }
"""


def test_the_script_measures_ranges_and_names_and_fetches_nothing_twice(tmp_path):
    small_matrix(tmp_path)
    (tmp_path / "imports.toml").write_text(PLAN)
    (tmp_path / "engines.toml").write_text("format = 1")
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        members = {"app/__init__.py": "from lib import old", "app/x.py": "from lib import new"}
        served.add("app", "1", members=members)
        served.add("app", "2", tags=(), sdist=True, members={"app/__init__.py": "import lib.sub"})
        served.add("lib", "1", members={"lib/__init__.py": "old = 1"})
        served.add("lib", "2", members={"lib/__init__.py": "old = new = 1", "lib/sub.py": ""})
        served.add("lib", "3", members={"lib/__init__.py": "new = 1", "lib/sub.py": ""})
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), ["app"], ["lib"], print)
        served.requests.clear()
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), ["app"], [], print)
        assert not [path for path in served.paths if path.startswith("/files/")]
    matrix = Matrix([tmp_path])
    assert [
        (r.importers, r.what, r.avoid, r.use) for r in all_missing_names(matrix, "app").missing
    ] == [
        (("1",), "imports old from lib", "<3", None),
        (("2",), "imports lib.sub", ">=2", None),
        (("1",), "imports new from lib", ">=2", "x"),
    ]
    assert name_history(matrix, "lib").of_name("lib", "old") == [Version("1"), Version("2")]
    assert name_history(matrix, "lib").of_module("lib.sub") == [Version("2"), Version("3")]


def _rewritten(root, plan, releases, tops=()):
    small_matrix(root)
    (root / "imports.toml").write_text(f"format = 1\n{plan}")
    (root / "engines.toml").write_text("format = 1")
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        for name, version, source, *requires in releases:
            served.add(name, version, requires, members={f"{name}/__init__.py": source})
        rewrite(ModuleStore(index, None), Matrix([root]), ["app"], tops, print)
    return [(r.importers, r.avoid) for r in all_missing_names(Matrix([root]), "app").missing]


def test_a_patch_hides_nothing_in_releases_that_its_package_refuses(tmp_path):
    plan = """
    importers.app = { oldest = "1", starts = ["app"], patched_by = "host" }
    importers.host = { oldest = "1", starts = ["host"] }
    dependencies.lib = { package = "lib", versions = ">=1" }
    """
    releases = [
        *(("app", version, "from lib import new") for version in "12"),
        ("host", "1", "", "app"),
        ("host", "2", "import lib\nlib.new = 1", "app>=2"),
        ("lib", "1", ""),
        ("lib", "2", "new = 1"),
    ]
    assert _rewritten(tmp_path, plan, releases) == [(("1",), ">=2")]


def test_an_in_house_name_is_missing_and_older_releases_go_unlisted(tmp_path):
    plan = """
    importers.app = { oldest = "1", starts = ["app"] }
    dependencies.lib = { package = "lib", versions = ">=1", listed = ">=2", in_house = "corp" }
    """
    tried = "try:\n    from corp import Old\nexcept ImportError:\n    {}"
    releases = [
        ("app", "1", "from lib import Old"),
        ("lib", "1", tried.format("from .own import Old")),
        ("lib", "2", tried.format("Old = None")),
        ("lib", "3", tried.format("pass")),
    ]
    assert _rewritten(tmp_path, plan, releases, ["lib"]) == [(("1",), "<3")]
    assert name_history(Matrix([tmp_path]), "lib").releases == [Version("2"), Version("3")]


def test_a_submodule_is_a_name_of_its_package_though_the_source_stops_importing_it(tmp_path):
    small_matrix(tmp_path)
    plan = 'dependencies.lib = { package = "lib", versions = ">=1" }'
    (tmp_path / "imports.toml").write_text(f"format = 1\n{plan}")
    (tmp_path / "engines.toml").write_text("format = 1")
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        for version, source in [("1", "from . import sub\nold = 1"), ("2", "")]:
            served.add("lib", version, members={"lib/__init__.py": source, "lib/sub.py": ""})
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), [], ["lib"], print)
    assert list(name_history(Matrix([tmp_path]), "lib").listed()) == [("lib", "old")]


def test_a_module_that_only_a_file_gives_is_missing_under_a_parent_that_makes_others(tmp_path):
    plan = """
    importers.app = { oldest = "1", starts = ["app"] }
    dependencies.lib = { package = "lib", versions = ">=1", as_files = 'lib.old' }
    """
    small_matrix(tmp_path)
    (tmp_path / "imports.toml").write_text(f"format = 1\n{plan}")
    (tmp_path / "engines.toml").write_text("format = 1")
    parent = {"lib/__init__.py": "import sys\nsys.modules[name] = made"}
    with LoopbackIndex() as served, open_index(index_url=served.url) as index:
        served.add("app", "1", members={"app/__init__.py": "import lib.old, lib.made"})
        served.add("lib", "1", members={**parent, "lib/old.py": ""})
        served.add("lib", "2", members=parent)
        rewrite(ModuleStore(index, None), Matrix([tmp_path]), ["app"], [], print)
    [record] = all_missing_names(Matrix([tmp_path]), "app").missing
    assert (record.what, record.avoid) == ("imports lib.old", "<2")
