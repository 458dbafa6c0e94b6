"""Finding a model: a local folder, or a download from the Hugging Face Hub."""

import errno
import glob
import os
import re
from pathlib import Path

from lightgrad._extras import require
from lightgrad._files import PathLike
from lightgrad.models import _pretrained, _weights
from lightgrad.models._tokenizer import TOKENIZER_FILES

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_hub_id(source: PathLike) -> bool:
    """True for a string "owner/name" that names nothing on disk."""
    return isinstance(source, str) and bool(_HUB_ID.fullmatch(source)) and not os.path.lexists(source)


def download(hub_id: str, revision: str | None) -> Path:
    """The model's folder in huggingface_hub's cache. Only the files that Llama reads are fetched."""
    hub = require("huggingface_hub", "hub", f"{hub_id} is not a folder here, and downloading it")

    def fetch(names: list[str], revision: str | None) -> Path:
        try:
            patterns = [glob.escape(name) for name in names]
            return Path(hub.snapshot_download(hub_id, revision=revision, allow_patterns=patterns))
        except Exception as error:  # the classes depend on the HTTP library, which changes with the version
            cause = " ".join(str(error).split()) or type(error).__name__
            raise FileNotFoundError(
                errno.ENOENT, f"no such model folder, and the download failed: {cause}", hub_id
            ) from error

    small_files = [*_pretrained.SETTINGS_FILES, _weights.INDEX_FILE, *TOKENIZER_FILES]
    folder = fetch(small_files, revision)
    _pretrained.read_config(folder)  # an unsupported model is refused before its weights are fetched
    return fetch(_weights.file_names(folder), revision=folder.name)  # the folder is named after its commit
