"""The elementwise losses and the negative log-likelihood against their definitions, in float64."""

import numpy as np
import pytest

from lightgrad.errors import ArgumentError, OutOfRangeError
from lightgrad.nn import functional as F
from tests.core.harness import FLOATS, LAYOUTS, assert_rounded_once, at_any_thread_count, fenced, tensor, wide

REDUCTIONS = {"none": lambda x: x, "sum": np.sum, "mean": np.mean}

# Each gives the losses and their slopes.
DEFINITIONS = {
    "mse_loss": lambda x, t: ((x - t) ** 2, 2 * (x - t)),
    "l1_loss": lambda x, t: (abs(x - t), np.sign(x - t)),
    "huber_loss": lambda x, t: (
        np.where(abs(x - t) < 0.25, (x - t) ** 2 / 2, (abs(x - t) - 0.125) / 4),
        (x - t).clip(-0.25, 0.25),
    ),
    "smooth_l1_loss": lambda x, t: tuple(4 * part for part in DEFINITIONS["huber_loss"](x, t)),
    "binary_cross_entropy": lambda x, t: (-t * np.log(x) - (1 - t) * np.log1p(-x), (x - t) / x / (1 - x)),
    "binary_cross_entropy_with_logits": lambda x, t: (np.logaddexp(0, x) - t * x, 1 / (1 + np.exp(-x)) - t),
}
SETTINGS = {"huber_loss": {"delta": 0.25}, "smooth_l1_loss": {"beta": 0.25}}


def loss_and_gradient(function, x, seed, *others, **options):
    def run():
        leaf = tensor(x, requires_grad=True)
        loss = function(leaf, *map(tensor, others), **options)
        loss.backward(tensor(seed))
        return loss, leaf.grad

    return at_any_thread_count(run)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_elementwise_losses(name, dtype, isa, rng):
    for size, reduction in ((1, "sum"), (2085, "none"), (33_001 if dtype is np.float32 else 2048, "mean")):
        low, high = (-9, 9) if "logits" in name else (0.01, 0.99)
        x, target = (fenced(rng.uniform(*span, size).astype(dtype)) for span in ((low, high), (0, 1)))
        seed = np.asarray(rng.standard_normal(size if reduction == "none" else ())).astype(dtype)
        options = {"reduction": reduction, **SETTINGS.get(name, {})}
        loss, gradient = loss_and_gradient(getattr(F, name), x, seed, target, **options)
        losses, slopes = DEFINITIONS[name](wide(x), wide(target))
        assert_rounded_once(loss, REDUCTIONS[reduction](losses))
        assert_rounded_once(gradient, slopes * wide(seed) / (size if reduction == "mean" else 1))


@pytest.mark.parametrize("stray", [1.5, -0.5, np.nan])
def test_a_stray_probability_is_found_in_any_tile(stray, isa):
    good, bad = np.full((2, 5001), 0.5, np.float32)
    bad[-1] = stray
    for operands in ((good, bad), (bad, good)):
        with pytest.raises(ArgumentError, match=str(stray)):
            F.binary_cross_entropy(*map(tensor, operands), reduction="none")


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(4100, 3), (3, 4, 29, 31)])
def test_nll_loss(shape, dtype, reduction, rng):
    x, weight = rng.standard_normal(shape).astype(dtype) - dtype(4), rng.uniform(0, 2, shape[1]).astype(dtype)
    target = rng.integers(-1, shape[1], (shape[0], *shape[2:]))
    seed = np.asarray(rng.standard_normal(target.shape if reduction == "none" else ())).astype(dtype)
    picks = (target[..., None] == np.arange(shape[1])) * wide(weight)
    slopes = -picks / (picks.sum() if reduction == "mean" else 1)
    losses = (slopes * np.moveaxis(wide(x), 1, -1)).sum(-1)
    for layout in (LAYOUTS["transposed"], LAYOUTS["reversed"]):
        options = {"ignore_index": -1, "reduction": reduction}
        loss, gradient = loss_and_gradient(F.nll_loss, layout(x), seed, target, weight, **options)
        assert_rounded_once(loss, losses if reduction == "none" else losses.sum())
        assert_rounded_once(gradient, np.moveaxis(slopes * wide(seed)[..., None], -1, 1))
    with pytest.raises(OutOfRangeError, match="nll_loss: index -1"):
        F.nll_loss(tensor(x), tensor(target))
