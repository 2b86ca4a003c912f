"""The files of an image being built, traced back to the build context or to a repository."""

import os
import posixpath
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.finding import Location
from stackpin._inputs.checkouts import is_clone_of
from stackpin._inputs.text import read_text

IN_PATH = "/usr/local/bin/"  # where a script that is run by its bare name is looked for

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_OPTIONAL_FILES = ("uv.lock", "poetry.lock", ".python-version")  # a build does without them
_FROM_GIT = re.compile(r"(?:[\w.-]++(\[[\w, .-]*+\])? ?@ ?)?(git\+[^#\s]++)")
_MAX_PATH = 4096
_MAX_COPIES = 5000
_MAX_FOLDERS_UP = 8


class Written(NamedTuple):
    """A file that the script makes. Each line stands at its number in the file that it is from."""

    text: str
    made_from: str | None = None  # a file of the context; None: the script itself


class BuildFiles(Struct):
    script: str  # the name of the Dockerfile
    contexts: tuple[str, ...]  # the folders that may be the build context
    workdir: str = "/"
    copies: list[tuple[str, str]] = []  # (in the context, in the image)
    # By path in the image. None: a command changed it in a way that is not followed.
    written: dict[str, Written | None] = {}
    fetched: dict[str, str] = {}  # a clone's folder or a downloaded file -> its address
    touched: dict[str, str] = {}  # a pattern of paths -> a command that may have changed them
    opened: dict[str, str] = {}  # a file of the context -> where it was read in the image
    appended: dict[Location, Location] = {}  # a line added to such a file -> the line that adds it
    own_clones: set[str] = set()  # the addresses whose files were taken from the context
    base_scripts: tuple[str, ...] = ()  # the Dockerfiles of the images below this one

    def continued_by(self, later: "BuildFiles") -> "BuildFiles":
        """These files, as another Dockerfile finds them. That one has its own context."""
        context = os.path.abspath(self.contexts[0])
        return replace(
            self.fork(),
            script=later.script,
            contexts=later.contexts,
            copies=[(os.path.join(context, inside), place) for inside, place in self.copies],
            base_scripts=(*self.base_scripts, self.script),
        )

    def fork(self) -> "BuildFiles":
        return replace(
            self, copies=[*self.copies], written={**self.written}, fetched={**self.fetched}
        )

    def path(self, name: str) -> str:
        whole = posixpath.normpath(posixpath.join(self.workdir, name)[:_MAX_PATH])
        return "/" + whole.lstrip("/")

    def copy(self, source: str, destination: str) -> None:
        # As in Docker, a source cannot leave the context.
        inside = posixpath.normpath("/" + source.lstrip("/")).lstrip("/")
        self.copies.append((inside, self.path(destination)))
        top = self.path(destination)
        self.touched = {path: by for path, by in self.touched.items() if _below(path, top) is None}
        self.written.pop(self.path(destination), None)
        self.written.pop(self.path(posixpath.join(destination, posixpath.basename(inside))), None)

    def mount(self, source: str, destination: str) -> None:
        """Unlike a copy, it may lie outside the context."""
        self.copy(".", destination)
        self.copies[-1] = (os.path.relpath(source, self.contexts[0] or "."), self.path(destination))

    def copy_from(self, other: "BuildFiles", source: str, destination: str) -> None:
        """Copy a file, or a folder's content, from a stage. `source` is absolute."""
        source, target = posixpath.normpath(source), self.path(destination)

        def moved(path: str) -> str | None:
            rest = _below(path, source)
            return None if rest is None else posixpath.normpath(posixpath.join(target, rest))

        for inside, place in other.copies[: max(0, _MAX_COPIES - len(self.copies))]:
            if new := moved(place):
                self.copies.append((inside, new))
            else:
                self.copies += ((each, target) for each in _origins(source, inside, place))
        for path, content in [*other.written.items()] if len(self.written) < _MAX_COPIES else ():
            if new := moved(path):
                self.written[new] = content
            if path == source:  # the destination may be a folder
                self.written[posixpath.join(target, posixpath.basename(path))] = content
        fetched = [*other.fetched.items()] if len(self.fetched) < _MAX_COPIES else []
        self.fetched |= {new: url for path, url in fetched if (new := moved(path))}

    def append(self, name: str, text: str, location: Location) -> None:
        """Follow `echo >>`."""
        path = self.path(name)
        before = self.content(name) if path in self.written or self.origin(name) else Written("")
        if before is None or (path not in self.written and self.address(name)):
            self.written[path] = None
            return
        count = before.text.count("\n")
        gap = 1 if before.made_from else max(location.line - 1 - count, bool(before.text))
        for number in range(text.count("\n") + 1) if before.made_from else ():
            self.appended[Location(before.made_from or "", count + number + 2)] = location
        self.written[path] = before._replace(text=before.text + "\n" * gap + text)

    def origin(self, name: str) -> tuple[str, str] | None:
        """Return the build context, and the file in it, that was copied to a path of the image."""
        path = self.path(name)
        for source, destination in reversed(self.copies):
            for inside in _origins(path, source, destination):
                for context in self._contexts_of(inside, is_named=inside == source):
                    if os.path.isfile(os.path.join(context, inside)) and (
                        inside == source or not _is_ignored(context, inside)
                    ):
                        return context, inside
        return self._in_own_clone(name)

    def _contexts_of(self, inside: str, is_named: bool) -> tuple[str, ...]:
        """A copied folder is the nearest project, not one that merely has a file of that name."""
        folder, name = posixpath.split(inside)
        if is_named or name not in PROJECT_FILES or len(self.contexts) == 1:
            return self.contexts
        script = os.path.abspath(self.script)
        above = (each for each in self.contexts if _below(script, os.path.abspath(each)))
        places = ((c, os.path.join(c, folder, each)) for c in above for each in PROJECT_FILES)
        return next(((context,) for context, path in places if os.path.isfile(path)), ())

    def _in_own_clone(self, name: str) -> tuple[str, str] | None:
        """A build that clones its own repository, at no other revision, gets these same files."""
        address, inside = self.address(name) or ("", "")
        for context in self.contexts if address.startswith("git+") else ():
            if os.path.isfile(os.path.join(context, inside)) and is_clone_of(context, address):
                self.own_clones.add(address)
                return context, inside
        return None

    def as_own_clone(self, requirement: str) -> str:
        """Turn `app[gpu] @ git+URL` into a folder with those extras, if URL is this repository."""
        found = _FROM_GIT.fullmatch(requirement)
        if not found or not any(is_clone_of(context, found[2]) for context in self.contexts):
            return requirement
        folder = f"/git/{found[2].rpartition('/')[2].partition('@')[0]}"
        self.fetched[folder] = found[2]
        return folder + (found[1] or "")

    def exists(self, name: str) -> bool | None:
        """What the build did not put there may be in the image, so a file is never ruled out."""
        return bool(self.path(name) in self.written or self.origin(name)) or None

    def changed_by(self, name: str) -> str:
        path = self.path(name)
        return next((by for each, by in self.touched.items() if fnmatchcase(path, each)), "")

    def address(self, name: str) -> tuple[str, str] | None:
        """Return where a path was cloned or downloaded from, and its part below the clone."""
        path = self.path(name)
        found = (
            (url, rest)
            for top, url in self.fetched.items()
            if (rest := _below(path, top)) is not None
        )
        return min(found, key=lambda each: len(each[1]), default=None)

    def content(self, name: str) -> Written | None:
        if (path := self.path(name)) in self.written:
            return self.written[path]
        origin = self.origin(name)
        copied = origin and os.path.normpath(os.path.join(*origin))
        return Written(read_text(copied), copied) if copied else None

    def open(self, name: str, including: str = "") -> tuple[str, str] | None:
        """Return the text and name of a file that a command, or a list of requirements, names."""
        if including in self.opened:
            inner = posixpath.join(posixpath.dirname(self.opened[including]), name)
            beside = os.path.normpath(os.path.join(os.path.dirname(including), name))
            if not self.exists(inner) and os.path.isfile(beside):
                self.opened[beside] = self.path(inner)
                return read_text(beside), beside
            name = inner
        found = self.content(name)
        if found is None:
            return None
        if found.made_from:
            self.opened[found.made_from] = self.path(name)
        return found.text, found.made_from or f"{self.script}:{self.path(name)}"

    def in_script(self, location: Location | None) -> Location | None:
        """Map a line of a file that the script writes to that line of the script."""
        location = location and self.appended.get(location, location)
        for script in (self.script, *self.base_scripts):
            if location and location.file.startswith(f"{script}:"):
                return Location(script, location.line)
        return location


