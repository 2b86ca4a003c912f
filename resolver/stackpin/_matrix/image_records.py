"""What sources say of an image's tags: imported tables, with additions and corrections on top."""

import re
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct, structs
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from stackpin._core.errors import InputError
from stackpin._core.finding import Grade
from stackpin._core.target import GpuKind
from stackpin._matrix.conditions import specifier
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read

_Dotted = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")]
_Tag = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")]


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What one source says of some tags. A field that it leaves out keeps its earlier value."""

    tags: tuple[_Tag, ...]
    cuda: _Dotted | None = None
    os: str | None = None
    python: _Dotted | None = None
    contents: dict[str, str] = {}
    cpus: tuple[str, ...] | None = None
    min_sm: int | None = None
    own_builds: bool | None = None
    variant: str | None = None  # of the engine's wheel, where it is not the default one
    retired: bool | None = None  # its publisher may delete it
    source: str | None = None
    grade: Grade | None = None
    aarch64_cuda: _Dotted | None = None  # where the tag's two images differ
    max_sm: int | None = None
    driver: _Dotted | None = None  # where cuda.toml does not give it
    exempt: tuple[int, ...] | None = None  # where they are not those of nvidia/cuda
    ungated: bool | None = None  # where its base is not that of its family
    offered: bool | None = None  # False: it is judged, and never picked
    gpu_kind: GpuKind | None = None  # the only GPUs that it is for
    base_only: bool | None = None  # its packages do not depend on an inferred `cuda`


class Series(Record, frozen=True):
    """What holds for every tag of some releases. It does not say that a tag exists."""

    tags: tuple[str, ...] = (".*",)  # regular expressions for the whole tag
    versions: str = ""  # a range for the first number in the tag

    def __post_init__(self) -> None:
        specifier(self.versions)
        check_patterns(*self.tags)

    def covers(self, tag: str) -> bool:
        number = _number_in(tag)
        if self.versions and not (number and specifier(self.versions).contains(number)):
            return False
        return any(re.fullmatch(pattern, tag) for pattern in self.tags)


@cache
def _number_in(tag: str) -> Version | None:
    number = re.match(r"v?\.?(\d{1,9}(?:\.\d{1,9})+(?:rc\d{1,9})?(?:\.post\d{1,9})?)", tag)
    return Version(number[1]) if number else None


class _File(Struct, forbid_unknown_fields=True):
    images: list[Record] = []
    series: list[Series] = []
    source: str | None = None
    grade: Grade = "vendor"


def tag_records(matrix: Matrix, name: str) -> dict[str, list[Record]]:
    """Each listed tag's records, corrections last."""
    return matrix.once(_load, name)[0]


def series_for(matrix: Matrix, name: str, tag: str) -> list[Record]:
    return [each for each in matrix.once(_load, name)[1] if each.covers(tag)]


def _load(matrix: Matrix, name: str) -> tuple[dict[str, list[Record]], list[Series]]:
    by_tag: dict[str, list[Record]] = {}
    series = []
    for pattern in (f"imported/{name}.*.json", f"imported/{name}.json", f"sourced/{name}.toml"):
        for path in matrix.paths(f"images/{pattern}"):
            file = read(path, _File)
            for record in (*file.images, *file.series):
                source, grade = record.source or file.source, record.grade or file.grade
                if problem := problem_of(record, source):
                    raise InputError(f"cannot read {path}: {', '.join(record.tags)}: {problem}")
                sourced = replace(record, source=source, grade=grade)
                if isinstance(sourced, Series):
                    series.append(sourced)
                    continue
                for tag in record.tags:
                    by_tag.setdefault(tag, []).append(sourced)
    return by_tag, series


def problem_of(record: Record, source: str | None) -> str | None:
    try:
        for version in record.contents.values():
            Version(version)
    except InvalidVersion as error:
        return str(error)
    return None if source else "it has no source"


def merge(records: list[Record]) -> Record:
    fields = {
        name: value
        for record in records
        for name, value in structs.asdict(record).items()
        if value is not None and name != "versions"
    }
    fields["contents"] = {k: v for record in records for k, v in record.contents.items()}
    return Record(**fields)
