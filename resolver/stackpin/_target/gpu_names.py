"""Find the GPU that a typed name, a cloud instance or a line of nvidia-smi means."""

import re
from collections.abc import Iterable

from msgspec import Struct

from stackpin._core.errors import InputError
from stackpin._core.lazy_pattern import lazy_pattern
from stackpin._core.target import Gpu
from stackpin._matrix.gpus import cloud_instances, gpu_table
from stackpin._matrix.store import Matrix

# Words that may be typed without a space around them, as in RTX3080Ti.
_GLUED = lazy_pattern(
    r"nvidia|geforce|tesla|quadro|titan|jetson|blackwell|laptop|super|rtx|gtx|pro|ada|nvl|pcie"
    r"|(?<=\d)ti|sxm\d?|hbm\d?e?"
)
_MEMORY = lazy_pattern(r"(?<![a-z0-9])\d{1,3} ?gi?b(?![a-z0-9])|(?<=[ -])\d{1,3}g(?![a-z0-9])")
# Packaging, memory, virtual and MIG profiles: none of them changes the architecture.
_NOISE = lazy_pattern(
    r"nvidia|gpu|generation|gen|edition|with|design|oem|graphics|card|grid|mig|dgx|hgx|dgxs|fhhl"
    r"|pcie|pci|sxm\d?|hbm\d?e?|nvl|nvlink|cnx|laptop|mobile|notebook|embedded|max|q|lhr|ls|v2"
    r"|active|lc|ac|tensor|core|mega"
    r"|\d{1,2}[abcqe]|\d{1,2}x|x\d{1,2}(?<!x1)(?<!x2)|\d{1,2}|\d{1,3}gb"
)
# Brands and series, which people leave out.
BRANDS = frozenset({"geforce", "tesla", "quadro", "rtx", "gtx", "jetson"})


def words(name: str) -> tuple[str, ...]:
    text = _MEMORY.sub(" ", name.lower().replace("_", " "))
    text = re.sub(r"^\d{1,2}x(?=[a-z])|(?<=\d\d)x\d{1,2}$", " ", text)  # "8xH100"
    text = _GLUED.sub(r" \g<0> ", text)
    text = re.sub(r"\b([abhlptvkm]|g[bh])[ -](?=\d)", r"\1", text)  # "A-100"
    text = re.sub(r"\b(\d{4})(d)\b", r"\1 \2", text)  # "4090D"
    return tuple(word for word in re.findall(r"[^\W_]+", text) if not _NOISE.fullmatch(word))


def model_words(found: frozenset[str]) -> frozenset[str]:
    """The words with a digit: "a10" and "a100" are never the same model."""
    return frozenset(word for word in found if not word.isalpha())


_ARCHITECTURE = lazy_pattern(r"(?:sm|compute|cc)[_ -]?(\d{1,2})\.?(\d)[af]?|(\d{1,2})\.(\d)[af]?")
_LONGEST = 200
_MOST_CHOICES = 8


class _Entry(Struct, frozen=True):
    gpu: Gpu
    words: frozenset[str]


def _entries(matrix: Matrix, holding: frozenset[str] = frozenset()) -> list[_Entry]:
    """The names that hold all of these digits. Splitting every name into words is slow."""
    table = gpu_table(matrix)
    return [
        _Entry(gpu, frozenset(words(name)))
        for name, gpu in (table.models | table.aliases).items()
        if all(digits in name for digits in holding)
    ]


def _numbered(matrix: Matrix, number: frozenset[str]) -> list[_Entry]:
    """The names whose model words are exactly `number`."""
    digits = frozenset(re.findall(r"\d+", " ".join(number)))
    return [entry for entry in matrix.once(_entries, digits) if model_words(entry.words) == number]


def find_gpu(matrix: Matrix, text: str) -> Gpu:
    """The GPU that a model name, an architecture or a cloud instance type stands for."""
    text = " ".join(text.split())[:_LONGEST]
    if match := _ARCHITECTURE.fullmatch(text.lower()):
        return _architecture(matrix, int("".join(filter(None, match.groups()))))
    if gpu := _instance(matrix, text):
        return gpu
    _refuse_other_vendors(matrix, text)
    choices = _family(matrix, text) or models_named(matrix, text)
    if len(choices) == 1:
        return choices[0]
    if choices:
        listed = ", ".join(gpu.label for gpu in choices[:_MOST_CHOICES])
        more = " and others" if len(choices) > _MOST_CHOICES else ""
        raise InputError(f"the GPU {text!r} is ambiguous; it could be {listed}{more}")
    raise InputError(_unknown(matrix, text))


def models_named(matrix: Matrix, text: str) -> list[Gpu]:
    """The one model that a name means, or those that it could mean."""
    if text.endswith(("...", "…")):
        return _cut_short(matrix, text)
    typed = frozenset(words(text))
    numbered = _numbered(matrix, model_words(typed))
    if exact := [entry.gpu for entry in numbered if entry.words == typed]:
        return exact[:1]
    core = typed - BRANDS
    fitting = [entry for entry in numbered if core and core <= entry.words]
    fitting = [entry for entry in fitting if typed <= entry.words] or fitting
    # A GeForce number is one card's alone; workstation numbers return in each generation.
    plain = [e for e in fitting if e.gpu.kind == "geforce" and e.words - BRANDS == core]
    plain = plain if model_words(typed) else []
    if plain or len({entry.gpu.sm for entry in fitting}) == 1:
        return [_plainest(plain or fitting)]
    return _distinct(fitting + _lettered(matrix, typed) if fitting else [])


