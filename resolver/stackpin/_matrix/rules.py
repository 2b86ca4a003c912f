"""Known breaks: what a binary cannot say, each with its source."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._core.finding import Evidence, Kind, Severity
from stackpin._core.kinds import JUDGE_IDS
from stackpin._core.stack import Launch
from stackpin._core.target import TargetSpec
from stackpin._matrix.conditions import Condition, check_range, version_within
from stackpin._matrix.importers import import_plan
from stackpin._matrix.packages import package_table
from stackpin._matrix.store import Matrix, Row, read, read_rows

MOVED_RANGES = "measured/ranges.json"
_END = re.compile(r"<([0-9]{1,9}(?:\.[0-9]{1,9})*)$")


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that triggers a rule."""

    pins: tuple[str, ...] = ()
    gpu: str | None = None
    driver: str | None = None
    python: str | None = None
    cpu: str | None = None
    glibc: str | None = None
    toolkit: str | None = None
    image: str | None = None
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # beside the first of the rule's `flags`
    model: dict[str, Any] | None = None  # the config of a model on the hub
    code: str | None = None  # its own.py, which the config names
    log: str | None = None  # the failing program's output; a signature must match it

    @property
    def target(self) -> TargetSpec:
        gpus = [self.gpu] if self.gpu else []
        machine = self.driver, self.python, self.cpu, self.glibc
        return TargetSpec.of(gpus, *machine, self.features, toolkit=self.toolkit)


class Shown(Condition, frozen=True, kw_only=True):
    """What in an input settles a rule's `when`."""

    label: str | None = None  # a glob for the local version of the rule's first package
    flag: str | None = None  # of the launch, with its value


class Rule(Condition, frozen=True, kw_only=True):
    """One known break. The first of its `packages` is the one affected."""

    id: str
    message: str
    fix: str
    evidence: tuple[Evidence, ...]
    example: Example
    severity: Severity = "error"  # an error whose condition stays open is a warning
    last_resort: bool = False  # a release or image that triggers it comes after all that do not
    shown_by: tuple[Shown, ...] = ()  # if any of these holds, `when` does
    ruled_out_by: tuple[Shown, ...] = ()  # if any of these holds, `when` does not
    fix_without_float16: str | None = None  # the only remedy for a model that overflows in it
    warn_otherwise: bool = False  # with its features off it is a warning, not nothing
    yields_to: tuple[str, ...] = ()  # findings about the same package that say it already
    blame: tuple[str, ...] = ()  # the packages to name, if not all of `packages`
    signatures: tuple[str, ...] = ()  # regular expressions for the error text
    requires: tuple[str, ...] = ()  # requirements that avoid it; the solver adds them
    overrides: bool = False  # `requires` replaces the bound that the package declares
    turn_off: tuple[str, ...] = ()  # features that launch flags can turn off to avoid it

    def __post_init__(self) -> None:
        try:
            super().__post_init__()
        except ValueError as error:
            raise ValueError(f"rule {self.id}: {error}") from None

    @property
    def kind(self) -> Kind:
        return Kind(
            self.id,
            yields_to=self.yields_to,
            about_python=bool(self.python),
            last_resort=self.last_resort,
        )

    def example_launch(self, *more: str) -> Launch:
        launch = Launch.of((*self.flags[:1], *self.example.flags, *more))
        return replace(launch, args=(*" ".join(self.commands[:1]).split(), *launch.args))

    @property
    def requirements(self) -> list[Requirement]:
        try:
            return [Requirement(text) for text in self.requires]
        except InvalidRequirement as error:
            raise InputError(f"rule {self.id} has a bad `requires`: {error}") from error


class RuleFile(Struct, forbid_unknown_fields=True):
    rule: tuple[Rule, ...] = ()


class MovedRange(Struct, frozen=True):
    """A bundled rule's range, as releases that a user measured have ended or extended it."""

    rule: str
    package: str
    typed: str
    measured: str

    def __post_init__(self) -> None:
        check_range(self.measured)


