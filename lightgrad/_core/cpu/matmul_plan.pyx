"""How a GEMM is cut up: c into pieces for the threads, and each piece into blocks for the caches.

Each element of c is summed in an order that depends on the shapes and strides alone. The number of threads
decides only where the pieces meet.
"""

from lightgrad._core.cpu.blocks cimport (
    BY_COLUMNS, BY_ROWS, DOT_ROWS, PACKED, SPARSE_MOST_DEPTH, SPARSE_ROOM_BYTES, WIDEST_VECTOR, BlockKernels,
    blocks_table, choose_access, even_step, last_two_axes, round_up, scaling, threads_for, transposed,
)
from lightgrad._core.cpu.caches cimport second_cache_bytes
from lightgrad._core.cpu.extensions cimport AMX, DOT_UNIT, NO_UNIT, has_amx, has_dot_unit
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport compute_dtype, item_size
from lightgrad._core.kernels.codes cimport BFLOAT16, FLOAT32, INT64


cdef enum:
    # The depth of a block, for each way of reading b.
    PACKED_DEPTH = 512  # a strip of a fits the first-level cache, and c is passed over seldom
    # Long rows of b are prefetched side by side. The less arithmetic there is to hide a miss, the fewer.
    BY_ROWS_DEPTH = 32
    THIN_BY_ROWS_DEPTH = 16
    UNCACHED_BY_ROWS_DEPTH = 8
    BY_COLUMNS_DEPTH = 2048
    SHORT_ROW_BYTES = 512  # rows this close together are prefetched as one run
    PAGE_BYTES = 4 << 10
    CROWDING_BYTES = 512
    FIRST_CACHE_BYTES = 32 << 10
    LAST_CACHE_BYTES = 16 << 20

    MAX_BLOCK_COLUMNS = 8192
    SPAN_BLOCKS = 8  # packed blocks side by side; more would push a span of c out of the caches
    STAGED_ROWS = 64 * STRIP_ROWS
    SMALL_COLUMNS = 128  # a block this wide fits the scratch memory, should it turn out to need packing
    FEW_PANELS = 4
    ENOUGH_PANELS = 6  # these repay fetching a strip of a, so the block may leave more cache to the next one
    WIDE_PANEL_BYTES = 256
    THIN = 4  # so few columns would leave most lanes idle
    # With this many rows and this much depth, a third of the lanes repays writing c transposed.
    TALL = 128
    DEEP = 32
    # Strips of a large column-major a miss the cache at every step, which so few columns of c cannot hide.
    # As the right operand, it is read in long runs.
    FEW_COLUMNS = 96
    LARGE_OPERAND_BYTES = 3 << 20

    # The kernel that skips zeros waits for an operand that is larger than this.
    CACHED_BYTES = 1 << 20
    FETCH_A_WORK = 56  # multiply-adds, for each element
    FETCH_B_WORK = 20

    # A small c with long sums is computed in slices of the depth: that makes work for more threads, and
    # keeps the rounding error from growing with the depth.
    SLICED_OUTPUTS = 1 << 16
    SLICE_DEPTH = 4096
    MAX_SLICES = 128

    # Work, in multiply-adds.
    WORK_PER_PIECE = 1 << 26  # beyond this, more pieces than threads even out the threads' speeds
    PIECES_PER_THREAD = 4
    READ_A_WORK = 4  # for each element
    READ_B_WORK = 8
    PACK_WORK = 24  # on top of that; each span of rows packs its columns of b anew, and perhaps copies a
    CALL_WORK = 2048

    # On AMX. A product of two terms is one of up to six that a multiply-add takes.
    TERM_PRODUCTS_PER_WORK = 14
    PAIR_WORK = 6  # for each bfloat16 element of an operand
    SPLIT_WORK = 16  # and for each of another type
    UPDATE_WORK = 16  # for each element of c
    WAKING_WORK = 1 << 20  # for each product of terms: an idle unit takes some 30 microseconds to start
    LEAST_SPLIT_DEPTH = 384
    MOST_SPLIT_DEPTH = 2048

    # On the dot unit.
    DOTTED_ROWS = 8  # in a pass
    LEAST_DOTTED_ROWS = 12

# A way to cut each c into pieces of one size.
cdef struct Grid:
    int64_t rows, columns, tasks
    double cost

