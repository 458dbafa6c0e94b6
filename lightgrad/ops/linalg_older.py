"""Linear algebra under the names and conventions that PyTorch has at its top level."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from lightgrad import linalg
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.linalg import (
    LuFactors,
    QrFactors,
    SignAndLog,
    _matrices,
    _permutation,
    _reflected,
    _solved,
    _square_matrices,
)
from lightgrad.ops.arguments import check_alike
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.creation import eye
from lightgrad.ops.linalg import SolveTriangular, computed
from lightgrad.ops.linalg_factors import triangles
from lightgrad.ops.random import randn
from lightgrad.tensor import Tensor


class SingularColumns(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor


@op
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return linalg.det(input)


@op
def slogdet(input: Tensor) -> SignAndLog:
    """`linalg.slogdet`."""
    return linalg.slogdet(input)


@op
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN if that is negative."""
    sign, size = linalg.slogdet(input)
    return size.masked_fill(sign < 0, math.nan)


@op
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return linalg.inv(input)


@op
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg.pinv(input, rcond)


@op
def matrix_exp(input: Tensor) -> Tensor:
    """`linalg.matrix_exp`."""
    return linalg.matrix_exp(input)


@op
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg.matrix_power(input, n)


@op(method=False)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot`."""
    return (
        expect_tensor("chain_matmul", *matrices).clone() if len(matrices) == 1 else linalg.multi_dot(matrices)
    )


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first axis of length 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in expect_tensor("cross", input).shape else -1
    return linalg.cross(input, other, dim=dim)


def _with_both_factors(lower: Tensor, b: Tensor) -> Tensor:
    return SolveTriangular.apply(lower.mT, SolveTriangular.apply(lower, b, False, False), True, False)


@op
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X with A @ X = input, where `input2` is the Cholesky factor of A."""
    check_alike("cholesky_solve", input, input2)
    factor, b = (
        widened(_square_matrices("cholesky_solve", input2)),
        widened(_matrices("cholesky_solve", input)),
    )
    return _solved("cholesky_solve", _with_both_factors, factor.mT if upper else factor, b, True).to(
        input.dtype
    )


@op
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix that has this Cholesky factor."""
    factor = widened(_square_matrices("cholesky_inverse", input))
    identity = eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    half = linalg.solve_triangular(factor.mT if upper else factor, identity, upper=False)
    return (half.mT @ half).to(input.dtype)


@op
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """`linalg.solve_triangular` with A, or with A.mT, and a copy of A."""
    a = _square_matrices("triangular_solve", A).mT if transpose else A
    x = linalg.solve_triangular(a, input, upper=bool(upper) != bool(transpose), unitriangular=unitriangular)
    return TriangularSolution(x, A.expand(*x.shape[:-2], -1, -1).clone())


@op
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper)


@op
def qr(input: Tensor, some: bool = True) -> QrFactors:
    """`linalg.qr`, whose mode is "complete" without `some`."""
    return linalg.qr(input, "reduced" if some else "complete")


@op
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`."""
    return linalg.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@op
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand sides first."""
    return linalg.lu_solve(LU_data, LU_pivots, input)


@op(method=False)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LuFactors:
    """`(P, L, U)` from the results of `linalg.lu_factor`. What is not asked for is empty."""
    nothing = _matrices("lu_unpack", LU_data).new_empty(0)
    permutation = _permutation("lu_unpack", LU_data, LU_pivots) if unpack_pivots else nothing
    return LuFactors(permutation, *(triangles(LU_data) if unpack_data else (nothing, nothing)))


@op
def geqrf(input: Tensor) -> Reflectors:
    """The QR factors in LAPACK's form: R, with Q's reflectors below it, and their scales. No gradient."""
    if _matrices("geqrf", input).requires_grad and is_grad_enabled():
        raise UnsupportedError("geqrf: it has no gradient; detach the input, or use linalg.qr")
    packed, tau = computed("qr", "geqrf: the factorisation failed", input, mode="raw")
    return Reflectors(packed.mT.to(input.dtype), tau.to(input.dtype))


@op
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return linalg.householder_product(input, input2)


@op
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """Q @ input3, or without `left` input3 @ Q, for the Q that `geqrf` gave; with `transpose`, for Q.mT."""
    check_alike("ormqr", input, input3)
    x = widened(_matrices("ormqr", input3) if left else _matrices("ormqr", input3).mT)
    if x.shape[:-1] != input.shape[:-1]:
        raise ShapeError(f"ormqr: shapes {tuple(input.shape)} and {tuple(input3.shape)} do not align")
    product = _reflected("ormqr", input, input2, x, bool(transpose) == bool(left))
    return product if left else product.mT


@op
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularColumns:
    """`(U, S, V)` with U @ diag(S) @ V.mT = input. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        u, s, vh = linalg.svd(input, not some)
        return SingularColumns(u, s, vh.mH)
    s = linalg.svdvals(input)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return SingularColumns(u, s, v)


@op(method=False)
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> SingularColumns:
    """Estimates the leading `q` parts of `svd(A - M)` in a random subspace, refined `niter` times."""
    a = widened(_matrices("svd_lowrank", A if M is None else A - M))
    is_wide = a.shape[-2] < a.shape[-1]
    a = a.mT if is_wide else a
    basis = linalg.qr(a @ randn(a.shape[-1], 6 if q is None else q, dtype=a.dtype, device=a.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(a @ linalg.qr(a.mT @ basis).Q).Q
    u, s, v = svd(basis.mT @ a)
    parts = (v, s, basis @ u) if is_wide else (basis @ u, s, v)
    return SingularColumns(*(part.to(A.dtype) for part in parts))


@op(method=False)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> SingularColumns:
    """`svd_lowrank` of samples in rows, less their mean with `center`. V's columns are the principal axes."""
    most = min(_matrices("pca_lowrank", A).shape[-2:])
    q = min(6, most) if q is None else operator.index(q)
    if not 0 <= q <= most or niter < 0:
        raise ArgumentError(f"pca_lowrank: needs q from 0 to {most} and niter >= 0, got {q} and {niter}")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
