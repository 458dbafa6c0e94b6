"""Families of vectors and matrices, and Beta, which is a Dirichlet of two."""

from __future__ import annotations

import math
from typing import Any, cast

from lightgrad import linalg, special
from lightgrad._core.ops.elementwise import where
from lightgrad.distributions import _draws, constraints
from lightgrad.distributions._base import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    TransformedDistribution,
)
from lightgrad.distributions._continuous import HALF_LOG_TAU, LogNormal, Normal, parameters
from lightgrad.distributions.constraints import independent, positive, real_vector
from lightgrad.distributions.transforms import StickBreakingTransform
from lightgrad.distributions.utils import lazy_property
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.arguments import broadcast_shape
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange, eye
from lightgrad.ops.limits import finfo
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor


def _batch_of(owner: Distribution, name: str, x: Tensor, event_dim: int) -> tuple[int, ...]:
    if expect_tensor(type(owner).__name__, x).ndim < event_dim:
        raise ShapeError(f"{type(owner).__name__}: {name} needs {event_dim} axes, got shape {tuple(x.shape)}")
    return x.shape[: x.ndim - event_dim]


class Dirichlet(ExponentialFamily):
    """Shares that sum to 1, with a density that goes as prod(x ** (concentration - 1))."""

    arg_constraints: Any = {"concentration": independent(positive, 1)}
    support, has_rsample = constraints.simplex, True
    mean = property(lambda self: self.concentration / self.concentration.sum(-1, True))
    variance = property(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        batch = _batch_of(self, "concentration", concentration, 1)
        (self.concentration,) = parameters(concentration)
        super().__init__(batch, concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        a = self.concentration
        excess, corner = (a - 1).clamp(min=0), (arange(a.shape[-1], device=a.device) == 0).to(a)
        return where((a < 1).all(-1, True), corner, excess / excess.sum(-1, True))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shares = _draws.log_gamma(self.concentration, self._extended_shape(sample_shape)).softmax(-1)
        limits = finfo(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2).to(self.concentration.dtype)

    def _log_norm(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return special.digamma(self.concentration) - special.digamma(self.concentration.sum(-1, True))

    def log_prob(self, value: Tensor) -> Tensor:
        return special.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - self._log_norm()

    def entropy(self) -> Tensor:
        return self._log_norm() - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(ExponentialFamily):
    """The density goes as x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)."""

    arg_constraints: Any = {"concentration1": positive, "concentration0": positive}
    support, has_rsample = constraints.unit_interval, True
    concentration1 = property(lambda self: self._dirichlet.concentration[..., 0])
    concentration0 = property(lambda self: self._dirichlet.concentration[..., 1])
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda d: d._dirichlet.mean.prod(-1) / (d._dirichlet.concentration.sum(-1) + 1))

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: bool | None = None
    ) -> None:
        self._dirichlet = Dirichlet(stack(parameters(concentration1, concentration0), -1), False)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class LogisticNormal(TransformedDistribution):
    """A Normal, broken into shares by StickBreakingTransform."""

    arg_constraints: Any = LogNormal.arg_constraints
    support, has_rsample = constraints.simplex, True
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base.expand(base.batch_shape or (1,)), StickBreakingTransform(), validate_args)


def _identity(like: Tensor) -> Tensor:
    return eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _noise(shape: Shape, like: Tensor) -> Tensor:
    return _draws.randn(shape, dtype=like.dtype, device=like.device)


def _solved(factor: Tensor, columns: Tensor) -> Tensor:
    return linalg.solve_triangular(factor, columns, upper=False)


def _log_diagonal(factor: Tensor) -> Tensor:
    return factor.diagonal(0, -2, -1).log()


def _batch_mv(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrices.mT).squeeze(-2)


