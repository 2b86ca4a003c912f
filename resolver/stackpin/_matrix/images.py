"""Container images, as their records and the words of their tags describe them."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.finding import Evidence
from stackpin._core.lazy_pattern import lazy_pattern
from stackpin._core.stack import SOME_TOOLKIT
from stackpin._core.target import DOCKER_CPUS, NO_TOOLKIT, Driver, Target
from stackpin._core.text import listing
from stackpin._matrix.cuda import numbers, paired_driver
from stackpin._matrix.image_families import (
    Exemption,
    Family,
    family_of,
    find_exemption,
    find_system,
    image_families,
)
from stackpin._matrix.image_records import Record, merge, problem_of, series_for, tag_records
from stackpin._matrix.image_tags import Publisher, stated_in, tag_words
from stackpin._matrix.store import Matrix

_ANYONE = Publisher("", "")


class Image(Struct, frozen=True):
    family: Family
    repository: str
    tag: str
    listed: bool  # False: no source lists the tag, and its facts come from its name alone
    flavour: str
    cuda: str | None
    os: str | None
    glibc: str | None
    python: str | None  # "3.12"
    contents: Mapping[str, str]
    cpus: tuple[str, ...] | None  # None: no source says
    min_sm: int | None  # the vendor's own floor
    own_builds: bool  # facts measured from public wheels do not hold for its contents
    variant: str | None
    retired: bool
    evidence: tuple[Evidence, ...]
    aarch64_cuda: str | None = None
    presumed: str = ""  # what it is taken for, where its name gives no certainty
    max_sm: int | None = None
    driver: str | None = None
    exempt: tuple[int, ...] | None = None  # older driver branches that data-centre cards may use
    offered: bool = True
    gpu_kind: str | None = None  # the only GPUs that it is for
    is_cuda_doubted: bool = False  # an error that rests on it only warns

    def on(self, cpu: str) -> "Image":
        """The image that the tag gives a machine with that CPU."""
        differs = cpu == "aarch64" and self.aarch64_cuda
        return replace(self, cuda=self.aarch64_cuda) if differs else self

    @property
    def states_its_cuda(self) -> bool:
        """Whether the CUDA of its base is known, or it has none but that of its wheels."""
        return bool(self.cuda or (self.variant and self.toolkit == NO_TOOLKIT))

    @property
    def reference(self) -> str:
        return f"{self.repository}:{self.tag}"

    @property
    def holds_packages(self) -> bool:
        """Whether it may come with torch or an engine."""
        if self.family.no_torch and re.search(self.family.no_torch, self.tag):
            return False
        return bool(self.contents or self.family.package or self.family.monthly)

    @property
    def holds_only_torch(self) -> bool:
        return [*self.contents] == ["torch"]

    @property
    def holds_at_most_torch(self) -> bool:
        return not self.holds_packages or self.holds_only_torch

    @property
    def lacks_compiler(self) -> bool:
        return bool(self.family.no_compiler and re.search(self.family.no_compiler, self.tag))

    def lacks_library(self, soname: str) -> bool:
        """Whether its system is known to lack that major of that CUDA library."""
        pairs = self.family.no_library
        return any(re.search(name, soname) and re.search(tags, self.tag) for name, tags in pairs)

    @property
    def toolkit(self) -> str:
        """That of an engine's image is its maker's concern, and is not judged."""
        if self.family.no_toolkit and re.search(self.family.no_toolkit, self.tag):
            return NO_TOOLKIT
        return (not self.family.monthly and not self.contents and self.cuda_minor) or SOME_TOOLKIT

    @property
    def cuda_minor(self) -> str:
        """Such as "12.4"; empty if its CUDA is not known."""
        return ".".join(map(str, numbers(self.cuda or "")[:2]))

    def version_of(self, package: str) -> Version | None:
        return Version(self.contents[package]) if package in self.contents else None


def _words(family: Family, tag: str) -> dict[str, str]:
    match = next(filter(None, (re.fullmatch(pattern, tag) for pattern in family.tags)), None)
    return {name: text for name, text in match.groupdict().items() if text} if match else {}


def _from_words(family: Family, tag: str, words: Mapping[str, str]) -> Record:
    variant = words.get("variant")
    cuda = words.get("cuda") or (variant and f"{variant[2:-1]}.{variant[-1]}")
    if "wheel_cuda" in words:  # the wheel's CUDA, which says nothing of the base
        variant = f"cu{words['wheel_cuda'].replace('.', '')}"
    contents = {family.package: words["version"]} if family.package and "version" in words else {}
    cpus = (DOCKER_CPUS.get(words["cpu"], words["cpu"]),) if "cpu" in words else None
    record = Record(
        (tag,), cuda, words.get("os"), words.get("python"), contents, cpus, variant=variant
    )
    return Record((tag,)) if problem_of(record, tag) else record


def _image(matrix: Matrix, family: Family, repository: str, tag: str) -> Image:
    own = tag_records(matrix, family.name).get(tag, [])
    words = _words(family, tag)
    month = tag_records(matrix, "ngc").get(words.get("month", ""), []) if family.monthly else []
    series = series_for(matrix, family.name, tag)
    facts = merge([*month, _from_words(family, tag, words), *series, *own])
    system = find_system(matrix, facts.os)
    named = (
        [] if own or month or not words else [Record((), source=f"the tag {tag}", grade="inferred")]
    )
    sources = [*reversed(own), *month, *named, *reversed(series)]
    is_inferred = any(each.cuda and each.grade == "inferred" for each in series)
    is_doubted = (is_inferred or bool(family.presumed and month)) and not any(r.cuda for r in own)
    is_presumed = is_doubted and not (own or facts.base_only)
    held = (f"{name} {version}" for name, version in facts.contents.items())
    return Image(
        family=family if facts.ungated is None else replace(family, ungated=facts.ungated),
        repository=repository,
        tag=tag,
        listed=bool(own),
        flavour=words.get("flavour", ""),
        cuda=facts.cuda,
        os=facts.os,
        glibc=system.glibc if system else None,
        python=".".join(facts.python.split(".")[:2]) if facts.python else None,
        contents=facts.contents,
        cpus=facts.cpus,
        min_sm=facts.min_sm,
        own_builds=bool(family.own_builds) if facts.own_builds is None else facts.own_builds,
        variant=facts.variant,
        retired=bool(facts.retired),
        evidence=tuple(
            dict.fromkeys(Evidence(one.grade or "vendor", one.source or "") for one in sources)
        ),
        aarch64_cuda=facts.aarch64_cuda,
        max_sm=facts.max_sm,
        driver=facts.driver,
        exempt=facts.exempt,
        offered=facts.offered is not False,
        gpu_kind=facts.gpu_kind,
        is_cuda_doubted=is_doubted,
        presumed=f"an image with {listing([*held, f'CUDA {facts.cuda}'])}" if is_presumed else "",
    )


def describe_image(matrix: Matrix, text: str | None) -> Image | None:
    """An image of a known repository, listed or not, or one whose tag says what it holds."""
    if not text or (reference := parse_reference(text)) is None:
        return None
    image = _described(matrix, reference)
    if reference.digest or (image and (image.listed or image.contents or image.cuda)):
        return image
    return matrix.once(_stand_in, reference) or image


def _described(matrix: Matrix, reference: "Reference") -> Image | None:
    if family := family_of(matrix, reference.repository):
        image = matrix.once(_image, family, reference.repository, reference.tag or "latest")
        # A digest holds a moving tag at some release.
        moves = image.tag.startswith("latest") and not reference.digest
        if family.no_toolkit and not (image.listed or image.holds_packages or family.engines):
            return replace(image, presumed="an image with no GPU package")
        return _as_newest(matrix, image) if moves else image
    name = reference.repository, reference.tag or ""
    return matrix.once(_engine_image, *name) or matrix.once(_published_image, *name)


def _stand_in(matrix: Matrix, reference: "Reference") -> Image | None:
    tag = reference.tag or "latest"
    found = tag_words(matrix).stand_in_for(f"{reference.repository}:{tag}")
    like = found and parse_reference(found[1])
    other = _described(matrix, like) if like else None
    if not (found and other and (other.contents or other.listed)):
        return None
    entry, family = found[0], other.family
    return replace(
        other,
        family=family if entry.keeps_entry_point else replace(family, starts_server=""),
        repository=reference.repository,
        tag=tag,
        listed=False,
        evidence=(Evidence("inferred", entry.source), *other.evidence),
        presumed=", ".join(filter(None, (other.presumed or other.reference, entry.why))),
    )


def _as_newest(matrix: Matrix, latest: Image) -> Image:
    """`latest-cu129` is the newest release that is listed with that ending."""
    source, package = tag_words(matrix).latest.get(latest.family.name), latest.family.package
    if not (source and package):
        return latest
    pattern = r"(v\d+(?:\.\d+)*(?:\.post\d+)?)" + re.escape(latest.tag.removeprefix("latest"))
    tags = (re.fullmatch(pattern, tag) for tag in tag_records(matrix, latest.family.name))
    found = max(filter(None, tags), key=lambda tag: Version(tag[1]), default=None)
    if found is None:
        return latest
    newest = matrix.once(_image, latest.family, latest.repository, found[0])
    return replace(
        newest,
        tag=latest.tag,
        listed=False,
        evidence=(Evidence("inferred", source), *newest.evidence),
        presumed=f"{found[0]}, the newest release in the matrix",
    )


def _as_tagged(matrix: Matrix, family: Family, repository: str, tag: str) -> Image:
    """With the CUDA, the system and the Python that its name states, where no series does."""
    words, image = tag_words(matrix), _image(matrix, family, repository, tag)
    publisher = words.publisher_of(repository) or _ANYONE
    text = publisher.words_of(repository, tag)
    names = (name for word in re.split("[-_]", text) for name in (word, word.rstrip("0123456789.")))
    os = image.os or next((name for name in names if find_system(matrix, name)), None)
    system = find_system(matrix, os)
    named = text if publisher.in_name else f"{repository.rpartition('/')[2]}-{tag}"
    return replace(
        image,
        cuda=image.cuda or stated_in(text, (*publisher.cuda, *words.cuda)),
        os=os,
        glibc=system.glibc if system else None,
        python=image.python or stated_in(named, words.python),
    )


def _published_image(matrix: Matrix, repository: str, tag: str) -> Image | None:
    """As in `torch2.7.1-cu126-py311`. Its torch is taken to be PyTorch's wheel for that CUDA."""
    words = tag_words(matrix)
    publisher = words.publisher_of(repository) or _ANYONE
    text = publisher.words_of(repository, tag)
    torch = stated_in(text, (*publisher.torch, *words.torch))
    if publisher is _ANYONE and not torch:
        return None
    holds = "torch" if torch else publisher.holds
    own = (holds, *words.with_torch) if holds == "torch" else (holds,)
    family = Family(
        publisher.name,
        repository,
        package=holds or None,
        own_builds=own * publisher.own_builds,
        unjudged=publisher.unjudged,
    )
    image = _as_tagged(matrix, family, repository, tag or "latest")
    if holds and not (image.cuda or image.min_sm or image.gpu_kind):
        return None
    contents, variant = image.contents, image.variant
    if torch and image.cuda:
        wheel_cuda = stated_in(text, words.wheel_cuda) or image.cuda_minor
        contents = {"torch": torch, **contents}
        variant = None if image.own_builds else variant or f"cu{wheel_cuda.replace('.', '')}"
    build = f"+{variant}" if variant else ""
    facts = [
        *(f"{name} {version}{build}" for name, version in contents.items()),
        "" if holds else "no GPU package",
        image.cuda and f"CUDA {image.cuda_minor}",
        image.python and f"Python {image.python}",
        image.gpu_kind and f"builds for a {image.gpu_kind.title()}",
        image.min_sm and not image.cuda and f"code for sm_{image.min_sm} and newer",
    ]
    sources = [each.source for each in image.evidence]
    sources = sources or [f"the tag {tag}" if tag and text == tag else "its name"]
    return replace(
        image,
        contents=contents,
        variant=variant,
        evidence=tuple(
            Evidence("inferred", each)
            for each in dict.fromkeys((*sources, publisher.source))
            if each
        ),
        presumed=f"an image with {listing(filter(None, facts))}",
    )


