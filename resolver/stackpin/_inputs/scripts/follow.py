"""Follow a shell script to find what it installs and starts. Nothing is run.

`Script` walks the tree from `syntax.py` as a shell would. Each node gives an exit status: true,
false, or `_Open` where the text does not say. If an open status matters to what is installed,
`Choices` settles it for this reading. `_program` hands each command to the module that knows it.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.text import printable
from stackpin._inputs.branches import Choices
from stackpin._inputs.built_engines import engine_folders
from stackpin._inputs.parsed import ContainerRun
from stackpin._inputs.scripts import gpu_programs
from stackpin._inputs.scripts.conditions import matches, test_holds
from stackpin._inputs.scripts.environments import (
    SYSTEM,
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
from stackpin._inputs.scripts.image_files import IN_PATH, BuildFiles, Written
from stackpin._inputs.scripts.install_calls import (
    ASSIGNMENT,
    CONDA,
    PYTHON_TOOL,
    Argument,
    parse_call,
    without_prefixes,
)
from stackpin._inputs.scripts.installers import build_program, conda, python_tool
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.makefiles import Makefile
from stackpin._inputs.scripts.patches import source_edits
from stackpin._inputs.scripts.project_commands import uv_run
from stackpin._inputs.scripts.starts import (
    Start,
    first_words,
    is_docker,
    starts_container,
    starts_server,
)
from stackpin._inputs.scripts.syntax import (
    Block,
    Case,
    Chain,
    Command,
    Function,
    If,
    Loop,
    Node,
    Pipeline,
    commands_in,
    parse,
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
    with_substitutions,
)
from stackpin._inputs.text import Source
from stackpin._matrix.installers import inits, installed_by, sets_up_a_tool

MAX_WORDS = 50_000

_MAX_DEPTH = 12  # of scripts, functions and substitutions inside each other
_MAX_LEVELS = 60  # of those, and of blocks
_MAX_FILES_RUN = 100
_MAX_ROUNDS = 30
_ACTIVE = "(environment)"  # kept among the variables, since it lasts as long as they do
_STOPS = "(set -e)"  # likewise
_EXPORTED = "(export)"  # likewise; the names with spaces between them
_EXPORTS_ALL = "(set -a)"  # likewise
_SHELLS = ("sh", "bash", "dash", "zsh", "su", "runuser")
_TESTS = ("[", "[[", "test")
# Their failure is an answer. Any other command is taken to succeed, or the build would stop.
_ASKS = re.compile(
    r"(?:command -v|which|type|hash|grep|nvidia-smi|nvcc|ls(?! -l)|compgen|pip3? show)\b"
)
_BEARS_ON_PACKAGES = re.compile(
    r"(?:\b(?:pip[x0-9.]*+|uv|poetry|pdm|pipenv|conda|(?:micro)?mamba|setup\.py)|\$\S++) "
    r".{0,200}?\b(?:(?:un)?install|sync|add|create|update|develop)\b"
    r"|^(?:\S++ )?\S+\.sh\b|^(?:sed|echo|grep|cp|mv) .{0,500}\.(?:txt|toml)\b"
    r"|\bmake [-\w]|\b(?:ba)?sh \S+\.sh\b"
)
_STEERS = re.compile(r"(?:export |local )?\w++\+?=|set -- |(?:exit|return)(?: 0)?$")

Locate = Callable[[int], Location]  # from an offset in a script


class _Open(NamedTuple):
    """An exit status that the script's text does not give."""

    command: str
    is_question: bool = False
    negated: bool = False


_Status = bool | _Open


class _Place(Struct, frozen=True):
    locate: Locate
    depth: int
    installs: bool  # the text installs something, so its variables and exits matter
    level: int = 0
    in_branch: bool = False
    may_not_run: bool = False  # in a branch that bears on no package, and was not decided
    over_files: bool = False  # in a loop over the matches of a pattern
    is_tested: bool = False  # its failure is an answer, even under `set -e`


class _LeaveError(Exception):
    """The script reached `exit` or `return`, or a loop `break` or `continue`."""


