"""Reading PyTorch's files: a pickle whose tensors refer to storages, which lie beside it or after it."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from lightgrad._core.factories import empty
from lightgrad._core.interop import from_numpy, numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad.errors import DeviceError, FileFormatError, UnsafeFileError, UnsupportedError
from lightgrad.serialization import _pt_names
from lightgrad.serialization._unpickler import SafeUnpickler
from lightgrad.tensor import Array, Tensor

OLD_MAGIC, OLD_VERSION = 0x1950A86A20F9469CFC6C, 1001
LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip record; the lengths of its name and its padding
_ZIP_MAGIC = b"PK\x03\x04"
_MOST_INFLATION = 64
# Where PyTorch defines what its public modules export.
_HOMES = {
    "torch._C._nn": "torch.nn.functional",
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": "torch.nn.Linear",
}


def recognises(file: Any) -> bool:
    position, start = file.tell(), file.read(32)
    file.seek(position)
    return start.startswith(_ZIP_MAGIC) or (
        start[:1] == b"\x80" and OLD_MAGIC.to_bytes(10, "little") in start
    )


def read(
    file: Any,
    name: str,
    place: Callable[[Tensor, str], Tensor],
    pickle_module: Any = None,
    mapped: bool = False,
    options: dict[str, Any] | None = None,
) -> Any:
    """With a `pickle_module` the file is trusted, and may run any code."""
    reader = _Reader(file, place, pickle_module, {"encoding": "utf-8", **(options or {})})
    try:
        return reader.read_zip(mapped) if reader.is_zip else reader.read_old()
    except UnsafeFileError as error:
        raise UnsafeFileError(
            f"{name} needs {error}, and so could run code. If you trust the file, pass weights_only=False, "
            "or allow a class or function with serialization.add_safe_globals"
        ) from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{name} holds what lightgrad does not support: {error}") from None
    except (DeviceError, ImportError, MemoryError):
        raise
    except Exception as error:  # damage can make any step fail, in any way
        if pickle_module and isinstance(error, AttributeError):  # the program lacks a class
            raise
        cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{name} is damaged or is not a file of PyTorch's: {cause:.300}") from error


class _Reader:
    def __init__(
        self, file: Any, place: Callable[[Tensor, str], Tensor], pickle_module: Any, options: dict[str, Any]
    ) -> None:
        self._file, self._place, self._pickle_module, self._options = file, place, pickle_module, options
        start = file.tell()
        self.is_zip = file.read(4) == _ZIP_MAGIC
        file.seek(0, os.SEEK_END)
        self._end = file.tell()
        self._bytes_left = self._end - start  # for storages
        file.seek(start)
        self._safe = SafeUnpickler(self._bytes_left, self._storage, options["encoding"])
        self._storages: dict[str, Tensor] = {}
        self._mapping: mmap.mmap | None = None

    def read_zip(self, mapped: bool) -> Any:
        try:
            self._archive = zipfile.ZipFile(self._file)
        except zipfile.BadZipFile:
            raise ValueError("its list of contents is missing, as when a copy is cut short") from None
        self._records = {entry.filename.partition("/")[2]: entry for entry in self._archive.infolist()}
        if "constants.pkl" in self._records:
            raise UnsupportedError("TorchScript; save the model's state_dict() instead")
        if any(entry.compress_type for entry in self._records.values()):
            self._bytes_left *= _MOST_INFLATION
        if "byteorder" in self._records and self._record("byteorder") != sys.byteorder.encode():
            raise UnsupportedError("another byte order")
        if mapped:
            self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        return self._unpickle(io.BytesIO(self._record("data.pkl")))

    def read_old(self) -> Any:
        """Five pickles, and then each storage after its length."""
        source = self._file if self._pickle_module else _Bounded(self._file, self._end)
        _, version, _ = (self._unpickle(source) for _ in range(3))
        if not isinstance(version, int) or version != OLD_VERSION:
            raise ValueError("its version is unknown")
        state, keys = self._unpickle(source), self._unpickle(source)
        if not isinstance(keys, list) or sorted(map(_text, keys)) != sorted(self._storages):
            raise ValueError("it lists other storages than it uses")
        for key in map(_text, keys):
            storage = self._storages[key]
            if int.from_bytes(self._file.read(8), "little") != storage.numel():
                raise ValueError(f"storage {key:.40} has the wrong length")
            values = storage if storage.device.type == "cpu" else _unset(storage.numel(), storage.dtype)
            self._read_into(raw_bytes(values))
            if _checked(values) is not storage:
                storage.copy_(values)
            vars(storage).pop(_pt_names.UNREAD, None)
        return state

    def _unpickle(self, source: Any) -> Any:
        if not self._pickle_module:
            return self._safe.load(source)
        members = {"find_class": _find_class, "persistent_load": staticmethod(self._storage)}
        return type("Unpickler", (self._pickle_module.Unpickler,), members)(source, **self._options).load()

    def _storage(self, reference: Any) -> Any:
        """A storage is a tensor with one axis."""
        if _text(reference[0]) == "module":  # the old format keeps a class's source beside it
            return reference[1]
        _, kind, key, location, count, *view = reference
        if not isinstance(kind, _pt_names.StorageType) or type(count) is not int or count < 0:
            raise ValueError("a storage has no dtype or no length")
        if (key := _text(key)) not in self._storages:
            self._take(count * kind.dtype.itemsize)
            values = (
                self._values(f"data/{key}", count, kind.dtype)
                if self.is_zip
                else _unset(count, kind.dtype).zero_()
            )
            self._storages[key] = self._place(values, _text(location))
            if not self.is_zip:
                vars(self._storages[key])[_pt_names.UNREAD] = True
        storage = self._storages[key]
        if not count:  # PyTorch lets tensors of any dtype share an empty one
            return _unset(0, kind.dtype).to(storage.device)
        if storage.dtype is not kind.dtype:
            raise ValueError(f"storage {key:.40} has two dtypes")
        return storage.narrow(0, *view[0][1:]) if view and view[0] is not None else storage

    def _take(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ValueError("it claims more data than a file of its size holds")

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._records:
            raise ValueError(f"it has no {name:.40}")
        return self._records[name]

    def _record(self, name: str) -> bytes:
        self._take(size := self._entry(name).file_size)
        return bytes(raw_bytes(self._values(name, size, dtypes.uint8)))

    def _values(self, name: str, count: int, dtype: dtypes.dtype) -> Tensor:
        entry, size = self._entry(name), count * dtype.itemsize
        if entry.file_size != size:
            raise ValueError(f"{name:.40} has {entry.file_size:,} bytes, and should have {size:,}")
        self._file.seek(entry.header_offset)
        magic, *lengths = LOCAL_HEADER.unpack(self._file.read(LOCAL_HEADER.size))
        if magic != _ZIP_MAGIC or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name:.40} has an unknown header")
        start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)
        if self._mapping and count and not entry.compress_type and start % dtype.itemsize == 0:
            element = numpy_view(_unset(0, dtype)).dtype
            return _checked(from_numpy(np.frombuffer(self._mapping, element, count, start)))
        data = raw_bytes(values := _unset(count, dtype))
        if entry.compress_type:
            with self._archive.open(entry) as packed:
                self._read_into(data, packed)
        else:
            self._file.seek(start)
            self._read_into(data)
            if entry.CRC and zlib.crc32(data.data) != entry.CRC:  # PyTorch can be told to write none
                raise ValueError(f"{name:.40} does not match its checksum")
        return _checked(values)

    def _read_into(self, data: Array, source: Any = None) -> None:
        while data.size:
            if not (count := (source or self._file).readinto(data.data)):
                raise ValueError("it is cut short")
            data = data[count:]


class _Bounded:
    """A file's `read` allocates all that it is asked for, however little is left."""

    def __init__(self, file: Any, end: int) -> None:
        self._file, self._end, self.readline = file, end, file.readline

    def read(self, size: int) -> Any:
        return self._file.read(size if size < 4096 else min(size, self._end - self._file.tell()))


