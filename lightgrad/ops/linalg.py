"""The ops behind `lightgrad.linalg`, with their derivatives.

They take matrices of checked shapes: float64 ones, or also float32 for those that run on our own kernels.
Those that run on the array module take complex128 too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import linalg as compiled
from lightgrad._core.ops.slicing import cat
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.errors import AutogradError, LightgradError
from lightgrad.ops.basics import BuiltinOp
from lightgrad.ops.complex_math import on_embedding
from lightgrad.ops.composed import composed_gradients
from lightgrad.ops.creation import arange, eye
from lightgrad.ops.host import host_results
from lightgrad.ops.scan import products_of_others
from lightgrad.tensor import Tensor

# Derivatives of det by way of the inverse lose a digit for each digit of the condition number.
_WORST_CONDITION = 1e6
_PHASE_TOLERANCE = 1e-2  # PyTorch's


class LinAlgError(LightgradError, RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular, is not positive definite, or cannot be decomposed."""


def _is_finite(x: Tensor) -> bool:
    return bool(x.isfinite().all())


def _largest(matrices: Tensor) -> Tensor:
    return matrices.detach().abs().amax((-2, -1))


def computed(routine: str, failure: str, *matrices: Tensor, **options: Any) -> Any:
    """What a routine of NumPy's or CuPy's `linalg` gives, as tensors. `failure` is its error message."""

    def call(xp: Any, *arrays: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            result = getattr(xp.linalg, routine)(*arrays, **options)
        return tuple(result) if isinstance(result, tuple) else (result,)

    try:
        results = host_results(call, *matrices)
    except np.linalg.LinAlgError:
        raise LinAlgError(failure) from None
    return results if len(results) > 1 else results[0]


def _identity_like(matrices: Tensor) -> Tensor:
    return eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def _unused(count: int, grad_values: Tensor | None, *grad_vectors: Tensor | None) -> Tensor:
    """For each of the leading `count` values, whether no gradient reaches it or its column of any vectors."""
    parts = [grad[..., :count] for grad in grad_vectors if grad is not None]
    if grad_values is not None:
        parts.append(grad_values.unsqueeze(-2))
    return ~cat([part.detach() != 0 for part in parts], -2).any(-2)


def _over_gaps(numerators: Tensor, values: Tensor, unused: Tensor) -> Tensor:
    """numerators[i, j] / (values[j] - values[i]) off the diagonal, and numerators[i, i] on it.

    Equal values give 0 / 0. That is 0 if neither is used; otherwise this form cannot tell, and it stays NaN.
    """
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1) + _identity_like(numerators)
    return numerators / gaps.masked_fill((gaps == 0) & unused.unsqueeze(-2) & unused.unsqueeze(-1), 1)


def _skew(matrices: Tensor) -> Tensor:
    return matrices - matrices.mH


def precise(x: Tensor) -> Tensor:
    """In float64 or complex128."""
    return x.to(dtypes.promote_types(x.dtype, dtypes.float64))


def _check_phases(op: str, turns: Tensor) -> None:
    """`turns` has as its imaginary parts the derivatives by the phases of the vectors."""
    if turns.is_complex() and (turns.imag.abs() > _PHASE_TOLERANCE).any():
        raise AutogradError(f"{op}: the phase of a complex vector is arbitrary, but the loss depends on it")


class Factors(NamedTuple):
    """The LU factors of a matrix, or with `transposed` of its transpose. No gradient flows through them."""

    lu: Tensor
    order: Tensor
    transposed: bool = False

    def solve(self, b: Tensor | None) -> Tensor:
        return compiled.lu_solve(self.lu, self.order, b, self.transposed)


def factored(op: str, a: Tensor) -> tuple[Factors, Tensor]:
    """With the determinant, its sign and the logarithm of its size, along a last axis in float64."""
    lu, order, summary = compiled.lu_factor(op, a)
    return Factors(lu, order), summary.view(*a.shape[:-2], 3)


def _check_regular(op: str, signs: Tensor) -> None:
    if not signs.all():
        raise LinAlgError(f"{op}: the matrix is singular")


def _regular_factors(op: str, a: Tensor) -> Factors:
    factors, summary = factored(op, a)
    _check_regular(op, summary[..., 1])
    return factors


