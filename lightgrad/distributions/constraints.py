"""Sets of values: what a parameter may be, and what a distribution can draw.

Libraries subclass and register the classes with an underscore, so they keep PyTorch's names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lightgrad import linalg
from lightgrad.errors import ArgumentError
from lightgrad.ops import shapes
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Tensor

__all__ = """
    Constraint MixtureSameFamilyConstraint boolean cat corr_cholesky dependent dependent_property greater_than
    greater_than_eq half_open_interval independent integer_interval interval is_dependent less_than
    lower_cholesky lower_triangular multinomial nonnegative nonnegative_integer one_hot positive
    positive_definite positive_integer positive_semidefinite real real_vector simplex square stack symmetric
    unit_interval
""".split()  # noqa: SIM905

_SLACK = 1e-6  # for sums and symmetry


class Constraint:
    """A set, each of whose members takes up the last `event_dim` axes of a tensor."""

    is_discrete: Any = False
    event_dim: Any = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event is in the set."""
        raise NotImplementedError(f"{type(self).__name__} defines no check")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__.lstrip('_')}({settings})"


class _Dependent(Constraint):
    """Stands for a set that depends on other values."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._is_discrete, self._event_dim = is_discrete, event_dim

    def _known(self, name: str) -> Any:
        if (value := getattr(self, f"_{name}")) is NotImplemented:
            raise NotImplementedError(f"the {name} of this dependent constraint is not known")
        return value

    is_discrete = property(lambda self: self._known("is_discrete"))
    event_dim = property(lambda self: self._known("event_dim"))

    def __call__(self, **known: Any) -> Any:
        return _Dependent(**{"is_discrete": self._is_discrete, "event_dim": self._event_dim, **known})

    def check(self, value: Tensor) -> Tensor:
        raise ArgumentError("check: a dependent constraint cannot tell which values are valid")


class _DependentProperty(property, _Dependent):
    """A property on instances, and a dependent constraint on their class."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **known: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **known)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self._is_discrete, event_dim=self._event_dim)


def is_dependent(constraint: Constraint) -> bool:
    return isinstance(constraint, _Dependent)


def _all_rightmost(valid: Tensor, count: int) -> Tensor:
    return valid.all(tuple(range(-count, 0))) if count else valid


class _IndependentConstraint(Constraint):
    """Takes more axes into the event, all of whose parts must be valid."""

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims)

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.reinterpreted_batch_ndims:
            raise ArgumentError(f"{self}: needs {self.event_dim} axes, got shape {tuple(value.shape)}")
        return _all_rightmost(self.base_constraint.check(value), self.reinterpreted_batch_ndims)


