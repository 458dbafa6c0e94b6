"""The inputs of tests/ops/test_precision.py and other edges, where the GPU has code of its own."""

import copy

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint
from tests.cuda.comparing import assert_agrees, normal


@pytest.mark.parametrize("columns", [7, 768])
def test_layer_norm_of_a_few_last_bits(columns):
    assert not F.layer_norm(lightgrad.full((2, columns), 1234.567, device="cuda"), [columns]).any()
    operands = 30_000 + normal(3, columns) / 100, normal(columns), normal(columns, seed=1)
    assert_agrees(lambda x, weight, bias: F.layer_norm(x, [columns], weight, bias), *operands)


@pytest.mark.parametrize("loss", [F.cross_entropy, lambda x, target: F.nll_loss(x.log_softmax(1), target)])
def test_a_confident_class_keeps_its_loss_and_slope(loss):
    x = lightgrad.tensor([[0.0, 20]], device="cuda", requires_grad=True)
    value = loss(x, lightgrad.tensor([1], device="cuda"))
    value.backward()
    np.testing.assert_allclose(
        [value.item(), *x.grad[0].tolist()], np.exp(-20) * np.array([1, 1, -1]), rtol=1e-5
    )


def test_a_checkpoint_whose_second_run_differs_raises():
    h = start = lightgrad.ones(3, device="cuda", requires_grad=True)
    checkpoint(lambda h: (h * 2).sin(), h).sum().backward()
    np.testing.assert_allclose(start.grad.tolist(), [2 * np.cos(2)] * 3, rtol=1e-6)
    for shift in (1, 2):
        h = checkpoint(lambda h: (h + shift).sin(), h)  # noqa: B023
    with pytest.raises(AutogradError, match="other activations"):
        h.sum().backward()


def test_copied_and_loaded_views_stay_shared(tmp_path):
    x = lightgrad.zeros(3, device="cuda")
    lightgrad.save([x, x[1:]], tmp_path / "state")
    for whole, part in (copy.deepcopy([x, x[1:]]), lightgrad.load(tmp_path / "state", "cuda")):
        part.add_(1)
        assert (whole.is_cuda, whole.tolist()) == (True, [0, 1, 1])
