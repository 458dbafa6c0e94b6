"""What the op table cannot say about indexing: which results are views, and every mixture of index kinds."""

import itertools

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError

VALUES = np.arange(4 * 4 * 4, dtype=np.float64).reshape(4, 4, 4)
MASK = np.array([True, False, True, False])
ITEMS = [
    1,
    slice(1, 3),
    None,
    ...,
    [3, 0],
    np.array([[0], [2]]),
    MASK,
    np.outer(MASK, [1, 0, 0, 0]) > 0,
    True,
]


def test_slices_select_what_they_select_in_a_list():
    bounds = [None, -(2**70), -7, -5, -2, 0, 1, 4, 5, 9, 2**70]
    x, expected = lightgrad.arange(5), list(range(5))
    for index in itertools.starmap(
        slice, itertools.product(bounds, bounds, [None, 2, 7, 2**70, -1, -3, -(2**70)])
    ):
        assert x[index].tolist() == expected[index], index


def read_and_write(module, index):
    index = tuple(module.tensor(item) if isinstance(item, np.ndarray) else item for item in index)
    x = module.tensor(VALUES, requires_grad=True)
    picked, written = x[index], x.clone()
    written[index] = -2 * picked
    (picked.square().sum() + written.square().sum()).backward()
    return tuple(picked.shape), picked.tolist(), written.tolist(), x.grad.tolist()


@pytest.mark.parametrize("length", [1, 2, 3])
def test_every_mixture_of_index_kinds_matches_pytorch(length, torch):
    compared = 0
    for index in itertools.product(ITEMS, repeat=length):
        if sum(item is ... for item in index) > 1:
            continue
        try:
            expected = read_and_write(torch, index)
        except IndexError:
            with pytest.raises(IndexError):
                read_and_write(lightgrad, index)
        else:
            assert read_and_write(lightgrad, index) == expected, index
            compared += 1
    assert compared > 0.7 * len(ITEMS) ** length


@pytest.mark.parametrize(
    "index",
    [
        1,
        np.int32(1),
        lightgrad.tensor(1),
        np.s_[::-1],
        np.s_[None, ..., 1:],
        np.s_[np.int64(1) : lightgrad.tensor(3)],
    ],
)
def test_basic_indexing_gives_a_view(index):
    x = lightgrad.zeros(4, 4)
    x[index].fill_(1)
    assert x.sum().item() == x[index].numel()


@pytest.mark.parametrize("index", [[1], lightgrad.tensor([1]), np.array([1]), MASK, range(2), True])
def test_advanced_indexing_gives_a_copy(index):
    x = lightgrad.zeros(4, 4)
    assert x[index].fill_(1).numel() > 0
    assert x.sum().item() == 0


@pytest.mark.parametrize("make", [list, np.array, lightgrad.tensor])
def test_changing_an_index_afterwards_never_gives_a_wrong_gradient(make):
    x, index = lightgrad.ones(3, requires_grad=True), make([0, 0])
    picked = x[index]
    index[0] = 2
    try:
        picked.sum().backward()
    except AutogradError as error:
        assert "modified in place" in str(error)
    else:
        assert x.grad.tolist() == [2, 0, 0]


@pytest.mark.parametrize("value", [[7, 8], (7.0, 8.0), np.array([7, 8]), lightgrad.tensor([[7, 8]])])
@pytest.mark.parametrize("index", [np.s_[1:], [1, 2], np.array([False, True, True])])
def test_assignment_takes_any_kind_of_values(index, value):
    x = lightgrad.zeros(3)
    x[index] = value
    assert x.tolist() == [0, 7, 8]


def test_a_failed_assignment_changes_nothing():
    x = lightgrad.zeros(3)
    with pytest.raises(IndexError, match="3"):
        x[[0, 3]] = 1
    assert x.tolist() == [0, 0, 0]


def test_an_index_may_be_the_tensor_that_is_written():
    x = lightgrad.tensor([2, 0, 1])
    x[x] = lightgrad.tensor([10, 20, 30])
    assert x.tolist() == [20, 30, 10]


def test_filling_a_buffer_row_by_row_is_differentiable():
    x = lightgrad.tensor([2.0, 3.0], requires_grad=True)
    powers = lightgrad.ones(4, 2)
    for row in range(1, 4):
        powers[row] = powers[row - 1].clone() * x
    powers.sum().backward()
    assert x.grad.tolist() == [1 + 2 * 2 + 3 * 2**2, 1 + 2 * 3 + 3 * 3**2]


