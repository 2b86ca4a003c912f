"""Walk a shell script's tree as a shell would: its control flow, variables and words.

Each node gives an exit status: true, false, or `Open` where the text does not say. If an open
status matters to what is installed, `Choices` settles it for this reading.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.text import printable
from stackpin._inputs.branches import Choices
from stackpin._inputs.scripts.conditions import matches, test_holds
from stackpin._inputs.scripts.image_files import BuildFiles, Written
from stackpin._inputs.scripts.install_calls import (
    ASSIGNMENT,
    Argument,
)
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.starts import (
    is_docker,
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
from stackpin._inputs.shell import (
    Heredoc,
    Word,
    fields,
    is_known,
    with_substitutions,
)

MAX_WORDS = 50_000

MAX_DEPTH = 12  # of scripts, functions and substitutions inside each other
_MAX_LEVELS = 60  # of those, and of blocks
_MAX_ROUNDS = 30
STOPS = "(set -e)"  # kept among the variables, since it lasts as long as they do
_EXPORTED = "(export)"  # likewise; the names with spaces between them
_EXPORTS_ALL = "(set -a)"  # likewise
BEARS_ON_PACKAGES = re.compile(
    r"(?:\b(?:pip[x0-9.]*+|uv|poetry|pdm|pipenv|conda|(?:micro)?mamba|setup\.py)|\$\S++) "
    r".{0,200}?\b(?:(?:un)?install|sync|add|create|update|develop)\b"
    r"|^(?:\S++ )?\S+\.sh\b|^(?:sed|echo|grep|cp|mv) .{0,500}\.(?:txt|toml)\b"
    r"|\bmake [-\w]|\b(?:ba)?sh \S+\.sh\b"
)
_STEERS = re.compile(r"(?:export |local )?\w++\+?=|set -- |(?:exit|return)(?: 0)?$")

Locate = Callable[[int], Location]  # from an offset in a script


class Open(NamedTuple):
    """An exit status that the script's text does not give."""

    command: str
    is_question: bool = False
    negated: bool = False


Status = bool | Open


class Place(Struct, frozen=True):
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


