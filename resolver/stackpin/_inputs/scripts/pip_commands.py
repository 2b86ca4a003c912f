"""What `pip install` and its like ask for: requirements, lists, folders and checkouts."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stackpin._core.finding import Location
from stackpin._core.requirements import name_of
from stackpin._core.stack import OWN_BUILD, Origin, Pin
from stackpin._core.text import listing, redact
from stackpin._inputs.checkouts import checkout_at, in_repository
from stackpin._inputs.dependents import newest_needs
from stackpin._inputs.parsed import (
    InstallContext,
    ParsedInput,
    fixed_pins,
    unread_finding,
    unread_note,
)
from stackpin._inputs.pins import (
    NIGHTLY,
    UNSTATED,
    at_tag,
    build_label,
    from_first_index,
    is_pytorch_build,
    pin_of,
)
from stackpin._inputs.pip import (
    InstallStep,
    requested_pins,
    unnamed_findings,
    with_options,
)
from stackpin._inputs.requirements import (
    RequirementsFile,
    RequirementsReader,
    TreeLine,
)
from stackpin._inputs.scripts.compilations import compilation_of
from stackpin._inputs.scripts.image_files import PROJECT_FILES
from stackpin._inputs.scripts.install_calls import Call
from stackpin._inputs.scripts.installs import (
    MAX_PROJECTS,
    WHEEL_FILES,
    Installs,
    pins_torch,
    usual_context,
)
from stackpin._inputs.scripts.isolation import torch_builds
from stackpin._inputs.scripts.local_projects import (
    chosen_extras,
    read_project,
    split_extras,
)
from stackpin._inputs.scripts.settings import (
    report_options,
    with_settings,
)
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.shell import is_known
from stackpin._matrix.builds import CPUS, find_build
from stackpin._matrix.dependents import dependents, is_kernel_library
from stackpin._matrix.installers import (
    has_every_build,
    is_package_list,
    listed_in_clone,
    option_patterns,
)
from stackpin._matrix.packages import is_tracked


def pip_command(installs: Installs, verb: str, call: Call, variables: Mapping[str, str]) -> None:
    call = with_settings(call, variables, installs)
    flags = call.flags
    if flags & {"--dry-run", "--help", "-h"}:
        return
    if verb in ("sync", "compile"):
        files = [("-r", word, at) for word, at in call.names]
        call = replace(call, options=[*call.options, *files], names=[])
    before = installs.progress
    found = requirements_of(installs, call, variables).found
    if verb != "uninstall":
        _report_pip_options(installs, call, found)
        read = (installs.files.opened.get(name, "") for name in found.includes)
        installs.doubt_changes(filter(None, read), call.location)
        _trees(installs, found, call)
        _drop_checked_out(installs, found, before[0])
        installs.findings += unnamed_findings(found)
        installs.torch_in_doubt |= bool(found.unnamed or found.invalid) and "--no-deps" not in flags
    elif any(not is_known(word) for word, _ in call.names) or not (call.names or found.includes):
        message = "it is not known what this command uninstalls, so that is judged as present"
        installs.findings.append(unread_finding(message, call.location))
    if not found.requirements:
        unexplained = before == installs.progress
        if unexplained and verb != "uninstall" and not (found.trees or found.includes):
            installs.not_followed(call.action, call.location)  # as after xargs
        return
    installs.has_hashes |= any(each.hashes for each in found.requirements)
    names = {name_of(each.requirement) for each in found.requirements}
    if verb == "uninstall":
        installs.uninstall(names, call.location)
    else:
        if verb != "compile":
            installs.will_build(torch_builds(found, call, variables, installs.matrix))
        installs.ask_for(names)
        if call.action == "uv pip install" and not call.has("--system"):
            installs.past_lock |= {name for name in names if is_gpu_package(name, installs.matrix)}
        _settle_torch(installs, found, call)
        doubt_ranges(
            installs, [pin_of(line.requirement, None) for line in found.requirements], call
        )
    upgrades = any(
        re.fullmatch(r"-[a-z]*[UI]\w*|--(upgrade|.*reinstall|ignore-installed)", f) for f in flags
    )
    is_eager = "eager" in call.values("--upgrade-strategy") or call.is_uv
    renews_all = upgrades and (
        is_eager or not flags & {"-U", "--upgrade"} or "--force-reinstall" in flags
    )
    strategy = call.last("--index-strategy")

    def select(context: InstallContext) -> list[Pin]:
        pins = requested_pins(found, context)
        if _for_older(call, installs):
            pins = [
                replace(p, origins=tuple(replace(o, limits=None) for o in p.origins)) for p in pins
            ]
        return (
            [from_first_index(pin, strategy, installs.matrix) for pin in pins]
            if call.is_uv
            else pins
        )

    installs.add_step(
        InstallStep(
            select,
            removes=verb == "uninstall",
            replaces_all=verb == "sync" and before[0] == len(installs.steps),
            upgrades=upgrades,
            renews_all=renews_all,
            reinstalls=bool(flags & {"--reinstall", "--force-reinstall"}),
            is_uv=call.is_uv,
            with_dependencies=verb != "sync" and verb != "uninstall" and "--no-deps" not in flags,
            ignores_bounds="--no-deps" in flags,
            is_held=any(re.match("-c |--constraint", each.text) for each in found.unnamed),
        )
    )


def _drop_checked_out(installs: Installs, found: RequirementsFile, first_step: int) -> None:
    """A checkout meets the same command's requirement of its name."""
    steps = installs.steps[first_step:] if found.requirements else ()
    pins = (pin for step in steps for pin in step.select(usual_context(installs.matrix)))
    names = {pin.name for pin in pins if pin.variant == UNSTATED}
    found.requirements[:] = (
        each
        for each in found.requirements
        if each.requirement.url or name_of(each.requirement) not in names
    )