class Inv(BuiltinOp):
    """`factors` are a's, if they are known."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, factors: Factors | None) -> Tensor:
        inverse = (factors or _regular_factors("linalg.inv", a)).solve(None)
        ctx.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        inverse: Tensor = ctx.saved_tensors[0]
        return -(inverse.mT @ grad @ inverse.mT), None


class Solve(BuiltinOp):
    """x with a @ x = b, for matrices a and b with the same batch shape. `factors` are as for `Inv`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, factors: Factors | None) -> Tensor:
        if factors is None:  # without right-hand sides, any matrix will do
            factors = _regular_factors("linalg.solve", a) if b.numel() else factored("linalg.solve", a)[0]
        x = factors.solve(b)
        ctx.transposed = factors.transposed
        ctx.save_for_backward(a, x, factors.lu, factors.order)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        a, x, lu, order = ctx.saved_tensors
        grad_b = Solve.apply(a.mT, grad, Factors(lu, order, not ctx.transposed))
        return -grad_b @ x.mT if ctx.needs_input_grad[0] else None, grad_b, None


class SolveTriangular(BuiltinOp):
    """`Solve` for one triangle of a, whose diagonal is ones with `unit`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
        x = compiled.solve_triangular(a, b, upper, unit)
        ctx.upper, ctx.unit = upper, unit
        ctx.save_for_backward(a, x if ctx.needs_input_grad[0] else None)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        a, x = ctx.saved_tensors
        grad_b = SolveTriangular.apply(a.mT, grad, not ctx.upper, ctx.unit)
        if x is None:
            return None, grad_b, None, None
        whole = -grad_b @ x.mT
        return whole.triu(int(ctx.unit)) if ctx.upper else whole.tril(-int(ctx.unit)), grad_b, None, None


def _cofactors_by_minors(a: Tensor) -> Tensor:
    """The definition. It costs n ** 2 determinants, but has every derivative at every matrix."""
    positions = arange(a.shape[-1], device=a.device)
    others = positions[:-1] + (positions[:-1] >= positions[:, None])  # row i lists all positions but i
    minors = a[..., others[:, None, :, None], others[None, :, None, :]]
    signs = 1 - 2 * (positions % 2)
    return Det.apply(minors) * signs.outer(signs)


def _diagonalised(a: Tensor, lu: Tensor, order: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(u, s, vh) with u.mT @ a @ vh.mT = diag(s), for well-conditioned u and vh whose determinants are 1
    or -1. Pivoting usually leaves all the trouble in the pivots, and otherwise it takes singular values."""
    pivots, identity = lu.diagonal(0, -2, -1), _identity_like(a).expand(a.shape)
    upper = (lu / pivots.unsqueeze(-1)).masked_fill(lu == 0, 0)
    u = Factors(lu.tril(-1) + identity, order, True).solve(None)
    vh = compiled.solve_triangular(upper, identity, True, True).mT
    if (_largest(u) * _largest(vh) <= _WORST_CONDITION**0.5).all():  # second derivatives use each twice
        return u, pivots, vh
    u, s, vh = Svd.apply(a, False)
    return u, s, vh


