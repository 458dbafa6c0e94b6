"""What `compile` costs a function that it cannot replay, for five common causes."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from benchmarks.records import OURS, Case, Row, Target, random_array

# Each takes the loss and the call's number. The last changes the batches instead.
HINDRANCES: dict[str, Callable[[Any, int], Any]] = {
    "Python's random numbers": lambda loss, turn: loss * random.uniform(1, 1),
    "a value taken out": lambda loss, turn: loss * (loss.tolist() > 0),
    "a number that changes": lambda loss, turn: loss * (1 + turn / 1e9),
    "a read that changes": lambda loss, turn: loss / loss.item(),
    "more shapes than plans": lambda loss, turn: loss,
}


def calling(is_compiled: bool, hindrance: str, trains: bool) -> Callable[[], Any]:
    import lightgrad
    from lightgrad import nn

    lightgrad.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).requires_grad_(trains)
    optimizer, hinder = lightgrad.optim.AdamW(model.parameters(), 1e-6), HINDRANCES[hindrance]
    sizes = range(8, 108) if "shapes" in hindrance else [16] * 100
    batches = cycle([lightgrad.tensor(random_array(size, 16, seed=seed)) for seed, size in enumerate(sizes)])

    def forward(x: Any, turn: int) -> Any:
        return hinder(model(x).square().mean(), turn)

    def step(x: Any, turn: int) -> Any:
        optimizer.zero_grad()
        loss = forward(x, turn)
        loss.backward()
        optimizer.step()
        return loss

    function = lightgrad.compile(step if trains else forward, disable=not is_compiled)
    turns = iter(range(1 << 62)) if "number that" in hindrance else cycle([0])
    return lambda: function(next(batches), next(turns))


ROWS = [
    Row(
        "fallback",
        "Calls that cannot be replayed",
        [
            Case(f"{'step' if trains else 'forward'}, {hindrance}", (hindrance, trains))
            for trains in (True, False)
            for hindrance in HINDRANCES
        ],
        {OURS: partial(calling, True), "uncompiled": partial(calling, False)},
        [Target(("uncompiled",), 1 / 1.1)],
        checked_calls=40,
        rounds=31,
    )
]
