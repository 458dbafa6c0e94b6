"""Two names for one tensor or one memory, and a user's code that runs in the middle of an op."""

import gc
import weakref
from typing import Generic, TypeVar

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.autograd import ComputationGraph, Function, TapeAction, grad
from lightgrad.errors import ArgumentError, AutogradError, OutOfRangeError
from tests.core.harness import run_python


def leaf(*values):
    return lg.tensor(values, dtype=lg.float32, requires_grad=True)


def function(forward, backward=lambda ctx, g: g):
    return type(
        "Op", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ).apply


def doubling(backward):
    """2 * x, whose backward is `backward(saved x, gradient)`."""

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    return function(forward, lambda ctx, g: backward(ctx.saved_tensors[0], g))


def test_an_unrecorded_function_gives_no_way_round_its_backward():
    x = leaf(1, 2)
    with lg.no_grad():
        y = function(lambda ctx, x: x)(x)
    assert x.requires_grad and not y.requires_grad and y.data_ptr() == x.data_ptr()
    assert not function(lg.enable_grad()(lambda ctx, c: c * x))(lg.ones(2)).requires_grad


def test_an_unrecorded_function_returns_a_dirty_input_itself():
    x = leaf(1, 2)
    with lg.no_grad():
        assert function(lambda ctx, x: ctx.mark_dirty(x) or x.add_(1))(x) is x


def test_a_result_is_separated_from_an_input_that_it_aliases_through_numpy():
    w = leaf(1, 2)
    h = w * 1
    loss = (h * h).sum()
    function(lambda ctx, x: lg.from_numpy(x.numpy()))(h).add_(5)
    loss.backward()
    assert w.grad.tolist() == [2, 4]


def test_a_saved_leaf_comes_back_as_itself():
    x = leaf(1, 2)
    doubling(lambda saved, g: setattr(saved, "grad", g * 2))(x).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_a_saved_leaf_keeps_its_old_values_and_leaves_the_new_ones_alone():
    x = leaf(1, 2)
    y = doubling(lambda saved, g: g * saved.detach_())(x)
    x.data = lg.zeros(2)
    y.sum().backward()
    assert x.grad.tolist() == [1, 2]


def test_a_saved_alias_that_changes_shape_is_a_new_leaf():
    x = leaf(1, 2, 3)
    y = doubling(None)(x)
    x.data = lg.zeros(3)
    (saved,) = y.grad_fn.saved_tensors
    saved.data = lg.ones(2, 1)
    (saved.reshape(2) * 2).sum().backward()
    assert saved.grad.tolist() == [[2], [2]] and x.grad is None


@pytest.mark.parametrize("given_by", ["seed", "hook"])
@pytest.mark.parametrize("interior", [False, True])
def test_a_grad_that_flows_is_read_before_it_grows(interior, given_by):
    b, a = leaf(1, 1), leaf(1, 1)
    if interior:
        a = a * 1
        a.retain_grad()
    a.grad = held = lg.ones(2)
    y = a * 2 + b
    if given_by == "hook":
        y.register_hook(lambda g: a.grad)
    y.backward(a.grad if given_by == "seed" else lg.zeros(2))
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [1, 1])
    assert a.grad is held


@pytest.mark.parametrize("assigned", ["base", "view"])
def test_assigning_a_tensor_its_own_data_keeps_its_views(assigned):
    w = leaf(1, 2)
    base = w * 1
    view = base[:1]
    x = base if assigned == "base" else view
    x.data = x.data
    x.mul_(3)
    (view if assigned == "base" else base[:1]).sum().backward()
    assert w.grad.tolist() == [3, 0]


def test_a_view_that_cannot_follow_a_write_to_its_memory_raises():
    base = lg.ones(2, 2, requires_grad=True) * 1
    view = base[0]
    base.data = base.data.T
    base.mul_(3)
    with pytest.raises(AutogradError, match="take the view again"):
        view.sum()


def test_a_gradient_of_a_slice_keeps_its_graph_through_a_write():
    x, v, u = (lg.ones(2, 2, requires_grad=True) for _ in range(3))
    (first,) = grad(x[:], x, v, create_graph=True)
    (second,) = grad(first, v, u.T, create_graph=True)
    second[0] = 0
    assert grad(second.sum(), u)[0].tolist() == [[0, 1], [0, 1]]


def test_backward_refuses_empty_inputs():
    with pytest.raises(ArgumentError, match="inputs is empty"):
        leaf(1).backward(inputs=[])


def test_a_subclass_may_have_other_bases():
    class Tagged(lg.Tensor, Generic[TypeVar("Tag")]):
        pass

    assert (Tagged[int]([1.0]) + 1).tolist() == [2]


class ShrinkingIndex:
    def __init__(self, x, value):
        self.x, self.value = x, value

    def __index__(self):
        self.x.data = self.x.data.view(-1)[:1]
        return self.value


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: x[i],
        lambda x, i: x.select(0, i),
        lambda x, i: x.transpose(0, i),
        lg.unsqueeze,
        lg.softmax,
    ],
)
def test_an_index_that_replaces_the_data(call):
    x = lg.ones(3, 3, 3)
    with pytest.raises((ArgumentError, OutOfRangeError)):
        call(x, ShrinkingIndex(x, 2))


def test_gradients_kept_by_an_action_take_nothing_after_it_has_run():
    kept = []

    class Keep(TapeAction):
        def backward(self, grads):
            kept.append(grads)
            grads.accumulate(h.id, grads[self.output_id])

    with ComputationGraph() as graph:
        h, out = leaf(1) * 2, lg.ones(1)
        graph.register_tensor(out)
        graph.record(out.id, Keep(), [h.id])
        h.register_hook(lambda g: kept[0].accumulate(h.id, g))
        with pytest.raises(AutogradError, match="only while an action is running"):
            out.backward()


def zeros_with_finaliser(count, finalise):
    class Memory(bytearray):
        def __del__(self):
            finalise()

    return lg.from_numpy(np.frombuffer(Memory(4 * count), np.float32))


def test_a_finaliser_finds_a_tensor_whole_while_its_data_is_replaced():
    seen = []
    x = zeros_with_finaliser(3, lambda: seen.append(x.tolist()))
    x.data = lg.ones(1)
    gc.collect()
    assert seen == [[1]]


def test_a_finaliser_cannot_go_through_an_entry_that_is_being_freed():
    errors = []

    def again():
        try:
            y.backward()
        except AutogradError as error:
            errors.append(str(error))

    y = leaf(1) * zeros_with_finaliser(1, again)
    y.backward()
    assert len(errors) == 1 and "retain_graph" in errors[0]


def test_a_chain_of_round_trips_through_numpy_is_freed_without_a_stack():
    done = run_python("""
import threading, lightgrad as lg
from lightgrad._core.kernels import allocator

def work():
    before = allocator.statistics()["used"]
    x = lg.ones(2)
    for _ in range(20_000):
        x = lg.from_numpy(x.numpy())
    del x
    print(allocator.statistics()["used"] - before)

threading.stack_size(128 << 10)
threading.Thread(target=work).start()
""")
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr


def test_a_write_that_is_interrupted_while_it_is_recorded_does_not_happen(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    w, x = leaf(5), lg.zeros(2)
    with ComputationGraph() as graph:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(weakref.WeakValueDictionary, "__setitem__", interrupt)  # runs for a new leaf
            x[:1] = w
        assert x.tolist() == [0, 0] and not x.requires_grad
        (w * 2).backward()
        assert graph.get_grad(w.id).tolist() == [2]
