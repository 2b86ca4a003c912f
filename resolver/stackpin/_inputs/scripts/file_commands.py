"""Follow the commands of a script that print, edit, copy or fetch files."""

import posixpath
import re
from contextlib import suppress
from itertools import pairwise

from stackpin._core.errors import InputError
from stackpin._inputs.scripts.image_files import BuildFiles, Written
from stackpin._inputs.scripts.text_tools import filter_of, printed
from stackpin._inputs.shell import is_known

_MAX_TEXT = 256 << 10
_CLONE_VALUES = ("-b", "--branch", "--depth", "-c", "--config", "-j", "--jobs", "--filter", "-o")
# These leave the files that they name as they are, or are followed.
_KEEPS_FILES = re.compile(
    r"(?:\[|awk(?! -i)|cat|ch(?:mod|own)|cmp|cp|cut|diff|dos2unix|du|echo|[ef]?grep|file|head|iconv"
    r"|ls|md5sum|mv|printf|sha\d+sum|sort|stat|tail|tee|touch|tr|uniq|wc|git(?!.* (?:apply|am) )"
    r"|find(?!.* (?:-exec|-delete))|sed(?!.* (?:-[Er]?i|--in-place).* \S*\*\S*\.\w+(?: |$))"
    r"|(?:python\S* -m ?)?(?:pip\S*|uv|poetry|pdm|conda\S*|(?:micro)?mamba)|(?:ba)?sh|\$\S*)(?: |$)"
)
_LIST_OF_PACKAGES = re.compile(
    r"(?<![\w*.-])(?:[\w*.-]{1,80}\.(?:txt|toml|lock|in|yml)|setup\.(?:py|cfg))\b"
)
_MAX_TOUCHED = 200
_MOVES_HEAD = ("checkout", "switch", "reset")


def output_of(words: list[str], given: Written | None, files: BuildFiles) -> Written | None:
    """Return what a command prints, given its input. None if that is not known."""
    program, *rest = words
    if program in ("dirname", "realpath", "readlink", "basename"):
        rest = [word for word in rest if word not in ("--", "-f")]
    if program in ("echo", "printf"):
        text = printed(program, rest)
        return None if text is None else Written(text)
    if program in ("dirname", "realpath", "readlink") and len(rest) == 1 and is_known(rest[0]):
        return Written(files.path(posixpath.dirname(rest[0]) if program == "dirname" else rest[0]))
    if program == "basename" and len(rest) == 1 and is_known(rest[0]):
        return Written(posixpath.basename(rest[0]))
    tool = filter_of(program, rest)
    if tool is None or len(tool.files) > 1 or any(re.search(r"\$[\w{(]", word) for word in rest):
        return None
    source = text_file(tool.files[0], files) if tool.files else given
    # A variable that is not known must not be cut up as if it were its own value.
    if source is None or (tool.edits and not source.made_from and not is_known(source.text)):
        return None
    text = tool.apply(source.text)
    return None if text is None else source._replace(text=text)


def change_files(words: list[str], files: BuildFiles) -> None:
    program, *rest = words
    names = [word for word in rest if word[0] != "-"]
    if program == "sed" and any(re.match("-[Er]?i|--in-place", word) for word in rest):
        tool = filter_of(program, rest)
        edited = tool.files if tool else names[-1:]
        options = [word for word in words if word not in edited]
        for name in edited:
            files.written[files.path(name)] = output_of([*options, name], None, files)
    elif program == "perl" and any(re.match("-[a-z0-9]*i", word) for word in rest):
        files.written |= dict.fromkeys(map(files.path, names[1:]))
    elif program in ("cp", "mv") and len(names) == 2:
        source = files.path(names[0])
        into = names[1].endswith("/") or names[1] == "."
        inside = posixpath.basename(names[0]) if into and "*" not in names[0] else ""
        files.copy_from(files, source.removesuffix("/*"), posixpath.join(names[1], inside))
    elif program == "git":
        _git(rest, files)
    elif program in ("curl", "wget") and (url := next((w for w in names if "://" in w), None)):
        flag = "-[a-zA-Z]*o|--output" if program == "curl" else "-[a-z]*O|--output-document"
        named = (
            name for before, name in zip(words, rest, strict=False) if re.fullmatch(flag, before)
        )
        name = next((each for each in named if each != url), posixpath.basename(url))
        files.fetched[files.path(name or "index.html")] = url


