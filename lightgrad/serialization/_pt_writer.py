"""Writing what `torch.load` reads, without PyTorch."""

from __future__ import annotations

import io
import pickle
import struct
import sys
import types
import zipfile
from collections import OrderedDict
from typing import Any

from lightgrad._core.interop import strided_alias
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.nn import Buffer, Parameter
from lightgrad.serialization import _pt_names
from lightgrad.serialization._pt_reader import LOCAL_HEADER, OLD_MAGIC, OLD_VERSION, raw_bytes
from lightgrad.tensor import Tensor

_ALIGNMENT = 64  # of each record, so that it can be mapped
_ZIP64_FIELD = 20  # bytes
_NAMES = {id(value): name for name, value in (_pt_names.FUNCTIONS | _pt_names.CONSTANTS).items()}


def _pytorchs_name(obj: Any) -> str | None:
    if id(obj) not in _NAMES and callable(obj) and isinstance(name := getattr(obj, "__name__", None), str):
        for path in (".nn", ".nn.functional", ""):
            if vars(sys.modules[f"lightgrad{path}"]).get(name) is obj:
                return f"torch{path}.{name}"
    return _NAMES.get(id(obj))


def _pickles_plainly(cls: type[Tensor]) -> bool:
    return cls.__reduce__ is Tensor.__reduce__ and cls.__reduce_ex__ is Tensor.__reduce_ex__


class _Storage:
    """A whole buffer, as a tensor with one axis."""

    def __init__(self, x: Tensor, key: int) -> None:
        self.values = strided_alias(x, (x._buffer.nbytes // x.element_size(),), (1,), 0)
        self.key = str(key)


class _Pickler(pickle._Pickler):
    """The one in Python, since the one in C writes only names that it can import."""

    def start(self, is_zip: bool) -> None:
        self.storages: dict[Any, _Storage] = {}
        self._no_view = () if is_zip else (None,)

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not _Storage:
            return None
        x = obj.values
        location = "cuda:0" if x.is_cuda else "cpu"
        return "storage", _pt_names.STORAGE_TYPES[x.dtype], obj.key, location, x.numel(), *self._no_view

    def save(self: Any, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, Tensor) and id(obj) not in self.memo and _pickles_plainly(type(obj)):
            self.save_reduce(*self._reduced(obj), obj=obj)
        elif id(obj) not in self.memo and (dotted := _pytorchs_name(obj)):
            module, _, name = dotted.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
            self.memoize(obj)
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def _reduced(self, x: Tensor) -> tuple[Any, tuple[Any, ...]]:
        state = x.__getstate__() or None
        if isinstance(x, Parameter):
            return _pt_names.rebuild_parameter, (x.detach(), x.requires_grad, OrderedDict(), state)
        if x.device.type == "meta":
            plain: Any = _pt_names.rebuild_meta, (x.dtype, tuple(x.shape), x.stride(), x.requires_grad)
        else:
            values = x.detach()
            if min(x.stride(), default=0) < 0 or not x.numel():  # PyTorch has no negative strides
                values = values.new_empty(x.shape).copy_(values)
            layout = _pt_names.first_element(values), tuple(x.shape), values.stride()
            plain = _pt_names.rebuild_tensor, (self._storage(values), *layout, x.requires_grad, OrderedDict())
        cls = Tensor if type(x) is Buffer else type(x)  # PyTorch's Buffer makes plain tensors
        if cls is Tensor and not state:
            return plain  # type: ignore[no-any-return]
        return _pt_names.rebuild_subclass, (plain[0], cls, plain[1], state or {})

    def _storage(self, x: Tensor) -> _Storage:
        storage = self.storages.setdefault(x._buffer, _Storage(x, len(self.storages)))
        if storage.values.dtype is not x.dtype:
            raise ArgumentError(
                f"save: tensors of {storage.values.dtype} and {x.dtype} share memory; clone() one of them"
            )
        return storage


def write(obj: object, file: Any, pickle_module: Any, protocol: int, is_zip: bool) -> None:
    kind: Any = _Pickler
    if pickle_module is not pickle:
        if not issubclass(pickle_module.Pickler, pickle._Pickler):
            raise UnsupportedError(f"save: pickle_module may be pickle or dill, got {pickle_module.__name__}")
        kind = type("Pickler", (_Pickler, pickle_module.Pickler), {})
    if protocol in (0, 1):
        raise ArgumentError(f"save: pickle_protocol must be at least 2, got {protocol}")
    pickler = kind(pickled := io.BytesIO(), protocol)
    pickler.start(is_zip)
    pickler.dump(obj)
    storages = pickler.storages.values()
    if not is_zip:
        system = {"protocol_version": OLD_VERSION, "little_endian": True}
        head = b"".join(pickle.dumps(part, protocol) for part in (OLD_MAGIC, OLD_VERSION, system))
        file.write(head + pickled.getvalue() + pickle.dumps([storage.key for storage in storages], protocol))
        for storage in storages:
            file.write(storage.values.numel().to_bytes(8, "little"))
            file.write(raw_bytes(storage.values.cpu()).data)
        return
    # Unable to seek, zipfile counts offsets from the archive's start, as PyTorch does.
    stream: Any = types.SimpleNamespace(write=lambda data: file.write(data) or len(data), flush=lambda: None)
    with zipfile.ZipFile(stream, "w") as archive:
        _add(archive, "data.pkl", pickled.getbuffer())
        _add(archive, "byteorder", sys.byteorder.encode())
        for storage in storages:
            _add(archive, f"data/{storage.key}", raw_bytes(storage.values.cpu()).data)
        _add(archive, "version", b"3\n")
    getattr(file, "flush", stream.flush)()


def _add(archive: Any, name: str, data: Any) -> None:
    entry, is_large = zipfile.ZipInfo(f"archive/{name}"), len(data) > zipfile.ZIP64_LIMIT
    end = archive.fp.tell() + LOCAL_HEADER.size + len(entry.filename) + 4 + _ZIP64_FIELD * is_large
    entry.extra = struct.pack(f"<2sH{-end % _ALIGNMENT}x", b"FB", -end % _ALIGNMENT)
    with archive.open(entry, "w", force_zip64=is_large) as record:
        record.write(data)
