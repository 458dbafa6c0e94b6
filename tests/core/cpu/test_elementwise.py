import itertools
import math
import operator

import numpy as np
import pytest

import lightgrad
from lightgrad.nn import functional
from tests.core.harness import (
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    assert_rounded_once,
    at_any_thread_count,
    bfloat16,
    fenced,
    small_integers,
    tensor,
    wide,
)

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 2.5, 2.0**25, -(2.0**25), np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_equal(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(wide(actual), wide(expected))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_every_tail_length_leaves_its_neighbours_alone(isa, dtype, rng):
    for length in [*range(68), 1023, 1024, 1025, 8193, 32767, 32768]:
        memory, other = small_integers(rng, length + 2, dtype), small_integers(rng, length, dtype)
        expected = memory.copy()
        middle = tensor(memory)[1:-1]
        middle.add_(tensor(other)).mul_(2)
        expected[1:-1] = (expected[1:-1] + other) * 2
        assert memory.tobytes() == expected.tobytes()
        middle.copy_(tensor(other))
        expected[1:-1] = other
        assert memory.tobytes() == expected.tobytes()
        middle.fill_(7)
        expected[1:-1] = 7
        assert memory.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(3, 5), (33, 70), (70, 131), (2, 1100), (700, 3), (5, 3, 2, 19)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bfloat16])
def test_layouts(isa, shape, dtype, rng):
    a, b = small_integers(rng, shape, dtype), small_integers(rng, shape, dtype)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        assert_equal(tensor(first(a)) - tensor(second(b)), a - b)
        assert_equal(tensor(first(a)).sub_(tensor(second(b))), a - b)


@pytest.mark.parametrize("shape", [(4, 3, 2), (3, 40, 37), (2, 2, 9000)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_every_broadcast(isa, shape, dtype, rng):
    shapes = list(itertools.product(*[(1, size) for size in shape]))
    arrays = [small_integers(rng, own, dtype) for own in [*shapes, shape[1:], ()]]
    for a, b in itertools.product(arrays, repeat=2):
        assert ((tensor(a) - tensor(b)).numpy() == a - b).all()
        assert ((tensor(a) > tensor(b)).numpy() == (a > b)).all()
    for a in arrays:
        assert_equal(-tensor(a).expand(shape), np.broadcast_to(-a, shape))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(32, 2), (33, 9), (2100, 3), (400, 24), (40, 25)])
def test_broadcasts_over_many_narrow_rows(isa, rows, columns, dtype, rng):
    shapes = [(2, rows, columns), (columns,), (2, 1, columns), (rows, 1), (2, rows, 1)]
    arrays = [fenced(small_integers(rng, shape, dtype)) for shape in shapes]
    arrays.append(arrays[0][:, ::-1, :1])
    for a, b in itertools.product(arrays, repeat=2):
        assert_equal(tensor(a) - tensor(b), a - b)
        assert_equal(lightgrad.where(tensor(b > 1), tensor(a), tensor(b)), np.where(b > 1, a, b))
    for b in arrays:
        assert_equal(tensor(fenced(arrays[0])).mul_(tensor(b)), arrays[0] * b)


@pytest.mark.parametrize("target", DTYPES)
def test_copies_between_all_types_and_layouts(isa, target, rng):
    for source in DTYPES:
        x = small_integers(rng, (35, 67), source)
        for layout in LAYOUTS.values():
            assert_equal(tensor(np.ones(x.shape, target)).copy_(tensor(layout(x))), x.astype(target))
            out = tensor(layout(np.ones(x.shape, target)))
            assert_equal(out.copy_(tensor(x[3:4, 4])), np.full(x.shape, x[3, 4]).astype(target))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transposed_copies_at_the_edges_of_squares(isa, dtype):
    for rows, columns in itertools.product([2, 7, 9, 15, 16, 17, 33, 49], repeat=2):
        x = np.arange(rows * columns, dtype=dtype).reshape(rows, columns)
        memory = np.full((columns + 2, rows + 2), -1, dtype)
        tensor(memory)[1:-1, 1:-1].copy_(tensor(x.T))
        np.testing.assert_array_equal(memory, np.pad(x.T, 1, constant_values=-1))


