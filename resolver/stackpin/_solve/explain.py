"""Put a conflict between requirements into words."""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.distribution import File
from stackpin._core.finding import Finding, Kind
from stackpin._solve.graph import Conflict, Dependency
from stackpin._solve.installable import Unusable
from stackpin._solve.plan import Refusal
from stackpin._solve.provider import Provider

_BOUNDS = 3


def refusal(kind: Kind, packages: Sequence[str], message: str, python: bool = False) -> Refusal:
    return Refusal((Finding(kind, "error", tuple(dict.fromkeys(packages)), message),), python)


def clash(needs: Sequence[Dependency]) -> Refusal:
    """Needs on one package that no version can meet together."""
    name = needs[0].node.name
    message = ", but ".join(map(bound_text, needs))
    return refusal(kinds.CONFLICT, [name, *_authors(needs)], f"{message}.")


def needs_override(repair: Requirement, needs: Sequence[Dependency]) -> Refusal:
    bound = next((need for need in needs if not need.reason), None)
    if bound is None or bound.by_version is None:
        return clash(needs)
    message = f"It needs the override {repair}, where {_wants(bound)}."
    return refusal(kinds.NEEDS_OVERRIDE, [bound.node.name, bound.by], message)


def absent(need: Dependency, where: str = "which is not on the index") -> Refusal:
    message = f"{_wants(need)}, {where}."
    return refusal(kinds.NOT_ON_INDEX, [need.node.name, *_authors([need])], message)


def quarantined(reason: str) -> str:
    return "quarantined as unsafe" + (f" ({reason})" if reason else "")


def explain(conflict: Conflict, provider: Provider) -> Refusal:
    needs, path = conflict.needs, conflict.path
    rest = _other_releases(conflict)
    if path and _newest_is_ruled_out(path[0], provider):
        needs, path, rest = path[:1], (), ""  # that says more than the conflict of an old release
    found = _explain(needs, provider)
    cause = found.findings[0]
    cause = replace(cause, message=cause.message + _route(path) + rest)
    return replace(found, findings=(cause,), suspects=conflict.names)


def _other_releases(conflict: Conflict) -> str:
    """The bounds of the proof that the clash and its route do not show."""
    told = {(need.by, need.node.name) for need in (*conflict.path, *conflict.needs)}
    groups: dict[tuple[str, str], dict[Version, Dependency]] = {}
    for need in conflict.proof:
        pair = (need.by, need.node.name)
        if need.by_version and need.specifier and pair not in told and len(set(pair)) > 1:
            groups.setdefault(pair, {})[need.by_version] = need
    texts = []
    for group in sorted(groups.values(), key=len, reverse=True):
        newest = group[max(group)]
        older = f" (and likewise back to {min(group)})" if len(group) > 1 else ""
        texts.append(_wants(newest) + older)
    more = f"; and {len(texts) - _BOUNDS} more" if len(texts) > _BOUNDS else ""
    return f" Other choices fail on these: {'; '.join(texts[:_BOUNDS])}{more}." if texts else ""


def _newest_is_ruled_out(need: Dependency, provider: Provider) -> bool:
    name = need.node.name
    needs = [need, *provider.policy.constraints.get(name, ())]
    newest = None if need.exact else next(provider.admitted(name, needs), None)
    return newest is not None and provider.objection(name, newest) is not None


def _route(path: Sequence[Dependency]) -> str:
    """How the conflict's package gets into the stack, unless the user named it."""
    steps = [need for need in path if need.by_version and need.by != need.node.name]
    if not steps:
        return ""
    route = ", and ".join(map(_wants, steps))
    return f" {route}{'' if all(n.exact for n in steps) else '; no other such release works'}."


def _explain(causes: Sequence[Dependency], provider: Provider) -> Refusal:
    # The first node is the one that the best candidate failed on.
    node = causes[0].node
    version = causes[0].by_version
    if version and (unfit := provider.unreadable(causes[0].by, version)):
        return refusal(
            kinds.UNUSABLE, [node.name], f"{node.name} {version} {unfit.text}.", unfit.python
        )
    by_author: dict[tuple[str, str | None], Dependency] = {}
    for need in causes:
        if need.node.name == node.name:
            first = by_author.setdefault((need.by, need.reason), need)
            if first.specifier != need.specifier and first.by_version == need.by_version:
                by_author[need.by, str(need.specifier)] = need
    needs = [*by_author.values(), *provider.policy.constraints.get(node.name, ())]
    if node.name not in provider.installable.direct:
        wanted = next((need for need in needs if need.installs), needs[0])
        if (project := provider.installable.project(node.name)) is None:
            return absent(wanted)
        if project.quarantine is not None:
            return absent(wanted, f"which the index has {quarantined(project.quarantine)}")
    if versions := list(provider.admitted(node.name, needs)):
        unfit = provider.refusal(node.name, versions[0], needs)
        unfit = unfit or Unusable("conflicts with the rest of the stack")
        stated = " and ".join(map(_wants, ([n for n in needs if n.specifier] or needs)[:3]))
        message = f"{stated}, but {node.name} {versions[0]} {unfit.text.rstrip('.')}."
        if len(versions) > 1:
            message += " No other release in that range works either."
        return refusal(kinds.UNUSABLE, [node.name, *_authors(needs)], message, unfit.python)
    needs = _essential(needs, provider)
    if len(needs) > 1:
        return clash(needs)
    newest = next(iter(provider.installable.versions(node.name)), None)
    if given := provider.installable.direct.get(node.name):
        kind = "file" if isinstance(given, File) else "folder" if given.path else "repository"
        return absent(needs[0], f"but the {kind} that was given is {newest}")
    other = provider.installable.other_index(node.name)
    index = f"{other.display_url}, which supplies it" if other else "the index"
    listed = f"its newest is {newest}" if newest else "its page lists no usable file"
    return absent(needs[0], f"which is not on {index} ({listed})")


def _essential(needs: Sequence[Dependency], provider: Provider) -> list[Dependency]:
    kept = list(needs)
    for need in reversed(needs):
        rest = [other for other in kept if other is not need]
        if rest and not any(provider.admitted(need.node.name, rest)):
            kept = rest
    return kept


def bound_text(need: Dependency) -> str:
    return _wants(need) + (f" ({need.reason.rstrip('.')})" if need.reason else "")


def _wants(need: Dependency) -> str:
    wanted = f"{need.node.name}{need.specifier}"
    if need.by_version is None:
        return f"{need.by} {'asks for' if need.installs else 'allows only'} {wanted}"
    return f"{need.by} {need.by_version} {'needs' if need.installs else 'works only with'} {wanted}"


def _authors(needs: Sequence[Dependency]) -> list[str]:
    return [need.by for need in needs if need.by_version is not None]
