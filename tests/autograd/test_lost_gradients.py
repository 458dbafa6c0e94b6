"""Ways in which a gradient could go missing without a word."""

import gc
import math
import warnings
import weakref

import numpy as np
import pytest

import lightgrad as lg
import lightgrad.nn.functional as F
from lightgrad import func
from lightgrad.errors import AutogradError

CONVERSIONS = {
    "math": math.exp,
    "float": float,
    "complex": lambda x: complex(x).real,
    "tensor": lg.tensor,
    "a list": lambda x: lg.tensor([x, x]).sum(),
    "a later item": lambda x: lg.as_tensor([1.0, x]).sum(),
    "the class": lambda x: lg.Tensor([[x]]).sum(),
    "full": lambda x: lg.full((2,), x).sum(),
    "linspace": lambda x: lg.linspace(x, 3, 2).sum(),
    "arange": lambda x: lg.arange(x, 3).sum(),
    "a padding": lambda x: F.pad(lg.ones(1), (1, 0), value=x).sum(),
    "a setting": lambda x: F.rms_norm(lg.ones(2), [2], eps=x).sum(),
}
TRANSFORMS = [
    func.grad,
    func.hessian,
    lambda f: lambda v: func.vjp(f, v),
    lambda f: lambda v: func.jvp(f, (v,), (v,)),
]


@pytest.mark.parametrize("name", CONVERSIONS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_inside_a_transform_an_implicit_conversion_raises(transform, name):
    with pytest.raises(AutogradError, match="drops its gradient"):
        transform(lambda v: v[0] * CONVERSIONS[name](v[1]))(np.array([1.0, 2]))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_outside_it_warns_at_the_callers_line(name):
    x = lg.tensor(2.0, requires_grad=True)
    with pytest.warns(UserWarning, match="requires_grad=True") as caught:
        CONVERSIONS[name](x)
    assert {warning.filename for warning in caught} == {__file__}
    with warnings.catch_warnings(action="error"):
        CONVERSIONS[name](x.detach())
        lg.no_grad(CONVERSIONS[name])(x)


@pytest.mark.parametrize("constant", [lambda x: x.item(), lambda x: float(x.detach()), int])
def test_an_explicit_conversion_is_a_constant(constant):
    assert func.grad(lambda v: v[0] * constant(v[1]))(np.array([1.0, 2])).tolist() == [2, 0]


LOOKS = [lambda v: None, lambda v: v.requires_grad, lambda v: v.grad_fn, lambda v: v.is_leaf, repr, lg.isnan]


def retained_view():
    base = lg.ones(3, requires_grad=True) * 1
    view = base[:2]
    view.retain_grad()
    return base, view


@pytest.mark.parametrize("look", LOOKS)
def test_a_look_at_a_view_changes_no_gradient(look):
    base, view = retained_view()
    before = (view * 3).sum()
    base.add_(1)
    look(view)
    before.backward()
    assert view.grad.tolist() == [3, 3]


@pytest.mark.parametrize("look", LOOKS)
def test_a_view_retains_the_gradient_of_its_latest_value(look):
    base, view = retained_view()
    before = (view * 3).sum()
    base.add_(1)
    look(view)
    (before + (view * 5).sum()).backward()
    assert view.grad.tolist() == [5, 5]

    base, view = retained_view()
    view.mul_(2)
    look(view)
    base.sum().backward()
    assert view.grad is None


def test_a_pass_for_some_inputs_fills_in_retained_gradients_once():
    x = lg.ones((), requires_grad=True)
    first = x * 2
    second = first * 3
    first.retain_grad()
    second.retain_grad()
    (second * 5).backward(inputs=[x, first])
    assert [y.grad.item() for y in (x, first, second)] == [30, 15, 5]


@pytest.mark.parametrize(
    "write",
    [
        lambda b, w: b.add_(w),
        lambda b, w: b[1:].copy_(w[1:]),
        lambda b, w: b.__setitem__([0], w[:1]),
        lambda b, w: b.addcmul_(w, w),
    ],
)
def test_a_write_that_a_leaf_view_could_not_follow_raises(write):
    base, w = lg.zeros(3), lg.ones(3, requires_grad=True)
    view = base[:2].requires_grad_()
    with pytest.raises(AutogradError, match="was made a leaf"):
        write(base, w)
    assert base.tolist() == [0, 0, 0]
    base[2] = w[2]
    del view
    write(base, w)
    assert base.requires_grad


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (1, 2, 3, 4)])
def test_attentions_result_may_be_added_to_in_place(shape, checkpointed):
    def residual(q):
        y = F.scaled_dot_product_attention(q, q, q)
        y += q
        return y

    call = (lambda q: lg.utils.checkpoint.checkpoint(residual, q)) if checkpointed else residual
    assert lg.autograd.gradcheck(call, lg.randn(shape, dtype=lg.float64, requires_grad=True))


@pytest.mark.parametrize(
    "write",
    [lambda w: w.grad.add_(w * w), lambda w: w.grad.copy_(w), lambda w: w.grad[:1].mul_(w[:1])],
)
def test_a_gradient_that_is_given_a_graph_is_collected(write):
    gc.collect()
    w = lg.ones(3, requires_grad=True)
    w.sum().backward()
    write(w)
    gradient = weakref.ref(w.grad)
    del w
    gc.collect()
    assert gradient() is None


def test_a_write_beside_a_leaf_view_is_allowed():
    base, w = lg.zeros(3, 2), lg.ones(3, requires_grad=True)
    _column = base[:, 0].requires_grad_()
    base[:, 1] = w
    (2 * base).sum().backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_a_captured_parameter_only_warns_inside_a_transform():
    rate = lg.tensor(3.0, requires_grad=True)
    with pytest.warns(UserWarning, match="drops its gradient"):
        assert func.grad(lambda x: x * float(rate))(1.0) == 3