# Up to half of the cache is for a block of b. Its width changes no result.
cdef int64_t right_block_bytes = min(max(second_cache_bytes // 2, 256 << 10), RIGHT_BYTES)
assert <int>SPARSE_ROOM_BYTES <= RIGHT_BYTES + LEFT_BYTES and <int>SPARSE_MOST_DEPTH >= <int>PACKED_DEPTH


cdef inline int64_t batch_stride(const Array* array, int axis) noexcept nogil:
    return 0 if array.shape[axis] == 1 else array.strides[axis]


cdef void collect_batch(Job* job, const Array* c, const Array* a, const Array* b) noexcept nogil:
    """Lists the batch axes, innermost first. One that only brings more rows for the same b joins the rows,
    and one that brings more vectors for the same a makes columns of them."""
    cdef Gemm* first = &job.first
    cdef int64_t size, rows, c_stride, a_stride, b_stride
    cdef int axis
    job.batch_ndim, job.batch_size = 0, 1
    for axis in range(c.ndim - 3, -1, -1):
        size, rows = c.shape[axis], first.c.rows
        if size == 1:
            continue
        c_stride, a_stride, b_stride = c.strides[axis], batch_stride(a, axis), batch_stride(b, axis)
        if b_stride == 0 and rows == 1:
            first.c.row_stride, first.a.row_stride = c_stride, a_stride
        if b_stride == 0 and c_stride == rows * first.c.row_stride and a_stride == rows * first.a.row_stride:
            first.c.rows = first.a.rows = rows * size
            continue
        if a_stride == 0 and first.c.columns == 1 and first.update.bias == NULL:
            first.c.column_stride, first.b.column_stride = c_stride, b_stride
            first.c.columns = first.b.columns = size
            continue
        job.batch[job.batch_ndim] = BatchAxis(
            size, c_stride * item_size(c.dtype), a_stride * item_size(a.dtype), b_stride * item_size(b.dtype)
        )
        job.batch_ndim += 1
        job.batch_size *= size


cdef inline bint is_tall_and_narrow(const Job* job) noexcept nogil:
    cdef const Gemm* first = &job.first
    if job.wide == INT64 or first.c.rows < TALL or first.a.columns < DEEP:
        return False
    return 3 * first.c.columns <= 2 * job.table.of[<int>job.wide].lanes


cdef inline bint is_slow_to_read_in_strips(const Job* job) noexcept nogil:
    cdef const Matrix* a = &job.first.a
    if job.wide == INT64 or job.first.c.columns > FEW_COLUMNS or a.row_stride != 1 or a.column_stride == 1:
        return False
    cdef double size = <double>a.rows * a.columns * item_size(a.dtype)
    return min(a.rows, a.columns) >= TALL and size >= LARGE_OPERAND_BYTES


cdef inline int splitting_work(const Matrix* m) noexcept nogil:
    return PAIR_WORK if terms_of(m.dtype) == 1 else SPLIT_WORK


cdef bint suits_amx(const Job* job) noexcept nogil:
    """Whether AMX would save a third of the time. Less would be lost when another thread shares the core."""
    cdef const Matrix* a = &job.first.a
    cdef const Matrix* b = &job.first.b
    cdef double rows = a.rows, depth = a.columns, columns = b.columns, work = rows * depth * columns
    if work * job.batch_size < WAKING_WORK or job.wide != FLOAT32:
        return False
    cdef int products = min(terms_of(a.dtype) * terms_of(b.dtype), 6)
    # The terms of a and of b take different turns, so x @ x.T would be symmetric only up to rounding.
    if work * job.batch_size < WAKING_WORK * products or products > 1 and a.data == b.data and (
        a.row_stride == b.column_stride and a.column_stride == b.row_stride
    ):
        return False
    cdef double cost = <double>round_up(a.rows, SQUARE) * round_up(b.columns, SQUARE) * products
    cost *= <double>round_up(a.columns, SQUARE) / TERM_PRODUCTS_PER_WORK
    cost += depth * (rows * splitting_work(a) + columns * splitting_work(b)) + UPDATE_WORK * rows * columns
    return 3 * cost <= 2 * work


cdef bint suits_dots(const Job* job) noexcept nogil:
    """Whether dot products of pairs, at twice the rate, repay pairing and padding the operands."""
    cdef const Matrix* a = &job.first.a
    cdef const Matrix* b = &job.first.b
    if a.dtype != BFLOAT16 or b.dtype != BFLOAT16 or job.wide != FLOAT32:
        return False
    cdef double padded = <double>round_up(a.rows, DOTTED_ROWS) * round_up(a.columns, SQUARE)
    return a.rows >= LEAST_DOTTED_ROWS and a.columns >= SQUARE and (
        2 * padded * round_up(b.columns, SQUARE) <= 3.0 * a.rows * a.columns * b.columns
    )


cdef inline Bfloat16Unit choose_unit(const Job* job, int isa) noexcept nogil:
    if suits_amx(job) and has_amx(isa):
        return AMX
    return DOT_UNIT if suits_dots(job) and has_dot_unit(isa) else NO_UNIT


cdef void orient(Job* job) noexcept nogil:
    """Vectors run along c's rows. Where its columns suit them better, computes the transpose, b.T @ a.T."""
    cdef Gemm* first = &job.first
    cdef bint flip
    if min(first.c.rows, first.c.columns) <= THIN:
        flip = first.c.columns < first.c.rows
    elif job.split == NULL and (is_tall_and_narrow(job) or is_slow_to_read_in_strips(job)):
        flip = True
    else:
        flip = first.c.column_stride != 1 and first.c.row_stride == 1
    job.is_flipped = flip
    if not flip:
        return
    first.c, first.a, first.b = transposed(first.c), transposed(first.b), transposed(first.a)
    first.update.bias_row_stride, first.update.bias_column_stride = 1, 0
    cdef int axis
    for axis in range(job.batch_ndim):
        job.batch[axis].a_step, job.batch[axis].b_step = job.batch[axis].b_step, job.batch[axis].a_step


cdef void plan_slices(Job* job) noexcept nogil:
    cdef int64_t depth = job.first.a.columns
    job.slices, job.slice_depth, job.slice_sums = 1, depth, NULL
    if depth < 2 * SLICE_DEPTH or job.wide == INT64:
        return
    if job.batch_size * job.first.c.rows * job.first.c.columns <= SLICED_OUTPUTS:
        job.slice_depth = round_up(ceil_div(depth, min(depth // SLICE_DEPTH, MAX_SLICES)), 64)
        job.slices = ceil_div(depth, job.slice_depth)


cdef int64_t depth_limit(const Matrix* b, Access access, int64_t rows) noexcept nogil:
    if access == BY_COLUMNS:
        return BY_COLUMNS_DEPTH
    cdef int64_t size = item_size(b.dtype)
    if access == PACKED or b.row_stride * size <= SHORT_ROW_BYTES:
        return PACKED_DEPTH
    if <double>b.rows * b.columns * size > LAST_CACHE_BYTES:
        return UNCACHED_BY_ROWS_DEPTH
    return THIN_BY_ROWS_DEPTH if rows <= THIN else BY_ROWS_DEPTH


cdef bint reads_a_in_place(const Job* job, int64_t panel) noexcept nogil:
    cdef const Matrix* a = &job.first.a
    if a.dtype != job.wide or a.column_stride == 1 or job.access == BY_COLUMNS:
        return a.dtype == job.wide and a.column_stride == 1
    cdef int64_t step = a.column_stride * item_size(a.dtype), span = min(a.columns, job.block_depth) * step
    if 0 <= span <= FIRST_CACHE_BYTES or job.first.c.columns <= panel:
        return True
    # Each step along the depth is a cache miss, for every panel anew. That is worse if the steps all fall
    # into the same few sets of the second-level cache too. A wide panel's arithmetic hides most of it.
    cdef bint few_panels = job.first.c.columns <= FEW_PANELS * panel
    if panel * item_size(a.dtype) >= WIDE_PANEL_BYTES:
        return step % PAGE_BYTES != 0
    return few_panels and (step <= CROWDING_BYTES or step % CROWDING_BYTES != 0)


cdef inline RowKernel choose_row_kernel(const Job* job) noexcept nogil:
    cdef const Gemm* first = &job.first
    if first.c.rows != 1 or first.a.columns < DEEP or first.a.dtype != job.wide or first.b.column_stride != 1:
        return NULL
    cdef const BlockKernels* kernels = job.table.of[<int>first.b.dtype]
    if first.c.columns < min(kernels.panel_columns, 3 * kernels.lanes):  # it reads b once for each vector
        return kernels.short_row
    return kernels.long_row if first.c.columns * item_size(first.b.dtype) > SHORT_ROW_BYTES else NULL


cdef void plan_blocks(Job* job) noexcept nogil:
    cdef const Gemm* first = &job.first
    cdef int64_t size = item_size(job.wide), panel = job.panel_columns
    job.access = choose_access(&first.b, first.c.rows)
    job.staged = job.slices == 1 and (
        first.c.dtype != job.wide
        or first.c.column_stride != 1
        or first.update.bias != NULL and first.update.bias_column_stride != 1
    )
    cdef int64_t depth = depth_limit(&first.b, job.access, first.c.rows)
    job.block_depth = even_step(job.slice_depth, depth, min(depth, WIDEST_VECTOR))
    job.a_in_place = reads_a_in_place(job, panel)

    job.block_columns = job.span_columns = panel
    job.span_rows = STAGED_ROWS if job.staged else first.c.rows
    if first.c.columns <= panel:
        return
    cdef int64_t limit = MAX_BLOCK_COLUMNS
    if job.access == PACKED:
        limit = min(limit, right_block_bytes // (size * max(1, min(job.block_depth, job.slice_depth))))
        limit = min(limit, max(limit // 2, ENOUGH_PANELS * panel))
    if job.staged:
        limit = min(limit, STAGE_BYTES // (size * min(first.c.rows, STAGED_ROWS)))
    job.block_columns = job.span_columns = limit & -max(panel, WIDEST_VECTOR)
    if job.access != PACKED or job.staged or first.c.columns <= job.block_columns:
        return
    job.span_columns *= SPAN_BLOCKS
    if not job.a_in_place:
        job.span_rows = LEFT_BYTES // (size * STRIP_ROWS * job.block_depth) * STRIP_ROWS


cdef inline double work_of(const Job* job, int64_t rows, int64_t columns) noexcept nogil:
    cdef double step = <double>rows * columns + READ_A_WORK * rows + READ_B_WORK * columns
    return step * (job.slice_depth + 1) * (item_size(job.wide) // 4) + CALL_WORK


cdef Grid best_grid(const Job* job, int64_t threads, int64_t wanted) noexcept nogil:
    """Of the grids with about `wanted` pieces, the one whose busiest thread has the least to do."""
    cdef int64_t rows = job.first.c.rows, columns = job.first.c.columns
    cdef int64_t products = job.batch_size * job.slices, across
    cdef int64_t pieces = 1 if products >= PIECES_PER_THREAD * threads else wanted
    cdef double packing = 0, copying = 0
    if job.access == PACKED:
        packing = <double>PACK_WORK * job.slice_depth * (item_size(job.wide) // 4)
        copying = 0 if job.wide == INT64 or job.a_in_place else packing
    cdef Grid grid, best = Grid(rows, columns, products, -1)
    for across in range(1, pieces + 1):
        grid.rows, grid.columns = rows, min(columns, round_up(ceil_div(columns, across), job.panel_columns))
        if job.access == PACKED or rows > DOT_ROWS:
            grid.rows = ceil_div(rows, ceil_div(pieces, ceil_div(columns, grid.columns) * products))
            if job.split != NULL:  # how a square is summed depends on all its elements, so none may be cut
                grid.rows = round_up(grid.rows, SQUARE)
            grid.rows = min(rows, max(grid.rows, STRIP_ROWS))
        grid.tasks = products * ceil_div(rows, grid.rows) * ceil_div(columns, grid.columns)
        grid.cost = work_of(job, grid.rows, grid.columns)
        grid.cost += copying * grid.rows * (ceil_div(grid.columns, job.block_columns) if job.split else 1)
        grid.cost += packing * grid.columns * (ceil_div(grid.rows, job.span_rows) if copying else 1)
        grid.cost *= ceil_div(grid.tasks, threads)
        if best.cost < 0 or grid.cost < best.cost or (
            grid.tasks > best.tasks and best.tasks < wanted and grid.cost < 1.02 * best.cost
        ):
            best = grid
    return best


cdef void plan_pieces(Job* job) noexcept nogil:
    cdef int64_t rows = job.first.c.rows, columns = job.first.c.columns
    job.tasks, job.chunks = job.batch_size * job.slices, 1
    job.work = job.tasks * work_of(job, rows, columns)
    job.piece_rows, job.piece_columns, job.row_pieces, job.column_pieces = rows, columns, 1, 1
    cdef int64_t threads = threads_for(job.work)
    if threads == 1:
        return
    cdef int64_t rounds = <int64_t>min(1 + job.work / threads / WORK_PER_PIECE, PIECES_PER_THREAD)
    cdef Grid grid = best_grid(job, threads, threads * rounds)
    cdef double coarse_cost
    if rounds > 1 and job.access == PACKED and job.wide != INT64:
        # Threads can share these pieces' rows too, so finer ones are not worth much repeated packing.
        coarse_cost = best_grid(job, threads, threads).cost
        while grid.cost > 1.02 * coarse_cost:
            rounds -= 1
            grid = best_grid(job, threads, threads * rounds)
    job.piece_rows, job.piece_columns, job.tasks = grid.rows, grid.columns, grid.tasks
    job.row_pieces, job.column_pieces = ceil_div(rows, grid.rows), ceil_div(columns, grid.columns)
    job.chunks = min(job.tasks, threads * PIECES_PER_THREAD)


cdef void plan_split(Job* job) noexcept nogil:
    """Each block of b is split once, and each strip of a once for every block."""
    cdef const Gemm* first = &job.first
    cdef int64_t depth = MOST_SPLIT_DEPTH // (terms_of(first.a.dtype) * terms_of(first.b.dtype)) & -SQUARE
    job.strip_rows, job.panel_columns, job.row_kernel, job.a_in_place = SQUARE, SQUARE, NULL, False
    job.block_depth = even_step(job.slice_depth, max(depth, LEAST_SPLIT_DEPTH), SQUARE)
    job.staged = job.slices == 1 and job.slice_depth > job.block_depth and (
        first.c.dtype != FLOAT32 or first.c.column_stride != 1
    )
    job.span_rows = STAGED_ROWS if job.staged else round_up(first.c.rows, SQUARE)
    depth = min(job.block_depth, job.slice_depth)
    cdef int64_t limit = SPLIT_BLOCK_BYTES // split_bytes(first.b.dtype, depth)  # in panels
    if job.staged:
        limit = min(limit, STAGE_BYTES // (item_size(FLOAT32) * min(first.c.rows, STAGED_ROWS) * SQUARE))
    job.block_columns = limit * SQUARE
    plan_pieces(job)
    job.block_columns = even_step(job.piece_columns, job.block_columns, SQUARE)
    job.span_columns = job.block_columns * (1 if job.staged else SPAN_BLOCKS)


cdef inline void plan_skipping(Job* job) noexcept nogil:
    cdef const Matrix* a = &job.first.a
    cdef const Matrix* b = &job.first.b
    if job.access == BY_COLUMNS or job.first.update.alpha != 1:  # these would be rounded otherwise
        return
    if a.dtype != job.wide or b.dtype != job.wide or a.row_stride != 1 and a.column_stride != 1:
        return
    cdef double depth_bytes = <double>a.columns * item_size(job.wide)
    job.sparse, job.fetching = job.table.sparse[<int>job.wide], 0
    if a.rows * depth_bytes > CACHED_BYTES:
        job.fetching += <double>FETCH_A_WORK / job.piece_columns
    if b.columns * depth_bytes > CACHED_BYTES:
        job.fetching += <double>FETCH_B_WORK / job.piece_rows


cdef bint plan_job(Job* job, const Array* c, const Array* a, const Array* b, double alpha, double beta,
                   const Array* bias) noexcept nogil:
    cdef Gemm* first = &job.first
    first.c, first.a, first.b = last_two_axes(c), last_two_axes(a), last_two_axes(b)
    first.update = scaling(alpha, beta)
    if bias != NULL:
        first.update.bias, first.update.bias_column_stride = bias.data, 1
    collect_batch(job, c, a, b)
    if job.batch_size == 0 or first.c.rows == 0 or first.c.columns == 0:
        return False
    cdef int isa = current_isa()
    job.table, job.wide = blocks_table(isa), compute_dtype(c.dtype)
    job.unit = choose_unit(job, isa)
    job.split = split_kernels(isa) if job.unit != NO_UNIT else NULL
    job.access, job.sparse, job.single_block, job.out_of_memory = PACKED, NULL, False, False
    orient(job)
    plan_slices(job)
    if job.split != NULL:
        plan_split(job)
        return True
    job.strip_rows = STRIP_ROWS
    job.panel_columns = 1 if job.wide == INT64 else job.table.of[<int>job.wide].panel_columns
    job.row_kernel = NULL if job.wide == INT64 else choose_row_kernel(job)
    if job.row_kernel != NULL:
        job.access = BY_ROWS
    if job.wide == INT64 or job.row_kernel != NULL:
        plan_pieces(job)
        return True
    plan_blocks(job)
    plan_pieces(job)
    plan_skipping(job)
    if job.tasks == job.batch_size and not job.staged and first.a.columns <= job.block_depth:
        job.single_block = first.c.columns <= (SMALL_COLUMNS if job.access == BY_ROWS else job.block_columns)
    return True