def test_bfloat16_rounds_to_nearest_even_and_keeps_nan(isa):
    upper_halves = np.arange(2**16, dtype=np.uint32) << 16
    x = (upper_halves[:, None] | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    assert_equal(tensor(x).to(lightgrad.bfloat16), x.astype(bfloat16))


def test_float64_reaches_bfloat16_through_float32(isa):
    just_above_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert tensor([just_above_a_tie]).to(lightgrad.bfloat16).item() == 1


def test_floats_truncate_to_integers(isa):
    x = np.array([2.9, -2.9, 0.5, -(2.0**31), np.nan, np.inf, 1e300] * 5)
    for dtype in (lightgrad.int32, lightgrad.int64):
        assert tensor(x).to(dtype).numpy().reshape(5, 7)[:, :4].tolist() == [[2, -2, 0, -(2**31)]] * 5
    assert tensor(x).to(lightgrad.bool).numpy().all()


def test_any_nonzero_byte_is_true(isa):
    odd = np.arange(256, dtype=np.uint8).view(np.bool_)
    truth = np.arange(256) != 0
    assert_equal(tensor(odd).to(lightgrad.float32), truth)
    assert_equal(tensor(odd) == tensor(truth), np.ones(256))
    assert_equal(tensor(odd) * tensor(odd), truth)
    assert_equal(lightgrad.where(tensor(odd), 1.0, 0.0), truth)


@pytest.mark.parametrize("dtype", DTYPES)
def test_where(isa, dtype, rng):
    for shapes in itertools.product([(3, 131), (3, 1)], repeat=3):
        keep = rng.random(shapes[0]) < 0.5
        a, b = (small_integers(rng, shape, dtype) for shape in shapes[1:])
        assert_equal(lightgrad.where(tensor(keep), tensor(a), tensor(b)), np.where(keep, a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(isa, dtype, rng):
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 150), dtype, endpoint=True)
    a[:2] = limits.min, limits.max
    for op in [operator.add, operator.sub, operator.mul, *COMPARISONS]:
        np.testing.assert_array_equal(op(tensor(a), tensor(b)).numpy(), op(a, b))
        np.testing.assert_array_equal(op(tensor(a), 200).numpy(), op(a, dtype(200)))
    for name in ("maximum", "minimum"):
        actual = getattr(lightgrad, name)(tensor(a), tensor(b))
        np.testing.assert_array_equal(actual.numpy(), getattr(np, name)(a, b))
    for name, expected in {"neg": -a, "abs": np.abs(a), "sign": np.sign(a), "relu": np.maximum(a, 0)}.items():
        np.testing.assert_array_equal(getattr(lightgrad, name)(tensor(a)).numpy(), expected)
    np.testing.assert_array_equal((tensor(a) ** 5).numpy(), a**5)


def test_negative_integer_powers(isa):
    bases, exponents = np.array([1, -1, -1, 2, 0, 0]), np.array([-3, -3, -2, -1, -1, 0])
    assert (tensor(bases) ** tensor(exponents)).tolist() == [1, -1, 1, 0, 0, 1]


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(isa, dtype):
    a, b = (grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    for op in [operator.add, operator.sub, operator.mul, operator.truediv, *COMPARISONS]:
        assert_equal(op(tensor(a), tensor(b)), op(wide(a), wide(b)).astype(dtype))
    assert_equal(lightgrad.maximum(tensor(a), tensor(b)), np.maximum(wide(a), wide(b)))
    assert_equal(lightgrad.minimum(tensor(a), tensor(b)), np.minimum(wide(a), wide(b)))
    assert_equal(tensor(a).sign(), np.nan_to_num(np.sign(wide(a))))

    x = tensor(a, requires_grad=True)
    y = x.relu()
    y.backward(tensor(b))
    assert_equal(y, np.maximum(wide(a), 0))
    assert_equal(x.grad, np.where(wide(a) <= 0, 0, wide(b)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers(isa, dtype, rng):
    def check(actual, a, b):
        expected = np.power(wide(a), wide(b)).astype(dtype)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=2 * np.finfo(dtype).eps)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual.numpy()[numbers]), np.signbit(expected[numbers]))

    a, b = (grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    check(tensor(a) ** tensor(b), a, b)
    a = np.exp(rng.uniform(-1, 1, 5000) * rng.choice([1e-4, 0.5, 80], 5000)).astype(dtype)
    b = (rng.uniform(-0.9, 0.9, 5000) * np.log(np.finfo(dtype).max) / np.log(wide(a))).astype(dtype)
    check(tensor(a) ** tensor(b), a, b)
    a = rng.normal(size=99).astype(dtype)
    for exponent in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5):
        check(tensor(a) ** exponent, a, exponent)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def gelu(x):
    """The imaginary part carries a derivative, to first order, as it does through NumPy's own functions."""
    erf = np.vectorize(math.erf)(x.real / math.sqrt(2))
    return x * (1 + erf + 1j * x.imag * math.sqrt(2 / math.pi) * np.exp(-(x.real**2) / 2)) / 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lightgrad.tanh, np.tanh),
        (lightgrad.sigmoid, sigmoid),
        (functional.silu, lambda x: x * sigmoid(x)),
        (functional.gelu, gelu),
        (lambda x: functional.gelu(x, approximate="tanh"), gelu_tanh),
    ],
    ids=["tanh", "sigmoid", "silu", "gelu", "gelu_tanh"],
)
def test_activations_and_their_gradients(isa, function, reference, dtype, rng):
    values, cotangent = (3 * rng.normal(size=(2, 211))).astype(dtype)
    step = 1e-30
    expected = reference(wide(values) + 1j * step)
    x = tensor(values, requires_grad=True)
    y = function(x)
    y.backward(tensor(cotangent))
    assert_rounded_once(y, expected.real)
    assert_rounded_once(x.grad, expected.imag / step * cotangent)


def test_activations_far_from_zero(isa):
    x = tensor(np.float32([-200, 0, 200]), requires_grad=True)
    assert functional.silu(x).tolist() == [0, 0, 200]
    for function, slopes in [(lightgrad.sigmoid, [0, 0.25, 0]), (functional.silu, [0, 0.5, 1])]:
        x.grad = None
        function(x).sum().backward()
        assert x.grad.tolist() == slopes


def test_thread_count_does_not_matter(isa, rng):
    a, b = (tensor(x) for x in rng.normal(size=(2, 401, 401)).astype(np.float32))
    at_any_thread_count(lambda: [a * b.T, a.exp(), a.double() + b[0], a**b])


@pytest.mark.parametrize("length", [1, 16, 37, 64, 65])
def test_products_near_the_denormals_have_numpys_bits(isa, length, rng):
    for _ in range(50):
        a, b = (np.ldexp(rng.standard_normal(length), rng.integers(-150, 20, length)) for _ in range(2))
        a, b = a.astype(np.float32), b.astype(np.float32)
        assert (tensor(a) * tensor(b)).numpy().tobytes() == (a * b).tobytes()
