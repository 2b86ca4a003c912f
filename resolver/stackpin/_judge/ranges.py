"""Find the releases that an installer would pick today for the ranges in a stack."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core.markers import marker_environment, marker_holds
from stackpin._core.requirements import name_of, parse
from stackpin._core.stack import OWN_BUILD, Origin, Pin, Stack
from stackpin._core.target import Target
from stackpin._judge.checks.bounds import as_published, is_condas_library, is_overridden
from stackpin._judge.context import Context
from stackpin._judge.identify import Member, breaks_bound
from stackpin._judge.infer import engine_rank, with_implied_pins
from stackpin._matrix.bounds import verdicts
from stackpin._matrix.builds import (
    Build,
    find_build,
    measured_packages,
    releases,
)
from stackpin._matrix.engines import engine_of, is_offered
from stackpin._matrix.image_tags import tag_words
from stackpin._matrix.images import describe_image
from stackpin._matrix.indexes import companions
from stackpin._matrix.installable import installable, is_too_new
from stackpin._matrix.libraries import libraries, library_releases, own_bounds
from stackpin._matrix.packages import current_releases, package_table
from stackpin._matrix.requires import Declared, required_name
from stackpin._matrix.store import Matrix
from stackpin._matrix.tracked import tracked_packages
from stackpin._matrix.variants import may_have_variant, torch_of

Choices = dict[str, list[Version]]  # the releases in each range, newest first


def pick_versions(
    target: Target, stack: Stack, matrix: Matrix, forced: Mapping[str, Version] | None = None
) -> tuple[Stack, Choices]:
    """The stack with implied pins added, and each tracked range at its newest known release."""
    choices: Choices = {}
    settled = with_implied_pins(target, stack, matrix)
    listed = [name for name in measured_packages(matrix) if name in stack.pins]
    for name in sorted(listed, key=lambda name: (engine_rank(name, matrix), name)):
        pin = settled.pins[name]
        if pin.is_conda and name == "torch":
            from stackpin._judge.conda_choice import as_conda_picks

            settled = settled.with_pin(as_conda_picks(Context(target, settled, matrix), pin))
        if pin.is_conda or pin.is_nightly or pin.variant == OWN_BUILD:
            continue  # its channel, index or image has releases of its own
        if pin.version:
            if stack.image and not (pin.variant or pin.version.local):
                held = _as_in_image(Context(target, settled, matrix), pin)
                settled = settled if held is pin else settled.with_pin(held)
            continue
        given = (forced or {}).get(name)
        if known := [given] if given else _candidates(Context(target, settled, matrix), pin):
            choices[name] = known
            picked = replace(pin, version=known[0])
            picked = _as_in_image(Context(target, settled, matrix), picked)
            settled = with_implied_pins(target, settled.with_pin(picked), matrix)
    for pin in stack.pins.values():
        if newest := _newest_unmeasured(settled, settled.pins[pin.name], matrix):
            choices[pin.name] = [newest]
            settled = settled.with_pin(replace(pin, version=newest))
    return _with_ranged_needs(target, settled, matrix), choices


def _with_ranged_needs(target: Target, stack: Stack, matrix: Matrix) -> Stack:
    """Add what an engine requires by a range, as torch does triton from 2.14, at its newest."""
    context = Context(target, stack, matrix)
    if stack.complete or (stack.image and (not context.image or context.image.holds_packages)):
        return stack
    for parent in context.tracked:
        root = context.root(parent.pin)
        is_fresh = (stack.resolved_together or root.command) and not root.without_dependencies
        for needed in _open_needs(context, parent) if is_fresh else ():
            if needed.name not in stack.pins and (picked := _newest_fitting(context, needed)):
                stack = stack.with_pin(picked)
    return stack


def _newest_fitting(context: Context, pin: Pin) -> Pin | None:
    for version in _suited(context, pin, pin.specifier.filter(releases(context.matrix, pin.name))):
        if keeps_bounds(context, picked := replace(pin, version=version)):
            return picked
    return None


def _open_needs(context: Context, parent: Member) -> Iterator[Pin]:
    """Only the extras that were asked for count: without its server, an engine brings less."""
    if not (parent.build and engine_of(context.matrix, parent.name)):
        return
    declared = Declared(context.target, parent.build, parent.pin.extras)
    for name in sorted(measured_packages(context.matrix).intersection(declared.names())):
        package = context.table.package(name)
        if package.by_cuda_major or package.only_pins or engine_of(context.matrix, name):
            continue  # these follow from the choice of torch
        is_absent = not (
            context.find(name) or declared.exact(name) or name in context.stack.removed
        )
        if is_absent and (lines := declared.on(name)):
            wanted = SpecifierSet(clause for line in lines for clause in line.specifier)
            yield Pin(name, None, wanted, implied_by=parent.name, assumed=True)


def _newest_unmeasured(stack: Stack, pin: Pin, matrix: Matrix) -> Version | None:
    """Rules know the releases of a package whose wheels cannot be measured."""
    if not package_table(matrix).package(pin.name).unmeasurable:
        return None
    read = (each for root in matrix.roots for each in verdicts(matrix, pin.name, root).values())
    newest = max((version for each in read for version in each), default=None)
    if not newest or pin.version or pin.variant or pin.implied_by or newest not in pin.specifier:
        return None
    image = describe_image(matrix, stack.image)
    if (image and image.own_builds) or pin.is_conda:
        return None  # it may be there already, or come from another index
    return newest


def _candidates(context: Context, pin: Pin) -> list[Version]:
    """The known releases in range that can be installed beside the other pins, or else all."""
    matrix = context.matrix
    known = list(pin.specifier.filter(releases(matrix, pin.name)))
    current = current_releases(matrix, pin.name)
    in_range = [v for v in known if v in current and is_offered(matrix, pin.name, v)] or known
    fitting, usable = _fitting(context, pin, in_range)
    # An old Python, index or torch sends an installer back further than is ever proposed.
    torch = context.torch and context.torch.version
    is_beside_old = torch and torch < next(iter(current_releases(matrix, "torch")), torch)
    if is_beside_old or (not fitting and (context.target.python or pin.variant)):
        old = [v for v in known if v not in current]
        fitting, usable = _fitting(context, pin, [*{*in_range, *old}])
    if not fitting and _goes_back_further(context, pin, usable):
        return []
    suited = fitting or _suited(context, pin, usable) or usable
    served = fitting or [v for v in suited if _is_served(context, pin, v)]
    return sorted(served or suited, reverse=True)


def _goes_back_further(context: Context, pin: Pin, usable: list[Version]) -> bool:
    """Whether an old Python or glibc sends an installer to before the measured releases."""
    cpu, matrix = context.target.cpu, context.matrix
    builds = [build for v in usable if (build := find_build(matrix, pin.name, v, cpu))]
    if not (builds and all(is_too_new(build, context.target) for build in builds)):
        return False
    package = tracked_packages(matrix).get(pin.name)
    since = package.since.get(cpu) if package else None
    first = Version(since) if since else min(releases(matrix, pin.name))
    floors = (each.version for each in pin.specifier if each.operator in (">=", ">", "~=", "=="))
    return max((Version(each.removesuffix(".*")) for each in floors), default=Version("0")) < first


def _suited(context: Context, pin: Pin, versions: Iterable[Version]) -> list[Version]:
    return list(installable(context.matrix, pin.name, versions, context.target))


def _stepped_back(context: Context, torch: Pin, versions: list[Version]) -> list[Version]:
    """pip keeps the newest torchvision of a command, and goes back to the torch that it pins."""
    if is_overridden(context.member(torch), context.stack.overrides):
        return versions
    for name in companions(context.matrix, "torch"):
        pin = context.stack.pins.get(name)
        if not pin or pin.version or pin.is_conda or not _in_one_command(context.stack, torch, pin):
            continue
        for version in _suited(context, pin, pin.specifier.filter(releases(context.matrix, name))):
            declared = context.declared(context.member(Pin(name, version)))
            if not (pinned := declared and declared.exact("torch")):
                break
            if pinned in versions:
                versions = [each for each in versions if each <= pinned]
                break
    return versions


def _fitting(
    context: Context, pin: Pin, in_range: list[Version]
) -> tuple[list[Version], list[Version]]:
    """Those that an installer takes, and all that have a wheel."""
    cpu = context.target.cpu
    builds = {version: find_build(context.matrix, pin.name, version, cpu) for version in in_range}
    usable = {version: build for version, build in builds.items() if build and not build.yanked}
    suited = _suited(context, pin, usable)
    taken = [v for v in suited if keeps_bounds(context, replace(pin, version=v))]
    if engine_of(context.matrix, pin.name):
        taken = [v for v in taken if _has_libraries(context, replace(pin, version=v))] or taken
    if pin.replaces and not taken:  # the installer has broken the earlier packages' bounds
        taken = [v for v in suited if _index_has(context, pin, v)]
    if pin.name == "torch":
        taken = _stepped_back(context, pin, taken)
    held = [
        version
        for version, build in usable.items()
        if _came_with_image(context, pin, build)
        # No index is asked for what is there already.
        and keeps_bounds(context, replace(pin, version=version, origins=()))
    ]
    return held or taken, list(usable)


def _as_in_image(context: Context, pin: Pin) -> Pin:
    """What came with an image is built for the CUDA of its torch."""
    build = pin.version and find_build(context.matrix, pin.name, pin.version, context.target.cpu)
    if not (build and context.torch and _came_with_image(context, pin, build)):
        return pin
    torch = context.torch.pin
    return replace(pin, variant=torch.variant or (torch.version and torch.version.local))


def _came_with_image(context: Context, pin: Pin, build: Build) -> bool:
    """An installer leaves alone the torchaudio that an image holds beside its torch."""
    image, torch = context.image, context.torch
    if not (image and torch and torch.version) or image.own_builds or pin.upgrades:
        return False
    is_held = pin.name in tag_words(context.matrix).with_torch
    published_with = torch_of(context.matrix, build) if is_held else None
    return image.version_of("torch") == Version(torch.version.public) == published_with


def keeps_bounds(context: Context, pin: Pin) -> bool:
    """Whether an installer takes a pin beside the others: the declared bounds hold, both ways."""
    member, pins = context.member(pin), context.stack.pins
    others = [other for other in context.tracked if other.name != pin.name]
    if any(_refuses(context, other, member) for other in others):
        return False
    member = as_published(context, member)
    declared = context.declared(member)
    torch = pin.version if pin.name == "torch" else declared and declared.exact("torch")
    loose_torch = pins.get("torch") if not (context.torch and context.torch.version) else None
    if torch and loose_torch and not _index_has(context, loose_torch, torch):
        return False
    if torch and "torch" not in pins and not _finds_its_torch(context, pin, torch):
        return False
    if pin.version and not _is_served(context, pin, pin.version):
        return False
    if declared is None:
        return True
    requirers = [member]
    if torch and pin.name != "torch" and not (context.torch and context.torch.version):
        requirers.append(context.member(Pin("torch", torch)))
    for requirer in requirers:
        needs = context.declared(requirer)
        named = (pins[name] for name in (needs.names() if needs else ()) if name in pins)
        stated = (each for each in named if _in_one_command(context.stack, pin, each))
        required = [*(others if requirer is member else ()), *map(context.member, stated)]
        if any(_refuses(context, requirer, each) for each in required if each.name != pin.name):
            return False
    return True


def _finds_its_torch(context: Context, pin: Pin, torch: Version) -> bool:
    """uv steps a range back to a release whose torch is on the index that it is told of."""
    if pin.without_dependencies or not pin.binds_torch:
        return True
    bound = Pin("torch", None, variant=pin.torch_variant, origins=(Origin(explicit=True),))
    return _index_has(context, bound, torch)


def _is_served(context: Context, pin: Pin, version: Version) -> bool:
    """torchvision is on the indexes of its torch, and follows a pinned one that is not listed."""
    if pin.name not in companions(context.matrix, "torch"):
        return True
    build = find_build(context.matrix, pin.name, version, context.target.cpu)
    published_with = torch_of(context.matrix, build) if build else None
    torch = context.stack.pins.get("torch")
    is_beside = torch and torch.is_bound and torch.variant == pin.variant
    if not published_with or (torch and is_beside and torch.version == published_with):
        return True
    return _index_has(context, pin, published_with)


def _has_libraries(context: Context, pin: Pin) -> bool:
    """Whether each library that a release needs fits the other pins, as opencv must `numpy<2`."""
    declared, matrix = context.declared(context.member(pin)), context.matrix
    stated = {
        name: member
        for name, each in context.stack.pins.items()
        if (each.version or each.specifier) and not (each.implied_by or each.is_conda)
        if name != pin.name and _in_one_command(context.stack, pin, each)
        if not is_overridden(member := context.member(each), context.stack.overrides)
    }
    if not (declared and stated) or pin.without_dependencies:
        return True
    environment = marker_environment(context.target)

    def is_refused(name: str, version: Version) -> bool:
        texts = (b.requires for b in own_bounds(matrix, name, version) if not b.tested_in)
        return any(
            marker_holds(each.marker, environment) and breaks_bound(stated[name_of(each)], each)
            for each in (parse(text) for text in texts if required_name(text) in stated)
        )

    for name in libraries(matrix).intersection(declared.names()):
        wanted = SpecifierSet(clause for line in declared.on(name) for clause in line.specifier)
        read = library_releases(matrix, name)
        # A range that reaches the first release that was read may allow earlier ones.
        allowed = [] if not read or read[0] in wanted else list(wanted.filter(reversed(read)))
        if allowed and all(is_refused(name, version) for version in allowed):
            return False
    return True


def _in_one_command(stack: Stack, pin: Pin, other: Pin) -> bool:
    """An installer does not hold a range back for what another command installs."""
    if pin.assumed and pin.implied_by and pin.implied_by == other.implied_by:
        return True
    on_one_line = pin.location is not None and pin.location == other.location
    together = pin.command == other.command and (pin.command is not None or on_one_line)
    return (other.assumed or not other.implied_by) and (stack.resolved_together or together)


def _index_has(context: Context, pin: Pin, torch: Version) -> bool:
    """A range that is bound to one CUDA's index stops at the last torch built for that CUDA."""
    if not pin.is_bound or not (pin.variant or "").startswith("cu"):
        return True
    return may_have_variant(context.matrix, torch, context.target.cpu, pin.variant)


def _refuses(context: Context, requirer: Member, required: Member) -> bool:
    declared = context.declared(requirer)
    bounds = declared.on(required.name) if declared else ()
    return (
        any(breaks_bound(required, bound) for bound in bounds)
        and not is_overridden(required, context.stack.overrides)
        and not is_condas_library(context, required)
    )
