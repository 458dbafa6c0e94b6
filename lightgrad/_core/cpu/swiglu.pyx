"""SwiGLU, silu(gate) * up, over rows."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport row_cost, rows_of
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU


cdef extern from "simd/swiglu.h" nogil:
    enum:
        PIECE "LG_SWIGLU_PIECE"

    ctypedef struct Arguments "lg_swiglu_arguments":
        Plane gate, up, out, grad_gate, grad_up
        int64_t columns, pieces_per_row

    ctypedef struct Table "lg_swiglu_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_swiglu_for"(int isa)


cdef void run(RangeFunction loop, const Array* gate, const Array* up, const Array* out,
              const Array* grad_gate, const Array* grad_up) noexcept:
    cdef int64_t columns = gate.shape[1], pieces_per_row = ceil_div(columns, PIECE)
    cdef Arguments arguments = Arguments(
        rows_of(gate), rows_of(up), rows_of(out), rows_of(grad_gate), rows_of(grad_up), columns,
        pieces_per_row,
    )
    run_ranges(gate.shape[0] * pieces_per_row, row_cost(min(columns, <int64_t>PIECE), 4), loop, &arguments)


cdef int swiglu(const Array* out, const Array* gate, const Array* up) except -1:
    run(table_for(current_isa()).forward[<int>gate.dtype], gate, up, out, NULL, NULL)
    return 0


cdef int swiglu_backward(const Array* grad_gate, const Array* grad_up, const Array* grad_out,
                         const Array* gate, const Array* up) except -1:
    run(table_for(current_isa()).backward[<int>gate.dtype], gate, up, grad_out, grad_gate, grad_up)
    return 0


CPU.kernels.swiglu = swiglu
CPU.kernels.swiglu_backward = swiglu_backward
