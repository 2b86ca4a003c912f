"""Read a script once for each way that its undecided tests can go."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from stackpin._core.finding import Finding, Location
from stackpin._core.stack import Launch
from stackpin._core.target import DOCKER_CPUS
from stackpin._core.text import redact
from stackpin._inputs.parsed import Branch, InstallContext, ParsedInput, unread_finding, unread_note

MAX_READINGS = 24  # for each CPU

_CPUS = {cpu: name for name, cpu in DOCKER_CPUS.items()}


class Choices(Struct):
    """What one reading of a script takes for granted."""

    cpu: str = "x86_64"
    failing: frozenset[str] = frozenset()  # every other undecided test succeeds
    made: dict[str, bool] = {}
    asked_for_cpu: bool = False
    gave_up: bool = False  # the script exits with an error, so it builds nothing
    stops_at: Location | None = None  # the first such exit among install commands

    def decide(self, test: str) -> bool:
        return self.made.setdefault(test, test not in self.failing)

    def machine(self, as_docker: bool = False) -> str:
        self.asked_for_cpu = True
        return _CPUS[self.cpu] if as_docker else self.cpu


def in_every_branch(read: Callable[[Choices], ParsedInput]) -> ParsedInput:
    """Each test fails in one reading. Its combinations with other tests are not tried."""
    readings: list[tuple[Choices, ParsedInput]] = []
    for cpu in _CPUS:
        if not readings or any(choices.asked_for_cpu for choices, _ in readings):
            found = list(_readings(read, cpu))
            built = [each for each in found if not each[0].gave_up]
            if not built and (place := found[0][0].stops_at):
                found = [(choices, _as_stopped(parsed, place)) for choices, parsed in found]
            readings += built if any(parsed.select for _, parsed in built) else found
    first = readings[0][1]
    if len(readings) == 1:
        return first
    shared = [f for f in first.findings if all(f in other.findings for _, other in readings)]
    by_cpu = len({choices.cpu for choices, _ in readings}) > 1
    branches = tuple(
        Branch(
            choices.made,
            choices.cpu if by_cpu else None,
            parsed.image if parsed.image != first.image else None,
            parsed.select,
            tuple(finding for finding in parsed.findings if finding not in shared),
        )
        for choices, parsed in readings
    )
    select = next((each.select for each in branches if each.select), None)
    cpus = {parsed.target.cpu for _, parsed in readings}
    target = first.target if len(cpus) == 1 else replace(first.target, cpu=None)
    venvs = tuple(dict.fromkeys(venv for _, parsed in readings for venv in parsed.venvs))
    in_doubt = any(parsed.torch_in_doubt for _, parsed in readings)
    built_in = [parsed.compilations for _, parsed in readings]
    compilations = tuple(
        each
        if all(each in own for own in built_in)
        else replace(each, doubt=each.doubt or "its branch runs")
        for each in dict.fromkeys(chain(*built_in))
    )
    first = replace(first, venvs=venvs, torch_in_doubt=in_doubt, compilations=compilations)
    runs = Counter(run for _, parsed in readings for run in dict.fromkeys(parsed.containers))
    containers = tuple(
        run if count == len(readings) else replace(run, may_not_run=True)
        for run, count in runs.items()
    )
    launch = in_common([parsed.launch for _, parsed in readings if parsed.launch.args])
    first = replace(first, containers=containers, launch=launch or first.launch)
    return replace(first, select=select, target=target, findings=tuple(shared), branches=branches)


def in_common(launches: Sequence[Launch]) -> Launch | None:
    """The first one's command, with the flags and variables that no branch changes."""
    if not launches[1:]:
        return next(iter(launches), None)
    grouped = [[tuple(group) for group in _by_flag(each.args)] for each in launches]
    command, *flags = grouped[0]
    programs = [[word for word in groups[0] if not re.search("[/$]", word)] for groups in grouped]
    alike = [groups[1:] for groups, p in zip(grouped, programs, strict=True) if p == programs[0]]
    kept = [flag for flag in flags if all(flag in others for others in alike)]
    more = ["$FLAGS"] * any(len(others) > len(kept) for others in alike)  # it may have others
    env = {
        name: value if all(each.env.get(name) == value for each in launches) else f"${name}"
        for launch in launches
        for name, value in launch.env.items()
    }
    return Launch((*command, *chain(*kept), *more), env)


