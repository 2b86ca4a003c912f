"""Tell what a Dockerfile adds to the system: a CUDA toolkit, a compiler, libraries, a Python."""

import re
from collections.abc import Mapping

from stackpin._core.stack import SOME_TOOLKIT
from stackpin._core.target import NO_TOOLKIT
from stackpin._inputs.docker.syntax import Instruction
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.shell import expand
from stackpin._inputs.text import Source
from stackpin._matrix.image_families import find_system
from stackpin._matrix.images import describe_image
from stackpin._matrix.installers import system_patterns
from stackpin._matrix.store import Matrix

_CUDA_WORD = re.compile(r"(?<!\S)\S*cuda\S*", re.IGNORECASE)
_LIBRARY_FOLDER = re.compile(
    r"\s/(?:usr/?|(?:usr/)?(?:local/)?lib(?:64)?(?:/(?!python)\S*)?|opt\S*)?\s*$"
)


def added_toolkit(each: Instruction, variables: Mapping[str, str], matrix: Matrix) -> str | None:
    """Any sign of one counts, since an image that is wrongly said to lack it gets an error."""
    text = _CUDA_WORD.sub(lambda word: expand(word[0], variables), each.with_heredocs)
    names = system_patterns(matrix)
    if found := re.search(rf"{names.nvcc_package}[-=]([12][0-9])[-.]([0-9])\b", text):
        return f"{found[1]}.{found[2]}"
    copies = each.keyword != "RUN" and re.search(r"/usr/local(?:/cuda\S*|/?)(?!\S)", text)
    # A pin of the index's packages, as in a lock, is no sign of one.
    installed = rf"{names.installer}(?:[^\n&;]|\\\n){{0,2000}}?{names.any_toolkit}"
    return SOME_TOOLKIT if copies or re.search(f"{installed}|{names.toolkit_file}", text) else None


def sole_toolkit(image: str | None, added: str | None, matrix: Matrix) -> str | None:
    """The release of the toolkit that a stage compiles with, if it can have only one."""
    base = describe_image(matrix, image)
    found = {added, base.toolkit if base else SOME_TOOLKIT} - {None, NO_TOOLKIT}
    return found.pop() if len(found) == 1 and SOME_TOOLKIT not in found else None


def may_add_compiler(each: Instruction, matrix: Matrix) -> bool:
    """apt brings one along with pip, unless it is told to leave out what is recommended."""
    text, names = each.with_heredocs, system_patterns(matrix)
    if each.keyword != "RUN":
        return bool(re.search(r"\s/(?:usr(?:/bin)?/?)?\s*$", text)) and "from" in dict(each.flags)
    open_ended = "--no-install-recommends" not in text or re.search(names.may_be_compiler, text)
    runs_script = re.search(r"\.sh\b", text)
    return bool(
        re.search(names.compiler, text)
        or runs_script
        or (re.search(names.installer, text) and open_ended)
    )


def system_step(each: Instruction, matrix: Matrix) -> str | None:
    """Its text, if it runs the system's installer. None if it may add a library unseen."""
    text, names = each.with_heredocs, system_patterns(matrix)
    if each.keyword != "RUN":
        return None if "from" in dict(each.flags) and _LIBRARY_FOLDER.search(text) else ""
    installs = re.search(names.installer, text)
    if re.search(names.adds_unseen, text) or (installs and re.search(names.may_be_compiler, text)):
        return None
    return text if installs else ""


def system_python(
    source: Source, installs: Installs, image: str | None, matrix: Matrix
) -> str | None:
    """The distribution's Python, if the build installs it, and pip is not seen to use another."""
    base, names = describe_image(matrix, image), system_patterns(matrix)
    other_python = rf"python:\$|\buv\b|{names.brings_python}"
    text = re.sub(r"(?m)^[ \t]*+#.*", "", source.text)
    if base is None or base.python or base.contents or re.search(f"(?i){other_python}", text):
        return None
    system, ran = find_system(matrix, base.os), "\n".join(installs.commands)
    if system is None or re.search(rf"python-?\$|{other_python}", ran):
        return None
    named = set(re.findall(r"python[-:@]?(3\.[0-9]++)", f"{text}\n{ran}"))
    if {*named, installs.stack_python} <= {system.python, None}:
        return system.python if re.search(names.system_pip, ran) else None
    # The distribution's pip runs /usr/bin/python3, whatever `python` is linked to.
    may_move = installs.torch_in_doubt or installs.made or source.search("--from=")
    is_used = installs.steps and re.search(r"\spython3-pip\b", ran)
    return system.python if is_used and not (may_move or _moves_pip(ran, matrix)) else None


def _moves_pip(ran: str, matrix: Matrix) -> bool:
    """A link from `pip` to the distribution's `pip3` changes nothing."""
    same = r"(?m)^(?:ln|update-alternatives)(?: (?:-\S+|pip|/usr(?:/local)?/bin/pip3?|\d+))++$"
    return bool(re.search(system_patterns(matrix).moves_pip, re.sub(same, "", ran)))


def other_pip(installs: Installs, image: str | None, matrix: Matrix) -> str | None:
    """The distribution's Python, if its `pip` is used beside uv, which takes another one."""
    base, ran = describe_image(matrix, image), "\n".join(installs.commands)
    system = find_system(matrix, base.os) if base and not (base.python or base.contents) else None
    if system is None or installs.made or installs.stack_python in (None, system.python):
        return None
    is_mixed = re.search("(?m)^uv pip install ", ran)
    is_own = re.search(r"\spython3-pip\b", ran) and not _moves_pip(ran, matrix)
    plain = re.findall(r"(?m)^pip3? install (.*)", ran)
    has_gpu = any(
        is_gpu_package(word, matrix) for line in plain for word in re.findall(r"[\w-]+", line)
    )
    return system.python if is_mixed and is_own and has_gpu else None


def may_bring_python(source: Source, matrix: Matrix) -> bool:
    return bool(source.search(system_patterns(matrix).brings_python))
