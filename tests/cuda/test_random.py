"""Draws are made on the device, and are the CPU's to the last bit."""

import numpy as np
import pytest

import lightgrad
from lightgrad.cuda import _attention
from lightgrad.nn import functional as F

from .comparing import FLOATS, assert_agrees, host, normal

DRAWS = {
    "uniform": lambda x: x.uniform_(-0.7, 3.3),
    "normal": lambda x: x.normal_(0.1, 0.3),
    "bernoulli": lambda x: x.bernoulli_(0.3),
    "integers": lambda x: lightgrad.randint(-(2**62), 2**63 - 5, x.shape, device=x.device),
    "dropout": lambda x: F.dropout(x, 0.3),
}


@pytest.mark.parametrize("dtype", [*FLOATS, "float16"])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_seed_gives_the_same_bits(draw, dtype):
    def on(device):
        lightgrad.manual_seed(0)
        ones = lightgrad.ones(3001, dtype=getattr(lightgrad, dtype), device=device)
        return np.concatenate([host(draw(ones[:size].clone())) for size in (0, 1, 7, 3001)]).tobytes()

    assert on("cuda") == on("cpu")


def test_dropout_draws_on_the_device(activity):
    F.dropout(lightgrad.ones(100, device="cuda"))
    assert activity.launches["dropout<float32>"] == 1


@pytest.mark.parametrize("causal", [False, True])
def test_attention_drops_the_same_weights(causal, monkeypatch):
    def attend(*operands):
        lightgrad.manual_seed(0)
        return F.scaled_dot_product_attention(*operands, None, 0.3, causal, enable_gqa=True)

    monkeypatch.setattr(_attention, "MAX_SCORES", 2 * 4 * 8 * 37)  # blocks of 8 queries
    assert_agrees(attend, normal(2, 4, 19, 8), normal(2, 2, 37, 8), normal(2, 2, 37, 8, seed=1))
