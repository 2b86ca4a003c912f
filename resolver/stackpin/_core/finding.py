"""A finding: one thing that is wrong with a stack, or that could not be judged."""

from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.remedy import Remedy, remedies_text

Severity = Literal["error", "warning", "unknown", "note"]
Grade = Literal["hardware", "rehearsed", "measured", "vendor", "copied", "reported", "inferred"]
# What a finding is about. "rule" covers everything that is written in `matrices/`.
Category = Literal[
    "stack", "image", "input", "resolve", "fix", "audit", "diagnose", "verify", "rule"
]
# What a finding has in common with the same one on other versions: its id and the package at fault.
Cause = tuple[str, tuple[str, ...]]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "unknown", "note")
_ONLY_IF = "; only if "


class Kind(Struct, frozen=True):
    """What findings of one id have in common. The built-in ones are in `kinds`."""

    id: str
    category: Category = "rule"
    meaning: str = ""  # for the manual's list of findings
    yields_to: tuple[str, ...] = ()  # ids of findings that report the same cause better
    about_python: bool = False  # another Python may clear it
    last_resort: bool = False  # a release or image with it is picked only if no other works


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    """How a fact is known."""

    grade: Grade
    source: str


class Location(Struct, frozen=True):
    """A line of an input file."""

    file: str
    line: int


class Finding(Struct, frozen=True):
    kind: Kind
    severity: Severity
    packages: tuple[str, ...]  # the one at fault comes first
    message: str
    remedies: tuple[Remedy, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    location: Location | None = None
    former_id: str | None = None  # --ignore still takes it

    def is_named(self, ids: Collection[str]) -> bool:
        return self.id in ids or self.former_id in ids

    def only_if(self, condition: str) -> "Finding":
        """An error that rests on something uncertain becomes a warning."""
        return self.provided(condition) if self.severity == "error" else self

    def provided(self, condition: str | None) -> "Finding":
        """The same, but a lesser finding states the condition too."""
        if not condition:
            return self
        message = f"{self.message.removesuffix('.')}{_ONLY_IF}{condition}"
        severity = "warning" if self.severity == "error" else self.severity
        return replace(self, severity=severity, message=message)

    @property
    def fault(self) -> str:
        """The message without its conditions."""
        return self.message.partition(_ONLY_IF)[0].removesuffix(".")

    @property
    def id(self) -> str:
        return self.kind.id

    @property
    def cause(self) -> Cause:
        return self.kind.id, self.packages[:1]

    @property
    def fix(self) -> str | None:
        return remedies_text(self.remedies)


class Accepted(Struct, frozen=True):
    """The errors that a stack may have, because the user ignores them or no version clears them."""

    ids: frozenset[str] = frozenset()
    causes: frozenset[Cause] = frozenset()

    def left_of(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(f for f in findings if not f.is_named(self.ids) and f.cause not in self.causes)


NONE_ACCEPTED = Accepted()


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, the worst first; otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity))


def errors(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.severity == "error")


def last_resorts(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.kind.last_resort)


def passes(findings: Iterable[Finding], strict: bool = False) -> bool:
    """The rule behind every exit code: an error fails, and with `strict` all but a note does."""
    failing = SEVERITIES[:3] if strict else SEVERITIES[:1]
    return not any(finding.severity in failing for finding in findings)