def _engine_image(matrix: Matrix, repository: str, tag: str) -> Image | None:
    """As in `cuda12.9-vllm0.25.0`. Its maker may have compiled the engine for any GPU."""
    cuda = stated_in(tag, tag_words(matrix).cuda)
    publisher = tag_words(matrix).publisher_of(repository)
    version = r"(?P<version>\d+(?:\.\d+){2,3}(?:\.post\d+)?)"
    for engine in image_families(matrix).tagged_engines:
        stated = rf"(?:.*[-_])?{re.escape(engine)}-?v?{version}(?:[-_].*)?"
        if not (found := re.fullmatch(stated, tag)):
            continue
        family = Family("third-party", repository, package=engine, tags=(stated,))
        if publisher and publisher.public_engines:
            image = _as_tagged(matrix, replace(family, name=publisher.name), repository, tag)
            evidence = (*image.evidence, Evidence("inferred", publisher.source))
            held = f"an image with {engine} {image.contents.get(engine, found['version'])}"
            return replace(image, evidence=evidence, presumed=held)
        if cuda:
            family = replace(family, ungated=True, own_builds=(engine,))
            return _as_tagged(matrix, family, repository, tag)
    return None


def find_image(matrix: Matrix, text: str) -> Image | None:
    """The image that a reference names; None unless a source lists that tag."""
    image = describe_image(matrix, text)
    return image if image and image.listed else None


