"""GEMM against NumPy in float64. Most operands are small integers, whose products are exact in any order."""

import itertools
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lightgrad
from lightgrad.nn.functional import linear
from tests.core.harness import at_any_thread_count, fenced, threads, without_bfloat16_unit

every_float = pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16])
every_type = pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16, np.int64])

# Each keeps the values. The last byte of each is followed by an unreadable page.
LAYOUTS = {
    "rows": fenced,
    "columns": lambda x: fenced(x.mT).mT,
    "spaced": lambda x: fenced(np.repeat(x, 2, axis=-1))[..., 1::2],
    "reversed": lambda x: fenced(x[..., ::-1, ::-1])[..., ::-1, ::-1],
    "rows reversed": lambda x: fenced(x[..., ::-1, :])[..., ::-1, :],
}
TRANSPOSITIONS = list(itertools.product(["rows", "columns"], repeat=2))

# (rows, depth, columns), for each way through the planner
SHAPES = {
    "blocks of depth": (25, 1030, 70),
    "blocks of columns": (19, 500, 530),
    "blocks of rows": (400, 40, 130),
    "rows a page apart": (1024, 20, 270),
    "one row": (1, 150, 1100),
    "few rows": (7, 130, 523),
    "few deep rows": (16, 2100, 9),
    "one column": (523, 130, 1),
    "few columns": (300, 70, 3),
    "tall and narrow": (131, 45, 5),
    "outer product": (90, 1, 200),
    "one row in spans": (1, 35, 66001),
    "one short row": (1, 1027, 3),
    "one ragged row": (1, 70, 7),
    "one row in slices": (1, 9001, 37),
    "one short column": (15, 333, 1),
    "dot product": (1, 30001, 1),
    "slices of depth": (7, 12400, 18),
}


@pytest.fixture(autouse=True)
def on_vectors():
    """test_matmul_split.py has the other half."""
    with without_bfloat16_unit():
        yield


def integers(rng, shape, dtype):
    return rng.integers(-4, 5, shape, dtype=np.int8).astype(dtype)


def product(a, b):
    return (lightgrad.from_numpy(a) @ lightgrad.from_numpy(b)).numpy()


def assert_rounds(result, exact, dtype, case=""):
    assert (result.dtype, result.shape) == (dtype, exact.shape)
    assert np.array_equal(result.astype(float), exact.astype(dtype).astype(float)), case


def check_exactly(rng, a_shape, b_shape, dtype, layouts):
    a, b = integers(rng, a_shape, dtype), integers(rng, b_shape, dtype)
    exact = a.astype(float) @ b.astype(float)
    for left, right in layouts:
        result = product(LAYOUTS[left](a), LAYOUTS[right](b))
        assert_rounds(result, exact, dtype, f"{a_shape} by {left} @ {b_shape} by {right}")


@every_float
def test_every_edge_of_a_tile(isa, rng, dtype):
    for rows, columns in itertools.product([1, 2, 3, 4, 5, 6, 7, 8, 13, 17], [5, 8, 16, 31, 48, 64, 65]):
        check_exactly(rng, (rows, 35), (35, columns), dtype, [("rows", "rows"), ("columns", "columns")])


@every_float
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_plan_and_transposition(isa, rng, dtype, shape):
    check_exactly(rng, shape[:2], shape[1:], dtype, TRANSPOSITIONS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1100, 530, 300), (55, 1000, 4300)], ids=["rows", "columns"])
def test_a_copy_of_the_left_operand_serves_several_blocks_and_spans(isa, rng, dtype, shape):
    rows, depth, columns = shape
    a, b, bias = (integers(rng, size, dtype) for size in [(rows, depth), (columns, depth), columns])
    exact = a.astype(float) @ b.T.astype(float) + bias
    for layout in ("columns", "spaced"):
        operands = map(lightgrad.from_numpy, (LAYOUTS[layout](a), b, bias))
        assert_rounds(linear(*operands).numpy(), exact, dtype, layout)


@every_type
def test_unusual_strides(isa, rng, dtype):
    layouts = list(itertools.product(["spaced", "reversed", "rows reversed"], repeat=2))
    for rows, depth, columns in [(3, 40, 32), (21, 19, 70), (40, 33, 1)]:
        check_exactly(rng, (rows, depth), (depth, columns), dtype, layouts)
    a = np.broadcast_to(integers(rng, (1, 40), dtype), (20, 40))
    b = np.broadcast_to(integers(rng, (40, 1), dtype), (40, 32))
    assert_rounds(product(a, b), a.astype(float) @ b.astype(float), dtype)


@every_type
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((50, 9, 40), (50, 40, 20)),
        ((2, 1, 9, 11), (3, 11, 20)),
        ((2, 3, 1, 11), (2, 1, 11, 20)),
        ((9, 11), (4, 11, 2)),
        ((3, 2, 9000), (3, 9000, 5)),
    ],
)
def test_batches(rng, dtype, a_shape, b_shape):
    check_exactly(rng, a_shape, b_shape, dtype, TRANSPOSITIONS)