def test_a_view_follows_a_later_write_to_its_base():
    x, base = lightgrad.tensor([1.0, 2.0], requires_grad=True), lightgrad.zeros(3)
    view = base[1:]
    base[:2] = x * 5
    view.sum().backward()
    assert (view.tolist(), x.grad.tolist()) == ([10, 0], [0, 5])


def test_elements_cannot_be_deleted():
    with pytest.raises((TypeError, AttributeError)):
        del lightgrad.zeros(3)[0]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("picked", [(300,), (20, 9), (5000,)], ids=["few repeats", "matrix", "many repeats"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_whole_slices_and_their_gradient(dtype, picked, axis):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((30, 14, 11)).astype(dtype)
    size = values.shape[axis]
    index = (*[slice(None)] * axis, rng.integers(-size, size, picked))
    x = lightgrad.tensor(values, requires_grad=True)
    taken = x[index]
    np.testing.assert_array_equal(taken.detach().numpy(), values[index], strict=True)

    grad, expected = rng.integers(-9, 9, taken.shape).astype(dtype), np.zeros_like(values)
    np.add.at(expected, index, grad)
    taken.backward(lightgrad.tensor(grad))
    np.testing.assert_array_equal(x.grad.numpy(), expected, strict=True)


def test_a_slice_that_is_added_to_very_often_does_not_drift():
    count = 500_000
    source, index = lightgrad.full((count, 4), 0.1), lightgrad.zeros(count, dtype=lightgrad.int64)
    total = lightgrad.zeros(2, 4).index_add(0, index, source)
    np.testing.assert_allclose(total[0].numpy(), count * float(np.float32(0.1)), rtol=2.0**-23)


def test_of_repeated_scatters_the_last_wins_and_gets_the_gradient():
    src = lightgrad.tensor([1.0, 2.0, 3.0], requires_grad=True)
    out = lightgrad.zeros(2).scatter(0, lightgrad.tensor([1, 1, 0]), src)
    out.sum().backward()
    assert (out.tolist(), src.grad.tolist()) == ([3, 2], [0, 1, 1])


WRITES = {
    "index_add_": lambda x, index, values: x.index_add_(0, index, values),
    "index_copy_": lambda x, index, values: x.index_copy_(0, index, values),
    "scatter_add_": lambda x, index, values: x.scatter_add_(0, index[:, None].expand(-1, 3), values),
    "assignment": lambda x, index, values: x.__setitem__(index, values),
}


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_makes_no_copy_of_its_target_and_a_bad_one_changes_nothing(name, recorded):
    x, values = lightgrad.zeros(50, 3), lightgrad.ones(2, 3, requires_grad=recorded)
    with pytest.raises(IndexError, match="50"):
        WRITES[name](x, lightgrad.tensor([1, 50]), values)
    assert not x.any() and not x.requires_grad
    index = lightgrad.tensor([1, 49])
    with lightgrad.profile() as measured:
        WRITES[name](x, index, values)
    assert "Copy" not in str(measured) and "Write" not in str(measured)
    assert x.sum().item() == 6 and x.requires_grad == recorded


@pytest.mark.parametrize("name", WRITES)
def test_a_write_may_read_its_target_and_is_noticed_by_backward(name, torch):
    def written(module):
        leaf = module.arange(12.0).view(4, 3).requires_grad_()
        x = leaf * 2
        squares = x.square().sum()
        WRITES[name](x, module.tensor([1, 2]), x[:2].clone() if module is torch else x[:2])
        with pytest.raises(RuntimeError, match="modified"):
            squares.backward()
        x.square().sum().backward()
        return x.tolist(), leaf.grad.tolist()

    assert written(lightgrad) == written(torch)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, index, values: x.scatter(0, index, values),
        lambda x, index, values: x.scatter(0, index[:, :1].expand(-1, 3), values),
        lambda x, index, values: x.T.index_copy(1, index[:, 0], values.T),
        lambda x, index, values: x.index_put((index, index.flip(0)), values),
    ],
)
def test_overwritten_writes_get_no_gradient_of_any_order(write):
    index = lightgrad.tensor([[0, 1, 2], [0, 2, 2], [1, 1, 2], [0, 0, 2]])
    inputs = tuple(lightgrad.randn(rows, 3, dtype=lightgrad.float64, requires_grad=True) for rows in (3, 4))
    for check in (lightgrad.autograd.gradcheck, lightgrad.autograd.gradgradcheck):
        assert check(lambda x, values: write(x, index, values).square(), inputs)
