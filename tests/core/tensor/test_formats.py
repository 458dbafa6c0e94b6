"""Where a tensor's elements lie: memory formats, and copies that share memory."""

import copy

import pytest

import lightgrad as lg
from lightgrad._core.interop import strided_alias
from lightgrad.errors import ShapeError

CALLS = [
    lambda m, x, format: x.clone(memory_format=format),
    lambda m, x, format: x.contiguous(memory_format=format),
    lambda m, x, format: x.to(memory_format=format),
    lambda m, x, format: x.to(m.float64, copy=True, memory_format=format),
    lambda m, x, format: x.double(memory_format=format),
    lambda m, x, format: x.cpu(memory_format=format),
    lambda m, x, format: m.empty(x.shape, memory_format=format).copy_(x),
    lambda m, x, format: m.zeros_like(x, memory_format=format),
    lambda m, x, format: m.full_like(x, 3, memory_format=format),
    lambda m, x, format: m.randn_like(x, memory_format=format).zero_(),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("name", "ndim"), [("contiguous_format", 4), ("channels_last", 4), ("channels_last_3d", 5)]
)
def test_strides_values_and_gradients_are_pytorchs(call, name, ndim, torch, rng):
    values, found = rng.standard_normal(range(2, 2 + ndim)).astype("float32"), []
    for m in (lg, torch):
        x, format = m.tensor(values, requires_grad=True), getattr(m, name)
        y = call(m, x, format)
        if y is not x:
            y[0].mul_(2)
        (y * x).sum().backward()
        questions = [y.is_contiguous(memory_format=f) for f in (m.contiguous_format, m.channels_last)]
        found.append((y.stride(), y.tolist(), x.grad.tolist(), questions, y is x))
    assert found[0] == found[1]


def test_formats_that_do_not_fit():
    assert isinstance(lg.preserve_format, lg.memory_format)
    assert lg.zeros_like(lg.ones(2), memory_format=lg.preserve_format).tolist() == [0, 0]
    with pytest.raises(ShapeError, match=r"clone: lightgrad\.channels_last does not fit"):
        lg.ones(2, 3).clone(memory_format=lg.channels_last)
    with pytest.raises(TypeError, match="expected a memory format"):
        lg.ones(2).contiguous(memory_format="channels_last")


def test_a_shallow_copy_is_a_leaf_on_the_same_memory():
    weight = lg.nn.Parameter(lg.ones(2))
    weight.tag = "kept"
    twin = copy.copy(weight)
    weight.data.add_(1)
    assert (type(twin), twin.tag, twin.requires_grad, twin.tolist()) == (type(weight), "kept", True, [2, 2])


def test_a_deep_copy_keeps_gradients_in_their_flat_tensor():
    flat, weights = lg.zeros(4), [lg.ones(2, requires_grad=True) for _ in range(2)]
    weights[0].grad, weights[1].grad = flat.chunk(2)
    weights, flat = copy.deepcopy((weights, flat))
    (weights[0] + 2 * weights[1]).sum().backward()
    assert flat.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("shape", "strides", "offset"), [((5,), (1,), 0), ((2,), (1,), 3), ((2,), (-1,), 0), ((5,), (2**62,), 0)]
)
def test_an_alias_cannot_leave_its_buffer(shape, strides, offset):
    with pytest.raises(ShapeError, match="leave the buffer"):
        strided_alias(lg.ones(4), shape, strides, offset)


def test_a_model_with_channels_last_trains_like_any_other():
    plain, x = lg.nn.Conv2d(2, 3, 2), lg.randn(2, 2, 4, 4)
    turned = copy.deepcopy(plain).to(memory_format=lg.channels_last)
    for model, images in ((plain, x), (turned, x.contiguous(memory_format=lg.channels_last))):
        model(images).square().sum().backward()
        lg.optim.Adam(model.parameters(), lr=0.1).step()
    assert turned.weight.stride() == (8, 1, 4, 2) and turned.weight.allclose(plain.weight)


def test_preserve_format_keeps_channels_last():
    x, kept = (
        lg.ones(2, 3, 4, 5).contiguous(memory_format=lg.channels_last),
        {"memory_format": lg.preserve_format},
    )
    assert {y.stride() for y in (x.clone(**kept), lg.zeros_like(x, **kept), x.double(**kept))} == {x.stride()}


def test_a_deep_copy_is_final_as_soon_as_it_is_made():
    x, memo = lg.zeros(3), {}
    whole = copy.deepcopy(x, memo).add_(1)
    assert copy.deepcopy(x[:2], memo).tolist() == [1, 1] and whole.tolist() == [1, 1, 1]


def test_a_copied_parameter_has_memory_of_its_own():
    weight = lg.nn.Parameter(lg.ones(2))
    weight, initial = copy.deepcopy([weight, weight.detach()])
    weight.data.add_(1)
    assert initial.tolist() == [1, 1]