def _plainest(entries: list[_Entry]) -> Gpu:
    # Data-centre cards may run more images, so they are never the guess.
    return min(entries, key=lambda entry: (len(entry.words), entry.gpu.kind == "datacenter")).gpu


def _distinct(entries: Iterable[_Entry]) -> list[Gpu]:
    return list(dict.fromkeys(entry.gpu for entry in entries))


def _lettered(matrix: Matrix, typed: frozenset[str]) -> list[_Entry]:
    """The RTX A6000, for someone who typed RTX 6000."""
    lettered = frozenset(f"a{word}" for word in model_words(typed))
    return _numbered(matrix, lettered) if lettered else []


def _cut_short(matrix: Matrix, text: str) -> list[Gpu]:
    """nvidia-smi cuts a long name, often inside a word."""
    stem = text.rstrip(".…")
    whole = re.sub(r"[A-Za-z0-9]*$", "", stem)
    start, known = stem[len(whole) :].lower(), frozenset(words(whole))
    entries = matrix.once(_entries)
    fitting = [
        entry
        for entry in entries
        if known <= entry.words and any(word.startswith(start) for word in entry.words - known)
    ]
    if model_words(known) and not (start and fitting):
        return models_named(matrix, whole)
    if len({entry.gpu.sm for entry in fitting}) != 1:
        return _distinct(fitting)
    if len({model_words(entry.words) for entry in fitting}) == 1:
        return [_plainest(fitting)]
    return [_architecture(matrix, fitting[0].gpu.sm)]


def _architecture(matrix: Matrix, sm: int) -> Gpu:
    known = gpu_table(matrix).architectures
    if sm not in known:
        listed = ", ".join(gpu.name for gpu in known.values())
        raise InputError(f"no known GPU has the architecture sm_{sm}; there are {listed}")
    return known[sm]


def _family(matrix: Matrix, text: str) -> list[Gpu]:
    table = gpu_table(matrix)
    return [table.architectures[sm] for sm in sorted(table.families.get(text.lower(), ()))]


def _instance(matrix: Matrix, text: str) -> Gpu | None:
    if not re.search(r"[._-]", text):  # spares most model names the reading of this table
        return None
    for pattern, name in cloud_instances(matrix).items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return next(iter(models_named(matrix, name)), None)
    return None


def _refuse_other_vendors(matrix: Matrix, text: str) -> None:
    for vendor, pattern in gpu_table(matrix).uncovered.items():
        if re.search(pattern, text.replace("_", " "), re.IGNORECASE):
            raise InputError(f"{text!r} is not covered: stackpin knows NVIDIA GPUs, not {vendor}")


def _unknown(matrix: Matrix, text: str) -> str:
    from difflib import get_close_matches

    def spelling(name: str) -> str:
        return "".join(word for word in words(name) if word not in BRANDS)

    table = gpu_table(matrix)
    if text.isdecimal() and int(text) in table.architectures:
        return f"unknown GPU {text!r}; for the architecture, write sm_{text}"
    if "," in text:
        return f"unknown GPU {text!r}; for several GPUs, repeat --gpu"
    spelled = {spelling(name): gpu for name, gpu in (table.aliases | table.models).items()}
    typed = spelling(text)
    lookalike = typed.translate(str.maketrans("oli", "011"))  # "v1oo"
    near = [lookalike] if lookalike in spelled else []
    near += [name for name in spelled if sorted(name) == sorted(typed)]
    near += get_close_matches(typed, spelled, n=5, cutoff=0.6)
    names = list(dict.fromkeys(spelled[name].name for name in near))[:5]
    nearest = f" The nearest names are {', '.join(names)}." if names else ""
    return (
        f"unknown GPU {text!r}.{nearest} Any card can be given by its architecture, as in "
        "--gpu sm_86 (nvidia-smi --query-gpu=compute_cap --format=csv)"
    )


# A brand, or a data-centre name that is not part of a longer word or a path.
_MENTION = lazy_pattern(
    r"(?<![\w./-])(?:(?i:nvidia|tesla|geforce|quadro|titan|jetson|[rg]tx)"
    r"|(?:G?[ABHLPTV]\d{1,4}[A-Z]?|[ahv]100)\b)"
    r"[A-Za-z0-9-]{0,24}(?: [A-Za-z0-9-]{1,24}){0,6}(?: ?\.\.\.)?"
)


def gpus_in_text(matrix: Matrix, text: str) -> list[Gpu]:
    """The GPUs that a log names beyond doubt, in order."""
    found: dict[str, Gpu | None] = {}
    position = 0
    while match := _MENTION.search(text, position):
        if match[0] not in found:
            found[match[0]] = _leading_gpu(matrix, match[0].split(" "))
        position = match.start() + len(match[0].split(" ")[0])
        while brand := _BRAND_RUN.match(text, position):
            position = brand.end()
    return [gpu for gpu in dict.fromkeys(found.values()) if gpu]


_BRAND_RUN = lazy_pattern(r" (?i:tesla|geforce|quadro|titan|[rg]tx)\b")


def _leading_gpu(matrix: Matrix, parts: list[str]) -> Gpu | None:
    """The longest run of words that names one model."""
    # Without a brand, L2 and A2 are more often a cache level and a label.
    if re.fullmatch(r"[A-Z]\d", parts[0]) and parts[0] not in ("T4", "L4"):
        return None
    for end in range(len(parts), 0, -1):
        if choices := models_named(matrix, " ".join(parts[:end])):
            return choices[0] if len(choices) == 1 else None
    return None
