"""Elementwise kernels, reductions and matrix products, on the paths that small tensors do not take."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import matmul as products
from lightgrad.cuda import _matmul
from lightgrad.nn import functional as F
from tests.op_table import layouts
from tests.op_table.inputs import numpy_dtype

from .comparing import FLOATS, assert_agrees, host, normal, run_in_backend

each_float = pytest.mark.parametrize("dtype", FLOATS)


@each_float
@pytest.mark.parametrize("other", [(3, 5, 64), (64,), (5, 1), (3, 1, 64), ()])
def test_packed_elementwise_with_broadcasting(other, dtype):
    a, b = normal(3, 5, 64, dtype=dtype), normal(*other, dtype=dtype, seed=1)
    assert_agrees(lambda a, b: (a * b, b - a, F.gelu(a), a / 3), a, b)
    assert_agrees(lambda a: a.transpose(0, 1).contiguous(), a)


def test_twelve_axes_that_do_not_merge():
    x = normal(*[2] * 12)
    assert_agrees(lambda x: x + x.permute(*range(11, -1, -1)), x)
    assert_agrees(lambda x: x.sum(tuple(range(0, 12, 2))), x)


@pytest.mark.filterwarnings("ignore:.*imaginary part")
@pytest.mark.parametrize(("source", "target"), list(itertools.product(dtypes.NAMES, repeat=2)))
def test_conversions(source, target):
    values = np.array([0, 1, 2.75, 100, 0.25, 127, 7, 3]).astype(numpy_dtype(source))
    converted = lightgrad.tensor(values, device="cuda").to(dtypes.dtype_named(target))
    assert host(converted).tolist() == values.astype(numpy_dtype(target)).tolist()


def test_bfloat16_rounds_to_even():
    x = lightgrad.tensor([1.005859375, 1.00390625, 1.01171875, float("nan"), 3.4e38], device="cuda")
    np.testing.assert_array_equal(x.bfloat16().tolist(), [1.0078125, 1.0, 1.015625, np.nan, np.inf])


def test_integers_are_exact_and_wrap():
    x = lightgrad.full((3,), 2**62 + 1, device="cuda")
    assert (x + 1).tolist() == [2**62 + 2] * 3
    assert (x * 2).tolist() == [-(2**63) + 2] * 3
    assert x.sum().item() == 3 * (2**62 + 1) - 2**64
    assert (x @ x).item() == 3 * (2**63 + 1) - 2**65


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((20001,), 0), ((3, 9000), 1), ((700, 40), 0), ((700, 40), 1), ((900, 3), 0), ((20, 35, 50), (0, 2))],
)
def test_reductions(shape, dim, dtype):
    x = (normal(*shape) * 10).astype(numpy_dtype(dtype))
    assert_agrees(lambda x: (x.detach().sum(dim), x.detach().amax(dim), x.detach().amin(dim)), x)
    if dtype != "int64":
        assert_agrees(lambda x: (x.mean(dim), lightgrad.linalg.vector_norm(x, dim=dim)), x)


def test_long_sums_stay_accurate():
    assert lightgrad.full((200000, 2), 0.1, device="cuda").sum(0).tolist() == pytest.approx(
        [20000] * 2, rel=1e-6
    )
    assert lightgrad.ones(4096, dtype=lightgrad.bfloat16, device="cuda").sum().item() == 4096


def test_extremes_pass_nan_on_from_any_slice():
    x = lightgrad.zeros(20000, device="cuda")
    x[12345] = float("nan")
    assert np.isnan(x.amax().item()) and np.isnan(x.amin().item())


def last_two_transposed(values, device):
    return layouts.contiguous(values.swapaxes(-1, -2), device).mT


MATRIX_LAYOUTS = [layouts.contiguous, last_two_transposed, *layouts.WRITABLE]


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((2, 3), (3,)), ((2, 1), (1, 3))])
def test_products_in_every_layout(batches, dtype, rng):
    for rows, depth, columns in itertools.product((1, 4), (1, 5), (1, 3)):
        shapes = (*batches[0], rows, depth), (*batches[1], depth, columns)
        a, b = (rng.integers(-3, 4, shape) for shape in shapes)  # every type holds the products exactly
        lefts, rights = (
            [put(x.astype(numpy_dtype(dtype)), "cuda") for put in MATRIX_LAYOUTS] for x in (a, b)
        )
        for position, left in enumerate(lefts):
            for right in (rights[position], rights[position - 1]):
                assert (left @ right).tolist() == (a @ b).tolist()


@pytest.mark.parametrize("layout", MATRIX_LAYOUTS)
@pytest.mark.parametrize("types", list(itertools.product(FLOATS[:2], repeat=3)))
@pytest.mark.parametrize("depth", [0, 5])
def test_gemm_contract(depth, types, layout, rng):
    c, a, b = (rng.integers(-3, 4, shape) for shape in ((4, 3), (4, depth), (depth, 3)))
    bias = np.array([1, 2, 3])
    for beta in (0.0, 1.0, -2.0):
        tensors = [
            layout(x.astype(numpy_dtype(name)), "cuda") for x, name in zip((c, a, b), types, strict=True)
        ]
        tensors.append(lightgrad.tensor(bias, dtype=tensors[0].dtype, device="cuda"))
        if beta == 0:
            tensors[0].fill_(float("nan"))
        run_in_backend(_matmul.gemm, *tensors[:3], 0.5, beta, tensors[3])
        assert tensors[0].tolist() == (0.5 * a @ b + beta * c + bias).tolist()


def test_float32_times_bfloat16():
    assert_agrees(
        lambda x, w: products.widening_linear(x, w.detach()) + w.sum(),
        normal(5, 16),
        normal(8, 16, dtype="bfloat16"),
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_mixed_product_keeps_all_of_float32(dtype, rng, monkeypatch):
    monkeypatch.setattr(_matmul, "MOST_PART_ELEMENTS", 3 * 2 * 21)  # two rows at a time
    spread = 2.0 ** rng.integers(-30, 1, (5, 21)) * np.array([1e-25, 1e-3, 1, 1e6, 1e37])[:, None]
    x, order = (normal(5, 21) * spread).astype(np.float32), rng.permutation(21)
    weight = lightgrad.tensor(np.eye(21)[order].astype(numpy_dtype(dtype)), device="cuda")
    assert (
        products.widening_linear(lightgrad.tensor(x, device="cuda"), weight).tolist() == x[:, order].tolist()
    )
    x[:, 0] = [np.inf, -np.inf, np.nan, 3.4e38, 0]
    x[4] = 0
    sums = products.widening_linear(lightgrad.tensor(x, device="cuda"), lightgrad.ones_like(weight))
    np.testing.assert_allclose(host(sums)[:, 0], x.sum(1, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("dtype", [lightgrad.bfloat16, lightgrad.float16])
def test_a_mixed_product_does_not_copy_the_weight(dtype, activity):
    x, weight = lightgrad.ones(2, 64, device="cuda"), lightgrad.ones(96, 64, dtype=dtype, device="cuda")
    activity.largest_allocation = 0
    assert products.widening_linear(x.requires_grad_(), weight).sum().item() == 2 * 64 * 96
    products.widening_linear(x, weight).sum().backward()
    assert x.grad.tolist() == [[96] * 64] * 2
    assert activity.largest_allocation <= weight.nbytes / 4


def test_integer_division_is_exact_beyond_float64():
    values = [-(2**53 + 1), 2**53 + 1, 2**63 - 1, -(2**63), -7, 6]
    x = lightgrad.tensor(values, device="cuda")
    for divisor in (2, -3, 2**53 + 3):
        quotients = [math.trunc(Fraction(value, divisor)) for value in values]
        assert x.div(divisor, rounding_mode="trunc").tolist() == quotients
        assert x.fmod(divisor).tolist() == [a - q * divisor for a, q in zip(values, quotients, strict=True)]


@pytest.mark.parametrize("dtype", [lightgrad.bfloat16, lightgrad.float32, lightgrad.float64])
def test_nans_of_either_sign_are_the_largest_and_the_first_one_wins(dtype):
    x = lightgrad.tensor([1, -math.nan, math.nan, 0], dtype=dtype, device="cuda")
    assert x.argsort().tolist() == [3, 0, 1, 2] and x.topk(3).indices.tolist() == [1, 2, 0]
    assert x.unique()[:2].tolist() == [0, 1]
    assert lightgrad.isin(x, x[:2]).tolist() == [True, False, False, False]
    assert x.argmax().item() == x.argmin().item() == x.max(0).indices.item() == 1
    assert x[:, None].expand(4, 3).min(0).indices.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.bfloat16])
def test_transposes_and_batches_cost_one_call_and_no_copy(dtype, activity):
    x = lightgrad.ones(2, 3, 8, 16, dtype=dtype, device="cuda")
    activity.launches.clear()
    x @ x.mT, x.mT @ x, x[..., 2:10] @ x[0, 0]
    assert not activity.launches
    assert activity.products == [_matmul.COMPUTE_32F] * 3


def test_tf32_is_by_choice():
    a = lightgrad.full((256, 256), 1 + 2**-14, device="cuda")  # TF32 drops the second term
    identity = lightgrad.eye(256, device="cuda")
    assert not lightgrad.cuda.is_tf32_allowed()
    assert (a @ identity).amin().item() == 1 + 2**-14
    lightgrad.cuda.set_allow_tf32(True)
    try:
        assert (a @ identity).amax().item() == 1
        assert (a.double() @ identity.double()).amin().item() == 1 + 2**-14
    finally:
        lightgrad.cuda.set_allow_tf32(False)