def _settle_torch(installs: Installs, found: RequirementsFile, call: Call) -> None:
    """An exact pin ends any doubt of torch, unless its build comes from an unknown place."""
    wanted = (line.requirement for line in found.requirements)
    builds = [
        pin_of(each, None) for each in wanted if is_pytorch_build(name_of(each), installs.matrix)
    ]
    installs.torch_in_doubt &= not pins_torch(builds)
    unlabelled = not all(build_label(pin) or _has_one_build(pin, installs) for pin in builds)
    for url in filter(None, (found.index_url, *found.extra_index_urls, *found.find_links)):
        is_only_source = call.has("--no-index") and installs.files.path(url) not in installs.wheels
        is_mixed = unlabelled and (is_only_source or has_every_build(installs.matrix, url))
        if builds and (is_mixed or re.search(r"^\$|/whl/.*\$", url)):
            message = f"the index `{redact(url)}` is not known, so torch's build may be another"
            installs.doubt(message, call.location)
        # uv takes a pre-release where its first index has no other.
        elif (found.pre or call.is_uv) and url != found.index_url and NIGHTLY in url:
            message = f"`{redact(url)}` may supply nightly builds; only releases are judged"
            installs.findings.append(unread_finding(message, call.location))


def _report_pip_options(installs: Installs, call: Call, found: RequirementsFile) -> None:
    """A command that only resolves may be for another machine. A project has its own reader."""
    if re.search("compile|download", call.action):
        return
    has_project = found.trees or any(name.endswith(".toml") for name in found.includes)
    own = [each for each in call.options if not (has_project and each[0].endswith("-dependencies"))]
    report_options(replace(call, options=own), installs)
    if "pip" in call.action and call.has("--group") and not has_project:
        installs.not_followed(f"--group {call.last('--group')}", call.location)


def doubt_ranges(installs: Installs, pins: Sequence[Pin], call: Call) -> None:
    """Report the settings under which an installer picks otherwise than the judge does."""
    known = dependents(installs.matrix)
    pins = [pin for pin in pins if is_tracked(pin.name, installs.matrix) or pin.name in known]
    if pins and "pip" in call.action and call.last("--torch-backend") == "auto":
        message = (
            "`--torch-backend auto` picks torch's build by the driver that it finds, and the CPU's "
            "where it finds none, as in most image builds; the default build is judged"
        )
        fix = "Name the CUDA, as in `--torch-backend cu128`."
        installs.findings.append(unread_finding(message, call.location, fix))
    if pins_torch(pins) or all(pin.version and pin.name not in known for pin in pins):
        return
    for flag in _for_older(call, installs):
        shown = f"{flag} {redact(call.last(flag))}"
        installs.doubt(f"`{shown}` picks older releases than those that are judged", call.location)


def _for_older(call: Call, installs: Installs) -> list[str]:
    older = option_patterns(installs.matrix).older
    flags = (flag for flag in sorted(call.flags) if re.fullmatch(older, flag[2:100]))
    return [flag for flag in flags if call.last(flag) != "highest"]


