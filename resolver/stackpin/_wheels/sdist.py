"""The Python files of a release that has no wheel, such as deepspeed's. Nothing is built."""

import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from stackpin._core.distribution import File
from stackpin._core.errors import InputError
from stackpin._index.cache import DiskCache
from stackpin._index.client import Index
from stackpin._wheels.python_source import LARGEST_SOURCE

T = TypeVar("T")

_LARGEST_TOTAL = 16 * LARGEST_SOURCE


def source_archive(files: Sequence[File]) -> File | None:
    return next((file for file in files if file.filename.endswith(".tar.gz")), None)


class Sdist:
    """Its modules lie at the top or in src/."""

    def __init__(self, index: Index, file: File) -> None:
        self.file = file
        cache = DiskCache(index.cache_dir, "sdist", dict[str, str])
        known = cache.get(file.sha256) if file.sha256 else None
        try:
            self._texts = known or dict(self._fetch(index, file))
        except (tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(f"{file.filename} is damaged: {error}") from error
        if file.sha256 and not known:
            cache.put(file.sha256, self._texts)
        self.paths = list(self._texts)

    @staticmethod
    def _fetch(index: Index, file: File) -> Iterator[tuple[str, str]]:
        total = 0
        with index.open_file(file) as stream, tarfile.open(fileobj=stream, mode="r|gz") as archive:
            for member in archive:
                if member.isfile() and member.name.endswith(".py"):
                    if (total := total + member.size) > _LARGEST_TOTAL:
                        raise InputError(f"{file.filename} has too much source to read")
                    data = archive.extractfile(member)
                    assert data
                    path = member.name.partition("/")[2].removeprefix("src/")
                    yield path, data.read().decode("utf-8-sig", "replace")

    def read_all(self, paths: Sequence[str], reader: Callable[[str], T]) -> list[T]:
        return [reader(self._texts[path]) for path in paths]
