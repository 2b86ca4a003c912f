"""Try the versions that a fix advises. One that harms is replaced, or says what it breaks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.remedy import BUT, Advice, ChangePins, Remedy, SetFlags
from stackpin._core.requirements import exclusive
from stackpin._core.stack import OWN_BUILD, Pin
from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._judge.offers import Offer, advised, offers, range_of, without_way
from stackpin._judge.ranges import keeps_bounds
from stackpin._judge.remedies import RemedySearch, Trial
from stackpin._matrix.builds import releases
from stackpin._matrix.dated import release_days
from stackpin._matrix.libraries import libraries, library_releases
from stackpin._matrix.missing_names import all_missing_names
from stackpin._matrix.packages import is_tracked

_BOUNDS = (kinds.DECLARED_BOUND, kinds.VERSION_CHECK)
_MEANS_TO_OVERRIDE = re.compile(r"[Oo]verrid|over \S+ pin")
_STEPS = (0, 1, 2, 3, 5, 8, 12, 18, 27, 40)  # which later releases are tried, by their distance


class _Harm(NamedTuple):
    what: str
    offer: Offer
    is_of_image: bool = False  # the release is right, though not as an install


class Vetting:
    """`context` has the image's packages, and each range at a release."""

    def __init__(self, context: Context, search: RemedySearch, findings: Sequence[Finding]) -> None:
        self._context, self._search, self._findings = context, search, findings

    def vetted(self, finding: Finding) -> Finding:
        tried = [
            (r, [self._tried(finding, r, o) for o in offers(finding, r)]) for r in finding.remedies
        ]
        outcomes = [harm for _, harms in tried for harm in harms]
        has_way, first = None in outcomes, None
        if not has_way and (outcomes or any(map(self._is_the_images, finding.packages[1:2]))):
            first = self._other_way(finding)
        told = (_told(r, list(filter(None, harms)), has_way or bool(first)) for r, harms in tried)
        # Nothing reads well after a sentence about harm.
        kept = sorted(filter(None, (first, *told)), key=lambda remedy: BUT in remedy.summary)
        return replace(finding, remedies=tuple(kept))

    def _tried(self, finding: Finding, remedy: Remedy, offer: Offer) -> _Harm | None:
        if isinstance(remedy, ChangePins) and remedy.judged:
            return None
        if _MEANS_TO_OVERRIDE.search(remedy.summary if offer.is_typed else offer.words):
            return None
        if held := listing(c.package for c in offer.changes if self._is_the_images(c.package)):
            what = f"the image is built around its own {held}, so change the image instead"
            return _Harm(what, offer, is_of_image=True)
        if finding.severity == "note" or self._is_settled(offer):
            return None
        pins = [self._nearest(change.package, range_of(change)) for change in offer.changes]
        if None in pins:
            return None
        trial = self._search.attempt(self._old(offer.package), *filter(None, pins))
        moved = f"{offer.package} {trial.new.version}"
        # A sentence may go on to move another package too.
        named = {*re.findall(r"[\w-]+", offer.words)} - {offer.package}
        for fault in self._faults(trial, offer.versions):
            if offer.is_typed or named.isdisjoint(fault.packages[:2]):
                text = re.sub(r"^(This|The|Before) ", lambda word: word[0].lower(), fault.fault)
                return _Harm(text if moved in text else f"with {moved}, {text}", offer)
        needs = [f"{name}{p.specifier}" for name, p in trial.followers.items() if name not in named]
        if needs and self._context.stack.is_planned:
            return _Harm(f"{moved} also takes {listing(needs)}", offer)
        return None

    def _faults(self, trial: Trial, versions: SpecifierSet) -> list[Finding]:
        """What pulls the moved package the other way counts even if it was there before."""
        name = trial.new.name

        def refuses(other: Finding) -> bool:
            if other.kind in _BOUNDS:
                return other.packages[0] == name
            ways = advised(other) if other.severity == "error" else []
            return bool(ways) and all(
                o.package == name and exclusive(o.versions, versions) for o in ways
            )

        found = (*filter(refuses, trial.findings), *self._search.new_faults(trial))
        return [each for each in found if {name, *trial.followers} & {*each.packages}]

    def _other_way(self, finding: Finding) -> Remedy | None:
        """What another finding advises, or a later release. Of older ones, less is known."""
        if finding.severity == "note" or not self._is_judged(finding):
            return None
        given = [offer for each in self._findings for offer in advised(each)]
        for name in finding.packages[:2]:
            old = self._old(name)
            if not old.version or old.implied_by or old.is_conda or self._is_the_images(name):
                continue
            pins = [self._nearest(name, each.versions) for each in given if each.package == name]
            if not is_tracked(name, self._context.matrix):  # those are `RemedySearch`'s to walk
                later = [version for version in self._known(name) if version > old.version]
                pins += (self._at(name, later[step]) for step in _STEPS if step < len(later))
            for pin in filter(None, dict.fromkeys(pins)):
                trial = self._search.attempt(old, pin)
                faults = self._faults(trial, SpecifierSet(f"=={pin.version}"))
                if trial.clears(finding) and not (faults or self._search.new_warnings(trial)):
                    return self._search.remedy(trial)
        return None

    def _is_judged(self, finding: Finding) -> bool:
        """A trial picks no open library, so it would seem to clear a finding about one."""
        pins = map(self._context.stack.pins.get, finding.packages[:2])
        return all(pin and pin.version for pin in pins)

    def _is_the_images(self, name: str) -> bool:
        """Whether it is a GPU package that a vendor's or an engine's image was built with."""
        context, image = self._context, self._context.image
        pin = context.stack.pins.get(name)
        if not (image and pin and is_tracked(name, context.matrix)):
            return False
        root = context.root(pin)
        is_held = root.version is not None and root.version == image.version_of(root.name)
        is_engines = image.family.package not in (None, "torch") and not pin.assumed
        return pin.variant == OWN_BUILD or (is_held and is_engines)

    def _is_settled(self, offer: Offer) -> bool:
        """The judge has looked through a range that the input states, and picked from it."""
        first = offer.changes[0]
        return isinstance(first.old, SpecifierSet) and isinstance(first.new, Version)

    def _old(self, name: str) -> Pin:
        pins = self._context.stack.pins
        last = max((pin.command for pin in pins.values() if pin.command), default=None)
        return pins.get(name) or Pin(name, None, command=last)

    def _at(self, name: str, version: Version) -> Pin:
        old = self._old(name)
        command = self._context.root(old).command
        return Pin(name, version, extras=old.extras, variant=old.variant, command=command)

    def _nearest(self, name: str, versions: SpecifierSet) -> Pin | None:
        """The smallest move into a range that the other pins allow. A new package is its newest."""
        now, known = self._old(name).version, list(versions.filter(self._known(name)))
        later = [version for version in known if now and version > now]
        pins = [self._at(name, version) for version in (later or known[::-1])[: _STEPS[-1]]]
        return next(
            (pin for pin in pins if keeps_bounds(self._context, pin)), next(iter(pins), None)
        )

    def _known(self, name: str) -> list[Version]:
        matrix = self._context.matrix
        known = {
            *(release_days(matrix, name, self._context.target.python) or releases(matrix, name))
        }
        if not known and name in libraries(matrix):
            known = {*library_releases(matrix, name)}
        if not known:
            records = all_missing_names(matrix, name).missing
            known = {*map(Version, {text for record in records for text in record.importers})}
        known.update(filter(None, (each.exact(name) for each in self._context.requirers)))
        return sorted(version for version in known if not version.is_prerelease)


def _told(remedy: Remedy, harms: list[_Harm], has_way: bool) -> Remedy | None:
    """Without its harmful ways if another is left, or else as advice that no program applies."""
    if not harms:
        return remedy
    text = (isinstance(remedy, ChangePins | SetFlags) and remedy.text) or remedy.summary
    left: dict[str, None] = {}
    for harm in sorted(harms, key=lambda harm: -text.find(harm.offer.words)):
        rest = without_way(text, harm.offer.words) if has_way and not harm.is_of_image else None
        if rest is None:
            left[harm.what] = None
        else:
            text = rest
    if left:
        text += f"{BUT}{'; and '.join(reversed(left))}."
    if isinstance(remedy, ChangePins | SetFlags) and not any(h.offer.is_typed for h in harms):
        return replace(remedy, text=text)
    return Advice(text) if text else None
