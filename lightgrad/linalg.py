"""Linear algebra on matrices, or batches of them in the leading axes, with `torch.linalg`'s arguments.

`det`, `eigh`, `svd`, `matrix_exp` and what is built on them run in float64, and are rounded once. The rest
run in the input's precision, or in float32 if that is more.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.slicing import cat
from lightgrad._declaring import publish
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops import reduce
from lightgrad.ops.arguments import (
    as_tuple,
    broadcast_shape,
    check_alike,
    distinct_axes,
    existing_axis,
    expect_floating,
    expect_tensors,
    limited_count,
)
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.complex_math import on_embedding
from lightgrad.ops.creation import eye
from lightgrad.ops.limits import finfo
from lightgrad.ops.linalg import (
    Cholesky,
    ComplexSlogdet,
    Det,
    Eig,
    Eigh,
    Inv,
    LinAlgError,
    Slogdet,
    Solve,
    SolveTriangular,
    Svd,
    factored,
    inverse,
    precise,
    singular_values,
    solution,
    triangular_solution,
)
from lightgrad.ops.linalg_factors import Lu, Pinv, Qr, is_significant, row_order, rows_in, triangles
from lightgrad.ops.matmul import matmul
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Axes, Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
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


class CholeskyAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class SolutionAndInfo(NamedTuple):
    result: Tensor
    info: Tensor


class QrFactors(NamedTuple):
    Q: Tensor
    R: Tensor


class LuFactors(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class PackedLu(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedLuAndInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _inexact(op: str, x: Tensor) -> Tensor:
    return x if expect_tensor(op, x).is_complex() else expect_floating(op, x)


def _rounded(x: Tensor, like: Tensor) -> Tensor:
    """A real or complex result in the precision of the operand."""
    return x.to(like.dtype.to_complex() if x.is_complex() else like.dtype.to_real())


def _matrices(op: str, x: Tensor) -> Tensor:
    if _inexact(op, x).ndim < 2:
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
    return inverse(widened(_square_matrices("linalg.inv", A))).to(A.dtype)


def _first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the place, from 1, of the first true flag along the last axis, or else 0."""
    passed = (failed.cumsum(-1) == 0).sum(-1)
    return (passed + 1).masked_fill(passed == failed.shape[-1], 0).int()


