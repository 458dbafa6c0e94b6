import gc
import weakref

import pytest

import lightgrad
from lightgrad.autograd import ComputationGraph, GradFn, current_graph
from lightgrad.errors import AutogradError, DTypeError, ShapeError


def leaf(*values):
    return lightgrad.tensor(values, dtype=lightgrad.float32, requires_grad=True)


def ops_of(graph):
    return [action.name().split("(")[0] for action in graph]


class Scaled(GradFn):
    """The derivative of a weighted sum. A weight of None gives no gradient."""

    def __init__(self, *weights):
        self.weights, self.calls = weights, 0

    def backward(self, grad_output):
        self.calls += 1
        return [None if weight is None else weight * grad_output for weight in self.weights]


def by_hand(graph, grad_fn, *inputs):
    output = lightgrad.zeros_like(inputs[0])
    for tensor in (*inputs, output):
        graph.register_tensor(tensor)
    graph.record(output.id, grad_fn, [x.id for x in inputs])
    return output


@pytest.fixture
def graph():
    return ComputationGraph()


def test_new_graph_is_empty(graph):
    assert graph.is_empty() and len(graph) == graph.len() == 0 and list(graph) == []


def test_with_records_into_the_graph_and_nests(graph):
    x, default, inner = leaf(1, 2), current_graph(), ComputationGraph()
    with graph as entered:
        assert entered is graph is current_graph()
        y = x.exp()
        with inner:
            y = y.sin()
        y = y.sum()
    assert current_graph() is default
    assert ops_of(graph) == ["Exp", "Sum"] and ops_of(inner) == ["Sin"]
    assert not graph.is_empty() and list(graph)[-1] is y.grad_fn


def test_error_leaves_the_graph(graph):
    default = current_graph()
    with pytest.raises(ZeroDivisionError), graph:
        raise ZeroDivisionError
    assert current_graph() is default


def test_default_graph_holds_the_threads_ops():
    y = leaf(1).exp()
    assert list(current_graph())[-1] is y.grad_fn and current_graph().get_tensor(y.id) is y


def test_automatic_entries_leave_when_unreachable_or_passed(graph):
    x = leaf(1, 2)
    with graph:
        dropped, kept = x.sin().cos(), x.exp().sum()
        with lightgrad.no_grad():
            x.tanh()
    assert len(graph) == 4
    del dropped
    assert ops_of(graph) == ["Exp", "Sum"]
    kept.backward(retain_graph=True)
    assert len(graph) == 2
    kept.backward()
    assert graph.is_empty()


def test_backward_by_id(graph):
    x, w = leaf(1, 2), leaf(3, 4)
    with graph:
        y = x * w
    assert graph.get_grad(x.id) is None
    graph.backward(y.id, lightgrad.tensor([1.0, 10.0]))
    assert graph.get_grad(x.id).tolist() == [3, 40] and graph.get_grad(x.id) is x.grad
    graph.clear_grad(x.id)
    assert graph.get_grad(x.id) is None and x.grad is None
    assert graph.get_grad(w.id).tolist() == [1, 20]


def test_get_tensor_gives_the_live_tensor(graph):
    x, stranger = lightgrad.zeros(2), leaf(1)
    graph.register_tensor(x)
    graph.get_tensor(x.id).add_(5)
    assert graph.get_tensor(x.id) is x and x.tolist() == [5, 5]
    assert graph.get_tensor(stranger.id) is None and graph.get_grad(stranger.id) is None
    graph.clear_grad(stranger.id)


def test_registered_interior_tensor_keeps_its_gradient(graph):
    with graph:
        hidden = leaf(1, 2) * 3
        graph.register_tensor(hidden)
        loss = hidden.square().sum()
    graph.backward(loss.id, None)
    assert graph.get_grad(hidden.id).tolist() == [6, 12]


def test_recorded_by_hand_sums_over_uses_and_skips_the_unreached(graph):
    x, other = leaf(1), leaf(1)
    left, right, unreached, cut_off = Scaled(2), Scaled(3, 4), Scaled(100), Scaled(1000)
    branches = by_hand(graph, left, x), by_hand(graph, right, x, x), by_hand(graph, cut_off, other)
    by_hand(graph, unreached, x)
    top = by_hand(graph, Scaled(10, 1, None), *branches)
    graph.backward(top.id, lightgrad.ones(1))
    assert graph.get_grad(x.id).tolist() == [27] and graph.get_grad(branches[0].id).tolist() == [10]
    assert graph.get_grad(other.id) is None
    assert [grad_fn.calls for grad_fn in (left, right, unreached, cut_off)] == [1, 1, 0, 0]


