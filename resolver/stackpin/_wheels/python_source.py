"""Fetching a wheel's Python source. Nothing is run."""

import ast
import re
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from io import RawIOBase
from tempfile import TemporaryFile
from typing import IO, TypeVar
from zipfile import BadZipFile, ZipFile, ZipInfo

from packaging.metadata import RawMetadata, parse_email

from stackpin._core.distribution import File
from stackpin._core.errors import InputError
from stackpin._index.client import Index
from stackpin._wheels.plan import wheels_for

T = TypeVar("T")

LARGEST_SOURCE = 16 << 20  # of one inflated member

_GAP = 1 << 18  # skipping less than this is not worth another request
_BLOCK = 1 << 20


class Tree:
    """The modules of one wheel."""

    def __init__(self, stream: IO[bytes], filename: str) -> None:
        self.filename = filename
        self._archive = open_archive(stream, filename)
        members = sorted(self._archive.infolist(), key=lambda member: member.filename)
        self._members = {member.filename: member for member in members}
        self.paths = list(self._members)
        self.modules = {_module(path[:-3]): path for path in self._members if path.endswith(".py")}

    def matching(self, globs: Iterable[str]) -> list[str]:
        paths = self.modules.values()
        return [path for path in paths if any(fnmatchcase(path, glob) for glob in globs)]

    def text(self, path: str) -> str:
        return self._read(self._members[path]).decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def read_all(self, paths: Sequence[str], reader: Callable[[str], T]) -> list[T]:
        return [reader(self.text(path)) for path in paths]

    def metadata(self) -> RawMetadata:
        for path, member in self._members.items():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", path):
                return parse_email(self._read(member))[0]
        raise InputError(f"{self.filename} has no METADATA file")

    def _read(self, member: ZipInfo) -> bytes:
        if member.file_size > LARGEST_SOURCE:
            raise InputError(f"{member.filename} in {self.filename} is too large to be source")
        try:
            return self._archive.read(member)
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{self.filename} is damaged: {error}") from error


def source_wheel(files: Sequence[File]) -> File | None:
    """Choose which of a release's wheels to read the source from."""
    wheels = wheels_for(files, "x86_64")
    return wheels[0].file if wheels else None


@contextmanager
def fetch_tree(index: Index, file: File, only: Container[str] | None = None) -> Iterator[Tree]:
    """Copy the source to a sparse file in one pass, since imports lead all over a wheel."""
    with TemporaryFile() as copy:
        with index.open_file(file) as remote:
            for span in _byte_ranges(open_archive(remote, file.filename), remote.size, only):
                remote.expect(span.start, span.stop)
                copy.seek(remote.seek(span.start))
                for start in span[::_BLOCK]:
                    copy.write(remote.read(min(_BLOCK, span.stop - start)))
        yield Tree(copy, file.filename)


def parents(module: str) -> Iterator[str]:
    """Yield `a` and `a.b` for `a.b.c`."""
    parts = module.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts)))


def open_archive(stream: IO[bytes] | RawIOBase, filename: str) -> ZipFile:
    try:
        return ZipFile(stream)
    except (BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"{filename} is damaged: {error}") from error


def _byte_ranges(archive: ZipFile, size: int, only: Container[str] | None) -> list[range]:
    """The ranges that hold the source, the metadata and the archive's directory."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    ends = [*(member.header_offset for member in members[1:]), archive.start_dir]
    wanted = [
        range(max(member.header_offset, 0), min(end, size))
        for member, end in zip(members, ends, strict=False)
        if member.filename.endswith((".py", ".dist-info/METADATA"))
        and (only is None or member.filename in only)
    ]
    spans: list[range] = []
    for span in (*wanted, range(archive.start_dir, size)):
        near = spans and span.start - spans[-1].stop < _GAP
        spans.append(range(spans.pop().start, span.stop) if near else span)
    return spans


def _module(stem: str) -> str:
    return stem.removesuffix("/__init__").replace("/", ".")


def absolute_module(node: ast.ImportFrom, path: str) -> str:
    """The module that a `from` import in the file `path` names."""
    base = path.split("/")[: -node.level] if node.level else []
    return ".".join([*base, node.module] if node.module else base)
