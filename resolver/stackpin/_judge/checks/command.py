"""What a release refuses in its start command: a flag, a value, or something asked of the model."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import pairwise, takewhile

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Kind, Severity
from stackpin._core.model import Quantization
from stackpin._core.remedy import advice
from stackpin._core.requirements import name_of, parse
from stackpin._core.stack import Launch
from stackpin._core.text import listing
from stackpin._judge.checks.backend import refusals
from stackpin._judge.checks.rules import apply_rule, met_rules
from stackpin._judge.context import Context
from stackpin._judge.flags import (
    hides_flags,
    is_set,
    is_set_in_part,
    long_settings,
    setting_of,
    settings,
    spelled_out,
    spellings_for,
    stated_value,
    switches_in,
)
from stackpin._judge.identify import breaks_bound
from stackpin._matrix.commands import END, BackendNaming, command_reading
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import ServingEngine, engine_of, engines
from stackpin._matrix.fact_ranges import facts_of
from stackpin._matrix.serves import Release, find_release, releases_where

_FLAG = re.compile(r"--[a-z][\w-]{0,80}(?=[.=+]|\Z)", re.ASCII)  # `--a.b` sets a key of `--a`
# No variable, template or missing value. 0 and 1 are read as false and true.
_VALUE = re.compile(r"(?!(?:true|false|no|none)\Z)[a-z0-9][\w.-]{0,60}", re.ASCII)
_MOST_CHOICES = 12  # that a fix lists
_MODEL = re.compile(r"[\w./][\w./:-]*", re.ASCII)  # no variable, template or redirection
_CHUNKS = "chunked-prefill"


def command_findings(
    context: Context, serving: ServingEngine, own: Sequence[str], method: str | None
) -> list[Finding]:
    """`own` holds the server's arguments, if the launch is its start command."""
    matrix = context.matrix
    release = find_release(matrix, serving.engine.package, serving.version)
    if release is None or set(own) & set(command_reading(matrix, serving.engine).other_parser):
        return []
    check = _Check(context, serving, release)
    words = tuple(takewhile(lambda word: word not in END, own))
    aliases = serving.engine.commands.aliases
    written = settings(spelled_out(Launch(words), aliases))
    full = ((release.full_name(flag), value) for flag, value in written.items())
    given = _with_keys({aliases.get(flag, flag): value for flag, value in full})
    found = [*check.flags(words), *check.values(given), *check.after_serve(words)]
    found += [*check.bare_flags(words), *check.keys(given)]
    found += [*check.backend(given), *check.variables(), *check.multiples(given)]
    found += [*check.after_module(own), *check.batch(words), *check.abilities()]
    return [*found, *check.method(method)] if method else found


def _with_keys(given: dict[str, str]) -> dict[str, str]:
    """`--a '{"b": "c"}'` is also `--a.b c`."""
    keys = {}
    for flag, text in given.items():
        with suppress(ValueError, RecursionError):
            for key, value in json.loads(text).items() if text.startswith("{") else ():
                keys[f"{flag}.{key.replace('_', '-')}"] = value if isinstance(value, str) else ""
    return given | keys


def _names(spellings: Iterable[str], setting: str) -> bool:
    return any(
        setting_of(text)[0].partition(".")[0] == setting.partition(".")[0] for text in spellings
    )


def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else None


def _offers(release: Release, flag: str, value: str) -> bool:
    return value in release.choices(flag)


def _has_key(release: Release, flag: str, key: str) -> bool:
    return key in release.keys(flag)


def _may_have(release: Release, architecture: str, ability: str) -> bool:
    return bool(release.architecture(architecture)) and not release.lacks(architecture, ability)


