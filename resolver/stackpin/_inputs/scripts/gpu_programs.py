"""Report GPU programs and libraries that reach an image in no package."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from stackpin._core.finding import Finding, Location
from stackpin._core.kinds import UNREAD_INPUT
from stackpin._core.text import listing, redact
from stackpin._matrix.images import describe_image, is_gpu_image, names_an_engine
from stackpin._matrix.installers import is_cuda_library, is_gpu_download
from stackpin._matrix.store import Matrix

_PROGRAM = re.compile(r"/(?:s?bin|lib(?:64)?|backends)(?:/|$)|\.so\b")
_NO_PROGRAM = re.compile(r"\.(?:txt|json|ya?ml|toml|md|py|sh|jinja|crt|pem|whl)$|^/etc/|/uvx?$")


class _Program(Finding, frozen=True):
    """A finding about GPU code in no package."""


def _unjudged(what: str, location: Location) -> Finding:
    message = f"{what} may hold GPU code, which is not judged"
    return _Program(UNREAD_INPUT, "unknown", (), message, location=location)


def downloaded(words: Iterable[str], location: Location, matrix: Matrix) -> list[Finding]:
    return [
        _unjudged(f"the download `{redact(word, 200)}`", location)
        for word in words
        if is_gpu_download(matrix, word)
    ]


def copied(
    image: str, sources: Sequence[str], is_changed: bool, location: Location, matrix: Matrix
) -> list[Finding]:
    """`is_changed`: a stage has worked in the image, so most paths hold what that made."""
    base = describe_image(matrix, image)
    paths = [path for path in sources if not _NO_PROGRAM.search(path)]
    if (base and base.holds_packages) or names_an_engine(image, matrix):
        paths = [path for path in paths if not is_changed or _PROGRAM.search(path)]
    elif is_gpu_image(image, matrix):
        paths = [path for path in paths if is_cuda_library(matrix, posixpath.basename(path))]
    else:
        return []
    # What one stage has built is one finding, however many lines copy it.
    shown = "" if is_changed else f" ({listing(map(redact, paths[:3]))})"
    what = f"what is copied from {redact(image)}{shown}"
    return [_unjudged(what, location)] if paths else []


def compiled(sources: Sequence[str], location: Location) -> list[Finding]:
    """For a copy from a stage that installs a CUDA toolkit, and no package."""
    is_own = any(_PROGRAM.search(path) and "cuda" not in path for path in sources)
    return [_unjudged("what is built with a CUDA toolkit in another stage", location)] * is_own


def among(findings: Iterable[Finding]) -> list[Finding]:
    """Those of a stage that a copy from it may bring along."""
    return [each for each in findings if isinstance(each, _Program)]
