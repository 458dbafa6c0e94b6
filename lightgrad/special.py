"""Special functions, with `torch.special`'s arguments.

The Bessel, Airy and incomplete gamma functions need SciPy, which the `science` extra installs.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lightgrad._core.ops.elementwise import where
from lightgrad._declaring import publish
from lightgrad.errors import ArgumentError
from lightgrad.ops import special
from lightgrad.ops.basics import expect_tensor, floating
from lightgrad.ops.elementwise import round
from lightgrad.ops.elementwise_compiled import erf, expm1, log1p, sigmoid
from lightgrad.ops.reduce import logsumexp
from lightgrad.ops.softmax import log_softmax, softmax
from lightgrad.ops.special import (
    digamma,
    erfc,
    erfcx,
    erfinv,
    exp2,
    i0,
    i0e,
    i1,
    i1e,
    logit,
    polygamma,
    sinc,
    xlogy,
)
from lightgrad.tensor import Operand, Tensor

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

_HIGHEST_DEGREE = 2**14  # each degree is a step of a recurrence

expit, psi, gammaln, multigammaln = sigmoid, digamma, special.lgamma, special.mvlgamma
gammainc, gammaincc = special.igamma, special.igammac
bessel_j0, bessel_j1, bessel_y0, bessel_y1 = special.j0, special.j1, special.y0, special.y1
modified_bessel_i0, modified_bessel_i1, modified_bessel_k0, modified_bessel_k1 = (
    i0,
    i1,
    special.k0,
    special.k1,
)
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = special.k0e, special.k1e
airy_ai = special.unary("airy_ai", "The Airy function Ai.")
entr = special.unary("entr", "-input * log(input); 0 at 0, and -inf below.")
ndtr = special.unary("ndtr", "The distribution function of the standard normal distribution.")
ndtri = special.unary("ndtri", "The inverse of `ndtr`.")
log_ndtr = special.unary("log_ndtr", "log(ndtr(input)), accurate in both tails.")


def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k = 0, 1, ..."""
    return special.tabled("zeta", input, other)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """input * log1p(other), which is 0 where input is 0."""
    x, y, dtype = special.floating_pair("xlog1py", input, other)
    return (x * where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y).log1p()).to(dtype)


def spherical_bessel_j0(input: Tensor) -> Tensor:
    """sin(input) / input, which is 1 at 0."""
    x = floating(expect_tensor("spherical_bessel_j0", input))
    return special.sine_over(x.double()).masked_fill(x.isinf(), 0).to(x.dtype)


def _polynomial(
    name: str, linear: Callable[[Tensor], Tensor], following: Callable[[int, Tensor, Tensor, Tensor], Tensor]
) -> Callable[[Operand, Operand], Tensor]:
    """A family from its member of degree 1, and `following(k, x, member k, member k - 1)`."""

    def function(x: Operand, n: Operand) -> Tensor:
        point, degrees, dtype = special.floating_pair(name, x, n)
        point, degrees = point.double(), degrees.detach().trunc().nan_to_num(-1)
        highest = degrees.max().item() if degrees.numel() else 0
        if highest > _HIGHEST_DEGREE:
            raise ArgumentError(f"{name}: the degree {highest:g} is above the limit of {_HIGHEST_DEGREE:,}")
        point = 2 * point - 1 if name.startswith("shifted") else point
        before, member = point.new_ones(()), linear(point)
        result = where(degrees == 1, member, (degrees == 0).double())
        for k in range(1, int(highest)):
            before, member = member, following(k, point, member, before)
            result = where(degrees == k + 1, member, result)
        return result.to(dtype)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = "The polynomial of degree `n` at `x`, or 0 for a negative degree."
    return function


def _chebyshev(kind: str, linear: Callable[[Tensor], Tensor]) -> list[Callable[[Operand, Operand], Tensor]]:
    names = (f"{prefix}chebyshev_polynomial_{kind}" for prefix in ("", "shifted_"))
    return [_polynomial(name, linear, lambda k, x, p, q: 2 * x * p - q) for name in names]


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", lambda x: x)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", lambda x: 2 * x)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", lambda x: 2 * x - 1)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", lambda x: 2 * x + 1)
hermite_polynomial_h = _polynomial(
    "hermite_polynomial_h", lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q)
)
hermite_polynomial_he = _polynomial("hermite_polynomial_he", lambda x: x, lambda k, x, p, q: x * p - k * q)
laguerre_polynomial_l = _polynomial(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
)
legendre_polynomial_p = _polynomial(
    "legendre_polynomial_p", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)


publish(globals())
