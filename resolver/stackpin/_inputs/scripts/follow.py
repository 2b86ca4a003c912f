"""Follow a shell script to find what it installs and starts. Nothing is run.

`flow.py` decides which commands run. `_program` hands each to the module that knows it.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from stackpin._core.finding import Location
from stackpin._inputs.built_engines import engine_folders
from stackpin._inputs.parsed import SYSTEM, ContainerRun
from stackpin._inputs.scripts import gpu_programs
from stackpin._inputs.scripts.environments import (
    activated,
    chosen_python,
    found_by,
    named_by,
    python_of_pip,
)
from stackpin._inputs.scripts.file_commands import (
    change_files,
    is_shell_script,
    output_of,
    text_file,
    touch_files,
)
from stackpin._inputs.scripts.flow import (
    BEARS_ON_PACKAGES,
    MAX_DEPTH,
    STOPS,
    Flow,
    Locate,
    Open,
    Place,
    Status,
    lines_of,
)
from stackpin._inputs.scripts.image_files import IN_PATH, Written
from stackpin._inputs.scripts.install_calls import (
    CONDA,
    PYTHON_TOOL,
    Argument,
    parse_call,
    without_prefixes,
)
from stackpin._inputs.scripts.installers import build_program, conda, python_tool
from stackpin._inputs.scripts.makefiles import Makefile
from stackpin._inputs.scripts.patches import source_edits
from stackpin._inputs.scripts.project_commands import uv_run
from stackpin._inputs.scripts.starts import (
    Start,
    first_words,
    starts_container,
    starts_server,
)
from stackpin._inputs.scripts.syntax import (
    Command,
    Pipeline,
)
from stackpin._inputs.scripts.unfollowed import (
    download_finding,
    edit_findings,
    may_change_packages,
    names_an_install,
    other_install,
    runs_a_download,
)
from stackpin._inputs.shell import (
    ELEMENT,
    Heredoc,
    Word,
    expand_lines,
    fields,
    is_known,
)
from stackpin._inputs.text import Source
from stackpin._matrix.installers import inits, installed_by, sets_up_a_tool

_MAX_FILES_RUN = 100
_ACTIVE = "(environment)"  # kept among the variables, as `set -e` is
_SHELLS = ("sh", "bash", "dash", "zsh", "su", "runuser")
_TESTS = ("[", "[[", "test")
# Their failure is an answer. Any other command is taken to succeed, or the build would stop.
_ASKS = re.compile(
    r"(?:command -v|which|type|hash|grep|nvidia-smi|nvcc|ls(?! -l)|compgen|pip3? show)\b"
)


class Script(Flow):
    """Follows shell commands, and passes on those that install."""

    engine_folders: tuple[str, ...] = ()
    servers: tuple[Start, ...] = ()
    containers: tuple[ContainerRun, ...] = ()
    files_run: int = 0
    unknown_program: Argument | None = None  # the first command word that is an unknown variable

    def activate(self, venv: str) -> None:
        self.variables[_ACTIVE] = venv

    def _piped(self, pipeline: Pipeline, texts: list[str], place: Place) -> None:
        if len(texts) > 1 and "get-pip.py" in texts[0]:
            run = [*texts[-1].removeprefix("sudo ").split()[:1], "get-pip.py"]
            self.installs.pip_python = python_of_pip(run, self.installs.pip_python)
        commands = [part.words for part in pipeline.parts if isinstance(part, Command)]
        written = " | ".join(" ".join(word.raw for word in words) for words in commands)
        if runs_a_download(written, texts, self.installs.matrix):
            at = place.locate(next(word for words in commands for word in words).offset)
            if not gpu_programs.downloaded(" ".join(texts).split(), at, self.installs.matrix):
                self.installs.findings.append(download_finding(written, at, self.installs.matrix))
        elif re.fullmatch(r"python\S* [^|]*install[^|]*\| (?:ba)?sh", written[:2000]):
            self.installs.not_followed(written, place.locate(commands[0][0].offset))

    # One command

    def _command(
        self, command: Command, arguments: list[Argument], place: Place, given: Written | None
    ) -> tuple[Status, Written | None]:
        text, self.failed = " ".join(word for word, _ in arguments), False
        if command.words and command.words[0].raw in _TESTS:
            return self._test(command, place), None
        if command.elements is not None:
            elements = "".join(ELEMENT + w for w, _ in self._arguments(command.elements, place))
            arguments = [(arguments[-1][0] + elements, arguments[-1][1])]
        for name in (name for sign, name in command.redirects if sign == "<"):
            given = text_file(" ".join(fields(name, self.variables)), self.files)
        if text.startswith("xargs ") and given:
            words = " ".join(lines_of(given)).split()
            arguments = [*arguments, *((word, arguments[0][1]) for word in words)]
        if command.input and arguments:
            given = self._heredoc(command.input, arguments, place)
        matrix = self.installs.matrix
        assigned, rest = without_prefixes(arguments, inits(matrix), matrix.once(first_words))
        self._wrappers(arguments, len(arguments) - len(rest), assigned)
        output = self._prints(rest, given) if rest else Written("")
        rest = [*rest, *self._redirect(command, rest, text, output, place)]
        if text.startswith("export "):
            self.export(name for word, _ in arguments[1:] for name in re.findall(r"^\w+", word))
        if not rest:
            self._assign(assigned, place)
            return True, None
        if rest[0][0] == "tee":
            sign = ">>" if " -a " in text else ">"
            for name in (word for word, _ in rest[1:] if word[0] != "-"):
                self._save(given, sign, name, command.words[0], place, command.input)
        if arguments[0][0] == "eval" and rest[0][0] == "set":
            rest = [(each, at) for word, at in rest for each in word.split()]
        words = text.split()[1:] if arguments[0][0] == "eval" and " " in rest[0][0] else []
        is_start = words and (starts_container(words) or starts_server(words, matrix))
        if is_start and place.depth < MAX_DEPTH:
            inner = replace(place, locate=_always(rest[0][1]), depth=place.depth + 1)
            self._text(text.removeprefix("eval "), inner, sourced=True)
            return True, None
        status = self._in_environment(arguments, rest, assigned, place, given)
        self.failed = rest[0][0] == "false" and not place.may_not_run
        if output and rest[0][0] == "grep":
            status = bool(output.text.strip())
        if status is None:
            saves = any(sign == ">" and to != "/dev/null" for sign, to in command.redirects)
            status = Open(text, bool(_ASKS.match(text)) and not (saves and rest[0][0] == "grep"))
        return status, output

    def _wrappers(self, arguments: list[Argument], count: int, assigned: dict[str, str]) -> None:
        """Of the `count` words before the program, only `uv run` installs anything."""
        for index, (word, _) in enumerate(arguments[:count]):
            if posixpath.basename(word) == "uv":
                uv_run(self.installs, arguments[index:], self.variables | assigned)
                self._report(arguments[index:count], None)

    def _redirect(
        self,
        command: Command,
        rest: list[Argument],
        text: str,
        output: Written | None,
        place: Place,
    ) -> Iterator[Argument]:
        """Save what it prints. An export is not text yet, so it gets the file as an option."""
        for sign, target in command.redirects if command.words else ():
            if sign in (">", ">>"):
                name = " ".join(fields(target, self.variables))
                self._save(output, sign, name, command.words[0], place, command.input)
                if re.search(r"\b(?:export|compile)\b", text) and rest and output is None:
                    yield f"--output-file={name}", rest[0][1]

    def _in_environment(
        self,
        arguments: list[Argument],
        rest: list[Argument],
        assigned: dict[str, str],
        place: Place,
        given: Written | None,
    ) -> Status | None:
        """Run the program in `rest`, and note the environment that it fills or activates."""
        steps, active = len(self.installs.steps), self.variables.get(_ACTIVE, "")
        status, words = self._program(rest, assigned, place, given), [word for word, _ in rest]
        if len(self.installs.steps) > steps:
            venv = named_by(arguments, self.files) or named_by(rest, self.files) or active
            variables = self.variables | assigned
            venv = venv or found_by(words, variables, self.installs.folders, self.files)
            if not venv and words[0] in ("pip", "pip3") and self.installs.is_systems_pip(steps):
                venv = SYSTEM
            self.installs.place_in(venv, steps)
        if (venv_now := activated(words, self.files)) is not None:
            self.activate(venv_now)
        return status

    def _prints(self, arguments: list[Argument], given: Written | None) -> Written | None:
        words = [word for word, _ in arguments]
        if words in (["uname", "-m"], ["arch"], ["dpkg", "--print-architecture"]):
            return Written(self.choices.machine(as_docker=words[0] == "dpkg"))
        if words in (["uname"], ["uname", "-s"], ["pwd"], ["pwd", "-P"]):
            return Written(self.files.workdir if words[0] == "pwd" else "Linux")
        if words[0] == "getopt" and "--" in words:
            options = " ".join([*words[words.index("--") + 1 :], "--"])
            return Written(re.sub(r"(?<!\S)(--[\w-]+)=", r"\1 ", options))
        output = output_of(words, given, self.files)
        self._count(len(output.text) // 1000 if output else 0)
        return output

    def _program(
        self,
        arguments: list[Argument],
        assigned: dict[str, str],
        place: Place,
        given: Written | None,
    ) -> Status | None:
        """Follow one program. None leaves its status open."""
        program, words = posixpath.basename(arguments[0][0]), [word for word, _ in arguments]
        self._side_effects(program, words, arguments[0][1])
        deeper = replace(place, depth=place.depth + 1)
        if program in ("true", "false", ":"):
            return program != "false"
        if program in ("exit", "return", "break", "continue"):
            return self._leave(words, arguments[0][1], place)
        self._set_or_unset(program, words, place)
        if program not in self.functions:
            self._starts(arguments, assigned, place, given)
        if words[:2] == ["set", "--"]:
            self._set_arguments(words[2:])
        elif program == "shift":
            count = int(words[1]) if re.fullmatch("[0-9]", "".join(words[1:])) else 1
            self._set_arguments(self._given()[count:])
        elif program in self.functions:
            return self._call(program, arguments, deeper)
        elif package := installed_by(self.installs.matrix, " ".join([program, *words[1:2]])):
            call = [(word, arguments[0][1]) for word in ("pip", "install", "--no-deps", package)]
            return python_tool(self.installs, call, {})
        elif PYTHON_TOOL.fullmatch(program):
            arguments = [arguments[0], *self._without_empty(arguments)]
            followed = python_tool(self.installs, arguments, self.variables | assigned)
            return followed or self._report(arguments, given)
        elif program in CONDA:
            return conda(self.installs, arguments) or self._report(arguments, given)
        elif program in _SHELLS and (inline := _inline(arguments)) and place.depth < MAX_DEPTH:
            self._text(inline[0], replace(deeper, locate=_always(inline[1])))
        elif (index := self._script_among(words)) is not None:
            self._run_file(arguments[index:], assigned, deeper, program in ("source", "."))
        elif program in _SHELLS and given and place.depth < MAX_DEPTH:
            self._text(given.text, replace(deeper, locate=_always(arguments[0][1])))
        elif program in ("cd", "pushd", "popd"):
            target = words[-1] if words[1:] else self.variables.get("OLDPWD", "/")
            folder = self.variables.get("OLDPWD", "/") if target == "-" else self.files.path(target)
            self.variables["OLDPWD"], self.files.workdir = self.files.workdir, folder
        elif program == "cmake":
            build_program(self.installs, arguments, self.variables | assigned)
            return None
        elif program == "make":
            build_program(self.installs, arguments, {})
            self._make(arguments, assigned, deeper)
            return None
        else:
            return program in ("echo", "printf") or self._report(arguments, given)
        return True

    def _side_effects(self, program: str, words: list[str], location: Location) -> None:
        """What any command may do beside installing: edit files, pick a Python, build an engine."""
        change_files(words, self.files)
        for name in words[1:-1][:_MAX_FILES_RUN] if program in ("cp", "mv") else ():
            self.installs.move_wheels(self.installs, self.files.path(name), words[-1])
        edits = edit_findings(words, self.files, location, self.installs.matrix)
        self.installs.findings += edits
        self.installs.edits += source_edits(words, self.files)
        if program in ("curl", "wget", "aria2c"):
            self.installs.findings += gpu_programs.downloaded(words, location, self.installs.matrix)
        self.installs.python = chosen_python(words) or self.installs.python
        self.installs.pip_python = python_of_pip(words, self.installs.pip_python)
        if not is_known(program) and not re.match(r"\$\{?[@*0-9]", program):
            self.unknown_program = self.unknown_program or (program, location)
        if program not in ("echo", "printf"):
            if re.search("python|pip|poetry|pdm|virtualenv", text := " ".join(words)[:5000]):
                self.installs.commands += (text,)
            built = engine_folders(words, self.installs.matrix)
            self.engine_folders += tuple(map(self.files.path, built))

    def _starts(
        self,
        arguments: list[Argument],
        assigned: dict[str, str],
        place: Place,
        given: Written | None,
    ) -> None:
        words = [word for word, _ in arguments]
        is_container = starts_container(words)
        if not (is_container or starts_server(words, self.installs.matrix)):
            return
        names = self._exported_names()
        env = {name: value for name, value in self.variables.items() if name in names} | assigned
        if is_container:
            top, folder = self.files.contexts[0], self.files.workdir
            run = ContainerRun(tuple(arguments), tuple(env.items()), top, folder, place.may_not_run)
            self.containers += (replace(run, input=given.text) if given else run,)
        else:
            self.servers += (Start(tuple(words), env, arguments[0][1], place.may_not_run),)

    def _report(self, arguments: list[Argument], given: Written | None) -> bool | None:
        """A command that is not followed is reported if it may install, and taken to succeed."""
        words = [word for word, _ in arguments]
        if not may_change_packages(words, given, self.files, self.installs.matrix):
            self.installs.notice(words, arguments[0][1])
            self.installs.findings += other_install(words, arguments[0][1], self.installs.matrix)
            touch_files(words, given, self.files)
            return None
        self.installs.not_followed(" ".join(words), arguments[0][1])
        return True

    def _call(self, name: str, arguments: list[Argument], place: Place) -> bool | None:
        """A function that installs is taken to succeed. Any other's status stays open."""
        if place.depth > MAX_DEPTH:
            self.installs.not_followed(name, arguments[0][1])
            return None
        steps, outer = len(self.installs.steps), self._set_arguments([w for w, _ in arguments[1:]])
        body = self.functions.pop(name)  # so that it does not call itself
        try:
            self._until(("return",), body, place)
        finally:
            self.functions[name] = body
            self._set_arguments(outer)
        return len(self.installs.steps) > steps or None

    def _without_empty(self, arguments: list[Argument]) -> Iterator[Argument]:
        """An ARG without a default adds no option or extra. As a version, it stays unknown."""

        def emptied(found: re.Match[str]) -> str:
            return "" if (found[1] or found[2]) in self.empty else found[0]

        for (before, _), (word, location) in pairwise(arguments):
            if not re.fullmatch(r"-[a-z]|--.*(?:url|links|extra|group|backend|python)", before):
                word = re.sub(r"(?<![^,\[])\$(?:\{(\w+)\}|(\w+))(?![^,\]])", emptied, word)
            if word:
                yield word, location

    # Scripts and Makefiles

    def _script_among(self, words: list[str]) -> int | None:
        """Return the index of the shell script that a command runs."""
        index = 0
        if posixpath.basename(words[0]) in (*_SHELLS[:4], "source", "."):
            index = next((i for i, word in enumerate(words) if i and word[0] not in "-+"), 0)
        if words[index].endswith(".sh"):
            return index
        name = words[index] if index or "/" in words[0] else IN_PATH + words[0]
        found = text_file(name, self.files)
        return index if found and (index or is_shell_script(found)) else None

    def _heredoc(self, given: Heredoc, arguments: list[Argument], place: Place) -> Written | None:
        """Follow a heredoc as a shell's script, or record it as standard input."""
        if posixpath.basename(arguments[0][0]) in _SHELLS and place.depth < MAX_DEPTH:
            inner = replace(place, locate=lambda offset: place.locate(given.offset + offset))
            self._text(given.text, replace(inner, depth=place.depth + 1))
            return None
        text = expand_lines(given.text, self.variables) if given.expands else given.text
        for name in ("-", "/dev/stdin"):
            self._save(Written(text), ">", name, Word("", 0), place, given)
        return Written(text)

    def _run_file(
        self, arguments: list[Argument], assigned: dict[str, str], place: Place, sourced: bool
    ) -> None:
        (name, location), *rest = arguments
        self.files_run += 1
        paths = (name, IN_PATH + name)
        found = next(filter(None, map(self.files.content, paths)), None)
        if found and place.depth <= MAX_DEPTH and self.files_run <= _MAX_FILES_RUN:
            source = Source(found.text, found.made_from or self.files.script)
            before = dict(self.variables)
            if rest or not sourced:
                self._set_arguments([word for word, _ in rest])
            if not sourced:
                self.variables.pop(STOPS, None)
            self.variables |= assigned | dict.fromkeys(("0", "BASH_SOURCE"), self.files.path(name))
            so_far, gave_up = self.installs.progress, self.choices.gave_up
            self._text(source.text, replace(place, locate=source.at), sourced)
            # A script that seems to refuse its arguments and install nothing was misread.
            is_refused = self.choices.gave_up > gave_up and self.installs.progress == so_far
            if is_refused and source.search(r"\bpip[0-9.]*+ install\b"):
                self.installs.not_followed(name, location)
            self.variables = self.variables if sourced else before
        elif not sets_up_a_tool(self.installs.matrix, f"{name} {self.files.address(name)}"):
            # What is sourced from the image sets variables. A script's own library may install.
            is_library = location.file != self.files.script and not is_known(name)
            if is_library or not sourced:
                self.installs.not_followed(name, location)

    def _make(self, arguments: list[Argument], assigned: dict[str, str], place: Place) -> None:
        """Follow the recipes of its targets, if one of them can install packages."""
        call, words = parse_call(arguments), [word for word, _ in arguments]
        plain = [*call.action.split()[1:], *(word for word, _ in call.names)]
        given = dict(word.split("=", 1) for word in plain if "=" in word)
        goals = [word for word in plain if re.fullmatch(r"[A-Za-z_.][^=]*", word)]
        folder = self.files.path(posixpath.join(".", *call.values("-C", "--directory")))

        def opened(name: str) -> Source | None:
            found = text_file(posixpath.join(folder, name), self.files)
            return Source(found.text, found.made_from or self.files.script) if found else None

        self.files_run += 1
        source = opened([*call.values("-f", "--file"), "Makefile"][0])
        if source is None or place.depth > MAX_DEPTH or self.files_run > _MAX_FILES_RUN:
            if source or any(map(names_an_install, goals)):
                self.installs.not_followed(" ".join(words), call.location)
            return
        makefile = Makefile(self.variables | assigned | {"CURDIR": folder}, given, opened)
        makefile.read(source)
        recipes = list(makefile.commands(goals))
        if not makefile.is_certain and BEARS_ON_PACKAGES.search(source.text):
            self.installs.not_followed(" ".join(words), call.location)
        elif any(BEARS_ON_PACKAGES.search(each.text[:2000]) for each in recipes):
            before = self.variables, self.files.workdir
            self.variables = self.variables | {n: makefile.value(n) for n in makefile.exported}
            self.files.workdir = folder
            for each in recipes:
                self._text(each.text, replace(place, locate=_always(each.source.at(each.offset))))
            self.variables, self.files.workdir = before


def _always(location: Location) -> Locate:
    return lambda _offset: location


def _inline(arguments: list[Argument]) -> Argument | None:
    """Return the script that follows a shell's -c."""
    pairs = pairwise(arguments)
    return next((text for (flag, _), text in pairs if re.fullmatch("-[a-z]*c[a-z]*", flag)), None)
