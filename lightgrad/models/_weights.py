"""Reading a model folder's weights, from model.safetensors or from the shards that an index lists."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lightgrad import nn
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._files.settings import read_json_object
from lightgrad._files.tensors import TensorReader, read_tensors
from lightgrad.errors import FileFormatError, UnsupportedError
from lightgrad.ops.elementwise_logic import equal
from lightgrad.tensor import Tensor

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_SHARDS = "model-#####-of-#####.safetensors".replace("#", "[0-9]")
_DERIVED_WEIGHT = ".rotary_emb.inv_freq"  # old checkpoints store it; it follows from the config
_LONGEST_NAME = 255  # bytes, as file systems allow
_FLOATING = ("F32", "BF16", "F16", "F64")


def file_names(folder: Path) -> list[str]:
    """The files that hold the weights. As in transformers, a single file outranks an index."""
    is_single = (folder / WEIGHTS_FILE).exists() or not (folder / INDEX_FILE).exists()
    return [WEIGHTS_FILE] if is_single else _listed(folder / INDEX_FILE)


def remove_shards(folder: Path) -> None:
    """Removes the sharded weights that a new model.safetensors has replaced."""
    names = {path.name for path in folder.glob(_SHARDS)}
    with suppress(FileFormatError):  # no index, or none that says which files are shards
        names.update(_listed(folder / INDEX_FILE))
    for name in (*(names - {WEIGHTS_FILE}), INDEX_FILE):
        (folder / name).unlink(missing_ok=True)


def _listed(index: Path) -> list[str]:
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise FileFormatError(f"{index} has no weight_map")
    for name in weight_map.values():
        is_plain = isinstance(name, str) and name.isprintable() and "/" not in name and "\\" not in name
        if not is_plain or len(name.encode()) > _LONGEST_NAME or not name.endswith(".safetensors"):
            raise FileFormatError(
                f"{index} lists {name!r:.100}, which is not a .safetensors file in its folder"
            )
    return sorted(set(weight_map.values()))


class StoredWeights:
    """The open files of a folder. Nothing but their headers is read until `load_into`."""

    def __init__(self, path: Path, readers: list[TensorReader]) -> None:
        self.path = path  # the single file, or the index
        self._readers: dict[str, TensorReader] = {}
        for reader in readers:
            for name in reader.names:
                if name.endswith(_DERIVED_WEIGHT):
                    continue
                if name in self._readers:
                    raise FileFormatError(f"{reader.path} repeats {name} from {self._readers[name].path}")
                self._readers[name] = reader

    def exact_dtype(self) -> dtypes.dtype:
        """The narrowest dtype that holds every stored value. Never float16, in which gradients vanish."""
        stored = {reader.dtype_name(name) for name, reader in self._readers.items()}
        if stored == {"BF16"}:
            return dtypes.bfloat16
        return dtypes.float64 if "F64" in stored else dtypes.float32

    def load_into(self, model: nn.Module, dtype: dtypes.dtype, device: Device) -> None:
        """Gives every parameter its memory and its values."""
        sources = self._sources(model)
        # Each weight is held twice for a moment, so the largest go first, while the rest take no memory.
        for parameter in sorted(sources, key=lambda parameter: -parameter.numel()):
            parameter.data = self._read_tied(sources[parameter]).to(device, dtype, copy=True)

    def _sources(self, model: nn.Module) -> dict[Tensor, list[str]]:
        """The stored names of each parameter, once it is certain that the files and the model fit."""
        all_names: dict[Tensor, list[str]] = {}
        for name, parameter in model.named_parameters(remove_duplicate=False):
            all_names.setdefault(parameter, []).append(name)
        stored = set(self._readers)
        if missing := [names[0] for names in all_names.values() if stored.isdisjoint(names)]:
            raise FileFormatError(f"{self.path} lacks weights that config.json calls for: {_some(missing)}")
        if unexpected := sorted(stored.difference(*all_names.values())):
            raise FileFormatError(
                f"{self.path} has weights that config.json has no place for: {_some(unexpected)}"
            )
        sources = {tensor: [name for name in names if name in stored] for tensor, names in all_names.items()}
        for tensor, names in sources.items():
            for name in names:
                self._check(name, tuple(tensor.shape))
        return sources

    def _check(self, name: str, shape: tuple[int, ...]) -> None:
        reader = self._readers[name]
        if (stored := reader.shape(name)) != shape:
            raise FileFormatError(
                f"{reader.path}: {name} has shape {stored!s:.100}, but config.json calls for {shape}"
            )
        if reader.dtype_name(name) not in _FLOATING:
            raise FileFormatError(
                f"{reader.path}: {name} has the dtype {reader.dtype_name(name)}, "
                f"and only {', '.join(_FLOATING)} are supported"
            )

    def _read_tied(self, names: list[str]) -> Tensor:
        first, *repeats = names
        value = self._readers[first].read(first)
        for name in repeats:
            if not equal(self._readers[name].read(name), value):
                raise FileFormatError(
                    f"{self.path}: tie_word_embeddings is set, but {name} differs from {first}"
                )
        return value


@contextmanager
def open_weights(folder: Path) -> Iterator[StoredWeights]:
    names = file_names(folder)
    is_single = names == [WEIGHTS_FILE]
    if missing := next((name for name in names if not (folder / name).is_file()), None):
        if is_single and (pickles := sorted(folder.glob("pytorch_model*.bin"))):
            raise UnsupportedError(
                f"{pickles[0]} is a pickle, which can run code: only safetensors weights are supported"
            )
        cause = "the model has no safetensors weights" if is_single else f"a shard of {INDEX_FILE} is missing"
        raise FileNotFoundError(errno.ENOENT, cause, str(folder / missing))
    with ExitStack() as files:
        readers = [files.enter_context(read_tensors(folder / name)) for name in names]
        yield StoredWeights(folder / (WEIGHTS_FILE if is_single else INDEX_FILE), readers)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
