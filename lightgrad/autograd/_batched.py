"""The tensors that a function sees inside `vmap`: each looks like one sample, and holds them all."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lightgrad._core.dispatch import Method, running_maps
from lightgrad._declaring import METHODS, batchable
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.tensor import Tensor


class Level:
    """One call of `vmap`. Its batched tensors can be used only inside its `with` block."""

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.depth: int = 1 + max((level.depth for level in running_maps.get()), default=0)
        self.is_open = self.is_paused = self.may_draw = False

    @contextmanager
    def running(self) -> Iterator[None]:
        before = self.is_open, self.is_paused, self.may_draw
        token = running_maps.set((*(x for x in running_maps.get() if x is not self), self))
        self.is_open, self.is_paused, self.may_draw = True, False, self.randomness == "same"
        try:
            yield
        finally:
            running_maps.reset(token)
            self.is_open, self.is_paused, self.may_draw = before

    def check_open(self) -> None:
        if not self.is_open:
            raise ArgumentError("vmap: a batched tensor has escaped from the function; return it instead")

    def check_draw(self) -> None:
        if self.randomness == "error":
            raise ArgumentError(
                "vmap: the function draws random numbers; say randomness='same' or 'different'"
            )
        if not self.may_draw:
            raise UnsupportedError(f"vmap: this draw cannot be made with randomness={self.randomness!r}")


def active_levels() -> list[Level]:
    return [level for level in running_maps.get() if not level.is_paused]


@contextmanager
def paused(depth: int, may_draw: Callable[[Level], bool]) -> Iterator[None]:
    """For code that sees whole batches or single samples, to which the maps from `depth` on do not apply."""
    before = [(level, level.may_draw) for level in active_levels() if level.depth >= depth]
    for level, _ in before:
        level.is_paused, level.may_draw = True, may_draw(level)
    try:
        yield
    finally:
        for level, could_draw in before:
            level.is_paused, level.may_draw = False, could_draw


class Batched:
    """`_whole` has the samples along its first axis. In nested maps it is batched too, at an outer level.

    It passes for a Tensor in Python, so ops that are made of other ops run on it. To compiled code it is
    none, so a kernel can never take the batch for one sample.
    """

    __slots__ = ("__dict__", "__weakref__", "_level", "_whole", "ndim")
    __hash__ = object.__hash__

    dtype = property(lambda self: self._whole.dtype)
    device = property(lambda self: self._whole.device)
    grad_fn = property(lambda self: self._whole.grad_fn)
    is_leaf = property(lambda self: self._whole.is_leaf)
    id = property(lambda self: self._whole.id)
    _buffer = property(lambda self: self._whole._buffer)
    _version = property(lambda self: self._whole._version)

    def __init__(self, whole: Any, level: Level) -> None:
        self._whole, self._level, self.ndim = whole, level, whole.ndim - 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Tensor

    @property
    def shape(self) -> Any:
        return self._whole.shape[1:]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        return self._whole.stride()[1:] if dim is None else self.stride()[dim]

    def is_floating_point(self) -> Any:
        return self._whole.is_floating_point()

    def dim(self) -> Any:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> Any:
        return self._whole.size(1) if self.ndim else len(self._first())

    def is_contiguous(self, **options: Any) -> Any:
        return self._first().is_contiguous(**options)

    def _first(self) -> Any:
        return self._whole[0]

    def _agreed(self) -> Any:
        """The value that all samples have. Python can take no other, since the function runs once."""
        self._level.check_open()
        values = bottom(self).detach().flatten(0, len(levels_of([self])) - 1)
        if not ((values == values[0]) | (values != values) & (values[0] != values[0])).all():
            raise ArgumentError(
                "vmap: Python cannot read a value that differs between samples, as `if`, item() and tolist() "
                "do; use tensor ops, such as where"
            )
        return bottom(self)[(0,) * (bottom(self).ndim - self.ndim)]

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise ShapeError(f"bool: needs a tensor of one element, got shape {tuple(self.shape)}")
        return bool(self.bool()._agreed())

    def requires_grad_(self, requires_grad: bool = True) -> Batched:
        self._whole.requires_grad_(requires_grad)
        return self

    def register_hook(self, hook: Callable[[Any], Any]) -> Any:
        def on_all(grad: Any) -> Any:
            with self._level.running():
                replacement = hook(Batched(grad, self._level))
                return None if replacement is None else whole(replacement, self._level)

        return self._whole.register_hook(on_all)

    def __repr__(self) -> str:
        return f"Batched({self._whole!r})"

    def __format__(self, spec: str) -> str:
        return format(self._agreed(), spec) if spec else repr(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("backward", "retain_grad", "numpy", "data_ptr", "detach_"):
            _refusal(name)()
        raise AttributeError(f"a tensor inside vmap has no attribute {name!r}")


def is_at(x: Any, level: Level) -> bool:
    return type(x) is Batched and x._level is level


def whole(x: Any, level: Level) -> Any:
    """All samples along a first axis. A tensor that they share is expanded, not copied."""
    return x._whole if type(x) is Batched and x._level is level else x.expand(level.size, *x.shape)


def levels_of(values: Iterable[Any]) -> list[Level]:
    """All at which any of the values is batched, outermost first."""
    found = set()
    for x in values:
        while type(x) is Batched:
            found.add(x._level)
            x = x._whole
    return sorted(found, key=lambda level: level.depth)


def bottom(x: Any) -> Any:
    """The ordinary tensor that holds the samples of all levels."""
    return bottom(x._whole) if type(x) is Batched else x


def unwrapped(x: Any, levels: list[Level]) -> Any:
    """An ordinary tensor that starts with an axis for each of the levels."""
    for level in reversed(levels):
        level.check_open()
        x = whole(x, level)
    return x


def wrapped(x: Any, levels: list[Level]) -> Any:
    for level in levels:
        x = Batched(x, level)
    return x


def for_each_sample(x: Any, as_leaf: bool = False) -> Any:
    """`x`, batched at every running level, so that each sample has a gradient of its own."""
    levels = active_levels()
    if type(x) is Batched:
        levels = levels_of([x, *(Batched(x, level) for level in levels)])
    values = unwrapped(x, levels)
    return wrapped(values.detach().requires_grad_() if as_leaf else values, levels)


def private_copy(x: Any) -> Any:
    """A clone; but only a new view of what the samples share, since nothing can be written to that."""
    if type(x) is not Batched:
        return x.clone()
    is_shared = x._whole.stride(0) == 0 and x._level.size > 1
    return Batched(x._whole.view(x._whole.shape) if is_shared else private_copy(x._whole), x._level)


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise UnsupportedError(f"vmap: {name} is not supported for a batched tensor")

    return refuse


def _operator(name: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(x: Any, other: Any) -> Any:
        if not isinstance(other, Batched | float | Tensor | numbers.Number | np.ndarray | np.generic):
            return NotImplemented
        return METHODS[name](other, x) if is_reflected else METHODS[name](x, other)

    return apply


def _reading(name: str) -> Callable[[Batched], Any]:
    return lambda x: getattr(x._agreed(), name)()


_AS_IN_TENSOR = """
    __iter__ __contains__ cpu cuda is_cuda is_cpu is_meta itemsize is_inference is_complex real imag mH H
    to_dense type_as element_size layout is_sparse is_quantized is_nested is_mkldnn is_mps is_xla is_xpu
