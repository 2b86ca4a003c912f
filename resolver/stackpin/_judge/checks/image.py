"""Does the container image run on the target, and hold the releases that the pins must match?"""

import re
from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.archs import sass_runs
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import ChangePins, PinChange, Remedy, UseImage, advice
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Gpu, Target
from stackpin._core.text import listing, printable
from stackpin._judge.checks.deployment import check_deployment
from stackpin._judge.checks.image_driver import driver_findings, unsupported_driver_findings
from stackpin._judge.context import Context
from stackpin._matrix.builds import measured_packages
from stackpin._matrix.cuda import cuda_targets, toolkit_or_oldest
from stackpin._matrix.gpus import is_tegra
from stackpin._matrix.image_families import find_system, image_families
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import (
    Image,
    family_images,
    highest_floor,
    is_later_cuda,
    parse_reference,
    same_release,
)
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import variant_cuda


def check_image(context: Context, runs: Callable[[Image], bool]) -> list[Finding]:
    """`runs` judges another image, before that is offered as a remedy."""
    target, stack, matrix, image = context.target, context.stack, context.matrix, context.image
    if not stack.image:
        return []
    packages = _affected(stack, image, matrix)
    found = [] if image and image.listed else [_unknown(stack.image, image, packages, matrix)]
    if image:
        # Beside a measured package, `check_driver` reports this.
        if image.cuda and measured_packages(matrix).isdisjoint(packages):
            found += unsupported_driver_findings(target, packages, matrix)
        found += driver_findings(target, image, packages, matrix)
        if image.family.unjudged and image.contents:
            message = f"{image.reference} also runs {image.family.unjudged}, which are not judged."
            found.append(Finding(kinds.IMAGE_CONTENTS, "unknown", packages, message))
        found += _platform_findings(target, image, packages, matrix)
        # An image for another CPU is not also reported for the GPU that it is made for.
        is_said = image.gpu_kind and target.cpu not in (image.cpus or (target.cpu,))
        for gpu in () if is_said else target.gpus:
            found += _gpu_findings(gpu, image, packages, matrix)
        found += _mismatches(stack, image, matrix, runs) if image.listed else []
    found += check_deployment(context)
    return [replace(one, location=one.location or stack.image_location) for one in found]


def _affected(stack: Stack, image: Image | None, matrix: Matrix) -> tuple[str, ...]:
    if image and image.contents:
        return tuple(image.contents)
    stated = [name for name, pin in stack.pins.items() if not pin.implied_by]
    return tuple(name for name in stated if name in measured_packages(matrix))


def _unknown(text: str, image: Image | None, packages: tuple[str, ...], matrix: Matrix) -> Finding:
    reference = parse_reference(text)
    fix = "Name a tag that `stackpin image` offers, or check the output of its `pip freeze`."
    if reference is None:
        message = f"{printable(text)[:200]!r} is not an image reference, so it was not judged."
    elif reference.repository.endswith(tuple(tag_words(matrix).monitors)):
        message = f"{reference} only watches the GPUs, so it is not judged."
        return Finding(kinds.IMAGE_UNKNOWN, "note", packages, message)
    elif reference.digest and not reference.tag:
        message = f"{reference} has no tag, and a digest does not say what an image holds."
        fix = "Put the tag before the digest, as in NAME:TAG@sha256:..."
    elif (reference.tag or "latest").startswith(("latest", "nightly", "dev")):
        message = f"{reference} is a moving tag, so what it holds is not known."
    elif image is None and tag_words(matrix).publisher_of(reference.repository):
        message = f"No source describes {reference}, so it was not judged."
    elif image is None:
        message = f"The matrix knows no image of {reference.repository}, so it was not judged."
    elif image.contents:
        held = listing(f"{name} {version}" for name, version in image.contents.items())
        message = f"{reference} is not in the matrix, and was judged by its tag: {held}"
        if image.states_its_cuda:
            message += f" for CUDA {image.cuda_minor or variant_cuda(image.variant or '')}"
            message += ", which is inferred." if image.is_cuda_doubted else "."
            return Finding(kinds.IMAGE_UNKNOWN, "note", packages, message, (), image.evidence)
        message += ". The tag does not state its CUDA, and so the driver that it needs."
        unknown = Finding(kinds.IMAGE_UNKNOWN, "unknown", packages, message, advice(fix))
        return replace(unknown, former_id=kinds.IMAGE_DRIVER.id)
    elif image.family.monthly and image.cuda and packages and not image.holds_packages:
        message = f"{reference} is not in the matrix, and was judged by its month."
        return Finding(kinds.IMAGE_UNKNOWN, "note", packages, message, (), image.evidence)
    elif is_later_cuda(matrix, image):
        message = f"{reference} is later than the matrix's tags, and was judged by its name."
        return Finding(kinds.IMAGE_UNKNOWN, "note", packages, message, (), image.evidence)
    else:
        read = "Only what its name says was judged." if image.cuda else "It was not judged."
        message = f"No source lists {reference}. {read}"
    return Finding(kinds.IMAGE_UNKNOWN, "unknown", packages, message, advice(fix))


