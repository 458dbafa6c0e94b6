"""Looking values up among others, and counting them into bins."""

from __future__ import annotations

from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import operand_on
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.host import host_call
from lightgrad.tensor import Operand, Tensor


def _comparable(op: str, first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    """Both as tensors of their common type. Integers are compared as int64, in which no number wraps."""
    device = expect_tensor(op, first if is_tensor(first) else second).device
    dtype = elementwise.result_type(first, second)
    dtype = dtype if dtype.is_floating_point else dtypes.int64
    return operand_on(op, first, dtype, device).detach(), operand_on(op, second, dtype, device).detach()


@op(method=False)
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Where an element is among the `test_elements`, or with `invert` is not."""

    def among(xp: Any, a: Any, b: Any) -> Any:
        # CuPy sorts `b` by its bits, and its search would stumble over a negative NaN in front.
        return xp.isin(a, xp.where(b == b, b, xp.nan) if b.dtype.kind == "f" else b, invert=invert)

    return host_call(among, *_comparable("isin", elements, test_elements))


def _bisected(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search in all rows at once."""
    below, length = values.new_zeros(values.shape, dtype=dtypes.int64), rows.shape[-1]
    while length:  # the answer is from `below` to `below + length`
        half = (length + 1) // 2
        middle = rows[..., half - 1 :].gather(-1, below)
        below = elementwise.where(middle > values if right else middle >= values, below, below + half)
        length -= half
    return below


def _search(op: str, rows: Tensor, points: Operand, right: bool, out_int32: bool) -> Tensor:
    rows, values = _comparable(op, expect_tensor(op, rows), points)
    if rows.ndim == 1:
        side = "right" if right else "left"
        found = host_call(lambda xp, *arrays: xp.searchsorted(*arrays, side=side), rows, values)
    elif rows.ndim and rows.shape[:-1] == values.shape[:-1]:
        found = _bisected(rows, values, right)
    else:
        raise ShapeError(f"{op}: cannot look up shape {tuple(values.shape)} in shape {tuple(rows.shape)}")
    return found.int() if out_int32 else found


@op(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value belongs in a sorted vector, or in its own row: before equal ones, or after."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(
            f"searchsorted: side must be 'left' or 'right' and agree with right, got {side!r}"
        )
    if sorter is not None:
        if (
            expect_tensor("searchsorted", sorter).shape
            != expect_tensor("searchsorted", sorted_sequence).shape
        ):
            raise ShapeError(
                f"searchsorted: sorter must have the sequence's shape, got {tuple(sorter.shape)}"
            )
        sorted_sequence = sorted_sequence.detach().gather(-1, sorter)
    return _search("searchsorted", sorted_sequence, input, right or side == "right", out_int32)


@op(method=False)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`searchsorted` in a vector of boundaries."""
    if expect_tensor("bucketize", boundaries).ndim != 1:
        raise ShapeError(f"bucketize: the boundaries must be a vector, got shape {tuple(boundaries.shape)}")
    return _search("bucketize", boundaries, input, right, out_int32)
