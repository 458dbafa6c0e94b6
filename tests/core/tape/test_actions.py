import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad.autograd import ComputationGraph, Gradients, MatMulBackward, TapeAction, TensorId
from lightgrad.errors import AutogradError, ShapeError


def leaf(values):
    return lightgrad.tensor(values, dtype=lightgrad.float64, requires_grad=True)


def constant(values):
    return lightgrad.tensor(values, dtype=lightgrad.float64)


def test_ids_are_unique_ordered_and_hashable():
    ids = [lightgrad.zeros(1).id for _ in range(100)]  # each tensor dies, and its memory is reused
    assert len(set(ids)) == 100 and ids == sorted(ids)
    assert {ids[0]: "found"}[TensorId(int(ids[0]))] == "found"
    assert repr(TensorId(7)) == str(TensorId(7)) == "TensorId(7)"
    assert TensorId(7) != 7
    assert pickle.loads(pickle.dumps(ids[3])) == ids[3]


def test_id_survives_writes_and_differs_for_views():
    x = leaf([1, 2]) * 2
    before = x.id
    x.mul_(3)[0] = 1
    assert x.id == before == x.grad_fn.output_id
    assert len({x.id, x[:1].id, x.detach().id, x.clone().id}) == 4


def test_gradients_is_a_map():
    grads, a, b = Gradients(), lightgrad.zeros(2).id, lightgrad.zeros(2).id
    assert len(grads) == 0 and a not in grads and grads.get(a) is None and grads.get(a, 5) == 5
    first, second = constant([1, 2]), constant([10, 20])
    for addend in (first, second, second):
        grads.accumulate(a, addend)
    grads.accumulate(b, first)
    assert len(grads) == 2 and a in grads and list(grads) == [a, b]
    assert grads[a].tolist() == grads.get(a).tolist() == [21, 42]
    assert first.tolist() == [1, 2] and second.tolist() == [10, 20]
    assert grads.pop(a).tolist() == [21, 42]
    assert len(grads) == 1 and grads.pop(a, None) is None
    for look_up in (grads.__getitem__, grads.pop):
        with pytest.raises(KeyError):
            look_up(a)
    grads.accumulate(a, second)
    assert grads[a].tolist() == [10, 20]


def test_gradient_that_was_read_does_not_change_later():
    grads, key = Gradients(), lightgrad.zeros(1).id
    grads.accumulate(key, constant([1]))
    grads.accumulate(key, constant([1]))
    read = grads[key]
    grads.accumulate(key, constant([1]))
    assert read.tolist() == [2] and grads[key].tolist() == [3]


def test_gradients_refuses_bad_arguments():
    grads, x = Gradients(), constant([1, 2])
    grads.accumulate(x.id, x)
    with pytest.raises(ShapeError, match=r"\(2,\).*\(3,\)"):
        grads.accumulate(x.id, constant([1, 2, 3]))
    with pytest.raises(TypeError, match="TensorId"):
        grads.accumulate(x, x)
    with pytest.raises(TypeError, match="Tensor"):
        grads.accumulate(x.id, [1, 2])


def test_names():
    a, b = leaf([1]), constant([2])
    assert a.grad_fn is None and (b + b).grad_fn is None
    action = (a + b).grad_fn
    assert isinstance(action, TapeAction)
    assert action.name() == f"Add({a.id}, {b.id})"
    assert action.input_ids == (a.id, b.id)
    assert a.exp().grad_fn.name() == f"Exp({a.id})"


def test_one_action_by_hand():
    a, b = leaf([2, 3]), leaf([5, 7])
    product = a * b
    grads = Gradients()
    grads.accumulate(a.id, constant([100, 100]))
    grads.accumulate(product.id, constant([1, 10]))
    product.grad_fn.backward(grads)
    assert grads[a.id].tolist() == [105, 170] and grads[b.id].tolist() == [2, 30]
    assert a.grad is None and not grads[a.id].requires_grad
    product.sum().backward()  # nothing was freed
    assert a.grad.tolist() == [5, 7]


def test_action_that_no_gradient_reaches_adds_nothing():
    grads = Gradients()
    leaf([1]).exp().grad_fn.backward(grads)
    assert len(grads) == 0
    with pytest.raises(TypeError, match="Gradients"):
        leaf([1]).exp().grad_fn.backward({})