def _platform_findings(
    target: Target, image: Image, packages: tuple[str, ...], matrix: Matrix
) -> list[Finding]:
    found = []
    if image.cpus and target.cpu not in image.cpus:
        message = f"{image.reference} is built for {' and '.join(image.cpus)}, not {target.cpu}."
        fix = f"Use an image that `stackpin image --cpu {target.cpu}` offers."
        found.append(
            Finding(kinds.IMAGE_CPU, "error", packages, message, advice(fix), image.evidence)
        )
    if image.cpus is None and image.contents and target.cpu != "x86_64":
        message = f"No source says whether {image.reference} is built for {target.cpu}."
        fix = f"See `docker manifest inspect {image.reference}`."
        found.append(Finding(kinds.IMAGE_CPU, "unknown", packages, message, advice(fix)))
    system = find_system(matrix, image.os)
    if system and system.glibc is None and packages:
        message = f"{image.reference} has musl, and the wheels of {packages[0]} need glibc."
        fix = "Use a Debian or Ubuntu image."
        evidence = (*image.evidence, Evidence("copied", image_families(matrix).systems_source))
        found.append(Finding(kinds.IMAGE_MUSL, "error", packages, message, advice(fix), evidence))
    if image.retired:
        message = f"{image.reference} gets no more updates, and its publisher may delete it."
        found.append(Finding(kinds.IMAGE_RETIRED, "note", packages, message, (), image.evidence))
    return found


def _gpu_findings(
    gpu: Gpu, image: Image, packages: tuple[str, ...], matrix: Matrix
) -> list[Finding]:
    name = gpu.label
    fix = "Use an image that `stackpin image` offers for this GPU."
    if image.gpu_kind and gpu.kind not in (image.gpu_kind, "unknown"):
        message = f"{image.reference} is made for a {image.gpu_kind.title()}, not for {name}."
        return [Finding(kinds.IMAGE_GPU, "error", packages, message, advice(fix), image.evidence)]
    floor, sources = _floor(image, matrix)
    if not floor <= gpu.sm <= (image.max_sm or gpu.sm):
        limit = f"sm_{floor} and newer" if gpu.sm < floor else f"sm_{image.max_sm} and older"
        message = f"{image.reference} is supported on {limit}; the target has {name}."
        return [Finding(kinds.IMAGE_GPU, "error", packages, message, advice(fix), sources)]
    toolkit = toolkit_or_oldest(matrix, image.cuda) if image.cuda else None
    # Wheels bring their own CUDA, so beside them only a toolkit that compiles matters.
    compiled = image.own_builds or (not image.contents and (not packages or "devel" in image.tag))
    targets = cuda_targets(matrix, toolkit.cuda) if toolkit else ()
    if toolkit and compiled and targets and not sass_runs(targets, gpu.sm, tegra=()):
        message = f"CUDA {image.cuda} in {image.reference} cannot compile for {name}."
        evidence = (*image.evidence[:1], toolkit.targets_evidence)
        if image.own_builds or not packages:
            return [Finding(kinds.IMAGE_GPU, "error", packages, message, advice(fix), evidence)]
        message += " Whatever is built with its nvcc fails; wheels are not affected."
        return [Finding(kinds.IMAGE_GPU, "warning", packages, message, advice(fix), evidence)]
    if is_tegra(matrix, gpu) and image.cuda:
        message = f"No source says whether {image.reference} runs on the JetPack of {name}."
        return [Finding(kinds.IMAGE_GPU, "unknown", packages, message)]
    if image.family.monthly and image.min_sm is None and gpu.sm < highest_floor(matrix):
        message = f"No source says whether {image.reference} still supports {name}."
        return [Finding(kinds.IMAGE_GPU, "unknown", packages, message, advice(fix), image.evidence)]
    return []


