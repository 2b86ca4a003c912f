"""What does the stack compile as it starts, and does the machine have what that takes?"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.needs import C_COMPILER, CUDA_TOOLKIT, Need, merged
from stackpin._core.remedy import Advice, ChangePins, PinChange, Remedy, SetFlags
from stackpin._core.stack import SOME_TOOLKIT, AddedRequirement, Launch, Pin
from stackpin._core.target import NO_TOOLKIT, Driver, Gpu
from stackpin._core.text import listing
from stackpin._judge.checks.abi import machine_libraries
from stackpin._judge.checks.rules import met_rules
from stackpin._judge.context import Certainty, Context, Features
from stackpin._judge.flags import flags_for
from stackpin._judge.identify import Member
from stackpin._judge.shared import from_pins
from stackpin._matrix.compiled import Compiled, SystemLibrary, compiled_table
from stackpin._matrix.conditions import specifier
from stackpin._matrix.cuda import sass_driver, toolkits
from stackpin._matrix.image_families import find_system
from stackpin._matrix.source_builds import listed_builds
from stackpin._matrix.store import Matrix
from stackpin._matrix.wheels import Standing


class Bound(NamedTuple):
    """One limit on the toolkit's version."""

    range: str
    why: str
    evidence: tuple[Evidence, ...]
    fatal: bool = True


class Compiling(NamedTuple):
    """An entry of compiled.toml that holds for this stack."""

    entry: Compiled
    member: Member
    open: tuple[str, ...]  # what the input does not settle
    bounds: tuple[Bound, ...]
    gives_way: bool

    @property
    def reason(self) -> str:
        return self.entry.what + (f", if {' and '.join(self.open)}" if self.open else "")

    def broken_bounds(self, toolkit: str) -> list[Bound]:
        return [bound for bound in self.bounds if toolkit not in specifier(bound.range)]

    def fails_with(self, toolkit: str) -> bool:
        if toolkit == NO_TOOLKIT:
            return not self.gives_way
        return toolkit != SOME_TOOLKIT and bool(self.broken_bounds(toolkit))

    def surely_fails_with(self, toolkit: str) -> bool:
        fatal = toolkit == NO_TOOLKIT or any(bound.fatal for bound in self.broken_bounds(toolkit))
        return fatal and not self.open


def compilations(context: Context) -> list[Compiling]:
    found = (_compilation(*each, context) for each in _entries(context))
    return list(filter(None, found))


def with_toolkit(context: Context) -> list[Compiling]:
    entries = ((entry, by) for entry, by in _entries(context) if CUDA_TOOLKIT in entry.needs)
    return list(filter(None, (_compilation(*each, context) for each in entries)))


def machine_needs(context: Context) -> tuple[Need, ...]:
    """What the stack does not start without."""
    relied_on = context.toolkit not in (None, NO_TOOLKIT)
    needs = [
        Need(name, _range(each) if name == CUDA_TOOLKIT else None, each.reason)
        for each in sorted(compilations(context), key=lambda c: CUDA_TOOLKIT not in c.entry.needs)
        if relied_on or not each.gives_way
        for name in each.entry.needs
    ]
    needs += (Need(each.name, None, _why(each, by)) for each, by in _libraries(context))
    for soname, by in machine_libraries(context):
        needs.append(Need(soname, None, f"{by.name} loads it to use the GPU"))
    return merged(needs)


def _why(library: SystemLibrary, by: Member) -> str:
    if library.folder is None:
        return f"{by.name} loads it"
    return (
        f"to use the GPU, {by.name} needs site-packages/{library.folder} on LD_LIBRARY_PATH, "
        "unless torch has loaded that library first"
    )


def _libraries(context: Context) -> Iterator[tuple[SystemLibrary, Member]]:
    for library in compiled_table(context.matrix).library:
        found = [m for name in library.loaders for m in context.find(name, library.versions)]
        for member in found[:1]:
            if library.unless_idle and context.standing(member.name) is Standing.ENGINES:
                continue
            if any(context.test(library, gpu).certainty for gpu in context.gpus):
                yield library, member


