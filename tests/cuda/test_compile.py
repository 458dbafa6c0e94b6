"""Compiled functions give the plain ones' results on the GPU, from launches that are already prepared."""

import numpy as np
import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import OutOfRangeError
from lightgrad.nn import functional as F
from lightgrad.nn.utils import clip_grad_norm_

from .comparing import host, normal
from .test_training import new_model

CALLS = 6


def small_network():
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout(0.3), nn.Flatten(), nn.Linear(24, 5)
    model = nn.Sequential(*layers).cuda()
    return model, lambda x: F.cross_entropy(model(x), x[:, 0, :5].argmax(1)), lambda: lightgrad.randn(3, 2, 8)


def llama():
    model = new_model("cuda").train()
    return model, lambda ids: model.loss(ids, ids), lambda: lightgrad.randint(64, (2, 9))


@pytest.mark.parametrize("make", [small_network, llama])
def test_a_training_step_is_replayed_from_prepared_launches(make, preparations):
    def train(wrap):
        lightgrad.manual_seed(0)
        model, loss_of, draw = make()
        optimizer, losses = lightgrad.optim.AdamW(model.parameters()), []

        @wrap
        def step(batch):
            optimizer.zero_grad()
            loss = loss_of(batch.cuda())
            loss.backward()
            clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return loss

        for call in range(CALLS):
            if call == 3:  # the first replay
                preparations.clear()
            optimizer.param_groups[0]["lr"] *= 0.9
            losses.append(step(draw()).item())
        return losses, {name: x.tolist() for name, x in model.state_dict().items()}, step

    *compiled, step = train(lambda function: lightgrad.compile(function, fullgraph=True))
    assert set(preparations) <= {"copy"} and len(preparations) <= 2  # to keep BatchNorm's old statistics
    assert f"{CALLS - 3} of {CALLS} calls were replayed" in lightgrad.compile.explain(step)
    assert compiled == list(train(lambda function: function)[:2])


def test_a_replay_takes_new_numbers_and_does_not_wait(activity):
    function = lightgrad.compile(
        lambda x, k: (x * k + 1).sort().values.cumsum(0).fill_(k) + x, fullgraph=True
    )
    x = lightgrad.arange(8.0, device="cuda")
    results = [function(x + k, lightgrad.tensor(float(k))) for k in range(CALLS)]
    assert activity.synchronizations == 0
    assert [y.tolist() for y in results] == [list(range(2 * k, 2 * k + 8)) for k in range(CALLS)]
    assert f"{CALLS - 3} of {CALLS} calls were replayed" in lightgrad.compile.explain(function)


def test_a_replay_follows_a_value_that_python_reads():
    function = lightgrad.compile(lambda x: x * 2 if x.sum() > 0 else x[x < -1].erfinv().numel() - x)
    for value in (1, 1, 1, 1, -2, 1, -2, -2, -2, -1):
        expected = 2 * value if value > 0 else 4 * (value < -1) - value
        assert function(lightgrad.full((4,), float(value), device="cuda")).tolist() == [expected] * 4


def test_gradients_pass_through_a_compiled_module():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.LayerNorm(8)).cuda()
    compiled = lightgrad.compile(model, fullgraph=True)
    for seed in range(CALLS):
        x = lightgrad.tensor(normal(3, 8, seed=seed), device="cuda", requires_grad=True)
        grads = [lightgrad.autograd.grad(f(x).exp().sum(), [x, model[0].weight]) for f in (compiled, model)]
        for actual, expected in zip(*grads, strict=True):
            np.testing.assert_array_equal(host(actual), host(expected))


def test_a_bad_index_in_a_replay_raises_at_the_next_read():
    table = lightgrad.ones(4, 8, device="cuda")
    function = lightgrad.compile(lambda ids: F.embedding(ids, table), fullgraph=True)
    for _ in range(CALLS):
        assert function(lightgrad.tensor([3], device="cuda")).sum().item() == 8
    with pytest.raises(OutOfRangeError, match="index 4"):
        function(lightgrad.tensor([4], device="cuda")).sum().item()


@pytest.mark.parametrize("name", ["synchronize", "mem_get_info"])
def test_a_call_that_asks_the_gpu_itself_is_not_replayed(name):
    ask = getattr(lightgrad.cuda, name)
    function = lightgrad.compile(lambda x: (x + 1, ask()))
    for _ in range(CALLS):
        function(lightgrad.ones(2, device="cuda"))
    assert f"0 of {CALLS} calls were replayed" in lightgrad.compile.explain(function)
