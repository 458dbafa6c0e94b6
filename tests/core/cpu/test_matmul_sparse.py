"""GEMM with a left operand that is mostly zeros, which AVX2 skips."""

import numpy as np
import pytest

import lightgrad
from lightgrad.nn.functional import linear
from tests.core.cpu.test_matmul import LAYOUTS, TRANSPOSITIONS, assert_rounds, integers, product
from tests.core.harness import at_any_thread_count, fenced, without_bfloat16_unit

# (rows, depth, columns)
SHAPES = {
    "one panel": (32, 64, 64),
    "ragged": (35, 45, 100),
    "least rows": (16, 65, 64),
    "least depth": (67, 16, 129),
    "stretches": (41, 199, 128),
    "blocks of depth": (33, 1030, 70),
    "groups of rows": (523, 70, 64),
    "blocks of columns": (40, 300, 700),
    "slices of depth": (17, 8200, 32),
}

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(autouse=True)
def on_vectors():
    with without_bfloat16_unit():
        yield


def thinned(rng, values):
    return values * (rng.random(values.shape) < 0.3)


@every_shape
def test_every_layout(isa, rng, dtype, shape):
    a, b = thinned(rng, integers(rng, shape[:2], dtype)), integers(rng, shape[1:], dtype)
    a[0], a[1] = 0, 3
    others = [("rows reversed", "spaced"), ("rows", "reversed")]
    for left, right in TRANSPOSITIONS + others:
        result = product(LAYOUTS[left](a), LAYOUTS[right](b))
        assert_rounds(result, a.astype(float) @ b.astype(float), dtype, f"{left} @ {right}")


@every_shape
def test_the_bias_and_earlier_gradients_are_added_once(rng, dtype, shape):
    rows, depth, columns = shape
    x = thinned(rng, integers(rng, (rows, depth), dtype))
    weight, bias = integers(rng, (columns, depth), dtype), integers(rng, columns, dtype)
    result = linear(*(lightgrad.from_numpy(fenced(operand)) for operand in (x, weight, bias)))
    assert_rounds(result.numpy(), x.astype(float) @ weight.T + bias, dtype)

    weight = lightgrad.tensor(np.zeros((rows, columns), dtype), requires_grad=True)
    inputs = integers(rng, (3, depth, columns), dtype)
    cotangents = thinned(rng, integers(rng, (3, depth, rows), dtype))
    pairs = zip(lightgrad.from_numpy(inputs), lightgrad.from_numpy(cotangents), strict=True)
    sum((linear(x, weight) * cotangent).sum() for x, cotangent in pairs).backward()
    assert_rounds(weight.grad.numpy(), (cotangents.astype(float).mT @ inputs).sum(0), dtype)


@every_shape
def test_a_rows_bits_depend_neither_on_the_other_rows_nor_on_the_threads(rng, dtype, shape):
    sparse, b = thinned(rng, rng.standard_normal(shape[:2], dtype)), rng.standard_normal(shape[1:], dtype)
    full = rng.standard_normal(shape[:2], dtype)
    full[::9] = sparse[::9]
    for left, right in TRANSPOSITIONS:
        operands = [(LAYOUTS[left](a), LAYOUTS[right](b)) for a in (sparse, full)]
        skipping, plain = at_any_thread_count(lambda pairs=operands: [product(*x) for x in pairs])
        assert skipping[::9].tobytes() == plain[::9].tobytes()


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("place", [(0, 0), (63, 31), (64, 63), (149, 127), (100, 129)])
def test_zero_times_an_infinity_or_a_nan_is_nan(rng, dtype, layout, special, place):
    a, b = thinned(rng, integers(rng, (40, 150), dtype)), integers(rng, (150, 130), dtype)
    b[place], a[7, 70], a[9, 3] = special, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(product(LAYOUTS[layout](a), b), expected)


def test_denormals_are_not_taken_for_zeros(dtype):
    a = np.eye(64, dtype=dtype) * np.finfo(dtype).smallest_subnormal
    assert (product(a, np.full((64, 64), 3, dtype)) == 3 * np.finfo(dtype).smallest_subnormal).all()


def test_a_sum_that_underflows_has_the_sign_that_the_zeros_after_it_give(dtype):
    tiny = np.finfo(dtype).tiny
    a, b = np.zeros((32, 64), dtype), np.ones((64, 64), dtype)
    a[:, 5], b[5], b[6:, ::2] = tiny, -tiny, -1
    full = np.concatenate([a[:1], np.ones((31, 64), dtype)])
    assert product(a, b)[0].tobytes() == product(full, b)[0].tobytes()


def test_each_product_of_a_batch_has_its_own_zeros(rng, dtype):
    a, b = integers(rng, (6, 32, 40), dtype) + 5, integers(rng, (6, 40, 80), dtype)
    a[::2] = thinned(rng, a[::2])
    assert_rounds(product(a, b), a.astype(float) @ b, dtype)
