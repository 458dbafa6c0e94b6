"""Linear algebra on matrices, or batches of them in the leading axes, with `torch.linalg`'s arguments.

`det`, `eigh`, `svd` and their derivatives run in float64, and are rounded once. The rest run in the input's
precision, or in float32 if that is more.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops import reduce
from lightgrad.ops.arguments import (
    as_tuple,
    broadcast_shape,
    check_alike,
    distinct_axes,
    expect_floating,
    limited_count,
    numpy_spellings,
)
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.linalg import Cholesky, Det, Eigh, Inv, LinAlgError, Slogdet, Solve, SolveTriangular, Svd
from lightgrad.tensor import Axes, Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "matrix_norm",
    "norm",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Eigensystem(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SingularSystem(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _matrices(op: str, x: Tensor) -> Tensor:
    if expect_floating(op, x).ndim < 2:
        raise ShapeError(f"{op}: needs a matrix or a batch of matrices, got shape {tuple(x.shape)}")
    if x.numel() == 0:  # each matrix takes a step, however empty
        limited_count(op, "empty matrices", math.prod(x.shape[:-2]))
    return x


def _square_matrices(op: str, x: Tensor) -> Tensor:
    if _matrices(op, x).shape[-2] != x.shape[-1]:
        raise ShapeError(f"{op}: needs square matrices, got shape {tuple(x.shape)}")
    return x


def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return Inv.apply(widened(_square_matrices("linalg.inv", A)), None).to(A.dtype)


def det(A: Tensor) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices too."""
    determinant = Det.apply(_square_matrices("linalg.det", A).double())
    return determinant.to(A.dtype, copy=True)  # backward keeps the original


def slogdet(A: Tensor) -> SignAndLog:
    """`(sign, logabsdet)` of the determinant; 0 and -inf for a singular matrix."""
    parts = Slogdet.apply(widened(_square_matrices("linalg.slogdet", A)))
    return SignAndLog(*(part.to(A.dtype) for part in parts))


def _solved(op: str, solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, left: bool) -> Tensor:
    """x with a @ x = b, or with x @ a = b, which `solver` sees transposed."""
    if b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"{op}: A {tuple(a.shape)} and B {tuple(b.shape)} do not align (left={left})")
    if not left:
        return _solved(op, solver, a.mT, b.mT, True).mT
    if a.shape[:-2] == b.shape[:-2]:
        return solver(a, b)
    # Right-hand sides that share a matrix become its columns, so it is factored once and its gradient summed.
    batch = broadcast_shape(op, a.shape[:-2], b.shape[:-2])
    own = (1,) * (len(batch) + 2 - a.ndim) + tuple(a.shape)
    kept = [axis for axis in range(len(batch)) if own[axis] != 1]
    order = [*kept, len(batch), *(axis for axis in range(len(batch)) if own[axis] == 1), len(batch) + 1]
    gathered = b.expand(*batch, -1, -1).permute(order)
    x = solver(a.reshape(*(own[axis] for axis in kept), *own[-2:]), gathered.flatten(len(kept) + 1))
    return x.reshape(gathered.shape).permute([order.index(axis) for axis in range(len(order))]).contiguous()


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, or without `left` X @ A = B.

    B holds vectors if it is 1-D or its shape is A.shape[:-1], and else matrices.
    """
    op = "linalg.solve"
    check_alike(op, A, B)
    holds_vectors = _square_matrices(op, A).shape[:-1] == B.shape or B.ndim == 1
    if holds_vectors and not left:
        raise ShapeError(f"{op}: with left=False, B must hold matrices, got shape {tuple(B.shape)}")
    columns = B.unsqueeze(-1) if holds_vectors else _matrices(op, B)
    x = _solved(op, lambda a, b: Solve.apply(a, b, None), widened(A), widened(columns), left)
    return (x.squeeze(-1) if holds_vectors else x).to(A.dtype)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for matrices B, reading one triangle of A. With `unitriangular`, its diagonal is ones."""
    op = "linalg.solve_triangular"
    check_alike(op, A, B)

    def solver(a: Tensor, b: Tensor) -> Tensor:
        if not unitriangular and b.numel() and (a.detach().diagonal(0, -2, -1) == 0).any():
            raise LinAlgError(f"{op}: the matrix is singular")
        return SolveTriangular.apply(a, b, bool(upper) == bool(left), bool(unitriangular))

    return _solved(op, solver, widened(_square_matrices(op, A)), widened(_matrices(op, B)), left).to(A.dtype)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT = A, for a symmetric positive-definite A; with `upper`, L.mT."""
    a = widened(_square_matrices("linalg.cholesky", A))
    return (Cholesky.apply(a.mT).mT if upper else Cholesky.apply(a)).to(A.dtype)


def eigh(A: Tensor, UPLO: str = "L") -> Eigensystem:
    """`(eigenvalues, eigenvectors)`, ascending and in columns, of the symmetric matrix in A's triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}")
    parts = Eigh.apply(_square_matrices("linalg.eigh", A).double(), UPLO.upper())
    return Eigensystem(*(part.to(A.dtype) for part in parts))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def svd(A: Tensor, full_matrices: bool = True) -> SingularSystem:
    """`(U, S, Vh)` with U @ diag(S) @ Vh = A and S descending. With `full_matrices`, U and Vh are square."""
    parts = Svd.apply(_matrices("linalg.svd", A).double(), full_matrices)
    return SingularSystem(*(part.to(A.dtype) for part in parts))


