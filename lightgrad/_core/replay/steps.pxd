# A program is a run of words. Each step is a Form, and then a Ref for each of its operands.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from lightgrad._core.kernels.array cimport Array

# An address: a byte offset, and above it the number of a region, or in a finished program of a base.
ctypedef int64_t Ref
ctypedef void (*Arithmetic)(void* out, const void* a, const void* b, int64_t count,
                            bint b_varies) noexcept nogil

cdef enum:
    OFFSET_BITS = 40
    CONSTANTS = 0  # the first region, and the first base
    BAIL = 1  # from a step: the call is not going as it was recorded

cdef enum RegionState:
    GIVEN  # memory of the call's tensors
    FRESH  # made in the call, and not touched by a kernel yet
    FOREIGN  # wrapped in the call: an ndarray's
    KNOWN  # made in the call, with values that are the same in every call
    WRITTEN
    UNKNOWN  # made where the recorder does not look

cdef struct Region:
    char* start
    int64_t nbytes
    PyObject* device
    RegionState state
    int slot  # of a tensor that lies on a GIVEN region
    bint is_buffer  # a tensor will be made on it

cdef struct Operand:
    int64_t first, end  # the bytes that it spans, from its address
    bint written


cdef class Vector:
    cdef char* data
    cdef int64_t size, capacity

    cdef void* grow(self, int64_t nbytes) except NULL
    cdef int push(self, int64_t word) except -1


cdef class Frame:
    cdef char** bases
    cdef list buffers  # for each base, the Buffer or None
    cdef list tensors  # for each slot
    cdef list streams
    cdef list results
    cdef list kept  # (target, copy): what to put back before the function runs in Python; None once too late

    cdef int place(self, int64_t base, object buffer, int64_t offset) except -1


cdef class Form:
    cdef int count
    cdef Operand* operands
    cdef Array* arrays  # each step sets their `data` before it runs
    cdef Arithmetic arithmetic  # if not NULL, the whole step is this on `length` elements
    cdef int64_t length
    cdef bint b_varies
    cdef bint scatters  # it may touch little of what it writes to
    cdef bint may_fail  # depending on the values
    cdef bint is_barrier  # it is never dropped, and nothing moves past it

    cdef int reserve(self, int count) except -1
    cdef void describe(self, int operand, const Array* array, bint written) noexcept
    cdef int run(self, Frame frame, const Ref* refs) except -1


cdef object tensor_at(Frame frame, Ref ref, const Array* layout)
cdef Form checking(const Array* array)
cdef Form keeping(Form writer, int operand)
cdef Form allocating(int64_t base, int64_t nbytes, object place)
cdef Form calling_host(object function, tuple inputs, tuple results)


cdef inline Ref make_ref(int64_t number, int64_t offset) noexcept nogil:
    return (number << OFFSET_BITS) + offset


cdef inline int64_t number_of(Ref ref) noexcept nogil:
    return ref >> OFFSET_BITS


cdef inline int64_t offset_of(Ref ref) noexcept nogil:
    return ref & ((<int64_t>1 << OFFSET_BITS) - 1)


cdef inline char* address_of(char** bases, Ref ref) noexcept nogil:
    return bases[number_of(ref)] + offset_of(ref)
