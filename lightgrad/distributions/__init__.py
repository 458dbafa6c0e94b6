"""Probability distributions, with reparameterised draws, transforms and KL divergences."""

# ruff: noqa: F401
from typing import TYPE_CHECKING

from lightgrad.distributions import constraint_registry, constraints, kl, transforms, utils
from lightgrad.distributions._base import (
    Distribution,
    ExponentialFamily,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
)
from lightgrad.distributions._continuous import (
    Cauchy,
    Chi2,
    Exponential,
    FisherSnedecor,
    Gamma,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    Laplace,
    LogNormal,
    Normal,
    Pareto,
    StudentT,
    Uniform,
    VonMises,
    Weibull,
)
from lightgrad.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    ContinuousBernoulli,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from lightgrad.distributions._multivariate import (
    Beta,
    Dirichlet,
    LKJCholesky,
    LogisticNormal,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from lightgrad.distributions.constraint_registry import biject_to, transform_to
from lightgrad.distributions.kl import kl_divergence, register_kl
from lightgrad.distributions.transforms import *  # noqa: F403

if not TYPE_CHECKING:
    __all__ = [name for name, value in globals().items() if name[0] != "_" and callable(value)]
