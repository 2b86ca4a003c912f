"""compiled.toml: what is compiled on the machine at run time, and what that takes."""

import re

from msgspec import Struct

from stackpin._core.finding import Evidence
from stackpin._matrix.conditions import Condition, check_range
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Compiled(Condition, frozen=True, kw_only=True):
    what: str  # a clause
    by: str
    needs: tuple[str, ...]
    called: bool = False  # only where the GPU code of `by` is sure to be called
    nvcc_from_lock: bool = False  # it takes the index's nvcc where the machine has none
    turn_off: tuple[str, ...] = ()
    gives_way: Condition | None = None
    any_nvcc: bool = False
    instead: str | None = None
    evidence: tuple[Evidence, ...]


class Prebuilt(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Releases whose kernels are compiled ahead."""

    by: str
    versions: str
    at: str = ""  # a regular expression for the index that has them; empty: every build is
    evidence: tuple[Evidence, ...]

    def __post_init__(self) -> None:
        check_range(self.versions)
        check_patterns(self.at, grouped=True)


class Floor(Condition, frozen=True, kw_only=True):
    """The oldest toolkit that a package compiles with."""

    by: str
    toolkit: str
    below: str | None = None
    why: str
    fatal: bool = True  # False: an older one is unsupported, and not known to fail
    evidence: tuple[Evidence, ...]


class SystemLibrary(Condition, frozen=True, kw_only=True):
    name: str
    by: str | tuple[str, ...]
    versions: str = ""
    unless_idle: bool = False
    install: str | None = None
    comes_with: str = ""
    debian_only: bool = False
    with_compiler: bool = False
    replaced_by: tuple[str, ...] = ()
    folder: str | None = None
    evidence: tuple[Evidence, ...]

    def __post_init__(self) -> None:
        check_range(self.versions)
        super().__post_init__()

    @property
    def loaders(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else self.by

    def may_come_with(self, packages: str) -> bool:
        return bool(re.search(self.comes_with, packages, re.IGNORECASE))


class Nvcc(Struct, frozen=True, forbid_unknown_fields=True):
    """The packages on the index that make up nvcc, and the one whose minor they must have."""

    headers: str = ""
    parts: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    compiled: tuple[Compiled, ...] = ()
    floor: tuple[Floor, ...] = ()
    library: tuple[SystemLibrary, ...] = ()
    nvcc: Nvcc = Nvcc()
    bare_images: tuple[str, ...] = ()
    apt: dict[str, str] = {}
    prebuilt: tuple[Prebuilt, ...] = ()


def _load(matrix: Matrix) -> Table:
    files = [read(path, Table) for path in matrix.paths("compiled.toml")]
    return Table(
        tuple(each for file in files for each in file.compiled),
        tuple(each for file in files for each in file.floor),
        tuple(each for file in files for each in file.library),
        next((file.nvcc for file in reversed(files) if file.nvcc.parts), Nvcc()),
        tuple(each for file in files for each in file.bare_images),
        {need: name for file in files for need, name in file.apt.items()},
        tuple(each for file in files for each in file.prebuilt),
    )


def compiled_table(matrix: Matrix) -> Table:
    return matrix.once(_load)
