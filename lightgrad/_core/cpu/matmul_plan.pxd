from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport (
    STRIP_ROWS, Access, BlocksTable, Matrix, RowKernel, Runs, SparseKernel, Update,
)
from lightgrad._core.cpu.extensions cimport Bfloat16Unit
from lightgrad._core.kernels.array cimport MAX_DIMS, Array
from lightgrad._core.kernels.codes cimport DType


cdef extern from "cpu/simd/matmul.h" nogil:
    enum:
        SQUARE "LG_SQUARE"

    ctypedef struct SplitKernels "lg_split_kernels":
        void (*split_right)(char* panels, const Matrix* b) noexcept nogil
        void (*multiply)(const Matrix* c, const Matrix* a, const Matrix* b, const char* panels,
                         const Update* update, char* room, Runs* upcoming, Bfloat16Unit unit) noexcept nogil

    const SplitKernels* split_kernels "lg_split_for"(int isa)
    int terms_of "lg_terms_of"(DType dtype)
    int64_t split_bytes "lg_split_bytes"(DType dtype, int64_t depth)


cdef enum:
    LEFT_ROWS = 8 * STRIP_ROWS  # rows of a that are copied at a time

    # A thread's scratch memory, in order.
    RIGHT_BYTES = 512 << 10
    LEFT_BYTES = 1056 << 10
    STAGE_BYTES = 480 << 10
    SPLIT_BLOCK_BYTES = 1 << 20  # a split block of b takes up to this much of the first two


cdef struct BatchAxis:
    int64_t size
    int64_t c_step, a_step, b_step  # in bytes


cdef struct Gemm:
    Matrix c, a, b
    Update update


cdef struct Job:
    Gemm first  # the first product of the batch
    bint is_flipped  # it is the transpose, b.T @ a.T
    int batch_ndim
    BatchAxis batch[MAX_DIMS]
    int64_t batch_size

    const BlocksTable* table
    Bfloat16Unit unit
    const SplitKernels* split  # NULL if the product runs on no such unit
    int64_t strip_rows, panel_columns
    DType wide
    Access access
    bint a_in_place
    RowKernel row_kernel  # unless NULL, c is one row, which needs no blocks
    SparseKernel sparse  # unless NULL, it is offered each block of the depth first
    double fetching  # for that kernel
    bint single_block  # each product is one piece, and that one block
    bint staged  # c cannot hold running sums, so they gather in scratch memory
    int64_t block_depth, block_columns
    int64_t span_rows, span_columns  # of a part of c that is summed over the whole depth before the next

    int64_t slices, slice_depth
    char* slice_sums  # wide (batch, slices, rows, columns), if there are several slices

    # A task is one piece of one slice of one product.
    int64_t piece_rows, piece_columns, row_pieces, column_pieces, tasks, chunks
    double work
    bint out_of_memory


# Returns False if c is empty. Leaves `slice_sums` for the caller to allocate.
cdef bint plan_job(Job* job, const Array* c, const Array* a, const Array* b, double alpha, double beta,
                   const Array* bias) noexcept nogil
