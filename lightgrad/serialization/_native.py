"""Nested state in a safetensors file. docs/saving.md defines the format."""

from __future__ import annotations

import json
import math
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from lightgrad._core.interop import numpy_view
from lightgrad._core.kernels.dtypes import complex128
from lightgrad._core.ops.views import view_as_complex, view_as_real
from lightgrad._files import PathLike, overlaps
from lightgrad._files.tensors import TensorReader, read_tensors, write_tensors
from lightgrad.errors import ArgumentError, FileFormatError
from lightgrad.nn import Parameter
from lightgrad.tensor import Tensor

_FORMAT_VERSION = 2
_METADATA_KEY = "lightgrad"  # the only one, since safetensors writes several in a random order
_CHECKSUM_FIELD = ', "crc32": '
_DEEPEST = 100  # well within Python's recursion limit, so that whatever is saved can be loaded
_MOST_ITEMS = 6_000_000  # more cannot fit in a header, at three bytes each
_RESERVED_NAME = "__metadata__"  # by safetensors


def save(obj: object, path: PathLike) -> None:
    description, tensors = _encode(obj)
    if paired := [name for name, x in tensors.items() if x.dtype is complex128]:  # which safetensors lacks
        description["paired"] = paired
        tensors |= {name: view_as_real(tensors[name]) for name in paired}
    fields = json.dumps(description, allow_nan=False)[:-1]
    write_tensors(path, tensors, {_METADATA_KEY: f"{fields}{_CHECKSUM_FIELD}{_checksum(fields, tensors)}}}"})


def load(path: PathLike, move: Callable[[Tensor], Tensor] = Tensor.cpu) -> Any:
    """Reads what `save` wrote, or any other safetensors file as a dict."""
    with read_tensors(path) as reader:
        try:
            if _METADATA_KEY in reader.metadata:
                return _decode_file(reader, move)
        except FileFormatError:
            raise
        except RecursionError:
            raise FileFormatError(f"{reader.path} has damaged metadata: it is nested too deeply") from None
        except KeyError as error:
            raise FileFormatError(f"{reader.path} has damaged metadata: {error} is missing") from error
        except (ValueError, TypeError, OverflowError) as error:
            raise FileFormatError(f"{reader.path} has damaged metadata: {error}") from error
        return {name: move(reader.read(name)) for name in reader.names}


def as_loaded(obj: object) -> Any:
    """What `load` would return after `save`: plain types, and tensors that hold nothing of a base."""
    description, tensors = _encode(obj)
    for name, x in tensors.items():
        tensors[name] = x if x.nbytes == x._buffer.nbytes else x.clone()
    state = json.loads(json.dumps(description["state"]))  # which turns an IntEnum into an int
    return _Decoder(tensors, description["shared"], Tensor.cpu).decode(state)


def _encode(obj: object) -> tuple[dict[str, Any], dict[str, Tensor]]:
    is_flat = isinstance(obj, Mapping) and all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in obj.items()
    )
    encoder = _Encoder(store_repeats=is_flat)
    state = encoder.encode(obj, ())
    try:
        shared = overlaps.find_groups(encoder.distinct())
    except ValueError as error:
        raise ArgumentError(
            f"save: {error}; clone() them, or save the tensor that they came from too"
        ) from None
    tensors = {name: x.detach().cpu().contiguous() for name, x in encoder.tensors.items()}
    return {"version": _FORMAT_VERSION, "state": state, "shared": shared}, tensors


def _checksum(fields: str, tensors: Mapping[str, Tensor]) -> int:
    """Of row-major tensors on the CPU."""
    crc = zlib.crc32(fields.encode())
    for name, x in sorted(tensors.items()):
        values = numpy_view(x)
        crc = zlib.crc32(f"{values.dtype.name}{list(values.shape)}{name}".encode(), crc)
        crc = zlib.crc32(values.reshape(-1).view(np.uint8).data, crc)
    return crc


def _identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same view of the same memory, as tied weights are."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


