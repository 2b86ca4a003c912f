"""Make pins from requirements, merge them, and find their CUDA variant and their dependencies."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.finding import Location
from stackpin._core.stack import OWN_BUILD, Origin, Pin
from stackpin._inputs.parsed import InstallContext
from stackpin._inputs.requirements import file_name
from stackpin._matrix.builds import find_build, releases
from stackpin._matrix.dependents import runs_of
from stackpin._matrix.engines import engine_of, runtime_extras
from stackpin._matrix.indexes import companions, is_unlisted_companion, vendors
from stackpin._matrix.installable import installable
from stackpin._matrix.requires import Declared, declared
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import likely_torch_variants, torch_of, variant_builds

# This variant marks a pin whose version the input fixes without stating it, as a git checkout
# does. Unlike a range, such a pin does not stand for the newest release.
UNSTATED = "unstated"
NIGHTLY = "/nightly"  # in the address of an index

_FILE_VERSION = re.compile(r"-(\d[^-]*?)(?:(?:-[^-]+){3,4}\.whl|\.tar\.gz|\.zip)$")
_VARIANT = re.compile(
    r"[/+-](cu\d{3}|cpu|xpu|rocm[\d.]{0,8})(?:[/-](torch\d\.\d{1,2}))?(?=$|[/?#-]|\.html)"
)
_RELEASE_TAG = re.compile(r"@(?:tags/)?v?([0-9][\w.]*+)(?:#|$)")
_MAX_VERSION_CHARS = 200
_MAX_INDEXES = 20


def parse_version(text: str | None) -> Version | None:
    try:
        return Version(text) if text and len(text) <= _MAX_VERSION_CHARS else None
    except ValueError:
        return None


def parse_specifier(text: str) -> SpecifierSet | None:
    try:
        return SpecifierSet(text) if len(text) <= _MAX_VERSION_CHARS else None
    except ValueError:
        return None


def version_in_url(url: str) -> Version | None:
    found = _FILE_VERSION.search(file_name(url)[-300:])
    return parse_version(found and found[1])


def make_pin(name: str, version: str | None, location: Location | None) -> Pin:
    """Make a pin. An invalid version, such as Debian's 1.1build1, counts as unstated."""
    parsed = parse_version(version)
    return Pin(
        canonicalize_name(name), parsed, variant=None if parsed else UNSTATED, location=location
    )


def pin_of(requirement: Requirement, location: Location | None) -> Pin:
    version = version_in_url(requirement.url) if requirement.url else _exact(requirement.specifier)
    ranges = (s for s in requirement.specifier if s.operator != "===")
    return Pin(
        canonicalize_name(requirement.name),
        version,
        SpecifierSet() if version else SpecifierSet(ranges),
        frozenset(map(canonicalize_name, requirement.extras)),
        UNSTATED
        if not version and (requirement.url or "===" in str(requirement.specifier))
        else None,
        location=location,
    )


def spelled(found: Pin) -> str:
    """Write a pin as a requirement, such as `torch==2.4.0`."""
    return f"{found.name}=={found.version}" if found.version else f"{found.name}{found.specifier}"


def build_label(pin: Pin) -> str:
    """Return the pin's variant or else its local version, such as "cu126" or "cpu"."""
    return pin.variant or (pin.version and pin.version.local) or ""


def lacks_cuda(pin: Pin) -> bool:
    return build_label(pin).startswith(("cpu", "rocm", "xpu"))


def intersect_pins(first: Pin, second: Pin) -> Pin | None:
    """Return the pin that satisfies both, or None if they conflict."""
    extras, variant = first.extras | second.extras, first.variant or second.variant
    origins = (*first.origins, *second.origins)
    for exact, other in ((first, second), (second, first)):
        if exact.version and _range(other).contains(exact.version, prereleases=True):
            return replace(exact, extras=extras, variant=variant, origins=origins)
    if first.version or second.version:
        return None
    specifier = first.specifier & second.specifier
    return replace(first, specifier=specifier, extras=extras, variant=variant, origins=origins)


