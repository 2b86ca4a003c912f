"""Check rules and symptoms: their form, their examples, and pairs that cannot both be right."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._core.kinds import JUDGE_IDS
from stackpin._core.model import Model
from stackpin._core.stack import Stack
from stackpin._core.target import TargetSpec, slug
from stackpin._diagnose.scan import Scanner, compiled, literals
from stackpin._inputs.logs import log_blocks
from stackpin._inputs.pins import pin_of
from stackpin._inputs.requirements import parse_requirement
from stackpin._judge import Judge
from stackpin._lint.facts import Problem
from stackpin._matrix.bounds import verdicts
from stackpin._matrix.builds import releases
from stackpin._matrix.conditions import RANGES, specifier, version_within
from stackpin._matrix.coverage import listed_releases
from stackpin._matrix.engines import known_features
from stackpin._matrix.gpus import gpu_table
from stackpin._matrix.marks import package_of
from stackpin._matrix.packages import package_table
from stackpin._matrix.rules import Rule, RuleFile, all_rules, finding_ids
from stackpin._matrix.store import Matrix, read
from stackpin._matrix.symptoms import symptoms
from stackpin._matrix.tracked import tracked_packages
from stackpin._model.code import read_code
from stackpin._model.config import Config
from stackpin._model.describe import describe
from stackpin._model.files import Folder
from stackpin._target.build import build_target

_SHORTEST_LITERAL = 3
# Such as (\w+\s*)+, which can take exponential time to fail.
_NESTED = re.compile(r"(?<!\\)[*+][^()]*(?<!\\)\)[*+]")
_Faults = Iterator[tuple[str, str]]


class Entry(Struct, frozen=True):
    path: Path
    rule: Rule

    def problem(self, check: str, message: str) -> Problem:
        return Problem(check, str(self.path), self.rule.id, message)


def read_rules(matrix: Matrix) -> tuple[list[Entry], list[Problem]]:
    """The rules in force. A later folder may replace a rule; within a folder that is a slip."""
    layers = [sorted(root.glob("rules/**/*.toml")) for root in matrix.roots]
    layers += [sorted(folder.glob("*.toml")) for folder in matrix.rule_folders]
    entries: dict[str, Entry] = {}
    problems = []
    for paths in layers:
        layer: dict[str, Entry] = {}
        for path in paths:
            try:
                found = [Entry(path, rule) for rule in read(path, RuleFile).rule]
            except InputError as error:
                problems.append(Problem("unreadable", str(path), path.stem, str(error)))
                continue
            for entry in found:
                if (first := layer.setdefault(entry.rule.id, entry)) is not entry:
                    problems.append(entry.problem("duplicate-id", f"{first.path.name} has it too"))
        entries |= layer
    return list(entries.values()), problems


def rule_problems(entry: Entry, matrix: Matrix) -> Iterator[Problem]:
    rule = entry.rule
    faults = [*_form(rule, matrix), *_ranges(rule, matrix), *_requires(rule)]
    faults += signature_faults(rule.signatures, rule.example.log)
    faults += _example(rule, matrix)
    return (entry.problem(check, message) for check, message in faults)


def _form(rule: Rule, matrix: Matrix) -> _Faults:
    if not re.fullmatch(r"[a-z0-9]+(?:[.-][a-z0-9]+)*", rule.id):
        yield "bad-id", "an id is lower-case words joined by hyphens"
    if rule.id in JUDGE_IDS:
        yield "duplicate-id", "one of stackpin's own checks has this id"
    if not rule.evidence or not all(evidence.source.strip() for evidence in rule.evidence):
        yield "no-source", "it has no evidence with a source"
    if not rule.message.strip() or not rule.fix.strip():
        yield "no-text", "its message or its fix is empty"
    features = (*rule.features, *rule.any_feature, *rule.unless, *rule.turn_off)
    for name in sorted({*features, *rule.example.features} - known_features(matrix).keys()):
        yield "unknown-feature", f"no feature is called {name!r}"
    for name in (mark for mark in rule.marks if not package_of(matrix, mark)):
        yield "bad-name", f"no mark is called {name!r}"
    for name in (*rule.packages, *rule.missing, *rule.without, *rule.same_version, *rule.blame):
        if name != canonicalize_name(name):
            yield "bad-name", f"write {name!r} as {canonicalize_name(name)!r}"
    for name in sorted(rule.cuda.keys() - rule.packages.keys()):
        yield "bad-name", f"`cuda` names {name!r}, which `packages` does not, so it has no effect"
    for flag in (*rule.flags, *rule.all_flags, *rule.without_flags):
        if flag.startswith("-") and not flag.startswith("--"):
            yield "bad-name", f"write {flag!r} in its long form, or it matches no launch"
    for other in sorted(set(rule.yields_to) - finding_ids(matrix)):
        yield "unknown-id", f"it yields to {other!r}, which no finding is called"
    if set(rule.features) & set(rule.unless) or rule.packages.keys() & {
        *rule.missing,
        *rule.without,
    }:
        yield "contradiction", "its conditions exclude each other"


def _ranges(rule: Rule, matrix: Matrix) -> _Faults:
    for name, versions in rule.packages.items():
        if not (_has_release(name, versions, matrix) or _is_measured(rule, name, matrix)):
            yield "empty-range", f"no release of {name} is in {versions}"
    gpus = gpu_table(matrix)
    if rule.sm and not any(specifier(rule.sm).contains(str(sm)) for sm in gpus.architectures):
        yield "empty-range", f"no architecture is in sm {rule.sm}; write sm_70 as 70"
    for name in rule.gpus:
        if slug(name) not in {slug(gpu.name) for gpu in gpus.models.values()}:
            yield "empty-range", f"no GPU model is called {name!r}"


def _is_measured(rule: Rule, name: str, matrix: Matrix) -> bool:
    """Sources are read of releases whose binaries are not."""
    found = verdicts(matrix, name, matrix.roots[0]).get(rule.id, {})
    return any(version_within(v, rule.packages[name]) for v, meets in found.items() if meets)


def _has_release(name: str, versions: str, matrix: Matrix) -> bool:
    """Nothing is known of releases before the tracked ones, or between those that others pin."""
    tracked = tracked_packages(matrix).get(name)
    names = () if tracked and tracked.pinned_by else package_table(matrix).matching(name)
    known = {version for one in names for version in releases(matrix, one)}
    known |= {Version(entry.version) for one in names for entry in listed_releases(matrix, one)}
    untracked = specifier(f"{versions},<{min(known).base_version}" if known else versions)
    return not untracked.to_range().is_empty or any(version_within(v, versions) for v in known)


def _requires(rule: Rule) -> _Faults:
    try:
        wanted = required_ranges(rule)
    except InputError as error:
        yield "bad-requires", str(error)
        return
    # A requirement on a package that the conditions do not name cannot be checked against them.
    named = {name: versions for name, versions in rule.packages.items() if name in wanted}
    avoids = wanted.keys() & {*rule.missing, *rule.without} or any(
        disjoint(wanted[name], versions) for name, versions in named.items()
    )
    if named and not avoids:
        yield "bad-requires", f"{', '.join(rule.requires)} still admits the versions that break"


def _example(rule: Rule, matrix: Matrix) -> _Faults:
    example = rule.example
    requirements = {text: parse_requirement(text) for text in example.pins}
    pins = [pin_of(requirement, None) for requirement in requirements.values() if requirement]
    stack = Stack({pin.name: pin for pin in pins}, complete=bool(rule.missing), image=example.image)
    launch = rule.example_launch()
    stack = replace(stack, launch=replace(launch, small_shm=rule.small_shm))
    try:
        if bad := [text for text, requirement in requirements.items() if requirement is None]:
            raise InputError(f"{bad[0]!r} is not a requirement")
        target, model = build_target(example.target, matrix), _example_model(rule, matrix)
        if rule.model and rule.model.quiet:
            target = replace(target, model=model)
        if Judge(matrix, target).rule_finding(rule, stack) is None:
            yield "example", "its example does not trigger it"
        elif Judge(matrix, build_target(TargetSpec(), matrix)).rule_finding(rule, Stack({})):
            yield "no-condition", "it applies to every stack"
        if rule.model and not rule.model.holds(model):
            yield "example", "its `model` needs an `example.model` that meets it"
    except InputError as error:
        yield "example", f"its example is not valid: {error}"


def _example_model(rule: Rule, matrix: Matrix) -> Model | None:
    if rule.example.model is None:
        return None
    named = Model("example", (rule.model and rule.model.source) or "hub")
    config = Config(rule.example.model, "example.model")
    model = describe(named, config, None, matrix)
    if rule.example.code is None:
        return model
    with TemporaryDirectory() as folder:
        Path(folder, "own.py").write_text(rule.example.code, "utf-8")
        files = Folder(Path(folder))
        return replace(model, code=read_code(files, config, config, lambda _: files, matrix))


def conflicts(entries: Sequence[Entry]) -> Iterator[Problem]:
    by_package: dict[str, list[Entry]] = {}
    for entry in entries:
        by_package.setdefault(next(iter(entry.rule.packages), ""), []).append(entry)
    for name, group in by_package.items():
        for first, second in combinations(group, 2):
            if message := _conflict(name, first.rule, second.rule):
                yield second.problem("contradiction", message)


def _conflict(affected: str, first: Rule, second: Rule) -> str | None:
    if (
        first.same_as(second)
        and first.severity != second.severity
        and first.signatures == second.signatures
    ):
        return f"{first.id} has the same conditions, but calls it {first.severity}"
    ours, theirs = _required(first), _required(second)
    repaired = (ours.keys() & theirs.keys()) - {affected}
    if not _can_meet(first, second, repaired):
        return None
    for name in sorted(repaired):
        if disjoint(ours[name], theirs[name]):
            return f"it requires {name}{theirs[name]} where {first.id} requires {name}{ours[name]}"
    return None


def required_ranges(rule: Rule) -> dict[str, str]:
    return {canonicalize_name(r.name): str(r.specifier) for r in rule.requirements}


def _required(rule: Rule) -> dict[str, str]:
    try:
        return required_ranges(rule)
    except InputError:
        return {}  # reported with the rule


def _can_meet(first: Rule, second: Rule, repaired: set[str]) -> bool:
    """Whether one target and one choice of the other packages can bring both into force."""
    shared = (first.packages.keys() & second.packages.keys()) - repaired
    ranges = [(first.packages[name], second.packages[name]) for name in shared]
    ranges += [(getattr(first, field) or "", getattr(second, field) or "") for field in RANGES]
    return not (
        any(disjoint(*pair) for pair in ranges)
        or (first.cpu and second.cpu and first.cpu != second.cpu)
        or any(_excludes(*pair) for pair in ((first, second), (second, first)))
    )


def _excludes(first: Rule, second: Rule) -> bool:
    absent = {*first.missing, *first.without}
    return bool(absent & second.packages.keys() or set(first.unless) & set(second.features))


def disjoint(first: str, second: str) -> bool:
    return specifier(first).to_range().is_disjoint(specifier(second).to_range())


def signature_faults(signatures: Sequence[str], example: str | None) -> Iterator[tuple[str, str]]:
    faults = [fault for pattern in signatures if (fault := _fault(pattern))]
    yield from (("bad-signature", fault) for fault in faults)
    if faults or not (signatures or example):
        return
    scanner = Scanner(signatures)
    for block in log_blocks([example or ""]):
        scanner.add(block)
    if not scanner.hits:
        yield (
            "example",
            "no signature matches its example log" if example else "it has no example log",
        )


def _fault(pattern: str) -> str | None:
    try:
        compiled(pattern)
    except InputError as error:
        return str(error)
    if min(map(len, literals(pattern))) < _SHORTEST_LITERAL:
        return f"{pattern!r} needs some plain text outside its groups, to be searched for first"
    if _NESTED.search(pattern):
        return f"{pattern!r} repeats a repetition, which can take very long to match"
    return None


def symptom_problems(matrix: Matrix) -> Iterator[Problem]:
    table = symptoms(matrix)
    file = "".join(map(str, matrix.paths("symptoms.toml")[-1:]))
    ids = Counter([one.id for one in table.symptom] + [rule.id for rule in all_rules(matrix)])
    for symptom in table.symptom:
        faults = list(signature_faults(symptom.signatures, symptom.example))
        if ids[symptom.id] > 1:
            faults.append(("duplicate-id", "another symptom or a rule has this id"))
        for other in sorted(set(symptom.findings) - finding_ids(matrix)):
            faults.append(("unknown-id", f"no finding is called {other!r}"))
        yield from (Problem(check, file, symptom.id, message) for check, message in faults)
    for name in sorted(table.banners.features.keys() - known_features(matrix).keys()):
        yield Problem("unknown-feature", file, "banners", f"no feature is called {name!r}")