def known_image(matrix: Matrix, text: str | None) -> Image | None:
    """An image whose Python and system are listed or presumed, or those of its series."""
    image = describe_image(matrix, text)
    return image if image and (image.listed or image.presumed or image.contents) else None


def names_an_engine(reference: str | None, matrix: Matrix) -> bool:
    """Whether an unlisted image has an engine in its name, as own builds do."""
    words = set(re.split(r"[/:_-]", (reference or "").lower()))
    return any(words & set(family.engines) for family in image_families(matrix).families)


def python_in_tag(reference: str | None, matrix: Matrix) -> str | None:
    parsed = parse_reference(reference) if reference else None
    return stated_in(parsed.tag, tag_words(matrix).python) if parsed and parsed.tag else None


def is_gpu_image(reference: str | None, matrix: Matrix) -> bool:
    image = describe_image(matrix, reference)
    return bool(image and (image.cuda or image.family.package or image.family.monthly))


def family_images(matrix: Matrix, family: Family, containing: str = "") -> list[Image]:
    """The images of a repository that may be offered, in no order: no release candidate is."""
    tags = (tag for tag in tag_records(matrix, family.name) if containing in tag)
    final = (tag for tag in tags if not re.match(r"v?[\d.]+rc\d", tag))
    images = (matrix.once(_image, family, family.repository, tag) for tag in final)
    return [image for image in images if image.offered]


