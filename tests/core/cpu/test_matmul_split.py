"""Products on a bfloat16 unit, against NumPy in float64 and against the same products on vectors."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lightgrad
from lightgrad._core.cpu.extensions import bfloat16_unit
from lightgrad._core.ops.matmul import add_product_
from lightgrad.nn.functional import linear
from tests.core.cpu.test_matmul import (
    LAYOUTS,
    TRANSPOSITIONS,
    assert_rounds,
    check_exactly,
    integers,
    product,
)
from tests.core.harness import at_any_thread_count, run_python, tensor, without_bfloat16_unit

HAS_AMX = bfloat16_unit() == "amx"
pytestmark = pytest.mark.skipif(not bfloat16_unit(), reason="needs AMX, or AMD's AVX512-BF16")
needs_amx = pytest.mark.skipif(not HAS_AMX, reason="needs AMX")

TYPES = [np.float32, np.float16, bfloat16] if HAS_AMX else [bfloat16]
SIDE = 256  # of a cube that is large enough in every type
SHAPES = {
    "ragged": (250, 251, 253),
    "blocks of depth and spans of rows": (410, 2100, 127),
    "blocks of columns": (250, 380, 1100),
    "slices of depth": (159, 8200, 160),
}


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def on_vectors(a, b):
    with without_bfloat16_unit():
        return product(a, b)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_small_integers_are_exact_in_every_plan(rng, dtype, shape):
    check_exactly(rng, shape[:2], shape[1:], dtype, TRANSPOSITIONS)
    x, weight, bias = (integers(rng, size, dtype) for size in [shape[:2], shape[:0:-1], shape[2]])
    exact = x.astype(float) @ weight.astype(float).T + bias.astype(float)
    assert_rounds(linear(tensor(x), tensor(weight), tensor(bias)).numpy(), exact, dtype)


@pytest.mark.parametrize("rows", [12, 17, 24, 33, 47])
@pytest.mark.parametrize(("depth", "columns"), [(32, 32), (63, 95), (2100, 30)])
def test_few_rows_and_batches_of_small_products(rng, rows, depth, columns):
    check_exactly(rng, (3, rows, depth), (3, depth, columns), bfloat16, TRANSPOSITIONS)


@pytest.mark.parametrize("dtype", TYPES)
def test_batches_and_unusual_strides(rng, dtype):
    check_exactly(rng, (2, 250, 251), (2, 251, 253), dtype, itertools.pairwise([*LAYOUTS, "rows"]))


@pytest.mark.parametrize(("left", "right"), list(itertools.product(TYPES, repeat=2)))
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_mixed_types_are_added_into_a_sum_with_all_their_digits(rng, left, right, layout):
    a, b = normal(rng, 250, 700).astype(left), normal(rng, 700, 253).astype(right)
    start = normal(rng, 250, 253)
    total = LAYOUTS[layout](start)
    add_product_(tensor(total), tensor(a), tensor(b))
    a, b = a.astype(float), b.astype(float)
    assert (abs(total - (start + a @ b)) <= 2 * 2.0**-24 * (abs(a) @ abs(b))).all()


def with_bits(rng, bits):
    return np.float32(rng.integers(1 << bits - 1, 1 << bits, (SIDE, SIDE)) * rng.choice([-1, 1], SIDE))


@needs_amx
@pytest.mark.parametrize("bits", [1, 7, 8, 9, 12, 15, 16, 17, 23])
def test_a_product_that_float32_holds_is_exact(rng, bits):
    full, diagonal = with_bits(rng, 24 - bits), np.diag(with_bits(rng, bits)[0])
    assert_rounds(product(full, diagonal), full.astype(float) @ diagonal, np.float32)
    assert_rounds(product(diagonal, full), diagonal.astype(float) @ full, np.float32)


@needs_amx
@pytest.mark.parametrize("layout", ["C", "F"])
def test_a_few_long_elements_among_bfloat16_values_keep_their_digits(rng, layout):
    b = normal(rng, SIDE, SIDE).astype(bfloat16).astype(np.float32, order=layout)
    for row, column, bit in [(0, 0, 8), (SIDE // 2, 49, 16), (SIDE - 1, SIDE - 1, 23)]:
        b[row, column] = 1 + 2.0**-bit
    product = lightgrad.eye(SIDE) @ lightgrad.from_numpy(b)
    np.testing.assert_array_equal(product.numpy(), b)


@needs_amx
@pytest.mark.parametrize("exponent", [-149, -135, -126, -112, -103, -96, -80, 0, 90, 127])
def test_the_identity_changes_nothing(rng, exponent):
    x = rng.uniform(1, 2, (SIDE, SIDE))
    x[:, ::2] = 2 - rng.integers(1, 1 << 16, (SIDE, SIDE // 2)) * 2.0**-23  # the first term rounds up to 2
    x, identity = np.ldexp(x.clip(max=2 - 2.0**-23), exponent).astype(np.float32), np.eye(SIDE, dtype="f")
    assert np.array_equal(product(x, identity), x)
    assert np.array_equal(product(identity, x), x)


DRAWS = {
    "normal": normal,
    "positive": lambda rng, *shape: rng.random(shape, np.float32),
    "far from zero": lambda rng, *shape: 1000 + normal(rng, *shape),
    "ill-scaled": lambda rng, *shape: np.ldexp(normal(rng, *shape), rng.integers(-30, 30, shape)),
    "some tiny": lambda rng, *shape: np.ldexp(normal(rng, *shape), -110 * (rng.random(shape) < 0.001)),
}


@needs_amx
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize(("side", "depth"), [(640, 96), (SIDE, SIDE), (160, 8200)])
def test_errors_are_no_larger_than_on_vectors(rng, draw, side, depth):
    a, b = draw(rng, side, depth), draw(rng, depth, side)
    exact, size = a.astype(float) @ b.astype(float), abs(a).astype(float) @ abs(b).astype(float)
    ours, plain = (abs(result - exact) / size for result in (product(a, b), on_vectors(a, b)))
    assert ours.mean() < plain.mean()
    assert ours.max() < plain.max()


@pytest.mark.parametrize("dtype", TYPES[::2])
@pytest.mark.parametrize("exponents", [(-140, 20), (-128, 0), (-70, -70), (-120, 90), (62, 63), (-20, 125)])
def test_extreme_scales_give_what_vectors_give(rng, dtype, exponents):
    a, b = (np.ldexp(normal(rng, SIDE, SIDE), exponent).astype(dtype) for exponent in exponents)
    a[40:] = 0  # arithmetic on denormals is slow
    for x, y in [(a, b), (b.T, a.T)]:
        np.testing.assert_array_equal(product(x, y).astype(float), on_vectors(x, y).astype(float))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("left", "right"), TRANSPOSITIONS)
def test_a_few_unusual_elements_reach_only_their_own_sums(rng, dtype, left, right):
    a, b = integers(rng, (250, 800), dtype), integers(rng, (800, 253), dtype)
    a[3, 0], a[70, 500], b[799, 252], b[401, 40] = np.nan, np.inf, -np.inf, np.inf
    a[130], b[:, 101] = 0, 0
    a[130, 47] = b[48, 101] = np.uint16(1).view(bfloat16 if dtype == np.float32 else dtype)  # a denormal
    a, b = LAYOUTS[left](a), LAYOUTS[right](b)
    np.testing.assert_array_equal(product(a, b).astype(float), on_vectors(a, b).astype(float))


@pytest.mark.parametrize("dtype", TYPES[::2])
@pytest.mark.parametrize("shape", [*SHAPES.values(), (1500, 300, 200)], ids=[*SHAPES, "tall"])
def test_any_thread_count_gives_the_same_bits(rng, dtype, shape):
    a, b = normal(rng, *shape[:2]).astype(dtype), normal(rng, *shape[1:]).astype(dtype)
    a[::100, 0], b[-1, ::100] = 2.0**110, 2.0**100  # their squares of the result leave the unit
    a[::100, -1] = b[0, ::100] = 0
    at_any_thread_count(lambda: [product(a, b), product(np.asfortranarray(a), np.asfortranarray(b))])


@pytest.mark.parametrize("dtype", TYPES)
def test_a_matrix_times_its_transpose_is_symmetric(rng, dtype):
    x = tensor(normal(rng, 300, 400).astype(dtype))
    for gram in (x @ x.T, x.T @ x):
        assert lightgrad.equal(gram, gram.T)


PROGRAM = """
import ctypes, os, signal, lightgrad
from lightgrad._core.cpu.extensions import bfloat16_unit
def check():
    assert (lightgrad.ones(512, 512) @ lightgrad.ones(512, 512) == 512).all()
"""


@needs_amx
def test_forks_and_signals():
    program = """
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
for _ in range(10):
    check()
signal.setitimer(signal.ITIMER_REAL, 0)
child = os.fork()
check()
print(os.waitpid(child, 0)[1]) if child else os._exit(0)
"""
    assert run_python(PROGRAM + program).stdout == "0\n"


@needs_amx
def test_a_signal_stack_too_small_for_the_tiles_leaves_them_unused():
    program = """
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, 8192), None) == 0
check()
print(bfloat16_unit())
"""
    assert run_python(PROGRAM + program).stdout == "None\n"
