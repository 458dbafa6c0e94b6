"""Families of counts and choices, and the relaxed choices that can be differentiated."""

from __future__ import annotations

import math
from typing import Any

from lightgrad import special
from lightgrad._core.ops.elementwise import where
from lightgrad.distributions import _draws, constraints
from lightgrad.distributions._base import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    TransformedDistribution,
)
from lightgrad.distributions._continuous import of_base, parameters
from lightgrad.distributions.constraints import nonnegative_integer, real, real_vector, simplex, unit_interval
from lightgrad.distributions.transforms import ExpTransform, SigmoidTransform
from lightgrad.distributions.utils import broadcast_all, lazy_property, probs_to_logits
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional import binary_cross_entropy_with_logits, logsigmoid, one_hot
from lightgrad.ops.basics import expect_tensor, floating
from lightgrad.ops.creation import arange, eye
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Tensor


def _given(owner: Distribution, probs: Any, logits: Any) -> tuple[str, Any]:
    if (probs is None) == (logits is None):
        raise ArgumentError(f"{type(owner).__name__}: give either probs or logits")
    return ("logits", logits) if probs is None else ("probs", probs)


def _across_batch(owner: Distribution, values: Tensor, expand: bool) -> Tensor:
    """A support's values along the first axis, with the batch axes after it."""
    count, *event = values.shape
    values = values.reshape(count, *[1] * len(owner.batch_shape), *event)
    return values.expand(count, *owner.batch_shape, *event) if expand else values


class _Trials(Distribution):
    """Has a chance of success, given as `probs` or as `logits`. The other is computed when it is needed."""

    arg_constraints: Any = {"probs": unit_interval, "logits": real}
    param_shape = property(lambda self: self._param.shape)

    def _hold(self, probs: Any, logits: Any, total_count: Any = None) -> Shape:
        name, given = _given(self, probs, logits)
        if total_count is None:
            (self._param,) = parameters(given)
        else:
            self._param, count = parameters(given, total_count)
            self.total_count = count.to(self._param.dtype)
        setattr(self, name, self._param)
        return self._param.shape

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Any:
        return self.logits.sigmoid()

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        return successes * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)

    def _surprise(self, outcome: Tensor) -> Tensor:
        logits, outcome = broadcast_all(self.logits, outcome)
        return binary_cross_entropy_with_logits(logits, outcome, reduction="none")


