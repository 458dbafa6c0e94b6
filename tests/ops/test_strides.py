"""Views by strides and by dtype, changes of shape in place, and writes through `.data`."""

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import AutogradError, ShapeError, UnsupportedError


def written_after_windows(m, x):
    y = x.flatten() * 1
    windows = y.as_strided((10, 3), (1, 1))
    y.mul_(y.flip(0))
    return windows


def written_through(m, x):
    y = x * 1
    y.as_strided((3,), (5,)).mul_(x[:, 1])
    return y


def reshaped_between_uses(m, x):
    y = x * 2
    row, before = y[0], (y + 1).sin().sum()
    y.unsqueeze_(0).transpose_(1, 2).squeeze_().t_().t_()
    y.retain_grad()
    return y * before + row.sum()


def reshaped_view_then_written(m, x):
    y = x * 2
    y[1:].unsqueeze_(0).transpose_(1, 2).add_(x[0, :2])
    return y * y


def filled_like_an_ode_solver(m, x):
    stages, total = x * 1, 0
    for i in range(3):
        total = total + (stages[:, : i + 1] * x[:, : i + 1]).sum(1)
        stages.data[:, i + 1] = i
    return total


def masked_twice(m, x):
    weight, results = x * 1, []
    for _ in range(2):
        weight.data *= m.tensor([1.0, 0.0, 1.0, 0.0])
        results.append(weight * x)
    return m.stack(results)


@pytest.mark.parametrize(
    "program",
    [
        written_after_windows,
        written_through,
        reshaped_between_uses,
        reshaped_view_then_written,
        filled_like_an_ode_solver,
        masked_twice,
        lambda m, x: x.as_strided((2, 2, 2, 2), (4, 1, 4, 1), 1),
    ],
)
def test_values_and_gradients(torch, rng, program):
    values, found = rng.normal(size=(3, 4)), []
    for m in (lg, torch):
        x = m.tensor(values, requires_grad=True)
        y = program(m, x)
        y.backward(m.arange(y.numel(), dtype=m.float64).view(y.shape).cos())
        found.append((y.detach().numpy(), x.grad.numpy()))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14, strict=True)


def test_a_write_through_data_that_changes_needed_values_raises():
    x = lg.ones(2, 3, requires_grad=True)
    y = (x[:, :2] * x[:, :2]).sum()
    x.data[:, 2] = 5
    x.data[1, 1] = 2
    with pytest.raises(AutogradError, match="modified in place"):
        y.backward()


LAYOUTS = {
    "bytes": lambda m, x: x.view(m.uint8),
    "wider": lambda m, x: x[1:].view(dtype=m.float64),
    "same size": lambda m, x: x.T.view(m.int32),
    "shrunk": lambda m, x: x[1:].resize_(2, 3),
    "grown": lambda m, x: x.resize_(5, 4)[:3],
    "like": lambda m, x: x.resize_as_(m.empty(6, 2)),
    "restrided": lambda m, x: x.as_strided_((2, 2), (1, 2), 3),
    "set to a tensor": lambda m, x: m.empty(0).set_(x[:, 1]),
    "set to a storage": lambda m, x: m.empty(0).set_(x.untyped_storage(), 2, (2, 2), (1, 3)),
    "emptied": lambda m, x: x.set_(),
    "new": lambda m, x: m.empty_strided((3, 4), (1, 5)).copy_(x),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(torch, make):
    ours, theirs = (make(m, m.arange(12.0).view(3, 4).clone()) for m in (lg, torch))
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    assert ours.is_set_to(ours.detach()) and not ours.is_set_to(ours.clone())


def test_refusals():
    x = lg.ones(3, 4, requires_grad=True)
    with pytest.raises(ShapeError, match=r"as_strided: .* leave the buffer"):
        x.as_strided((4, 4), (4, 1))
    with pytest.raises(UnsupportedError, match="dense tensor"):
        lg.ones(6)[::2].requires_grad_().as_strided((2,), (1,))
    for misfit in (x.T, x[:, 1:3], x[:, :3], x[0, 0]):
        with pytest.raises(ShapeError, match=r"view: .*float64"):
            misfit.view(lg.float64)
    for change in (lambda: x.unsqueeze_(0), lambda: x.resize_(2), x.set_):
        with pytest.raises(AutogradError, match="requires grad"):
            change()
    with lg.no_grad():
        x.unsqueeze_(0)
    x.sum().backward()
    assert x.grad.shape == (1, 3, 4)
