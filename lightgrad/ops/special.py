"""Special functions. Those of the table are computed in float64, and have derivatives of every order."""

from __future__ import annotations

import importlib.util
import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.elementwise import result_type, where
from lightgrad._core.ops.writes import apply_in_place
from lightgrad._declaring import method, op
from lightgrad._extras import require
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.ops import special_series as series
from lightgrad.ops.arguments import limited_count, promoted_pair
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating, widened
from lightgrad.ops.creation import arange
from lightgrad.ops.host import host_call
from lightgrad.tensor import Operand, Tensor

Formula = Callable[..., Tensor]

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
_ROOT_HALF = math.sqrt(0.5)


class Special(BuiltinOp):
    """`value(*operands)`, whose derivative by each operand is in `slopes`, or is None if it has none."""

    @staticmethod
    def forward(
        ctx: Any, name: str, value: Formula, slopes: tuple[Formula | None, ...], *xs: Tensor
    ) -> Tensor:
        ctx.op, ctx.slopes = name, slopes
        ctx.save_for_backward(*xs)
        return value(*xs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = list(zip(ctx.slopes, ctx.needs_input_grad[3:], strict=True))
        if (None, True) in wanted:
            raise UnsupportedError(f"{ctx.op}: the derivative by the first operand is not supported")
        return None, None, None, *(grad * slope(*ctx.saved_tensors) if on else None for slope, on in wanted)


@cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


def _scipy(routine: str, fallback: Callable[..., Any] | None = None) -> Formula:
    """SciPy's or CuPy's routine. The fallback is several times slower, and serves where SciPy is missing."""

    def value(*xs: Tensor) -> Tensor:
        if xs[0].device.type == "cuda":
            library = importlib.import_module("cupyx.scipy.special")
        elif fallback is not None and not _has_scipy():
            return host_call(fallback, *xs)
        else:
            library = require("scipy.special", "science", f"The special function {routine}")
        return host_call(lambda xp, *arrays: getattr(library, routine)(*arrays), *xs)

    return value


def _airy(x: Tensor, order: int) -> Tensor:
    """Ai or its derivative, on the CPU because CuPy has neither."""
    library = require("scipy.special", "science", "The special function airy_ai")
    return host_call(lambda xp, array: library.airy(array)[order], x.cpu()).to(x.device)


def _erf_root(y: Tensor, tail: Tensor) -> Tensor:
    """erfinv(y), given also 1 - abs(y), which may have more digits."""
    size = y.abs()
    logarithm = (-size * size).log1p()
    offset = logarithm / 2 + 2 / (math.pi * 0.147)
    x = ((offset * offset - logarithm / 0.147).sqrt() - offset).sqrt()  # Winitzki's estimate, good to 0.2%
    x = where(size < 0.01, size / _ERF_SLOPE, x)
    for _ in range(2):  # Halley's method
        miss = x.erf() - size
        x = x - miss / (_ERF_SLOPE * (-x * x).exp() + x * miss)
    return host_call(partial(series.with_erfc_roots, below=0.01), x, tail) * y.sign()


def _near_zero(x: Tensor, quotient: Formula, *terms: float) -> Tensor:
    """`quotient(x) / x`, or near 0, where its derivatives would cancel, a series in x ** 2."""
    is_near = x.abs() < 0.01
    small, safe = x.masked_fill(~is_near, 0), x.masked_fill(is_near, 1)
    squared, total = small * small, x.new_zeros(())
    for term in reversed(terms):
        total = total * squared + term
    return where(is_near, total, quotient(safe) / safe)


def _i1_over_x(x: Tensor) -> Tensor:
    return _near_zero(x, i1, 1 / 2, 1 / 16, 1 / 384, 1 / 18432)


def _i1e_slope(x: Tensor) -> Tensor:
    is_near = x.abs() < 1
    small, safe = x.masked_fill(~is_near, 0), x.masked_fill(is_near, 1)
    return (
        i0e(x) - x.sign() * i1e(x) - where(is_near, _i1_over_x(small) / small.abs().exp(), i1e(safe) / safe)
    )


def _log_ndtr_slope(x: Tensor) -> Tensor:
    overflows = x > 37
    return (_ERF_SLOPE * _ROOT_HALF / erfcx(x.masked_fill(overflows, 0) * -_ROOT_HALF)).masked_fill(
        overflows, 0
    )


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return (xlogy(a - 1, x) - x - lgamma(a)).exp()


def floating_pair(name: str, first: Operand, second: Operand) -> tuple[Tensor, Tensor, dtypes.dtype]:
    """The operands in the type that they are computed in, and the type of the result."""
    a, b = (widened(floating(x)) for x in promoted_pair(name, first, second, wide=True))
    dtype = result_type(first, second)
    return a, b, dtype if dtype.is_floating_point else dtypes.get_default_dtype()


def tabled(name: str, *operands: Any) -> Tensor:
    if len(operands) == 2:
        *xs, dtype = floating_pair(name, *operands)
    else:
        xs = [floating(expect_tensor(name, *operands))]
        dtype = xs[0].dtype
    return Special.apply(name, _TABLE[name][0], _TABLE[name][1:], *(x.double() for x in xs)).to(dtype)


def unary(name: str, doc: str) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        return tabled(name, input)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


lgamma = op(unary("lgamma", "log(abs(gamma(input)))."), in_place=True)
digamma = op(unary("digamma", "The derivative of `lgamma`."), in_place=True)
erfc = op(unary("erfc", "1 - erf(input), accurate in the tail."), in_place=True)
erfinv = op(unary("erfinv", "The inverse of `erf`."), in_place=True)
i0 = op(unary("i0", "The modified Bessel function of the first kind, of order 0."), in_place=True)
i1 = unary("i1", "The modified Bessel function of the first kind, of order 1.")
i0e = unary("i0e", "exp(-abs(input)) * i0(input).")
i1e = unary("i1e", "exp(-abs(input)) * i1(input).")
j0 = unary("bessel_j0", "The Bessel function of the first kind, of order 0.")
j1 = unary("bessel_j1", "The Bessel function of the first kind, of order 1.")
y0 = unary("bessel_y0", "The Bessel function of the second kind, of order 0.")
y1 = unary("bessel_y1", "The Bessel function of the second kind, of order 1.")
k0 = unary("modified_bessel_k0", "The modified Bessel function of the second kind, of order 0.")
k1 = unary("modified_bessel_k1", "The modified Bessel function of the second kind, of order 1.")
k0e = unary("scaled_modified_bessel_k0", "exp(input) * modified_bessel_k0(input).")
k1e = unary("scaled_modified_bessel_k1", "exp(input) * modified_bessel_k1(input).")
erfcx = unary("erfcx", "exp(input ** 2) * erfc(input), without the overflow.")


@op(method=False)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The nth derivative of `digamma`."""
    if (n := operator.index(n)) < 0:
        raise ArgumentError(f"polygamma: n must not be negative, got {n}")
    x = floating(expect_tensor("polygamma", input))
    value, slope = partial(host_call, partial(series.polygamma, n=n)), partial(polygamma, n + 1)
    return Special.apply("polygamma", value, (slope,), x.double()).to(x.dtype)


@method(name="polygamma")
def polygamma_of(self: Tensor, n: int) -> Tensor:
    """The nth derivative of `digamma`."""
    return polygamma(n, self)


@method
def polygamma_(self: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return apply_in_place("polygamma_", self, polygamma_of, n)


@op(in_place=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions."""
    if limited_count("mvlgamma", "dimensions", operator.index(p)) < 1:
        raise ArgumentError(f"mvlgamma: p must be at least 1, got {p}")
    x = floating(expect_tensor("mvlgamma", input))
    shifted = x.double().unsqueeze(-1) - arange(p, dtype=dtypes.float64, device=x.device) / 2
    return (lgamma(shifted).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)).to(x.dtype)