def _has_one_build(pin: Pin, installs: Installs) -> bool:
    """An old torchaudio holds no GPU code, and so has no CUDA variants."""
    build = pin.version and find_build(installs.matrix, pin.name, pin.version, CPUS[0])
    return bool(build and build.measured and not build.cuda)


def requirements_of(
    installs: Installs, call: Call, variables: Mapping[str, str]
) -> RequirementsReader:
    reader = RequirementsReader(variables, installs.files.open)
    for name, value, location in call.options:
        is_list = name in ("-r", "--requirement", "--requirements")
        if name == "--torch-backend":
            reader.option("--extra-index-url", f"/whl/{call.last(name)}", location)
        elif is_list and (exported := installs.exports.get(installs.files.path(value))):
            installs.include(exported)
            reader.found.includes.append(value)
        elif is_list and (listed := _listed_in_clone(installs, value, location)):
            for text in listed:
                reader.requirement(text, location)
        elif is_list and (address := _clone_requiring(installs, value)):
            add_checkout(installs, address, location, call)
            reader.found.includes.append(value)
        elif is_list and value.endswith(".toml"):
            if parsed := read_named(installs, value, location):
                extras = chosen_extras(call, parsed, installs.files.content(value), True)
                add_parsed(installs, parsed, extras, reader.found)
                reader.found.includes.append(value)
        elif name in ("-f", "--find-links") and installs.files.path(value) in installs.wheels:
            _include_built(installs, installs.wheels[installs.files.path(value)])
        else:
            reader.option(name, value, location)
    for word, location in call.names:
        address = installs.files.fetched.get(installs.files.path(word), "")
        text = address if address.endswith(".whl") else installs.files.as_own_clone(word)
        reader.requirement(text, location)
    return reader


def _listed_in_clone(installs: Installs, name: str, location: Location) -> tuple[str, ...]:
    if installs.files.exists(name):
        return ()
    clone = installs.files.address(name) if "://" not in name else (name, "")
    clone = clone and (in_repository(clone[0]) or clone)
    listed = listed_in_clone(installs.matrix, *clone) if clone else ()
    if clone and listed:
        message = (
            f"{clone[1]} of `{redact(clone[0], 200)}` is taken to list {listing(listed)}; "
            "the rest of it is not judged"
        )
        installs.findings.append(unread_note(message, location))
    return listed


def _clone_requiring(installs: Installs, name: str) -> str | None:
    """The clone whose own package takes its requirements from that file."""
    address, file = (not installs.files.exists(name) and installs.files.address(name)) or ("", "")
    return address if is_package_list(installs.matrix, address, file) else None


def _trees(installs: Installs, found: RequirementsFile, call: Call) -> None:
    """Follow the folders, repositories and built wheels among a command's requirements."""
    for tree in found.trees[:MAX_PROJECTS]:
        if _tree(installs, tree, found, call):
            found.unnamed.remove(tree.shown)


def _tree(installs: Installs, tree: TreeLine, found: RequirementsFile, call: Call) -> bool:
    path, extras = split_extras(tree.text)
    location = tree.shown.location
    if built := installs.wheels.get(installs.files.path(WHEEL_FILES.sub("", path)) * ("*" in path)):
        _include_built(installs, built)
        return not extras
    with_uv = call.is_uv
    parsed = read_project(path, installs.files, installs.read_file, installs.matrix, with_uv)
    if parsed and extras - parsed.extras:  # then the context is that of another project
        others = (replace(installs.files, contexts=(each,)) for each in installs.files.contexts)
        read = (read_project(path, f, installs.read_file, installs.matrix, with_uv) for f in others)
        parsed = next((each for each in read if each and extras <= each.extras), parsed)
    if parsed is None:
        if checkout := checkout_address(installs, path):
            add_checkout(installs, checkout, location, call, extras)
        return bool(checkout)
    if not call.has("--no-deps"):
        installs.doubt_changes((f"{path}/{name}" for name in PROJECT_FILES), location)
        installs.needs_python(parsed.requires_python, "the project", location)
        add_parsed(installs, parsed, extras | chosen_extras(call, parsed, None, True), found)
    if is_tracked(parsed.name, installs.matrix):
        own = Pin(parsed.name, None, variant=UNSTATED, location=location)
        installs.steps.append(InstallStep(fixed_pins([own])))
    return extras <= parsed.extras or call.has("--no-deps")