class Script(Struct):
    """Follows shell commands, and passes on those that install."""

    installs: Installs
    choices: Choices
    variables: dict[str, str] = {}
    empty: frozenset[str] = frozenset()  # the ARGs that have no default
    functions: dict[str, Node] = {}
    engine_folders: tuple[str, ...] = ()
    servers: tuple[Start, ...] = ()
    containers: tuple[ContainerRun, ...] = ()
    files_run: int = 0
    words_read: int = 0  # a long word counts as several
    failed: bool = False  # the last command was `false`, which surely ran
    unknown_program: Argument | None = None  # the first command word that is an unknown variable

    @property
    def files(self) -> BuildFiles:
        return self.installs.files

    def run(self, text: str, locate: Locate) -> None:
        """Follow the commands. Variables and the folder last until the text ends, as in one RUN."""
        self._text(text, _Place(locate, 0, False))
        self.choices.gave_up |= self.failed
        self.failed = False
        self.functions = {}

    def give(self, arguments: Sequence[str]) -> None:
        """Set `$0` and the arguments after it."""
        self.variables["0"] = arguments[0]
        self._set_arguments([*arguments[1:]])

    def activate(self, venv: str) -> None:
        self.variables[_ACTIVE] = venv

    def export(self, names: Iterable[str]) -> None:
        self.variables[_EXPORTED] = " ".join({*self._exported_names(), *names})

    def _exported_names(self) -> list[str]:
        return self.variables.get(_EXPORTED, "").split()

    # Control flow

    def _text(self, text: str, place: _Place, sourced: bool = False) -> None:
        block = replace(parse(text), is_subshell=not sourced)
        installs = place.installs or bool(re.search(r"\b(?:install|sync)\b", text))
        self._until(("exit", "return"), block, replace(place, installs=installs, in_branch=False))

    def _until(self, words: tuple[str, ...], node: Node, place: _Place) -> str | None:
        try:
            self._node(node, place)
        except _LeaveError as leave:
            if "exit" not in words and leave.args[0] not in words:
                raise
            return str(leave.args[0])
        return None

    def _node(self, node: Node, place: _Place) -> _Status:
        place = replace(place, level=place.level + isinstance(node, Block))
        if place.level > _MAX_LEVELS:
            raise InputError(f"{printable(self.files.script)} nests deeper than {_MAX_LEVELS}")
        self._count(1)
        match node:
            case Command():
                return self._command(node, self._arguments(node.words, place), place, None)[0]
            case Pipeline():
                return self._pipeline(node, place)[0]
            case Chain():
                return self._chain(node, place)
            case Block():
                return self._block(node, place)
            case If():
                self._if(node, replace(place, in_branch=True))
                return not self.failed
            case Case():
                self.failed = False
                self._case(node, replace(place, in_branch=True))
                return not self.failed
            case Loop():
                self._loop(node, place)
            case Function():
                self.functions[node.name] = node.body
        self.failed = False
        return True

    def _block(self, block: Block, place: _Place) -> _Status:
        before = (dict(self.variables), self.files.workdir) if block.is_subshell else None
        status: _Status = True
        try:
            for chain in block.chains:
                status = self._chain(chain, place)
        finally:
            self.variables, self.files.workdir = before or (self.variables, self.files.workdir)
        return status

    def _chain(self, chain: Chain, place: _Place) -> _Status:
        status: _Status = True
        for index, (sign, pipeline) in enumerate(chain.links):
            doubt = None
            if isinstance(status, _Open):
                asks = status.is_question or status.negated
                rest = [each for _, each in chain.links[index : index + (20 if asks else 1)]]
                if (asks or sign == "||") and self._matters(place, *rest):
                    status = self._decide(status)
                else:  # after a question either side may run; a mere fallback is not needed
                    doubt, status = status if asks else None, not asks or sign == "&&"
            if status != (sign == "||"):
                place = replace(place, may_not_run=True) if doubt else place
                inner = replace(place, in_branch=True) if sign else place
                if pipeline.negated or index + 1 < len(chain.links):
                    inner = replace(inner, is_tested=True)
                status = self._node(pipeline, inner)
                self.failed &= not pipeline.negated
                if self.failed and _STOPS in self.variables and not inner.is_tested:
                    self.choices.gave_up = True
            if doubt and status is True:
                status = doubt
        return status

    def _if(self, node: If, place: _Place) -> None:
        for index, (test, body) in enumerate(node.arms):
            status, self.failed = self._node(test, replace(place, is_tested=True)), False
            later = (each for _, each in node.arms[index : index + 20])
            if isinstance(status, _Open) and not self._matters(place, *later, node.otherwise):
                place = replace(place, may_not_run=True)
                self._node(body, place)
            elif self._decide(status):
                self._node(body, place)
                return
        self._node(node.otherwise, place)

    def _case(self, node: Case, place: _Place) -> None:
        subject = self._value(node.subject, place)
        matters = self._matters(place, node)
        for words, body in node.arms:
            patterns = [self._value(word, place) for word in words]
            found = matches(subject, patterns)
            if found is None and not matters:
                place = replace(place, may_not_run=True)
                self._node(body, place)
            elif self._decide(_or_open(found, f"{subject} in {'|'.join(patterns)}")):
                self._node(body, place)
                return

    def _loop(self, loop: Loop, place: _Place) -> None:
        """A loop that is not over known words runs once: around an install, it only tries again."""
        head = next(commands_in(loop.head), Command([], [])).words if loop.over_words else []
        values = [word for word, _ in self._arguments(head[2:], place)]
        name = head[0].raw if head else ""
        if not loop.over_words and "@" in self.variables and _reads_arguments(loop):
            for _ in self._given()[:_MAX_ROUNDS]:
                if (
                    not self.variables["@"]
                    or self._until(("break", "continue"), loop.body, place) == "break"
                ):
                    break
            return
        if not loop.over_words:
            self._node(loop.head, replace(place, is_tested=True))
        place = replace(place, over_files=place.over_files or any("*" in each for each in values))
        known = values and len(values) <= _MAX_ROUNDS and all(map(is_known, values))
        for value in values if known and self._matters(place, loop.body) else [f"${name}"]:
            self.variables[name] = value
            if self._until(("break", "continue"), loop.body, place) == "break":
                break

    def _matters(self, place: _Place, *nodes: Node) -> bool:
        """Whether running these can change what is installed."""
        for command in commands_in(*nodes):
            self._count(len(command.words) // 10)
            words = [*(word.raw for word in command.words), *(to for _, to in command.redirects)]
            text = " ".join(words)[:2000]
            is_message = text.startswith("echo ") and not command.redirects
            if _BEARS_ON_PACKAGES.search(text) and not is_message:
                return True
            if place.installs and (_STEERS.match(text) or text.split(" ")[0] in self.functions):
                return True
        return False

    def _decide(self, status: _Status) -> bool:
        if isinstance(status, bool):
            return status
        return self.choices.decide(status.command) != status.negated

    def _pipeline(self, pipeline: Pipeline, place: _Place) -> tuple[_Status, Written | None]:
        status: _Status = True
        output, texts = None, []
        for part in pipeline.parts:
            if isinstance(part, Command):
                arguments = self._arguments(part.words, place)
                status, output = self._command(part, arguments, place, output)
                texts.append(" ".join(word for word, _ in arguments))
            else:
                status, output = self._node(part, place), None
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
        if isinstance(status, _Open) and len(texts) > 1:
            text = " | ".join(texts)
            status = bool(re.search(r"\binstall .*\| tee ", text)) or status._replace(command=text)
        if pipeline.negated and isinstance(status, _Open):
            return status._replace(negated=not status.negated), output
        return (not status if pipeline.negated else status), output

    def _count(self, words: int) -> None:
        self.words_read += words
        if self.words_read > MAX_WORDS * 2:  # a word, and its share of the syntax
            raise InputError(f"{printable(self.files.script)} runs more than {MAX_WORDS} words")

    # Words, and what substituted commands print

    def _arguments(self, words: list[Word], place: _Place) -> list[Argument]:
        found: list[Argument] = []
        in_docker = False
        for word in words:
            parts = self._fields(word, place)
            in_docker = in_docker or any(map(is_docker, parts))
            # Empty words are dropped, so the next would be taken for a value, or for the image.
            if in_docker and not parts and word.raw in ("''", '""'):
                found[-1] = (re.sub(r"^-[\w-]+$", r"\g<0>=", found[-1][0]), found[-1][1])
            elif in_docker and not parts and re.fullmatch(r'"\$\{?\w+\}?"', word.raw):
                parts = [word.raw.strip('"')]
            found += [(each, place.locate(word.offset)) for each in parts]
        return found

    def _value(self, word: Word, place: _Place) -> str:
        """A word as a test sees it, where an ARG without a default is empty."""
        return " ".join(self._fields(word, place, dict.fromkeys(self.empty, "")))

    def _fields(self, word: Word, place: _Place, unset: dict[str, str] | None = None) -> list[str]:
        if word.raw.startswith("<("):
            name = f"/dev/fd/{word.offset}"
            self._save(self._output(word.raw[2:-1], word, place), ">", name, word, place)
            return [name]
        outputs: dict[str, str] = {}

        def substitute(text: str) -> str | None:
            if (output := self._output(text, word, place)) is None:
                return None
            outputs[f"_{len(outputs)}_"] = "\n".join(_lines(output))
            return f"${{_{len(outputs) - 1}_}}"

        raw = word.raw.replace("{BASH_SOURCE[0]", "{BASH_SOURCE")
        if "@" in self.variables:
            raw = raw.replace("$#", str(len(self._given())))
        raw = with_substitutions(raw, substitute)
        known = (unset or {}) | self.variables | outputs if unset or outputs else self.variables
        if raw in ("$@", '"$@"', "$*", '"${@}"') and "@" in known:
            return self._given()
        words = fields(raw, known)
        self._count(2 * (len(words) + sum(map(len, words)) // 100))
        return [" ".join(words)] if ASSIGNMENT.match(raw) else words

    def _output(self, text: str, word: Word, place: _Place) -> Written | None:
        """What a substituted command prints, if it is one pipeline that only handles text."""
        chains = parse(text).chains if place.depth < _MAX_DEPTH and len(text) < 1000 else []
        inner = replace(place, locate=lambda _: place.locate(word.offset), depth=place.depth + 1)
        if chains and _BEARS_ON_PACKAGES.search(text) and re.search(r"\b(?:install|sync)\b", text):
            self._text(text, inner)
            return None
        if len(chains) != 1:
            return None
        *before, (_, last) = chains[0].links
        if before and not (len(before) == 1 and re.fullmatch(r"\s*cd .*&& *pwd(?: -P)? *", text)):
            return None
        inner, workdir = replace(inner, may_not_run=True), self.files.workdir
        for _, pipeline in before:
            self._pipeline(pipeline, inner)
        output, self.files.workdir = self._pipeline(last, inner)[1], workdir
        return output

    # One command

    def _command(
        self, command: Command, arguments: list[Argument], place: _Place, given: Written | None
    ) -> tuple[_Status, Written | None]:
        """Return its status, and what it prints if that is known."""
        text, self.failed = " ".join(word for word, _ in arguments), False
        if command.words and command.words[0].raw in _TESTS:
            return self._test(command, place), None
        if command.elements is not None:
            elements = "".join(ELEMENT + w for w, _ in self._arguments(command.elements, place))
            arguments = [(arguments[-1][0] + elements, arguments[-1][1])]
        for name in (name for sign, name in command.redirects if sign == "<"):
            given = text_file(" ".join(fields(name, self.variables)), self.files)
        if text.startswith("xargs ") and given:
            words = " ".join(_lines(given)).split()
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
        if is_start and place.depth < _MAX_DEPTH:
            inner = replace(place, locate=_always(rest[0][1]), depth=place.depth + 1)
            self._text(text.removeprefix("eval "), inner, sourced=True)
            return True, None
        status = self._in_environment(arguments, rest, assigned, place, given)
        self.failed = rest[0][0] == "false" and not place.may_not_run
        if output and rest[0][0] == "grep":
            status = bool(output.text.strip())
        if status is None:
            saves = any(sign == ">" and to != "/dev/null" for sign, to in command.redirects)
            status = _Open(text, bool(_ASKS.match(text)) and not (saves and rest[0][0] == "grep"))
        return status, output

    def _test(self, command: Command, place: _Place) -> _Status:
        program = command.words[0].raw
        words = [self._value(word, place) for word in command.words[1:]]
        words = words[:-1] if program == "[" else words
        holds, text = test_holds(words, program == "[[", self.files.exists), " ".join(words)
        if (
            holds is None
            and place.over_files
            and re.fullmatch(r"(?:! )?-[defs] \S*\*\S*(?: ]])?", text)
        ):
            return words[0] != "!"  # some match may have the file, which is no branch of the build
        return _or_open(holds, text)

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
        place: _Place,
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
        place: _Place,
        given: Written | None,
    ) -> _Status | None:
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

    def _assign(self, assigned: dict[str, str], place: _Place) -> None:
        if self.variables.get(_EXPORTS_ALL):
            self.export(assigned)
        for name, value in assigned.items():
            name, old = name.rstrip("+"), self.variables.get(name.rstrip("+"), "")
            value = value if name in assigned else old + value
            if place.may_not_run:  # if it only adds words, the old ones are there either way
                gap = value[len(old) :][:1] if old and value.startswith(old) else ""
                value = f"{old}{gap}${name}" if gap.isspace() else f"${name}"
            self.variables[name] = value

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

    def _save(
        self,
        output: Written | None,
        sign: str,
        name: str,
        word: Word,
        place: _Place,
        heredoc: Heredoc | None = None,
    ) -> None:
        path = self.files.path(name)
        if output is None or (output.made_from and sign == ">"):
            self.files.written[path] = output
            return
        if sign == ">":
            self.files.written[path] = Written("")
        offset = heredoc.offset if heredoc else word.offset
        text = output.text if heredoc else "\n".join(_lines(output))
        self.files.append(name, text, place.locate(offset))

    def _program(
        self,
        arguments: list[Argument],
        assigned: dict[str, str],
        place: _Place,
        given: Written | None,
    ) -> _Status | None:
        """Follow one program. None leaves its status open."""
        program, words = posixpath.basename(arguments[0][0]), [word for word, _ in arguments]
        self._side_effects(program, words, arguments[0][1])
        deeper = replace(place, depth=place.depth + 1)
        if program in ("true", "false", ":"):
            return program != "false"
        if program in ("exit", "return", "break", "continue"):
            return self._leave(words, arguments[0][1], place)
        if program == "set" and (flag := re.match(r"set ([-+])[a-z]*e", " ".join(words))):
            self.variables.pop(_STOPS, None)
            self.variables |= {_STOPS: ""} if flag[1] == "-" else {}
        if program == "set" and (flag := re.match("set ([-+])[a-z]*a", " ".join(words))):
            self.variables[_EXPORTS_ALL] = "1" * (flag[1] == "-")
        for name in self.variables.keys() & words[1:] if program == "unset" else ():
            del self.variables[name]
            self.variables |= {name: f"${name}"} if place.may_not_run else {}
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
        elif program in _SHELLS and (inline := _inline(arguments)) and place.depth < _MAX_DEPTH:
            self._text(inline[0], replace(deeper, locate=_always(inline[1])))
        elif (index := self._script_among(words)) is not None:
            self._run_file(arguments[index:], assigned, deeper, program in ("source", "."))
        elif program in _SHELLS and given and place.depth < _MAX_DEPTH:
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
        place: _Place,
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

    def _call(self, name: str, arguments: list[Argument], place: _Place) -> bool | None:
        """A function that installs is taken to succeed. Any other's status stays open."""
        if place.depth > _MAX_DEPTH:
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

    def _leave(self, words: list[str], location: Location, place: _Place) -> bool:
        """Where a build would fail as it stands, its user must mean to pass the missing ARG."""
        failed = words[0] in ("exit", "return") and words[1:] not in ([], ["0"])
        if place.in_branch and not place.may_not_run:
            if not failed or words[0] == "return":
                raise _LeaveError(words[0])
            self.choices.gave_up = True
            self.choices.stops_at = self.choices.stops_at or (location if place.installs else None)
        return True

    def _without_empty(self, arguments: list[Argument]) -> Iterator[Argument]:
        """An ARG without a default adds no option or extra. As a version, it stays unknown."""

        def emptied(found: re.Match[str]) -> str:
            return "" if (found[1] or found[2]) in self.empty else found[0]

        for (before, _), (word, location) in pairwise(arguments):
            if not re.fullmatch(r"-[a-z]|--.*(?:url|links|extra|group|backend|python)", before):
                word = re.sub(r"(?<![^,\[])\$(?:\{(\w+)\}|(\w+))(?![^,\]])", emptied, word)
            if word:
                yield word, location

    # Scripts, their arguments, and Makefiles

    def _given(self) -> list[str]:
        """The arguments of the script or function that runs."""
        return [word for word in self.variables.get("@", "").split("\0") if word]

    def _set_arguments(self, words: list[str]) -> list[str]:
        before = self._given()
        self.variables |= {str(n): word for n, word in enumerate([*words, *[""] * 9][:9], 1)}
        self.variables["@"] = "\0".join(words)
        return before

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

    def _heredoc(self, given: Heredoc, arguments: list[Argument], place: _Place) -> Written | None:
        """Follow a heredoc as a shell's script, or record it as standard input."""
        if posixpath.basename(arguments[0][0]) in _SHELLS and place.depth < _MAX_DEPTH:
            inner = replace(place, locate=lambda offset: place.locate(given.offset + offset))
            self._text(given.text, replace(inner, depth=place.depth + 1))
            return None
        text = expand_lines(given.text, self.variables) if given.expands else given.text
        for name in ("-", "/dev/stdin"):
            self._save(Written(text), ">", name, Word("", 0), place, given)
        return Written(text)

    def _run_file(
        self, arguments: list[Argument], assigned: dict[str, str], place: _Place, sourced: bool
    ) -> None:
        (name, location), *rest = arguments
        self.files_run += 1
        paths = (name, IN_PATH + name)
        found = next(filter(None, map(self.files.content, paths)), None)
        if found and place.depth <= _MAX_DEPTH and self.files_run <= _MAX_FILES_RUN:
            source = Source(found.text, found.made_from or self.files.script)
            before = dict(self.variables)
            if rest or not sourced:
                self._set_arguments([word for word, _ in rest])
            if not sourced:
                self.variables.pop(_STOPS, None)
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

    def _make(self, arguments: list[Argument], assigned: dict[str, str], place: _Place) -> None:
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
        if source is None or place.depth > _MAX_DEPTH or self.files_run > _MAX_FILES_RUN:
            if source or any(map(names_an_install, goals)):
                self.installs.not_followed(" ".join(words), call.location)
            return
        makefile = Makefile(self.variables | assigned | {"CURDIR": folder}, given, opened)
        makefile.read(source)
        recipes = list(makefile.commands(goals))
        if not makefile.is_certain and _BEARS_ON_PACKAGES.search(source.text):
            self.installs.not_followed(" ".join(words), call.location)
        elif any(_BEARS_ON_PACKAGES.search(each.text[:2000]) for each in recipes):
            before = self.variables, self.files.workdir
            self.variables = self.variables | {n: makefile.value(n) for n in makefile.exported}
            self.files.workdir = folder
            for each in recipes:
                self._text(each.text, replace(place, locate=_always(each.source.at(each.offset))))
            self.variables, self.files.workdir = before


def _always(location: Location) -> Locate:
    return lambda _offset: location


def _reads_arguments(loop: Loop) -> bool:
    """Whether it is `while [ $# -gt 0 ]`, or another loop that shifts them."""
    counts = any("$#" in word.raw for command in commands_in(loop.head) for word in command.words)
    return counts or any(w.raw == "shift" for each in commands_in(loop.body) for w in each.words)


def _or_open(result: bool | None, test: str) -> _Status:
    return _Open(test, True) if result is None else result


def _lines(output: Written) -> list[str]:
    return [line for line in output.text.split("\n") if line.strip()]


def _inline(arguments: list[Argument]) -> Argument | None:
    """Return the script that follows a shell's -c."""
    pairs = pairwise(arguments)
    return next((text for (flag, _), text in pairs if re.fullmatch("-[a-z]*c[a-z]*", flag)), None)
