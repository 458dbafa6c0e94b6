"""Pooling against a loop over its windows, at shapes that reach every path."""

import itertools

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from tests.core.harness import assert_rounded_once, at_any_thread_count, fenced, tensor, wide

# (size, kernel, stride, padding): one, two and many loads to a tap, and windows that are taken one at a time.
SLIDING = [
    ((3, 37), 3, 1, 1),
    ((4, 70), 2, 2, 0),
    ((5, 41), 3, 2, 1),
    ((150,), 4, 5, 2),
    ((3, 130), (2, 37), (1, 40), (0, 3)),
    ((300,), 2, 90, 1),
    ((70, 3), (67, 1), 1, 0),
    ((4, 5, 9), 3, 2, 1),
]
ADAPTIVE = [((5, 41), (2, 19)), ((2, 5), (3, 23)), ((100,), (3,)), ((3, 4, 5), (2, 2, 2))]


def sliding_windows(size, *geometry, dilation=1):
    """For each axis, the places that each window reads."""
    return [
        [
            [i for i in range(start, start + dilation * kernel, dilation) if 0 <= i < length]
            for start in range(-padding, length + padding - dilation * (kernel - 1), stride)
        ]
        for length, kernel, stride, padding in np.broadcast(size, *geometry)
    ]


def adaptive_windows(size, bins):
    return [
        [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
        for length, count in zip(size, bins, strict=True)
    ]


def check(pool, windows, x, rng, maxima, run=lambda compute: compute()):
    shape = (len(x), *map(len, windows))
    grad = fenced(rng.normal(size=shape).astype(x.dtype))
    leaf = tensor(fenced(x), True)

    def compute():
        y, *indices = pool(leaf) if maxima else [pool(leaf)]
        return y, *lightgrad.autograd.grad(y, leaf, tensor(grad)), *indices

    y, grad_x, *indices = run(compute)
    flat, planes = wide(x).reshape(len(x), -1), np.arange(len(x))
    numbers, grad = np.arange(flat.shape[1]).reshape(x.shape[1:]), wide(grad).reshape(len(x), -1)
    values, winners, gradient = [], [], np.zeros_like(flat)
    for number, window in enumerate(itertools.product(*windows)):
        places = numbers[np.ix_(*window)].ravel()
        if maxima:
            winners.append(places[flat[:, places].argmax(1)])  # the first NaN, or else the first maximum
            values.append(flat[planes, winners[-1]])
            gradient[planes, winners[-1]] += grad[:, number]
        else:
            values.append(flat[:, places].mean(1))
            gradient[:, places] += grad[:, [number]] / len(places)
    assert_rounded_once(y, np.transpose(values).reshape(shape))
    assert_rounded_once(grad_x, gradient.reshape(x.shape))
    if maxima:
        np.testing.assert_array_equal(indices[0].numpy(), np.transpose(winners).reshape(shape))


def with_ties(rng, size, dtype):
    x = rng.integers(-4, 4, (3, *size)).astype(float)
    x[0][rng.random(size) < 0.05] = np.nan
    x[1][rng.random(size) < 0.9] = -np.inf
    return x.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sliding(isa, dtype, rng):
    for size, *geometry in SLIDING:
        maxima, means = (getattr(F, f"{kind}_pool{len(size)}d") for kind in ("max", "avg"))
        windows, x = sliding_windows(size, *geometry), rng.normal(size=(3, *size)).astype(dtype)
        check(partial_after(means, *geometry, False, False), windows, x, rng, False)
        check(
            partial_after(maxima, *geometry, 1, False, True), windows, with_ties(rng, size, dtype), rng, True
        )


def partial_after(function, *arguments):
    return lambda x: function(x, *arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adaptive_and_dilated(isa, dtype, rng):
    for size, bins in ADAPTIVE:
        maxima, means = (getattr(F, f"adaptive_{kind}_pool{len(size)}d") for kind in ("max", "avg"))
        windows = adaptive_windows(size, bins)
        check(partial_after(means, bins), windows, rng.normal(size=(3, *size)).astype(dtype), rng, False)
        check(partial_after(maxima, bins, True), windows, with_ties(rng, size, dtype), rng, True)
    windows, x = sliding_windows((6, 24), 3, 1, 1, dilation=3), with_ties(rng, (6, 24), dtype)
    check(partial_after(F.max_pool2d, 3, 1, 1, 3, False, True), windows, x, rng, True)


def test_many_planes_on_several_threads(rng):
    x = rng.normal(size=(200, 6, 40)).astype(np.float32)
    windows = sliding_windows((6, 40), 3, 2, 1)
    check(partial_after(F.max_pool2d, 3, 2, 1, 1, False, True), windows, x, rng, True, at_any_thread_count)
    check(partial_after(F.avg_pool2d, 3, 2, 1, False, False), windows, x, rng, False, at_any_thread_count)


@pytest.mark.parametrize("dilation", [(1, 2), (2, 1)])
def test_a_window_of_padding_alone_has_no_maximum(dilation):
    x = lightgrad.ones(1, 1, 1, requires_grad=True)
    y, indices = F.max_pool2d(x, 2, 1, 1, dilation, return_indices=True)
    assert (y == -np.inf).all()
    assert (indices == -1).all() and lightgrad.autograd.grad(y.sum(), x)[0].item() == 0
