"""GPU models, their architectures and memory, and the cloud instances that hold them."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from stackpin._core.errors import InputError
from stackpin._core.target import Driver, Gpu, GpuKind
from stackpin._matrix.store import Matrix, read

_DriverText = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")]
_Gigabytes = Annotated[float, Meta(gt=0, le=4096)]

_ECC_SHARE = 1 / 16
_LONGEST = 200
_GB = r"(?<![a-z0-9.])(\d{1,4}(?:\.\d{1,2})?)(?: ?gi?b|g(?![a-z0-9.]))"
_MIB = r"(?<![a-z0-9])([1-9]\d{3,5}) ?mib"
_MIG = r"\b\dg\.(\d{1,3})gb"  # "3g.40gb"
_VIRTUAL = r"(?<=[a-z0-9])-(\d{1,3})[abcq]\b"  # "A10-8Q"
_COUNT = r"^(\d{1,2}) ?x|(?:(?<=[\d -])x ?|:)(\d{1,2})$"  # "8xH100", "H100:8"


class _Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    sm: int
    family: str | None = None
    first_driver: _DriverText | None = None
    last_driver: _DriverText | None = None
    shared_memory: int | None = None


class _Group(Struct, frozen=True, forbid_unknown_fields=True):
    sm: int
    kind: GpuKind
    names: tuple[str, ...]
    source: str
    cpu: Literal["x86_64", "aarch64"] = "x86_64"


class _Memory(Struct, frozen=True, forbid_unknown_fields=True):
    sizes: dict[str, tuple[_Gigabytes, ...]]
    source: str
    when: str | None = None
    only: bool = False
    unified: bool = False


class _Reported(Struct, frozen=True, forbid_unknown_fields=True):
    mib: dict[str, dict[str, Annotated[int, Meta(gt=0)]]]
    source: str


class _Ecc(Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    source: str


class _File(Struct, forbid_unknown_fields=True):
    sources: dict[str, str] = {}  # for each field of an architecture
    architectures: list[_Architecture] = []
    tegra_kinds: tuple[GpuKind, ...] = ()
    gpus: list[_Group] = []
    aliases: dict[str, str] = {}
    uncovered: dict[str, str] = {}
    memory: list[_Memory] = []
    reported: list[_Reported] = []
    ecc: list[_Ecc] = []


class GpuTable(Struct, frozen=True):
    """Everything that `--gpu` can name, apart from cloud instances."""

    models: dict[str, Gpu]
    architectures: dict[int, Gpu]
    families: dict[str, list[int]]  # "ampere": [80, 86]
    aliases: dict[str, Gpu]
    uncovered: dict[str, str]  # another vendor, and a regular expression for its products
    sources: dict[str, str]


def _gpu(name: str, architecture: _Architecture, kind: GpuKind, cpu: str) -> Gpu:
    first, last = architecture.first_driver, architecture.last_driver
    return Gpu(
        name,
        architecture.sm,
        kind,
        cpu,
        first_driver=Driver.of(first) if first else None,
        last_driver=Driver.of(last) if last else None,
        shared_memory=architecture.shared_memory,
    )


def _bare(architecture: _Architecture, groups: list[_Group]) -> Gpu:
    """An architecture takes the class and the CPU that all of its models share."""
    kinds = {group.kind for group in groups if group.sm == architecture.sm}
    cpus = {group.cpu for group in groups if group.sm == architecture.sm}
    kind = kinds.pop() if len(kinds) == 1 else "unknown"
    cpu = cpus.pop() if len(cpus) == 1 else "x86_64"
    return _gpu(f"sm_{architecture.sm}", architecture, kind, cpu)


def _files(matrix: Matrix) -> list[_File]:
    return [read(path, _File) for path in matrix.paths("gpus.toml")]


def _load(matrix: Matrix) -> GpuTable:
    files = matrix.once(_files)
    groups = [group for file in files for group in file.gpus]
    facts = {group.sm: _Architecture(group.sm) for group in groups}
    facts |= {entry.sm: entry for file in files for entry in file.architectures}
    models = {
        name: _gpu(name, facts[group.sm], group.kind, group.cpu)
        for group in groups
        for name in group.names
    }
    aliases = {alias: name for file in files for alias, name in file.aliases.items()}
    if missing := sorted(set(aliases.values()) - models.keys()):
        raise InputError(f"gpus.toml has an alias of {missing[0]!r}, which it does not list")
    sized = {name for file in files for table in file.memory for name in table.sizes}
    if missing := sorted(sized - models.keys()):
        raise InputError(f"gpus.toml has the memory of {missing[0]!r}, which it does not list")
    families: dict[str, list[int]] = {}
    for entry in facts.values():
        if entry.family:
            families.setdefault(entry.family.lower(), []).append(entry.sm)
    return GpuTable(
        models,
        {sm: _bare(facts[sm], groups) for sm in sorted(facts)},
        families,
        {alias: models[name] for alias, name in aliases.items()},
        {vendor: pattern for file in files for vendor, pattern in file.uncovered.items()},
        {field: source for file in files for field, source in file.sources.items()},
    )


def gpu_table(matrix: Matrix) -> GpuTable:
    return matrix.once(_load)


def is_tegra(matrix: Matrix, gpu: Gpu) -> bool:
    return any(gpu.kind in file.tegra_kinds for file in matrix.once(_files))


def _tegra(matrix: Matrix) -> frozenset[int]:
    return frozenset(gpu.sm for gpu in gpu_table(matrix).models.values() if is_tegra(matrix, gpu))


def tegra_archs(matrix: Matrix) -> frozenset[int]:
    """The architectures that share machine code with no other."""
    return matrix.once(_tegra)


class _Cloud(Struct, forbid_unknown_fields=True):
    name: str
    source: str
    instances: dict[str, str]


class _Size(Struct, frozen=True, forbid_unknown_fields=True):
    count: Annotated[int, Meta(gt=0)] | None = None
    memory: _Gigabytes | None = None


class _Sizes(Struct, forbid_unknown_fields=True):
    source: str
    instances: dict[str, _Size]


class _CloudFile(Struct, forbid_unknown_fields=True):
    clouds: list[_Cloud] = []
    sizes: list[_Sizes] = []


def _cloud_files(matrix: Matrix) -> list[_CloudFile]:
    return [read(path, _CloudFile) for path in matrix.paths("cloud.toml")]


def _load_instances(matrix: Matrix) -> dict[str, str]:
    return {
        pattern: gpu
        for file in matrix.once(_cloud_files)
        for cloud in file.clouds
        for pattern, gpu in cloud.instances.items()
    }


def cloud_instances(matrix: Matrix) -> dict[str, str]:
    """A regular expression for each family of instance types, and the name of its GPU."""
    return matrix.once(_load_instances)


class MemorySize(Struct, frozen=True, order=True):
    gb: float  # as it is sold: 24 for an L4
    gib: float  # as nvidia-smi shows it, where that is known: 22.49


class Cards(Struct, frozen=True):
    """What a GPU's name, as it was typed, says of the machine's cards."""

    sizes: tuple[MemorySize, ...] = ()  # all that the card is sold with, least first
    stated: MemorySize | None = None  # by the name, or by the instance type
    count: int | None = None
    unified: bool = False  # the CPU and the operating system use the same memory

    @property
    def memory(self) -> MemorySize | None:
        """The stated size, or else the least."""
        return self.stated or min(self.sizes, default=None)


def cards_named(matrix: Matrix, gpu: Gpu, typed: str = "") -> Cards:
    """The memory and number of the cards in `typed`, a name that `find_gpu` takes for `gpu`."""
    text = " ".join(typed.split()).lower()[:_LONGEST]
    table = _memory_table(matrix, gpu, text)
    sold = sorted(table.sizes.get(gpu.name, ())) if table else []
    size = _instance_size(matrix, text) or _typed_size(text.replace("_", " "), sold)
    stated = memory_size(matrix, gpu, size.memory) if size.memory else None
    if table and table.when and not table.only and len(sold) == 1 and not re.search(_MIG, text):
        stated = memory_size(matrix, gpu, sold[0])  # the variant's name is the statement
    if shown := re.findall(_MIB, text):
        gib = max(map(int, shown)) / 1024  # "3MiB / 81920MiB"
        stated = MemorySize(round(gib), gib)
    sizes = tuple(memory_size(matrix, gpu, gb) for gb in sold)
    return Cards(sizes, stated, size.count, bool(table and table.unified))


def memory_size(matrix: Matrix, gpu: Gpu, gb: float) -> MemorySize:
    """What a card of this model has when it is sold as `gb` GB."""
    files = matrix.once(_files)
    for reported in reversed([entry for file in files for entry in file.reported]):
        if mib := reported.mib.get(gpu.name, {}).get(f"{gb:g}"):
            return MemorySize(gb, mib / 1024)
    ecc = any(gpu.name in entry.names for file in files for entry in file.ecc)
    return MemorySize(gb, gb * (1 - _ECC_SHARE) if ecc else gb)


def _memory_table(matrix: Matrix, gpu: Gpu, text: str) -> _Memory | None:
    """That of a variant which the text names, or else the card's own. Later ones win."""
    tables = [table for file in matrix.once(_files) for table in file.memory][::-1]
    for table in tables:
        if table.when and (table.only or gpu.name in table.sizes) and re.search(table.when, text):
            return table
    return next((table for table in tables if not table.when and gpu.name in table.sizes), None)


