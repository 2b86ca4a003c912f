"""Which torch symbols an extension imports, and which each torch exports.

A torch exports tens of thousands, so they are kept as 32-bit hashes, and as the difference from
the release before. A collision can only hide a missing symbol, never invent one.
"""

import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from mmap import ACCESS_READ, mmap
from zlib import crc32

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from stackpin._matrix.builds import Build
from stackpin._matrix.packed_exports import PACKED_EXPORTS, PackedExports
from stackpin._matrix.store import Matrix, Row, UnreadableFile, read, read_rows


class Imports(Struct, frozen=True):
    version: str
    cpu: str
    symbols: tuple[str, ...]


class _Key(Struct, frozen=True):
    version: str
    cpu: str


class ImportsFile(Struct):
    imports: list[Imports]


class Exports(Struct, frozen=True):
    base: str | None  # an older release for the same CPU
    added: bytes
    removed: bytes


class _Table(Struct):
    """A torch's exports, as sorted hashes. Building sets of them would be much slower."""

    base: "_Table | _PackedTable | None"
    added: Sequence[int]
    removed: Sequence[int]
    answers: dict[int, bool] = {}

    def exports(self, symbol: int) -> bool:
        if symbol not in self.answers:
            self.answers[symbol] = _holds(self.added, symbol) or (
                self.base is not None
                and self.base.exports(symbol)
                and not _holds(self.removed, symbol)
            )
        return self.answers[symbol]

    def hashes(self) -> frozenset[int]:
        inherited = self.base.hashes() if self.base else frozenset()
        return inherited.difference(self.removed).union(self.added)


class _PackedTable(Struct):
    packed: PackedExports
    release: int

    def exports(self, symbol: int) -> bool:
        return self.packed.exports(self.release, symbol)

    def hashes(self) -> frozenset[int]:
        return self.packed.hashes(self.release)


def imports_path(package: str) -> str:
    return f"measured/symbols/{package}.json"


def exports_path(version: str, cpu: str) -> str:
    return f"measured/symbols/torch/{version}-{cpu}.json"


def missing_symbols(matrix: Matrix, extension: Build, torch: Build) -> tuple[str, ...] | None:
    """The mangled names that keep `extension` from loading with `torch`. None: not measured."""
    if extension.variant != "default" or torch.variant != "default":
        return None
    found = matrix.once(_imports, extension.package, _Key(extension.version, extension.cpu))
    return None if found is None else not_exported(matrix, found.symbols, torch)


def not_exported(matrix: Matrix, symbols: Iterable[str], torch: Build) -> tuple[str, ...] | None:
    table = matrix.once(_table, torch.version, torch.cpu)
    if table is None:
        return None
    return tuple(name for name in symbols if not table.exports(_hash(name)))


def exports_record(matrix: Matrix, torch: Build, names: Iterable[str]) -> Exports:
    """What to store for a torch that exports `names`."""
    stored = [path.stem for path in matrix.paths(exports_path("*", torch.cpu))]
    ending, releases = f"-{torch.cpu}", (*matrix.once(_bundled), *stored)
    versions = [name.removesuffix(ending) for name in releases if name.endswith(ending)]
    older = [
        version
        for version in versions
        if _is_older(version, torch.version) and matrix.once(_table, version, torch.cpu)
    ]
    base = max(older, key=Version, default=None)
    table = matrix.once(_table, base, torch.cpu) if base else None
    before = table.hashes() if table else frozenset()
    now = frozenset(map(_hash, names))
    return Exports(base, _packed(now - before), _packed(before - now))


@cache
def _hash(name: str) -> int:
    return crc32(name.encode())


def _packed(hashes: frozenset[int]) -> bytes:
    return struct.pack(f"<{len(hashes)}I", *sorted(hashes))


def _unpacked(data: bytes) -> Sequence[int]:
    hashes = array("I", data)
    if sys.byteorder == "big":
        hashes.byteswap()
    return hashes


def _holds(hashes: Sequence[int], symbol: int) -> bool:
    place = bisect_left(hashes, symbol)
    return place < len(hashes) and hashes[place] == symbol


def _is_older(version: str, than: str) -> bool:
    try:
        return Version(version) < Version(than)
    except InvalidVersion:
        return False


def _stored_imports(matrix: Matrix, package: str) -> dict[_Key, Imports | Row]:
    found: dict[_Key, Imports | Row] = {}
    for path in matrix.paths(imports_path(package)):
        if matrix.is_bundled(path):
            found.update(read_rows(path, "imports", _Key) or ())
        else:
            found |= {_Key(r.version, r.cpu): r for r in read(path, ImportsFile).imports}
    return found


def _imports(matrix: Matrix, package: str, key: _Key) -> Imports | None:
    found = matrix.once(_stored_imports, package).get(key)
    return found.read(Imports) if isinstance(found, Row) else found


def _bundled(matrix: Matrix) -> dict[str, _PackedTable]:
    """What the wheel holds in place of a file for each torch."""
    path = matrix.roots[0] / PACKED_EXPORTS
    if not path.exists():
        return {}
    try:
        with path.open("rb") as file:
            packed = PackedExports(mmap(file.fileno(), 0, access=ACCESS_READ))
    except (OSError, ValueError) as error:
        raise UnreadableFile(path, str(error)) from error
    return {name: _PackedTable(packed, place) for place, name in enumerate(packed.releases)}


def _table(matrix: Matrix, version: str, cpu: str) -> _Table | _PackedTable | None:
    """None if this torch, or one that it is based on, was not measured."""
    paths = matrix.paths(exports_path(version, cpu))
    if not paths:
        return matrix.once(_bundled).get(f"{version}-{cpu}")
    record = read(paths[-1], Exports)
    if len(record.added) % 4 or len(record.removed) % 4:
        raise UnreadableFile(paths[-1], "its hashes are cut short")
    if record.base and not _is_older(record.base, version):
        raise UnreadableFile(paths[-1], "its base is not an older release")
    earlier = matrix.once(_table, record.base, cpu) if record.base else None
    if record.base and earlier is None:
        return None
    return _Table(earlier, _unpacked(record.added), _unpacked(record.removed))


def load_symbols(matrix: Matrix, build: Build) -> None:
    """Read the files that hold a build's symbols now, so that a damaged one is noticed."""
    matrix.once(_stored_imports, build.package)
    if build.package == "torch":
        matrix.once(_table, build.version, build.cpu)
