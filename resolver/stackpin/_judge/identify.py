"""Work out which build of its release a pin stands for."""

import re
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core.finding import Evidence
from stackpin._core.stack import OWN_BUILD, Pin
from stackpin._matrix.builds import Build, Library, find_build
from stackpin._matrix.conditions import version_within
from stackpin._matrix.packages import is_tracked, package_table
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import (
    is_default,
    likely_torch_variants,
    torch_of,
    undocumented_build,
    variant_builds,
    variant_cuda,
    variants,
)
from stackpin._matrix.wheels import Wheel, stands_alone, wheel_table

# measured: the default index's wheel. vendor: a documented variant. unmeasured: a public build
# with no record. own: built by someone else. foreign: built for the CPU or another maker's GPU.
Origin = Literal["measured", "vendor", "unmeasured", "own", "foreign"]

_WHEEL_TAG = re.compile(
    r"(?P<variant>cu\d{2,3})?\.?(?:(?:torch|pt)(?P<torch>\d\.?\d+)(?:\.\d+)?)?\.?"
    r"(?:cxx11\.?abi(?P<abi>true|false))?"
)
_FOREIGN = re.compile(r"cpu|rocm|xpu|hpu|gaudi|neuron|tpu|empty")


class Member(NamedTuple):
    """One package of a stack, with what is known of its build."""

    pin: Pin
    origin: Origin
    build: Build | None = None
    variant: str | None = None  # as the input gives it
    built_for_torch: str | None = None  # "2.3", from the wheel's name
    named_abi: bool | None = None  # the C++11 ABI, from the wheel's name
    documented: Evidence | None = None  # for facts that were not measured
    documented_cuda: str | None = None
    wheel: Wheel | None = None  # if the build comes from reading this very wheel
    conda_code: Library | None = None  # as the recipe of conda's build lists it

    @property
    def name(self) -> str:
        return self.pin.name

    @property
    def version(self) -> Version | None:
        return self.pin.version

    @property
    def cuda(self) -> str | None:
        if self.build and self.build.cuda:
            return self.build.cuda
        if major := re.search(r"(?:^|-)cu(\d\d)$", self.variant or self.name):
            return major[1]
        return variant_cuda(self.variant) if self.variant else self.documented_cuda

    @property
    def cuda_major(self) -> str | None:
        return self.cuda.partition(".")[0] if self.cuda else None

    @property
    def is_unlabelled(self) -> bool:
        """Whether it is stated with no label or index, and so was judged as the default build."""
        return self.origin == "measured" and not (self.variant or self.pin.implied_by)

    @property
    def cxx11_abi(self) -> bool | None:
        if self.named_abi is None and self.build:
            return self.build.cxx11_abi
        return self.named_abi

    @property
    def evidence(self) -> Evidence:
        if self.documented:
            return self.documented
        if self.build:
            return Evidence("measured", self.build.filename or str(self))
        return Evidence("inferred", f"the version of {self}")

    def __str__(self) -> str:
        if self.pin.is_nightly:
            return f"{self.name} (nightly, {self.variant})"
        if self.version is None:
            return f"{self.name}{self.pin.specifier}"
        if self.pin.is_conda and (cuda := variant_cuda(self.variant or "")):
            return f"{self.name} {self.version} (conda, CUDA {cuda})"
        if self.variant and not self.version.local and self.origin != "measured":
            return f"{self.name} {self.version}+{self.variant}"
        return f"{self.name} {self.version}"


def identify(pin: Pin, cpu: str, matrix: Matrix) -> Member:
    tracked = is_tracked(pin.name, matrix)
    member = Member(pin, "unmeasured")
    if choice := pin.conda_choice:
        from stackpin._matrix.conda import find_conda_build

        if built := find_conda_build(matrix, choice.channel, pin.version, pin.variant, cpu):
            evidence, code = built.evidence, built.code
            return Member(pin, "own", variant=pin.variant, documented=evidence, conda_code=code)
    if tracked and (pin.is_conda or pin.is_nightly):  # it shares only its source with the wheel
        kind = "conda package" if pin.is_conda else "nightly index"
        evidence = Evidence("inferred", f"the {kind} of {pin.name}")
        origin: Origin = "foreign" if is_for_other_hardware(pin) else "own"
        return Member(pin, origin, variant=pin.variant, documented=evidence)
    if pin.version and tracked:
        implied = pin.implied_by is not None and not pin.assumed
        known = matrix.once(_identify, pin.name, str(pin.version), pin.variant, implied, cpu)
        member = known._replace(pin=pin)
    wheel = wheel_table(matrix).find(pin, cpu)
    if wheel is None or wheel.build is None or (member.origin == "measured" and not wheel.by_url):
        return member
    # Where a package is known for its GPU code, a wheel in which none was found proves nothing.
    if tracked and not (wheel.build.all_libraries or stands_alone(matrix, pin.name)):
        return member
    return member._replace(origin="measured", build=wheel.build, wheel=wheel, documented=None)


