"""Checkpointed functions that change an outside tensor after taking an index, a mask or a number from it."""

import weakref

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import nn
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint
from tests.utils.test_checkpoint import assert_same_with_and_without, leaf

TABLE = lightgrad.arange(1.0, 4.0).double()


def assigned(x, index):
    result = x.clone()
    result[index] = 0
    return result


def attended(x, index):
    rows = x.reshape(1, 1, 3, 1)
    return F.scaled_dot_product_attention(rows, rows, rows, (lightgrad.arange(3) != index).expand(3, 3))


USES = {
    "index": lambda x, index: x[index],
    "index of a constant": lambda x, index: x * TABLE[index],
    "index without axes": lambda x, index: x[index[0]],
    "mask": lambda x, index: x[lightgrad.arange(3) == index],
    "gather": lambda x, index: x.gather(0, index),
    "index_select": lambda x, index: x.index_select(0, index),
    "index_add": lambda x, index: x.index_add(0, index, x[:1]),
    "scatter": lambda x, index: x.scatter(0, index, 0.0),
    "assignment": assigned,
    "embedding": lambda x, index: F.embedding(index, x.unsqueeze(1)),
    "one_hot": lambda x, index: x * F.one_hot(index, 3),
    "cross_entropy": lambda x, index: F.cross_entropy(x.unsqueeze(0), index),
    "attention": attended,
    "attention to constants": lambda x, index: x * attended(TABLE, index).flatten(),
    "item": lambda x, index: x + index.item(),
    "numpy": lambda x, index: x + lightgrad.tensor(index.numpy()),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("use", USES)
def test_activations_from_an_index_that_the_function_advances_raise(use, nested):
    index = lightgrad.tensor([0])

    def function(x):
        result = USES[use](x, index).sin()
        index.add_(1)
        return result

    loss = (checkpoint(checkpoint, function, leaf(3)) if nested else checkpoint(function, leaf(3))).sum()
    with pytest.raises(AutogradError, match="both modifies"):
        loss.backward()


def test_a_pointer_that_no_activation_depends_on_causes_no_alarm():
    def scenario(call):
        x, queue, pointer = leaf(3), lightgrad.zeros(4, 3).double(), lightgrad.tensor([0])

        def function(x):
            queue[pointer] = x.detach()
            pointer.add_(1)
            return x.sin().bfloat16().tanh()

        call(function, x).sum().backward()
        return x.grad, queue, pointer

    assert_same_with_and_without(scenario)


def test_a_cumulative_average_causes_no_alarm():
    def scenario(call):
        block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, momentum=None), nn.Dropout(0.2), nn.Tanh())
        call(block, lightgrad.randn(6, 4)).square().sum().backward()
        return block[0].weight.grad, block[1].running_mean, block[1].num_batches_tracked

    assert_same_with_and_without(scenario)


@pytest.mark.parametrize("step", [0, 1])
def test_activations_are_not_kept_for_the_comparison(step):
    x, counter, activations = leaf(3), lightgrad.zeros(1), []

    def function(x):
        counter.item()
        if step:
            counter.add_(step)
        hidden = x * 2
        activations.append(weakref.ref(hidden))
        return hidden.sin()

    loss = checkpoint(function, x).sum()
    assert activations[0]() is None
    loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * np.cos(2 * x.detach().numpy()), rtol=1e-12)