class _Encoder:
    """Turns state into JSON values, and collects its tensors under names that say where they were."""

    def __init__(self, store_repeats: bool) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._first_names: dict[Hashable, str] = {}
        self._twins: dict[str, dict[Hashable, int]] = {}
        self._item_count = 0
        # Other readers know nothing of ties, and expect every key of a flat state dict in the file.
        self._store_repeats = store_repeats

    def encode(self, value: object, path: tuple[object, ...]) -> Any:
        if len(path) > _DEEPEST:
            raise ArgumentError(f"save: the state contains itself, or is nested over {_DEEPEST} levels deep")
        self._item_count += len(value) if isinstance(value, list | tuple | Mapping) else 0
        if self._item_count > _MOST_ITEMS:
            raise ArgumentError(f"save: the state has over {_MOST_ITEMS:,} items; keep long lists in tensors")
        match value:
            case Tensor():
                return self._tensor_node(value, path)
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
                if hasattr(value, "_metadata"):  # a state dict's, which tells each module its version
                    return {"dict": pairs, "metadata": self.encode(value._metadata, (*path, "_metadata"))}
                return {"dict": pairs}
        place = "".join(f"[{step!r}]" for step in path)
        advice = "; save its state_dict() instead" if hasattr(value, "state_dict") else ""
        raise TypeError(
            f"save: state{place} has the type {type(value).__name__}, which cannot be saved{advice}"
        )

    def distinct(self) -> dict[str, Tensor]:
        """The tensors under the names that the nodes use."""
        return {name: self.tensors[name] for name in self._first_names.values()}

    def _tensor_node(self, tensor: Tensor, path: tuple[object, ...]) -> dict[str, Any]:
        node: dict[str, Any] = {"tensor": self._store(tensor, path)}
        if tensor.requires_grad:
            node["requires_grad"] = True
        if isinstance(tensor, Parameter):
            node["attributes"] = self.encode(vars(tensor), (*path, "__dict__"))
        # Tensors that are the same view of the same memory stay apart, each with a gradient of its own.
        twins = self._twins.setdefault(node["tensor"], {})
        if number := twins.setdefault(tensor.id, len(twins)):
            node["twin"] = number
        return node

    def _store(self, tensor: Tensor, path: tuple[object, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode() if path else "tensor"
        while name in self.tensors or name == _RESERVED_NAME:
            name += "~"
        first_name = self._first_names.setdefault(_identity(tensor), name)
        if name == first_name or self._store_repeats:
            self.tensors[name] = tensor
        return first_name


def _decode_file(reader: TensorReader, move: Callable[[Tensor], Tensor]) -> Any:
    text = reader.metadata[_METADATA_KEY]
    match json.loads(text):
        case {"version": int(version)} if version > _FORMAT_VERSION:
            raise FileFormatError(
                f"{reader.path} has format version {version}, and this lightgrad reads up to "
                f"version {_FORMAT_VERSION}: upgrade lightgrad"
            )
        case {"version": 1, "state": state, **others} if "crc32" not in others:
            return _Decoder({name: reader.read(name) for name in reader.names}, [], move).decode(state)
        case {"version": 2, "state": state, "shared": list(groups), "crc32": crc} as fields:
            tensors = {name: reader.read(name) for name in reader.names}
            if _checksum(text.rpartition(_CHECKSUM_FIELD)[0], tensors) != crc:
                raise FileFormatError(f"{reader.path} is damaged: its contents do not match its checksum")
            paired: Any = fields.get("paired", ())
            tensors |= {name: view_as_complex(tensors[name]).detach() for name in paired}
            return _Decoder(tensors, groups, move).decode(state)
    raise ValueError("it lacks a field that its version has")


class _Decoder:
    def __init__(
        self, stored: dict[str, Tensor], groups: list[Any], move: Callable[[Tensor], Tensor]
    ) -> None:
        self._stored, self._move = stored, move
        self._moved: dict[str, Tensor] = {}
        self._objects: dict[tuple[str, int], Tensor] = {}
        for group in groups:
            self._moved |= overlaps.shared_again(dict(group), stored, move)
            for name in dict(group):
                del stored[name]

    def _values(self, name: str) -> Tensor:
        if name not in self._moved:
            self._moved[name] = self._move(self._stored.pop(name))
        return self._moved[name]

    def _object(self, name: str, node: dict[str, Any]) -> Tensor:
        if (key := (name, node.get("twin", 0))) not in self._objects:
            is_parameter = "attributes" in node
            made = Parameter(self._values(name), False) if is_parameter else self._values(name).detach()
            if is_parameter:
                vars(made).update(self.decode(node["attributes"]))
            self._objects[key] = made.requires_grad_(node.get("requires_grad", False))
        return self._objects[key]

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.decode(item) for item in node]
            case {"tensor": str(name)}:
                return self._object(name, node)
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(item) for item in items)
            case {"dict": pairs, "metadata": metadata}:
                state: Any = OrderedDict(self.decode({"dict": pairs}))
                state._metadata = self.decode(metadata)
                return state
            case {"dict": list(pairs)} if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                return {self.decode(key): self.decode(item) for key, item in pairs}
        raise ValueError(f"unknown entry {json.dumps(node):.80}")
