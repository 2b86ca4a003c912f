"""What `matrix update` reads from source: the ranges of rules, and the import records."""

import json
import shutil

import pytest
from packaging.version import Version

from stackpin._lint.bounds import bound_problems
from stackpin._lint.rules import read_rules
from stackpin._matrix.bounds import bound_table, range_of, verdicts
from stackpin._matrix.conditions import version_within
from stackpin._matrix.missing_names import missing_names
from stackpin._matrix.name_history import name_history
from stackpin._matrix.rules import all_rules
from stackpin._matrix.store import Matrix, bundled_root, load_matrix, user_root
from tests.support.index import status

BROKEN, SOUND = {"app/core.py": "from lib import old"}, {"app/core.py": "from lib import new"}
BOUNDS = """
[rules.old-name]
app.has."app/core.py app/main.py" = 'import old$'
app.lacks.METADATA = '^lib<'
"""
IMPORTS = """
importers.app = { oldest = "1", starts = ["app.core"] }
dependencies.lib = { package = "lib", versions = ">=1" }
"""


def write_rule(folder, versions):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "app.toml").write_text(
        f'[[rule]]\nid = "old-name"\npackages = {{ app = "{versions}" }}\nmessage = "m"\n'
        'fix = "f"\nevidence = [{ grade = "measured", source = "s" }]\nexample = {}\n'
    )


def problems(matrix):
    return [(p.check, p.message) for p in bound_problems(read_rules(matrix)[0], matrix)]


def range_in_force(*folders):
    return all_rules(load_matrix(folders))[0].packages["app"]


@pytest.fixture
def measured(cli, index, bundled):
    """The bundled matrix has read app 1, which is sound, and app 2, which is not."""
    (bundled / "bounds.toml").write_text(BOUNDS)
    write_rule(bundled / "rules", ">=2")
    index.add("app", "1", members=SOUND)
    index.add("app", "2", members=BROKEN)
    assert cli("matrix", "update", "app", "--matrix", str(bundled)).code == 0
    return bundled


def test_every_bundled_range_is_the_measured_one():
    matrix = Matrix([bundled_root()])
    assert problems(matrix) == []
    assert len(bound_table(matrix).rules) > 150
    openai = verdicts(matrix, "openai", bundled_root())["vllm-openai-response-text"]
    assert [str(version) for version, holds in openai.items() if holds] == ["1.100.0"]


@pytest.mark.parametrize("typed", [">=1", ">2", ""])
def test_lint_names_the_measured_range(measured, typed):
    assert problems(Matrix([measured])) == []
    write_rule(measured / "rules", typed)
    message = f"it says app{typed}, but its passages are in >=2"
    assert problems(Matrix([measured])) == [("wrong-range", message)]


def test_an_edited_bound_counts_as_unread(measured):
    (measured / "bounds.toml").write_text(BOUNDS.replace("old$", "older"))
    assert [check for check, _ in problems(Matrix([measured]))] == ["gap"]


@pytest.mark.parametrize(
    ("typed", "later", "expected"),
    [
        (">=2", [{"members": BROKEN}], ">=2"),
        (">=2", [{"members": BROKEN}, {"members": SOUND}, {"members": BROKEN}], ">=2,<4"),
        (">=2", [{"members": BROKEN, "requires": ["lib<2"]}], ">=2,<3"),
        (">=2", [{"members": SOUND, "tags": (), "sdist": True}], ">=2,<3"),
        (">=2", [{"members": {"app/moved.py": ""}}, {"members": SOUND}], ">=2"),
        ("==2", [{"members": BROKEN}], ">=2,<=3"),
        ("==2", [{"members": SOUND}, {"members": BROKEN}], "==2"),
    ],
)
def test_new_releases_end_or_extend_an_open_range(cli, index, measured, typed, later, expected):
    write_rule(measured / "rules", typed)
    for version, release in enumerate(later, 3):
        index.add("app", str(version), **release)
    run = cli("matrix", "update", "app")
    assert (run.code, range_in_force()) == (0, expected)
    assert (f"now covers app{expected}" in run.out) is (expected != typed)
    assert problems(load_matrix()) == []


