from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Loop, Plane
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.replay.steps cimport Form, Vector

ctypedef int (*Listener)(int entry, const int64_t* words, const double* reals) except -1
ctypedef void (*Reducer)(void* results, const char* x, int64_t count, int64_t length, int64_t stride,
                         bint merge) noexcept nogil


# A call as `parse` finds it.
cdef class Parsed:
    cdef Vector key  # equal for calls that may share a Form
    cdef Vector arrays  # a word for each: its address, plus 1 if it is written
    cdef dict draws  # the key of each stream that has been drawn -> its number
    cdef int64_t draw  # the number of the call's stream, or -1


cdef class Call(Form):
    cdef void* kernel
    cdef int64_t words[40]  # the arguments, and after them the structs that they point to
    cdef double reals[2]
    cdef int64_t* stream
    cdef int64_t draw
    # For elementwise work on the CPU that is one loop over rows and columns, or a sum of one run:
    cdef Loop loop
    cdef Reducer reducer
    cdef Plane planes[4]
    cdef int64_t rows, columns
    cdef int cost
    cdef Vector job  # for a product on the CPU that is too small for threads, its plan


cdef int listen(Listener listener, object host_call) except -1
cdef void stop_listening() noexcept
cdef int pass_on(int entry, const int64_t* words, const double* reals) except -1
cdef tuple pass_on_host_call(bint on_cpu, object function, tuple tensors)
cdef bint is_cpu_copy(int entry) noexcept
cdef bint parse(Parsed call, int entry, const int64_t* words, const double* reals) except -1
cdef Call form_of(Parsed call, int entry, const int64_t* words, const double* reals)
cdef Call copying(int64_t nbytes)


cdef inline const Array* array_at(Parsed call, int64_t position) noexcept:
    return <const Array*>((<int64_t*>call.arrays.data)[position] & -2)
