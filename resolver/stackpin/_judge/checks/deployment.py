"""Does a container's command start its server, with a script and engines of its own release?"""

import posixpath
from collections.abc import Iterator, Sequence

from packaging.version import InvalidVersion, Version

from stackpin._core import kinds
from stackpin._core.deployment import WRITTEN_FOR
from stackpin._core.finding import Evidence, Finding, Severity
from stackpin._core.remedy import advice
from stackpin._core.stack import Stack
from stackpin._core.text import redact
from stackpin._judge.context import Context
from stackpin._matrix.engines import Builder, Engine, engines
from stackpin._matrix.images import describe_image, same_release
from stackpin._matrix.store import Matrix

_ONLY_ASKS = ("--help", "--version")
_RUN_ANOTHER = ("exec", "env", "mpirun", "tini", "nohup")
_SHORTEST_FLAG = 9  # getopt takes the start of a name


def check_deployment(context: Context) -> Iterator[Finding]:
    launch = context.stack.launch
    for engine in engines(context.matrix).values() if launch.args else ():
        if engine.repository_flags and _lacks_repository(launch.args, engine):
            yield _no_repository(engine)
    if written := launch.env.get(WRITTEN_FOR):
        yield from _other_release(context, written)
    for engine in engines(context.matrix).values():
        if engine.builder and context.stack.builders:
            built = (_other_builder(context, one, engine.builder) for one in context.stack.builders)
            yield from dict.fromkeys(filter(None, built))


def _lacks_repository(args: Sequence[str], engine: Engine) -> bool:
    names = [posixpath.basename(word) for word in args if word.startswith("-") or "=" not in word]
    runs = names and (names[0] in (engine.serve[0], *_RUN_ANOTHER) or names[0].endswith(".sh"))
    if not runs or engine.serve[0] not in names or any("$" in w or w in _ONLY_ASKS for w in args):
        return False
    given = [name for word in args if len(name := word.partition("=")[0]) >= _SHORTEST_FLAG]
    return not any(flag.startswith(name) for flag in engine.repository_flags for name in given)


def _no_repository(engine: Engine) -> Finding:
    flag = engine.repository_flags[0]
    return Finding(
        kinds.MODEL_REPOSITORY,
        "warning",
        (),
        f"{engine.serve[0]} is started without {flag}, and exits unless its caller adds one.",
        advice(
            f"Add {flag}=FOLDER, or have the repository written: "
            f"stackpin image --engine {engine.name} --model MODEL --format compose"
        ),
        (Evidence("vendor", "triton-inference-server/server docs/user_guide/model_repository.md"),),
    )


def _other_release(context: Context, written: str) -> Iterator[Finding]:
    package, _, text = written.partition("==")
    try:
        wanted = Version(text)
    except InvalidVersion:
        message = f"{WRITTEN_FOR} is `{redact(written)}`, not NAME==VERSION, so it is not judged."
        yield Finding(kinds.UNREAD_INPUT, "unknown", (), message)
        return
    pin, image = context.stack.pins.get(package), context.image
    version = _version_in(context.stack, package, context.matrix)
    severity: Severity = "error"
    if version and not same_release(context.matrix, package, version, wanted):
        held = f"{package} {version.public}"
    elif pin and pin.upgrades:
        held, severity = f"whichever {package} is newest when it is built", "warning"
    elif not (version or pin) and image and image.listed and image.contents:
        held = f"no {redact(package)}"
    else:
        return
    message = (
        f"The container holds {held}, and its script is written for {redact(written)}. "
        "Commands, converters and templates differ between releases."
    )
    fix = advice("Write the file again for the release that you want.")
    yield Finding(
        kinds.IMAGE_MISMATCH, severity, (), message, fix, (), pin.location if pin else None
    )


def _other_builder(context: Context, built_in: Stack, builder: Builder) -> Finding | None:
    """The first package whose release differs. Only the engine's own must be known."""
    matrix, main = context.matrix, builder.packages[0]
    for package in builder.packages:
        built, held = (_version_in(one, package, matrix) for one in (built_in, context.stack))
        pin = built_in.pins.get(package)
        place = (pin.location if pin else None) or built_in.image_location
        if built and held and not same_release(matrix, package, held, built):
            message = (
                f"The engine is built with {package} {built}, and loaded by {package} {held} in "
                f"{context.stack.image}. An engine loads only in the release that built it."
            )
            fix = advice("Build it in the image that serves it.")
            return Finding(kinds.IMAGE_MISMATCH, "error", (package,), message, fix, (), place)
        if package == main and not (held or main in context.stack.pins):
            return None  # it only passes the files on
        if package == main and not (built and held):
            message = f"The {main} that builds the engine may not be the one that loads it."
            fix = advice(f"Build it in the image that serves it, or pin {main} in both.")
            return Finding(kinds.IMAGE_CONTENTS, "unknown", (main,), message, fix, (), place)
    return None


def _version_in(stack: Stack, package: str, matrix: Matrix) -> Version | None:
    """An installer leaves the image's release alone if that meets a range."""
    pin, image = stack.pins.get(package), stack.image and describe_image(matrix, stack.image)
    held = image.version_of(package) if image else None
    if pin is None:
        return held
    stays = held and pin.specifier.contains(held, True) and not pin.upgrades
    return pin.version or (held if stays else None)