def is_later_cuda(matrix: Matrix, image: Image) -> bool:
    """Whether a plain CUDA image is of a release that came after those listed of its kind."""
    own = numbers(image.cuda or "")
    if image.family.package or image.family.monthly or len(own) < 3 or not image.glibc:
        return False
    tags = [tag.partition("-") for tag in tag_records(matrix, image.family.name)]
    listed = [numbers(cuda) for cuda, _, kind in tags if kind == image.tag.partition("-")[2]]
    # A kind that has ended, as cudnn8 did, is not continued by a later minor.
    newest = max((numbers(cuda)[:1] for cuda, _, _ in tags), default=())
    before = [each for each in listed if each[:2] == own[:2]]
    before = before or [each for each in listed if each[:1] == newest]
    return bool(before and own_driver(matrix, image)) and max(before) < own


def highest_floor(matrix: Matrix) -> int:
    """The highest GPU floor of any NGC release: an unstated floor is no higher."""
    months = tag_records(matrix, "ngc").values()
    return max((record.min_sm or 0 for records in months for record in records), default=0)


_REFERENCE = lazy_pattern(
    r"(?:docker://)?"
    r"(?P<name>(?:[A-Za-z0-9.-]+(?::[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}))?"
    r"(?:@(?P<digest>[a-z0-9]+:[A-Fa-f0-9]{32,128}))?"
)
_DOCKER_HUB = ("docker.io/", "index.docker.io/", "registry-1.docker.io/")
_LONGEST = 600


class Reference(Struct, frozen=True):
    repository: str  # without Docker Hub's host and "library/"
    tag: str | None
    digest: str | None = None

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.repository}{tag}" + (f"@{self.digest}" if self.digest else "")


def parse_reference(text: str) -> Reference | None:
    """None if `text` is not an image reference."""
    match = _REFERENCE.fullmatch(text.strip()) if len(text) <= _LONGEST else None
    if match is None:
        return None
    name = match["name"]
    for host in _DOCKER_HUB:
        name = name.removeprefix(host)
    return Reference(name.removeprefix("library/"), match["tag"], match["digest"])


def same_release(matrix: Matrix, package: str, held: Version, wanted: Version) -> bool:
    """Whether the version in an image's table and that of a wheel mean one release."""
    if package in image_families(matrix).short_versions:
        shared = max(3, min(len(held.release), len(wanted.release)))
        return (*held.release, 0, 0)[:shared] == (*wanted.release, 0, 0)[:shared]
    same_base = Version(held.base_version) == Version(wanted.base_version)
    return same_base and (held.pre, held.dev) == (wanted.pre, wanted.dev)


def own_driver(matrix: Matrix, image: Image) -> Driver | None:
    """The first driver of the image's CUDA minor."""
    if image.driver:
        return Driver.of(image.driver)
    return paired_driver(matrix, image.cuda_minor) if image.cuda else None


def exemption_of(matrix: Matrix, image: Image) -> Exemption | None:
    shared = find_exemption(matrix, image.cuda) if image.cuda else None
    if image.exempt is not None:
        return Exemption(image.cuda_minor, image.exempt, bool(shared and shared.geforce))
    return shared


def forward_compatible_branch(matrix: Matrix, image: Image, target: Target) -> Driver | None:
    """The target's oldest branch, if it is too old for the image but may run it all the same."""
    own = own_driver(matrix, image)
    exemption = exemption_of(matrix, image)
    # The runtime compares the CUDA minor that a driver reports, which is one per branch.
    older = [
        (gpu, driver.branch)
        for gpu in target.gpus
        if (driver := target.driver_for(gpu)) and own and driver.branch < own.branch
    ]
    exempt = exemption.branches if exemption else ()
    if older and all(gpu.kind == "datacenter" and branch in exempt for gpu, branch in older):
        return Driver.of(str(min(branch for _, branch in older)))
    return None


def image_min_driver(matrix: Matrix, image: Image, target: Target) -> Driver | None:
    return forward_compatible_branch(matrix, image, target) or own_driver(matrix, image)
