"""Of the findings that one cause brings, `check` shows the gravest and names the rest."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.text import listing
from stackpin._judge.checks.rules import met_rules
from stackpin._judge.context import Context
from stackpin._judge.offers import advised
from stackpin._matrix.dated import release_days

_OF_A_BUILD = (kinds.NO_GPU_CODE, kinds.CXX11_ABI)
_ECHOES = (kinds.LATER_CAP, kinds.MISSING_NAME, kinds.VERSION_CHECK)  # of a rule on that pair


def with_causes_joined(
    context: Context, findings: Sequence[Finding], apart: Collection[str]
) -> list[Finding]:
    """The ids `apart` are ignored by the user, so they must hide no other finding."""
    causes = _Causes(context)
    groups: dict[Finding, list[Finding]] = {finding: [] for finding in findings}
    faults = [f for f in groups if f.severity in ("error", "warning") and not f.is_named(apart)]
    for finding in reversed(faults):  # so that of two alike, the first stays
        others = (each for each in faults if each in groups and each is not finding)
        if shown := next((each for each in others if causes.tells(each, finding)), None):
            groups[shown] = [finding, *groups.pop(finding), *groups[shown]]
    return [_joined(shown, rest) if rest else shown for shown, rest in groups.items()]


def _joined(shown: Finding, rest: list[Finding]) -> Finding:
    alike = [each.packages[0] for each in rest if each.kind == shown.kind]
    others = [
        f"{each.message.removesuffix('.')} ({each.id})" for each in rest if each.kind != shown.kind
    ]
    message = shown.message
    if alike:
        message += f". The same goes for {listing(alike, None)}"
    if others:  # they may share only the cure, so each keeps its words
        message += f". The fix bears on this too: {'. And: '.join(others)}"
    return replace(
        shown,
        packages=tuple(dict.fromkeys((*shown.packages, *alike))),
        message=message,
        evidence=tuple(dict.fromkeys(item for each in (shown, *rest) for item in each.evidence)),
    )


def _condition(finding: Finding) -> str:
    return finding.message.removeprefix(finding.fault)


class _Causes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rules = {rule.id: rule for rule in met_rules(context)}

    def tells(self, shown: Finding, other: Finding) -> bool:
        """An error is joined only to one of its own kind, so programs still find its id."""
        if (shown.severity, other.severity) == ("warning", "error"):
            return False
        if shown.kind == other.kind and shown.kind in _OF_A_BUILD:
            return self._root(shown) == self._root(other) and shown.packages[0] != other.packages[0]
        if other.kind is kinds.DECLARED_BOUND:
            return False  # it says that no installer takes the pins, which no other finding does
        return other.severity == "warning" and self._has_same_cure(shown, other)

    def _root(self, finding: Finding) -> str:
        pin = self._context.stack.pins.get(finding.packages[0])
        return self._context.root(pin).name if pin else finding.packages[0]

    def _has_same_cure(self, shown: Finding, other: Finding) -> bool:
        """Whether one release is behind both, and every move that mends `shown` mends `other`."""
        same_pair = set(shown.packages[:2]) == set(other.packages[:2])
        is_surer = shown.severity == "error" or (other.kind in _ECHOES and shown.id in self._rules)
        same_doubt = _condition(shown) and _condition(shown) == _condition(other)
        if not ((same_pair and is_surer) or same_doubt or other.kind is kinds.LATER_CAP):
            return False
        if same_pair and not all(
            self._mends(each.package, shown, other) for each in advised(shown)
        ):
            return False
        for name in set(shown.packages[:2]).intersection(other.packages[:2]):
            if same_doubt and not same_pair and name not in _condition(shown):
                continue
            if self._mends(name, shown, other):
                return True
        return False

    def _mends(self, name: str, shown: Finding, other: Finding) -> bool:
        inner, outer = self._good(shown, name), self._good(other, name)
        return inner is not None and outer is not None and self._is_within(name, inner, outer)

    def _good(self, finding: Finding, name: str) -> SpecifierSet | None:
        """The releases that its fix advises, or else all that its rule spares."""
        if offer := next((each for each in advised(finding) if each.package == name), None):
            return offer.versions
        rule = self._rules.get(finding.id)
        if rule and rule.packages.get(name) and name in _condition(finding):
            return SpecifierSet(rule.packages[name]).to_range().complement().to_specifier_set()
        return None

    def _is_within(self, name: str, inner: SpecifierSet, outer: SpecifierSet) -> bool:
        """`<5` and `<=4.57.6` may be the same releases."""
        known: list[Version] = list(inner.filter(release_days(self._context.matrix, name, None)))
        if known:
            return all(version in outer for version in known)
        return inner.to_range().is_subset(outer.to_range())
