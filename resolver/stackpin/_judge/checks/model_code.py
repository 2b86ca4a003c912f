"""Does the stack have what the model's own code imports?"""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.model import Code, CodeFile
from stackpin._core.remedy import ChangePins, PinChange, advice
from stackpin._core.requirements import range_of
from stackpin._core.text import listing
from stackpin._judge.context import Context
from stackpin._judge.model_code import loading, patchers, rule_fault
from stackpin._judge.model_plan import ModelPlan
from stackpin._matrix.model_code import code_table, lacking_releases
from stackpin._matrix.name_history import History, name_history
from stackpin._matrix.serves import LIBRARY

_FILES = (Evidence("measured", "the model's files"),)

_Loaded = Sequence[tuple[CodeFile, tuple[str, ...]]]  # each with what is open; the surest first


def check_model_code(context: Context, plan: ModelPlan) -> Iterator[Finding]:
    if not (plan.serving or context.find(LIBRARY)):
        return
    yield from _unread(context, plan)
    files = (plan.model.code or Code()).files
    pairs = [(file, doubts) for file in files if (doubts := loading(plan, file.parts)) is not None]
    loaded = sorted(pairs, key=lambda pair: len(pair[1]))
    items = (item.partition(":")[0] for file, _ in loaded for item in file.imports)
    for history in filter(None, dict.fromkeys(name_history(context.matrix, m) for m in items)):
        yield from _names(context, plan, loaded, history)
    if context.stack.complete:
        yield from _packages(context, plan, loaded)


def _unread(context: Context, plan: ModelPlan) -> Iterator[Finding]:
    model = plan.model
    is_named = model.remote_code or model.tokenizer_code
    if is_named and model.code is None and loading(plan, ["tokenizer"]) is not None:
        message = f"{model.name} names code of its own, which was not read"
        fix = advice("Give the model's folder or hub id with --model.")
        yield context.finding(kinds.MODEL_UNJUDGED, "note", (), message, fix, _FILES)
    for part, why in model.code.unread if model.code else ():
        if (doubts := loading(plan, [part])) is not None:
            message = f"the {part} code of {model.name} was not read in full: {why}"
            severity: Severity = "note" if doubts else "unknown"
            yield context.finding(kinds.MODEL_UNJUDGED, severity, (), message, (), _FILES)


def _names(
    context: Context, plan: ModelPlan, loaded: _Loaded, history: History
) -> Iterator[Finding]:
    """One finding for a package, whose fix meets every import from it."""
    matrix, package = context.matrix, history.package
    member = next(iter(context.find(package)), None)
    if member is None or member.origin == "own":
        return
    pinned = member.version and [Version(member.version.public)]
    meant = set(pinned or member.pin.specifier.filter(history.releases))
    imports = [
        (file, doubts, item, lacking_releases(matrix, item))
        for file, doubts in loaded
        for item in file.imports
        if name_history(matrix, item.partition(":")[0]) is history
    ]
    missed = [each for each in imports if meant and meant <= each[3]]
    if not missed:
        return
    file, doubts = missed[0][:2]
    names = (item.replace(":", ".") for other, _, item, _ in missed if other is file)
    message = f"the model's {file.name} imports {listing(names, 3)}, which {member} lacks"
    sure = [lacking for _, others, _, lacking in imports if len(others) <= len(doubts)]
    good = {v: not any(v in lacking for lacking in sure) for v in history.releases}
    if package == LIBRARY:
        better = {v: ok and not rule_fault(plan, v) for v, ok in good.items()}
        good = better if any(better.values()) else good
    remedies = advice(f"No {package} that was read has all that the code imports.")
    if any(good.values()):
        bound = SpecifierSet(range_of(good))
        remedies = (ChangePins((PinChange.into(package, member.pin.stated, bound),)),)
    if package != LIBRARY:  # compiled code adds names that no list has
        doubts += (f"{package} does not make that name as it runs",)
    read = f"{file.name}, against the wheels of {package} {history.releases[0]} to {max(good)}"
    found = context.finding(
        kinds.MISSING_NAME, "error", [member], message, remedies, [Evidence("measured", read)]
    )
    yield _only_if(found, plan, doubts)


def _packages(context: Context, plan: ModelPlan, loaded: _Loaded) -> Iterator[Finding]:
    providers, seen = code_table(context.matrix).modules, set()
    has_conda = any(pin.is_conda for pin in context.stack.pins.values())  # whose names differ
    for file, doubts in loaded:
        for module in (module for module in file.modules if module not in seen):
            seen.add(module)
            history = None if module in providers else name_history(context.matrix, module)
            known = providers.get(module, (history.package,) if history else ())
            if any(map(context.find, known or [canonicalize_name(module)])):
                continue
            message = f"the model's {file.name} imports {module}, and the stack lacks it"
            fix = advice(f"Install the package that holds {module}.")
            if known:
                fix = (ChangePins((PinChange.into(known[0], None, SpecifierSet()),)),)
            found = Finding(kinds.MODEL_PACKAGE, "error", known[:1], message, fix, _FILES)
            is_sure = module in providers and not has_conda
            other = [] if is_sure else ["no package of another name holds it"]
            other += ["the image does not have it"] if context.stack.image else []
            yield _only_if(found, plan, (*doubts, *other))


def _only_if(finding: Finding, plan: ModelPlan, doubts: Sequence[str]) -> Finding:
    words = [*doubts, *(f"{name} does not make up for it" for name in patchers(plan))]
    return finding.only_if(" and ".join(words)) if words else finding