class Bernoulli(_Trials, ExponentialFamily):
    """1 for a success, and 0 for a failure."""

    support, has_enumerate_support = constraints.boolean, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: (self.probs > 0.5).to(self.probs).masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(self._hold(probs, logits), (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._surprise(self._checked(value))

    def entropy(self) -> Tensor:
        return self._surprise(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return _across_batch(self, self._param.new_tensor([0, 1]), expand)


class ContinuousBernoulli(_Trials, ExponentialFamily):
    """On [0, 1], with a density that goes as exp(logits * x). It works in float64, and needs no `lims`."""

    support, has_rsample, _mean_carrier_measure = unit_interval, True, 0
    mean = property(
        lambda d: d._formula(d.logits, lambda t: -1 / (-t).expm1() - 1 / t, lambda t: 0.5 + t / 12)
    )
    variance = property(
        lambda d: d._formula(
            d.logits, lambda t: t**-2 - 0.25 / (t / 2).sinh() ** 2, lambda t: (20 - t * t) / 240
        )
    )
    _natural_params = property(lambda self: (self.logits,))

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        lims: Any = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold(probs, logits), (), validate_args)

    @staticmethod
    def _formula(logits: Tensor, exact: Any, series: Any) -> Tensor:
        """The exact forms are 0 / 0 where the density is flat."""
        is_flat, t = logits.abs() < 1e-3, logits.double()
        return where(is_flat, series(t), exact(t.masked_fill(is_flat, 1))).to(logits.dtype)

    def _log_normalizer(self, logits: Tensor) -> Tensor:
        return self._formula(
            logits, lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(), lambda t: t / 2 + t * t / 24
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(_draws.uniform(self._extended_shape(sample_shape), self._param))

    def log_prob(self, value: Tensor) -> Any:
        return self.logits * self._checked(value) - self._log_normalizer(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        x, logits = self._checked(value).clamp(0, 1), self.logits.clamp(max=700)
        return self._formula(logits, lambda t: (t * x).expm1() / t.expm1(), lambda t: x - t * x * (1 - x) / 2)

    def icdf(self, value: Tensor) -> Tensor:
        p, logits = value, self.logits.clamp(max=700)
        return self._formula(logits, lambda t: (p * t.expm1()).log1p() / t, lambda t: p + t * p * (1 - p) / 2)


class Geometric(_Trials):
    """The failures before the first success."""

    support = nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: self.probs.new_zeros(self.batch_shape))
    variance = property(lambda self: self.mean / self.probs)

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(self._hold(probs, logits), (), validate_args)
        if self._validate_args and probs is not None:
            self._require("probs", self.probs, constraints.positive)

    def sample(self, sample_shape: Shape = ()) -> Any:
        wait = _draws.exponential(self._extended_shape(sample_shape), self._param)
        return (wait / -(-self.probs.detach().double()).log1p()).floor().to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value, probs = broadcast_all(self._checked(value), self.probs)
        return value * (-probs.masked_fill(value == 0, 0)).log1p() + probs.log()

    def entropy(self) -> Any:
        return self._surprise(self.probs) / self.probs


class Binomial(_Trials):
    """The successes in `total_count` trials."""

    arg_constraints: Any = {"total_count": nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True
    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self.total_count), is_discrete=True, event_dim=0
    )
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold(probs, logits, total_count), (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return _draws.from_numpy("binomial", shape, self.total_count.long(), self.probs).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count.max()
        if self.total_count.min() != count:
            raise NotImplementedError("Binomial: cannot enumerate supports of several sizes")
        return _across_batch(self, arange(int(count) + 1, dtype=count.dtype, device=count.device), expand)


class NegativeBinomial(_Trials):
    """The successes before `total_count` failures."""

    arg_constraints: Any = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": real,
    }
    support = nonnegative_integer
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    def __init__(
        self, total_count: Parameter, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold(probs, logits, total_count), (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        rate = _draws.from_numpy("gamma", shape, self.total_count, self.logits.exp())
        return _draws.from_numpy("poisson", shape, rate).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.total_count
        orders = (count + self._checked(value)).lgamma() - (value + 1).lgamma() - count.lgamma()
        return orders.masked_fill(count + value == 0, 0) + self._log_chance(value, count)


class Poisson(ExponentialFamily):
    """The count of events that come at `rate`."""

    arg_constraints: Any = {"rate": constraints.nonnegative}
    support = nonnegative_integer
    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        (self.rate,) = parameters(rate)
        super().__init__(self.rate.shape, (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return _draws.from_numpy("poisson", self._extended_shape(sample_shape), self.rate).to(self.rate.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return special.xlogy(value, rate) - rate - (value + 1).lgamma()


class Categorical(Distribution):
    """An index into the last axis of `probs` or `logits`, which need not be normalised."""

    arg_constraints: Any = {"probs": simplex, "logits": real_vector}
    has_enumerate_support = True
    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self._num_events - 1), is_discrete=True, event_dim=0
    )
    param_shape = _Trials.param_shape
    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        name, given = _given(self, probs, logits)
        if not expect_tensor("Categorical", given).ndim:
            raise ShapeError(f"Categorical: {name} needs an axis of classes")
        self._param = floating(given).log_softmax(-1) if probs is None else given / given.sum(-1, True)
        setattr(self, name, self._param)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Any:
        return self.logits.softmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Any:
        draws = self.probs.detach().reshape(-1, self._num_events).multinomial(math.prod(sample_shape), True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        index, logits = self._checked(value).long().unsqueeze(-1), self.logits
        if value.shape != self._batch_shape:
            index, logits = broadcast_all(index, logits)
            index = index[..., :1]
        return logits.gather(-1, index).squeeze(-1)

    def entropy(self) -> Any:
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return _across_batch(self, arange(self._num_events, device=self._param.device), expand)


class _OverClasses(Distribution):
    """Draws vectors with an entry for each class of a Categorical."""

    arg_constraints: Any = Categorical.arg_constraints
    probs = property(lambda self: self._categorical.probs)
    logits = property(lambda self: self._categorical.logits)
    _param = property(lambda self: self._categorical._param)
    param_shape = _Trials.param_shape

    def _hold(self, probs: Any, logits: Any, validate_args: bool | None) -> tuple[Shape, Shape]:
        self._categorical = Categorical(probs, logits, validate_args)
        return self.param_shape[:-1], self.param_shape[-1:]

    def _validate_parameters(self) -> None:
        """The Categorical has done so."""


class OneHotCategorical(_OverClasses):
    """A Categorical's draw as a one-hot vector."""

    support, has_enumerate_support = constraints.one_hot, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: one_hot(self._categorical.mode, self.event_shape[0]).to(self._param))
    variance = Bernoulli.variance

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(*self._hold(probs, logits, validate_args), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return one_hot(self._categorical.sample(sample_shape), self.event_shape[0]).to(self._param)

    def log_prob(self, value: Tensor) -> Any:
        return self._categorical.log_prob(self._checked(value).max(-1)[1])

    def entropy(self) -> Any:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        like = self._param
        return _across_batch(self, eye(like.shape[-1], dtype=like.dtype, device=like.device), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`rsample` gives a one-hot draw with the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_OverClasses):
    """How often each class comes in `total_count` draws."""

    support = constraints.dependent_property(
        lambda self: constraints.multinomial(self.total_count), is_discrete=True, event_dim=1
    )
    mean = property(lambda self: self.total_count * self.probs)
    variance = Binomial.variance

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be one int, got {total_count!r}")
        self.total_count = total_count
        super().__init__(*self._hold(probs, logits, validate_args), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs, shape = self.probs.detach().double(), self._extended_shape(sample_shape)[:-1]
        count = probs.new_full((), self.total_count).long()
        return _draws.from_numpy("multinomial", shape, count, probs / probs.sum(-1, True)).to(self._param)

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        chances = value * logits.masked_fill((value == 0) & (logits == -math.inf), 0)
        return (value.sum(-1) + 1).lgamma() + (chances - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Any:
        each = Binomial(self.total_count, self.probs)
        counts = each.enumerate_support(False)
        expected_orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._categorical.entropy()
            - math.lgamma(self.total_count + 1)
            + expected_orders
        )


class LogitRelaxedBernoulli(_Trials):
    """The logit of a RelaxedBernoulli."""

    support, has_rsample = real, True

    def __init__(
        self, temperature: Tensor, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = temperature
        super().__init__(self._hold(probs, logits), (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        noise = probs_to_logits(
            _draws.uniform(self._extended_shape(sample_shape), self._param), is_binary=True
        )
        return (self.logits + noise.to(self._param.dtype)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return broadcast_all(self.temperature, noise)[0].log() + logsigmoid(noise) + logsigmoid(-noise)


class ExpRelaxedCategorical(_OverClasses):
    """The logarithm of a RelaxedOneHotCategorical."""

    support, has_rsample = real_vector, True

    def __init__(
        self, temperature: Tensor, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = temperature
        super().__init__(*self._hold(probs, logits, validate_args), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        noise = -_draws.exponential(self._extended_shape(sample_shape), self._param).log()
        return ((self.logits + noise.to(self._param.dtype)) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Any:
        count = self.event_shape[0]
        scores = (self.logits - self._checked(value) * self.temperature).log_softmax(-1).sum(-1)
        return scores + math.lgamma(count) + (count - 1) * broadcast_all(self.temperature, scores)[0].log()


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature, probs, logits = of_base("temperature"), of_base("probs"), of_base("logits")

    def _validate_parameters(self) -> None:
        """The base distribution has done so."""


class RelaxedBernoulli(_Relaxed):
    """Values in (0, 1), which tend to a Bernoulli's as `temperature` falls."""

    arg_constraints, support = _Trials.arg_constraints, unit_interval

    def __init__(
        self, temperature: Tensor, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel-softmax distribution."""

    arg_constraints, support = Categorical.arg_constraints, simplex

    def __init__(
        self, temperature: Tensor, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
