"""Crossing between tensors, Python numbers and NumPy arrays."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t

import numbers

import numpy as np

from lightgrad._core.kernels.dtypes import NAMES
from lightgrad.errors import ArgumentError, DeviceError, DTypeError, ShapeError, UnsupportedError

from lightgrad._core.kernels cimport dtypes
from lightgrad._core.kernels.array cimport (
    Array, compute_dtype, element_count, is_complex, is_floating, is_inexact, item_size,
)
from lightgrad._core.kernels.codes cimport BOOL, COMPLEX128, FLOAT32, FLOAT64, INT64, UINT8
from lightgrad._core.kernels.devices cimport CPU, device, parse_device
from lightgrad._core.kernels.dtypes cimport code_of_numpy, dtype_of, numpy_dtype, parse_dtype
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tensor cimport watching
from lightgrad._core.tensor.base cimport (
    BARE_NDARRAY, PYTHON_NUMBER, expect_tensor, kernels_of, new_tensor, raw_moved, refuse_devices,
    tensor_over,
)
from lightgrad._core.tensor.shapes cimport (
    check_ndim, checked_count, find_extent, int_tuple, parse_ints, parse_shape, set_row_major, shape_of,
)
from lightgrad._core.tensor.storage cimport foreign_buffer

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
        compute_dtype(partner if is_inexact(partner) else dtypes.default_float)
    )
    if number.array.dtype == FLOAT32:
        (<float*>number.array.data)[0] = <float>value
    else:
        (<double*>number.array.data)[0] = value
    return number


cdef inline bint fits_int64(object number) except -1:
    return -(2**63) <= number < 2**63


cdef TensorBase wrap_integer(object value, DType partner):
    if is_inexact(partner):
        return wrap_float(value, partner)
    cdef TensorBase number = new_number(BOOL if isinstance(value, bool) else INT64)
    if number.array.dtype == BOOL:
        (<uint8_t*>number.array.data)[0] = value
    elif fits_int64(value):
        (<int64_t*>number.array.data)[0] = value
    else:
        raise ArgumentError(f"the integer {value} does not fit in 64 bits")
    return number


cdef TensorBase wrap_complex(object value):
    cdef TensorBase number = new_number(COMPLEX128)
    (<double*>number.array.data)[0], (<double*>number.array.data)[1] = value.real, value.imag
    return number


cdef TensorBase wrap_operand(object value, DType partner):
    """A tensor, a number or an ndarray as a tensor; None for anything else."""
    if isinstance(value, TensorBase):
        return <TensorBase>value
    if isinstance(value, float):
        return wrap_float(value, partner)
    if isinstance(value, int):
        return wrap_integer(value, partner)
    cdef TensorBase wrapped
    if isinstance(value, ndarray_type):
        wrapped = from_numpy(shareable(value))
        wrapped.origin = BARE_NDARRAY
        return wrapped
    if isinstance(value, complex):
        return wrap_complex(value)
    if isinstance(value, np.generic):
        value = value.item()
        return wrap_operand(value, partner) if isinstance(value, (int, float, complex)) else None
    return wrap_float(float(value), partner) if isinstance(value, numbers.Real) else None


cdef TensorBase expect_operand(str op, object value, DType partner):
    cdef TensorBase operand = wrap_operand(value, partner)
    if operand is None and hasattr(value, "_level"):
        raise UnsupportedError(f"{op}: cannot take a tensor that vmap has batched beside one that it has not")
    if operand is None:
        raise TypeError(f"{op}: expected a Tensor or a real number, got {type(value).__name__}")
    return operand


cdef TensorBase expect_filler(str op, object value, DType dtype):
    """An operand that is to be stored as `dtype`. A number is not rounded on the way, and must fit."""
    cdef TensorBase x = expect_operand(op, value, dtype)
    if x.origin == PYTHON_NUMBER and is_complex(x.array.dtype) > is_complex(dtype):
        raise DTypeError(f"{op}: {value} does not fit in {dtype_of(dtype)}")
    if x.origin != PYTHON_NUMBER or is_inexact(dtype):
        return x
    cdef bint is_real = is_floating(x.array.dtype)
    if is_real:
        x = expect_operand(op, value, FLOAT64)
    elif dtype == INT64:
        return x
    number = read_item(op, x)
    if dtype == UINT8:  # as in PyTorch, small negative integers wrap
        fits = (0 if is_real else -255) <= number <= 255
    else:
        bound = <object>1 << (8 * item_size(dtype) - 1)
        fits = dtype == BOOL or -bound <= number <= bound - 1
    if not fits:
        raise ArgumentError(f"{op}: {number} does not fit in {dtype_of(dtype)}")
    return x


cpdef int note_read(TensorBase x) except -1:
    """Tells observers that values leave the tape here; checkpointing must know all that a function reads."""
    return op_finished(op_started(), "Read", None, x, None, None)


cdef object read_item(str op, TensorBase x):
    if element_count(&x.array) != 1:
        raise ShapeError(f"{op}: needs a tensor of one element, got shape {shape_of(&x.array)}")
    note_read(x)
    x = raw_moved(x, CPU)
    cdef double real
    cdef double parts[2]
    cdef int64_t integer
    cdef Array source, target
    source.data, source.dtype, source.ndim = x.array.data, x.array.dtype, 0
    target.ndim = 0
    if is_floating(source.dtype):
        target.data, target.dtype = <char*>&real, FLOAT64
        kernels_of(x).copy(&target, &source)
        return real
    if is_complex(source.dtype):
        target.data, target.dtype = <char*>parts, COMPLEX128
        kernels_of(x).copy(&target, &source)
        return complex(parts[0], parts[1])
    target.data, target.dtype = <char*>&integer, INT64
    kernels_of(x).copy(&target, &source)
    if source.dtype == BOOL:
        return integer != 0
    return integer


cpdef object numpy_view(object tensor):
    """An ndarray on the tensor's memory, whether or not the tensor needs a gradient."""
    cdef TensorBase x = expect_tensor("numpy", tensor)
    if x.buffer.device is not CPU:
        raise DeviceError(f"numpy: the tensor is on {x.buffer.device}; copy it to the host with .cpu() first")
    note_read(x)
    if watching.is_watched():
        watching.watcher.exposed(x)
    return array_on(x)


