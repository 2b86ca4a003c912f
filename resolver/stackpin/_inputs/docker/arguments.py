"""Read a Dockerfile by itself. What it leaves open is taken from the files that build it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.text import listing, redact
from stackpin._inputs.docker.dockerfile import read_dockerfile
from stackpin._inputs.docker.options import BuildOptions
from stackpin._inputs.docker.recipe import Recipe
from stackpin._inputs.docker.repository import Repository, known_arguments, origin_of
from stackpin._inputs.docker.syntax import instructions
from stackpin._inputs.parsed import BuildFlags, ParsedInput, Presumption, ReadFile, unread_note
from stackpin._inputs.text import Source
from stackpin._matrix.store import Matrix

_ARGUMENT = re.compile(r"(\w++)(=?)(\S*+)")


def read_lone_dockerfile(
    source: Source, read_file: ReadFile, matrix: Matrix, flags: BuildFlags
) -> ParsedInput:
    declared, images = _declarations(source)
    values = {name: text.strip("\"'") for name, equals, text in declared if equals}
    values |= flags.arguments
    names = {name for name, _, _ in declared} - values.keys()
    repository = Repository(source, matrix, _compose_recipes)
    plain = BuildOptions(arguments=flags.arguments)
    recipe = repository.recipe_giving(names, () if flags.replaces_image else images)
    taken = known_arguments(recipe, names) if recipe else {}
    options = replace(plain, arguments=taken | dict(flags.arguments))
    options = options if flags.replaces_image else repository.options(recipe, options)
    read_plain = cache(lambda: read_dockerfile(source, read_file, matrix, plain))
    try:
        parsed = read_dockerfile(source, read_file, matrix, options)
    except InputError:  # raised again if the fault is not in what the other files gave
        return read_plain()
    if recipe is None or not (taken := taken | {n: "" for n in options.images if n in images}):
        return parsed
    is_service = recipe.asks_for_gpu is not None
    fix = "Check that file to judge each of its services." if is_service else None
    message = f"took {listing(map(redact, taken))} from {origin_of(recipe)}"
    note = unread_note(message, None, fix or "To judge other values, pass --build-arg.")
    parsed = replace(parsed, findings=(*parsed.findings, note))
    if any(values.get(name, text) != text for name, text in recipe.arguments.items()):
        # Nobody may build this mixture of its values and the Dockerfile's.
        condition = f"it is built with {listing(map(redact, taken))} as in {redact(recipe.file)}"
        return replace(parsed, presumes=Presumption(condition, read_plain))
    return parsed


def _declarations(source: Source) -> tuple[list[tuple[str, ...]], set[str]]:
    """Each ARG as name, "=" and default, and the images that have neither an owner nor a tag."""
    images: set[str] = set()
    declared, stages = [], {"scratch"}
    with suppress(InputError):  # the reader reports it
        for each in instructions(source):
            if each.keyword == "ARG" and (found := _ARGUMENT.match(each.joined)):
                declared.append(found.groups())
            elif each.keyword == "FROM":
                words = each.joined.split()
                images.update(word for word in words[:1] if re.fullmatch(r"[\w.-]+", word))
                stages.update(words[2:3])
    return declared, images - stages


def _compose_recipes(source: Source, matrix: Matrix) -> Iterator[Recipe]:
    from stackpin._inputs.docker.compose import compose_recipes

    return compose_recipes(source, matrix)
