"""Tell which of the commands that are not followed may still change the packages."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from packaging.utils import canonicalize_name

from stackpin._core.finding import Finding, Location
from stackpin._core.text import redact
from stackpin._inputs.parsed import unknown_install, unread_finding, unread_note
from stackpin._inputs.scripts.file_commands import text_file
from stackpin._inputs.scripts.image_files import BuildFiles, Written
from stackpin._matrix.builds import measured_packages
from stackpin._matrix.dependents import dependents
from stackpin._matrix.installers import (
    installs_no_package,
    is_cuda_library,
    is_unfollowed,
    sets_up_a_tool,
    system_patterns,
)
from stackpin._matrix.names import package_names
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix
from stackpin._matrix.variants import is_cuda_package

_INSTALLS = frozenset({"install", "sync", "add"})
_CHANGES = _INSTALLS | {"uninstall", "remove", "update", "upgrade", "inject", "--with"}
_HANDLES_TEXT = ("echo", "printf", "git", "grep", "sed")
_ANY_PACKAGE = re.compile(
    r"(?:poetry|pdm|pipenv) (?:update|upgrade)\b|uv lock .*(?:-U|--upgrade)\b|pixi (?:run|shell)"
    r"|(?:conda|(?:micro)?mamba) (?:update|upgrade) .*--all\b|uv run .*--with-requirements"
    r"|hatch (?:run|shell|env create)|(?:poetry source add|pdm config) .*/(?:cu1|cpu)"
)
_RUNS_ITS_ARGUMENT = re.compile(r"uvx |uv tool run |\$\S*+ (?!.*\.py\b)")
_ONLY_A_VARIABLE = re.compile(r"(?:eval )?\$\{?\w{0,50}(?i:install|pip|deps|setup)\w*+\}?")
_COPIES = ("cp", "mv", "rsync", "ln", "COPY", "ADD")
_INSTALLED = re.compile(r"/(?:site|dist)-packages(?:/([^/]++)(/(?!\*$).+)?|$)")
_PACKED_ENVIRONMENT = re.compile(r"(?:env|environment|site-packages)\.t(?:ar|gz)\b")
_PIP_FROM_PYTHON = re.compile(
    r"""(?:subprocess\.\w++|os\.system|\brun\w*+)\([^\n]{0,200}?\bpip3?\W{1,6}install\b"""
    r"""|["']pip3?["'],\s*+["']install["']|["']uv["'],\s*+["'](?:sync|add)["']"""
    r"""|(?:\}|executable ?\+ ?["'])["']? -m pip install\b"""
    r"""|\b(?:run_pip|pip_install|pip\.main)\("""
)
_INSTALL_COMMAND = re.compile(
    r"(?m)^[^#\n]{0,500}?\b(?:pip[0-9.]*+|uv|poetry|conda) (?:install|sync)\b"
)
_SUPERVISED = ("/etc/supervisord.conf", "/etc/supervisor/supervisord.conf")
_INSTALLER_NAME = re.compile(
    r"install[-_].+|(?:.*[-_])?(?:setup|bootstrap|launch|deps|dependencies|requirements|v?env)"
)
_RUNS_A_DOWNLOAD = re.compile(
    r"\b(?:curl|wget) [^|]*+\| (?:sudo (?:-\w+ )*)?(?:\w+=\S* )*(?:\S*/)?"
    r"(?:(?:ba)?sh\b|python[0-9.]*+(?! -[cm]))"
    r"""|\b(?:ba)?sh (?:-\w+ )?"?[<$]\((?:curl|wget) """
)


def may_change_packages(
    words: Sequence[str], given: Written | None, files: BuildFiles, matrix: Matrix
) -> bool:
    """`given` is the command's input."""
    program = words[0] if words[0].startswith("$") else posixpath.basename(words[0])
    if program in _HANDLES_TEXT:
        return False
    text = " ".join([program, *words[1:]])[:5000]
    if _ANY_PACKAGE.match(text) or re.search(r"\bpip[0-9.]*+ install\b", text):
        return True
    if any(map(_INSTALL_COMMAND.search, _delegated(program, words, files))):
        return True
    if _ONLY_A_VARIABLE.fullmatch(text) or re.match(r"python\S* -m installer ", text):
        return True
    if program == "tar" and re.match(r"tar (?:-?[a-z]*x|.* -[a-z]*x)", text):
        return any(map(is_packed_environment, words))
    if re.fullmatch(r"install[-_]\w+", program) and "/" in words[0]:
        return not sets_up_a_tool(matrix, program)
    module = next((name for flag, name in pairwise(words) if flag == "-m"), program)
    if is_unfollowed(matrix, module, bool(_INSTALLS.intersection(words))):
        return True
    if _CHANGES.intersection(words) or _RUNS_ITS_ARGUMENT.match(text):
        named = (w for w in words[1:100] if is_gpu_package(w, matrix) or w in dependents(matrix))
        return any(named)
    if not (program.startswith("python") or program.endswith(".py")):
        return False
    scripts = [word for word in words if word.endswith(".py")]
    scripts += [module.replace(".", "/") + ".py"] * ("-m" in words)
    script = text_file(scripts[0], files) if scripts else given
    unread = (posixpath.basename(w)[:-3] for w in words[1:2] if w.endswith(".py") and not script)
    if any(name != "setup" and names_an_install(name) for name in unread):
        return bool(files.address(words[1]))
    calls_installer = "-c" in words and re.search(
        r"\binstall\w*(?:packages|requirements|dep)", text
    )
    return bool(calls_installer) or runs_pip(text) or bool(script and runs_pip(script.text))


def _delegated(program: str, words: Sequence[str], files: BuildFiles) -> Iterator[str]:
    """The commands that supervisord or npm is set to run, and the shell scripts that they name."""
    if program == "supervisord":
        added = (place for _, place in files.copies if place.startswith("/etc/supervisor/"))
        names, key = [*words[1:10], *_SUPERVISED, *islice(added, 20)], "^command *+="
    elif program in ("npm", "pnpm", "yarn") and words[1:]:
        name = words[2] if words[1] == "run" and words[2:] else words[1]
        names, key = ["package.json"], f'"(?:pre|post)?{re.escape(name)}" *+:'
    else:
        return
    for file in filter(None, (text_file(name, files) for name in names)):
        for command in re.findall(f"(?m){key}(.{{0,2000}})", file.text)[:20]:
            scripts = (
                text_file(w, files) for w in re.split(r"[\s\"',]", command) if w[-3:] == ".sh"
            )
            yield from (command, *(each.text for each in islice(filter(None, scripts), 5)))


def other_install(words: Sequence[str], location: Location, matrix: Matrix) -> Iterator[Finding]:
    """A system's GPU package, or an install by a program that may bring Python packages."""
    start = words[2:] if words[1:2] == ["-m"] else words
    is_told = any(re.fullmatch(r"(?:--)?install(?:[-_][\w-]*)?", word) for word in start[1:3])
    is_system = re.match(system_patterns(matrix).installer, posixpath.basename(words[0]))
    if is_system and {"install", "remove", "purge"} & set(words):
        if names := [w for w in words[:500] if re.match(system_patterns(matrix).gpu_package, w)]:
            message = f"the system's package {redact(names[0])} is not judged"
            yield unread_note(message, location)
    elif is_told and not installs_no_package(matrix, posixpath.basename(start[0])):
        yield unread_note(unknown_install(redact(" ".join(words))), location)


def edit_findings(
    words: Sequence[str], files: BuildFiles, location: Location, matrix: Matrix
) -> Iterator[Finding]:
    """Report a command that writes to an installed GPU package, past any installer."""
    program, names = posixpath.basename(words[0]), [w for w in words[1:100] if w[:1] != "-"]
    edits = program == "patch" or (program == "sed" and any(w[:2] == "-i" for w in words))
    if program == "find" and {"-delete", "rm"} & set(words):
        patterns = (name for flag, name in pairwise(words[:100]) if flag in ("-name", "-iname"))
        if library := next((each for each in patterns if is_cuda_library(matrix, each)), None):
            message = f"`find` removes {redact(library)}; what that leaves is not judged"
            yield unread_finding(message, location)
    if not (edits or program in (*_COPIES, "tar", "unzip", "rm")):
        return
    targets = names[-1:] if program in _COPIES else [*names, *["."] * (program == "patch")]
    sources = [posixpath.basename(w.rstrip("/*.")) for w in names if w not in targets[-1:]]
    for found in filter(None, (_INSTALLED.search(files.path(each)) for each in targets)):
        held = [found[1]] if found[1] else [re.split(r"-[0-9]|\.", each)[0] for each in sources]
        name = next((each for each in held if is_gpu_package(each, matrix)), None)
        is_file = program in _COPIES and found[1] and all("." in each for each in sources)
        is_part = edits or found[2] or is_file
        if program == "rm" and (library := _library_in("".join(found.groups("")), matrix)):
            name, is_part = library, False
        if name and not is_part:
            message = f"`{program}` replaces or removes the files of {redact(name)}; "
            yield unread_finding(message + "what that leaves is not judged", location)
        elif (name and program != "rm") or (program == "patch" and not found[1]):
            message = f"the edits to {redact(name or 'installed packages')} are not judged"
            yield unread_note(message, location)


def _library_in(path: str, matrix: Matrix) -> str | None:
    """NVIDIA's wheels share a folder: `nvidia/cudnn` holds nvidia-cudnn-cu12."""
    folder = re.sub(r"(?:/lib)?/?\*?$", "", path)
    start = folder.replace("/", "-") + "-"
    names = (name for name in measured_packages(matrix) if name.startswith(start))
    return folder if any(is_cuda_package(matrix, name) for name in names) else None


def is_packed_environment(name: str) -> bool:
    return bool(_PACKED_ENVIRONMENT.search(posixpath.basename(name)[-100:]))


def names_an_install(name: str) -> bool:
    """Whether a target or a script that cannot be read is named as those are that install."""
    return bool(_INSTALLER_NAME.fullmatch(name[:100]))


def runs_pip(python: str) -> bool:
    return bool(_PIP_FROM_PYTHON.search(python))


def runs_a_download(written: str, expanded: Sequence[str], matrix: Matrix) -> bool:
    """As `curl URL | bash` does, unless the script is known to install only a tool."""
    found = _RUNS_A_DOWNLOAD.search(written[:2000])
    return bool(found) and not sets_up_a_tool(matrix, " ".join([written, *expanded]))


def download_finding(command: str, location: Location, matrix: Matrix) -> Finding:
    """Most such scripts set up some other tool, so only a GPU package's name raises a doubt."""
    names = (name for name in re.split(r"[\s/]", command[:2000]) if is_gpu_package(name, matrix))
    report = unread_finding if any(names) else unread_note
    return report(unknown_install(redact(command)), location)


def is_gpu_package(word: str, matrix: Matrix) -> bool:
    name: str = canonicalize_name(re.split(r"[=<>~!\[@]", word.removeprefix("python3-"))[0])
    name = package_names(matrix).conda.get(name, name)
    # The system's packages of NVIDIA's libraries have the names of its wheels.
    return is_tracked(name, matrix) and not is_cuda_package(matrix, name)
