"""Triangular solves, the Cholesky factorisation and its derivative, on the products of blocks.

All three work on tiles: copies of a few columns, which the products can read as a packed right operand and
write as their result. Only triangles of a few rows are left to substitution.
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.blocks cimport (
    STRIP_ROWS, BlockKernels, Matrix, RightOperand, Upcoming, Update, blocks_table, column_range, dense,
    last_two_axes, multiply_ahead, row_range, run_chunks, scaling, threads_for, transposed, whole_vectors,
)
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.cpu.tasks cimport for_each
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT32
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport thread_scratch


cdef extern from "simd/linalg.h" nogil:
    ctypedef struct TileKernels "lg_tile_kernels":
        void (*substitute)(const Matrix* x, const Matrix* a, int upper, int unit) noexcept nogil
        void (*factor)(const Matrix* tile) noexcept nogil
        void (*solve_symmetric)(const Matrix* tile, const Matrix* lower) noexcept nogil
        void (*transpose)(const Matrix* target, const Matrix* source) noexcept nogil

    ctypedef struct Table "lg_linalg_table":
        const TileKernels* of[<int>DTYPE_COUNT]

    const Table* table_for "lg_linalg_for"(int isa)
    unsigned int flush_denormals "lg_flush_denormals"(bint wanted)
    void restore_denormals "lg_restore_denormals"(bint wanted, unsigned int mode)


cdef enum:
    TILE_BYTES = 256  # of a row: the widest panel
    BLOCK_DEPTH = 64 * STRIP_ROWS
    # Only so many columns of a column-major matrix stream at once, and fewer if little arithmetic hides them.
    STRIDED_DEPTH = 16 * STRIP_ROWS
    THIN_STRIDED_DEPTH = 4 * STRIP_ROWS
    SCRATCH_BYTES = BLOCK_DEPTH * TILE_BYTES  # also holds two square tiles
    CHUNKS_PER_THREAD = 8
    SMALL_SIDE = 16  # denormals do not get to spread in such a matrix
    ROW_WORK = 1024  # multiply-adds that moving a row of a tile in and out and dividing it are worth

cdef double ORDINARY = 2.0 ** 30

cdef struct Tools:
    const BlockKernels* blocks
    const TileKernels* tiles
    bint flush  # denormals
    bint out_of_memory


cdef inline Tools tools_for(const Array* a, bint flush) noexcept:
    cdef int isa = current_isa()
    return Tools(blocks_table(isa).of[<int>a.dtype], table_for(isa).of[<int>a.dtype], flush, False)


cdef inline char* scratch_for(Tools* tools) noexcept nogil:
    cdef char* scratch = <char*>thread_scratch(SCRATCH_BYTES)
    if scratch == NULL:
        tools.out_of_memory = True
    return scratch


cdef inline Matrix member_of(const Array* batch, int64_t index) noexcept nogil:
    cdef Matrix member = last_two_axes(batch)
    member.data += index * batch.strides[0] * item_size(batch.dtype)
    return member


cdef inline Matrix part(Matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns) noexcept nogil:
    return column_range(row_range(m, row, rows), column, columns)


# Denormals. The factors of a kernel matrix are full of them, and each costs a hundred operations. Where the
# pivots and the right-hand side are of ordinary size, they are far below the rounding errors.

cdef inline double size_at(Matrix m, int64_t row, int64_t column) noexcept:
    cdef int64_t offset = row * m.row_stride + column * m.column_stride
    return fabs((<float*>m.data)[offset] if m.dtype == FLOAT32 else (<double*>m.data)[offset])


cdef bint reaches_ordinary_size(Matrix m) noexcept:
    cdef int64_t row, column
    for row in range(m.rows):
        for column in range(m.columns):
            if size_at(m, row, column) * ORDINARY > 1:
                return True
    return False


cdef bint may_flush(const Array* a, bint unit, const Array* right_side) noexcept:
    cdef int64_t index, row
    if a.shape[1] <= SMALL_SIDE:
        return False
    for index in range(a.shape[0]):
        for row in range(0 if unit else a.shape[1]):
            if not 1 / ORDINARY < size_at(member_of(a, index), row, row) < ORDINARY:
                return False
        if not reaches_ordinary_size(member_of(right_side, index)):
            return False
    return True


# Tiles

cdef Matrix tile_from(const Tools* tools, char* data, Matrix source) noexcept nogil:
    cdef int64_t width = whole_vectors(tools.blocks, source.columns)
    tools.blocks.pack(data, width, &source)
    return dense(data, source.dtype, source.rows, source.columns, width)


cdef inline void store_tile(const Tools* tools, Matrix target, Matrix tile) noexcept nogil:
    cdef Update copy = scaling(1, 0)
    tools.blocks.update(&target, tile.data, tile.row_stride, &copy)


cdef inline Matrix padded(Matrix tile) noexcept nogil:
    """Whole vectors are quicker to write than their first lanes."""
    tile.columns = tile.row_stride
    return tile


cdef void subtract_product(const Tools* tools, Matrix c, double scale, Matrix a, Matrix tile) noexcept nogil:
    """c = scale * c - a @ tile"""
    cdef const BlockKernels* kernels = tools.blocks
    cdef RightOperand right = RightOperand(kernels, False, NULL, tile.row_stride, kernels.panel_columns)
    cdef Update update = scaling(-1, scale)
    cdef Upcoming upcoming
    cdef Matrix block
    cdef int64_t index
    for index in range(max(ceil_div(a.columns, BLOCK_DEPTH), <int64_t>(scale != 1))):
        block = column_range(a, index * BLOCK_DEPTH, BLOCK_DEPTH)
        right.data = row_range(tile, index * BLOCK_DEPTH, BLOCK_DEPTH).data
        upcoming.left.runs = upcoming.right.runs = 0
        multiply_ahead(&c, &block, &right, &update, &upcoming, c.rows > STRIP_ROWS)
        update.beta = 1


cdef void solve_tile(const Tools* tools, Matrix tile, Matrix a, bint upper, bint unit) noexcept nogil:
    cdef int64_t done = 0, rows, row, first
    cdef Matrix strip, triangle
    while done < tile.rows:
        rows = min(<int64_t>STRIP_ROWS, tile.rows - done)
        row = tile.rows - done - rows if upper else done
        first = row + rows if upper else 0  # of the rows that are done
        strip, triangle = padded(row_range(tile, row, rows)), part(a, row, rows, row, rows)
        subtract_product(tools, strip, 1, part(a, row, rows, first, done), row_range(tile, first, done))
        tools.tiles.substitute(&strip, &triangle, upper, unit)
        done += rows


# Triangular solves. A task is one tile's worth of columns, which no other task waits for.

cdef struct Solve:
    Tools tools
    const Array* x
    const Array* a
    bint upper, unit
    int64_t block_rows, piece_columns, pieces, tasks, chunks


cdef void solve_piece(const Solve* job, Matrix x, Matrix a, char* scratch) noexcept nogil:
    cdef int64_t left = x.rows, rows, row, rest
    cdef Matrix tile
    while left > 0:
        rows = min(job.block_rows, left)
        left -= rows
        row = left if job.upper else x.rows - left - rows
        rest = 0 if job.upper else row + rows
        tile = tile_from(&job.tools, scratch, row_range(x, row, rows))
        solve_tile(&job.tools, tile, part(a, row, rows, row, rows), job.upper, job.unit)
        store_tile(&job.tools, row_range(x, row, rows), tile)
        subtract_product(&job.tools, row_range(x, rest, left), 1, part(a, rest, left, row, rows), tile)


cdef void solve_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Solve* job = <Solve*>context
    cdef char* scratch = scratch_for(&job.tools)
    if scratch == NULL:
        return
    cdef unsigned int mode = flush_denormals(job.tools.flush)
    cdef int64_t task, member, column
    cdef Matrix x
    for task in range(job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks):
        member, column = task // job.pieces, task % job.pieces * job.piece_columns
        x = column_range(member_of(job.x, member), column, job.piece_columns)
        solve_piece(job, x, member_of(job.a, member), scratch)
    restore_denormals(job.tools.flush, mode)


cdef int solve_triangular(const Array* x, const Array* a, bint upper, bint unit) except -1:
    if element_count(x) == 0:
        return 0
    cdef int64_t batch = x.shape[0], rows = x.shape[1], columns = x.shape[2], size = item_size(x.dtype)
    cdef Solve job
    job.tools, job.x, job.a, job.upper, job.unit = tools_for(a, may_flush(a, unit, x)), x, a, upper, unit
    job.block_rows = BLOCK_DEPTH
    if a.strides[2] != 1:
        job.block_rows = THIN_STRIDED_DEPTH if columns <= job.tools.blocks.lanes else STRIDED_DEPTH
    cdef double work = <double>rows * whole_vectors(job.tools.blocks, columns) * (size // 4) / 2 + ROW_WORK
    work *= batch * rows
    cdef int64_t threads = threads_for(work), share = ceil_div(columns, ceil_div(threads, batch))
    job.piece_columns = min(TILE_BYTES // size, whole_vectors(job.tools.blocks, share))
    job.pieces = ceil_div(columns, job.piece_columns)
    job.tasks = batch * job.pieces
    job.chunks = min(job.tasks, threads * CHUNKS_PER_THREAD)
    run_chunks(job.chunks, solve_chunk, &job, work)
    if job.tools.out_of_memory:
        raise MemoryError("linalg.solve_triangular: cannot allocate scratch memory")
    return 0


# The factorisation and its derivative go through a matrix in square blocks, one column of them at a time.
# The blocks of a column are tasks. Beside them lies a tile as tall as the matrix for each column of blocks.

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


cdef inline Matrix block_of(const Sweep* sweep, Matrix m, int64_t row, int64_t column) noexcept nogil:
    return part(m, row * sweep.side, sweep.side, column * sweep.side, sweep.side)


cdef inline Matrix panel_from(const Sweep* sweep, int64_t index, int64_t row) noexcept nogil:
    """A tall tile, from a row of blocks on."""
    cdef int64_t n = sweep.out.rows, columns = min(sweep.side, n - index * sweep.side)
    cdef char* data = sweep.panels + index * n * sweep.side * item_size(sweep.out.dtype)
    cdef Matrix panel = dense(data, sweep.out.dtype, n, columns, whole_vectors(sweep.tools.blocks, columns))
    return row_range(panel, min(row * sweep.side, n), n)


cdef void run_task(void* context, int64_t index) noexcept nogil:
    cdef const Sweep* sweep = <const Sweep*>context
    cdef unsigned int mode = flush_denormals(sweep.tools.flush)
    sweep.task(sweep, sweep.first_row + index)
    restore_denormals(sweep.tools.flush, mode)


cdef void for_rows(Sweep* sweep, int64_t first_row, Task task) noexcept nogil:
    sweep.task, sweep.first_row = task, first_row
    for_each(sweep.count - first_row, run_task, sweep, sweep.count > 2)


cdef void reduce_block(const Sweep* sweep, int64_t row) noexcept nogil:
    """Panel i gathers the transpose of the factor's row of blocks i. This takes the finished columns' share
    from a block of the matrix, and factors it if it is on the diagonal."""
    cdef Matrix source = transposed(block_of(sweep, sweep.given, row, sweep.column))
    cdef Matrix tile = tile_from(sweep.tools, panel_from(sweep, row, sweep.column).data, source)
    cdef int64_t done = sweep.column * sweep.side
    cdef Matrix finished = part(sweep.out, done, sweep.side, 0, done), target
    subtract_product(sweep.tools, padded(tile), 1, finished, panel_from(sweep, row, 0))
    if row == sweep.column:
        target = block_of(sweep, sweep.out, row, row)
        sweep.tools.tiles.factor(&tile)
        sweep.tools.tiles.transpose(&target, &tile)


cdef void finish_block(const Sweep* sweep, int64_t row) noexcept nogil:
    cdef Matrix tile = row_range(panel_from(sweep, row, sweep.column), 0, sweep.side)
    cdef Matrix below = block_of(sweep, sweep.out, row, sweep.column)
    cdef Matrix above = block_of(sweep, sweep.out, sweep.column, row)
    solve_tile(sweep.tools, tile, block_of(sweep, sweep.out, sweep.column, sweep.column), False, False)
    sweep.tools.tiles.transpose(&below, &tile)
    cdef int64_t line
    for line in range(above.rows):
        memset(row_range(above, line, 1).data, 0, above.columns * item_size(above.dtype))


cdef void factor(Sweep* sweep) noexcept nogil:
    cdef int64_t column
    for column in range(sweep.count):
        sweep.column = column
        for_rows(sweep, column, reduce_block)
        for_rows(sweep, column + 1, finish_block)


cdef void pack_factor(const Sweep* sweep, int64_t index) noexcept nogil:
    cdef Matrix panel = panel_from(sweep, index, index + 1)
    cdef Matrix below = row_range(sweep.lower, sweep.lower.rows - panel.rows, panel.rows)
    tile_from(sweep.tools, panel.data, column_range(below, index * sweep.side, sweep.side))


cdef void differentiate_block(const Sweep* sweep, int64_t row, int64_t column, char* scratch) noexcept nogil:
    """Solves tril(out @ lower) = tril(given) / 2 for one block of `out`, from those to its right."""
    cdef Matrix panel = panel_from(sweep, column, column + 1)
    cdef Matrix known = part(sweep.out, row * sweep.side, sweep.side, sweep.out.rows - panel.rows, panel.rows)
    cdef Matrix rest = tile_from(sweep.tools, scratch, block_of(sweep, sweep.given, row, column))
    subtract_product(sweep.tools, padded(rest), 0.5, known, panel)
    cdef Matrix tile = tile_from(sweep.tools, scratch + SCRATCH_BYTES // 2, transposed(rest))
    cdef Matrix triangle = block_of(sweep, sweep.lower, column, column)
    cdef Matrix below = block_of(sweep, sweep.out, row, column)
    if row == column:
        sweep.tools.tiles.solve_symmetric(&tile, &triangle)
    else:
        solve_tile(sweep.tools, tile, transposed(triangle), True, False)
        sweep.tools.tiles.transpose(&below, &tile)
    store_tile(sweep.tools, block_of(sweep, sweep.out, column, row), tile)


cdef void differentiate_row(const Sweep* sweep, int64_t row) noexcept nogil:
    """A diagonal block is put off until the next column, where only its own row waits for it."""
    cdef char* scratch = scratch_for(sweep.tools)
    if scratch != NULL and row == sweep.column + 1:
        differentiate_block(sweep, row, row, scratch)
    if scratch != NULL and sweep.column >= 0:
        differentiate_block(sweep, row, sweep.column, scratch)


cdef void differentiate(Sweep* sweep) noexcept nogil:
    cdef int64_t row
    for_rows(sweep, 0, pack_factor)
    for row in range(sweep.count - 1, -1, -1):
        sweep.column = row - 1
        for_rows(sweep, row, differentiate_row)


cdef struct Sweeps:
    Tools tools
    const Array* out
    const Array* given
    const Array* lower  # NULL for the factorisation
    char* panels
    int64_t side, panel_bytes, chunks


cdef void sweep_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Sweeps* job = <Sweeps*>context
    cdef int64_t batch = job.out.shape[0], index
    cdef Sweep sweep
    sweep.tools, sweep.panels = &job.tools, job.panels + chunk * job.panel_bytes
    sweep.side, sweep.count = job.side, ceil_div(job.out.shape[1], job.side)
    for index in range(batch * chunk // job.chunks, batch * (chunk + 1) // job.chunks):
        sweep.out, sweep.given = member_of(job.out, index), member_of(job.given, index)
        if job.lower == NULL:
            factor(&sweep)
        else:
            sweep.lower = member_of(job.lower, index)
            differentiate(&sweep)


cdef int sweep_all(const Array* out, const Array* given, const Array* lower) except -1:
    """Threads take whole matrices if there are enough, and otherwise share the blocks of each."""
    if element_count(out) == 0:
        return 0
    cdef int64_t batch = out.shape[0], n = out.shape[1], size = item_size(out.dtype)
    cdef Sweeps job
    job.tools = tools_for(out, may_flush(given if lower == NULL else lower, False, given))
    job.out, job.given, job.lower = out, given, lower
    job.side = min(TILE_BYTES // size, whole_vectors(job.tools.blocks, n))
    job.panel_bytes = ceil_div(n, job.side) * n * job.side * size
    cdef double work = (<double>n * n * (size // 4) / 4 + ROW_WORK) * n * batch
    cdef int64_t threads = threads_for(work)
    job.chunks = min(batch, threads) if batch >= min(threads, n // job.side // 2) else 1
    job.panels = <char*>allocate(job.chunks * job.panel_bytes)
    run_chunks(job.chunks, sweep_chunk, &job, work)
    release(job.panels, job.chunks * job.panel_bytes)
    if job.tools.out_of_memory:
        raise MemoryError("linalg.cholesky: cannot allocate scratch memory")
    return 0


cdef int cholesky(const Array* lower, const Array* a) except -1:
    return sweep_all(lower, a, NULL)


cdef int cholesky_backward(const Array* grad_a, const Array* grad_lower, const Array* lower) except -1:
    return sweep_all(grad_a, grad_lower, lower)


CPU.kernels.solve_triangular = solve_triangular
CPU.kernels.cholesky = cholesky
CPU.kernels.cholesky_backward = cholesky_backward
