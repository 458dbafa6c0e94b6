"""Transforms from all real numbers onto a constraint's set.

`biject_to` gives a bijection with a Jacobian, for sampling. `transform_to` may be simpler, for fitting.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lightgrad.distributions import constraints as c
from lightgrad.distributions import transforms as t

Factory = Callable[[Any], t.Transform]


class ConstraintRegistry:
    def __init__(self) -> None:
        self._registry: dict[type, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Makes `factory(constraint)` the answer for all constraints of a class. It is also a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, c.Constraint):
            raise TypeError(f"register: expected a Constraint or its class, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {constraint}")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, sign: int) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(bound, sign)])


def _between(interval: Any) -> t.Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if all(isinstance(bound, int | float) for bound in (low, high)) and (low, high) == (0, 1):
        return t.SigmoidTransform()
    return t.ComposeTransform([t.SigmoidTransform(), t.AffineTransform(low, high - low)])


def _stock_registry() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto._registry = {
        c._Real: lambda _: t.identity_transform,
        c.greater_than: lambda x: _beyond(x.lower_bound, 1),
        c.greater_than_eq: lambda x: _beyond(x.lower_bound, 1),
        c.less_than: lambda x: _beyond(x.upper_bound, -1),
        c.interval: _between,
        c.half_open_interval: _between,
        c._CorrCholesky: lambda _: t.CorrCholeskyTransform(),
        c.independent: lambda x: t.IndependentTransform(onto(x.base_constraint), x.reinterpreted_batch_ndims),
        c.cat: lambda x: t.CatTransform(map(onto, x.cseq), x.dim, x.lengths),
        c.stack: lambda x: t.StackTransform(map(onto, x.cseq), x.dim),
    }
    return onto


biject_to, transform_to = _stock_registry(), _stock_registry()
biject_to.register(c.simplex, lambda _: t.StickBreakingTransform())
transform_to.register(c.simplex, lambda _: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda _: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda _: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda _: t.PositiveDefiniteTransform())
