"""Does what a build compiles itself get code for the GPU, from a toolkit that can make it?"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.archs import ptx_runs, sass_runs, split
from stackpin._core.compilation import Compilation
from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.remedy import advice
from stackpin._core.target import Gpu
from stackpin._core.text import listing
from stackpin._judge.checks import GPU, per_gpu
from stackpin._judge.context import Context
from stackpin._matrix.cuda import cuda_targets, find_toolkit, ptx_driver, sass_driver


def check_compilations(context: Context) -> Iterator[Finding]:
    for built in context.stack.compilations:
        if built.sass or built.ptx:
            yield from _toolkit_findings(context, built)
            yield from per_gpu(context.target.gpus, partial(_code_findings, context, built))
        if found := _without_list(context, built):
            yield found


def _without_list(context: Context, built: Compilation) -> Finding | None:
    name, has_gpu = built.name, bool(context.target.gpus)
    if built.refused_switch:
        message = f"the newest {name} refuses {built.refused_switch}, so the build fails"
        fix = "Use the setting that replaces it, which its error names."
        return _finding(built, kinds.OWN_BUILD, "warning", message, fix)
    if built.missing_switch:
        message = f"{name} is built from source without CUDA, so it cannot use the GPU"
        fix = f"Set {built.missing_switch} for its install."
        severity: Severity = "warning" if has_gpu else "note"
        return _finding(built, kinds.NOT_A_CUDA_BUILD, severity, message, fix).provided(built.doubt)
    if not built.is_listed or (has_gpu and (built.sass or built.ptx)):
        return None
    if built.sass or built.ptx:
        message = f"no GPU is given, so the GPU code of {name} was not judged"
        return _finding(built, kinds.NO_GPU, "unknown", message, "Pass --gpu.")
    message = f"{name} is compiled for no stated GPU, so its code may depend on the build's machine"
    return _finding(built, kinds.OWN_BUILD, "unknown", message, "Set CMAKE_CUDA_ARCHITECTURES.")


def _toolkit_findings(context: Context, built: Compilation) -> Iterator[Finding]:
    """These only warn: the build may run another nvcc, or copy the libraries that it needs."""
    if built.toolkit is None:
        return
    refused = [each for each in built.sass + built.ptx if not _compiles(context, built, each)]
    if refused and not built.filters:
        message = (
            f"the build of {built.name} is likely to fail: {built.setting} asks for sm "
            f"{listing(dict.fromkeys(refused))}, which CUDA {built.toolkit} cannot compile"
        )
        fix = "Build in an image whose CUDA has those architectures, or leave them out."
        yield _finding(built, kinds.CUDA_TOOLKIT, "warning", message, fix).provided(built.doubt)
    image, major = context.image, built.toolkit.partition(".")[0]
    own = image.cuda.partition(".")[0] if image and image.cuda else None
    is_bare = image and not (image.cuda or image.holds_packages or context.stack.toolkit)
    if built.links_system and (is_bare or own not in (None, major)):
        has = f"CUDA {own}" if own else "none"
        message = (
            f"{built.name} links the libraries of CUDA {major}, and the image has {has}; "
            "it loads only if the build supplies them"
        )
        fix = f"Run it in an image with CUDA {major}."
        yield _finding(built, kinds.CUDA_LIBRARY, "warning", message, fix)


def _code_findings(context: Context, built: Compilation, gpu: Gpu) -> Iterator[Finding]:
    sass, ptx = (
        [each for each in archs if not built.filters or _compiles(context, built, each)]
        for archs in (built.sass, built.ptx)
    )
    held = ", ".join([*sass, *(f"{each} as PTX" for each in ptx)]) or "none that CUDA compiles"
    reason = f"by {built.setting}, it is built for sm {held}"
    fix = "Add this GPU's architecture to the build's list."
    has_sass = sass_runs(sass, gpu.sm, context.tegra)
    if not (has_sass or ptx_runs(ptx, gpu.sm, context.tegra)):
        message = f"{built.name} has no code for {GPU}: {reason}"
        found = _finding(built, kinds.NO_GPU_CODE, "error", message, fix).provided(built.doubt)
        if not built.fatal:
            message = f"{found.message}; it fails if it is called"
            found = replace(found, severity="warning", message=message)
        yield found
    elif built.is_listed:
        yield from _driver_findings(context, built, gpu, has_sass)
        if has_sass or not built.filters or built.links_system:
            message = f"{built.name} has code for {GPU}: {reason}"
            yield _finding(built, kinds.OWN_BUILD, "note", message, None).provided(built.doubt)
        else:
            message = f"{built.name} may leave out the PTX that {GPU} needs: {reason}"
            yield _finding(built, kinds.OWN_BUILD, "unknown", message, fix)


def _driver_findings(
    context: Context, built: Compilation, gpu: Gpu, has_sass: bool
) -> Iterator[Finding]:
    matrix, driver = context.matrix, context.driver(gpu)
    toolkit = find_toolkit(matrix, built.toolkit) if built.toolkit else None
    if not (toolkit and driver):
        return
    from_ptx = None if has_sass or not toolkit.ptx_isa else ptx_driver(matrix, toolkit.ptx_isa)
    floor = from_ptx or sass_driver(matrix, toolkit.cuda)
    if floor and not driver.at_least(floor):
        why = "the driver must compile its PTX" if from_ptx else f"it is for CUDA {toolkit.cuda}"
        message = f"{built.name} needs driver {floor} or newer on {GPU}, not {driver}, as {why}"
        kind = kinds.DRIVER_PTX_ISA if from_ptx else kinds.DRIVER_CUDA_MAJOR
        yield _finding(built, kind, "warning", message, "Upgrade the driver, or use an older CUDA.")


def _compiles(context: Context, built: Compilation, arch: str) -> bool:
    targets = cuda_targets(context.matrix, built.toolkit) if built.toolkit else ()
    return not targets or str(split(arch)[0]) in targets


def _finding(
    built: Compilation, kind: Kind, severity: Severity, message: str, fix: str | None
) -> Finding:
    evidence = (Evidence("inferred", built.source),)
    return Finding(kind, severity, (built.name,), message, advice(fix), evidence, built.location)
