"""Will a package whose setup.py imports torch find one, as its command builds it?"""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Location
from stackpin._core.remedy import advice
from stackpin._core.requirements import name_of
from stackpin._inputs.requirements import RequirementsFile
from stackpin._inputs.scripts.install_calls import Call
from stackpin._matrix.source_builds import Isolation, importing_torch, isolation
from stackpin._matrix.store import Matrix


class TorchBuild(Struct, frozen=True):
    """One such package in one command."""

    name: str
    location: Location
    source: str
    is_isolated: bool  # the command does not turn that off
    is_uv: bool
    isolation: Isolation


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
            yield TorchBuild(name, line.location, source, is_isolated, call.is_uv, known)


def build_finding(build: TorchBuild, lacks_torch: bool, has_new_pip: bool) -> Finding | None:
    if lacks_torch:
        reason, doubt = "no earlier command installs it", "nothing else has installed it"
    elif build.is_isolated and (build.is_uv or has_new_pip):
        reason = "an isolated build lacks it"
        new_pip = f"pip is {build.isolation.pip} or later"
        doubt = "uv's settings keep that isolation" if build.is_uv else new_pip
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
