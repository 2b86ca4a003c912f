"""What each release of an engine, or of transformers, serves: measured from its wheel's source.

A listed architecture is no proof that a checkpoint runs.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core.model import Model, Quantization
from stackpin._matrix.conditions import version_within
from stackpin._matrix.engines import Setting, engine_of, engines
from stackpin._matrix.fact_ranges import Table, facts_of
from stackpin._matrix.model_limits import Route, method_flags, method_route, refused_form
from stackpin._matrix.store import Matrix

LIBRARY = "transformers"


class Architecture(Struct, frozen=True):
    name: str  # as the release lists it, which a rewritten name is not
    tasks: frozenset[str]  # "generate", "pooling" or "draft"
    module: str | None
    backends: frozenset[str]  # lmdeploy's cores; LIBRARY if it runs on that package's code


class Method(Struct, frozen=True):
    """One way in which a release runs a quantised checkpoint."""

    name: str  # the engine's: "awq_marlin"
    lowest_sm: int | None  # None: its source does not say
    dtypes: frozenset[str]  # empty: its source does not say
    requires: tuple[str, ...] = ()  # what must be installed beside the engine
    flags: dict[Setting, str] = {}  # what the command must give
    backends: frozenset[str] = frozenset()  # lmdeploy's cores

    def runs(self, sm: int, dtype: str | None = None) -> bool:
        """Whether nothing that is known rules it out."""
        takes_dtype = dtype is None or not self.dtypes or dtype in self.dtypes
        return sm >= (self.lowest_sm or 0) and takes_dtype


class LackingImport(NamedTuple):
    importer: str  # the engine's module
    module: str  # of transformers
    name: str  # empty for `import module`


class Release:
    """One measured release. A name that it does not give is one that its source does not list."""

    def __init__(
        self, matrix: Matrix, package: str, version: Version, pins: Mapping[str, Version]
    ) -> None:
        self.package, self.version = package, version
        self._matrix, self._pins = matrix, pins
        self._facts = facts_of(matrix, package)
        self._imported: dict[str, dict[str, str]] = {}

    def architecture(self, name: str) -> Architecture | None:
        stand_ins = (
            name.removesuffix(suffix) + other
            for suffix in self._facts.all_names("converted")
            if name.endswith(suffix)
            for other in self._values("converted", suffix)
        )
        for listed in (name, *self._values("alias", name)):
            if tasks := self._values("architecture", listed):
                return self._architecture(listed, tasks)
        converted = next((n for n in stand_ins if self._values("architecture", n)), None)
        return self._architecture(converted, ["pooling"]) if converted else None

    def architectures(self) -> list[str]:
        return self._names("architecture")

    def plugin(self, architecture: str) -> str | None:
        """The address of the plugin that the release sends users of this architecture to."""
        return next(iter(self._values("plugin", architecture)), None)

    def falls_back(self, *, multimodal: bool = False, moe: bool = False) -> bool:
        """Whether it tries an unlisted model of this kind on transformers' code. That may fail."""
        kind = "-".join(["multimodal"] * multimodal + ["moe"] * moe) or "text"
        return bool(self._values("fallback", kind))

    def knows_model_type(self, model_type: str) -> bool:
        """For an engine, whether it bundles a config class, so that transformers needs none."""
        return bool(self._values("model-type", model_type))

    def knows_key(self, key: str) -> bool:
        """For transformers, whether it reads the config key "rope_parameters" or "dtype"."""
        return bool(self._values("config-key", key))

    def knows_rope(self, rope_type: str) -> bool | None:
        """None if no release has it in its general table, which leaves it to the model's code."""
        source = self._source("rope-type")
        if source is None or not source._facts.ever("rope-type", rope_type):
            return None
        if source._values("rope-type", rope_type):
            return True
        return False if source._names("rope-type") else None

    def refuses_rope(self, model_type: str, rope_type: str) -> bool:
        """For transformers, whether this model type's config class raises on the rope type."""
        taken = self._values("rope-limit", model_type)
        return bool(taken) and rope_type not in taken

    def refuses_float16(self, model_type: str) -> bool:
        return bool(self._values("no-float16", model_type))

    def methods(self, quantization: Quantization) -> tuple[Method, ...] | None:
        """The ways to run it, the engine's first choice first. Empty: none. None: not known."""
        source = self._source("quantization")
        if source is None or not source._names("quantization"):
            return None
        if self.refused_form(quantization):
            return ()
        name = quantization.method
        route = method_route(self._matrix, self.package, self.version, quantization)
        if route is None and not any(r._facts.ever("quantization", name) for r in (self, source)):
            return None
        route = route or Route(name, (name,))
        if not route.methods:
            return None if source._values("quantization", name) else ()
        return tuple(filter(None, (self._method(source, each, route) for each in route.methods)))

    def refused_form(self, quantization: Quantization) -> str | None:
        return refused_form(self._matrix, self.package, self.version, quantization)

    def _method(self, lister: "Release", name: str, route: Route) -> Method | None:
        listed = lister._values("quantization", name)
        if not listed:
            return None
        owner = self._lender(listed[0]) if listed[0] else lister

        def stated(table: Table, name: str) -> list[str]:
            return owner._values(table, name) if owner else []

        floors = list(map(int, stated("lowest-sm", name)))
        if route.schemes and floors:
            by_scheme = [int(sm) for cls in route.schemes for sm in stated("lowest-sm", cls)]
            if not by_scheme:
                return None
            floors.append(min(by_scheme))
        requires = self._values("requires", name) or stated("requires", name)
        # The release that a message of the engine's names is only advice, once one is installed.
        named = [] if listed[0] in self._pins and owner else self._values("lender", listed[0])
        lent = [listed[0] + versions for versions in named]
        return Method(
            name,
            max([*floors, route.lowest_sm]) or None,
            frozenset(stated("dtype", name)),
            (*sorted(requires, key=_floor)[-1:], *lent),
            method_flags(self._matrix, self.package, self.version, name),
            frozenset(self._values("backend", name)),
        )

    def option(self, setting: Setting) -> str | None:
        """Its flag for a setting: "" for a positional argument, None if it has no such option."""
        engine = engine_of(self._matrix, self.package)
        spellings = engine.options.get(setting, ()) if engine else ()
        found = next((text for text in spellings if self._values("option", text)), None)
        return found if found is None or found.startswith("-") else ""

    def defines(self, flag: str) -> bool:
        """A toggle's `--no-` form, or its `--disable-` form, is not listed by itself."""
        start, _, rest = flag[2:].partition("-")
        inverses = (other + rest for other in self._values("inverse", f"--{start}-"))
        forms = (flag, flag.replace("--no-", "--", 1), *inverses)
        return any(self._values("flag", form) for form in forms)

    def may_take(self, flag: str) -> bool:
        """argparse also takes the start of a name."""
        starts = (flag, flag.replace("--no-", "--", 1))
        longer = (name for name in self._facts.all_names("flag") if name.startswith(starts))
        return self.defines(flag) or any(self._values("flag", name) for name in longer)

    def full_name(self, flag: str) -> str:
        """The only flag that starts so, or else the flag itself."""
        if self.defines(flag):
            return flag
        starting = (name for name in self._facts.all_names("flag") if name.startswith(flag))
        longer = [name for name in starting if self._values("flag", name)]
        return longer[0] if len(longer) == 1 else flag

    def choices(self, flag: str) -> list[str]:
        """In lower case. Empty if they are not known."""
        return [value.lower() for value in self._values("choice", flag)]

    def lists(self, spelling: str) -> bool:
        """Whether it has a flag such as `--enforce-eager`, or a choice such as `--dtype half`."""
        flag, _, value = spelling.partition(" ")
        return bool(self._values("flag", flag)) and (not value or value in self.choices(flag))

    def is_bare(self, flag: str) -> bool:
        return bool(self._values("bare", flag))

    def keys(self, flag: str) -> list[str]:
        """Those of its JSON, with dashes. Empty if it takes any."""
        return [key.replace("_", "-") for key in self._values("key", flag)]

    def reads(self, variable: str) -> bool:
        return bool(self._values("variable", variable))

    def backend_refuses(self, backend: str, aspect: str) -> list[str]:
        """The aspects are "sm", "attention", "dtype", "cache", "head" and "block"."""
        return " ".join(self._values("refuses", f"{backend} {aspect}")).split()

    def takes_cache(self, quantization: Quantization) -> bool:
        """Whether it takes the FP8 KV cache that such a checkpoint asks for."""
        method = quantization.method.partition("_")[0]  # as in modelopt_fp4
        return quantization.kv_cache_bits == 8 and bool(self._values("takes-cache", method))

    def lacks(self, architecture: str, ability: str) -> bool:
        """Whether it is certain to refuse "lora", "pipeline" or "bitsandbytes" for the model."""
        only = self._values("only", ability)
        return architecture not in only if only else ability in self._values("lacks", architecture)

    @property
    def reads_gguf_with_library(self) -> bool:
        return bool(self._values("gguf-reader", LIBRARY))

    def knows_gguf(self, architecture: str) -> bool:
        """For transformers, which writes qwen3moe as qwen3_moe, and t5encoder as t5."""
        plain = re.sub("[_-]|encoder$", "", architecture)
        return plain in (re.sub("[_-]", "", name) for name in self._names("gguf"))

    def lacking_imports(self, architecture: str, transformers: Version) -> list[LackingImport]:
        """What the model's code is certain to import, and that transformers does not have."""
        return _lacking(self._matrix, self._imports(architecture), Version(transformers.public))

    def _imports(self, architecture: str) -> dict[str, str]:
        """Each "module:name", with the nearest module that imports it."""
        if architecture in self._imported:
            return self._imported[architecture]
        listed = self.architecture(architecture)
        modules = [listed.module] if listed and listed.module else []
        found = self._imported[architecture] = dict[str, str]()
        for module in modules:
            for item in self._values("imports", module):
                if ":" in item:
                    found.setdefault(item, module)
                elif item not in modules:
                    modules.append(item)
        return found

    def _architecture(self, name: str, tasks: list[str]) -> Architecture:
        module = next(iter(self._values("module", name)), None)
        return Architecture(
            name, frozenset(tasks), module, frozenset(self._values("backend", name))
        )

    def _source(self, table: Table) -> "Release | None":
        """Itself, unless it takes the whole table from another engine, as old sglang does."""
        lenders = self._values("borrows", table)
        return self._lender(lenders[0]) if lenders else self

    def _lender(self, package: str) -> "Release | None":
        if package in self._pins:
            return find_release(self._matrix, package, self._pins[package])
        releases = measured_releases(self._matrix, package)
        for versions in self._values("lender", package):
            taken = [version for version in releases if version_within(version, versions)]
            if taken and taken[-1] != releases[-1]:  # a range with no end says too little
                return find_release(self._matrix, package, taken[-1])
        return None

    def _values(self, table: Table, name: str) -> list[str]:
        return self._facts.values(self.version, table, name)

    def _names(self, table: Table) -> list[str]:
        return self._facts.names(self.version, table)


