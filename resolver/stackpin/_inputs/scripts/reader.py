"""Read a shell script as an input of its own."""

import os
import posixpath
import re
from functools import cache

from stackpin._core.target import TargetSpec
from stackpin._inputs.branches import Choices, in_every_branch
from stackpin._inputs.parsed import RUNS_A_CONTAINER, SCRIPT, ParsedInput, ReadFile
from stackpin._inputs.scripts.follow import Script
from stackpin._inputs.scripts.image_files import BuildFiles, project_top
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.starts import JOINS_CLUSTER, launch_from, main_start, other_starts
from stackpin._inputs.text import PROMPT, Source
from stackpin._matrix.store import Matrix

_STARTS = rf"(?:{RUNS_A_CONTAINER}|serve|_server) (?:[\\^`]\n(?=[ \t-])|\\\n|.)*+"


def read_script(source: Source, read_file: ReadFile, matrix: Matrix) -> ParsedInput:
    """Read commands as a shell script, a README or a terminal shows them."""
    text = PROMPT.sub(lambda line: " " * (line.start(1) - line.start()) + line[1], source.text)
    # An apostrophe in a sentence would open a quote.
    text = re.sub(r"(?<=[a-z])'(?=[a-z]{1,2}\b)", " ", text)
    text = re.sub(_STARTS, _as_for_a_shell, text)
    read_once = cache(read_file)  # each branch may name the same lock
    folder = os.path.dirname(source.name)
    top = os.path.normpath(project_top(folder))
    own_path = "/" + os.path.relpath(source.name, top).replace(os.sep, "/")

    def read(choices: Choices) -> ParsedInput:
        # It may be run from its own folder or from the top of its repository.
        files = BuildFiles(source.name, (top,), posixpath.dirname(own_path))
        files.copy(".", ".")
        files.copy(".", "/")
        installs = Installs(files, read_once, matrix)
        script = Script(installs, choices, dict.fromkeys(("0", "BASH_SOURCE"), own_path))
        script.run(text, source.at)
        start = main_start(script.servers)
        found = installs.reported() if installs.steps or text.startswith("#!") else ()
        return ParsedInput(
            source.name,
            SCRIPT,
            installs.select if installs.steps else None,
            TargetSpec(python=installs.stack_python),
            requires_python=installs.open_pythons,
            overrides=installs.overrides,
            venvs=installs.separate_venvs(),
            pythons=installs.pythons,
            removed=installs.removed,
            edits=installs.edits,
            torch_in_doubt=installs.torch_in_doubt,
            compilations=tuple(installs.compilations.values()),
            findings=(*found, *other_starts(script.servers)),
            launch=launch_from(script.servers),
            spans_machines=bool(source.search(JOINS_CLUSTER)),
            launch_location=start.location if start else None,
            containers=script.containers,
        )

    return in_every_branch(read)


def _as_for_a_shell(command: re.Match[str]) -> str:
    """A manual's <placeholder> is a variable, and Windows continues a line with ^ or `."""
    text = re.sub(r" [\^`]\n", r" \\\n", command[0])
    return re.sub(r"(?<=[ =/:])<(\w[\w /-]{0,60}\w)>", _as_variable, text)


def _as_variable(placeholder: re.Match[str]) -> str:
    return "$" + re.sub(r"\W", "_", placeholder[0][1:])  # as long, to keep the offsets
