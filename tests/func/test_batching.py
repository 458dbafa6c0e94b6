"""vmap, forward Jacobians and modules as functions, each run under both libraries."""

import pytest

import lightgrad
from lightgrad import func, nn
from lightgrad.errors import ArgumentError, ShapeError
from tests.autograd.helpers import agree, drawn


def model_in(m):
    model = m.nn.Sequential(m.nn.Linear(3, 3), m.nn.Tanh(), m.nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    for parameter in model.parameters():
        parameter.data = drawn(m, *parameter.shape).detach()
    return model


def per_sample_gradients(m):
    model = model_in(m)
    loss = lambda values, x: m.func.functional_call(model, values, x).square().sum()  # noqa: E731
    return m.vmap(m.func.grad(loss), (None, 0))(dict(model.named_parameters()), drawn(m, 4, 3))


def ensemble(m):
    models = [model_in(m), model_in(m)]
    models[1][0].bias.data.neg_()
    parameters, buffers = m.func.stack_module_state(models)
    y = m.vmap(lambda *state: m.func.functional_call(models[0], state, (drawn(m, 3),)))(parameters, buffers)
    return y, m.autograd.grad(y.sum(), list(parameters.values()))


def nested_arguments(m):
    def f(pair, scale, *, shift):
        return {"sum": pair[0] + pair[1]["x"] * scale + shift, "same": pair[0]}

    batched = m.vmap(f, ((None, {"x": -1}), None), {"sum": 1, "same": None})
    return batched((drawn(m, 2), {"x": drawn(m, 2, 3)}), 2, shift=drawn(m, 2))


def jacfwd(m):
    """PyTorch's forward mode takes seconds to start."""
    return func.jacfwd if m is lightgrad else m.func.jacrev


def two_by_two(a, b):
    return a.outer(b.flatten()).sin(), {"b": b.exp()}


PROGRAMS = {
    "per-sample gradients": per_sample_gradients,
    "ensemble": ensemble,
    "nested arguments": nested_arguments,
    "nested maps": lambda m: m.vmap(m.vmap(m.dot, (0, None)), (None, 1), -1)(drawn(m, 2, 3), drawn(m, 3, 4)),
    "grad of vmap": lambda m: m.func.grad_and_value(lambda x: m.vmap(m.trace)(x.exp()).prod())(
        drawn(m, 3, 2, 2)
    ),
    "empty batch": lambda m: m.vmap(lambda x: x.exp()[:2], 1, 1)(drawn(m, 3, 0)),
    "jacfwd": lambda m: jacfwd(m)(two_by_two, (0, 1))(drawn(m, 3), drawn(m, 2, 1)),
    "jacfwd of jacrev": lambda m: jacfwd(m)(m.func.jacrev(lambda x: x.outer(x).sin()))(drawn(m, 2)),
    "jacfwd of a scalar": lambda m: jacfwd(m)(m.prod)(drawn(m, 3)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_pytorch(torch, name):
    agree(torch, PROGRAMS[name])


def test_linearize():
    x, tangent = lightgrad.randn(2, 3)
    value, push_forward = func.linearize(lightgrad.sin, x)
    assert value.equal(x.sin()) and push_forward(tangent).allclose(x.cos() * tangent)


def test_randomness():
    x = lightgrad.zeros(4, 2)
    distinct = [
        len(lightgrad.vmap(lightgrad.rand_like, randomness=kind)(x).unique())
        for kind in ("same", "different")
    ]
    assert distinct == [2, 8]
    with pytest.raises(ArgumentError, match="randomness"):
        lightgrad.vmap(lightgrad.rand_like)(x)


def test_bad_maps():
    x = lightgrad.ones(2, 3)
    with pytest.raises(ShapeError, match=r"\[2, 3\]"):
        func.vmap(lightgrad.add, (0, 1))(x, x)
    with pytest.raises(ArgumentError, match="in_dims"):
        func.vmap(lightgrad.exp, (0, 1))(x)
    with pytest.raises(ArgumentError, match="share"):
        func.vmap(lambda row, total: total.add_(row), (0, None))(x, lightgrad.zeros(3))
    with pytest.raises(ArgumentError, match="the same for every sample"):
        func.vmap(lightgrad.exp, 0, None)(x.cumsum(0))


def test_a_functional_call_leaves_the_module_as_it_was():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    before = [id(x) for x in (*model.parameters(), *model.buffers())]
    values = {"0.bias": lightgrad.ones(2), "1.running_mean": lightgrad.zeros(2), "extra": lightgrad.ones(1)}
    func.functional_call(model, values, lightgrad.zeros(3, 2))
    with pytest.raises(ShapeError):
        func.functional_call(model, values, lightgrad.zeros(3, 5))
    with pytest.raises(ArgumentError, match=r"unexpected keys \['extra'\]"):
        func.functional_call(model, values, strict=True)
    assert before == [id(x) for x in (*model.parameters(), *model.buffers())] and not hasattr(model, "extra")
    assert values["1.running_mean"].all() and not model[1].running_mean.any()
