"""What could not be judged, what had to be inferred, and what is likely to fail all the same."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.archs import sass_runs, split
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import advice
from stackpin._core.stack import OWN_BUILD, Pin
from stackpin._core.text import listing
from stackpin._judge.checks.gpu_code import binary_errors
from stackpin._judge.checks.unjudged import check_unjudged
from stackpin._judge.context import Certainty, Context
from stackpin._judge.identify import Member, breaks_bound
from stackpin._judge.shared import from_pins
from stackpin._matrix.builds import find_build, measured_packages, releases
from stackpin._matrix.images import find_image
from stackpin._matrix.indexes import companions
from stackpin._matrix.variants import earlier_build, is_cuda_package, labels_instead, variant_cuda

_ABOUT_ONE_BUILD = (kinds.NO_GPU_CODE, kinds.DRIVER_CUDA_MAJOR, kinds.DRIVER_PTX_ISA)


def check_coverage(context: Context) -> Iterator[Finding]:
    relevant = [member for member in context.tracked if _matters(context, member)]
    if relevant and not context.target.gpus:
        message = "no GPU is given, so GPU code and features were not judged"
        evidence = [Evidence("inferred", "neither the options nor the input name a GPU")]
        yield context.finding(
            kinds.NO_GPU, "unknown", relevant, message, advice("Pass --gpu."), evidence
        )
    yield from _own_builds(context, [member for member in relevant if member.origin == "own"])
    for member in relevant:
        if not (gap := _gap(context, member)):
            continue
        if unlisted := _unlisted_label(context, member):
            yield unlisted
        if likely := _likely_covered(context, member):
            yield from () if unlisted else (likely,)
        else:
            message = f"{context.label(member)} was not judged from its binaries: {gap[0]}"
            evidence = [Evidence("inferred", "the matrix has no such record")]
            # A vendor's build of a package that also serves the CPU needs no GPU code to load.
            is_minor = (
                member.origin == "vendor" and member.name in context.wheels.settings.also_for_cpu
            )
            severity: Severity = "note" if is_minor else "unknown"
            yield context.finding(
                kinds.UNMEASURED, severity, [member], message, advice(gap[1]), evidence
            )
    yield from check_unjudged(context)
    yield from _implied(context)


def _own_builds(context: Context, members: list[Member]) -> Iterator[Finding]:
    image = find_image(context.matrix, context.stack.image) if context.stack.image else None
    held = (each for each in members if image and (image.own_builds or image.version_of(each.name)))
    vouched = [member for member in held if member.pin.variant == OWN_BUILD]
    if image and vouched:
        message = f"judged {listing(vouched)} by the vendor's tables for its image, not by wheels"
        yield context.finding(kinds.OWN_BUILD, "note", vouched, message, (), image.evidence[:1])
    if conda := [member for member in members if member.pin.is_conda]:
        from stackpin._judge.checks.conda import conda_coverage

        yield from conda_coverage(context, conda)
    if nightly := [member for member in members if member.pin.is_nightly]:
        message = f"nightly builds change, so {listing(nightly)} could be judged only by the CUDA"
        fix = "Check the output of `pip freeze` in that environment."
        yield context.finding(kinds.OWN_BUILD, "unknown", nightly, message, advice(fix))
    if rest := [member for member in members if member not in (*vouched, *conda, *nightly)]:
        message = f"facts from public wheels do not hold for the custom build of {listing(rest)}"
        fix = "Measure the wheel with `stackpin inspect`, or consult whoever built it."
        yield context.finding(kinds.OWN_BUILD, "unknown", rest, message, advice(fix))


def _matters(context: Context, member: Member) -> bool:
    if member.pin.compiled:  # `compilations.py` answers for it
        return False
    # A lock lists what each extra brings, also where a build installs more beside it.
    is_locked = context.stack.complete or any(each.hashes for each in member.pin.origins)
    if context.table.package(member.name).only_pins and (is_locked or not member.pin.extras):
        return False
    called = any(context.called(member, gpu) is not Certainty.NEVER for gpu in context.gpus)
    return called or not (context.stands_alone(member) or context.is_dependency(member))


def _gap(context: Context, member: Member) -> tuple[str, str] | None:
    """Why a member's GPU code is not known, and how to find out."""
    inspect = "Measure the wheel with `stackpin inspect`."
    if member.wheel:
        return None
    wheel = context.wheels.find(member.pin, context.target.cpu)
    if wheel and wheel.unread and member.origin != "vendor":
        return wheel.unread, inspect
    if member.origin == "vendor" and member.build and not member.build.sass:
        called = any(
            context.called(member, gpu) is not Certainty.NEVER for gpu in context.target.gpus
        )
        return ("no source lists the architectures of that variant", inspect) if called else None
    why = context.table.package(member.name).unmeasurable
    if why and member.origin in ("measured", "unmeasured"):
        return why, inspect
    if member.origin != "unmeasured" or _comes_with_torch(context, member):
        return None
    if context.table.package(member.name).by_rules:
        return None
    if member.version is None and member.pin.variant == OWN_BUILD:
        return "the image may hold a build of its own", "Check the output of `pip freeze` in it."
    if member.version is None:
        return "the matrix knows no release in that range", "Pin an exact version."
    if member.variant or member.name not in measured_packages(context.matrix):
        return "the matrix does not know that build", inspect
    if member.version in releases(context.matrix, member.name):
        return f"the matrix has no wheel of it for {context.target.cpu}", inspect
    return "the matrix lacks that release", "Run again with --measure."


