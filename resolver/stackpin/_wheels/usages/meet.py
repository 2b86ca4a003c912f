"""Whether a release meets what another package asks of it."""

from typing import NamedTuple

from stackpin._matrix.missing_names import How
from stackpin._wheels.modules import Import
from stackpin._wheels.usages.code import Arguments, Signature
from stackpin._wheels.usages.follow import Usage
from stackpin._wheels.usages.lookup import (
    Foreign,
    Found,
    Missing,
    Release,
    Routine,
    Type,
    quoted_in,
)
from stackpin._wheels.usages.spelled_out import INSTANCE


class Unmet(NamedTuple):
    lack: Import
    how: How
    call: str | None = None  # what is wrong with the call, such as `with tokenizer=`


def meets(release: Release, usage: Usage) -> Unmet | bool:
    """True if the source shows that it does, and False in doubt."""
    if usage.only_with and not isinstance(release.find(usage.only_with), Routine):
        return False
    found = _find(release, usage.reference)
    if isinstance(usage.detail, Signature):  # to override what is not there does no harm
        return isinstance(found, Routine) and _calls_override(release, found, usage)
    if isinstance(found, Missing):
        return Unmet(found.lack, "attribute" if usage.how == "call" else usage.how)
    if found is None or isinstance(found, Foreign):
        return False
    if usage.detail is None:
        return True
    callee = release.constructor(found) if isinstance(found, Type) else found
    if not isinstance(callee, Routine):
        return True
    call = _past_decorators(release, callee, usage.detail)
    refusal = callee.function.signature.refusal(call)
    if usage.swept and not refusal:
        refusal = _refusal_further_on(release, callee, call)
    return Unmet(Import(callee.module, callee.name), "call", refusal) if refusal else True


def _find(release: Release, reference: str) -> Found:
    """An annotation is not run, so its class may be missing."""
    annotation, is_instance, members = reference.partition(f".{INSTANCE}.")
    found = release.find(annotation)
    if not is_instance:
        return found
    return release.annotated(found, members.split(".")) if isinstance(found, Type) else None


def _refusal_further_on(release: Release, callee: Routine, call: Arguments) -> str | None:
    """By the class that it makes from its other keywords."""
    signature = callee.function.signature
    if not (signature.more_keywords and call.keywords):
        return None
    if (forward := release.hints(callee.module).forwards.get(callee.name)) is None:
        return None
    steps = (step.reference for step in callee.function.steps if step.is_import)
    local = (each for each in steps if each.endswith(f":{forward.callee}"))
    made = release.find(next(local, f":{forward.callee}"), callee.module)
    inner = release.constructor(made) if isinstance(made, Type) else None
    if not isinstance(inner, Routine) or inner.function.decorators:
        return None
    taken = (*signature.positional, *signature.keyword_only, *forward.spelled)
    others = tuple(keyword for keyword in call.keywords if keyword not in taken)
    return inner.function.signature.refusal(Arguments(0, others, unpacks=True))


def _past_decorators(release: Release, callee: Routine, call: Arguments) -> Arguments:
    """What is sure to reach the function. A decorator can drop a keyword that it spells."""
    for text in callee.function.decorators:
        decorator = release.find(f":{text.partition('(')[0]}", callee.module)
        kept: tuple[str, ...] = ()
        if isinstance(decorator, Routine):
            spelled = quoted_in(text) | release.quoted(decorator.module)
            kept = tuple(k for k in call.keywords if k not in spelled and f"{k}=" not in text)
        call = Arguments(0, kept, unpacks=True)
    return call


def _calls_override(release: Release, method: Routine, usage: Usage) -> Unmet | bool:
    """Holds an override to the calls from the base's methods that the subclass leaves in place."""
    assert method.instance and isinstance(usage.detail, Signature)
    reference = f"self:{method.name.partition('.')[2]}"
    callers = release.references(method.instance).get(reference, ())
    steps = [step for caller, step in callers if caller not in usage.replaced]
    calls = [step for step in steps if step.call]
    # A method that is only handed on is taken to get all that it declares.
    declared = Arguments(len(method.function.signature.positional), (), unpacks=True)
    # Beside a call that is always made, one under a condition is for special setups.
    for step in [each for each in calls if not each.when] or calls or steps:
        if refusal := usage.detail.refusal(step.call or declared):
            return Unmet(Import(method.module, method.name), "override", refusal)
    return True
