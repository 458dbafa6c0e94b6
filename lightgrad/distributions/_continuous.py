"""Families of real numbers."""

from __future__ import annotations

import math
from typing import Any

from lightgrad import special
from lightgrad._core.ops.elementwise import where
from lightgrad._declaring import batchable
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.distributions import _draws, constraints
from lightgrad.distributions._base import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    TransformedDistribution,
)
from lightgrad.distributions.constraints import nonnegative, positive, real, unit_interval
from lightgrad.distributions.transforms import AbsTransform, AffineTransform, ExpTransform, PowerTransform
from lightgrad.distributions.utils import broadcast_all, euler_constant
from lightgrad.interop.data import as_tensor
from lightgrad.ops import creation
from lightgrad.ops.basics import floating
from lightgrad.tensor import Tensor

full_like = batchable(creation.full_like)

HALF_LOG_TAU = math.log(math.tau) / 2


def parameters(*values: Parameter) -> tuple[Tensor, ...]:
    """Broadcast, and floating point, so that `Normal(tensor(0), 0.5)` keeps its scale."""
    return broadcast_all(*[floating(x) if isinstance(x, Tensor) else x for x in values])


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class _LocationScale(Distribution):
    """loc + scale * z, for a symmetric z. A family describes z by the `_standard` attributes."""

    arg_constraints: Any = {"loc": real, "scale": positive}
    support, has_rsample = real, True
    mean = mode = property(lambda self: self.loc)
    loc: Tensor
    scale: Tensor
    _standard_log_pdf: Any
    _standard_cdf: Any
    _standard_icdf: Any
    _standard_entropy: Any

    def _standard_score(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _standard_draw(self, shape: Shape) -> Any:
        return self._standard_icdf(_draws.uniform(shape, self.loc)).to(self.loc.dtype)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.loc + self.scale * self._standard_draw(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        return self._standard_log_pdf(self._standard_score(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Any:
        return self._standard_cdf(self._standard_score(value))

    def icdf(self, value: Tensor) -> Any:
        return self.loc + self.scale * self._standard_icdf(value)

    def entropy(self) -> Any:
        return self.scale.log() + self._standard_entropy


class Normal(_LocationScale, ExponentialFamily):
    """The Gaussian distribution with mean `loc` and standard deviation `scale`."""

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)
    _standard_log_pdf = staticmethod(lambda z: -0.5 * z * z - HALF_LOG_TAU)
    _standard_cdf = staticmethod(lambda z: (1 + (z / math.sqrt(2)).erf()) / 2)
    _standard_icdf = staticmethod(lambda p: special.erfinv(2 * p - 1) * math.sqrt(2))
    _standard_entropy = 0.5 + HALF_LOG_TAU

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def _standard_draw(self, shape: Shape) -> Tensor:
        return _draws.randn(shape, dtype=self.loc.dtype, device=self.loc.device)

    def sample(self, sample_shape: Shape = ()) -> Any:
        with no_grad():
            return Normal.rsample(self, sample_shape)  # not a subclass's, which may clip or squash


class Laplace(_LocationScale):
    """The density goes as exp(-abs(x - loc) / scale)."""

    variance = property(lambda self: 2 * self.scale**2)
    _standard_log_pdf = staticmethod(lambda z: -z.abs() - math.log(2))
    _standard_cdf = staticmethod(lambda z: 0.5 - z.sign() * (-z.abs()).expm1() / 2)
    _standard_icdf = staticmethod(lambda p: (0.5 - p).sign() * (-(2 * p - 1).abs()).log1p())
    _standard_entropy = 1 + math.log(2)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)


class Cauchy(_LocationScale):
    """The density goes as 1 / (1 + ((x - loc) / scale) ** 2)."""

    mean = property(lambda self: full_like(self.loc, math.nan))
    variance = property(lambda self: full_like(self.loc, math.inf))
    _standard_log_pdf = staticmethod(lambda z: -(z * z).log1p() - math.log(math.pi))
    _standard_cdf = staticmethod(lambda z: z.atan() / math.pi + 0.5)
    _standard_icdf = staticmethod(lambda p: (math.pi * (p - 0.5)).tan())
    _standard_entropy = math.log(4 * math.pi)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom, scaled and shifted."""

    arg_constraints: Any = {"df": positive, "loc": real, "scale": positive}
    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))
    cdf, icdf = Distribution.cdf, Distribution.icdf

    def __init__(
        self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = parameters(df, loc, scale)
        super().__init__(self.df.shape, (), validate_args)

    @property
    def variance(self) -> Tensor:
        return _if_above(self.df, 2, lambda df: self.scale**2 * df / (df - 2)).masked_fill(
            self.df <= 1, math.nan
        )

    def _log_norm(self) -> Tensor:
        return (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _standard_log_pdf(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_norm()

    @property
    def _standard_entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (special.digamma(half) - special.digamma(self.df / 2)) + self._log_norm()

    def _standard_draw(self, shape: Shape) -> Tensor:
        precision = _draws.above_zero(_draws.log_gamma(self.df / 2, shape).exp() * 2 / self.df, self.df)
        return _draws.randn(shape, dtype=self.df.dtype, device=self.df.device) * precision.rsqrt()


def _if_above(x: Tensor, bound: float, moment: Any, otherwise: float = math.inf) -> Tensor:
    """A moment that exists only where x is above the bound. The other places spoil no gradient."""
    exists = x > bound
    return where(exists, moment(where(exists, x, bound + 1)), otherwise)


class Uniform(Distribution):
    """Even on [low, high)."""

    arg_constraints: Any = dict.fromkeys(
        ("low", "high"), constraints.dependent(is_discrete=False, event_dim=0)
    )
    has_rsample = True
    support = constraints.dependent_property(
        lambda self: constraints.interval(self.low, self.high), is_discrete=False, event_dim=0
    )
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.high * math.nan)
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)

    def __init__(self, low: Parameter, high: Parameter, validate_args: bool | None = None) -> None:
        self.low, self.high = parameters(low, high)
        super().__init__(self.low.shape, (), validate_args)
        if self._validate_args:
            self._require("low", self.low, constraints.less_than(self.high))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(
            _draws.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return where((self.low <= self._checked(value)) & (self.high > value), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(ExponentialFamily):
    """The density goes as exp(-rate * x)."""

    arg_constraints: Any = {"rate": positive}
    support, has_rsample = nonnegative, True
    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: full_like(self.rate, 0))
    variance = property(lambda self: self.rate**-2)

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        (self.rate,) = parameters(rate)
        super().__init__(self.rate.shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = _draws.exponential(self._extended_shape(sample_shape), self.rate)
        return _draws.above_zero(draws, self.rate) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(ExponentialFamily):
    """The density goes as x ** (concentration - 1) * exp(-rate * x)."""

    arg_constraints: Any = {"concentration": positive, "rate": positive}
    support, has_rsample = nonnegative, True
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = property(lambda self: self.concentration / self.rate**2)

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = parameters(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = _draws.log_gamma(self.concentration, self._extended_shape(sample_shape)).exp()
        return _draws.above_zero(draws / self.rate, self.rate)

    def log_prob(self, value: Parameter) -> Tensor:
        a, x = self.concentration, self._checked(as_tensor(value, self.rate.dtype, self.rate.device))
        return a * self.rate.log() + special.xlogy(a - 1, x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return special.gammainc(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * special.digamma(a)


class Chi2(Gamma):
    """The sum of `df` squared standard normal draws."""

    arg_constraints: Any = {"df": positive}
    _batched = tuple(Gamma.arg_constraints)
    df = property(lambda self: self.concentration * 2)

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)


class FisherSnedecor(Distribution):
    """The ratio of two Chi2 draws, each over its degrees of freedom."""

    arg_constraints: Any = {"df1": positive, "df2": positive}
    support, has_rsample = positive, True
    mean = property(lambda self: _if_above(self.df2, 2, lambda n: n / (n - 2), math.nan))
    mode = property(lambda d: _if_above(d.df1, 2, lambda m: (m - 2) / m * d.df2 / (d.df2 + 2), math.nan))

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = parameters(df1, df2)
        super().__init__(self.df1.shape, (), validate_args)

    @property
    def variance(self) -> Tensor:
        m = self.df1
        return _if_above(
            self.df2, 4, lambda n: 2 * (n / (n - 2)) ** 2 * (m + n - 2) / (m * (n - 4)), math.nan
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        m, n, shape = self.df1, self.df2, self._extended_shape(sample_shape)
        return _draws.above_zero(
            (_draws.log_gamma(m / 2, shape) - _draws.log_gamma(n / 2, shape)).exp() * n / m, m
        )

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)


class VonMises(Distribution):
    """Angles. `variance` is the circular one."""

    arg_constraints: Any = {"loc": real, "concentration": positive}
    support = real
    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: 1 - special.i1e(self.concentration) / special.i0e(self.concentration))

    def __init__(self, loc: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = parameters(loc, concentration)
        super().__init__(self.loc.shape, (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return _draws.from_numpy("vonmises", shape, self.loc, self.concentration).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        closeness = (self._checked(value) - self.loc).cos() - 1
        return self.concentration * closeness - (math.tau * special.i0e(self.concentration)).log()


def of_base(name: str) -> Any:
    """A parameter that the base distribution holds."""
    return property(lambda self: getattr(self.base_dist, name))


class LogNormal(TransformedDistribution):
    """The exponential of a Normal."""

    arg_constraints: Any = {"loc": real, "scale": positive}
    support, has_rsample = positive, True
    loc, scale = of_base("loc"), of_base("scale")
    mean = property(lambda self: (self.loc + self.scale**2 / 2).exp())
    mode = property(lambda self: (self.loc - self.scale**2).exp())
    variance = property(lambda self: (self.scale**2).expm1() * self.mean**2)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Any:
        return self.base_dist.entropy() + self.loc


class _Folded(TransformedDistribution):
    """The absolute value of a distribution that is symmetric about zero."""

    arg_constraints: Any = {"scale": positive}
    support, has_rsample = nonnegative, True
    scale = of_base("scale")
    mode = property(lambda self: full_like(self.scale, 0))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(as_tensor(value, self.scale.dtype, self.scale.device))
        return where(value >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Any:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Any:
        return self.base_dist.icdf((prob + 1) / 2)

    def entropy(self) -> Any:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of Normal(0, scale)."""

    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale**2 * (1 - 2 / math.pi))

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(0, scale, False), AbsTransform(), validate_args)


