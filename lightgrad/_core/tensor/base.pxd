from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.kernels.table cimport Kernels
from lightgrad._core.tensor.ring cimport Link
from lightgrad._core.tensor.storage cimport Buffer


cdef enum Origin:
    ORDINARY
    PYTHON_NUMBER  # an operand such as 2.0: only its category takes part in promotion
    BARE_NDARRAY  # an ndarray operand: writes to it cannot be seen, so saving it takes a copy
    DATA_ALIAS  # a tensor's `.data`: a write to it counts only if it changes what backward needs


cdef class TensorBase:
    cdef Buffer buffer
    cdef uint64_t uid
    cdef Origin origin

    # The tape's fields. They are untyped here because the tape is built on this module.
    cdef int output_index
    cdef object entry  # the TapeAction that made the current value; None if no gradient is needed
    cdef object holder  # the GradientHolder behind `.grad`, made on demand
    cdef PyObject** backlink  # the entry's borrowed pointer to this tensor

    # A view keeps its base's two counters as they were when it last looked.
    cdef TensorBase base
    cdef uint64_t recorded_writes
    cdef unsigned int generation  # how often `.data` was replaced
    cdef bint cut_off  # a view, taken under no_grad, of a tensor that needs a gradient
    cdef bint is_gradient  # has been some tensor's `.grad`

    cdef Link collector_link
    cdef object __weakref__
    cdef object attributes  # Python's `__dict__` slot. It is NULL until it is needed, so use `attributes_of`
    cdef Array array


cdef TensorBase expect_tensor(str op, object value)
cdef TensorBase new_tensor(const Array* shaped, DType dtype, device place)
cdef TensorBase new_strided(const Array* layout, DType dtype, device place)
cdef TensorBase new_in_format(str op, const Array* shaped, DType dtype, device place, object memory_format)
cdef bint is_in_format(str op, const Array* array, object memory_format) except -1
cdef TensorBase new_filled(const Array* shaped, DType dtype, device place, double value)
cdef TensorBase tensor_over(Buffer buffer, const Array* layout)
cdef TensorBase raw_copy(TensorBase x, DType dtype)
cdef TensorBase raw_row_major(TensorBase x, DType dtype)
cdef int raw_fill(TensorBase x, double value) except -1
cdef int raw_fill_from(TensorBase x, const Array* number) except -1
cdef TensorBase raw_moved(TensorBase x, device place)
cdef TensorBase raw_operand_on(str op, TensorBase x, device place)
cdef int refuse_devices(str op, device first, device second) except -1
cdef void empty_out(PyObject* dead) noexcept
cdef void set_base(TensorBase view, TensorBase source) noexcept
cdef int check_writable(str op, TensorBase x) except -1
cdef bint is_exclusive(PyObject* tensor) noexcept


cdef inline PyObject** attributes_of(TensorBase x) noexcept:
    return <PyObject**>&x.array - 1


cdef inline Kernels* kernels_of(TensorBase x) noexcept:
    return x.buffer.device.kernels


cdef inline int check_same_device(str op, TensorBase a, TensorBase b) except -1:
    return 0 if a.buffer.device is b.buffer.device else refuse_devices(op, a.buffer.device, b.buffer.device)


cdef inline TensorBase new_like(TensorBase x):
    """An uninitialised row-major tensor with x's shape, type and device."""
    return new_tensor(&x.array, x.array.dtype, x.buffer.device)


cdef inline TensorBase alias_of(TensorBase x):
    """A new tensor on the same elements, which the tape knows nothing about."""
    return tensor_over(x.buffer, &x.array)


cdef inline const Array* array_or_null(TensorBase x) noexcept:
    return NULL if x is None else &x.array
