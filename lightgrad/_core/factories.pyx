"""New tensors with one value throughout."""

from lightgrad.errors import ShapeError

from lightgrad._core cimport dtypes
from lightgrad._core.array cimport BOOL, Array, DType, is_floating
from lightgrad._core.devices cimport CPU, parse_device
from lightgrad._core.dtypes cimport parse_dtype
from lightgrad._core.interop cimport check_number_fits, expect_operand
from lightgrad._core.recording cimport set_requires_grad
from lightgrad._core.shapes cimport parse_shape, positional_or_named, shape_of
from lightgrad._core.tensor cimport TensorBase, new_tensor, raw_fill, raw_fill_from, raw_moved


cdef TensorBase uninitialised(str op, tuple sizes, object size, DType dtype, device, bint requires_grad):
    cdef Array shaped
    parse_shape(op, positional_or_named(op, "size", sizes, size), &shaped)
    cdef TensorBase made = new_tensor(&shaped, dtype, parse_device(device))
    set_requires_grad(made, requires_grad)
    return made


cdef inline DType floating_or(str op, object dtype) except *:
    return <DType>parse_dtype(op, dtype, dtypes.default_float)


def empty(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False):
    """A tensor whose values are whatever was in the memory."""
    return uninitialised("empty", sizes, size, floating_or("empty", dtype), device, requires_grad)


def zeros(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False):
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`."""
    made = uninitialised("zeros", sizes, size, floating_or("zeros", dtype), device, requires_grad)
    raw_fill(made, 0)
    return made


def ones(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False):
    """A tensor of ones: `ones(2, 3)` or `ones((2, 3))`."""
    made = uninitialised("ones", sizes, size, floating_or("ones", dtype), device, requires_grad)
    raw_fill(made, 1)
    return made


def full(size, fill_value, *, dtype=None, device=None, requires_grad=False, pin_memory=False):
    """A tensor filled with one number, whose type is the default dtype."""
    cdef TensorBase value = expect_operand("full", fill_value, <DType>parse_dtype("full", dtype, BOOL))
    if value.array.ndim != 0:
        raise ShapeError(f"full: fill_value must be one number, got shape {shape_of(&value.array)}")
    cdef DType implied = dtypes.default_float if is_floating(value.array.dtype) else value.array.dtype
    made = uninitialised("full", (), size, <DType>parse_dtype("full", dtype, implied), device, requires_grad)
    check_number_fits("full", value, made.array.dtype)
    value = raw_moved(value, CPU)
    raw_fill_from(made, &value.array)
    return made
