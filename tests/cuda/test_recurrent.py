"""The time loops of LSTM and GRU layers."""

import pytest

from lightgrad.ops.recurrent import Weights, recurrent
from tests.cuda.comparing import assert_agrees, normal


@pytest.mark.parametrize(("dtype", "reverse"), [("float32", False), ("float64", True)])
@pytest.mark.parametrize("gates", [3, 4])
@pytest.mark.parametrize("batch", [0, 1, 9])
def test_a_layer_agrees_with_the_cpu(batch, gates, dtype, reverse):
    rows = gates * 5
    mode, stretches = "GRU" if gates == 3 else "LSTM", [(4, batch), (2, batch // 2)]
    shapes = [
        (4 * batch + 2 * (batch // 2), 3),
        (rows, 3),
        (rows, 5),
        (rows,),
        (rows,),
        *[(batch, 5)] * (gates - 2),
    ]
    assert_agrees(
        lambda x, *rest: recurrent("test", mode, x, rest[4:], Weights(*rest[:4]), stretches, reverse),
        *(normal(*shape, dtype=dtype, seed=seed) / 2 for seed, shape in enumerate(shapes)),
    )
