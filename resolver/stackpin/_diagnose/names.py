"""Answer a missing module or name with the releases that have it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.remedy import ChangePins, PinChange, advice
from stackpin._core.text import listing
from stackpin._diagnose.case import Case, View
from stackpin._diagnose.scan import Hit, compiled
from stackpin._matrix.importers import import_plan
from stackpin._matrix.model_code import is_doubted
from stackpin._matrix.name_history import History, name_history

_MODULE, _NAME = r"(?P<module>[\w.]{1,120})", r"(?P<name>\w{1,80})"
SIGNATURES = (
    f"cannot import name '{_NAME}' from '{_MODULE}'",
    f"No module named '{_MODULE}'",
    f"module '{_MODULE}' has no attribute '{_NAME}'",
)
# The program went on without it, or the module is a bare folder and no release's.
_DOUBTFUL = re.compile(r"\b(warn|ignor|skip)|Warning\b|unknown location", re.I)
_MAX_RUNS = 4

_Run = list[Version]  # releases that follow each other


def name_causes(case: Case) -> Iterator[Finding]:
    """Nothing for a name that every release has, or none: versions do not explain that."""
    for pattern in SIGNATURES:
        hit = case.hits.get(pattern)
        if hit and (match := compiled(pattern).search(hit.text)):
            module, name = match["module"], match.groupdict().get("name")
            if not (history := name_history(case.matrix, module)):
                continue
            having = history.of_name(module, name) if name else history.of_module(module)
            if having and having != history.releases:
                yield case.at(hit, _finding(case, hit, history, module, name, having))


def _finding(
    case: Case, hit: Hit, history: History, module: str, name: str | None, having: list[Version]
) -> Finding:
    package, runs = history.package, _runs(history, having)
    said = f"{f'{module}.{name}' if name else module} is in {_in_words(history, runs)}."
    first, last = history.releases[0], history.releases[-1]
    evidence = (Evidence("measured", f"the wheels of {package} {first} to {last}"),)
    installed = _version(case.printed, package)
    if installed in having:
        said += (
            f" The log shows {package} {installed}, so another copy was loaded, "
            "or this one is damaged or lacks a dependency."
        )
        top = module.partition(".")[0]
        fix = f'Run `python -c "import {top}; print({top}.__path__)"` where it failed.'
        return Finding(kinds.RULED_OUT, "unknown", (package,), said, advice(fix), evidence)
    doubted = is_doubted(case.matrix, f"{module}:{name}" if name else module)
    if doubted or (name and module in history.open):
        said += " Other releases may make it as they run."
    if installed is None and (mentioned := _version(case.mentioned, package)) not in having:
        installed = mentioned
    if installed:
        said += f" The log shows {package} {installed}."
    run = _nearest(runs, installed)
    remedies = [ChangePins((PinChange.into(package, installed, _bounds(history, run)),))]
    if name and (home := _new_home(history, module, name, run, installed)):
        said += f" {package} {home[1]} has that name in {home[0]}."
    other = "a later" if installed and installed > run[-1] else "another"
    fix = f"Install {other} release of the package that asks for it."
    # What seems to have been removed may live on as an alias, and then the cause is another.
    may_remain = doubted and run[-1] != last
    severity: Severity = "warning" if may_remain or _DOUBTFUL.search(hit.context) else "error"
    rules = import_plan(case.matrix).rules
    ids = (id for id, r in rules.items() if r.covers(module, name) and r.importer in case.named)
    kind = next(map(Kind, ids), kinds.MISSING_NAME)
    return Finding(kind, severity, (package,), said, (*remedies, *advice(fix)), evidence)


def _version(view: View, package: str) -> Version | None:
    pin = view.stack.pins.get(package)
    return Version(pin.version.public) if pin and pin.version and not pin.implied_by else None


def _runs(history: History, having: Sequence[Version]) -> list[_Run]:
    return [list(run) for has, run in groupby(history.releases, set(having).__contains__) if has]


def _in_words(history: History, runs: Sequence[_Run]) -> str:
    def words(run: _Run) -> str:
        if run[-1] == history.releases[-1]:
            return f"{run[0]} and later"
        start = f"{run[0]} (the oldest read)" if run[0] == history.releases[0] else run[0]
        return f"{start} to {run[-1]}" if run[1:] else str(start)

    return f"{history.package} {listing(map(words, runs), _MAX_RUNS)}"


def _nearest(runs: Sequence[_Run], installed: Version | None) -> _Run:
    """An upgrade if one has the name, as it is likelier to suit the rest of the stack."""
    return next((run for run in runs if installed and run[0] > installed), runs[-1])


def _bounds(history: History, run: _Run) -> SpecifierSet:
    """An end stays open only at the newest release: nothing is known of those before the oldest."""
    later = [version for version in history.releases if version > run[-1]]
    return SpecifierSet(f">={run[0]}" + (f",<{later[0]}" if later else ""))


def _new_home(
    history: History, module: str, name: str, run: _Run, installed: Version | None
) -> tuple[str, Version] | None:
    """The one other module that has gained the name since this one first had it."""
    later = [version for version in history.releases if version > run[-1]]
    release = installed or next(iter(later), None)
    homes = [
        home
        for home, versions in history.homes(name)
        if home != module and release in versions and run[0] not in versions
    ]
    return (homes[0], release) if release and len(homes) == 1 else None
