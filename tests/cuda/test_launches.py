"""Launches are prepared once for each layout, and take addresses and numbers as they come."""

import itertools
import threading

import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels import launches
from lightgrad.cuda import _index, _table
from lightgrad.nn import functional as F
from tests.op_table.inputs import numpy_dtype

from .comparing import assert_agrees, host, normal
from .test_training import new_model, step

DTYPES = ("bool", "uint8", "int16", "int64", "bfloat16", "float16", "float32", "float64")


def test_later_steps_prepare_nothing(preparations):
    model = new_model("cuda").train()
    optimizer = lightgrad.optim.AdamW(model.parameters())
    step(model, optimizer, "cuda")
    assert "adam" in preparations
    preparations.clear()
    optimizer.param_groups[0]["lr"] /= 2
    step(model, optimizer, "cuda")
    assert preparations == []


def test_numbers_and_draws_are_not_part_of_the_key(preparations):
    def results(x, k):
        lightgrad.manual_seed(k)
        q = x.view(1, 2, 1, 8)
        numbers = (
            x * k,
            k / x,
            x.clamp(-k, k / 10),
            x.add(x, alpha=k / 3),
            x.clone().fill_(k),
            x.where(x > 0, k),
        )
        return *numbers, F.dropout(x, k / 10), x.clone().uniform_(0, k), *lightgrad.rope(q, q, offset=k)

    x = lightgrad.tensor(normal(16))
    results(x.cuda(), 7)
    preparations.clear()
    for actual, expected in zip(results(x.cuda(), 3), results(x, 3), strict=True):
        np.testing.assert_allclose(host(actual), host(expected), rtol=1e-5)
    assert preparations == []


def test_a_number_costs_no_launch(activity):
    x = lightgrad.ones(8, device="cuda")
    keep, two = x > 0, lightgrad.tensor(2.0)
    for call in (
        lambda: x * 2.0,
        lambda: 1 - x,
        lambda: x**3,
        lambda: x > two,
        lambda: x.mul_(0.5),
        lambda: x.fill_(4),
        lambda: x.add_(x, alpha=0.1),
        lambda: x.clamp(0, 1),
        lambda: lightgrad.where(keep, x, 0.0),
        lambda: x.masked_fill(keep, 3),
    ):
        activity.launches.clear()
        call()
        assert activity.launches.total() == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_number_on_the_host_may_have_any_type(dtype):
    x, number = lightgrad.full((8,), 0.5, device="cuda"), lightgrad.tensor(np.array(3, numpy_dtype(dtype)))
    assert (x * number).tolist() == [0.5 * number.item()] * 8
    assert lightgrad.where(x > 1, number, number).tolist() == [number.item()] * 8


def test_casts_move_packs(activity):
    for source, target in itertools.permutations(DTYPES, 2):
        values = (np.arange(32) % 7 * 1.5).astype(numpy_dtype(source))
        x = lightgrad.tensor(values, device="cuda")
        activity.launches.clear()
        np.testing.assert_array_equal(
            host(x.to(getattr(lightgrad, target))), values.astype(numpy_dtype(target))
        )
        (kernel,) = activity.launches
        assert not kernel.endswith(" 1>"), (source, target)


def test_alignment_is_part_of_the_key():
    x = lightgrad.arange(40.0, device="cuda")
    for start in range(8):
        assert (x[start : start + 16] * 2).tolist() == list(range(2 * start, 2 * start + 32, 2))


def test_threads_share_prepared_launches():
    results = {}

    def work(k):
        x = lightgrad.full((64,), k, device="cuda")
        results[k] = {(x * k).sum().item() for _ in range(20)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {k: {64 * k * k} for k in range(4)}


def test_the_prepared_launches_are_bounded(monkeypatch):
    monkeypatch.setattr(_table, "prepare", lambda *call: [launches.Call(int, ())] * 5000)
    x = lightgrad.empty(40, device="cuda")
    for size in range(1, 41):
        x[:size].zero_()
    assert 0 < len(launches.prepared) < 20


def test_long_lists_of_offsets_are_sorted_by_cupy(rng, monkeypatch):
    monkeypatch.setattr(_index, "MOST_COUNTED", 0)
    assert_agrees(lambda table, ids: F.embedding(ids, table), normal(5, 8), rng.integers(5, size=(3, 9)))
