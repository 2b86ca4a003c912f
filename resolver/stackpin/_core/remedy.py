"""What would clear a finding, as values that a program can apply and that text is made from."""

from collections.abc import Iterable

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.text import listing

BUT = " But "  # starts the sentence about a remedy's harm


class PinChange(Struct, frozen=True):
    """One package that is added, moved or removed."""

    package: str
    old: Version | SpecifierSet | None  # None: the stack does not list it
    new: Version | SpecifierSet | None  # None: it is uninstalled
    index: str | None = None  # a vendor's index that serves the new build

    @classmethod
    def into(
        cls, package: str, old: Version | SpecifierSet | None, bound: SpecifierSet
    ) -> "PinChange":
        """The move into a range. A range of one version is given as that version."""
        clauses = list(bound)
        exact = len(clauses) == 1 and clauses[0].operator == "==" and "*" not in str(bound)
        return cls(package, old, Version(clauses[0].version) if exact else bound)

    @property
    def requirement(self) -> str:
        return f"{self.package}{'==' * isinstance(self.new, Version)}{self.new or ''}"


class Remedy(Struct, frozen=True, kw_only=True):
    """One way to clear a finding. The remedies of a finding are alternatives."""

    @property
    def summary(self) -> str:
        """One or more whole sentences."""
        raise NotImplementedError


class Advice(Remedy, frozen=True):
    """A step that only a person can take."""

    text: str

    @property
    def summary(self) -> str:
        return self.text


class ChangePins(Remedy, frozen=True):
    """Install other versions. Any changes after the first follow from it."""

    changes: tuple[PinChange, ...]
    why: str = ""  # a clause that follows the first change, such as "which it was built for"
    judged: bool = False  # the changed stack was judged, and has no new error
    leaves: tuple[str, ...] = ()  # the ids of faults that the releases which it names have too
    meets_all_bounds: bool = False  # the new range also keeps every other known bound
    text: str = ""  # a rule's own sentence, which names the changes

    @property
    def summary(self) -> str:
        all_bounds = "meets every bound that the matrix knows"
        if self.text:
            narrowed = f" '{self.changes[0].requirement}' {all_bounds}."
            return self.text + narrowed * self.meets_all_bounds
        removed = [change.package for change in self.changes if change.new is None]
        first, *others = [change for change in self.changes if change.new is not None]
        narrows = isinstance(first.old, SpecifierSet) and isinstance(first.new, Version)
        verb = "Pin" if narrows else "Install"
        if removed:
            verb = f"Uninstall {listing(removed, None)} and install"
        clauses = [
            f"{verb} {first.requirement}" + (f" from {first.index}" if first.index else ""),
            f"which {all_bounds}" if self.meets_all_bounds else self.why,
            f"with {listing((change.requirement for change in others), None)}" if others else "",
        ]
        left = f"; {listing(self.leaves)} would remain" if self.leaves else ""
        verdict = f" (judged for this target{left})" if self.judged else ""
        return ", ".join(filter(None, clauses)) + verdict + "."


class SetFlags(Remedy, frozen=True):
    """Start the engine with other flags or variables, in its release's own spelling."""

    add: tuple[str, ...] = ()  # "--flag", "--flag value" or "VARIABLE=value"
    drop: tuple[str, ...] = ()
    text: str = ""  # a rule's own sentence, which says what the flags do

    @property
    def summary(self) -> str:
        variables_first = sorted(self.add, key=lambda spelling: spelling.startswith("-"))
        groups = (("with", variables_first), ("without", self.drop))
        parts = [f"{word} `{' '.join(flags)}`" for word, flags in groups if flags]
        return f"{self.text} Launch {' and '.join(parts)}.".strip()


class RespellFlag(SetFlags, frozen=True):
    """Replace a flag with the spelling that this release takes."""

    @property
    def summary(self) -> str:
        return f"Write it as {' '.join(self.add)}."


class ChangeDriver(Remedy, frozen=True):
    """Install another driver."""

    driver: str
    or_newer: bool = True  # False: a later branch no longer runs the GPU

    @property
    def summary(self) -> str:
        if self.or_newer:
            return f"Upgrade the driver to {self.driver} or newer."
        return f"Install a driver of branch {self.driver}."


class UsePython(Remedy, frozen=True):
    version: str

    @property
    def summary(self) -> str:
        return f"Use Python {self.version}."


class UseImage(Remedy, frozen=True):
    """Run in another container image, which may need other pins too."""

    reference: str
    holds: str  # the release that it is chosen for, such as "tensorrt-llm 0.10.0"
    changes: tuple[PinChange, ...] = ()

    @property
    def summary(self) -> str:
        if pins := listing((change.requirement for change in self.changes), None):
            return f"Use {self.reference} with {pins}, and build the engine again."
        return f"Use {self.reference}, which holds {self.holds}."


def advice(*texts: str | None) -> tuple[Remedy, ...]:
    return tuple(Advice(text) for text in texts if text)


def remedies_text(remedies: Iterable[Remedy]) -> str | None:
    """The remedies as one paragraph: "Do this, or consider that. Or: do the other"."""
    text = ""
    for remedy in remedies:
        summary = remedy.summary
        if text:
            goes_on = isinstance(remedy, Advice) and BUT not in text
            lead = f"{text.removesuffix('.')}, or" if goes_on else f"{text} Or:"
            summary = f"{lead} {summary[0].lower()}{summary[1:]}"
        text = summary
    return text or None


class Alternative(Struct, frozen=True):
    """Another request that does work, and the command that makes it."""

    summary: str
    command: str
