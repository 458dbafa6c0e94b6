"""The public Tensor. Its operators and attributes are compiled, and ops declare themselves its methods."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view, shareable, strided_alias
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.operators import TensorOperators
from lightgrad._core.ops import views, writes
from lightgrad._core.tape.recording import note_conversion
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor import formats
from lightgrad._core.tensor.base import set_result_class
from lightgrad._core.tensor.formats import memory_format as MemoryFormat
from lightgrad.errors import AutogradError, DTypeError, ShapeError

__all__ = ["Array", "Axes", "Number", "Operand", "Tensor"]

Array: TypeAlias = "np.ndarray[Any, Any]"
Number: TypeAlias = "bool | int | float"
Operand: TypeAlias = "Tensor | Number | Array"
Axes: TypeAlias = "int | tuple[int, ...] | list[int] | None"
Subclass = TypeVar("Subclass", bound="Tensor")


def _conversion(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def method(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        return (
            views.convert(self, dtype)
            if memory_format is None
            else self.to(dtype, memory_format=memory_format)
        )

    method.__doc__ = f"`to({dtype})`."
    return method


class Tensor(TensorOperators):
    """A strided array of numbers that can record how it was computed.

    Make one with `lightgrad.tensor`, `zeros`, `randn`, `from_numpy` and the like. As in PyTorch, calling the
    class with nested lists gives the default dtype, with sizes an uninitialised tensor, and with a tensor a
    leaf on the same memory.
    """

    __slots__ = ()

    layout = formats.layout.strided
    is_sparse = is_sparse_csr = is_quantized = is_nested = is_mkldnn = is_mps = is_xla = is_xpu = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__torch_function__" in vars(cls):
            cls._route_operators(cls)  # type: ignore[arg-type]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Runs `func` with no subclass's override, and gives the results this class."""
        return cls._call_for_subclass(cls, func, types, args, kwargs or {})  # type: ignore[arg-type]

    @staticmethod
    def _make_subclass(cls: type[Subclass], data: Tensor, require_grad: builtins.bool = False) -> Subclass:
        """A leaf of class `cls` on the memory of `data`, as a subclass's `__new__` needs."""
        made = Tensor.__new__(cls)
        made.data, made.requires_grad = data, require_grad
        return made

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)

    def __complex__(self) -> complex:
        note_conversion("complex", self)
        return complex(self.item())

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Operand) -> builtins.bool:
        return bool(self.eq(value).any())

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return self.numpy().__array__(dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        values = numpy_view(self.data.cpu())
        return _rebuild, (type(self), values, self.requires_grad, self.grad, self.device), vars(self) or None

    def __copy__(self) -> Self:
        """A new leaf on the same memory."""
        copied = Tensor.__new__(type(self))
        copied.data, copied.requires_grad = self, self.requires_grad
        vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Tensor:
        if not self.is_leaf:
            raise AutogradError("deepcopy: only a leaf can be copied, since its graph cannot; use detach()")
        copied = memo[id(self)] = Tensor.__new__(type(self))
        copied.data = self._deep_copied_values(memo)
        copied.requires_grad, copied.grad = self.requires_grad, copy.deepcopy(self.grad, memo)
        vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    def _deep_copied_values(self, memo: dict[Any, Any]) -> Tensor:
        """A view into the copy of the whole buffer, which every tensor on that buffer gets."""
        buffer, size = self._buffer, self.element_size()
        if buffer not in memo:  # as bytes, since those tensors may differ in dtype
            as_bytes = views.view(strided_alias(self, (0,), (1,), 0), dtypes.uint8)
            memo[buffer] = strided_alias(as_bytes, (buffer.nbytes,), (1,), 0).clone()
        offset = (self.data_ptr() - buffer.data_ptr()) // size
        return strided_alias(views.view(memo[buffer][:0], self.dtype), self.shape, self.stride(), offset)

    def numpy(self, *, force: builtins.bool = False) -> Array:
        """An ndarray on the same memory. Writes through it are not detected by backward."""
        if self.requires_grad and is_grad_enabled() and not force:
            raise AutogradError(
                "numpy: the tensor requires grad, which NumPy would lose; use detach().numpy()"
            )
        return numpy_view(self.detach().cpu() if force else self)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return numpy_view(self.detach().cpu()).tolist()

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
        switches = 0
        for target in targets:
            if isinstance(target, Tensor):
                dtype, device = target.dtype, target.device
            elif isinstance(target, Device | str) or type(target) is int:
                device = Device(target)
            elif type(target) is builtins.bool:  # non_blocking, and then copy
                copy, switches = target if switches else copy, switches + 1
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
        device: Device | str | builtins.int | None = None,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        return self.to(Device("cuda" if device is None else device), memory_format=memory_format)

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> builtins.bool:
        return self.device.type == "cpu"

    @property
    def is_meta(self) -> builtins.bool:
        return self.device.type == "meta"

    @property
    def itemsize(self) -> builtins.int:
        return self.dtype.itemsize

    @property
    def _version(self) -> builtins.int:
        return self._buffer.version

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._cuda_array_interface()

    def is_inference(self) -> builtins.bool:
        """`inference_mode` makes ordinary tensors."""
        return False

    def is_complex(self) -> builtins.bool:
        return self.dtype.is_complex

    @property
    def real(self) -> Tensor:
        """A view of the real parts. A real tensor is its own."""
        return views.view_as_real(self)[..., 0] if self.dtype.is_complex else self

    @real.setter
    def real(self, value: Operand) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Tensor:
        """A view of a complex tensor's imaginary parts."""
        if not self.dtype.is_complex:
            raise DTypeError(f"imag: needs a complex tensor, got {self.dtype}")
        return views.view_as_real(self)[..., 1]

    @imag.setter
    def imag(self, value: Operand) -> None:
        self.imag[...] = value

    @property
    def mH(self) -> Tensor:
        """The conjugate of `mT`."""
        return self.mT.conj()

    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise ShapeError(f"H: needs a matrix, got shape {tuple(self.shape)}; use mH for a batch")
        return self.T.conj()

    def to_dense(self) -> Self:
        """The tensor itself, since none is sparse."""
        return self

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

    def fill_(self, value: Number | Tensor) -> Tensor:
        """Sets every element to one number."""
        if getattr(value, "ndim", 0) != 0:
            raise ShapeError("fill_: value must be one number; use copy_ for a tensor")
        return writes.copy_(self, value)

    def zero_(self) -> Tensor:
        return writes.copy_(self, 0)

    copy_ = writes.copy_

    # Conversions
    bool = _conversion(dtypes.bool_)
    byte = _conversion(dtypes.uint8)
    char = _conversion(dtypes.int8)
    short = _conversion(dtypes.int16)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    bfloat16 = _conversion(dtypes.bfloat16)
    half = _conversion(dtypes.float16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)
    cfloat = _conversion(dtypes.complex64)
    cdouble = _conversion(dtypes.complex128)


def _rebuild(
    cls: type[Tensor], values: Array, requires_grad: bool, grad: Tensor | None, device: Device
) -> Tensor:
    rebuilt = Tensor.__new__(cls)
    rebuilt.data = from_numpy(shareable(np.asarray(values))).to(device, copy=True)
    rebuilt.requires_grad, rebuilt.grad = requires_grad, grad
    return rebuilt


set_result_class(Tensor)
