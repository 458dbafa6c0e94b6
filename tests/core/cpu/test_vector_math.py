"""The error bounds of simd/vector_math.h and trigonometry.h, against 60-digit decimals or wider floats."""

import math
from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest

import lightgrad
from lightgrad.nn import functional
from tests.core.harness import tensor

ULPS = {
    **dict.fromkeys(["exp", "log"], 1.5),
    **dict.fromkeys(["erf", "log1p", "cosh"], 2),
    **dict.fromkeys(["tanh", "sigmoid", "sin", "cos", "expm1", "atan", "sinh", "log2", "log10"], 3),
    **dict.fromkeys(["tan", "asin", "acos"], 4),
}
LIBM = {
    **{name: getattr(np, name) for name in ULPS.keys() - {"sigmoid", "erf"}},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def series(term, ratio):
    total, n = term, 0
    while abs(term) > abs(total) * Decimal("1e-58"):
        n += 1
        term *= ratio(n)
        total += term
    return total


@cache
def pi():
    return 2 * series(Decimal(1), lambda n: Decimal(n) / (2 * n + 1))


def exact_sin(x):
    x = x.remainder_near(2 * pi())
    return series(x, lambda n: -x * x / (2 * n * (2 * n + 1)))


def exact_erf(x):
    return 2 / pi().sqrt() * (-x * x).exp() * series(x, lambda n: 2 * x * x / (2 * n + 1))


def exact_atan(x):
    if abs(x) > 1:
        return (pi() / 2).copy_sign(x) - exact_atan(1 / x)
    share = x * x / (1 + x * x)
    return series(x / (1 + x * x), lambda n: share * 2 * n / (2 * n + 1))


def exact_asin(x):
    return 2 * exact_atan(x / (1 + (1 - x * x).sqrt()))


EXACT = {
    "exp": Decimal.exp,
    "log": Decimal.ln,
    "tanh": lambda x: 1 - 2 / ((2 * x).exp() + 1),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "erf": exact_erf,
    "sin": exact_sin,
    "cos": lambda x: exact_sin(x + pi() / 2),
    "expm1": lambda x: x.exp() - 1,
    "log1p": lambda x: (1 + x).ln(),
    "tan": lambda x: exact_sin(x) / exact_sin(x + pi() / 2),
    "atan": exact_atan,
    "asin": exact_asin,
    "acos": lambda x: pi() / 2 - exact_asin(x),
    "sinh": lambda x: (x.exp() - (-x).exp()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "log2": lambda x: x.ln() / Decimal(2).ln(),
    "log10": Decimal.log10,
}


def ulp_errors(actual, expected, correction=0.0):
    """The true value is expected + correction. Infinities, NaN and the signs of zeros must match."""
    rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    return (np.abs(actual - expected - correction) / np.spacing(np.abs(rounded)))[finite]


def apply(name, x):
    return getattr(lightgrad, name)(tensor(x)).numpy()


@cache
def float32_samples(name):
    rng = np.random.default_rng(0)
    every_scale = rng.integers(0, 2**32, 20000, dtype=np.uint32).view(np.float32)
    near_zeros_of_sines = np.arange(4200) * (np.pi / 2)
    ranges = [rng.uniform(-limit, limit, 20000) for limit in (1.5, 8, 110)]
    hard_for_tan = [1986.27099609375, 2207.755615234375]
    x = np.concatenate([every_scale, near_zeros_of_sines, hard_for_tan, *ranges]).astype(np.float32)
    return x, LIBM[name](x.astype(np.float64))


@cache
def float64_samples(name):
    rng = np.random.default_rng(0)
    parts = [rng.uniform(-1.5, 1.5, 400), rng.uniform(-7, 7, 300), 10 ** rng.uniform(-20, 0, 100)]
    if name in ("log", "log2", "log10"):
        parts = [*map(np.abs, parts), 10 ** rng.uniform(-323, 308, 200)]
    elif name == "log1p":
        parts = [*map(np.abs, parts), 10 ** rng.uniform(0, 308, 100), 10 ** rng.uniform(-15, 0, 300) - 1]
    elif name == "expm1":
        parts += [rng.uniform(-45, 45, 300), rng.uniform(-745, 709, 100)]
    elif name in ("asin", "acos"):
        parts = [rng.uniform(-1, 1, 600), parts[-1], 1 - 10 ** rng.uniform(-16, 0, 200)]
    elif name in ("sinh", "cosh"):
        parts += [rng.uniform(-710.4, 710.4, 200), np.array([710.4, -710.4])]
    elif name in ("sin", "cos", "tan"):
        parts.append(rng.integers(1, 10**6, 200) * (np.pi / 2))
    elif name != "erf":
        parts.append(rng.uniform(-745, 709, 200))
    x = np.concatenate(parts)
    with localcontext(prec=60):
        exact = [EXACT[name](Decimal(value)) for value in x]
        return x, np.array(exact, float), np.array([value - Decimal(float(value)) for value in exact], float)


@pytest.mark.parametrize("name", ULPS)
def test_float32_error_bound(isa, name):
    x, expected = float32_samples(name)
    assert ulp_errors(apply(name, x), expected).max() < ULPS[name]


@pytest.mark.parametrize("name", ULPS)
def test_float64_error_bound(isa, name):
    x, expected, correction = float64_samples(name)
    assert ulp_errors(apply(name, x), expected, correction).max() < ULPS[name]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_power_error_bound(isa, dtype, rng):
    """The error of the logarithm is magnified most where the result nearly overflows."""
    bases = np.exp(rng.uniform(-1, 1, 600) * rng.choice([1e-3, 0.4, 80], 600)).astype(dtype)
    exponents = (rng.uniform(-1, 1, 600) * np.log(np.finfo(dtype).max) / np.log(bases)).astype(dtype)
    exact = [Decimal(float(a)) ** Decimal(float(b)) for a, b in zip(bases, exponents, strict=True)]
    correction = np.array([value - Decimal(float(value)) for value in exact], float)
    actual = (tensor(bases) ** tensor(exponents)).numpy()
    assert ulp_errors(actual, np.array(exact, float), correction).max() < 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ULPS)
def test_special_values(isa, name, dtype):
    limits = np.finfo(dtype)
    edges = [np.log(limits.max), np.log(limits.smallest_subnormal), np.log(limits.tiny)]
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1, 1e10, 1e30, limits.max, np.inf, np.nan]
    x = np.array([*sizes, *(edge + step for edge in edges for step in (-1, -0.01, 0.01, 1))], dtype)
    x = np.concatenate([x, -x])
    libm_ulps = 1 if dtype == np.float64 else 0
    assert ulp_errors(apply(name, x), LIBM[name](x.astype(np.float64))).max() < ULPS[name] + libm_ulps


