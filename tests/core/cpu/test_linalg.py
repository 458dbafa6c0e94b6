"""Triangular solves, the factorisations and Cholesky's derivative, by the equations that define them."""

from functools import partial

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.linalg import (
    cholesky,
    cholesky_backward,
    lower_mask,
    lu_factor,
    lu_solve,
    solve_triangular,
)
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


def shuffled_product(rng, batch, n, dtype):
    """Factors with which every step is exact, the order that pivoting must find, and the matrix."""
    lower = np.tril(rng.integers(-1, 2, (batch, n, n)), -1) / 2
    upper = factors(rng, batch, n, dtype).mT
    order, a = rng.random((batch, n)).argsort(), np.empty((batch, n, n), dtype)
    a[np.arange(batch)[:, None], order] = lower @ upper + upper
    return (lower + upper).astype(dtype), order, a


@wide_floats
@pytest.mark.parametrize(("batch", "n"), [(9, 1), (30, 4), (3, 6), (3, 7), (3, 33), (1, 140), (2, 0), (0, 2)])
def test_lu(isa, rng, batch, n, dtype):
    lu, order, a = shuffled_product(rng, batch, n, dtype)
    sign = np.linalg.det(np.eye(n)[order])
    for layout in LAYOUTS[: 3 if n < 100 else 1]:
        results = [as_array(part) for part in lu_factor("lu", tensor(layout(a)))]
        np.testing.assert_array_equal(results[0], lu, strict=True)
        np.testing.assert_array_equal(results[1], order)
        np.testing.assert_allclose(results[2].T, [sign * 2.0**n, sign, [n * np.log(2)] * batch], rtol=1e-14)
    for columns in (1, 3, 70):
        x = rng.integers(-3, 4, (batch, n, columns)).astype(dtype)
        np.testing.assert_array_equal(call(lu_solve, fenced(lu), order, a @ x, False), x, strict=True)
        np.testing.assert_array_equal(call(lu_solve, fenced(lu), order, a.mT @ x, True), x, strict=True)


@pytest.mark.parametrize(("batch", "n"), [(5, 3), (3, 70), (1, 530)])
def test_inverses_at_any_thread_count(rng, batch, n):
    a = np.eye(n)[rng.permutation(n)] + rng.standard_normal((batch, n, n)) / (2 * n)
    at_any_thread_count(lambda: as_array(lu_factor("lu", tensor(a))[0]))
    lu, order, _ = lu_factor("lu", tensor(a))
    probe = rng.standard_normal((n, 1))
    for transpose, matrix in ((False, a), (True, a.mT)):
        invert = partial(call, lu_solve, lu, order, None, transpose)
        assert np.abs(matrix @ (invert() @ probe) - probe).max() < 1e-13
        if n < 100:
            at_any_thread_count(invert)


@pytest.mark.parametrize("upper", [False, True])
def test_a_column_major_triangle_that_is_copied(rng, upper):
    diagonal = np.diag(rng.integers(1, 3, 520)).astype(np.float32)
    lower = diagonal + np.eye(520, k=-200, dtype=np.float32)
    a, given = (
        (lower.T, with_nan_above(lower).T) if upper else (lower, np.asfortranarray(with_nan_above(lower)))
    )
    x = rng.integers(-3, 4, (520, 130)).astype(np.float32)
    np.testing.assert_array_equal(call(solve_triangular, given, a @ x, upper, False), x)


@wide_floats
@pytest.mark.parametrize("n", [3, 20])
def test_equal_rows_cancel_and_nan_is_a_pivot(isa, rng, n, dtype):
    a = np.stack([rng.standard_normal((n, n)), np.eye(n)]).astype(dtype)
    a[0, -1] = a[0, 0]
    a[1, 0, 0], a[1, -1, 0] = 0, np.nan
    summary = as_array(lu_factor("lu", tensor(a))[2])
    np.testing.assert_array_equal(summary[:, ::2], [[0, -np.inf], [np.nan, np.nan]])


@pytest.mark.parametrize("columns", [None, 1, 20])
@pytest.mark.parametrize("transpose", [False, True])
def test_a_wrong_order_stays_within_bounds(columns, transpose):
    lu, b = lightgrad.eye(20)[None], columns and lightgrad.ones(1, 20, columns)
    lu_solve(lu, (lightgrad.arange(20)[None] - 10) * 2**40, b, transpose)
    with pytest.raises(ShapeError, match="order"):
        lu_solve(lu, lightgrad.arange(19)[None], b, transpose)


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
