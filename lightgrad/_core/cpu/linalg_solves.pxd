# Solves with a triangle or with LU factors. A task is one tile's worth of columns, which no other waits for.

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.blocks cimport (
    STRIP_ROWS, Matrix, column_range, dense, row_range, run_chunks, threads_for, transposed, whole_vectors,
)
from lightgrad._core.cpu.linalg_denormals cimport IDENTITY, WHOLE, Held, may_flush
from lightgrad._core.cpu.linalg_tiles cimport (
    BLOCK_DEPTH, ROW_WORK, TILE_BYTES, WIDEST_TILE, Tools, flush_denormals, member_of, padded, part, place,
    restore_denormals, scratch_for, set_value, solve_tile, store_tile, subtract_product, tile_from, tools_for,
    value_at,
)
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count, item_size


cdef enum:
    # Only so many columns of a column-major matrix stream at once, and fewer if little arithmetic hides them.
    STRIDED_DEPTH = 16 * STRIP_ROWS
    THIN_STRIDED_DEPTH = 4 * STRIP_ROWS
    COPY_SIDE = 512  # from this size on, a solve for many columns repays a row-major copy of such a matrix
    TINY_RIGHT_SIDE = 16  # elements
    CHUNKS_PER_THREAD = 8

cdef struct Solve:
    Tools tools
    const Array* x
    const Array* a  # a triangle, or both factors, transposed with `transpose`
    const Array* original  # if `a` is a copy
    const int64_t* order  # NULL for a triangle
    bint upper, unit
    bint transpose, invert, by_vectors
    int64_t block_rows, piece_columns, pieces, tasks, chunks


cdef inline void solve_tall(const Solve* job, Matrix tile, Matrix a, bint upper, bint unit) noexcept nogil:
    cdef int64_t left = tile.rows, rows, row, rest
    cdef Matrix block
    while left > 0:
        rows = min(job.block_rows, left)
        left -= rows
        row = left if upper else tile.rows - left - rows
        rest = 0 if upper else row + rows
        block = row_range(tile, row, rows)
        solve_tile(&job.tools, block, part(a, row, rows, row, rows), upper, unit)
        if left > 0:
            subtract_product(
                &job.tools, padded(row_range(tile, rest, left)), 1, part(a, rest, left, row, rows), block
            )


cdef inline void solve_vectors(const Solve* job, int64_t member, char* scratch) noexcept nogil:
    """For one column or a tiny matrix, whose tile would be mostly padding."""
    cdef Matrix x = member_of(job.x, member), a = member_of(job.a, member)
    if job.order == NULL:
        job.tools.tiles.solve_vector(x.data, &a, job.upper, job.unit)
        return
    cdef int64_t n = x.rows, row, column, source
    cdef const int64_t* order = job.order + member * n
    cdef Matrix vector = dense(scratch, x.dtype, n, 1, 1)
    cdef double value
    for column in range(x.columns):
        for row in range(n):
            source = row if job.transpose else place(order, row, n)
            value = <double>(source == column) if job.invert else value_at(x, source, column)
            set_value(vector, row, 0, value)
        job.tools.tiles.solve_vector(scratch, &a, False, not job.transpose)
        job.tools.tiles.solve_vector(scratch, &a, True, job.transpose)
        for row in range(n):
            set_value(x, place(order, row, n) if job.transpose else row, column, value_at(vector, row, 0))


cdef inline void solve_piece(const Solve* job, int64_t member, int64_t column, char* scratch) noexcept nogil:
    cdef const Tools* tools = &job.tools
    cdef Matrix x = column_range(member_of(job.x, member), column, job.piece_columns)
    cdef Matrix a = member_of(job.a, member)
    cdef Matrix tile = dense(scratch, x.dtype, x.rows, x.columns, whole_vectors(tools.blocks, x.columns))
    if job.order == NULL:
        solve_tall(job, tile_from(tools, scratch, x), a, job.upper, job.unit)
        store_tile(tools, x, tile)
        return
    cdef int64_t n = x.rows, zeros = column if job.invert else 0, row
    cdef const int64_t* order = job.order + member * n
    if job.invert:  # whose rows stay in order, so that those above the diagonal can be skipped
        memset(tile.data, 0, n * tile.row_stride * item_size(tile.dtype))
        for row in range(tile.columns):
            set_value(tile, column + row, row, 1)
    elif job.transpose:
        tile_from(tools, scratch, x)
    else:
        for row in range(n):
            tile_from(tools, row_range(tile, row, 1).data, row_range(x, place(order, row, n), 1))
    solve_tall(job, row_range(tile, zeros, n), part(a, zeros, n, zeros, n), False, not job.transpose)
    solve_tall(job, tile, a, True, job.transpose)
    if job.transpose:
        tools.tiles.store(&x, &tile, order)
    else:
        store_tile(tools, x, tile)


