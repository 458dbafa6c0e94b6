"""The log-gamma function, which NumPy lacks. As a composition it has every derivative, on every device."""

from __future__ import annotations

import math

from lightgrad._core.ops.elementwise import where
from lightgrad._declaring import op
from lightgrad.ops.basics import expect_tensor, floating
from lightgrad.tensor import Tensor

# B(2k) / (2k (2k - 1)), for the Bernoulli numbers B. From 10 upwards, the first term left out is under 1e-16.
_STIRLING_TERMS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10


def _stirling(x: Tensor) -> Tensor:
    step, series = 1 / (x * x), x.new_zeros(())
    for term in reversed(_STIRLING_TERMS):
        series = series * step + term
    return (x - 0.5) * (x.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series / x


def _lgamma_of_positive(x: Tensor) -> Tensor:
    """Moves small values up to where Stirling's series holds, by gamma(x + 1) = x gamma(x)."""
    is_large = x >= _STIRLING_FROM
    rising = small = x.masked_fill(is_large, 1)
    for step in range(1, _STIRLING_FROM):
        rising = rising * (small + step)
    result = _stirling(where(is_large, x, x + _STIRLING_FROM)) - rising.log().masked_fill(is_large, 0)
    return result - where((x == 1) | (x == 2), result.detach(), 0)  # exactly 0 there, with the same slope


@op
def lgamma(input: Tensor) -> Tensor:
    """log(abs(gamma(input)))."""
    x = floating(expect_tensor("lgamma", input))
    wide = x.double()
    is_negative = wide < 0
    direct = _lgamma_of_positive(where(is_negative, 1 - wide, wide))
    # gamma(x) gamma(1 - x) = pi / sin(pi x). Removing the whole part first keeps the sine exact at the poles.
    fraction = where(is_negative, wide - wide.detach().round(), 0.5)
    reflected = math.log(math.pi) - (math.pi * fraction).sin().abs().log() - direct
    return where(is_negative, reflected, direct).masked_fill(wide.isinf(), math.inf).to(x.dtype)