def check_machine(context: Context) -> Iterator[Finding]:
    yield from _check_nvcc_parts(context)
    yield from _check_compiler(context)
    yield from _check_libraries(context)
    yield from _check_cuda_libraries(context)
    yield from _check_source_builds(context)
    toolkit, found = context.toolkit, with_toolkit(context)
    if toolkit is None:
        if needed := [each for each in found if not each.gives_way]:
            yield _finding(context, "note", needed, "")
    elif failing := [each for each in found if each.fails_with(toolkit)]:
        certain = [each for each in failing if each.surely_fails_with(toolkit)]
        # What no flag turns off is named too, so that no flag is offered as the whole cure.
        stubborn = [each for each in failing if each not in certain and not each.entry.turn_off]
        finding = _finding(context, "error" if certain else "warning", certain or failing, toolkit)
        yield _with_doubts(finding, stubborn) if certain and stubborn else finding


def _with_doubts(finding: Finding, doubts: list[Compiling]) -> Finding:
    if not any(isinstance(remedy, SetFlags) for remedy in finding.remedies):
        return finding
    text = f"Try flags, though {listing(dict.fromkeys(each.reason for each in doubts))}."
    sure = (remedy for remedy in finding.remedies if not isinstance(remedy, SetFlags))
    flags = (replace(r, text=text) for r in finding.remedies if isinstance(r, SetFlags))
    evidence = (*finding.evidence, *(e for each in doubts for e in each.entry.evidence))
    return replace(finding, remedies=(*sure, *flags), evidence=tuple(dict.fromkeys(evidence)))


def nvcc_requirements(matrix: Matrix, name: str, version: Version) -> Iterator[AddedRequirement]:
    """Keep the index's nvcc at the minor of the headers that it would compile against."""
    nvcc = compiled_table(matrix).nvcc
    for part in nvcc.parts if name == nvcc.headers else ():
        yield AddedRequirement(
            Requirement(f"{part}=={version.major}.{version.minor}.*"),
            kinds.NVCC_PARTS,
            f"nvcc compiles only with the headers of its own CUDA, and {name} holds them",
            installs=False,
            evidence=nvcc.evidence,
            fatal=False,
        )


@from_pins
def _entries(context: Context) -> list[tuple[Compiled, Member]]:
    """Those whose part about packages holds, each with the member that compiles."""
    return [
        (entry, member)
        for entry in compiled_table(context.matrix).compiled
        for member in context.find(entry.by)[:1]
        # A wheel that is named for a CUDA and a torch, or one's own build, may be compiled ahead.
        if member.origin != "own" and "torch" not in _local(member)
        if context.members_meeting(entry) is not None
        if _is_prebuilt(context, entry, member) is not True
    ]


def _is_prebuilt(context: Context, entry: Compiled, member: Member) -> bool | None:
    """None if it may be: the input names a page of wheels that the matrix does not know."""
    table = compiled_table(context.matrix).prebuilt
    own = [each for each in table if each.by == entry.by]
    if not own:
        return False
    origins = [origin for pin in context.chain(member.pin) for origin in pin.origins]
    pages = [page for origin in origins for page in origin.find_links]
    indexes = [url or "" for o in origins for url in (o.index_url, *o.extra_index_urls)]
    answer: bool | None = False
    for each in own:
        # An only index has no other builds, whichever release a range was taken for.
        alone = (o.index_url or "" for o in member.pin.origins if not o.extra_index_urls)
        if each.at and any(re.search(each.at, address) for address in alone):
            return True
        if member.version and member.version not in specifier(each.versions):
            continue
        if not each.at:
            answer = answer or bool(member.version)
        elif any(re.search(each.at, address) for address in (*pages, *indexes)):
            return True
        elif not answer and pages:
            answer = None
    return answer


def _compilation(entry: Compiled, member: Member, context: Context) -> Compiling | None:
    outcomes = {
        gpu: outcome
        for gpu in context.gpus
        if (
            outcome := context.test_target(entry, gpu, Features(context.features(gpu).on))
        ).certainty
        and not (entry.called and context.called(member, gpu) < Certainty.ALWAYS)
    }
    if not outcomes:
        return None
    bounds = (bound for gpu in outcomes for bound in _bounds(entry, context, gpu))
    unsettled = next(iter(outcomes.values())).open
    if _is_prebuilt(context, entry, member) is None:
        unsettled = (*unsettled, f"--find-links has no prebuilt {member.name}")
    return Compiling(
        entry,
        member,
        unsettled,
        tuple(dict.fromkeys(bounds)) if CUDA_TOOLKIT in entry.needs and not entry.any_nvcc else (),
        bool(entry.gives_way and context.members_meeting(entry.gives_way) is not None),
    )


