"""Small questions about requirements and ranges."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackpin._core.markers import marker_environment, marker_holds, plain_extra
from stackpin._core.target import Target

parse = cache(Requirement)
_canonical = cache(canonicalize_name)


def name_of(requirement: Requirement) -> str:
    return _canonical(requirement.name)


def contradicts(a: Requirement, b: Requirement) -> bool:
    return name_of(a) == name_of(b) and exclusive(a.specifier, b.specifier)


def holds(requirement: Requirement, target: Target, extra: str = "") -> bool:
    return marker_holds(requirement.marker, marker_environment(target, extra))


def applying(lines: Iterable[str], target: Target, extra: str) -> Iterator[Requirement]:
    """A package's own requirements, or those that one of its extras adds."""
    for line in lines:
        # Most lines belong to extras that nobody asked for, and need no parsing.
        if (extra and "extra" not in line) or plain_extra(line) not in (None, extra):
            continue
        requirement = parse(line)
        if holds(requirement, target, extra) and not (extra and holds(requirement, target)):
            yield requirement


def only_on_early_patches(lines: Iterable[str], target: Target, extra: str) -> list[Requirement]:
    """What a package needs on the first patch releases of a Python that is given without one."""
    lines = list(lines)
    tests = [line for line in lines if "python_full_version" in line]
    if target.patch is not None or not tests:
        return []
    late = set(map(name_of, applying(lines, target, extra)))
    return [r for r in applying(tests, replace(target, patch=0), extra) if name_of(r) not in late]


def is_exact(specifier: SpecifierSet) -> bool:
    return any(s.operator in ("==", "===") and "*" not in s.version for s in specifier)


@cache
def exclusive(a: SpecifierSet, b: SpecifierSet) -> bool:
    return bool(a and b) and SpecifierSet([*a, *b], prereleases=True).is_unsatisfiable()


def has_cap(wanted: SpecifierSet) -> bool:
    return any(each.operator in ("<", "<=", "==", "~=") for each in wanted)


@cache
def allows_minor(requires_python: SpecifierSet | None, python: str) -> bool:
    """Whether some patch release of a Python such as "3.12" will do."""
    minor = SpecifierSet(f">={python}.0,=={python}.*")
    return not (requires_python and exclusive(requires_python, minor))


def exact_version(requirement: Requirement) -> Version | None:
    for clause in requirement.specifier:
        if clause.operator == "==":
            try:
                return Version(clause.version)
            except InvalidVersion:  # a wildcard
                continue
    return None


def range_of(verdicts: Mapping[str, bool] | Mapping[Version, bool]) -> str:
    """The range from the first good release to the last, less the bad ones between."""
    versions, are_good = list(verdicts), list(verdicts.values())
    good = [index for index, is_good in enumerate(are_good) if is_good]
    first, last = good[0], good[-1]
    clauses = [f">={versions[first]}"] if first else []
    clauses += [f"!={versions[index]}" for index in range(first, last) if not are_good[index]]
    clauses += [f"<{version}" for version in versions[last + 1 : last + 2]]
    return ",".join(clauses)
