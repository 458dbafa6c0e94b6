# The factorisations and Cholesky's derivative go through a matrix in square blocks, one column of them at a
# time. Beside the matrix lies a panel, a tile as tall as it, for each column of blocks.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport Matrix, column_range, dense, row_range, whole_vectors
from lightgrad._core.cpu.linalg_tiles cimport Tools, flush_denormals, part, restore_denormals
from lightgrad._core.cpu.tasks cimport for_each
from lightgrad._core.kernels.array cimport item_size


cdef struct Sweep
ctypedef void (*Task)(const Sweep* sweep, int64_t row) noexcept nogil

cdef struct Sweep:
    Tools* tools
    Matrix out, given, lower
    char* panels
    int64_t side, count  # of the blocks
    int64_t column  # the one that the tasks are at
    Task task
    int64_t first_row
    # For LU
    Matrix pivoting  # room for the transpose of a panel
    int64_t* swaps  # for each row the one it is exchanged with, counted from its block
    int64_t shares, lag


cdef inline Matrix block_of(const Sweep* sweep, Matrix m, int64_t row, int64_t column) noexcept nogil:
    return part(m, row * sweep.side, sweep.side, column * sweep.side, sweep.side)


cdef inline Matrix columns_of(const Sweep* sweep, Matrix m, int64_t column) noexcept nogil:
    return column_range(m, column * sweep.side, sweep.side)


cdef inline Matrix panel_from(const Sweep* sweep, int64_t index, int64_t row) noexcept nogil:
    """A tall tile, from a row of blocks on."""
    cdef int64_t n = sweep.out.rows, columns = min(sweep.side, n - index * sweep.side)
    cdef char* data = sweep.panels + index * n * sweep.side * item_size(sweep.out.dtype)
    cdef Matrix panel = dense(data, sweep.out.dtype, n, columns, whole_vectors(sweep.tools.blocks, columns))
    return row_range(panel, min(row * sweep.side, n), n)


cdef inline void run_task(void* context, int64_t index) noexcept nogil:
    cdef const Sweep* sweep = <const Sweep*>context
    cdef unsigned int mode = flush_denormals(sweep.tools.flush)
    sweep.task(sweep, sweep.first_row + index)
    restore_denormals(sweep.tools.flush, mode)


cdef inline void for_rows(Sweep* sweep, int64_t first_row, Task task) noexcept nogil:
    sweep.task, sweep.first_row = task, first_row
    for_each(sweep.count - first_row, run_task, sweep, sweep.count > 2)
