"""Do the model's weights and KV cache fit the cards?"""

from collections.abc import Iterator

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.memory import GIB, kv_bytes, roughly_sized, split_obstacle, weight_bytes
from stackpin._core.remedy import Advice, Remedy, SetFlags, advice
from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._judge.model_plan import MOST_CARDS, ModelPlan

_MOST_SHARE = 0.95  # of a card; the CUDA context and one batch need the rest
_BASES = {"exact": "", "estimated": "about ", "lower-bound": "at least "}
_QUANTISED = {"awq", "bitsandbytes", "fp4", "fp8", "gguf", "gptq", "int8"}


def check_memory(context: Context, plan: ModelPlan) -> Iterator[Finding]:
    target, model = context.target, plan.model
    members = context.find(plan.serving.engine.package)[:1] if plan.serving else []

    def finding(kind: Kind, severity: Severity, message: str, *remedies: Remedy) -> Finding:
        source = Evidence("inferred", "the model's sizes, and the engine's share of a card")
        return context.finding(kind, severity, members, message, remedies, [source])

    parallel = plan.mentions("pipeline-parallel", "-pp")
    by_experts = plan.mentions("expert-parallel", "-ep")
    if not parallel and (obstacle := plan.split_obstacle(plan.cards, by_experts=by_experts)):
        message = f"the model cannot be split over {plan.cards} cards: {obstacle}"
        yield finding(kinds.MODEL_SPLIT, "error", message, *_other_splits(plan, by_experts))
    if target.gpu_count and plan.cards > target.gpu_count and not plan.spreads:
        message = f"the launch uses {plan.cards} cards, and the machine has {target.gpu_count}"
        yield finding(kinds.MODEL_SPLIT, "error", message)
    if not target.gpus:
        return
    if gap := _gap(plan):
        message, fix = gap
        yield finding(
            kinds.MODEL_UNJUDGED, "unknown", f"memory is not judged: {message}", *advice(fix)
        )
        return
    weights = (weight_bytes(model, plan.dtype) or 0) / GIB
    assert target.memory and model.weights
    size = f"{_BASES[model.weights.basis]}{_size(weights)} of weights"
    if weights > _MOST_SHARE * target.memory.gib * plan.cards:
        message = f"{size} do not fit {_machine(plan)}"
        severity: Severity = "error" if target.gpu_count else "unknown"
        if not target.gpu_count and plan.cards >= MOST_CARDS:
            message += ", and several machines are not judged"
        elif (count := target.gpu_count or MOST_CARDS) > plan.cards and not plan.started:
            obstacle = plan.split_obstacle(count)
            message += f", and {obstacle}" if obstacle else ""
        yield finding(kinds.MODEL_MEMORY, severity, message, *_more_room(plan))
    elif model.weights.basis == "lower-bound" or plan.longest(plan.cards) is None:
        message = f"the model has {size}, and its full size in memory is not known"
        if model.weights.basis == "lower-bound":
            rough = (weight_bytes(roughly_sized(model), plan.dtype) or 0) / GIB
            message += f"; a rough count gives {rough:.1f} GiB"
        fix = "Give its hub id or folder, for exact sizes." if model.source == "config" else None
        yield finding(kinds.MODEL_UNJUDGED, "unknown", message, *advice(fix))
    elif plan.context and not plan.holds(plan.cards, plan.context, windows=True):
        room = plan.longest(plan.cards, windows=True)
        message = (
            f"{size} leave room for about {room:,} tokens on {_machine(plan)}, "
            f"not {plan.context:,}, so the server may not start"
        )
        yield finding(kinds.MODEL_MEMORY, "warning", message, *_shorter(plan), *_more_room(plan))
    else:
        yield finding(kinds.MODEL_MEMORY, "note", _sum(plan, size, weights))


def _size(gib: float) -> str:
    return f"{gib:.1f} GiB" if gib >= 0.05 else f"{gib * 1024:.0f} MiB"


