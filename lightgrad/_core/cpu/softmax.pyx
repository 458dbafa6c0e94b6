"""Softmax and log-softmax over rows, or down the columns of a stack of matrices."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport row_cost, rows_of
from lightgrad._core.kernels.array cimport Array, element_count
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU


cdef extern from "simd/softmax.h" nogil:
    enum:
        BAND "LG_SOFTMAX_BAND"

    ctypedef struct Forward "lg_softmax_arguments":
        Plane out, x
        int64_t columns
        bint log

    ctypedef struct Backward "lg_softmax_backward_arguments":
        Plane grad_x, grad_out, out
        int64_t columns
        bint log

    ctypedef struct Columns "lg_column_softmax_arguments":
        void* result
        const void* x
        const void* grad
        int64_t rows, columns, width
        bint log

    ctypedef struct Table "lg_softmax_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]
        RangeFunction columns_forward[<int>DTYPE_COUNT]
        RangeFunction columns_backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_softmax_for"(int isa)


cdef enum:
    NARROWEST_BAND = 16  # a cache line of float32
    ENOUGH_BANDS = 4


cdef int down_columns(RangeFunction loop, const Array* result, const Array* x, const void* grad,
                      bint log) except -1:
    """Columns are independent, so the width of a band changes no result."""
    cdef int64_t matrices = x.shape[0], rows = x.shape[1], columns = x.shape[2], width = BAND
    while width > NARROWEST_BAND and matrices * ceil_div(columns, width) < ENOUGH_BANDS:
        width //= 2
    cdef Columns arguments = Columns(result.data, x.data, grad, rows, columns, width, log)
    run_ranges(matrices * ceil_div(columns, width), row_cost(rows * min(width, columns), 4), loop, &arguments)
    return 0


cdef int softmax(const Array* out, const Array* x, bint log) except -1:
    cdef const Table* table = table_for(current_isa())
    if element_count(x) == 0:
        return 0
    if x.ndim == 3:
        return down_columns(table.columns_forward[<int>x.dtype], out, x, NULL, log)
    cdef Forward arguments = Forward(rows_of(out), rows_of(x), x.shape[1], log)
    cdef RangeFunction loop = table.forward[<int>x.dtype]
    run_ranges(x.shape[0], row_cost(x.shape[1], 4), loop, &arguments)
    return 0


cdef int softmax_backward(const Array* grad_x, const Array* grad_out, const Array* out, bint log) except -1:
    cdef const Table* table = table_for(current_isa())
    if element_count(out) == 0:
        return 0
    if out.ndim == 3:
        return down_columns(table.columns_backward[<int>out.dtype], grad_x, out, grad_out.data, log)
    cdef Backward arguments = Backward(rows_of(grad_x), rows_of(grad_out), rows_of(out), out.shape[1], log)
    cdef RangeFunction loop = table.backward[<int>out.dtype]
    run_ranges(out.shape[0], row_cost(out.shape[1], 4 if log else 2), loop, &arguments)
    return 0


CPU.kernels.softmax = softmax
CPU.kernels.softmax_backward = softmax_backward
