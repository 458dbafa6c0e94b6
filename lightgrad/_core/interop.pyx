"""Crossing between tensors, Python numbers and NumPy arrays."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT32_MAX, INT32_MIN, int64_t, uint8_t

import numbers

import numpy as np

from lightgrad.errors import ArgumentError, DeviceError, DTypeError, ShapeError

from lightgrad._core cimport dtypes
from lightgrad._core.array cimport (
    BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, Array, compute_dtype, element_count, is_floating, item_size,
)
from lightgrad._core.devices cimport CPU, device, parse_device
from lightgrad._core.dtypes cimport code_of_numpy, dtype_of, numpy_dtype, parse_dtype
from lightgrad._core.observers cimport op_finished, op_started
from lightgrad._core.shapes cimport (
    check_ndim, checked_count, find_extent, parse_ints, parse_shape, set_row_major, shape_of,
)
from lightgrad._core.storage cimport foreign_buffer
from lightgrad._core.tensor cimport (
    BARE_NDARRAY, PYTHON_NUMBER, expect_tensor, kernels_of, new_tensor, raw_moved, tensor_over,
)

cdef object ndarray_type = np.ndarray


cdef inline TensorBase new_number(DType dtype):
    cdef Array no_axes
    no_axes.ndim = 0
    cdef TensorBase number = new_tensor(&no_axes, dtype, CPU)
    number.origin = PYTHON_NUMBER
    return number


cdef TensorBase wrap_float(double value, DType partner):
    """A number as an operand, held in the type in which it will be combined with a `partner` tensor."""
    cdef TensorBase number = new_number(
        compute_dtype(partner if is_floating(partner) else dtypes.default_float)
    )
    if number.array.dtype == FLOAT32:
        (<float*>number.array.data)[0] = <float>value
    else:
        (<double*>number.array.data)[0] = value
    return number


cdef TensorBase wrap_integer(object value, DType partner):
    if is_floating(partner):
        return wrap_float(value, partner)
    cdef TensorBase number = new_number(BOOL if isinstance(value, bool) else INT64)
    if number.array.dtype == BOOL:
        (<uint8_t*>number.array.data)[0] = value
    elif -(2**63) <= value < 2**63:
        (<int64_t*>number.array.data)[0] = value
    else:
        raise ArgumentError(f"the integer {value} does not fit in 64 bits")
    return number


cdef TensorBase wrap_operand(object value, DType partner):
    """A tensor, a real number or an ndarray as a tensor; None for anything else."""
    if isinstance(value, TensorBase):
        return <TensorBase>value
    if isinstance(value, float):
        return wrap_float(value, partner)
    if isinstance(value, int):
        return wrap_integer(value, partner)
    cdef TensorBase wrapped
    if isinstance(value, ndarray_type):
        wrapped = from_numpy(value)
        wrapped.origin = BARE_NDARRAY
        return wrapped
    if isinstance(value, np.generic):
        value = value.item()
        return wrap_operand(value, partner) if isinstance(value, (int, float)) else None
    return wrap_float(float(value), partner) if isinstance(value, numbers.Real) else None


cdef TensorBase expect_operand(str op, object value, DType partner):
    cdef TensorBase operand = wrap_operand(value, partner)
    if operand is None:
        raise TypeError(f"{op}: expected a Tensor or a real number, got {type(value).__name__}")
    return operand


cdef int check_number_fits(str op, TensorBase x, DType dtype) except -1:
    """Refuses a Python int that `dtype` cannot hold. As in PyTorch, small negative ones wrap to uint8."""
    if x.origin != PYTHON_NUMBER or x.array.dtype != INT64 or dtype not in (UINT8, INT32):
        return 0
    value = (<int64_t*>x.array.data)[0]
    if not (-255 <= value <= 255 if dtype == UINT8 else INT32_MIN <= value <= INT32_MAX):
        raise ArgumentError(f"{op}: {value} does not fit in {dtype_of(dtype)}")
    return 0


cpdef int note_read(TensorBase x) except -1:
    """Tells observers that values leave the tape here; checkpointing must know all that a function reads."""
    return op_finished(op_started(), "Read", None, x, None, None)


cdef object read_item(str op, TensorBase x):
    if element_count(&x.array) != 1:
        raise ShapeError(f"{op}: needs a tensor of one element, got shape {shape_of(&x.array)}")
    note_read(x)
    x = raw_moved(x, CPU)
    cdef double real
    cdef int64_t integer
    cdef Array source, target
    source.data, source.dtype, source.ndim = x.array.data, x.array.dtype, 0
    target.ndim = 0
    if is_floating(source.dtype):
        target.data, target.dtype = <char*>&real, FLOAT64
        kernels_of(x).copy(&target, &source)
        return real
    target.data, target.dtype = <char*>&integer, INT64
    kernels_of(x).copy(&target, &source)
    if source.dtype == BOOL:
        return integer != 0
    return integer


cpdef object numpy_view(object tensor):
    """An ndarray on the tensor's memory, whether or not the tensor needs a gradient."""
    cdef TensorBase x = expect_tensor("numpy", tensor)
    cdef Array* array = &x.array
    if x.buffer.device is not CPU:
        raise DeviceError(f"numpy: the tensor is on {x.buffer.device}; copy it to the host with .cpu() first")
    note_read(x)
    if element_count(array) == 0:
        return np.empty(shape_of(array), numpy_dtype(array.dtype))
    strides = [array.strides[axis] * item_size(array.dtype) for axis in range(array.ndim)]
    return ndarray_type(
        shape_of(array), numpy_dtype(array.dtype), x.buffer, array.data - x.buffer.data, strides
    )