def svdvals(A: Tensor) -> Tensor:
    """The singular values, descending."""
    return svd(A, full_matrices=False).S


@numpy_spellings
def vector_norm(
    x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over `dim`, or its limit for an `ord` of 0, inf or -inf."""
    if isinstance(ord, str):
        raise ArgumentError(f"linalg.vector_norm: ord must be a number, got {ord!r}")
    return reduce.norm(expect_floating("linalg.vector_norm", x), ord, dim, keepdim, dtype=dtype)


@numpy_spellings
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A norm of the matrices in two axes. `ord` is "fro", "nuc", or plus or minus 1, 2 or inf."""
    op = "linalg.matrix_norm"
    axes = distinct_axes(op, expect_floating(op, A), dim)
    if len(axes) != 2:
        raise ShapeError(f"{op}: dim must name two axes, got {dim}")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(f"{op}: ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, got {ord!r}")
    converted = A.to(dtype=dtype)
    x = widened(converted).movedim(axes, (-2, -1))
    if isinstance(ord, str):
        result = vector_norm(x, 2, (-2, -1)) if ord == "fro" else svdvals(x).sum(-1)
    else:
        sizes = svdvals(x) if abs(ord) == 2 else x.abs().sum(-2 if abs(ord) == 1 else -1)
        result = vector_norm(sizes, math.copysign(math.inf, ord), -1)
    result = result.to(converted.dtype)
    return result.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else result


@numpy_spellings
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`vector_norm` over one axis or `matrix_norm` over two. Without `ord` and `dim`, the 2-norm of all."""
    axes = tuple(range(expect_tensor("linalg.norm", A).ndim)) if dim is None else as_tuple(dim)
    if len(axes) not in (1, 2) and not (ord is None and dim is None):
        raise ShapeError(f"linalg.norm: needs one or two axes, got dim={dim} for shape {tuple(A.shape)}")
    if ord is None:
        return vector_norm(A, 2, axes, keepdim, dtype=dtype)
    if len(axes) == 2:
        return matrix_norm(A, ord, axes, keepdim, dtype=dtype)
    if isinstance(ord, str):
        raise ShapeError(f"linalg.norm: ord={ord!r} needs two axes, got dim={dim} for shape {tuple(A.shape)}")
    return vector_norm(A, ord, axes, keepdim, dtype=dtype)