class _MovedFile(Struct):
    ranges: list[MovedRange]


def _load_moved(matrix: Matrix) -> list[MovedRange]:
    return [each for path in matrix.paths(MOVED_RANGES) for each in read(path, _MovedFile).ranges]


def moved_ranges(matrix: Matrix) -> list[MovedRange]:
    return matrix.once(_load_moved)


class RuleHead(Struct, dict=True):
    """What is needed to pass over a rule. Most are never built, so more of them cost little."""

    id: str
    packages: dict[str, str] = {}
    driver: str | None = None
    requires: tuple[str, ...] = ()
    source: Any = None  # the Rule, or its Row

    @cached_property
    def rule(self) -> Rule:
        rule: Rule = self.source.read(Rule) if isinstance(self.source, Row) else self.source
        return rule if rule.packages == self.packages else replace(rule, packages=self.packages)

    def admits(self, version: Version | None) -> bool:
        """Whether it may be about this release of its first package."""
        versions = next(iter(self.packages.values()), "")
        if not (version and versions):
            return True
        # Most ranges end before a current release, and that shows without parsing them.
        if (end := _END.search(versions)) and version.release > tuple(map(int, end[1].split("."))):
            return False
        return version_within(version, versions)


def _read(matrix: Matrix, path: Path) -> list[RuleHead]:
    is_bundled = matrix.is_bundled(path)
    if is_bundled and (rows := read_rows(path, "rule", RuleHead)):
        found = [replace(head, source=row) for head, row in rows]
    else:
        built = read(path, RuleFile).rule
        found = [
            RuleHead(rule.id, rule.packages, rule.driver, rule.requires, rule) for rule in built
        ]
    for each in moved_ranges(matrix) if is_bundled else ():
        for head in found:
            # A later stackpin that has changed the range knows better.
            if each.rule == head.id and head.packages.get(each.package) == each.typed:
                head.packages = head.packages | {each.package: each.measured}
    return found


def _by_id(matrix: Matrix, paths: Iterable[Path]) -> dict[str, RuleHead]:
    """A later rule with the same id replaces the earlier, so users can correct a bundled one."""
    return {head.id: head for path in paths for head in _read(matrix, path)}


def _load(matrix: Matrix) -> dict[str, RuleHead]:
    paths = matrix.paths("rules/*.toml")
    for folder in matrix.rule_folders:
        if not folder.is_dir():
            raise InputError(f"the rules folder {folder} does not exist")
        paths += sorted(folder.glob("*.toml"))
    return _by_id(matrix, paths)


def rules(matrix: Matrix) -> tuple[Rule, ...]:
    return tuple(head.rule for head in matrix.once(_load).values())


def _with_log_only(matrix: Matrix) -> dict[str, RuleHead]:
    return _by_id(matrix, matrix.paths("rules/diagnose/*.toml")) | matrix.once(_load)


def all_rules(matrix: Matrix) -> tuple[Rule, ...]:
    """The judge's rules, and those that only a log can show."""
    return tuple(head.rule for head in matrix.once(_with_log_only).values())


def _by_package(matrix: Matrix) -> dict[str, list[RuleHead]]:
    table = package_table(matrix)
    index: dict[str, list[RuleHead]] = {}
    for head in matrix.once(_load).values():
        for name in table.matching(next(iter(head.packages), "")):
            index.setdefault(name, []).append(head)
    return index


def rules_for(matrix: Matrix, name: str) -> list[RuleHead]:
    """The rules that affect a package; for "", those that name none."""
    return matrix.once(_by_package).get(name, [])


def finding_ids(matrix: Matrix) -> frozenset[str]:
    """Every id that the judge can give a finding, or gave one before it became a log's rule."""
    return JUDGE_IDS.union(matrix.once(_with_log_only), import_plan(matrix).rules)