class Cofactors(BuiltinOp):
    """Of finite matrices, however ill-conditioned: the minors of a diagonal matrix are plain products."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, factors: Factors) -> Tensor:
        u, s, vh = _diagonalised(a, factors.lu, factors.order)
        orientation = Det.apply(u @ vh).sign()[..., None, None]
        ctx.save_for_backward(a, u, s, vh, orientation)
        cofactors: Tensor = orientation * (u * products_of_others(s).unsqueeze(-2)) @ vh
        return cofactors

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, u, s, vh, orientation = ctx.saved_tensors
        if is_grad_enabled():  # u and vh have no derivative at some matrices
            return *composed_gradients(lambda x: [_cofactors_by_minors(x)], [a], [True], [grad]), None
        on_diagonal = _identity_like(a) == 1
        without_both = products_of_others(s.unsqueeze(-2).where(~on_diagonal, 1)).masked_fill(on_diagonal, 0)
        turned = u.mT @ grad @ vh.mT
        diagonal = (without_both * turned.diagonal(0, -2, -1).unsqueeze(-2)).sum(-1)
        return orientation * u @ (diagonal.diag_embed() - without_both * turned.mT) @ vh, None


def _cofactors(a: Tensor, determinant: Tensor, lu: Tensor, order: Tensor) -> Tensor:
    """The derivative of the determinant, by the cheapest route that is accurate."""
    if lu.diagonal(0, -2, -1).all():
        inverse = Inv.apply(a.mT, Factors(lu, order, True))
        if not (_largest(a) * _largest(inverse) > _WORST_CONDITION).any():
            return determinant[..., None, None] * inverse
    return Cofactors.apply(a, Factors(lu, order)) if _is_finite(a) else _cofactors_by_minors(a)


class Det(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Tensor:
        factors, summary = factored("linalg.det", a)
        determinant = summary[..., 0].clone()
        ctx.save_for_backward(a, determinant, factors.lu, factors.order)
        return determinant

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        a, *rest = ctx.saved_tensors
        return grad[..., None, None] * (_cofactors(a, *rest) if a.numel() else a.new_zeros(a.shape))


class Slogdet(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> tuple[Tensor, Tensor]:
        factors, summary = factored("linalg.slogdet", a.mT)  # whose inverse is the gradient
        ctx.save_for_backward(a, factors.lu, factors.order, summary)
        return summary[..., 1].to(a.dtype, copy=True), summary[..., 2].to(a.dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, grad_sign: Tensor, grad: Tensor) -> Tensor:
        a, lu, order, summary = ctx.saved_tensors
        _check_regular("the gradient of linalg.slogdet", summary[..., 1])
        return grad[..., None, None] * Inv.apply(a.mT, Factors(lu, order))


def _has_failed(lower: Tensor) -> bool:
    return lower.numel() > 0 and bool(lower[..., -1, -1].isnan().any())


class Cholesky(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, must_succeed: bool = True) -> Tensor:
        lower = compiled.cholesky(a)
        if _has_failed(lower):
            # The matrix may be positive definite by less than float32's rounding errors.
            lower = compiled.cholesky(a.double()).to(a.dtype) if a.dtype is dtypes.float32 else lower
            if must_succeed and _has_failed(lower):
                raise LinAlgError("linalg.cholesky: the matrix is not positive definite")
        ctx.save_for_backward(lower)
        return lower

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        # As in PyTorch, the gradient is for symmetric changes of the input, and so is symmetric.
        (lower,) = ctx.saved_tensors
        if not is_grad_enabled():
            return compiled.cholesky_backward(grad, lower), None
        inner = (lower.mT @ grad.tril()).tril()
        half = SolveTriangular.apply(lower.mT, (inner + inner.tril(-1).mT) / 2, True, False)
        return SolveTriangular.apply(lower.mT, half.mT, True, False), None


class Eigh(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, triangle: str) -> tuple[Tensor, Tensor]:
        values, vectors = computed("eigh", "linalg.eigh: the algorithm did not converge", a, UPLO=triangle)
        ctx.set_materialize_grads(False)  # at equal eigenvalues, the vectors' zero gradient would give 0 / 0
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, grad_values: Tensor | None, grad_vectors: Tensor | None) -> tuple[Tensor, None]:
        values, vectors = ctx.saved_tensors
        inner = vectors.new_zeros(vectors.shape)
        if grad_values is not None:
            inner = inner + grad_values.diag_embed()
        if grad_vectors is not None:
            unused = _unused(values.shape[-1], grad_values, grad_vectors)
            overlap = vectors.mH @ grad_vectors
            _check_phases("linalg.eigh", overlap.diagonal(0, -2, -1))
            inner = inner + _over_gaps(_skew(overlap) / 2, values, unused)
        return vectors @ inner @ vectors.mH, None


class Eig(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> tuple[Tensor, Tensor]:
        parts = computed("eig", "linalg.eig: the matrix is not finite, or the algorithm did not converge", a)
        values, vectors = (part.cdouble() for part in parts)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, grad_values: Tensor | None, grad_vectors: Tensor | None) -> Tensor:
        values, vectors = ctx.saved_tensors
        inner = vectors.new_zeros(vectors.shape) if grad_values is None else grad_values.diag_embed()
        if grad_vectors is not None:
            overlap = vectors.mH @ grad_vectors
            _check_phases("linalg.eig", along := overlap.diagonal(0, -2, -1))
            overlap = overlap - vectors.mH @ (vectors * along.real.unsqueeze(-2))  # their lengths stay 1
            inner = inner + _over_gaps(
                overlap, values.conj(), _unused(along.shape[-1], grad_values, grad_vectors)
            )
        return solution(vectors.mH, inner @ vectors.mH)


class ComplexSlogdet(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> tuple[Tensor, Tensor]:
        sign, log_size = computed("slogdet", "linalg.slogdet: the factorisation failed", a)
        ctx.save_for_backward(a, sign)
        return sign, log_size

    @staticmethod
    def backward(ctx: Any, grad_sign: Tensor, grad_log: Tensor) -> Tensor:
        a, sign = ctx.saved_tensors
        grad: Tensor = grad_log + 1j * (grad_sign / sign).imag  # of the determinant's logarithm
        return grad[..., None, None] * inverse(a.mH)


def inverse(a: Tensor) -> Tensor:
    return on_embedding(lambda real: Inv.apply(real, None), a)


def solution(a: Tensor, b: Tensor) -> Tensor:
    return on_embedding(lambda *reals: Solve.apply(*reals, None), a, b)


def triangular_solution(a: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    if not a.is_complex():
        return SolveTriangular.apply(a, b, upper, unit)
    return solution((a.triu(unit) if upper else a.tril(-unit)) + _identity_like(a) * unit, b)


def leading_columns(op: str, remedy: str, grad: Tensor, count: int) -> Tensor:
    if grad.shape[-1] > count and grad[..., count:].any():
        raise AutogradError(f"{op}: the extra vectors are arbitrary, and have no gradient; pass {remedy}")
    return grad[..., :count]


def _through_left_vectors(grad_u: Tensor, u: Tensor, s: Tensor, vh: Tensor, unused: Tensor) -> Tensor:
    """The part of the gradient of a = u @ diag(s) @ vh that comes through u."""
    grad_u = leading_columns("linalg.svd", "full_matrices=False", grad_u, s.shape[-1])
    overlap, within = u.mH @ grad_u, s.unsqueeze(-2)
    turns = _over_gaps(_skew(overlap), s * s, unused) * within
    if u.is_complex():  # u and vh each give half of what the difference of their phases does
        turns.diagonal(0, -2, -1).div_(4 * s.masked_fill(s == 0, 1) ** 2)
    total = u @ turns
    if u.shape[-2] > u.shape[-1]:  # u can also turn out of its own span
        total = total + (grad_u - u @ overlap) / within.masked_fill((within == 0) & unused.unsqueeze(-2), 1)
    return total @ vh


def decomposed(a: Tensor, **options: bool) -> Any:
    if not _is_finite(a):  # LAPACK may never return
        raise LinAlgError("linalg.svd: the matrix holds infinities or NaN")
    return computed("svd", "linalg.svd: the algorithm did not converge", a, **options)


def singular_values(a: Tensor) -> Tensor:
    """In float64. Only a gradient needs the vectors."""
    if a.requires_grad and is_grad_enabled():
        values: Tensor = Svd.apply(precise(a), False)[1]
    else:
        values = decomposed(precise(a), compute_uv=False)
    return values


class Svd(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, full_matrices: bool) -> tuple[Tensor, Tensor, Tensor]:
        u, s, vh = decomposed(a, full_matrices=full_matrices)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(u, s, vh)
        return u, s, vh

    @staticmethod
    def backward(
        ctx: Any, grad_u: Tensor | None, grad_s: Tensor | None, grad_vh: Tensor | None
    ) -> tuple[Tensor, None]:
        u, s, vh = ctx.saved_tensors
        u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
        total = u.new_zeros(*u.shape[:-1], vh.shape[-1])
        if grad_s is not None:
            total = total + (u * grad_s.unsqueeze(-2)) @ vh
        if grad_u is None and grad_vh is None:
            return total, None
        unused = _unused(s.shape[-1], grad_s, grad_u, None if grad_vh is None else grad_vh.mH)
        if u.is_complex():
            sides = (u, grad_u), (vh.mH, None if grad_vh is None else grad_vh.mH)
            turns = [(x.conj() * grad[..., : s.shape[-1]]).sum(-2) for x, grad in sides if grad is not None]
            _check_phases("linalg.svd", sum(turns[1:], turns[0]))
        if grad_u is not None:
            total = total + _through_left_vectors(grad_u, u, s, vh, unused)
        if grad_vh is not None:
            total = total + _through_left_vectors(grad_vh.mH, vh.mH, s, u.mH, unused).mH
        return total, None