class _Factored(Distribution):
    """Has a positive definite matrix, given in one of three forms and kept as its Cholesky factor."""

    arg_constraints: Any = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample = True

    def _hold(self, batch: Shape, validate_args: bool | None, *forms: Tensor | None) -> Shape:
        """Gives the batch shape of the whole. The matrix is checked and factored before it is broadcast."""
        given = [pair for pair in zip(_Factored.arg_constraints, forms, strict=True) if pair[1] is not None]
        if len(given) != 1:
            raise ArgumentError(f"{type(self).__name__}: give one of {', '.join(_Factored.arg_constraints)}")
        name, matrix = cast(tuple[str, Tensor], given[0])
        batch = broadcast_shape(type(self).__name__, tuple(batch), _batch_of(self, name, matrix, 2))
        if self._validate_args if validate_args is None else validate_args:
            self._require(name, matrix, _Factored.arg_constraints[name])
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        if name == "precision_matrix":  # reversing both axes turns the inverse's factor into a lower one
            matrix = _solved(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT, _identity(matrix))
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix
        return batch

    def _validate_parameters(self) -> None:
        for name, constraint in self.arg_constraints.items():
            if name not in _Factored.arg_constraints:
                self._require(name, getattr(self, name), constraint)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self._batch_shape, -1, -1))

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._unbroadcasted_scale_tril).sum(-1)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        """For each column c, c' inv(covariance) c."""
        return _solved(self._unbroadcasted_scale_tril, columns).square().sum(-2)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = _solved(self._unbroadcasted_scale_tril, _identity(self._unbroadcasted_scale_tril))
        return self._for_batch(inverse.mT @ inverse)


class _Gaussian(_Factored):
    support = real_vector
    mean = mode = property(lambda self: self.loc)
    loc: Tensor

    def log_prob(self, value: Tensor) -> Any:
        distance = self._whitened_squares((self._checked(value) - self.loc).unsqueeze(-1)).squeeze(-1)
        return -distance / 2 - self._half_log_det() - self._event_shape[0] * HALF_LOG_TAU

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self._event_shape[0] * (0.5 + HALF_LOG_TAU)).expand(self._batch_shape)


class MultivariateNormal(_Gaussian):
    """Give the covariance, its inverse or its Cholesky factor. The last is the cheapest."""

    arg_constraints: Any = {"loc": real_vector, **_Factored.arg_constraints}
    variance = property(lambda d: d._unbroadcasted_scale_tril.square().sum(-1).expand(d.loc.shape))

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        batch: Shape = _batch_of(self, "loc", loc, 1)
        batch = self._hold(batch, validate_args, covariance_matrix, precision_matrix, scale_tril)
        self.loc = loc.expand((*batch, self._unbroadcasted_scale_tril.shape[-1]))
        super().__init__(batch, self.loc.shape[-1:], validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _noise(self._extended_shape(sample_shape), self.loc)
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)


