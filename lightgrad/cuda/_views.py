"""What the host knows of an array on the device, and the arithmetic on its strides."""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from lightgrad._core.kernels import dtypes

Sizes: TypeAlias = tuple[int, ...]
DType: TypeAlias = dtypes.dtype

PACK_BYTES = 16  # the widest access of one thread


wide = dtypes.computed_in


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def row_major_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    address: int
    dtype: DType
    shape: Sizes
    strides: Sizes  # in elements
    owner: object = None  # holds a slot of scratch memory; the core's own arrays outlive each call

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def narrowed(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        address = self.address + start * self.strides[axis] * self.dtype.itemsize
        return View(address, self.dtype, shape, self.strides, self.owner)

    def transposed(self) -> View:
        """With the last two axes swapped."""
        shape, strides = ((*sizes[:-2], sizes[-1], sizes[-2]) for sizes in (self.shape, self.strides))
        return View(self.address, self.dtype, shape, strides, self.owner)

    def reshaped(self, *shape: int) -> View:
        """Only for a row-major view."""
        return View(self.address, self.dtype, shape, row_major_strides(shape), self.owner)

    def broadcast_strides(self, ndim: int) -> Sizes:
        """The strides with which this view follows a shape of `ndim` axes that it broadcasts to."""
        if 1 not in self.shape and len(self.shape) == ndim:
            return self.strides
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (ndim - len(self.shape)) + tuple(own)


class Number(View):
    """An operand of an elementwise kernel that travels among its arguments. The address holds its bits."""


def number(value: float) -> Number:
    (bits,) = struct.unpack("q", struct.pack("d", value))
    return Number(bits, dtypes.float64, (), ())


class Axis(NamedTuple):
    size: int
    strides: Sizes  # one for each array


@lru_cache(maxsize=4096)
def merged_axes(shape: Sizes, *strides: Sizes) -> tuple[Axis, ...]:
    """The fewest axes that walk several arrays over one shape, with the first array's innermost first."""
    axes = [Axis(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True) if size != 1]
    axes.sort(key=lambda axis: abs(axis.strides[0]))
    merged = axes[:1] or [Axis(1, (0,) * len(strides))]
    for axis in axes[1:]:
        inner = merged[-1]
        if axis.strides == tuple(inner.size * stride for stride in inner.strides):
            merged[-1] = Axis(inner.size * axis.size, inner.strides)
        else:
            merged.append(axis)
    return tuple(merged)


def pack_lanes(dtype: DType, length: int, *views: View | None) -> int:
    """How many elements of `dtype` a thread takes at once along last axes of this length: a pack, or 1."""
    lanes = PACK_BYTES // dtype.itemsize
    if length % lanes:
        return 1
    for view in views:
        if view is None:
            continue
        outer = zip(view.shape[:-1], view.strides, strict=False)
        if view.address % PACK_BYTES or any(size > 1 and stride % lanes for size, stride in outer):
            return 1
    return lanes
