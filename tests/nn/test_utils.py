"""Clipping gradients."""

import math

import numpy as np
import pytest

import lightgrad
import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import ArgumentError, AutogradError


def test_clip_grad_value():
    x, unused = nn.Parameter(lightgrad.zeros(3)), nn.Parameter(lightgrad.zeros(1))
    x.grad = lightgrad.tensor([-3.0, 0.25, 2.0])
    nn.utils.clip_grad_value_([x, unused], 0.5)
    assert x.grad.tolist() == [-0.5, 0.25, 0.5]
    with pytest.raises(ArgumentError, match="-1"):
        nn.utils.clip_grad_value_(x, -1)


def assert_close(ours, theirs):
    assert tuple(ours.shape) == tuple(theirs.shape)
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-5, 1e-6, equal_nan=False)


def with_gradients(*grads):
    parameters = [lg.zeros(len(grad), requires_grad=True) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = lg.tensor(grad)
    return parameters


@pytest.mark.parametrize(
    ("max_norm", "norm_type", "norm", "scale"),
    [(6.5, 2, 13, 0.5), (14, 2, 13, 1), (9.5, 1, 19, 0.5), (3, "inf", 12, 0.25)],
)
def test_clip_grad_norm(max_norm, norm_type, norm, scale):
    a, b = with_gradients([3.0, -4.0], [-12.0])
    unused = lg.ones(1, requires_grad=True)
    assert nn.utils.clip_grad_norm_(iter([a, b, a, unused]), max_norm, norm_type).item() == pytest.approx(
        norm
    )
    assert a.grad.tolist() + b.grad.tolist() == pytest.approx([3 * scale, -4 * scale, -12 * scale])


def test_a_norm_beyond_float16_clips_to_the_limit():
    parameter = nn.Parameter(lg.zeros(2, dtype=lg.float16))
    parameter.grad = lg.tensor([48_000, -64_000], dtype=lg.float16)
    assert nn.utils.clip_grad_norm_(parameter, 5.0, error_if_nonfinite=True).item() == 80_000
    assert parameter.grad.tolist() == [3, -4]


def test_clip_grad_norm_edge_cases():
    assert nn.utils.clip_grad_norm_([], 1.0).item() == 0
    (parameter,) = with_gradients([math.nan, 1.0])
    with pytest.raises(AutogradError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameter, 1.0, error_if_nonfinite=True)
    assert math.isnan(nn.utils.clip_grad_norm_(parameter, 1.0).item())
    with pytest.raises(ArgumentError, match="max_norm"):
        nn.utils.clip_grad_norm_(parameter, -1.0)


def test_clipping_in_two_steps():
    x = lightgrad.zeros(2, requires_grad=True)
    x.grad = lightgrad.tensor([3.0, 4.0])
    nn.utils.clip_grads_with_norm_(x, 1.0, nn.utils.get_total_norm([x.grad, lightgrad.tensor(12.0)]))
    assert x.grad.tolist() == pytest.approx([3 / 13, 4 / 13])


def test_parameters_as_one_vector():
    layer, vector = nn.Linear(2, 2), lightgrad.arange(6.0)
    nn.utils.vector_to_parameters(vector, layer.parameters())
    assert layer.weight.tolist() == [[0, 1], [2, 3]] and layer.weight.requires_grad
    nn.utils.parameters_to_vector(layer.parameters()).dot(vector).backward()
    assert layer.bias.grad.tolist() == [4, 5]
    with pytest.raises(ArgumentError, match="6 numbers"):
        nn.utils.vector_to_parameters(vector[1:], layer.parameters())


@pytest.mark.parametrize("max_norm", [0.5, 1e6])
def test_clipping_gradients_of_any_type_and_layout(max_norm):
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape) for shape in ((300, 200), (), (0, 3), (5, 7), (9,))]
    kinds = (lg.float32, lg.float32, lg.float32, lg.float64, lg.complex128)
    values[4] = values[4] * (1 + 2j)
    parameters = [nn.Parameter(lg.tensor(x, dtype=kind)) for x, kind in zip(values, kinds, strict=True)]
    for parameter in parameters:
        parameter.grad = parameter.detach().clone()
    parameters[3].grad = parameters[3].grad.T.contiguous().T
    expected = math.sqrt(sum(np.sum(abs(x) ** 2) for x in values))
    norm = nn.utils.clip_grad_norm_(parameters, max_norm)
    assert norm.dtype is lg.float64 and norm.item() == pytest.approx(expected, rel=1e-7)
    for parameter, x in zip(parameters, values, strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), x * min(max_norm / expected, 1), rtol=1e-6)


def test_clipping_reads_no_value():
    parameter = nn.Parameter(lg.zeros(3, device="meta"))
    parameter.grad = lg.ones(3, device="meta")
    assert nn.utils.clip_grad_norm_(parameter, 1.0).is_meta
