"""Triangular solves, the Cholesky factorisation and its derivative, by the equations that define them."""

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.linalg import cholesky, cholesky_backward, lower_mask, solve_triangular
from lightgrad.errors import DTypeError, ShapeError
from tests.core.harness import as_array, at_any_thread_count, fenced, tensor

wide_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
LAYOUTS = [fenced, lambda x: fenced(x.mT).mT, lambda x: fenced(x[..., ::-1, ::-1])[..., ::-1, ::-1]]


def factors(rng, batch, n, dtype):
    """Small integers, with which every step is exact."""
    return (np.tril(rng.integers(-1, 2, (batch, n, n)), -1) + 2 * np.eye(n)).astype(dtype)


def with_nan_above(x, diagonal=0):
    return np.where(np.tri(x.shape[-1], k=diagonal, dtype=bool), x, np.nan)


def call(kernel, *arguments):
    return as_array(kernel(*(tensor(x) if isinstance(x, np.ndarray) else x for x in arguments)))


@wide_floats
@pytest.mark.parametrize(
    ("batch", "n", "columns"), [(1, 1, 1), (40, 7, 3), (2, 45, 150), (1, 101, 1), (1, 101, 19), (1, 0, 2)]
)
def test_solves(isa, rng, batch, n, columns, dtype):
    lower, x = factors(rng, batch, n, dtype), rng.integers(-3, 4, (batch, n, columns)).astype(dtype)
    for case, (upper, unit) in enumerate([(False, False), (True, False), (False, True), (True, True)]):
        a = lower - np.eye(n, dtype=dtype) if unit else lower
        given = with_nan_above(a, -unit)
        a, given = (a.mT, given.mT) if upper else (a, given)
        solved = call(solve_triangular, LAYOUTS[case % 3](given), fenced(a @ x), upper, unit)
        np.testing.assert_array_equal(solved, x, strict=True)


@wide_floats
@pytest.mark.parametrize(
    ("batch", "n"), [(1, 1), (30, 5), (3, 33), (1, 64), (2, 65), (1, 140), (2, 0), (0, 2)]
)
def test_the_factor_and_its_derivative(isa, rng, batch, n, dtype):
    lower, half = factors(rng, batch, n, dtype), rng.integers(-2, 3, (batch, n, n)).astype(dtype)
    a, grad_a = with_nan_above(lower @ lower.mT), half + half.mT
    grad_lower = with_nan_above(2 * grad_a @ lower)
    for layout in LAYOUTS[: 3 if n < 100 else 1]:
        np.testing.assert_array_equal(call(cholesky, layout(a)), lower, strict=True)
        np.testing.assert_array_equal(call(cholesky_backward, layout(grad_lower), layout(lower)), grad_a)


def test_several_blocks_of_depth(rng):
    test_solves(None, rng, 1, 391, 19, np.float32)
    test_the_factor_and_its_derivative(None, rng, 1, 453, np.float32)


@pytest.mark.parametrize("place", [(0, 0), (70, 70), (99, 99), (80, 3)])
@pytest.mark.parametrize("value", [np.nan, -1.0])
def test_a_failure_reaches_the_last_element(isa, place, value):
    a = np.stack([np.eye(100, dtype=np.float32)] * 2)
    a[1][place] = value
    assert np.isnan(call(cholesky, a)[:, -1, -1]).tolist() == [False, True]


@pytest.mark.parametrize(("batch", "n"), [(1, 300), (3, 140)])
def test_the_threads_change_no_bit(rng, batch, n):
    noise = rng.standard_normal((batch, n, n), np.float32)
    a = noise @ noise.mT + np.eye(n, dtype=np.float32)
    lower = call(cholesky, a)
    at_any_thread_count(lambda: call(cholesky, a))
    at_any_thread_count(lambda: call(cholesky_backward, noise, lower))
    at_any_thread_count(lambda: call(solve_triangular, lower, noise[..., :50], False, False))


def test_tiny_matrices_keep_their_denormals(rng):
    lower, tiny = factors(rng, 1, 40, np.float32), np.float32(2.0**-140)
    np.testing.assert_array_equal(call(cholesky, lower @ lower.mT * tiny), lower * np.sqrt(tiny))
    np.testing.assert_array_equal(
        call(solve_triangular, lower, lower * tiny, False, False)[0], np.eye(40) * tiny
    )
    call(cholesky, lower @ lower.mT)
    assert tiny * np.float32(0.5) > 0  # the thread has its own mode back


def test_operands_that_do_not_fit_are_refused():
    a = lightgrad.ones(2, 3, 3)
    for wrong in (a[0], a[1:], a[:, 1:], a[0, 0, 0], a.double()):
        for run in (lambda x, y: solve_triangular(x, y, True, True), cholesky_backward):
            for operands in ((a, wrong), (wrong, a)):
                with pytest.raises((ShapeError, DTypeError), match="linalg"):
                    run(*operands)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (5, 3)])
def test_the_mask_of_a_triangle(shape):
    for diagonal in range(-7, 8):
        mask = lower_mask("tril", lightgrad.ones(shape), diagonal)
        assert mask.tolist() == np.tri(*shape, diagonal, dtype=bool).tolist()
