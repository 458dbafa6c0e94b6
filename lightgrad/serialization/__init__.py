"""Saving and loading, in safetensors files and in PyTorch's. docs/saving.md describes both."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from lightgrad._core.kernels.devices import device as Device
from lightgrad._files import PathLike
from lightgrad._files.atomic import replacing
from lightgrad.errors import DeviceError, FileFormatError, LightgradError
from lightgrad.ops.basics import expect_tensor
from lightgrad.serialization import _native, _pt_reader, _pt_writer
from lightgrad.serialization._unpickler import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from lightgrad.tensor import Tensor

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

_PYTORCH_SUFFIXES = (".pt", ".pth", ".pt.tar", ".pth.tar")


def save(
    obj: object,
    f: PathLike | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Saves to a path, where an old file is replaced only once the new one is whole, or to an open file.

    A name in .pt or .pth, and any under `lightgrad run`, gets PyTorch's format, which holds whatever pickle
    can. Others get safetensors: tensors, nested in dicts, lists and tuples with numbers, strings and None.
    """
    target: Any = f
    if _name("save", f).lower().endswith(_PYTORCH_SUFFIXES) or _stands_in():
        if not _stands_in():
            with contextlib.suppress(TypeError, LightgradError):  # such state loads alike under any name
                obj = _native.as_loaded(obj)
        with contextlib.ExitStack() as stack:
            if not hasattr(f, "write"):
                target = stack.enter_context(stack.enter_context(replacing(target)).open("wb"))
            _pt_writer.write(obj, target, pickle_module, pickle_protocol, _use_new_zipfile_serialization)
    elif hasattr(f, "write"):
        with tempfile.TemporaryDirectory() as folder:  # safetensors would hold a second copy in memory
            _native.save(obj, path := Path(folder, "state"))
            with path.open("rb") as file:
                shutil.copyfileobj(file, target)
    else:
        _native.save(obj, target)


def load(
    f: PathLike | IO[bytes],
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Loads what `save` or PyTorch wrote, or any other safetensors file as a dict, whatever its name.

    No code from the file runs unless `weights_only` is False. `map_location` is a device, a dict from saved
    locations to new ones, or a function of a storage and its location that returns the storage moved.
    """
    name, place = _name("load", f), _placement(map_location)
    trusted = None if weights_only is None or weights_only else pickle_module or pickle
    source: Any = f
    with contextlib.ExitStack() as stack:
        file = source if hasattr(f, "read") else stack.enter_context(open(source, "rb"))
        if not (hasattr(file, "seekable") and file.seekable()):
            file = stack.enter_context(_copied(file))
        if _pt_reader.recognises(file):
            return _pt_reader.read(file, name, place, trusted, bool(mmap) and file is not f, pickle_load_args)
        if hasattr(f, "read"):  # safetensors reads metadata only from a path
            source = stack.enter_context(_copied(file)).name
        try:
            return _native.load(source, lambda x: place(x, "cpu"))
        except FileFormatError as error:
            raise FileFormatError(str(error).replace(os.fspath(source), name)) from error.__cause__


def _load_from_bytes(data: bytes) -> Any:
    """A storage, as `pickle.dumps` of PyTorch's tensors holds it."""
    return load(io.BytesIO(data))


def _stands_in() -> bool:
    """Whether `import torch` gives lightgrad."""
    return sys.modules.get("torch") is sys.modules["lightgrad"]


def _name(op: str, f: Any) -> str:
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: the file is open for text; open it with 'b' in the mode")
    is_open = hasattr(f, "read") or hasattr(f, "write")
    return str(getattr(f, "name", "the open file")) if is_open else os.fsdecode(f)


@contextlib.contextmanager
def _copied(file: IO[bytes]) -> Any:
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def _placement(map_location: Any) -> Callable[[Tensor, str], Tensor]:
    """A function that moves values from the host to where they belong, given where they were saved from."""
    if not (map_location is None or callable(map_location) or isinstance(map_location, dict)):
        device = Device(map_location)
        return lambda values, location: values.to(device)

    def place(values: Tensor, location: str) -> Tensor:
        if callable(map_location) and (moved := map_location(values, location)) is not None:
            return expect_tensor("load", moved)
        if isinstance(map_location, dict) and location in map_location:
            return values.to(Device(map_location[location]))
        try:
            return values.to(Device(location)) if _stands_in() else values
        except (DeviceError, ImportError) as error:
            raise DeviceError(
                f"load: a tensor was saved on {location:.40}; pass map_location='cpu' ({error!s:.200})"
            ) from error

    return place