class Flow(Struct):
    """The shell's language. A subclass says what each command does."""

    installs: Installs
    choices: Choices
    variables: dict[str, str] = {}
    empty: frozenset[str] = frozenset()  # the ARGs that have no default
    functions: dict[str, Node] = {}
    words_read: int = 0  # a long word counts as several
    failed: bool = False  # the last command was `false`, which surely ran

    @property
    def files(self) -> BuildFiles:
        return self.installs.files

    def run(self, text: str, locate: Locate) -> None:
        """Follow the commands. Variables and the folder last until the text ends, as in one RUN."""
        self._text(text, Place(locate, 0, False))
        self.choices.gave_up |= self.failed
        self.failed = False
        self.functions = {}

    def give(self, arguments: Sequence[str]) -> None:
        """Set `$0` and the arguments after it."""
        self.variables["0"] = arguments[0]
        self._set_arguments([*arguments[1:]])

    def export(self, names: Iterable[str]) -> None:
        self.variables[_EXPORTED] = " ".join({*self._exported_names(), *names})

    def _exported_names(self) -> list[str]:
        return self.variables.get(_EXPORTED, "").split()

    def _command(
        self, command: Command, arguments: list[Argument], place: Place, given: Written | None
    ) -> tuple[Status, Written | None]:
        """Return its status, and what it prints if that is known."""
        raise NotImplementedError

    def _piped(self, pipeline: Pipeline, texts: list[str], place: Place) -> None:
        """What the commands in `texts` do together, beyond what each does."""
        raise NotImplementedError

    # Control flow

    def _text(self, text: str, place: Place, sourced: bool = False) -> None:
        block = replace(parse(text), is_subshell=not sourced)
        installs = place.installs or bool(re.search(r"\b(?:install|sync)\b", text))
        self._until(("exit", "return"), block, replace(place, installs=installs, in_branch=False))

    def _until(self, words: tuple[str, ...], node: Node, place: Place) -> str | None:
        try:
            self._node(node, place)
        except _LeaveError as leave:
            if "exit" not in words and leave.args[0] not in words:
                raise
            return str(leave.args[0])
        return None

    def _node(self, node: Node, place: Place) -> Status:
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

    def _block(self, block: Block, place: Place) -> Status:
        before = (dict(self.variables), self.files.workdir) if block.is_subshell else None
        status: Status = True
        try:
            for chain in block.chains:
                status = self._chain(chain, place)
        finally:
            self.variables, self.files.workdir = before or (self.variables, self.files.workdir)
        return status

    def _chain(self, chain: Chain, place: Place) -> Status:
        status: Status = True
        for index, (sign, pipeline) in enumerate(chain.links):
            doubt = None
            if isinstance(status, Open):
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
                if self.failed and STOPS in self.variables and not inner.is_tested:
                    self.choices.gave_up = True
            if doubt and status is True:
                status = doubt
        return status

    def _if(self, node: If, place: Place) -> None:
        for index, (test, body) in enumerate(node.arms):
            status, self.failed = self._node(test, replace(place, is_tested=True)), False
            later = (each for _, each in node.arms[index : index + 20])
            if isinstance(status, Open) and not self._matters(place, *later, node.otherwise):
                place = replace(place, may_not_run=True)
                self._node(body, place)
            elif self._decide(status):
                self._node(body, place)
                return
        self._node(node.otherwise, place)

    def _case(self, node: Case, place: Place) -> None:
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

    def _loop(self, loop: Loop, place: Place) -> None:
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

    def _matters(self, place: Place, *nodes: Node) -> bool:
        """Whether running these can change what is installed."""
        for command in commands_in(*nodes):
            self._count(len(command.words) // 10)
            words = [*(word.raw for word in command.words), *(to for _, to in command.redirects)]
            text = " ".join(words)[:2000]
            is_message = text.startswith("echo ") and not command.redirects
            if BEARS_ON_PACKAGES.search(text) and not is_message:
                return True
            if place.installs and (_STEERS.match(text) or text.split(" ")[0] in self.functions):
                return True
        return False

    def _decide(self, status: Status) -> bool:
        if isinstance(status, bool):
            return status
        return self.choices.decide(status.command) != status.negated

    def _pipeline(self, pipeline: Pipeline, place: Place) -> tuple[Status, Written | None]:
        status: Status = True
        output, texts = None, []
        for part in pipeline.parts:
            if isinstance(part, Command):
                arguments = self._arguments(part.words, place)
                status, output = self._command(part, arguments, place, output)
                texts.append(" ".join(word for word, _ in arguments))
            else:
                status, output = self._node(part, place), None
        self._piped(pipeline, texts, place)
        if isinstance(status, Open) and len(texts) > 1:
            text = " | ".join(texts)
            status = bool(re.search(r"\binstall .*\| tee ", text)) or status._replace(command=text)
        if pipeline.negated and isinstance(status, Open):
            return status._replace(negated=not status.negated), output
        return (not status if pipeline.negated else status), output

    def _test(self, command: Command, place: Place) -> Status:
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

    def _leave(self, words: list[str], location: Location, place: Place) -> bool:
        """Where a build would fail as it stands, its user must mean to pass the missing ARG."""
        failed = words[0] in ("exit", "return") and words[1:] not in ([], ["0"])
        if place.in_branch and not place.may_not_run:
            if not failed or words[0] == "return":
                raise _LeaveError(words[0])
            self.choices.gave_up = True
            self.choices.stops_at = self.choices.stops_at or (location if place.installs else None)
        return True

    def _count(self, words: int) -> None:
        self.words_read += words
        if self.words_read > MAX_WORDS * 2:  # a word, and its share of the syntax
            raise InputError(f"{printable(self.files.script)} runs more than {MAX_WORDS} words")

    # Variables

    def _assign(self, assigned: dict[str, str], place: Place) -> None:
        if self.variables.get(_EXPORTS_ALL):
            self.export(assigned)
        for name, value in assigned.items():
            name, old = name.rstrip("+"), self.variables.get(name.rstrip("+"), "")
            value = value if name in assigned else old + value
            if place.may_not_run:  # if it only adds words, the old ones are there either way
                gap = value[len(old) :][:1] if old and value.startswith(old) else ""
                value = f"{old}{gap}${name}" if gap.isspace() else f"${name}"
            self.variables[name] = value

    def _set_or_unset(self, program: str, words: list[str], place: Place) -> None:
        if program == "set" and (flag := re.match(r"set ([-+])[a-z]*e", " ".join(words))):
            self.variables.pop(STOPS, None)
            self.variables |= {STOPS: ""} if flag[1] == "-" else {}
        if program == "set" and (flag := re.match("set ([-+])[a-z]*a", " ".join(words))):
            self.variables[_EXPORTS_ALL] = "1" * (flag[1] == "-")
        for name in self.variables.keys() & words[1:] if program == "unset" else ():
            del self.variables[name]
            self.variables |= {name: f"${name}"} if place.may_not_run else {}

    def _given(self) -> list[str]:
        """The arguments of the script or function that runs."""
        return [word for word in self.variables.get("@", "").split("\0") if word]

    def _set_arguments(self, words: list[str]) -> list[str]:
        before = self._given()
        self.variables |= {str(n): word for n, word in enumerate([*words, *[""] * 9][:9], 1)}
        self.variables["@"] = "\0".join(words)
        return before

    # Words, and what substituted commands print

    def _arguments(self, words: list[Word], place: Place) -> list[Argument]:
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

    def _value(self, word: Word, place: Place) -> str:
        """A word as a test sees it, where an ARG without a default is empty."""
        return " ".join(self._fields(word, place, dict.fromkeys(self.empty, "")))

    def _fields(self, word: Word, place: Place, unset: dict[str, str] | None = None) -> list[str]:
        if word.raw.startswith("<("):
            name = f"/dev/fd/{word.offset}"
            self._save(self._output(word.raw[2:-1], word, place), ">", name, word, place)
            return [name]
        outputs: dict[str, str] = {}

        def substitute(text: str) -> str | None:
            if (output := self._output(text, word, place)) is None:
                return None
            outputs[f"_{len(outputs)}_"] = "\n".join(lines_of(output))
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

    def _output(self, text: str, word: Word, place: Place) -> Written | None:
        """What a substituted command prints, if it is one pipeline that only handles text."""
        chains = parse(text).chains if place.depth < MAX_DEPTH and len(text) < 1000 else []
        inner = replace(place, locate=lambda _: place.locate(word.offset), depth=place.depth + 1)
        if chains and BEARS_ON_PACKAGES.search(text) and re.search(r"\b(?:install|sync)\b", text):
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

    def _save(
        self,
        output: Written | None,
        sign: str,
        name: str,
        word: Word,
        place: Place,
        heredoc: Heredoc | None = None,
    ) -> None:
        path = self.files.path(name)
        if output is None or (output.made_from and sign == ">"):
            self.files.written[path] = output
            return
        if sign == ">":
            self.files.written[path] = Written("")
        offset = heredoc.offset if heredoc else word.offset
        text = output.text if heredoc else "\n".join(lines_of(output))
        self.files.append(name, text, place.locate(offset))


def _reads_arguments(loop: Loop) -> bool:
    """Whether it is `while [ $# -gt 0 ]`, or another loop that shifts them."""
    counts = any("$#" in word.raw for command in commands_in(loop.head) for word in command.words)
    return counts or any(w.raw == "shift" for each in commands_in(loop.body) for w in each.words)


def _or_open(result: bool | None, test: str) -> Status:
    return Open(test, True) if result is None else result


def lines_of(output: Written) -> list[str]:
    return [line for line in output.text.split("\n") if line.strip()]
