"""Draws in narrow dtypes, and the default generator's state."""

import json
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad._core.ops.random import uniform
from lightgrad.errors import ArgumentError
from lightgrad.utils.data import DataLoader, TensorDataset


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (lg.bfloat16, 0, 1),
        (lg.bfloat16, 1, 2),
        (lg.bfloat16, -0.3, 0.3),
        (lg.bfloat16, -2, -1),
        (lg.float32, 1e6, 1e6 + 1),
        (lg.float64, 1e15, 1e15 + 1),
    ],
)
def test_uniform_draws_stay_in_their_range(dtype, low, high):
    draws = lg.empty(100_000, dtype=dtype).uniform_(low, to=high).double()
    assert low <= draws.min().item() and draws.max().item() < high
    assert abs((draws - low).mean().item() / (high - low) - 0.5) < 0.01


def test_truncated_draws_stay_in_their_range():
    draws = nn.init.trunc_normal_(lg.empty(100_000, dtype=lg.bfloat16), a=-0.3, b=0.3).double()
    assert draws.abs().max() <= 0.3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: lg.rand(10**6, dtype=lg.bfloat16),
        lambda: nn.Linear(1024, 1024, dtype=lg.bfloat16).weight.detach(),
        lambda: nn.init.xavier_uniform_(lg.empty(1024, 1024, dtype=lg.bfloat16)),
    ],
)
def test_bfloat16_draws_use_all_their_digits(draw):
    assert len(draw().unique()) > 1500


def test_normal_draws_about_a_tensor_are_rounded_once():
    narrow = lg.normal(lg.ones(1000).bfloat16(), 0.3, generator=lg.Generator().manual_seed(1))
    assert narrow.equal(lg.normal(lg.ones(1000), 0.3, generator=lg.Generator().manual_seed(1)).bfloat16())


def test_a_range_that_overflows_is_refused():
    with pytest.raises(ArgumentError, match="too wide"):
        lg.empty(3).uniform_(-3e38, 3e38)
    with pytest.raises(ArgumentError, match="too wide"):
        lg.empty(3, dtype=lg.float16).uniform_(0, 1e5)


@pytest.mark.parametrize("shape", [(1, 4000), (4000, 1)])
def test_weights_whose_sum_overflows_are_drawn_in_proportion(shape):
    weights = lg.tensor([1e308, 1e308, 0, 1e308], dtype=lg.float64).expand(shape[0], 4)
    draws = lg.multinomial(weights, shape[1], True, generator=lg.Generator().manual_seed(0))
    assert (draws.flatten().bincount() / 4000).tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.03)


def test_threads_that_start_a_stream_at_once_draw_different_numbers(monkeypatch):
    twin, generator = lg.Generator().manual_seed(3), lg.Generator().manual_seed(3)
    expected, draws, start = [lg.randn(3, generator=twin).tolist() for _ in range(2)], [], np.random.PCG64

    def start_after_another_draw(seed):
        monkeypatch.setattr(np.random, "PCG64", start)
        draws.append(lg.randn(3, generator=generator).tolist())
        return start(seed)

    monkeypatch.setattr(np.random, "PCG64", start_after_another_draw)
    draws.append(lg.randn(3, generator=generator).tolist())
    assert draws == expected


def test_float16_draws_stay_in_a_range_of_denormals():
    draws = lg.empty(1000, dtype=lg.float16).uniform_(-1e-7, 2**-23)
    assert sorted(set(draws.tolist())) == [-(2**-24), 0, 2**-24]


def test_a_stored_state_gives_a_known_stream():
    """The state is in the first release's format. PCG64's next two outputs are the kernel's stream."""
    stream = {"bit_generator": "PCG64", "state": {"state": 1, "inc": 3}, "has_uint32": 0, "uinteger": 0}
    bits, text = np.random.PCG64(), json.dumps({"seed": 0, "stream": stream})
    bits.state = stream
    generator = lg.Generator().set_state(lg.tensor(list(text.encode()), dtype=lg.uint8))
    for each in (pickle.loads(pickle.dumps(generator)), generator):
        bits.state = stream
        assert lg.rand(9, generator=each).equal(uniform(lg.empty(9), bits.random_raw(2).tolist(), 0, 1))


def test_seeds():
    chosen = lg.seed()
    first = lg.rand(4)
    assert lg.initial_seed() == chosen != lg.seed()
    lg.manual_seed(chosen)
    assert lg.rand(4).equal(first)


def test_a_resumed_run_repeats_its_dropout_and_shuffling(tmp_path):
    data = TensorDataset(lg.randn(16, 4))

    def start():
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
        return model, lg.optim.Adam(model.parameters())

    def finish(model, optimizer):
        for (x,) in DataLoader(data, batch_size=4, shuffle=True):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
        return [x.tolist() for x in model.parameters()]

    parts = start()
    finish(*parts)
    lg.save([[part.state_dict() for part in parts], lg.get_rng_state()], tmp_path / "state")
    unbroken = finish(*parts)
    parts, (states, random_state) = start(), lg.load(tmp_path / "state")
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    lg.set_rng_state(random_state)
    assert finish(*parts) == unbroken


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_draws_although_another_thread_was_drawing_at_the_fork():
    generator, twin = lg.Generator().manual_seed(3), lg.Generator().manual_seed(3)
    _, _, expected = (lg.randn(3, generator=each) for each in (generator, twin, twin))
    holding, done = threading.Event(), threading.Event()

    def draw_slowly():
        with generator._stream().bit_generator.lock:
            holding.set()
            done.wait()

    thread = threading.Thread(target=draw_slowly)
    thread.start()
    holding.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(30)
            os._exit(0 if lg.randn(3, generator=generator).equal(expected) else 1)
        finally:
            os._exit(2)
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
