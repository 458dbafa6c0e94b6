"""Ops that work on a tensor's layout in memory, or change it in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lightgrad._core import factories
from lightgrad._core.interop import strided_alias
from lightgrad._core.ops import views
from lightgrad._core.ops.regions import view_like
from lightgrad._core.ops.writes import reshape_in_place
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, AutogradError, DeviceError, DTypeError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import options_like
from lightgrad.tensor import Tensor


@method
def storage_offset(self: Tensor) -> int:
    """How many elements of the storage lie before the first."""
    return (self.data_ptr() - self._buffer.data_ptr()) // self.element_size()


def _alias(op: str, x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int) -> Tensor:
    try:
        return strided_alias(x, size, stride, offset)
    except ShapeError as error:
        raise ShapeError(str(error).replace("strided_alias", op)) from None


@op
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the input's storage with any shape and strides, which may overlap."""
    offset = expect_tensor("as_strided", input).storage_offset() if storage_offset is None else storage_offset
    return view_like("as_strided", input, _alias("as_strided", input, size, stride, offset))


@op(method=False)
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    """`empty` with these strides."""
    if len(size) != len(stride) or min((*size, *stride, 0)) < 0:
        raise ShapeError(f"empty_strided: cannot lay out shape {tuple(size)} with strides {tuple(stride)}")
    reach = sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    memory = factories.empty(reach + 1 if math.prod(size) else 0, **options)
    return strided_alias(memory, size, stride, 0).requires_grad_(memory.requires_grad)


@method
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    return empty_strided(size, stride, **options_like("new_empty_strided", self, options))


@method
def squeeze_(self: Tensor, dim: Any = None) -> Tensor:
    return reshape_in_place("squeeze_", self, views.squeeze, dim)


@method
def unsqueeze_(self: Tensor, dim: int) -> Tensor:
    return reshape_in_place("unsqueeze_", self, views.unsqueeze, dim)


@method
def transpose_(self: Tensor, dim0: int, dim1: int) -> Tensor:
    return reshape_in_place("transpose_", self, views.transpose, dim0, dim1)


_swapaxes_ = method(transpose_, name="swapaxes_")
_swapdims_ = method(transpose_, name="swapdims_")


@method
def t_(self: Tensor) -> Tensor:
    return reshape_in_place("t_", self, Tensor.t)


def _repointed(op: str, x: Tensor, values: Tensor) -> Tensor:
    if x.requires_grad and (is_grad_enabled() or not x.is_leaf):
        raise AutogradError(f"{op}: cannot give other elements to a tensor that requires grad")
    x.data = values
    return x


def _dense_strides(size: Sequence[int]) -> list[int]:
    return [math.prod(max(length, 1) for length in size[axis + 1 :]) for axis in range(len(size))]


@method
def resize_(self: Tensor, *sizes: Any) -> Tensor:
    """Lays a row-major shape over the storage from the first element on. If that is too short, the tensor
    moves to a longer copy, whose new elements are uninitialised; views that were taken before stay behind."""
    shape = factories.empty(*sizes, device="meta").shape
    if shape == self.shape:
        return self
    offset, count = self.storage_offset(), math.prod(shape)
    room = self._buffer.nbytes // self.element_size() - offset
    if count <= room:
        return _repointed("resize_", self, strided_alias(self, shape, _dense_strides(shape), offset))
    grown = factories.empty(shape, dtype=self.dtype, device=self.device)
    grown.view(-1)[:room] = strided_alias(self, (room,), (1,), offset)
    return _repointed("resize_", self, grown.detach())


@method
def resize_as_(self: Tensor, the_template: Tensor) -> Tensor:
    return resize_(self, expect_tensor("resize_as_", the_template).shape)


@method
def as_strided_(
    self: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    return _repointed("as_strided_", self, as_strided(self.detach(), size, stride, storage_offset))


@method
def set_(
    self: Tensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Points the tensor at the memory of a tensor or a storage, or at none."""
    if size is None and (storage_offset or stride is not None):
        raise ArgumentError("set_: an offset or strides need a size")
    if source is None:
        source = self.new_empty(0)
    elif not isinstance(source, Tensor):
        memory = expect_tensor("set_", getattr(source, "_bytes", source))
        source = memory[: len(memory) - len(memory) % self.element_size()].view(self.dtype)
    if source.dtype is not self.dtype:
        raise DTypeError(f"set_: the source is {source.dtype}, but the tensor is {self.dtype}")
    if source.device != self.device:
        raise DeviceError(f"set_: the source is on {source.device}, but the tensor is on {self.device}")
    if size is not None:
        offset = source.storage_offset() + storage_offset
        source = _alias("set_", source, size, stride or _dense_strides(size), offset)
    return _repointed("set_", self, source)


@method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both have the same elements in the same layout."""
    own, other = ((x._buffer, x.data_ptr(), x.shape, x.stride()) for x in (self, tensor))
    return own == other


@method
def as_subclass(self: Tensor, cls: Any) -> Tensor:
    """The same elements, with their graph, as an instance of a subclass."""
    return views.view_as_class(self, cls)


@method
def get_device(self: Tensor) -> int:
    """The index of the GPU, or -1."""
    return 0 if self.is_cuda else -1


@method
def pin_memory(self: Tensor) -> Tensor:
    """The tensor itself: transfers do not use pinned memory."""
    return self


@method
def is_pinned(self: Tensor) -> bool:
    return False


@method
def resize(self: Tensor, *sizes: Any) -> Tensor:
    """An older spelling of `reshape`."""
    return self.reshape(*sizes)


@method
def resize_as(self: Tensor, tensor: Tensor) -> Tensor:
    return self.reshape(tensor.shape)
