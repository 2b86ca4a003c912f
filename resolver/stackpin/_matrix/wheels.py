"""What is known of the wheels that have no Build: which hold GPU code, and who requires them.

The bundled records are in one file. A user's are one file for each wheel, named by its hash, so
two commands that run at once never write the same file with different content.
"""

import os
import re
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.stack import Pin, Stack
from stackpin._matrix.builds import Build, find_build, measured_packages
from stackpin._matrix.engines import engine_of
from stackpin._matrix.packages import package_table
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.requires import required_name
from stackpin._matrix.store import Matrix, UnreadableFile, read

BUNDLED = "measured/wheels.json"
FOLDER = "measured/wheels"


class Wheel(Struct, frozen=True, omit_defaults=True):
    """The result of reading one wheel."""

    version: str
    cpu: str  # "any" for a pure one
    filename: str = ""
    sha256: str = ""
    public: bool = True  # it is the default index's
    by_url: bool = False
    build: Build | None = None  # None: it holds no GPU code, and links no CUDA runtime
    imports: tuple[str, ...] = ()  # the torch symbols that it cannot load without
    roots: tuple[str, ...] = ()  # the top folders and modules that it installs
    unread: str | None = None  # why nothing is known of it


class Known(Struct, omit_defaults=True):
    """The records of one package."""

    wheels: list[Wheel] = []
    required_by: list[str] = []  # by some release of each


class Standing(Enum):
    """Why a package is in a stack."""

    CHOSEN = "nothing else in the stack requires it"
    DEPENDENCY = "another package requires it"
    ENGINES = "an engine brings it, as in the rehearsed stacks"


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """wheels.toml, whose comments explain the fields."""

    gpu_words: tuple[str, ...] = ()
    repositories: tuple[str, ...] = ()
    toolkit: tuple[str, ...] = ()
    also_for_cpu: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_patterns("|".join(self.gpu_words))


class _Bundled(Struct):
    plain: dict[str, str] = {}  # no release that was read held GPU code -> its roots
    required_by: dict[str, str] = {}  # in the bundled stacks, on the way to any GPU code
    packages: dict[str, msgspec.Raw] = {}  # a Known for each of the others


class WheelTable:
    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        files = [read(path, Settings) for path in matrix.paths("wheels.toml")]
        self.settings = Settings(
            *(sum(lists, ()) for lists in zip(*map(msgspec.structs.astuple, files), strict=True))
        )
        self._bundled = _read_bundled(matrix.roots[0] / BUNDLED)
        self._stored = {name for root in matrix.roots[1:] for name in _listed(root / FOLDER)}
        self._known: dict[str, Known] = {}
        self._recorded = {*self._bundled.packages, *self._stored}
        self._toolkit_starts = tuple(n[:-1] for n in self.settings.toolkit if n.endswith("*"))
        self._alone: dict[str, bool] = {}
        self._words: dict[str, bool] = {}

    def is_toolkit(self, name: str) -> bool:
        return name.startswith(self._toolkit_starts) or name in self.settings.toolkit

    def is_plain(self, name: str) -> bool:
        """Whether its releases on the main index are taken to hold no GPU code."""
        return name in self._bundled.plain

    def has_records(self, name: str) -> bool:
        return name in self._recorded

    def stands_alone(self, name: str) -> bool:
        """Whether it has GPU code, and only its standing in a stack says if that is called."""
        if name not in self._alone:
            matrix = self._matrix
            read = name in self._recorded and any(w.build for w in self.known(name).wheels)
            self._alone[name] = (read or name in measured_packages(matrix)) and not (
                name in package_table(matrix).packages
                or engine_of(matrix, name)
                or self.is_toolkit(name)
            )
        return self._alone[name]

    def holds_gpu_code(self, name: str) -> bool:
        """Whether some release on an index does."""
        wheels = self.known(name).wheels if self.has_records(name) else ()
        return any(wheel.build and not wheel.by_url for wheel in wheels)

    def was_read_here(self, name: str) -> bool:
        return name in self._stored

    def has_gpu_word(self, text: str) -> bool:
        if text not in self._words:
            self._words[text] = bool(self._gpu_word.search(text))
        return self._words[text]

    def suggests_gpu_code(self, name: str, version: Version | None = None) -> bool:
        if version and version.local and self.has_gpu_word(version.local):
            return True
        return not self.is_plain(name) and self.has_gpu_word(name)

    def roots(self, name: str) -> set[str]:
        wheels = self.known(name).wheels if self.has_records(name) else ()
        return {*self._bundled.plain.get(name, "").split(), *(r for w in wheels for r in w.roots)}

    def brought_by(self, name: str) -> list[str]:
        """The packages that require it in the bundled stacks."""
        return self._bundled.required_by.get(name, "").split()

    def known(self, name: str) -> Known:
        if name not in self._known:
            raw = self._bundled.packages.get(name)
            files = [msgspec.json.decode(raw, type=Known)] if raw else []
            files += self._matrix.once(_read_stored, name) if name in self._stored else []
            self._known[name] = Known()
            for file in files:
                _merge(self._known[name], file)
        return self._known[name]

    def add(self, name: str, more: Known) -> None:
        """Know this from now on."""
        _merge(self.known(name), more)
        self._stored.add(name)
        self._recorded.add(name)
        self._alone.pop(name, None)

    def find(self, pin: Pin, cpu: str) -> Wheel | None:
        """The record of the wheel that a pin stands for: by its hash, or else by its release."""
        if pin.name not in self._recorded or pin.version is None:
            return None
        wheels = [
            wheel
            for wheel in reversed(self.known(pin.name).wheels)
            if wheel.cpu in (cpu, "any") and wheel.version == str(pin.version)
        ]
        hashes = {text.partition(":")[2] for origin in pin.origins for text in origin.hashes}
        same = [wheel for wheel in wheels if wheel.sha256 in hashes]
        if not same and not pin.is_conda:
            urls = [origin.url for origin in pin.origins if origin.url and not origin.listed]
            if urls:
                same = [] if hashes else [w for w in wheels if _is_at(w, urls)]
            elif pin.variant in (None, "default") or pin.version.local:
                # The wheels of one public release are alike, whichever Python they are for.
                same = [w for w in wheels if w.public or not (hashes or w.by_url)]
        return min(same, key=lambda w: (w.unread is not None, not w.public), default=None)

    @cached_property
    def _gpu_word(self) -> re.Pattern[str]:
        return re.compile(rf"\b({'|'.join(self.settings.gpu_words) or '(?!)'})\b")


