"""The transformers releases, and the other packages, that an engine needs for one model."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from stackpin._core import kinds
from stackpin._core.finding import Evidence
from stackpin._core.requirements import range_of
from stackpin._core.stack import AddedRequirement
from stackpin._judge.model_plan import ModelPlan
from stackpin._matrix.serves import LIBRARY, find_release, measured_releases


def model_requirements(
    plan: ModelPlan, declared: Sequence[Requirement]
) -> Iterator[AddedRequirement]:
    """What keeps a stack with the plan's engine clear of findings about the model's packages."""
    faults = library_faults(plan)
    admitted = {v: text for v, text in faults.items() if all(v in r.specifier for r in declared)}
    if not all(admitted.values()):
        faults = admitted  # the releases that the engine's own bound shuts out need no mention
    if any(faults.values()) and not all(faults.values()):
        bounds = range_of({version: not fault for version, fault in faults.items()})
        first_good = next(version for version, fault in faults.items() if not fault)
        nearest = [fault for version, fault in faults.items() if fault and version < first_good]
        reason = f"other releases {(nearest or list(filter(None, faults.values()))[:1])[-1]}"
        yield AddedRequirement(
            Requirement(f"{LIBRARY}{bounds}"),
            kinds.MODEL_CONFIG,
            reason,
            installs=False,
            evidence=(Evidence("measured", f"the source of each {LIBRARY} release"),),
        )
    yield from quantization_requirements(plan)


def quantization_requirements(plan: ModelPlan) -> Iterator[AddedRequirement]:
    for method in plan.running_methods[:1]:
        for text in method.requires:
            reason = f"it loads {method.name} checkpoints with it"
            yield AddedRequirement(
                Requirement(text), kinds.MODEL_PACKAGE, reason, True, evidence=(evidence(plan),)
            )


def library_faults(plan: ModelPlan) -> dict[Version, str | None]:
    """For each measured transformers, oldest first, what it does wrong with the model."""
    return {v: library_fault(plan, v) for v in measured_releases(plan.matrix, LIBRARY)}


def library_fault(plan: ModelPlan, version: Version) -> str | None:
    """A clause that follows a plural subject, such as "do not know the model type qwen3"."""
    model, release = plan.model, plan.release
    library = find_release(plan.matrix, LIBRARY, version)
    if library is None:
        return None
    reads_gguf = release.reads_gguf_with_library if release else plan.serving is None
    if model.gguf and reads_gguf and not plan.mentions("hf-config-path"):
        return None if library.knows_gguf(model.gguf) else f"read no GGUF file of {model.gguf}"
    listed = plan.listed
    own_code = listed is not None and LIBRARY not in listed.backends
    may_bundle = own_code or not model.architectures
    bundled = bool(may_bundle and release and release.knows_model_type(model.model_type or ""))
    remote = "AutoConfig" in model.remote_code
    unknown = model.model_type and not library.knows_model_type(model.model_type)
    if unknown:
        # A release that lists the model, and pins this library, has a config class of its own.
        pinned = plan.is_documented and plan.declared and plan.declared.exact(LIBRARY) == version
        if not (bundled or remote or pinned):
            return f"do not know the model type {model.model_type}"
    elif not bundled:
        for rope in model.rope_types:
            refused = any(library.refuses_rope(each, rope) for each in model.model_types)
            if refused or (not own_code and library.knows_rope(rope) is False):
                return f"refuse its rope type {rope}"
    key = "rope_parameters"
    if key in model.new_keys and not (library.knows_key(key) or bundled or (remote and unknown)):
        return f"ignore its {key}, and give wrong output"
    for lack in release.lacking_imports(listed.name, version)[:1] if release and listed else ():
        return f"lack {'.'.join(filter(None, lack[1:]))}, which {lack.importer} imports"
    return None


def evidence(plan: ModelPlan) -> Evidence:
    release = plan.release
    source = f"{release.package} {release.version}" if release else f"each {LIBRARY} release"
    return Evidence("measured", f"the source of {source}")
