"""Products of blocks that fit in cache, on one thread: what matmul and attention are built from.

The left operand is read where it lies, a strip of rows at a time, which stays in the first-level cache while
the right operand streams past it from the second.
"""

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.kernels.array cimport CACHE_LINE, compute_dtype
from lightgrad._core.kernels.codes cimport FLOAT32
from lightgrad._core.kernels.pool cimport parallel_for, parallel_for_unlocked, thread_count


cdef extern from "simd/blocks.h" nogil:
    const BlocksTable* lg_blocks_for(int isa)


cdef enum:
    # An inner product ends in a sum across lanes, which beats a transposing copy only if it is this much
    # deeper than there are rows.
    DOT_DEPTH_PER_ROW = 8
    # A copy of b does not pay if few strips are going to read it, or if it sits in the first-level cache.
    IN_PLACE_ROWS = 2 * STRIP_ROWS
    IN_PLACE_BYTES = 16 << 10

    COLUMN_AHEAD = 2 * CACHE_LINE

    WORK_WITHOUT_GIL = 1 << 22


cdef const BlocksTable* blocks_table(int isa) noexcept nogil:
    return lg_blocks_for(isa)


cdef Access choose_access(const Matrix* b, int64_t rows) noexcept nogil:
    if b.row_stride == 1 and rows <= DOT_ROWS and rows * DOT_DEPTH_PER_ROW <= b.rows:
        return BY_COLUMNS
    if b.column_stride != 1:
        return PACKED
    if rows <= IN_PLACE_ROWS:
        return BY_ROWS
    cdef bint compact = 0 <= b.rows * b.row_stride * item_size(b.dtype) <= IN_PLACE_BYTES
    return BY_ROWS if compact and b.dtype == compute_dtype(b.dtype) else PACKED


cdef void prepare_right(RightOperand* right, const BlocksTable* table, const Matrix* b, Access access,
                        char* buffer) noexcept nogil:
    cdef const BlockKernels* kernels = table.of[<int>b.dtype]
    cdef int64_t width
    if access == BY_COLUMNS:
        right[0] = RightOperand(kernels, True, b.data, 1, b.column_stride)
    elif access == BY_ROWS and b.columns & (kernels.lanes - 1) == 0:
        right[0] = RightOperand(kernels, False, b.data, b.row_stride, kernels.panel_columns)
    else:
        width = min(kernels.panel_columns, whole_vectors(kernels, b.columns))
        kernels.pack(buffer, width, b)
        right[0] = RightOperand(table.of[<int>compute_dtype(b.dtype)], False, buffer, width, width * b.rows)


cdef void copy_wide(const BlocksTable* table, Matrix* a, char* buffer) noexcept nogil:
    cdef const BlockKernels* kernels = table.of[<int>a.dtype]
    cdef int64_t width = whole_vectors(kernels, a.columns)
    kernels.pack(buffer, width, a)
    a[0] = dense(buffer, compute_dtype(a.dtype), a.rows, a.columns, width)


cdef void multiply_ahead(const Matrix* c, const Matrix* a, const RightOperand* b, const Update* update,
                         Upcoming* upcoming, bint cold_a) noexcept nogil:
    cdef Product product
    product.upcoming, product.a_ahead = upcoming, 0
    product.c, product.update, product.depth = c[0], update[0], a.columns
    product.a, product.a_row_stride, product.a_depth_stride = a.data, a.row_stride, a.column_stride
    product.b, product.b_depth_stride, product.b_stride = b.data, b.depth_stride, b.stride
    if b.by_columns:
        b.kernels.dots(&product)
        return
    cdef int64_t size = item_size(c.dtype), left = c.rows, rows
    while left > 0:
        # A strip of one or two rows cannot keep the multipliers busy, so the last two strips share evenly.
        rows = left if left <= STRIP_ROWS else STRIP_ROWS if left > STRIP_ROWS + 2 else 4
        product.c.rows = rows
        if cold_a and a.row_stride == 1 and a.column_stride != 1:
            # Several strips share each cache line, and the first to enter it prefetches.
            product.a_ahead = COLUMN_AHEAD if <int>(<size_t>product.a % CACHE_LINE) < STRIP_ROWS * size else 0
        elif cold_a:
            upcoming.left = runs_of(row_range(a[0], c.rows - left + rows, STRIP_ROWS))
        b.kernels.strip[rows - 1](&product)
        product.c.data += rows * c.row_stride * size
        product.a += rows * a.row_stride * size
        left -= rows


cdef int64_t threads_for(double work) noexcept nogil:
    if work < 2 * WORK_PER_THREAD:
        return 1
    cdef bint is_widest = blocks_table(current_isa()).of[<int>FLOAT32].lanes == WIDEST_VECTOR
    return <int64_t>max(1, min(work / (WORK_PER_THREAD << is_widest), thread_count()))


cdef void run_chunks(int64_t chunks, ChunkFunction function, void* context, double work) noexcept:
    cdef int64_t chunk
    if work >= WORK_WITHOUT_GIL:
        parallel_for_unlocked(chunks, function, context)
    elif threads_for(work) > 1:
        parallel_for(chunks, function, context)
    else:
        for chunk in range(chunks):
            function(context, chunk)