def measured_releases(matrix: Matrix, package: str) -> tuple[Version, ...]:
    """Oldest first, and with those that were yanked."""
    return facts_of(matrix, package).releases


def find_release(
    matrix: Matrix, package: str, version: Version, pins: Mapping[str, Version] | None = None
) -> Release | None:
    """None if the release was not measured. `pins` are the versions that are installed with it."""
    public = Version(version.public)
    return (
        Release(matrix, package, public, pins or {})
        if public in facts_of(matrix, package)
        else None
    )


def release_before(matrix: Matrix, package: str, version: Version) -> Release | None:
    earlier = [each for each in measured_releases(matrix, package) if each < version]
    return find_release(matrix, package, earlier[-1]) if earlier else None


def releases_where(
    matrix: Matrix, package: str, test: Callable[[Release], object]
) -> list[Version]:
    """Oldest first. The list may have holes."""
    releases = measured_releases(matrix, package)
    return [version for version in releases if test(Release(matrix, package, version, {}))]


def releases_listing(matrix: Matrix, package: str, architecture: str) -> list[Version]:
    """Oldest first. The list may have holes."""
    return matrix.once(_releases_listing, package, architecture)


def _releases_listing(matrix: Matrix, package: str, architecture: str) -> list[Version]:
    return releases_where(matrix, package, lambda release: release.architecture(architecture))


def overflows_float16(matrix: Matrix, model: Model) -> bool:
    """Whether any engine's release refuses float16 for it. The cause is the model's."""
    tables = [facts_of(matrix, engine.package) for engine in engines(matrix).values()]
    return any(facts.ever("no-float16", name) for facts in tables for name in model.model_types)


def _lacking(matrix: Matrix, imports: dict[str, str], version: Version) -> list[LackingImport]:
    known = facts_of(matrix, LIBRARY)
    return [
        LackingImport(importer, *item.split(":"))
        for item, importer in imports.items()
        if known.values(version, "has", item) == ["no"]
    ]


def _floor(requirement: str) -> Version:
    bounds = Requirement(requirement).specifier
    return max((Version(bound.version) for bound in bounds), default=Version("0"))
