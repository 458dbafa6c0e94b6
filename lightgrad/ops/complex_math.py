"""Arithmetic on complex tensors. The array module computes values, with C99's branch cuts and range.

Where f is holomorphic, its operand's gradient is the result's times the conjugate of f'.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, slicing
from lightgrad._core.ops import matmul as compiled
from lightgrad._core.ops.views import view_as_complex, view_as_real
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.shapes import axis_index
from lightgrad.errors import ShapeError, UnsupportedError
from lightgrad.interop.data import as_tensor, is_tensor
from lightgrad.ops.arguments import at_least_vector, broadcast_shape, check_alike, promoted_pair
from lightgrad.ops.basics import BuiltinOp, expect_tensor
from lightgrad.ops.complex import complex, conj, sgn
from lightgrad.ops.elementwise import evaluate
from lightgrad.ops.host import host_call
from lightgrad.tensor import Tensor

_SMALL_PRODUCT = 2**14  # multiplications; too few for BLAS to start its threads

# Each function's derivative, from its result or from its argument.
FROM_RESULT: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": lambda w: w,
    "exp2": lambda w: w * math.log(2),
    "expm1": lambda w: w + 1,
    "sqrt": lambda w: 0.5 / w,
    "tan": lambda w: 1 + w * w,
    "tanh": lambda w: 1 - w * w,
}
FROM_ARGUMENT: dict[str, Callable[[Tensor], Tensor]] = {
    "log": lambda z: 1 / z,
    "log2": lambda z: math.log2(math.e) / z,
    "log10": lambda z: math.log10(math.e) / z,
    "log1p": lambda z: 1 / (1 + z),
    "sin": lambda z: z.cos(),
    "cos": lambda z: -z.sin(),
    "sinh": lambda z: z.cosh(),
    "cosh": lambda z: z.sinh(),
    "asin": lambda z: (1 - z * z).rsqrt(),
    "acos": lambda z: -(1 - z * z).rsqrt(),
    "atan": lambda z: 1 / (1 + z * z),
    "asinh": lambda z: (1 + z * z).rsqrt(),
    "acosh": lambda z: (z - 1).rsqrt() * (z + 1).rsqrt(),
    "atanh": lambda z: 1 / (1 - z * z),
}


def _log1p(xp: Any, z: Any) -> Any:
    """The array module's rounds 1 + z first. Kahan's factor gives back what that loses."""
    kept = (1 + z) - 1
    logarithm = xp.log(1 + z)
    return xp.where(abs(z) < 0.5, xp.where(kept == 0, z, logarithm * (z / kept)), logarithm)


def _exp(z: Tensor) -> Tensor:
    """By the real kernels, which are much quicker. The size comes in two factors, which overflow later."""
    root, phase = (z.real / 2).exp(), z.imag.contiguous()
    return complex(root * phase.cos() * root, phase.where(phase == 0, root * phase.sin() * root)).detach()


class Holomorphic(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, z: Tensor, name: str) -> Tensor:
        if name == "exp":
            result = _exp(z)
        elif name == "log1p":
            result = host_call(_log1p, z)
        else:
            result = evaluate(f"arc{name[1:]}" if name.startswith("a") else name, z.dtype, z)
        ctx.slope = FROM_RESULT.get(name) or FROM_ARGUMENT[name]
        ctx.save_for_backward(result if name in FROM_RESULT else z)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * conj(ctx.slope(*ctx.saved_tensors)), None


class Abs(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        return evaluate("absolute", z.dtype.to_real(), z)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return sgn(*ctx.saved_tensors) * grad


class Mul(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        wants_a, wants_b = ctx.needs_input_grad
        ctx.save_for_backward(b if wants_a else None, a if wants_b else None)
        return evaluate("multiply", a.dtype, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(None if other is None else grad * conj(other) for other in ctx.saved_tensors)


class Matmul(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        wants_a, wants_b = ctx.needs_input_grad
        ctx.save_for_backward(a if wants_b else None, b if wants_a else None)
        return evaluate("matmul", a.dtype, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return None if b is None else matmul(grad, b.mH), None if a is None else matmul(a.mH, grad)


class Div(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b)
        return evaluate("divide", a.dtype, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        a, b = ctx.saved_tensors
        scaled = grad / conj(b)
        return scaled, None if a is None else -scaled * conj(a / b)


class Pow(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, base: Tensor, exponent: Tensor) -> Tensor:
        ctx.save_for_backward(base, exponent)
        return evaluate("power", base.dtype, base, exponent)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        base, exponent = ctx.saved_tensors
        for_base = for_exponent = None
        # Where the formulas give 0 * inf, the gradient is 0.
        if ctx.needs_input_grad[0]:
            safe = base.masked_fill((base == 0) & (exponent == 0), 1)
            for_base = grad * conj(exponent * safe ** (exponent - 1))
        if ctx.needs_input_grad[1]:
            for_exponent = grad * conj(base**exponent * base.masked_fill(base == 0, 1).log())
        return for_base, for_exponent


def scales_parts(z: Any, factor: Any) -> bool:
    """Whether the real kernels and derivatives serve for z * factor and z / factor."""
    if not (is_tensor(z) and z.is_complex()):
        return False
    if is_tensor(factor):
        return not (factor.is_complex() or (factor.requires_grad and is_grad_enabled()))
    return isinstance(factor, int | float)


def summands(op: str, input: Any, other: Any, alpha: Any) -> tuple[Tensor, Tensor]:
    """Two complex tensors, which the real kernels can add or subtract."""
    a, b = promoted_pair(op, input, other)
    return a, b if type(alpha) is int and alpha == 1 else promoted_pair(op, a, b * alpha)[1]


def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return elementwise.add(*summands("add", input, other, alpha))


def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return elementwise.sub(*summands("sub", input, other, alpha))


def mul(input: Any, other: Any) -> Tensor:
    for z, factor in ((input, other), (other, input)):
        if scales_parts(z, factor):
            return elementwise.mul(z, factor)
    return Mul.apply(*promoted_pair("mul", input, other))


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        raise UnsupportedError("div: complex numbers cannot be rounded")
    if scales_parts(input, other):
        return elementwise.true_divide(input, other)
    return Div.apply(*promoted_pair("div", input, other))


def pow(input: Any, exponent: Any) -> Tensor:
    return Pow.apply(*promoted_pair("pow", input, exponent))


def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Each step doubles the number of factors. Nothing is divided, so derivatives are right at zeros too."""
    z = at_least_vector("cumprod", expect_tensor("cumprod", input).to(dtype=dtype, copy=True))
    length, reach = z.shape[axis_index("cumprod", dim, z.ndim)], 1
    while reach < length:
        done, rest = z.split([reach, length - reach], dim)
        z, reach = slicing.cat([done, rest * z.narrow(dim, 0, length - reach)], dim), 2 * reach
    return z.reshape(input.shape)


