"""The wheel's one file of torch's exports answers as the repository's files do."""

import shutil

import msgspec
import pytest
from msgspec.structs import replace
from packaging.version import Version

from stackpin._matrix import symbols
from stackpin._matrix.builds import find_build
from stackpin._matrix.packed_exports import PACKED_EXPORTS, pack
from stackpin._matrix.store import Matrix, UnreadableFile, bundled_root

RELEASES = [("2.4.0", "aarch64"), ("2.4.1", "aarch64"), ("2.5.0", "aarch64"), ("1.13.0", "x86_64")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    files, root = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("wheel")
    for release in RELEASES:
        shutil.copy(bundled_root() / symbols.exports_path(*release), files)
    (root / PACKED_EXPORTS).parent.mkdir(parents=True)
    (root / PACKED_EXPORTS).write_bytes(pack(files))
    return root


@pytest.mark.parametrize("release", RELEASES[2:])
def test_a_release_has_the_same_exports(matrix, wheel, release):
    wanted = matrix.once(symbols._table, *release).hashes()
    others = matrix.once(symbols._table, *RELEASES[0]).hashes()
    table = Matrix([wheel]).once(symbols._table, *release)
    assert table.hashes() == wanted
    asked = {0, 2**32 - 1, min(wanted), max(wanted), *sorted(wanted | others)[::20]}
    assert set(filter(table.exports, asked)) == asked & wanted


def test_a_users_record_builds_on_a_packed_release(matrix, wheel, tmp_path):
    torch = replace(find_build(matrix, "torch", Version("2.5.0"), "aarch64"), version="2.5.9")
    assert symbols.not_exported(Matrix([wheel]), ["new"], torch) is None
    record = symbols.exports_record(Matrix([wheel]), torch, ["new"])
    assert record.base == "2.5.0"
    path = tmp_path / symbols.exports_path(torch.version, torch.cpu)
    path.parent.mkdir(parents=True)
    path.write_bytes(msgspec.json.encode(record))
    assert symbols.not_exported(Matrix([wheel, tmp_path]), ["new", "gone"], torch) == ("gone",)


def test_a_file_that_is_cut_short_is_refused(wheel, tmp_path):
    (tmp_path / PACKED_EXPORTS).parent.mkdir(parents=True)
    (tmp_path / PACKED_EXPORTS).write_bytes((wheel / PACKED_EXPORTS).read_bytes()[:-1])
    with pytest.raises(UnreadableFile, match="cut short"):
        Matrix([tmp_path]).once(symbols._table, *RELEASES[0])
