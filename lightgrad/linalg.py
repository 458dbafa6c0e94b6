"""Linear algebra on matrices, or batches of them in the leading axes, with `torch.linalg`'s arguments.

The factorisations are NumPy's or CuPy's. They and their derivatives run in float64, and are rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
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
from lightgrad.ops.linalg import Cholesky, Det, Eigh, Inv, LinAlgError, Slogdet, Solve, Svd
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
    if x.numel() == 0:  # LAPACK is called for each matrix, however empty
        limited_count(op, "empty matrices", math.prod(x.shape[:-2]))
    return x.double()


def _square_matrices(op: str, x: Tensor) -> Tensor:
    matrices = _matrices(op, x)
    if x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"{op}: needs square matrices, got shape {tuple(x.shape)}")
    return matrices


def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return Inv.apply(_square_matrices("linalg.inv", A)).to(A.dtype)


def det(A: Tensor) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices too."""
    return Det.apply(_square_matrices("linalg.det", A)).to(A.dtype, copy=True)  # backward keeps the original


def slogdet(A: Tensor) -> SignAndLog:
    """`(sign, logabsdet)` of the determinant; 0 and -inf for a singular matrix."""
    return SignAndLog(*(part.to(A.dtype) for part in Slogdet.apply(_square_matrices("linalg.slogdet", A))))


def _solved(op: str, a: Tensor, b: Tensor, left: bool) -> Tensor:
    """x with a @ x = b, or with x @ a = b."""
    if b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"{op}: A {tuple(a.shape)} and B {tuple(b.shape)} do not align (left={left})")
    batch = broadcast_shape(op, a.shape[:-2], b.shape[:-2])
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    return Solve.apply(a, b, op) if left else Solve.apply(a.mT, b.mT, op).mT


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, or without `left` X @ A = B.

    B holds vectors if it is 1-D or its shape is A.shape[:-1], and else matrices.
    """
    op = "linalg.solve"
    check_alike(op, A, B)
    a = _square_matrices(op, A)
    if B.ndim != 1 and B.shape != A.shape[:-1]:
        return _solved(op, a, _matrices(op, B), left).to(A.dtype)
    if not left:
        raise ShapeError(f"{op}: with left=False, B must hold matrices, got shape {tuple(B.shape)}")
    return _solved(op, a, B.double().unsqueeze(-1), left).squeeze(-1).to(A.dtype)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for matrices B, reading one triangle of A. With `unitriangular`, its diagonal is ones."""
    op = "linalg.solve_triangular"
    check_alike(op, A, B)
    a, b = _square_matrices(op, A), _matrices(op, B)
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    if unitriangular:
        a = a + a.new_ones(a.shape[-1]).diag()
    if upper == left:
        return _solved(op, a, b, left).to(A.dtype)
    # Reversed, the system is upper triangular. Elimination then swaps no rows, and is plain substitution.
    return _solved(op, a.flip(-2, -1), b.flip(-2, -1), left).flip(-2, -1).to(A.dtype)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT = A, for a symmetric positive-definite A; with `upper`, L.mT."""
    a = _square_matrices("linalg.cholesky", A)
    return (Cholesky.apply(a.mT).mT if upper else Cholesky.apply(a)).to(A.dtype)


def eigh(A: Tensor, UPLO: str = "L") -> Eigensystem:
    """`(eigenvalues, eigenvectors)`, ascending and in columns, of the symmetric matrix in A's triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}")
    parts = Eigh.apply(_square_matrices("linalg.eigh", A), UPLO.upper())
    return Eigensystem(*(part.to(A.dtype) for part in parts))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def svd(A: Tensor, full_matrices: bool = True) -> SingularSystem:
    """`(U, S, Vh)` with U @ diag(S) @ Vh = A and S descending. With `full_matrices`, U and Vh are square."""
    parts = Svd.apply(_matrices("linalg.svd", A), full_matrices)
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
