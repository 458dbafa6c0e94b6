"""Frozen weights in llama.cpp's block formats."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Self

from lightgrad import nn
from lightgrad._core.factories import empty
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.quantized import quantize, quantized_linear, quantized_rows
from lightgrad._core.ops.slicing import cat
from lightgrad._core.tape.threads import swap_packer
from lightgrad._declaring import batchable
from lightgrad.errors import UnsupportedError
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor

BITS = {"q8_0": 8, "q4_0": 4}
_AT_ONCE = 1 << 22  # values in a piece
_linear, _rows = batchable(quantized_linear), batchable(quantized_rows)


def check_usable(dtype: dtypes.dtype, device: Device) -> None:
    if device.type != "cpu" or dtype not in (dtypes.float32, *dtypes.NARROW_FLOATS):
        raise UnsupportedError(
            f"quantised weights run on the CPU in float32, bfloat16 or float16, not on {device} in {dtype}"
        )


class QuantizedWeight(nn.Module):
    """Stands in for a layer's weight. `dtype` is that of the model, and has no effect on the values."""

    def __init__(self, values: Tensor, format: str, dtype: dtypes.dtype) -> None:
        super().__init__()
        self.shape, self.format, self.dtype, self.device = values.shape, format, dtype, values.device
        codes, scales = quantize(values.float() if values.dtype is dtypes.float64 else values, BITS[format])
        self.codes, self.scales = nn.Parameter(codes, False), nn.Parameter(scales, False)

    def multiply(self, input: Tensor, backward: bool = False) -> Tensor:
        """input @ weight.T, or input @ weight if `backward`."""
        rows, columns = self.shape
        return _linear(input, self.codes, self.scales, rows, columns, backward)

    def dequantize(self, rows: Tensor | None = None) -> Tensor:
        """The exact values in float32, of all rows or of those with these indices."""
        rows = arange(self.shape[0], device=self.device) if rows is None else rows
        return _rows(rows, self.codes, self.scales, *self.shape)

    def pieces(
        self, update: Callable[[], Tensor] | None, read: Callable[[], Tensor] | None
    ) -> Iterator[Tensor]:
        """Those values, or the ones that `read` gives, plus an update, some rows at a time."""
        ids = arange(self.shape[0], device=self.device).split(_AT_ONCE // self.shape[1] + 1)
        added = update().detach() if update else None
        stored = read() if read else None
        for rows in ids:
            values = self.dequantize(rows) if stored is None else stored[rows].float()
            yield values if added is None else values.add_(added[rows])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        like = fn(empty(0, dtype=self.dtype, device=self.device))
        check_usable(like.dtype, like.device)
        if fn(self.codes.new_empty(0)).dtype is not self.codes.dtype:
            raise UnsupportedError("the codes of quantised weights cannot be converted: use `to`, not `type`")
        self.dtype = like.dtype
        return self

    def extra_repr(self) -> str:
        return f"{tuple(self.shape)}, {self.format}"


def stack(weights: list[nn.Module]) -> None:
    """Moves weights that multiply the same input into one block of memory, where `stacked` finds them."""
    for name in ("codes", "scales"):
        parts = [weight.get_parameter(name) for weight in weights]
        for part, place in zip(parts, cat(parts).split([*map(len, parts)]), strict=True):
            part.data = place


def stacked(parts: list[Tensor]) -> Tensor | None:
    """cat(parts), if that takes no copy."""
    first, last = parts[0], parts[-1]
    for a, b in pairwise(parts):
        if b.data_ptr() != a.data_ptr() + a.nbytes or a.shape[1:] != b.shape[1:]:
            return None
    if last.data_ptr() - first.data_ptr() != (last.storage_offset() - first.storage_offset()) * last.itemsize:
        return None  # neighbours by chance
    return first.as_strided((sum(map(len, parts)), *first.shape[1:]), first.stride())


@contextmanager
def recomputed(result: Tensor, function: Callable[..., Tensor], *operands: Tensor) -> Iterator[None]:
    """Ops in this context keep the operands in place of `result`, unless a checkpoint or a hook decides."""
    again = partial(function, *(x.detach() for x in operands))
    identity = result.data_ptr(), result.shape, result.stride(), result._version

    def pack(x: Tensor) -> Callable[[], Tensor]:
        return again if (x.data_ptr(), x.shape, x.stride(), x._version) == identity else lambda: x

    outer = swap_packer(pack)
    if outer is not None:
        swap_packer(outer)
    try:
        yield
    finally:
        swap_packer(outer)
