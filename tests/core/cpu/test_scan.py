import numpy as np
import pytest

import lightgrad
from tests.core.harness import LAYOUTS, as_array, at_any_thread_count, bfloat16, fenced, tensor, wide

SHAPES = [(1, 1), (3, 7), (70, 257), (2, 3, 600), (5, 1, 9), (4, 0, 3), (130, 130)]
TYPES = [np.float32, np.float64, bfloat16, np.int64]


def exact_factors(rng, shape, dtype):
    """Mostly 1 and -1, so that products stay small, and sums too."""
    return rng.choice([1, -1, 2], shape, p=[0.49, 0.49, 0.02]).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", ["cumsum", "cumprod", "prod"])
def test_every_axis_and_layout(op, dtype, shape, rng):
    x = exact_factors(rng, shape, dtype)
    for axis in range(len(shape)):
        expected = getattr(np, op)(wide(x), axis)
        for layout in (*LAYOUTS.values(), fenced):
            result = getattr(tensor(layout(x)), op)(axis)
            assert as_array(result).dtype == dtype and result.is_contiguous()
            np.testing.assert_array_equal(wide(result), expected, strict=True)


@pytest.mark.parametrize("shape", [(10**6, 1), (10**6, 2)])
def test_a_long_sum_does_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(as_array(tensor(x).cumsum(0)), wide(x).cumsum(0), rtol=2.0**-23)


def test_a_product_survives_factors_beyond_its_type():
    x = np.array([2.0**120] * 8 + [2.0**-120] * 8 + [3], np.float32)
    assert tensor(x).prod().item() == 3
    assert tensor(np.stack([x, x], 1)).prod(0).tolist() == [3, 3]


def test_integers_wrap():
    x = np.array([[2**62, 2**62, 3, -5, 7]] * 2)
    for op in ("cumsum", "cumprod", "prod"):
        for axis in (0, 1):
            np.testing.assert_array_equal(as_array(getattr(tensor(x), op)(axis)), getattr(np, op)(x, axis))


def test_thread_count_does_not_matter(rng):
    x = tensor(rng.uniform(0.9, 1.1, (300, 700)).astype(np.float32))
    at_any_thread_count(lambda: [f(axis) for f in (x.cumsum, x.cumprod, x.prod) for axis in (0, 1)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [31, 32, 45, 999])
def test_a_product_by_strands_is_the_product_in_order(isa, dtype, length, rng):
    x = np.exp(rng.normal(0, 0.1, (6, length))).astype(dtype)
    x[1] = np.resize([2.0**120, 2.0**-120], length)  # which would overflow in every other strand
    x[2, np.arange(4) * 32 % length] *= [2.0**-100, 2.0**-100, 2.0**100, 2.0**100]  # below float32 and back
    x[3:, 7] = 0, np.inf, np.nan
    expected = wide(x).cumprod(1)[:, -1].astype(dtype)
    np.testing.assert_allclose(as_array(tensor(fenced(x)).prod(1)), expected, rtol=1e-13)


@pytest.mark.parametrize("shape", [(1, 1), (7, 30), (3, 9, 300), (203, 300)])
@pytest.mark.parametrize("op", ["cumprod", "prod"])
def test_gradients_of_products_at_any_thread_count(isa, op, shape, rng):
    x = tensor(rng.uniform(0.9, 1.1, shape), requires_grad=True)
    products = getattr(x, op)(1)
    seed = rng.uniform(1, 2, products.shape)
    (grad,) = at_any_thread_count(
        lambda: lightgrad.autograd.grad(products, x, tensor(seed), retain_graph=True)
    )
    terms = seed * wide(products)
    tails = np.expand_dims(terms, 1) if op == "prod" else terms[:, ::-1].cumsum(1)[:, ::-1]
    np.testing.assert_allclose(wide(grad), tails / wide(x), rtol=1e-12)


@pytest.mark.parametrize("length", [255, 1000, 5000])
@pytest.mark.parametrize("detour", [1, 1e-35, 1e35, 0])
def test_a_long_float32_product_is_rounded_once(length, detour, isa, rng):
    """With a detour, two elements of one strand leave float32's range, and two later ones come back."""
    x = (rng.choice([-1, 1], (5, length)) * np.exp(0.05 * rng.standard_normal((5, length)))).astype("f")
    x[:, [3, 67]] *= np.float32(detour)
    x[:, [131, 195]] /= np.float32(detour or 1)
    exact = x.astype(np.longdouble).prod(1)
    for rows in (4, 5):  # four are multiplied side by side
        error = tensor(fenced(x[:rows])).prod(1).numpy() - exact[:rows]
        assert (abs(error) <= 2.0**-24 * 1.001 * abs(exact[:rows])).all()


@pytest.mark.parametrize("first", [0, 16, 64])
@pytest.mark.parametrize("dip", [(2.0**-125, 2.0**125), (2.0**-125, 2.0**-110, 2.0**125, 2.0**110)])
def test_a_product_keeps_its_digits_through_a_short_dip(first, dip, isa, rng):
    x = rng.uniform(0.9, 1.1, (4, 120)).astype("f")
    x[:, first::16][:, : len(dip)] *= np.float32(dip)
    exact = x.astype(np.longdouble).prod(1)
    assert (abs(tensor(x).prod(1).numpy() - exact) <= 2.0**-24 * 1.001 * exact).all()