def _local(member: Member) -> str:
    return (member.version and member.version.local) or ""


def _bounds(entry: Compiled, context: Context, gpu: Gpu | None) -> Iterator[Bound]:
    for floor in compiled_table(context.matrix).floor:
        if floor.by == entry.by and context.test(floor, gpu).certainty:
            yield Bound(f">={floor.toolkit}", floor.why, floor.evidence, floor.fatal)
            if floor.below:
                yield Bound(f"<{floor.below}", floor.why, floor.evidence, floor.fatal)
    yield from context.matrix.once(_machine_bounds, gpu, context.driver(gpu))


def toolkit_drivers(context: Context) -> set[Driver]:
    """The drivers from which a later toolkit runs, if there is a toolkit to hold to that."""
    known = toolkits(context.matrix) if context.toolkit else ()
    return set(filter(None, (sass_driver(context.matrix, each.cuda) for each in known)))


def _machine_bounds(matrix: Matrix, gpu: Gpu | None, driver: Driver | None) -> list[Bound]:
    """nvcc must know the GPU, and what it links must run on the driver."""
    known = [each for each in toolkits(matrix) if each.targets]
    bounds = []
    able = [each for each in known if gpu and str(gpu.sm) in each.targets.split()]
    if gpu and able:
        first, later = able[0], known[known.index(able[-1]) + 1 :]
        why = f"no other nvcc compiles for sm_{gpu.sm}"
        if first is not known[0]:
            bounds.append(Bound(f">={first.cuda}", why, _measured(first.targets_source)))
        if later:
            bounds.append(Bound(f"<{later[0].cuda}", why, _measured(later[0].targets_source)))
    for each in known:
        if driver and (needed := sass_driver(matrix, each.cuda)) and not driver.at_least(needed):
            why = f"CUDA {each.cuda} needs driver {needed}"
            bounds.append(Bound(f"<{each.cuda}", why, (Evidence("vendor", each.drivers_source),)))
            break
    return bounds


def _measured(source: str | None) -> tuple[Evidence, ...]:
    return (Evidence("measured", source),) if source else ()


def _range(compilation: Compiling) -> str | None:
    return ",".join(bound.range for bound in compilation.bounds) or None


def _finding(context: Context, severity: Severity, found: list[Compiling], toolkit: str) -> Finding:
    (need,) = merged(Need(CUDA_TOOLKIT, _range(each), each.reason) for each in found)
    wanted = "a CUDA toolkit" + (f" ({need.version})" if need.version else "")
    place = "the machine" if context.target.toolkit or not context.image else "the image"
    broken = [
        bound
        for each in found
        for bound in (each.broken_bounds(toolkit) if toolkit not in ("", NO_TOOLKIT) else ())
    ]
    message = f"{need.reason}; that takes {wanted}"
    if broken:
        whys = listing(dict.fromkeys(bound.why for bound in broken))
        message += f", as {whys}, and {place} has {toolkit}"
    elif toolkit:
        message += f", and {place} has none"
    fix = f"Install {wanted}, with CUDA_HOME pointing at it."
    if not toolkit:
        fix = "State the machine's with --toolkit, to have it judged."
    elif place == "the image":
        fix = f"Build on a devel image with {wanted}."
    members = [each.member for each in found]
    members += context.find(context.serving.engine.package) if context.serving else []
    evidence = [e for each in found for e in each.entry.evidence]
    evidence += [e for bound in broken for e in bound.evidence]
    instead = found[0].entry.instead if toolkit and len(found) == 1 else None
    remedies = (*_avoiding(context, found), *([Advice(instead)] if instead else ()), Advice(fix))
    return context.finding(kinds.CUDA_TOOLKIT, severity, members, message, remedies, evidence)