def _gap(plan: ModelPlan) -> tuple[str, str | None] | None:
    """Why memory cannot be judged, and what would help."""
    target, model = plan.target, plan.model
    if target.memory is None:
        return "the card's size is not known", "Give --gpu-memory."
    if model.weights is None:
        fix = "Give the model's hub id or folder." if model.source == "config" else None
        return "the size of the weights is not known", fix
    if plan.spreads:
        return "the launch spreads the weights over replicas or machines", None
    on_load = plan.stated("quantization") or _QUANTISED & target.features
    if plan.mentions("offload") or (on_load and not model.quantization):
        return "the weights are offloaded, or quantised as they load", None
    return None


def _machine(plan: ModelPlan) -> str:
    memory = plan.target.memory
    assert memory
    cards = f"{plan.cards} cards" if plan.cards > 1 else "1 card"
    remarks = [
        "the least that it is sold with" * bool(memory.larger and not memory.stated),
        "shared with the system" * memory.unified,
    ]
    return ", ".join(filter(None, [f"{cards} of {memory.gib:.1f} GiB", *remarks]))


def _sum(plan: ModelPlan, size: str, weights: float) -> str:
    model, count, cards = plan.model, plan.target.gpu_count, plan.cards
    usable = (plan.budget(cards) or 0) * cards / GIB
    basis = " (estimated from the config)" * bool(model.weights and model.weights.basis != "exact")
    parts = f"{size.removeprefix('about ')}{basis} in {plan.dtype}"
    if plan.context and (cache := kv_bytes(model, plan.context, plan.dtype, cards, windows=False)):
        cache_gib = min(cache * cards / GIB / (1 + plan.has_fp8_cache), usable - weights)
        cut, whole = not plan.stated_context or not plan.target.context, plan.default_context
        own = f" (cut from {whole:,})" if cut and whole and plan.context < whole else ""
        parts += f" + {_size(cache_gib)} of KV cache for {plan.context:,} tokens{own}"
    how = ""
    if count is None and cards > 1:
        how = "; these are the fewest cards that fit"
    elif count and cards < count:
        how = f"; it uses {cards} of the {count}"
    return f"{parts}, in the {usable:.1f} GiB that the engine has of {_machine(plan)}{how}"


def _shorter(plan: ModelPlan) -> Iterator[Remedy]:
    context = plan.fitting_context
    if context and plan.holds(plan.cards, context):
        flag = plan.spelled("context", context)
        text = f"Limit the context to {context} tokens."
        yield SetFlags((flag,), text=text) if flag and not plan.target.context else Advice(text)


def _other_splits(plan: ModelPlan, by_experts: bool) -> Iterator[Remedy]:
    flag = plan.split_vision and plan.split_vision.keep_whole
    if flag and not split_obstacle(
        plan.model, plan.cards, expert_parallel=by_experts, least_block=plan.least_block
    ):
        yield SetFlags((flag,), text="Keep the vision encoder whole on each card.")
    sizes = plan.splits()
    yield Advice(
        f"It splits over {listing(sizes, None)} cards." if sizes[1:] else "Run it on one card."
    )


def _more_room(plan: ModelPlan) -> Iterator[Remedy]:
    memory, count = plan.target.memory, plan.target.gpu_count
    cards = plan.fewest_cards(plan.splits(max(count or 0, MOST_CARDS)))
    if cards and cards > plan.cards:
        flag = plan.spelled("tensor-parallel", cards)
        text = f"Use {cards} cards."
        yield SetFlags((flag,), text=text) if flag and cards <= (count or cards) else Advice(text)
    by_experts = plan.splits(count or MOST_CARDS, by_experts=True)
    if not cards and (more := plan.fewest_cards(by_experts)):
        yield Advice(
            f"Use {more} cards with expert parallelism, without which it does not split so."
        )
    elif not cards and (stages := _pipeline_stages(plan)):
        yield Advice(f"Use {stages} cards with pipeline parallelism, which stackpin does not plan.")
    if memory and memory.larger and not memory.stated:
        yield Advice(f"Give --gpu-memory {memory.larger[-1]:g} if yours is that model.")
    others = "" if plan.model.quantization else plan.running_quantizations()
    yield Advice(f"Use a checkpoint in {others}." if others else "Use a smaller checkpoint.")


def _pipeline_stages(plan: ModelPlan) -> int | None:
    """The fewest cards that have the room, if the layers are dealt out between them."""
    most = max(plan.target.gpu_count or 0, MOST_CARDS)
    return plan.fewest_cards(tuple(range(plan.cards + 1, most + 1)))
