"""autograd.functional, autograd.graph and the rarer arguments of autograd, each run under both libraries."""

import numpy as np
import pytest

import lightgrad
from lightgrad.autograd import functional
from lightgrad.errors import ArgumentError, AutogradError, ShapeError
from tests.autograd.helpers import agree, drawn


def two_results(a, b, unused):
    return (a.sin() * b.sum()).outer(b), a.exp().sum()


def scalar(a, b, unused):
    return (a.sin().sum() * b**3).sum()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", functional.__all__)
def test_derivatives_of_tuples(torch, name, create_graph):
    def program(m):
        inputs = drawn(m, 2), drawn(m, 3), drawn(m, 1)
        vectors = (drawn(m, 2, 3), drawn(m)) if name == "vjp" else tuple(x.detach().cos() for x in inputs)
        function = two_results if name in ("jacobian", "vjp", "jvp") else scalar
        arguments = (function, inputs) if name.endswith("ian") else (function, inputs, vectors)
        found = getattr(m.autograd.functional, name)(*arguments, create_graph=create_graph)
        block = found[1][0]
        return found, m.autograd.grad(
            block.square().sum(), inputs[0]
        ) if create_graph else block.requires_grad

    agree(torch, program)


def test_single_tensors_under_no_grad(torch):
    def program(m):
        f, x = m.autograd.functional, drawn(m, 2, 2)
        with m.no_grad():
            return f.jacobian(m.tanh, x), f.hessian(lambda x: x.relu().sum(), x), f.jvp(m.exp, x[0, 0])

    agree(torch, program)


def test_bad_calls():
    inputs = tuple(drawn(lightgrad, 2) for _ in range(3))
    with pytest.raises(AutogradError, match="input 2"):
        functional.jacobian(two_results, inputs, strict=True)
    with pytest.raises(ShapeError, match="one element"):
        functional.hessian(two_results, inputs)
    with pytest.raises(ShapeError, match=r"vjp: v must have the shapes \[\(2,\)\]"):
        functional.vjp(lightgrad.exp, inputs[0], lightgrad.ones(3))
    with pytest.raises(ArgumentError, match="left out"):
        functional.jvp(lightgrad.exp, inputs[0])


def test_batched_gradients_and_named_inputs(torch):
    def program(m):
        x, unused = drawn(m, 3), drawn(m, 2)
        batched = m.autograd.grad(x.sin(), [x, unused], drawn(m, 4, 3), None, False, True, True, True)
        return batched, m.autograd.grad(x.exp().sum(), {"x": x})

    agree(torch, program)


def test_a_hook_on_an_intermediate_input(torch):
    def program(m):
        x = drawn(m, 2)
        y = 2 * x
        y.register_hook(lambda grad: grad.mul(10))
        return [m.autograd.grad((y * y).sum(), inputs, retain_graph=True) for inputs in ([y], [y, x])]

    agree(torch, program)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "hardtanh"])
@pytest.mark.parametrize("inplace", [False, True])
def test_piecewise_linear_functions_have_a_curvature_of_zero(torch, name, inplace):
    def program(m):
        x, w = drawn(m, 5), drawn(m, 5)
        found = []
        for factor in (2, w):
            y = getattr(m.nn.functional, name)(x * factor, inplace=inplace)
            (slope,) = m.autograd.grad(y.sum(), x, create_graph=True)
            found += m.autograd.grad(slope.sum(), x, retain_graph=True)
        return found, m.autograd.grad(slope.square().sum(), w)

    agree(torch, program)


def test_hooks_after_accumulation(torch):
    def program(m):
        x, seen = drawn(m, 2), []
        handle = x.register_post_accumulate_grad_hook(lambda p: seen.append((p is x, p.grad.clone())))
        (x * x + x).sum().backward()
        x.sum().backward(inputs=[x])
        m.autograd.grad(x.sum(), x)
        handle.remove()
        x.sum().backward()
        return seen

    agree(torch, program)
    with pytest.raises(AutogradError, match="not a leaf"):
        (drawn(lightgrad) * 2).register_post_accumulate_grad_hook(print)


@pytest.mark.parametrize("function", [lambda x, y: x * y, lambda x, y: x.T @ x.exp(), lambda x, y: x[1:]])
def test_a_hook_on_an_entry(torch, function):
    def program(m):
        x, seen = drawn(m, 3, 2), []
        result = function(x, drawn(m, 2))
        with result.grad_fn.register_hook(lambda *gradients: seen.append(gradients)):
            (result.sin().sum() + x.cos().sum()).backward(retain_graph=True)
        result.sum().backward()
        return seen, x.grad

    agree(torch, program)


def test_a_function_with_keywords_defaults_and_vjp(torch):
    def program(m):
        class Scale(m.autograd.Function):
            @staticmethod
            def forward(x, factor=2.0, shift=1.0):
                return x * factor + shift

            @staticmethod
            def setup_context(ctx, inputs, output):
                x, ctx.factor, _ = inputs
                ctx.save_for_forward(x)

            @staticmethod
            def vjp(ctx, grad):
                return grad * ctx.factor, None, None

        x = drawn(m, 2)
        y = Scale.apply(x) * Scale.apply(x, shift=5.0)
        return y, m.autograd.grad(y.sum(), x)

    agree(torch, program)


def test_saved_tensors_come_back_from_their_hooks(torch):
    def program(m):
        x = drawn(m, 3)
        with m.autograd.graph.saved_tensors_hooks(lambda t: t.detach().half(), lambda t: t.double()):
            y = x.sin()
        with m.autograd.graph.save_on_cpu():
            y = y * x.exp()
        (slope,) = m.autograd.grad((y * x).sum(), x, create_graph=True)
        return slope, m.autograd.grad(slope.sum(), x)

    agree(torch, program)


def test_walking_the_graph():
    x = drawn(lightgrad, 2)
    (producer, index), constant = (x * lightgrad.tensor(np.ones(2))).grad_fn.next_functions
    assert producer.variable is x and index == 0 and constant == (None, 0)
    assert isinstance(producer, lightgrad.autograd.graph.Node)
