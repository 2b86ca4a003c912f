"""Run the checks on a stack, and report each cause once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import SEVERITIES, Evidence, Finding, by_severity, errors
from stackpin._core.remedy import ChangePins, PinChange, advice
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Target
from stackpin._core.text import listing
from stackpin._judge.added_requirements import added_requirements, needs_override
from stackpin._judge.checks import abi, bounds, coverage, driver, engine, gpu_code, image, platform
from stackpin._judge.checks.imports import check_imports
from stackpin._judge.checks.libraries import with_libraries
from stackpin._judge.checks.machine import check_machine
from stackpin._judge.checks.own_faults import check_own_faults
from stackpin._judge.checks.rules import check_rules
from stackpin._judge.checks.shared_files import check_shared_files
from stackpin._judge.checks.stated_launch import check_stated_launch
from stackpin._judge.context import Context
from stackpin._judge.infer import with_image_pins, with_implied_pins
from stackpin._judge.launch import release_stack
from stackpin._judge.presumed import if_presumed
from stackpin._judge.ranges import Choices, keeps_bounds, pick_versions
from stackpin._judge.shared import from_pins
from stackpin._matrix.dependents import dependents
from stackpin._matrix.engines import is_offered
from stackpin._matrix.images import Image, describe_image
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.rules import rules_for
from stackpin._matrix.store import Matrix

_Check = Callable[[Context], Iterable[Finding]]


def _check_bounds(context: Context) -> Iterator[Finding]:
    added = partial(added_requirements, context.target, matrix=context.matrix)
    return bounds.check_bounds(context, added)


def _check_model(context: Context) -> list[Finding]:
    if context.target.model is None:
        return []
    from stackpin._judge.checks.model import check_model

    return check_model(context)


def _check_development_build(context: Context) -> list[Finding]:
    serving = context.serving
    if not (serving and serving.version.is_devrelease):
        return []
    from stackpin._judge.checks.between import check_between

    return check_between(context, (_check_model, check_stated_launch))


def _on_any_driver(check: _Check) -> _Check:
    """For a check that reads only the pins and the context's `situation`."""
    once = from_pins(lambda context, situation: list(check(context)))
    return lambda context: once(context, context.situation)


# Within a severity, findings keep this order: the more basic cause comes first.
_CHECKS: tuple[_Check, ...] = (
    engine.check_engines,
    _on_any_driver(gpu_code.check_gpu_code),
    driver.check_driver,
    _on_any_driver(gpu_code.check_triton),
    _on_any_driver(abi.check_extensions),
    _on_any_driver(abi.check_cuda_libraries),
    _check_model,
    check_stated_launch,
    _check_development_build,
    check_rules,
    check_machine,
    _on_any_driver(platform.check_platform),
    _check_bounds,
    bounds.check_lockstep,
    check_imports,
    check_shared_files,
    coverage.check_neighbours,
    coverage.check_coverage,
)


def stack_findings(target: Target, stack: Stack, matrix: Matrix) -> list[Finding]:
    """Everything that the matrix can say about a stack and its image, the worst first."""
    whole, base = with_image_pins(stack, matrix), Context(target, stack, matrix).image
    found = [*image_findings(target, stack, matrix), *_with_ranges(target, whole, matrix)]
    if stack.compilations:
        from stackpin._judge.checks.compilations import check_compilations

        found += check_compilations(Context(target, stack, matrix))
    if len(whole.pins) > 1:
        implied = Context(target, with_implied_pins(target, whole, matrix), matrix)
        found = with_libraries(implied, found)
    return by_severity(if_presumed(finding, whole, base) for finding in found)


def release_findings(
    target: Target, name: str, version: Version, matrix: Matrix, variant: str | None = None
) -> list[Finding]:
    """The findings on `release_stack`."""
    if not is_tracked(name, matrix) and not rules_for(matrix, name):
        return []
    return matrix.once(_release_findings, target, name, version, variant)


def image_findings(target: Target, stack: Stack, matrix: Matrix) -> list[Finding]:
    return image.check_image(Context(target, stack, matrix), partial(_image_runs, target, matrix))