def test_recorded_by_hand_mixes_with_automatic_entries(graph):
    x = leaf(1, 2)
    with graph:
        (by_hand(graph, Scaled(5), x * x) * 2).sum().backward()
    assert x.grad.tolist() == [20, 40]


def test_what_is_recorded_by_hand_stays_until_clear(graph):
    x, grad_fn = leaf(1), Scaled(2)
    x_id, output_id, alive = x.id, by_hand(graph, grad_fn, x).id, weakref.ref(grad_fn)
    del x, grad_fn
    gc.collect()
    for _ in range(2):
        graph.backward(output_id, lightgrad.ones(1))
    assert len(graph) == 1 and graph.get_grad(x_id).tolist() == [4]
    assert graph.get_tensor(x_id).tolist() == [1]
    graph.clear()
    assert graph.is_empty() and graph.get_tensor(x_id) is None and graph.get_grad(x_id) is None
    assert alive() is None


def test_backward_through_cleared_entries_raises(graph):
    x = leaf(1)
    with graph:
        automatic, recorded = x + 1, by_hand(graph, Scaled(2), x)
    later = automatic * 2
    graph.clear()
    for output in (automatic, recorded, later):
        with pytest.raises(AutogradError, match="cleared"):
            output.backward(lightgrad.ones(1))
    with pytest.raises(AutogradError, match="cleared"):
        graph.backward(recorded.id, lightgrad.ones(1))
    assert x.grad is None
    with graph:
        y = x * 3
    graph.backward(y.id, lightgrad.ones(1))
    assert graph.get_grad(x.id).tolist() == [3]


def test_backward_through_freed_entries_raises(graph):
    with graph:
        y = leaf(1).exp()
    graph.backward(y.id, lightgrad.ones(1))
    with pytest.raises(AutogradError, match="freed"):
        graph.backward(y.id, lightgrad.ones(1))
    with pytest.raises(AutogradError, match="freed"):
        y.backward()


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        ([], AutogradError, "must return 1 gradients"),
        ([lightgrad.ones(2)] * 2, AutogradError, "must return 1 gradients"),
        ([lightgrad.ones(3)], ShapeError, r"shape \(3,\)"),
        ([1.0], TypeError, "tensors or None"),
    ],
)
def test_bad_gradients_from_a_grad_fn(graph, returned, error, message):
    class Broken(GradFn):
        def backward(self, grad_output):
            return returned

    with pytest.raises(error, match=message):
        graph.backward(by_hand(graph, Broken(), leaf(1, 2)).id, lightgrad.ones(2))


def test_bad_records(graph):
    x, y, integers = leaf(1), lightgrad.zeros(1), lightgrad.arange(1)
    with pytest.raises(AutogradError, match="not in this graph"):
        graph.record(y.id, Scaled(1), [x.id])
    for tensor in (x, y, integers):
        graph.register_tensor(tensor)
    with pytest.raises(TypeError, match="GradFn"):
        graph.record(y.id, lambda grad: grad, [x.id])
    with pytest.raises(DTypeError):
        graph.record(integers.id, Scaled(1), [x.id])
    with pytest.raises(AutogradError, match="in the order they ran"):
        graph.record(x.id, Scaled(1), [x.id])
    assert graph.is_empty()
    graph.record(y.id, Scaled(1), [x.id])
    with pytest.raises(ShapeError):
        graph.backward(y.id, lightgrad.ones(2))


def test_grad_fn_may_write_to_its_gradient(graph):
    class InPlace(GradFn):
        def backward(self, grad_output):
            return [grad_output.mul_(2)]

    x, seed = leaf(1), lightgrad.ones(1)
    graph.backward(by_hand(graph, InPlace(), x).id, seed)
    assert x.grad.tolist() == [2] and seed.tolist() == [1]


def test_long_chain_by_hand(graph):
    x = y = leaf(1)
    for _ in range(3000):
        y = by_hand(graph, Scaled(1), y)
    graph.backward(y.id, lightgrad.ones(1))
    assert x.grad.tolist() == [1] and len(graph) == 3000
