"""Downloading checkpoints, into the folder where PyTorch keeps them."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import urlopen

from tqdm import tqdm

from lightgrad import serialization
from lightgrad.errors import FileFormatError

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([0-9a-f]+)\.")
_chosen_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """What `set_dir` chose, or else `hub` in $TORCH_HOME, which is ~/.cache/torch unless it is set."""
    return _chosen_folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """The file appears only when it is whole, and if its SHA-256 starts with `hash_prefix`."""
    partial, digest = Path(f"{os.path.expanduser(dst)}.{os.urandom(8).hex()}"), hashlib.sha256()
    try:
        with urlopen(url) as source, partial.open("wb") as file:
            size = int(source.headers.get("Content-Length", 0))
            with tqdm(total=size, disable=not progress, unit="B", unit_scale=True) as bar:
                while piece := source.read(1 << 17):
                    digest.update(piece)
                    bar.update(file.write(piece))
            if file.tell() < size or not digest.hexdigest().startswith(hash_prefix or ""):
                raise FileFormatError(f"download_url_to_file: {url} is cut short, or has another hash")
        partial.replace(partial.with_suffix(""))
    finally:
        partial.unlink(missing_ok=True)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Loads a file, which is downloaded once. `check_hash` takes the hash from a name like net-1a2b3c.pth."""
    name = file_name or os.path.basename(urlparse(url).path)
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return serialization.load(path, map_location, weights_only=weights_only)
