"""The losses at sizes that take several blocks, and their errors."""

from functools import partial

import pytest

import lightgrad
from lightgrad.cuda._launch import listed_in
from lightgrad.errors import ArgumentError, OutOfRangeError
from lightgrad.nn import functional as F

from .comparing import assert_agrees, normal

each_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@each_reduction
@pytest.mark.parametrize("name", listed_in("LG_LOSS_OPS"))
def test_elementwise_losses(name, reduction, rng):
    x, target = rng.uniform(0.01, 0.99, (2, 7, 100)).astype("float32")
    scores = x if name == "binary_cross_entropy" else 6 * x - 3
    assert_agrees(partial(getattr(F, name), reduction=reduction), scores, target)


@each_reduction
def test_nll_loss(reduction, rng):
    def loss(x, target):
        return F.nll_loss(x, target, x.new_tensor([1, 2, 0.5]), ignore_index=-1, reduction=reduction)

    assert_agrees(loss, normal(7, 3, 100), rng.integers(-1, 3, (7, 100)))


def test_bad_operands_are_reported():
    x = lightgrad.tensor([[0.5, 1.5]], device="cuda")
    with pytest.raises(ArgumentError, match=r"1\.5"):
        F.binary_cross_entropy(x, x / 2)
    with pytest.raises(OutOfRangeError, match="nll_loss: index 2"):
        F.nll_loss(x, lightgrad.tensor([2], device="cuda")).item()