def _by_flag(args: Sequence[str]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for word in args:
        groups += [[]] * bool(re.match("--|-[a-z]{2}", word))
        groups[-1].append(word)
    return groups


def _as_stopped(parsed: ParsedInput, place: Location) -> ParsedInput:
    """Its user must mean to pass other values, which may install something else."""
    message = "the script exits here with its default values; what follows is judged all the same"
    findings = (*parsed.findings, unread_note(message, place))
    return replace(parsed, findings=findings, torch_in_doubt=True)


def branches_of(parsed: ParsedInput, context: InstallContext) -> list[ParsedInput]:
    """Return an input for each different outcome on the target, named by the tests that differ."""
    outcomes: dict[object, Branch] = {}
    for branch in parsed.branches:
        if branch.cpu in (None, context.target.cpu):
            pins = branch.select(context) if branch.select else ()
            key = frozenset(replace(pin, location=None) for pin in pins), branch.findings
            outcomes.setdefault(key, branch)
    # A branch that installs nothing has nothing to judge, unless there is an image.
    kept = [each for each in outcomes.values() if each.select or each.findings or parsed.image]
    failing = {test for each in kept for test, holds in each.tests.items() if not holds}

    def label(branch: Branch) -> str:
        tests = {test: holds for test, holds in branch.tests.items() if test in failing}
        words = (f"{'' if holds else 'not '}`{_shown(t)}`" for t, holds in tests.items())
        return f" (if {', '.join(words)})" if len(kept) > 1 and tests else ""

    def read(branch: Branch) -> ParsedInput:
        findings, image = (*parsed.findings, *branch.findings), parsed.image
        if branch.other_image and parsed.image_location:
            message = (
                f"on this CPU the base image is {redact(branch.other_image)}, which is not judged"
            )
            findings += (unread_finding(message, parsed.image_location, "Name it with --image."),)
            image = None
        name = parsed.name + label(branch)
        return replace(
            parsed, name=name, select=branch.select, image=image, findings=findings, branches=()
        )

    return list(map(read, kept or outcomes.values()))


def without_label(name: str) -> str:
    return re.sub(r" \(if (?:not )?`.*`\)", "", name)


def _shown(test: str) -> str:
    """On one line, and without the text of a program that it runs."""
    test = " ".join(test.replace("\\\n", " ").split())
    test = re.sub(r"\$\((\S++) [^)]{30}.*", r"$(\1 ...)", test[:2000])
    return redact(re.sub(r"^(\S*python\S*) -$", r"\1 <<SCRIPT", test), 60)


def across_branches(found: Sequence[Sequence[Finding]]) -> list[list[Finding]]:
    """An error that some branch avoids only warns."""
    errors = [{each.cause for each in own if each.severity == "error"} for own in found]
    certain = set.intersection(*errors)
    return [
        [
            replace(each, severity="warning", message=f"{each.message}; only in this branch")
            if each.severity == "error" and each.cause not in certain
            else each
            for each in own
        ]
        for own in found
    ]


def _readings(
    read: Callable[[Choices], ParsedInput], cpu: str
) -> Iterator[tuple[Choices, ParsedInput]]:
    queue, seen = [frozenset[str]()], set[str]()
    for count, failing in enumerate(queue, 1):
        choices = Choices(cpu, failing)
        parsed = read(choices)
        queue += (failing | {test} for test in choices.made if test not in seen)
        seen.update(choices.made)
        if count == MAX_READINGS < len(queue):
            message = f"the script has over {MAX_READINGS} branches, and the rest are not judged"
            unread = unread_finding(message, parsed.image_location)
            yield replace(choices, gave_up=False), replace(parsed, findings=(unread,))
            return
        yield choices, parsed