def _unlisted_label(context: Context, member: Member) -> Finding | None:
    """An environment, a lock or a wheel's address shows that the build exists after all."""
    stated, version = context.root(member.pin), member.version
    exists = context.stack.complete or any(each.hashes or each.url for each in stated.origins)
    if exists or member.name != "torch" or not (version and stated.version):
        return None
    if stated.name not in ("torch", *companions(context.matrix, "torch")):
        return None
    listed = labels_instead(context.matrix, version, context.target.cpu, stated.version.local or "")
    if not listed:
        return None
    message = f"no source lists {context.label(member)}, so the install is likely to fail"
    fix = advice(f"Use a label that this release has: {listing(listed, None)}.")
    evidence = [Evidence("inferred", "the documented builds of that release")]
    return context.finding(kinds.NOT_ON_INDEX, "warning", [member], message, fix, evidence)


def _likely_covered(context: Context, member: Member) -> Finding | None:
    """A variant that no source describes is taken to cover what its two neighbours both do.

    They are the default build of its release, and the same variant of an earlier release.
    """
    matrix, cpu, version = context.matrix, context.target.cpu, member.version
    if member.origin != "vendor" or member.wheel or version is None or not context.target.gpus:
        return None
    default = find_build(matrix, member.name, version, cpu)
    earlier = earlier_build(matrix, member.name, version, cpu, member.variant or "")
    if not (default and earlier):
        return None
    pairs = product((default, earlier), context.target.gpus)
    if not all(sass_runs(build.sass, gpu.sm, context.tegra) for build, gpu in pairs):
        return None
    message = (
        f"no source lists the architectures of {context.label(member)}; it is taken to have code "
        f"for the target, as its default build and {earlier.version}+{member.variant} both do"
    )
    evidence = [Evidence("inferred", f"{default.filename} and {earlier.version}+{member.variant}")]
    fix = advice("Measure the wheel with `stackpin inspect`.")
    return context.finding(kinds.UNMEASURED, "note", [member], message, fix, evidence)


def _comes_with_torch(context: Context, member: Member) -> bool:
    """Whether it is an NVIDIA library that torch admits, and so is covered by torch's verdict."""
    if not context.table.package(member.name).by_cuda_major:
        return False
    torch = context.torch
    if context.calls_library(member) and not (torch and torch.cuda_major == member.cuda_major):
        return False
    return not any(
        breaks_bound(member, r) for each in context.requirers for r in each.on(member.name)
    )


@from_pins
def _implied(context: Context) -> list[Finding]:
    found = []
    by_root: dict[str, list[Member]] = {}
    for member in context.tracked:
        root = context.root(member.pin)
        if root is not member.pin:
            by_root.setdefault(root.name, []).append(member)
    for name, members in by_root.items():
        parent = context.member(context.stack.pins[name])
        message = f"inferred {listing(members, 5)} from what {parent} declares"
        if parent.pin.without_dependencies:
            message = (
                f"assumed that the environment already has {listing(members, 5)}, "
                f"as {parent} declares: --no-deps installs none of that"
            )
        fix = "List the installed versions if they differ."
        named = [parent, *members]
        evidence = [parent.evidence]
        found.append(
            context.finding(kinds.IMPLIED_PINS, "note", named, message, advice(fix), evidence)
        )
    return found


