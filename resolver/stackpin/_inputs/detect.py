"""Detect an input's format from its content, and call that format's reader.

Most readers are imported only when their format is met, which keeps `check` quick to start.
"""

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.header import MODEL_IN_IMAGE, Header, read_header
from stackpin._core.stack import Launch
from stackpin._core.target import TargetSpec
from stackpin._core.text import printable
from stackpin._inputs.folder_lines import with_folders_located
from stackpin._inputs.parsed import (
    KUBERNETES,
    NO_BUILD_FLAGS,
    RUNS_A_CONTAINER,
    BuildFlags,
    ParsedInput,
)
from stackpin._inputs.pip import parse_requirements, read_requirements_input, with_requirement_lines
from stackpin._inputs.requirements import RequirementsFile, invalid_line
from stackpin._inputs.text import (
    Source,
    display_name,
    fenced_blocks,
    read_text,
    without_log_marks,
    without_markup,
    without_prompts,
)
from stackpin._matrix.store import Matrix

MAX_LINES = 500_000

_MAX_BLOCKS = 50
_FIRST_INSTRUCTION = (
    r"FROM(?:[ \t]++--\S++)*+[ \t]++\S++(?:[ \t]++AS[ \t]++\S++)?[ \t]*+\\?$"
    r"|ARG[ \t]++\w++(?:=|[ \t]*+$)|(?-i:FROM|RUN|ARG)\s"
)
_TOML_TABLE = (
    r"\[\[ ?packages? ?\]\]"
    r"|\[(?:project[\].]|tool\.|(?:build-system|dependency-groups|packages|workspace)\])"
)
_MANIFEST = (
    r"""\A(?=\s*+\{\s*+")(?s:.*?)"apiVersion"\s*+:\s*+"|"""
    r"""\A(?:\s*+(?:#|---).*+)*+\s*+(?=\{\{|["']?\w++["']?:\s)(?s:.*?)^["']?apiVersion["']?:"""
)
_NOTEBOOK = (
    r"""\A\s*+\{(?=(?s:.*?)"nbformat"\s*+:\s*+[0-9])(?s:.*?)"(?:cells|worksheets)"\s*+:\s*+\["""
)
_PROJECT_TABLE = r"^[ \t]*+\[?[ \t]*+(?:project|tool\.poetry)\b"
_SETUP_PY = (
    r"\A(?=(?s:.*?)^[ \t]*+(?:from|import) [\w, ]*?(?:setuptools|distutils)\b)(?s:.*?)\bsetup\("
)
_SIGNATURES = {
    "pixi lock": r"\A(?:\s*+(?:#|---).*+)*+\s*+version: [0-9]++\s(?s:.*?)^environments:",
    "kubernetes": _MANIFEST,
    "json": r"\A\s*+(?:\{|\[\s*+[\]{])",
    "dockerfile": rf"\A(?:\s*+#.*+)*+\s*+(?:{_FIRST_INSTRUCTION})",
    "toml": rf"^[ \t]*+(?:{_TOML_TABLE}|lock-version ?=)",
    "compose": r"""^(?:["']?services["']?|include):[ \t]*+(?:$|[#{&\[])""",
    "conda": r"""^["']?dependencies["']?:[ \t]*+(?:$|[#\[])""",
}

_YAML_START = r"""\A(?:\s*+(?:#|---).*+)*+\s*+(?:- ++)?["']?(\w[\w.-]*+)["']?:\s"""
_ANY_TABLE = r"^\[\[?[\w.\"-]++\]\]?[ \t]*+$"
_MAX_PROSE_LINES = 200
_PROSE = r"^[ \t]*+[^\s#-][^\s=<>@;]*+[ \t]++[^\s=<>~!@;#(\[\\-]"
_INSTALL = (
    r"^[ \t]*+(?:sudo )?"
    r"(?:(?:(?:uv |python[0-9.]*+ -m )?pip[0-9.]*+|conda|mamba) install|(?:uv|poetry|pdm) add) "
    r"|\A#!(?s:.*?)^[ \t]*+(?:uv sync|poetry install|conda env create)\b"
)
_SERVE = r"(?:\b\w++[ -]serve|-m \w++\.(?:entrypoints|launch_server)\S*+)(?= )(?:\\[ \t]*+\n|.)*+"
_START = f"{RUNS_A_CONTAINER}|{_SERVE}"
_SAYS = (
    r"""(?m)^[ \t]*+(?:(?:#|echo |printf ).*+|cat <<-?["']?(\w++)["']?\n(?s:.{0,9999}?)^\s*\1$)"""
)
_ASSIGNMENT = (
    r"""^[ \t]*+(?:export )?(\w++)=((?:"[^"\n]*+"|'[^'\n]*+'|[^\s;])*+)[ \t]*+(?:#.*+)?$"""
)
_MAX_ASSIGNMENTS = 1000
# This tells a mistyped requirement from a heading or a sentence.
_MEANT_AS_REQUIREMENT = re.compile(
    r"-{1,2}[a-z]|[\w.-]++(?:\[|\s*+(?:[=<>~!^;@]|[0-9]++\.[0-9]\S*+$))"
)
# A damaged requirements file can be mistaken for these.
_AMBIGUOUS_FORMATS = ("text", "pip freeze", "package rows", "package rows and pip freeze")