def _instance_size(matrix: Matrix, text: str) -> _Size | None:
    if not re.search(r"[._-]", text):
        return None
    for file in reversed(matrix.once(_cloud_files)):
        for sizes in file.sizes:
            for pattern, size in sizes.instances.items():
                if re.fullmatch(pattern, text, re.IGNORECASE):
                    return size
    # The "16g" of an instance type that is not listed is no memory size.
    known = any(re.fullmatch(pattern, text, re.IGNORECASE) for pattern in cloud_instances(matrix))
    return _Size() if known else None


def _typed_size(text: str, sold: list[float]) -> _Size:
    if piece := re.search(_MIG, text) or re.search(_VIRTUAL, text):
        return _Size(1, float(piece[1]) or None)  # slices of a card cannot be joined
    counted, stated = re.search(_COUNT, text), re.search(_GB, text)
    count = int(counted[1] or counted[2]) or None if counted else None
    gb = float(stated[1]) or None if stated else None
    if not gb and (bare := re.search(r"\d[a-z]?[ -](\d{2,3})$", text)) and int(bare[1]) in sold:
        gb = float(bare[1])  # "a100-80"
    if gb and count and gb not in sold and gb / count in sold:
        gb /= count  # "8xH100 640GB"
    return _Size(count, gb)
