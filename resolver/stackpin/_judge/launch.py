"""Choose the flags that an engine release needs on a target."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.stack import Launch, Stack
from stackpin._core.target import Target
from stackpin._judge.checks.gpu_code import check_triton
from stackpin._judge.checks.machine import avoiding_flags, with_toolkit
from stackpin._judge.checks.rules import apply_rule, check_rules, met_by_pins, met_rules
from stackpin._judge.context import Certainty, Context, Features
from stackpin._judge.flags import flags_for, setting_of, settings
from stackpin._judge.infer import with_implied_pins
from stackpin._judge.shared import alone, from_pins
from stackpin._matrix.compiled import compiled_table
from stackpin._matrix.conditions import driver_within
from stackpin._matrix.engines import rivals, serving_engine
from stackpin._matrix.store import Matrix


def launch_for(target: Target, stack: Stack, matrix: Matrix) -> Launch:
    """The stack's own flags, then those for the user's features, the GPUs and known breaks.

    A feature that the user asked for is never turned off.
    """
    serving = serving_engine(stack, matrix)
    if serving and target.model:
        stack = _with_model(target, stack, matrix)
    if serving is None or not serving.engine.switches:
        return stack.launch
    pin = stack.pins[serving.engine.package]
    stack = _with_flags(stack, flags_for(serving, matrix, on=target.features))
    for gpu in target.gpus:
        context = Context(target, stack, matrix)
        on = context.features(gpu).on
        for need in serving.engine.needs:
            if context.test_own(need, pin, gpu, Features(on)).certainty is Certainty.ALWAYS:
                wanted = set(need.on) - rivals(target.features, matrix)
                unwanted = on.intersection(need.off) - target.features
                stack = _with_flags(stack, flags_for(serving, matrix, on=wanted, off=unwanted))
    context = Context(target, with_implied_pins(target, stack, matrix), matrix)
    container = stack.launch.small_shm, stack.launch.gpus_option
    return _avoiding_breaks(context, context.situation, container, _driver(context))


def release_stack(
    target: Target, name: str, version: Version, matrix: Matrix, variant: str | None = None
) -> Stack:
    """One release with the exact pins that it implies, and the flags that it needs."""
    return matrix.once(_release_stack, target, name, str(version), variant)


def _release_stack(
    matrix: Matrix, target: Target, name: str, version: str, variant: str | None
) -> Stack:
    stack = with_implied_pins(target, alone(name, Version(version), matrix, variant), matrix)
    return replace(stack, launch=launch_for(target, stack, matrix))


def _with_model(target: Target, stack: Stack, matrix: Matrix) -> Stack:
    """The model comes first, as it may be a positional argument."""
    context = Context(target, stack, matrix)
    if flags := _plain_cache(context):
        stack = _with_flags(stack, flags)  # the context that fits depends on it
        context = Context(target, stack, matrix)
    plan = context.model_plan
    assert plan
    if plan.falls_to_float16 and (flag := plan.dtype_spelled(plan.suitable_dtype or plan.dtype)):
        stack = _with_flags(stack, [flag])  # the other flags depend on it
        plan = Context(target, stack, matrix).model_plan or plan
    launch = _with_flags(stack, plan.flags()).launch
    words = () if plan.started else plan.model_words()
    return replace(stack, launch=Launch((*words, *launch.args), launch.env))


def _driver(context: Context) -> Hashable:
    """As much of the driver as `_avoiding_breaks` depends on."""
    if context.toolkit:
        return context.target.driver
    ranges = _driver_ranges(context)
    return tuple(driver_within(context.driver(gpu), r) for r in ranges for gpu in context.gpus)


@from_pins
def _driver_ranges(context: Context) -> list[str]:
    met = met_by_pins(context)
    of_rules = (each for rule in met for each in (rule, *rule.shown_by, *rule.ruled_out_by))
    conditions = (*of_rules, *compiled_table(context.matrix).compiled)
    return [condition.driver for condition in conditions if condition.driver]


@from_pins
def _avoiding_breaks(context: Context, *depends_on: Hashable) -> Launch:
    assert context.serving
    unwanted = _breaking_features(context) - context.target.features
    stack = _with_flags(context.stack, flags_for(context.serving, context.matrix, off=unwanted))
    return _without_toolkit(context.target, stack, context.matrix).launch


def _plain_cache(context: Context) -> list[str]:
    """The flag that drops a checkpoint's own FP8 cache, if a rule refuses that cache."""
    flag = context.model_plan and context.model_plan.plain_cache_flag()
    if not flag or "fp8-kv-cache" in context.target.features:
        return []
    found = (apply_rule(r, context) for r in met_rules(context) if "fp8-kv-cache" in r.features)
    return [flag] if any(each and each.severity == "error" for each in found) else []


def _breaking_features(context: Context) -> frozenset[str]:
    """The features that are on, or may be, and that a rule says to turn off.

    A rule that stays open only warns, since its flags would slow down every other user.
    """
    model = context.target.model
    rules = [r for r in met_rules(context) if r.turn_off and not r.unsettled(model)]
    blamed = {name for rule in rules if apply_rule(rule, context) for name in rule.turn_off}
    active = (name for gpu in context.gpus for names in context.features(gpu) for name in names)
    return frozenset(blamed.intersection(active))


def _without_toolkit(target: Target, stack: Stack, matrix: Matrix) -> Stack:
    """Turn off what the machine's toolkit cannot compile; with none stated, all that needs one.

    The flags cost speed, so they are added only if the stack then starts.
    """
    context = Context(target, stack, matrix)
    toolkit = context.toolkit
    # A toolkit that nobody stated may be there and too old, which no engine gives way to.
    unmet = [c for c in with_toolkit(context) if toolkit is None or c.fails_with(toolkit)]
    unmet = [c for c in unmet if c.entry.turn_off or not c.open]
    flags = avoiding_flags(context, unmet) if unmet else ()
    if not flags or any(target.features.intersection(c.entry.turn_off) for c in unmet):
        return stack
    changed = _with_flags(stack, flags)
    after = Context(target, replace(context.stack, launch=changed.launch), matrix)
    return changed if _breaks(after) <= _breaks(context) else stack


def _breaks(context: Context) -> set[str]:
    found = [*check_rules(context), *check_triton(context)]
    if context.target.model:
        from stackpin._judge.checks.model import check_model

        found += check_model(context)
    return {finding.id for finding in found if finding.severity in ("error", "warning")}


def _with_flags(stack: Stack, spellings: Iterable[str]) -> Stack:
    """Add the flags, but leave a setting that is already there as it is."""
    launch = stack.launch
    for text in spellings:
        if setting_of(text)[0] not in settings(launch):
            more = Launch.of([text])
            launch = Launch((*launch.args, *more.args), {**launch.env, **more.env})
    return replace(stack, launch=launch)
