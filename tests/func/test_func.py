from collections import namedtuple

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from lightgrad.func import grad, hessian, jacrev, jvp, value_and_grad, vjp


def tensor(values, requires_grad=False):
    return lightgrad.tensor(values, dtype=lightgrad.float64, requires_grad=requires_grad)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def cubes(x):
    return (x**3).sum()


@pytest.fixture
def optimize():
    return pytest.importorskip("scipy.optimize")


def test_rosenbrock_matches_scipy(optimize, rng):
    x, direction = rng.normal(size=(2, 5))
    value, gradient = value_and_grad(rosenbrock)(x)
    assert type(value) is float and value == pytest.approx(optimize.rosen(x))
    np.testing.assert_allclose(gradient, optimize.rosen_der(x), strict=True)
    np.testing.assert_allclose(hessian(rosenbrock)(x), optimize.rosen_hess(x), strict=True)
    product = jvp(grad(rosenbrock), (x,), (direction,))[1]
    np.testing.assert_allclose(product, optimize.rosen_hess_prod(x, direction), strict=True)


@pytest.mark.parametrize("method", [None, "L-BFGS-B", "SLSQP", "trust-exact"])
def test_minimize(optimize, method):
    options = {"hess": hessian(rosenbrock)} if method == "trust-exact" else {}
    found = optimize.minimize(
        value_and_grad(rosenbrock), [0, 0, 0], jac=True, method=method, tol=1e-8, **options
    )
    np.testing.assert_allclose(found.x, 1, atol=1e-3)


def test_least_squares_with_data_as_arguments(optimize):
    def residuals(parameters, times, measured):
        return parameters[0] * (-parameters[1] * times).exp() - measured

    times = np.linspace(0, 2, 9)
    found = optimize.least_squares(
        lambda *args: residuals(*map(tensor, args)).numpy(),
        [1, 1],
        jacrev(residuals),
        args=(times, 3 * np.exp(-0.5 * times)),
    )
    np.testing.assert_allclose(found.x, [3, 0.5], rtol=1e-6)


def test_answers_in_kind():
    value, gradient = value_and_grad(cubes)(tensor([1, 2]))
    assert (value.item(), gradient.tolist()) == (9, [3, 12])
    assert not value.requires_grad and not gradient.requires_grad
    np.testing.assert_array_equal(grad(cubes)(np.float32([1, 2])), np.float32([3, 12]), strict=True)
    assert value_and_grad(cubes)(0.1) == pytest.approx((0.001, 0.03), rel=1e-14)
    assert type(grad(cubes)(2.0)) is float


def test_unusual_arrays_and_writes_leave_the_callers_data_alone():
    x = np.arange(4.0)
    assert grad(lambda x: x.mul_(2).square().sum())(x[::-1]).tolist() == [24, 16, 8, 0]
    assert x.tolist() == [0, 1, 2, 3]
    assert grad(cubes)(np.broadcast_to(2.0, (2,))).tolist() == [12, 12]


def test_argnums_and_other_arguments():
    def function(a, b, log, *, power):
        log.append("called")
        return (a.square() * b**power).sum()

    a, b, log = np.array([2.0]), np.array([3.0]), []
    assert grad(function, 1)(a, b, log, power=2).tolist() == [24]
    by_b, by_a = grad(function, (-2, 0))(a, b, log, power=2)
    assert (by_b.tolist(), by_a.tolist(), len(log)) == ([24], [36], 2)


def test_same_tensor_twice_and_captured():
    x = tensor(3, requires_grad=True)
    assert [g.item() for g in grad(lambda a, b: a * b * b * x, (0, 1))(x, x)] == [27, 54]


def test_nested_containers():
    Layer = namedtuple("Layer", "weight bias")
    parameters = {"layers": [Layer(np.array([2.0]), None)], "scale": (3.0,), "unused": np.ones((1, 2))}
    gradient = grad(lambda p: (p["layers"][0].weight ** 2).sum() * p["scale"][0])(parameters)
    assert gradient["layers"][0].weight.tolist() == [12] and gradient["layers"][0].bias is None
    assert gradient["scale"] == (4.0,) and gradient["unused"].tolist() == [[0, 0]]


def test_has_aux():
    def function(x):
        return cubes(x), {"double": 2 * x, "note": "text"}

    x = np.array([1.0, 2.0])
    (value, aux), gradient = value_and_grad(function, has_aux=True)(x)
    assert value == 9 and gradient.tolist() == [3, 12] and aux["note"] == "text"
    for found in (
        aux,
        grad(function, has_aux=True)(x)[1],
        jacrev(function, has_aux=True)(x)[1],
        vjp(function, x, has_aux=True)[2],
        jvp(function, (x,), (x,), has_aux=True)[2],
    ):
        np.testing.assert_array_equal(found["double"], 2 * x, strict=True)


def test_transforms_nest():
    assert grad(grad(grad(lightgrad.sin)))(1.0) == pytest.approx(-np.cos(1), rel=1e-14)
    fourth = grad(grad(grad(grad(lambda x: x**5))))(tensor(2))
    assert fourth.item() == 240 and not fourth.requires_grad
    assert grad(lambda x: jvp(lambda y: y**3, (x,), (x,))[1])(2.0) == 36  # of 3 x³
    assert grad(lambda v: vjp(lambda y: y**3, 2.0)[1](v * v)[0])(5.0) == 120  # of 12 v²


