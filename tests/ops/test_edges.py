"""Empty, enormous and ambiguous arguments."""

import math

import numpy as np
import pytest

import lightgrad
import lightgrad as lg
import lightgrad.nn.functional as F
from lightgrad.errors import ArgumentError, ShapeError


@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.pad(x, (-3, 2)),
        lambda x: F.pad(x, (2, -3), value=1.0),
        lambda x: lg.cat([x[:0], lg.ones(2)]),
        lambda x: lg.cat([lg.ones(2, 2), x[:0], lg.ones(2, 1)], 1),
    ],
)
def test_an_operand_that_contributes_nothing_gets_zeros(op):
    x = lg.ones(3, requires_grad=True)
    op(x).sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_a_product_with_a_factor_of_zero_has_no_effect():
    operands = [lg.full((1, 1), value, requires_grad=True) for value in (5.0, math.inf, math.nan)]
    result = lg.addmm(*operands, alpha=0)
    result.backward()
    assert [x.item() for x in (result, *(x.grad for x in operands))] == [5, 1, 0, 0]


@pytest.mark.parametrize("dtype", [lg.float32, lg.bfloat16, lg.int32])
def test_a_tensor_without_axes_serves_as_a_factor(dtype):
    x, two, square = lg.ones(2, dtype=dtype), lg.tensor(2), lg.ones(2, 2, dtype=dtype)
    results = [
        lg.add(x, x, alpha=two),
        lg.sub(x, x, alpha=-two),
        x.clone().add_(x, alpha=two),
        lg.addcmul(x, x, x, value=two),
        x.index_add(0, lg.arange(2), x, alpha=two),
        lg.addmm(x, square, square, alpha=two, beta=-two // 2)[0],
    ]
    assert [(y.tolist(), y.dtype) for y in results] == [([3, 3], dtype)] * len(results)


def test_a_factor_gets_its_gradient():
    alpha = lg.tensor(2.0, dtype=lg.float64, requires_grad=True)
    lg.add(lg.ones(2), lg.tensor([3.0, 4]), alpha=alpha).sum().backward()
    assert alpha.grad.item() == 7


def test_other_keywords_of_pytorch():
    x, y = lg.tensor([1, 5]), lg.tensor([3, 3])
    assert (x.max(other=y).tolist(), lg.min(x, other=y).tolist()) == ([3, 5], [1, 3])


@pytest.mark.parametrize("copy", [None, False, True])
def test_dlpack_copies_on_request(copy):
    array = np.zeros(2)
    lg.from_dlpack(array, copy=copy, device="cpu").add_(1)
    assert array.tolist() == ([0, 0] if copy else [1, 1])


@pytest.mark.parametrize("array", [np.ones(2, ">f4"), np.zeros(9, np.uint8)[1:].view(np.float32)])
def test_an_array_that_cannot_be_shared_is_not_copied_in_secret(array):
    with pytest.raises(ArgumentError, match=r"cannot share .* lightgrad\.tensor"):
        lg.from_numpy(array)
    assert lg.tensor(array).tolist() == (lg.zeros(2) + array).tolist() == array.tolist()


@pytest.mark.parametrize("index", [[[0, 1], [1, 0]], [np.array([0])], [lg.tensor(0), lg.tensor(1)]])
def test_a_short_list_of_sequences_has_an_index_for_each_axis(index):
    x = lg.arange(4).view(2, 2)
    assert x[index].equal(x[tuple(index)])
    assert x[index, :].tolist() == x.numpy()[np.array(index), :].tolist()
    x[index] = 9
    assert (x == 9).sum() == x[tuple(index)].numel()


def endless_lists():
    alone, twice, wide = [], [], [0] * 1000
    alone.append(alone)
    twice += [twice, twice]
    for _ in range(4):
        wide = [wide] * 1000
    return alone, twice, wide, [lg.ones(1), alone]


@pytest.mark.parametrize("number", range(4))
def test_lists_without_end_are_refused(number):
    data = endless_lists()[number]
    for call in (lg.tensor, lambda data: lg.ones(2).__setitem__(0, data)):
        with pytest.raises(ShapeError, match=r"holds itself|may hold"):
            call(data)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.unbind(),
        lambda x: x.split(1),
        lambda x: x.chunk(2**40),
        lambda x: x.chunk(2**40, 1),
        lambda x: lg.linalg.inv(x),
        lambda x: lg.linalg.svd(x),
    ],
)
def test_too_many_steps_are_refused(call):
    with pytest.raises(ShapeError, match="limit of 16,777,216"):
        call(lg.zeros(2**40, 0, 0))


def test_long_empty_axes_take_no_time():
    assert lg.zeros(2**40, 0).diff(2**39, 0).shape == (2**39, 0)
    assert F.avg_pool1d(lg.zeros(0, 1, 2**40), 2).shape == (0, 1, 2**39)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_factor_of_zero_or_one_gets_its_gradient_too(value):
    alpha, beta = (lg.tensor(value, requires_grad=True) for _ in range(2))
    x = lg.full((1, 1), 2.0)
    (lg.addmm(x, x, x, alpha=alpha, beta=beta) + x.index_add(0, lg.tensor([0]), x, alpha=alpha)).backward()
    assert (alpha.grad.item(), beta.grad.item()) == (6, 2)


def test_a_sum_over_one_element_is_a_sum_like_any_other():
    x = lg.ones(2, 1, dtype=lg.uint8)
    assert lg.einsum("ij->i", x).add_(1).dtype is lg.int64 and x.tolist() == [[1], [1]]


@pytest.mark.parametrize("total", [lambda x: x.logsumexp(1), lambda x: lg.logaddexp(*x.T)])
def test_a_row_without_any_weight_spoils_no_gradient(total):
    x = lg.tensor([[3.0, 3], [-math.inf, -math.inf]], requires_grad=True)
    total(x)[0].backward()
    assert total(x)[1] == -math.inf and x.grad.tolist() == [[0.5, 0.5], [0, 0]]


def test_both_spellings_of_an_argument_raise():
    with pytest.raises(TypeError, match="cumsum: give dim or axis"):
        lightgrad.ones(2).cumsum(dim=0, axis=0)
