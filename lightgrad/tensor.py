"""The public Tensor. Its operators and attributes are compiled; its methods are the ops themselves."""

from __future__ import annotations

import builtins
import copy
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Self

from lightgrad._core import factories
from lightgrad._core.interop import numpy_view, strided_alias
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.operators import TensorOperators
from lightgrad._core.ops import elementwise, slicing, views, writes
from lightgrad._core.ops import matmul as core_products
from lightgrad._core.ops import reduce as core_reductions
from lightgrad._core.ops import softmax as rowwise
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor import formats
from lightgrad._core.tensor.base import set_result_class
from lightgrad._core.tensor.formats import memory_format as MemoryFormat
from lightgrad.errors import AutogradError, ShapeError, UnsupportedError
from lightgrad.interop import exchange, printing
from lightgrad.ops import creation, diagonals, random, shapes, special
from lightgrad.ops import elementwise as pointwise
from lightgrad.ops import elementwise_logic as comparisons
from lightgrad.ops import index as scattering
from lightgrad.ops import index_subscripts as indexing
from lightgrad.ops import matmul as products
from lightgrad.ops import reduce as reductions
from lightgrad.ops import scan as scans
from lightgrad.ops import sort as sorting
from lightgrad.ops.arrays import Array, Number, Operand, expect_tensor, to_array

__all__ = ["Tensor"]


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, *operands: Any, **options: Any) -> Tensor:
        if not options:
            return writes.apply_in_place(method.__name__, self, function, *operands)

        # All arguments go by position, because those that share the target's memory must be copied first.
        def call(x: Tensor, *values: Any) -> Tensor:
            named = dict(zip(options, values[len(operands) :], strict=True))
            return function(x, *values[: len(operands)], **named)

        return writes.apply_in_place(method.__name__, self, call, *operands, *options.values())

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


@functools.cache
def _numpy_dispatch() -> ModuleType:
    return importlib.import_module("lightgrad.interop.numpy_dispatch")  # on first use, for a quick import