def _floor(image: Image, matrix: Matrix) -> tuple[int, tuple[Evidence, ...]]:
    floors = [(image.min_sm or 0, image.evidence)]
    for floor in image_families(matrix).floors if image.own_builds else ():
        held = image.version_of(floor.package)
        if held and SpecifierSet(floor.versions).contains(held.base_version):
            floors.append((floor.min_sm, (Evidence("vendor", floor.source),)))
    return max(floors, key=lambda pair: pair[0])


def _mismatches(
    stack: Stack, image: Image, matrix: Matrix, runs: Callable[[Image], bool]
) -> list[Finding]:
    """A TensorRT engine loads only in the releases that built it. Report the first that differs."""
    suffix = image_families(matrix).part_suffix
    for package in image.family.exact:
        for name, pin in stack.pins.items():
            stated = not pin.implied_by and (pin.version or pin.specifier)
            if not stated or not re.fullmatch(re.escape(package) + suffix, name):
                continue
            if package in image.contents and not _holds(image, package, pin, matrix):
                remedies = _mismatch_remedies(image, package, pin, matrix, runs)
                return [_mismatch(image, package, pin, remedies)]
            if package not in image.contents and _should_hold(image, package, matrix):
                message = f"No source says which {package} {image.reference} holds."
                return [Finding(kinds.IMAGE_CONTENTS, "unknown", (pin.name,), message)]
    return []


def _holds(image: Image, package: str, pin: Pin, matrix: Matrix) -> bool:
    held = image.version_of(package)
    if held is None:
        return False
    if pin.version is None:
        return pin.specifier.contains(held, prereleases=True)
    return same_release(matrix, package, held, pin.version)


def _same_flavour(image: Image, matrix: Matrix) -> list[Image]:
    return [one for one in family_images(matrix, image.family) if one.flavour == image.flavour]


def _should_hold(image: Image, package: str, matrix: Matrix) -> bool:
    """Whether other images of this flavour list the package, and this one lists no engine."""
    vouched = any(name in image.contents for name in image.family.exact[:1])
    return not vouched and any(package in one.contents for one in _same_flavour(image, matrix))


def _mismatch(image: Image, package: str, pin: Pin, remedies: tuple[Remedy, ...]) -> Finding:
    message = (
        f"{image.reference} holds {package} {image.contents[package]}, not {pin.name} {pin.stated}"
        ". An engine loads only in the release that built it (Failed to deserialize cuda engine)."
    )
    packages = tuple(dict.fromkeys((pin.name, package)))
    # https://github.com/triton-inference-server/server/issues/7581
    wanted, held = pin.version, Version(image.contents[package])
    severity: Severity = "error"
    if wanted and wanted.is_devrelease and Version(wanted.base_version) == held:
        severity = "warning"
        message += " Tables do not tell a development build from its release; see `pip show` in it."
    return Finding(
        kinds.IMAGE_MISMATCH, severity, packages, message, remedies, image.evidence, pin.location
    )


def _mismatch_remedies(
    image: Image, package: str, pin: Pin, matrix: Matrix, runs: Callable[[Image], bool]
) -> tuple[Remedy, ...]:
    """The image that holds the pin; or else the nearest releases that an image does hold."""

    def change(to: Image) -> tuple[PinChange]:
        return (PinChange(package, pin.stated, Version(to.contents[package])),)

    def use(other: Image, changes: tuple[PinChange, ...] = ()) -> UseImage:
        return UseImage(other.reference, f"{package} {other.contents[package]}", changes)

    rebuild = ChangePins(change(image), why="and build the engine again")
    others = _same_flavour(image, matrix)
    matching = [one for one in others if _holds(one, package, pin, matrix)]
    if usable := list(filter(runs, matching)):
        return use(max(usable, key=lambda one: one.tag)), rebuild
    near = _nearest_images(others, package, pin.version) if pin.version else []
    offers = [use(one, change(one)) for one in near if one not in matching and runs(one)]
    return tuple(offers) or (rebuild,)


def _nearest_images(images: list[Image], package: str, wanted: Version) -> list[Image]:
    """The first images of the releases on either side of `wanted`, the older first."""
    by_version: dict[Version, Image] = {}
    for image in sorted(images, key=lambda image: image.tag):
        if version := image.version_of(package):
            by_version.setdefault(version, image)
    versions = sorted(by_version)
    place = bisect_left(versions, wanted)
    return [by_version[version] for version in versions[max(place - 1, 0) : place + 1]]
