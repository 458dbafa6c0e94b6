"""The small things that PyTorch scripts lean on, and what the op table cannot express of the long tail."""

import copy
import math
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, UnsupportedError


def leaf(values, dtype=None):
    return lightgrad.tensor(values, dtype, requires_grad=True)


def test_constants():
    assert (lightgrad.pi, lightgrad.e, lightgrad.inf) == (math.pi, math.e, math.inf)
    assert math.isnan(lightgrad.nan)


def test_limits(torch):
    for name in ("bfloat16", "float32", "float64"):
        ours, theirs = lightgrad.finfo(getattr(lightgrad, name)), torch.finfo(getattr(torch, name))
        for field in ("bits", "eps", "max", "min", "tiny", "smallest_normal", "resolution", "dtype"):
            assert getattr(ours, field) == getattr(theirs, field), (name, field)
    for name in ("uint8", "int32", "int64"):
        ours, theirs = lightgrad.iinfo(getattr(lightgrad, name)), torch.iinfo(getattr(torch, name))
        assert (ours.bits, ours.min, ours.max) == (theirs.bits, theirs.min, theirs.max)
    assert lightgrad.finfo().bits == 32
    with pytest.raises(DTypeError, match="iinfo"):
        lightgrad.finfo(lightgrad.int64)


@pytest.mark.parametrize(
    ("constructor", "dtype", "size"),
    [
        (lightgrad.FloatTensor, lightgrad.float32, 4),
        (lightgrad.DoubleTensor, lightgrad.float64, 8),
        (lightgrad.IntTensor, lightgrad.int32, 4),
        (lightgrad.LongTensor, lightgrad.int64, 8),
        (lightgrad.BoolTensor, lightgrad.bool, 1),
    ],
)
def test_typed_constructors(constructor, dtype, size):
    x = constructor([[1, 0]])
    assert (x.dtype, x.tolist(), x.element_size()) == (dtype, [[1, 0]], size)
    assert [constructor(*sizes).shape for sizes in ((), (3,), (2, 3), (x.shape,))] == [
        (0,),
        (3,),
        (2, 3),
        (1, 2),
    ]
    assert isinstance(x, constructor)
    assert not isinstance(x.bfloat16(), constructor)
    assert x.bfloat16().type(constructor).dtype is x.bfloat16().type(dtype).dtype is dtype
    with pytest.raises(UnsupportedError):
        x.type()


def test_new_tensor_follows_the_dtype_and_copies():
    values = np.array([1, 2])
    made = leaf([0.0], lightgrad.float64).new_tensor(values)
    values[0] = 9
    assert (made.dtype, made.tolist(), made.requires_grad) == (lightgrad.float64, [1, 2], False)


def test_detach_():
    x = leaf([1.0])
    y = x * 2
    assert y.detach_() is y
    (y * x).sum().backward()
    assert x.grad.tolist() == [2]
    assert not x.detach_().requires_grad


def test_inference_mode():
    x = leaf([1.0])
    with lightgrad.inference_mode():
        assert not (x * 2).requires_grad
        with lightgrad.inference_mode(False):
            assert (x * 2).requires_grad
    for decorator in (lightgrad.inference_mode, lightgrad.inference_mode()):
        assert not decorator(lambda: x * 2)().requires_grad
    assert lightgrad.is_grad_enabled()


def test_both_spellings_of_an_argument_raise():
    with pytest.raises(TypeError, match="cumsum: give dim or axis"):
        lightgrad.ones(2).cumsum(dim=0, axis=0)


def test_bernoulli():
    chances = lightgrad.tensor([0.0, 0.2, 0.9, 1.0]).expand(10_000, 4)
    for draws in (lightgrad.bernoulli(chances), lightgrad.empty(10_000, 4).bernoulli_(chances)):
        assert set(draws.flatten().tolist()) == {0, 1}
        assert draws.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.02), pytest.approx(0.9, abs=0.02), 1]
    assert lightgrad.empty(10_000, dtype=lightgrad.bool).bernoulli_(0.3).sum().item() == pytest.approx(
        3000, abs=200
    )
    assert lightgrad.bernoulli(lightgrad.tensor(1.0)).tolist() == 1
    for bad in (-0.1, 1.5, math.nan):
        with pytest.raises(ArgumentError, match="bernoulli"):
            lightgrad.bernoulli(lightgrad.tensor([bad]))


