"""The resource names and node labels by which a Kubernetes manifest states its hardware."""

from typing import Literal

from msgspec import Struct

from stackpin._matrix.patterns import check_patterns
from stackpin._matrix.store import Matrix, read

Meaning = Literal[
    "instance", "gpu", "family", "generation", "sm-major", "sm-minor", "mib", "driver", "cpu"
]


class _Resources(Struct, forbid_unknown_fields=True):
    source: str
    cards: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # another vendor's accelerators

    def __post_init__(self) -> None:
        check_patterns(*self.cards, *self.shares, *self.others)


class _Labels(Struct, forbid_unknown_fields=True):
    source: str
    keys: dict[str, Meaning]
    suffixes: tuple[str, ...] = ()  # that a value may have after the GPU's name


class _Runtimes(Struct, forbid_unknown_fields=True):
    source: str
    names: tuple[str, ...]


class _File(Struct, forbid_unknown_fields=True):
    runtimes: list[_Runtimes] = []
    resources: list[_Resources] = []
    labels: list[_Labels] = []


class ClusterNames(Struct, frozen=True):
    cards: list[str]
    shares: list[str]
    others: list[str]
    labels: dict[str, Meaning]
    suffixes: list[str]
    runtimes: list[str]


def _load(matrix: Matrix) -> ClusterNames:
    files = [read(path, _File) for path in matrix.paths("kubernetes.toml")]
    resources = [each for file in files for each in file.resources]
    labels = [each for file in files for each in file.labels]
    return ClusterNames(
        [name for each in resources for name in each.cards],
        [name for each in resources for name in each.shares],
        [name for each in resources for name in each.others],
        {key: meaning for each in labels for key, meaning in each.keys.items()},
        [suffix for each in labels for suffix in each.suffixes],
        [name for file in files for each in file.runtimes for name in each.names],
    )


def cluster_names(matrix: Matrix) -> ClusterNames:
    return matrix.once(_load)