def test_whole_tape_by_hand_matches_pytorch(torch, rng):
    def program(x, w, bias):
        hidden = x @ w + bias
        hidden.mul_(2)
        hidden[0] = bias
        first, second = hidden.tanh().chunk(2, 1)
        return (first * second).sum() + hidden.softmax(1).max() + w.square().mean()

    arrays = [rng.normal(size=shape) for shape in ((3, 5), (5, 4), (4,))]
    ours, theirs = [leaf(a) for a in arrays], [torch.tensor(a, requires_grad=True) for a in arrays]
    with ComputationGraph() as graph:
        loss = program(*ours)
    grads = Gradients()
    grads.accumulate(loss.id, lightgrad.ones_like(loss))
    for action in reversed(graph):
        action.backward(grads)
    for x, expected in zip(ours, torch.autograd.grad(program(*theirs), theirs), strict=True):
        np.testing.assert_allclose(grads[x.id].numpy(), expected.numpy(), rtol=1e-10)


class Cube(TapeAction):
    def __init__(self, x, y):
        self.x, self.output_id = x, y.id

    def backward(self, grads):
        grads.accumulate(self.x.id, 3 * self.x.detach() ** 2 * grads[self.output_id])


def recorded_cube(graph, x, action_type=Cube):
    y = x.detach() ** 3
    graph.register_tensor(x)
    graph.register_tensor(y)
    graph.record(y.id, action_type(x, y), [x.id])
    return y


def test_subclass_between_built_in_actions():
    x = leaf([1, 2])
    with ComputationGraph() as graph:
        doubled = 2 * x
        y = recorded_cube(graph, doubled)
        (y + doubled).sum().backward()
    assert isinstance(y.grad_fn, Cube) and y.grad_fn.name() == f"Cube({doubled.id})"
    assert x.grad.tolist() == [26, 98]  # 24 x² + 2


def test_subclass_must_override_backward_and_keep_to_its_inputs():
    stranger = leaf([1])

    class Trespasser(Cube):
        def backward(self, grads):
            grads.accumulate(stranger.id, grads[self.output_id])

    with pytest.raises(NotImplementedError, match="override backward"):
        TapeAction().backward(Gradients())
    with pytest.raises(AutogradError, match="own inputs"):
        recorded_cube(ComputationGraph(), leaf([1]), Trespasser).sum().backward()


@pytest.mark.parametrize(("lhs_needs", "rhs_needs"), [(True, True), (True, False), (False, True)])
def test_matmul_fields(lhs_needs, rhs_needs):
    lhs = lightgrad.randn(2, 3, requires_grad=lhs_needs)
    rhs = lightgrad.randn(3, 4, requires_grad=rhs_needs)
    out = lhs @ rhs
    action = out.grad_fn
    assert isinstance(action, MatMulBackward) and issubclass(MatMulBackward, TapeAction)
    assert action.name() == f"MatMul({lhs.id}, {rhs.id})"
    assert (action.output_id, action.lhs_shape, action.rhs_shape) == (out.id, (2, 3), (3, 4))
    assert action.lhs_id == (lhs.id if lhs_needs else None)
    assert action.rhs_id == (rhs.id if rhs_needs else None)
    for data, operand, needed in ((action.lhs_data, lhs, rhs_needs), (action.rhs_data, rhs, lhs_needs)):
        assert (data is not None) == needed
        if needed:
            assert data.data_ptr() == operand.data_ptr()
            assert bytes(data) == operand.detach().numpy().tobytes()
    out.sum().backward()
    assert action.lhs_data is None and action.rhs_data is None


def test_matmul_backward_by_hand(rng):
    a, b, seed = rng.normal(size=(5, 2, 3)), rng.normal(size=(3, 4)), rng.normal(size=(5, 2, 4))
    lhs, rhs = leaf(a), leaf(b)
    out = lhs @ rhs
    grads = Gradients()
    grads.accumulate(out.id, constant(seed))
    out.grad_fn.backward(grads)
    np.testing.assert_allclose(grads[lhs.id].numpy(), seed @ b.T, rtol=1e-12)
    np.testing.assert_allclose(grads[rhs.id].numpy(), np.einsum("bij,bik->jk", a, seed), rtol=1e-12)
    out.sum().backward()
    with pytest.raises(AutogradError, match="freed"):
        out.grad_fn.backward(grads)
