"""The folders that make up the database, read lazily."""

import os
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from glob import glob, has_magic
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple
from zlib import crc32

import msgspec

import stackpin_matrices
from stackpin._core.errors import InputError

T = TypeVar("T")
Args = TypeVarTuple("Args")

FORMAT = 1
# Whether the file being read is one of the wheel's own. The tests have checked its patterns and
# ranges, and to compile them all again would slow every command.
AS_SHIPPED = ContextVar("as_shipped", default=False)
_ABSENT = object()


class UnreadableFile(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"cannot read {path}: {reason}")
        self.path = path


class Matrix:
    """The bundled database, with a user's own folders layered over it."""

    def __init__(self, roots: Sequence[Path], rule_folders: Sequence[Path] = ()) -> None:
        self.roots = tuple(roots)  # later ones win
        self.rule_folders = tuple(rule_folders)
        self.damaged: set[Path] = set()  # a user's measured files that are being ignored
        self._memo: dict[Hashable, Any] = {}

    def paths(self, pattern: str) -> list[Path]:
        """The files that match a glob, lowest layer first."""
        found = [root / name for root in self.roots for name in _matching(pattern, str(root))]
        return [path for path in found if path not in self.damaged] if self.damaged else found

    def is_bundled(self, path: Path) -> bool:
        return path.parts[: len(self.roots[0].parts)] == self.roots[0].parts

    def once(self, load: Callable[["Matrix", *Args], T], *args: *Args) -> T:
        """`load(self, *args)`, remembered, so that a command reads only what it asks for."""
        key = (load, args)
        found: T = self._memo.get(key, _ABSENT)
        while found is _ABSENT:
            try:
                found = self._memo[key] = load(self, *args)
            except UnreadableFile as error:
                self._do_without(error)
        return found

    def forget(self) -> None:
        """Read the files again, after they were written to."""
        self._memo.clear()

    def _do_without(self, error: UnreadableFile) -> None:
        """A user's measurements can be made again, so a damaged one does not end the command."""
        measured = any(error.path.is_relative_to(root / "measured") for root in self.roots[1:])
        if not measured or error.path in self.damaged:
            raise error
        self.damaged.add(error.path)
        print(
            f"error: {error}\nGoing on without that file; `stackpin matrix update` replaces it.",
            file=sys.stderr,
        )


def _matching(pattern: str, root: str) -> list[str]:
    if has_magic(pattern):
        return sorted(glob(pattern, root_dir=root))
    return [pattern] if os.path.lexists(f"{root}/{pattern}") else []


@cache
def bundled_root() -> Path:
    return Path(stackpin_matrices.__file__).parent


def user_root() -> Path:
    """Where `matrix update` stores its measurements."""
    if folder := os.environ.get("STACKPIN_DATA_DIR"):
        return Path(folder)
    from platformdirs import user_data_path

    return user_data_path("stackpin")


def load_matrix(rule_folders: Sequence[Path] = ()) -> Matrix:
    return Matrix([bundled_root(), user_root()], rule_folders)


def read(path: Path, shape: type[T]) -> T:
    """One TOML or JSON file of the database, validated against `shape`."""
    with _reading(path):
        raw = path.read_bytes()
        text = _parsed_copy(raw) if path.suffix == ".toml" else raw
        data = _toml(raw) if text is None else msgspec.json.decode(text)
        _check_format(data.pop("format", FORMAT) if isinstance(data, dict) else FORMAT)
        token = AS_SHIPPED.set(text is not None and path.suffix == ".toml")
        try:
            return msgspec.convert(data, shape)
        finally:
            AS_SHIPPED.reset(token)


class Row(msgspec.Struct, gc=False):
    """A record that is not built until it is needed."""

    path: Path
    text: msgspec.Raw
    is_shipped: bool

    def read(self, shape: type[T]) -> T:
        token = AS_SHIPPED.set(self.is_shipped)
        try:
            return msgspec.json.decode(self.text, type=shape)
        except msgspec.MsgspecError as error:
            raise UnreadableFile(self.path, str(error)) from error
        finally:
            AS_SHIPPED.reset(token)


def read_rows(path: Path, key: str, head: type[T]) -> list[tuple[T, Row]] | None:
    """The records under `key`, each with the fields that `head` has.

    None for a TOML file that is not one of the wheel's own."""
    with _reading(path):
        raw = path.read_bytes()
        if (text := _parsed_copy(raw) if path.suffix == ".toml" else raw) is None:
            return None
        file = msgspec.json.decode(text, type=_list_under(key))
        _check_format(file.format)
        decode, is_shipped = msgspec.json.Decoder(head).decode, text is not raw
        return [(decode(each), Row(path, each, is_shipped)) for each in getattr(file, key)]


@cache
def _list_under(key: str) -> Any:
    return msgspec.defstruct("Rows", [(key, list[msgspec.Raw]), ("format", object, FORMAT)])


def _check_format(found: object) -> None:
    if found != FORMAT:
        raise ValueError(f"it has format {found!r}; this stackpin reads format {FORMAT}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UnreadableFile(path, str(error)) from error


def _parsed_copy(raw: bytes) -> bytes | None:
    """The wheel holds its own files parsed, by their checksum, so an edited one is read anew."""
    try:
        with open(f"{bundled_root()}/parsed/{len(raw)}-{crc32(raw)}.json", "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def _toml(raw: bytes) -> Any:
    import tomli  # tomllib's compiled twin

    return tomli.loads(raw.decode("utf-8-sig"))