def _zero_pivot(op: str, lu: Tensor, check_errors: bool) -> Tensor:
    info = _first_failure(lu.detach().diagonal(0, -2, -1) == 0)
    if check_errors and info.any():
        raise LinAlgError(f"{op}: the matrix is singular")
    return info


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv`, and for each matrix the place from 1 of its first zero pivot, or 0 if it has an inverse."""
    a = widened(_square_matrices("linalg.inv_ex", A))
    factors, _ = factored("linalg.inv_ex", a)
    info = _zero_pivot("linalg.inv_ex", factors.lu, check_errors)
    return InverseAndInfo(Inv.apply(a, factors).to(A.dtype), info)


def det(A: Tensor) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices too."""
    if _square_matrices("linalg.det", A).is_complex():
        sign, log_size = ComplexSlogdet.apply(precise(A))
        return (sign * log_size.exp()).to(A.dtype)
    determinant = Det.apply(A.double())
    return determinant.to(A.dtype, copy=True)  # backward keeps the original


def slogdet(A: Tensor) -> SignAndLog:
    """`(sign, logabsdet)` of the determinant; 0 and -inf for a singular matrix."""
    parts = (ComplexSlogdet if _square_matrices("linalg.slogdet", A).is_complex() else Slogdet).apply(
        widened(A)
    )
    return SignAndLog(*(_rounded(part, A) for part in parts))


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
    return _solve("linalg.solve", solution, A, B, left)


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionAndInfo:
    """`solve`, with the `info` of `inv_ex`."""
    op, infos = "linalg.solve_ex", []

    def solver(a: Tensor, b: Tensor) -> Tensor:
        factors, _ = factored(op, a)
        infos.append(_zero_pivot(op, factors.lu, check_errors))
        return Solve.apply(a, b, factors)

    return SolutionAndInfo(_solve(op, solver, A, B, left), infos[0].reshape(A.shape[:-2]))


def _solve(op: str, solver: Callable[[Tensor, Tensor], Tensor], A: Tensor, B: Tensor, left: bool) -> Tensor:
    check_alike(op, A, B)
    holds_vectors = _square_matrices(op, A).shape[:-1] == B.shape or B.ndim == 1
    if holds_vectors and not left:
        raise ShapeError(f"{op}: with left=False, B must hold matrices, got shape {tuple(B.shape)}")
    columns = B.unsqueeze(-1) if holds_vectors else _matrices(op, B)
    x = _solved(op, solver, widened(A), widened(columns), left)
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
        return triangular_solution(a, b, bool(upper) == bool(left), bool(unitriangular))

    return _solved(op, solver, widened(_square_matrices(op, A)), widened(_matrices(op, B)), left).to(A.dtype)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT = A, for a symmetric positive-definite A; with `upper`, L.mT."""
    a = widened(_square_matrices("linalg.cholesky", A))
    lower = on_embedding(Cholesky.apply, a.mT if upper else a)
    return (lower.mT if upper else lower).to(A.dtype)


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyAndInfo:
    """`cholesky`, and for each matrix the order of its first leading block that is not definite, or 0."""
    a = widened(_square_matrices("linalg.cholesky_ex", A))
    lower = Cholesky.apply(a.mT if upper else a, check_errors)
    info = _first_failure(lower.detach().diagonal(0, -2, -1).isnan())
    return CholeskyAndInfo((lower.mT if upper else lower).to(A.dtype), info)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedLuAndInfo:
    """`lu_factor`, with the `info` of `inv_ex`."""
    packed, pivots = Lu.apply(widened(_matrices("linalg.lu_factor", A)), pivot)
    return PackedLuAndInfo(packed.to(A.dtype), pivots, _zero_pivot("linalg.lu_factor", packed, check_errors))


def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedLu:
    """`(LU, pivots)`: both factors of `lu` in one matrix, and the row, from 1, that each step swapped in."""
    return PackedLu(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def _checked_order(op: str, LU: Tensor, pivots: Tensor) -> Tensor:
    expected = (*_matrices(op, LU).shape[:-2], min(LU.shape[-2:]))
    if expect_tensor(op, pivots).dtype is not dtypes.int32:
        raise DTypeError(f"{op}: the pivots must be int32, as lu_factor gives them, got {pivots.dtype}")
    if pivots.shape != expected:
        raise ShapeError(f"{op}: LU {tuple(LU.shape)} needs pivots {expected}, got {tuple(pivots.shape)}")
    return row_order(op, pivots, LU.shape[-2])


def _permutation(op: str, LU: Tensor, pivots: Tensor) -> Tensor:
    return eye(LU.shape[-2], dtype=LU.dtype, device=LU.device)[_checked_order(op, LU, pivots)].mT


def lu(A: Tensor, *, pivot: bool = True) -> LuFactors:
    """`(P, L, U)` with P @ L @ U = A. Without `pivot`, P is empty."""
    packed, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return LuFactors(
        _permutation("linalg.lu", packed, pivots) if pivot else A.new_empty(0), *triangles(packed)
    )


def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve` for matrices B, given `lu_factor(A)`. With `adjoint`, it solves with A.mT."""
    op = "linalg.lu_solve"
    check_alike(op, LU, B)
    order = _checked_order(op, _square_matrices(op, LU), pivots)

    def solver(a: Tensor, b: Tensor) -> Tensor:
        rows = order.reshape(a.shape[:-1])
        if bool(left) != bool(adjoint):
            a = a if left else a.mT
            return SolveTriangular.apply(
                a, SolveTriangular.apply(a, rows_in(rows, b), False, True), True, False
            )
        a = a.mT if left else a
        x = SolveTriangular.apply(a, SolveTriangular.apply(a, b, False, False), True, True)
        return rows_in(rows.argsort(-1), x)

    return _solved(op, solver, widened(LU), widened(_matrices(op, B)), left).to(B.dtype)


def qr(A: Tensor, mode: str = "reduced") -> QrFactors:
    """`(Q, R)` with Q @ R = A. Q is square if `mode` is "complete", and empty if it is "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    q, r = Qr.apply(widened(_matrices("linalg.qr", A)), "reduced" if mode == "r" else mode)
    return QrFactors(A.new_empty(0) if mode == "r" else q.to(A.dtype), r.to(A.dtype))


