"""Which of the written rules does the stack trigger?"""

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import permutations

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._core.finding import Evidence, Finding
from stackpin._core.remedy import ChangePins, PinChange, Remedy, SetFlags, advice
from stackpin._core.target import Gpu
from stackpin._core.text import listing
from stackpin._judge.checks.libraries import is_moved
from stackpin._judge.context import Certainty, Context, Outcome
from stackpin._judge.flags import flags_for
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins
from stackpin._matrix.conditions import sm_within
from stackpin._matrix.rehearsals import compilations, triton_table
from stackpin._matrix.rules import Rule, RuleHead, Shown, rules_for
from stackpin._matrix.store import Matrix

# The features that a model's config settles.
_OF_THE_MODEL = frozenset(
    ("moe", "mla", "multimodal", "awq", "gptq", "gguf", "bitsandbytes", "fp4", "fp8")
) | {"fp16", "bf16", "fp32"}


def check_rules(context: Context) -> Iterator[Finding]:
    for rule in met_rules(context):
        if finding := apply_rule(rule, context):
            evidence = (*_failed_compilations(rule, context), *finding.evidence)
            yield replace(finding, evidence=evidence)


@from_pins
def _listed_rules(context: Context) -> list[RuleHead]:
    """The rules whose first package is in the stack."""
    names = ("", *context.stack.pins)
    found = {each.id: each for name in names for each in rules_for(context.matrix, name)}
    return list(found.values())


@from_pins
def candidate_rules(context: Context) -> list[Rule]:
    """Those of them that are not about other releases of it."""
    pins, matrix = context.stack.pins, context.matrix
    of_pins = (matrix.once(_admitting, name, pin.version) for name, pin in pins.items())
    admitted = matrix.once(_admitting, "", None).union(*of_pins)
    return [each.rule for each in _listed_rules(context) if each.id in admitted]


def met_rules(context: Context) -> list[Rule]:
    """The rules that are left after the tests that no driver or feature changes."""
    return _met_in(context, context.situation)


@from_pins
def _met_in(context: Context, situation: Hashable) -> list[Rule]:
    sms = [gpu.sm for gpu in context.target.gpus]
    return [
        rule
        for rule in met_by_pins(context)
        if context.left_open(rule) is not None
        if not rule.sm or any(sm_within(sm, rule.sm) for sm in sms)
    ]


@from_pins
def met_by_pins(context: Context) -> list[Rule]:
    return [rule for rule in candidate_rules(context) if context.members_meeting(rule) is not None]


def _admitting(matrix: Matrix, name: str, version: Version | None) -> frozenset[str]:
    """The ids of a package's rules, less those about other releases of it."""
    return frozenset(each.id for each in rules_for(matrix, name) if each.admits(version))


def apply_rule(rule: Rule, context: Context) -> Finding | None:
    members = context.members_meeting(rule)
    if members is None or any(is_moved(context, *pair) for pair in permutations(members, 2)):
        return None
    is_about_launch = rule.model or rule.flags or rule.all_flags or rule.features
    if is_about_launch and next(iter(rule.packages), "") in context.passed_over:
        return None
    outcome, gpus = target_outcome(rule, context)
    if outcome.certainty is Certainty.NEVER:
        return None
    if any(_shows(each, members, context) for each in rule.ruled_out_by):
        return None
    unsettled = list(outcome.open)
    if rule.when in unsettled and any(_shows(each, members, context) for each in rule.shown_by):
        unsettled.remove(rule.when)
    if rule.model and rule.model.code and (plan := context.model_plan):
        from stackpin._judge.model_code import loading

        if parts := rule.model.code.parts(plan.model):
            if (doubts := loading(plan, parts)) is None:
                return None
            unsettled += doubts
    if rule.mixed_cuda and not context.stack.complete:
        # A pin without a label may come from an index that only the install command names.
        unsettled += (f"{m.name} is the default index's build" for m in members if m.is_unlabelled)
    about_binaries = rule.sm or rule.gpus or rule.driver or rule.glibc or rule.cuda
    if about_binaries and members and members[0].origin in ("own", "foreign"):
        unsettled.append("this build is like the public one")
    subject = listing(map(context.label, members))
    if rule.sm or rule.gpus:
        subject = " on ".join(filter(None, [subject, listing(gpu.label for gpu in gpus)]))
    message = rule.message.rstrip(".") + (f" [{subject}]" if subject else "")
    severity = rule.severity
    if rule.model and rule.model.holds(context.target.model):
        severity = rule.model.severity or severity
    if unsettled:
        message += f"; only if {' and '.join(unsettled)}"
        severity = "warning" if severity == "error" else severity
    blamed = [member for name in rule.blame for member in context.find(name)[:1]]
    always_called = (m for m in context.tracked if context.called(m, None) is Certainty.ALWAYS)
    named, remedies = blamed or members or always_called, rule_remedies(rule, context)
    finding = context.finding(rule.kind, severity, named, message, remedies, rule.evidence)
    absent = [name for name in (*rule.blame, *rule.missing) if not context.find(name)]
    return replace(
        finding,
        packages=tuple(dict.fromkeys((*finding.packages, *absent))),
        location=finding.location or (context.stack.image_location if rule.image else None),
    )


