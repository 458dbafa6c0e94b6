"""The rectifiers, which keep a bit of each element for backward."""

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from tests.core.harness import FLOATS, assert_rounded_once, at_any_thread_count, tensor, wide

# name: (function, values, slopes)
RECTIFIERS = {
    "relu": (F.relu, lambda x: np.maximum(x, 0), lambda x: ~(x <= 0)),
    "relu6": (F.relu6, lambda x: np.clip(x, 0, 6), lambda x: ~((x <= 0) | (x >= 6))),
    "leaky_relu": (
        lambda x, inplace: F.leaky_relu(x, 0.25, inplace),
        lambda x: np.where(x > 0, x, x / 4),
        lambda x: np.where(x > 0, 1, 0.25),
    ),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", RECTIFIERS)
def test_values_and_slopes(isa, name, dtype, rng):
    function, values, slopes = RECTIFIERS[name]
    for size, inplace in [(0, True), (5, False), (48, True), (4096 + 21, True)]:
        x = tensor(rng.choice([-np.inf, -3, 0, 2, 6, 7, np.inf, np.nan], size).astype(dtype), True)
        grad = tensor(rng.integers(1, 9, size).astype(dtype))

        def compute(x=x, grad=grad, inplace=inplace):
            y = function(x.clone(), inplace=inplace)
            return y, *lightgrad.autograd.grad(y, x, grad)

        y, grad_x = compute()
        np.testing.assert_array_equal(wide(y), values(wide(x)))
        np.testing.assert_array_equal(wide(grad_x), wide(grad) * slopes(wide(x)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("inplace", [False, True])
def test_hardsigmoid_and_hardswish(isa, dtype, inplace, rng):
    x = np.append(rng.uniform(-4, 4, 4100), [-3, 0, 3, 100, -100, np.nan]).astype(dtype)
    grad, at = rng.uniform(0.5, 1, x.shape).astype(dtype), wide(x)
    ramp, ramp_slope = np.clip(at + 3, 0, 6) / 6, ~(abs(at) >= 3) / 6
    curves = {F.hardsigmoid: (ramp, ramp_slope), F.hardswish: (at * ramp, ramp + at * ramp_slope)}
    for function, (values, slopes) in curves.items():
        leaf = tensor(x, True)
        y = function(leaf.clone(), inplace)
        assert_rounded_once(y, values)
        assert_rounded_once(lightgrad.autograd.grad(y, leaf, tensor(grad))[0], wide(grad) * slopes)


def test_each_piece_is_visited_once_at_any_thread_count(rng):
    x = rng.normal(size=4096 * 13 + 5).astype(np.float32)
    (y,) = at_any_thread_count(lambda: [F.leaky_relu(tensor(x.copy()), 0.5, inplace=True)])
    np.testing.assert_array_equal(y.numpy(), np.where(x > 0, x, x / 2))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1], np.s_[:, 1:]])
def test_the_result_may_be_overwritten(part):
    x = lightgrad.tensor([[-1.0, 2, -3], [4, -5, 6]], requires_grad=True)
    y = x.clone()
    y[part].relu_().sub_(10 * x[part])
    y.sum().backward()
    expected = np.ones((2, 3))
    expected[part] = (wide(x)[part] > 0) - 10
    np.testing.assert_array_equal(wide(x.grad), expected)
