"""The everyday special functions without SciPy, on float64 arrays of `xp`."""

from __future__ import annotations

import math
from typing import Any

# The Bernoulli numbers B(2), B(4), ... From _SERIES_FROM upwards, the first term left out is under 1e-16.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SERIES_FROM = 10
_STEP = 0.5  # of erfcx's quadrature, whose error is exp(-(pi / _STEP) ** 2)


def _lgamma_of_positive(xp: Any, x: Any) -> Any:
    """Moves small values up to where Stirling's series holds, by gamma(x + 1) = x gamma(x)."""
    rising, is_small = x, x < _SERIES_FROM
    for step in range(1, _SERIES_FROM):
        rising = rising * (x + step)
    x = xp.where(is_small, x + _SERIES_FROM, x)
    ratio, series = 1 / (x * x), 0.0
    for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = series * ratio + number / (2 * k * (2 * k - 1))
    stirling = (x - 0.5) * (xp.log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / x
    return xp.where(is_small, stirling - xp.log(rising), stirling)


def lgamma(xp: Any, x: Any) -> Any:
    is_negative = x < 0
    result = _lgamma_of_positive(xp, xp.where(is_negative, 1 - x, x))
    if is_negative.any():
        # gamma(x) gamma(1 - x) = pi / sin(pi x). Without the whole part, the sine is exact at the poles.
        reflected = math.log(math.pi) - xp.log(abs(xp.sin(math.pi * (x - xp.rint(x))))) - result
        result = xp.where(is_negative, xp.where(xp.isinf(x), math.inf, reflected), result)
    return xp.where((x == 1) | (x == 2), 0, result)


def _power_sum_of_positive(xp: Any, s: Any, q: Any) -> Any:
    """The first terms, and then Euler and Maclaurin's series for the rest."""
    end = q + _SERIES_FROM
    ratio, series = 1 / (end * end), 0.0
    for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = series * ratio * ((s + 2 * k - 1) * (s + 2 * k)) + number / math.factorial(2 * k)
    integral = -xp.log(end) if isinstance(s, int) and s == 1 else end ** (1 - s) / (s - 1)
    total = integral + (0.5 + series * s / end) / end**s
    for step in reversed(range(_SERIES_FROM)):
        total = total + 1 / (q + step) ** s
    return total


def _power_sum(xp: Any, s: Any, q: Any) -> Any:
    """The sum of (q + k) ** -s over k = 0, 1, ... For an s of 1 it is -digamma(q), what does not diverge."""
    is_negative = q < 0
    total = _power_sum_of_positive(xp, s, xp.where(is_negative, q - xp.floor(q), q))
    if not is_negative.any():
        return total
    below_zero = _power_sum_of_positive(xp, s, xp.ceil(q) - q) - _power_sum_of_positive(xp, s, 1 - q)
    return xp.where(is_negative, total + (-1.0) ** s * below_zero, total)


def zeta(xp: Any, s: Any, q: Any) -> Any:
    total = xp.where((q <= 0) & (q == xp.floor(q)), math.inf, _power_sum(xp, xp.minimum(s, 1e20), q))
    return xp.where(s > 1, total, xp.where(s == 1, math.inf, math.nan))


def polygamma(xp: Any, x: Any, n: int) -> Any:
    if n == 0:
        return xp.where(x == 0, -1 / x, -_power_sum(xp, 1, x))
    total = xp.where((x <= 0) & (x == xp.floor(x)), math.inf, _power_sum(xp, n + 1, x))
    return (-1) ** (n + 1) * (math.gamma(n + 1) if n <= 170 else math.inf) * total


def _erfcx_of_positive(xp: Any, x: Any) -> Any:
    """The midpoint rule for 2 x / pi times the integral of exp(-t ** 2) / (t ** 2 + x ** 2) from 0 up."""
    inverse, reach = 1 / x, math.pi / _STEP
    total = xp.where(x < reach, 2 * xp.exp(x * x) / (1 + xp.exp(2 * reach * x)), 0)  # for the pole at t = ix
    for k in reversed(range(round(reach / _STEP))):
        squared = ((k + 0.5) * _STEP) ** 2
        total = total + 2 / reach * math.exp(-squared) / (x + squared * inverse)
    return total


def erfcx(xp: Any, x: Any) -> Any:
    scaled = _erfcx_of_positive(xp, abs(x))
    return xp.where(x < 0, 2 * xp.exp(x * x) - scaled, scaled)


def erfc(xp: Any, x: Any) -> Any:
    tail = xp.exp(-x * x) * _erfcx_of_positive(xp, abs(x))
    return xp.where(x < 0, 2 - tail, tail)


def log_ndtr(xp: Any, x: Any) -> Any:
    scaled, exponent = _erfcx_of_positive(xp, abs(x) * math.sqrt(0.5)) / 2, -x * x / 2
    return xp.where(x < 0, xp.log(scaled) + exponent, xp.log1p(-scaled * xp.exp(exponent)))


def with_erfc_roots(xp: Any, estimates: Any, tails: Any, below: float) -> Any:
    """The estimates, with those whose tail is small replaced by the x with erfc(x) = tail."""
    roots, chosen = estimates.copy(), tails < below
    if chosen.any():
        target = xp.log(tails[chosen])
        x = xp.sqrt(-target - xp.log(-math.pi * target) / 2)
        for _ in range(4):  # Newton's method on the logarithm
            scaled = _erfcx_of_positive(xp, x)
            x = x + (xp.log(scaled) - x * x - target) * scaled * (math.sqrt(math.pi) / 2)
        roots[chosen] = xp.where(target == -math.inf, math.inf, x)
    return roots
