"""Tensors under `copy.deepcopy` and `pickle`."""

import copy
import pickle

import pytest

import lightgrad
from lightgrad.errors import AutogradError


def leaf(values, dtype=None):
    return lightgrad.tensor(values, dtype, requires_grad=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("dtype", [lightgrad.float64, lightgrad.bfloat16, lightgrad.float16])
def test_copies_keep_everything_but_the_memory(duplicate, dtype):
    x = lightgrad.nn.Parameter(lightgrad.tensor([[1, 2], [3, 4]], dtype).T)
    (x * x).sum().backward()
    first, second = duplicate([x, x])
    assert first is second
    assert (type(first), first.dtype, first.requires_grad) == (type(x), dtype, True)
    x.data.zero_()
    x.grad.zero_()
    assert (first.tolist(), first.grad.tolist()) == ([[1, 3], [2, 4]], [[2, 6], [4, 8]])


@pytest.mark.parametrize("dtype", [lightgrad.float16, lightgrad.int16, lightgrad.int8])
def test_the_small_dtypes_and_their_tensors(dtype):
    view = lightgrad.tensor([-128, 0, 127], dtype)[::2]
    for copied, its_dtype in (copy.deepcopy((view, dtype)), pickle.loads(pickle.dumps((view, dtype)))):
        assert copied.dtype is its_dtype is dtype and copied.tolist() == [-128, 127]


def test_a_result_pickles_as_a_leaf_but_cannot_be_deep_copied():
    y = leaf([1.0]) * 2
    loaded = pickle.loads(pickle.dumps(y))
    assert (loaded.tolist(), loaded.is_leaf, loaded.requires_grad) == ([2], True, True)
    with pytest.raises(AutogradError, match="leaf"):
        copy.deepcopy(y)