def read_inputs(
    paths: Iterable[str | Path], matrix: Matrix, flags: BuildFlags = NO_BUILD_FLAGS
) -> list[ParsedInput]:
    return [
        parsed
        for path in dict.fromkeys(map(str, paths))
        for parsed in read_input(path, matrix, flags)
    ]


def read_input(
    path: str | Path, matrix: Matrix, flags: BuildFlags = NO_BUILD_FLAGS
) -> list[ParsedInput]:
    """Read each environment in a file or folder. "-" is standard input."""
    if str(path) != "-" and os.path.isdir(path):
        return _read_folder(Path(path), matrix)
    name, text = display_name(path), read_text(path)
    inputs = read_content(text, name, matrix, flags)
    if not any(_has_content(parsed) or parsed.format == KUBERNETES for parsed in inputs):
        raise InputError(
            f"no package found in {printable(name)}. check reads locks, requirements, the output "
            "of pip freeze, pip list or collect_env, Dockerfiles, Compose files and Kubernetes "
            "manifests; for an error log, use `stackpin diagnose`"
        )
    if inputs[0].format == "pyproject.toml" and os.path.isfile(path):
        from stackpin._inputs.projects import with_other_settings

        return [with_other_settings(inputs[0], Source(text, str(path)), matrix), *inputs[1:]]
    return inputs


def read_content(
    text: str, name: str, matrix: Matrix, flags: BuildFlags = NO_BUILD_FLAGS
) -> list[ParsedInput]:
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{printable(name)} has more than {MAX_LINES} lines")
    if code := _read_code(Source(text, name), matrix):
        return [code]
    plain = with_folders_located(without_markup(text))
    whole = Source(without_prompts(plain), name)
    blocks = [
        Source("\n" * before + without_prompts(block), name)
        for before, block in islice(fenced_blocks(text), _MAX_BLOCKS)
    ]
    if any(map(_format, blocks)) and not _starts_outside(whole, blocks[0]):
        inputs = _read_report(whole, blocks, matrix, flags)
    elif _format(whole) and not _is_script(whole):
        inputs = _read_structured(whole, matrix, flags)
    elif other := _read_other_document(whole, matrix):
        inputs = other
    else:
        bare = Source(without_log_marks(plain), name)
        inputs = [_read_plain(Source(without_prompts(bare.text), name), bare, matrix)]
        if inputs[0].containers:
            from stackpin._inputs.docker.runs import read_runs

            runs = read_runs(inputs[0], _read_named_lock, matrix)
            inputs = [*inputs * bool(inputs[0].select or inputs[0].launch.args or not runs), *runs]
    return [_with_header(parsed, whole.text) for parsed in inputs]


def _read_code(source: Source, matrix: Matrix) -> ParsedInput | None:
    """Read a notebook or a setup.py, whose text may look like any other format."""
    if source.search(_NOTEBOOK):
        from stackpin._inputs.notebooks import read_notebook

        return read_notebook(source, _read_named_lock, matrix)
    if Path(source.name).name in ("setup.py", "setup.cfg") and Path(source.name).is_file():
        from stackpin._inputs.setup_files import read_setup_files

        return read_setup_files(source)
    is_named = Path(source.name).name == "setup.py"
    if is_named or source.search(_SETUP_PY):
        from stackpin._inputs.setup_py import is_python, read_setup_py

        # A log or a Dockerfile may quote one.
        return read_setup_py(source) if is_named or is_python(source) else None
    return None


def _has_content(parsed: ParsedInput) -> bool:
    machine = parsed.observed and (parsed.target.gpus or parsed.target.driver)
    return bool(parsed.select or parsed.image or machine or parsed.findings or parsed.launch.args)