def quick_image_errors(target: Target, stack: Stack, matrix: Matrix) -> list[Finding]:
    """Run the cheap checks that no flag changes, and give the findings of the first that fails."""
    context = Context(target, with_image_pins(stack, matrix), matrix)

    def results() -> Iterator[list[Finding]]:
        yield image_findings(target, stack, matrix)
        yield gpu_code.check_gpu_code(context)
        yield [f for f in driver.check_driver(context) if f.kind is kinds.DRIVER_CUDA_MAJOR]
        yield list(engine.check_guards(context))

    return next(filter(errors, results()), [])


def _image_runs(target: Target, matrix: Matrix, other: Image) -> bool:
    return not errors(stack_findings(target, Stack({}, image=other.reference), matrix))


def _release_findings(
    matrix: Matrix, target: Target, name: str, version: Version, variant: str | None
) -> list[Finding]:
    found = _run_checks(target, release_stack(target, name, version, matrix, variant), matrix)
    return [finding for finding in found if finding.kind is not kinds.IMPLIED_PINS]


def _run_checks(target: Target, stack: Stack, matrix: Matrix) -> list[Finding]:
    context = Context(target, stack, matrix)
    found = [finding for check in _CHECKS for finding in check(context)]
    found += [*check_own_faults(context, found)]
    found = [coverage.soften_if_variant_unsure(finding, context) for finding in found]
    return by_severity(finding for finding in found if not _is_redundant(finding, found))


def _is_redundant(finding: Finding, found: list[Finding]) -> bool:
    """Whether another finding reports the same cause."""
    on_same_pair = (other for other in found if set(finding.packages[:2]) <= set(other.packages))
    if finding.kind is kinds.DECLARED_BOUND:
        return any(other.kind in (kinds.TORCH_ABI, kinds.CXX11_ABI) for other in on_same_pair)
    if finding.kind is kinds.NOT_A_CUDA_BUILD and finding.severity == "warning":
        return (finding.id, ("torch",)) in (other.cause for other in errors(found))
    if finding.kind is kinds.LOCKSTEP:  # a rule about the pair knows better how badly it breaks
        return any(other.kind.category == "rule" for other in on_same_pair)
    return any(
        other.id in finding.kind.yields_to
        and SEVERITIES.index(other.severity) <= SEVERITIES.index(finding.severity)
        and set(finding.packages[:1]) <= set(other.packages)
        for other in found
    )


def _with_ranges(target: Target, stack: Stack, matrix: Matrix) -> list[Finding]:
    """Judge each range at its newest release. If another in range passes, its errors only warn."""
    settled, choices = pick_versions(target, stack, matrix)
    found = _run_checks(target, settled, matrix)
    for name, known in choices.items():
        blamed = _errors_about(name, found)
        others = [version for version in known[1:] if is_offered(matrix, name, version)]
        if not blamed:
            continue
        pin, good = stack.pins[name], _newest_passing(target, stack, matrix, name, others)
        fits = keeps_bounds(Context(target, stack, matrix), replace(pin, version=good or known[0]))
        if good:
            found = [_avoidable(f, pin, good, fits) if f in blamed else f for f in found]
        elif stack.resolved_together and not fits:
            found = [_fitting_none(f, pin) if f in blamed else f for f in found]
    for name, known in choices.items():
        pin, blamed = stack.pins[name], _errors_about(name, found)
        if blamed and _passes_as_written(target, stack, matrix, pin, known):
            condition = f"the releases that require {name}{pin.specifier} are installed"
            found = [f.only_if(condition) if f in blamed else f for f in found]
    picked = Context(target, settled, matrix)
    found = [_if_held_back(_if_assumed(finding, picked), settled) for finding in found]
    found = [finding for finding in found if not _is_second_reason(finding, found)]
    return [*found, _ranges_note(settled, choices, matrix)] if choices else found


def _passes_as_written(
    target: Target, stack: Stack, matrix: Matrix, pin: Pin, tried: list[Version]
) -> bool:
    """Older releases of the open packages that narrow a range may allow the rest of it."""
    has_open = any(name in dependents(matrix) and not p.version for name, p in stack.pins.items())
    if pin.written is None or not has_open:
        return False
    wide = stack.with_pin(replace(pin, specifier=pin.written))
    rest = [v for v in pick_versions(target, wide, matrix)[1].get(pin.name, ()) if v not in tried]
    return _newest_passing(target, wide, matrix, pin.name, rest) is not None


