"""Does each extension load into this torch, and find the CUDA libraries that it links?"""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.markers import plain_extra
from stackpin._core.remedy import (
    Advice,
    ChangePins,
    PinChange,
    Remedy,
    advice,
)
from stackpin._core.target import NO_TOOLKIT
from stackpin._core.text import listing
from stackpin._judge.context import Certainty, Context
from stackpin._judge.identify import Member
from stackpin._matrix.builds import find_build
from stackpin._matrix.conditions import pin_within
from stackpin._matrix.packages import Runtime
from stackpin._matrix.store import Matrix
from stackpin._matrix.symbols import missing_symbols, not_exported
from stackpin._matrix.wheels import Standing, is_beside_torch

_ABI = {True: "the C++11 ABI", False: "the old C++ ABI"}


def check_extensions(context: Context) -> Iterator[Finding]:
    torch = context.torch
    if torch is None or torch.version is None:
        return
    for member in context.tracked:
        finding = member is not torch and (
            _wrong_torch_in_name(context, member, torch, torch.version)
            or _lacks_symbols(context, member, torch)
            or _other_cxx_abi(context, member, torch)
        )
        if finding and member.name in context.wheels.settings.optional:
            if context.standing(member.name) is not Standing.ENGINES:
                message = f"{finding.message}; it goes without its compiled kernels"
                yield replace(finding, severity="note", message=message)
        elif finding and finding.severity != "note" and _may_not_be_imported(context, member):
            message = f"{finding.message}; this matters only if something imports it"
            fix = f"Uninstall {member.name}, or install a build of it for this torch."
            yield replace(finding, severity="warning", message=message, remedies=advice(fix))
        elif finding:
            yield finding


def _may_not_be_imported(context: Context, member: Member) -> bool:
    if context.stands_alone(member):
        return not context.is_chosen(member)
    return context.is_left_over(member)


def _wrong_torch_in_name(
    context: Context, member: Member, torch: Member, version: Version
) -> Finding | None:
    if member.built_for_torch is None:
        return None
    wanted = Version(member.built_for_torch).release
    if wanted == version.release[:2]:
        return None
    package = context.table.package(member.name)
    lenient = package.later_torch_may_work and wanted < version.release
    severity: Severity = "warning" if lenient else "error"
    message = f"{member} is built for torch {member.built_for_torch}, not {context.label(torch)}"
    fix = f"Install the wheel of {member.name} for torch {version.major}.{version.minor}."
    evidence = [Evidence("vendor", f"the wheel name of {member}")]
    if (later := package.also_loads_in.get(member.built_for_torch)) and pin_within(
        torch.pin, later
    ):
        severity, message = "note", f"{message}; such a wheel is reported to work there too"
        evidence += package.evidence
    return context.finding(
        kinds.TORCH_ABI, severity, [member, torch], message, advice(fix), evidence
    )


def _lacks_symbols(context: Context, member: Member, torch: Member) -> Finding | None:
    if member.built_for_torch or not (member.build and member.version and torch.version):
        return None
    # Symbols are measured on the default builds. A CUDA variant has the same ones, unless its ABI
    # differs or the default build is for the CPU alone, as it long was on Arm.
    host = find_build(context.matrix, torch.name, torch.version, context.target.cpu)
    if not (host and host.cuda and torch.build) or torch.cxx11_abi != host.cxx11_abi:
        return None
    if member.wheel:
        missing = not_exported(context.matrix, member.wheel.imports, host)
    else:
        missing = context.matrix.once(
            _missing_symbols, member.name, member.version, torch.version, host.cpu
        )
    if not missing:
        return None
    count = "a symbol" if len(missing) == 1 else f"{len(missing)} symbols"
    message = (
        f"{context.label(member)} cannot load: {context.label(torch)} lacks {count} that it needs"
    )
    remedy = _own_torch(context, member, torch) or Advice(
        f"Use a {member.name} and a torch that were built for each other."
    )
    evidence = [Evidence("measured", f"{member.build.filename or member} needs {missing[0]}")]
    return context.finding(kinds.TORCH_ABI, "error", [member, torch], message, [remedy], evidence)


def _own_torch(context: Context, member: Member, torch: Member) -> Remedy | None:
    """Go to the release of torch that the member pins, if the stack has another."""
    declared = context.declared(member)
    pinned = declared.exact(torch.name) if declared else None
    if not pinned or (torch.version and torch.version.public == pinned.public):
        return None
    change = PinChange(torch.name, torch.version, pinned)
    return ChangePins((change,), why="which it was built for")