@pytest.mark.parametrize(("dtype", "tens"), [(np.float32, 37), (np.float64, 307)])
def test_logarithms_are_exact_at_the_powers_of_their_bases(isa, dtype, tens):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    np.testing.assert_array_equal(apply("log2", np.ldexp(dtype(1), exponents)), exponents)
    exponents = range(-tens, tens + 2)
    np.testing.assert_array_equal(apply("log10", np.array([f"1e{n}" for n in exponents], dtype)), exponents)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_usual_angles_are_rounded_correctly(isa, dtype):
    x = np.array([-1, 0, 1], dtype)
    for name, half_turns in {"asin": [-0.5, 0, 0.5], "acos": [1, 0.5, 0], "atan": [-0.25, 0, 0.25]}.items():
        np.testing.assert_array_equal(apply(name, x), (np.pi * np.array(half_turns)).astype(dtype))


def pairs_of_every_kind(rng, dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.1, 0.3, 1, 3, 1e10, limits.max, np.inf, np.nan]
    special = np.array([*sizes, *np.negative(sizes)], dtype)
    any_bits = np.frombuffer(rng.bytes(2 * 4000 * limits.bits // 8), dtype).reshape(2, -1)
    ordinary = rng.standard_normal((2, 8000)) * 10 ** rng.uniform(-4, 4, (2, 8000))
    divisors = ordinary[1].astype(dtype)
    nearly_multiples = [divisors * rng.integers(-999, 999, len(divisors)), divisors]
    grid = np.reshape(np.meshgrid(special, special), (2, -1))
    return np.concatenate([grid, any_bits, ordinary.astype(dtype), np.array(nearly_multiples, dtype)], axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2_error_bound(isa, dtype, rng):
    y, x = pairs_of_every_kind(rng, dtype)
    libm_ulps = 1 if dtype == np.float64 else 0
    actual = lightgrad.atan2(tensor(y), tensor(x)).numpy()
    assert ulp_errors(actual, np.array(list(map(math.atan2, y.tolist(), x.tolist())))).max() < 3 + libm_ulps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_floored_division_is_numpys(isa, name, dtype, rng):
    a, b = pairs_of_every_kind(rng, dtype)
    actual = getattr(lightgrad, name)(tensor(a), tensor(b)).numpy()
    assert np.nanmax(ulp_errors(actual, getattr(np, name)(a, b))) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round"])
def test_rounding_is_numpys(isa, name, dtype, rng):
    powers = 2.0 ** np.arange(20, 56)
    halves = np.concatenate([np.arange(9) / 2, powers + 0.5, powers - 0.5]).astype(dtype)
    near = np.concatenate([halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf)])
    x = np.concatenate([near, -near, pairs_of_every_kind(rng, dtype)[0]])
    assert np.nanmax(ulp_errors(apply(name, x), getattr(np, name)(x))) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_distribution_function_through_gelu(isa, dtype, rng):
    x = np.concatenate([rng.uniform(-limit, limit, 3000) for limit in (1, 5, 50)]).astype(dtype)
    cdf = np.array([math.erfc(-float(value) / math.sqrt(2)) / 2 for value in x])
    actual = functional.gelu(tensor(x)).numpy()
    product_rounding = 0.5
    assert np.abs(actual / x.astype(np.float64) - cdf).max() < (2 + product_rounding) * np.finfo(dtype).eps
    huge = np.array([1e30, -1e30, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(functional.gelu(tensor(huge)).numpy(), np.maximum(huge, 0))


def test_softplus_is_accurate_at_both_ends(isa, rng):
    x = np.concatenate([rng.uniform(-limit, limit, 3000) for limit in (1, 25, 100)]).astype(np.float32)
    x = np.append(x, np.array([0, np.inf, -np.inf, np.nan, 3e38], np.float32))
    expected = np.logaddexp(0, x.astype(np.float64))
    assert ulp_errors(functional.softplus(tensor(x)).numpy(), expected).max() < 4
    assert ulp_errors(-functional.logsigmoid(tensor(-x)).numpy(), expected).max() < 4


@pytest.mark.parametrize("name", ULPS)
def test_a_result_does_not_depend_on_its_neighbours(isa, name, rng):
    x = rng.uniform(0.1, 5, 203).astype(np.float32)
    among_special_values = np.stack([x, np.resize([0, np.inf, np.nan, 1e30], len(x))], 1).astype(np.float32)
    np.testing.assert_array_equal(apply(name, among_special_values)[:, 0], apply(name, x))
