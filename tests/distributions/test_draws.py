"""Seeded draws against SciPy's distributions, and their gradients against the definition."""

import numpy as np
import pytest

import lightgrad
from lightgrad import distributions as D
from lightgrad import tensor
from lightgrad.errors import AutogradError

stats = pytest.importorskip("scipy.stats")

COUNT = 4000
WEIGHTS = [0.2, 0.0, 0.5, 0.3]
COVARIANCE = [[2.0, 0.6], [0.6, 1.0]]


def first(draws):
    return draws.flatten(1)[:, 0]


def summed(draws):
    return draws.sum(-1)


CONTINUOUS = [
    (lambda: D.Beta(0.5, 3), stats.beta(0.5, 3)),
    (lambda: D.Cauchy(1, 2), stats.cauchy(1, 2)),
    (lambda: D.Chi2(3), stats.chi2(3)),
    (lambda: D.ContinuousBernoulli(logits=-2), stats.truncexpon(2, scale=0.5)),
    (lambda: D.ContinuousBernoulli(0.5), stats.uniform()),
    (lambda: D.Dirichlet(tensor([0.3, 1, 2])), stats.beta(0.3, 3), first),
    (lambda: D.Exponential(2), stats.expon(scale=0.5)),
    (lambda: D.FisherSnedecor(3, 7), stats.f(3, 7)),
    (lambda: D.Gamma(0.2, 2), stats.gamma(0.2, scale=0.5)),
    (lambda: D.Gamma(50, 2), stats.gamma(50, scale=0.5)),
    (lambda: D.Gumbel(1, 2), stats.gumbel_r(1, 2)),
    (lambda: D.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (lambda: D.HalfNormal(2), stats.halfnorm(scale=2)),
    (lambda: D.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
    (lambda: D.Kumaraswamy(2, 3), stats.beta(1, 3), lambda x: x**2),
    (lambda: D.Laplace(1, 2), stats.laplace(1, 2)),
    (lambda: D.LKJCholesky(4, 1.5), stats.beta(2.5, 2.5, -1, 2), lambda x: (x @ x.mT)[:, 3, 2]),
    (lambda: D.LKJCholesky(4, 1.5), stats.beta(2.5, 2.5, -1, 2), lambda x: (x @ x.mT)[:, 1, 0]),
    (lambda: D.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (
        lambda: D.LowRankMultivariateNormal(*map(tensor, ([1.0, 2], [[1.0], [2]], [3.0, 4]))),
        stats.norm(3, 4),
        summed,
    ),
    (lambda: D.MultivariateNormal(tensor([1.0, 2]), tensor(COVARIANCE)), stats.norm(3, 4.2**0.5), summed),
    (lambda: D.Normal(1, 2), stats.norm(1, 2)),
    (lambda: D.Pareto(2, 3), stats.pareto(3, scale=2)),
    (lambda: D.RelaxedBernoulli(tensor(2.0), logits=1), stats.logistic(0.5, 0.5), lambda x: x.logit()),
    (lambda: D.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (lambda: D.Uniform(-1, 3), stats.uniform(-1, 4)),
    (lambda: D.VonMises(0, 2), stats.vonmises(2)),
    (lambda: D.Weibull(2, 3), stats.weibull_min(3, scale=2)),
    (lambda: D.Wishart(3.5, tensor(COVARIANCE)), stats.chi2(3.5, scale=4.2), lambda x: x.sum((1, 2))),
]
CHOICE = stats.rv_discrete(values=(range(4), WEIGHTS))
DISCRETE = [
    (lambda: D.Bernoulli(0.3), stats.bernoulli(0.3)),
    (lambda: D.Binomial(9, 0.3), stats.binom(9, 0.3)),
    (lambda: D.Categorical(logits=tensor([WEIGHTS, WEIGHTS[::-1]]).log()), CHOICE, first),
    (lambda: D.Geometric(0.3), stats.geom(0.3, -1)),
    (
        lambda: D.MixtureSameFamily(D.Categorical(tensor(WEIGHTS)), D.Normal(lightgrad.arange(4), 1e-3)),
        CHOICE,
        lightgrad.round,
    ),
    (lambda: D.Multinomial(9, tensor(WEIGHTS)), stats.binom(9, 0.2), first),
    (lambda: D.NegativeBinomial(2.5, 0.4), stats.nbinom(2.5, 0.6)),
    (lambda: D.OneHotCategorical(tensor(WEIGHTS)), CHOICE, lambda x: x.argmax(-1)),
    (lambda: D.Poisson(3.5), stats.poisson(3.5)),
    (lambda: D.RelaxedOneHotCategorical(tensor(0.5), tensor(WEIGHTS)), CHOICE, lambda x: x.argmax(-1)),
]


def drawn(make, reduce=lambda draws: draws):
    return reduce(make().sample((COUNT,))).double().numpy()


@pytest.mark.parametrize("case", CONTINUOUS, ids=lambda case: case[1].dist.name)
def test_continuous_draws(case):
    assert stats.kstest(drawn(case[0], *case[2:]), case[1].cdf).pvalue > 1e-3


@pytest.mark.parametrize("case", DISCRETE)
def test_discrete_draws(case):
    draws, points = drawn(case[0], *case[2:]), np.arange(-1, 20)
    assert np.abs((draws[:, None] <= points).mean(0) - case[1].cdf(points)).max() < 1.95 / COUNT**0.5


@pytest.mark.parametrize("concentration", [0.05, 0.7, 1, 5, 19.9, 20, 300, 1e5])
def test_a_gamma_draw_keeps_its_quantile(concentration):
    a = lightgrad.full((500,), float(concentration), dtype=lightgrad.float64, requires_grad=True)
    draws = D.Gamma(a, 1).rsample()
    draws.sum().backward()
    step, shares = concentration * 1e-6, stats.gamma.cdf(draws.detach().numpy(), concentration)
    above, below = (stats.gamma.ppf(shares, concentration + sign * step) for sign in (1, -1))
    np.testing.assert_allclose(a.grad.numpy(), (above - below) / (2 * step), rtol=1e-6)


@pytest.mark.parametrize(
    "make", [lambda x: D.Beta(x[0], x[1]), D.Dirichlet, lambda x: D.InverseGamma(x[2], x[0])]
)
def test_gradients_of_draws_average_to_those_of_the_mean(make):
    x = tensor([0.5, 2.0, 6.0], requires_grad=True)
    (expected,) = lightgrad.autograd.grad(make(x).mean.flatten()[0], x)
    (found,) = lightgrad.autograd.grad(make(x).rsample((20000,)).reshape(20000, -1)[:, 0].mean(), x)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=0.05)


def test_tiny_concentrations_give_valid_draws():
    a = lightgrad.full((3,), 1e-4, requires_grad=True)
    for made in (D.Dirichlet(a), D.Beta(a, a), D.Gamma(a, 1)):
        draws = made.rsample((200,))
        assert made.log_prob(draws).isfinite().all()
        assert lightgrad.autograd.grad(draws.square().sum(), a)[0].isfinite().all()
    assert D.Dirichlet(a).sample((200,)).amax(-1).median() > 0.99


def test_a_gamma_draw_has_no_second_derivative():
    a = tensor(2.0, requires_grad=True)
    (slope,) = lightgrad.autograd.grad(D.Gamma(a, 1).rsample(), a, create_graph=True)
    with pytest.raises(AutogradError):
        slope.backward()
