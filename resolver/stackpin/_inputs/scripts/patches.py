"""A build may patch a package's Python files, and so mend what would fail."""

import posixpath
import re
from collections.abc import Sequence

from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.finding import Finding
from stackpin._inputs.scripts.image_files import BuildFiles

_IN_PLACE = re.compile(r"\b(?:sed|perl) (?:-\S++ )*?(?:-[a-zA-Z]{0,3}i|--in-place)")
_LONG_NAME = re.compile(r"\b(?:[A-Za-z0-9]++_\w++|[A-Z][a-z]++[A-Z]\w++)")
# No edit of Python files changes these.
_OF_BINARIES = (
    kinds.NO_GPU_CODE,
    kinds.NOT_A_CUDA_BUILD,
    kinds.DRIVER_CUDA_MAJOR,
    kinds.DRIVER_PTX_ISA,
    kinds.TORCH_ABI,
    kinds.CXX11_ABI,
    kinds.CUDA_LIBRARY,
    kinds.GLIBC,
    kinds.PYTHON,
    kinds.DECLARED_BOUND,
)


def source_edits(words: Sequence[str], files: BuildFiles) -> tuple[str, ...]:
    """The command with the path that it writes to, if that may be installed Python code."""
    program, text = posixpath.basename(words[0]), " ".join(words[:100])[:2000]
    if program in ("cp", "mv", "COPY", "ADD"):
        path = files.path(words[-1])
        return (path,) if "-packages/" in path else ()
    if program != "patch" and not _IN_PLACE.search(text):
        return ()
    text += f" {files.path(words[-1])}"
    return (text,) if re.search(r"-packages\b|(?<!setup)\.py\b", text) else ()


def if_patched(finding: Finding, edits: Sequence[str]) -> Finding:
    """An edit that spells the missing name is taken to mend it. Any other only may."""
    if finding.kind in _OF_BINARIES or finding.severity not in ("error", "warning"):
        return finding
    edited = ((name, _edits_of(name, finding, edits)) for name in finding.packages[:2] if edits)
    name, own = next((each for each in edited if each[1]), ("", ""))
    if not own:
        return finding
    module = name.replace("-", "_")
    if set(_LONG_NAME.findall(own)) & set(_LONG_NAME.findall(finding.message)) - {module}:
        message = f"{finding.fault}; the build patches that in {name}"
        return replace(finding, severity="note", message=message, remedies=())
    condition = f"the build's edits to {name} do not mend that"
    if finding.severity == "error":
        return finding.only_if(condition)
    return replace(finding, message=f"{finding.message.removesuffix('.')}; if {condition}")


def _edits_of(name: str, finding: Finding, edits: Sequence[str]) -> str:
    """Those in the package's folder, or of a file that the finding names."""
    files = re.findall(r"\w+\.py\b", f"{finding.message} {finding.fix or ''}")
    marks = [rf"/{re.escape(name.replace('-', '_'))}(?![\w-])", *map(re.escape, files)]
    if finding.id == kinds.LAUNCH_FLAG.id:  # a model's file defines no flag
        edits = [each for each in edits if "/models/" not in each]
    return " ".join(each for each in edits if re.search("|".join(marks), each))
