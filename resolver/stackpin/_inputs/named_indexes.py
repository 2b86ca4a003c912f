"""A last net: say where an input names an index, and a GPU package is judged without it."""

from collections.abc import Iterator, Sequence

from stackpin._core.finding import Finding
from stackpin._core.stack import Pin, Stack
from stackpin._core.text import redact
from stackpin._inputs.parsed import unread_note
from stackpin._inputs.pins import from_index, is_pytorch_build
from stackpin._matrix.installers import has_every_build
from stackpin._matrix.store import Matrix


def passed_indexes(
    defaults: Sequence[tuple[Pin, str | None]],
    stack: Stack,
    said: Sequence[Finding],
    matrix: Matrix,
) -> Iterator[Finding]:
    """`defaults` are the packages that are judged as their default build, each with its CUDA."""
    seen = " ".join(each.message for each in said)
    for pin, cuda in sorted(defaults, key=lambda each: each[0].name != "torch"):
        root = stack.pins.get(pin.implied_by or pin.name, pin)
        urls = [url for url in _indexes(root) if _may_serve(url, pin, matrix)]
        labels = {from_index(Pin("torch", None), url, matrix).variant for url in urls}
        if urls and f"cu{cuda}".replace(".", "") not in labels and redact(urls[0]) not in seen:
            named = f"--torch-backend {urls[0][5:]}" if urls[0].startswith("/whl/") else urls[0]
            message = (
                f"{pin.name} {pin.version} is judged as the default index's build"
                f"{f', for CUDA {cuda}' if cuda else ''}, though the input names `{redact(named)}`"
            )
            yield unread_note(message, root.location, "To have another build, pin it exactly.")
            return


def _indexes(pin: Pin) -> list[str]:
    lists = ((o.index_url, *o.extra_index_urls, *o.find_links) for o in pin.origins[:50])
    return [url for urls in lists for url in urls[:50] if url]


def _may_serve(url: str, pin: Pin, matrix: Matrix) -> bool:
    """It is for one CUDA, a folder, named after the package, or the only one and no mirror."""
    if url.startswith("/whl/") or is_pytorch_build(pin.name, matrix):
        if from_index(Pin("torch", None), url, matrix).variant or url.startswith("/whl/"):
            return pin.name == "torch" and url != "/whl/auto"
    elif not pin.implied_by and pin.name.partition("-")[0] in url.lower():
        return not pin.name.startswith("nvidia-")
    if pin.name == "torch" and ("$" in url or has_every_build(matrix, url)):
        return True
    is_only = _indexes(pin) == [url] and any(each.index_url for each in pin.origins)
    is_mirror = any(word in url for word in ("simple", "pypi", "mirror", "/whl/"))
    return not pin.implied_by and not is_mirror and (is_only or "://" not in url)