def avoiding_flags(context: Context, found: list[Compiling]) -> tuple[str, ...]:
    """The flags that turn all of these off. Empty if one of them cannot be."""
    serving, matrix = context.serving, context.matrix
    names = [name for each in found for name in each.entry.turn_off]
    if serving is None or not all(each.entry.turn_off for each in found):
        return ()
    if not all(flags_for(serving, matrix, off=[name]) for name in names):
        return ()
    return flags_for(serving, matrix, off=names)


def _avoiding(context: Context, found: list[Compiling]) -> Iterator[Remedy]:
    if (flags := avoiding_flags(context, found)) and not _break_a_rule(context, flags):
        yield SetFlags(flags)


def _break_a_rule(context: Context, flags: tuple[str, ...]) -> bool:
    """Whether these flags turn on a feature that a rule refuses here."""
    given, more = context.stack.launch, Launch.of(flags)
    launch = replace(given, args=(*given.args, *more.args), env={**given.env, **more.env})
    after = Context(context.target, replace(context.stack, launch=launch), context.matrix)
    for gpu in context.gpus:
        features = after.features(gpu)
        new = features.on - context.features(gpu).on
        if any(
            context.test(rule, gpu, features).certainty is Certainty.ALWAYS
            for rule in met_rules(context)
            if rule.severity == "error" and not new.isdisjoint(rule.features)
        ):
            return True
    return False


def _check_source_builds(context: Context) -> Iterator[Finding]:
    """A warning, as a variable may make the build fetch a wheel instead."""
    start = context.stack.image_location
    if context.toolkit != NO_TOOLKIT or start is None:
        return
    for pin in context.stack.pins.values():
        # What an earlier stage installs was built in that stage's image.
        is_here = pin.location and pin.location.file == start.file
        if not (is_here and pin.location and pin.location.line > start.line and pin.version):
            continue
        if pin.version.local or _may_come_from_elsewhere(pin):
            continue
        for listed in listed_builds(context.matrix, pin.name, pin.version)[:1]:
            member = context.member(pin)
            message = f"{member} is compiled as it is installed, and the image has no CUDA toolkit"
            fix = [Advice("Install it in a devel image, or name a prebuilt wheel by its URL.")]
            evidence = [Evidence("inferred", listed.source)]
            yield context.finding(kinds.CUDA_TOOLKIT, "warning", [member], message, fix, evidence)


def _may_come_from_elsewhere(pin: Pin) -> bool:
    return any(o.url or o.find_links or o.extra_index_urls or o.conda for o in pin.origins)


def _check_compiler(context: Context) -> Iterator[Finding]:
    """A warning, as a step that was not understood may still install one."""
    image = context.image
    if not (context.stack.adds_no_compiler and image and image.lacks_compiler):
        return
    for each in compilations(context):
        if C_COMPILER in each.entry.needs:
            message = f"{each.reason}; that takes a C compiler, and {context.stack.image} has none"
            fix = [Advice("Install build-essential and Python's headers in the last stage.")]
            evidence = each.entry.evidence
            yield context.finding(
                kinds.C_COMPILER, "warning", [each.member], message, fix, evidence
            )
            return


def _check_libraries(context: Context) -> Iterator[Finding]:
    """A warning, as another system package may still bring the library along."""
    steps = context.stack.system_steps
    if steps is None or context.image is None:
        return
    base = f"{context.image.family.repository}:{context.image.tag}"
    if not any(fnmatchcase(base, glob) for glob in compiled_table(context.matrix).bare_images):
        return
    system = find_system(context.matrix, context.image.os)
    rpm = bool(system and system.rpm)
    lacking: dict[str, dict[str, SystemLibrary]] = {}
    for library, member in _libraries(context):
        if library.with_compiler and not context.image.lacks_compiler:
            continue
        if _may_be_replaced(context, library, member):
            continue
        if library.install and not (library.may_come_with(steps) or (rpm and library.debian_only)):
            lacking.setdefault(member.name, {})[library.name] = library
    for name, libraries in lacking.items():
        member, names = context.member(context.stack.pins[name]), listing(libraries)
        message = (
            f"{context.label(member)} loads the system's {names}, which "
            f"{context.stack.image} lacks and no step names"
        )
        debian = listing(each.install or "" for each in libraries.values())
        wanted = f"this system's package for {names}" if rpm else debian
        fix = [Advice(f"Install {wanted} in the last stage.")]
        evidence = [e for each in libraries.values() for e in each.evidence]
        yield context.finding(kinds.SYSTEM_LIBRARY, "warning", [member], message, fix, evidence)


