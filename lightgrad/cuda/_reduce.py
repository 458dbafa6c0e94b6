"""Launches kernels/reduce.cu."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import WARP, Grid, Kernel, Variant, listed_in, thread_each, threads_for
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import Axis, DType, View, ceil_div, merged_axes

SUM, SUM_SQUARES, MAX, MIN = map(listed_in("LG_REDUCE_OPS").index, ("sum", "sum_squares", "max", "min"))

BUSY_THREADS = 1 << 18  # about as many as the largest GPUs hold at once
THREAD_SHARE = 16  # a reduction is not cut so finely that a thread gets fewer elements than this
SHORT, FEW = 4096, 1 << 17  # within this length and this many elements, a second launch costs the most

_TOTALS: list[Variant] = [(dtypes.int64,), (dtypes.float64,)]
_by_blocks = Kernel("reduce.cu", "reduce_by_blocks", _TOTALS)
_by_threads = Kernel("reduce.cu", "reduce_by_threads", _TOTALS)


def _total_type(out: DType, x: DType) -> DType:
    """As in PyTorch, the elements of an integer sum become integers before they are added."""
    real = out.is_floating_point or (out is dtypes.bool_ and x.is_floating_point)
    return dtypes.float64 if real else dtypes.int64


def reduce(op: int, out: View, x: View, divisor: float = 1.0) -> None:
    results = out.size
    if results == 0:
        return
    length = x.size // results
    kept = tuple(Axis(size, strides[1:]) for size, strides in merged_axes(out.shape, out.strides, x.strides))
    sizes = tuple(size if left == 1 else 1 for size, left in zip(x.shape, out.shape, strict=True))
    reduced = merged_axes(sizes, x.strides)

    # Neighbouring threads should read neighbouring elements.
    side_by_side = abs(reduced[0].strides[0]) < abs(kept[0].strides[0])
    small = length <= SHORT and x.size <= FEW
    by_blocks = length >= WARP and (side_by_side or results < WARP or small)
    sharers = threads_for(ceil_div(length, 4), 256) if by_blocks else 1
    slices = max(min(BUSY_THREADS // (results * sharers), length // (THREAD_SHARE * sharers)), 1)
    slices = 1 if small else slices
    total = _total_type(out.dtype, x.dtype)
    launch = (_by_blocks if by_blocks else _by_threads)[total]
    grid = Grid(results * slices, sharers) if by_blocks else thread_each(results * slices)

    if slices == 1:
        launch(grid, op, kept, reduced, 1, out, x, 1.0 if op in (MAX, MIN) else divisor)
    else:
        partial = empty((results, slices), total)
        launch(grid, op, kept, reduced, slices, partial, x, 1.0)
        reduce(SUM if op == SUM_SQUARES else op, out.reshaped(results, 1), partial, divisor)
