"""Find the model that a reference names, and read it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from stackpin._core.errors import InputError, OperationalError
from stackpin._core.model import GGUF, Model, Quantization
from stackpin._core.text import printable, redact
from stackpin._matrix.store import Matrix
from stackpin._model import hub_cache
from stackpin._model.checkpoint import measure_weights
from stackpin._model.config import MAX_CONFIG_BYTES, Config
from stackpin._model.describe import describe, language_model, with_tokenizer
from stackpin._model.files import Folder, ModelFiles, UnreadableWeights, read_file
from stackpin._model.gguf import gguf_architecture

_CONFIG = "config.json"
_SIDECAR = "hf_quant_config.json"
_TOKENIZER = ("tokenizer_config.json", "sentence_bert_config.json")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth")
_HUB_ID = re.compile(
    r"(?:https://huggingface\.co/)?(?P<name>(?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95})/?"
    r"(?:@(?P<revision>\w[\w.+-]{0,100}(?:/\w[\w.+-]{0,100}){0,4}))?",
    re.ASCII,
)


class ModelNotOnDisk(OperationalError):
    """The reference is a hub id that is not cached, and the hub may not be asked."""


def read_model(
    reference: str, matrix: Matrix, *, offline: bool = False, folder: Path | None = Path()
) -> Model:
    """Read a folder, a config file under any name, or `OWNER/NAME[@REV]`; a path comes first.

    The hub is asked only for what its cache on this machine lacks, and never if `offline`.
    A path starts at `folder`, also in the model's name. Without a folder it must be a hub id.
    """
    if not reference.strip() or not reference.isprintable():
        raise InputError(f"{redact(reference)!r} is not a model's id or path")
    path = os.path.expanduser(reference)
    if folder and os.path.exists(folder / path):
        return _local(Path(path), folder, matrix)
    found = _HUB_ID.fullmatch(reference)
    if not found or found["name"].endswith((".json", ".gguf")):
        raise InputError(
            f"the model {redact(reference)} is neither a path that exists nor a hub id "
            "(OWNER/NAME or OWNER/NAME@REVISION)"
        )
    return _from_hub(Model(found["name"], "hub", found["revision"]), matrix, offline)


def _local(path: Path, folder: Path, matrix: Matrix) -> Model:
    if path.name == _CONFIG and (folder / path).is_file():
        path = path.parent
    # Without a leading dot, a command could take it for an option or a hub id.
    name = printable(
        str(path) if path.is_absolute() or path.parts[:1] in ((), ("..",)) else f"./{path}"
    )
    path = folder / path
    if path.is_dir():
        return _read(Model(name, "folder"), Folder(path), matrix)
    if path.suffix == ".gguf":
        return Model(name, "folder", quantization=Quantization(GGUF), gguf=gguf_architecture(path))
    if path.suffix in _WEIGHTS:
        raise InputError(f"{name} holds weights; give the model's folder or its {_CONFIG}")
    config = Config.parse(read_file(path, MAX_CONFIG_BYTES) or b"", name)
    # A folder of many models' configs keeps each one's sidecar under the same name.
    sidecar = _config(Folder(path.parent / Path(_SIDECAR).stem), path.name)
    return describe(Model(name, "config"), config, sidecar, matrix)


def _from_hub(named: Model, matrix: Matrix, offline: bool) -> Model:
    revision, variable = named.revision or "main", hub_cache.offline_variable()
    cached = None
    if folder := hub_cache.snapshot(named.name, revision):
        files = Folder(folder)
        if any(name == _CONFIG or name.endswith(".gguf") for name in files.names()):
            cached = _read(replace(named, commit=folder.name), files, matrix)
    if cached and (offline or variable or (cached.weights and cached.weights.basis == "exact")):
        return cached
    if offline or variable:
        raise ModelNotOnDisk(
            f"the model {named.reference} is not a path, and is not in {hub_cache.cache_folder()}; "
            + (f"{variable} is set" if variable else "the hub is not asked offline")
        )
    from stackpin._model.hub import Repository

    try:
        with closing(Repository(named.name, revision)) as repository:
            return replace(_read(named, repository, matrix, online=True), commit=repository.commit)
    except (InputError, OperationalError) as error:
        if not cached:
            raise
        return _noted(cached, f"the cached config was used: {error}")


def _read(named: Model, files: ModelFiles, matrix: Matrix, online: bool = False) -> Model:
    config = _config(files, _CONFIG)
    if config is None:
        return _without_config(named, files, matrix)
    model = describe(named, config, _config(files, _SIDECAR), matrix)
    tokenizer = Config({}, _TOKENIZER[0])
    try:
        tokenizer, sentence = (_config(files, name) or Config({}, name) for name in _TOKENIZER)
        model = with_tokenizer(model, config, tokenizer, sentence)
    except (InputError, OperationalError) as error:
        model = _noted(model, f"its tokenizer's settings were not read: {error}")
    if model.remote_code or model.tokenizer_code or model.multimodal:
        from stackpin._model.code import read_code

        with _other_repositories(online) as opener:
            model = replace(model, code=read_code(files, config, tokenizer, opener, matrix))
    try:
        if weights := measure_weights(files, model, language_model(config, matrix)[0]):
            return replace(model, weights=weights)
        if _only_gguf(files):
            return replace(model, quantization=Quantization(GGUF), weights=None)
    except (UnreadableWeights, InputError, OperationalError) as error:
        return _noted(model, f"its weights were not measured: {error}")
    return model


@contextmanager
def _other_repositories(online: bool) -> Iterator[Callable[[str], ModelFiles]]:
    """`auto_map` may name the code of one. A model on this machine never leads to the network."""

    def open_one(name: str) -> ModelFiles:
        if online:
            from stackpin._model.hub import Repository

            return opened.enter_context(closing(Repository(name, "main")))
        if folder := hub_cache.snapshot(name, "main"):
            return Folder(folder)
        raise InputError(f"it is in {name}, which is not in the hub's cache")

    with ExitStack() as opened:
        yield cache(open_one)


def _without_config(named: Model, files: ModelFiles, matrix: Matrix) -> Model:
    if _only_gguf(files):
        return replace(named, quantization=Quantization(GGUF))
    for other in ("adapter_config.json", "model_index.json"):
        if config := _config(files, other):
            return describe(named, config, None, matrix)  # which says what the file is instead
    hint = "; Mistral's params.json is not read" if "params.json" in files.names() else ""
    raise InputError(f"the model {named.reference} has no {_CONFIG}{hint}")


def _only_gguf(files: ModelFiles) -> bool:
    names = files.names()
    return any(n.endswith(".gguf") for n in names) and not any(n.endswith(_WEIGHTS) for n in names)


def _config(files: ModelFiles, name: str) -> Config | None:
    data = files.read(name, MAX_CONFIG_BYTES)
    return None if data is None else Config.parse(data, files.label(name))


def _noted(model: Model, note: str) -> Model:
    return replace(model, notes=(*model.notes, printable(note)[:300]))
