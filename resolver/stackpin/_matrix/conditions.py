"""The conditions that rules, uses and engine defaults state, and the ranges inside them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, Self

from msgspec import Struct, structs
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from stackpin._core.finding import Severity
from stackpin._core.model import OPTIONAL_KEYS, Model, NewKey, Part, Trait, passage_key
from stackpin._core.stack import Pin
from stackpin._core.target import Driver
from stackpin._core.text import listing
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import AS_SHIPPED

_NEWEST = 99999
RANGES = ("sm", "driver", "python", "glibc")
# For each condition on the target, the fact that decides it.
_TARGET_FACTS = {
    "sm": "gpu",
    "gpus": "gpu",
    "driver": "driver",
    "python": "python",
    "glibc": "glibc",
    "with_toolkit": "toolkit",
    "cpu": "cpu",
    "image": "image",
}


class CodeCondition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Regular expressions for a model's own code, as `ast.unparse` writes it."""

    has: str  # a file matches it, and is loaded
    also: str | None = None  # any file matches it
    lacks: str | None = None  # none does

    def __post_init__(self) -> None:
        check_patterns(*self.patterns)

    @property
    def patterns(self) -> list[str]:
        return list(filter(None, (self.has, self.also, self.lacks)))

    def parts(self, model: Model) -> list[str]:
        """Those that load a file with the passage."""
        files, key = model.code.files if model.code else (), passage_key(self.has)
        return [part for file in files if key in file.passages for part in file.parts]

    def holds(self, model: Model) -> bool | None:
        code = model.code
        if code is None or not all(passage_key(each) in code.searched for each in self.patterns):
            return None
        found = {key for file in code.files for key in file.passages}
        if self.lacks and passage_key(self.lacks) in found:
            return False
        wanted = map(passage_key, filter(None, (self.has, self.also)))
        return found.issuperset(wanted) or (None if code.unread else False)


