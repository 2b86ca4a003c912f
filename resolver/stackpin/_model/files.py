"""The files of one model, wherever they are, and those of a folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from stackpin._core.errors import InputError
from stackpin._core.text import printable

MAX_HEADER_BYTES = 100_000_000  # the safetensors format's own limit


class UnreadableWeights(Exception):
    """The weights cannot be measured. The model is still judged, from its config."""


class ModelFiles(Protocol):
    def label(self, file: str) -> str:
        """A file's name in messages."""

    def read(self, file: str, limit: int) -> bytes | None:
        """None if there is no such file."""

    def names(self) -> Sequence[str]: ...

    def headers(self, files: Sequence[str]) -> Iterable[bytes | None]:
        """The JSON at the start of each safetensors file; None for one that is not there."""


def header_length(start: bytes, file: str) -> int:
    length = int.from_bytes(start, "little")
    if len(start) != 8 or not 2 <= length <= MAX_HEADER_BYTES:
        raise UnreadableWeights(f"{printable(file)} is not a safetensors file")
    return length


def too_large(label: str, limit: int) -> InputError:
    return InputError(f"{label} is larger than the limit of {limit >> 20} MiB")


def read_file(path: Path, limit: int) -> bytes | None:
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {printable(str(path))}: {error.strerror}") from None
    if len(data) > limit:
        raise too_large(printable(str(path)), limit)
    return data


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def label(self, file: str) -> str:
        return printable(str(self._path / file))

    def read(self, file: str, limit: int) -> bytes | None:
        path = self._path / file
        return None if path.is_fifo() else read_file(path, limit)  # a pipe would never answer

    def names(self) -> Sequence[str]:
        try:
            return sorted(os.listdir(self._path))
        except OSError as error:
            raise InputError(f"cannot read {self.label('')}: {error.strerror}") from None

    def headers(self, files: Sequence[str]) -> Iterable[bytes | None]:
        return map(self._header, files)

    def _header(self, file: str) -> bytes | None:
        if not os.path.isfile(self._path / file):
            return None
        try:
            with (self._path / file).open("rb") as stream:
                return stream.read(header_length(stream.read(8), file))
        except OSError as error:
            raise UnreadableWeights(f"cannot read {printable(file)}: {error.strerror}") from None
