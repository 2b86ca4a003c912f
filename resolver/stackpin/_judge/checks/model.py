"""Can the stack load the target's model: its architecture, config, quantisation and dtype?"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.memory import DTYPE_BYTES
from stackpin._core.model import Quantization
from stackpin._core.remedy import Advice, ChangePins, PinChange, Remedy, SetFlags, advice
from stackpin._core.requirements import name_of, range_of
from stackpin._core.target import Gpu
from stackpin._core.text import listing
from stackpin._judge.checks.memory import check_memory
from stackpin._judge.checks.model_code import check_model_code
from stackpin._judge.context import Context
from stackpin._judge.flags import is_set, settings
from stackpin._judge.identify import breaks_bound
from stackpin._judge.model_needs import (
    evidence,
    library_fault,
    library_faults,
    quantization_requirements,
)
from stackpin._judge.model_plan import DTYPE_FEATURES, ModelPlan
from stackpin._matrix.fact_ranges import facts_of
from stackpin._matrix.model_limits import lacks_rope, model_limits
from stackpin._matrix.serves import (
    LIBRARY,
    Release,
    find_release,
    measured_releases,
    releases_listing,
    releases_where,
)
from stackpin._matrix.store import Matrix

RESOLVE_IT = "Find a release that serves it with `stackpin resolve --model`."

_USUAL_HEADS = {64, 128, 256}  # every measured backend takes these
_ALLOWS_LONGER = re.compile(r"_ALLOW_\w*LONG")  # the variable that lifts an engine's limit


def check_model(context: Context) -> list[Finding]:
    """If the engine cannot load the model at all, its other needs are left unsaid."""
    plan = context.model_plan
    if plan is None:
        return []
    check = _Check(context, plan)
    found = list(check.architecture())
    if any(finding.severity == "error" for finding in found):
        return found
    found += [*check.config(), *check.context(), *check.library(), *check.quantization()]
    found += [*check.dtype(), *check.attention(), *check.flags()]
    found += [*check_memory(context, plan), *check_model_code(context, plan), *check.unread()]
    return list(map(_for_script, found)) if plan.is_scripted else found


def _for_script(finding: Finding) -> Finding:
    """The script's last command takes no such flags, and the cards are reserved apart."""
    remedies = (
        Advice(f"{each.text} Change the script's settings, or write the file again.")
        if isinstance(each, SetFlags) and each.text
        else each
        for each in finding.remedies
    )
    return replace(finding, remedies=tuple(remedies))


def architecture_findings(context: Context) -> list[Finding]:
    return list(_Check(context, context.model_plan).architecture()) if context.model_plan else []


def _releases_running(matrix: Matrix, package: str, quantization: Quantization) -> list[Version]:
    return releases_where(matrix, package, lambda release: release.methods(quantization))


