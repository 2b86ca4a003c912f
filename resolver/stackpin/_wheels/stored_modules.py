"""A wheel's modules, fetched as they are needed. What was read is kept by the wheel's hash."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from stackpin._core.distribution import File
from stackpin._core.errors import StackpinError
from stackpin._core.module_summary import Summary
from stackpin._index.cache import DiskCache, cache_folder
from stackpin._index.client import Index
from stackpin._index.errors import UnreadableMetadata
from stackpin._wheels.members import Members, SourceCache
from stackpin._wheels.modules import Modules

T = TypeVar("T")

_READER = 1  # raise this when `summarize` changes what it finds
_ANYTHING = "("  # stands for a file that could not be fetched: it does not parse


class _Entry(Struct, array_like=True):
    file: File
    paths: list[str]
    summaries: dict[str, Summary] = {}
    gathered: dict[str, frozenset[str]] = {}
    requires: tuple[str, ...] | None = None


class ModuleStore:
    """The wheels of one index."""

    def __init__(self, index: Index, cache_dir: Path | None) -> None:
        self.index = index
        self.sources = SourceCache(index, cache_dir)
        self._entries = DiskCache(cache_folder(cache_dir), "modules", _Entry)

    def known(self, hashes: Iterable[str]) -> "WheelModules | None":
        """The wheel with one of these hashes, if it was read before. This asks no index."""
        entries = (self._entries.get(self._key(sha256)) for sha256 in hashes)
        return next((WheelModules(self, entry) for entry in entries if entry), None)

    def open(self, file: File) -> "WheelModules":
        if file.sha256 and (known := self.known([file.sha256])):
            return known
        members = Members(self.sources, file)
        wheel = WheelModules(self, _Entry(file, members.paths), is_new=True)
        wheel.members = members
        return wheel

    def put(self, entry: _Entry) -> None:
        if entry.file.sha256:
            # A link's query may grant access.
            self._entries.put(self._key(entry.file.sha256), entry, secret="?" in entry.file.url)

    def _key(self, sha256: str) -> str:
        # A range request cannot check the hash, so the key names the index as well.
        return f"{_READER} {self.index.display_url} {sha256}"


class WheelModules(Modules):
    def __init__(self, store: ModuleStore, entry: _Entry, is_new: bool = False) -> None:
        super().__init__(self)
        self._store, self._entry, self._unsaved = store, entry, is_new
        self.problem: str | None = None
        self.file, self.paths = entry.file, entry.paths
        self.summaries, self.gathered = entry.summaries, entry.gathered

    @cached_property
    def members(self) -> Members:
        return Members(self._store.sources, self.file)

    @property
    def requires(self) -> tuple[str, ...]:
        return self._entry.requires or ()

    def read_requires(self) -> None:
        if self._entry.requires is None:
            with suppress(UnreadableMetadata):
                self._entry.requires = self._store.index.metadata(self.file).requires
                self._unsaved = True

    def read_all(self, paths: Sequence[str], reader: Callable[[str], T]) -> list[T]:
        """After a failure, see `problem`: every file that is left counts as unknown."""
        self._unsaved = True
        try:
            if not self.problem:
                return self.members.read_all(paths, reader)
        except StackpinError as error:
            self.problem = str(error)
        return [reader(_ANYTHING)] * len(paths)

    def save(self) -> None:
        if self._unsaved and not self.problem:
            self._store.put(self._entry)
            self._unsaved = False
