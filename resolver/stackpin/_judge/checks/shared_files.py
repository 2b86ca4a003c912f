"""Do two packages install different files at one path? The one installed last wins."""

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import advice
from stackpin._core.stack import Pin
from stackpin._judge.context import Certainty, Context
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins
from stackpin._matrix.overlaps import Overlap, overlaps_among
from stackpin._matrix.packages import is_tracked


def check_shared_files(context: Context) -> list[Finding]:
    return list(filter(None, (_finding(context, overlaps) for overlaps in _compared(context))))


@from_pins
def _compared(context: Context) -> list[list[Overlap]]:
    return list(overlaps_among(context.matrix, context.stack.pins).values())


def _finding(context: Context, overlaps: list[Overlap]) -> Finding | None:
    first, second = (context.member(_settled(context, overlaps, side)) for side in (0, 1))
    if first.version is None or second.version is None:
        return None
    if context.table.role(first.name) == context.table.role(second.name):
        return None  # it is reported as two providers
    if first.pin.is_conda or second.pin.is_conda:
        return None
    exact = [each for each in overlaps if each.covers(first.version, second.version)]
    overlap = exact[-1] if exact else max(overlaps, key=lambda each: len(each.releases[0]))
    paths = overlap.differing(first.version, second.version)
    if not paths:
        return None
    severity, harm, fix = _harm(context, first, second, paths[0])
    evidence = Evidence("measured", f"the lists of files of {first} and {second}")
    if not exact:
        evidence = Evidence("inferred", f"neighbouring releases of {first.name} and {second.name}")
    message = (
        f"{context.label(first)} and {context.label(second)} install different files as "
        f"{paths[0]}, and the one installed last wins{harm}"
    )
    # The one that is not pinned by another package is the one to change.
    members = sorted([first, second], key=lambda member: _is_pinned(context, member))
    return context.finding(kinds.SHARED_FILE, severity, members, message, advice(fix), [evidence])


def _settled(context: Context, overlaps: list[Overlap], side: int) -> Pin:
    """Beside a GPU package, a range stands for its newest release that was compared."""
    names = overlaps[0].packages
    pin = context.stack.pins[names[side]]
    if pin.version or not any(is_tracked(name, context.matrix) for name in names):
        return pin
    compared = (Version(release) for each in overlaps for release in each.releases[side])
    return replace(pin, version=max(pin.specifier.filter(compared), default=None))


def _harm(context: Context, first: Member, second: Member, path: str) -> tuple[Severity, str, str]:
    reinstall = "Keep one of them, or install the one that must win again, with --no-deps."
    majors = sorted({first.cuda_major or "", second.cuda_major or ""})
    if len(majors) == 2 and majors[0] and not path.endswith(".py"):
        calls = [
            max(context.called(member, gpu) for gpu in context.gpus) for member in (first, second)
        ]
        # One that nothing loads may be left over in an environment that was since repaired.
        wanted = not any(map(context.is_for_another_cuda, (first, second)))
        fatal = wanted and Certainty.ALWAYS in calls and context.stack.complete
        harm = f", so code for CUDA {majors[0]} or {majors[1]} gets the other's library"
        return "error" if fatal else "warning", harm, "Use builds for one CUDA major throughout."
    if any(_is_for_gpus(context, member) for member in (first, second)):
        return "warning", ", which can leave a mixture, or the build for the CPU", reinstall
    if first.version == second.version:
        return "note", "; they are builds of one release, so either may do", reinstall
    return "warning", ", which can leave a mixture of the two", reinstall


def _is_for_gpus(context: Context, member: Member) -> bool:
    wheels, name = context.wheels, member.name
    if is_tracked(name, context.matrix) or wheels.is_toolkit(name):
        return True
    return wheels.holds_gpu_code(name) or wheels.has_gpu_word(name)


def _is_pinned(context: Context, member: Member) -> bool:
    return any(requirer.exact(member.name) for requirer in context.requirers)