def can_agree(first: Pin, second: Pin) -> bool:
    both = intersect_pins(first, second)
    return both is not None and bool(both.version or not both.specifier.is_unsatisfiable())


def merge_by_name(pins: Iterable[Pin]) -> tuple[dict[str, Pin], list[tuple[Pin, Pin]]]:
    """Merge pins into one for each name. Also return each name's first conflict.

    Of two pins that conflict, the earlier one is kept.
    """
    found: dict[str, Pin] = {}
    conflicts: dict[str, tuple[Pin, Pin]] = {}
    ranges: dict[str, list[Pin]] = {}
    for each in pins:
        earlier = found.setdefault(each.name, each)
        if earlier is each:
            continue
        if not (earlier.version or each.version):
            ranges.setdefault(each.name, []).append(each)  # joined at once, to stay linear
        elif both := intersect_pins(earlier, each):
            found[each.name] = both
        else:
            conflicts.setdefault(each.name, (earlier, each))
    for name, loose in ranges.items():
        joined = replace(
            loose[0],
            specifier=SpecifierSet({s for each in loose for s in each.specifier}),
            extras=frozenset(extra for each in loose for extra in each.extras),
            origins=tuple(origin for each in loose for origin in each.origins),
        )
        if both := intersect_pins(found[name], joined):
            found[name] = both
        else:
            conflicts.setdefault(name, (found[name], joined))
    return found, list(conflicts.values())


def is_pytorch_build(name: str, matrix: Matrix) -> bool:
    """Whether PyTorch builds this package once for each CUDA variant."""
    return name == "torch" or name in companions(matrix, "torch")


def from_index(pin: Pin, url: str | None, matrix: Matrix) -> Pin:
    """Give the pin the CUDA variant in an index's address, if that index serves the package."""
    if not url or pin.variant or (pin.version and pin.version.local):
        return pin
    address = url.lower().rpartition("@")[2]
    found = _VARIANT.search(re.sub(r"^[^/]*+(?://[^/]*+)?", "", address))  # not in the host
    if not found:
        return pin
    variant, torch = found.groups()
    vendor = next(
        (v for v in vendors(matrix) if (v.per_torch if torch else v.word in address)), None
    )
    if not (pin.name.startswith(vendor.prefixes) if vendor else is_pytorch_build(pin.name, matrix)):
        return pin
    if torch and pin.version:  # only the local version can say which torch it is for
        pin = replace(pin, version=parse_version(f"{pin.version}+{variant}{torch}"))
    return replace(pin, variant=variant)


def from_own_index(pin: Pin, index: str, matrix: Matrix) -> Pin:
    """A package that is bound to an index which is no mirror, nor its vendor's, is built there."""
    vendor = next((each for each in vendors(matrix) if pin.name.startswith(each.prefixes)), None)
    is_other = vendor and vendor.word not in index.lower() and "simple" not in index
    if build_label(pin) or not (is_other or _has_own_build(index, pin.name)):
        return pin
    return _as_own_build(pin)


def from_indexes(pin: Pin, main: str | None, others: Iterable[str], context: InstallContext) -> Pin:
    """Among several indexes, prefer a vendor's build, as pip does for its higher local version."""
    for url in islice(others, _MAX_INDEXES):
        served = from_index(pin, url, context.matrix)
        if served is not pin and _may_exist(served, context):
            return served
    served = from_index(pin, main, context.matrix)
    if served is pin and main and not pin.variant:
        beside_torch = _VARIANT.search(main) and is_unlisted_companion(context.matrix, pin.name)
        found = _VARIANT.search(main)
        if beside_torch and found and (pin.version or _is_current(found[1], context)):
            return replace(pin, variant=found[1])
        if beside_torch or _has_own_build(main, pin.name):
            return _as_own_build(pin)
    # An index of nightly builds, or for one torch, lacks the releases that a range would stand for.
    is_apart = (
        served is not pin and not pin.version and re.search(rf"{NIGHTLY}|/torch\d", main or "")
    )
    return replace(served, variant=UNSTATED) if is_apart else served


