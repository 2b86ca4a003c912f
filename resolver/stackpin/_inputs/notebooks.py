"""Read a Jupyter notebook's shell commands as one script, in the order of its cells."""

import re
import shlex
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from json import loads

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.finding import Finding, Location
from stackpin._core.text import printable, redact
from stackpin._inputs.documents import load_json, validated
from stackpin._inputs.parsed import NOTEBOOK, ParsedInput, ReadFile, unknown_install, unread_finding
from stackpin._inputs.scripts.reader import read_script
from stackpin._inputs.scripts.unfollowed import runs_pip
from stackpin._inputs.text import Source, clean
from stackpin._matrix.store import Matrix

MAX_CODE_LINES = 50_000

_END = "END_OF_THE_CELL"
_CELL_MAGIC = re.compile(r"\s*+%%(?:script\s++)?(\S++)\s*+(.*)")
_SHELLS = ("bash", "sh", "!", "system", "sx", "shell")
_RUN_PYTHON = ("capture", "time", "timeit", "prun")
_COMMAND = re.compile(
    r"(?:\w++\s*+=\s*+)?(?:!++|%(?:system|sx)\s|%(?=(?:pip|uv|conda|(?:micro)?mamba)\s))(.*)"
    r"|((?:pip3?|conda|mamba|uv pip)\s++(?:un)?install\s.*)",
    re.DOTALL,
)
# What `!command` and `%pip` stand for, with a literal that holds no escape.
_CALL = re.compile(
    r"""get_ipython\(\)\.(?:system\(|run_line_magic\(["'](pip|uv|conda)["'], *+)"""
    r"""(["'])((?:(?!\2)[^\\])*+)\2\)\s*+"""
)
_SETTING = re.compile(r"%(?:cd\s++(?:-q\s++)?(\S++)|(?:set_)?env\s++(\w++)[=\s]\s*+(\S*+))\s*+")
_HOSTED_FOLDER = re.compile(r"(?<![\w/.])/(?:content|kaggle/working)(?=/(?!drive|gdrive))")
_CONSTANT = re.compile(r"""(?m)^(\w++) *+= *+(["'])([\w.:/@+=-]{1,200}+)\2 *+(?:#.*)?$""")
_BINDS = re.compile(
    r"(?m)(?:^|[:;])[ \t]*+\(?\w[\w, ]{0,200}+\)? *+(?::[\w ]{1,40}+|\+)?=(?!=)"
    r"|\bfor [\w, ()]{1,200}? in\b|\bas \w++|\bdef .{1,500}"
)
_PYTHON_VALUE = re.compile(r"(?<!\$)(?:\$(\w++)(?!\.)|\{(\w++)\})")
_CHDIR = re.compile(r"""os\.chdir\((["'][\w./-]++["'])\)\s*+""")
_ENVIRON = re.compile(r"""os\.environ\[["'](\w++)["']\] *+= *+["']([^\s"']*+)["']\s*+""")
_BLOCK = re.compile(r"(if|elif|else|for|while|except|def|case)\b")
_INSTALL_FROM_PYTHON = re.compile(r"""^[^#]*?\bpip3?["', ]++install\b""")
_RUNS = re.compile(
    r"subprocess|system\(|popen|check_call|run\(|executable|magic\("
    r"|^(?!\S*(?:print|log|warn|error|exit|write|display|markdown))[\w.]++\(",  # its own helper
    re.IGNORECASE,
)


class _Cell(Struct):
    cell_type: str
    source: str | list[str] = ""


class _Notebook(Struct):
    cells: list[_Cell]


Line = tuple[str, int]  # with its line in the notebook's file


class _Script(Source):
    """A script whose locations are those of the notebook."""

    def __init__(self, lines: list[Line], name: str) -> None:
        super().__init__("".join(f"{text}\n" for text, _ in lines), name)
        self._numbers = [number for text, number in lines for _ in text.split("\n")] or [1]

    def at(self, offset: int) -> Location:
        line = min(super().at(offset).line, len(self._numbers))
        return Location(self.name, self._numbers[line - 1])