@op(in_place=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
    return tabled("igamma", input, other)


@op(in_place=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """1 - igamma(input, other), accurate in the tail."""
    return tabled("igammac", input, other)


@op(in_place=True)
def xlogy(input: Operand, other: Operand) -> Tensor:
    """input * log(other), which is 0 where input is 0."""
    x, y, dtype = floating_pair("xlogy", input, other)
    return (x * where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y).log()).to(dtype)


@op(in_place=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to [eps, 1 - eps]."""
    x = floating(expect_tensor("logit", input))
    p = widened(x) if eps is None or eps < 0 else widened(x).clamp(eps, 1 - eps)
    return (p.log() - (-p).log1p()).to(x.dtype)


def sine_over(x: Tensor) -> Tensor:
    return _near_zero(x, lambda angle: angle.sin(), 1, -1 / 6, 1 / 120, -1 / 5040)


@op(in_place=True)
def sinc(input: Tensor) -> Tensor:
    """sin(pi * input) / (pi * input), which is 1 at 0."""
    x = floating(expect_tensor("sinc", input))
    return sine_over(x.double() * math.pi).to(x.dtype)


@op(in_place=True)
def exp2(input: Tensor) -> Tensor:
    """2 ** input."""
    return 2 ** floating(expect_tensor("exp2", input))


# A function's value, and then its derivative by each operand.
_TABLE: dict[str, tuple[Formula, *tuple[Formula | None, ...]]] = {
    "lgamma": (lambda x: _scipy("gammaln", series.lgamma)(x).masked_fill_(x.isinf(), math.inf), digamma),
    "digamma": (_scipy("digamma", partial(series.polygamma, n=0)), lambda x: polygamma(1, x)),
    "zeta": (partial(host_call, series.zeta), None, lambda s, q: -s * tabled("zeta", s + 1, q)),
    "igamma": (_scipy("gammainc"), None, _gamma_density),
    "igammac": (_scipy("gammaincc"), None, lambda a, x: -_gamma_density(a, x)),
    "entr": (lambda x: (-xlogy(x, x)).masked_fill(x < 0, -math.inf), lambda x: -1 - x.log()),
    "erfc": (_scipy("erfc", series.erfc), lambda x: -_ERF_SLOPE * (-x * x).exp()),
    "erfcx": (_scipy("erfcx", series.erfcx), lambda x: 2 * x * erfcx(x) - _ERF_SLOPE),
    "erfinv": (lambda y: _erf_root(y, 1 - y.abs()), lambda y: (erfinv(y) ** 2).exp() / _ERF_SLOPE),
    "ndtr": (lambda x: erfc(x * -_ROOT_HALF) / 2, lambda x: (x * x / -2).exp() / math.sqrt(2 * math.pi)),
    "ndtri": (
        lambda p: _erf_root(2 * p - 1, 2 * p.minimum(1 - p)) / _ROOT_HALF,
        lambda p: (tabled("ndtri", p) ** 2 / 2).exp() * math.sqrt(2 * math.pi),
    ),
    "log_ndtr": (_scipy("log_ndtr", series.log_ndtr), _log_ndtr_slope),
    "i0": (_scipy("i0"), i1),
    "i1": (_scipy("i1"), lambda x: i0(x) - _i1_over_x(x)),
    "i0e": (_scipy("i0e"), lambda x: i1e(x) - x.sign() * i0e(x)),
    "i1e": (_scipy("i1e"), _i1e_slope),
    "bessel_j0": (_scipy("j0"), lambda x: -j1(x)),
    "bessel_j1": (_scipy("j1"), lambda x: j0(x) - _near_zero(x, j1, 1 / 2, -1 / 16, 1 / 384, -1 / 18432)),
    "bessel_y0": (_scipy("y0"), lambda x: -y1(x)),
    "bessel_y1": (_scipy("y1"), lambda x: y0(x) - y1(x) / x),
    "modified_bessel_k0": (_scipy("k0"), lambda x: -k1(x)),
    "modified_bessel_k1": (_scipy("k1"), lambda x: -k0(x) - k1(x) / x),
    "scaled_modified_bessel_k0": (_scipy("k0e"), lambda x: k0e(x) - k1e(x)),
    "scaled_modified_bessel_k1": (_scipy("k1e"), lambda x: k1e(x) * (1 - 1 / x) - k0e(x)),
    "airy_ai": (partial(_airy, order=0), lambda x: tabled("airy_slope", x)),
    "airy_slope": (partial(_airy, order=1), lambda x: x * tabled("airy_ai", x)),
}
