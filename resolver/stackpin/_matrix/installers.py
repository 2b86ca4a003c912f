"""The installers and scripts that `check` does not follow."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read

_NOTHING = "(?!)"


class Clone(Struct, frozen=True, forbid_unknown_fields=True):
    repository: str  # a regular expression, in lower case
    file: str  # or several, with spaces between
    source: str
    requires: tuple[str, ...] = ()
    is_package_list: bool = False  # its package on the index requires what the file lists


class BoundByPython(Struct, frozen=True, forbid_unknown_fields=True):
    package: str
    versions: str
    on: str
    source: str


class _Patterns(Struct, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        check_patterns(*astuple(self), grouped=True)


class SystemPatterns(_Patterns, frozen=True):
    """Regular expressions for what a Dockerfile adds to the system. installers.toml has more."""

    installer: str = _NOTHING
    nvcc_package: str = _NOTHING
    gpu_package: str = _NOTHING
    any_toolkit: str = _NOTHING
    toolkit_file: str = _NOTHING
    compiler: str = _NOTHING
    may_be_compiler: str = _NOTHING
    adds_unseen: str = _NOTHING
    brings_python: str = _NOTHING
    system_pip: str = _NOTHING
    moves_pip: str = _NOTHING


class OptionPatterns(_Patterns, frozen=True):
    """Regular expressions for the options of installers. installers.toml has more."""

    followed: str = _NOTHING
    harmless: str = _NOTHING
    older: str = _NOTHING
    of_packages: str = _NOTHING
    settings: str = _NOTHING
    conda: str = _NOTHING


class _File(Struct, forbid_unknown_fields=True):
    unfollowed: tuple[str, ...] = ()
    always_unfollowed: tuple[str, ...] = ()
    other_installers: tuple[str, ...] = ()
    tool_patterns: tuple[str, ...] = ()
    gpu_downloads: tuple[str, ...] = ()
    installing_commands: dict[str, str] = {}
    packaging_tools: tuple[str, ...] = ()
    build_helpers: tuple[str, ...] = ()
    inits: tuple[str, ...] = ()
    mixed_indexes: tuple[str, ...] = ()
    cuda_libraries: tuple[str, ...] = ()
    options: OptionPatterns = OptionPatterns()
    system: SystemPatterns = SystemPatterns()
    packages: dict[str, str] = {}
    clones: tuple[Clone, ...] = ()
    bounds_by_python: tuple[BoundByPython, ...] = ()


def _load(matrix: Matrix) -> list[_File]:
    return [read(path, _File) for path in matrix.paths("installers.toml")]


def is_unfollowed(matrix: Matrix, program: str, told_to_install: bool) -> bool:
    return any(
        program in file.always_unfollowed or (told_to_install and program in file.unfollowed)
        for file in matrix.once(_load)
    )


def installs_no_package(matrix: Matrix, program: str) -> bool:
    patterns = (pattern for file in matrix.once(_load) for pattern in file.other_installers)
    return any(re.fullmatch(pattern, program[:100]) for pattern in patterns)


def sets_up_a_tool(matrix: Matrix, script: str) -> bool:
    patterns = (pattern for file in matrix.once(_load) for pattern in file.tool_patterns)
    return any(re.search(pattern, script.lower()) for pattern in patterns)


def is_gpu_download(matrix: Matrix, address: str) -> bool:
    patterns = (pattern for file in matrix.once(_load) for pattern in file.gpu_downloads)
    path = address.lower().partition("?")[0][:300]
    return "://" in path and any(re.search(pattern, path) for pattern in patterns)


def installed_by(matrix: Matrix, command: str) -> str | None:
    named = (file.installing_commands.get(command) for file in matrix.once(_load))
    return next(filter(None, named), None)


def package_in(matrix: Matrix, repository: str) -> str:
    named = (file.packages.get(repository) for file in matrix.once(_load))
    return next(filter(None, named), repository)


def bound_varies(matrix: Matrix, package: str, version: Version | None, on: str) -> bool:
    """Whether the wheels of a release, one for each Python, differ in their bound on a package."""
    entries = (each for file in matrix.once(_load) for each in file.bounds_by_python)
    own = (each for each in entries if (each.package, each.on) == (package, on))
    return any(version and version in SpecifierSet(each.versions) for each in own)


def packaging_tools(matrix: Matrix) -> set[str]:
    return {name for file in matrix.once(_load) for name in file.packaging_tools}


def build_helpers(matrix: Matrix) -> set[str]:
    return {name for file in matrix.once(_load) for name in file.build_helpers}


def inits(matrix: Matrix) -> tuple[str, ...]:
    return tuple(name for file in matrix.once(_load) for name in file.inits)


def has_every_build(matrix: Matrix, index: str) -> bool:
    return any(path in index for file in matrix.once(_load) for path in file.mixed_indexes)


def is_cuda_library(matrix: Matrix, pattern: str) -> bool:
    """Whether a pattern of file names is for one of CUDA's shared libraries."""
    starts = tuple(start for file in matrix.once(_load) for start in file.cuda_libraries)
    return pattern.lstrip("*").startswith(starts) and not re.search(r"static|\.a$", pattern)


def system_patterns(matrix: Matrix) -> SystemPatterns:
    return matrix.once(_joined_patterns)[0]


def option_patterns(matrix: Matrix) -> OptionPatterns:
    return matrix.once(_joined_patterns)[1]


def _joined_patterns(matrix: Matrix) -> tuple[SystemPatterns, OptionPatterns]:
    def joined(tables: Iterable[Struct]) -> list[str]:
        return [f"(?:{'|'.join(each)})" for each in zip(*map(astuple, tables), strict=True)]

    files = matrix.once(_load)
    system, options = joined(f.system for f in files), joined(f.options for f in files)
    return SystemPatterns(*system), OptionPatterns(*options)


def listed_in_clone(matrix: Matrix, address: str, file: str) -> tuple[str, ...]:
    """The GPU packages that a file of a well-known repository requires."""
    clone = _find_clone(matrix, address, file)
    return clone.requires if clone else ()


def is_package_list(matrix: Matrix, address: str, file: str) -> bool:
    clone = _find_clone(matrix, address, file)
    return bool(clone and clone.is_package_list)


def _find_clone(matrix: Matrix, address: str, file: str) -> Clone | None:
    for clone in (clone for each in matrix.once(_load) for clone in each.clones):
        named = rf"[/:](?:{clone.repository})(?:\.git)?/?(?:@|$)"
        if file in clone.file.split() and re.search(named, address.lower()):
            return clone
    return None
