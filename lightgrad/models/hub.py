"""Finding a model: a local folder, or a download from the Hugging Face Hub."""

import errno
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from lightgrad._extras import require
from lightgrad._files import PathLike
from lightgrad.models import _weights, pretrained
from lightgrad.models._tokenizer import TOKENIZER_FILES

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_hub_id(source: PathLike) -> bool:
    """True for a string "owner/name" that names nothing on disk."""
    return isinstance(source, str) and bool(_HUB_ID.fullmatch(source)) and not os.path.lexists(source)


def download(hub_id: str, revision: str | None) -> Path:
    """The model's folder in the hub's cache, named after its commit. Only what Llama reads is fetched."""
    client = require("huggingface_hub", "hub", f"{hub_id} is not a folder here, and downloading it")

    def fetch(names: Sequence[str], revision: str | None) -> Path:
        try:
            patterns = [glob.escape(name) for name in names]
            return Path(client.snapshot_download(hub_id, revision=revision, allow_patterns=patterns))
        except Exception as error:  # the classes depend on the HTTP library, which changes with the version
            cause = " ".join(str(error).split()) or type(error).__name__
            raise FileNotFoundError(
                errno.ENOENT, f"no such model folder, and the download failed: {cause}", hub_id
            ) from error

    # huggingface_hub lists a commit once, keeps the list, and fetches those of the names that are in it.
    folder = fetch(pretrained.SETTINGS_FILES, revision)
    commit = folder.name
    pretrained.read_config(folder)  # an unsupported model is refused before its weights are fetched
    fetch([*TOKENIZER_FILES, *_weights.SAFETENSORS_FILES], commit)
    if not any((folder / name).exists() for name in _weights.SAFETENSORS_FILES):
        fetch(_weights.PYTORCH_FILES, commit)
    if shards := _weights.shard_names(_weights.main_file(folder)):
        fetch(shards, commit)
    return folder
