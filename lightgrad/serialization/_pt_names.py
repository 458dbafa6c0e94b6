"""What the names in PyTorch's pickles stand for here. A file may call these functions with anything."""

from __future__ import annotations

from typing import Any, NamedTuple

from lightgrad._core.factories import empty
from lightgrad._core.interop import strided_alias
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.tensor.shapes import Size
from lightgrad.errors import UnsupportedError
from lightgrad.nn import Parameter
from lightgrad.tensor import Tensor

UNREAD = "_unread"  # an attribute of a storage of the old format, until its values have come


class StorageType(NamedTuple):
    dtype: dtypes.dtype


def first_element(x: Tensor) -> int:
    """Its place in the buffer."""
    return (x.data_ptr() - x._buffer.data_ptr()) // x.element_size() if x.numel() else 0


def _expect_counts(*groups: Any) -> None:
    if not all(isinstance(x, tuple | list) and all(type(n) is int and n >= 0 for n in x) for x in groups):
        raise ValueError("a tensor's offset, sizes and strides must be integers, and not negative")


def rebuild_tensor(
    storage: Tensor,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    metadata: Any = None,
) -> Tensor:
    _expect_counts([offset], shape, strides)
    x = strided_alias(storage, shape, strides, first_element(storage) + offset)
    if metadata and any(dict.values(metadata)):  # PyTorch has put off a conjugation or a negation
        if x.nbytes > x._buffer.nbytes or UNREAD in vars(storage):
            raise UnsupportedError("such a lazily conjugated tensor; resolve_conj() it before saving")
        x = x.conj() if dict.get(metadata, "conj") else x
        x = -x if dict.get(metadata, "neg") else x
    return x.requires_grad_(requires_grad)


def rebuild_meta(dtype: dtypes.dtype, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    _expect_counts(shape, strides)
    return empty(shape, dtype=dtype, device="meta").requires_grad_(requires_grad)


def rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Tensor:
    return set_state(Parameter(data, requires_grad), state)  # type: ignore[no-any-return]


def rebuild_subclass(rebuild: Any, cls: type[Tensor], arguments: Any, state: Any) -> Tensor:
    if (
        rebuild not in (rebuild_tensor, rebuild_meta)
        or not issubclass(cls, Tensor)
        or type(arguments) is not tuple
    ):
        raise ValueError("a tensor's class is not one of tensors")
    values, made = rebuild(*arguments), Tensor.__new__(cls)
    made.data, made.requires_grad = values, values.requires_grad
    return set_state(made, state)  # type: ignore[no-any-return]


def set_state(target: Any, state: Any) -> Any:
    """As pickle does."""
    if state is not None and hasattr(type(target), "__setstate__"):
        target.__setstate__(state)
    elif state:
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(target).update(attributes.items())
        for name, value in (slots or {}).items():
            setattr(target, name, value)
    return target


_DTYPES = {str(x).partition(".")[2]: x for x in vars(dtypes).values() if isinstance(x, dtypes.dtype)}
_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
STORAGE_TYPES = {dtype: StorageType(dtype) for dtype in _DTYPES.values()}

# Where several names have one meaning, the last is the one that is written.
REBUILDERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_meta_tensor_no_storage": rebuild_meta,
    "torch._utils._rebuild_parameter": rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": rebuild_parameter,
    "torch._tensor._rebuild_from_type": rebuild_subclass,
    "torch._tensor._rebuild_from_type_v2": rebuild_subclass,
    "torch.nn.parameter.Parameter": Parameter,
}
FUNCTIONS = REBUILDERS | {"torch.Size": Size, "torch.device": Device}
CONSTANTS: dict[str, Any] = {
    "torch.Tensor": Tensor,
    "torch.storage.UntypedStorage": StorageType(dtypes.uint8),
    **{f"torch.{name}": dtype for name, dtype in _DTYPES.items()},
    **{
        f"{package}.{kind}Storage": STORAGE_TYPES[_DTYPES[name]]
        for package in ("torch.cuda", "torch")
        for kind, name in _STORAGES.items()
        if name in _DTYPES
    },
}
_UNSUPPORTED = {
    "torch._utils._rebuild_tensor_v3": "a tensor of an 8-bit float dtype or a wide unsigned one",
    "torch._utils._rebuild_sparse_tensor": "a sparse tensor",
    "torch._utils._rebuild_qtensor": "a quantised tensor",
    "torch._utils._rebuild_nested_tensor": "a nested tensor",
}


def find(name: str) -> Any:
    """The meaning of a name, or None."""
    if name in _UNSUPPORTED:
        raise UnsupportedError(f"{_UNSUPPORTED[name]} ({name})")
    return FUNCTIONS.get(name, CONSTANTS.get(name))
