"""The memory behind a tensor, as bytes, and memory that processes share."""

from __future__ import annotations

import os
from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

import numpy as np

from lightgrad._core import factories
from lightgrad._core.interop import from_memory, from_numpy, strided_alias
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._declaring import method
from lightgrad.errors import ArgumentError
from lightgrad.tensor import Array, Tensor

__all__ = ["TypedStorage", "UntypedStorage"]


class UntypedStorage:
    """Bytes on a device: those of `tensor.untyped_storage()`, or `size` new ones."""

    dtype = dtypes.uint8
    _is_private_mapping = False

    def __init__(self, size: int = 0, *, device: Device | str | None = None) -> None:
        self._bytes = factories.empty(size, dtype=dtypes.uint8, device=device)

    @classmethod
    def _over(cls, memory: Tensor, dtype: dtypes.dtype = dtypes.uint8) -> Self:
        made = cls.__new__(cls)
        made._bytes, made.dtype = memory, dtype
        return made

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> Self:
        """Maps a file's first bytes. Unless `shared`, the file is never written to, and a slice is a copy,
        so that weights are aligned and outlive a change of the file."""
        if not 0 < nbytes <= os.path.getsize(filename):
            raise ArgumentError(f"from_file: cannot map {nbytes} bytes of {os.fspath(filename)!r}")
        made = cls._over(from_numpy(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes)))
        made._is_private_mapping = not shared
        return made

    def _elements(self) -> Tensor:
        return self._bytes[: len(self) * self.dtype.itemsize].view(self.dtype)

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def __len__(self) -> int:
        return len(self._bytes) // self.dtype.itemsize

    def __getitem__(self, index: int | slice) -> Any:
        part = self._elements()[index]
        if not isinstance(index, slice):
            return part.item()
        return self._over((part.clone() if self._is_private_mapping else part).view(dtypes.uint8), self.dtype)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements()[index] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._elements().__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={len(self)}, dtype={self.dtype}, device='{self.device}')"

    size = __len__

    @property
    def device(self) -> Device:
        return self._bytes.device

    @property
    def _cdata(self) -> int:
        return self._bytes._buffer.serial

    def nbytes(self) -> int:
        return len(self._bytes)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return 0 if self._bytes.is_meta or not self.nbytes() else self._bytes.data_ptr()

    def tolist(self) -> Any:
        return self._elements().tolist()

    def untyped(self) -> UntypedStorage:
        return UntypedStorage._over(self._bytes)

    def clone(self) -> Self:
        return self._over(self._bytes.clone(), self.dtype)

    def to(self, *, device: Device | str, non_blocking: bool = False) -> Self:
        return self._over(self._bytes.to(device), self.dtype)

    def cpu(self) -> Self:
        return self.to(device="cpu")

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> Self:
        self._elements().copy_(source._elements().view(len(self)))
        return self

    def fill_(self, value: float) -> Self:
        self._elements().fill_(value)
        return self

    def is_shared(self) -> bool:
        return is_shared(self._bytes)


class TypedStorage(UntypedStorage):
    """The same memory, counted in the elements of the tensor whose `storage()` it is."""


def _all_bytes(x: Tensor) -> Tensor:
    return strided_alias(x, (x._buffer.nbytes // x.element_size(),), (1,), 0).view(dtypes.uint8)


@method
def untyped_storage(self: Tensor) -> UntypedStorage:
    return UntypedStorage._over(_all_bytes(self))


@method
def storage(self: Tensor) -> TypedStorage:
    return TypedStorage._over(_all_bytes(self), self.dtype)


def _in_arena(arena: Arena, dtype: dtypes.dtype, *layout: Any) -> Tensor:
    address = np.frombuffer(arena.buffer, np.uint8).ctypes.data
    memory = from_memory(address, (arena.size // dtype.itemsize,), (1,), dtype, "cpu", arena, False)
    return strided_alias(memory, *layout)


def _arena_of(x: Tensor) -> Arena | None:
    return owner if isinstance(owner := x._buffer._owner, Arena) else None


def _layout_of(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, tuple(x.shape), x.stride(), x.storage_offset()


@method
def is_shared(self: Tensor) -> bool:
    return _arena_of(self) is not None


@method
def share_memory_(self: Tensor) -> Tensor:
    """Moves the values to memory that child processes share. Views that were taken before stay behind."""
    if self.is_cpu and self.numel() and not is_shared(self):
        values = _all_bytes(self)
        shared = _in_arena(Arena(len(values)), *_layout_of(self))
        _all_bytes(shared).copy_(values)
        self.data = shared
        ForkingPickler.register(type(self), _reduce_for_child)
        ForkingPickler.register(Tensor, _reduce_for_child)
    return self


def _reduce_for_child(x: Tensor) -> tuple[Any, ...]:
    if (arena := _arena_of(x)) is None:
        return x.__reduce__()
    return _rebuild_shared, (type(x), x.requires_grad, arena, *_layout_of(x)), vars(x) or None


def _rebuild_shared(cls: type[Tensor], requires_grad: bool, *place: Any) -> Tensor:
    ForkingPickler.register(cls, _reduce_for_child)
    return Tensor._make_subclass(cls, _in_arena(*place), requires_grad)
