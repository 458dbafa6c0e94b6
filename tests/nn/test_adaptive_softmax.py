import numpy as np
import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import ArgumentError, OutOfRangeError


@pytest.mark.parametrize("target", [[0, 8, 3, 5, 2, 4], [1, 7], 6], ids=str)
def test_it_agrees_with_pytorch(torch, target):
    weights = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [3, 5], 2.0, True).state_dict()
    values = np.random.default_rng(0).normal(size=(*np.shape(target), 8)).astype("float32")

    def results(library):
        layer = library.nn.AdaptiveLogSoftmaxWithLoss(8, 9, [3, 5], 2.0, True)
        layer.load_state_dict({name: library.tensor(value.tolist()) for name, value in weights.items()})
        x = library.tensor(values, requires_grad=True)
        output, loss = layer(x, library.tensor(target))
        loss.backward()
        grads = [p.grad for p in (x, *layer.parameters()) if p.grad is not None]
        return [output, loss, layer.log_prob(x.view(-1, 8)), layer.predict(x.view(-1, 8)), *grads]

    for ours, theirs in zip(results(lightgrad), results(torch), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), atol=1e-5)


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_out_of_range_is_refused(target):
    with pytest.raises(OutOfRangeError):
        nn.AdaptiveLogSoftmaxWithLoss(4, 3, [2])(lightgrad.ones(1, 4), lightgrad.tensor([target]))


@pytest.mark.parametrize("cutoffs", [[], [0], [2, 2], [5]], ids=str)
def test_bad_cutoffs_are_refused(cutoffs):
    with pytest.raises(ArgumentError, match="cutoffs"):
        nn.AdaptiveLogSoftmaxWithLoss(4, 5, cutoffs)
