"""How a stack's engine runs the target's model: dtype, quantisation, cards, context and flags.

A setting that the stack's launch command states is taken as it is. The others are chosen here.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from stackpin._core.deployment import WRITTEN_FOR, script_variable
from stackpin._core.memory import (
    GIB,
    Fit,
    kv_bytes_per_token,
    longest_context,
    roughly_sized,
    split_obstacle,
    tensor_parallel_sizes,
    weight_bytes,
)
from stackpin._core.model import Lengths, Model, Quantization
from stackpin._core.stack import Stack
from stackpin._core.target import Gpu, Target
from stackpin._core.text import listing
from stackpin._judge.flags import (
    flags_for,
    hides_flags,
    long_settings,
    stated_value,
    switches_in,
    usual_launch,
)
from stackpin._judge.overridden_lengths import overridden_lengths
from stackpin._matrix.builds import find_build
from stackpin._matrix.commands import command_reading
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import Setting, features, serving_engine
from stackpin._matrix.fact_ranges import facts_of
from stackpin._matrix.model_limits import (
    Backend,
    ContextRule,
    MethodPlugin,
    SplitVision,
    attention_backends,
    bfloat16_fallback,
    context_rule,
    documented,
    least_block,
    memory_share,
    method_plugin,
    split_vision,
)
from stackpin._matrix.requires import Declared, declared
from stackpin._matrix.serves import (
    LIBRARY,
    Architecture,
    Method,
    find_release,
    measured_releases,
    overflows_float16,
    release_before,
)
from stackpin._matrix.store import Matrix

MOST_CARDS = 8  # that are assumed for one machine
LEAST_CONTEXT = 4096
DTYPE_FEATURES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}

_BFLOAT16_SM = 80
_CONTEXT_STEP = 1024
_DATA_PARALLEL = ("--data-parallel-size", "--dp-size", "--dp")  # the replicas share the experts
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "K": 1 << 10, "M": 1 << 20}
_USUAL_QUANTIZATIONS = (
    Quantization("awq", "W4A16", 4),
    Quantization("gptq", "W4A16", 4),
    Quantization("fp8", "FP8", 8),
)
_USUAL_SHARE = 0.9
# An allowance for activations, CUDA graphs and the CUDA context. A larger card gets larger batches.
_RESERVE_GIB, _RESERVE_SHARE, _ENCODER_GIB = 1.5, 0.05, 1.5


class ModelPlan:
    def __init__(self, target: Target, model: Model, stack: Stack, matrix: Matrix) -> None:
        self.target, self.model, self.stack, self.matrix = target, model, stack, matrix
        serving = serving_engine(stack, matrix)
        self.serving = serving if serving and serving.engine.serve else None
        self.versions = {name: pin.version for name, pin in stack.pins.items() if pin.version}
        self.release = self.serving and find_release(
            matrix, self.serving.engine.package, self.serving.version, self.versions
        )
        if self.serving and stack.launch.args:
            launch = usual_launch(stack.launch, self.serving.engine, self.release)
            self.stack = replace(stack, launch=launch)

    @cached_property
    def listed(self) -> Architecture | None:
        """The model's architecture, if the release lists it."""
        found = map(self.release.architecture, self.model.architectures) if self.release else ()
        return next(filter(None, found), None)

    @cached_property
    def is_documented(self) -> bool:
        """For an engine whose source is not read: whether its maker lists the model."""
        if self.serving is None:
            return False
        package, version = self.serving.engine.package, self.serving.version
        return bool(documented(self.matrix, package, version, self.model.architecture))

    @cached_property
    def declared(self) -> Declared | None:
        """What the engine's public release requires, which holds in its maker's image too."""
        if self.serving is None:
            return None
        package, version = self.serving.engine.package, self.serving.version
        build = find_build(self.matrix, package, version, self.target.cpu)
        return declared(self.target, build, frozenset(), self.matrix) if build else None

    # The launch command

    @cached_property
    def started(self) -> bool:
        """Whether the stack's launch is the real command for this model, and so lacks no flag."""
        name = self.model.name
        return any(word == name or word.endswith(f"={name}") for word in self.stack.launch.args)

    @property
    def is_scripted(self) -> bool:
        """Whether the launch is a serving script, whose variables stand for the flags."""
        return WRITTEN_FOR in self.stack.launch.env

    def stated(self, setting: Setting) -> str | None:
        """The value that the launch gives a setting, under any spelling."""
        return stated_value(self._settings, self.serving.engine, setting) if self.serving else None

    def mentions(self, *parts: str) -> bool:
        return any(part in flag for flag in self._settings for part in parts)

    @cached_property
    def _settings(self) -> dict[str, str]:
        return long_settings(self.stack.launch)

    @cached_property
    def spreads(self) -> bool:
        """Whether the launch deals the weights out in a way that the split does not show."""
        flags = ["--nnodes", *(_DATA_PARALLEL if self.model.experts else ())]
        return any(self._settings.get(flag, "true") != "true" for flag in flags)  # "1" is "true"

    def spelled(self, setting: Setting, value: object = "") -> str | None:
        """The flag with its value in this release's spelling. None if it has no such option."""
        option = self.option(setting)
        return None if option is None else f"{option} {value}".strip()

    def option(self, setting: Setting) -> str | None:
        """An unmeasured release has those of the last before it, and never a later one's."""
        if self.release:
            return self.release.option(setting)
        if not (self.serving and self.serving.engine.serve_for(self.serving.version)):
            return None
        engine, version = self.serving
        if setting != "model" and measured_releases(self.matrix, engine.package):
            earlier = release_before(self.matrix, engine.package, version)
            return earlier.option(setting) if earlier else None
        newest = next(iter(engine.options.get(setting, ())), None)
        return newest if newest is None or newest.startswith("-") else ""

    def model_words(self) -> list[str]:
        """These are not spellings: a path may hold spaces."""
        option, revision = self.option("model"), self.model.revision and self.option("revision")
        words = [] if option is None else [option, self.model.name]
        return list(filter(None, [*words, *([revision, self.model.revision] if revision else [])]))

    def flags(self) -> list[str]:
        """All that it is started with, apart from the model."""
        cards = self.spelled("tensor-parallel", self.cards) if self.cards > 1 else None
        is_unsure = self.model.lengths and not self._context_rule
        is_cut = self.target.context or self.context != self.default_context or is_unsure
        context = self.spelled("context", self.context) if is_cut and self.context else None
        needed = [flag for flag, _ in self.needed_flags()]
        return list(dict.fromkeys(filter(None, [self.dtype_flag(), cards, context, *needed])))

    def needed_flags(self) -> Iterator[tuple[str, str]]:
        """The flags without which the model does not load, each with its reason."""
        has_code = self.needs_remote_code or self.model.tokenizer_code
        if has_code and (flag := self.spelled("trust-remote-code")):
            yield flag, "it brings its own code, which the engine must be allowed to run"
        for method in self.running_methods[:1]:
            for setting, value in method.flags.items():
                if flag := self.spelled(setting, value):
                    yield flag, f"this release does not detect {method.name} by itself"

    @cached_property
    def needs_remote_code(self) -> bool:
        """A tokenizer's code is needed even where the engine bundles the config's."""
        model, version = self.model, self.versions.get(LIBRARY)
        library = find_release(self.matrix, LIBRARY, version) if version else None
        if not (model.remote_code and model.model_type):
            return False
        if library:
            return not library.knows_model_type(model.model_type)
        return not facts_of(self.matrix, LIBRARY).ever("model-type", model.model_type)

    # Dtype and quantisation

    @cached_property
    def stated_dtype(self) -> str | None:
        sources = (self._switched_on, self.target.features)
        found = (dtype for on in sources for dtype, name in DTYPE_FEATURES.items() if name in on)
        named = self.stated("dtype") or script_variable(self.stack.launch, "dtype")
        return named if named in DTYPE_FEATURES else next(found, None)

    @cached_property
    def _switched_on(self) -> set[str]:
        serving = self.serving
        switches = switches_in(self.stack.launch, *serving, self.matrix) if serving else []
        return {name for switch in switches for name in switch.on}

    @cached_property
    def dtype(self) -> str:
        if self.falls_to_float16:
            return "float16"
        return self.stated_dtype or self.suitable_dtype or self._dtypes_in_order[0]

    @cached_property
    def falls_to_float16(self) -> bool:
        """Whether the launch names no dtype, and the engine takes float16 though it overflows."""
        is_left = self.started and not self.stated_dtype and self.model.dtype == "bfloat16"
        converts = is_left and not self.has_bfloat16 and self.converts_bfloat16
        return converts and self.overflows_float16 and self.admits_float16

    @property
    def admits_float16(self) -> bool:
        """Whether the release is known to start this model in float16."""
        release = self.release
        return bool(release and not any(map(release.refuses_float16, self.model.model_types)))

    @cached_property
    def suitable_dtype(self) -> str | None:
        return next((d for d in self._dtypes_in_order if not self.dtype_obstacle(d)), None)

    @cached_property
    def _dtypes_in_order(self) -> list[str]:
        """An engine runs a float32 checkpoint in 16 bits too."""
        half = ["bfloat16", "float16"]
        has_no_choice = self.release and self.option("dtype") is None
        # float16 keeps more of an embedding's digits, and is the engines' own choice for one.
        pools = self.listed and self.listed.tasks == {"pooling"} and self.model.dtype != "bfloat16"
        if self.model.dtype == "float16" or pools or has_no_choice or not self.has_bfloat16:
            half.reverse()
        return [*half, "float32"] if self.overflows_float16 else half

    @cached_property
    def has_bfloat16(self) -> bool:
        return all(gpu.sm >= _BFLOAT16_SM for gpu in self.target.gpus)

    @cached_property
    def overflows_float16(self) -> bool:
        return overflows_float16(self.matrix, self.model)

    def dtype_obstacle(self, dtype: str) -> str | None:
        if dtype == "bfloat16" and not self.has_bfloat16:
            return f"bfloat16 needs sm_{_BFLOAT16_SM}"
        if dtype == "float16" and self.overflows_float16:
            return f"{self.model.model_type} models overflow in float16"
        if dtype == "float32" and self.serving and not self.backends:
            return f"{self.serving.engine.name} is not known to run in float32"
        methods = self._methods_for_gpus
        if methods and not any(not m.dtypes or dtype in m.dtypes for m in methods):
            return f"{methods[0].name} does not run in {dtype}"
        return None

    def dtype_flag(self) -> str | None:
        """It is left to the engine only where that takes the checkpoint's own."""
        is_own = self.dtype == self.model.dtype and "dtype" not in self.model.new_keys
        if self.serving is None or (is_own and self.dtype != "float32"):
            return None
        return self.dtype_spelled(self.dtype)

    def dtype_spelled(self, dtype: str) -> str | None:
        on = [DTYPE_FEATURES[dtype]]
        switch = flags_for(self.serving, self.matrix, on=on) if self.serving else ()
        return switch[0] if switch else self.spelled("dtype", dtype)

    @property
    def converts_bfloat16(self) -> bool:
        """Whether the engine leaves bfloat16 by itself on a GPU that lacks it."""
        known = self.release and bfloat16_fallback(
            self.matrix, self.release.package, self.release.version
        )
        return not known or known.becomes != "error"

    @cached_property
    def methods(self) -> tuple[Method, ...] | None:
        """The release's ways to run the checkpoint's quantisation. None: not known, or no need."""
        quantization = self.model.quantization
        methods = self._methods_of(quantization) if quantization else None
        if (plugin := self.method_plugin) and self._has(plugin):
            methods = (Method(plugin.method, plugin.lowest_sm, frozenset()),)
        forced = tuple(m for m in methods or () if m.name == self.stated("quantization"))
        return forced or methods

    @cached_property
    def method_plugin(self) -> MethodPlugin | None:
        """The package that this release leaves the checkpoint's quantisation to."""
        serving, quantization = self.serving, self.model.quantization
        if not (serving and quantization):
            return None
        package = serving.engine.package
        return method_plugin(self.matrix, package, serving.version, quantization.method)

    def _has(self, plugin: MethodPlugin) -> bool:
        engine = self.stack.pins.get(plugin.package)
        return plugin.plugin in self.stack.pins or bool(engine and plugin.extra in engine.extras)

    def _methods_of(self, quantization: Quantization) -> tuple[Method, ...] | None:
        """In an engine with several cores, one of them must have the architecture too."""
        methods = self.release.methods(quantization) if self.release else None
        cores = self.listed.backends if self.listed else None
        if not (methods and cores):
            return methods
        return tuple(m for m in methods if not m.backends or m.backends & cores)

    @cached_property
    def _methods_for_gpus(self) -> list[Method]:
        return [m for m in self.methods or () if all(m.runs(gpu.sm) for gpu in self.target.gpus)]

    @cached_property
    def running_methods(self) -> list[Method]:
        return [m for m in self._methods_for_gpus if not m.dtypes or self.dtype in m.dtypes]

    def running_quantizations(self) -> str:
        """Those of the usual ones that this release runs on the GPUs, such as "AWQ or GPTQ"."""
        # Being told to use FP8 does not help someone whose FP8 checkpoint was refused.
        own = (self.model.quantization and self.model.quantization.scheme) or ""
        running = [
            quantization.method.upper()
            for quantization in _USUAL_QUANTIZATIONS
            if not own.startswith(quantization.method.upper())
            for methods in [self._methods_of(quantization)]
            if any(
                all(m.runs(g.sm) for g in self.target.gpus) and m.lowest_sm for m in methods or ()
            )
        ]
        return listing(running).replace(" and ", " or ")

    @cached_property
    def features(self) -> frozenset[str]:
        """Those that follow from the model."""
        model, quantization = self.model, self.model.quantization
        scheme = (quantization and quantization.scheme) or ""
        holds = {
            DTYPE_FEATURES[self.dtype]: True,
            "fp8": scheme.startswith("FP8"),
            "fp4": "FP4" in scheme and bool(quantization and quantization.method != "bitsandbytes"),
            "fp8-kv-cache": self.takes_cache,
            "int8": scheme == "W8A8",
            "marlin": any("marlin" in method.name for method in self.running_methods[:1]),
            "moe": bool(model.experts),
            "mla": bool(model.attention and model.attention.mla),
            "multimodal": model.multimodal,
            "tensor-parallel": self.cards > 1,
        }
        on = {name for name, held in holds.items() if held}
        if quantization and quantization.method in features(self.matrix):
            on.add(quantization.method)
        return frozenset(on)

    # Attention

    @cached_property
    def backends(self) -> list[Backend]:
        """Empty if nothing is known of them."""
        if self.serving is None:
            return []
        return attention_backends(self.matrix, self.serving.engine.package, self.serving.version)

    def takes_model(self, backend: Backend, gpu: Gpu) -> bool:
        attention = self.model.attention
        if attention is None or attention.mla:
            return backend.runs_on(gpu.sm)
        return (
            backend.runs_on(gpu.sm)
            and all(map(backend.takes_head_size, attention.head_sizes))
            and (not attention.sinks or backend.has_sinks(gpu.sm))
        )

    def passes_over(self, feature: str, gpu: Gpu | None) -> bool:
        """Whether the engine skips this backend, which it would take for another model."""
        named = [backend for backend in self.backends if backend.feature == feature]
        return bool(gpu and named and not any(self.takes_model(each, gpu) for each in named))

    # Memory

    @cached_property
    def cards(self) -> int:
        """Those of the launch; else all that the machine has and can use; else the fewest."""
        count = self.target.gpu_count
        if self.started and self.mentions("pipeline-parallel", "-pp"):
            return count or 1
        if (stated := self.stated("tensor-parallel")) and stated.isdecimal() and len(stated) < 5:
            return int(stated) or 1
        if self.started:
            return 1
        splits = self.splits(count or MOST_CARDS)
        return splits[-1] if count else self.fewest_cards(splits) or splits[-1]

    @cached_property
    def split_vision(self) -> SplitVision | None:
        """Its entry, if this launch splits the model's vision encoder too."""
        if self.serving is None:
            return None
        engine, version = self.serving
        entry = split_vision(self.matrix, engine.package, version, self.model.model_type)
        return entry if entry and not self.mentions(*entry.unless) else None

    @cached_property
    def least_block(self) -> int | None:
        """The size down to which this release cuts the blocks of the checkpoint's experts."""
        serving, quantization = self.serving, self.model.quantization
        if not (serving and quantization):
            return None
        package, sms = serving.engine.package, [gpu.sm for gpu in self.target.gpus]
        return least_block(self.matrix, package, serving.version, quantization.method, sms)

    def splits(self, most: int = MOST_CARDS, *, by_experts: bool = False) -> tuple[int, ...]:
        vision = self.split_vision is not None
        return tensor_parallel_sizes(
            self.model,
            most,
            expert_parallel=by_experts,
            vision=vision,
            least_block=self.least_block,
        )

    def split_obstacle(self, cards: int, *, by_experts: bool = False) -> str | None:
        vision = self.split_vision is not None
        return split_obstacle(
            self.model,
            cards,
            expert_parallel=by_experts,
            vision=vision,
            least_block=self.least_block,
        )

    def fewest_cards(self, splits: tuple[int, ...]) -> int | None:
        return next((cards for cards in splits if self.holds(cards, self.least_context)), None)

    def holds(self, cards: int, context: int, windows: bool = False) -> bool:
        """Whether nothing, not even a rough count, says that they are too few."""
        longest = self.longest(cards, windows)
        return longest is None or longest >= min(context, self.context_limit or context)

    @cached_property
    def _context_rule(self) -> ContextRule | None:
        serving = self.serving
        return serving and context_rule(self.matrix, serving.engine.package, serving.version)

    @cached_property
    def overridden_lengths(self) -> Lengths | None:
        """The config's, if the launch replaces any."""
        if not self.mentions("rope", "override"):
            return None
        return overridden_lengths(self.model, self._settings, self.release, self.matrix)

    @cached_property
    def default_context(self) -> int | None:
        """What the engine takes if the command names none."""
        rule, lengths = self._context_rule, self.overridden_lengths or self.model.lengths
        return rule.default(lengths) if rule and lengths else self.model.context

    @cached_property
    def context_limit(self) -> int | None:
        """The most that the engine accepts; the model's own, where it accepts any."""
        rule, lengths = self._context_rule, self.overridden_lengths or self.model.lengths
        return (rule and lengths and rule.limit(lengths)) or self.model.context

    @property
    def admits_any_context(self) -> bool:
        return bool(self._context_rule and not self._context_rule.refuses)

    @property
    def least_context(self) -> int:
        return self.stated_context or min(LEAST_CONTEXT, self.default_context or LEAST_CONTEXT)

    @cached_property
    def stated_context(self) -> int | None:
        flag = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)([km]?)", self.stated("context") or "")
        if self.target.context or not flag:
            return self.target.context
        # Settings are in lower case, and to vllm a capital is the binary unit.
        binary = any(word.rpartition("=")[2] == flag[0].upper() for word in self.stack.launch.args)
        return int(float(flag[1]) * _UNITS[flag[2].upper() if binary else flag[2]])

    @cached_property
    def context(self) -> int | None:
        own = self.default_context
        if self.stated_context or (self.started and not self.stated("context")):
            return self.stated_context or own
        return self.fitting_context

    @cached_property
    def fitting_context(self) -> int | None:
        own, longest = self.default_context, self.longest(self.cards)
        if own is None or longest is None or longest >= own:
            return own
        return max(longest // _CONTEXT_STEP * _CONTEXT_STEP, min(own, LEAST_CONTEXT))

    def longest(self, cards: int, windows: bool = False) -> int | None:
        """The most tokens that fit. Without `windows`, it holds for engines that free none."""
        budget = self.budget(cards)
        if budget is None:
            return None
        kv_dtype = "float8" if self.has_fp8_cache else None
        return longest_context(
            self._sized, budget, self.dtype, cards, kv_dtype=kv_dtype, windows=windows
        )

    @cached_property
    def _sized(self) -> Model:
        return replace(roughly_sized(self.model), context=self.context_limit)

    @property
    def has_fp8_cache(self) -> bool:
        return self.takes_cache or "fp8-kv-cache" in self.target.features | self._switched_on

    @cached_property
    def takes_cache(self) -> bool:
        """Whether the engine takes an FP8 KV cache because the checkpoint asks for one."""
        quantization = self.model.quantization
        if not (self.release and quantization and self.release.takes_cache(quantization)):
            return False
        is_latent = self.model.attention and self.model.attention.mla
        if is_latent and quantization.method == "compressed-tensors":
            return False  # only the plain attention layer reads its scheme
        assert self.serving
        engine = self.serving.engine
        stated = self._settings.get(command_reading(self.matrix, engine).cache_flag, "auto")
        return stated == "auto" and not hides_flags(self.stack.launch, engine)

    def plain_cache_flag(self) -> str | None:
        """What makes this release keep its cache in the model's dtype instead."""
        if not (self.serving and self.takes_cache) or self.dtype == "float32":
            return None
        reading = command_reading(self.matrix, self.serving.engine)
        works = reading.plain_cache and version_within(self.serving.version, reading.plain_cache)
        return f"{reading.cache_flag} {self.dtype}" if works else None

    def budget(self, cards: int) -> int | None:
        """The bytes of one card that the engine has for weights and KV cache."""
        if self.target.memory is None:
            return None
        card, serving = self.target.memory.gib, self.serving
        known = serving and memory_share(self.matrix, serving.engine.package, serving.version)
        share = known.fraction(card, cards) if known else _USUAL_SHARE
        if known and re.fullmatch(r"0?\.[0-9]+|1(\.0*)?|true", self.stated("memory-share") or ""):
            share = float((self.stated("memory-share") or "").replace("true", "1"))
        reserve = _RESERVE_GIB + _RESERVE_SHARE * card + _ENCODER_GIB * self.model.multimodal
        if known and known.holds == "weights-and-cache":
            return int(share * card * GIB)
        if known and known.holds == "cache":
            weights = (weight_bytes(self.model, self.dtype) or 0) / cards / GIB
            free = card - reserve - weights
            return int((weights + min(free, share * free)) * GIB)
        return int((share * card - reserve) * GIB)

    @property
    def fit(self) -> Fit:
        weights = self.model.weights
        exact = weight_bytes(self.model, self.dtype)
        return Fit(
            self.dtype,
            self.cards,
            self.context,
            exact if weights and weights.basis != "lower-bound" else None,
            kv_bytes_per_token(self.model, self.dtype),
        )