def _missing_symbols(
    matrix: Matrix, name: str, version: Version, torch: Version, cpu: str
) -> tuple[str, ...] | None:
    extension = find_build(matrix, name, version, cpu)
    host = find_build(matrix, "torch", torch, cpu)
    return missing_symbols(matrix, extension, host) if extension and host else None


def _other_cxx_abi(context: Context, member: Member, torch: Member) -> Finding | None:
    theirs, ours = member.cxx11_abi, torch.cxx11_abi
    if theirs is None or ours is None or theirs == ours:
        return None
    if member.named_abi is False and _name_may_mislead(context, member, torch):
        return None
    if member.named_abi is None and not _symbols_cannot_tell(context, member, torch):
        return None
    message = (
        f"{context.label(member)} cannot load: it is built with {_ABI[theirs]}, "
        f"and {context.label(torch)} with {_ABI[ours]}"
    )
    fix = f"Use builds of {member.name} and torch with the same C++ ABI."
    if member.named_abi is not None:
        fix = f"Install the cxx11abi{str(ours).upper()} wheel of {member.name}."
    remedy = _own_torch(context, member, torch) or Advice(fix)
    return context.finding(kinds.CXX11_ABI, "error", [member, torch], message, [remedy])


def _name_may_mislead(context: Context, member: Member, torch: Member) -> bool:
    """cxx11abiFALSE says that the build forced no ABI, so it has that of the builder's torch."""
    if member.wheel and member.build and member.build.cxx11_abi is False:
        return False
    misnamed = context.table.package(member.name).misnamed_abi
    if misnamed and pin_within(member.pin, misnamed):
        return True
    host = torch.version and find_build(context.matrix, "torch", torch.version, context.target.cpu)
    return bool(member.built_for_torch and host and host.cxx11_abi)


def _symbols_cannot_tell(context: Context, member: Member, torch: Member) -> bool:
    """Whether `member` links torch, and this torch has another ABI than the one measured."""
    if member.origin != "measured" or not member.build or not torch.version:
        return False
    host = find_build(context.matrix, torch.name, torch.version, context.target.cpu)
    return (
        host is not None
        and host.cxx11_abi != torch.cxx11_abi
        and missing_symbols(context.matrix, member.build, host) is not None
    )


def check_cuda_libraries(context: Context) -> Iterator[Finding]:
    for member in context.tracked:
        lacking = {
            soname: held
            for soname in _linked_sonames(member)
            if (held := _other_major(context, soname))
        }
        if lacking and (severity := _library_severity(context, member)):
            holders = list({held.name: held for held in lacking.values()}.values())
            message = (
                f"{context.label(member)} links {listing(lacking)}, but the stack has only "
                f"another major, from {listing(holders)}"
            )
            if severity != "error":
                message += "; it loads only if the system or another package supplies it"
            fix = f"Use builds of {listing([member.name, holders[0].name])} that match."
            yield context.finding(
                kinds.CUDA_LIBRARY, severity, [member, *holders], message, advice(fix)
            )
        elif finding := _left_to_the_machine(context, member):
            yield finding


def _left_to_the_machine(context: Context, member: Member) -> Finding | None:
    """Unlike torch, most GPU wheels do not require the CUDA libraries that they link."""
    if context.torch or context.image:
        return None  # they bring the libraries, whether the input lists those or not
    if not (context.target.gpus and is_beside_torch(context.matrix, member.name)):
        return None
    called = max(context.called(member, gpu) for gpu in context.gpus)
    if called is not Certainty.ALWAYS or not _lists_everything(context):
        return None
    absent = [soname for soname in _linked_sonames(member) if _is_absent(context, soname)]
    if not absent:
        return None
    message = f"{context.label(member)} needs {listing(absent)}, which no package in the stack has"
    fatal = context.target.toolkit == NO_TOOLKIT
    message += "" if fatal else "; it loads only if the system supplies that"
    extras = listing(f"[{extra}]" for extra in _extras_with_libraries(member))
    fix = f"Ask for {member.name} with {extras}" if extras else "Add NVIDIA's packages for them"
    fix += ", or install them on the machine."
    severity: Severity = "error" if fatal else "warning"
    return context.finding(kinds.CUDA_LIBRARY, severity, [member], message, advice(fix))


