"""What engines ask of a model and a GPU, where that takes a reading of their code: serves.toml."""

from collections.abc import Collection, Iterable
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct
from packaging.version import Version

from stackpin._core.finding import Evidence
from stackpin._core.model import Lengths, Quantization, Trait
from stackpin._matrix.conditions import check_range, sm_within, version_within
from stackpin._matrix.engines import Setting
from stackpin._matrix.store import Matrix, read

_Share = Annotated[float, Meta(gt=0, le=1)]


class _Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    package: str
    versions: str = ""
    evidence: Annotated[tuple[Evidence, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        for field in ("versions", "sm", "sinks", "wider_if_named"):
            check_range(getattr(self, field, None) or "")


class Backend(_Entry, frozen=True, kw_only=True):
    """An attention backend."""

    feature: str | None = None  # its name in features.toml; backends for MLA have none
    kind: Literal["plain", "mla", "sparse-mla"] = "plain"
    features: tuple[str, ...] = ()  # the entry is for the engine with these on
    sm: str = ""
    head_sizes: tuple[int, ...] = ()  # if there are none, the next three decide
    multiple: Annotated[int, Meta(ge=1)] = 1
    least: int = 1
    most: int | None = None
    wider_if_named: str | None = None  # the GPUs on which a launch that asks for it may get more
    sinks: str | None = None  # the GPUs on which it has them; None: on none
    # The engine takes it for a model with one of these, and it then raises.
    lacks: tuple[Literal["soft cap", "sliding window"], ...] = ()
    # On these GPUs the engine takes it for a head of this many bytes, and its kernel then fails.
    overflows: tuple[str, int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self.overflows[0] if self.overflows else "")

    def runs_on(self, sm: int) -> bool:
        return sm_within(sm, self.sm)

    def takes_head_size(self, size: int) -> bool:
        if self.head_sizes:
            return size in self.head_sizes
        return size % self.multiple == 0 and self.least <= size <= (self.most or size)

    def may_be_wider(self, sm: int) -> bool:
        return self.wider_if_named is not None and sm_within(sm, self.wider_if_named)

    def overflows_on(self, sm: int, head_bytes: int) -> bool:
        gpus, least = self.overflows or ("", 0)
        return 0 < least <= head_bytes and sm_within(sm, gpus)

    def has_sinks(self, sm: int) -> bool:
        return self.sinks is not None and sm_within(sm, self.sinks)


class Bfloat16(_Entry, frozen=True, kw_only=True):
    """What becomes of a bfloat16 checkpoint below sm_80, if the command names no dtype."""

    becomes: Literal["float16", "error"]
    without_float16: Literal["float32"] | None = None  # for a model type that refuses float16


class MemoryShare(_Entry, frozen=True, kw_only=True):
    """How much of a card an engine takes by default."""

    holds: Literal["everything", "weights-and-cache", "cache"]  # a cache's share is of what is free
    share: _Share | None = None
    # Steps in rising order: (cards, share), and (GiB of a card, GiB of it that are left free).
    by_cards: tuple[tuple[int, _Share], ...] = ()
    reserved_gib: tuple[tuple[int, float], ...] = ()

    def fraction(self, card_gib: float, cards: int = 1) -> float:
        if reserved := [gib for size, gib in self.reserved_gib if size <= card_gib]:
            return max(1 - reserved[-1] / card_gib, 0)
        shares = [share for count, share in self.by_cards if count <= cards]
        return shares[-1] if shares else self.share or 1


class ContextRule(_Entry, frozen=True, kw_only=True):
    """How an engine derives a model's context from its config."""

    declared_wins: bool = False  # model_max_length replaces the other lengths, even a shorter one
    scales: bool = True  # a rope's factor multiplies the length
    # What YaRN's factor multiplies: the original length, or only a length that has no original.
    yarn: Literal["original", "without-original", "nothing"] = "original"
    short_longrope: bool = False  # without a flag, LongRoPE gets its original length
    encoder: bool = False  # it heeds the limit in an embedding model's other files
    refuses: bool = True  # more than it derived

    def derived(self, lengths: Lengths) -> int:
        if self.encoder and lengths.encoder:
            return lengths.encoder
        base = lengths.declared or lengths.positions
        base = base if self.declared_wins else min(base, lengths.positions)
        if lengths.rope == "yarn" and self.yarn == "original":
            return int((lengths.original or base) * lengths.factor)
        unscaled = lengths.rope == "yarn" and (self.yarn == "nothing" or lengths.original)
        return base if unscaled or not self.scales else int(base * lengths.factor)

    def default(self, lengths: Lengths) -> int:
        """What it takes if the command names no context."""
        short = self.short_longrope and lengths.rope == "longrope" and lengths.original
        return short or self.derived(lengths)

    def limit(self, lengths: Lengths) -> int | None:
        return max(self.derived(lengths), lengths.declared or 0) if self.refuses else None


class _Refusal(_Entry, frozen=True, kw_only=True):
    """Checkpoints that a release refuses, though it has their method. Each field is one cause."""

    method: str
    traits: tuple[Trait, ...] = ()
    only_bits: tuple[int, ...] = ()
    only_group_sizes: tuple[int, ...] = ()

    def cause(self, quantization: Quantization) -> str | None:
        bits, group_size = quantization.bits, quantization.group_size
        if bits and self.only_bits and bits not in self.only_bits:
            return f"{bits}-bit"
        if self.only_group_sizes and group_size and group_size not in self.only_group_sizes:
            return f"group size {group_size}"
        return next((trait for trait in self.traits if trait in quantization.traits), None)


class Documented(_Entry, frozen=True, kw_only=True):
    """Architectures that a vendor's documents name. Other releases may serve them too."""

    architectures: tuple[str, ...]
    backend: str | None = None  # of the engine, if only that one runs them


class _UnknownRopes(_Entry, frozen=True, kw_only=True):
    types: tuple[str, ...]


class _Flags(_Entry, frozen=True, kw_only=True):
    methods: tuple[str, ...]
    settings: tuple[Setting, ...]  # each must be given the method's name


class SplitVision(_Entry, frozen=True, kw_only=True):
    """Model types whose vision encoder is split by its heads under tensor parallelism."""

    types: tuple[str, ...]
    unless: tuple[str, ...] = ()  # flags that may keep it whole, or leave it out
    keep_whole: str | None = None  # the flag that does, with its value


class _FinerBlocks(_Entry, frozen=True, kw_only=True):
    """Methods whose experts get smaller blocks or groups if a card's share is not of whole ones."""

    methods: tuple[str, ...]
    least: Annotated[int, Meta(ge=1)]
    sm: str = ""


class MethodPlugin(_Entry, frozen=True, kw_only=True):
    """A package that gives the engine a quantisation method."""

    method: str
    plugin: str
    extra: str | None = None  # of the engine, which installs it
    lowest_sm: int


class Route(Struct, frozen=True, forbid_unknown_fields=True):
    """The engines' names for what runs a checkpoint's quantisation."""

    method: str
    methods: tuple[str, ...]  # none: what runs it is not known
    package: str | None = None
    versions: str = ""
    lowest_sm: int = 0  # where a class states it for another of its methods
    scheme: tuple[str, ...] = ()
    bits: tuple[int, ...] = ()
    trait: Trait | None = None
    schemes: tuple[str, ...] = ()  # the classes of compressed-tensors, of which one is needed

    def __post_init__(self) -> None:
        check_range(self.versions)


class Format(Struct, frozen=True, forbid_unknown_fields=True):
    """A quantisation method whose checkpoints no other listed one reads, in any engine."""

    name: str
    # Besides its own, the checkpoints with which a launch may ask for it.
    takes: Literal["none", "unquantised", "any"]


class Limits(Struct, forbid_unknown_fields=True):
    attention: tuple[Backend, ...] = ()
    bfloat16: tuple[Bfloat16, ...] = ()
    memory: tuple[MemoryShare, ...] = ()
    context: tuple[ContextRule, ...] = ()
    refusals: tuple[_Refusal, ...] = ()
    documented: tuple[Documented, ...] = ()
    unknown_ropes: tuple[_UnknownRopes, ...] = ()
    flags: tuple[_Flags, ...] = ()
    routes: tuple[Route, ...] = ()
    split_vision: tuple[SplitVision, ...] = ()
    finer_blocks: tuple[_FinerBlocks, ...] = ()
    method_plugins: tuple[MethodPlugin, ...] = ()
    formats: tuple[Format, ...] = ()


_E = TypeVar("_E", bound=_Entry)


def _load(matrix: Matrix) -> Limits:
    files = [read(path, Limits) for path in reversed(matrix.paths("serves.toml"))]
    tables = Limits.__struct_fields__
    return Limits(*(tuple(e for file in files for e in getattr(file, name)) for name in tables))


def model_limits(matrix: Matrix) -> Limits:
    """A user's entries come first, and the first that fits decides."""
    return matrix.once(_load)


def _of(entries: Iterable[_E], package: str, version: Version) -> list[_E]:
    return [e for e in entries if e.package == package and version_within(version, e.versions)]


def attention_backends(matrix: Matrix, package: str, version: Version) -> list[Backend]:
    """Empty if nothing is known of them."""
    return _of(model_limits(matrix).attention, package, version)


def bfloat16_fallback(matrix: Matrix, package: str, version: Version) -> Bfloat16 | None:
    return next(iter(_of(model_limits(matrix).bfloat16, package, version)), None)


def memory_share(matrix: Matrix, package: str, version: Version) -> MemoryShare | None:
    return next(iter(_of(model_limits(matrix).memory, package, version)), None)


def context_rule(matrix: Matrix, package: str, version: Version) -> ContextRule | None:
    return next(iter(_of(model_limits(matrix).context, package, version)), None)


def split_vision(
    matrix: Matrix, package: str, version: Version, model_type: str | None
) -> SplitVision | None:
    entries = _of(model_limits(matrix).split_vision, package, version)
    return next((entry for entry in entries if model_type in entry.types), None)


def least_block(
    matrix: Matrix, package: str, version: Version, method: str, sms: Collection[int]
) -> int | None:
    for entry in _of(model_limits(matrix).finer_blocks, package, version):
        if method in entry.methods and all(sm_within(sm, entry.sm) for sm in sms):
            return entry.least
    return None


def method_plugin(
    matrix: Matrix, package: str, version: Version, method: str
) -> MethodPlugin | None:
    entries = _of(model_limits(matrix).method_plugins, package, version)
    return next((entry for entry in entries if entry.method == method), None)


def refused_form(
    matrix: Matrix, package: str, version: Version, quantization: Quantization
) -> str | None:
    """What the release refuses in a checkpoint whose method it has, such as "act-order"."""
    entries = _of(model_limits(matrix).refusals, package, version)
    causes = (e.cause(quantization) for e in entries if e.method == quantization.method)
    return next(filter(None, causes), None)


def documented(
    matrix: Matrix, package: str, version: Version, architecture: str | None
) -> list[Documented]:
    """The documents that name it for this release, of an engine whose source is not read."""
    entries = _of(model_limits(matrix).documented, package, version)
    return [entry for entry in entries if architecture in entry.architectures]


def lacks_rope(matrix: Matrix, package: str, version: Version, rope: str) -> bool:
    return any(rope in e.types for e in _of(model_limits(matrix).unknown_ropes, package, version))


def method_flags(matrix: Matrix, package: str, version: Version, method: str) -> dict[Setting, str]:
    entries = _of(model_limits(matrix).flags, package, version)
    return {setting: method for e in entries if method in e.methods for setting in e.settings}


def method_route(
    matrix: Matrix, package: str, version: Version, quantization: Quantization
) -> Route | None:
    for route in model_limits(matrix).routes:
        if (
            route.method == quantization.method
            and route.package in (None, package)
            and version_within(version, route.versions)
            and (not route.scheme or quantization.scheme in route.scheme)
            and (not route.bits or quantization.bits in route.bits)
            and (not route.trait or route.trait in quantization.traits)
        ):
            return route
    return None
