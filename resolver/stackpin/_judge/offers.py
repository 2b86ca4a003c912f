"""The changes of versions that a remedy names, whether as values or in a rule's sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.finding import Finding
from stackpin._core.remedy import Advice, ChangePins, PinChange, Remedy, SetFlags

_NEXT_WAY = r", (?=or )"
_VERSION = r"\d+(?:\.\d+)*(?:\.post\d+|rc\d+)?"
_CLAUSE = rf"(?:[<>]=?|[=!]=){_VERSION}(?!\.?[\w*+])"
_OFFER = (
    r"\b(?:[Ii]nstall|[Uu]se|or) ([a-z][\w-]*)"
    rf"(?:({_CLAUSE}(?:,{_CLAUSE})*)| ({_VERSION})(?!\.?[\w*+])( or later)?)"
)


class Offer(NamedTuple):
    """Changes to make together. Those of one remedy are alternatives."""

    changes: tuple[PinChange, ...]
    words: str  # the part of the remedy that names them
    is_typed: bool = False  # they are the remedy's own `changes`

    @property
    def package(self) -> str:
        return self.changes[0].package

    @property
    def versions(self) -> SpecifierSet:
        return range_of(self.changes[0])


def range_of(change: PinChange) -> SpecifierSet:
    new = change.new
    return SpecifierSet(f"=={new}" if isinstance(new, Version) else str(new or ""))


def offers(finding: Finding, remedy: Remedy) -> Iterator[Offer]:
    """A sentence is read only for the finding's own packages."""
    typed = remedy.changes if isinstance(remedy, ChangePins) else ()
    text = remedy.text if isinstance(remedy, Advice | ChangePins | SetFlags) else ""
    ways = re.split(_NEXT_WAY, text)
    if typed and all(change.new is not None for change in typed):
        own = [words for words in ways if typed[0].package in words]
        yield Offer(typed, own[0] if len(own) == 1 else text or remedy.summary, is_typed=True)
    named = set(finding.packages).difference(change.package for change in typed)
    name = ""
    for words in ways:
        # In "Install vllm 0.10.2, or 0.10.0", the second way shares the name.
        found = re.findall(_OFFER, re.sub(r"^or (?=\d)", f"or {name} ", words))
        name = ""
        for name, bound, version, later in found:
            if name in named:
                versions = SpecifierSet(bound or f"{'>=' if later else '=='}{version}")
                yield Offer((PinChange.into(name, None, versions),), words)


def advised(finding: Finding) -> list[Offer]:
    """Those that were not judged."""
    open_ = (r for r in finding.remedies if not (isinstance(r, ChangePins) and r.judged))
    return [offer for remedy in open_ for offer in offers(finding, remedy)]


def without_way(text: str, words: str) -> str | None:
    """A sentence less one of its alternatives. None if the rest might not read right."""
    ways, words = re.split(_NEXT_WAY, text.removesuffix(".")), words.removesuffix(".")
    if words not in ways or re.search(r"[.;:] ", text):
        return None
    place = ways.index(words)
    del ways[place]
    if ways[place:] and re.match(r"or \d", ways[place]):
        return None
    if ways[place:] and re.match(r"or ((an?|one|the) |[\w-]+( \d|[<>=]))", ways[place]):
        ways[place] = f"or install {ways[place].removeprefix('or ')}"  # it shared the verb
    rest = ", ".join(ways).removeprefix("or ")
    return rest and f"{rest[0].upper()}{rest[1:]}."
