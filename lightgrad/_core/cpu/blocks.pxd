# Products of blocks that fit in cache, on one thread. simd/blocks.h documents the structs.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, DType
from lightgrad._core.kernels.pool cimport ChunkFunction


cdef extern from "cpu/simd/blocks.h" nogil:
    enum:
        STRIP_ROWS "LG_STRIP_ROWS"
        DOT_ROWS "LG_DOT_ROWS"
        SPARSE_MOST_DEPTH "LG_SPARSE_MOST_DEPTH"
        SPARSE_ROOM_BYTES "LG_SPARSE_ROOM_BYTES"

    ctypedef struct Matrix "lg_matrix":
        char* data
        DType dtype
        int64_t rows, columns, row_stride, column_stride

    ctypedef struct Update "lg_update":
        double alpha, beta
        const char* bias
        int64_t bias_row_stride, bias_column_stride

    ctypedef struct Runs "lg_runs":
        const char* run
        int64_t runs, run_size, stride, offset

    ctypedef struct Upcoming "lg_upcoming":
        Runs left, right

    ctypedef struct Product "lg_product":
        Matrix c
        Update update
        int64_t depth
        const char* a
        int64_t a_row_stride, a_depth_stride
        const char* b
        int64_t b_depth_stride, b_stride
        Upcoming* upcoming
        int64_t a_ahead

    ctypedef void (*ProductKernel)(const Product* product) noexcept nogil
    ctypedef void (*RowKernel "lg_row_kernel")(char* sums, const Matrix* a, const Matrix* b) noexcept nogil
    ctypedef int64_t (*SparseKernel "lg_sparse_kernel")(const Matrix* c, const Matrix* a, const Matrix* b,
                                                        const Update* update, double fetching,
                                                        char* room) noexcept nogil

    ctypedef struct BlockKernels "lg_block_kernels":
        int64_t lanes, panel_columns
        ProductKernel strip[STRIP_ROWS]
        ProductKernel dots
        RowKernel short_row, long_row
        void (*pack)(char* panels, int64_t width, const Matrix* source) noexcept nogil
        void (*pack_strips)(char* strips, const Matrix* source) noexcept nogil
        void (*update)(const Matrix* c, const char* sums, int64_t sums_stride,
                       const Update* update) noexcept nogil

    ctypedef struct BlocksTable "lg_blocks_table":
        const BlockKernels* of[<int>DTYPE_COUNT]
        SparseKernel sparse[<int>DTYPE_COUNT]


cdef enum:
    WIDEST_VECTOR = 16  # in elements
    MANY_ROWS = DOT_ROWS + 1  # for this many, a right operand is read as wide panels
    WORK_PER_THREAD = 1 << 17  # twice this with the widest vectors


# How a product reads its right operand.
cdef enum Access:
    PACKED  # from a wide copy in panels
    BY_ROWS  # in place, as panels
    BY_COLUMNS  # in place, as inner products


# A right operand that is ready to be multiplied, in whole or by its leading rows and columns.
cdef struct RightOperand:
    const BlockKernels* kernels
    bint by_columns
    const char* data
    int64_t depth_stride, stride


cdef const BlocksTable* blocks_table(int isa) noexcept nogil

# The quickest way to read `b`, if `rows` rows in all are going to be multiplied by it.
cdef Access choose_access(const Matrix* b, int64_t rows) noexcept nogil

# `buffer` holds b's rows, in the wide type, with its columns rounded up to whole panels.
cdef void prepare_right(RightOperand* right, const BlocksTable* table, const Matrix* b, Access access,
                        char* buffer) noexcept nogil

# Points `a` at a wide copy of itself in `buffer`, whose rows are padded to whole vectors.
cdef void copy_wide(const BlocksTable* table, Matrix* a, char* buffer) noexcept nogil

# Updates `c` with a @ b. Both are wide; c's columns are consecutive, and so are a's if b is read BY_COLUMNS.
# Meanwhile prefetches `upcoming`, unless that is NULL, and with `cold_a` the next strips of `a`.
cdef void multiply_ahead(const Matrix* c, const Matrix* a, const RightOperand* b, const Update* update,
                         Upcoming* upcoming, bint cold_a) noexcept nogil

# Work is counted in float32 multiply-adds, of which a core does some 50 in a nanosecond.
cdef int64_t threads_for(double work) noexcept nogil

# parallel_for, with threads only if the work repays them, and without the GIL if it is long.
cdef void run_chunks(int64_t chunks, ChunkFunction function, void* context, double work) noexcept


cdef inline void multiply(const Matrix* c, const Matrix* a, const RightOperand* b,
                          const Update* update) noexcept nogil:
    multiply_ahead(c, a, b, update, NULL, False)


cdef inline int64_t round_up(int64_t count, int64_t step) noexcept nogil:
    return ceil_div(count, step) * step


cdef inline int64_t whole_vectors(const BlockKernels* kernels, int64_t count) noexcept nogil:
    return (count + kernels.lanes - 1) & -kernels.lanes


cdef inline int64_t even_step(int64_t count, int64_t limit, int64_t unit) noexcept nogil:
    """The step that covers `count` in the fewest, most equal parts. Like `limit`, it is in whole units."""
    if count <= limit:
        return limit
    return round_up(ceil_div(count, ceil_div(count, limit)), unit)


cdef inline Matrix dense(char* data, DType dtype, int64_t rows, int64_t columns,
                         int64_t row_stride) noexcept nogil:
    return Matrix(data, dtype, rows, columns, row_stride, 1)


cdef inline Matrix last_two_axes(const Array* array) noexcept nogil:
    """An axis of size 1 is given stride 1, so that it passes for consecutive."""
    cdef int64_t rows = array.shape[array.ndim - 2], columns = array.shape[array.ndim - 1]
    return Matrix(
        array.data, array.dtype, rows, columns,
        1 if rows == 1 else array.strides[array.ndim - 2],
        1 if columns == 1 else array.strides[array.ndim - 1],
    )


cdef inline Matrix transposed(Matrix m) noexcept nogil:
    return Matrix(m.data, m.dtype, m.columns, m.rows, m.column_stride, m.row_stride)


cdef inline Matrix row_range(Matrix m, int64_t first, int64_t count) noexcept nogil:
    """`count` rows from `first` on, or as many as there are."""
    m.data += first * m.row_stride * item_size(m.dtype)
    m.rows = min(count, m.rows - first)
    return m


cdef inline Matrix column_range(Matrix m, int64_t first, int64_t count) noexcept nogil:
    """`count` columns from `first` on, or as many as there are."""
    m.data += first * m.column_stride * item_size(m.dtype)
    m.columns = min(count, m.columns - first)
    return m


cdef inline Update scaling(double alpha, double beta) noexcept nogil:
    return Update(alpha, beta, NULL, 0, 0)


cdef inline Runs runs_of(Matrix m) noexcept nogil:
    """The memory of `m`, or none of it if neither its rows nor its columns are consecutive."""
    if m.column_stride != 1:
        m = transposed(m)
    cdef int64_t size = item_size(m.dtype)
    cdef bint has_runs = m.column_stride == 1 and m.rows > 0 and m.columns > 0
    return Runs(m.data, m.rows if has_runs else 0, m.columns * size, m.row_stride * size, 0)
