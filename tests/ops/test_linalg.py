"""What the op table cannot say about linear algebra."""

from functools import partial

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError


def test_the_extra_singular_vectors_have_no_gradient():
    with pytest.raises(AutogradError, match="full_matrices"):
        lightgrad.linalg.svd(lightgrad.randn(4, 2, requires_grad=True)).U.sum().backward()


def test_linalg_errors_can_be_caught_as_in_pytorch_and_numpy():
    assert issubclass(lightgrad.linalg.LinAlgError, RuntimeError)
    assert issubclass(lightgrad.linalg.LinAlgError, np.linalg.LinAlgError)


@pytest.mark.parametrize("nullity", [0, 1, 2, 3])
def test_the_second_derivative_of_an_ill_conditioned_determinant(rng, nullity):
    """Moving a matrix in two rows changes its determinant by a product, which a difference finds exactly."""
    n = 40
    u, v = (np.linalg.qr(rng.standard_normal((n, n))).Q for _ in range(2))
    matrix = u * ([1.0] * (n - 4) + [1e-9] + [1.0] * (3 - nullity) + [0.0] * nullity) @ v
    first, second = (np.outer(np.eye(n)[row], rng.standard_normal(n)) for row in (3, 7))
    a = lightgrad.tensor(matrix, requires_grad=True)
    (slopes,) = lightgrad.autograd.grad(lightgrad.linalg.det(a), a, create_graph=True)
    (curvatures,) = lightgrad.autograd.grad(slopes, a, lightgrad.tensor(first))
    corners = np.linalg.det([matrix + first + second, matrix + first, matrix + second, matrix])
    assert (curvatures.numpy() * second).sum() == pytest.approx(corners @ [1, -1, -1, 1], abs=1e-13)


def test_the_third_derivative_of_a_singular_determinant():
    a = lightgrad.zeros(3, 3, dtype=lightgrad.float64, requires_grad=True)
    value = lightgrad.linalg.det(a)
    for place in ((0, 1), (1, 0), (2, 2)):
        value = lightgrad.autograd.grad(value, a, create_graph=True)[0][place]
    assert value.item() == pytest.approx(-1)


def test_a_matrix_that_float32_cannot_factor_is_factored_in_float64():
    a = np.array([[3, 5], [5, np.nextafter(np.float32(25 / 3), np.float32(9))]], np.float32)
    a = np.stack([a * np.float32(scale) for scale in np.linspace(1, 2, 200)])
    a = a[np.linalg.eigvalsh(a.astype(np.float64))[:, 0] > 0]
    assert lightgrad._core.ops.linalg.cholesky(lightgrad.tensor(a)).isnan().any()
    expected = np.linalg.cholesky(a.astype(np.float64))
    np.testing.assert_allclose(lightgrad.linalg.cholesky(lightgrad.tensor(a)), expected, rtol=1e-6)


def test_a_zero_on_the_diagonal_of_a_triangle_raises():
    a, b = lightgrad.tensor([[1.0, 2.0], [3.0, 0.0]]), lightgrad.ones(2, 1)
    with pytest.raises(lightgrad.linalg.LinAlgError, match="singular"):
        lightgrad.linalg.solve_triangular(a, b, upper=True)
    assert lightgrad.linalg.solve_triangular(a, b, upper=True, unitriangular=True).tolist() == [[-1], [1]]


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.float64])
@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_singular_matrices_of_small_integers_are_found(rng, n, dtype):
    for matrix in rng.integers(-3, 4, (20, n, n - 1)) @ rng.integers(-2, 3, (20, n - 1, n)):
        a = lightgrad.tensor(matrix, dtype=dtype)
        assert lightgrad.linalg.det(a) == 0
        assert [part.item() for part in lightgrad.linalg.slogdet(a)] == [0, -np.inf]
        with pytest.raises(lightgrad.linalg.LinAlgError, match="singular"):
            lightgrad.linalg.inv(a)


def test_only_a_whole_determinant_overflows():
    def matrix(*diagonal):
        return lightgrad.tensor(np.diag(diagonal))

    assert lightgrad.linalg.det(matrix(1e300, 1e300, 1e-300, -1e-299)).item() == pytest.approx(-10)
    assert lightgrad.linalg.det(matrix(1e300, -1e300)).item() == -np.inf
    sign, logarithm = lightgrad.linalg.slogdet(matrix(1e-300, -1e-300))
    assert (sign.item(), logarithm.item()) == (-1, pytest.approx(-600 * np.log(10)))


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100, 2.0**-120])
@pytest.mark.parametrize("scaled", ["all", "rows", "columns", "both, inversely", "one right-hand side"])
@pytest.mark.parametrize("triangular", [False, True])
def test_no_scale_makes_flushed_denormals_count(rng, scale, scaled, triangular):
    n = 40
    a, x = np.eye(n) + np.triu(rng.standard_normal((n, n))) / 500, rng.standard_normal((n, 2))
    some, ones = np.where(np.arange(n) % 3, 1, scale)[:, None], np.ones((n, 1))
    rows, unknowns, sides = {
        "all": (scale, ones, 1),
        "rows": (some, ones, 1),
        "columns": (1, 1 / some, 1),
        "both, inversely": (some, some, 1),
        "one right-hand side": (1, ones, [1, scale]),
    }[scaled]
    operands = [lightgrad.tensor(m).float() for m in (rows * a / unknowns.T, rows * (a @ x) * sides)]
    solve = partial(lightgrad.linalg.solve_triangular, upper=True) if triangular else lightgrad.linalg.solve
    np.testing.assert_allclose(solve(*operands).numpy() / unknowns / sides, x, atol=3e-6)


@pytest.mark.parametrize("pivot", [1e-12, 0.0])
def test_the_derivatives_of_a_determinant_whose_tiny_pivot_comes_first(pivot):
    a = lightgrad.tensor(np.array([[pivot, 1, 2], [0, 3, 4], [0, 5, 7]]), requires_grad=True)
    assert lightgrad.autograd.gradcheck(lightgrad.linalg.det, a)
    assert lightgrad.autograd.gradgradcheck(lightgrad.linalg.det, a)
