"""NumPy calls on tensors. The oracle is the same call on ndarrays."""

import re
from pathlib import Path

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError, ShapeError
from lightgrad.interop.numpy_functions import FUNCTIONS, UFUNCS

VECTOR = np.array([0.5, -1.0, 2.0])
STEP = 1e-6
QUESTIONS = (np.shape, np.ndim, np.size)


def gram(x):
    return x @ np.swapaxes(x, -1, -2) + np.eye(3)


# For each function, calls on an x of shape (2, 3, 3).
CALLS = {
    **{
        function: [
            lambda f, x: f(x),
            lambda f, x: f(x, 1),
            lambda f, x: f(x, axis=(0, -1), keepdims=True),
            lambda f, x: f(x, axis=()),
        ]
        for function in (np.sum, np.mean, np.prod, np.max, np.amax, np.min, np.amin)
    },
    **{f: [lambda f, x: f(x), lambda f, x: f(x, axis=0, ddof=1, keepdims=True)] for f in (np.var, np.std)},
    **{f: [lambda f, x: f(x > 0.3), lambda f, x: f(x > 0.3, axis=1)] for f in (np.all, np.any)},
    **{
        function: [lambda f, x: f(x), lambda f, x: f(x, axis=1), lambda f, x: f(x, axis=None)]
        for function in (np.argmax, np.argmin, np.cumsum, np.cumprod, np.sort, np.flip)
    },
    np.diff: [lambda f, x: f(x), lambda f, x: f(x, 2, axis=1)],
    np.reshape: [lambda f, x: f(x, (-1, 2), order="C"), lambda f, x: f(x, 18)],
    **{f: [lambda f, x: f(x), lambda f, x: f(x[0, 0, 0])] for f in (np.ravel, np.copy, np.atleast_1d)},
    np.transpose: [lambda f, x: f(x), lambda f, x: f(x, axes=(1, 0, 2))],
    **{f: [lambda f, x: f(x, 0, -1)] for f in (np.swapaxes, np.moveaxis)},
    np.squeeze: [lambda f, x: f(x[:1, :1]), lambda f, x: f(x[:1, :1], axis=1)],
    np.expand_dims: [lambda f, x: f(x, -1), lambda f, x: f(x, (3, 0))],
    np.broadcast_to: [lambda f, x: f(x[:, :1], (4, 2, 5, 3))],
    np.concatenate: [
        lambda f, x: f([x, np.ones((1, 3, 3), np.float32)]),
        lambda f, x: f((x, x), axis=-1),
        lambda f, x: f([x, VECTOR, [1, 2]], axis=None),
    ],
    np.stack: [lambda f, x: f([x, 2 * x], axis=-1), lambda f, x: f(x, 1)],
    **{f: [lambda f, x: f([x[0, 0], VECTOR]), lambda f, x: f([x, x])] for f in (np.hstack, np.vstack)},
    np.split: [lambda f, x: f(x, 3, axis=-1), lambda f, x: f(x, [1, 5], 1)],
    np.roll: [lambda f, x: f(x, 4), lambda f, x: f(x, 1, axis=(0, 2))],
    np.tile: [lambda f, x: f(x, 2), lambda f, x: f(x, (2, 1, 2, 1))],
    np.repeat: [lambda f, x: f(x, 2), lambda f, x: f(x, [2, 0, 1], axis=1)],
    np.take: [lambda f, x: f(x, [[7, -1], [7, 0]]), lambda f, x: f(x, 1, axis=-2)],
    np.diag: [lambda f, x: f(x[0], k=1), lambda f, x: f(x[0, 0])],
    **{f: [lambda f, x: f(x), lambda f, x: f(x, -1, axis1=1, axis2=2)] for f in (np.diagonal, np.trace)},
    **{f: [lambda f, x: f(x, k=-1)] for f in (np.tril, np.triu)},
    np.where: [lambda f, x: f(x > 0.5, x, 0), lambda f, x: f([1, 0, 2], VECTOR, x), lambda f, x: f(x > 0.5)],
    np.clip: [lambda f, x: f(x, 0.3, 0.6), lambda f, x: f(x, None, [0.3, 0.5, 0.7])],
    np.round: [lambda f, x: f(x, 1)],
    np.nan_to_num: [lambda f, x: f(x + np.array([0, np.nan, np.inf]), nan=2, posinf=3)],
    np.dot: [
        lambda f, x: f(x, x),
        lambda f, x: f(x, VECTOR),
        lambda f, x: f(VECTOR, x),
        lambda f, x: f(2, x),
    ],
    np.outer: [lambda f, x: f(x, VECTOR)],
    np.tensordot: [lambda f, x: f(x, x[0]), lambda f, x: f(x, x, axes=(0, 0))],
    np.einsum: [lambda f, x: f("bij,j->ib", x, VECTOR, optimize=True)],
    np.linalg.norm: [
        lambda f, x: f(x),
        lambda f, x: f(x[0], 2),
        lambda f, x: f(x, ord=1, axis=(1, 2), keepdims=True),
        lambda f, x: f(x, np.inf, -1),
    ],
    np.linalg.vector_norm: [lambda f, x: f(x, ord=3, axis=(1, 2))],
    **{
        function: [lambda f, x: f(gram(x))]
        for function in (
            np.linalg.inv,
            np.linalg.det,
            np.linalg.slogdet,
            np.linalg.cholesky,
            np.linalg.eigvalsh,
        )
    },
    np.linalg.solve: [lambda f, x: f(gram(x), VECTOR), lambda f, x: f(gram(x)[[0, 1, 0]], x[0])],
    np.linalg.eigh: [lambda f, x: f(gram(x)).eigenvectors ** 2],
    np.linalg.svd: [lambda f, x: f(x, compute_uv=False), lambda f, x: f(x).Vh ** 2],
}


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def assert_like_numpy(call, rng):
    """The values are NumPy's, and the gradient is that of NumPy's finite differences."""
    values, direction = rng.uniform(0.1, 0.9, (2, 2, 3, 3))
    x = lightgrad.tensor(values, requires_grad=True)
    ahead, behind = (as_list(call(values + step * direction)) for step in (STEP, -STEP))
    for result, expected, high, low in zip(
        as_list(call(x)), as_list(call(values)), ahead, behind, strict=True
    ):
        assert lightgrad.is_tensor(result)
        np.testing.assert_allclose(result.detach().numpy(), expected, rtol=1e-10, atol=1e-13, strict=True)
        if result.is_floating_point():
            cotangent = np.asarray(rng.standard_normal(result.shape))
            (grad,) = lightgrad.autograd.grad(result, x, lightgrad.tensor(cotangent), retain_graph=True)
            slope = np.vdot(high - low, cotangent) / (2 * STEP)
            assert np.vdot(grad.numpy(), direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    "function", [f for f in FUNCTIONS if f not in QUESTIONS], ids=lambda function: function.__name__
)
def test_function_stays_on_the_tape(function, rng):
    for call in CALLS[function]:
        assert_like_numpy(lambda x, call=call: call(function, x), rng)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_stays_on_the_tape(ufunc, rng):
    other = rng.uniform(0.1, 0.9, (3, 3))
    if "bitwise" in ufunc.__name__ or ufunc is np.invert:
        calls = [lambda x: ufunc(*(x > 0.5, other > 0.5)[: ufunc.nin])]
    elif ufunc.nin == 1:
        calls = [ufunc]
    else:
        calls = [lambda x: ufunc(x, other), lambda x: ufunc(other, x), lambda x: ufunc(x, other.tolist())]
    for call in calls:
        assert_like_numpy(call, rng)