class _Check:
    def __init__(self, context: Context, serving: ServingEngine, release: Release) -> None:
        self._context, self._serving, self._release = context, serving, release
        self._member = context.member(context.stack.pins[release.package])
        self._reading = command_reading(context.matrix, serving.engine)

    def flags(self, words: Sequence[str]) -> Iterator[Finding]:
        """One that no engine's release has may be a fork's or a wrapper's, and is left alone."""
        for written in dict.fromkeys(found[0] for found in map(_FLAG.match, words) if found):
            flag = written.replace("_", "-")
            if not (self._release.may_take(flag) or self._is_respelled(flag)):
                message = f"{self._member} exits on the unknown flag {flag}"
                has = partial(Release.defines, flag=flag)
                found = list(self._elsewhere(message, f"Leave out {flag}.", has))
                yield from found or self._of_another_engine(message, flag)
            elif written != flag and self._reading.dashes_only:
                message = f"{self._member} exits on {written}, as it takes no underscores in a flag"
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, f"Write {flag}.")

    def _of_another_engine(self, message: str, flag: str) -> Iterator[Finding]:
        matrix = self._context.matrix
        owners = [
            engine.name
            for engine in engines(matrix).values()
            if flag != "--help" and flag in facts_of(matrix, engine.package).all_names("flag")
        ]
        if owners:
            message += f", which is {owners[0]}'s; only if no plugin adds it"
            yield self._finding(kinds.LAUNCH_FLAG, "warning", message, f"Leave out {flag}.")

    def _is_respelled(self, written: str) -> bool:
        """The engine's check offers this release's own spelling of a switch."""
        engine, version = self._serving
        return any(
            spellings_for(engine, switch, version, self._context.matrix)
            for switch in engine.switches
            if any(written in (text, text.partition(" ")[0]) for text in switch.spellings)
        )

    def values(self, given: Mapping[str, str]) -> Iterator[Finding]:
        reading, release, backend = self._reading, self._release, self._reading.backend
        for flag, value in given.items():
            measured = backend.flags[0] if backend and flag in backend.flags else flag
            if not (_VALUE.fullmatch(value) and release.choices(measured)):
                continue
            is_checked = is_set(reading.checked_with.get(flag, flag), given)
            is_open = flag in reading.extended_by and self._may_set(
                reading.extended_by[flag], given
            )
            if is_open or not (is_checked and release.defines(flag.partition(".")[0])):
                continue
            is_taken = _offers(release, measured, value) or self._is_respelled(f"{flag} {value}")
            if not (is_taken or self._is_ruled(flag)):
                yield from self._unknown_value(flag, measured, value)

    def bare_flags(self, words: Sequence[str]) -> Iterator[Finding]:
        """A word after one is refused, unless the parser may take it for the model."""
        refuses = self._reading.module_refuses_model
        is_module = "-m" in self._context.stack.launch.args[: -len(words)]
        takes_no_more = words and (
            not words[0].startswith("-")
            or (
                is_module and refuses is not None and version_within(self._release.version, refuses)
            )
        )
        for word, following in pairwise((*words, "")):
            flag, equals, value = word.replace("_", "-").partition("=")
            value = value if equals else following if takes_no_more else ""
            if value.lower() in ("true", "false") and self._release.is_bare(flag):
                message = f"{self._member} exits on {flag} with a value, as it takes none"
                fix = f"Write {flag} alone to turn it on."
                if not self._is_respelled(f"{flag}={value.capitalize()}"):
                    yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def keys(self, given: Mapping[str, str]) -> Iterator[Finding]:
        for name in given:
            flag, _, key = name.partition(".")
            key, known = key.partition(".")[0].rstrip("+"), self._release.keys(flag)
            if known and _VALUE.fullmatch(key) and key not in known and not self._is_ruled(flag):
                written = key.replace("-", "_")
                message = f"{self._member} exits on the key {written} in {flag}"
                fix = f"Leave out {written}."
                found = self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)
                has = partial(_has_key, flag=flag, key=key)
                yield next(self._elsewhere(message, fix, has), found.only_if("no fork adds it"))

    def _unknown_value(self, flag: str, measured: str, value: str) -> Iterator[Finding]:
        message, fix = f"{self._member} exits on {flag} {value}", self._choose(measured, value)
        known = list(self._elsewhere(message, fix, partial(_offers, flag=measured, value=value)))
        found = (
            known[0] if known else self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)
        )
        doubt = self._reading.only_if.get(flag)
        if not (known or doubt or flag in self._reading.closed or value.isdecimal()):
            doubt = "no plugin or fork adds it"
        plugin = f"{self._release.package}-"
        if not doubt:
            yield found
        elif not any(name.startswith(plugin) for name in self._context.stack.pins):
            yield found.only_if(doubt)

    def _choose(self, flag: str, value: str) -> str:
        choices = sorted(set(self._release.choices(flag)), key=lambda c: (_count(c) or 0, c))
        if len(choices) <= _MOST_CHOICES:
            return f"Choose one of {', '.join(choices)}."
        alike = get_close_matches(value, choices)
        return f"Choose another, such as {' or '.join(alike)}." if alike else "Choose another."

    def backend(self, given: Mapping[str, str]) -> Iterator[Finding]:
        if not (naming := self._reading.backend):
            return
        release, variable = self._release, naming.variable
        named = {
            f: given[f] for f in naming.flags if f in given and release.defines(naming.flags[0])
        }
        written = self._context.stack.launch.env.get(variable, "")
        if release.reads(variable) and _VALUE.fullmatch(written.lower()):
            if written.isupper() and _offers(release, naming.flags[0], written.lower()):
                named = named or {variable: written}
            elif not (self._is_ruled(variable) or self._is_respelled(f"{variable}={written}")):
                yield self._unknown_backend(naming, written)
        if any(flag.partition(".")[2].startswith("backend-") for flag in given):
            return  # other backends are named for some kinds of layer
        for setting, name in named.items():
            causes = refusals(self._context, release, self._reading, name.upper(), given)
            if (cause := next(causes, None)) and not self._is_ruled(setting):
                message = f"{self._member} refuses the attention backend {name.upper()} {cause}"
                fix = f"Leave out {setting}."
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def _unknown_backend(self, naming: BackendNaming, name: str) -> Finding:
        exits = version_within(self._release.version, naming.checks_variable)
        message = f"{self._member} {'exits on' if exits else 'ignores'} {naming.variable}={name}"
        fix, has = (
            f"Unset {naming.variable}.",
            partial(_offers, flag=naming.flags[0], value=name.lower()),
        )
        found = self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)
        if has(self._release):
            found = replace(found, remedies=advice(f"Write {name.upper()}."))
        else:
            found = next(self._elsewhere(message, fix, has), found)
        return found if exits else replace(found, severity="warning")

    def variables(self) -> Iterator[Finding]:
        """One that only later releases list may have been read elsewhere before."""
        release, backend = self._release, self._reading.backend
        listed = facts_of(self._context.matrix, release.package)
        for name, value in self._context.stack.launch.env.items():
            if self._is_respelled(f"{name}={value}"):
                continue
            if release.reads(name) or not listed.ever("variable", name) or self._is_ruled(name):
                continue
            if (
                last := self._nearest(partial(Release.reads, variable=name))
            ) and last < release.version:
                message = f"{self._member} ignores {name}, which was last in {last}"
                if backend and name == backend.variable and not self._may_set_backend(backend):
                    fix = f"Name the backend with {backend.flags[0]}."
                    yield self._finding(kinds.LAUNCH_FLAG, "warning", message, fix)
                else:
                    yield self._finding(kinds.LAUNCH_FLAG, "note", message, f"Unset {name}.")

    def _may_set_backend(self, naming: BackendNaming) -> bool:
        """Another program may read the variable, and hand it on."""
        given = settings(self._context.stack.launch)
        flags = (flag.partition(".")[0] for flag in naming.flags)
        return not self._context.started or any(is_set_in_part(flag, given) for flag in flags)

    def multiples(self, given: Mapping[str, str]) -> Iterator[Finding]:
        for each in self._reading.multiples:
            part, whole = _count(given.get(each.of)), given.get(each.flag, "true")  # as 1 is read
            count = _count(whole.replace("true", "1"))
            if not (part and count and count % part and is_set(each.only_with or each.of, given)):
                continue
            is_open = any(flag.startswith(each.unless) for flag in given) or hides_flags(
                self._context.stack.launch, self._serving.engine
            )
            if version_within(self._release.version, each.versions) and not is_open:
                message = f"{self._member} exits on {each.of} {part} with {each.flag} {count}"
                fix = f"Make {each.flag} a multiple of {part}."
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def _is_ruled(self, setting: str) -> bool:
        """Whether a written rule refuses this setting already, and so says more of the cause."""
        context, (engine, version) = self._context, self._serving
        switches = switches_in(context.stack.launch, engine, version, context.matrix)
        on = {name for each in switches if _names(each.spellings, setting) for name in each.on}
        about = (
            apply_rule(rule, context)
            for rule in met_rules(context)
            if _names((*rule.flags, *rule.all_flags), setting) or on.intersection(rule.features)
        )
        return any(found and found.severity == "error" for found in about)

    def _may_set(self, flag: str, given: Iterable[str]) -> bool:
        starts = (name for name in given if name != "--" and not self._release.defines(name))
        is_named = flag in given or flag.startswith(tuple(starts))
        return is_named or hides_flags(self._context.stack.launch, self._serving.engine)

    def after_serve(self, words: Sequence[str]) -> Iterator[Finding]:
        args = self._context.stack.launch.args
        if (self._serving.engine.name, "serve") not in pairwise(map(posixpath.basename, args)):
            return
        for flag, versions in self._reading.serve_refuses.items():
            if flag in words and version_within(self._release.version, versions):
                message = f"{self._member} exits on {flag} after `serve`"
                fix = f"Put its value straight after `serve`, without {flag}."
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def after_module(self, own: Sequence[str]) -> Iterator[Finding]:
        """Only the first word is surely no value of a flag that takes several."""
        if not ("-m" in self._serving.engine.serve and own and _MODEL.fullmatch(own[0])):
            return
        context, engine, reading = self._context, self._serving.engine, self._reading
        launch, image, module = context.stack.launch, context.image, engine.serve[-1]

        def holds(versions: str | None) -> bool:
            return versions is not None and version_within(self._release.version, versions)

        before = launch.args[: -len(own)]
        by_image = not before and image and image.family.starts_server
        if not (before[-1:] == (module,) or (by_image and holds(reading.image_runs_module))):
            return
        flag = next(name for name in engine.options["model"] if name.startswith("-"))
        where, fix = f"a model without {flag} after `-m {module}`", f"Put {flag} before {own[0]}."
        if holds(reading.module_refuses_model):
            message = f"{self._member} exits on {where}"
            found = self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)
            yield found.only_if("the image keeps that entry point") if by_image else found
        elif holds(reading.module_drops_model) and not self._may_set(flag, settings(launch)):
            message = f"{self._member} ignores {where}, and serves its default model"
            message += "; that is the image's entry point" if by_image else ""
            yield self._finding(kinds.LAUNCH_FLAG, "warning", message, fix)

    def batch(self, words: Sequence[str]) -> Iterator[Finding]:
        context, batch, engine = self._context, self._reading.batch, self._serving.engine
        given = long_settings(Launch(tuple(words)))
        tokens = _count(given.get(batch.tokens)) if batch else None
        if not (batch and tokens and self._release.version >= Version(batch.since)):
            return
        plan, (on, possible) = context.model_plan, context.features(context.gpus[0])
        length = _count(stated_value(given, engine, "context"))
        if plan and plan.started and not plan.mentions("rope", "override"):
            length = plan.stated_context if plan.stated("context") else plan.default_context
        may_chunk = (
            _CHUNKS in on
            or (_CHUNKS in possible and (length or 0) > batch.chunks_above)
            or any(flag.startswith(batch.chunks_with) and given[flag] == "true" for flag in given)
            or hides_flags(context.stack.launch, engine)
        )
        floors = {
            f"its {batch.sequences}": _count(given.get(batch.sequences)),
            "the context, as prompts are not chunked": None if may_chunk else length,
        }
        for what, floor in floors.items():
            if floor and tokens < floor:
                message = f"{self._member} exits on {batch.tokens} {tokens}: it must cover {what}"
                fix = f"Raise it to {floor}, or leave it out."
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def method(self, name: str) -> Iterator[Finding]:
        """Where the checkpoint is quantised, its own config says more."""
        target = self._context.target
        if target.model and target.model.quantization:
            return
        methods = self._release.methods(Quantization(name))
        if old := [g for g in target.gpus if methods and not any(m.runs(g.sm) for m in methods)]:
            floor = min(method.lowest_sm or 0 for method in methods or ())
            message = (
                f"the launch asks for {name}, which {self._member} runs from sm_{floor}, "
                f"not on {listing(gpu.label for gpu in old)}"
            )
            fix = "Use a newer GPU, or a checkpoint in another format."
            yield self._finding(kinds.MODEL_QUANTIZATION, "error", message, fix)
        elif methods:
            yield from self._packages(name, map(parse, methods[0].requires))

    def _packages(self, method: str, wanted: Iterable[Requirement]) -> Iterator[Finding]:
        """An image may hold what the input does not list. Rules say which engine may lend."""
        stack = self._context.stack
        for requirement in (r for r in wanted if not engine_of(self._context.matrix, name_of(r))):
            found = self._context.find(name_of(requirement))
            if breaks_bound(found[0], requirement) if found else not stack.image:
                message = (
                    f"the launch asks for {method}, for which {self._member} needs {requirement}"
                )
                severity = self._severity if found or stack.complete else "warning"
                message += "" if found or stack.complete else "; only if nothing else installs it"
                fix = f"Install {requirement}."
                yield self._finding(kinds.MODEL_PACKAGE, severity, message, fix)

    def abilities(self) -> Iterator[Finding]:
        context, plan = self._context, self._context.model_plan
        if not (plan and plan.listed) or plan.mentions(*self._reading.other_class):
            return
        name, given = plan.listed.name, long_settings(context.stack.launch)
        asked = set(context.features(context.gpus[0]).on)
        stages = (given.get(flag, "") for flag in self._serving.engine.commands.pipeline)
        asked |= {"pipeline" for count in stages if count.isdecimal()}  # "1" is "true"
        for ability, label in self._reading.abilities.items():
            if ability in asked and self._release.lacks(name, ability):
                message = f"{self._member} has no {label} for {name}"
                fix = f"Serve it without {label}"
                other = self._nearest(partial(_may_have, architecture=name, ability=ability))
                if other and other > self._release.version:
                    fix += f", or install {self._release.package} {other}"
                yield self._finding(kinds.MODEL_FLAGS, self._severity, message, f"{fix}.")

    def _elsewhere(
        self, message: str, fix: str, has: Callable[[Release], bool]
    ) -> Iterator[Finding]:
        if other := self._nearest(has):
            side = "came in" if other > self._release.version else "was last in"
            message += f", which {side} {other}"
            yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def _nearest(self, has: Callable[[Release], bool]) -> Version | None:
        """The next release for which it holds, or else the last."""
        matrix, release = self._context.matrix, self._release
        found = releases_where(matrix, release.package, has)
        later = (version for version in found if version > release.version)
        return next(later, found[-1]) if found else None

    @property
    def _severity(self) -> Severity:
        """Someone's own build may be patched."""
        return "warning" if self._member.origin in ("own", "foreign") else "error"

    def _finding(self, kind: Kind, severity: Severity, message: str, fix: str) -> Finding:
        release = self._release
        source = [Evidence("measured", f"the source of {release.package} {release.version}")]
        return self._context.finding(kind, severity, [self._member], message, advice(fix), source)
