"""Parameters of 16 bits: their state has their dtype, and a step is computed in float32."""

from functools import partial

import pytest

import lightgrad as lg

pytestmark = pytest.mark.parametrize("dtype", [lg.bfloat16, lg.float16])
OPTIMIZERS = [
    partial(lg.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    partial(lg.optim.AdamW, lr=0.1),
    partial(lg.optim.RMSprop, lr=0.01, momentum=0.5, centered=True),
    partial(lg.optim.AdamW, lr=0.1, amsgrad=True),
    partial(lg.optim.Adagrad, lr=0.1),
]


def start(make, dtype, values=(1.0, -2.0, 0.5)):
    x = lg.nn.Parameter(lg.tensor(values, dtype))
    return x, make([x])


def step(x, optimizer, gradient=(0.5, -1.0, 2.0)):
    x.grad = lg.tensor(gradient, x.dtype)
    optimizer.step()


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_zero_or_small_gradient_moves_as_in_float32(make, dtype):
    """In float16, eps and the square of 2**-13 are both zero."""
    narrow, wide = start(make, dtype), start(make, lg.float32)
    for run in (narrow, wide):
        step(*run, (0.0, 2.0**-13, 300.0))
    assert narrow[0].tolist() == pytest.approx(wide[0].tolist(), rel=2 * lg.finfo(dtype).eps)


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("widen", [False, True])
def test_saved_state_loads_into_either_dtype(make, dtype, widen, tmp_path):
    x, optimizer = start(make, dtype)
    step(x, optimizer)
    lg.save(optimizer.state_dict(), tmp_path / "state")
    y, resumed = start(make, lg.float32 if widen else dtype, x.tolist())
    resumed.load_state_dict(lg.load(tmp_path / "state"))
    has_squares = y.dtype is lg.float16 and not isinstance(resumed, lg.optim.SGD)
    kept = {value.dtype for key, value in resumed.state[y].items() if key != "step"}
    assert kept == {lg.float32 if has_squares else y.dtype}
    step(x, optimizer)
    step(y, resumed)
    assert y.tolist() == pytest.approx(x.tolist(), abs=widen * 2 * lg.finfo(dtype).eps)


@pytest.mark.parametrize("kind", ["Adam", "RMSprop"])
def test_small_gradients_add_up_in_the_state(kind, dtype, torch):
    """Were their squares lost, each step would be several times too long."""
    ours, theirs = lg.zeros(1, dtype=dtype, requires_grad=True), torch.zeros(1, requires_grad=True)
    for m, x in ((lg, ours), (torch, theirs)):
        optimizer = getattr(m.optim, kind)([x], lr=0.01)
        for _ in range(20):
            x.grad = m.full_like(x, 2.0**-10)
            optimizer.step()
    assert ours.item() == pytest.approx(theirs.item(), rel=4 * lg.finfo(dtype).eps)
