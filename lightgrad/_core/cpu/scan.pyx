"""Running sums and products."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RANGE_COST, RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU


cdef extern from "simd/scan.h" nogil:
    enum:
        BAND "LG_SCAN_BAND"
        RUNS "LG_SCAN_RUNS"

    ctypedef struct Scan "lg_scan":
        const void* x
        void* out
        int64_t length, columns, bands
        bint multiply, running
        double* grad_x

    ctypedef struct Table "lg_scan_table":
        RangeFunction scan[<int>DTYPE_COUNT]
        RangeFunction product_backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_scan_for"(int isa)


cdef enum:
    STEP_COST = 8  # of an element that has to wait for the one before it


cdef int run(RangeFunction loop, const Array* out, const Array* x, bint multiply, double* grad_x) except -1:
    cdef int64_t length = x.shape[1], columns = x.shape[2], bands = ceil_div(columns, BAND)
    cdef Scan job = Scan(x.data, out.data, length, columns, bands, multiply, out.shape[1] > 1, grad_x)
    cdef int64_t cost = length * (STEP_COST + 2 * min(columns, <int64_t>BAND))
    if columns == 1:  # runs overlap each other's waits, so a range should have several
        cost = ceil_div(cost, 4 if job.running else 32)
        if not job.running and cost < RANGE_COST // RUNS:  # and whole sets of them
            cost = ceil_div(RANGE_COST, RUNS * ceil_div(RANGE_COST, RUNS * cost))
    run_ranges(x.shape[0] * bands, cost, loop, &job)
    return 0


cdef int scan(const Array* out, const Array* x, bint multiply) except -1:
    return run(table_for(current_isa()).scan[<int>x.dtype], out, x, multiply, NULL)


cdef int product_backward(const Array* grad_x, const Array* grad_out, const Array* x) except -1:
    cdef RangeFunction loop = table_for(current_isa()).product_backward[<int>x.dtype]
    return run(loop, grad_out, x, True, <double*>grad_x.data)


CPU.kernels.scan = scan
CPU.kernels.product_backward = product_backward