def read_notebook(source: Source, read_file: ReadFile, matrix: Matrix) -> ParsedInput:
    notebook = validated(load_json(source), _Notebook, source, "as a notebook of format 4")
    lines: list[Line] = [("#!", 1)]  # so that it is known to be a script, and no prose
    unread: list[Line] = []
    tests: dict[str, str] = {}  # a condition in Python -> the command that stands for it
    cells = list(_code_cells(notebook, source))
    code = "\n".join(text for cell in cells for text, _ in cell)
    # A hosted notebook clones into the folder that it starts in, and may then name that in full.
    if "git clone" in code and (start := _HOSTED_FOLDER.search(code)):
        lines.append((f"cd {start[0]}", 1))
    constants = _constants(code)
    for cell in cells:
        before = len(unread)
        lines += _as_shell(
            [(_filled(text, constants), number) for text, number in cell], unread, tests
        )
        unread += _from_python(cell) if len(unread) == before else ()
    parsed = read_script(_Script(lines, source.name), read_file, matrix)
    parsed = _with_conditions(parsed, tests)
    findings = (*parsed.findings, *(_unread(line, source) for line in unread))
    return replace(parsed, format=NOTEBOOK, findings=findings)


def _from_python(cell: list[Line]) -> list[Line]:
    """An install that is spread over lines, or that another notebook may make."""
    if cell and re.match(r"\s*+%%(?:write)?file", cell[0][0]):
        return []
    code = [line for line in _statements(cell) if line[0].lstrip()[:1] != "!"]
    if runs_pip("\n".join(text for text, _ in code)):
        return [line for line in code if re.search(r"""\bpip|["']uv["']""", line[0])][:1]
    return [line for line in code if re.match(r"%run \S+\.ipynb", line[0])][:1]


def _constants(code: str) -> dict[str, str]:
    """The Python names that are bound once, to a plain string."""
    bound = Counter(name for found in _BINDS.findall(code) for name in re.findall(r"\w+", found))
    return {name: value for name, _, value in _CONSTANT.findall(code) if bound[name] == 1}


def _filled(line: str, constants: Mapping[str, str]) -> str:
    """IPython fills in `$name` and `{name}` before the shell sees a command."""
    if not line.lstrip().startswith(("!", "%")):
        return line
    return _PYTHON_VALUE.sub(lambda found: constants.get(found[1] or found[2], found[0]), line)


def _with_conditions(parsed: ParsedInput, tests: Mapping[str, str]) -> ParsedInput:
    """Name the branches by what the notebook says."""
    written = {command: condition for condition, command in tests.items()}
    branches = (
        replace(each, tests={written.get(test, test): holds for test, holds in each.tests.items()})
        for each in parsed.branches
    )
    return replace(parsed, branches=tuple(branches))


def _unread(line: Line, source: Source) -> Finding:
    message = unknown_install(redact(line[0].strip()))
    return unread_finding(message, Location(source.name, line[1]))


def _code_cells(notebook: _Notebook, source: Source) -> Iterator[list[Line]]:
    cells = [
        [cell.source] if isinstance(cell.source, str) else cell.source
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]
    if sum(part.count("\n") or 1 for cell in cells for part in cell) > MAX_CODE_LINES:
        raise InputError(f"{printable(source.name)} has more than {MAX_CODE_LINES} lines of code")
    # JSON keeps no positions, so each part is sought among the file's strings.
    places: dict[str, deque[int]] = {part: deque() for cell in cells for part in cell}
    for found in source.find_all(r'"(?:[^"\\]++|\\.)*+"'):
        if (text := loads(found[0])) in places:
            places[text].append(source.at(found.start()).line)
    number = 1
    for cell in cells:
        numbers = []
        for part in cell:
            while places[part] and places[part][0] < number:
                places[part].popleft()
            number = places[part].popleft() if places[part] else number
            numbers += [number] * clean(part).count("\n")
        yield list(zip(clean("".join(cell)).split("\n"), [*numbers, number], strict=False))


