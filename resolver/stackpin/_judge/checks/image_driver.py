"""Does the driver start a CUDA image? It needs the image's CUDA minor, or an exempt branch."""

from stackpin._core import kinds
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import (
    Advice,
    ChangeDriver,
)
from stackpin._core.target import Driver, Gpu, Target
from stackpin._matrix.cuda import (
    find_toolkit,
    paired_driver,
    sass_driver,
    toolkit_or_oldest,
)
from stackpin._matrix.gpus import gpu_table, is_tegra
from stackpin._matrix.image_families import Exemption, image_families
from stackpin._matrix.images import Image, exemption_of, own_driver
from stackpin._matrix.store import Matrix


def unsupported_driver_findings(
    target: Target, packages: tuple[str, ...], matrix: Matrix
) -> list[Finding]:
    """Report a driver that does not run the GPU at all, whatever the image."""
    found = []
    for gpu in target.gpus:
        if nearest := gpu.nearest_driver(target.driver):
            end = "first" if nearest is gpu.first_driver else "last"
            source = gpu_table(matrix).sources.get(f"{end}_driver", "the table of GPUs")
            message = (
                f"Driver {target.driver} does not run {gpu.name}; its {end} branch is {nearest}."
            )
            remedy = ChangeDriver(str(nearest), or_newer=end == "first")
            evidence = (Evidence("vendor", source),)
            found.append(
                Finding(kinds.IMAGE_DRIVER, "error", packages, message, (remedy,), evidence)
            )
    return found


def driver_findings(
    target: Target, image: Image, packages: tuple[str, ...], matrix: Matrix
) -> list[Finding]:
    own = own_driver(matrix, image)
    # JetPack's drivers have their own numbers, and a tag may give a Jetson another base.
    is_jetson = target.gpus and all(is_tegra(matrix, gpu) for gpu in target.gpus)
    if image.gpu_kind or (image.presumed and is_jetson):
        return []
    if image.cuda is None and own:
        return _stated_floor_findings(target, image, own, packages)
    if image.cuda is None:
        message = f"No source gives the CUDA of {image.reference}, or the driver that it needs."
        on_cuda = image.listed and image.contents and not image.states_its_cuda
        return [Finding(kinds.IMAGE_DRIVER, "unknown", packages, message)] if on_cuda else []
    if own is None:
        message = f"No source gives the driver that CUDA {image.cuda} in {image.reference} needs."
        later = toolkit_or_oldest(matrix, image.cuda)
        enough = paired_driver(matrix, later.cuda) if later else None
        sure = target.driver is None or (enough and target.driver.at_least(enough))
        return [] if sure else [Finding(kinds.IMAGE_DRIVER, "unknown", packages, message)]
    pairs: list[tuple[Gpu | None, Driver | None]] = [
        (gpu, target.driver_for(gpu)) for gpu in target.gpus
    ]
    found = [
        _old_driver_finding(image, image.cuda, own, gpu, driver, packages, matrix)
        for gpu, driver in pairs or [(None, target.driver)]
        if driver and driver.branch < own.branch
    ]
    return list(dict.fromkeys(found))


def _stated_floor_findings(
    target: Target, image: Image, floor: Driver, packages: tuple[str, ...]
) -> list[Finding]:
    """An image with no CUDA base has no gate, only the driver that its maker asks for."""
    if target.driver is None or target.driver.at_least(floor):
        return []
    message = f"{image.reference} needs driver {floor} or newer; the target has {target.driver}."
    remedies = (ChangeDriver(str(floor)),)
    return [Finding(kinds.IMAGE_DRIVER, "error", packages, message, remedies, image.evidence)]


def _old_driver_finding(
    image: Image,
    cuda: str,
    own: Driver,
    gpu: Gpu | None,
    driver: Driver,
    packages: tuple[str, ...],
    matrix: Matrix,
) -> Finding:
    exemption = exemption_of(matrix, image)
    floor = sass_driver(matrix, cuda)
    same_major = floor is not None and driver.branch >= floor.branch
    severity, detail = _older_branch_verdict(image, gpu, driver, exemption, same_major)
    message = (
        f"{image.reference} is built on CUDA {image.cuda_minor}, which needs driver {own.branch} "
        f"or newer; the target has {driver}. {detail}"
    )
    upgradable = gpu is None or gpu.last_driver is None or gpu.last_driver.branch >= own.branch
    upgrade = [ChangeDriver(str(own.branch))] if upgradable else []
    toolkit = find_toolkit(matrix, cuda)
    evidence = [*image.evidence[:1]]
    if image.family.ungated:
        evidence += [Evidence("copied", image_families(matrix).ungated_source)]
    evidence += [exemption.evidence] if exemption and exemption.evidence else []
    evidence += [Evidence("vendor", toolkit.drivers_source)] if toolkit else []
    finding = Finding(
        kinds.IMAGE_FORWARD_COMPATIBILITY
        if severity in ("note", "warning")
        else kinds.IMAGE_DRIVER,
        severity,
        packages,
        message,
        () if severity == "note" else (*upgrade, Advice("Use an image with an older CUDA.")),
        tuple(dict.fromkeys(evidence)),
    )
    is_open = severity == "error" and image.is_cuda_doubted and not image.presumed
    return finding.only_if("the image has that CUDA") if is_open else finding


def _older_branch_verdict(
    image: Image, gpu: Gpu | None, driver: Driver, exemption: Exemption | None, same_major: bool
) -> tuple[Severity, str]:
    kind = gpu.kind if gpu else "unknown"
    forward = kind == "datacenter" and exemption and driver.branch in exemption.branches
    if image.family.ungated and same_major and not forward:
        return "warning", (
            "It starts all the same, by minor version compatibility, but kernels that the driver "
            "must compile from PTX fail."
        )
    if exemption is None:
        if kind != "geforce":
            return "unknown", "No source lists the older branches that data-centre cards may use."
        return "error", "Only data-centre cards may run it on an older driver."
    if driver.branch not in exemption.branches:
        branches = ", ".join(map(str, exemption.branches))
        exempt = f"Of the older branches only {branches} are exempt, on data-centre cards."
        return "error", exempt if branches else "No older branch is exempt."
    if kind == "datacenter" and same_major:
        return "note", "A data-centre card may run it on that branch, by forward compatibility."
    if kind == "datacenter":
        return "warning", (
            "It runs only if the container loads the image's own driver libraries "
            "(/usr/local/cuda/compat), since that driver is of an older CUDA major."
        )
    if kind == "unknown":
        return "warning", "On that branch it runs on data-centre cards only; name the GPU's model."
    let_in = kind == "workstation" or exemption.geforce
    if let_in and same_major:
        return "warning", (
            "The container starts, but CUDA may fail with error 804 if it loads the image's own "
            "driver libraries (/usr/local/cuda/compat), which are meant for data-centre cards."
        )
    return "error", "That branch is exempt on data-centre cards only."