def is_for_other_hardware(pin: Pin) -> bool:
    """Whether it is labelled as built for the CPU or another maker's GPU."""
    return bool(_FOREIGN.match((pin.version and pin.version.local) or pin.variant or ""))


def _identify(
    matrix: Matrix, name: str, text: str, variant: str | None, implied: bool, cpu: str
) -> Member:
    version = Version(text)
    pin = Pin(name, version, variant=variant, implied_by="another pin" if implied else None)
    local = version.local or ""
    indexed = None if pin.variant == "default" else pin.variant
    if foreign := _FOREIGN.match(local or indexed or ""):
        return Member(pin, "foreign", variant=foreign[0])
    tag = _WHEEL_TAG.fullmatch(local)
    if tag is None or pin.variant == OWN_BUILD:
        named = re.search(r"(?:^|\.)(cu\d{3})$", local)
        return Member(pin, "own", variant=named[1] if named else None)
    member = Member(
        pin,
        "unmeasured",
        variant=tag["variant"] or indexed,
        built_for_torch=tag["torch"] and f"{tag['torch'][0]}.{tag['torch'][1:].lstrip('.')}",
        named_abi=tag["abi"] == "true" if tag["abi"] else None,
    )
    return _with_build(_with_documented_cuda(member, version, matrix), version, cpu, matrix)


def _with_documented_cuda(member: Member, version: Version, matrix: Matrix) -> Member:
    package = package_table(matrix).package(member.name)
    for versions, cuda in package.cuda.items():
        if version_within(version, versions):
            evidence = next(iter(package.evidence), None)
            return member._replace(documented_cuda=cuda, documented=evidence)
    return member


def _with_build(member: Member, version: Version, cpu: str, matrix: Matrix) -> Member:
    variant = member.variant
    # A wheel that is named for a torch is never the default index's.
    default = None if member.built_for_torch else find_build(matrix, member.name, version, cpu)
    if default and (variant is None or is_default(matrix, default, variant)):
        return member._replace(origin="measured", build=default)
    for name in package_table(matrix).matching(member.name) if variant else ():
        for build in variant_builds(matrix, name, version, cpu):
            if build.variant == variant:
                evidence = variants(matrix, name, version, cpu)[variant].evidence
                return member._replace(origin="vendor", build=build, documented=evidence)
    if default is None or variant is None or not default.measured:
        return member
    if default.cpu == "any":  # pure Python: its variant only says which builds it brings
        return member._replace(origin="measured", build=default)
    if not version.local and not member.pin.implied_by and _index_lacks(default, variant, matrix):
        return member._replace(origin="measured", build=default, variant=None)
    evidence = Evidence("inferred", f"the variant of {member}")
    build = undocumented_build(matrix, default, variant)
    return member._replace(origin="vendor", build=build, documented=evidence)


def _index_lacks(default: Build, variant: str, matrix: Matrix) -> bool:
    """Whether the torch that a release goes with was never built for a variant's index."""
    if (torch := torch_of(matrix, default)) is None:
        return False
    if known := variants(matrix, "torch", torch, default.cpu):
        return variant not in known
    # A new release may add a CUDA, but brings back none that several before it had dropped.
    recent = likely_torch_variants(matrix, torch, default.cpu, last=3)
    return variant not in recent and variant < max(recent, default="")


def breaks_bound(other: Member, requirement: Requirement) -> bool:
    bound = requirement.specifier
    if other.version is None:
        # A range of the database admits pre-releases, and such a one cannot be compared.
        return bound.to_range().is_disjoint(SpecifierSet(str(other.pin.specifier)).to_range())
    if bound.contains(other.version, prereleases=True):
        return False
    # A custom build, or another project's, is numbered after the release that it follows.
    if other.origin == "own" or other.name != canonicalize_name(requirement.name):
        return not bound.contains(other.version.base_version, prereleases=True)
    return True
