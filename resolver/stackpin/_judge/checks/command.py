"""What a release refuses in its start command: a flag, a value, or something asked of the model."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import pairwise, takewhile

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
from stackpin._judge.checks.conflicts import Conflicts, count_of
from stackpin._judge.checks.rules import apply_rule, met_rules
from stackpin._judge.context import Context
from stackpin._judge.flags import (
    hides_flags,
    is_set,
    is_set_in_part,
    long_settings,
    setting_of,
    settings,
    spellings_for,
    switches_in,
)
from stackpin._judge.identify import breaks_bound
from stackpin._matrix.commands import END, BackendNaming, command_reading, positionals
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import Engine, ServingEngine, engine_of, engines
from stackpin._matrix.fact_ranges import facts_of
from stackpin._matrix.flag_names import usual_name, usual_word
from stackpin._matrix.serves import Release, find_release, releases_where

_FLAG = re.compile(r"--[a-z][\w-]{0,80}(?=[.=+]|\Z)", re.ASCII)  # `--a.b` sets a key of `--a`
# No variable, template or missing value. 0 and 1 are read as false and true.
_VALUE = re.compile(r"(?!(?:true|false|no|none)\Z)[a-z0-9][\w.-]{0,60}", re.ASCII)
_MOST_CHOICES = 12  # that a fix lists
_MODEL = re.compile(r"[./]*\w[\w./:-]*", re.ASCII)  # no variable, template or redirection
_EXPANDS = ("$", "`", "{{")
_HELP = "--help"  # argparse adds it unasked


def command_findings(
    context: Context, serving: ServingEngine, own: Sequence[str], method: str | None
) -> list[Finding]:
    """`own` holds the server's arguments, if the launch is its start command."""
    matrix = context.matrix
    release = find_release(matrix, serving.engine.package, serving.version)
    if release is None or set(own) & set(command_reading(matrix, serving.engine).other_parser):
        return []
    check = _Check(context, serving, release, own)
    found = [*check.flags(), *check.values(), *check.after_serve(), *check.bare_flags()]
    found += [*check.keys(), *check.backend(), *check.variables(), *check.conflicts()]
    found += [*check.after_module(), *check.abilities()]
    return [*found, *check.method(method)] if method else found


def _given(words: tuple[str, ...], release: Release, engine: Engine) -> dict[str, str]:
    """Each flag under its full and usual name."""
    return _with_keys(settings(Launch(tuple(usual_word(w, engine, release) for w in words))))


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


def _offers(release: Release, flag: str, value: str) -> bool:
    return value in release.choices(flag)


def _has_key(release: Release, flag: str, key: str) -> bool:
    return key in release.keys(flag)


def _may_have(release: Release, architecture: str, ability: str) -> bool:
    return bool(release.architecture(architecture)) and not release.lacks(architecture, ability)


