"""The exports of all bundled torch releases as the wheel holds them: each hash once.

`hatch_build.py` runs this file, so it imports only the standard library. After a line of JSON
come the sizes of the 65,536 buckets that a hash's upper half picks, and then four columns of one
byte a hash: two for its lower half, and two for the group of releases that export it. A column
compresses better than a row, and nothing has to be unpacked to look a hash up.
"""

import json
import struct
from base64 import b64decode
from collections import Counter, defaultdict
from itertools import accumulate
from mmap import mmap
from pathlib import Path

PACKED_EXPORTS = "measured/symbols/torch.packed"
_BUCKETS = 1 << 16


def pack(folder: Path) -> bytes:
    """From the files in measured/symbols/torch."""
    records = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}

    def exported(release: str) -> set[int]:
        record, cpu = records[release], release.rpartition("-")[2]
        inherited = exported(f"{record['base']}-{cpu}") if record["base"] else set()
        inherited -= _hashes(record["removed"])
        inherited |= _hashes(record["added"])
        return inherited

    masks: dict[int, int] = defaultdict(int)  # a bit for each release
    for place, release in enumerate(records):
        for each in exported(release):
            masks[each] |= 1 << place
    hashes = sorted(masks)
    commonest = Counter(map(masks.get, hashes)).most_common()
    groups = {mask: number for number, (mask, _) in enumerate(commonest)}
    counts = Counter(each >> 16 for each in hashes)
    sizes = bytes(counts[bucket] for bucket in range(_BUCKETS))
    starts = [0, *accumulate(sizes)][::256]
    head = {"releases": list(records), "groups": list(groups), "starts": starts}
    rows = b"".join(struct.pack(">HH", each & 0xFFFF, groups[masks[each]]) for each in hashes)
    return b"".join([json.dumps(head).encode(), b"\n", sizes, *(rows[i::4] for i in range(4))])


def _hashes(text: str) -> set[int]:
    data = b64decode(text)
    return set(struct.unpack(f"<{len(data) // 4}I", data))


class PackedExports:
    def __init__(self, data: mmap) -> None:
        end = data.find(b"\n")
        head, body = json.loads(data[:end]), memoryview(data)[end + 1 :]
        self.releases: list[str] = head["releases"]  # "2.8.0-x86_64"
        self._groups: list[int] = head["groups"]
        self._starts: list[int] = head["starts"]  # of every 256th bucket, and the end
        count = self._starts[-1]
        if len(body) != _BUCKETS + 4 * count:
            raise ValueError("its hashes are cut short")
        self._sizes = body[:_BUCKETS]
        self._columns = [body[_BUCKETS + i * count :] for i in range(4)]
        self._masks: dict[int, int] = {}

    def exports(self, release: int, symbol: int) -> bool:
        """`release` is a place in `releases`."""
        if symbol not in self._masks:
            bucket = symbol >> 16
            start = self._starts[bucket >> 8] + sum(self._sizes[bucket & 0xFF00 : bucket])
            rows = range(start, start + self._sizes[bucket])
            found = (row for row in rows if self._half(0, row) == symbol & 0xFFFF)
            self._masks[symbol] = next((self._groups[self._half(2, row)] for row in found), 0)
        return bool(self._masks[symbol] >> release & 1)

    def hashes(self, release: int) -> frozenset[int]:
        buckets = (bucket for bucket, size in enumerate(self._sizes) for _ in range(size))
        return frozenset(
            bucket << 16 | self._half(0, row)
            for row, bucket in enumerate(buckets)
            if self._groups[self._half(2, row)] >> release & 1
        )

    def _half(self, column: int, row: int) -> int:
        return self._columns[column][row] << 8 | self._columns[column + 1][row]
