"""Triangular solves and factorisations, on several blocks, and products of shared matrices."""

import numpy as np
import pytest

import lightgrad
from lightgrad import linalg
from tests.cuda.comparing import assert_agrees, normal


def dominant(*shape, dtype):
    return normal(*shape, dtype=dtype) / 20 + 2 * np.eye(shape[-1], dtype=dtype)


@pytest.mark.parametrize(("dtype", "unit"), [("float32", False), ("float64", True)])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
def test_triangular_solves(dtype, unit, upper, left):
    assert_agrees(
        lambda a, b: linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit),
        dominant(2, 70, 70, dtype=dtype),
        normal(3, 1, *((70, 2) if left else (2, 70)), dtype=dtype),
    )


@pytest.mark.parametrize(("dtype", "upper"), [("float32", False), ("float64", True)])
@pytest.mark.parametrize("shape", [(2, 70, 70), (3, 3), (0, 40, 40)])
def test_the_cholesky_factor(shape, dtype, upper):
    assert_agrees(lambda a: linalg.cholesky(a, upper=upper), dominant(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 40, 40), (3, 3), (0, 40, 40), (2, 0, 0)])
def test_what_is_built_on_lu(shape, dtype):
    a = np.roll(dominant(*shape, dtype=dtype), 1, -2) / 2
    assert_agrees(linalg.solve, a, normal(*shape[:-1], 2, dtype=dtype))
    for function in (linalg.inv, linalg.det, lambda a: linalg.slogdet(a).logabsdet):
        assert_agrees(function, a)


def test_a_singular_matrix_raises_and_nan_spreads():
    a = lightgrad.eye(40, device="cuda")
    a[1, 1] = 0
    assert [part.item() for part in linalg.slogdet(a)] == [0, -np.inf]
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(a)
    a[35, 1] = np.nan
    assert linalg.det(a).isnan()


def test_a_failure_in_an_early_block_raises():
    a = lightgrad.eye(70, device="cuda")
    a[1, 1] = 0
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.cholesky(a)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_matrix_that_a_batch_shares(columns):
    assert_agrees(
        lambda w, x: w @ x, normal(70, 64, dtype="float64"), normal(9, 64, columns, dtype="float64")
    )