def touch_files(words: list[str], given: Written | None, files: BuildFiles) -> None:
    """A command may change the lists of packages that it, its script or its patch names."""
    command = " ".join([posixpath.basename(words[0]), *words[1:100]])[:2000]
    if re.match("poetry lock(?!.* --no-update)", command):
        files.touched = files.touched | {files.path("poetry.lock"): command}
    if _KEEPS_FILES.match(command) or len(files.touched) > _MAX_TOUCHED:
        return
    named = [w for w in words[1:100] if not re.search(r"\s|://|setup\.py", w)]
    scripts = (text_file(w, files) for w in named if w.endswith((".py", ".patch", ".diff")))
    texts = [*(each.text for each in (*scripts, given) if each), *words[1:100]]
    # A name in code or in a search may be in any folder.
    codes = (text for text in texts if re.search(r"""write|["']w["']|\n\+\+\+ """, text))
    inner = [*codes, *named * command.startswith("find ")]
    paths = [f"*/{name}" for text in inner for name in _LIST_OF_PACKAGES.findall(text)]
    paths += (files.path(w) for w in named if _LIST_OF_PACKAGES.fullmatch(posixpath.basename(w)))
    plain = (path for path in paths[:_MAX_TOUCHED] if path.count("*") < 4)
    files.touched = files.touched | dict.fromkeys(plain, command)


def _git(words: list[str], files: BuildFiles) -> None:
    """Keep track of which repository a folder holds, and at which revision."""
    before = files.workdir
    while words[2:] and words[0] in ("-C", "-c"):
        files.workdir = files.path(words[1] if words[0] == "-C" else ".")
        words = words[2:]
    verb, *names = [word for word in words if word[0] != "-"] or [""]
    url = files.fetched.get(files.workdir)
    if verb == "clone":
        _clone(words[words.index("clone") + 1 :], files)
    elif verb == "remote" and names[:1] == ["add"] and names[2:] and url is None:
        files.fetched[files.workdir] = f"git+{names[-1]}"
    elif verb in _MOVES_HEAD and url and "--" not in words:
        new_branch = (name for flag, name in pairwise(words) if flag in ("-b", "-B", "-c"))
        skipped = {"HEAD", *new_branch}
        if revisions := [name for name in names if name not in skipped]:
            files.fetched[files.workdir] = re.sub(r"(@[^:@]*)?$", "", url) + f"@{revisions[-1]}"
    files.workdir = before


def _clone(words: list[str], files: BuildFiles) -> None:
    pairs = list(zip(["", *words], words, strict=False))
    names = [word for before, word in pairs if word[0] != "-" and before not in _CLONE_VALUES]
    branches = [word for before, word in pairs if before in ("-b", "--branch")]
    branches += (word.partition("=")[2] for word in words if word.startswith("--branch="))
    if names:
        folder = names[1] if names[1:] else posixpath.basename(names[0].rstrip("/"))
        address = "@".join([f"git+{names[0]}", *branches[:1]])
        files.fetched[files.path(folder if names[1:] else folder.removesuffix(".git"))] = address


def text_file(name: str, files: BuildFiles, limit: int = _MAX_TEXT) -> Written | None:
    with suppress(InputError):  # a build may handle files that are no text
        found = files.content(name)
        return found if found and len(found.text) <= limit else None
    return None


def is_shell_script(file: Written) -> bool:
    return bool(re.match(r"\s*#!.*sh\b", file.text))
