"""What a model's weights and KV cache take on the cards. None means "not known".

An engine's own needs (activations, CUDA graphs, its share of the card) are not counted here.
"""

from bisect import bisect_right
from math import gcd

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.model import Model, Weights

GIB = 1 << 30
DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "float8": 1}
# The count from a config was never this many times too high for a family that it does not know.
UNCHECKED_MARGIN = 4

# A sliding layer holds the tokens that are being prefilled beside its window.
_PREFILL_CHUNK = 2048
_LONGEST = 1 << 24  # for a model that states no context of its own
_VOCABULARY_STEP = 64  # vllm and sglang pad it to this, and then split it evenly


class Fit(Struct, frozen=True):
    """How a model is to run on the target."""

    dtype: str
    cards: int
    context: int | None  # None: the model states none, and nothing limits it
    weights_bytes: int | None  # of the whole model, in `dtype`
    kv_bytes_per_token: int | None


def weight_bytes(model: Model, dtype: str = "bfloat16") -> int | None:
    """The whole model in the dtype that it runs in. `model.weights.basis` says how sure it is."""
    weights = model.weights
    return weights.floats * DTYPE_BYTES[dtype] + weights.fixed_bytes if weights else None


def roughly_sized(model: Model) -> Model:
    """With the unchecked count for its lower bound: good for a plan, but not for a verdict."""
    weights = model.weights
    if weights is None or weights.basis != "lower-bound":
        return model
    sizes = (weights.floats * UNCHECKED_MARGIN, weights.fixed_bytes * UNCHECKED_MARGIN)
    return replace(model, weights=Weights("estimated", *sizes))


def kv_bytes_per_token(model: Model, dtype: str = "bfloat16") -> int | None:
    """For the whole model, while no sliding window is full."""
    if not (model.attention and model.attention.cache):
        return None
    values = sum(layers.count * layers.heads * layers.width for layers in model.attention.cache)
    return values * DTYPE_BYTES[dtype]


def kv_bytes(
    model: Model, context: int, dtype: str = "bfloat16", cards: int = 1, *, windows: bool = True
) -> int | None:
    """What one request of `context` tokens takes on each card.

    `windows` is whether the engine frees the tokens that have left a sliding window.
    """
    if not (model.attention and model.attention.cache):
        return None
    values = 0
    for layers in model.attention.cache:
        kept = layers.window + _PREFILL_CHUNK if windows and layers.window else context
        values += layers.count * _share(layers.heads, cards) * layers.width * min(context, kept)
    return values * DTYPE_BYTES[dtype] + _share(model.attention.state_bytes, cards)


def card_bytes(
    model: Model,
    context: int,
    dtype: str = "bfloat16",
    cards: int = 1,
    *,
    kv_dtype: str | None = None,
    windows: bool = True,
) -> int | None:
    """Each card's weights, and its cache for one request where the cache's shape is known."""
    weights = weight_bytes(model, dtype)
    if weights is None:
        return None
    cache = kv_bytes(model, context, kv_dtype or dtype, cards, windows=windows)
    return _share(weights, cards) + (cache or 0)


def longest_context(
    model: Model,
    budget: int,
    dtype: str = "bfloat16",
    cards: int = 1,
    *,
    kv_dtype: str | None = None,
    windows: bool = True,
) -> int | None:
    """The most tokens, up to the model's own, that fit with the weights in `budget` bytes a card.

    It is 0 if the weights do not fit, even by a lower bound.
    """

    def needed(context: int) -> int:
        return card_bytes(model, context, dtype, cards, kv_dtype=kv_dtype, windows=windows) or 0

    if model.weights is None:
        return None
    if needed(0) > budget:
        return 0
    if model.weights.basis == "lower-bound" or kv_bytes_per_token(model) is None:
        return None
    return bisect_right(range(1, (model.context or _LONGEST) + 1), budget, key=needed)


def tensor_parallel_sizes(
    model: Model,
    most: int = 8,
    *,
    expert_parallel: bool = False,
    vision: bool = False,
    least_block: int | None = None,
) -> tuple[int, ...]:
    """The numbers of cards that the model splits over; powers of two if its heads are not known."""
    return tuple(
        cards
        for cards in range(1, most + 1)
        if (model.attention or cards.bit_count() == 1)
        and not split_obstacle(
            model, cards, expert_parallel=expert_parallel, vision=vision, least_block=least_block
        )
    )


def split_obstacle(
    model: Model,
    cards: int,
    *,
    expert_parallel: bool = False,
    vision: bool = False,
    least_block: int | None = None,
) -> str | None:
    """Why tensor parallelism over `cards` fails, if the config shows that it does.

    With `expert_parallel`, each card holds whole experts. With `vision`, that encoder is split too.
    With `least_block`, the engine cuts the experts' blocks down to that size where it must.
    """
    if cards == 1:
        return None
    attention, quantization = model.attention, model.quantization
    if quantization and quantization.method == "bitsandbytes":
        return "a bitsandbytes checkpoint does not load with tensor parallelism"
    if attention:
        if attention.heads % cards:
            return f"{cards} does not divide its {attention.heads} attention heads"
        if (attention.linear_heads or cards) % cards:
            return f"{cards} does not divide its {attention.linear_heads} linear-attention heads"
        for heads in (attention.kv_heads, *(layers.heads for layers in attention.cache)):
            if heads % cards and cards % heads:
                return f"{cards} is neither a divisor nor a multiple of its {heads} KV heads"
    if vision and (model.vision_heads or cards) % cards:
        return f"{cards} does not divide the {model.vision_heads} heads of its vision encoder"
    block = 1
    if quantization:
        block = max(quantization.block_size or (quantization.group_size or 1,))
    experts = () if expert_parallel or not model.expert_size else (model.expert_size,)
    parts = [(size, block) for size in model.intermediate_sizes]
    parts += [(size, least_block or block) for size in experts]
    for size, least in parts:
        if size % cards:
            return f"{cards} does not divide its intermediate size of {size}"
        # A layer that is not made of whole blocks was left unquantised, or is padded.
        if size % block == 0 and gcd(size // cards, block) < min(least, block):
            return (
                f"its intermediate size of {size} over {cards} cards is not a multiple of "
                f"its quantisation block of {block}"
            )
    padded = _share(model.vocabulary or 0, _VOCABULARY_STEP) * _VOCABULARY_STEP
    if padded % cards:
        return f"{cards} does not divide its vocabulary, which is padded to {padded}"
    return None


def _share(total: int, cards: int) -> int:
    """Rounded up: with fewer KV heads than cards, each card holds a copy of one."""
    return -(-total // cards)
