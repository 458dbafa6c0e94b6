"""Layers, initialisers and optimizers give on the GPU what they give on the CPU."""

import copy
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad import nn, optim
from lightgrad.nn.functional import _loss_linear
from lightgrad.utils.data import DataLoader, TensorDataset
from tests.nn import test_layers
from tests.nn.test_layers import assert_all_close, observe
from tests.nn.test_sequences import run_packed


@pytest.mark.parametrize(("make", "arguments"), test_layers.CASES)
def test_layers_agree_with_the_cpu(make, arguments):
    on_gpu = observe(lightgrad, make(lightgrad).to("cuda"), arguments, "cuda")
    assert_all_close(on_gpu, observe(lightgrad, make(lightgrad), arguments))


def test_a_module_moves_with_its_gradients_and_buffers_and_is_copied_where_it_is():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    model(lightgrad.randn(4, 3)).square().sum().backward()
    weight, grad = model[0].weight, model[0].weight.grad.clone()
    for moved in (model.cuda(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert {x.device.type for x in (*moved.state_dict().values(), moved[0].weight.grad)} == {"cuda"}
    assert model.cpu()[0].weight is weight
    assert weight.grad.equal(grad)


@pytest.mark.parametrize(
    "name", ["eye_", "kaiming_uniform_", "orthogonal_", "trunc_normal_", "xavier_normal_"]
)
def test_initialisers(name):
    on_cpu, on_gpu = (getattr(nn.init, name)(lightgrad.empty(60, 50, device=d)) for d in ("cpu", "cuda"))
    assert on_gpu.device.type == "cuda"
    assert on_gpu.std().item() == pytest.approx(on_cpu.std().item(), rel=0.06)


def test_dropout_draws_independently_and_follows_the_seed():
    x = lightgrad.ones(20_000, device="cuda")
    masks = []
    for seed in (1, 1, 2):
        lightgrad.manual_seed(seed)
        masks += [(nn.functional.dropout(x, 0.2) == 0).cpu().numpy() for _ in range(2)]
    first, second, repeated, _, reseeded, _ = masks
    assert (first == repeated).all()
    assert first.mean() == pytest.approx(0.2, abs=0.012)
    for other in (second, reseeded, np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.03


def new_network():
    return nn.ModuleDict(
        {
            "features": nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ELU(), nn.MaxPool1d(2)),
            "rnn": nn.GRU(3, 4, batch_first=True),
            "head": nn.Linear(4, 5),
        }
    )


def train_step(model, optimizer, x, labels):
    hidden = model["rnn"](model["features"](x))[0][:, -1]
    head = model["head"]
    loss = nn.functional.linear_cross_entropy(hidden, head.weight, labels, linear_bias=head.bias)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    return loss.detach()


@pytest.mark.parametrize("name", ["SGD", "RMSprop"])
def test_training_agrees_with_the_cpu(name, monkeypatch):
    monkeypatch.setattr(_loss_linear, "_SMALL", 8)
    start, data = new_network().double(), (lightgrad.randn(12, 2, 8).double(), lightgrad.randint(5, (12,)))
    curves = []
    for device in ("cpu", "cuda"):
        model = copy.deepcopy(start).to(device)
        optimizer = getattr(optim, name)(model.parameters(), lr=0.01, momentum=0.9)
        loader = DataLoader(TensorDataset(*(x.to(device) for x in data)), 4)
        curves.append([train_step(model, optimizer, *batch).item() for batch in loader])
    np.testing.assert_allclose(*curves, rtol=1e-7, equal_nan=False)


def test_a_training_step_never_waits_for_the_gpu(activity):
    model = new_network().cuda()
    model["features"].append(nn.Dropout(0.1))
    optimizer = optim.RMSprop(model.parameters())
    x, labels = lightgrad.randn(4, 2, 8, device="cuda"), lightgrad.randint(5, (4,), device="cuda")
    loss = train_step(model, optimizer, x, labels)
    assert activity.synchronizations == 0
    assert loss.item() > 0 and activity.synchronizations > 0


def test_packed_sequences_agree_with_the_cpu():
    assert_all_close(*(run_packed(lightgrad, "GRU", {}, device) for device in ("cuda", "cpu")))