cdef inline void solve_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Solve* job = <Solve*>context
    cdef char* scratch = scratch_for(&job.tools, job.x.shape[1] * job.piece_columns * item_size(job.x.dtype))
    if scratch == NULL:
        return
    cdef unsigned int mode = flush_denormals(job.tools.flush)
    cdef int64_t task
    for task in range(job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks):
        if job.by_vectors:
            solve_vectors(job, task, scratch)
        else:
            solve_piece(job, task // job.pieces, task % job.pieces * job.piece_columns, scratch)
    restore_denormals(job.tools.flush, mode)


cdef inline void reorder_chunk(void* context, int64_t chunk) noexcept nogil:
    """An inverse gets the exchanges of rows that its right-hand side went without, in its columns."""
    cdef Solve* job = <Solve*>context
    cdef int64_t n = job.x.shape[1], task, member
    cdef char* scratch = scratch_for(&job.tools, n * item_size(job.x.dtype))
    if scratch == NULL:
        return
    cdef Matrix rows
    for task in range(job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks):
        member = task // job.pieces
        rows = row_range(member_of(job.x, member), task % job.pieces * job.piece_columns, job.piece_columns)
        job.tools.tiles.move_columns(&rows, job.order + member * n, scratch)


cdef inline int run_solve(Solve* job) except -1:
    cdef int64_t batch = job.x.shape[0], rows = job.x.shape[1], columns = job.x.shape[2]
    cdef int64_t size = item_size(job.x.dtype)
    job.by_vectors = columns == 1 or job.order != NULL and rows * columns <= TINY_RIGHT_SIDE
    job.by_vectors &= job.a.strides[1] == 1 or job.a.strides[2] == 1
    cdef double work = <double>rows * whole_vectors(job.tools.blocks, columns) * (size // 4) / 2 + ROW_WORK
    work *= batch * rows * (1 if job.order == NULL else 2)
    cdef int64_t threads = threads_for(work)
    # Where an inverse's pieces begin decides the order of its sums, so the threads have no say in it.
    cdef int64_t share = columns if job.invert else ceil_div(columns, ceil_div(threads, batch))
    job.piece_columns = min(TILE_BYTES // size, whole_vectors(job.tools.blocks, share))
    job.pieces = 1 if job.by_vectors else ceil_div(columns, job.piece_columns)
    job.block_rows = BLOCK_DEPTH
    if job.a.strides[2] != 1:  # only the product of a whole panel prefetches such a matrix
        job.block_rows = STRIDED_DEPTH
        if job.piece_columns < job.tools.blocks.panel_columns:
            job.block_rows = THIN_STRIDED_DEPTH
    job.tasks = batch * job.pieces
    job.chunks = min(job.tasks, threads * CHUNKS_PER_THREAD)
    run_chunks(job.chunks, solve_chunk, job, work)
    if job.invert and not job.transpose and not job.by_vectors:
        run_chunks(job.chunks, reorder_chunk, job, work)
    if job.tools.out_of_memory:
        raise MemoryError("linalg: cannot allocate scratch memory for a solve")
    return 0


cdef inline void copy_rows(void* context, int64_t task) noexcept nogil:
    cdef const Solve* job = <const Solve*>context
    cdef int64_t bands = ceil_div(job.a.shape[1], WIDEST_TILE), first = task % bands * WIDEST_TILE
    cdef Matrix target = row_range(member_of(job.a, task // bands), first, WIDEST_TILE)
    cdef Matrix source = transposed(row_range(member_of(job.original, task // bands), first, WIDEST_TILE))
    cdef int64_t start = first if job.upper else 0, stop = target.columns
    if job.order == NULL and not job.upper:
        stop = first + target.rows
    target, source = column_range(target, start, stop - start), row_range(source, start, stop - start)
    job.tools.tiles.transpose(&target, &source)


cdef inline int solve(Solve* job) except -1:
    if element_count(job.x) == 0:
        return 0
    job.tools = tools_for(job.a)
    cdef Held held = IDENTITY if job.invert else WHOLE
    job.tools.flush = may_flush(&job.tools, job.a, job.unit, job.x, held)
    cdef Array copy = job.a[0]
    cdef int64_t n = copy.shape[1], size = element_count(&copy) * item_size(copy.dtype)
    if copy.strides[1] != 1 or n < COPY_SIDE or job.x.shape[2] < n // 4:
        return run_solve(job)
    copy.data = <char*>allocate(size)
    copy.strides[0], copy.strides[1], copy.strides[2] = n * n, n, 1
    job.original, job.a = job.a, &copy
    run_chunks(copy.shape[0] * ceil_div(n, WIDEST_TILE), copy_rows, job, size)
    try:
        return run_solve(job)
    finally:
        release(copy.data, size)