def wheel_table(matrix: Matrix) -> WheelTable:
    return matrix.once(WheelTable)


def stands_alone(matrix: Matrix, name: str) -> bool:
    return wheel_table(matrix).stands_alone(name)


def is_beside_torch(matrix: Matrix, name: str) -> bool:
    """Whether it has GPU code that no engine's release or vendor's index decides."""
    return bool(package_table(matrix).package(name).calls) or stands_alone(matrix, name)


def standing(matrix: Matrix, name: str, stack: Stack, cpu: str) -> Standing:
    table, pins = wheel_table(matrix), stack.pins

    def requires(parent: str, child: str) -> bool:
        """Where the parent's own release is measured, that decides."""
        version = pins[parent].version
        if version is None or find_build(matrix, parent, version, cpu) is None:
            return True
        return child in matrix.once(_required, parent, version, cpu)

    seen = [name]
    for each in seen:
        parents = (by for by in table.brought_by(each) if by not in seen)
        # A partial input leaves out the packages in between.
        seen += [by for by in parents if (requires(by, each) if by in pins else not stack.complete)]
    present = [each for each in seen[1:] if each in pins]
    if any(engine_of(matrix, each) for each in present):
        return Standing.ENGINES
    others = table.known(name).required_by if table.has_records(name) else ()
    required = present or any(by in pins for by in others) or pins[name].implied_by
    return Standing.DEPENDENCY if required else Standing.CHOSEN


def _required(matrix: Matrix, name: str, version: Version, cpu: str) -> frozenset[str]:
    build = find_build(matrix, name, version, cpu)
    return frozenset(map(required_name, build.requires if build else ()))


def stored_path(name: str, key: str) -> str:
    return f"{FOLDER}/{canonicalize_name(name, validate=True)}/{key}.json"


def _merge(known: Known, more: Known) -> None:
    """A later record of a wheel replaces an earlier one."""
    new = {wheel.sha256 for wheel in more.wheels}
    known.wheels = [wheel for wheel in known.wheels if wheel.sha256 not in new] + more.wheels
    known.required_by = sorted({*known.required_by, *more.required_by})


def _is_at(wheel: Wheel, urls: list[str]) -> bool:
    """Without a hash, the name of the file is all that ties a URL to a record."""
    names = (unquote(re.split(r"[?#]", url)[0]).rpartition("/")[2] for url in urls)
    return wheel.by_url and wheel.filename in names


def _listed(folder: Path) -> Iterator[str]:
    try:
        yield from os.listdir(folder)
    except OSError:
        return


def _read_bundled(path: Path) -> _Bundled:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Bundled)
    except FileNotFoundError:
        return _Bundled()
    except (OSError, msgspec.MsgspecError) as error:
        raise UnreadableFile(path, str(error)) from error


def _read_stored(matrix: Matrix, name: str) -> list[Known]:
    return [read(path, Known) for path in matrix.paths(f"{FOLDER}/{name}/*.json")]