class ModelCondition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds when every field that is set holds. A list holds when the model has one of it."""

    when: str  # the same in words, for where no model settles it
    # Three ways to name models, of which one must match.
    types: tuple[str, ...] = ()  # the model's own, or its language model's
    encoders: tuple[str, ...] = ()  # the model types of its vision and audio encoders
    architectures: tuple[str, ...] = ()
    open_for: tuple[str, ...] = ()  # architectures that only some of the releases break
    unless_types: tuple[str, ...] = ()  # it is of none of these
    head_size: str | None = None  # a range
    vocabulary: str | None = None  # a range; it tells apart generations that share a type
    own_code: bool | None = None  # whether its config names code in its repository
    code: CodeCondition | None = None  # where that code is not read, the names above decide
    unread: Part | None = None  # this part of that code was not read
    slides: bool | None = None  # whether any layer has a sliding window
    quantization: tuple[str, ...] = ()  # methods
    schemes: tuple[str, ...] = ()  # such as NVFP4, W4A16 or ModelOpt's MIXED_PRECISION
    bits: tuple[int, ...] = ()
    in_blocks: bool | None = None  # whether each block of a weight has its own scale
    traits: dict[Trait, bool] = {}  # its quantisation has each, or lacks it
    absent_key: str | None = None  # from its config
    new_key: NewKey | None = None  # in its files
    source: Literal["hub", "folder"] | None = None
    others_unknown: bool = False  # another model leaves it open, and does not fail it
    quiet: bool = False  # the judge passes over it unless a model meets it
    severity: Severity | None = None  # a rule's, once a model meets it

    def __post_init__(self) -> None:
        check_range(self.head_size or "")
        check_range(self.vocabulary or "")
        if self.absent_key not in (None, *OPTIONAL_KEYS):
            raise ValueError(f"absent_key takes only {listing(OPTIONAL_KEYS)}")

    def holds(self, model: Model | None) -> bool | None:
        """None if there is no model, or it does not say."""
        answers = list(self._answers(model)) if model else []
        if False in answers:
            return None if self.others_unknown else False
        return True if answers and all(answers) else None

    def _answers(self, model: Model) -> Iterator[bool | None]:
        quantized, attention = model.quantization, model.attention
        if is_named := bool(self.types or self.encoders or self.architectures):
            yield self._names(model)
        if self.code and ((found := self.code.holds(model)) is not None or not is_named):
            yield found
        if self.unread:
            yield not (model.code and model.code.has_read(self.unread))
        if self.unless_types:
            stated = set(model.model_types)
            yield stated.isdisjoint(self.unless_types) if stated else None
        if self.quantization:
            unquantized = False if model.is_described else None
            yield quantized.method in self.quantization if quantized else unquantized
        if self.schemes:
            yield quantized.scheme in self.schemes if quantized and quantized.scheme else None
        if self.bits:  # a plain checkpoint may still be quantised as it is loaded
            yield quantized.bits in self.bits if quantized and quantized.bits else None
        if self.in_blocks is not None:  # what is quantised as it loads has no blocks
            is_known = quantized or model.is_described
            yield bool(quantized and quantized.block_size) is self.in_blocks if is_known else None
        for trait, wanted in self.traits.items():
            yield (trait in quantized.traits) is wanted if quantized else None
        if self.head_size:  # under MLA, the size depends on how the engine lays it out
            sizes = attention.head_sizes if attention and not attention.mla else ()
            yield any(str(size) in specifier(self.head_size) for size in sizes) if sizes else None
        if self.vocabulary:
            yield str(model.vocabulary) in specifier(self.vocabulary) if model.vocabulary else None
        if self.own_code is not None:
            has_code = bool(model.remote_code)
            yield has_code is self.own_code if has_code or model.is_described else None
        if self.slides is not None:
            yield bool(attention.sliding_window) is self.slides if attention else None
        if self.absent_key:
            yield None if model.absent_keys is None else self.absent_key in model.absent_keys
        if self.new_key:
            yield self.new_key in model.new_keys or (False if model.is_described else None)
        if self.source:
            yield None if model.source == "config" else model.source == self.source

    def _names(self, model: Model) -> bool | None:
        pairs = (
            (self.types, model.model_types),
            (self.encoders, model.encoder_types),
            (self.architectures, model.architectures),
        )
        if any(set(wanted).intersection(stated) for wanted, stated in pairs):
            return True
        if set(self.open_for).intersection(model.architectures):
            return None
        has_no_encoder = self.encoders and model.is_described and not model.multimodal
        return False if has_no_encoder or any(map(all, pairs)) else None


class Condition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds when every field that is set holds. Ranges are PEP 440, and "" is any version.

    An entry in `matrices/` inherits these keys. The judge's `Context.test` evaluates them.
    """

    packages: dict[str, str] = {}  # all present and in range
    missing: tuple[str, ...] = ()  # all absent from a complete environment
    without: tuple[str, ...] = ()  # none listed, whether or not the environment is complete
    without_extra: str | None = None  # the first of `packages` is not installed with it
    only_extras: tuple[str, ...] = ()  # it is installed with some of these, and no other
    same_version: tuple[str, ...] = ()  # two or more of these are present, and differ
    cuda: dict[str, str] = {}  # the CUDA that each of `packages` is built for
    mixed_cuda: bool = False  # `packages` are for different CUDA releases, and one is labelled
    marks: dict[str, bool] = {}  # of marks.toml: the release is present, and has it or lacks it
    sm: str | None = None  # ">=70,<75"
    gpus: tuple[str, ...] = ()  # model names, where the architecture is not the cause
    driver: str | None = None
    python: str | None = None
    cpu: str | None = None
    glibc: str | None = None
    with_toolkit: str | None = None  # the CUDA toolkit of the machine or image
    image: str | None = None  # a glob
    not_image: str | None = None  # a glob; it holds without an image too
    features: tuple[str, ...] = ()  # all on
    any_feature: tuple[str, ...] = ()  # at least one on
    unless: tuple[str, ...] = ()  # none on
    commands: tuple[str, ...] = ()  # the launch runs one: "vllm serve", "-m some.module"
    flags: tuple[str, ...] = ()  # the launch has one: "--flag", "--flag value" or "VARIABLE=value"
    all_flags: tuple[str, ...] = ()  # it has each; a value is a glob
    without_flags: tuple[str, ...] = ()  # it has none
    small_shm: bool = False  # its container is given no more shared memory than the default
    not_gpus_option: bool = False  # `docker run --gpus` alone is not what gives it the GPUs
    model: ModelCondition | None = None
    when: str | None = None  # in words, what no input shows; the condition then stays open

    def __post_init__(self) -> None:
        ranges = (self.sm, self.driver, self.python, self.glibc, self.with_toolkit)
        for text in filter(None, (*self.packages.values(), *self.cuda.values(), *ranges)):
            check_range(text)

    @property
    def facts(self) -> list[str]:
        """What must be known to decide it: package names, "gpu", "driver" and so on."""
        stated = (fact for field, fact in _TARGET_FACTS.items() if getattr(self, field))
        return list(dict.fromkeys((*self.packages, *self.same_version, *stated)))

    def unsettled(self, model: Model | None) -> list[str] | None:
        """In words, what neither an input nor this model shows. None: the model fails it."""
        holds = self.model.holds(model) if self.model else True
        words = (self.model and not holds and self.model.when, self.when)
        return None if holds is False else [text for text in words if text]

    @property
    def words(self) -> str:
        """What stays open without a model."""
        return " and ".join(self.unsettled(None) or ())

    def limited_to(self, is_known: Callable[[str], bool]) -> Self:
        """Without the parts that depend on a fact that is not known."""
        unknown: dict[str, Any] = {
            field: () if field == "gpus" else None
            for field, fact in _TARGET_FACTS.items()
            if not is_known(fact)
        }
        return replace(
            self,
            packages={name: text for name, text in self.packages.items() if is_known(name)},
            without=(*self.without, *self.missing),
            missing=(),
            cuda={},
            mixed_cuda=False,
            marks={},
            commands=(),
            flags=(),
            all_flags=(),
            same_version=self.same_version if all(map(is_known, self.same_version)) else (),
            **unknown,
        )

    def same_as(self, other: "Condition") -> bool:
        return all(getattr(self, f) == getattr(other, f) for f in Condition.__struct_fields__)

    def describe(self) -> str:
        """Such as "triton>=2.2,<3.2 on sm<75"."""
        packages = [name + versions for name, versions in self.packages.items()]
        target = [name + versions for name in RANGES if (versions := getattr(self, name))]
        target += filter(None, (*self.gpus, self.cpu, self.image))
        return " on ".join(listing(part) for part in (packages, target) if part) or "any stack"


