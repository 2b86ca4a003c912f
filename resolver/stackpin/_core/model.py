"""A model, as far as judging a stack needs it. None always means "the files do not say"."""

import json
import zlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stackpin._core.errors import InputError
from stackpin._core.text import redact

# The bounds hold for a lock's header, which anyone may edit.
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Size = Annotated[int, Meta(ge=1, le=1 << 62)]
_Text = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f\u2028\u2029]+\Z")]

GGUF = "gguf"
# Config keys whose absence breaks some release, and that a rule may therefore ask about.
OPTIONAL_KEYS = ("head_dim",)

# What some kernels cannot take: weights that are reordered between groups, and zero points.
Trait = Literal["act-order", "asymmetric"]
# What a newer tool writes into a model's files, and an older reader refuses or ignores. The first
# two count only where the config lacks the key that older readers know.
NewKey = Literal["rope_parameters", "dtype", "zp_dtype", "TokenizersBackend"]

# What loads a file of the model's own code.
Part = Literal["config", "tokenizer", "processor", "model"]


class Quantization(Struct, frozen=True, omit_defaults=True):
    method: _Text  # quant_method, in lower case: "awq", "fp8", "compressed-tensors", "modelopt"
    # "W4A16", "W8A8", "FP8", "NVFP4", "MXFP4", "NF4". Weight-only floats end in "A16".
    scheme: _Text | None = None
    bits: _Size | None = None
    group_size: _Size | None = None
    block_size: tuple[_Size, _Size] | None = None
    kv_cache_bits: _Size | None = None  # where the checkpoint asks for a quantised KV cache
    traits: tuple[_Text, ...] = ()  # each is a Trait


class Lengths(Struct, frozen=True, omit_defaults=True):
    """What a config says of its context. Each engine derives a limit from it in its own way."""

    positions: _Size  # the least of max_position_embeddings and its other spellings
    declared: _Size | None = None  # model_max_length
    rope: _Text | None = None  # the type of the rope scaling
    factor: Annotated[float, Meta(gt=0, le=1 << 31)] = 1
    original: _Size | None = None  # the length before that scaling
    encoder: _Size | None = None  # the limit in an embedding model's other files


class KvLayers(Struct, frozen=True, omit_defaults=True):
    """Layers whose KV caches have one shape."""

    count: _Size
    heads: _Size  # 1 for a latent, which cannot be split between cards
    width: _Size  # values that each head keeps for a token, keys and values together
    window: _Size | None = None


class Attention(Struct, frozen=True, omit_defaults=True):
    heads: _Size
    kv_heads: _Size
    head_size: _Size | None = None  # under MLA, that of the latent, as the backends see it
    global_head_size: _Size | None = None  # of the full layers, where theirs differs
    mla: bool = False
    sparse: bool = False  # MLA with an indexer
    sinks: bool = False
    soft_cap: bool = False  # of the attention logits
    sliding_window: _Size | None = None
    linear_layers: _Count = 0  # gated-delta or state-space layers, which keep no KV cache
    gated_delta: bool = False
    linear_heads: _Size | None = None
    state_bytes: _Count = 0  # what all linear layers keep for one request
    cache: tuple[KvLayers, ...] = ()  # empty: not known

    @property
    def head_sizes(self) -> tuple[int, ...]:
        """Every size that an attention backend must take."""
        return tuple(filter(None, (self.head_size, self.global_head_size)))


class Weights(Struct, frozen=True, omit_defaults=True):
    """What an engine loads. `_core.memory.weight_bytes` gives the size in a dtype."""

    basis: Literal["exact", "estimated", "lower-bound"]  # a lower bound proves no fit
    floats: _Count = 0  # values that are cast to the dtype that the model runs in
    fixed_bytes: _Count = 0  # quantised values and their scales


class CodeFile(Struct, frozen=True, omit_defaults=True):
    name: _Text
    parts: tuple[_Text, ...]  # each is a Part
    imports: tuple[_Text, ...] = ()  # each "module:name" that it needs and some release lacks
    modules: tuple[_Text, ...] = ()  # the top-level ones that must be installed
    passages: tuple[_Text, ...] = ()  # the keys of the rules' patterns that it matches


class Code(Struct, frozen=True, omit_defaults=True):
    """What the files that `auto_map` names ask of a stack."""

    files: tuple[CodeFile, ...] = ()
    searched: str = ""  # the keys of all patterns, since a later rule may have another
    unread: tuple[tuple[_Text, _Text], ...] = ()  # a Part, and why

    def has_read(self, part: Part) -> bool:
        return part not in dict(self.unread) and any(part in file.parts for file in self.files)


def passage_key(pattern: str) -> str:
    return f"{zlib.crc32(pattern.encode()):08x}"


class Model(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    name: _Text  # as a launch command gives it: a hub id without its revision, or a path
    # "config" is a lone config, which no engine can be started on. A GGUF file counts as a folder.
    source: Literal["hub", "folder", "config"] = "hub"
    revision: _Text | None = None  # as it was asked for
    commit: _Text | None = None  # the one that was read
    architectures: tuple[_Text, ...] = ()
    model_type: _Text | None = None
    gguf: _Text | None = None  # the architecture that a GGUF file names: "qwen3moe"
    text_model_type: _Text | None = None  # that of the language model inside
    encoder_types: tuple[_Text, ...] = ()  # those of its vision and audio encoders
    vision_heads: _Size | None = None  # the attention heads of its vision encoder
    absent_keys: tuple[_Text, ...] | None = None  # those of OPTIONAL_KEYS that its config lacks
    dtype: _Text | None = None  # of the checkpoint: "bfloat16"
    rope_types: tuple[_Text, ...] = ()  # apart from "default"
    new_keys: tuple[_Text, ...] = ()  # each is a NewKey
    remote_code: tuple[_Text, ...] = ()  # the keys of auto_map: "AutoConfig"
    tokenizer_code: bool = False  # whether tokenizer_config.json has an auto_map
    code: Code | None = None  # None: it names none, or only its config was given
    quantization: Quantization | None = None
    multimodal: bool = False
    layers: _Size | None = None
    hidden_size: _Size | None = None
    attention: Attention | None = None
    intermediate_sizes: tuple[_Size, ...] = ()  # of dense layers and shared experts
    experts: _Size | None = None
    expert_size: _Size | None = None  # the intermediate size of a routed expert
    vocabulary: _Size | None = None
    context: _Size | None = None  # as its makers mean it
    lengths: Lengths | None = None  # None: every engine takes `context`
    weights: Weights | None = None
    notes: tuple[_Text, ...] = ()  # what could not be read

    @property
    def architecture(self) -> str | None:
        return self.architectures[0] if self.architectures else None

    @property
    def model_types(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.model_type, self.text_model_type)))

    @property
    def is_described(self) -> bool:
        """Whether its config is whole, so that what it does not state, the model lacks."""
        return self.layers is not None

    @property
    def reference(self) -> str:
        """What `--model` takes to read it again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def to_json(self) -> str:
        """One line of ASCII."""
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, line: str) -> "Model":
        """Keys that a later release added are ignored."""
        try:
            return msgspec.convert(json.loads(line), cls)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InputError(f"the stored model is damaged: {redact(str(error))}") from None
