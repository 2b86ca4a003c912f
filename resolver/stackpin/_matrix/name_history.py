"""Which releases of a package have each of its modules and names."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from packaging.version import Version

from stackpin._matrix.missing_names import NOT_READ, Listing
from stackpin._matrix.store import Matrix, read

# A module, the releases that have it, and by releases the names that came, went or moved.
# Releases are given by position: "0-4 7 9-". A module that comes and goes with its parent, and
# has no such name, is left out.
_Row = tuple[str, str, dict[str, str]]


class _File(Struct):
    package: str
    releases: list[str]  # oldest first
    modules: list[_Row]
    read: Listing = NOT_READ
    open: frozenset[str] = frozenset()  # in some release, these modules make names as they run


class History:
    def __init__(self, file: _File) -> None:
        self.package, self.read, self.open = file.package, file.read, file.open
        self.releases = list(map(Version, file.releases))
        self._rows = {module: (ranges, names) for module, ranges, names in file.modules}

    def of_module(self, module: str) -> list[Version] | None:
        """None if it is not listed."""
        return self._versions(self._rows[module][0]) if module in self._rows else None

    def of_name(self, module: str, name: str) -> list[Version] | None:
        """None if it is not listed. It may be a submodule."""
        groups = self._rows[module][1] if module in self._rows else {}
        found = [self._versions(ranges) for ranges, text in groups.items() if name in text.split()]
        found += filter(None, [self.of_module(f"{module}.{name}")])
        return sorted({version for versions in found for version in versions}) or None

    def homes(self, name: str) -> Iterator[tuple[str, list[Version]]]:
        """Every module that lists a name, with the releases in which it has it."""
        for module, (_, groups) in self._rows.items():
            for ranges, text in groups.items():
                if name in text and name in text.split():
                    yield module, self._versions(ranges)

    def listed(self) -> Iterator[tuple[str, str]]:
        """Each module with each of its listed names."""
        for module, (_, groups) in self._rows.items():
            yield from ((module, name) for text in groups.values() for name in text.split())

    def _versions(self, ranges: str) -> list[Version]:
        found = []
        for first, dash, last in (item.partition("-") for item in ranges.split()):
            end = None if dash and not last else int(last or first) + 1
            found += self.releases[int(first) : end]
        return found


def history_path(top: str) -> str:
    return f"measured/names/{top}.json"


def _load(matrix: Matrix, top: str) -> History | None:
    paths = matrix.paths(history_path(top)) if top.isidentifier() else []
    histories = (History(read(path, _File)) for path in reversed(paths))
    return max(histories, key=lambda history: history.releases[-1:], default=None)


def name_history(matrix: Matrix, module: str) -> History | None:
    """That of the package which holds a module."""
    return matrix.once(_load, module.partition(".")[0])


def to_ranges(positions: Sequence[int], count: int) -> str:
    parts = []
    for _, group in groupby(enumerate(positions), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (position for _, position in group)
        last = rest[-1] if rest else first
        parts.append(
            f"{first}-" if last == count - 1 else f"{first}-{last}" if rest else str(first)
        )
    return " ".join(parts)