"""


def _members() -> Iterator[tuple[str, Any]]:
    yield from ((name, x) for name, x in vars(Tensor).items() if isinstance(x, Method))
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
        op = name.replace("truediv", "div")
        yield from ((f"__{name}__", _operator(op)), (f"__r{name}__", _operator(op, True)))
        if op != "matmul":
            yield f"__i{name}__", _operator(f"{op}_")
    yield from ((f"__{name}__", _operator(name)) for name in ("eq", "ne", "lt", "le", "gt", "ge"))
    yield from (("__neg__", METHODS["neg"]), ("__abs__", METHODS["abs"]), ("__pos__", lambda x: x))
    yield "__getitem__", batchable(operator.getitem, "__getitem__", Method)
    yield "__setitem__", batchable(operator.setitem, "__setitem__", Method)
    for name in ("__int__", "__float__", "__complex__", "__index__", "item", "tolist"):
        yield name, _reading(name)
    for name in _AS_IN_TENSOR.split():
        yield name, vars(Tensor)[name]
    yield from ((name, _refusal(name)) for name in ("__array__", "__reduce_ex__"))
    yield "requires_grad", property(lambda x: x._whole.requires_grad, lambda x, on: x.requires_grad_(on))
    yield "data", property(lambda x: Batched(x._whole.data, x._level), _refusal("assigning data"))
    yield "grad", property(lambda x: None, _refusal("assigning grad"))
    yield "nbytes", property(lambda x: x.numel() * x.itemsize)
    yield "T", property(lambda x: x.permute(tuple(range(x.ndim))[::-1]))
    yield "mT", property(lambda x: x.transpose(-2, -1))


for _name, _member in _members():
    if _name not in vars(Batched):
        setattr(Batched, _name, _member)
