"""Maps between sets, with their inverses and the logarithms of their Jacobians' determinants."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lightgrad import linalg
from lightgrad._core.tensor.shapes import Size
from lightgrad.distributions import constraints
from lightgrad.distributions.utils import (
    _sum_rightmost,
    _triangle_side,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional import logsigmoid, pad, softplus
from lightgrad.ops.arguments import broadcast_shape
from lightgrad.ops.creation import arange
from lightgrad.ops.limits import finfo
from lightgrad.ops.shapes import cat, stack
from lightgrad.tensor import Tensor

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]

Shape = tuple[int, ...]


class Transform:
    """A subclass defines `domain`, `codomain`, `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the latest pair is remembered, so that the inverse of a result is exact and free.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ArgumentError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        super().__init__()

    @property
    def event_dim(self) -> Any:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ArgumentError(f"{type(self).__name__}: its domain and codomain differ in event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    def _undefined(self, *_: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define this")

    _call: Any = _undefined
    _inverse: Any = _undefined
    log_abs_det_jacobian: Any = _undefined
    sign: Any = property(_undefined)

    def __call__(self, x: Tensor) -> Any:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Any:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._cache_size, twin._cached_x_y = cache_size, (None, None)
        return twin

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    equal = a == b
    return bool(equal.all() if isinstance(equal, Tensor) else equal)


class _Stock(Transform):
    """Equal to another of its class with the same attributes."""

    bijective = True
    domain: Any = constraints.real

    def __eq__(self, other: object) -> bool:
        settings = vars(self).keys() - {"_cache_size", "_cached_x_y", "domain", "codomain"}
        return type(other) is type(self) and all(_same(getattr(self, x), getattr(other, x)) for x in settings)

    def __hash__(self) -> int:
        return hash(type(self))


class _InverseTransform(_Stock):
    bijective = property(lambda self: self._inv.bijective)
    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    sign = property(lambda self: self._inv.sign)
    inv: Any = property(lambda self: self._inv)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    def __call__(self, x: Tensor) -> Any:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return -self._inv.log_abs_det_jacobian(y, x)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"


def _with_event_dim(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(_Stock):
    """Its parts, one after another. It is they that cache."""

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))
    inv: Any = property(lambda self: ComposeTransform([part.inv for part in reversed(self.parts)]))
    codomain = constraints.dependent_property(lambda self: self.inv.domain, is_discrete=False)

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        event_dim = 0
        for part in reversed(self.parts):
            event_dim = part.domain.event_dim + max(event_dim - part.codomain.event_dim, 0)
        return _with_event_dim(self.parts[0].domain if self.parts else constraints.real, event_dim)

    def __call__(self, x: Tensor) -> Any:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        terms, event_dim = [], self.domain.event_dim
        for position, part in enumerate(self.parts, 1):
            result = y if position == len(self.parts) else part(x)
            terms.append(
                _sum_rightmost(part.log_abs_det_jacobian(x, result), event_dim - part.domain.event_dim)
            )
            x, event_dim = result, event_dim + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else x.new_zeros(x.shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Any:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(_Stock):
    """Takes more axes into the event, and so sums the Jacobian's logarithm over them."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)
    _call = property(lambda self: self.base_transform)
    _inverse = property(lambda self: self.base_transform.inv)
    forward_shape: Any = property(lambda self: self.base_transform.forward_shape)
    inverse_shape: Any = property(lambda self: self.base_transform.inverse_shape)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)


def _with_tail(shape: Shape, old: Shape, new: Shape) -> Shape:
    cut = len(shape) - len(old)
    if cut < 0 or shape[cut:] != old:
        raise ShapeError(f"ReshapeTransform: shape {tuple(shape)} does not end in {tuple(old)}")
    return Size((*shape[:cut], *new))


class ReshapeTransform(_Stock):
    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ShapeError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = _with_event_dim(constraints.real, len(in_shape))
        self.codomain = _with_event_dim(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_with_tail(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_tail(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_tail(shape, self.out_shape, self.in_shape)


def _broadcast_with(shape: Shape, *parameters: Any) -> Shape:
    return Size(broadcast_shape("transform", tuple(shape), *(getattr(x, "shape", ()) for x in parameters)))


class AffineTransform(_Stock):
    """loc + scale * x"""

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim
        self.domain = self.codomain = _with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(math.copysign(1, self.scale))

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return _sum_rightmost(scale.abs().log().expand(_broadcast_with(x.shape, scale)), self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast_with(shape, self.loc, self.scale)

    inverse_shape = forward_shape


class PowerTransform(_Stock):
    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast_with(shape, self.exponent)

    inverse_shape = forward_shape


def _inside_unit_interval(x: Tensor) -> Tensor:
    limits = finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


def _logit(y: Tensor) -> Tensor:
    return y.log() - (-y).log1p()


def _log_tanh_slope(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x - softplus(-2 * x))


class ExpTransform(_Stock):
    codomain, sign = constraints.positive, 1
    _call = staticmethod(lambda x: x.exp())
    _inverse = staticmethod(lambda y: y.log())
    log_abs_det_jacobian = staticmethod(lambda x, y: x)


class SigmoidTransform(_Stock):
    codomain, sign = constraints.unit_interval, 1
    _call = staticmethod(lambda x: _inside_unit_interval(x.sigmoid()))
    _inverse = staticmethod(lambda y: _logit(_inside_unit_interval(y)))
    log_abs_det_jacobian = staticmethod(lambda x, y: logsigmoid(x) + logsigmoid(-x))


class SoftplusTransform(_Stock):
    codomain, sign = constraints.positive, 1
    _call = staticmethod(softplus)
    _inverse = staticmethod(lambda y: y + (-(-y).expm1()).log())
    log_abs_det_jacobian = staticmethod(lambda x, y: logsigmoid(x))


class TanhTransform(_Stock):
    """Use `cache_size=1`: a result that has rounded to 1 has no finite inverse."""

    codomain, sign = constraints.interval(-1.0, 1.0), 1
    _call = staticmethod(lambda x: x.tanh())
    _inverse = staticmethod(lambda y: (y.log1p() - (-y).log1p()) / 2)
    log_abs_det_jacobian = staticmethod(lambda x, y: _log_tanh_slope(x))


class AbsTransform(_Stock):
    codomain, bijective = constraints.positive, False
    _call = staticmethod(lambda x: x.abs())
    _inverse = staticmethod(lambda y: y)


class SoftmaxTransform(_Stock):
    domain, codomain, bijective = constraints.real_vector, constraints.simplex, False
    _call = staticmethod(lambda x: x.softmax(-1))
    _inverse = staticmethod(lambda y: y.log())


def _with_diagonal(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return x.tril(-1) + function(x.diagonal(0, -2, -1)).diag_embed()


class LowerCholeskyTransform(_Stock):
    """The lower triangle, with the exponential of the diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky
    bijective = False
    _call = staticmethod(lambda x: _with_diagonal(Tensor.exp, x))
    _inverse = staticmethod(lambda y: _with_diagonal(Tensor.log, y))


class PositiveDefiniteTransform(_Stock):
    domain, codomain, bijective = LowerCholeskyTransform.domain, constraints.positive_definite, False
    _call = staticmethod(lambda x: (factor := _with_diagonal(Tensor.exp, x)) @ factor.mT)
    _inverse = staticmethod(lambda y: _with_diagonal(Tensor.log, linalg.cholesky(y)))


def _sum_before(x: Tensor) -> Tensor:
    return pad(x[..., :-1].cumsum(-1), (1, 0))


def _sum_after(x: Tensor) -> Tensor:
    return _sum_before(x.flip(-1)).flip(-1)


class StickBreakingTransform(_Stock):
    """K numbers to K + 1 shares: each takes a part of what the others left. Zeros give equal shares."""

    domain, codomain = constraints.real_vector, constraints.simplex
    forward_shape: Any = staticmethod(lambda shape: Size((*shape[:-1], shape[-1] + 1)))
    inverse_shape: Any = staticmethod(lambda shape: Size((*shape[:-1], shape[-1] - 1)))

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        odds = x - self._offsets(x)
        shares = (pad(logsigmoid(odds), (0, 1)) + pad(logsigmoid(-odds).cumsum(-1), (1, 0))).softmax(-1)
        return shares.clamp(min=finfo(x.dtype).tiny)

    def _inverse(self, y: Tensor) -> Tensor:
        taken, left = y[..., :-1], _sum_after(y)[..., :-1].clamp(min=finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)


class CorrCholeskyTransform(_Stock):
    """D (D - 1) / 2 numbers to the Cholesky factor of a correlation matrix, whose rows have unit length."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    forward_shape: Any = staticmethod(lambda shape: Size((*shape[:-1], *[_triangle_side(shape[-1]) + 1] * 2)))
    inverse_shape: Any = staticmethod(lambda shape: Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)))

    @staticmethod
    def _log_lengths_left(x: Tensor) -> Tensor:
        return _sum_before(vec_to_tril_matrix(_log_tanh_slope(x), -1)) / 2

    def _call(self, x: Tensor) -> Tensor:
        parts = vec_to_tril_matrix(x.tanh(), -1)
        return _with_diagonal(lambda zeros: zeros + 1, parts) * self._log_lengths_left(x).exp()

    def _inverse(self, y: Tensor) -> Any:
        left = tril_matrix_to_vec(_sum_after(y * y) + y * y, -1)
        return TanhTransform._inverse(tril_matrix_to_vec(y, -1) / left.sqrt())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_tanh_slope(x).sum(-1) + self._log_lengths_left(x).tril(-1).sum((-2, -1))


class _Piecewise(_Stock):
    """A transform for each piece of an axis."""

    bijective = property(lambda self: all(part.bijective for part in self.transforms))
    _pieces: Callable[[Tensor], Sequence[Tensor]]
    _join: Any

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim

    def _each(self, *tensors: Tensor) -> Iterable[Any]:
        return zip(self.transforms, *map(self._pieces, tensors), strict=True)

    def _call(self, x: Tensor) -> Any:
        return self._join([part(piece) for part, piece in self._each(x)], self.dim)

    def _inverse(self, y: Tensor) -> Any:
        return self._join([part.inv(piece) for part, piece in self._each(y)], self.dim)


class StackTransform(_Piecewise):
    domain = property(lambda self: constraints.stack([part.domain for part in self.transforms], self.dim))
    codomain = property(lambda self: constraints.stack([part.codomain for part in self.transforms], self.dim))
    _join = staticmethod(stack)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return stack([part.log_abs_det_jacobian(*pair) for part, *pair in self._each(x, y)], self.dim)


class CatTransform(_Piecewise):
    domain = property(lambda t: constraints.cat([part.domain for part in t.transforms], t.dim, t.lengths))
    codomain = property(lambda t: constraints.cat([part.codomain for part in t.transforms], t.dim, t.lengths))
    length = property(lambda self: sum(self.lengths))
    _join = staticmethod(cat)

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Any = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim, axis = self.event_dim, self.dim % x.ndim
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(*pair), event_dim - part.event_dim)
            for part, *pair in self._each(x, y)
        ]
        return cat(terms, axis) if axis < x.ndim - event_dim else stack(terms).sum(0)


class CumulativeDistributionTransform(_Stock):
    """A distribution's `cdf`."""

    codomain, sign = constraints.unit_interval, 1
    domain = property(lambda self: self.distribution.support)
    _call = property(lambda self: self.distribution.cdf)
    _inverse = property(lambda self: self.distribution.icdf)

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return self.distribution.log_prob(x)
