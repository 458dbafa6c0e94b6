"""The factorisations of rectangular matrices, with their derivatives. Shapes have been checked."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError
from lightgrad.ops.basics import BuiltinOp
from lightgrad.ops.creation import eye
from lightgrad.ops.host import host_call, host_results
from lightgrad.ops.linalg import (
    Eigh,
    SolveTriangular,
    Svd,
    computed,
    factored,
    leading_columns,
    triangular_solution,
)
from lightgrad.tensor import Tensor


def _over_transpose(x: Tensor, upper: Tensor) -> Tensor:
    """x @ inv(upper.mH)."""
    return triangular_solution(upper, x.mH, True, False).mH


class Qr(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
        q, r = computed("qr", "linalg.qr: the factorisation failed", a, mode=mode)
        ctx.save_for_backward(q, r)
        return q, r

    @staticmethod
    def backward(ctx: Any, grad_q: Tensor, grad_r: Tensor) -> tuple[Tensor, None]:
        q, r = ctx.saved_tensors
        k = min(r.shape[-2:])
        grad_q = leading_columns("linalg.qr", "mode='reduced'", grad_q, k)
        q, head, grad_rest = q[..., :k], r[..., :k, :k], grad_r[..., :k, k:]
        grad_q = grad_q + q @ (r[..., :k, k:] @ grad_rest.mH)  # the rest of r is q.mH @ the rest of a
        inner = (head @ grad_r[..., :k, :k].mH - grad_q.mH @ q).tril()
        return cat(
            [
                _over_transpose(grad_q + q @ (inner.tril(-1).mH + inner.tril(-1) + inner.real.triu()), head),
                q @ grad_rest,
            ],
            -1,
        ), None


def _flat_batch(xp: Any, x: Any, axes: int) -> tuple[Any, Any]:
    """A copy with one axis before the last `axes`, and the positions along that one."""
    count = math.prod(x.shape[:-axes])
    return x.reshape(count, *x.shape[-axes:]).copy(), xp.arange(count)


def _swap(rows: Any, each: Any, step: int, others: Any) -> None:
    held = rows[each, others]
    rows[each, others] = rows[:, step]
    rows[:, step] = held


def _eliminated(xp: Any, a: Any, pivot: bool) -> tuple[Any, Any]:
    """LU factors and LAPACK's pivots, a column at a time, for what the kernel does not take."""
    lu, each = _flat_batch(xp, a, 2)
    swaps = xp.zeros((len(lu), min(a.shape[-2:])), dtype=xp.int32)
    for k in range(swaps.shape[1]):
        swaps[:, k] = k + (abs(lu[:, k:, k]).argmax(axis=1) if pivot else 0)
        _swap(lu, each, k, swaps[:, k])
        divisors = lu[:, k, k, None]
        lu[:, k + 1 :, k] /= xp.where(divisors == 0, 1, divisors) if pivot else divisors
        lu[:, k + 1 :, k + 1 :] -= lu[:, k + 1 :, k, None] * lu[:, None, k, k + 1 :]
    return lu.reshape(a.shape), (swaps + 1).reshape(*a.shape[:-2], swaps.shape[1])


def _pivots_from_order(xp: Any, order: Any) -> Any:
    """Step k of LAPACK's pivots names the place, from 1, of the row that is then swapped to place k."""
    places, each = xp.argsort(order, axis=1), xp.arange(len(order))  # where the row at each place belongs
    swaps = order.copy()  # where the row that belongs at each place is
    for k in range(order.shape[1]):
        places[each, swaps[:, k]] = places[:, k].copy()
        swaps[each, places[:, k]] = swaps[:, k].copy()
    return swaps + 1


def row_order(op: str, pivots: Tensor, rows: int) -> Tensor:
    """The order with a[order] = L @ U."""

    def replayed(xp: Any, steps: Any) -> Any:
        swaps, each = _flat_batch(xp, steps, 1)
        if ((swaps < 1) | (swaps > rows)).any():
            raise ArgumentError(f"{op}: the pivots must be from 1 to {rows}, as lu_factor gives them")
        order = xp.tile(xp.arange(rows), (len(swaps), 1))
        for k in range(swaps.shape[1]):
            _swap(order, each, k, swaps[:, k] - 1)
        return order.reshape(*steps.shape[:-1], rows)

    return host_call(replayed, pivots)


def rows_in(order: Tensor, x: Tensor) -> Tensor:
    return x.gather(-2, order.unsqueeze(-1).expand(x.shape))


def triangles(lu: Tensor) -> tuple[Tensor, Tensor]:
    """L and U, from the one matrix that holds both."""
    k = min(lu.shape[-2:])
    return lu[..., :k].tril(-1) + eye(lu.shape[-2], k, dtype=lu.dtype, device=lu.device), lu[
        ..., :k, :
    ].triu()


class Lu(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
        if pivot and a.shape[-2] == a.shape[-1]:
            (lu, order, _), _ = factored("linalg.lu_factor", a)
            pivots = host_call(_pivots_from_order, order, dtype=dtypes.int32).view(a.shape[:-1])
        else:
            lu, pivots = host_results(partial(_eliminated, pivot=pivot), a)
        ctx.save_for_backward(lu, pivots)
        return lu, pivots

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
        lu, pivots = ctx.saved_tensors
        k = min(lu.shape[-2:])
        lower, upper = triangles(lu[..., :k, :k])
        # What lies right of the leading square, or below it, was solved for with one of its factors.
        right = SolveTriangular.apply(lower.mT, grad[..., :k, k:], True, True)
        below = _over_transpose(grad[..., k:, :k], upper)
        grad_lower = grad[..., :k, :k] - right @ lu[..., :k, k:].mT
        grad_upper = grad[..., :k, :k] - lu[..., k:, :k].mT @ below
        inner = (lower.mT @ grad_lower).tril(-1) + (grad_upper @ upper.mT).triu()
        square = _over_transpose(SolveTriangular.apply(lower.mT, inner, True, True), upper)
        whole = cat([square, below], -2) if lu.shape[-2] > k else cat([square, right], -1)
        return rows_in(row_order("linalg.lu_factor", pivots, lu.shape[-2]).argsort(-1), whole), None


def is_significant(sizes: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    """Which singular values pass both tolerances."""
    if sizes.shape[-1] == 0:
        return sizes > 0
    return sizes > (sizes.amax(-1) * rtol).maximum(atol).unsqueeze(-1)


class Pinv(BuiltinOp):
    """For float64 matrices that are not wide. It also gives the singular values, and the ranks."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, atol: Tensor, rtol: Tensor, hermitian: bool) -> tuple[Tensor, ...]:
        if hermitian:
            s, u = Eigh.apply(a, "L")
            vh = u.mH
        else:
            u, s, vh = Svd.apply(a, False)
        kept = is_significant(s.abs(), atol, rtol)
        inverse = (vh.mH * s.reciprocal().masked_fill(~kept, 0).unsqueeze(-2)) @ u.mH
        ctx.mark_non_differentiable(s)
        ctx.save_for_backward(a, inverse)
        return inverse, s, kept.sum(-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor, None, None, None]:
        # Golub and Pereyra's formula, which unlike the derivative of the SVD holds at equal singular values.
        a, p = ctx.saved_tensors
        left, right = grad.mH @ (p @ p.mH), p.mH @ (p @ grad.mH)
        return left - a @ (p @ left) + right - right @ (p @ a) - p.mH @ (grad @ p.mH), None, None, None