def _read_folder(folder: Path, matrix: Matrix) -> list[ParsedInput]:
    from stackpin._inputs.environment import read_folder

    if (folder / "config.json").is_file():
        return read_input(folder / "config.json", matrix)
    return [read_folder(folder, TargetSpec(), matrix)]


def _starts_outside(whole: Source, first_block: Source) -> bool:
    """Whether the fences are inside a real file, in a heredoc or a description."""
    before = len(first_block.text) - len(first_block.text.lstrip("\n"))
    return bool(_format(Source("\n".join(whole.text.split("\n", before)[:before]), whole.name)))


def _read_report(
    whole: Source, blocks: list[Source], matrix: Matrix, flags: BuildFlags
) -> list[ParsedInput]:
    """Read Markdown that has files in its code blocks, and perhaps a dump beside them."""
    others = [block.text.lstrip("\n") for block in blocks if not _format(block)]
    around = _read_any_dump(whole, matrix)
    inputs = [around if others else replace(around, select=None)]
    for block in filter(_format, blocks):
        try:
            inputs += _read_structured(block, matrix, flags)
        except InputError:
            if not inputs[0].select:  # beside a dump it is an excerpt, such as a request
                raise
    return list(filter(_has_content, inputs))


def _is_script(source: Source) -> bool:
    """Its lines and heredocs may look like any other format."""
    return _is_shell(source) and bool(source.search(_INSTALL) or source.search(_START))


def _is_shell(source: Source) -> bool:
    return source.name.endswith(".sh") or bool(re.match(r"#!.{0,99}sh\b", source.text))


def _format(source: Source) -> str | None:
    return next((kind for kind, pattern in _SIGNATURES.items() if source.search(pattern)), None)


def _read_structured(
    source: Source, matrix: Matrix, flags: BuildFlags = NO_BUILD_FLAGS
) -> list[ParsedInput]:
    from stackpin._inputs.documents import load_yaml

    kind = _format(source)
    if kind == "dockerfile":
        from stackpin._inputs.docker.arguments import read_lone_dockerfile

        return [read_lone_dockerfile(source, _read_named_lock, matrix, flags)]
    if kind == "compose":
        from stackpin._inputs.docker.compose import read_compose

        return list(read_compose(load_yaml(source), source, _read_named_lock, matrix, flags))
    if kind == "kubernetes":
        from stackpin._inputs.docker.kubernetes import read_manifests

        return read_manifests(source, _read_named_lock, matrix)
    if kind == "pixi lock":
        from stackpin._inputs.pixi.lock import read_pixi_lock

        return read_pixi_lock(source, matrix)
    if kind == "toml" and source.search(r"^[ \t]*+(?:\w++\.)*+(?:channels|platforms) *+="):
        return _read_pixi(source, matrix)
    if kind == "conda":
        from stackpin._inputs.projects import read_conda_environment

        return [read_conda_environment(load_yaml(source), source, matrix)]
    if kind == "json":
        from stackpin._inputs.json_files import read_json

        return [read_json(source, matrix)]
    return [_with_build_files(_read_toml(source, matrix), source)]


def _with_build_files(project: ParsedInput, source: Source) -> ParsedInput:
    """A pyproject.toml that lists nothing leaves its requirements to the files beside it."""
    path = Path(source.name)
    has_own = project.select and source.search(_PROJECT_TABLE)  # groups alone are not enough
    if has_own or path.name != "pyproject.toml" or not path.is_file():
        return project
    from stackpin._inputs.setup_files import with_build_files

    return with_build_files(project, source)


def _read_pixi(source: Source, matrix: Matrix) -> list[ParsedInput]:
    from stackpin._inputs.documents import load_toml
    from stackpin._inputs.pixi.manifest import pixi_table, read_pixi_manifest

    document = load_toml(source)
    if pixi_table(document) is None:
        return [_read_toml(source, matrix)]
    inputs, has_more = read_pixi_manifest(document, source, matrix)
    return [_read_toml(source, matrix), *inputs] if has_more else inputs


