"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from lightgrad import special
from lightgrad._core.ops.elementwise import where
from lightgrad.distributions import _continuous as c
from lightgrad.distributions import _discrete as d
from lightgrad.distributions import _multivariate as m
from lightgrad.distributions._base import (
    Distribution,
    ExponentialFamily,
    Independent,
    TransformedDistribution,
)
from lightgrad.distributions.utils import _sum_rightmost, broadcast_all, euler_constant
from lightgrad.errors import ShapeError
from lightgrad.nn.functional import logsigmoid
from lightgrad.tensor import Tensor

__all__ = ["kl_divergence", "register_kl"]

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Any])

_KL_REGISTRY: dict[Any, Any] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator for `rule(p, q)`. The rule for p's nearest class is used, and among those for q's."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl: expected two classes, got {type_p!r} and {type_q!r}")

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        _dispatch_kl.cache_clear()
        return rule

    return register


@functools.cache
def _dispatch_kl(type_p: type, type_q: type) -> Any:
    fitting = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _KL_REGISTRY]
    return _KL_REGISTRY[fitting[0]] if fitting else _no_rule


def _no_rule(p: Distribution, q: Distribution) -> Tensor:
    raise NotImplementedError(f"kl_divergence: no rule for {type(p).__name__} and {type(q).__name__}")


def kl_divergence(p: Any, q: Any) -> Any:
    """The mean of log(p / q) under p, for each member of the batch."""
    return _dispatch_kl(p.__class__, q.__class__)(p, q)


def _weighted(chance: Tensor, log_ratio: Tensor, other_chance: Tensor) -> Tensor:
    term = chance * log_ratio.masked_fill(chance == 0, 0)
    return term.masked_fill((other_chance == 0) & (chance != 0), math.inf)


@register_kl(d.Bernoulli, d.Bernoulli)
def _one_trial(p: Any, q: Any) -> Tensor:
    success = _weighted(p.probs, logsigmoid(p.logits) - logsigmoid(q.logits), q.probs)
    return success + _weighted(1 - p.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits), 1 - q.probs)


@register_kl(d.Binomial, d.Binomial)
def _binomials(p: Any, q: Any) -> Any:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: no rule for a Binomial and one of more trials")
    each = p.probs * (p.logits - q.logits) + logsigmoid(-p.logits) - logsigmoid(-q.logits)
    return (p.total_count * each).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(c.Normal, c.Normal)
def _normals(p: Any, q: Any) -> Any:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio * ratio + shift * shift - 1) / 2 - ratio.log()


@register_kl(c.Laplace, c.Laplace)
def _laplaces(p: Any, q: Any) -> Any:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(c.Normal, c.Laplace)
def _normal_and_laplace(p: Any, q: Any) -> Any:
    z = (p.loc - q.loc) / p.scale / math.sqrt(2)
    mean_gap = p.scale * math.sqrt(2) * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_gap / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(c.Gumbel, c.Gumbel)
def _gumbels(p: Any, q: Any) -> Any:
    mean_tail = ((q.loc - p.loc) / q.scale + (1 + p.scale / q.scale).lgamma()).exp()
    return (p.mean - q.loc) / q.scale + mean_tail + q.scale.log() - p.entropy()


@register_kl(c.Pareto, c.Pareto)
def _paretos(p: Any, q: Any) -> Any:
    ratio = q.alpha / p.alpha
    return where(p.scale < q.scale, math.inf, q.alpha * (p.scale / q.scale).log() + ratio - ratio.log() - 1)


@register_kl(m.Dirichlet, m.Dirichlet)
def _dirichlets(p: Any, q: Any) -> Any:
    return q._log_norm() - p._log_norm() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