def test_a_moved_range_gives_way_to_a_users_rule_and_to_a_later_bundled_one(
    cli, index, measured, tmp_path
):
    index.add("app", "3", members=SOUND)
    cli("matrix", "update")
    assert range_in_force() == ">=2,<3"
    write_rule(tmp_path / "own", ">=2")
    assert range_in_force(tmp_path / "own") == ">=2"
    write_rule(measured / "rules", ">=2,<2.5")
    assert range_in_force() == ">=2,<2.5"


def test_a_failed_read_keeps_the_releases_before_it(cli, index, measured):
    index.add("app", "3", members=SOUND)
    index.add("app", "4", members=SOUND)
    index.fail("app-4", status(500))
    assert cli("matrix", "update", "app").code != 0
    assert range_in_force() == ">=2,<3"


def test_damaged_measurements_are_replaced(cli, index, measured):
    index.add("app", "3", members=SOUND)
    cli("matrix", "update", "app")
    for path in user_root().rglob("*.json"):
        path.write_text("{")
    assert range_in_force() == ">=2"
    cli("matrix", "update", "app")
    assert range_in_force() == ">=2,<3"


def test_a_range_admits_exactly_the_releases_that_it_was_made_from():
    versions = [Version(text) for text in ("1.0", "1.0.post1", "1.1", "1.1.0.1", "2")]
    for bits in range(1, 1 << len(versions)):
        found = {version: bool(bits >> n & 1) for n, version in enumerate(versions)}
        assert {v: version_within(v, range_of(found, ">=0.5")) for v in versions} == found


@pytest.fixture
def imports(cli, index, bundled):
    """The bundled records say that app 1 needs a lib older than 2."""
    (bundled / "imports.toml").write_text(IMPORTS)
    shutil.copy(bundled_root() / "stdlib.json", bundled)
    index.add("app", "1", members=BROKEN)
    index.add("lib", "1", members={"lib/__init__.py": "old = 1"})
    index.add("lib", "2", members={"lib/__init__.py": "new = 1"})
    assert cli("matrix", "update", "--matrix", str(bundled)).code == 0
    return bundled


def avoided(version):
    return [record.avoid for record in missing_names(load_matrix(), "app", Version(version))]


def test_new_releases_replace_the_import_records_of_the_named_package(cli, index, imports):
    index.add("app", "2", members=SOUND)
    index.add("lib", "3", members={"lib/__init__.py": "old = new = 1"})
    assert (avoided("1"), avoided("2")) == (["<2"], [])
    assert cli("matrix", "update", "app", "--dry-run").out == "app (imports)\n"
    assert cli("matrix", "update", "app").out == "app: its imports were checked\n"
    assert (avoided("1"), avoided("2")) == (["!=2"], [">=2"])
    assert cli("matrix", "update", "lib").out == "lib: its names were listed\n"
    assert name_history(load_matrix(), "lib").of_name("lib", "old") == [Version("1"), Version("3")]


def test_with_nothing_new_no_file_is_fetched(cli, index, imports, measured):
    cli("matrix", "update")
    index.requests.clear()
    assert cli("matrix", "update").out == ""
    assert not [path for path in index.paths if path.startswith("/files/")]


def test_builds_only_reads_no_source(cli, index, imports):
    index.add("app", "2", members=SOUND)
    assert cli("matrix", "update", "--builds-only").out == ""
    assert avoided("2") == []


def restamp(root, package, listing):
    path = root / "measured/source/imports/app.json"
    file = json.loads(path.read_text())
    file["read"][package] = listing
    path.write_text(json.dumps(file))


def test_newer_bundled_records_win_over_an_earlier_update(cli, index, imports):
    index.add("lib", "3", members={"lib/__init__.py": "old = 1"})
    cli("matrix", "update", "app")
    assert avoided("1") == ["!=2"]
    restamp(imports, "lib", ["4", 4])
    assert avoided("1") == ["<2"]


def test_a_mirror_with_few_releases_replaces_nothing(cli, index, imports):
    restamp(imports, "lib", ["2", 40])
    index.add("app", "2", members=SOUND)
    run = cli("matrix", "update", "app")
    assert (run.code, run.out, avoided("1")) == (0, "", ["<2"])
    assert "lacks releases of lib" in run.err
