"""Weaken the judge's findings that rest on something which the input leaves open."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._core.target import NO_TOOLKIT
from stackpin._inputs.parsed import ParsedInput
from stackpin._inputs.pins import is_pytorch_build
from stackpin._inputs.scripts.patches import if_patched
from stackpin._inputs.stacks import InputStack
from stackpin._matrix.engines import engine_of
from stackpin._matrix.images import describe_image, names_an_engine
from stackpin._matrix.store import Matrix


def with_doubts(
    findings: Sequence[Finding], parsed: ParsedInput, selected: InputStack, matrix: Matrix
) -> list[Finding]:
    if _may_keep_a_torch(findings, parsed, selected, matrix):
        findings = [_unless_kept(each, parsed.image, matrix) for each in findings]
    doubted = (_with_doubt(each, parsed, selected, matrix) for each in findings)
    return [if_patched(each, parsed.edits) for each in doubted]


def _may_keep_a_torch(
    findings: Sequence[Finding], parsed: ParsedInput, selected: InputStack, matrix: Matrix
) -> bool:
    """Whether a range is judged at its newest, though the image may hold a torch that meets it."""
    torch = selected.stack.pins.get("torch")
    if not parsed.image or parsed.hides_image or parsed.venvs or (torch and torch.upgrades):
        return False
    image = describe_image(matrix, parsed.image)
    is_open = image is None or (image.holds_packages and "torch" not in image.contents)
    is_picked = any(f.kind is kinds.LOOSE_RANGE and "torch" in f.packages for f in findings)
    return is_open and is_picked and "torch" not in parsed.removed


def _unless_kept(finding: Finding, image: str | None, matrix: Matrix) -> Finding:
    """An error holds for the whole range. An image named for torch is likely to have one."""
    if finding.severity != "warning" or "torch" not in finding.packages:
        return finding
    finding = finding.provided("the image has no torch of its own in that range")
    is_likely = re.search("(?i)(?<!no[-_])torch", image or "") or names_an_engine(image, matrix)
    return replace(finding, severity="note") if is_likely else finding


def _with_doubt(
    finding: Finding, parsed: ParsedInput, selected: InputStack, matrix: Matrix
) -> Finding:
    """An error about a torch that may be another only warns. An engine holds its own in place."""
    if parsed.may_not_run:
        return finding.only_if("its branch runs")
    if parsed.python_in_doubt and finding.kind is kinds.PYTHON:
        return finding.only_if("the build brings no other Python")
    stack, notes = selected.stack, (f for f in selected.findings if f.kind is kinds.IMPLIED_PINS)
    in_doubt = parsed.torch_in_doubt or any(note.packages[:1] == ("torch",) for note in notes)
    image = describe_image(matrix, stack.image)
    # An image with no compiler only has libraries, and packages often bring their own.
    is_bare = image and image.toolkit == NO_TOOLKIT and not image.holds_packages
    is_unread = any(each.id == kinds.UNREAD_INPUT.id for each in selected.findings)
    if finding.kind is kinds.IMAGE_GPU and is_bare and is_unread and not stack.toolkit:
        return finding.only_if("what is not judged brings no newer CUDA")
    if not in_doubt or finding.severity != "error" or finding.kind.category == "image":
        return finding
    names = (*stack.pins, *(image.contents if image else ()))
    has_engine = any(name != "torch" and engine_of(matrix, name) for name in names)
    if has_engine or not any(is_pytorch_build(name, matrix) for name in finding.packages):
        return finding
    return finding.only_if("what is not judged leaves that torch")