cpdef TensorBase from_numpy(object ndarray):
    """A tensor that shares the array's memory; a read-only array gives a read-only tensor.

    Writes through the array are not detected, so do not change it between a forward pass and its backward
    pass. Byte-swapped and misaligned arrays cannot be shared and are copied, as is float16, to float32.
    """
    if not isinstance(ndarray, ndarray_type):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(ndarray).__name__}")
    if type(ndarray) is not ndarray_type:
        if isinstance(ndarray, np.ma.MaskedArray):
            raise TypeError("from_numpy: a masked array would lose its mask; pass array.filled(value)")
        ndarray = np.asarray(ndarray)
    if not (ndarray.dtype.isnative and ndarray.flags.aligned):
        ndarray = ndarray.astype(ndarray.dtype.newbyteorder("="))
    if ndarray.dtype.char == "e":
        ndarray = ndarray.astype(np.float32)
    cdef int code = code_of_numpy(ndarray.dtype)
    if code < 0:
        raise DTypeError(
            f"from_numpy: dtype {ndarray.dtype} is not supported; convert it to float32, float64, "
            f"bfloat16, int64, int32, uint8 or bool"
        )
    check_ndim("from_numpy", ndarray.ndim)

    cdef Py_buffer view
    cdef Array array
    cdef int axis
    PyObject_GetBuffer(ndarray, &view, PyBUF_STRIDES)
    array.data, array.dtype, array.ndim = <char*>view.buf, <DType>code, view.ndim
    for axis in range(view.ndim):
        array.shape[axis] = view.shape[axis]
        array.strides[axis] = view.strides[axis] // view.itemsize if view.shape[axis] > 1 else 1
    cdef bint readonly = view.readonly
    PyBuffer_Release(&view)
    return wrap_memory(&array, CPU, ndarray, readonly)


cdef TensorBase wrap_memory(Array* array, device place, object owner, bint readonly):
    if checked_count(array) == 0:
        set_row_major(array)
    cdef int64_t first, end
    find_extent(array, &first, &end)
    return tensor_over(foreign_buffer(array.data + first, end - first, place, owner, readonly), array)


def from_memory(size_t address, shape, strides, dtype, place, owner, bint readonly):
    """A tensor on memory that `owner` keeps alive. Strides are in elements. The address is taken on trust."""
    cdef Array array
    array.data, array.dtype = <char*>address, <DType>parse_dtype("from_memory", dtype, FLOAT32)
    parse_shape("from_memory", shape, &array)
    if parse_ints("from_memory", "a stride", strides, array.strides) != array.ndim:
        raise ShapeError(f"from_memory: strides {strides} do not fit shape {shape}")
    if address % item_size(array.dtype):
        raise ArgumentError(f"from_memory: the address {address:#x} is not aligned for {dtype}")
    return wrap_memory(&array, parse_device(place), owner, readonly)