def _gaussians(p: Any, q: Any) -> Any:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence: events of shapes {tuple(p.event_shape)} and {tuple(q.event_shape)}")
    if isinstance(p, m.MultivariateNormal):
        trace = q._whitened_squares(p._unbroadcasted_scale_tril).sum(-1)
    else:
        if isinstance(q, m.MultivariateNormal):
            precisions = q.precision_matrix.diagonal(0, -2, -1)
        else:
            precisions = 1 / q.cov_diag - q._correction.square().sum(-2)
        trace = q._whitened_squares(p._unbroadcasted_cov_factor).sum(-1) + (p.cov_diag * precisions).sum(-1)
    distance = q._whitened_squares((p.loc - q.loc).unsqueeze(-1)).squeeze(-1)
    return (trace + distance - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        return _no_rule(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed_alike(p: TransformedDistribution, q: TransformedDistribution) -> Any:
    is_alike = p.transforms == q.transforms and p.event_shape == q.event_shape
    return kl_divergence(p.base_dist, q.base_dist) if is_alike else _no_rule(p, q)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Any:
    if type(p) is not type(q):
        return _no_rule(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent(q._natural_params)


# For a q whose log-density is simple, the divergence needs only p's entropy and some of its means.


def _to_normal(p: Any, q: Any) -> Any:
    divergence = (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance) + q.scale.log() + c.HALF_LOG_TAU
    return divergence - p.entropy()


def _to_uniform(p: Any, q: Any) -> Tensor:
    is_outside = (q.low > p.support.lower_bound) | (q.high < p.support.upper_bound)
    return where(is_outside, math.inf, q.entropy() - p.entropy())


_MEAN_LOGS: dict[type, Callable[[Any], Any]] = {
    m.Beta: lambda p: p._dirichlet._mean_log()[..., 0],
    c.Exponential: lambda p: -euler_constant - p.rate.log(),
    c.Gamma: lambda p: special.digamma(p.concentration) - p.rate.log(),
    c.Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    c.Uniform: lambda p: (special.xlogy(p.high, p.high) - special.xlogy(p.low, p.low)) / (p.high - p.low) - 1,
}


def _to_gamma(mean_log: Callable[[Any], Any], p: Any, q: Any) -> Any:
    divergence = q.rate * p.mean - p.entropy() - q.rate.log()
    if isinstance(q, c.Gamma):
        a = q.concentration
        divergence = divergence + a.lgamma() - (a - 1) * (mean_log(p) + q.rate.log())
    return where(p.low < 0, math.inf, divergence) if isinstance(p, c.Uniform) else divergence


def _infinite(p: Any, q: Any) -> Tensor:
    """p draws what q cannot."""
    like = broadcast_all(p.mean, q.mean)[0]
    return like.new_full(like.shape, math.inf)


_WITHIN_FAMILY: dict[type, Callable[[Any, Any], Any]] = {
    m.Beta: lambda p, q: _dirichlets(p._dirichlet, q._dirichlet),
    d.Categorical: lambda p, q: _weighted(p.probs, p.logits - q.logits, q.probs).sum(-1),
    c.Cauchy: lambda p, q: (
        ((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)
    ).log(),
    d.Geometric: lambda p, q: -p.entropy() - (-q.probs).log1p() / p.probs - q.logits,
    c.HalfNormal: lambda p, q: _normals(p.base_dist, q.base_dist),
    d.OneHotCategorical: lambda p, q: kl_divergence(p._categorical, q._categorical),
    d.Poisson: lambda p, q: special.xlogy(p.rate, p.rate / q.rate) - p.rate + q.rate,
    m.Wishart: lambda p, q: p._cross_entropy(q) - p.entropy(),
}
_LINE, _GAMMAS = (c.Normal, c.Laplace, c.Gumbel), (c.Gamma, c.Exponential)
_GAUSSIANS = (m.MultivariateNormal, m.LowRankMultivariateNormal)
_FROM_TABLES: dict[Any, Any] = {
    **{(p, p): rule for p, rule in _WITHIN_FAMILY.items()},
    **{(p, q): _gaussians for p in _GAUSSIANS for q in _GAUSSIANS},
    **{(p, c.Normal): _to_normal for p in (c.Laplace, c.Gumbel, *_MEAN_LOGS)},
    **{(p, c.Uniform): _to_uniform for p in (m.Beta, c.Uniform)},
    **{(p, q): functools.partial(_to_gamma, mean) for p, mean in _MEAN_LOGS.items() for q in _GAMMAS},
    **{(p, q): _infinite for p in (*_LINE, *_GAMMAS, c.Pareto) for q in (m.Beta, c.Uniform)},
    **{(p, c.Pareto): _infinite for p in (*_LINE, *_GAMMAS, m.Beta)},
    **{(p, q): _infinite for p in _LINE for q in _GAMMAS},
}
_KL_REGISTRY |= _FROM_TABLES
