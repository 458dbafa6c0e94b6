"""Saving and loading nested state as safetensors files. docs/saving.md defines the format."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

import lightgrad
from lightgrad._files import PathLike
from lightgrad._files.tensors import TensorReader, read_tensors, write_tensors
from lightgrad.errors import ArgumentError, FileFormatError
from lightgrad.tensor import Tensor

__all__ = ["load", "save"]

_FORMAT_VERSION = 1
_METADATA_KEY = "lightgrad"
_DEEPEST = 100  # well within Python's recursion limit, so that whatever is saved can be loaded
_RESERVED_NAME = "__metadata__"  # by safetensors


def save(obj: object, f: PathLike) -> None:
    """Saves tensors, nested in any dicts, lists and tuples with numbers, strings and None, to the file `f`.

    The file is replaced only once the new one is whole.
    """
    is_flat = isinstance(obj, Mapping) and all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in obj.items()
    )
    encoder = _Encoder(store_repeats=is_flat)
    header = json.dumps({"version": _FORMAT_VERSION, "state": encoder.encode(obj, ())}, allow_nan=False)
    write_tensors(f, encoder.tensors, {_METADATA_KEY: header})


def load(
    f: PathLike, map_location: lightgrad.device | str | None = None, *, weights_only: bool | None = None
) -> Any:
    """Loads what `save` wrote, or any other safetensors file as a dict. Never runs code from the file.

    Tensors need no gradient, and are on the CPU unless `map_location` names another device.
    """
    device = lightgrad.device("cpu" if map_location is None else map_location)
    with read_tensors(f) as reader:
        decoder = _Decoder(reader, device)
        if _METADATA_KEY not in reader.metadata:
            return {name: decoder.tensor(name) for name in reader.names}
        try:
            return decoder.decode_header(json.loads(reader.metadata[_METADATA_KEY]))
        except FileFormatError:
            raise
        except RecursionError:
            raise FileFormatError(f"{reader.path} has damaged metadata: it is nested too deeply") from None
        except (ValueError, TypeError) as error:
            raise FileFormatError(f"{reader.path} has damaged metadata: {error}") from error


def _identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same view of the same memory, as tied weights are."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


class _Encoder:
    """Turns state into JSON values, and collects its tensors under names that say where they were."""

    def __init__(self, store_repeats: bool) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._first_names: dict[Hashable, str] = {}
        # Other readers know nothing of ties, and expect every key of a flat state dict in the file.
        self._store_repeats = store_repeats

    def encode(self, value: object, path: tuple[object, ...]) -> Any:
        if len(path) > _DEEPEST:
            raise ArgumentError(f"save: the state contains itself, or is nested over {_DEEPEST} levels deep")
        match value:
            case Tensor():
                return {"tensor": self._store(value, path)}
            case np.bool_() | np.integer():
                return value.item()
            case float() | np.floating():
                return float(value) if math.isfinite(value) else {"float": str(float(value))}
            case None | bool() | int() | str():
                return value
            case list() | tuple():
                items = [self.encode(item, (*path, index)) for index, item in enumerate(value)]
                return items if isinstance(value, list) else {"tuple": items}
            case Mapping():
                pairs = [
                    [self.encode(key, path), self.encode(item, (*path, key))] for key, item in value.items()
                ]
                return {"dict": pairs}
        place = "".join(f"[{step!r}]" for step in path)
        advice = "; save its state_dict() instead" if hasattr(value, "state_dict") else ""
        raise TypeError(
            f"save: state{place} has the type {type(value).__name__}, which cannot be saved{advice}"
        )

    def _store(self, tensor: Tensor, path: tuple[object, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode() if path else "tensor"
        while name in self.tensors or name == _RESERVED_NAME:
            name += "~"
        first_name = self._first_names.setdefault(_identity(tensor), name)
        if name == first_name or self._store_repeats:
            self.tensors[name] = tensor
        return first_name


class _Decoder:
    def __init__(self, reader: TensorReader, device: lightgrad.device) -> None:
        self._reader = reader
        self._device = device
        self._tensors: dict[str, Tensor] = {}

    def tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._reader.read(name).to(self._device)
        return self._tensors[name]

    def decode_header(self, header: Any) -> Any:
        match header:
            case {"version": int(version)} if version > _FORMAT_VERSION:
                raise FileFormatError(
                    f"{self._reader.path} has format version {version}, and this lightgrad reads up to "
                    f"version {_FORMAT_VERSION}: upgrade lightgrad"
                )
            case {"version": 1, "state": state}:
                return self.decode(state)
        raise ValueError("it lacks a version or a state")

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.decode(item) for item in node]
            case {"tensor": str(name)}:
                return self.tensor(name)
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(item) for item in items)
            case {"dict": list(pairs)} if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                return {self.decode(key): self.decode(item) for key, item in pairs}
        raise ValueError(f"unknown entry {json.dumps(node):.80}")
