"""Triangular solves and factorisations: products, and kernels/linalg.cu for diagonal blocks and panels."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import copy, fill
from lightgrad.cuda._launch import Grid, Kernel, struct, thread_each, threads_for
from lightgrad.cuda._matmul import gemm
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import View

BLOCK = 32

_substitute, _factor, _solve_symmetric, _factor_panel, _summarise, _move_rows = (
    Kernel(
        "linalg.cu",
        name,
        [(dtypes.float32,), (dtypes.float64,)],
        Matrices=struct("data", "batch_stride row_stride column_stride"),
    )
    for name in ("substitute", "factor", "solve_symmetric", "factor_panel", "summarise", "move_rows")
)

Span = tuple[int, int]


def _blocks(n: int) -> list[Span]:
    return [(start, min(start + BLOCK, n)) for start in range(0, n, BLOCK)]


def _part(x: View, rows: Span, columns: Span) -> View:
    return x.narrowed(1, *rows).narrowed(2, *columns)


def _matrices(x: View) -> tuple[int, ...]:
    return (x.address, *x.strides)


def solve_triangular(x: View, a: View, upper: bool, unit: bool) -> None:
    """`x` may have any strides."""
    batch, n, columns = x.shape
    for block in _blocks(n)[:: -1 if upper else 1]:
        solved, rest = x.narrowed(1, *block), (0, block[0]) if upper else (block[1], n)
        _substitute[x.dtype](
            thread_each(batch * columns), _matrices(solved), _matrices(_part(a, block, block)), *solved.shape,
            upper, unit,
        )  # fmt: skip
        gemm(x.narrowed(1, *rest), _part(a, rest, block), solved, -1, 1)


def cholesky(lower: View, a: View) -> None:
    batch, n, _ = a.shape
    copy(lower, a)
    for block in _blocks(n):
        rest = block[1], n
        diagonal, below = _part(lower, block, block), _part(lower, rest, block)
        _factor[a.dtype](thread_each(batch), _matrices(diagonal), *diagonal.shape[:2])
        solve_triangular(below.transposed(), diagonal, False, False)
        gemm(_part(lower, rest, rest), below, below.transposed(), -1, 1)
        fill(_part(lower, block, rest), 0)


def cholesky_backward(grad_a: View, grad_lower: View, lower: View) -> None:
    """Solves the contract's equation for one column of blocks at a time, from the last."""
    batch, n, _ = lower.shape
    copy(grad_a, grad_lower)
    for block in reversed(_blocks(n)):
        rest = block[1], n
        diagonal, below = _part(grad_a, block, block), _part(grad_a, rest, block)
        triangle, factor_below = _part(lower, block, block), _part(lower, rest, block)
        gemm(below, _part(grad_a, rest, rest), factor_below, -1, 0.5)
        solve_triangular(below.transposed(), triangle.transposed(), True, False)
        copy(_part(grad_a, block, rest), below.transposed())
        gemm(diagonal, below.transposed(), factor_below, -1, 0.5)
        _solve_symmetric[lower.dtype](
            thread_each(batch), _matrices(diagonal), _matrices(triangle), *diagonal.shape[:2]
        )


def lu_factor(lu: View, order: View, summary: View, a: View) -> None:
    batch, n, _ = a.shape
    copy(lu, a)
    fill(summary, 1)
    for block in _blocks(n):
        rest = block[1], n
        _factor_panel[a.dtype](Grid(batch, threads_for(n)), _matrices(lu), order, summary, batch, n, *block)
        solve_triangular(_part(lu, block, rest), _part(lu, block, block), False, True)
        gemm(_part(lu, rest, rest), _part(lu, rest, block), _part(lu, block, rest), -1, 1)
    _summarise[a.dtype](thread_each(batch), summary, _matrices(lu), batch, n)


def lu_solve(x: View, lu: View, order: View, transpose: bool, invert: bool) -> None:
    def move_rows(target: View, source: View, back: bool) -> None:
        _move_rows[x.dtype](thread_each(x.size), _matrices(target), _matrices(source), order, *x.shape, back)

    if invert:
        fill(x, 0)
        fill(x._replace(shape=x.shape[:2], strides=(x.strides[0], x.shape[2] + 1)), 1)
    work, factors = empty(x.shape, x.dtype), lu.transposed() if transpose else lu
    if transpose:
        copy(work, x)
    else:
        move_rows(work, x, False)
    solve_triangular(work, factors, False, not transpose)
    solve_triangular(work, factors, True, transpose)
    if transpose:
        move_rows(x, work, True)
    else:
        copy(x, work)