def _check_cuda_libraries(context: Context) -> Iterator[Finding]:
    """A warning, as a package that is not judged may still require torch or those libraries."""
    image, stack = context.image, context.stack
    if image is None or stack.system_steps is None or stack.toolkit or context.torch:
        return
    # One of NVIDIA's packages may require the others.
    names = [name for runtime in context.table.runtimes.values() for name in runtime.packages]
    steps = "".join(stack.system_steps).lower()
    lacking: dict[str, list[str]] = {}
    opened = [
        (f"{library}.so.{member.cuda_major}", member)
        for member in context.tracked
        for library in context.table.package(member.name).opens
        if member.cuda and context.target.gpus
    ]
    for soname, member in (*machine_libraries(context), *opened):
        word = soname.partition(".so.")[0].removeprefix("lib")
        if not image.lacks_library(soname) or "cuda" in steps or word in steps:
            continue
        # Another index may hold the same release, built for the image's CUDA.
        elsewhere = _may_come_from_elsewhere(member.pin) or any(
            member.name.partition("-")[0] in (o.index_url or "") for o in member.pin.origins
        )
        if elsewhere and not image.lacks_library(soname.partition(".so.")[0]):
            continue
        if any(_is_asked(context, name) for name in (*names, "torch", "cuda-toolkit")):
            return
        # On a CUDA image, a package that also runs on the CPU is meant for the GPU.
        is_meant = image.cuda or (soname, member) in opened
        if is_meant or any(context.called(member, g) is Certainty.ALWAYS for g in context.gpus):
            lacking.setdefault(member.name, []).append(soname)
    for name, sonames in lacking.items():
        member = context.member(stack.pins[name])
        message = (
            f"to use the GPU, {context.label(member)} needs {listing(sonames)}, which "
            f"{stack.image} lacks and no step is seen to install"
        )
        fix = "Build on an nvidia/cuda runtime image that has them, or add NVIDIA's packages."
        yield context.finding(kinds.CUDA_LIBRARY, "warning", [member], message, [Advice(fix)])


def _is_asked(context: Context, name: str) -> bool:
    return name in context.stack.pins or any(each.on(name) for each in context.requirers)


def _may_be_replaced(context: Context, library: SystemLibrary, member: Member) -> bool:
    """Whether a later command installs a build that writes over the member's files."""
    others = (other for name in library.replaced_by for other in context.find(name))
    return any(context.command(other.pin) > context.command(member.pin) for other in others)


def _check_nvcc_parts(context: Context) -> Iterator[Finding]:
    nvcc, pins = compiled_table(context.matrix).nvcc, context.stack.pins
    headers = pins.get(nvcc.headers)
    if not (headers and headers.version and nvcc.parts[0] in pins):
        return
    minor = specifier(f"=={headers.version.major}.{headers.version.minor}.*")
    apart = [pin for name in nvcc.parts if (pin := pins.get(name)) and pin.version]
    apart = [pin for pin in apart if pin.version and pin.version not in minor]
    if not apart:
        return
    # It does harm only where the machine has no nvcc, and something then takes this one.
    taken = any(each.entry.nvcc_from_lock for each in compilations(context))
    severity: Severity = "note"
    if taken and context.toolkit in (None, NO_TOOLKIT) and apart[0].name == nvcc.parts[0]:
        severity = "error" if context.toolkit else "warning"
    members = [*map(context.member, apart), context.member(headers)]
    message = (
        f"{members[0]} is of another CUDA release than the headers in {members[-1]}, so the "
        "lock's own nvcc cannot compile with them"
    )
    remedy = ChangePins(tuple(PinChange(pin.name, pin.version, minor) for pin in apart))
    yield context.finding(kinds.NVCC_PARTS, severity, members, message, [remedy], nvcc.evidence)
