"""The wheel reads its rules from parsed copies, and builds only those that a stack may trigger."""

import json
import shutil
import tomllib
from zlib import crc32

import pytest
from packaging.version import Version

from stackpin._matrix import store
from stackpin._matrix.conditions import version_within
from stackpin._matrix.rules import MOVED_RANGES, RuleHead, rules, rules_for
from stackpin._matrix.store import Matrix, Row, UnreadableFile, bundled_root

NAME = "rules/triton.toml"


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    root = tmp_path / "wheel"
    for folder in ("rules", "parsed"):
        (root / folder).mkdir(parents=True)
    shutil.copy(bundled_root() / "packages.toml", root)
    raw = shutil.copy(bundled_root() / NAME, root / NAME).read_bytes()
    parsed = root / f"parsed/{len(raw)}-{crc32(raw)}.json"
    parsed.write_text(json.dumps(tomllib.loads(raw.decode())))
    monkeypatch.setattr(store, "bundled_root", lambda: root)
    return root


def test_they_are_built_late_and_are_the_same(matrix, wheel):
    shipped = Matrix([wheel])
    assert {type(head.source) for head in rules_for(shipped, "triton")} == {Row}
    by_id = {rule.id: rule for rule in rules(matrix)}
    assert all(rule == by_id[rule.id] for rule in rules(shipped))


def test_a_range_that_a_user_measured_applies(wheel, tmp_path):
    head = rules_for(Matrix([wheel]), "triton")[0]
    moved = {
        "rule": head.id,
        "package": "triton",
        "typed": head.packages["triton"],
        "measured": ">=99",
    }
    (tmp_path / MOVED_RANGES).parent.mkdir()
    (tmp_path / MOVED_RANGES).write_text(json.dumps({"ranges": [moved]}))
    head = rules_for(Matrix([wheel, tmp_path]), "triton")[0]
    assert head.admits(Version("99")) and head.rule.packages["triton"] == ">=99"


def test_an_edited_file_is_read_anew_and_checked(wheel):
    (wheel / NAME).write_text((wheel / NAME).read_text().replace('triton = ">=', 'triton = "=>'))
    with pytest.raises(UnreadableFile, match="is not a range"):
        rules_for(Matrix([wheel]), "triton")


@pytest.mark.parametrize("versions", ["<2", ">=1,<2.0", "<2.0.1", "<=2", "<2rc2", "<2,>=1", ""])
def test_the_short_cut_agrees_with_the_range(versions):
    for version in map(Version, ["1.9", "2rc1", "2", "2.0.0", "2.0.1.dev1", "2.post1", "10+cu1"]):
        assert RuleHead("id", {"a": versions}).admits(version) == version_within(version, versions)
