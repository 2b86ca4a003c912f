"""The requirements that a release has but does not declare."""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.requirements import parse, range_of
from stackpin._core.stack import AddedRequirement, Stack
from stackpin._core.target import Target
from stackpin._judge.checks.engine import source_requirements
from stackpin._judge.checks.machine import nvcc_requirements
from stackpin._judge.checks.own_faults import own_requirements
from stackpin._judge.checks.rules import target_outcome
from stackpin._judge.context import Certainty, Context
from stackpin._judge.launch import release_stack
from stackpin._judge.shared import from_pins
from stackpin._matrix.builds import Build
from stackpin._matrix.engines import engine_of
from stackpin._matrix.indexes import lockstep
from stackpin._matrix.missing_names import importers
from stackpin._matrix.packages import builds_for, is_tracked
from stackpin._matrix.rules import Rule, rules_for
from stackpin._matrix.store import Matrix
from stackpin._matrix.symbols import missing_symbols
from stackpin._matrix.wheels import stands_alone


def added_requirements(
    target: Target, name: str, version: Version, matrix: Matrix
) -> list[AddedRequirement]:
    known = is_tracked(name, matrix) or rules_for(matrix, name) or name in importers(matrix)
    added = matrix.once(_added, target, name, version) if known else []
    return [
        *added,
        *_lockstep_parts(name, version, matrix),
        *nvcc_requirements(matrix, name, version),
    ]


def _added(matrix: Matrix, target: Target, name: str, version: Version) -> list[AddedRequirement]:
    context = Context(target, release_stack(target, name, version, matrix), matrix)
    return [
        *(
            added
            for each in _repairs(context, name)
            for added in _rule_requirements(context, *each)
        ),
        *_torch_bound(context, name),
        *source_requirements(target, name, version, matrix),
        *own_requirements(target, name, version, matrix),
        *_for_model(context, name),
    ]


def _for_model(context: Context, name: str) -> Iterator[AddedRequirement]:
    plan = context.model_plan
    if plan and plan.serving and plan.serving.engine.package == name:
        from stackpin._judge.model_code import code_bounds, code_packages
        from stackpin._judge.model_needs import model_requirements

        declared = context.declared(context.member(context.stack.pins[name]))
        yield from model_requirements(plan, declared.on("transformers") if declared else ())
        yield from (*code_packages(plan), *code_bounds(plan))


def code_requirements(
    target: Target, name: str, version: Version, matrix: Matrix
) -> list[AddedRequirement]:
    """What a release needs for the model's own code, where no engine serves the model."""
    from stackpin._judge.model_code import code_bounds, code_packages

    plan = Context(target, Stack({}), matrix).model_plan
    if plan and name == "transformers":
        return list(code_packages(plan, version))
    return list(code_bounds(plan)) if plan and engine_of(matrix, name) else []


def needs_override(target: Target, name: str, version: Version, matrix: Matrix) -> bool:
    """Whether a plain install of the release cannot work, which makes it poor advice."""
    return any(added.overrides for added in added_requirements(target, name, version, matrix))


def _lockstep_parts(name: str, version: Version, matrix: Matrix) -> Iterator[AddedRequirement]:
    for entry in lockstep(matrix, name, version):
        for part in entry.parts:
            requirement, reason = parse(f"{part}=={version}"), f"it is a part of {name}"
            yield AddedRequirement(
                requirement, kinds.LOCKSTEP, reason, True, evidence=entry.evidence
            )


@from_pins
def _repairs(context: Context, package: str) -> list[tuple[Rule, dict[str, Requirement]]]:
    """The rules that the release may trigger, each with what it requires."""
    found = []
    for rule in (each.rule for each in rules_for(context.matrix, package) if each.requires):
        # One on the affected package itself is not added: the judge refuses that release instead.
        wanted: dict[str, Requirement] = {
            canonicalize_name(requirement.name): requirement
            for requirement in rule.requirements
            if package not in context.table.matching(canonicalize_name(requirement.name))
        }
        # The packages that it bounds are not chosen yet, so they are left out of the condition.
        others = {name: versions for name, versions in rule.packages.items() if name not in wanted}
        members = context.members_meeting(replace(rule, packages=others, missing=()))
        if rule.severity in ("error", "warning") and members is not None:
            found.append((rule, wanted))
    return found


def _rule_requirements(
    context: Context, rule: Rule, wanted: dict[str, Requirement]
) -> Iterator[AddedRequirement]:
    certainty = target_outcome(rule, context)[0].certainty
    if certainty is Certainty.NEVER:
        return
    fatal = rule.severity == "error" and certainty is Certainty.ALWAYS
    for name, requirement in wanted.items():
        installs = bool(rule.missing) and (name in rule.missing or name not in rule.packages)
        yield AddedRequirement(
            requirement, rule.kind, rule.message, installs, rule.overrides, rule.evidence, fatal
        )


@from_pins
def _torch_bound(context: Context, name: str) -> list[AddedRequirement]:
    """Keep an extension that pins no torch away from those that it cannot load into."""
    member = context.member(context.stack.pins[name])
    build, declared = member.build, context.declared(member)
    if build is None or declared is None or member.name == "torch" or declared.exact("torch"):
        return []
    cpu, matrix = context.target.cpu, context.matrix
    if stands_alone(matrix, member.name):
        return []  # only the whole stack shows whether it is loaded: sglang's torchao is not
    verdicts = {
        torch.version: not missing and _shares_runtime(build, torch)
        for torch in builds_for(matrix, "torch", cpu).values()
        if (missing := missing_symbols(matrix, build, torch)) is not None
    }
    if all(verdicts.values()) or not any(verdicts.values()):
        return []
    requirement, evidence = parse(f"torch{range_of(verdicts)}"), (member.evidence,)
    reason = f"{member} cannot load into another torch"
    return [AddedRequirement(requirement, kinds.TORCH_ABI, reason, False, evidence=evidence)]


def _shares_runtime(extension: Build, torch: Build) -> bool:
    linked = {soname for soname in extension.needs if soname.startswith("libcudart.so.")}
    return not torch.cuda or linked <= {f"libcudart.so.{torch.cuda.partition('.')[0]}"}