def _reflected(op: str, A: Tensor, tau: Tensor, x: Tensor, transpose: bool = False) -> Tensor:
    """Q @ x or Q.mT @ x, for the product Q of the reflections I - tau[i] v[i] v[i].mT, in one step."""
    check_alike(op, _matrices(op, A), tau)
    if tau.shape[:-1] != A.shape[:-2] or not tau.ndim or tau.shape[-1] > min(A.shape[-2:]):
        raise ShapeError(f"{op}: tau {tuple(tau.shape)} does not fit reflectors {tuple(A.shape)}")
    v, scales = triangles(widened(A)[..., : tau.shape[-1]])[0], widened(tau).unsqueeze(-1)
    weights = SolveTriangular.apply(scales * (v.mT @ v), scales * (v.mT @ x), not transpose, True)
    return (x - v @ weights).to(A.dtype)


def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the product of the reflections that `geqrf` describes."""
    op = "linalg.householder_product"
    rows, columns = _matrices(op, A).shape[-2:]
    if rows < columns:
        raise ShapeError(f"{op}: needs at least as many rows as columns, got shape {tuple(A.shape)}")
    return _reflected(op, A, tau, widened(eye(rows, columns, dtype=A.dtype, device=A.device)))


def eig(A: Tensor) -> Eigensystem:
    """Complex `(eigenvalues, eigenvectors)`, in no set order. The vectors are columns of length 1."""
    return Eigensystem(*(_rounded(part, A) for part in Eig.apply(precise(_square_matrices("linalg.eig", A)))))


def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(A).eigenvalues


def eigh(A: Tensor, UPLO: str = "L") -> Eigensystem:
    """`(eigenvalues, eigenvectors)`, ascending and in columns, of the symmetric matrix in A's triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}")
    parts = Eigh.apply(precise(_square_matrices("linalg.eigh", A)), UPLO.upper())
    return Eigensystem(*(_rounded(part, A) for part in parts))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def _check_driver(op: str, driver: str | None, known: str) -> None:
    if driver not in (None, *known.split()):
        raise ArgumentError(f"{op}: driver must be None or one of {known.split()}, got {driver!r}")


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SingularSystem:
    """`(U, S, Vh)` with U @ diag(S) @ Vh = A and S descending. With `full_matrices`, U and Vh are square."""
    _check_driver("linalg.svd", driver, "gesvd gesvdj gesvda")
    parts = Svd.apply(precise(_matrices("linalg.svd", A)), full_matrices)
    return SingularSystem(*(_rounded(part, A) for part in parts))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending."""
    _check_driver("linalg.svdvals", driver, "gesvd gesvdj gesvda")
    return _rounded(singular_values(_matrices("linalg.svdvals", A)), A)


def _tolerances(A: Tensor, atol: Tensor | float | None, rtol: Tensor | float | None) -> tuple[Tensor, Tensor]:
    """Where neither is given, what rounding could have caused counts as zero."""
    absolute = as_tensor(0 if atol is None else atol, dtypes.float64, A.device).detach()
    if rtol is None:
        return absolute, (absolute <= 0).double() * (finfo(widened(A).dtype).eps * max(A.shape[-2:]))
    return absolute, as_tensor(rtol, dtypes.float64, A.device).detach()


def _pseudoinverse(A: Tensor, atol: Any, rtol: Any, hermitian: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    is_wide = A.shape[-2] < A.shape[-1]
    pseudo, sizes, rank = Pinv.apply(precise(A.mT if is_wide else A), *_tolerances(A, atol, rtol), hermitian)
    return pseudo.mT if is_wide else pseudo, sizes, rank


def pinv(
    A: Tensor,
    rcond: Tensor | float | None = None,
    hermitian: bool = False,
    *,
    atol: Tensor | float | None = None,
    rtol: Tensor | float | None = None,
) -> Tensor:
    """The pseudoinverse, without singular values up to `atol`, or `rtol` (or `rcond`) times the largest."""
    if rcond is not None and not (atol is None and rtol is None):
        raise TypeError("linalg.pinv: give rcond, or atol and rtol, not both")
    (_square_matrices if hermitian else _matrices)("linalg.pinv", A)
    return _pseudoinverse(A, atol, rtol if rcond is None else rcond, hermitian)[0].to(A.dtype)


def matrix_rank(
    A: Tensor,
    tol: Tensor | float | None = None,
    hermitian: bool = False,
    *,
    atol: Tensor | float | None = None,
    rtol: Tensor | float | None = None,
) -> Tensor:
    """How many singular values are above `atol` (or `tol`), and above `rtol` times the largest."""
    if tol is not None and not (atol is None and rtol is None):
        raise TypeError("linalg.matrix_rank: give tol, or atol and rtol, not both")
    a = precise(_matrices("linalg.matrix_rank", A).detach())
    sizes = eigvalsh(a).abs() if hermitian else singular_values(a)
    return is_significant(sizes, *_tolerances(A, *((atol, rtol) if tol is None else (tol, 0)))).sum(-1)


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The smallest X that minimises the norm of A @ X - B. `driver` says which other results are empty."""
    op = "linalg.lstsq"
    check_alike(op, A, B)
    _check_driver(op, driver, "gels gelsy gelsd gelss")
    driver = driver or ("gels" if A.is_cuda else "gelsy")
    holds_vectors = _matrices(op, A).shape[:-1] == B.shape or B.ndim == 1
    b = precise(B.unsqueeze(-1) if holds_vectors else _matrices(op, B))
    if b.shape[-2] != A.shape[-2]:
        raise ShapeError(f"{op}: A {tuple(A.shape)} and B {tuple(B.shape)} do not have the same rows")
    broadcast_shape(op, A.shape[:-2], b.shape[:-2])
    # "gels" trusts that the rank is full, and LAPACK reads a negative rcond as the precision of the dtype.
    rcond = 0 if driver == "gels" else finfo(widened(A).dtype).eps if (rcond or 0) < 0 else rcond
    pseudo, sizes, rank = _pseudoinverse(A, 0, rcond)
    x, (rows, columns) = pseudo @ b, A.shape[-2:]
    has_residuals = rows > columns and driver != "gelsy" and (rank == columns).all()
    misses = precise(A) @ x - b if has_residuals else b
    return LeastSquares(
        (x.squeeze(-1) if holds_vectors else x).to(A.dtype),
        _rounded((misses * misses.conj()).real.sum(-2), A) if has_residuals else A.real.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        _rounded(sizes, A) if driver in ("gelsd", "gelss") else A.real.new_empty(0),
    )


