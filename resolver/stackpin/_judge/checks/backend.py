"""What the attention backend that a launch names refuses: the GPU, the model or another flag."""

from collections.abc import Iterator, Mapping

from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._matrix.commands import CommandReading
from stackpin._matrix.serves import Release


def refusals(
    context: Context, release: Release, reading: CommandReading, name: str, given: Mapping[str, str]
) -> Iterator[str]:
    """What the backend's class refuses, each as the words that follow "refuses NAME"."""
    plan, naming = context.model_plan, reading.backend
    assert naming
    attention = plan.model.attention if plan else None
    is_plain = bool(plan and plan.listed and attention and not attention.mla)
    if plan and (not attention or attention.sparse or plan.mentions("override")):
        return  # such a model may have no use for the choice, or make its own
    # The model's own check reports the backends that serves.toml describes.
    is_said = plan and any(
        plan.passes_over(feature, gpu)
        for gpu in context.gpus
        for feature in context.features(gpu).on
    )

    def refuses(aspect: str, value: object) -> bool:
        return str(value) in release.backend_refuses(name, aspect)

    if not is_said and (gpus := [g.label for g in context.target.gpus if refuses("sm", g.sm)]):
        yield f"on {listing(gpus)}"
    if is_plain and attention and attention.kv_heads > 1 and refuses("attention", "plain"):
        yield "for a model without latent attention"
    dtype, cache, block = map(given.get, (naming.dtype, reading.cache_flag, naming.block))
    if refuses("dtype", naming.dtype_names.get(dtype or "", dtype)):
        yield f"with {naming.dtype} {dtype}"
    if refuses("cache", cache):
        yield f"with {reading.cache_flag} {cache}"
    if is_plain and attention and not refuses("attention", "plain"):
        if not attention.linear_layers and refuses("block", block):  # those resize the blocks
            yield f"with {naming.block} {block}"
        if not is_said and (sizes := [s for s in attention.head_sizes if refuses("head", s)]):
            yield f"for head size {listing(sizes)}"