def _find_class(unpickler: Any, module: str, name: str) -> Any:
    """Gives lightgrad's class for PyTorch's, whether or not that is installed."""
    find = super(type(unpickler), unpickler).find_class
    if module.partition(".")[0] != "torch":
        return find(module, name)
    if (found := _pt_names.find(dotted := f"{module}.{name}")) is not None:
        return found
    if name == "_VariableFunctionsClass":  # whose attributes are the top package's functions
        return sys.modules["lightgrad"]
    if dotted in _HOMES:
        module, _, name = _HOMES[dotted].rpartition(".")
    own = _HOMES.get(module, module).replace("torch", "lightgrad", 1)
    package = own.replace(".nn.modules.", ".nn.").rpartition(".")[0]
    for candidate in [package, own] if ".nn.modules." in own else [own, package][: own.count(".") or 1]:
        with contextlib.suppress(ImportError, AttributeError):
            return find(candidate, name)
    raise UnsupportedError(dotted)


def raw_bytes(x: Tensor) -> Array:
    return numpy_view(x).view(np.uint8)


def _unset(count: int, dtype: dtypes.dtype) -> Tensor:
    return empty(count, dtype=dtype, device="cpu")


def _checked(values: Tensor) -> Tensor:
    """Any byte but 0 is true, and the kernels count on 1."""
    if values.dtype is dtypes.bool_ and (data := raw_bytes(values)).max(initial=0) > 1:
        np.minimum(data, 1, out=data)
    return values


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise ValueError(f"a {type(value).__name__} stands where a name belongs")
    return value if isinstance(value, str) else value.decode()