class HalfCauchy(_Folded):
    """The absolute value of Cauchy(0, scale)."""

    mean = variance = property(lambda self: full_like(self.scale, math.inf))

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Cauchy(0, scale, False), AbsTransform(), validate_args)


class InverseGamma(TransformedDistribution):
    """The reciprocal of a Gamma."""

    arg_constraints: Any = Gamma.arg_constraints
    support, has_rsample = positive, True
    concentration, rate = of_base("concentration"), of_base("rate")
    mean = property(lambda self: _if_above(self.concentration, 1, lambda a: self.rate / (a - 1)))
    mode = property(lambda self: self.rate / (self.concentration + 1))
    variance = property(lambda d: _if_above(d.concentration, 2, lambda a: (d.rate / (a - 1)) ** 2 / (a - 2)))

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    def entropy(self) -> Any:
        return self.base_dist.entropy() + 2 * (self.rate.log() - special.digamma(self.concentration))


def _unit_exponential(like: Tensor) -> Exponential:
    return Exponential(full_like(like, 1), validate_args=False)


class Gumbel(TransformedDistribution):
    """The cdf is exp(-exp((loc - x) / scale))."""

    arg_constraints: Any = {"loc": real, "scale": positive}
    support = real
    mean = property(lambda self: self.loc + self.scale * euler_constant)
    mode = property(lambda self: self.loc)
    variance = property(lambda self: (math.pi * self.scale) ** 2 / 6)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        steps: Any = [ExpTransform().inv, AffineTransform(self.loc, -self.scale)]
        super().__init__(_unit_exponential(self.loc), steps, validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self.loc - self._checked(value)) / self.scale
        return z - z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - self._checked(value)) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class Weibull(TransformedDistribution):
    """The cdf is 1 - exp(-(x / scale) ** concentration)."""

    arg_constraints: Any = {"scale": positive, "concentration": positive}
    support = positive
    mean = property(lambda self: self.scale * (1 + 1 / self.concentration).lgamma().exp())
    mode = property(lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration))
    variance = property(
        lambda self: self.scale**2 * (1 + 2 / self.concentration).lgamma().exp() - self.mean**2
    )

    def __init__(self, scale: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = parameters(scale, concentration)
        steps: Any = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(_unit_exponential(self.scale), steps, validate_args)

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Pareto(TransformedDistribution):
    """The cdf is 1 - (scale / x) ** alpha."""

    arg_constraints: Any = {"alpha": positive, "scale": positive}
    support = constraints.dependent_property(
        lambda self: constraints.greater_than_eq(self.scale), is_discrete=False, event_dim=0
    )
    mean = property(lambda self: _if_above(self.alpha, 1, lambda a: self.scale * a / (a - 1)))
    mode = property(lambda self: self.scale)
    variance = property(
        lambda self: _if_above(self.alpha, 2, lambda a: (self.scale / (a - 1)) ** 2 * a / (a - 2))
    )

    def __init__(self, scale: Parameter, alpha: Parameter, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = parameters(scale, alpha)
        steps: Any = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args), steps, validate_args)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Kumaraswamy(TransformedDistribution):
    """The cdf is 1 - (1 - x ** concentration1) ** concentration0."""

    arg_constraints: Any = {"concentration1": positive, "concentration0": positive}
    support, has_rsample = unit_interval, True
    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self.mean**2)

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = parameters(concentration1, concentration0)
        steps: Any = [PowerTransform(1 / b), AffineTransform(1, -1), PowerTransform(1 / a)]
        super().__init__(Uniform(full_like(a, 0), 1, False), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.concentration0 * log_beta(1 + n / self.concentration1, self.concentration0).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * (special.digamma(b + 1) + euler_constant) - (a * b).log()
