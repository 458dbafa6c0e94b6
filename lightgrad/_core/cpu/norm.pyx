"""RMSNorm and LayerNorm over rows."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport describe_matrix, row_cost, rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, SUM, DType
from lightgrad._core.kernels.devices cimport CPU


cdef extern from "simd/norm.h" nogil:
    enum:
        GROUP "LG_NORM_GROUP"

    ctypedef struct Forward "lg_rms_norm_arguments":
        Plane out, x_copy, x
        const void* weight
        const void* bias
        void* inv_rms
        void* means
        int64_t columns
        double eps

    ctypedef struct Backward "lg_rms_norm_backward_arguments":
        Plane grad_x, weight_sums, bias_sums, grad_out, x
        const void* weight
        const void* inv_rms
        const void* means
        int64_t rows, columns

    ctypedef struct Table "lg_norm_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_norm_for"(int isa)


cdef int rms_norm(const Array* out, const Array* x_copy, const Array* inv_rms, const Array* means,
                  const Array* x, const Array* weight, const Array* bias, double eps) except -1:
    cdef Forward arguments = Forward(
        rows_of(out), rows_of(x_copy), rows_of(x), rows_of(weight).data, rows_of(bias).data, inv_rms.data,
        rows_of(means).data, x.shape[1], eps,
    )
    cdef RangeFunction loop = table_for(current_isa()).forward[<int>x.dtype]
    run_ranges(x.shape[0], row_cost(x.shape[1], 2), loop, &arguments)
    return 0


cdef int add_up(const Array* gradient, const Array* group_sums) except -1:
    if gradient == NULL:
        return 0
    cdef Array total
    describe_matrix(&total, gradient.data, gradient.dtype, 1, group_sums.shape[1])
    return CPU.kernels.reduce(SUM, &total, group_sums, 1)


cdef int rms_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                           const Array* grad_out, const Array* x, const Array* weight, const Array* inv_rms,
                           const Array* means) except -1:
    # Each group of rows has its own sums, so it does not matter which thread takes it.
    cdef DType wide = compute_dtype(x.dtype)
    cdef int64_t groups = ceil_div(x.shape[0], GROUP), columns = x.shape[1]
    cdef size_t each = groups * columns * item_size(wide)
    cdef size_t size = each * ((grad_weight != NULL) + (grad_bias != NULL))
    cdef char* memory = <char*>allocate(size)
    cdef Array weight_sums, bias_sums
    describe_matrix(&weight_sums, memory if grad_weight != NULL else NULL, wide, groups, columns)
    describe_matrix(&bias_sums, memory + size - each if grad_bias != NULL else NULL, wide, groups, columns)
    cdef Backward arguments = Backward(
        rows_of(grad_x), rows_of(&weight_sums), rows_of(&bias_sums), rows_of(grad_out), rows_of(x),
        rows_of(weight).data, inv_rms.data, rows_of(means).data, x.shape[0], columns,
    )
    cdef RangeFunction loop = table_for(current_isa()).backward[<int>x.dtype]
    run_ranges(groups, GROUP * row_cost(columns, 3), loop, &arguments)
    try:
        add_up(grad_weight, &weight_sums)
        return add_up(grad_bias, &bias_sums)
    finally:
        release(memory, size)


CPU.kernels.rms_norm = rms_norm
CPU.kernels.rms_norm_backward = rms_norm_backward
