"""What the op table cannot say about nn.functional: its names, its random draws and its work in pieces."""

import math

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError
from lightgrad.nn import functional as F
from lightgrad.nn.functional import _loss_linear
from tests.op_table import FLOATS, Op, checks, constant, indices, normal, positive

NAMES = """
    adaptive_avg_pool2d avg_pool2d batch_norm binary_cross_entropy binary_cross_entropy_with_logits conv1d
    conv2d cosine_similarity cross_entropy dropout elu embedding gelu group_norm huber_loss kl_div l1_loss
    layer_norm leaky_relu linear linear_cross_entropy log_softmax logsigmoid max_pool2d mse_loss nll_loss
    normalize one_hot pad relu rms_norm scaled_dot_product_attention silu smooth_l1_loss softmax softplus
"""


def test_every_promised_name_is_public():
    assert set(NAMES.split()) <= set(F.__all__)
    assert all(callable(getattr(F, name)) for name in F.__all__)


def check_row(row, torch):
    checks.run_checks([row], [checks.check_against_pytorch], torch=torch)
    checks.run_checks([row], [checks.check_single_gradients, checks.check_narrow_floats])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_linear_cross_entropy_in_chunks(reduction, torch, monkeypatch):
    monkeypatch.setattr(_loss_linear, "_SMALL", 16)
    options = {"linear_bias": normal(7), "weight": constant(positive(7)), "ignore_index": 3}
    operands = (11, 6), (7, 6), indices(7, 11)
    row = Op(
        "F.linear_cross_entropy", *operands, reduction=reduction, dtypes=FLOATS, rounds_once=False, **options
    )
    check_row(row, torch)


@pytest.fixture
def logits_made(monkeypatch):
    """The number of rows in each block of logits that linear_cross_entropy computes."""
    rows = []

    def counting_linear(x, weight, *bias):
        out = F.linear(x, weight, *bias)
        if out.shape[1] > x.shape[1]:  # the product for the input's gradient narrows instead
            rows.append(len(x))
        return out

    monkeypatch.setattr(_loss_linear, "widening_linear", counting_linear)
    return rows


def test_linear_cross_entropy_makes_each_logit_once_and_never_all(logits_made):
    x, weight = lightgrad.randn(600, 8, requires_grad=True), lightgrad.randn(20000, 8, requires_grad=True)
    F.linear_cross_entropy(x, weight, lightgrad.randint(20000, (600,))).backward()
    assert sum(logits_made) == 600
    assert max(logits_made) <= 600 / 5


@pytest.mark.parametrize(("frozen", "recording"), [(True, True), (False, False)])
def test_linear_cross_entropy_skips_a_weight_gradient_that_nobody_needs(frozen, recording, monkeypatch):
    monkeypatch.setattr(_loss_linear, "_plus_product", lambda *operands: pytest.fail("it was computed"))
    x, weight = lightgrad.randn(4, 3, requires_grad=True), lightgrad.randn(5, 3, requires_grad=not frozen)
    target = lightgrad.tensor([0, 1, 4, 2])
    with lightgrad.set_grad_enabled(recording):
        loss = F.linear_cross_entropy(x, weight, target)
    expected = F.cross_entropy(F.linear(x, weight), target)
    assert loss.allclose(expected)
    if recording:
        assert lightgrad.autograd.grad(loss, x)[0].allclose(
            lightgrad.autograd.grad(expected, x)[0], atol=1e-6
        )


def test_linear_cross_entropy_can_be_differentiated_repeatedly():
    x, weight = lightgrad.randn(4, 3, requires_grad=True), lightgrad.randn(5, 3, requires_grad=True)
    target = lightgrad.tensor([0, 1, 4, 2])
    expected = lightgrad.autograd.grad(F.cross_entropy(F.linear(x, weight), target), (x, weight))
    loss = F.linear_cross_entropy(x, weight, target)
    (2 * loss).backward(retain_graph=True)
    (3 * loss).backward()
    assert x.grad.allclose(5 * expected[0], atol=1e-5)
    assert weight.grad.allclose(5 * expected[1], atol=1e-5)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_linear_cross_entropy_takes_a_narrower_weight(reduction, monkeypatch):
    monkeypatch.setattr(_loss_linear, "_SMALL", 16)
    x, weight = lightgrad.randn(9, 4, requires_grad=True), lightgrad.randn(7, 4).bfloat16()
    target = lightgrad.randint(7, (9,))
    loss = F.linear_cross_entropy(x, weight, target, reduction=reduction).sum()
    expected = F.cross_entropy(x @ weight.float().T, target, reduction=reduction).sum()
    assert loss.dtype is lightgrad.float32
    assert loss.allclose(expected)
    assert lightgrad.autograd.grad(loss, x)[0].allclose(lightgrad.autograd.grad(expected, x)[0], atol=1e-5)


def test_class_weights_that_require_a_gradient_are_refused():
    with pytest.raises(AutogradError, match="class weights"):
        F.nll_loss(lightgrad.randn(2, 3), lightgrad.tensor([0, 1]), lightgrad.ones(3, requires_grad=True))


def test_a_loss_warns_when_it_broadcasts():
    with pytest.warns(UserWarning, match=r"\(3, 1\) and target \(3,\)"):
        assert F.mse_loss(lightgrad.zeros(3, 1), lightgrad.arange(3.0)).item() == pytest.approx(5 / 3)