@every_type
@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 0, 3), (40, 0, 70), (0, 5, 3), (2, 5, 0)])
def test_empty_operands(dtype, rows, depth, columns):
    result = product(np.ones((rows, depth), dtype), np.ones((depth, columns), dtype))
    assert_rounds(result, np.zeros((rows, columns)), dtype)


@every_float
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_bias_is_added_once_before_rounding(rng, dtype, shape):
    rows, depth, columns = shape
    x, weight, bias = (integers(rng, size, dtype) for size in [(rows, depth), (columns, depth), (columns,)])
    result = linear(*(lightgrad.from_numpy(fenced(operand)) for operand in (x, weight, bias)))
    assert_rounds(result.numpy(), x.astype(float) @ weight.astype(float).T + bias.astype(float), dtype)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_gradients_accumulate_inside_the_product(rng, shape):
    rows, depth, columns = shape
    weight = lightgrad.zeros(rows, columns, requires_grad=True)
    inputs, cotangents = (integers(rng, (3, depth, size), np.float32) for size in (columns, rows))
    pairs = zip(lightgrad.from_numpy(inputs), lightgrad.from_numpy(cotangents), strict=True)
    sum((linear(x, weight) * cotangent).sum() for x, cotangent in pairs).backward()
    assert_rounds(weight.grad.numpy(), (cotangents.astype(float).mT @ inputs).sum(0), np.float32)


@pytest.mark.parametrize(("dtype", "precision"), [(np.float32, 2.0**-24), (np.float64, 2.0**-53)])
@pytest.mark.parametrize("shape", [*SHAPES.values(), (67, 300, 67)], ids=[*SHAPES, "ragged pieces"])
def test_real_numbers_at_any_thread_count(isa, rng, dtype, precision, shape):
    a, b = rng.standard_normal(shape[:2], dtype), rng.standard_normal(shape[1:], dtype)
    a_by_columns, b_by_columns = np.asfortranarray(a), np.asfortranarray(b)
    results = at_any_thread_count(lambda: [product(a, b_by_columns), product(a_by_columns, b)])
    exact, size = a.astype(float) @ b.astype(float), abs(a) @ abs(b)
    for result in results:
        assert (abs(result - exact) <= 16 * precision * size).all()


@pytest.mark.parametrize("layout", ["rows", "columns", "spaced"])
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("shape", [(1024, 600, 70), (701, 520, 2100)], ids=["one block wide", "several"])
def test_threads_that_finish_early_help_the_others(rng, shape, dtype, layout):
    """With more threads than cores, some always fall behind. `a` is read in place, or through a copy."""
    a, b = integers(rng, shape[:2], dtype), integers(rng, shape[1:], dtype)
    exact, a = a.astype(float) @ b.astype(float), LAYOUTS[layout](a)
    for count in (2, 3, 5, 7) * 2:
        with threads(count):
            assert_rounds(product(a, b), exact, dtype)


def test_a_large_transposed_matrix_times_a_few_columns(rng):
    check_exactly(rng, (1540, 261), (261, 19), np.float64, [("columns", "rows")])


def test_a_weight_too_large_for_the_caches(rng):
    check_exactly(rng, (2, 131), (131, 16411), np.float64, [("rows", "rows")])


@pytest.mark.parametrize("size", [1, 5, 20])
def test_long_sums_keep_their_digits(isa, size):
    depth, tenth = 1_000_000 // size, np.float32(0.1)
    result = product(np.ones((size, depth), np.float32), np.full((depth, size), tenth))
    np.testing.assert_allclose(result, depth * float(tenth), rtol=1e-5)


@pytest.mark.parametrize("columns", [1, 3])
def test_the_long_sums_of_one_row_keep_their_digits(isa, columns):
    depth, tenth = 5_000_000, np.float32(0.1)
    result = product(np.ones((1, depth), np.float32), np.full((depth, columns), tenth))
    np.testing.assert_allclose(result, depth * float(tenth), rtol=1e-5)


def test_integers_wrap_and_stay_exact():
    a, b = np.array([[2**62, 2**53 + 1]]), np.array([[2, 0], [0, 3]])
    assert product(a, b).tolist() == [[-(2**63), 3 * (2**53 + 1)]]


@every_float
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_nan_or_infinity_stays_in_its_row_or_column(isa, dtype, layout):
    a, b = np.ones((5, 50), dtype), np.ones((50, 19), dtype)
    a[3, 0], b[49, 18] = np.nan, np.inf
    expected = np.full((5, 19), 50.0)
    expected[:, 18], expected[3] = np.inf, np.nan
    np.testing.assert_array_equal(product(a, LAYOUTS[layout](b)).astype(float), expected)


def test_denormals_are_kept(isa):
    tiny = np.full((100, 64), 2.0**-140, np.float32)
    for result in at_any_thread_count(lambda: [product(tiny, np.ones((64, 64), np.float32))]):
        assert (result.astype(float) == 2.0**-134).all()
    assert sys.float_info.min / 4 > 0