def _shows(shown: Shown, members: list[Member], context: Context) -> bool:
    label = next((member.version.local for member in members[:1] if member.version), None)
    launch = " ".join(context.stack.launch.args).replace("=", " ")
    return (
        (shown.label is None or fnmatchcase(label or "", shown.label))
        and (shown.flag is None or f" {shown.flag} " in f" {launch} ")
        and all(context.test(shown, gpu).certainty is Certainty.ALWAYS for gpu in context.gpus)
    )


def target_outcome(rule: Rule, context: Context) -> tuple[Outcome, list[Gpu]]:
    """The surest outcome of a rule's conditions on the target, and the GPUs that have it."""

    def on(gpu: Gpu | None) -> Outcome:
        if not rule.warn_otherwise:
            return context.test_target(rule, gpu)
        any_may_be_on = frozenset((*rule.features, *rule.any_feature))
        if context.target.model and context.target.model.is_described:
            any_may_be_on -= _OF_THE_MODEL
        return context.test_target(
            rule, gpu, context.features(gpu)._replace(possible=any_may_be_on)
        )

    def rank(outcome: Outcome) -> tuple[int, int]:
        return outcome.certainty, -len(outcome.open)

    if len(context.target.gpus) == 1:
        return on(context.target.gpus[0]), list(context.target.gpus)
    outcomes = {gpu: on(gpu) for gpu in context.gpus}
    best = max(outcomes.values(), key=rank)
    return best, [gpu for gpu, outcome in outcomes.items() if gpu and rank(outcome) == rank(best)]


def rule_remedies(rule: Rule, context: Context) -> tuple[Remedy, ...]:
    """The rule's own sentence goes with the first of its remedies."""
    plan = context.model_plan
    if plan and (rule.fix_without_float16 or "bf16" in rule.turn_off) and plan.overflows_float16:
        fix = rule.fix_without_float16 or "Use a GPU and a release that run bfloat16."
        return advice(f"{plan.model.model_type} models overflow in float16. {fix}")
    if plan and plan.takes_cache and "fp8-kv-cache" in rule.features:
        text = "The checkpoint itself asks for that cache."
        if flag := plan.plain_cache_flag():
            return (SetFlags((flag,), text=text),)
        return advice(f"{text} Find a release that serves it with `stackpin resolve --model`.")
    remedies: list[Remedy] = []
    changes = []
    with suppress(InputError):  # `matrix lint` and the solver report a bad `requires`
        for requirement in rule.requirements:
            name = canonicalize_name(requirement.name)
            old = next((member.pin.stated for member in context.find(name)), None)
            changes.append(PinChange.into(name, old, requirement.specifier))
    if changes:
        remedies.append(ChangePins(tuple(changes), text=rule.fix))
    if rule.turn_off and (serving := context.serving):
        matrix = context.matrix
        add = flags_for(serving, matrix, off=rule.turn_off)
        opt_in = [name for name in rule.turn_off if not flags_for(serving, matrix, off=[name])]
        if (drop := flags_for(serving, matrix, on=opt_in)) or add:
            remedies.append(SetFlags(add, drop, "" if remedies else rule.fix))
    return tuple(remedies) or advice(rule.fix)


def driver_ranges(context: Context) -> list[str]:
    """The driver ranges of the rules that the stack may trigger on some driver."""
    return [
        each.driver
        for each in _listed_rules(context)
        # A rule with `requires` acts before its other packages are chosen.
        if each.driver and (each.requires or apply_rule(replace(each.rule, driver=None), context))
    ]


def _failed_compilations(rule: Rule, context: Context) -> Iterator[Evidence]:
    """The rehearsals in which this triton failed with the rule's error, on one of these GPUs."""
    tritons = context.find("triton") if rule.sm and "triton" in rule.packages else []
    rows = (
        row
        for member in tritons
        if member.version and member.origin == "measured"
        for sm in sorted({gpu.sm for gpu in context.target.gpus})
        for row in compilations(context.matrix, member.version, sm)
    )
    for row in rows:
        if row.error and any(re.search(signature, row.error) for signature in rule.signatures):
            kernel = triton_table(context.matrix).kernels.get(row.kernel, row.kernel)
            yield Evidence("rehearsed", f"triton {row.triton} fails for sm_{row.sm} on {kernel}")
