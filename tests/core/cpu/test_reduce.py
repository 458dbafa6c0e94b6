import itertools
import math

import numpy as np
import pytest

import lightgrad
from tests.core.harness import (
    DTYPES,
    FLOATS,
    LAYOUTS,
    at_any_thread_count,
    bfloat16,
    small_integers,
    tensor,
    wide,
)


def axis_sets(ndim):
    return [axes for count in range(1, ndim + 1) for axes in itertools.combinations(range(ndim), count)]


def check_exactly(x, axes):
    """Sums of small integers have no rounding error, so one lost or repeated element shows."""
    values, source = wide(x), tensor(x)
    total = source.sum(axes)
    assert total.shape == values.sum(axes).shape
    assert (wide(total) == wide(values.sum(axes).astype(total.numpy().dtype))).all()
    assert (wide(source.amax(axes)) == values.max(axes)).all()
    assert (wide(source.amin(axes)) == values.min(axes)).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_all_axes_types_and_layouts(isa, dtype, rng):
    x = small_integers(rng, (3, 19, 2, 37), dtype)
    for layout, axes in itertools.product(LAYOUTS.values(), axis_sets(4)):
        check_exactly(layout(x), axes)
    for axes in axis_sets(4):
        check_exactly(np.broadcast_to(x[:, :1, :, :1], x.shape), axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_vector_leaf_and_tile_edges(isa, dtype, rng):
    for length in [*range(1, 70), 127, 129, 513, 1024, 1025, 2049, 16384, 16385, 32768, 140001]:
        x = rng.integers(-99, 100, (length, 3)).astype(dtype)
        for axes in axis_sets(2):
            check_exactly(x, axes)
            check_exactly(x.T.copy(), axes)


@pytest.mark.parametrize("shape", [(300, 1030), (70, 70, 70), (3, 20000, 5), (40000, 2, 3), (9001, 17)])
def test_threaded_shapes(isa, shape, rng):
    x = rng.integers(-99, 100, shape).astype(np.float32)
    for axes in axis_sets(len(shape)):
        check_exactly(x, axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 2, 20])
def test_long_sums_are_accurate(isa, dtype, columns):
    x = np.full((200000, columns), 0.1, dtype)
    exact = float(dtype(0.1)) * len(x)
    for layout in ("contiguous", "transposed", "every other"):
        sums = tensor(LAYOUTS[layout](x)).sum(0)
        np.testing.assert_allclose(wide(sums), exact, rtol=4 * np.finfo(dtype).eps)


def test_bfloat16_is_rounded_once(isa):
    ones = tensor(np.ones((1000, 3), bfloat16))
    assert ones.sum(0).tolist() == [1000] * 3
    assert tensor(np.array([256, 1, 0], bfloat16)).mean().item() == float(bfloat16(257 / 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_is_passed_on_from_any_place(isa, dtype):
    for length in (3, 9, 150):
        x = np.where(np.eye(length), np.nan, 1).astype(dtype)
        for axis, reduce in itertools.product((0, 1), (lightgrad.amax, lightgrad.amin, lightgrad.sum)):
            assert np.isnan(wide(reduce(tensor(x), axis))).all()


def test_padding_is_not_mistaken_for_an_extreme(isa):
    for length in range(1, 40):
        assert lightgrad.full((length,), -math.inf).amax().item() == -math.inf
        assert lightgrad.full((length,), 3.0).amin().item() == 3


def test_integer_sums_are_exact_and_wrap(isa):
    assert tensor(np.array([2**62, 1, 1])).sum().item() == 2**62 + 2
    assert tensor(np.array([2**63 - 1, 1])).sum().item() == -(2**63)
    assert tensor(np.full(1000, 255, np.uint8)).sum().item() == 255000


def test_sums_of_squares(isa, rng):
    x = rng.integers(-9, 10, (150, 700)).astype(np.float32)
    for axes in axis_sets(2):
        expected = np.sqrt((wide(x) ** 2).sum(axes))
        np.testing.assert_allclose(wide(lightgrad.norm(tensor(x), dim=axes)), expected, rtol=2e-7)


def test_empty_sums_and_means(isa):
    assert lightgrad.ones(0, 3).sum(0).tolist() == [0, 0, 0]
    assert lightgrad.ones(0, 3).sum(1).shape == (0,)
    assert math.isnan(lightgrad.ones(0, 3).mean().item())


def test_thread_count_does_not_matter(isa, rng):
    x = tensor(rng.normal(size=(50, 61, 130)).astype(np.float32))
    at_any_thread_count(lambda: [x.sum(axes) for axes in axis_sets(3)])