def test_a_change_to_a_pooled_result_leaves_its_gradient_alone():
    x = lightgrad.tensor([[[[1.0, 4.0], [2.0, 3.0]]]], requires_grad=True)
    F.max_pool2d(x, 2).sub_(1).sum().backward()
    assert x.grad.flatten().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_keeps_the_mean_and_differentiates_its_own_mask(inplace):
    x = lightgrad.ones(100_000, requires_grad=True)
    y = F.dropout(x.clone(), 0.2, inplace=inplace)
    y.sum().backward()
    assert set(y.tolist()) == {0.0, 1.25}
    assert (y == 0).float().mean().item() == pytest.approx(0.2, abs=4 * math.sqrt(0.2 * 0.8 / 100_000))
    assert x.grad.equal(y)


def test_dropout_follows_the_seed():
    draws = []
    for seed in (1, 1, 2):
        lightgrad.manual_seed(seed)
        draws.append(F.dropout(lightgrad.ones(64)).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_dropout2d_drops_whole_channels():
    y = F.dropout2d(lightgrad.ones(8, 8, 3, 3)).flatten(2)
    assert y.amin(2).equal(y.amax(2))
    assert set(y.flatten().tolist()) == {0.0, 2.0}


def test_attention_drops_weights():
    query, key, identity = lightgrad.randn(40, 4), lightgrad.randn(50, 4), lightgrad.eye(50)
    weights = F.scaled_dot_product_attention(query, key, identity).numpy()
    dropped = F.scaled_dot_product_attention(query, key, identity, dropout_p=0.25).numpy()
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(dropped[dropped != 0], weights[dropped != 0] / 0.75, rtol=1e-5)


@pytest.mark.parametrize("delta", [1.0, math.inf])
def test_the_gradient_of_huber_loss_at_infinities_and_nan(torch, delta):
    gradients = []
    for lib in (lightgrad, torch):
        x = lib.tensor([math.nan, math.inf, -math.inf, -3.0, 0.5], requires_grad=True)
        lib.nn.functional.huber_loss(x, lib.zeros(5), "sum", delta).backward()
        gradients.append(x.grad.tolist())
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize(
    "op",
    [
        F.leaky_relu,
        F.softplus,
        F.logsigmoid,
        F.elu,
        lambda x: F.layer_norm(x, [4], lightgrad.arange(4.0), lightgrad.ones(4)),
    ],
)
def test_the_input_and_the_output_may_be_overwritten_before_backward(op):
    leaf, seed = lightgrad.linspace(-2, 3, 8).view(2, 4).requires_grad_(), lightgrad.arange(8.0).view(2, 4)
    (expected,) = lightgrad.autograd.grad(op(leaf), leaf, seed)
    x = leaf.clone()
    y = op(x)
    x.mul_(-1)
    y.add_(1).backward(seed)
    assert lightgrad.equal(leaf.grad, expected)


@pytest.mark.parametrize("trained", range(1, 8))
def test_layer_norm_with_any_operands_frozen(trained):
    shapes = (3, 5), (5,), (5,)
    operands = [
        lightgrad.randn(shape, dtype=lightgrad.float64, requires_grad=bool(trained >> place & 1))
        for place, shape in enumerate(shapes)
    ]
    for check in (lightgrad.autograd.gradcheck, lightgrad.autograd.gradgradcheck):
        assert check(lambda x, weight, bias: F.layer_norm(x, [5], weight, bias) ** 2, operands)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("rows", [3, 2000])
@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.layer_norm(x, [4], x[0, 0], x[0, 1]),
        lambda x: F.layer_norm(x, [2, 4], x[0], x[1]),
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(-1),
        lambda x: x.prod(1),
        lambda x: x.cumsum(1),
        lambda x: x.index_select(0, lightgrad.tensor([1, 0])),
        lambda x: x[[1, 0]],
        lambda x: x.sort(1).values,
        lambda x: x.topk(1).indices,
    ],
)
def test_a_computed_result_is_not_a_view(op, rows, requires_grad):
    result = op(lightgrad.randn(rows, 2, 4, requires_grad=requires_grad))
    assert not result.detach_().requires_grad  # a view would refuse


def test_the_second_derivative_of_logsigmoid_is_accurate_at_both_ends():
    x = lightgrad.tensor([-40.0, -17.0, -1.0, 0.0, 17.0, 40.0], requires_grad=True)
    (slope,) = lightgrad.autograd.grad(F.logsigmoid(x).sum(), x, create_graph=True)
    (curvature,) = lightgrad.autograd.grad(slope.sum(), x)
    expected = [-0.25 / math.cosh(value / 2) ** 2 for value in x.tolist()]
    assert curvature.tolist() == pytest.approx(expected, rel=1e-5, abs=0)


def test_the_operands_of_l1_loss_may_be_overwritten_before_backward():
    step, target = lightgrad.ones(2, requires_grad=True), lightgrad.tensor([1.5, 0.5])
    estimate, loss = lightgrad.zeros(2), 0
    for _ in range(2):
        estimate += step
        loss = loss + F.l1_loss(estimate, target, reduction="sum")
    target.zero_()
    loss.backward()
    assert step.grad.tolist() == [1, 3]
