"""A repository that a build installs from. Its files are not fetched, so only its name is known."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from stackpin._core.finding import Finding, Location
from stackpin._core.lazy_pattern import lazy_pattern
from stackpin._core.stack import Pin
from stackpin._core.text import listing, redact
from stackpin._inputs.parsed import unknown_install, unread_finding, unread_note
from stackpin._inputs.text import read_text
from stackpin._matrix.dependents import dependents
from stackpin._matrix.engines import engine_of
from stackpin._matrix.images import describe_image
from stackpin._matrix.installers import package_in
from stackpin._matrix.packages import is_tracked
from stackpin._matrix.store import Matrix
from stackpin._matrix.wheels import wheel_table

_REPOSITORY = lazy_pattern(r"[/:]([\w.-]+)/([\w.-]+?)(?:\.git)?/?(@[^#]*)?(?:#.*)?$")
_SUBDIRECTORY = lazy_pattern(r"[#&]subdirectory=(?:[^&]*/)?([\w.-]+)")
_RAW_FILE = lazy_pattern(
    r"(?:raw\.githubusercontent\.com/([\w.-]++/[\w.-]++)|github\.com/([\w.-]++/[\w.-]++)/raw)"
    r"/(?:refs/\w++/)?([\w.-]++)/([\w./-]++)$"
)


class Checkout(NamedTuple):
    name: str  # the package that it is likely to hold
    shown: str
    location: Location
    may_have_gpu_code: bool
    with_dependencies: bool
    taken_for: str = ""  # the release whose requirements are judged in its place
    is_judged: bool = False  # its GPU code is, by the settings of its build
    builds_on_gpu_packages: bool = False
    left_out: tuple[str, ...] = ()  # of what that requires

    def finding(self, has_stack: bool) -> Finding:
        """Where nothing else brings a GPU package, its dependencies may be the whole stack."""
        if self.is_judged:
            message = f"of `{self.shown}`, only the GPUs that it is compiled for are judged"
            return unread_note(message, self.location)
        if self.may_have_gpu_code:
            message = f"`{self.shown}` may be built with GPU code, which is not judged"
        elif self.with_dependencies and self.taken_for:
            message = f"`{self.shown}` is taken to require what {self.taken_for} does"
            if self.left_out:
                message += f"; not judged: {listing(self.left_out)}"
            return unread_note(message, self.location)
        elif self.with_dependencies and not has_stack:
            message = unknown_install(self.shown)
        else:
            what = "and what it requires are" if self.with_dependencies else "is"
            sign = "is not known to hold GPU code"
            sign = "builds on GPU packages" if self.builds_on_gpu_packages else sign
            message = f"`{self.shown}` {sign}; it {what} not judged"
            return unread_note(message, self.location)
        return unread_finding(
            message, self.location, "Check the output of `pip list` in the image."
        )


def checkout_at(
    address: str,
    location: Location,
    matrix: Matrix,
    flags: Collection[str] = (),
    extras: Collection[str] = (),
) -> Checkout:
    """`flags` are the options of the command that installs it."""
    table = wheel_table(matrix)
    found = _REPOSITORY.search(address[-500:])
    repository = canonicalize_name(found[2] if found else "")
    known = dict(each.partition(":")[::2] for each in table.settings.repositories)
    package = known.get(repository) or package_in(matrix, repository)
    inside = _SUBDIRECTORY.search(address[-500:])
    # A folder of a repository holds another package, unless it is the repository's Python part.
    name = canonicalize_name(inside[1]) if inside and inside[1] != "python" else package
    has_gpu_code = repository in known or any(
        table.holds_gpu_code(each) or table.suggests_gpu_code(each) for each in (name, package)
    )
    has_gpu_code |= any(is_tracked(extra, matrix) and extra != "torch" for extra in extras)
    if name != package and engine_of(matrix, name):  # such as `bindings/torch`
        name, has_gpu_code = package, True
    # A build that needs the installed packages usually compiles against torch.
    compiles = "--no-build-isolation" in flags and not table.is_plain(name)
    shown = redact(address, 200)
    checkout = Checkout(name, shown, location, has_gpu_code or compiles, "--no-deps" not in flags)
    return checkout._replace(builds_on_gpu_packages=name in dependents(matrix))


def named_checkouts(
    judged: Mapping[str, Pin], pins: Mapping[str, Pin], image: str | None, matrix: Matrix
) -> Iterator[Finding]:
    """Report `name @ git+URL` as a bare address is, unless the judge doubts that name itself."""
    base, table = describe_image(matrix, image), wheel_table(matrix)
    has_stack = bool(base and base.holds_packages) or any(is_tracked(n, matrix) for n in judged)
    for name, pin in pins.items():
        url = next((o.url for o in pin.origins if (o.url or "").startswith("git+")), None)
        if url is None or pin.version or pin.location is None or is_tracked(name, matrix):
            continue
        if not (table.holds_gpu_code(name) or table.suggests_gpu_code(name)):
            flags = ["--no-deps"] * pin.without_dependencies
            found = checkout_at(url, pin.location, matrix, flags, pin.extras)
            if found.may_have_gpu_code or found.with_dependencies or found.builds_on_gpu_packages:
                yield found.finding(has_stack)


def in_repository(url: str) -> tuple[str, str] | None:
    """The repository and the path of a file that GitHub serves by itself."""
    found = _RAW_FILE.search(url[-500:])
    return (
        (f"git+https://github.com/{found[1] or found[2]}@{found[3]}", found[4]) if found else None
    )


def is_clone_of(folder: str, address: str) -> bool:
    """Whether a folder is a checkout of that repository, and the address means its tip."""
    found, config = _REPOSITORY.search(address[-500:]), os.path.join(folder, ".git", "config")
    if not found or found[3] not in (None, "@main", "@master") or not os.path.isfile(config):
        return False
    own = re.escape(f"{found[1]}/{found[2]}")
    return bool(re.search(rf"(?im)^\s*url ?=.*[/:]{own}(?:\.git)?/?$", read_text(config)))