def _read_other_document(source: Source, matrix: Matrix) -> list[ParsedInput]:
    """Read a deployment tool's YAML, and refuse other YAML and TOML. Empty if it is neither.

    What looks like a pin in an unknown document may be a bound, an example or another platform's.
    """
    is_named = source.name.lower().endswith((".yaml", ".yml"))
    # A dump's lines look like YAML, but start with a capital.
    if (first_key := source.value(_YAML_START)) and (is_named or first_key[0].islower()):
        from stackpin._core.yaml_text import parse_documents
        from stackpin._inputs.docker.deployments import has_known_section, read_deployments

        try:
            documents = list(parse_documents(source.text, source.name))
        except InputError:
            if is_named or has_known_section(source, matrix):
                raise
            return []
        if found := read_deployments(documents, source, _read_named_lock, matrix):
            return found
        # A list that someone wrote in a report is YAML too, but a flat one.
        if is_named or _is_nested(documents, 3):
            raise _unknown_kind(source, "YAML")
    elif source.search(_ANY_TABLE) and source.search(r"^[\w\"-]++ *+= *+[^=\s]"):
        from stackpin._inputs.documents import load_toml

        try:
            load_toml(source)
        except InputError:
            return []
        raise _unknown_kind(source, "TOML")
    return []


def _is_nested(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not depth or any(_is_nested(each, depth - 1) for each in inner)


def _unknown_kind(source: Source, syntax: str) -> InputError:
    chart = "; for a chart's values, run: helm template CHART -f FILE | stackpin check -"
    return InputError(
        f"{printable(source.name)} is {syntax} of a kind that stackpin does not read. Give its "
        f"packages as requirements, or its image with --image{chart * (syntax == 'YAML')}"
    )


def _read_named_lock(text: str, name: str, matrix: Matrix) -> ParsedInput:
    """Read a file that an install command names. It cannot be another script."""
    source = Source(text, name)
    if _format(source) == "toml":  # pip and uv ignore pixi's tables
        return _read_toml(source, matrix)
    if _format(source) in ("json", "conda"):
        return _read_structured(source, matrix)[0]
    return _read_any_dump(source, matrix)


def _read_toml(source: Source, matrix: Matrix) -> ParsedInput:
    from stackpin._inputs import locks
    from stackpin._inputs.documents import load_toml

    document = load_toml(source)
    if "lock-version" in document or isinstance(document.get("packages"), list):
        return locks.read_pylock(document, source, matrix)
    if "package" not in document:
        from stackpin._inputs.projects import read_pyproject

        return read_pyproject(document, source)
    if source.search(r"^[ \t]*+(?:lock_version|summary) ?="):
        return locks.read_pdm_lock(document, source, matrix)
    if "version" not in document and not source.search(r"^[ \t]*+source ?= ?\{"):
        return locks.read_poetry_lock(document, source, matrix)
    from stackpin._inputs.uv_lock import read_uv_lock

    return read_uv_lock(document, source, matrix)


def _with_header(parsed: ParsedInput, text: str) -> ParsedInput:
    """Apply the target, launch settings and overrides in a stackpin lock's header."""
    header = read_header(text)
    if header is None or (parsed.observed and parsed.select is None):
        return parsed
    target = header.target
    launch = header.launch
    is_locked = True
    if parsed.image:  # a Dockerfile's own instructions win over its header
        target = parsed.target.over(target)
        is_locked = not parsed.launch.args or _starts_as_locked(parsed.launch, header)
        launch = parsed.launch if parsed.launch.args else launch
    return replace(
        parsed,
        format=f"stackpin lock, {parsed.format}",
        target=target.over(parsed.target),
        launch=launch,
        launch_is_locked=is_locked,
        overrides=header.overrides,
    )


def _starts_as_locked(entry_point: Launch, header: Header) -> bool:
    """Whether it ends in the header's flags, but for the place of a model that is mounted."""
    locked, written = header.launch.args, entry_point.args
    if not 0 < len(locked) < len(written):
        return False
    pairs = zip(written[-len(locked) :], locked, strict=True)
    return all(word == own or word.startswith(MODEL_IN_IMAGE) for word, own in pairs)


def _read_any_dump(source: Source, matrix: Matrix) -> ParsedInput:
    from stackpin._inputs.dumps import read_dump

    return with_requirement_lines(read_dump(source.text, source.name, matrix), source)


def _read_plain(source: Source, with_prompts: Source, matrix: Matrix) -> ParsedInput:
    """Read text with no structure of its own: requirements, a dump, or install commands."""
    # A long log would be slow to parse line by line, and one of its lines may start with -r.
    is_log = sum(1 for _ in source.find_all(_PROSE)) > _MAX_PROSE_LINES
    found = RequirementsFile() if is_log or _is_shell(source) else parse_requirements(source)
    if not found.invalid and (found.requirements or found.constraints or found.unnamed):
        return read_requirements_input(source, found, matrix)
    from stackpin._inputs.dumps import with_written_rows

    if marker := source.search(r"^<{7} \S"):
        place = f"{printable(source.name)}:{source.at(marker.start()).line}"
        raise InputError(f"{place}: a merge conflict is not resolved")
    return with_written_rows(_read_mixed(source, found, with_prompts, matrix), source, matrix)


def _read_mixed(
    source: Source, found: RequirementsFile, with_prompts: Source, matrix: Matrix
) -> ParsedInput:
    """Read a text in which some lines are not requirements."""
    dump = _read_any_dump(source, matrix)
    stated = any(entry.requirement.specifier for entry in found.requirements)
    from_a_tool = dump.target.gpus or dump.target.driver or dump.format not in _AMBIGUOUS_FORMATS
    is_script = _is_script(source)
    if dump.select and (from_a_tool or not stated) and not is_script:
        return _with_containers(_with_launch(dump, with_prompts), with_prompts, matrix)
    starts = not (stated or from_a_tool) and source.search(_START)
    if starts or source.search(_INSTALL) or (not stated and "install " in with_prompts.text):
        from stackpin._inputs.scripts.reader import read_script

        script = read_script(with_prompts, _read_named_lock, matrix)
        is_dump = bool(from_a_tool) and not is_script
        script = replace(script, target=script.target.over(dump.target), observed=is_dump)
        if script.launch.args or script.containers or not script.select:
            return script
        # Another program, such as tmux, may start it. What a script only says starts nothing.
        run = (
            re.sub(_SAYS, lambda said: "\n" * said[0].count("\n"), with_prompts.text)
            if is_script
            else with_prompts.text
        )
        return _with_launch(script, Source(run, source.name))
    if from_a_tool:
        return dump
    if not stated and found.invalid and _lists_names(source, found):
        raise invalid_line(found.invalid[0])
    return read_requirements_input(source, _without_prose(found, stated), matrix)


def _lists_names(source: Source, found: RequirementsFile) -> bool:
    """Whether a text with no version is a requirements file all the same."""
    is_named = "requirements" in Path(source.name).name and not source.name.endswith(".md")
    return len(found.requirements) > len(found.invalid) * (0 if is_named else 3)


def _without_prose(found: RequirementsFile, stated: bool) -> RequirementsFile:
    for line in found.invalid:
        if _MEANT_AS_REQUIREMENT.match(line.text) and (
            stated or re.search(r"=\s*[0-9$]", line.text)
        ):
            raise invalid_line(line)
    # Among headings and sentences, a lone word is no package.
    kept = [e for e in found.requirements if e.requirement.specifier or e.requirement.url]
    return replace(found, requirements=kept, invalid=[], unnamed=found.unnamed if kept else [])


def _with_launch(parsed: ParsedInput, source: Source) -> ParsedInput:
    """Add the command that starts the server, if the text shows one and no other."""
    shown = {
        tuple(found[0].replace("\\", " ").split()): found.start()
        for found in source.find_all(_SERVE)
    }
    commands = {words for words in shown if any(word.startswith("--") for word in words)}
    # Without a flag, only a model's name tells a command from a sentence.
    commands = commands or {w for w in shown if re.search("[/$]", "".join(w[1:4]))}
    if len(commands) != 1:
        return parsed
    from stackpin._inputs.shell import expand

    words = commands.pop()
    variables = _assigned_once(source) if "$" in "".join(words) else {}
    args = tuple(each.strip("\"'`") for word in words for each in expand(word, variables).split())
    launch = Launch(args, parsed.launch.env)
    return replace(parsed, launch=launch, launch_location=source.at(shown[words]))


def _with_containers(dump: ParsedInput, source: Source, matrix: Matrix) -> ParsedInput:
    """A report may show its `docker run` among sentences, which no shell could read."""
    if not source.search(rf"^[ \t]*+(?:sudo )?{RUNS_A_CONTAINER}"):
        return dump
    from stackpin._inputs.scripts.reader import read_script

    kept = rf"(?m)^([ \t]*+(?:sudo )?{RUNS_A_CONTAINER}(?:\\[ \t]*+\n|.)*+)|^.++"
    commands = Source(re.sub(kept, r"\1", source.text), source.name)
    return replace(dump, containers=read_script(commands, _read_named_lock, matrix).containers)


def _assigned_once(source: Source) -> dict[str, str]:
    """A script's variables. One that is set twice may depend on a branch, so it stays unknown."""
    from stackpin._inputs.shell import fields

    values: dict[str, str] = {}
    for found in islice(source.find_all(_ASSIGNMENT), _MAX_ASSIGNMENTS):
        name = found[1]
        values[name] = f"${name}" if name in values else " ".join(fields(found[2], values))
    return values