def _include_built(installs: Installs, built: Sequence[Installs]) -> None:
    for each in built:  # as new steps, since another environment may have them already
        installs.include(replace(each, steps=list(map(replace, each.steps))))


def checkout_address(installs: Installs, path: str) -> str | None:
    if re.match(r"git\+|[\w.-]+ ?@ ?git\+", path):
        return path
    address, inside = installs.files.address(path) or ("", "")
    if not address.startswith("git+") or "*" in inside or inside.endswith(".whl"):
        return None
    return address + f"#subdirectory={inside}" * bool(inside)


def add_checkout(
    installs: Installs,
    address: str,
    location: Location,
    call: Call,
    extras: frozenset[str] = frozenset(),
) -> None:
    checkout = checkout_at(address, location, installs.matrix, call.flags, extras)
    pin = Pin(checkout.name, None, extras=extras, variant=UNSTATED, location=location)
    pin = at_tag(pin, address, installs.matrix)
    is_package = is_tracked(pin.name, installs.matrix)
    is_known = is_package or pin.name in dependents(installs.matrix)
    if installs.building and (checkout.may_have_gpu_code or is_package):
        source = replace(pin, origins=(Origin(address),))
        built = compilation_of(source, installs.building, installs.matrix)
        if built and built.is_listed and is_package:
            pin = replace(pin, compiled=built)
        elif built and not is_package:
            installs.compiles(built)
            checkout = checkout._replace(is_judged=built.is_listed)
    # A build against what is installed has often had its pins taken out.
    alone = call.has("--no-deps") or (pin.variant == OWN_BUILD and "torch" in installs.named)
    if alone and not call.has("--no-deps"):
        message = (
            f"`{checkout.shown}` is taken to keep the installed torch; its pins are not judged"
        )
        installs.findings.append(unread_note(message, location))
    # The name is only a guess, but what was installed under it before is now replaced.
    if is_known or installs.steps:
        step = InstallStep(fixed_pins([pin]), removes=not is_known)
        installs.steps.append(replace(step, with_dependencies=not alone, ignores_bounds=alone))
    installs.named |= {pin.name} if is_known else set()
    if is_known:
        release = f"{pin.name} {pin.version}" if pin.version else f"the newest {pin.name}"
        checkout = checkout._replace(taken_for=release, left_out=_kernels(pin, installs))
    installs.checkouts += () if is_package else (checkout,)


def read_named(installs: Installs, name: str, location: Location) -> ParsedInput | None:
    if opened := installs.files.open(name):
        installs.doubt_changes([name], location)
        return installs.read_file(*opened, installs.matrix)
    is_changed = installs.files.path(name) in installs.files.written
    why = (
        "is changed in a way that is not followed" if is_changed else "is not in the build context"
    )
    message = f"{redact(posixpath.basename(name))} {why}, so it is not judged"
    installs.doubt(message, location)
    return None


def add_parsed(
    installs: Installs,
    parsed: ParsedInput,
    extras: frozenset[str],
    command: RequirementsFile | None = None,
    left_out: Sequence[str] = (),
) -> list[Pin]:
    """Install a lock or a project, with a command's indexes and constraints; return its pins."""
    installs.python = installs.python or parsed.target.python
    installs.findings += parsed.findings
    installs.overrides += parsed.overrides
    if not (select := parsed.select):
        return []
    skipped = set(map(canonicalize_name, left_out))

    def selected(context: InstallContext) -> list[Pin]:
        pins = [p for p in select(replace(context, extras=extras)) if p.name not in skipped]
        if parsed.complete:  # a lock lists what each extra brings
            pins = [
                p if is_tracked(p.name, installs.matrix) else replace(p, extras=frozenset())
                for p in pins
            ]
        return with_options(pins, command, context) if command else pins

    usual = selected(usual_context(installs.matrix))
    installs.ask_for({pin.name for pin in usual})
    installs.torch_in_doubt &= not pins_torch(usual)
    installs.add_step(InstallStep(selected))
    return usual


def _kernels(checkout: Pin, installs: Installs) -> tuple[str, ...]:
    """Those that are not assumed for a checkout, since they must suit a torch of its age."""
    needs = () if checkout.version else newest_needs(checkout, usual_context(installs.matrix))
    return tuple(each.name for each in needs if is_kernel_library(installs.matrix, each.name))