def machine_libraries(context: Context) -> Iterator[tuple[str, Member]]:
    """The CUDA libraries that a package may load on the GPU, and that no package holds."""
    for member in context.tracked if context.target.gpus else ():
        sonames = _linked_sonames(member)
        if not (sonames and is_beside_torch(context.matrix, member.name)):
            continue
        for soname in sonames:
            library, _, version = soname.partition(".so.")
            runtime = context.table.runtimes.get(library)
            if runtime is None or _is_bundled(context, soname):
                continue
            held = {major for _, major in _holders(context, runtime)}
            if version.partition(".")[0] not in held and any(
                context.called(member, gpu) for gpu in context.gpus
            ):
                yield soname, member


def _is_bundled(context: Context, soname: str) -> bool:
    return any(member.build and soname in member.build.provides for member in context.tracked)


def _lists_everything(context: Context) -> bool:
    """With hashes, an installer insists on every dependency, however short the list is."""
    stated = (pin for pin in context.stack.pins.values() if not pin.implied_by)
    return context.stack.complete or all(any(o.hashes for o in pin.origins) for pin in stated)


def _is_absent(context: Context, soname: str) -> bool:
    library, _, version = soname.partition(".so.")
    runtime = context.table.runtimes.get(library)
    if runtime is None or any(_holders(context, runtime)):
        return False
    return not _supplied(context, runtime, soname, version.partition(".")[0])


def _extras_with_libraries(member: Member) -> list[str]:
    lines = member.build.requires if member.build else ()
    nvidia = (line for line in lines if line.startswith(("nvidia", "cuda-toolkit")))
    return list(filter(None, map(plain_extra, nvidia)))


def _linked_sonames(member: Member) -> tuple[str, ...]:
    if member.build:
        return () if member.build.by_cuda else member.build.needs
    named = member.variant and member.cuda_major and member.origin == "unmeasured"
    return (f"libcudart.so.{member.cuda_major}",) if named else ()


def _other_major(context: Context, soname: str) -> Member | None:
    """The member that holds a library in another major, if nothing holds this one."""
    library, _, version = soname.partition(".so.")
    major = version.partition(".")[0]
    runtime = context.table.runtimes.get(library)
    if runtime is None or not major:
        return None
    held = list(_holders(context, runtime))
    if any(theirs == major for _, theirs in held) or _supplied(context, runtime, soname, major):
        return None
    return next((member for member, _ in held), None)


def _holders(context: Context, runtime: Runtime) -> Iterator[tuple[Member, str]]:
    """Who brings this library, and in which major. A CUDA torch always brings its own."""
    torch, image = context.torch, context.image
    if runtime.follows_cuda and torch and torch.cuda_major:
        yield torch, torch.cuda_major
    elif runtime.follows_cuda and torch and torch.origin == "own" and image and image.cuda:
        yield torch, image.cuda.partition(".")[0]
    for name in runtime.packages:
        for member in context.find(name):
            if member.version:
                yield member, str(member.version.major)


def _supplied(context: Context, runtime: Runtime, soname: str, major: str) -> bool:
    """Whether a wheel bundles the library, the image has it, or a partial input requires it."""
    if _is_bundled(context, soname):
        return True
    installed = (context.image and context.image.cuda, context.target.toolkit)
    if runtime.follows_cuda and any((cuda or "").partition(".")[0] == major for cuda in installed):
        return True
    image, word = context.image, soname.removeprefix("lib").partition(".")[0]
    words = image.tag.split("-") if image and not image.contents else ()  # as in -cudnn8-
    if word + major in words or (image and word in words and not image.lacks_library(soname)):
        return True
    unlisted = [name for name in runtime.packages if name not in context.stack.pins]
    return not _lists_libraries(context) and any(
        d.on(name) for d in context.requirers for name in unlisted
    )


def _library_severity(context: Context, member: Member) -> Severity | None:
    called = max(context.called(member, gpu) for gpu in context.gpus)
    if called is Certainty.ALWAYS and _lists_libraries(context):
        return "error"
    if called is Certainty.NEVER and context.stands_alone(member):
        return context.severity(member, None)
    return None if called is Certainty.NEVER and context.is_dependency(member) else "warning"


def _lists_libraries(context: Context) -> bool:
    """Whether a library that the input does not list is absent. A filtered dump lists them all."""
    names = (name for runtime in context.table.runtimes.values() for name in runtime.packages)
    stated = [
        name for name in names if (pin := context.stack.pins.get(name)) and not pin.implied_by
    ]
    return context.stack.complete or len(stated) >= len(context.table.runtimes)