def with_torch_variant(pin: Pin, indexes: Iterable[str], matrix: Matrix) -> Pin:
    """A package that PyTorch's index lacks still takes its torch from there."""
    if is_pytorch_build(pin.name, matrix) or not releases(matrix, pin.name):
        return pin
    stable = (url for url in islice(indexes, _MAX_INDEXES) if NIGHTLY not in url)
    served = (from_index(Pin("torch", None), url, matrix).variant for url in stable)
    return replace(pin, torch_variant=next(filter(None, served), None))


def from_first_index(pin: Pin, strategy: str | None, matrix: Matrix) -> Pin:
    """uv takes a package from the first index that has it, where pip compares them all."""
    if strategy == "unsafe-best-match":
        return pin
    urls = tuple(url for origin in pin.origins for url in origin.extra_index_urls)
    if pin.name == "torch" and urls and strategy != "unsafe-first-match":  # even if it lacks that
        pin = from_index(pin, urls[0], matrix)
    if urls and strategy != "unsafe-first-match":
        pin = replace(pin, origins=tuple(replace(o, first_match=True) for o in pin.origins))
    is_served = is_pytorch_build(pin.name, matrix) and (pin.variant or "").startswith("cu")
    return with_origins(pin, Origin(extra_index_urls=urls, explicit=True)) if is_served else pin


def from_index_of(root: Pin, needed: Pin, context: InstallContext) -> Pin:
    """A dependency is looked for on the indexes of the package that needs it."""
    source = next((each for each in root.origins if each.index_url or each.extra_index_urls), None)
    source = source or Origin()
    pin = replace(needed, location=root.location, implied_by=root.name, assumed=True)
    pin = replace(pin, origins=(source,), command=root.command)
    pin = from_indexes(pin, source.index_url, source.extra_index_urls, context)
    return from_first_index(pin, None, context.matrix) if source.first_match else pin


def at_tag(pin: Pin, url: str | None, matrix: Matrix) -> Pin:
    """A checkout at the tag of a release is that release. An engine is then built by its user."""
    tag = _RELEASE_TAG.search(url[-300:]) if url and url.startswith("git+") else None
    version = parse_version(tag[1]) if tag else None
    runs = runs_of(matrix, pin.name) if version else ()
    if any(str(version) in run.releases for run in runs):
        return replace(pin, version=version, variant=None)
    if (
        version is None
        or not engine_of(matrix, pin.name)
        or version not in releases(matrix, pin.name)
    ):
        return pin
    is_pure_python = releases(matrix, pin.name)[version][0].cpu == "any"
    return replace(pin, version=version, variant=None if is_pure_python else OWN_BUILD)


def narrowed(old: SpecifierSet, bound: SpecifierSet) -> SpecifierSet:
    """Both ranges, without the clauses that others imply."""
    both = (old & bound).to_range()
    as_written = (each for each in (old, bound) if each and each.to_range() == both)
    return next(as_written, None) or both.to_specifier_set() or old & bound


def as_nightly(pin: Pin, matrix: Matrix) -> Pin | None:
    """A pin from an index of nightly builds, with the CUDA that the index is for."""
    index = next((o.index_url for o in pin.origins if NIGHTLY in (o.index_url or "")), None)
    if index is None or pin.version or any(origin.url for origin in pin.origins):
        return None
    served = from_index(replace(pin, variant=None), index, matrix)
    return replace(served, is_nightly=True) if served.variant else None


def declared_dependencies(of: Pin, context: InstallContext) -> Declared | None:
    """Return what a release requires, if the matrix has measured it."""
    build = of.version and find_build(context.matrix, of.name, of.version, context.target.cpu)
    return declared(context.target, build, of.extras, context.matrix) if build else None


def is_left_to_extras(name: str, of: Pin, context: InstallContext) -> bool:
    """Whether an engine comes without the extra that holds its server, and so without `name`."""
    matrix = context.matrix
    if of.extras or not engine_of(matrix, of.name):
        return False
    if not (version := at_newest(of, context).version):
        return False
    build = find_build(matrix, of.name, version, context.target.cpu)
    if not (build and runtime_extras(matrix, of.name, version)):
        return False
    return not Declared(context.target, build, of.extras).on(name)


