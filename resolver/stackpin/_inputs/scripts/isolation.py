"""Will a package whose setup.py imports torch find one, as its command builds it?"""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Location
from stackpin._core.remedy import advice
from stackpin._core.requirements import exact_version, name_of
from stackpin._inputs.requirements import RequirementsFile
from stackpin._inputs.scripts.install_calls import Call
from stackpin._matrix.source_builds import Isolation, importing_torch, isolation, listed_builds
from stackpin._matrix.store import Matrix


class TorchBuild(Struct, frozen=True):
    """One such package in one command."""

    name: str
    location: Location
    source: str
    is_isolated: bool  # the command does not turn that off
    is_uv: bool
    isolation: Isolation
    has_pyproject: bool  # then every pip isolates it


def torch_builds(
    found: RequirementsFile, call: Call, variables: Mapping[str, str], matrix: Matrix
) -> Iterator[TorchBuild]:
    """A further index or folder may hold a wheel."""
    urls = (found.index_url or "", *found.extra_index_urls)
    if found.find_links or any(url and "simple" not in url and "torch" not in url for url in urls):
        return
    settings = (*call.flags, *(name.lower().replace("_", "-") for name in variables))
    is_isolated = not any("no-build-isolation" in name for name in settings)
    sources, known = importing_torch(matrix), isolation(matrix)
    for line in found.requirements:
        source = sources.get(name := name_of(line.requirement))
        if source and known and not (line.requirement.url or line.requirement.marker):
            version = exact_version(line.requirement)
            listed = listed_builds(matrix, name, version) if version else ()
            own = next((each for each in listed if each.build_requires), None)
            if not (own and is_isolated and "torch" in own.build_requires):
                source = own.source if own else source
                yield TorchBuild(
                    name, line.location, source, is_isolated, call.is_uv, known, bool(own)
                )


def build_finding(build: TorchBuild, lacks_torch: bool, has_new_pip: bool) -> Finding | None:
    if lacks_torch:
        reason, doubt = "no earlier command installs it", "nothing else has installed it"
    elif build.is_isolated and (build.is_uv or build.has_pyproject):
        reason = "an isolated build lacks it"
        doubt = f"{'uv' if build.is_uv else 'pip'}'s settings keep that isolation"
    elif build.is_isolated and has_new_pip:
        reason, doubt = "an isolated build lacks it", f"pip is {build.isolation.pip} or later"
    else:
        return None
    message = f"{build.name} imports torch as it is built, and {reason}, so the install fails"
    fix = f"Install torch first, and then {build.name} with --no-build-isolation."
    evidence = (Evidence("measured", f"{build.source}; {build.isolation.source}"),)
    found = Finding(
        kinds.BUILD_ISOLATION,
        "warning",
        (build.name,),
        message,
        advice(fix),
        evidence,
        build.location,
    )
    return found.provided(doubt)
