"""Softmax and log-softmax over rows."""

from libc.stdint cimport int64_t

from lightgrad._core.array cimport DTYPE_COUNT, Array
from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, run_ranges
from lightgrad._core.cpu.rows cimport row_cost, rows_of
from lightgrad._core.devices cimport CPU


cdef extern from "simd/softmax.h" nogil:
    ctypedef struct Forward "lg_softmax_arguments":
        Plane out, x
        int64_t columns
        bint log

    ctypedef struct Backward "lg_softmax_backward_arguments":
        Plane grad_x, grad_out, out
        int64_t columns
        bint log

    ctypedef struct Table "lg_softmax_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_softmax_for"(int isa)


cdef int softmax(const Array* out, const Array* x, bint log) except -1:
    cdef Forward arguments = Forward(rows_of(out), rows_of(x), x.shape[1], log)
    cdef RangeFunction loop = table_for(current_isa()).forward[<int>x.dtype]
    run_ranges(x.shape[0], row_cost(x.shape[1], 4), loop, &arguments)
    return 0


cdef int softmax_backward(const Array* grad_x, const Array* grad_out, const Array* out, bint log) except -1:
    cdef Backward arguments = Backward(rows_of(grad_x), rows_of(grad_out), rows_of(out), out.shape[1], log)
    cdef RangeFunction loop = table_for(current_isa()).backward[<int>out.dtype]
    run_ranges(out.shape[0], row_cost(out.shape[1], 4 if log else 2), loop, &arguments)
    return 0


CPU.kernels.softmax = softmax
CPU.kernels.softmax_backward = softmax_backward