def at_newest(pin: Pin, context: InstallContext) -> Pin:
    """Return a range at its newest measured release that the target can install, if it has one."""
    if pin.version or pin.variant == UNSTATED:
        return pin
    return replace(pin, version=next(installable_in(pin, context), None))


def installable_in(pin: Pin, context: InstallContext) -> Iterator[Version]:
    """The measured releases that an installer can take for a pin, newest first."""
    allowed = _range(pin).filter(releases(context.matrix, pin.name))
    return installable(context.matrix, pin.name, allowed, context.target)


def on_its_index(pin: Pin, context: InstallContext) -> Pin:
    """A range from one CUDA's index was settled at the last release that the index has."""
    matrix, cpu = context.matrix, context.target.cpu
    if pin.version or pin.is_conda or not (pin.variant or "").startswith("cu"):
        return pin
    for version in installable_in(pin, context):
        build = find_build(matrix, pin.name, version, cpu)
        torch = torch_of(matrix, build) if build else None
        if torch and pin.variant in likely_torch_variants(matrix, torch, cpu):
            return replace(pin, version=version)
    return pin


def is_off_index(pin: Pin, context: InstallContext) -> bool:
    """Whether a range is bound to one CUDA's index, which has none of its measured releases."""
    is_range = pin.is_bound and not (pin.version or pin.is_conda)
    if not (is_range and (pin.variant or "").startswith("cu")):
        return False
    return bool(at_newest(pin, context).version and not on_its_index(pin, context).version)


def dependencies_of(roots: Iterable[Pin], context: InstallContext) -> Iterator[Pin]:
    """Yield the dependencies of `roots`, and follow those that are pinned exactly."""
    queue = list(roots)
    seen = {(root.name, root.extras) for root in queue}
    for current in queue:
        for needed in _dependencies(current, context):
            yield needed
            if needed.version and (needed.name, needed.extras) not in seen:
                seen.add((needed.name, needed.extras))
                queue.append(needed)


def _exact(specifier: SpecifierSet) -> Version | None:
    stated = (parse_version(s.version) for s in specifier if s.operator in ("==", "==="))
    return next((v for v in stated if v and specifier.contains(v, prereleases=True)), None)


def with_origins(pin: Pin, *origins: Origin) -> Pin:
    return replace(pin, origins=(*pin.origins, *origins))


def _range(found: Pin) -> SpecifierSet:
    return SpecifierSet(f"=={found.version}") if found.version else found.specifier


def _as_own_build(pin: Pin) -> Pin:
    """Which releases such an index has is not known."""
    return replace(pin, variant=OWN_BUILD if pin.version else UNSTATED)


def _is_current(variant: str, context: InstallContext) -> bool:
    """The index of a CUDA that the newest torch is built for still gets new releases."""
    matrix, cpu = context.matrix, context.target.cpu
    newest = max((v for v in releases(matrix, "torch") if not v.is_prerelease), default=None)
    return newest is not None and variant in likely_torch_variants(matrix, newest, cpu)


def _has_own_build(index: str, name: str) -> bool:
    """An index such as `onnxruntime-cuda-12` is no mirror: it has another build of its package."""
    return bool(re.search(rf"/{re.escape(name.partition('-')[0])}[-_]cu(?:da)?[-_]?1[0-9]", index))


def _may_exist(served: Pin, context: InstallContext) -> bool:
    if not served.version or not (served.variant or "").startswith("cu"):
        return True
    builds = variant_builds(context.matrix, served.name, served.version, context.target.cpu)
    return not builds or any(build.variant.startswith(served.variant or "") for build in builds)


def _dependencies(of: Pin, context: InstallContext) -> list[Pin]:
    needs = declared_dependencies(of, context)
    return (
        [pin_of(each, None) for name in needs.names() for each in needs.on(name)] if needs else []
    )