def test_inner_derivative_does_not_confuse_the_variables():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * x * y)(np.array(7.0)))(3.0) == 6
    assert not grad(lambda x: x * grad(lambda y: x * y * y)(2.0))(tensor(3)).requires_grad


def test_under_no_grad():
    x = tensor([1, 2], requires_grad=True)
    with lightgrad.no_grad():
        gradient, second = grad(cubes)(x), hessian(cubes)(x)
        slope = jvp(cubes, (x,), (x,))[1]
        assert not lightgrad.is_grad_enabled()
    assert (gradient.tolist(), second.tolist(), slope.item()) == ([3, 12], [[6, 0], [0, 12]], 27)
    assert not (gradient.requires_grad or second.requires_grad or slope.requires_grad)


def test_no_grad_attribute_changes_and_answers_can_be_differentiated():
    x, w = tensor([1, 2], requires_grad=True), tensor(3, requires_grad=True)
    squared = w * w
    penalty = grad(lambda x: squared * cubes(x))(x.detach()).sum()  # 15 w²
    own = grad(cubes)(x).sum()
    assert x.grad is None and w.grad is None
    (penalty + own).backward()
    assert w.grad.item() == 90 and x.grad.tolist() == [6, 12]


def test_constant_and_linear_functions_give_zeros():
    def constant(x):
        return tensor(4)

    x = np.ones(2)
    assert grad(constant)(x).tolist() == jacrev(constant)(x).tolist() == [0, 0]
    assert vjp(constant, x)[1](1.0)[0].tolist() == [0, 0]
    assert jvp(constant, (x,), (x,)) == (4, 0)
    assert hessian(constant)(x).tolist() == hessian(lightgrad.sum)(x).tolist() == [[0, 0], [0, 0]]
    assert jacrev(lambda x: x[:0])(x).shape == (0, 2)


def test_pullback_can_be_used_again_after_the_arrays_change():
    x = np.array([0.0, 0.0])
    value, pullback = vjp(lightgrad.exp, x)
    x += 1
    value += 1
    assert [pullback(np.array([1.0, n]))[0].tolist() for n in (2, 3)] == [[1, 2], [1, 3]]


def test_against_pytorch(torch, rng):
    def model(x, weight):
        hidden = (x @ weight).tanh()
        return hidden.softmax(-1), hidden.square().sum()

    def energy(x, weight):
        return model(x, weight)[1]

    arrays = [rng.normal(size=shape) for shape in ((2, 3), (3, 4), (2, 3), (3, 4), (2, 4), ())]
    ours, theirs = (tuple(map(lib.tensor, arrays)) for lib in (lightgrad, torch))
    oracle = torch.autograd.functional
    pairs = [
        *zip(jacrev(model, (0, 1))(*ours[:2]), oracle.jacobian(model, theirs[:2]), strict=True),
        *zip(hessian(energy, (0, 1))(*ours[:2]), oracle.hessian(energy, theirs[:2]), strict=True),
        (jvp(model, ours[:2], ours[2:4])[1], oracle.jvp(model, theirs[:2], theirs[2:4])[1]),
        (vjp(model, *ours[:2])[1](ours[4:]), oracle.vjp(model, theirs[:2], theirs[4:])[1]),
    ]
    for found, expected in pairs:
        for block, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(block.numpy(), reference.numpy(), rtol=1e-9, atol=1e-12, strict=True)


def test_jvp_through_fused_ops_matches_differences(rng):
    def block(x):
        q, k = lightgrad.rope(F.rms_norm(x, (4,)), x)
        return F.swiglu(F.scaled_dot_product_attention(q, k, x, is_causal=True), x)

    x, direction = rng.normal(size=(2, 1, 2, 3, 4))
    difference = (block(tensor(x + 1e-6 * direction)) - block(tensor(x - 1e-6 * direction))) / 2e-6
    np.testing.assert_allclose(jvp(block, (x,), (direction,))[1], difference.numpy(), atol=1e-7)


def test_cotangents_match_by_key():
    pullback = vjp(lambda x: {"a": x, "b": 10 * x}, 1.0)[1]
    assert pullback({"b": 1.0, "a": 2.0}) == (12,)
    with pytest.raises(ArgumentError, match="nested as"):
        pullback({"a": 1.0})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: grad(lightgrad.sin)(x), ShapeError, r"scalar, got shape \(2,\)"),
        (lambda x: grad(lambda x: x.sum().item())(x), TypeError, "must return tensors, got float"),
        (lambda x: grad(lambda x: None)(x), TypeError, "must return tensors"),
        (lambda x: grad(lambda x: (x.sum(), x))(x), TypeError, "has_aux"),
        (lambda x: grad(cubes, has_aux=True)(x), TypeError, "pair"),
        (lambda x: grad(cubes)(x.astype(int)), DTypeError, "floating point"),
        (lambda x: grad(cubes)("text"), TypeError, "str"),
        (lambda x: grad(cubes, 1)(x), OutOfRangeError, "argnums=1"),
        (lambda x: grad(cubes, (0, 0))(x), ArgumentError, "distinct"),
        (lambda x: grad(x), TypeError, "function"),
        (lambda x: jvp(cubes, x, x), TypeError, "tuples"),
        (lambda x: jvp(cubes, (x,), (x[:1],)), ShapeError, "tangents"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones(2))
    assert isinstance(grad(cubes)(np.ones(2)), np.ndarray) and lightgrad.is_grad_enabled()
