"""Conversions between every two dtypes, and float16's rounding, against NumPy."""

import itertools

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels import dtypes

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


def assert_same_bits(actual, expected):
    is_nan = np.isnan(expected)
    assert (np.isnan(actual) == is_nan).all()
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("step", [1, 3])
def test_every_float16_widens_exactly(isa, step):
    widened = lightgrad.from_numpy(EVERY_FLOAT16[::step]).float().numpy()
    assert_same_bits(widened, EVERY_FLOAT16[::step].astype(np.float32))


@pytest.mark.parametrize("step", [1, 3])
def test_float16_rounds_to_nearest_and_ties_to_even(isa, step):
    exact = np.append(EVERY_FLOAT16[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (exact[:-1] + exact[1:]) / 2
    near = [ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))]
    sizes = np.concatenate([exact, *near, np.array([1e-30, 1e30, np.inf, np.nan], np.float32)])
    values = np.concatenate([sizes, -sizes])[::step]
    with np.errstate(over="ignore"):
        assert_same_bits(lightgrad.from_numpy(values).half().numpy(), values.astype(np.float16))


def test_every_pair_of_dtypes(isa):
    for source, target in itertools.product(dtypes.NAMES, repeat=2):
        lowest = 0 if "uint8" in (source, target) else -100
        values = (np.linspace(lowest, 100, 41) // 0.5 / 2).astype(source)
        for layout in (values, values[::-2], np.broadcast_to(values[3], 20), values[5, ...]):
            converted = lightgrad.from_numpy(layout).to(dtypes.dtype_named(target)).numpy()
            assert converted.tolist() == layout.astype(np.float64).astype(target).tolist(), (source, target)
