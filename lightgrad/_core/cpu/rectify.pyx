"""ReLU and its relatives, which keep a bit of each element for backward."""

from libc.stdint cimport int64_t, uint16_t

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div
from lightgrad._core.cpu.ranges_reversed cimport run_reversed
from lightgrad._core.kernels.array cimport Array, element_count
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport Rectifier


cdef extern from "simd/rectify.h" nogil:
    enum:
        PIECE "LG_RECTIFY_PIECE"

    ctypedef struct Arguments "lg_rectify_arguments":
        void* out
        const void* x
        uint16_t* passed
        int64_t size
        int curve
        double lowest, highest, slope

    ctypedef struct Table "lg_rectify_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_rectify_for"(int isa)


cdef int run(RangeFunction loop, const Array* out, const Array* passed, const Array* x,
             const Rectifier* r) except -1:
    cdef uint16_t* bits = <uint16_t*>passed.data if passed != NULL else NULL
    cdef Arguments a = Arguments(
        out.data, x.data, bits, element_count(x), r.curve, r.lowest, r.highest, r.slope
    )
    run_reversed(ceil_div(a.size, PIECE), PIECE, loop, &a)
    return 0


cdef int rectify(const Array* out, const Array* passed, const Array* x, const Rectifier* rectifier) except -1:
    return run(table_for(current_isa()).forward[<int>x.dtype], out, passed, x, rectifier)


cdef int rectify_backward(const Array* grad_x, const Array* grad_out, const Array* passed,
                          const Rectifier* rectifier) except -1:
    return run(table_for(current_isa()).backward[<int>grad_x.dtype], grad_x, passed, grad_out, rectifier)


CPU.kernels.rectify = rectify
CPU.kernels.rectify_backward = rectify_backward