def test_normal():
    means, spreads = lightgrad.tensor([-5.0, 5.0]), lightgrad.full((10_000, 2), 3.0)
    for draws, mean in (
        (lightgrad.normal(2, 3, (10_000, 2)), [2, 2]),
        (lightgrad.normal(means, spreads), [-5, 5]),
    ):
        assert draws.mean(0).tolist() == pytest.approx(mean, abs=0.15)
        assert draws.std(0).tolist() == pytest.approx([3, 3], abs=0.1)
    with pytest.raises(ArgumentError, match="std"):
        lightgrad.normal(means, -1.0)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (2, True)])
def test_multinomial_follows_the_weights(count, replacement):
    weights = lightgrad.tensor([0.0, 1.0, 3.0, 0.0, 4.0, 0.0]).expand(4000, 6)
    draws = lightgrad.multinomial(weights, count, replacement).numpy()
    assert set(draws.flat) == {1, 2, 4}
    assert np.bincount(draws[:, 0])[[1, 2, 4]] / 4000 == pytest.approx([1 / 8, 3 / 8, 4 / 8], abs=0.03)
    if count == 2:
        assert (draws[:, 0] == draws[:, 1]).mean() == (pytest.approx(26 / 64, abs=0.03) if replacement else 0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("dtype", [lightgrad.float64, lightgrad.bfloat16])
def test_copies_keep_everything_but_the_memory(duplicate, dtype):
    x = lightgrad.nn.Parameter(lightgrad.tensor([[1, 2], [3, 4]], dtype).T)
    (x * x).sum().backward()
    first, second = duplicate([x, x])
    assert first is second
    assert (type(first), first.dtype, first.requires_grad) == (type(x), dtype, True)
    x.data.zero_()
    x.grad.zero_()
    assert (first.tolist(), first.grad.tolist()) == ([[1, 3], [2, 4]], [[2, 6], [4, 8]])


def test_a_result_pickles_as_a_leaf_but_cannot_be_deep_copied():
    y = leaf([1.0]) * 2
    loaded = pickle.loads(pickle.dumps(y))
    assert (loaded.tolist(), loaded.is_leaf, loaded.requires_grad) == ([2], True, True)
    with pytest.raises(AutogradError, match="leaf"):
        copy.deepcopy(y)


def test_of_repeated_scatters_the_last_wins_and_gets_the_gradient():
    src = leaf([1.0, 2.0, 3.0])
    out = lightgrad.zeros(2).scatter(0, lightgrad.tensor([1, 1, 0]), src)
    out.sum().backward()
    assert (out.tolist(), src.grad.tolist()) == ([3, 2], [0, 1, 1])


def test_changing_returned_indices_does_not_change_the_gradient():
    x = leaf([3.0, 1.0, 2.0])
    values, indices = x.sort()
    indices.zero_()
    values.backward(lightgrad.tensor([10.0, 20.0, 30.0]))
    assert x.grad.tolist() == [30, 10, 20]


def test_a_long_running_sum_does_not_drift():
    assert lightgrad.full((200_000,), 0.1).cumsum(0)[-1].item() == pytest.approx(20_000, rel=1e-7)


def test_a_product_that_underflows_still_has_its_gradient():
    for last_product in (lambda x: x.prod(), lambda x: x.cumprod(0)[-1]):
        x = leaf([2.0**-100, 2.0**-90])
        last_product(x).backward()
        assert x.grad.tolist() == [2.0**-90, 2.0**-100]


def test_lgamma_to_nearly_the_last_digit():
    points = np.concatenate([np.linspace(-20.1, 20.1, 404), np.logspace(-300, 300, 61), [1, 2]])
    expected = [math.lgamma(point) for point in points]
    np.testing.assert_allclose(lightgrad.tensor(points).lgamma().numpy(), expected, rtol=1e-14, atol=2e-14)
    assert lightgrad.tensor([1.0, 2.0]).lgamma().tolist() == [0, 0]


def test_the_extra_singular_vectors_have_no_gradient():
    with pytest.raises(AutogradError, match="full_matrices"):
        lightgrad.linalg.svd(lightgrad.randn(4, 2, requires_grad=True)).U.sum().backward()


def test_linalg_errors_can_be_caught_as_in_pytorch_and_numpy():
    assert issubclass(lightgrad.linalg.LinAlgError, RuntimeError)
    assert issubclass(lightgrad.linalg.LinAlgError, np.linalg.LinAlgError)
