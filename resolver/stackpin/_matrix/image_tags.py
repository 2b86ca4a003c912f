"""What the words of a tag state about an image that no table lists."""

import re
from collections.abc import Iterable

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read


class Publisher(Struct, frozen=True, forbid_unknown_fields=True):
    repository: str  # a regular expression for the end of the name
    source: str
    holds: str = "torch"  # empty: its images come with no GPU package
    torch: tuple[str, ...] = ()  # where its tags have torch's version
    own_builds: bool = False
    public_engines: bool = False  # an engine in its tags is the release from the index
    name: str = "third-party"  # its series are in sourced/NAME.toml
    cuda: tuple[str, ...] = ()  # where its tags have the CUDA, if no word marks that
    in_name: bool = False  # the last part of the repository's name is read like a tag
    unjudged: str = ""  # GPU code of its own that its images run

    def __post_init__(self) -> None:
        check_patterns(self.repository, *self.torch, *self.cuda)

    def words_of(self, repository: str, tag: str) -> str:
        # In a name, a dot may part two words, as in `pytorch-cu121.2-3.py310`.
        name = re.sub(r"(?<=cu\d{3})\.|\.(?=[a-z])", "-", repository.rpartition("/")[2])
        return f"{name}-{tag}" if self.in_name else tag


class StandIn(Struct, frozen=True, forbid_unknown_fields=True):
    """Images that are judged as another one."""

    reference: str  # a regular expression for the end of NAME:TAG
    like: str  # may use its groups
    why: str
    source: str
    keeps_entry_point: bool = True
    by_version: dict[str, str] = {}  # a range for the group `version` -> the {} in `like`

    def __post_init__(self) -> None:
        check_patterns(self.reference)
        for versions in self.by_version:
            SpecifierSet(versions)
        if self.by_version and "version" not in re.compile(self.reference).groupindex:
            raise ValueError(f"{self.reference!r} has no group `version`")

    def other_image(self, reference: str) -> str | None:
        found = re.search(rf"(?<![^/])(?:{self.reference})$", reference)
        if not (found and self.by_version):
            return found.expand(self.like) if found else None
        version = found["version"] or ""
        held = (text for each, text in self.by_version.items() if version in SpecifierSet(each))
        return next((found.expand(self.like).replace("{}", text) for text in held), None)


class TagWords(Struct, frozen=True, forbid_unknown_fields=True):
    python: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    wheel_cuda: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    with_torch: tuple[str, ...] = ()
    latest: dict[str, str] = {}  # a family whose `latest` is its newest release -> the source
    monitors: dict[str, str] = {}  # the end of a name -> the source
    publishers: tuple[Publisher, ...] = ()
    stand_ins: tuple[StandIn, ...] = ()

    def __post_init__(self) -> None:
        check_patterns(*self.python, *self.cuda, *self.wheel_cuda, *self.torch)

    def publisher_of(self, repository: str) -> Publisher | None:
        found = (p for p in self.publishers if re.search(rf"\b(?:{p.repository})$", repository))
        return next(found, None)

    def stand_in_for(self, reference: str) -> tuple[StandIn, str] | None:
        for each in self.stand_ins:
            if other := each.other_image(reference):
                return each, other
        return None


def tag_words(matrix: Matrix) -> TagWords:
    return matrix.once(_load)


def _load(matrix: Matrix) -> TagWords:
    paths = matrix.paths("images/tags.toml")
    return read(paths[-1], TagWords) if paths else TagWords()


def stated_in(tag: str, patterns: Iterable[str]) -> str | None:
    """The dotted number that the first matching pattern finds among the tag's words."""
    found = (re.search(rf"(?<![^-_])(?:{pattern})(?![^-_])", tag) for pattern in patterns)
    return next((".".join(filter(None, each.groups())) for each in found if each), None)