class _Check:
    def __init__(
        self, context: Context, serving: ServingEngine, release: Release, own: Sequence[str]
    ) -> None:
        self._context, self._serving, self._release = context, serving, release
        self._member = context.member(context.stack.pins[release.package])
        self._reading = command_reading(context.matrix, serving.engine)
        self._program = context.stack.launch.args[: -len(own)]
        self._words = tuple(takewhile(lambda word: word not in END, own))
        self._given = _given(self._words, release, serving.engine)

    @cached_property
    def _hides_flags(self) -> bool:
        """Whether a file, or an expansion that is neither a value nor the model, may hold more."""
        first = "" if "-m" in self._program else "--model"
        return hides_flags(self._context.stack.launch, self._serving.engine) or any(
            word.startswith(_EXPANDS)
            and (not flag.startswith("-") or "=" in flag or self._is_bare(flag))
            for flag, word in pairwise((first, *self._words))
        )

    def _is_bare(self, word: str) -> bool:
        flag = usual_name(word, self._serving.engine, self._release)
        return self._release.is_bare(flag.replace("--no-", "--", 1))

    def _within(self, versions: str | None) -> bool:
        return versions is not None and version_within(self._release.version, versions)

    def flags(self) -> Iterator[Finding]:
        """One that no engine's release has may be a fork's or a wrapper's, and is left alone."""
        for written in dict.fromkeys(found[0] for found in map(_FLAG.match, self._words) if found):
            flag = written.replace("_", "-")
            if not (flag == _HELP or self._release.may_take(flag) or self._is_respelled(flag)):
                what, fix = f"the unknown flag {flag}", f"Leave out {flag}."
                if where := self._elsewhere(partial(Release.defines, flag=flag)):
                    yield self._exits_on(what + where, fix)
                elif owner := self._engine_with(flag):
                    found = self._exits_on(f"{what}, which is {owner}'s", fix)
                    yield found.provided("no plugin adds it")
            elif written != flag and self._reading.dashes_only:
                what = f"{written}, as it takes no underscores in a flag"
                yield self._exits_on(what, f"Write {flag}.")

    def _engine_with(self, flag: str) -> str | None:
        matrix = self._context.matrix
        known = engines(matrix).values()
        owners = (e.name for e in known if flag in facts_of(matrix, e.package).all_names("flag"))
        return next(owners, None)

    def _is_respelled(self, written: str) -> bool:
        """The engine's check offers this release's own spelling of a switch."""
        engine, version = self._serving
        return any(
            spellings_for(engine, switch, version, self._context.matrix)
            for switch in engine.switches
            if any(written in (text, text.partition(" ")[0]) for text in switch.spellings)
        )

    def values(self) -> Iterator[Finding]:
        reading, release, backend = self._reading, self._release, self._reading.backend
        for flag, value in self._given.items():
            measured = backend.flags[0] if backend and flag in backend.flags else flag
            if not (_VALUE.fullmatch(value) and release.choices(measured)):
                continue
            is_checked = is_set(reading.checked_with.get(flag, flag), self._given)
            is_open = flag in reading.extended_by and self._may_set(reading.extended_by[flag])
            if is_open or not (is_checked and release.defines(flag.partition(".")[0])):
                continue
            is_taken = _offers(release, measured, value) or self._is_respelled(f"{flag} {value}")
            if not (is_taken or self._is_ruled(flag)):
                yield from self._unknown_value(flag, measured, value)

    def bare_flags(self) -> Iterator[Finding]:
        """A word after one is refused, unless the parser may take it for the model."""
        words = self._words
        takes_no_more = words and (
            not words[0].startswith("-")
            or ("-m" in self._program and self._within(self._reading.module_refuses_model))
        )
        for word, following in pairwise((*words, "")):
            flag, equals, value = usual_word(word, self._serving.engine, self._release).partition(
                "="
            )
            value = value if equals else following if takes_no_more else ""
            is_refused = value.lower() in ("true", "false") and self._release.is_bare(flag)
            if is_refused and not self._is_respelled(f"{flag}={value.capitalize()}"):
                fix = f"Write {flag} alone to turn it on."
                yield self._exits_on(f"{flag} with a value, as it takes none", fix)

    def keys(self) -> Iterator[Finding]:
        for name in self._given:
            flag, _, key = name.partition(".")
            key, known = key.partition(".")[0].rstrip("+"), self._release.keys(flag)
            if known and _VALUE.fullmatch(key) and key not in known and not self._is_ruled(flag):
                written = key.replace("-", "_")
                where = self._elsewhere(partial(_has_key, flag=flag, key=key))
                found = self._exits_on(
                    f"the key {written} in {flag}{where}", f"Leave out {written}."
                )
                yield found if where else found.only_if("no fork adds it")

    def _unknown_value(self, flag: str, measured: str, value: str) -> Iterator[Finding]:
        if value in self._reading.also_takes.get(flag, ()):
            return
        where = self._elsewhere(partial(_offers, flag=measured, value=value))
        found = self._exits_on(f"{flag} {value}{where}", self._choose(measured, value))
        plugin = f"{self._release.package}-"
        has_plugin = any(name.startswith(plugin) for name in self._context.stack.pins)
        doubt = self._reading.only_if.get(flag)
        if not doubt and (flag in self._reading.closed or value.isdecimal()):
            yield found
        elif not doubt and where:
            yield found.only_if("no plugin adds it") if has_plugin else found
        elif not has_plugin:
            yield found.only_if(doubt or "no plugin or fork adds it")

    def _choose(self, flag: str, value: str) -> str:
        choices = sorted(set(self._release.choices(flag)), key=lambda c: (count_of(c) or 0, c))
        if len(choices) <= _MOST_CHOICES:
            return f"Choose one of {', '.join(choices)}."
        alike = get_close_matches(value, choices)
        return f"Choose another, such as {' or '.join(alike)}." if alike else "Choose another."

    def backend(self) -> Iterator[Finding]:
        if not (naming := self._reading.backend):
            return
        release, variable, given = self._release, naming.variable, self._given
        named = {
            f: given[f] for f in naming.flags if f in given and release.defines(naming.flags[0])
        }
        written = self._context.stack.launch.env.get(variable, "")
        if release.reads(variable) and _VALUE.fullmatch(written.lower()):
            if written.isupper() and _offers(release, naming.flags[0], written.lower()):
                named = named or {variable: written}
            elif not (self._is_ruled(variable) or self._is_respelled(f"{variable}={written}")):
                yield self._unknown_backend(naming, written)
        if any(flag.startswith(naming.by_layer) for flag in given):
            return
        for setting, name in named.items():
            causes = refusals(self._context, release, self._reading, name.upper(), given)
            if (cause := next(causes, None)) and not self._is_ruled(setting):
                message = f"{self._member} refuses the attention backend {name.upper()} {cause}"
                fix = f"Leave out {setting}."
                yield self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def _unknown_backend(self, naming: BackendNaming, name: str) -> Finding:
        what, fix = f"{naming.variable}={name}", f"Unset {naming.variable}."
        has = partial(_offers, flag=naming.flags[0], value=name.lower())
        if has(self._release):
            fix = f"Write {name.upper()}."
        else:
            what += self._elsewhere(has)
        if self._within(naming.checks_variable):
            return self._exits_on(what, fix)
        return self._finding(kinds.LAUNCH_FLAG, "warning", f"{self._member} ignores {what}", fix)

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

    def conflicts(self) -> Iterator[Finding]:
        found = Conflicts(
            self._context, self._serving, self._reading, self._given, is_open=self._hides_flags
        )
        return (self._exits_on(what, fix) for what, fix in found)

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

    def _may_set(self, flag: str) -> bool:
        starts = (name for name in self._given if name != "--" and not self._release.defines(name))
        return flag in self._given or flag.startswith(tuple(starts)) or self._hides_flags

    def after_serve(self) -> Iterator[Finding]:
        args = self._context.stack.launch.args
        if (self._serving.engine.name, "serve") not in pairwise(map(posixpath.basename, args)):
            return
        words = self._words
        forms = {"".join(word.partition("=")[:2]) for word in words}
        has_model = any(True for _ in positionals(words, 0, len(words), self._serving.engine))
        if not (has_model or self._hides_flags):
            forms |= {f"{form.rstrip('=')} alone" for form in forms}
        for form, versions in self._reading.serve_refuses.items():
            if form in forms and self._within(versions):
                flag = form.partition(" ")[0].rstrip("=")
                fix = f"Put its value straight after `serve`, without {flag}."
                yield self._exits_on(f"{flag} after `serve`", fix)

    def after_module(self) -> Iterator[Finding]:
        """Only the first word is surely no value of a flag that takes several."""
        engine, reading, words = self._serving.engine, self._reading, self._words
        if not ("-m" in engine.serve and words and _MODEL.fullmatch(words[0])):
            return
        image, module = self._context.image, engine.serve[-1]
        by_image = not self._program and image and image.family.starts_server
        is_module = self._program[-1:] == (module,)
        if not (is_module or (by_image and self._within(reading.image_runs_module))):
            return
        flag = next(name for name in engine.options["model"] if name.startswith("-"))
        what, fix = f"a model without {flag} after `-m {module}`", f"Put {flag} before {words[0]}."
        if self._within(reading.module_refuses_model):
            found = self._exits_on(what, fix)
            yield found.only_if("the image keeps that entry point") if by_image else found
        elif self._within(reading.module_drops_model) and not self._may_set(flag):
            message = f"{self._member} ignores {what}, and serves its default model"
            message += "; that is the image's entry point" if by_image else ""
            yield self._finding(kinds.LAUNCH_FLAG, "warning", message, fix)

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

    def _elsewhere(self, has: Callable[[Release], bool]) -> str:
        """The end of a message that names the nearest release with it. Empty if none has it."""
        if not (other := self._nearest(has)):
            return ""
        return f", which {'came in' if other > self._release.version else 'was last in'} {other}"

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

    def _exits_on(self, what: str, fix: str) -> Finding:
        message = f"{self._member} exits on {what}"
        return self._finding(kinds.LAUNCH_FLAG, self._severity, message, fix)

    def _finding(self, kind: Kind, severity: Severity, message: str, fix: str) -> Finding:
        release = self._release
        source = [Evidence("measured", f"the source of {release.package} {release.version}")]
        return self._context.finding(kind, severity, [self._member], message, advice(fix), source)