class PackageCondition(Condition, frozen=True, kw_only=True):
    """A condition inside the entry of one package or engine."""

    versions: str = ""  # of that package
    # Other names that format 1 has for `packages`, `features` and `when`.
    beside: dict[str, str] = {}
    installed: str | None = None
    given: tuple[str, ...] = ()
    sometimes: bool = False

    def __post_init__(self) -> None:
        installed = {self.installed: ""} if self.installed else {}
        structs.force_setattr(self, "packages", self.packages | self.beside | installed)
        structs.force_setattr(self, "features", self.features + self.given)
        if self.sometimes and not self.when:
            structs.force_setattr(self, "when", "the model needs it")
        check_range(self.versions)
        super().__post_init__()


@cache
def specifier(text: str) -> SpecifierSet:
    """A range of the database, parsed once."""
    return SpecifierSet(text, prereleases=True)


def check_range(text: str) -> None:
    if AS_SHIPPED.get():
        return
    try:
        specifier(text)
    except InvalidSpecifier:
        raise ValueError(f"{text!r} is not a range") from None


def pin_within(pin: Pin, versions: str) -> bool:
    """A pin that is itself a range counts only if every version that it admits does."""
    if not versions:
        return True
    if pin.version is not None:
        return version_within(pin.version, versions)
    # `==2.1.*` admits 2.1's pre-releases, which would put it outside `>=2.1`.
    floors = [f">={c.version[:-2]}" for c in pin.specifier if c.operator == "==" and "*" in str(c)]
    admitted = specifier(",".join([str(pin.specifier), *floors]))
    return admitted.to_range().is_subset(specifier(versions).to_range())


@cache
def version_within(version: Version, versions: str) -> bool:
    """A pre-release counts as the release that it leads to, unless the range names one."""
    if version.is_prerelease and not _names_prerelease(versions):
        version = Version(version.base_version)
    return specifier(versions).contains(version)


@cache
def sm_within(sm: int, versions: str) -> bool:
    return specifier(versions).contains(str(sm))


def driver_within(driver: Driver | None, versions: str) -> bool:
    """A bare branch is the newest of that branch, and no driver is the newest of all."""
    parts = (*driver.parts, _NEWEST)[: max(2, len(driver.parts))] if driver else (_NEWEST,)
    return specifier(versions).contains(".".join(map(str, parts)))


def _names_prerelease(versions: str) -> bool:
    return any(
        Version(clause.version.removesuffix(".*")).is_prerelease
        for clause in specifier(versions)
        if clause.operator != "==="
    )
