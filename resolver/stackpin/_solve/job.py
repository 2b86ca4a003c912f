"""One request, with the matrix and the index that answer it."""

from collections.abc import Callable
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core.distribution import File, SourceTree
from stackpin._core.errors import InputError
from stackpin._core.finding import NONE_ACCEPTED, Accepted
from stackpin._core.request import Kept, Request, Stated
from stackpin._core.requirements import contradicts, holds, name_of, parse
from stackpin._core.stack import AddedRequirement
from stackpin._core.target import Target
from stackpin._index.client import Index
from stackpin._index.extras import Extras
from stackpin._index.snapshot import Snapshot, load_snapshot
from stackpin._judge import Judge
from stackpin._matrix.engines import Engine, engines, find_engine
from stackpin._matrix.store import Matrix

DIRECT = "the command line"


def silent(text: str) -> None:
    pass


class Job(Struct, frozen=True, dict=True):
    request: Request
    matrix: Matrix
    index: Index
    use_snapshot: bool = True
    offline: bool = False
    report: Callable[[str], None] = silent
    extras: Extras | None = None
    accepted: Accepted = NONE_ACCEPTED
    only_dockerfile: bool = False  # no other file is written from the lock

    @cached_property
    def engine(self) -> Engine | None:
        """What the stack is built around: `--engine`, or else an engine among the requirements."""
        if self.request.engine:
            return find_engine(self.matrix, name_of(self.request.engine))
        named = {name_of(stated.requirement) for stated in self.roots(self.request.target)}
        known = engines(self.matrix).values()
        return next((e for e in known if e.package in named and not e.from_image), None)

    @cached_property
    def newest(self) -> frozenset[str]:
        """The packages that are not held to the engine's time."""
        named = {name_of(each.requirement) for each in self.request.requirements}
        return self.request.kept.upgraded | named

    def judge(self, target: Target) -> Judge:
        return Judge(self.matrix, target, self.accepted)

    def with_request(self, request: Request) -> "Job":
        """Another request to the same index."""
        return replace(self, request=replace(request, index_url=self.request.index_url))

    def with_own_indexes(self) -> "Job":
        """Take each package from the index that this request, and its lock, mean."""
        index = self.index.view()
        extras = Extras(index, self.request, self.matrix, self.use_snapshot)
        index.find_holders_with(extras.holder)
        return replace(self, index=index, extras=extras)

    def without_lock(self) -> "Job":
        """The same job, as if there were no existing lock."""
        return self.with_request(replace(self.request, kept=Kept()))

    def roots(self, target: Target) -> list[Stated]:
        stated = [s for s in self.request.requirements if holds(s.requirement, target)]
        if (asked := self.request.engine) is None:
            return stated
        engine = find_engine(self.matrix, name_of(asked))
        extras = f"[{','.join(sorted(asked.extras))}]"
        requirement = parse(
            f"{engine.package}{extras}{'' if engine.from_image else asked.specifier}"
        )
        return [Stated(requirement, f"--engine {engine.name}"), *stated]

    def constraints(self, target: Target) -> list[Stated]:
        return [s for s in self.request.constraints if holds(s.requirement, target)]

    def stated(self, target: Target) -> list[Requirement]:
        return [each.requirement for each in (*self.constraints(target), *self.roots(target))]

    def overrides(self, target: Target) -> dict[str, Requirement]:
        """The user's overrides by package. Several on one package are combined."""
        merged: dict[str, Requirement] = {}
        for override in self.request.overrides:
            if holds(override, target):
                earlier = merged.setdefault(name_of(override), override)
                if earlier is not override and not (earlier.url or override.url):
                    extras = ",".join(sorted(earlier.extras | override.extras))
                    both = f"{earlier.name}[{extras}]{earlier.specifier & override.specifier}"
                    merged[name_of(override)] = parse(both)
        return merged

    @cached_property
    def _by_url(self) -> list[Requirement]:
        """Kept, since `direct` is asked once for each package."""
        stated = (*self.request.constraints, *self.request.requirements)
        return [each.requirement for each in stated if each.requirement.url]

    def direct(self, target: Target) -> dict[str, File | SourceTree]:
        """The packages that the user gave by URL or path."""
        files: dict[str, File] = {}
        by_url = (each for each in self._by_url if holds(each, target))
        for requirement in [*by_url, *self.overrides(target).values()]:
            if requirement.url and name_of(requirement) not in self.request.trees:
                file = self.index.direct_file(requirement.url)
                if files.setdefault(name_of(requirement), file).url != file.url:
                    raise InputError(f"{requirement.name} is given by two different URLs")
        return {**files, **self.request.trees}

    def added_requirements(
        self, target: Target, name: str, version: Version
    ) -> list[AddedRequirement]:
        """A bound that only avoids a warning yields to the user's own, and to a stored lock."""
        kept = self.request.kept.versions

        def yields(bound: Requirement) -> bool:
            held = kept.get(name_of(bound)) if kept.get(name) == version else None
            if held and not bound.specifier.contains(held, prereleases=True):
                return True
            return any(contradicts(own, bound) for own in self.stated(target))

        found = self.judge(target).added_requirements(name, version)
        if target.model and self.engine and not self.engine.serve:
            found = [*found, *self.judge(target).code_requirements(name, version)]
        return [added for added in found if added.fatal or not yields(added.requirement)]

    def snapshot(self, target: Target) -> Snapshot:
        if not (self.use_snapshot and self.index.is_default and target.python):
            return Snapshot()
        return self.matrix.once(load_snapshot, target.python, target.cpu)
