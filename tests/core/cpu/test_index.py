"""Take, put and put-add, against NumPy's indexing."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lightgrad
from lightgrad._core.ops.index import put, subscripted
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint
from tests.core.harness import FLOATS, LAYOUTS, as_array, at_any_thread_count, fenced, small_integers, tensor

# (shape of the input, shape of the index, axis)
CASES = [
    ((7,), (90,), 0),
    ((300, 40), (300, 1), 1),
    ((300, 40), (290, 70), 1),
    ((5, 40), (80, 33), 0),
    ((60, 5, 9), (50, 12, 8), 1),
    ((3, 4, 5, 6), (2, 4, 3, 9), -1),
]


def places(index, axis):
    grid = list(np.indices(index.shape))
    grid[axis] = index
    return tuple(grid)


@pytest.mark.parametrize("dtype", [np.uint8, bfloat16, np.int32, np.float64])
@pytest.mark.parametrize(("shape", "index_shape", "axis"), CASES)
def test_values_in_any_layout(rng, shape, index_shape, axis, dtype):
    x, index = small_integers(rng, shape, dtype), rng.integers(shape[axis], size=index_shape)
    for layout in LAYOUTS.values():
        picked = tensor(layout(x)).gather(axis, tensor(layout(index.astype(np.int32))))
        np.testing.assert_array_equal(as_array(picked), x[places(index, axis)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "index_shape", "axis"), CASES)
def test_gradients_at_any_thread_count(rng, shape, index_shape, axis, dtype):
    index, seed = rng.integers(shape[axis], size=index_shape), small_integers(rng, index_shape, dtype)
    x = tensor(np.zeros(shape, dtype)).requires_grad_()
    (grad,) = at_any_thread_count(
        lambda: lightgrad.autograd.grad(x.gather(axis, tensor(index)), x, tensor(seed))
    )
    expected = np.zeros(shape)
    np.add.at(expected, places(index, axis), seed.astype(float))
    np.testing.assert_array_equal(as_array(grad), expected.astype(dtype))


def whole(*shape):
    return lambda rng, size: rng.integers(-size, size, shape)


# (shape of the table, its index). A function stands for an index array.
SUBSCRIPTS = [
    ((9, 150), [whole(300)]),  # long slices, often repeated
    ((900, 20), [whole(40, 5)]),  # short ones, in a table so large that they are found by hash
    ((6, 30, 5), [slice(None), whole(200)]),
    ((40, 3), [whole(2000)]),  # too short to be slices
    ((2000,), [whole(300)]),
    ((70, 50), [slice(None), whole(90)]),
    ((8, 9, 40), [whole(30, 1), whole(7)]),
    ((8, 9, 10), [whole(400), slice(None), whole(400)]),  # places that are not evenly spaced
    ((4, 6), [whole(1)]),
]


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("shape", "items"), SUBSCRIPTS)
def test_subscripts_read_write_and_add(isa, rng, shape, items, dtype):
    index = tuple(
        item(rng, size) if callable(item) else item for item, size in zip(items, shape, strict=False)
    )
    x = small_integers(rng, shape, dtype)
    values = small_integers(rng, x[index].shape, dtype)
    written, sums = x.copy(), x.astype(float)
    written[index] = values
    np.add.at(sums, index, values.astype(float))

    def compute(layout):
        first, second = tensor(layout(x)), tensor(layout(x))
        first[index] = tensor(values)
        view, selection = subscripted(second, tuple(i if isinstance(i, slice) else tensor(i) for i in index))
        put("index_put", view, selection, tensor(values), True)
        return tensor(layout(x))[index], first, second

    results = [at_any_thread_count(lambda: compute(fenced))] if dtype is np.float32 else [compute(fenced)]
    for result in [*results, compute(LAYOUTS["reversed"]), compute(LAYOUTS["padded rows"])]:
        for actual, expected in zip(result, (x[index], written, sums.astype(dtype)), strict=True):
            assert as_array(actual).tobytes() == expected.tobytes()


def test_a_long_run_of_additions_keeps_its_digits():
    x = lightgrad.zeros(2, requires_grad=True)
    (x.gather(0, lightgrad.ones(200_000, dtype=lightgrad.int64)) * 0.1).sum().backward()
    assert x.grad.tolist() == [0, 20_000]


def test_the_index_and_the_result_may_be_overwritten():
    x, index = lightgrad.zeros(3, requires_grad=True), lightgrad.tensor([2, 2, 0])
    picked = x.gather(0, index).mul_(2)
    index.fill_(99)
    picked.sum().backward()
    assert x.grad.tolist() == [2, 0, 4]


def test_an_index_that_changes_after_a_checkpoint_gives_no_wrong_gradient():
    x, index = lightgrad.tensor([1.0, 2.0, 3.0], requires_grad=True), lightgrad.tensor([0, 0])
    picked = checkpoint(lambda x: x.gather(0, index), x)
    squared = checkpoint(lambda x: x.gather(0, index) ** 2, x)
    index.fill_(2)
    picked.sum().backward()
    assert x.grad.tolist() == [2, 0, 0]
    with pytest.raises(AutogradError):
        squared.sum().backward()


def test_a_maximum_needs_no_values_for_backward():
    x = lightgrad.tensor([[1.0, 3.0, 2.0]], requires_grad=True)
    hidden = x * 1
    largest = checkpoint(lambda values: values.max(1).values, hidden)
    hidden.mul_(-1)
    largest.sum().backward()
    assert x.grad.tolist() == [[0, 1, 0]]