def _conversion(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def method(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        return (
            views.convert(self, dtype)
            if memory_format is None
            else self.to(dtype, memory_format=memory_format)
        )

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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _numpy_dispatch().array_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _numpy_dispatch().array_function(function, types, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        values = numpy_view(self.detach().cpu())
        state = getattr(self, "__dict__", None)
        return _rebuild, (type(self), values, self.requires_grad, self.grad, self.device), state

    def __copy__(self) -> Self:
        """A new leaf on the same memory."""
        copied = type(self).__new__(type(self))
        copied.data, copied.requires_grad = self, self.requires_grad
        if hasattr(self, "__dict__"):
            vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Tensor:
        if not self.is_leaf:
            raise AutogradError("deepcopy: only a leaf can be copied, since its graph cannot; use detach()")
        copied = memo[id(self)] = type(self).__new__(type(self))
        copied.data = self._deep_copied_values(memo)
        copied.requires_grad, copied.grad = self.requires_grad, copy.deepcopy(self.grad, memo)
        if hasattr(self, "__dict__"):
            vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    def _deep_copied_values(self, memo: dict[Any, Any]) -> Tensor:
        """A view into the copy of the whole buffer, which every tensor on that buffer gets."""
        buffer, size = self._buffer, self.element_size()
        if buffer not in memo:
            memo[buffer] = strided_alias(self, (buffer.nbytes // size,), (1,), 0).clone()
        offset = (self.data_ptr() - buffer.data_ptr()) // size
        return strided_alias(memo[buffer], self.shape, self.stride(), offset)

    __dlpack__ = exchange.to_dlpack
    __dlpack_device__ = exchange.dlpack_device
    __cuda_array_interface__ = property(exchange.cuda_array_interface)
    _assign = indexing.assign
    _take = indexing.take
    __floordiv__ = pointwise.floor_divide
    __rfloordiv__ = _reflected(pointwise.floor_divide)
    __ifloordiv__ = _assigning(pointwise.floor_divide)
    __mod__ = pointwise.remainder
    __rmod__ = _reflected(pointwise.remainder)
    __imod__ = _assigning(pointwise.remainder)
    __invert__ = comparisons.bitwise_not
    __and__ = __rand__ = comparisons.bitwise_and
    __iand__ = _assigning(comparisons.bitwise_and)
    __or__ = __ror__ = comparisons.bitwise_or
    __ior__ = _assigning(comparisons.bitwise_or)
    __xor__ = __rxor__ = comparisons.bitwise_xor
    __ixor__ = _assigning(comparisons.bitwise_xor)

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
        memory_format: MemoryFormat | None = None,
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
        asked: Any = None if memory_format is None else formats.resolved(memory_format, self)
        if asked is not None and asked is not MemoryFormat.preserve_format:
            converted = views.contiguous(converted, memory_format=asked)
        return views.clone(self, memory_format=memory_format) if copy and converted is self else converted

    def cpu(self, memory_format: MemoryFormat | None = None) -> Tensor:
        return self.to("cpu", memory_format=memory_format)

    def cuda(
        self,
        device: builtins.int | None = None,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        return self.to(Device("cuda", device), memory_format=memory_format)

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        """`to` a dtype, or to the kind of tensor that a class such as `FloatTensor` makes."""
        if isinstance(dtype, creation.TypedConstructor):
            return self.to("cpu", dtype.dtype)
        if dtype is None or isinstance(dtype, str):
            raise UnsupportedError("type: the names of tensor types are not supported; use dtype and to()")
        return self.to(dtype=dtype)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Sets whether this leaf gets a gradient, and returns it."""
        self.requires_grad = requires_grad
        return self

    def detach_(self) -> Self:
        """Cuts this tensor off from the graph, and returns it."""
        views.detach_(self)
        return self

    def element_size(self) -> builtins.int:
        """The bytes of one element."""
        return self.dtype.itemsize

    def view_as(self, other: Tensor) -> Tensor:
        return views.view(self, expect_tensor("view_as", other).shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return views.reshape(self, expect_tensor("reshape_as", other).shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return views.expand(self, expect_tensor("expand_as", other).shape)

    def split(
        self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0
    ) -> tuple[Tensor, ...]:
        """Views of consecutive pieces along `dim`: of one size, or of those given."""
        return shapes.split(self, split_size, dim)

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

    def new_tensor(self, data: Any, **options: Any) -> Tensor:
        return creation.tensor(data, **creation.options_like("new_tensor", self, options))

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
    acos = elementwise.acos
    addcdiv = pointwise.addcdiv
    addcmul = pointwise.addcmul
    asin = elementwise.asin
    atan = elementwise.atan
    atan2 = pointwise.atan2
    ceil = elementwise.ceil
    clamp = pointwise.clamp
    clamp_max = pointwise.clamp_max
    clamp_min = pointwise.clamp_min
    cosh = elementwise.cosh
    div = pointwise.div
    expm1 = elementwise.expm1
    floor = elementwise.floor
    floor_divide = pointwise.floor_divide
    lerp = pointwise.lerp
    log10 = elementwise.log10
    log1p = elementwise.log1p
    log2 = elementwise.log2
    logaddexp = pointwise.logaddexp
    nan_to_num = pointwise.nan_to_num
    remainder = pointwise.remainder
    round = pointwise.round
    sinh = elementwise.sinh
    square = pointwise.square
    tan = elementwise.tan
    trunc = elementwise.trunc
    lgamma = special.lgamma
    allclose = comparisons.allclose
    equal = comparisons.equal
    isclose = comparisons.isclose
    isfinite = comparisons.isfinite
    isinf = comparisons.isinf
    isnan = comparisons.isnan
    logical_and = comparisons.logical_and
    logical_not = comparisons.logical_not
    logical_or = comparisons.logical_or
    logical_xor = comparisons.logical_xor
    clip = pointwise.clamp

    # Reductions
    sum = core_reductions.sum
    mean = core_reductions.mean
    amax = core_reductions.amax
    amin = core_reductions.amin
    all = reductions.all
    any = reductions.any
    count_nonzero = reductions.count_nonzero
    logsumexp = reductions.logsumexp
    norm = reductions.norm
    std = reductions.std
    var = reductions.var
    argmax = sorting.argmax
    argmin = sorting.argmin
    argsort = sorting.argsort
    max = sorting.max
    median = sorting.median
    min = sorting.min
    sort = sorting.sort
    topk = sorting.topk
    unique = sorting.unique
    cumprod = scans.cumprod
    cumsum = scans.cumsum
    diff = scans.diff
    prod = scans.prod
    softmax = rowwise.softmax
    log_softmax = rowwise.log_softmax

    # Products
    matmul = core_products.matmul
    addmm = products.addmm
    bmm = products.bmm
    dot = products.dot
    mm = products.mm
    mv = products.mv
    outer = products.outer

    # Shapes, views and copies
    nelement = shapes.numel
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
    diagonal = slicing.diagonal
    repeat = shapes.repeat
    broadcast_to = shapes.broadcast_to
    chunk = shapes.chunk
    flip = shapes.flip
    movedim = shapes.movedim
    repeat_interleave = shapes.repeat_interleave
    roll = shapes.roll
    t = shapes.t
    tile = shapes.tile
    unbind = shapes.unbind
    unflatten = shapes.unflatten
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    trace = diagonals.trace
    tril = diagonals.tril
    triu = diagonals.triu

    # Indices and masks
    bincount = scattering.bincount
    gather = scattering.gather
    index_add = scattering.index_add
    index_select = scattering.index_select
    masked_fill = scattering.masked_fill
    masked_select = scattering.masked_select
    nonzero = scattering.nonzero
    scatter = scattering.scatter
    scatter_add = scattering.scatter_add

    # Random numbers
    multinomial = random.multinomial
    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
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
    floor_ = _in_place(elementwise.floor)
    round_ = _in_place(pointwise.round)
    lerp_ = _in_place(pointwise.lerp)
    addcmul_ = _in_place(pointwise.addcmul)
    addcdiv_ = _in_place(pointwise.addcdiv)
    nan_to_num_ = _in_place(pointwise.nan_to_num)
    masked_fill_ = _in_place(scattering.masked_fill)
    scatter_ = _in_place(scattering.scatter)
    scatter_add_ = _in_place(scattering.scatter_add)
    index_add_ = _in_place(scattering.index_add)
    tril_ = _in_place(diagonals.tril)
    triu_ = _in_place(diagonals.triu)
    clamp_ = clip_ = _in_place(pointwise.clamp)

    # Conversions
    bool = _conversion(dtypes.bool_)
    byte = _conversion(dtypes.uint8)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    bfloat16 = _conversion(dtypes.bfloat16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)


def _rebuild(
    cls: type[Tensor], values: Array, requires_grad: bool, grad: Tensor | None, device: Device
) -> Tensor:
    rebuilt = cls.__new__(cls)
    rebuilt.data = creation.tensor(values, device=device)
    rebuilt.requires_grad, rebuilt.grad = requires_grad, grad
    return rebuilt


set_result_class(Tensor)
