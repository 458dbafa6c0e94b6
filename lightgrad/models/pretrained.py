"""Hugging Face's layout of a model folder: its settings, and writing one."""

import dataclasses
import errno
import json
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any

from lightgrad._core.kernels.dtypes import promote_types
from lightgrad._files.atomic import replacing
from lightgrad._files.settings import read_json_object
from lightgrad._files.tensors import Pieces, write_tensors
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models._config import ModelConfig
from lightgrad.models._sampling import SETTING_NAMES
from lightgrad.models._tokenizer import COMBINED_FILES, TOKENIZER_FILES, Tokenizer
from lightgrad.models._weights import (
    ADAPTER_WEIGHTS,
    PYTORCH_FILES,
    SAFETENSORS_FILES,
    WEIGHTS_FILE,
    remove_shards,
)
from lightgrad.tensor import Tensor

CONFIG_FILE = "config.json"
GENERATION_FILE = "generation_config.json"
ADAPTER_FILE = "adapter_config.json"
SETTINGS_FILES = (CONFIG_FILE, GENERATION_FILE, ADAPTER_FILE)
MODEL_FILES = (*SAFETENSORS_FILES, *PYTORCH_FILES, *SETTINGS_FILES, *TOKENIZER_FILES)
ADAPTER_FILES = (*ADAPTER_WEIGHTS, *TOKENIZER_FILES, ADAPTER_FILE)


def has_saved_weights(folder: Path) -> bool:
    """Whether the file is there that `write_folder` puts the weights in."""
    return (folder / WEIGHTS_FILE).exists()


def read_config(folder: Path, family: type[ModelConfig] = ModelConfig) -> ModelConfig:
    """config.json, with the stop tokens of generation_config.json, at which transformers stops."""
    path = folder / CONFIG_FILE
    if not path.is_file():
        cause = f"not a model folder: it has no {CONFIG_FILE}" if folder.exists() else "no such model folder"
        raise FileNotFoundError(errno.ENOENT, cause, str(folder))
    try:
        config = family.from_dict(read_json_object(path))
        path = folder / GENERATION_FILE
        stops = read_json_object(path).get("eos_token_id") if path.is_file() else None
        return config if stops is None else dataclasses.replace(config, eos_token_id=stops)
    except (ArgumentError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error!s:.300}") from None


def read_generation_settings(folder: Path) -> dict[str, Any]:
    """All but the stop tokens. Folders from before generation_config.json have them in config.json."""
    if not (folder / GENERATION_FILE).is_file():
        settings = read_json_object(folder / CONFIG_FILE)
        return {name: value for name, value in settings.items() if name in SETTING_NAMES}
    settings = read_json_object(folder / GENERATION_FILE)
    settings.pop("eos_token_id", None)
    for name in ("bos_token_id", "pad_token_id"):
        if not isinstance(settings.get(name), int | None):
            raise ArgumentError(
                f"{folder / GENERATION_FILE}: {name} must be an integer or null, got {settings[name]!r:.100}"
            )
    return settings


def write_folder(
    folder: Path,
    config: ModelConfig,
    weights: Mapping[str, Tensor | Pieces],
    generation_settings: Mapping[str, Any],
    tokenizer: Tokenizer | None,
    set_aside: bool,
) -> Path | None:
    """Files that would load as part of this model are refused, or `set_aside` in the returned folder."""
    if config.tie_word_embeddings == ("lm_head.weight" in weights):
        raise ArgumentError(
            f"save_pretrained: tie_word_embeddings={config.tie_word_embeddings} does not describe this "
            "model's lm_head, so the folder would load as another model"
        )
    # transformers loads every weight as this dtype, so it must hold them all.
    widest = reduce(promote_types, (weight.dtype for weight in weights.values()))
    token_ids = {
        name: token
        for name in ("bos_token_id", "pad_token_id")
        if (token := getattr(config, name)) is not None and token >= 0
    }
    files = {
        CONFIG_FILE: json_bytes({**config.to_dict(), "dtype": str(widest).rpartition(".")[2]}),
        GENERATION_FILE: json_bytes(
            {**token_ids, "eos_token_id": config.eos_token_id, **generation_settings}
        ),
        **(tokenizer._files if tokenizer else {}),
    }
    combined = (ADAPTER_FILE, *(COMBINED_FILES if tokenizer else ()))
    foreign = [name for name in combined if name not in files and (folder / name).exists()]
    if not set_aside:
        refuse_foreign("save_pretrained", folder, combined, files)
    write_together(folder, files, WEIGHTS_FILE, weights)
    remove_shards(folder)
    if not foreign:
        return None
    aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=folder))
    for name in foreign:
        (folder / name).rename(aside / name)
    return aside


def refuse_foreign(caller: str, folder: Path, combined: Iterable[str], files: Mapping[str, bytes]) -> None:
    if foreign := [name for name in combined if name not in files and (folder / name).exists()]:
        raise ArgumentError(
            f"{caller}: {folder} holds {' and '.join(foreign)}, which would be loaded as part of "
            "this model: move that away, or save to another folder"
        )


def write_together(
    folder: Path, files: Mapping[str, bytes], name: str, weights: Mapping[str, Tensor | Pieces]
) -> None:
    """Writes the files, and the weights under `name`. No file is replaced until all are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as pending:
        for other, data in files.items():
            pending.enter_context(replacing(folder / other)).write_bytes(data)
        write_tensors(folder / name, weights, {"format": "pt"})


def json_bytes(settings: Mapping[str, Any]) -> bytes:
    return (json.dumps(settings, indent=2) + "\n").encode()