def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in the norm `p` of `matrix_norm`, by default 2."""
    if p is None or p in (2, -2):
        sizes = singular_values(_matrices("linalg.cond", A))
        if sizes.shape[-1] == 0:
            return A.new_zeros(A.shape[:-2])
        return (sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]).to(A.dtype)
    a = _square_matrices("linalg.cond", A).double()
    inverted, info = inv_ex(a)
    sizes = matrix_norm(inverted.masked_fill(info[..., None, None] > 0, 0), p) * matrix_norm(a, p)
    return sizes.masked_fill(info > 0, math.inf).to(A.dtype)


def matrix_power(A: Tensor, n: int) -> Tensor:
    """A multiplied by itself `n` times. A negative `n` takes the inverse."""
    op, n = "linalg.matrix_power", operator.index(n)
    if expect_tensor(op, A).ndim < 2 or A.shape[-2] != A.shape[-1]:
        raise ShapeError(f"{op}: needs square matrices, got shape {tuple(A.shape)}")
    if n == 0:
        return A.clone().copy_(eye(A.shape[-1], dtype=A.dtype, device=A.device))
    result = base = inv(widened(A)) if n < 0 else widened(A)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.to(A.dtype, copy=abs(n) == 1)


def matrix_exp(A: Tensor) -> Tensor:
    """The exponential: Taylor's series for A halved until its norm is at most 1, then squared as often."""
    if _square_matrices("linalg.matrix_exp", A).is_complex():
        return on_embedding(matrix_exp, A)
    a = A.double()
    if a.numel() == 0:
        return A.clone()
    halvings = a.detach().abs().sum(-2, True).amax(-1, True).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    a = a * 0.5**halvings
    # Twenty terms, as a polynomial in a ** 4 whose coefficients are cubics.
    square = a @ a
    powers = stack([eye(a.shape[-1], dtype=a.dtype, device=a.device).expand(a.shape), a, square, square @ a])
    terms = a.new_tensor([1 / math.factorial(k) for k in range(20)]).view(5, 4)
    *cubics, total = (terms @ powers.flatten(1)).view(5, *a.shape).unbind()
    fourth = square @ square
    for cubic in reversed(cubics):
        total = total @ fourth + cubic
    for step in range(int(halvings.max())):
        total = (total @ total).where(halvings > step, total)
    return total.to(A.dtype)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    op = "linalg.multi_dot"
    chain = [widened(x) for x in expect_tensors(op, tensors)]
    if len(chain) < 2 or {chain[0].ndim, chain[-1].ndim} - {1, 2} or any(x.ndim != 2 for x in chain[1:-1]):
        raise ShapeError(f"{op}: needs two or more matrices, got shapes {[tuple(x.shape) for x in chain]}")
    for x in tensors:
        check_alike(op, tensors[0], x)
    sizes = [math.prod(chain[0].shape[:-1]), *map(len, chain[1:]), math.prod(chain[-1].shape[1:])]
    best = {(i, i + 1): (0, i) for i in range(len(chain))}  # the cost of chain[i:j], and where to split it
    for j in range(2, len(sizes)):
        for i in reversed(range(j - 1)):
            costs = (
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
            best[i, j] = min(costs)

    def product(i: int, j: int) -> Tensor:
        return chain[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(chain)).to(tensors[0].dtype)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products along `dim`."""
    check_alike("linalg.vecdot", _inexact("linalg.vecdot", x), y)
    broadcast_shape("linalg.vecdot", x.shape, y.shape)
    return (widened(x).conj() * widened(y)).sum(dim).to(x.dtype)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the 3-vectors along `dim`."""
    op = "linalg.cross"
    check_alike(op, input, other)
    axis = existing_axis(op, input, dim)
    if input.ndim != other.ndim or (input.shape[axis], other.shape[axis]) != (3, 3):
        raise ShapeError(
            f"{op}: needs as many axes in both, and 3 elements along dim {dim}, got shapes "
            f"{tuple(input.shape)} and {tuple(other.shape)}"
        )
    broadcast_shape(op, input.shape, other.shape)
    a, b = widened(input).unbind(axis), widened(other).unbind(axis)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis).to(input.dtype)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to `N` - 1 of each element, along a new last axis."""
    x = expect_tensor("linalg.vander", x).reshape(x.shape or (1,))
    count = x.shape[-1] if N is None else operator.index(N)
    if count < 2:
        raise ArgumentError(f"linalg.vander: N must be at least 2, got {count}")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`Tensor.diagonal`, by default of the last two axes."""
    return expect_tensor("linalg.diagonal", A).diagonal(offset, dim1, dim2)


