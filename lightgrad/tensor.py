"""The public Tensor. Its operators and attributes are compiled; its methods are the ops themselves."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any, Self

from lightgrad._core import dtypes, factories
from lightgrad._core.devices import device as Device
from lightgrad._core.interop import numpy_view
from lightgrad._core.operators import TensorOperators
from lightgrad._core.ops import elementwise, rowwise, slicing, views, writes
from lightgrad._core.ops import products as core_products
from lightgrad._core.ops import reductions as core_reductions
from lightgrad._core.tensor import set_result_class
from lightgrad._core.threads import is_grad_enabled
from lightgrad.errors import AutogradError, ShapeError
from lightgrad.ops import creation, exchange, indexing, pointwise, printing, products, random, reductions, shapes
from lightgrad.ops.arrays import Array, Number, Operand, to_array

__all__ = ["Tensor"]


def _in_place(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return writes.apply_in_place(method.__name__, self, function)

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def _conversion(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return views.convert(self, dtype)

    method.__doc__ = f"`to({dtype})`."
    return method


def _reflected(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: function(other, self)


def _assigning(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: writes.apply_in_place(function.__name__, self, function, other)


class Tensor(TensorOperators):
    """A strided array of numbers that can record how it was computed.

    Make one with `lightgrad.tensor`, `zeros`, `randn`, `from_numpy` and the like. As in PyTorch, calling the
    class with nested lists gives the default dtype, with sizes an uninitialised tensor, and with a tensor a
    leaf on the same memory.
    """

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then leaves `array * tensor` to us, and no ufunc can drop a gradient

    def __init__(self, *data: Any) -> None:
        if len(data) == 1 and isinstance(data[0], Tensor):
            self.data = data[0]
        elif len(data) == 1 and not isinstance(data[0], int):
            self.data = creation.tensor(data[0], dtypes.get_default_dtype())
        elif data:
            self.data = factories.empty(data)

    def __repr__(self) -> str:
        return printing.tensor_repr(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Operand) -> builtins.bool:
        return bool(elementwise.eq(self, value).any())

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return self.numpy().__array__(dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            raise AutogradError("only a leaf can be copied or pickled, since its graph cannot; use detach()")
        state = getattr(self, "__dict__", None)
        return _rebuild, (type(self), numpy_view(self), self.requires_grad, self.grad), state

    __dlpack__ = exchange.to_dlpack
    __dlpack_device__ = exchange.dlpack_device
    __cuda_array_interface__ = property(exchange.cuda_array_interface)
    __setitem__ = indexing.assign
    _take = indexing.take
    __floordiv__ = pointwise.floor_divide
    __rfloordiv__ = _reflected(pointwise.floor_divide)
    __ifloordiv__ = _assigning(pointwise.floor_divide)
    __mod__ = pointwise.remainder
    __rmod__ = _reflected(pointwise.remainder)
    __imod__ = _assigning(pointwise.remainder)
    __invert__ = pointwise.bitwise_not
    __and__ = __rand__ = pointwise.bitwise_and
    __iand__ = _assigning(pointwise.bitwise_and)
    __or__ = __ror__ = pointwise.bitwise_or
    __ior__ = _assigning(pointwise.bitwise_or)
    __xor__ = __rxor__ = pointwise.bitwise_xor
    __ixor__ = _assigning(pointwise.bitwise_xor)

    def numpy(self, *, force: builtins.bool = False) -> Array:
        """An ndarray on the same memory. Writes through it are not detected by backward."""
        if self.requires_grad and is_grad_enabled() and not force:
            raise AutogradError(
                "numpy: the tensor requires grad, which NumPy would lose; use detach().numpy()"
            )
        return numpy_view(self.detach().cpu() if force else self)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return to_array(self.detach().cpu()).tolist()

    def to(
        self,
        *targets: Any,
        dtype: dtypes.dtype | None = None,
        device: Device | str | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Tensor:
        """The tensor with a dtype, on a device, or like another tensor. It is copied only if it must be."""
        for target in targets:
            if isinstance(target, Tensor):
                dtype, device = target.dtype, target.device
            elif isinstance(target, Device | str):
                device = target
            elif target is not None:
                dtype = target
        converted = views.convert(self, dtype, device)
        return views.clone(self) if copy and converted is self else converted

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: builtins.int | None = None, non_blocking: builtins.bool = False) -> Tensor:
        return self.to(Device("cuda", device))

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Sets whether this leaf gets a gradient, and returns it."""
        self.requires_grad = requires_grad
        return self

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return views.permute(self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ShapeError(f"mT: needs at least 2 dimensions, got shape {tuple(self.shape)}")
        return views.transpose(self, -2, -1)

    def view_as(self, other: Tensor) -> Tensor:
        return views.view(self, other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return views.expand(self, other.shape)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """This tensor where `condition` is true, and `other` elsewhere."""
        return elementwise.where(condition, self, other)

    def new_empty(self, *sizes: Any, **options: Any) -> Tensor:
        return factories.empty(*sizes, **creation.options_like("new_empty", self, options))

    def new_zeros(self, *sizes: Any, **options: Any) -> Tensor:
        return factories.zeros(*sizes, **creation.options_like("new_zeros", self, options))

    def new_ones(self, *sizes: Any, **options: Any) -> Tensor:
        return factories.ones(*sizes, **creation.options_like("new_ones", self, options))

    def new_full(self, size: Any, fill_value: Number, **options: Any) -> Tensor:
        return factories.full(size, fill_value, **creation.options_like("new_full", self, options))

    def fill_(self, value: Number | Tensor) -> Tensor:
        """Sets every element to one number."""
        if getattr(value, "ndim", 0) != 0:
            raise ShapeError("fill_: value must be one number; use copy_ for a tensor")
        return writes.copy_(self, value)

    def zero_(self) -> Tensor:
        return writes.copy_(self, 0)

    def div_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
        if rounding_mode is None:
            return elementwise.true_divide_(self, other)
        return writes.apply_in_place(
            "div_", self, lambda a, b: pointwise.div(a, b, rounding_mode=rounding_mode), other
        )

    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """`clamp`, in place."""
        return writes.apply_in_place("clamp_", self, pointwise.clamp, min, max)

    def masked_fill_(self, mask: Tensor, value: Operand) -> Tensor:
        """`masked_fill`, in place."""
        return writes.apply_in_place("masked_fill_", self, pointwise.masked_fill, mask, value)

    # Elementwise
    add = elementwise.add
    sub = elementwise.sub
    mul = elementwise.mul
    pow = elementwise.pow
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    eq = elementwise.eq
    ne = elementwise.ne
    lt = elementwise.lt
    le = elementwise.le
    gt = elementwise.gt
    ge = elementwise.ge
    neg = elementwise.neg
    abs = elementwise.abs
    sign = elementwise.sign
    relu = elementwise.relu
    exp = elementwise.exp
    log = elementwise.log
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    sin = elementwise.sin
    cos = elementwise.cos
    tanh = elementwise.tanh
    erf = elementwise.erf
    sigmoid = elementwise.sigmoid
    div = pointwise.div
    floor_divide = pointwise.floor_divide
    remainder = pointwise.remainder
    square = pointwise.square
    tan = pointwise.tan
    expm1 = pointwise.expm1
    log1p = pointwise.log1p
    log2 = pointwise.log2
    log10 = pointwise.log10
    floor = pointwise.floor
    ceil = pointwise.ceil
    trunc = pointwise.trunc
    round = pointwise.round
    clamp = pointwise.clamp
    masked_fill = pointwise.masked_fill
    isnan = pointwise.isnan
    isinf = pointwise.isinf
    isfinite = pointwise.isfinite
    logical_not = pointwise.logical_not
    logical_and = pointwise.logical_and
    logical_or = pointwise.logical_or
    clip = pointwise.clamp

    # Reductions
    sum = core_reductions.sum
    mean = core_reductions.mean
    amax = core_reductions.amax
    amin = core_reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    var = reductions.var
    std = reductions.std
    logsumexp = reductions.logsumexp
    norm = reductions.norm
    all = reductions.all
    any = reductions.any
    equal = reductions.equal
    allclose = reductions.allclose
    softmax = rowwise.softmax
    log_softmax = rowwise.log_softmax

    # Products
    matmul = core_products.matmul
    dot = products.dot
    mv = products.mv
    mm = products.mm
    bmm = products.bmm
    outer = products.outer

    # Shapes, views and copies
    reshape = views.reshape
    view = views.view
    flatten = views.flatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    transpose = views.transpose
    permute = views.permute
    expand = views.expand
    clone = views.clone
    contiguous = views.contiguous
    detach = views.detach
    narrow = slicing.narrow
    select = slicing.select
    t = shapes.t
    broadcast_to = shapes.broadcast_to
    unflatten = shapes.unflatten
    split = shapes.split
    chunk = shapes.chunk
    unbind = shapes.unbind
    flip = shapes.flip
    repeat_interleave = shapes.repeat_interleave
    tril = shapes.tril
    triu = shapes.triu
    gather = indexing.gather

    # Random numbers
    multinomial = random.multinomial
    normal_ = random.normal_
    uniform_ = random.uniform_

    # In place
    copy_ = writes.copy_
    add_ = elementwise.add_
    sub_ = elementwise.sub_
    mul_ = elementwise.mul_
    pow_ = elementwise.pow_
    neg_ = _in_place(elementwise.neg)
    abs_ = _in_place(elementwise.abs)
    relu_ = _in_place(elementwise.relu)
    exp_ = _in_place(elementwise.exp)
    log_ = _in_place(elementwise.log)
    sqrt_ = _in_place(elementwise.sqrt)
    sigmoid_ = _in_place(elementwise.sigmoid)
    tanh_ = _in_place(elementwise.tanh)

    # Conversions
    bool = _conversion(dtypes.bool_)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    bfloat16 = _conversion(dtypes.bfloat16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)


def _rebuild(cls: type[Tensor], values: Array, requires_grad: bool, grad: Tensor | None) -> Tensor:
    rebuilt = cls.__new__(cls)
    rebuilt.data = creation.tensor(values)
    rebuilt.requires_grad, rebuilt.grad = requires_grad, grad
    return rebuilt


set_result_class(Tensor)
