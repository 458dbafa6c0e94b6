"""Hugging Face's layout of a model folder: config.json and model.safetensors."""

import errno
import json
from pathlib import Path

import lightgrad
from lightgrad import nn
from lightgrad._files import TensorReader, read_tensors, replacing, write_tensors
from lightgrad.errors import ArgumentError, FileFormatError, UnsupportedError
from lightgrad.models._config import LlamaConfig
from lightgrad.tensor import Tensor

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
_DERIVED_WEIGHT = ".rotary_emb.inv_freq"  # old checkpoints store it; it follows from the config


def write_folder(folder: Path, config: LlamaConfig, model: nn.Module) -> None:
    weights = dict(model.named_parameters())  # a tied head is left out, as transformers leaves it out
    if config.tie_word_embeddings == ("lm_head.weight" in weights):
        raise ArgumentError(
            f"save_pretrained: tie_word_embeddings={config.tie_word_embeddings} does not describe this "
            "model's lm_head, so the folder would load as another model"
        )
    dtype = str(next(iter(weights.values())).dtype).rpartition(".")[2]
    settings = json.dumps({**config.to_dict(), "dtype": dtype}, indent=2)
    folder.mkdir(parents=True, exist_ok=True)
    # Neither file is replaced until both are written.
    with replacing(folder / CONFIG_FILE) as temporary:
        temporary.write_text(settings + "\n")
        write_tensors(folder / WEIGHTS_FILE, weights, {"format": "pt"})


def read_config(folder: Path) -> LlamaConfig:
    path = folder / CONFIG_FILE
    if not path.exists():
        cause = f"not a model folder: it has no {CONFIG_FILE}" if folder.exists() else "no such model folder"
        raise FileNotFoundError(errno.ENOENT, cause, str(folder))
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise FileFormatError(f"{path} must hold a JSON object, not a {type(settings).__name__}")
    try:
        return LlamaConfig.from_dict(settings)
    except (ArgumentError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None


def read_weights(folder: Path, model: nn.Module) -> None:
    """Fills every parameter of `model`, one tensor at a time, so that memory peaks near one copy."""
    path = folder / WEIGHTS_FILE
    if not path.exists() and (folder / f"{WEIGHTS_FILE}.index.json").exists():
        raise UnsupportedError(f"{folder}: weights in several shards are not supported")
    all_names: dict[Tensor, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        all_names.setdefault(parameter, []).append(name)

    with read_tensors(path) as reader, lightgrad.no_grad():
        stored = {name for name in reader.names if not name.endswith(_DERIVED_WEIGHT)}
        if missing := [names[0] for names in all_names.values() if stored.isdisjoint(names)]:
            raise FileFormatError(f"{path} lacks weights that {CONFIG_FILE} calls for: {_some(missing)}")
        if unexpected := sorted(stored.difference(*all_names.values())):
            raise FileFormatError(
                f"{path} has weights that {CONFIG_FILE} has no place for: {_some(unexpected)}"
            )
        for tensor, names in all_names.items():
            _fill(tensor, reader, [name for name in names if name in stored])


def _fill(parameter: Tensor, reader: TensorReader, names: list[str]) -> None:
    first, *repeats = names
    value = reader.read(first)
    if value.shape != parameter.shape:
        raise FileFormatError(
            f"{reader.path}: {first} has shape {tuple(value.shape)}, "
            f"but {CONFIG_FILE} calls for {tuple(parameter.shape)}"
        )
    if not value.dtype.is_floating_point:
        raise FileFormatError(f"{reader.path}: {first} must be floating-point, got {value.dtype}")
    for name in repeats:
        if not lightgrad.equal(reader.read(name), value):
            raise FileFormatError(
                f"{reader.path}: tie_word_embeddings is set, but {name} differs from {first}"
            )
    parameter.copy_(value)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
