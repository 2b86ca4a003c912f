"""An engine's image holds the transformers that was newest when the engine was released.

That is not inferred for other dependencies, which packages outside the matrix often cap.
"""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.finding import Finding
from stackpin._core.stack import Pin
from stackpin._judge.checks.rules import apply_rule, candidate_rules
from stackpin._judge.context import Context
from stackpin._judge.identify import Member
from stackpin._matrix.dated import release_days
from stackpin._matrix.serves import LIBRARY


def held_findings(context: Context, engine: Member) -> Iterator[Finding]:
    image, stack = context.image, context.stack
    is_the_images = image and engine.pin.implied_by == image.reference
    if not is_the_images or stack.complete or context.find(LIBRARY):
        return
    if (version := _newest_then(context, engine)) is None:
        return
    held = Context(context.target, stack.with_pin(Pin(LIBRARY, version)), context.matrix)
    condition = f"the image holds that {LIBRARY}, the newest when {engine} came out"
    for rule in candidate_rules(held):
        finding = apply_rule(rule, held) if {engine.name, LIBRARY} <= set(rule.packages) else None
        if finding and finding.severity != "note":
            joint = ", and if" if "; only if " in finding.message else "; only if"
            message = f"{finding.message}{joint} {condition}"
            yield replace(finding, severity="warning", message=message)


def _newest_then(context: Context, engine: Member) -> Version | None:
    own, built = context.declared(engine), engine.build and engine.build.released
    if not (own and built and own.on(LIBRARY)):
        return None
    days = release_days(context.matrix, LIBRARY, context.target.python)
    bounds = [r.specifier for requirer in context.requirers for r in requirer.on(LIBRARY)]
    if max(days.values(), default="") < built:
        return None  # the record ends before that day
    fitting = (v for v, day in days.items() if day <= built and all(v in b for b in bounds))
    return max(fitting, default=None)
