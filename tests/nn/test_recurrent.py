"""What LSTM and GRU promise beyond PyTorch's values, which test_layers.py compares."""

import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import DTypeError, ShapeError
from lightgrad.utils.checkpoint import checkpoint

each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def flat(result):
    output, state = result
    return [output, *(state if isinstance(state, tuple) else [state])]


@each_kind
@pytest.mark.parametrize("used", [slice(None), slice(1), slice(-1, None)])
def test_two_orders_of_derivatives(kind, used):
    layer = kind(2, 2, bidirectional=True, dtype=lightgrad.float64)

    def run(x, state, *parameters):
        return tuple(flat(layer(x, (state, state) if kind is nn.LSTM else state))[used])

    x, state = (lightgrad.randn(shape).double().requires_grad_() for shape in ((3, 1, 2), (2, 1, 2)))
    inputs = [x, state, layer.weight_hh_l0, layer.bias_hh_l0_reverse]
    assert lightgrad.autograd.gradcheck(run, inputs)
    assert lightgrad.autograd.gradgradcheck(run, inputs)
    total = sum(result.sin().sum() for result in run(x, state))
    composed = lightgrad.autograd.grad(total, inputs, create_graph=True)
    assert all(map(lightgrad.allclose, composed, lightgrad.autograd.grad(total, inputs)))


@each_kind
def test_outputs_can_be_changed_in_place_and_layers_checkpointed(kind):
    layer, x = kind(3, 4, 2), lightgrad.randn(5, 2, 3, requires_grad=True)
    leaves = [x, *layer.parameters()]
    expected = lightgrad.autograd.grad(layer(x)[0].relu().sum(), leaves)
    for output in (layer(x)[0].relu_(), checkpoint(lambda x: layer(x)[0].relu(), x)):
        assert all(map(lightgrad.equal, lightgrad.autograd.grad(output.sum(), leaves), expected))


def test_the_two_biases_get_gradients_of_their_own():
    layer = nn.LSTM(3, 4)
    layer(lightgrad.randn(5, 2, 3))[0].sum().backward()
    layer.bias_ih_l0.grad.zero_()
    assert layer.bias_hh_l0.grad.any()


@each_kind
@pytest.mark.parametrize("dtype", [lightgrad.bfloat16, lightgrad.float16])
def test_a_16_bit_layer_is_rounded_once(kind, dtype):
    layer, x = kind(3, 4, dtype=dtype), lightgrad.randn(20, 2, 3, dtype=dtype)
    narrow = flat(layer(x))
    for ours, wide in zip(narrow, flat(layer.float()(x.float())), strict=True):
        assert ours.dtype is dtype and lightgrad.equal(ours, wide.to(dtype))


@each_kind
def test_an_empty_batch(kind):
    layer = kind(3, 4)
    layer(lightgrad.zeros(5, 0, 3))[0].sum().backward()
    assert not any(parameter.grad.any() for parameter in layer.parameters())


@each_kind
def test_operands_that_do_not_fit_are_refused(kind):
    layer, x = kind(3, 4), lightgrad.zeros(5, 2, 3)
    with pytest.raises(DTypeError, match=f"{kind.__name__}: .*bfloat16"):
        layer(x.bfloat16())
    layer.weight_hh_l0 = nn.Parameter(layer.weight_hh_l0[1:].detach())
    with pytest.raises(ShapeError, match="weight_hh"):
        layer(x)