def _is_second_reason(finding: Finding, found: list[Finding]) -> bool:
    """That a library may be missing adds nothing to a package that cannot load anyway."""
    is_doubt = finding.kind is kinds.CUDA_LIBRARY and finding.severity == "warning"
    return is_doubt and (kinds.TORCH_ABI.id, finding.packages[:1]) in (f.cause for f in found)


def _if_assumed(finding: Finding, context: Context) -> Finding:
    """Bounds that the matrix does not know may lead an installer to another release."""
    pins = filter(None, map(context.stack.pins.get, finding.packages))
    pin = next((each for pin in pins for each in context.chain(pin) if each.assumed), None)
    if pin is None or finding.severity != "error":
        return finding
    source = f"{pin.implied_by} brings" if pin.implied_by else "the later commands leave"
    fix = f"Pin {pin.name}, or lock the input with `stackpin resolve`."
    return replace(finding.only_if(f"that is the {pin.name} that {source}"), remedies=advice(fix))


def _if_held_back(finding: Finding, stack: Stack) -> Finding:
    """Installers differ in which of two ranges they step back."""
    pins = (stack.pins.get(name) for name in finding.packages)
    pin = next((pin for pin in pins if pin and pin.held_by), None)
    if pin is None or finding.severity not in ("error", "warning"):
        return finding
    return finding.provided(
        f"the installer holds {pin.name} back for the newest {pin.held_by}, "
        f"where uv may take an older {pin.held_by}"
    )


def _errors_about(name: str, findings: list[Finding]) -> list[Finding]:
    return [finding for finding in errors(findings) if name in finding.packages]


def _newest_passing(
    target: Target, stack: Stack, matrix: Matrix, name: str, versions: list[Version]
) -> Version | None:
    """A release that needs an override is taken only if no other passes."""
    passing = None
    for version in versions:
        if passing and needs_override(target, name, version, matrix):
            continue
        settled, _ = pick_versions(target, stack, matrix, {name: version})
        if not _errors_about(name, _run_checks(target, settled, matrix)):
            if not needs_override(target, name, version, matrix):
                return version
            passing = version
    return passing


def _avoidable(finding: Finding, pin: Pin, good: Version, fits: bool) -> Finding:
    """`fits`: an installer takes the release that passes beside the other pins."""
    if not fits:
        return replace(_fitting_none(finding, pin), severity="warning")
    change = PinChange(pin.name, pin.specifier, good)
    return replace(
        finding,
        severity="warning",
        message=f"{finding.message}; that is what {pin.name}{pin.specifier} would install",
        remedies=(ChangePins((change,), why="which is in range and passes"),),
    )


def _fitting_none(finding: Finding, pin: Pin) -> Finding:
    message = f"{finding.message}; no release of {pin.name}{pin.specifier} fits the other pins"
    fix = "Loosen those pins, or have `stackpin resolve` say which of them conflict."
    return replace(finding, message=message, remedies=advice(fix))


def _ranges_note(settled: Stack, choices: Choices, matrix: Matrix) -> Finding:
    pins = [settled.pins[name] for name in choices]
    why = "the newest known that an installer would pick"
    if settled.has_unread:
        why = "the newest known in range; the requirements that were not read may lead to others"
    base = describe_image(matrix, settled.image)
    if base and base.contents.keys() - {"torch"} and not all(pin.upgrades for pin in pins):
        why += "; an installer keeps what the image has already, which is not all known"
    return Finding(
        kinds.LOOSE_RANGE,
        "note",
        tuple(choices),
        f"judged {listing(map(_pick, pins))}, {why}",
        advice("Lock exact versions with `stackpin resolve`."),
        (Evidence("inferred", "the releases in the matrix"),),
        pins[0].location,
    )


def _pick(pin: Pin) -> str:
    """A range that the input does not write is not passed off as its own."""
    if pin.implied_by:
        return f"{pin.name}{pin.specifier} as {pin.version} (for {pin.implied_by})"
    if pin.written is None or pin.written == pin.specifier:
        return f"{pin.name}{pin.specifier} as {pin.version}"
    return f"{pin.name}{pin.written} as {pin.version} (other packages require {pin.specifier})"
