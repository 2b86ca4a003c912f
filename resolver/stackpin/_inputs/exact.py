"""An input as `verify` needs it: one environment, with an exact release of every package."""

from pathlib import Path

from msgspec.structs import replace

from stackpin._core import kinds
from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.stack import Pin, Stack
from stackpin._core.target import Target
from stackpin._core.text import printable, redact
from stackpin._inputs.detect import read_content
from stackpin._inputs.install_notes import read_install_notes
from stackpin._inputs.parsed import InstallContext, ParsedInput
from stackpin._inputs.pins import spelled
from stackpin._inputs.stacks import InputStack, stacks_of
from stackpin._inputs.text import display_name, read_text
from stackpin._matrix.store import Matrix

_HOW = "make one with `stackpin resolve`, `uv pip compile` or `pip freeze`"


def read_lock(path: str | Path, matrix: Matrix) -> ParsedInput:
    """Read a file of any format that `check` reads. "-" is standard input."""
    name, text = display_name(path), read_text(path)
    found = read_content(text, name, matrix)
    if found and found[0].containers:  # a script's own packages come before its containers
        found = found[:1] if found[0].select else found[1:] or found
    if len(found) > 1:
        raise InputError(f"{printable(name)} holds {len(found)} environments; verify takes one")
    if not found or not (found[0].select or found[0].image or found[0].findings):
        raise InputError(f"{printable(name)} pins no package; {_HOW}")
    notes = read_install_notes(text)
    return replace(found[0], named=notes.named, built_last=notes.built_last)


def exact_stack(lock: ParsedInput, target: Target, matrix: Matrix) -> InputStack:
    """The packages to install on `target`. Raises InputError if the input leaves any open."""
    name = printable(lock.name)
    found, *others = stacks_of(lock, InstallContext(matrix, target))
    if others:
        raise InputError(f"the extras of {name} exclude each other; export a lock for one of them")
    stated = _without_image(found.stated, name) if lock.image else found.stated
    for finding in lock.findings:
        if finding.kind is kinds.UNREAD_INPUT:
            where = _where(finding.location, name)
            raise InputError(f"{where}: this names no release, so it cannot be rehearsed")
    for pin in stated:
        _require_exact(pin, name)
    for second in found.conflicting:
        where = _where(second.location, name)
        raise InputError(f"{where}: {second.name} is pinned twice, to different versions")
    if not stated:
        raise InputError(f"{name} pins no package for the target; {_HOW}")
    pins = {pin.name: pin for pin in stated}
    stack = Stack(pins, complete=True, launch=lock.launch, overrides=found.stack.overrides)
    return replace(found, stack=stack, stated=stated)


def is_hashed(pin: Pin) -> bool:
    return any(origin.hashes or "#sha256=" in (origin.url or "") for origin in pin.origins)


def _without_image(pins: tuple[Pin, ...], name: str) -> tuple[Pin, ...]:
    """Accept a container's pins if all have hashes, since pip then insists on a complete list."""
    # A Dockerfile may first install uv, only to fetch a Python with it.
    locked = tuple(pin for pin in pins if is_hashed(pin) or pin.name != "uv")
    if (
        not locked
        or not all(is_hashed(pin) or _is_tree(pin) for pin in locked)
        or not any(map(is_hashed, locked))
    ):
        raise InputError(
            f"{name} is a Dockerfile or Compose file whose packages depend on its image; "
            "verify takes the lock that it installs, or --installed inside the container"
        )
    return locked


def _is_tree(pin: Pin) -> bool:
    """Whether it is a folder or a repository, which can have no hash."""
    return not pin.version and any(origin.url for origin in pin.origins)


def _require_exact(pin: Pin, name: str) -> None:
    where = _where(pin.location, name)
    if pin.is_conda:
        raise InputError(
            f"{where}: {pin.name} is a conda package, and verify installs from Python indexes; "
            "activate that environment, and give --installed in place of this file"
        )
    if not pin.version and not any(origin.url for origin in pin.origins):
        loose = redact(spelled(pin))
        raise InputError(f"{where}: {loose} is not pinned, and verify needs a lock; {_HOW}")


def _where(location: Location | None, name: str) -> str:
    return f"{printable(location.file)}:{location.line}" if location else name
