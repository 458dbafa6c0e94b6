"""New tensors with one value throughout."""

from lightgrad.errors import ShapeError

from lightgrad._core.interop cimport expect_filler, expect_operand, note_read
from lightgrad._core.kernels cimport dtypes
from lightgrad._core.kernels.array cimport Array, common_dtype, is_complex, is_floating
from lightgrad._core.kernels.codes cimport BOOL, COMPLEX64, DType
from lightgrad._core.kernels.devices cimport CPU, parse_device
from lightgrad._core.kernels.dtypes cimport dtype_of, parse_dtype
from lightgrad._core.tape.recording cimport note_conversion, set_requires_grad
from lightgrad._core.tensor.base cimport (
    PYTHON_NUMBER, TensorBase, new_in_format, raw_fill, raw_fill_from, raw_moved,
)
from lightgrad._core.tensor.shapes cimport parse_shape, positional_or_named, shape_of


cdef TensorBase uninitialised(str op, tuple sizes, object size, dtype, device, bint requires_grad,
                              object memory_format):
    cdef DType code = <DType>parse_dtype(op, dtype, dtypes.default_float)
    cdef Array shaped
    parse_shape(op, positional_or_named(op, "size", sizes, size), &shaped)
    cdef TensorBase made = new_in_format(op, &shaped, code, parse_device(device), memory_format)
    set_requires_grad(made, requires_grad)
    return made


def empty(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False,
          memory_format=None):
    """A tensor whose values are whatever was in the memory."""
    return uninitialised("empty", sizes, size, dtype, device, requires_grad, memory_format)


def zeros(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False,
          memory_format=None):
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`."""
    made = uninitialised("zeros", sizes, size, dtype, device, requires_grad, memory_format)
    raw_fill(made, 0)
    return made


def ones(*sizes, size=None, dtype=None, device=None, requires_grad=False, pin_memory=False,
         memory_format=None):
    """A tensor of ones: `ones(2, 3)` or `ones((2, 3))`."""
    made = uninitialised("ones", sizes, size, dtype, device, requires_grad, memory_format)
    raw_fill(made, 1)
    return made


def full(size, fill_value, *, dtype=None, device=None, requires_grad=False, pin_memory=False,
         memory_format=None):
    """A tensor filled with one number, whose type is the default dtype."""
    cdef TensorBase value = expect_operand("full", fill_value, <DType>parse_dtype("full", dtype, BOOL))
    if value.array.ndim != 0:
        raise ShapeError(f"full: fill_value must be one number, got shape {shape_of(&value.array)}")
    note_conversion("full", value)
    cdef DType implied = dtypes.default_float if is_floating(value.array.dtype) else value.array.dtype
    if is_complex(implied):
        implied = common_dtype(dtypes.default_float, COMPLEX64)
    cdef DType code = <DType>parse_dtype("full", dtype, implied)
    made = uninitialised("full", (), size, dtype_of(code), device, requires_grad, memory_format)
    value = expect_filler("full", fill_value, code)
    if value.origin != PYTHON_NUMBER:
        note_read(value)
    value = raw_moved(value, CPU)
    raw_fill_from(made, &value.array)
    return made
