"""Values and gradients of every closed form, against PyTorch's."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad import distributions as D
from tests.distributions.families import FAMILIES, leaves, squared

ATTRIBUTES = "mean mode variance stddev probs logits scale_tril covariance_matrix precision_matrix".split()  # noqa: SIM905


def assert_alike(torch, compute, tolerance=1e-9):
    """`compute(library, leaves)` has one result and one gradient in both, or neither implements it."""
    results = []
    for library in (lightgrad, torch):
        x = leaves(library)
        try:
            value = compute(library, x)
        except (NotImplementedError, AttributeError):
            results.append({})
            continue
        results.append({"value": value.detach().numpy()})
        if value.requires_grad and value.isfinite().all():
            value.backward(library.tensor(np.random.default_rng(1).normal(size=value.shape)))
        for name, leaf in vars(x).items():
            if library.is_tensor(leaf) and value.isfinite().all():
                results[-1][name] = np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy()
    assert results[0].keys() == results[1].keys()
    for name, expected in results[1].items():
        np.testing.assert_allclose(
            results[0][name], expected, tolerance, tolerance, strict=True, err_msg=name
        )


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("expanded", [False, True])
def test_family(torch, name, expanded):
    def made(library, x):
        made = FAMILIES[name](library.distributions, x)
        return made.expand((2, *made.batch_shape)) if expanded else made

    ours, theirs = made(lightgrad, leaves(lightgrad)), made(torch, leaves(torch))
    for trait in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, trait) == getattr(theirs, trait)
    draws, model = ours.sample((2,)), theirs.sample((2,)).numpy()
    assert (draws.shape, draws.numpy().dtype, draws.requires_grad) == (model.shape, model.dtype, False)
    assert not ours.has_rsample or ours.rsample().requires_grad

    tolerance = 1e-6 if name == "VonMises" else 1e-9  # PyTorch's Bessel functions here are short polynomials
    for attribute in ATTRIBUTES:
        if (name, attribute) != ("Kumaraswamy", "mode"):  # see test_distribution.py
            assert_alike(torch, lambda lib, x, at=attribute: getattr(made(lib, x), at) * 1.0, tolerance)
    assert_alike(torch, lambda lib, x: made(lib, x).log_prob(lib.tensor(draws.numpy())), tolerance)
    assert_alike(torch, lambda lib, x: made(lib, x).cdf(lib.tensor(draws.numpy())).detach())
    assert_alike(torch, lambda lib, x: made(lib, x).icdf(x.p))
    assert_alike(torch, lambda lib, x: made(lib, x).enumerate_support(expanded))
    if name != "Multinomial":  # PyTorch's is in float32
        assert_alike(torch, lambda lib, x: made(lib, x).entropy())


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_draws_repeat_and_survive_copying(name, dtype):
    x = leaves(lightgrad, dtype)
    detached = type("Leaves", (), {key: v.detach() for key, v in vars(x).items() if lightgrad.is_tensor(v)})
    made = FAMILIES[name](D, detached)
    draws = []
    for twin in (made, copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        lightgrad.manual_seed(3)
        draws.append(twin.sample((3,)))
    assert draws[0].equal(draws[1]) and draws[0].equal(draws[2]) and not made.sample((3,)).equal(draws[0])
    assert made.log_prob(draws[0]).dtype is getattr(lightgrad, dtype)
    assert repr(made).startswith(type(made).__name__)


def others(x):
    return type("Leaves", (), {key: v * 0.9 + 0.05 for key, v in vars(x).items() if hasattr(v, "grad")})


def test_divergences(torch):
    registry, compared = D.kl._KL_REGISTRY, 0
    kinds = {name: type(make(D, leaves(lightgrad))) for name, make in FAMILIES.items()}
    for p, q in itertools.product(FAMILIES, repeat=2):
        if ((kinds[p], kinds[q]) in registry or p == q) and p != "Wishart":  # see test_distribution.py

            def divergence(library, x, p=p, q=q):
                package = library.distributions
                return package.kl_divergence(FAMILIES[p](package, x), FAMILIES[q](package, others(x)))

            assert_alike(torch, divergence, 1e-6 if "Gumbel" in (p, q) else 1e-9)
            compared += 1
    assert compared > 90


TRANSFORMS = {
    "Abs": lambda D, x: D.AbsTransform(),
    "Affine": lambda D, x: D.AffineTransform(x.vector, -x.weights[0], event_dim=1),
    "Affine-numbers": lambda D, x: D.AffineTransform(1, -2.5),
    "Cat": lambda D, x: D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 3]),
    "Compose": lambda D, x: D.ComposeTransform(
        [D.SigmoidTransform(), D.StickBreakingTransform(), D.ExpTransform()]
    ),
    "CorrCholesky": lambda D, x: D.ComposeTransform(
        [D.ReshapeTransform((2, 3, 4), (4, 6)), D.CorrCholeskyTransform()]
    ),
    "Cumulative": lambda D, x: D.CumulativeDistributionTransform(D.Normal(x.vector[0], 2)),
    "Independent": lambda D, x: D.IndependentTransform(D.SoftplusTransform(), 2),
    "Power": lambda D, x: D.ComposeTransform([D.ExpTransform(), D.PowerTransform(x.weights)]),
    "Softmax": lambda D, x: D.SoftmaxTransform(),
    "Stack": lambda D, x: D.StackTransform([D.ExpTransform(), D.SigmoidTransform()]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(torch, name):
    def made(library, x):
        return TRANSFORMS[name](library.distributions, x)

    assert_alike(torch, lambda lib, x: made(lib, x)(x.vector))
    assert_alike(torch, lambda lib, x: made(lib, x).inv(made(lib, x)(x.vector)))
    assert_alike(torch, lambda lib, x: (t := made(lib, x)).log_abs_det_jacobian(x.vector, t(x.vector)))
    assert_alike(torch, lambda lib, x: (t := made(lib, x)).inv.log_abs_det_jacobian(t(x.vector), x.vector))
    ours, theirs = made(lightgrad, leaves(lightgrad)), made(torch, leaves(torch))
    assert (shape := ours.forward_shape((2, 3, 4))) == theirs.forward_shape((2, 3, 4))
    assert ours.inverse_shape(shape) == (2, 3, 4)
    for trait in (lambda t: t.bijective, lambda t: t.domain.event_dim, lambda t: t.codomain.event_dim):
        assert trait(ours) == trait(theirs)
    assert ours == ours.inv.inv and ours != ours.inv


CONSTRAINTS = {
    **{name: lambda c, x, name=name: getattr(c, name) for name in D.constraints.__all__},
    "cat": lambda c, x: c.cat([c.positive, c.real], -1, [1, 3]),
    "stack": lambda c, x: c.stack([c.positive, c.real, c.unit_interval]),
    "independent": lambda c, x: c.independent(c.positive, 1),
    **{
        name: lambda c, x, name=name: getattr(c, name)(x.b[0])
        for name in ("greater_than", "less_than", "multinomial")
    },
    "greater_than_eq": lambda c, x: c.greater_than_eq(1),
    **{
        name: lambda c, x, name=name: getattr(c, name)(0, 1.5)
        for name in ("interval", "half_open_interval", "integer_interval")
    },
}


@pytest.mark.parametrize("name", [name for name in CONSTRAINTS if name.islower() and "dependent" not in name])
def test_constraint(torch, name):
    def made(library, x):
        return CONSTRAINTS[name](library.distributions.constraints, x)

    def checked(library, x):
        eye = library.eye(4, dtype=x.root.dtype).expand(3, 4, 4)
        values = (x.root, x.root.tril().round(), squared(x.root), -squared(x.root), eye, x.root.softmax(-1))
        return library.stack([made(library, x).check(value) for value in values])

    assert_alike(torch, checked)
    for registry in ("biject_to", "transform_to"):

        def mapped(library, x, registry=registry):
            transform = getattr(library.distributions, registry)(made(library, x))
            value = transform(x.root[..., :3] if name == "corr_cholesky" else x.root)
            return library.cat([value.flatten(), transform.inv(value).flatten()])

        assert_alike(torch, mapped)
