"""Inputs at which a careless order of roundings gives a wrong answer. The definitions are the oracle."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lightgrad as lg
import lightgrad.nn.functional as F
from lightgrad.errors import ArgumentError

NORMALISATIONS = {  # each of a (count, 2) input, down its columns
    "layer_norm": lambda x: F.layer_norm(x.T, [len(x)]).T,
    "layer_norm, two axes": lambda x: F.layer_norm(x.T[:, None], [1, len(x)])[:, 0].T,
    "group_norm": lambda x: F.group_norm(x.T[None], 2)[0].T,
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
}


@pytest.mark.parametrize("dtype", [lg.float32, lg.float64, lg.bfloat16])
@pytest.mark.parametrize(("count", "value"), [(7, 0.1), (768, 1234.567), (3001, -7.7e9), (100_003, 1 / 3)])
def test_equal_values_have_no_spread(count, value, dtype, isa):
    x = lg.full((count, 2), value, dtype=dtype, requires_grad=True)
    for spread in (x.std(0), x.var(0), x.std(), np.var(x, axis=0), *(f(x) for f in NORMALISATIONS.values())):
        assert not spread.any()
    assert not lg.autograd.grad(x.std(0).sum(), x)[0].any()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", NORMALISATIONS)
def test_a_spread_of_a_few_last_bits(name, create_graph, rng):
    values = (30_000 + 0.01 * rng.standard_normal((301, 2))).astype(np.float32)
    seed = rng.standard_normal(values.shape)
    centred = values - values.astype(float).mean(0)
    scale = 1 / np.sqrt(centred.var(0) + 1e-5)
    scores = centred * scale
    x = lg.tensor(values, requires_grad=True)
    out = NORMALISATIONS[name](x)
    (gradient,) = lg.autograd.grad(out, x, lg.tensor(seed).float(), create_graph=create_graph)
    assert_allclose(out.detach(), scores, atol=1e-5)
    expected = (seed - seed.mean(0) - scores * (seed * scores).mean(0)) * scale
    assert_allclose(gradient.detach(), expected, atol=1e-5 * scale.max())
    assert_allclose(x.detach().var(0), centred.var(0, ddof=1), rtol=1e-5)


def test_running_statistics_of_equal_values():
    mean, variance, x = lg.zeros(2), lg.ones(2), lg.full((7, 2), 1234.567)
    F.batch_norm(x, mean, variance, training=True, momentum=1.0)
    assert mean.equal(x[0]) and not variance.any()


@pytest.mark.parametrize("narrow", [np.bool_, np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("equation", ["b,bt->b", "b,bt->", "b,ct->bc", "b,bt,bt->bt", "b,bt,bs->b"])
def test_einsum_sums_in_the_common_dtype(equation, narrow):
    largest = {np.bool_: 1, np.uint8: 200, np.int32: 2**30, np.float32: 2**24}[narrow]
    counts = np.array([[largest, largest, 1]]).astype(narrow)
    operands = [np.array([2.0]), *[counts] * equation.count(",")]
    expected = np.einsum(equation, *[x.astype(float) for x in operands])
    assert_allclose(lg.einsum(equation, *map(lg.tensor, operands)), expected, rtol=1e-15)
    terms, output = equation.split("->")
    backwards = f"{','.join(terms.split(',')[::-1])}->{output}"
    assert_allclose(lg.einsum(backwards, *map(lg.tensor, operands[::-1])), expected, rtol=1e-15)


def test_einsum_counts_like_sum():
    assert lg.einsum("bt->b", lg.tensor([[True] * 3])).tolist() == [3]
    assert lg.einsum("ii", lg.full((2, 2), 200, dtype=lg.uint8)).item() == 400
    # The sum is 257, which bfloat16 would round to 256 before the product.
    assert lg.einsum("i,j->j", lg.tensor([256.0, 1]).bfloat16(), lg.tensor([3.0]).bfloat16()).item() == 772


def test_a_difference_of_bytes_does_not_wrap():
    dark, light = lg.tensor([1], dtype=lg.uint8), lg.tensor([201], dtype=lg.uint8)
    assert F.l1_loss(dark, light, reduction="sum").item() == 200


@pytest.mark.parametrize(("dtype", "gap"), [(lg.int8, 255), (lg.int16, 65535)])
def test_a_difference_of_small_signed_integers_does_not_wrap(dtype, gap):
    low, high = (lg.tensor([value], dtype=dtype) for value in (lg.iinfo(dtype).min, lg.iinfo(dtype).max))
    assert F.l1_loss(low, high, reduction="sum").item() == gap
    assert F.mse_loss(low, high, reduction="sum").item() == gap**2
    assert F.huber_loss(low, high).item() == gap - 0.5


def test_a_bfloat16_convolutions_gradient_is_rounded_once():
    x = lg.ones(1, 1, 2, dtype=lg.bfloat16, requires_grad=True)
    weight = lg.tensor([[[255.0, -255]], [[0.25, 0]]]).bfloat16()
    F.conv1d(x, weight, padding=1).sum().backward()
    assert x.grad.tolist() == [[[0.25, 0.25]]]


@pytest.mark.parametrize("kind", [int, float, lg.tensor, np.float32])
def test_a_scalar_is_not_rounded_to_bfloat16(kind):
    x, divisor = lg.tensor([256.0, 512], dtype=lg.bfloat16), kind(257)
    results = x // divisor, x.div(divisor, rounding_mode="trunc"), x % divisor, lg.floor_divide(kind(511), x)
    assert [y.tolist() for y in results] == [[0, 1], [0, 1], [256, 255], [1, 0]]
    assert {y.dtype for y in results} == {lg.bfloat16}
    x //= divisor
    assert x.tolist() == [0, 1]


def test_a_tensor_without_axes_is_not_narrowed():
    assert (lg.tensor([200], dtype=lg.uint8) // lg.tensor(257)).tolist() == [0]
    assert (lg.tensor([7], dtype=lg.int32) % lg.tensor(2**32 + 2)).tolist() == [7]
    assert lg.lerp(lg.tensor([-256.0]).bfloat16(), lg.tensor(257.0), 0.5).tolist() == [0.5]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.subtract(x, 1.7e9),
        lambda x: np.add(-1.7e9, x),
        lambda x: np.float64(1.7e9) - x,
        lambda x: np.subtract(x, np.float32([1.7e9])),
        lambda x: np.remainder(x, 60.0),
        lambda x: np.greater(x, 1.7e9),
        lambda x: np.equal(x, 1.7e9),
        np.sin,
    ],
)
def test_numpy_calls_keep_an_integers_digits(call):
    seconds = np.array([1_700_000_001])
    result = call(lg.tensor(seconds))
    assert result.dtype in (lg.float32, lg.bool)
    assert result.tolist() == call(seconds).astype(np.float32).tolist()


@pytest.mark.parametrize("product", [np.matmul, np.dot, lambda a, b: np.einsum("i,i", a, b)])
def test_numpy_products_keep_an_integers_digits(product):
    assert product(lg.tensor([1_700_000_001, 1_700_000_000]), lg.tensor([1.0, -1])).item() == 1


def test_numpy_calls_keep_a_float64_scalars_digits():
    x = lg.tensor([1.7e9], requires_grad=True)
    difference = np.subtract(x, np.float64(1_700_000_001))
    difference.backward()
    assert (difference.tolist(), difference.dtype, x.grad.tolist()) == ([-1], lg.float32, [1])


FILLS = [
    lambda dtype, value: lg.full((1,), value, dtype=dtype),
    lambda dtype, value: lg.zeros(1, dtype=dtype).fill_(value),
    lambda dtype, value: lg.zeros(1, dtype=dtype).masked_fill(lg.tensor([True]), value),
    lambda dtype, value: lg.zeros(1, dtype=dtype).scatter(0, lg.tensor([0]), value),
    lambda dtype, value: F.pad(lg.zeros(0, dtype=dtype), (1, 0), value=value),
    lambda dtype, value: lg.tensor([value], dtype=dtype),
]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("dtype", [lg.int32, lg.int64])
def test_a_float_is_stored_in_integers_whole_or_refused(fill, dtype):
    assert fill(dtype, 1_700_000_001.0).tolist() == [1_700_000_001]
    for value in (1e19, math.nan, -math.inf):
        with pytest.raises(ArgumentError, match="does not fit"):
            fill(dtype, value)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("pos_weight", [None, 3.0])
@pytest.mark.parametrize(("dtype", "logit"), [(lg.float32, 20), (lg.float32, 60), (lg.float64, 200)])
@pytest.mark.parametrize("label", [0, 1])
def test_a_confident_logit_keeps_its_loss_and_slope(label, dtype, logit, pos_weight, create_graph):
    sign, weight = 2 * label - 1, pos_weight if label and pos_weight else 1
    x = lg.tensor([sign * logit], dtype=dtype, requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(
        x, lg.tensor([label], dtype=dtype), pos_weight=pos_weight and lg.tensor([pos_weight], dtype=dtype)
    )
    (slope,) = lg.autograd.grad(loss, x, create_graph=create_graph)
    assert_allclose([loss.item(), slope.item()], weight * math.exp(-logit) * np.array([1, -sign]), rtol=1e-5)


def test_a_small_logit_keeps_the_targets_slope():
    target = lg.full((2,), 0.5, requires_grad=True)
    F.binary_cross_entropy_with_logits(lg.tensor([1e-10, -1e-10]), target, reduction="sum").backward()
    assert_allclose(target.grad, [-1e-10, 1e-10], rtol=1e-6)


CLASS_LOSSES = {
    "fused": lambda x, target: F.cross_entropy(x, target, reduction="sum"),
    "weighted": lambda x, target: F.cross_entropy(x, target, x.new_ones(x.shape[1]), reduction="sum"),
    "down columns": lambda x, target: F.nll_loss(x.T.log_softmax(0).T, target, reduction="sum"),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", CLASS_LOSSES)
@pytest.mark.parametrize(("dtype", "rtol"), [(lg.float32, 3e-5), (lg.float64, 1e-10)])
@pytest.mark.parametrize("classes", [2, 37])
def test_a_confident_class_keeps_its_loss_and_slope(classes, dtype, rtol, name, create_graph, isa):
    for margin in (0, 4, 5, 8, 9, 12, 15, 20, 50):
        target = lg.arange(5) % classes
        picked = np.eye(classes)[target.numpy()]
        x = lg.tensor(margin * picked, dtype=dtype, requires_grad=True)
        loss = CLASS_LOSSES[name](x, target)
        (slopes,) = lg.autograd.grad(loss, x, create_graph=create_graph)
        odds = math.exp(-margin)
        others = (classes - 1) * odds
        assert_allclose(loss.item(), 5 * math.log1p(others), rtol=rtol)
        assert_allclose(slopes.detach(), np.where(picked, -others, odds) / (1 + others), rtol=rtol)


def low_rank_fit(a, rank):
    u, s, vh = lg.linalg.svd(a, full_matrices=False)
    return (u[..., :rank] * s[..., None, :rank]) @ vh[..., :rank, :]


def leading_projector(a, rank):
    vectors = lg.linalg.eigh(a + a.mT).eigenvectors[..., -rank:]
    return vectors @ vectors.mT


@pytest.mark.parametrize(
    ("function", "shape"),
    [(low_rank_fit, (4, 4)), (low_rank_fit, (6, 4)), (low_rank_fit, (4, 5)), (leading_projector, (4, 4))],
)
@pytest.mark.parametrize(("diagonal", "rank"), [([3, 0, 0, 0], 1), ([3, 1, 1, 0], 1), ([3, 2, 0, 0], 2)])
def test_equal_values_that_are_not_used_do_no_harm(function, shape, diagonal, rank, rng):
    matrix = np.zeros(shape)
    np.fill_diagonal(matrix, diagonal)
    batch, weights = np.stack([matrix, rng.standard_normal(shape)]), lg.tensor(rng.standard_normal(shape))
    assert lg.autograd.gradcheck(
        lambda a: (function(a, rank) * weights).sum(), lg.tensor(batch, requires_grad=True)
    )


def test_equal_values_that_are_used_give_no_wrong_number():
    a = lg.eye(2, requires_grad=True)
    values, vectors = lg.linalg.eigh(a)
    ((vectors * values.log()) @ vectors.T).sum().backward()  # all four slopes are 1, which eigh cannot give
    assert ((a.grad == 1) | a.grad.isnan()).all()


@pytest.mark.parametrize("dtype", [lg.float32, lg.float64, lg.bfloat16])
def test_finfo_follows_from_the_format(dtype):
    fraction, exponent = {lg.float32: (23, 127), lg.float64: (52, 1023), lg.bfloat16: (7, 127)}[dtype]
    limits, two = lg.finfo(dtype), Fraction(2)
    assert (limits.eps, limits.tiny) == (two**-fraction, two ** (1 - exponent))
    assert limits.max == -limits.min == (2 - two**-fraction) * two**exponent


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_fifth_derivatives_of_activations(name, torch):
    def derivatives(m):
        x = m.linspace(-2, 2, 37, dtype=m.float64).requires_grad_()
        y = getattr(m, name)(x * x) * x
        for _ in range(5):
            (y,) = m.autograd.grad((y * x).sum(), x, create_graph=True)
            yield y.tolist()

    np.testing.assert_allclose(list(derivatives(lg)), list(derivatives(torch)), rtol=1e-10, atol=1e-10)
