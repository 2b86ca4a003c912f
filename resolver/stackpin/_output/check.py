"""What `check` and `diagnose` report about a stack."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from stackpin._core.check_result import CheckedStack, CheckResult
from stackpin._core.finding import Finding, by_severity
from stackpin._core.stack import OWN_BUILD, Pin
from stackpin._core.target import Target
from stackpin._core.text import listing, printable, redact
from stackpin._output.findings import findings_count, findings_text, github_text, sarif_text, top_of
from stackpin._output.json import findings_json, json_text, model_json, target_json
from stackpin._output.text import counted, message_text

if TYPE_CHECKING:
    from stackpin._diagnose.report import Diagnosis


def check_report(result: CheckResult, format: str, verbose: bool = False) -> str:
    """The findings as text, json, sarif or github."""
    if format == "json":
        return json_text(_check_json(result))
    if format == "sarif":
        return sarif_text(_located_findings(result))
    if format == "github":
        return github_text(_located_findings(result))
    return _check_text(result, verbose)


def check_summary(stack: CheckedStack, verbose: bool) -> str:
    held = [counted(len(stack.packages), "package")] if stack.packages else []
    held += [redact(stack.image)] if stack.image and stack.format != "image" else []
    what = " in ".join(held) or "the image"
    what += f" serving {stack.target.model.reference}" if stack.target.model else ""
    target = _target_text(stack.target, stack.assumed_python)
    line = f"{stack.name} ({stack.format}): {what} on {target}"
    lines = [f"{line}: {findings_count(stack.findings)}"]
    is_faulted = any(each.packages and each.severity != "note" for each in stack.findings)
    if stack.packages and not (stack.covered or is_faulted):
        lines.append("  None of them is a GPU package that the matrix tracks.")
    if unread := stack.unread_requirements:
        names = listing(map(redact, unread), len(unread) if verbose else 3)
        from_conda = any(pin.is_conda and pin.name in unread for pin in stack.packages)
        hint = "" if from_conda else " `stackpin resolve` locks them."
        lines.append(f"  Not read: the requirements of {names}.{hint}")
    lines += [f"  {pin.name} {pin.version or pin.specifier}" for pin in stack.packages if verbose]
    return message_text(lines)


def diagnosis_json(result: "Diagnosis") -> str:
    pins, image = result.stack.pins.values(), result.stack.image
    return json_text(
        {
            "target": target_json(result.target),
            "image": image and redact(image, 400),
            "packages": [
                {"name": pin.name, "version": pin.version and str(pin.version)} for pin in pins
            ],
            "findings": findings_json(result.findings),
        }
    )


def diagnosis_summary(result: "Diagnosis", verbose: bool) -> str:
    """Say what was read from the log, so that the user can spot a misreading."""
    target, stack = result.target, result.stack
    pins = [f"{pin.name} {pin.version or pin.specifier}".strip() for pin in stack.pins.values()]
    read = [listing(pins, len(pins) if verbose else 4), stack.image and redact(stack.image)]
    read += [gpu.name for gpu in target.gpus]
    read += [f"driver {target.driver}"] if target.driver else []
    read += [f"Python {target.python}"] if target.python else []
    facts = "; ".join(filter(None, read)) or "no version or GPU"
    return printable(f"{findings_count(result.findings)}. Going by: {facts}")


def _check_text(result: CheckResult, verbose: bool) -> str:
    """The findings, under the name of their environment if there are several."""
    several, shown, parts = len(result.stacks) > 1, set[tuple[str | None, Finding]](), []
    for stack in (stack for stack in result.stacks if stack.findings):
        # The extras of one project share most of its lines, and so their findings.
        again = [f for f in stack.findings if (stack.file, f) in shown]
        new = [finding for finding in stack.findings if finding not in again]
        text = f"== {printable(stack.name)}\n" * several
        if again:
            text += f"As above: {listing(dict.fromkeys(f.id for f in again), None)}\n"
        parts.append(text + (findings_text(new, verbose) if new else ""))
        shown.update((stack.file, finding) for finding in new)
    return "\n".join(parts)


def _check_json(result: CheckResult) -> dict[str, object]:
    """The first target with every package and finding, and then each environment by itself."""
    packages = {
        (pin.name, pin.version): pin for stack in result.stacks for pin in _as_judged(stack)
    }
    return {
        "target": target_json(result.stacks[0].target),
        "packages": [_package_json(pin) for pin in packages.values()],
        "findings": findings_json(result.findings),
        "stacks": [
            {
                "name": stack.name,
                "format": stack.format,
                "image": stack.image and redact(stack.image, 400),
                "target": target_json(stack.target),
                "assumed_python": stack.assumed_python,
                "unread_requirements": list(map(redact, stack.unread_requirements)),
                **({"model": model_json(stack.target, stack.fit)} if stack.target.model else {}),
                "packages": [_package_json(pin) for pin in _as_judged(stack)],
                "findings": findings_json(stack.findings),
            }
            for stack in result.stacks
        ],
    }


def _located_findings(result: CheckResult) -> list[Finding]:
    """Code scanning drops a finding without a place, so such a finding gets line 1."""
    return by_severity(
        replace(finding, location=finding.location or top_of(stack.file, stack.image))
        for stack in result.stacks
        for finding in stack.findings
    )


def _as_judged(stack: CheckedStack) -> list[Pin]:
    return [
        replace(p, variant=None) if p.name in stack.default_builds else p for p in stack.packages
    ]


def _package_json(pin: Pin) -> dict[str, object]:
    variant = None if pin.variant == OWN_BUILD else pin.variant  # only a mark for the judge
    details = {"specifier": "" if pin.version else str(pin.specifier), "variant": variant}
    stated = {key: value for key, value in details.items() if value}
    return {"name": pin.name, "version": pin.version and str(pin.version), **stated}


def _target_text(target: Target, assumed_python: str | None) -> str:
    parts = [" + ".join(gpu.name for gpu in target.gpus) or "an unknown GPU"]
    parts += [counted(target.gpu_count, "card")] if target.model and target.gpu_count else []
    parts += [f"driver {target.driver}"] if target.driver else []
    if python := target.python or assumed_python:
        parts.append(f"Python {python}" + " (assumed)" * bool(assumed_python))
    return ", ".join([*parts, target.cpu, f"glibc {target.glibc}", *sorted(target.features)])