def check_neighbours(context: Context) -> Iterator[Finding]:
    """A release that the matrix lacks is likely to fail where its known neighbours do."""
    for member in context.tracked:
        if member.origin != "unmeasured" or member.version is None:
            continue
        if context.stands_alone(member) and not _matters(context, member):
            continue
        for error in _inherited(context, member, member.version):
            message = f"{context.label(member)} most likely fails, since {error.message}"
            evidence = [Evidence("inferred", each.source) for each in error.evidence]
            yield context.finding(
                kinds.LIKELY_FAILS, "warning", [member], message, error.remedies, evidence
            )


def _inherited(context: Context, member: Member, version: Version) -> Iterator[Finding]:
    """The neighbours' errors that carry over: a dropped GPU stays dropped, a new one is new."""
    known, release = releases(context.matrix, member.name), Version(version.base_version)
    if Version(version.public) in known:
        return  # it is the CPU or the variant that the matrix lacks
    if version.is_postrelease and context.table.package(member.name).post_builds:
        return
    earlier = max((each for each in known if each < release), default=None)
    later = min((each for each in known if each >= release), default=None)
    label = f"+{member.variant}" if variant_cuda(member.variant or "") else ""
    sms = [gpu.sm for gpu in context.target.gpus]
    for neighbour in filter(None, (earlier, later)):
        pin = Pin(member.name, Version(f"{neighbour}{label}"))
        core = context.core(context.member(pin))
        held = [split(arch)[0] for arch in (*core.sass, *core.ptx)] if core else []
        for error in binary_errors(context.target, pin, context.matrix):
            if error.kind is kinds.NO_GPU_CODE and held:
                holds = min(sms) < min(held) if neighbour is earlier else max(sms) > max(held)
            else:
                # A label names the CUDA, so the driver was judged directly.
                holds = (
                    error.kind is kinds.DRIVER_CUDA_MAJOR
                    and neighbour is earlier
                    and not member.cuda
                )
            if holds:
                yield error


def _may_be_condas(context: Context, torch: Member) -> bool:
    """`pip list` shows conda's torch as the wheel. Only later wheels bring packages that tell."""
    pin, build = torch.pin, torch.build
    is_listed = pin.location and not (pin.origins or pin.implied_by or torch.variant)
    is_listed = is_listed and not (context.stack.is_planned or context.stack.image)
    if not (is_listed and build and torch.origin == "measured"):
        return False
    return bool(build.sass) and not any(is_cuda_package(context.matrix, r) for r in build.requires)


def _chose_only_torch(member: Member, torch: Member) -> bool:
    """An engine whose one added index is torch's comes from the default index itself."""
    added = {url for o in member.pin.origins for url in (*o.extra_index_urls, *o.find_links)}
    is_its_own = torch.pin.implied_by == member.name and not member.pin.variant
    return bool(is_its_own and member.pin.torch_variant) and len(added) == 1


def soften_if_variant_unsure(finding: Finding, context: Context) -> Finding:
    """Make an error about a default build a warning if the input suggests another build."""
    if finding.severity == "error" and context.torch and context.torch.conda_code:
        from stackpin._judge.checks.conda import soften_if_conda_may_differ

        finding = soften_if_conda_may_differ(finding, context.torch)
    if finding.severity == "error" and finding.kind is kinds.NO_GPU_CODE:
        listed = context.torch
        if listed and listed.name == finding.packages[0] and _may_be_condas(context, listed):
            return finding.only_if("it is the wheel, and not conda's build")
    if (
        finding.severity != "error"
        or finding.kind not in _ABOUT_ONE_BUILD
        or context.stack.complete
    ):
        return finding
    member, torch = context.member(context.stack.pins[finding.packages[0]]), context.torch
    may_follow_torch = (
        torch is not None
        and torch.origin == "vendor"
        and member.is_unlabelled
        and not _chose_only_torch(member, torch)
        and context.table.package(member.name).has_variants
        and member.cuda_major not in (None, torch.cuda_major)
    )
    if not may_follow_torch:
        return finding
    message = f"{finding.message}; only if it is the default build, and not one for {torch}"
    return replace(finding, severity="warning", message=message)
