import gguf
import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu.extensions import allow_bfloat16_unit, bfloat16_unit
from lightgrad._core.cpu.isa import available_isas, get_isa, set_isa
from lightgrad._core.ops.quantized import quantize, quantized_linear, quantized_rows
from lightgrad.errors import DTypeError, OutOfRangeError, ShapeError
from tests.core.harness import LAYOUTS, at_any_thread_count, bfloat16, fenced, tensor, wide

pytestmark = pytest.mark.parametrize("bits", [8, 4])


def llama_cpp_values(matrix, bits):
    """What the gguf package makes of the matrix, padded to whole blocks."""
    kind = gguf.GGMLQuantizationType[f"Q{bits}_0"]
    padded = np.pad(matrix.astype(np.float32), [(0, 0), (0, -matrix.shape[1] % 32)])
    return gguf.dequantize(gguf.quantize(padded, kind), kind)[:, : matrix.shape[1]]


def quantized(matrix, bits):
    """The arguments that stand for the matrix, in memory that ends at a fence."""
    return *(tensor(fenced(part.numpy())) for part in quantize(tensor(matrix), bits)), *matrix.shape


def values_of(matrix, bits):
    return quantized_rows(lightgrad.arange(len(matrix)), *quantized(matrix, bits)).numpy()


@pytest.fixture(params=[*available_isas(), *filter(None, [bfloat16_unit()])])
def precision(request):
    """Each method for products of many rows, and its error relative to a typical result."""
    tiled = request.param not in available_isas()
    isa, allowed = get_isa(), allow_bfloat16_unit(tiled)
    set_isa("avx512" if tiled else request.param)
    yield 2e-2 if tiled else 2e-5
    set_isa(isa)
    allow_bfloat16_unit(allowed)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.float16])
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (200, 256)])
def test_values_are_those_of_llama_cpp(isa, rng, bits, dtype, shape):
    matrix = (rng.standard_normal(shape) * 10.0 ** rng.integers(-7, 4, (shape[0], 1))).astype(dtype)
    np.testing.assert_array_equal(values_of(fenced(matrix), bits), llama_cpp_values(matrix, bits))


def test_ties_and_empty_blocks_round_as_in_llama_cpp(isa, rng, bits):
    largest = 127 if bits == 8 else 8
    matrix = rng.integers(-2 * largest, 2 * largest + 1, (64, 64)).astype(np.float32) / 2
    matrix[16:32] = np.nextafter(matrix[16:32], 0)
    matrix[:, 5], matrix[:, 9], matrix[3] = largest, -largest, 0
    matrix[32:] *= rng.standard_normal((32, 1))
    np.testing.assert_array_equal(values_of(matrix, bits), llama_cpp_values(matrix, bits))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_spoils_its_block(isa, bits, bad):
    matrix = np.ones((3, 64), np.float32)
    matrix[1, 40] = bad
    expected = np.ones((3, 64), bool)
    expected[1, 32:] = False
    np.testing.assert_array_equal(np.isfinite(values_of(matrix, bits)), expected)


@pytest.mark.parametrize(
    ("count", "rows", "columns"),
    [(1, 1, 1), (1, 270, 96), (3, 33, 45), (8, 64, 700), (13, 17, 31), (70, 100, 1300), (530, 700, 40)],
)
def test_products_and_their_gradients(precision, rng, bits, count, rows, columns):
    matrix = rng.standard_normal((rows, columns), np.float32)
    exact, weight = wide(llama_cpp_values(matrix, bits)), quantized(matrix, bits)
    x = fenced(rng.standard_normal((count, columns), np.float32))
    seed = fenced(rng.standard_normal((count, rows), np.float32))

    def compute():
        out = quantized_linear(leaf := tensor(x, True), *weight)
        return out, *lightgrad.autograd.grad(out, leaf, tensor(seed))

    out, grad = at_any_thread_count(compute)
    forward_precision = max(precision, 1e-4) if count > 8 else 1e-4
    np.testing.assert_allclose(wide(out), x @ exact.T, rtol=0, atol=forward_precision * columns**0.5)
    np.testing.assert_allclose(wide(grad), seed @ exact, rtol=0, atol=precision * rows**0.5)


@pytest.mark.parametrize("count", [1, 4, 40])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_inputs_of_any_size_and_layout(precision, rng, bits, count, size):
    matrix = rng.standard_normal((40, 64), np.float32)
    x = rng.standard_normal((count, 64), np.float32) * np.float32(size)
    x[:, :32] = 0
    expected = wide(x) @ llama_cpp_values(matrix, bits).T
    for layout in LAYOUTS.values():
        out = quantized_linear(tensor(layout(x)), *quantized(layout(matrix), bits))
        np.testing.assert_allclose(wide(out), expected, rtol=0, atol=6 * size * max(precision, 1e-4))


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("backward", [False, True])
def test_an_input_that_is_not_finite_reaches_its_own_row(precision, rng, bits, count, bad, backward):
    x = rng.standard_normal((count, 70), np.float32)
    x[1, 37] = bad
    weight = quantized(rng.standard_normal((70, 70), np.float32), bits)
    is_finite = quantized_linear(tensor(x), *weight, backward).isfinite()
    assert is_finite.tolist() == [[row != 1] * 70 for row in range(count)]


def test_batches_of_bfloat16_and_a_second_derivative(rng, bits):
    matrix = rng.standard_normal((5, 32), np.float32)
    exact = wide(llama_cpp_values(matrix, bits))
    x = tensor(rng.standard_normal((2, 3, 32)).astype(bfloat16), True)
    out = quantized_linear(x, *quantized(matrix, bits))
    (slope,) = lightgrad.autograd.grad(out.square().sum() / 2, x, create_graph=True)
    (curvature,) = lightgrad.autograd.grad(slope, x, x.detach())
    assert (out.shape, out.dtype, curvature.dtype) == ((2, 3, 5), x.dtype, x.dtype)
    expected = wide(x) @ exact.T @ exact
    np.testing.assert_allclose(wide(curvature), expected, rtol=0, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize(("count", "rows", "columns"), [(0, 3, 4), (2, 0, 4), (20, 3, 0)])
def test_empty_products(bits, count, rows, columns):
    weight = *quantize(lightgrad.ones(rows, columns), bits), rows, columns
    assert quantized_linear(lightgrad.ones(count, columns), *weight).equal(lightgrad.zeros(count, rows))


def test_what_does_not_fit_is_refused(bits):
    codes, scales, *shape = quantized(np.ones((20, 40), np.float32), bits)
    x = lightgrad.ones(40)
    with pytest.raises(OutOfRangeError, match="index 20 is out of range for a table of 20 rows"):
        quantized_rows(lightgrad.tensor([20]), codes, scales, *shape)
    with pytest.raises(ShapeError, match=r"input \(39,\) does not fit weight \(20, 40\)"):
        quantized_linear(x[1:], codes, scales, *shape)
    with pytest.raises(DTypeError, match="float64"):
        quantized_linear(x.double(), codes, scales, *shape)
    for parts in [(codes.float(), scales), (codes[:1], scales), (codes, scales[:, :1]), (scales, codes)]:
        with pytest.raises(DTypeError, match="not those of a quantised 20 x 40 matrix"):
            quantized_linear(x, *parts, *shape)