class MixtureSameFamilyConstraint(Constraint):
    """What lies in the support of every component."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class _Stack(Constraint):
    """One constraint for each index along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim

    is_discrete = property(lambda self: any(part.is_discrete for part in self.cseq))

    @property
    def event_dim(self) -> Any:
        inner = max(part.event_dim for part in self.cseq)
        return inner + (self.dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return shapes.stack([part.check(piece) for part, piece in pairs], self.dim)


class _Cat(Constraint):
    """One constraint for each stretch of `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0, lengths: Any = None) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)

    is_discrete = _Stack.is_discrete
    event_dim = property(lambda self: max(part.event_dim for part in self.cseq))

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return shapes.cat([part.check(piece) for part, piece in pairs], self.dim)


def _define(name: str, check: Callable[..., Any], *bounds: str, **traits: Any) -> Any:
    """A class whose constructor takes `bounds`."""

    def __init__(self: Constraint, *values: Any, **named: Any) -> None:
        named.update(zip(bounds, values, strict=False))
        if named.keys() != set(bounds) or len(values) > len(bounds):
            raise TypeError(f"{name}: takes the arguments {bounds}")
        vars(self).update(named)

    members = {"__init__": __init__} if bounds else {}
    return type(name, (Constraint,), {"__module__": __name__, "check": check, **members, **traits})


def _is_whole(x: Tensor) -> Tensor:
    return x % 1 == 0 if x.is_floating_point() else x == x


def _if_square(check: Callable[[Tensor], Any]) -> Callable[[Constraint, Tensor], Any]:
    return lambda _, x: check(x) if x.shape[-1] == x.shape[-2] else x.new_zeros(x.shape[:-2]).bool()


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=_SLACK).all((-2, -1))


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).all((-2, -1))


def _is_factor(x: Tensor) -> Tensor:
    return _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_correlation_factor(x: Tensor) -> Tensor:
    slack = 10 * x.shape[-1] * finfo(x.dtype).eps
    return _is_factor(x) & ((x.detach().norm(dim=-1) - 1).abs() <= slack).all(-1)


def _is_definite(x: Tensor) -> Any:
    return _is_symmetric(x) & (linalg.cholesky_ex(x.detach()).info == 0)


def _is_semidefinite(x: Tensor) -> Tensor:
    return _is_symmetric(x) & (linalg.eigvalsh(x.detach().nan_to_num()) >= 0).all(-1)


_LOW, _HIGH = "lower_bound", "upper_bound"
_Real = _define("_Real", lambda _, x: x == x)
_GreaterThan = _define("_GreaterThan", lambda c, x: x > c.lower_bound, _LOW)
_GreaterThanEq = _define("_GreaterThanEq", lambda c, x: x >= c.lower_bound, _LOW)
_LessThan = _define("_LessThan", lambda c, x: x < c.upper_bound, _HIGH)
_Interval = _define("_Interval", lambda c, x: (x >= c.lower_bound) & (x <= c.upper_bound), _LOW, _HIGH)
_HalfOpenInterval = _define(
    "_HalfOpenInterval", lambda c, x: (x >= c.lower_bound) & (x < c.upper_bound), _LOW, _HIGH
)
_Simplex = _define("_Simplex", lambda _, x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < _SLACK), event_dim=1)

_discrete = partial(_define, is_discrete=True)
_Boolean = _discrete("_Boolean", lambda _, x: (x == 0) | (x == 1))
_IntegerGreaterThan = _discrete("_IntegerGreaterThan", lambda c, x: _is_whole(x) & (x >= c.lower_bound), _LOW)
_IntegerInterval = _discrete(
    "_IntegerInterval", lambda c, x: _is_whole(x) & _Interval.check(c, x), _LOW, _HIGH
)
_OneHot = _discrete("_OneHot", lambda _, x: _Boolean().check(x).all(-1) & (x.sum(-1) == 1), event_dim=1)
_Multinomial = _discrete(
    "_Multinomial", lambda c, x: (x >= 0).all(-1) & (x.sum(-1) <= c.upper_bound), _HIGH, event_dim=1
)

_matrices = partial(_define, event_dim=2)
_LowerTriangular = _matrices("_LowerTriangular", lambda _, x: _is_lower(x))
_LowerCholesky = _matrices("_LowerCholesky", lambda _, x: _is_factor(x))
_CorrCholesky = _matrices("_CorrCholesky", lambda _, x: _is_correlation_factor(x))
_Square = _matrices("_Square", _if_square(lambda x: x.new_ones(x.shape[:-2]).bool()))
_Symmetric = _matrices("_Symmetric", _if_square(_is_symmetric))
_PositiveSemidefinite = _matrices("_PositiveSemidefinite", _if_square(_is_semidefinite))
_PositiveDefinite = _matrices("_PositiveDefinite", _if_square(_is_definite))

dependent, dependent_property, independent = _Dependent(), _DependentProperty, _IndependentConstraint
cat, stack, multinomial = _Cat, _Stack, _Multinomial
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
real, positive, nonnegative = _Real(), _GreaterThan(0.0), _GreaterThanEq(0.0)
real_vector, unit_interval, simplex = independent(real, 1), _Interval(0.0, 1.0), _Simplex()
boolean, one_hot = _Boolean(), _OneHot()
nonnegative_integer, positive_integer = _IntegerGreaterThan(0), _IntegerGreaterThan(1)
lower_triangular, lower_cholesky, corr_cholesky = _LowerTriangular(), _LowerCholesky(), _CorrCholesky()
square, symmetric = _Square(), _Symmetric()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
