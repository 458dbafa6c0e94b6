"""FlopCounterMode, against counts from the definitions."""

import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import UnsupportedError
from lightgrad.utils.flop_counter import FlopCounterMode


@pytest.mark.parametrize("dtype", [lg.float32, lg.bfloat16])
@pytest.mark.parametrize(
    ("make", "shape", "multiplications"),
    [
        (lambda: nn.Linear(3, 4), (2, 5, 3), 10 * 3 * 4),
        (lambda: nn.Conv2d(4, 6, 3, groups=2), (2, 4, 5, 5), 2 * 6 * 9 * 2 * 9),
        (lambda: nn.ConvTranspose1d(4, 6, 3), (2, 4, 5), 2 * 4 * 5 * 6 * 3),
        (lambda: nn.GRU(3, 4), (5, 2, 3), 10 * 12 * (3 + 4)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0), (5, 1, 4), 5 * (4 * 16 + 2 * 32 + 2 * 5 * 4)),
    ],
)
def test_counts(make, shape, multiplications, dtype):
    model = nn.Sequential(make(), nn.Identity()).to(dtype)
    with FlopCounterMode(display=False) as counter:
        model(lg.ones(shape, dtype=dtype))
    assert counter.get_total_flops() == 2 * multiplications
    assert counter.get_flop_counts()["Sequential.0"] == counter.get_flop_counts()["Global"]


def test_backward_is_refused():
    x = lg.ones(2, 2, requires_grad=True)
    with FlopCounterMode(), pytest.raises(UnsupportedError):
        (x @ x).sum().backward()