def leaf(values):
    return lightgrad.tensor(values, requires_grad=True)


def test_an_array_or_a_numpy_scalar_on_the_left():
    x = leaf([1.0, 5.0])
    for result, expected in ((np.float64(3) * x, [3, 15]), (x / np.sqrt(4), [0.5, 2.5])):
        assert (result.dtype, result.tolist(), result.requires_grad) == (lightgrad.float32, expected, True)
    assert (np.float64(2) < x).tolist() == [False, True]
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]])
    product = matrix @ x
    matrix[:] = 0
    product.sum().backward()
    assert (product.dtype, product.tolist(), x.grad.tolist()) == (lightgrad.float64, [11, 23], [4, 6])


def test_numpy_meanings_that_differ_from_pytorch():
    counts = lightgrad.tensor([1, 2])
    assert (np.mean(counts).item(), np.var(counts).item()) == (1.5, 0.25)
    assert np.reciprocal(counts).tolist() == [1, 0]
    assert np.isnan(np.sign(lightgrad.tensor(np.nan)))
    assert np.sum(counts, dtype=np.float64).dtype is lightgrad.float64
    with pytest.raises(ShapeError):
        np.squeeze(counts, axis=0)


UNMAPPED = [
    lambda x: np.median(x),
    lambda x: np.cbrt(x),
    lambda x: np.add.reduce(x),
    lambda x: np.multiply.outer(x, x),
    lambda x: np.sum(x, where=np.array([True, False, True])),
    lambda x: np.sin(x, out=np.empty(3)),
    lambda x: np.reshape(x, (1, 3), order="F"),
    lambda x: np.column_stack([x, x]),
    lambda x: np.full_like(np.ones(3), x),
    lambda x: np.interp([0.5], [0, 1, 2], fp=x),
    lambda x: np.ones(3).__iadd__(x),
    lambda x: np.ones(3, np.clongdouble) * x,
    lambda x: np.asarray(x),
    lambda x: np.array([x, x]),
]