class _Check:
    def __init__(self, context: Context, plan: ModelPlan) -> None:
        self._context, self._plan, self._model = context, plan, plan.model
        self._release, self._matrix = plan.release, context.matrix
        self._package = plan.serving.engine.package if plan.serving else LIBRARY
        self._members = context.find(self._package)[:1]
        self._engine = str(self._members[0]) if self._members else "the stack"

    def architecture(self) -> Iterator[Finding]:
        plan, release, name = self._plan, self._release, self._model.architecture
        if plan.serving is None:
            if not self._members:
                message = "the stack has no engine or transformers of a known release to judge for"
                fix = "Pin the engine, or the package that loads the model."
                yield self._unjudged(f"{message} {self._model.name}", fix)
        elif name is None:
            yield self._unjudged(f"{self._model.name} names no architecture")
        elif release is None:
            yield from self._documented(name)
        elif self._is_draft(release, name):
            message = f"{name} runs only as a draft for speculative decoding"
            fix = "Give the model that it drafts for."
            yield self._finding(kinds.MODEL_ARCHITECTURE, "error", message, advice(fix))
        elif plan.listed is None:
            yield self._unlisted(release, name)

    def _is_draft(self, release: Release, name: str) -> bool:
        """A release that does not list a draft cannot serve it by a fallback either."""
        listed = self._plan.listed
        if listed is None:
            for version in releases_listing(self._matrix, release.package, name)[-1:]:
                other = find_release(self._matrix, release.package, version)
                listed = other.architecture(name) if other else None
        return listed is not None and listed.tasks == {"draft"}

    def _documented(self, name: str) -> Iterator[Finding]:
        if not self._plan.is_documented:
            message = f"no source or document of {self._engine} that was read lists {name}"
            fix = "Measure it with `stackpin matrix update`."
            remedies = advice(fix if measured_releases(self._matrix, self._package) else None)
            yield self._finding(kinds.MODEL_ARCHITECTURE, "unknown", message, remedies)

    def _unlisted(self, release: Release, name: str) -> Finding:
        model = self._model
        message = f"{self._engine} does not list {name}"
        listing_it = releases_listing(self._matrix, release.package, name)
        where = self._span(listing_it)
        message += f", which {where}" if where else ", and no measured release does"
        if plugin := release.plugin(name):
            fix = f"Install the plugin at {plugin}, which stackpin does not judge."
            return self._finding(kinds.MODEL_ARCHITECTURE, "error", message, advice(fix))
        if release.falls_back(multimodal=model.multimodal, moe=bool(model.experts)):
            message += f". It would try {LIBRARY}' own code, which may fail"
            # A model that later gets code of its own seldom runs without it.
            is_later = listing_it and listing_it[-1] > release.version
            severity: Severity = "warning" if is_later else "unknown"
            return self._finding(kinds.MODEL_ARCHITECTURE, severity, message, self._resolve_it())
        return self._finding(kinds.MODEL_ARCHITECTURE, "error", message, self._resolve_it())

    def config(self) -> Iterator[Finding]:
        release, serving, listed = self._release, self._plan.serving, self._plan.listed
        if release and (
            LIBRARY in listed.backends
            if listed
            else release.falls_back(
                multimodal=self._model.multimodal, moe=bool(self._model.experts)
            )
        ):
            return  # the library's code runs it, without the engine's table of rope types
        for rope in self._model.rope_types:
            stated = serving and lacks_rope(self._matrix, self._package, serving.version, rope)
            if stated or (release and release.knows_rope(rope) is False):
                message = f"{self._engine} does not know the model's rope type {rope}"
                yield self._finding(kinds.MODEL_CONFIG, "error", message, self._resolve_it())

    def context(self) -> Iterator[Finding]:
        plan, model = self._plan, self._model
        wanted, limit = plan.stated_context, plan.context_limit
        if not (wanted and limit and wanted > limit):
            return
        if plan.admits_any_context and (plan.overridden_lengths or plan.mentions("rope")):
            return  # it has no limit of its own to compare
        message = f"{model.name} holds {limit:,} tokens, not {wanted:,}"
        fix = f"Ask for {limit} at most, or extend the config's rope scaling."
        if model.lengths and model.lengths.encoder:
            fix = f"Ask for {limit} at most."
        elif plan.overridden_lengths:
            message = (
                f"{self._engine} reads the config, with the launch's changes, "
                f"as {limit:,} tokens, not {wanted:,}"
            )
            fix = f"Ask for {limit} at most, or override max_position_embeddings too."
        elif wanted <= (model.context or 0):
            message = f"{self._engine} reads the config as {limit:,} tokens, not {wanted:,}"
            fix = f"Ask for {limit} at most, or set max_position_embeddings to {model.context}."
        variable, value = self._lifting_variable()
        if value == "true":
            # With a scaled rope, the variable is how such a release is told the longer length.
            if wanted > self._scaled_length():
                message += f"; {variable} lets it start, but longer prompts may fail"
                yield self._finding(kinds.MODEL_CONTEXT, "note", message, ())
            return
        allowed = value not in ("", "false", "no")
        allowed |= plan.admits_any_context and not plan.target.context
        severity: Severity = "warning" if allowed or plan.mentions("rope", "override") else "error"
        yield self._finding(kinds.MODEL_CONTEXT, severity, message, advice(fix))

    def _lifting_variable(self) -> tuple[str, str]:
        """This engine's variable that allows a longer context, and its value. Empty if unset."""
        serving = self._plan.serving
        prefix = serving.engine.name.upper() if serving else ""
        given = settings(self._plan.stack.launch).items()
        own = (each for each in given if each[0].startswith(prefix) and self._may_read(each[0]))
        return next((each for each in own if _ALLOWS_LONGER.search(each[0])), ("", ""))

    def _may_read(self, variable: str) -> bool:
        """Not every engine's variables are measured."""
        if self._release is None or self._release.reads(variable):
            return True
        return not facts_of(self._matrix, self._package).ever("variable", variable)

    def _scaled_length(self) -> float:
        """What the model holds, whatever the engine makes of its config."""
        if lengths := self._plan.overridden_lengths:
            return (lengths.original or lengths.positions) * lengths.factor
        return self._model.context or 0

    def library(self) -> Iterator[Finding]:
        plan = self._plan
        member = next(iter(self._context.find(LIBRARY)), None)
        if member is None and not (plan.release and all(library_faults(plan).values())):
            yield from self._declared_library()
            return
        fault = library_fault(plan, member.version) if member and member.version else None
        if member and member.version and not fault:
            if not find_release(self._matrix, LIBRARY, member.version):
                yield self._unjudged(f"{member} is not measured, so the model's config may fail")
            return
        allowed = member.pin.specifier if member and not member.version else SpecifierSet()
        in_range = list(allowed.filter(measured_releases(self._matrix, LIBRARY)))[::-1]
        if not (fault or (in_range and all(library_fault(plan, each) for each in in_range))):
            return
        faults = library_faults(plan)
        remedies = advice(f"No measured {LIBRARY} loads it with {self._engine}.")
        if member and not all(faults.values()):
            good = SpecifierSet(range_of({v: not text for v, text in faults.items()}))
            remedies = (ChangePins((PinChange.into(LIBRARY, member.pin.stated, good),)),)
        subject = f"releases like {member}" if fault else f"all {LIBRARY}{allowed} releases"
        message = f"{self._model.name} does not load: {subject} {fault or faults[in_range[0]]}"
        members = [*([member] if member else []), *self._members]
        found = self._context.finding(
            kinds.MODEL_CONFIG, "error", members, message, remedies, [evidence(plan)]
        )
        is_unread = plan.serving and not plan.release
        yield found.only_if(f"{self._engine} has no config class for it") if is_unread else found

    def _declared_library(self) -> Iterator[Finding]:
        """Where the stack does not give its transformers, the engine's own bound does."""
        plan = self._plan
        for bound in plan.declared.on(LIBRARY) if plan.declared else ():
            in_range = bound.specifier.filter(measured_releases(self._matrix, LIBRARY))
            faults = [library_fault(plan, version) for version in in_range]
            if faults and all(faults):
                which = "releases in that range" if bound.specifier else "measured releases"
                message = (
                    f"{self._engine} reads the config with {bound}, whose {which} {faults[-1]}"
                )
                # Makers of new models have their users install one that is beyond the bound.
                is_open = plan.release and not plan.stack.image
                message += f"; only if {LIBRARY} is not upgraded afterwards" * bool(is_open)
                severity: Severity = "warning" if is_open else "error"
                found = self._finding(kinds.MODEL_CONFIG, severity, message, self._resolve_it())
                yield replace(found, evidence=(evidence(plan),))

    def quantization(self) -> Iterator[Finding]:
        plan, quantization = self._plan, self._model.quantization
        yield from self._stated_method()
        if quantization is None:
            return
        names = (quantization.method, (quantization.scheme or "").lower())
        name = " ".join(dict.fromkeys(filter(None, names)))
        gpus = self._context.target.gpus
        if plan.methods is None:
            yield self._unjudged(f"whether {self._engine} runs {name} checkpoints is not known")
        elif not plan.methods:
            message, plugin = self._lacks_method(name, quantization), plan.method_plugin
            remedies = advice(f"Install {plugin.plugin}." if plugin else None) + self._resolve_it()
            yield self._finding(kinds.MODEL_QUANTIZATION, "error", message, remedies)
        elif old := [gpu for gpu in gpus if not any(m.runs(gpu.sm) for m in plan.methods)]:
            floor = min(method.lowest_sm or 0 for method in plan.methods)
            labels = listing(gpu.label for gpu in old)
            message = f"{self._engine} runs {name} checkpoints from sm_{floor}, not on {labels}"
            others = plan.running_quantizations() or "16 bits"
            fix = f"Use a newer GPU, or a checkpoint in {others}."
            yield self._finding(kinds.MODEL_QUANTIZATION, "error", message, advice(fix))
        elif gpus and {method.lowest_sm for method in plan.running_methods} == {None}:
            yield self._unjudged(f"{self._engine} states no lowest GPU for {name} checkpoints")
        yield from self._packages()

    def _stated_method(self) -> Iterator[Finding]:
        """No engine makes AWQ or GPTQ weights as it loads, or reads another format as one."""
        plan, quantization = self._plan, self._model.quantization
        stated = (plan.stated("quantization") or "").removesuffix("_marlin")
        own = quantization.method if quantization else None
        takes = {each.name: each.takes for each in reversed(model_limits(plan.matrix).formats)}
        is_distinct = takes.get(stated) in (("none", "unquantised") if own else ("none",))
        if not is_distinct or own not in (None, *takes) or own == stated:
            return
        if own or self._model.is_described:
            message = f"the launch asks for {stated}, and the config states {own or 'no method'}"
            fix = (
                f"Leave out {plan.option('quantization')}, or use a checkpoint in {stated.upper()}."
            )
            # An early checkpoint states its method only in a file of the quantiser's.
            severity: Severity = "error" if own else "warning"
            yield self._finding(kinds.MODEL_QUANTIZATION, severity, message, advice(fix))

    def _lacks_method(self, name: str, quantization: Quantization) -> str:
        release = self._release
        assert release
        if release.methods(quantization):
            return f"no core of {self._engine} has both {self._model.architecture} and {name}"
        form = release.refused_form(quantization) or " ".join(quantization.traits)
        where = self._span(self._matrix.once(_releases_running, self._package, quantization))
        message = f"{self._engine} has no {name}{f' ({form})' * bool(form)} support"
        return message + f", which {where}" * bool(where)

    def _packages(self) -> Iterator[Finding]:
        context = self._context
        for added in quantization_requirements(self._plan):
            requirement = added.requirement
            found = context.find(name_of(requirement))
            if found and not breaks_bound(found[0], requirement):
                continue
            old = found[0].pin.stated if found else None
            remedy = ChangePins((PinChange.into(name_of(requirement), old, requirement.specifier),))
            message = f"{self._engine} needs {requirement} for this model: {added.reason}"
            certain = found or context.stack.complete
            severity: Severity = "error" if certain else "warning"
            yield self._finding(kinds.MODEL_PACKAGE, severity, message, [remedy])

    def dtype(self) -> Iterator[Finding]:
        plan, stated = self._plan, self._plan.stated_dtype
        if plan.suitable_dtype is None:
            reasons = filter(None, map(plan.dtype_obstacle, DTYPE_FEATURES))
            gpus = listing(gpu.label for gpu in self._context.target.gpus) or "this target"
            message = f"no dtype suits the model on {gpus}: {listing(reasons)}"
            fix = "Use a GPU with bfloat16, or another checkpoint."
            yield self._finding(kinds.MODEL_DTYPE, "error", message, advice(fix))
        elif plan.falls_to_float16 or self._is_launched_in_overflow():
            message = f"{self._engine} starts it in float16, and its answers may be empty or wrong"
            message += f": {plan.dtype_obstacle('float16')}"
            remedies = self._use(plan.suitable_dtype)
            if not plan.has_bfloat16:
                remedies += advice("Use a GPU with bfloat16, since float32 doubles the weights.")
            yield self._finding(kinds.MODEL_DTYPE, "warning", message, remedies)
        elif stated and (obstacle := plan.dtype_obstacle(stated)) and stated != "float32":
            message = f"the model cannot run in {stated}: {obstacle}"
            yield self._finding(kinds.MODEL_DTYPE, "error", message, self._use(plan.suitable_dtype))
        elif plan.started and not stated and self._model.dtype == "bfloat16":
            obstacle = plan.dtype_obstacle("bfloat16")
            refuses = self._release and not plan.admits_float16
            converted = plan.converts_bfloat16 and (refuses or not plan.overflows_float16)
            if obstacle and (plan.has_bfloat16 or not converted):
                message = f"{self._engine} must be told to run it in {plan.dtype}: {obstacle}"
                yield self._finding(kinds.MODEL_DTYPE, "error", message, self._use(plan.dtype))

    def _is_launched_in_overflow(self) -> bool:
        """A target that asks for float16 stays an error, or `resolve` would seek such a release."""
        plan = self._plan
        is_launched = plan.stated_dtype == "float16" and "fp16" not in plan.target.features
        return is_launched and plan.overflows_float16 and plan.admits_float16

    def _use(self, dtype: str) -> tuple[Remedy, ...]:
        flag, text = self._plan.dtype_spelled(dtype), f"Run it in {dtype}."
        return (SetFlags((flag,), text=text),) if flag else advice(text)

    def attention(self) -> Iterator[Finding]:
        plan, attention = self._plan, self._model.attention
        if attention is None or plan.serving is None:
            return
        sizes = f"head size {listing(attention.head_sizes)}" + " with sinks" * attention.sinks
        what = "sparse attention" if attention.sparse else sizes
        if not plan.backends:
            odd = not attention.mla and not _USUAL_HEADS.issuperset(attention.head_sizes)
            if odd or attention.sinks or attention.sparse:
                yield self._unjudged(
                    f"whether {self._engine}'s attention takes {what} is not known"
                )
            return
        for gpu in self._context.target.gpus:
            if problem := self._backend_problem(gpu, what):
                yield self._finding(kinds.MODEL_ATTENTION, "error", problem, self._resolve_it())

    def _backend_problem(self, gpu: Gpu, what: str) -> str | None:
        plan, attention = self._plan, self._model.attention
        assert attention
        kind = "sparse-mla" if attention.sparse else "mla" if attention.mla else "plain"
        on = self._context.features(gpu).on
        known = [b for b in plan.backends if b.kind == kind and on.issuperset(b.features)]
        if attention.mla and not known:
            return None  # such a release runs it with plain attention, in a shape of its own
        if not any(plan.takes_model(backend, gpu) for backend in known):
            return f"no attention backend of {self._engine} takes {what} on {gpu.label}"
        head_bytes = max(attention.head_sizes, default=0) * DTYPE_BYTES[plan.dtype]
        slides = attention.sliding_window and not plan.mentions("disable-sliding-window")
        uses = {"soft cap": attention.soft_cap, "sliding window": slides}
        for backend in (backend for backend in known if backend.feature in on):
            if lacking := [name for name in backend.lacks if uses[name]]:
                return f"{backend.feature} in {self._engine} lacks the model's {listing(lacking)}"
            if backend.overflows_on(gpu.sm, head_bytes):
                return (
                    f"{backend.feature} in {self._engine} needs more shared memory than "
                    f"{gpu.label} has, for {what} in {plan.dtype}"
                )
        # The engine passes over a backend that does not fit, so one that is on was asked for.
        sure = (b for b in known if attention.sinks or not b.may_be_wider(gpu.sm))
        chosen = (b.feature for b in sure if b.feature in on and plan.passes_over(b.feature, gpu))
        feature = next(chosen, None)
        runs = any(backend.feature == feature and backend.runs_on(gpu.sm) for backend in known)
        verb = f"take {what}" if runs else "run"
        return feature and f"{feature} in {self._engine} does not {verb} on {gpu.label}"

    def flags(self) -> Iterator[Finding]:
        plan, given = self._plan, settings(self._plan.stack.launch)
        for flag, reason in plan.needed_flags():
            if not is_set(flag, given):
                message = f"{self._model.name} needs {flag}: {reason}"
                # A tokenizer may have a class in transformers as well as its own.
                doubtful = flag == plan.spelled("trust-remote-code") and not plan.needs_remote_code
                severity: Severity = "warning" if doubtful else "error"
                severity = severity if plan.started else "note"
                yield self._finding(kinds.MODEL_FLAGS, severity, message, [SetFlags((flag,))])

    def unread(self) -> Iterator[Finding]:
        model = self._model
        notes = list(model.notes)
        if model.source == "config" and self._plan.started and not self._plan.is_scripted:
            notes.append(
                "a config alone cannot be served: start the engine on its folder or hub id"
            )
        if self._plan.takes_cache:
            notes.append(
                f"{self._engine} takes an FP8 KV cache unasked, as the checkpoint names one"
            )
        for note in notes:
            source = [Evidence("measured", "the model's files")]
            yield self._context.finding(
                kinds.MODEL_UNJUDGED, "note", self._members, note, (), source
            )

    def _span(self, found: list[Version]) -> str:
        """Such as "is in 0.8.3 to 0.23.0"."""
        if found and found[-1] == measured_releases(self._matrix, self._package)[-1]:
            here = self._release.version if self._release else found[0]
            return f"is in {next((v for v in found if v > here), found[0])} and later"
        return f"is in {found[0]} to {found[-1]}" if found else ""

    def _resolve_it(self) -> tuple[Remedy, ...]:
        return advice(RESOLVE_IT)

    def _unjudged(self, message: str, fix: str | None = None) -> Finding:
        return self._finding(kinds.MODEL_UNJUDGED, "unknown", message, advice(fix))

    def _finding(
        self, kind: Kind, severity: Severity, message: str, remedies: Iterable[Remedy]
    ) -> Finding:
        source = evidence(self._plan)
        if self._plan.serving and not self._release:
            unread = f"the model's config; the source of {self._engine} is not measured"
            source = Evidence("inferred", unread)
        return self._context.finding(kind, severity, self._members, message, remedies, [source])
