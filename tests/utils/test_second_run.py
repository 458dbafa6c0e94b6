"""A checkpoint's second run gives the first one's activations, or backward raises."""

import itertools
import random

import numpy as np
import pytest

import lightgrad as lg
import lightgrad.nn.functional as F
from lightgrad._core.tape.saving import checksum
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint

FROZEN = [lg.eye(3), lg.eye(3).flip(0)]
ARRAYS = [np.float32([1, 2, 3]), np.float32([3, 2, 1])]
private = lg.Generator()

BLOCKS = {  # each depends on Python state that changes between the runs
    "a number": lambda h, n: (h * (n + 2)).sin(),
    "a sign": lambda h, n: (h * (2 * n - 1)).sin(),
    "a shift that nothing saves": lambda h, n: (h + n).sin(),
    "a frozen weight": lambda h, n: h @ FROZEN[n],
    "a frozen shift": lambda h, n: (h + FROZEN[n]).sin(),
    "a view of a weight": lambda h, n: h * FROZEN[0][n],
    "an array": lambda h, n: h * ARRAYS[n],
    "a setting": lambda h, n: F.leaky_relu(h - 5, 0.1 * n).sin(),
    "an axis": lambda h, n: h.softmax(n).sin(),
    "an order": lambda h, n: (h.T if n else h).sin(),
    "an order of an activation": lambda h, n: ((h + 1).T if n else h + 1).sin(),
    "another op": lambda h, n: (h.exp() if n else h.tanh()).sin(),
    "Python's draws": lambda h, n: h * random.random(),
    "a captured generator": lambda h, n: h * lg.rand(3, generator=private),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_second_run_that_differs_raises(name, nested):
    h, setting = lg.randn(3, 3, requires_grad=True), [0]

    def block(h):
        return BLOCKS[name](h, setting[0])

    out = checkpoint(lambda h: checkpoint(block, h * 2), h) if nested else checkpoint(block, h)
    setting[0] = 1
    with pytest.raises(AutogradError, match="must do the same each time"):
        out.sum().backward()


def test_equal_values_from_elsewhere_cause_no_alarm():
    h, table = lg.randn(3, requires_grad=True), {"factors": lg.arange(3.0)}
    out = checkpoint(lambda h: (h * table["factors"]).sin(), h)
    table["factors"] = lg.arange(3.0)
    out.sum().backward()
    assert h.grad.allclose((h * lg.arange(3.0)).cos() * lg.arange(3.0))


def test_nan_equals_itself():
    h = lg.tensor([float("nan"), 0.0], requires_grad=True)
    checkpoint(lambda h: (h + 0).sin(), h).sum().backward()
    assert h.grad.isnan().tolist() == [True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_checksum_tells_signs_and_places_apart(dtype):
    rows = [np.ones(131, dtype) for _ in range(131 * 130 // 2 + 1)]
    for row, pair in zip(rows, itertools.combinations(range(131), 2), strict=False):
        row[list(pair)] = -1
    assert len({checksum(row.data) for row in rows}) == len(rows)


def test_a_cache_that_has_grown_causes_no_alarm():
    h, cache = lg.ones(2, 3, requires_grad=True), [lg.arange(6.0).view(2, 3)]
    out = checkpoint(lambda h: h * cache[0][:, :3], h)
    cache[0] = lg.cat([cache[0], cache[0]], 1)
    out.sum().backward()
    assert h.grad.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_what_backward_never_reaches_may_differ():
    h, log = lg.zeros(3, requires_grad=True), []
    checkpoint(lambda h: (log.append(h * random.random()), h.sin())[1], h).sum().backward()
    assert h.grad.tolist() == [1, 1, 1]
