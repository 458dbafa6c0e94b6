"""Products with an operand that a batch shares, at sizes where they are stacked and summed as they go."""

import numpy as np
import pytest

import lightgrad

SHAPES = [
    ((70, 64), (9, 64, 1)),
    ((70, 64), (2, 5, 64, 3)),
    ((1, 1, 70, 64), (9, 64, 2)),
    ((3, 1, 20, 30), (3, 9, 30, 1)),
    ((3, 20, 30), (9, 3, 30, 2)),
    ((4, 1, 1, 20, 30), (5, 6, 30, 2)),
    ((70, 64), (0, 64, 1)),
    ((64,), (9, 64, 0)),
]


def summed_to(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


@pytest.mark.parametrize("shared_on_the_right", [False, True])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_values_and_gradients(rng, shapes, order, shared_on_the_right):
    a, b = (rng.integers(-3, 4, shape).astype(np.float32, order=order) for shape in shapes)
    if shared_on_the_right:
        a, b = b.mT, a.mT if a.ndim > 1 else a
    x, y = (lightgrad.from_numpy(array).requires_grad_() for array in (a, b))
    product, expected = x @ y, a @ b
    assert product.is_contiguous()
    np.testing.assert_array_equal(product.detach(), expected, strict=True)
    grad = rng.integers(-3, 4, expected.shape).astype(np.float32)
    (product + x @ y).backward(lightgrad.tensor(grad))  # the second adds into the first one's gradients
    if min(a.ndim, b.ndim) > 1:
        np.testing.assert_array_equal(x.grad, 2 * summed_to(grad @ b.mT, a.shape), strict=True)
        np.testing.assert_array_equal(y.grad, 2 * summed_to(a.mT @ grad, b.shape), strict=True)


def test_the_summed_gradient_has_a_derivative():
    operands = [lightgrad.randn(shape).double().requires_grad_() for shape in ((2, 1, 4, 4), (2, 3, 4, 1))]
    assert lightgrad.autograd.gradgradcheck(lightgrad.matmul, operands)


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: w @ x,
        lambda w, x: x.mT @ w[None],
        lambda w, x: lightgrad.einsum("...ij,...jk->...ik", w[None], x),
        lambda w, x: lightgrad.linalg.solve(w, x),
        lambda w, x: lightgrad.linalg.solve_triangular(w, x.mT, upper=True, left=False),
    ],
)
def test_no_matrix_is_made_for_each_member_of_the_batch(function):
    w, x = lightgrad.eye(64, requires_grad=True), lightgrad.ones(300, 64, 1)
    with lightgrad.autograd.profiler.profile() as profile:
        function(w, x).sum().backward()
    assert sum(row.bytes for row in profile.rows()) < 300 * w.nbytes / 2