def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    z = expect_tensor("prod", input).to(dtype=dtype, copy=True)
    axis = axis_index("prod", dim or 0, z.ndim)
    z = z.reshape(*[1] * (z.ndim - 1), z.numel()) if dim is None or not z.ndim else z.movedim(axis, -1)
    while (half := z.shape[-1] // 2) > 0:
        z = slicing.cat([z[..., :half] * z[..., half : 2 * half], z[..., 2 * half :]], -1)
    z = z if z.shape[-1] else z.sum(-1, keepdim=True) + 1
    if dim is None or not input.ndim:
        return z.reshape((1,) * input.ndim * keepdim)
    return z.movedim(-1, axis) if keepdim else z.squeeze(-1)


def embedded(z: Tensor) -> Tensor:
    """Real matrices with a block [[x, y], [-y, x]] for each x + iy. They add and multiply as z does."""
    return view_as_real(slicing.stack([z, z * 1j], -2)).flatten(-2).flatten(-3, -2)


def from_rows(x: Tensor) -> Tensor:
    """Complex rows from real ones in which the parts alternate."""
    return view_as_complex(x.contiguous().unflatten(-1, (x.shape[-1] // 2, 2)))


def on_embedding(function: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    """A function that is made of real matrices' sums, products and inverses, for complex ones too."""
    if not matrices[0].is_complex():
        return function(*matrices)
    return from_rows(function(*map(embedded, matrices))[..., ::2, :])


def matmul(input: Any, other: Any) -> Tensor:
    """Unless it is small, one real product, for which the smaller operand is doubled."""
    a, b = as_tensor(input), as_tensor(other)
    check_alike("matmul", a, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ShapeError(f"matmul: shapes {tuple(a.shape)} and {tuple(b.shape)} do not align")
    if b.ndim == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.ndim == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    batch = broadcast_shape("matmul", a.shape[:-2], b.shape[:-2])
    if 0 < math.prod((*batch, *a.shape[-2:], b.shape[-1])) <= _SMALL_PRODUCT:
        return Matmul.apply(a, b)
    if a.numel() < b.numel():
        return matmul(b.mT, a.mT).mT.contiguous()
    return from_rows(compiled.matmul(view_as_real(a).flatten(-2), embedded(b)))
