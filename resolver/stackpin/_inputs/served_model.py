"""Settle the model that an input serves, and the cards that it serves it on."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.deployment import WRITTEN_FOR, script_variable
from stackpin._core.errors import InputError, OperationalError
from stackpin._core.finding import Finding, Severity
from stackpin._core.header import MODEL_IN_IMAGE
from stackpin._core.model import Model
from stackpin._core.remedy import advice
from stackpin._core.target import Target, TargetSpec
from stackpin._core.text import redact
from stackpin._inputs.input_target import target_for
from stackpin._inputs.parsed import ParsedInput, unread_note
from stackpin._inputs.serving_script import script_command, unread_settings
from stackpin._inputs.start_command import StartCommand, only_switches, start_command
from stackpin._matrix.commands import server_start
from stackpin._matrix.store import Matrix

_GIVE_IT = "Give its hub id, folder or config.json with --model."


class ServedModels(Struct):
    """Reads each model once, however many inputs name it."""

    matrix: Matrix
    offline: bool
    _read: dict[tuple[str, Path | None], Model | Finding] = {}

    def settle(self, flags: TargetSpec, parsed: ParsedInput) -> tuple[ParsedInput, Target]:
        """The input with the findings about its target, and that target. `flags` are checked."""
        stored = parsed.target.model
        if parsed.launch_is_locked and stored and flags.model not in (None, stored):
            # The lock's flags were chosen for another model.
            args = only_switches(parsed.launch.args, self.matrix)
            parsed = replace(parsed, launch=replace(parsed.launch, args=args))
        args = parsed.launch.args
        command = start_command(args, parsed.image, self.matrix) if args else None
        is_script = WRITTEN_FOR in parsed.launch.env
        if is_script and (command is None or script_variable(parsed.launch, "engine")):
            command = script_command(parsed.launch, self.matrix) or command
        if command:
            parsed = self._with_model(flags, parsed, command)
        target, findings = target_for(flags, parsed, self.matrix)
        findings += unread_settings(parsed)
        if target.model and (flags.gpu_count is None or is_script):
            target = replace(target, gpu_count=_cards(target, parsed, command))
        findings += _unread_flags(parsed, self.matrix)
        if command and not target.model:  # with one, the judge compares them
            findings += _too_few_cards(target, parsed, command)
        return replace(parsed, findings=(*findings, *parsed.findings)), target

    def _with_model(
        self, flags: TargetSpec, parsed: ParsedInput, command: StartCommand
    ) -> ParsedInput:
        stored, found = parsed.target.model, flags.model
        if found is None and isinstance(stored, Model) and _serves(parsed, command, stored):
            found = stored
        model = found if isinstance(found, Model) else self._named(parsed, command)
        if isinstance(model, Finding):
            note = replace(model, location=parsed.launch_location)
            target = replace(parsed.target, model=None)
            return replace(parsed, target=target, findings=(*parsed.findings, note))
        # The judge holds a command that names the model to every flag that the model needs.
        args = command.serving(model.name if command.complete else "MODEL")
        written = command.model if command.names_model else None
        launch = replace(parsed.launch, args=args, written_model=written)
        return replace(parsed, launch=launch, target=replace(parsed.target, model=model))

    def _named(self, parsed: ParsedInput, command: StartCommand) -> Model | Finding:
        name = command.model
        if not command.names_model:
            return _unjudged(name, "its variable has no value here", _GIVE_IT)
        # A path in a container is not one on this machine.
        starts = () if parsed.in_container or parsed.image else (Path(), Path(parsed.name).parent)
        paths = (start for start in starts if os.path.exists(start / os.path.expanduser(name)))
        folder = next(paths, None)
        if folder is None and (name.startswith(("/", ".", "~")) or name.count("/") > 1):
            where = "is not on this machine" if starts else "is a path inside the container"
            return _unjudged(name, f"it {where}", _GIVE_IT)
        reference = f"{name}@{command.revision}" if command.revision and not folder else name
        if (reference, folder) not in self._read:
            self._read[reference, folder] = self._model(reference, folder)
        return self._read[reference, folder]

    def _model(self, reference: str, folder: Path | None) -> Model | Finding:
        from stackpin._model.read import ModelNotOnDisk, read_model

        try:
            return read_model(reference, self.matrix, offline=self.offline, folder=folder)
        except ModelNotOnDisk:
            fix = "Add --measure to read it from the hub, or give its config.json with --model."
            return _unjudged(reference, "it is not in the hub's cache on this machine", fix)
        except (InputError, OperationalError) as error:
            return _unjudged(reference, str(error), _GIVE_IT, "note" if self.offline else "unknown")


def _serves(parsed: ParsedInput, command: StartCommand, stored: Model) -> bool:
    """Whether a locked Dockerfile still starts the model that its header describes."""
    if stored.source != "hub" and command.model.startswith(MODEL_IN_IMAGE):
        return True
    same = (command.model, command.revision or stored.revision) == (stored.name, stored.revision)
    return same or parsed.launch_is_locked


def _cards(target: Target, parsed: ParsedInput, command: StartCommand | None) -> int | None:
    if parsed.spans_machines:
        return command.cards if command else None
    present = _present(target, parsed)
    if command is None or parsed.launch_is_locked:
        return present
    if command.cards is None or command.stages > 1:
        return command.cards
    return min(command.cards, present or command.cards)


def _unread_flags(parsed: ParsedInput, matrix: Matrix) -> Iterator[Finding]:
    args = parsed.launch.args
    started = server_start(args, parsed.image, matrix) if args else None
    for flag in started[0].commands.config if started else ():
        if any(word.partition("=")[0] == flag for word in args):
            message = f"the flags in the file that {flag} names are not judged"
            yield unread_note(message, parsed.launch_location)


def _present(target: Target, parsed: ParsedInput) -> int | None:
    visible = parsed.launch.env.get("CUDA_VISIBLE_DEVICES", "")
    listed = visible.count(",") + 1 if re.fullmatch("[0-9]+(?:,[0-9]+)*", visible) else None
    return min(filter(None, (target.gpu_count, parsed.reserved_cards, listed)), default=None)


def _too_few_cards(target: Target, parsed: ParsedInput, command: StartCommand) -> Iterator[Finding]:
    """A pipeline or a Ray cluster may have more cards on other machines."""
    present, needed = _present(target, parsed), (command.cards or 0) // command.stages
    on_ray = "RAY_ADDRESS" in parsed.launch.env or any(
        w.split("=")[-1] == "ray" for w in command.args
    )
    is_alone = not (parsed.spans_machines or parsed.launch_is_locked or on_ray)
    if is_alone and present and needed > present:
        message = f"the launch uses {needed} cards, and is given {present}"
        fix = advice("Give it more cards, or lower its tensor-parallel size.")
        yield Finding(kinds.MODEL_SPLIT, "error", (), message, fix, (), parsed.launch_location)


def _unjudged(name: str, reason: str, fix: str, severity: Severity = "note") -> Finding:
    message = f"the model {redact(name, 200)} was not judged: {reason}"
    return Finding(kinds.MODEL_UNJUDGED, severity, (), message, advice(fix))
