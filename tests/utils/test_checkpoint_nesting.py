"""Checkpoints inside checkpoints: what they cost, and what each level still notices."""

import gc
import sys
from collections import Counter

import pytest

import lightgrad
from lightgrad.autograd import grad
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint
from tests.utils.test_checkpoint import assert_same_with_and_without, leaf


def nested(call, innermost, x, depth):
    return call(nested, call, innermost, x.sin(), depth - 1).cos() if depth else innermost(x)


def calls_made(depth):
    """How often each Python function is called in a forward and a backward pass."""
    calls = Counter()
    gc.disable()  # other libraries' callbacks would be counted
    sys.setprofile(lambda frame, event, _: event == "call" and calls.update([frame.f_code.co_name]))
    try:
        nested(checkpoint, lightgrad.tanh, leaf(3), depth).sum().backward()
    finally:
        sys.setprofile(None)
        gc.enable()
    return calls


def test_the_bookkeeping_grows_no_faster_than_the_depth():
    shallow, deep = calls_made(10), calls_made(80)
    assert deep["nested"] == 81 + sum(range(81))  # each level runs again once, with those inside it
    faster = {name for name in deep if deep[name] > 1.2 * 8 * shallow[name]}
    assert faster == {"nested", "checkpoint", "_drop"}
    assert sum(deep[name] for name in faster) < 6 * deep["nested"]


def test_draws_and_running_statistics_at_depth():
    def scenario(call):
        x, norm = leaf(6, 3), lightgrad.nn.BatchNorm1d(3).double()
        nested(call, lambda h: lightgrad.nn.functional.dropout(norm(h)), x, 4).sum().backward()
        return x.grad, norm.weight.grad, norm.running_mean, norm.num_batches_tracked, lightgrad.rand(2)

    assert_same_with_and_without(scenario)


@pytest.mark.parametrize("level", range(3))
def test_a_backward_pass_inside_any_level(level):
    def scenario(call):
        def with_slope(h):
            y = nested(call, lightgrad.tanh, h, 2 - level)
            return y * grad(y.sum(), h, create_graph=True)[0]

        x = leaf(4)
        return grad(nested(call, with_slope, x, level + 1).sum(), x)

    assert_same_with_and_without(scenario)


def test_the_outermost_level_knows_what_the_innermost_read():
    shift = lightgrad.ones(3).double()
    loss = checkpoint(lambda x: nested(checkpoint, lambda h: h + shift, x, 3).exp(), leaf(3)).sum()
    shift.add_(1)
    with pytest.raises(AutogradError, match="which the function read"):
        loss.backward()


def test_a_result_that_escapes_from_a_second_run_is_refused():
    kept, weight = [], leaf(3)
    nested(checkpoint, lambda h: kept.append((h * weight).exp()) or kept[-1], leaf(3), 2).sum().backward()
    with pytest.raises(AutogradError, match="first run"):
        kept[1].sum().backward()
