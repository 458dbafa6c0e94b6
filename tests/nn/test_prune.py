"""Pruning, beside PyTorch's."""

import importlib
import pickle

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.utils import prune


def after_each_pruning(m):
    p, draws = importlib.import_module(f"{m.__name__}.nn.utils.prune"), np.random.default_rng(0)
    model = m.nn.Sequential(m.nn.Linear(6, 5), m.nn.Linear(5, 4)).double()
    for parameter in model.parameters():
        parameter.data = m.tensor(draws.normal(size=tuple(parameter.shape)))
    a, b = model
    for step in (
        lambda: p.identity(b, "bias"),
        lambda: p.ln_structured(a, "weight", 1, 2, 0),
        lambda: p.l1_unstructured(a, "weight", amount=0.3),
        lambda: p.ln_structured(a, "weight", amount=0.4, n=1, dim=0),
        lambda: p.l1_unstructured(a, "bias", 2, importance_scores=m.arange(5.0)),
        lambda: p.global_unstructured([(a, "weight"), (b, "weight")], p.L1Unstructured, amount=0.2),
        lambda: p.remove(a, "weight"),
    ):
        step()
        model.zero_grad()
        model(m.ones(6).double()).square().sum().backward()
        found = {**model.state_dict(), **{f"d {name}": x.grad for name, x in model.named_parameters()}}
        yield {name: x.numpy().copy() for name, x in found.items()}


def test_masks_keys_and_gradients(torch):
    for ours, theirs in zip(after_each_pruning(lg), after_each_pruning(torch), strict=True):
        assert list(ours) == list(theirs)
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], err_msg=name)


def test_random_pruning_drops_the_amount():
    layer = lg.nn.Linear(4, 6)
    assert not prune.is_pruned(layer)
    assert prune.random_structured(layer, "weight", 2, dim=0).weight_mask.sum() == 16
    assert prune.random_unstructured(layer, "weight", 0.25).weight_mask.sum() == 12
    assert prune.is_pruned(pickle.loads(pickle.dumps(layer)))


def test_a_refusal_changes_nothing():
    layer = lg.nn.Linear(2, 2)
    for amount in (-1, 5, 1.5):
        with pytest.raises(ArgumentError):
            prune.l1_unstructured(layer, "weight", amount)
    with pytest.raises(ShapeError):
        prune.ln_structured(layer, "bias", 1, 2, 0)
    with pytest.raises(ArgumentError):
        prune.remove(layer, "weight")
    assert list(layer.state_dict()) == ["weight", "bias"]
