"""What all distributions share, and those that are made of others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from lightgrad._core.tensor.shapes import Size
from lightgrad.autograd.grad_mode import enable_grad, no_grad
from lightgrad.autograd.passes import grad
from lightgrad.distributions import constraints
from lightgrad.distributions.transforms import ComposeTransform, Transform, _with_event_dim
from lightgrad.distributions.utils import _sum_rightmost, lazy_property
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.arguments import broadcast_shape
from lightgrad.tensor import Tensor

Shape = Sequence[int]
Parameter = Tensor | float


def _undefined(name: str) -> Any:
    def method(self: object, *_: Any, **__: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no {name}")

    return method


class Distribution:
    """A batch of distributions. Draws have the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__
    # Beside the parameters in arg_constraints, the tensors that `expand` must expand.
    _batched: tuple[str, ...] = ("_param",)

    arg_constraints: Any = property(_undefined("arg_constraints"))
    support: Any = property(_undefined("support"))
    mean: Any = property(_undefined("mean"))
    mode: Any = property(_undefined("mode"))
    variance: Any = property(_undefined("variance"))
    stddev: Any = property(lambda self: self.variance.sqrt())
    batch_shape: Any = property(lambda self: self._batch_shape)
    event_shape: Any = property(lambda self: self._event_shape)
    rsample = _undefined("rsample")
    log_prob = _undefined("log_prob")
    cdf = _undefined("cdf")
    icdf = _undefined("icdf")
    entropy = _undefined("entropy")
    enumerate_support = _undefined("enumerate_support")

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether parameters and values are checked, which on a GPU means waiting for them."""
        if value not in (True, False):
            raise ArgumentError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    def _validate_parameters(self) -> None:
        try:
            declared = self.arg_constraints
        except NotImplementedError:
            return
        for name, constraint in declared.items():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not (is_derived or constraints.is_dependent(constraint)):
                self._require(name, getattr(self, name), constraint)

    def _require(self, name: str, value: Any, constraint: constraints.Constraint) -> None:
        valid = constraint.check(as_tensor(value))
        if not valid.all():
            raise ArgumentError(f"{type(self).__name__}: {name} must satisfy {constraint}, got {value}")

    def _validate_sample(self, value: Tensor) -> None:
        name, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ArgumentError(f"{name}: the value must be a Tensor, got {type(value).__name__}")
        if event and value.shape[-len(event) :] != event:
            raise ShapeError(f"{name}: the value's shape {tuple(value.shape)} must end in {tuple(event)}")
        broadcast_shape(name, value.shape, self._batch_shape + event)
        try:
            support = self.support
        except NotImplementedError:
            return
        self._require("the value", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The object that `cls.expand` is to fill. It cannot know what a subclass's constructor adds."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(f"{type(self).__name__} has its own __init__, so it must define expand")
        return self.__new__(type(self))

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions in a larger batch, with no parameter copied."""
        stock = (cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
        family: Any = next(cls for cls in stock if "__init__" in vars(cls))
        if family is Distribution:
            raise NotImplementedError(f"{type(self).__name__} defines no expand")
        new: Self = self._get_checked_instance(family, _instance)
        batched, rank = {*family.arg_constraints, *family._batched}, len(self._batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand(Size((*batch_shape, *value.batch_shape[rank:])))
            elif name in batched and isinstance(value, Tensor):
                value = value.expand((*batch_shape, *value.shape[rank:]))
            elif isinstance(getattr(type(self), name, None), lazy_property):
                continue
            vars(new).setdefault(name, value)
        new._batch_shape = Size(batch_shape)
        return new

    def sample(self, sample_shape: Shape = ()) -> Any:
        """Draws that carry no gradient. Those of `rsample` do."""
        with no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Any:
        return self.sample(Size((n,)))

    def perplexity(self) -> Any:
        return self.entropy().exp()

    def __repr__(self) -> str:
        try:
            held = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        except NotImplementedError:
            held = {}
        shown = [f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in held.items()]
        parts = [repr(part) for part in vars(self).values() if isinstance(part, Distribution)]
        return f"{type(self).__name__}({', '.join(shown or parts)})"


class ExponentialFamily(Distribution):
    """A subclass that gives `_natural_params` and `_log_normalizer` gets its entropy and KL divergence."""

    _natural_params: Any = property(_undefined("_natural_params"))
    _mean_carrier_measure: Any = property(_undefined("_mean_carrier_measure"))
    _log_normalizer = _undefined("_log_normalizer")

    def _tangent(self, point: Sequence[Any]) -> Any:
        """The value at `point` of the log-normaliser's tangent at this distribution's natural parameters."""
        with enable_grad():
            own = [
                x.clone() if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params
            ]
            height = self._log_normalizer(*own)
            slopes = grad(height.sum(), own, create_graph=True)
        steps = zip(point, own, slopes, strict=True)
        return height + sum(_sum_rightmost((to - x) * slope, x.ndim - height.ndim) for to, x, slope in steps)

    def entropy(self) -> Any:
        return self._tangent([0] * len(self._natural_params)) - self._mean_carrier_measure


class Independent(Distribution):
    """Takes the last batch axes of a distribution into its event, so that `log_prob` sums over them."""

    arg_constraints: Any = {}
    has_rsample = property(lambda self: self.base_dist.has_rsample)
    has_enumerate_support = property(
        lambda self: not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support
    )
    support = constraints.dependent_property(
        lambda d: _with_event_dim(d.base_dist.support, len(d.event_shape))
    )
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        batch = base_distribution.batch_shape
        if not 0 <= (cut := len(batch) - reinterpreted_batch_ndims) <= len(batch):
            raise ShapeError(f"Independent: cannot take {reinterpreted_batch_ndims} axes of {tuple(batch)}")
        super().__init__(batch[:cut], batch[cut:] + base_distribution.event_shape, validate_args)

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Any:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: cannot enumerate a product of supports")
        return self.base_dist.enumerate_support(expand=expand)


class TransformedDistribution(Distribution):
    """The distribution of a base distribution's draws after some transforms."""

    arg_constraints: Any = {}
    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        name, base = type(self).__name__, base_distribution
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(
            isinstance(x, Transform) for x in self.transforms
        ):
            raise ArgumentError(f"{name}: expected a Transform or a list of them, got {transforms!r}")
        whole, base_shape = ComposeTransform(self.transforms), Size(base.batch_shape + base.event_shape)
        taken, own = whole.domain.event_dim, len(base.event_shape)
        if len(base_shape) < taken:
            raise ShapeError(f"{name}: the transforms need {taken} axes, got shape {tuple(base_shape)}")
        shape = whole.forward_shape(base_shape)
        if (needed := whole.inverse_shape(shape)) != base_shape:  # the transforms' parameters broadcast it
            base = base.expand(Size(needed[: len(needed) - own]))
        self.base_dist: Any = Independent(base, taken - own) if taken > own else base
        cut = len(shape) - whole.codomain.event_dim - max(own - taken, 0)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return _with_event_dim(last, len(self.event_shape))

    def _through_transforms(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self._through_transforms(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._through_transforms(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        y, event_dim = self._checked(value), len(self.event_shape)
        stretch: Any = 0
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(x, y), extra)
            y, event_dim = x, extra + transform.domain.event_dim
        return (
            _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape)) - stretch
        )

    def _monotonize_cdf(self, share: Tensor) -> Any:
        """The other tail's share, where the transforms reverse the order."""
        sign: Any = math.prod(transform.sign for transform in self.transforms)
        return sign * share + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Any:
        return self._monotonize_cdf(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._through_transforms(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """A Categorical chooses among the components, which lie along the last batch axis of one distribution."""

    arg_constraints: Any = {}
    mixture_distribution = property(lambda self: self._mixture_distribution)
    component_distribution = property(lambda self: self._component_distribution)
    support = constraints.dependent_property(
        lambda self: constraints.MixtureSameFamilyConstraint(self._component_distribution.support)
    )
    mean = property(lambda self: self._averaged(self._component_distribution.mean))

    def __init__(
        self,
        mixture_distribution: Any,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        self._mixture_distribution, self._component_distribution = (
            mixture_distribution,
            component_distribution,
        )
        if not (
            hasattr(mixture_distribution, "_num_events") and isinstance(component_distribution, Distribution)
        ):
            raise ArgumentError("MixtureSameFamily: needs a Categorical and a Distribution")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        if weights[-1:] != components[-1:]:
            raise ShapeError(f"MixtureSameFamily: weights {tuple(weights)} do not fit {tuple(components)}")
        batch = broadcast_shape("MixtureSameFamily", weights, components)
        if batch != components:
            self._component_distribution = component_distribution.expand(Size(batch))
        self._axis = -1 - len(component_distribution.event_shape)  # of the components
        super().__init__(batch[:-1], component_distribution.event_shape, validate_args)

    def _over_events(self, x: Tensor) -> Tensor:
        return x.reshape((*x.shape, *[1] * len(self.event_shape)))

    def _averaged(self, values: Tensor) -> Tensor:
        return (self._over_events(self._mixture_distribution.probs) * values).sum(self._axis)

    @property
    def variance(self) -> Tensor:
        parts = self._component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def cdf(self, x: Tensor) -> Tensor:
        return self._averaged(self._component_distribution.cdf(x.unsqueeze(self._axis)))

    def log_prob(self, x: Tensor) -> Any:
        each = self._component_distribution.log_prob(self._checked(x).unsqueeze(self._axis))
        return (each + self._mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Shape = ()) -> Any:
        chooser, draws = self._mixture_distribution, self._component_distribution.sample(sample_shape)
        if chooser.batch_shape != self.batch_shape:  # each member of the batch chooses for itself
            chooser = chooser.expand(self.batch_shape)
        chosen = self._over_events(chooser.sample(sample_shape).unsqueeze(-1))
        return draws.take_along_dim(chosen, self._axis).squeeze(self._axis)
