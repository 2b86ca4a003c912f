"""Builds that only a vendor's own index has. Their facts are documented, not measured."""

import re
from fnmatch import fnmatchcase
from itertools import islice
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.errors import InputError
from stackpin._core.finding import Evidence, Grade
from stackpin._matrix.builds import CPUS, Build, find_build, measured_packages, releases
from stackpin._matrix.conditions import specifier
from stackpin._matrix.indexes import companions
from stackpin._matrix.store import Matrix, read

_TORCH_PIN = re.compile(r"torch[ (]*==(\d+(?:\.\d+)+)")
_LABEL = re.compile(r"\+cu\d+")


class Variant(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One CUDA build of a range of releases."""

    package: str
    versions: str
    variant: str  # "cu126"
    source: str
    cpu: str = "x86_64"
    default: bool = False  # it is the build on the default index
    sass: tuple[str, ...] = ()  # empty: not documented
    ptx: tuple[str, ...] = ()
    cxx11_abi: bool | None = None  # where it differs from the default build's
    index: str | None = None  # "{version}" stands for the release
    grade: Grade = "vendor"  # of the source for its architectures, or else for its existence

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.grade, self.source)


class _Retired(Struct, forbid_unknown_fields=True):
    variant: str
    versions: str  # the releases of torch that are not built for it
    source: str


class _File(Struct, forbid_unknown_fields=True):
    variants: list[Variant]
    retired: tuple[_Retired, ...] = ()
    cuda_packages: tuple[str, ...] = ()
    listed_labels: tuple[str, ...] = ()


def _files(matrix: Matrix) -> list[_File]:
    # The imported table comes first, so that the written entries add to it and correct it.
    paths = [*matrix.paths("variants.json"), *matrix.paths("variants.toml")]
    return [read(path, _File) for path in paths]


def _load(matrix: Matrix) -> dict[str, list[Variant]]:
    by_package: dict[str, list[Variant]] = {}
    for file in matrix.once(_files):
        for variant in file.variants:
            by_package.setdefault(variant.package, []).append(variant)
    return by_package


def bucket_hosts(matrix: Matrix) -> set[str | None]:
    """The hosts of vendors' indexes, which answer 403 for a project that they lack."""
    indexes = {variant.index for file in matrix.once(_files) for variant in file.variants}
    return {urlsplit(index).hostname for index in indexes if index}


def is_cuda_package(matrix: Matrix, requirement: str) -> bool:
    """Whether a name or requirement is one of NVIDIA's packages that follow a build's CUDA."""
    prefixes = tuple(prefix for file in matrix.once(_files) for prefix in file.cuda_packages)
    return requirement.lower().replace("_", "-").startswith(prefixes)


def variant_cuda(variant: str) -> str | None:
    """ "12.6" for "cu126"."""
    digits = variant.removeprefix("cu")
    if variant.startswith("cu") and len(digits) == 3 and digits.isdecimal():
        return f"{digits[:2]}.{digits[2]}"
    return None


def variants(matrix: Matrix, package: str, version: Version, cpu: str) -> dict[str, Variant]:
    """Every documented variant of a release, the default index's included."""
    return matrix.once(_of_release, package, Version(version.public), cpu)


def _of_release(matrix: Matrix, package: str, version: Version, cpu: str) -> dict[str, Variant]:
    found: dict[str, Variant] = {}
    for entry in matrix.once(_load).get(package, ()):
        if entry.cpu == cpu and not version.is_prerelease and version in specifier(entry.versions):
            earlier = found.get(entry.variant, entry)
            found[entry.variant] = replace(entry, index=entry.index or earlier.index)
    return found


def likely_torch_variants(matrix: Matrix, version: Version, cpu: str, last: int = 1) -> set[str]:
    """Those of a torch release or, until it is documented, of the `last` ones before it."""
    earlier = (each for each in reversed(releases(matrix, "torch")) if each < version)
    documented = filter(None, (variants(matrix, "torch", each, cpu) for each in earlier))
    likely = set(variants(matrix, "torch", version, cpu)) or set().union(*islice(documented, last))
    retired = (each for file in matrix.once(_files) for each in file.retired)
    return likely - {each.variant for each in retired if version in specifier(each.versions)}


def may_have_variant(matrix: Matrix, torch: Version, cpu: str, variant: str | None) -> bool:
    """Where nothing is documented, any may exist."""
    built = likely_torch_variants(matrix, torch, cpu)
    return not built or variant in built


def torch_of(matrix: Matrix, build: Build) -> Version | None:
    """The torch that a release is published with: the one that it pins, or that of its day."""
    lines = (f"{build.package}=={build.version}", *build.requires)
    if pin := next(filter(None, map(_TORCH_PIN.match, lines)), None):
        return Version(pin[1])
    if not build.released or build.package not in companions(matrix, "torch"):
        return None
    known = releases(matrix, "torch")
    return max((v for v in known if (known[v][0].released or "9") <= build.released), default=None)


def labels_instead(matrix: Matrix, torch: Version, cpu: str, label: str) -> list[str]:
    """The CUDA builds of a torch release, if they are documented and this one is not among them."""
    known = variants(matrix, "torch", torch, cpu)
    globs = (glob for file in matrix.once(_files) for glob in file.listed_labels)
    if label in known or not any(fnmatchcase(label, glob) for glob in globs):
        return []
    if label in variants(matrix, "torch", torch, "x86_64"):  # other CPUs are less well documented
        return []
    # The lists leave out some releases of a variant that was built before and after.
    having = [v for v in releases(matrix, "torch") if label in variants(matrix, "torch", v, cpu)]
    is_between = having and min(having) < torch < max(having)
    if is_between or all(each.default for each in known.values()):
        return []
    return sorted(each for each in known if each.startswith("cu"))


def is_default(matrix: Matrix, build: Build, variant: str) -> bool:
    """Whether `variant` names the very build that the default index has."""
    if build.cuda and "." in build.cuda:
        return variant_cuda(variant) == ".".join(build.cuda.split(".")[:2])
    known = variants(matrix, build.package, Version(build.version), build.cpu).get(variant)
    return bool(known and known.default)


def variant_builds(matrix: Matrix, package: str, version: Version, cpu: str) -> list[Build]:
    """The builds of a release besides the default one, newest CUDA first."""
    default = find_build(matrix, package, version, cpu)
    return [
        _as_build(matrix, variant, version, default)
        for name, variant in sorted(variants(matrix, package, version, cpu).items(), reverse=True)
        if not (is_default(matrix, default, name) if default else variant.default)
    ]


def earlier_build(
    matrix: Matrix, package: str, version: Version, cpu: str, variant: str
) -> Build | None:
    """The latest build of a variant before a release whose architectures are known."""
    earlier = (each for each in reversed(releases(matrix, package)) if each < version)
    builds = (build for each in earlier for build in _all_builds(matrix, package, each))
    known = (build for build in builds if build.sass and build.cpu == cpu)
    return next((build for build in known if _is_variant(matrix, build, variant)), None)


def variant_index(
    matrix: Matrix, package: str, version: Version, cpu: str, variant: str
) -> str | None:
    """The index that serves a variant, if a source names one."""
    known = variants(matrix, package, version, cpu).get(variant)
    return known.index.replace("{version}", version.public) if known and known.index else None


def undocumented_build(matrix: Matrix, default: Build, variant: str) -> Build:
    """What can be said of a variant that no source lists: its CUDA, and what its release needs."""
    entry = Variant(default.package, "", variant, "", default.cpu)
    return _as_build(matrix, entry, Version(default.version), default)


def _as_build(matrix: Matrix, variant: Variant, version: Version, default: Build | None) -> Build:
    cuda = variant_cuda(variant.variant)
    build = Build(
        package=variant.package,
        version=version.public,
        cpu=variant.cpu,
        variant=variant.variant,
        cuda=cuda,
        sass=variant.sass,
        ptx=variant.ptx,
        needs=(f"libcudart.so.{cuda.partition('.')[0]}",) if cuda else (),
        cxx11_abi=variant.cxx11_abi,
    )
    if default is None:
        return build
    return replace(
        build,
        released=default.released,
        pythons=default.pythons,
        requires=tuple(
            _LABEL.sub(f"+{variant.variant}", text)  # some pin the torch of their own CUDA
            for text in default.requires
            if not is_cuda_package(matrix, text)
        ),
        cxx11_abi=default.cxx11_abi if variant.cxx11_abi is None else variant.cxx11_abi,
    )


def matching_builds(matrix: Matrix, spec: str, cpu: str | None = None) -> list[Build]:
    """Oldest first. `torch==2.8.0+cu126` selects one variant."""
    public, _, variant = spec.partition("+")
    try:
        requirement = Requirement(public)
    except InvalidRequirement:
        raise InputError(f"{spec!r} is not a package name with an optional specifier") from None
    name = canonicalize_name(requirement.name)
    if name not in (known := sorted(measured_packages(matrix))):
        from difflib import get_close_matches

        near = get_close_matches(name, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(known)}"
        raise InputError(f"the matrix has no builds of {name}; {hint}")
    return [
        build
        for version in releases(matrix, name)
        if requirement.specifier.contains(version, prereleases=True)
        for build in _all_builds(matrix, name, version)
        if (cpu is None or build.cpu in (cpu, "any")) and _is_variant(matrix, build, variant)
    ]


def _all_builds(matrix: Matrix, name: str, version: Version) -> list[Build]:
    vendor = (build for cpu in CPUS for build in variant_builds(matrix, name, version, cpu))
    builds = [*releases(matrix, name)[version], *vendor]
    return sorted(builds, key=lambda build: build.cpu != CPUS[0])


def _is_variant(matrix: Matrix, build: Build, variant: str) -> bool:
    if not variant or variant == build.variant:
        return True
    return build.variant == "default" and is_default(matrix, build, variant)