def _as_shell(cell: list[Line], unread: list[Line], tests: dict[str, str]) -> Iterator[Line]:
    start = next(
        (at for at, (text, _) in enumerate(cell) if text.strip()[:1] not in "#"), len(cell)
    )
    while start < len(cell) and (magic := _CELL_MAGIC.fullmatch(cell[start][0])):
        number, start = cell[start][1], start + 1
        if magic[1] in _RUN_PYTHON:
            continue
        written = magic[2].split()[-1:] if magic[1] in ("writefile", "file") else []
        if written or magic[1] in _SHELLS:
            sign = ">>" if "-a" in magic[2].split() else ">"
            program = f"cat {sign} {shlex.quote(written[0])}" if written else "bash"
            yield from ((f"{program} <<'{_END}'", number), *cell[start:], (_END, number))
        return
    yield from _python_cell(cell[start:], unread, tests)


def _python_cell(cell: list[Line], unread: list[Line], tests: dict[str, str]) -> Iterator[Line]:
    """Its commands, inside shell conditions wherever Python decides whether they run."""
    blocks: list[list[Line]] = [[]]
    indents: list[int] = []
    heads: list[str] = []

    def test(head: str) -> str:
        condition = re.sub(r"^(?:el)?if\b *|:(?: *#.*| *[!%].*| *)$", "", head[:500])
        return tests.setdefault(condition, f"python_decides {len(tests)}")

    def close() -> None:
        body, head = blocks.pop(), heads.pop()
        indents.pop()
        if any(text.startswith(("(", "cd ", "export ")) for text, _ in body):
            blocks[-1] += [(f"if {test(head)}; then :", body[0][1]), *body, ("fi", body[-1][1])]

    for text, number in _statements(cell):
        code = text.lstrip()
        indent, block = len(text) - len(code), _BLOCK.match(code)
        is_other_branch = block and block[1] in ("else", "elif")
        while indents and indent < indents[-1] + (not is_other_branch):
            close()
        if block and is_other_branch and indents[-1:] == [indent]:
            branch = "else :" if block[1] == "else" else f"elif {test(code)}; then :"
            blocks[-1].append((branch, number))
        elif block:
            blocks.append([])
            indents.append(indent)
            heads.append(code)
        code = code.partition(": ")[2].lstrip() if block else code
        if shell := _shell_line(code):
            blocks[-1].append((shell, number))
        elif _INSTALL_FROM_PYTHON.match(code) and (_COMMAND.match(code) or _RUNS.search(code)):
            unread.append((code, number))
    while indents:
        close()
    yield from blocks[0]


def _statements(cell: list[Line]) -> Iterator[Line]:
    """The lines with their continuations, but not comments or the inside of long strings."""
    lines, in_string = iter(cell), False
    for text, number in lines:
        parts = [text]
        while parts[-1].endswith("\\") and (following := next(lines, None)):
            parts[-1:] = [parts[-1][:-1], following[0]]
        text = " ".join(parts)
        is_comment = not in_string and text.strip()[:1] in "#"
        if not (in_string or is_comment):
            yield text, number
        in_string ^= not is_comment and len(re.findall("'''|\"\"\"", text)) % 2 == 1


def _shell_line(code: str) -> str | None:
    if call := _CALL.fullmatch(code):
        code = f"!{call[1] or ''} {call[3]}"
    if variable := _ENVIRON.fullmatch(code):
        code = f"%env {variable[1]}={variable[2]}"
    if folder := _CHDIR.fullmatch(code):
        code = f"%cd {folder[1]}"
    if setting := _SETTING.fullmatch(code):
        value = shlex.quote((setting[1] or setting[3]).strip("\"'"))
        return f"cd {value}" if setting[1] else f"export {setting[2]}={value}"
    if not (found := _COMMAND.match(code)):
        return None
    command = re.sub(r"\{sys\.executable\}", "python", found[1] or found[2] or "")
    # Python fills in what is in braces, so to the shell it is a variable of unknown value.
    command = re.sub(
        r"(?<!\$)\{([^{}]++)\}", lambda m: "${" + re.sub(r"\W", "_", m[1]) + "}", command
    )
    try:
        words = shlex.split(command, comments=True)
    except ValueError:
        return None
    return f"( {command}\n)" if words else None  # each has a shell of its own