cdef object array_on(TensorBase x):
    cdef Array* array = &x.array
    if element_count(array) == 0:
        return np.empty(shape_of(array), numpy_dtype(array.dtype))
    strides = [array.strides[axis] * item_size(array.dtype) for axis in range(array.ndim)]
    return ndarray_type(
        shape_of(array), numpy_dtype(array.dtype), x.buffer, array.data - x.buffer.data, strides
    )


def share_elements(TensorBase a not None, TensorBase b not None):
    """For two tensors whose extents overlap. Exact on the CPU, and assumed elsewhere. No element is read."""
    return a.buffer.device is not CPU or np.shares_memory(array_on(a), array_on(b))


cdef bint is_aligned(object ndarray) except -1:
    """NumPy aligns a complex array only for its parts, but a tensor's strides count whole elements."""
    if ndarray.dtype.kind == "c" and any([stride % ndarray.itemsize for stride in ndarray.strides]):
        return False
    return ndarray.flags.aligned


cpdef object shareable(object ndarray):
    """The array itself if a tensor can lie on its memory, else a copy on which one can."""
    if ndarray.dtype.isnative and is_aligned(ndarray):
        return ndarray
    return ndarray.astype(ndarray.dtype.newbyteorder("="))


cpdef TensorBase from_numpy(object ndarray):
    """A tensor that shares the array's memory; a read-only array gives a read-only tensor.

    Writes through the array are not detected, so do not change it between a forward pass and its backward
    pass.
    """
    if not isinstance(ndarray, ndarray_type):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(ndarray).__name__}")
    if type(ndarray) is not ndarray_type:
        if isinstance(ndarray, np.ma.MaskedArray):
            raise TypeError("from_numpy: a masked array would lose its mask; pass array.filled(value)")
        ndarray = np.asarray(ndarray)
    if not (ndarray.dtype.isnative and is_aligned(ndarray)):
        fault = "misaligned" if ndarray.dtype.isnative else "byte-swapped"
        raise ArgumentError(f"from_numpy: cannot share a {fault} array; lightgrad.tensor(array) copies it")
    cdef int code = code_of_numpy(ndarray.dtype)
    if code < 0:
        raise DTypeError(
            f"from_numpy: dtype {ndarray.dtype} is not supported; convert it to one of {', '.join(NAMES)}"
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


def strided_alias(tensor, shape, strides, int64_t offset):
    """A tensor, off the tape, on `tensor`'s buffer. Strides and the offset in the buffer count elements."""
    cdef Array array
    parse_shape("strided_alias", shape, &array)
    if parse_ints("strided_alias", "a stride", strides, array.strides) != array.ndim:
        raise ShapeError(f"strided_alias: strides {strides} do not fit shape {shape}")
    cdef TensorBase x = expect_tensor("strided_alias", tensor)
    array.dtype, array.data = x.array.dtype, x.buffer.data
    if checked_count(&array) == 0:
        set_row_major(&array)
        return tensor_over(x.buffer, &array)
    # In Python's integers, which cannot overflow.
    steps = int_tuple(array.ndim, array.strides)
    reaches = [(size - 1) * step for size, step in zip(shape_of(&array), steps)]
    lowest, highest = [sum([pick(reach, 0) for reach in reaches], offset) for pick in (min, max)]
    if lowest < 0 or highest >= x.buffer.nbytes // item_size(array.dtype):
        raise ShapeError(f"strided_alias: shape {shape}, strides {strides} from {offset} leave the buffer")
    array.data += offset * item_size(array.dtype)
    return tensor_over(x.buffer, &array)


cdef tuple numpy_call(object function, tuple tensors):
    arrays = [numpy_view(x) for x in tensors]
    with np.errstate(all="ignore"):
        results = [np.asarray(result, order="C") for result in function(np, *arrays)]
    for position, result in enumerate(results):
        if not result.flags.writeable or any([np.may_share_memory(result, array) for array in arrays]):
            results[position] = result.copy()
    return tuple([from_numpy(result) for result in results])


CPU.kernels.host_call = numpy_call


def call_on_arrays(place, function, tuple tensors not None):
    """The `host_call` of a device, which all the tensors must be on."""
    cdef device where = parse_device(place)
    for x in tensors:
        if expect_tensor("host_call", x).buffer.device is not where:
            refuse_devices("host_call", where, (<TensorBase>x).buffer.device)
    return where.kernels.host_call(function, tensors)
