"""Reading a model folder's weights, from one file or from the shards that an index lists."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from lightgrad import nn
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._files.settings import read_json_object
from lightgrad._files.tensors import TensorReader, read_tensors
from lightgrad.errors import FileFormatError
from lightgrad.ops.elementwise_logic import equal
from lightgrad.serialization import load
from lightgrad.tensor import Tensor

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# Each outranks those after it, as in transformers.
SAFETENSORS_FILES = (WEIGHTS_FILE, INDEX_FILE)
PYTORCH_FILES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_SHARDS = "model-#####-of-#####.safetensors".replace("#", "[0-9]")
_DERIVED_WEIGHT = ".rotary_emb.inv_freq"  # old checkpoints store it; it follows from the config
_LONGEST_NAME = 255  # bytes, as file systems allow
_FLOATING = {dtypes.float32: "F32", dtypes.bfloat16: "BF16", dtypes.float16: "F16", dtypes.float64: "F64"}
_MOST_REPEATS = 4  # of a stored element, through ties and views


def main_file(folder: Path) -> Path:
    """The file that holds the weights, or their index."""
    present = (name for name in (*SAFETENSORS_FILES, *PYTORCH_FILES) if (folder / name).exists())
    return folder / next(present, WEIGHTS_FILE)


def shard_names(main: Path) -> list[str]:
    return _listed(main) if main.suffix == ".json" else []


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
    suffix = index.suffixes[0]
    for name in weight_map.values():
        is_plain = isinstance(name, str) and name.isprintable() and "/" not in name and "\\" not in name
        if not is_plain or len(name.encode()) > _LONGEST_NAME or not name.endswith(suffix):
            raise FileFormatError(f"{index} lists {name!r:.100}, which is not a {suffix} file in its folder")
    return sorted(set(weight_map.values()))


class _PyTorchReader:
    """A state dict in PyTorch's format, behind TensorReader's methods. Each tensor can be read once."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self._tensors: dict[str, Tensor] = load(path, "cpu")
        if not isinstance(self._tensors, dict) or not all(
            isinstance(name, str) and isinstance(x, Tensor) for name, x in self._tensors.items()
        ):
            raise FileFormatError(f"{path} holds no state dict")
        if sum(x.nbytes for x in self._tensors.values()) > _MOST_REPEATS * path.stat().st_size:
            raise FileFormatError(f"{path}: its weights are far larger than the file")
        self.names = list(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._tensors[name].shape)

    def dtype_name(self, name: str) -> str:
        return _FLOATING.get(dtype := self._tensors[name].dtype, str(dtype))

    def read(self, name: str) -> Tensor:
        return self._tensors.pop(name).detach().contiguous()


class StoredWeights:
    """The open files of a folder. Of safetensors files, only the headers are read until `load_into`."""

    def __init__(self, path: Path, readers: list[TensorReader | _PyTorchReader], config: str) -> None:
        self.path = path  # the single file, or the index
        self._config = config  # the name of the file that says which weights there are
        self._readers: dict[str, TensorReader | _PyTorchReader] = {}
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
        sources = self._sources(model.named_parameters(remove_duplicate=False))
        # Each weight is held twice for a moment, so the largest go first, while the rest take no memory.
        for parameter in sorted(sources, key=lambda parameter: -parameter.numel()):
            parameter.data = self._read_tied(sources[parameter]).to(device, dtype, copy=True)

    def readers_for(self, model: nn.Module) -> Iterator[tuple[str, Tensor, str, Callable[[], Tensor]]]:
        """Each parameter but LoRA's, with its name, its stored dtype and a function that reads its values."""
        named = [pair for pair in model.named_parameters(remove_duplicate=False) if ".lora_" not in pair[0]]
        own_names: dict[Tensor, str] = {parameter: name for name, parameter in reversed(named)}
        for parameter, names in self._sources(named).items():
            dtype = self._readers[names[0]].dtype_name(names[0])
            yield own_names[parameter], parameter, dtype, partial(self._read_tied, names)

    def _sources(self, parameters: Iterable[tuple[str, Tensor]]) -> dict[Tensor, list[str]]:
        """The stored names of each parameter, once it is certain that the files and the model fit."""
        all_names: dict[Tensor, list[str]] = {}
        for name, parameter in parameters:
            all_names.setdefault(parameter, []).append(name)
        stored = set(self._readers)
        if missing := [names[0] for names in all_names.values() if stored.isdisjoint(names)]:
            raise FileFormatError(
                f"{self.path} lacks weights that {self._config} calls for: {_some(missing)}"
            )
        if unexpected := sorted(stored.difference(*all_names.values())):
            raise FileFormatError(
                f"{self.path} has weights that {self._config} has no place for: {_some(unexpected)}"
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
                f"{reader.path}: {name} has shape {stored!s:.100}, but {self._config} calls for {shape}"
            )
        if reader.dtype_name(name) not in _FLOATING.values():
            raise FileFormatError(
                f"{reader.path}: {name} has the dtype {reader.dtype_name(name)}, "
                f"and only {', '.join(_FLOATING.values())} are supported"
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
    shards = shard_names(main := main_file(folder))
    paths = [folder / name for name in shards] or [main]
    if missing := next((path for path in paths if not path.is_file()), None):
        cause = f"a shard of {main.name} is missing" if shards else "the model has no weights"
        raise FileNotFoundError(errno.ENOENT, cause, str(missing))
    with ExitStack() as files:
        yield StoredWeights(main, [_reader(path, files) for path in paths], "config.json")


def load_adapter_weights(path: Path, parameters: Mapping[str, Tensor], device: Device) -> None:
    with ExitStack() as files:
        stored = StoredWeights(path, [_reader(path, files)], "adapter_config.json")
        for parameter, names in stored._sources(parameters.items()).items():
            parameter.data = stored._read_tied(names).to(device, parameter.dtype, copy=True)


def _reader(path: Path, files: ExitStack) -> TensorReader | _PyTorchReader:
    return _PyTorchReader(path) if path.suffix == ".bin" else files.enter_context(read_tensors(path))


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
