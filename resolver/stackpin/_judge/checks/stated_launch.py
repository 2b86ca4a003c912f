"""Does the release take what the launch states: flags, their values, variables and a method?

The tables are large, so they are loaded only for a launch that states such a thing.
"""

from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding
from stackpin._core.remedy import advice
from stackpin._judge.context import Context
from stackpin._judge.flags import (
    launch_value,
    stated_method,
)


def check_stated_launch(context: Context) -> list[Finding]:
    launch, serving, started = context.stack.launch, context.serving, context.started
    if started and serving and not context.find(started[0].package):
        message = f"the command starts {started[0].name}, which the stack is not seen to have"
        return [context.finding(kinds.LAUNCH_FLAG, "unknown", (), message, (), ())]
    if serving is None:
        return []
    prefix = f"{serving.engine.name.upper()}_"
    # engines.toml's own on-off switches, which locks carry, are judged without the tables.
    toggles = {t for s in serving.engine.switches for t in s.spellings if t.endswith(("=0", "=1"))}
    has_variable = any(
        name.startswith(prefix) and f"{name}={value}" not in toggles
        for name, value in launch.env.items()
    )
    own = launch.args[started[1] :] if started and started[0] is serving.engine else ()
    # A load format such as bitsandbytes is a method too, and takes the same packages.
    method = stated_method(launch, serving.engine)
    method = method or launch_value(launch, serving.engine, "load-format")
    if not (own or method or has_variable or context.target.model):
        return []
    from stackpin._judge.checks.command import command_findings

    found = command_findings(context, serving, own, method)
    forms = serving.engine.commands
    if not (own and launch.args[: -len(own)][-1:] == forms.general[-1:] != ()):
        return found
    member = context.find(serving.engine.package)[:1]
    if serving.version.release < Version(forms.general_since).release:
        message = f"{serving.engine.name} {serving.version} has no `{' '.join(forms.general)}`"
        fix = f"Use `{' '.join(serving.engine.serve)}`, or {forms.general_since} or later."
        evidence = [Evidence("measured", "the modules in its wheel")]
        return [context.finding(kinds.LAUNCH_FLAG, "error", member, message, advice(fix), evidence)]
    return (
        found if context.target.model else [f.only_if("it serves a language model") for f in found]
    )