@pytest.mark.parametrize("call", UNMAPPED)
def test_other_calls_run_in_numpy_unless_a_gradient_would_be_lost(call):
    x = lightgrad.tensor(VECTOR)
    np.testing.assert_array_equal(call(x), call(VECTOR), strict=True)
    assert not lightgrad.is_tensor(call(x))
    with pytest.raises(AutogradError, match="detach"):
        call(x.requires_grad_())
    with lightgrad.no_grad():
        np.testing.assert_array_equal(call(x), call(VECTOR))


def test_questions_about_a_tensor_need_no_detach():
    x = leaf([[3.0, 1.0]])
    assert (np.shape(x), np.ndim(x), np.size(x), np.argsort(x).tolist()) == ((1, 2), 2, 2, [[1, 0]])
    assert np.allclose(x, [[3, 1]])


@pytest.mark.parametrize(
    "write", [lambda x: np.negative(x, out=x), lambda x: np.copyto(x, 7), lambda x: np.add.at(x, [0], 1)]
)
def test_backward_notices_a_write_by_a_numpy_call(write):
    x = lightgrad.ones(2)
    y = (leaf([1.0, 2.0]) * x).sum()
    write(x)
    assert x.tolist() != [1, 1]
    with pytest.raises(AutogradError):
        y.backward()


def test_another_array_type_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *arguments, **options):
            return "other"

        __array_function__ = __array_ufunc__

    assert np.add(leaf([1.0]), Other()) == np.concatenate([leaf([1.0]), Other()]) == "other"


@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack, lambda x: np.asarray(memoryview(x))])
def test_memory_is_shared(share):
    x = lightgrad.arange(6.0).reshape(2, 3).T
    array = share(x)
    x[2, 0] = -1
    assert array.tolist() == [[0, 3], [1, 4], [-1, 5]]
    with pytest.raises((AutogradError, BufferError)):
        share(x.requires_grad_())


@pytest.mark.parametrize("convert", [lightgrad.as_tensor, lightgrad.from_numpy, lightgrad.from_dlpack])
@pytest.mark.parametrize("name", ["float16", "int8", "int16"])
def test_narrow_arrays_are_shared(convert, name):
    array = np.array([1, -2, 3], name)
    x = convert(array)
    x.mul_(2)
    assert (x.dtype, array.tolist()) == (getattr(lightgrad, name), [2, -4, 6])
    for back in (x.numpy(), np.from_dlpack(x), np.asarray(memoryview(x))):
        assert back.dtype == name and np.shares_memory(back, array)


def test_the_page_lists_what_stays_on_the_tape():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
    table = re.search(r"\| kind \| functions \|\n(.*?)\n\n", page, re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", table)) == {function.__name__ for function in (*FUNCTIONS, *UFUNCS)}