class LowRankMultivariateNormal(_Gaussian):
    """The covariance is cov_factor @ cov_factor.mT + diag(cov_diag). Drawing and scoring never form it."""

    arg_constraints: Any = {
        "loc": real_vector,
        "cov_factor": independent(constraints.real, 2),
        "cov_diag": independent(positive, 1),
    }
    variance = property(lambda self: self.cov_factor.square().sum(-1) + self.cov_diag)

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        name, batch = "LowRankMultivariateNormal", _batch_of(self, "cov_factor", cov_factor, 2)
        if not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            shapes = [tuple(x.shape) for x in (loc, cov_factor, cov_diag)]
            raise ShapeError(f"{name}: needs shapes (..., n), (..., n, rank) and (..., n), got {shapes}")
        batch = broadcast_shape(name, batch, loc.shape[:-1], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand((*batch, -1)), cov_diag.expand((*batch, -1))
        self.cov_factor = cov_factor.expand((*batch, -1, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = linalg.cholesky(scaled @ cov_factor + _identity(cov_factor))
        # By Woodbury's identity, the precision is diag(1 / cov_diag) - correction.mT @ correction.
        self._correction = _solved(self._capacitance_tril, scaled)

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._capacitance_tril).sum(-1) + self._unbroadcasted_cov_diag.log().sum(-1) / 2

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        plain = (columns.square() / self._unbroadcasted_cov_diag.unsqueeze(-1)).sum(-2)
        return plain - (self._correction @ columns).square().sum(-2)

    @lazy_property
    def scale_tril(self) -> Tensor:
        root = self._unbroadcasted_cov_diag.sqrt().unsqueeze(-1)
        scaled = self._unbroadcasted_cov_factor / root  # so that no eigenvalue below is under 1
        return self._for_batch(root * linalg.cholesky(scaled @ scaled.mT + _identity(scaled.mT)))

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        return self._for_batch(factor @ factor.mT + self._unbroadcasted_cov_diag.diag_embed())

    @lazy_property
    def precision_matrix(self) -> Tensor:
        diagonal = (1 / self._unbroadcasted_cov_diag).diag_embed()
        return self._for_batch(diagonal - self._correction.mT @ self._correction)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, factor = self._extended_shape(sample_shape), self._unbroadcasted_cov_factor
        shared = _batch_mv(factor, _noise((*shape[:-1], factor.shape[-1]), factor))
        return self.loc + shared + self._unbroadcasted_cov_diag.sqrt() * _noise(shape, factor)


def _falling_halves(start: Tensor, count: int) -> Tensor:
    """start, start - 1/2, ... along a new last axis."""
    return start.unsqueeze(-1) - arange(count, dtype=start.dtype, device=start.device) / 2


def _bartlett_factor(halves: Tensor, shape: Shape) -> Tensor:
    """Normal draws below a diagonal of chi draws, which have 2 * halves degrees of freedom."""
    diagonal = ((_draws.log_gamma(halves, shape[:-1]) + math.log(2)) / 2).exp()
    return _noise(shape, halves).tril(-1) + _draws.above_zero(diagonal, halves).diag_embed()


class Wishart(_Factored, ExponentialFamily):
    """The scatter matrix of `df` centred MultivariateNormal draws."""

    arg_constraints: Any = {**_Factored.arg_constraints, "df": positive}
    support = constraints.positive_definite
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)
    _halves = property(lambda self: _falling_halves(self.df / 2, self._event_shape[0]))

    def __init__(
        self,
        df: Parameter,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        batch = self._hold(
            getattr(df, "shape", ()), validate_args, covariance_matrix, precision_matrix, scale_tril
        )
        factor = self._unbroadcasted_scale_tril
        self.df = as_tensor(df, factor.dtype, factor.device).expand(batch)
        self._require("df", self.df, constraints.greater_than(factor.shape[-1] - 1))
        super().__init__(batch, factor.shape[-2:], validate_args)

    @property
    def mode(self) -> Any:
        excess = self.df - self._event_shape[0] - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Any:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (
            self.covariance_matrix**2 + diagonal[..., None] * diagonal[..., None, :]
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        factor = self._unbroadcasted_scale_tril @ _bartlett_factor(
            self._halves, self._extended_shape(sample_shape)
        )
        return factor @ factor.mT

    def _log_norm(self) -> Any:
        size = self._event_shape[0]
        log_gamma = self._halves.lgamma().sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        return self.df * (size * math.log(2) / 2 + self._half_log_det()) + log_gamma

    def log_prob(self, value: Tensor) -> Any:
        root, excess = linalg.cholesky(self._checked(value)), self.df - self._event_shape[0] - 1
        return (
            excess * _log_diagonal(root).sum(-1) - self._whitened_squares(root).sum(-1) / 2 - self._log_norm()
        )

    def _cross_entropy(self, q: Wishart) -> Any:
        size = self._event_shape[0]
        mean_log_det = special.digamma(self._halves).sum(-1) + size * math.log(2) + 2 * self._half_log_det()
        trace = q._whitened_squares(self._unbroadcasted_scale_tril).sum(-1)
        return q._log_norm() - (q.df - size - 1) / 2 * mean_log_det + self.df * trace / 2

    def entropy(self) -> Any:
        return self._cross_entropy(self)


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, whose density goes as det ** (concentration - 1)."""

    arg_constraints: Any = {"concentration": positive}
    support = constraints.corr_cholesky
    _halves = property(lambda self: _falling_halves(self.concentration + (self.dim - 1) / 2, self.dim))

    def __init__(self, dim: int, concentration: Parameter = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ArgumentError(f"LKJCholesky: dim must be at least 2, got {dim}")
        self.dim, (self.concentration,) = dim, parameters(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """The correlations of a Wishart draw are distributed so."""
        factor = _bartlett_factor(self._halves.detach(), self._extended_shape(sample_shape))
        return factor / factor.norm(dim=-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Any:
        halves, size = self._halves, self.dim
        log_norm = (halves.lgamma() - halves[..., :1].lgamma()).sum(-1) + size * (size - 1) / 4 * math.log(
            math.pi
        )
        return (2 * (halves - 1) * _log_diagonal(self._checked(value)))[..., 1:].sum(-1) - log_norm
