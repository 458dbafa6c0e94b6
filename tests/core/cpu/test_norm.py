"""Layer, batch and group normalisation against their definitions, at shapes that reach every path."""

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from tests.core.harness import FLOATS, assert_rounded_once, at_any_thread_count, fenced, tensor, wide

each_float = pytest.mark.parametrize("dtype", FLOATS)

# Columns, short runs taken as columns, runs with tails, several runs to a tile, and pieces of a run.
SHAPES = [(70, 150), (37, 6, 5), (11, 4, 49), (9, 40, 16), (3, 2, 4200)]


def check(function, dtype, rng, shape, set_mean):
    """`set_mean` gives each element of an array the mean of those that share its statistics."""
    along = [1] * len(shape)
    along[1] = shape[1]
    others = tuple(axis for axis in range(len(shape)) if axis != 1)
    x, grad = (tensor(fenced((rng.normal(size=shape) + shift).astype(dtype))) for shift in (3, 0))
    weight, bias = (tensor(rng.normal(size=shape[1]).astype(dtype), True) for _ in range(2))

    def compute():
        y = function(x.requires_grad_(), weight, bias)
        return y, *lightgrad.autograd.grad(y, (x, weight, bias), grad)

    y, grad_x, grad_weight, grad_bias = at_any_thread_count(compute) if dtype is np.float32 else compute()
    centred = wide(x) - set_mean(wide(x))
    std = np.sqrt(set_mean(centred**2) + 0.25)
    unit, g = centred / std, wide(grad) * wide(weight).reshape(along)
    assert_rounded_once(y, unit * wide(weight).reshape(along) + wide(bias).reshape(along))
    assert_rounded_once(grad_x, (g - set_mean(g) - unit * set_mean(g * unit)) / std)
    assert_rounded_once(grad_weight, (wide(grad) * unit).sum(others))
    assert_rounded_once(grad_bias, wide(grad).sum(others))


@each_float
def test_batch_norm(isa, dtype, rng):
    def mean(a):
        return a.mean((0, *range(2, a.ndim)), keepdims=True)

    for shape in SHAPES:
        check(lambda x, w, b: F.batch_norm(x, None, None, w, b, True, eps=0.25), dtype, rng, shape, mean)


@each_float
def test_group_norm(isa, dtype, rng):
    def mean(a):
        return a.reshape(len(a), 2, -1).mean(2).repeat(a[0].size // 2, 1).reshape(a.shape)

    for shape in SHAPES:
        check(lambda x, w, b: F.group_norm(x, 2, w, b, 0.25), dtype, rng, shape, mean)


@each_float
def test_layer_norm(isa, dtype, rng):
    def mean(a):
        return a.mean(1, keepdims=True)

    for shape in [(70, 150), (33, 3), (3, 1100)]:
        check(lambda x, w, b: F.layer_norm(x, w.shape, w, b, 0.25), dtype, rng, shape, mean)


@each_float
@pytest.mark.parametrize("shape", [(37, 6, 5), (11, 6, 49)])
def test_running_statistics(dtype, shape, rng):
    x = tensor(rng.normal(size=shape).astype(dtype), True)
    mean, variance = tensor(np.ones((6, 2), dtype)).unbind(1)
    F.batch_norm(x, mean, variance, training=True, momentum=0.25)
    assert_rounded_once(mean, 0.75 + 0.25 * wide(x).mean((0, 2)))
    assert_rounded_once(variance, 0.75 + 0.25 * wide(x).var((0, 2), ddof=1))

    y, std = F.batch_norm(x, mean, variance, eps=0.5), np.sqrt(wide(variance) + 0.5)[:, None]
    assert_rounded_once(y, (wide(x) - wide(mean)[:, None]) / std)
    variance.zero_()  # backward has its own copy
    y.backward(x.detach())
    assert_rounded_once(x.grad, wide(x) / std)


@pytest.mark.parametrize("dim", [0, 1, 2, (0, 1), (0, 2), (1, 2), None])
def test_variance(isa, dim, rng):
    x = (1000 + rng.normal(size=(35, 7, 20))).astype(np.float32)
    assert_rounded_once(tensor(x).var(dim), wide(x).var(dim, ddof=1))


def test_huge_equal_values_have_no_spread():
    x = lightgrad.full((5, 2, 33), 3e38)
    for spread in (F.batch_norm(x, None, None, training=True), F.group_norm(x, 2), F.layer_norm(x, [33])):
        assert not spread.any()


def test_running_statistics_may_lie_in_the_input():
    x = lightgrad.arange(6.0).view(3, 2)
    expected = F.batch_norm(x, None, None, training=True)
    assert F.batch_norm(x, x[0], x[1], training=True, momentum=1.0).equal(expected)
    assert x.tolist() == [[2, 3], [4, 4], [4, 5]]
