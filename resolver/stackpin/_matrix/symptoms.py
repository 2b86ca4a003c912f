"""What `diagnose` knows beyond the rules: general error texts, and how logs state versions."""

from typing import Literal

from msgspec import Struct

from stackpin._core.finding import Evidence, Kind
from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read

Refused = Literal["architecture", "import", "model-type", "quantization", "head-size", "dtype"]


class Cause(Struct, frozen=True, forbid_unknown_fields=True):
    """One thing that can lie behind a symptom."""

    id: str
    message: str
    fix: str
    packages: tuple[str, ...] = ()
    # It is ruled out if the log gives all of these, and the judge has no finding with its id.
    settled_by: tuple[str, ...] = ()  # packages, "gpu", "driver" or "glibc"


class Symptom(Struct, frozen=True, forbid_unknown_fields=True):
    """An error text that is not tied to any release."""

    id: str
    signatures: tuple[str, ...]
    message: str
    fix: str
    example: str
    # mismatch: the text proves one. open: it has several causes. setup: it is not about versions.
    kind: Literal["mismatch", "open", "setup"] = "mismatch"
    secondary: bool = False  # it follows from other errors, so any of those explains it
    packages: tuple[str, ...] = ()  # those to name if the line names none
    findings: tuple[str, ...] = ()  # ids of the judge's findings that explain it
    # What of a model is refused. Its signatures name the value, in groups that are called
    # architecture, model_type, method, head_size and dtype.
    refuses: Refused | None = None
    assumed_engine: str | None = None  # for a log that names none
    causes: tuple[Cause, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    reported_as: str | None = None  # another symptom's id, which its findings share

    @property
    def finding_kind(self) -> Kind:
        return Kind(self.reported_as or self.id)


class Banners(Struct, frozen=True, forbid_unknown_fields=True):
    """Regular expressions for what programs print about themselves."""

    versions: dict[str, tuple[str, ...]] = {}  # by package; the version follows the match
    features: dict[str, tuple[str, ...]] = {}
    libraries: dict[str, str] = {}  # the package of a library whose name does not tell
    capabilities: tuple[str, ...] = ()  # the GPU's architecture follows the match
    skipped: tuple[str, ...] = ()  # a module that failed to import follows the match


class Symptoms(Struct, frozen=True, forbid_unknown_fields=True):
    symptom: tuple[Symptom, ...] = ()
    vague: tuple[str, ...] = ()  # texts that too many programs print to prove a rule alone
    harmless: tuple[str, ...] = ()  # a line with one of these is passed over
    banners: Banners = Banners()

    def __post_init__(self) -> None:
        banners = (*self.banners.versions.values(), *self.banners.features.values())
        for patterns in (
            self.vague,
            self.harmless,
            self.banners.capabilities,
            self.banners.skipped,
            *banners,
        ):
            check_patterns(*patterns)


def _load(matrix: Matrix) -> Symptoms:
    paths = matrix.paths("symptoms.toml")
    return read(paths[-1], Symptoms) if paths else Symptoms()


def symptoms(matrix: Matrix) -> Symptoms:
    return matrix.once(_load)
