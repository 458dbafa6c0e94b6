"""Sorting and selection against Python's own stable sort."""

import math

import numpy as np
import pytest

from lightgrad._core.ops.sort import first_in_order
from lightgrad.errors import ArgumentError
from tests.core.harness import DTYPES, FLOATS, LAYOUTS, as_array, at_any_thread_count, fenced, tensor


def awkward_values(rng, shape, dtype):
    """Many ties, and the ends of the type's range."""
    if dtype in FLOATS:
        pool = [*rng.standard_normal(40), 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40, -1e-40, 3e38]
    elif dtype is np.bool_:
        pool = [0, 1]
    else:
        limits = np.iinfo(dtype)
        pool = [*rng.integers(limits.min, limits.max, 40, dtype), limits.min, limits.max, 0, 1]
    return rng.choice(np.array(pool, dtype), shape)


def python_order(x, descending):
    def order(row):
        keys = [(True, 0) if math.isnan(value) else (False, value) for value in row]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.array([order(row) for row in x.tolist()], np.int64).reshape(x.shape)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 40, 41, 256, 1000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sort_and_topk(dtype, length, descending, rng):
    x = awkward_values(rng, (5, length), dtype)
    expected = python_order(x, descending)
    for layout in (*LAYOUTS.values(), fenced):
        np.testing.assert_array_equal(as_array(tensor(layout(x)).argsort(1, descending)), expected)
        np.testing.assert_array_equal(as_array(tensor(layout(x).T).argsort(0, descending)), expected.T)
    for k in {min(k, length) for k in (0, 1, 2, 10, 41, 42, length)}:
        values, indices = tensor(fenced(x)).topk(k, 1, descending)
        np.testing.assert_array_equal(as_array(indices), expected[:, :k])
        assert as_array(values).tobytes() == np.take_along_axis(x, expected[:, :k], 1).tobytes()


@pytest.mark.parametrize("value", [np.nan, np.iinfo(np.int64).max, np.iinfo(np.int64).min])
@pytest.mark.parametrize("largest", [False, True])
def test_a_row_of_the_most_extreme_value(value, largest):
    assert tensor(np.full(500, value)).topk(3, largest=largest).indices.tolist() == [0, 1, 2]


def test_thread_count_does_not_matter(rng):
    x = tensor(awkward_values(rng, (100, 700), np.float32))
    at_any_thread_count(lambda: [x.argsort(), x.topk(5).indices, x.argmax(0), x.argmin(1)])


@pytest.mark.parametrize(("shape", "count"), [((3,), 4), ((3,), -1), ((), 1)])
def test_the_kernel_checks_its_count(shape, count):
    with pytest.raises(ArgumentError, match="cannot take"):
        first_in_order("topk", tensor(np.zeros(shape)), count, False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.bool_])
@pytest.mark.parametrize("length", [1, 5, 16, 37, 257, 700])
def test_the_first_extreme_or_nan(isa, dtype, length, rng):
    x = awkward_values(rng, (300 if length < 40 else 20, length), dtype)
    if dtype in FLOATS:
        x[::2] = rng.integers(-length, length, x[::2].shape)  # without NaN
        x[:3] = [[-np.inf], [np.inf], [-0.0]]
        x[4, -1] = np.nan
    for name in ("argmax", "argmin"):
        for values, axis in [(x, 1), (x.T, 0), (x, None), (x[:4:2], None)]:
            found = getattr(tensor(fenced(values)), name)(axis)
            np.testing.assert_array_equal(as_array(found), getattr(values, name)(axis))
