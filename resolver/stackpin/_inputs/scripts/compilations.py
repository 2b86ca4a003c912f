"""Work out, from the settings of a command, for which GPUs it compiles a package or a program."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.compilation import Compilation
from stackpin._core.finding import Location
from stackpin._core.requirements import has_cap
from stackpin._core.stack import Pin
from stackpin._inputs.pins import UNSTATED
from stackpin._matrix.conditions import version_within
from stackpin._matrix.cuda import cuda_targets
from stackpin._matrix.source_builds import FromSource, from_source, wheel_indexes
from stackpin._matrix.store import Matrix

_TORCH_LIST = "TORCH_CUDA_ARCH_LIST"
_TORCH_ARCH = re.compile(r"([0-9]{1,2})\.([0-9][af]?)(\+PTX)?")
_CMAKE_ARCH = re.compile(r"([0-9]{2,3}[af]?)(?:-(real|virtual))?")
_CMAKE_LIST = re.compile(r"""CMAKE_CUDA_ARCHITECTURES(?::STRING)?=["']?([^\s"']*)""")
_CMAKE_VARIABLES = ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE")
_OWN_FLAGS = r"-gencode\b|--generate-code\b|-arch[= ]sm_"  # they add to any list
_MAX_TEXT = 20_000

_Archs = tuple[tuple[str, ...], tuple[str, ...]]  # machine code, and PTX


class BuildSettings(Struct, frozen=True):
    """What a command passes to the builds that it starts."""

    words: Sequence[str]
    variables: Mapping[str, str]
    toolkit: str | None

    @property
    def cmake_options(self) -> str:
        passed = (self.variables.get(name, "") for name in _CMAKE_VARIABLES)
        return " ".join([*passed, *self.words])[:_MAX_TEXT]

    def has(self, pattern: str) -> bool:
        assigned = " ".join(f"{name}={value}" for name, value in self.variables.items())
        return bool(pattern and re.search(pattern, f"{self.cmake_options} {assigned[:_MAX_TEXT]}"))


def with_compilation(pin: Pin, settings: BuildSettings, matrix: Matrix) -> Pin:
    """Add it to a requirement that is compiled on the spot, or comes from a known wheel index."""
    known = from_source(matrix).get(pin.name)
    if known is None or pin.compiled or pin.is_conda:
        return pin
    urls = [each.url for each in pin.origins if each.url and not each.listed]
    if any(url.startswith("git+") for url in urls):
        return replace(pin, compiled=compilation_of(pin, settings, matrix))
    if urls or pin.variant == UNSTATED or not known.only_source:
        return pin
    indexes = [url for o in pin.origins for url in (o.index_url or "", *o.extra_index_urls)]
    own = [url for url in indexes if pin.name in url or not re.search("^$|simple|pytorch", url)]
    own += (url for each in pin.origins for url in each.find_links)
    has_wheel = any(each.listed and ".whl" in (each.url or "") for each in pin.origins)
    if own or has_wheel or "--no-index" in settings.words:
        return replace(pin, compiled=_from_wheel_index(pin, own, matrix))
    return replace(pin, compiled=compilation_of(pin, settings, matrix))


def compilation_of(pin: Pin, settings: BuildSettings, matrix: Matrix) -> Compilation | None:
    """None if the settings say nothing about a build of that package's source."""
    known = from_source(matrix).get(pin.name)
    if known is None:
        doubt = f"its build follows {_TORCH_LIST}"
        found = Compilation(pin.name, pin.location, _TORCH_LIST, doubt=doubt, is_listed=False)
        return _with_torch_list(found, settings)
    if settings.has(known.unless) and not settings.has(known.switch):
        return None
    found = _as_listed(pin.name, pin.location, known)
    if known.switch and not settings.has(known.switch):
        if known.reads == "cmake" and "$" in settings.cmake_options:
            return None
        doubt = "the build sees no GPU" * known.finds_gpu
        return replace(found, missing_switch=known.switch_shown, doubt=doubt)
    if known.reads == "torch":
        return _with_torch_list(found, settings)
    is_newest = not (pin.version or pin.specifier or any("@" in (o.url or "") for o in pin.origins))
    if is_newest and known.refused and f"{known.refused}=" in settings.cmake_options:
        return replace(found, refused_switch=known.refused)
    return _with_cmake_list(found, known, settings, matrix)


def program_compilation(
    name: str, location: Location, settings: BuildSettings, matrix: Matrix
) -> Compilation | None:
    """What cmake or make builds. A known project is told by its switch, since it has forks."""
    settings = replace(settings, variables={"CUDAARCHS": settings.variables.get("CUDAARCHS", "")})
    for known in from_source(matrix).values():
        if known.reads == "cmake" and settings.has(known.switch):
            return _with_cmake_list(_as_listed(name, location, known), known, settings, matrix)
    doubt = "its CMake files keep that list"
    found = Compilation(name, location, "CMAKE_CUDA_ARCHITECTURES", doubt=doubt, is_listed=False)
    is_stated = _CMAKE_LIST.search(settings.cmake_options)
    return _with_cmake_list(found, None, settings, matrix) if is_stated else None


def _as_listed(name: str, location: Location | None, known: FromSource) -> Compilation:
    found = Compilation(name, location, known.source, fatal=known.fatal, filters=known.filters)
    return replace(found, links_system=known.reads == "cmake")


def _with_torch_list(found: Compilation, settings: BuildSettings) -> Compilation | None:
    words = re.split(r"[;\s]+", settings.variables.get(_TORCH_LIST, "")[:500].strip("; \"'"))
    archs = list(filter(None, map(_TORCH_ARCH.fullmatch, words)))
    if len(archs) < len(words) or settings.has(_OWN_FLAGS):  # a name such as Ampere, or a variable
        return None
    sass = tuple(each[1] + each[2] for each in archs)
    ptx = tuple(each[1] + each[2] for each in archs if each[3])
    return replace(found, setting=_TORCH_LIST, sass=sass, ptx=ptx, toolkit=settings.toolkit)


def _with_cmake_list(
    found: Compilation, known: FromSource | None, settings: BuildSettings, matrix: Matrix
) -> Compilation:
    stated = _CMAKE_LIST.findall(settings.cmake_options)
    setting = "CMAKE_CUDA_ARCHITECTURES" if stated else "CUDAARCHS"
    text = stated[-1] if stated else settings.variables.get(setting, "")
    if text in ("all", "all-major") and settings.toolkit:
        plain = [each for each in cuda_targets(matrix, settings.toolkit) if each.isdigit()]
        text = ";".join([*(f"{each}-real" for each in plain[:-1]), *plain[-1:]])
    elif not (text or stated) and known and settings.has(known.default_if):
        text, setting = known.default, "its default list"
        found = replace(found, filters=True, doubt="this release has the same default")
    sass, ptx = _cmake_archs("" if settings.has(_OWN_FLAGS) else text)
    return replace(found, setting=setting, sass=sass, ptx=ptx, toolkit=settings.toolkit)


def _cmake_archs(text: str) -> _Archs:
    words = re.split(r"\\?;", text[:500].strip(";"))
    archs = list(filter(None, map(_CMAKE_ARCH.fullmatch, words)))
    if len(archs) < len(words):  # `native`, or a variable
        return (), ()
    sass = tuple(each[1] for each in archs if each[2] != "virtual")
    return sass, tuple(each[1] for each in archs if each[2] != "real")


def _from_wheel_index(pin: Pin, urls: Sequence[str], matrix: Matrix) -> Compilation | None:
    for index in wheel_indexes(matrix, pin.name):
        cuda = next(filter(None, (re.search(index.address, url) for url in urls)), None)
        is_newest = not has_cap(pin.specifier)
        if cuda and (version_within(pin.version, index.versions) if pin.version else is_newest):
            found = _as_listed(pin.name, pin.location, from_source(matrix)[pin.name])
            sass, ptx = _cmake_archs(index.archs)
            return replace(
                found,
                source=index.source,
                setting="its wheel index",
                sass=sass,
                ptx=ptx,
                toolkit=".".join(cuda.groups()),
                doubt="that index has the release, which is otherwise built from source",
            )
    return None
