"""Finding a model: a local folder, or a download from the Hugging Face Hub."""

import errno
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightgrad._extras import require
from lightgrad._files import PathLike
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models import _adapters, _weights, pretrained
from lightgrad.models._tokenizer import TOKENIZER_FILES

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_hub_id(source: PathLike) -> bool:
    """True for a string "owner/name" that names nothing on disk."""
    return isinstance(source, str) and bool(_HUB_ID.fullmatch(source)) and not os.path.lexists(source)


def locate(source: PathLike, revision: str | None) -> Path:
    if is_hub_id(source):
        return download(str(source), revision)
    if revision is not None:
        raise ArgumentError(f"from_pretrained: revision is for hub ids, and {source} is a folder")
    return Path(source)


def locate_base(path: Path, adapter: Mapping[str, Any], given: PathLike | None) -> tuple[PathLike, Path]:
    """The name and the folder of the model that an adapter is for. `path` is its adapter_config.json."""
    source = given or os.path.expanduser(adapter.get(_adapters.BASE) or "")
    if not source:
        raise ArgumentError(f"{path} names no base model: set {_adapters.BASE} there, or pass base=")
    try:
        folder = locate(source, adapter.get("revision") if not given and is_hub_id(source) else None)
        pretrained.read_config(folder)
    except FileNotFoundError as error:
        cause = f"{path} needs its base: set {_adapters.BASE} there, or pass base=; {error.strerror}"
        raise FileNotFoundError(errno.ENOENT, cause, str(source)) from error
    if (folder / pretrained.ADAPTER_FILE).exists() and not folder.samefile(path.parent):
        raise UnsupportedError(f"{path}: its base, {source}, has an adapter too: merge that first")
    return source, folder


@contextmanager
def _downloading(hub_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the classes depend on the HTTP library, which changes with the version
        cause = " ".join(f"{error} {error.__cause__ or ''}".split()) or type(error).__name__
        raise FileNotFoundError(
            errno.ENOENT, f"no such model folder, and the download failed: {cause}", hub_id
        ) from error


def download(hub_id: str, revision: str | None) -> Path:
    """The model's folder in the hub's cache, named after its commit. Only what is read is fetched."""
    client = require("huggingface_hub", "hub", f"{hub_id} is not a folder here, and downloading it")

    def fetch(names: Sequence[str], commit: str) -> Path:
        with _downloading(hub_id):
            patterns = [glob.escape(name) for name in names]
            return Path(client.snapshot_download(hub_id, revision=commit, allow_patterns=patterns))

    # The commit is that of a file, as in transformers: a mirror may describe a newer one than it holds.
    with _downloading(hub_id):
        try:
            first = client.hf_hub_download(hub_id, pretrained.CONFIG_FILE, revision=revision)
        except client.errors.EntryNotFoundError:
            first = client.hf_hub_download(hub_id, pretrained.ADAPTER_FILE, revision=revision)
    commit = Path(first).parent.name
    # huggingface_hub lists a commit once, keeps the list, and fetches those of the names that are in it.
    folder = fetch(pretrained.SETTINGS_FILES, commit)
    if (folder / pretrained.ADAPTER_FILE).exists():
        _adapters.read_settings(folder)
        fetch([*TOKENIZER_FILES, _weights.ADAPTER_WEIGHTS[0]], commit)
        if not (folder / _weights.ADAPTER_WEIGHTS[0]).exists():
            fetch(_weights.ADAPTER_WEIGHTS, commit)
        if not (folder / pretrained.CONFIG_FILE).exists():
            return folder
    pretrained.read_config(folder)  # an unsupported model is refused before its weights are fetched
    fetch([*TOKENIZER_FILES, *_weights.SAFETENSORS_FILES], commit)
    if not any((folder / name).exists() for name in _weights.SAFETENSORS_FILES):
        fetch(_weights.PYTORCH_FILES, commit)
    if shards := _weights.shard_names(_weights.main_file(folder)):
        fetch(shards, commit)
    return folder
