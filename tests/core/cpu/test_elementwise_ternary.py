"""The ops that take one pass where their definitions take several: clamp, and add with alpha."""

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError
from lightgrad.nn.functional import elu
from tests.core.harness import LAYOUTS, as_array, tensor

wide_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
some_shapes = pytest.mark.parametrize("shape", [(1, 1), (3, 37), (130, 301)])


@wide_floats
@some_shapes
@pytest.mark.parametrize(("low", "high"), [(-1, 0.5), (None, 0.5), (-1, None), (0.5, 0.5)])
def test_clamp_and_its_gradient(isa, rng, dtype, shape, low, high):
    values = rng.choice([-np.inf, -2, -1, 0.1, 0.5, 3, np.inf, np.nan], shape).astype(dtype)
    within = (values >= (low or -np.inf)) & (values <= (high or np.inf))
    for layout in LAYOUTS.values():
        x = tensor(layout(values)).requires_grad_()
        limited = x.clamp(low, high)
        np.testing.assert_array_equal(as_array(limited.detach()), np.clip(values, low, high))
        limited.backward(lightgrad.full_like(x, 3))
        np.testing.assert_array_equal(as_array(x.grad), 3 * within)


@pytest.mark.parametrize("op", [lambda x: x.clamp(-0.5, 1), elu], ids=["clamp", "elu"])
def test_the_input_and_the_result_may_be_overwritten(op):
    x = lightgrad.tensor([-200.0, 0.5], requires_grad=True)
    input = x * 1
    result = op(input).mul_(2)
    input.fill_(-0.25)
    result.sum().backward()
    assert x.grad.tolist() == [0, 2]


@wide_floats
@some_shapes
@pytest.mark.parametrize("alpha", [0.1, -3, 0])
def test_alpha_rounds_alike_whether_or_not_the_op_is_recorded(isa, rng, dtype, shape, alpha):
    a, b = rng.standard_normal((2, *shape)).astype(dtype)
    for name, expected in (("add", a + b * alpha), ("sub", a - b * alpha)):
        for layout in LAYOUTS.values():
            for recorded in (False, True):
                x, y = tensor(layout(a.copy())), tensor(b).requires_grad_(recorded)
                for method in (name, f"{name}_"):
                    result = getattr(x, method)(y, alpha=alpha)
                    np.testing.assert_array_equal(as_array(result.detach()), expected)
                    assert result.requires_grad == recorded


def test_adding_in_place_reads_an_overlapping_operand_first():
    x = lightgrad.arange(50.0)
    x[1:].add_(x[:-1], alpha=2)
    assert x.tolist() == [0, *(3 * n - 2 for n in range(1, 50))]


def test_adding_in_place_counts_as_a_change():
    weight, x = lightgrad.ones(2, requires_grad=True), lightgrad.ones(2)
    loss = (weight * x).sum()
    x.add_(lightgrad.ones(2), alpha=0.5)
    with pytest.raises(AutogradError):
        loss.backward()
    with pytest.raises(AutogradError, match="leaf"):
        weight.add_(x, alpha=0.5)