def _as_square(op: str, A: Tensor, leading: int) -> Tensor:
    size = math.prod(A.shape[:leading])
    if size != math.prod(A.shape[leading:]):
        raise ShapeError(f"{op}: the first {leading} axes of {tuple(A.shape)} must hold as many as the rest")
    return A.reshape(size, size)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of A under `tensordot` over `ind` axes."""
    if operator.index(ind) < 1:
        raise ArgumentError(f"linalg.tensorinv: ind must be positive, got {ind}")
    square = _as_square("linalg.tensorinv", expect_tensor("linalg.tensorinv", A), ind)
    return inv(square).reshape((*A.shape[ind:], *A.shape[:ind]))


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """X with tensordot(A, X, X.ndim) = B, after the axes `dims` of A have moved to its end."""
    check_alike("linalg.tensorsolve", A, B)
    a = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    return solve(_as_square("linalg.tensorsolve", a, B.ndim), B.flatten()).reshape(a.shape[B.ndim :])


def vector_norm(
    x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over `dim`, or its limit for an `ord` of 0, inf or -inf."""
    if isinstance(ord, str):
        raise ArgumentError(f"linalg.vector_norm: ord must be a number, got {ord!r}")
    return reduce.norm(_inexact("linalg.vector_norm", x), ord, dim, keepdim, dtype=dtype)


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
    axes = distinct_axes(op, _inexact(op, A), dim)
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
    result = _rounded(result, converted)
    return result.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else result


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


publish(globals())
