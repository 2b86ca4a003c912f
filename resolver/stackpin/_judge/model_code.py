"""Which of a model's own code a stack loads, and which releases of transformers can load it."""

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence
from stackpin._core.model import Model
from stackpin._core.requirements import parse, range_of
from stackpin._core.stack import AddedRequirement
from stackpin._judge.flags import is_set, settings
from stackpin._judge.model_needs import library_fault
from stackpin._judge.model_plan import ModelPlan
from stackpin._matrix.conditions import version_within
from stackpin._matrix.model_code import code_table, lacking_releases
from stackpin._matrix.rules import Rule, rules_for
from stackpin._matrix.serves import LIBRARY, find_release, measured_releases
from stackpin._matrix.store import Matrix

_READ = (Evidence("measured", f"the model's code, against each {LIBRARY} release"),)


def loading(
    plan: ModelPlan, parts: Iterable[str], library: Version | None = None
) -> tuple[str, ...] | None:
    """In words, what is open about whether one of these parts is loaded. None: none is."""
    known = find_release(plan.matrix, LIBRARY, library) if library else None
    is_needed = plan.needs_remote_code
    if known and plan.model.remote_code and plan.model.model_type:
        is_needed = not known.knows_model_type(plan.model.model_type)
    flag = plan.spelled("trust-remote-code")
    is_allowed = flag and is_set(flag, settings(plan.stack.launch))
    if plan.started and flag and not (is_needed or is_allowed):
        return None
    trust = () if is_needed or is_allowed else ("it is loaded with trust_remote_code",)
    doubts = [each for part in parts if (each := _by_engine(plan, part)) is not None]
    return (*trust, *min(doubts, key=len)) if doubts else None


def _by_engine(plan: ModelPlan, part: str) -> tuple[str, ...] | None:
    if plan.serving is None:
        return ()
    if part == "tokenizer":
        others = settings(plan.stack.launch).keys() & code_table(plan.matrix).tokenizer_flags
        return tuple(f"its own tokenizer is loaded despite {flag}" for flag in sorted(others)[:1])
    release, doubt = plan.release, (f"{plan.serving.engine.name} loads the model's own {part}",)
    if part == "model":
        is_own = release is None or (plan.listed and LIBRARY not in plan.listed.backends)
        return None if is_own else (f"{plan.serving.engine.name} falls back to the model's code",)
    is_bundled = release is None or release.knows_model_type(plan.model.model_type or "")
    return doubt if is_bundled or part == "processor" else ()


def patchers(plan: ModelPlan) -> list[str]:
    return [name for name in code_table(plan.matrix).patchers if name in plan.stack.pins]


def code_packages(plan: ModelPlan, library: Version | None = None) -> Iterator[AddedRequirement]:
    """What the code imports. Until transformers is chosen, it may lack the model's type."""
    code, providers = plan.model.code, code_table(plan.matrix).modules
    library = library or next(iter(measured_releases(plan.matrix, LIBRARY)), None)
    for file in code.files if code else ():
        modules = file.modules if loading(plan, file.parts, library) == () else ()
        for package in (providers[module][0] for module in modules if module in providers):
            reason = f"the model's {file.name} imports it"
            yield AddedRequirement(parse(package), kinds.MODEL_PACKAGE, reason, True, False, _READ)


def code_bounds(plan: ModelPlan) -> Iterator[AddedRequirement]:
    """The transformers that the code runs with."""
    if plan.model.code is None:
        return
    # Without an engine the code must generate too, so a warning is avoided where it can be.
    for fatal in (True,) if plan.serving else (True, False):
        releases = measured_releases(plan.matrix, LIBRARY)
        faults = {v: _import_fault(plan, v) or rule_fault(plan, v, fatal) for v in releases}
        good = [v for v in releases if not faults[v]]
        if len(good) < len(releases) and not all(library_fault(plan, v) for v in good):
            later = [fault for v, fault in faults.items() if v > good[-1]]
            reason = f"for this model: {next(filter(None, [*later, *reversed(faults.values())]))}"
            bound = parse(LIBRARY + range_of({v: not fault for v, fault in faults.items()}))
            yield AddedRequirement(bound, kinds.MISSING_NAME, reason, False, False, _READ, fatal)


def _import_fault(plan: ModelPlan, version: Version) -> str | None:
    code = plan.model.code
    for file in code.files if code and not patchers(plan) else ():
        items = (item for item in file.imports if re.match(rf"{LIBRARY}\b", item))
        item = next((i for i in items if version in lacking_releases(plan.matrix, i)), None)
        if item and loading(plan, file.parts, version) == ():
            return f"the model's {file.name} imports {item.replace(':', '.')}"
    return None


def rule_fault(plan: ModelPlan, version: Version, fatal: bool = False) -> str | None:
    """The message of a rule that the code triggers with a transformers. `fatal`: as an error."""
    for rule, parts in plan.matrix.once(_met_rules, plan.model):
        if (
            version_within(version, rule.packages[LIBRARY])
            and plan.stack.pins.keys().isdisjoint(rule.without)
            and not (fatal and rule.when)
            and loading(plan, parts, version) == ()
        ):
            return rule.message
    return None


def _met_rules(matrix: Matrix, model: Model) -> list[tuple[Rule, list[str]]]:
    """Those whose passage the code has, each with the parts that hold it."""
    return [
        (rule, parts)
        for rule in (head.rule for head in rules_for(matrix, LIBRARY))
        if rule.model and rule.model.code and (parts := rule.model.code.parts(model))
        if rule.severity == "error" and rule.model.holds(model)
        # A rule with any other condition is left to the judge.
        if rule.facts == [LIBRARY] and not (rule.features or rule.any_feature or rule.flags)
    ]