def repository_top(folder: str) -> int | None:
    """How many folders above this one its repository starts."""
    tops = (os.path.join(folder, *[os.pardir] * up, ".git") for up in range(_MAX_FOLDERS_UP))
    return next((up for up, marker in enumerate(tops) if os.path.exists(marker)), None)


def project_top(folder: str) -> str:
    """The top of its repository, or else the folder itself."""
    return os.path.join(folder, *[os.pardir] * (repository_top(folder) or 0))


def _is_ignored(context: str, inside: str) -> bool:
    listed = os.path.join(context, ".dockerignore")
    if inside not in _OPTIONAL_FILES or not os.path.isfile(listed):
        return False
    lines = {line.strip().removeprefix("**/") for line in read_text(listed).split("\n")}
    return f"!{inside}" not in lines and bool(
        {inside, "*" + os.path.splitext(inside)[1]} - {"*"} & lines
    )


def _below(path: str, folder: str) -> str | None:
    inside = folder.rstrip("/") + "/"
    return path[len(inside) :] if f"{path}/".startswith(inside) else None


def _origins(path: str, source: str, destination: str) -> list[str]:
    rest = _below(path, destination)
    if not rest:
        return [] if rest is None else [source]
    parent, pattern = posixpath.split(source)
    as_file = [posixpath.join(parent, rest)] if fnmatchcase(rest, pattern[:200]) else []
    return [*as_file, posixpath.join(source, rest)]
