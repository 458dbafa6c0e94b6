"""GEMM: cuts c into pieces for the threads, and each piece into blocks for the caches.

Each element of c is summed in an order that depends on the shapes alone. The number of threads decides only
where the pieces meet, and that is always at the edge of a tile.
"""

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.allocator cimport allocate, release
from lightgrad._core.array cimport INT64, MAX_DIMS, Array, DType, compute_dtype, item_size
from lightgrad._core.cpu.blocks cimport (
    BY_COLUMNS,
    BY_ROWS,
    DOT_ROWS,
    PACKED,
    STRIP_ROWS,
    WIDEST_VECTOR,
    Access,
    BlocksTable,
    Matrix,
    RightOperand,
    Update,
    blocks_table,
    ceil_div,
    choose_access,
    column_range,
    copy_wide,
    dense,
    even_step,
    last_two_axes,
    multiply,
    prepare_right,
    round_up,
    row_range,
    run_chunks,
    scaling,
    threads_for,
    transposed,
)
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.devices cimport CPU
from lightgrad._core.pool cimport thread_scratch


cdef extern from *:
    """
    #include <unistd.h>
    #ifdef _SC_LEVEL2_CACHE_SIZE
    #define lg_second_level_cache() sysconf(_SC_LEVEL2_CACHE_SIZE)
    #else
    #define lg_second_level_cache() 0L
    #endif
    """
    long second_level_cache "lg_second_level_cache"()  # in bytes; not positive if unknown


cdef enum:
    # The depth of a block, for each way of reading b.
    PACKED_DEPTH = 512  # a strip of a fits the first-level cache, and c is passed over seldom
    BY_ROWS_DEPTH = 16  # rows that the processor can prefetch side by side
    BY_COLUMNS_DEPTH = 2048
    SHORT_ROW_BYTES = 512  # rows this close together are prefetched as one run

    LEFT_ROWS = 8 * STRIP_ROWS  # rows of a that are copied at a time: whole strips, and whole vectors
    STAGED_ROWS = 8 * LEFT_ROWS
    MAX_BLOCK_COLUMNS = 2048
    FEW_COLUMNS = 4  # so few would leave most lanes idle

    # A thread's scratch memory.
    RIGHT_BYTES = 512 << 10
    LEFT_BYTES = DOT_ROWS * BY_COLUMNS_DEPTH * 8
    STAGE_BYTES = 512 << 10

    # A small c with long sums is computed in slices of the depth: that makes work for more threads, and
    # keeps the rounding error from growing with the depth.
    SLICED_OUTPUTS = 1 << 14
    SLICE_DEPTH = 4096
    MAX_SLICES = 128

    # Work, in multiply-adds.
    WORK_PER_PIECE = 1 << 25  # beyond this, more pieces than threads even out the threads' speeds
    PIECES_PER_THREAD = 4
    READ_A_WORK = 4  # for each element
    READ_B_WORK = 8
    CALL_WORK = 2048

# Half of the cache is for a block of b. Its width changes no result.
cdef int64_t right_block_bytes = min(max(second_level_cache() // 2, 256 << 10), RIGHT_BYTES)


cdef struct BatchAxis:
    int64_t size
    int64_t c_step, a_step, b_step  # in bytes


cdef struct Gemm:
    Matrix c, a, b
    Update update


cdef struct Job:
    Gemm first  # the first product of the batch
    int batch_ndim
    BatchAxis batch[MAX_DIMS]
    int64_t batch_size

    const BlocksTable* table
    DType wide
    Access access
    bint staged  # c cannot hold running sums, so they gather in scratch memory
    int64_t block_depth, block_columns

    int64_t slices, slice_depth
    char* slice_sums  # wide (batch, slices, rows, columns), if there are several slices

    # A task is one piece of one slice of one product.
    int64_t piece_rows, piece_columns, row_pieces, column_pieces, tasks, chunks
    bint out_of_memory


cdef inline Gemm part_of(const Gemm* whole, int64_t row, int64_t rows, int64_t column,
                         int64_t columns) noexcept nogil:
    cdef Gemm part = whole[0]
    part.c = column_range(row_range(whole.c, row, rows), column, columns)
    part.a = row_range(whole.a, row, rows)
    part.b = column_range(whole.b, column, columns)
    cdef int64_t offset = row * part.update.bias_row_stride + column * part.update.bias_column_stride
    if part.update.bias != NULL:
        part.update.bias += offset * item_size(part.c.dtype)
    return part


cdef inline Gemm batch_member(const Job* job, int64_t index) noexcept nogil:
    cdef Gemm member = job.first
    cdef int axis
    cdef int64_t position
    for axis in range(job.batch_ndim):
        position = index % job.batch[axis].size
        index //= job.batch[axis].size
        member.c.data += position * job.batch[axis].c_step
        member.a.data += position * job.batch[axis].a_step
        member.b.data += position * job.batch[axis].b_step
    return member


# One thread's work


cdef void multiply_integers(const Gemm* piece) noexcept nogil:
    """Unsigned, so that overflow wraps."""
    cdef const uint64_t* a = <const uint64_t*>piece.a.data
    cdef const uint64_t* b = <const uint64_t*>piece.b.data
    cdef const uint64_t* bias = <const uint64_t*>piece.update.bias
    cdef uint64_t alpha = <int64_t>piece.update.alpha, beta = <int64_t>piece.update.beta, total
    cdef uint64_t* c
    cdef int64_t row, column, k
    for column in range(piece.c.columns):
        for row in range(piece.c.rows):
            total = 0
            for k in range(piece.a.columns):
                total += (a[row * piece.a.row_stride + k * piece.a.column_stride]
                          * b[k * piece.b.row_stride + column * piece.b.column_stride])
            total *= alpha
            if bias != NULL:
                total += bias[row * piece.update.bias_row_stride + column * piece.update.bias_column_stride]
            c = <uint64_t*>piece.c.data + row * piece.c.row_stride + column * piece.c.column_stride
            c[0] = total + beta * c[0] if beta != 0 else total


cdef inline void multiply_rows(const Job* job, const Matrix* c, const Matrix* a, const RightOperand* right,
                               const Update* update, char* buffer) noexcept nogil:
    """Multiplies all of a's rows by one block of b, copying them on the way if need be."""
    cdef bint by_columns = a.column_stride != 1 and a.row_stride == 1 and not right.by_columns
    cdef bint cached = by_columns and c.columns <= 64 or a.rows <= LEFT_ROWS
    if a.dtype == job.wide and (a.column_stride == 1 or cached and not right.by_columns):
        multiply(c, a, right, update)
        return
    cdef Matrix a_rows, c_rows
    cdef int64_t row = 0
    while row < c.rows:
        c_rows = row_range(c[0], row, LEFT_ROWS)
        a_rows = row_range(a[0], row, LEFT_ROWS)
        if by_columns:
            a_rows = transposed(a_rows)
            copy_wide(job.table, &a_rows, buffer)
            a_rows = transposed(a_rows)
        else:
            copy_wide(job.table, &a_rows, buffer)
        multiply(&c_rows, &a_rows, right, update)
        row += LEFT_ROWS


cdef void sum_over_depth(const Job* job, const Gemm* block, char* scratch) noexcept nogil:
    cdef Update update = block.update
    cdef RightOperand right
    cdef Matrix a, b
    cdef int64_t k = 0
    while True:  # an empty depth updates c too
        a = column_range(block.a, k, job.block_depth)
        b = row_range(block.b, k, job.block_depth)
        prepare_right(&right, job.table, &b, job.access, scratch)
        multiply_rows(job, &block.c, &a, &right, &update, scratch + RIGHT_BYTES)
        k += job.block_depth
        if k >= block.a.columns:
            return
        update = scaling(update.alpha, 1)


cdef void sum_through_stage(const Job* job, const Gemm* block, char* scratch) noexcept nogil:
    cdef char* stage = scratch + RIGHT_BYTES + LEFT_BYTES
    cdef int64_t row = 0, stride = round_up(block.c.columns, WIDEST_VECTOR)
    cdef Gemm part, sums
    while row < block.c.rows:
        part = part_of(block, row, STAGED_ROWS, 0, block.c.columns)
        sums = part
        sums.c, sums.update = dense(stage, job.wide, part.c.rows, part.c.columns, stride), scaling(1, 0)
        sum_over_depth(job, &sums, scratch)
        job.table.of[<int>part.c.dtype].update(&part.c, stage, stride, &part.update)
        row += STAGED_ROWS


cdef void multiply_piece(const Job* job, const Gemm* piece, char* scratch) noexcept nogil:
    if job.wide == INT64:
        multiply_integers(piece)
        return
    cdef int64_t panel = job.table.of[<int>job.wide].panel_columns, column = 0, columns
    cdef Gemm block
    while column < piece.c.columns:
        columns = min(job.block_columns, piece.c.columns - column)
        if job.access == BY_ROWS and columns > panel:
            columns &= -panel  # a ragged edge has to be packed, so it gets a block to itself
        block = part_of(piece, 0, piece.c.rows, column, columns)
        if job.staged:
            sum_through_stage(job, &block, scratch)
        else:
            sum_over_depth(job, &block, scratch)
        column += columns


cdef inline Matrix sums_of_slice(const Job* job, int64_t index) noexcept nogil:
    cdef int64_t rows = job.first.c.rows, columns = job.first.c.columns
    cdef char* data = job.slice_sums + index * rows * columns * item_size(job.wide)
    return dense(data, job.wide, rows, columns, columns)


cdef void run_task(const Job* job, int64_t task, char* scratch) noexcept nogil:
    cdef int64_t column = task % job.column_pieces * job.piece_columns
    cdef int64_t row = task // job.column_pieces % job.row_pieces * job.piece_rows
    cdef int64_t index = task // (job.column_pieces * job.row_pieces)
    cdef int64_t k = index % job.slices * job.slice_depth
    cdef Gemm product = batch_member(job, index // job.slices)
    if job.slices > 1:
        product.c, product.update = sums_of_slice(job, index), scaling(1, 0)
        product.a = column_range(product.a, k, job.slice_depth)
        product.b = row_range(product.b, k, job.slice_depth)
    product = part_of(&product, row, job.piece_rows, column, job.piece_columns)
    multiply_piece(job, &product, scratch)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef char* scratch = <char*>thread_scratch(RIGHT_BYTES + LEFT_BYTES + STAGE_BYTES)
    if scratch == NULL:
        job.out_of_memory = True
        return
    if job.tasks == 1:
        multiply_piece(job, &job.first, scratch)
        return
    cdef int64_t task
    for task in range(job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks):
        run_task(job, task, scratch)


cdef void add_slices(const Job* job) noexcept nogil:
    """Adds up each product's slices pairwise, and updates c with the total."""
    cdef Update add = scaling(1, 1)
    cdef Matrix total, other
    cdef Gemm product
    cdef int64_t member, distance, index
    for member in range(job.batch_size):
        distance = 1
        while distance < job.slices:
            index = 0
            while index + distance < job.slices:
                total = sums_of_slice(job, member * job.slices + index)
                other = sums_of_slice(job, member * job.slices + index + distance)
                job.table.of[<int>job.wide].update(&total, other.data, other.row_stride, &add)
                index += 2 * distance
            distance *= 2
        total = sums_of_slice(job, member * job.slices)
        product = batch_member(job, member)
        job.table.of[<int>product.c.dtype].update(&product.c, total.data, total.row_stride, &product.update)


# Planning


cdef inline int64_t batch_stride(const Array* array, int axis) noexcept nogil:
    return 0 if array.shape[axis] == 1 else array.strides[axis]


cdef void collect_batch(Job* job, const Array* c, const Array* a, const Array* b) noexcept nogil:
    """Lists the batch axes, innermost first. One that only brings more rows for the same b joins the rows."""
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
        job.batch[job.batch_ndim] = BatchAxis(
            size, c_stride * item_size(c.dtype), a_stride * item_size(a.dtype), b_stride * item_size(b.dtype)
        )
        job.batch_ndim += 1
        job.batch_size *= size


cdef void orient(Job* job) noexcept nogil:
    """Vectors run along c's rows. Where its columns suit them better, computes the transpose, b.T @ a.T."""
    cdef Gemm* first = &job.first
    cdef bint flip
    if min(first.c.rows, first.c.columns) <= FEW_COLUMNS:
        flip = first.c.columns < first.c.rows
    else:
        flip = first.c.column_stride != 1 and first.c.row_stride == 1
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


cdef void plan_blocks(Job* job) noexcept nogil:
    cdef const Gemm* first = &job.first
    cdef int64_t size = item_size(job.wide), panel = job.table.of[<int>job.wide].panel_columns
    job.access = choose_access(&first.b, first.c.rows)
    job.staged = job.slices == 1 and (
        first.c.dtype != job.wide
        or first.c.column_stride != 1
        or first.update.bias != NULL and first.update.bias_column_stride != 1
    )

    cdef int64_t depth_limit = PACKED_DEPTH
    if job.access == BY_COLUMNS:
        depth_limit = BY_COLUMNS_DEPTH
    elif job.access == BY_ROWS and first.b.row_stride * item_size(first.b.dtype) > SHORT_ROW_BYTES:
        depth_limit = BY_ROWS_DEPTH
    job.block_depth = even_step(job.slice_depth, depth_limit, WIDEST_VECTOR)

    job.block_columns = panel
    if first.c.columns <= panel:
        return
    cdef int64_t limit = MAX_BLOCK_COLUMNS
    if job.access == PACKED:
        limit = min(limit, right_block_bytes // (size * max(1, min(job.block_depth, job.slice_depth))))
    if job.staged:
        limit = min(limit, STAGE_BYTES // (size * min(first.c.rows, STAGED_ROWS)))
    job.block_columns = limit & -max(panel, WIDEST_VECTOR)


cdef inline double work_of(const Job* job, int64_t rows, int64_t columns) noexcept nogil:
    cdef double step = <double>rows * columns + READ_A_WORK * rows + READ_B_WORK * columns
    return step * (job.slice_depth + 1) * (item_size(job.wide) // 4) + CALL_WORK


cdef void plan_pieces(Job* job, double work) noexcept nogil:
    cdef int64_t rows = job.first.c.rows, columns = job.first.c.columns
    cdef int64_t products = job.batch_size * job.slices
    job.piece_rows, job.piece_columns, job.row_pieces, job.column_pieces = rows, columns, 1, 1
    job.tasks, job.chunks = products, 1
    cdef int64_t threads = threads_for(work)
    if threads == 1:
        return
    cdef int64_t rounds = <int64_t>min(1 + work / threads / WORK_PER_PIECE, PIECES_PER_THREAD)
    cdef int64_t wanted = threads * rounds

    # Of the grids with about that many pieces, takes the one whose busiest thread has the least to do.
    cdef int64_t panel = 1 if job.wide == INT64 else job.table.of[<int>job.wide].panel_columns
    cdef int64_t pieces = 1 if products >= PIECES_PER_THREAD * threads else wanted
    cdef int64_t across, piece_rows, piece_columns, tasks
    cdef double best = -1, cost
    for across in range(1, pieces + 1):
        piece_columns = min(columns, round_up(ceil_div(columns, across), panel))
        piece_rows = rows
        if job.access == PACKED or rows > DOT_ROWS:
            piece_rows = ceil_div(rows, ceil_div(pieces, ceil_div(columns, piece_columns) * products))
            piece_rows = min(rows, round_up(piece_rows, STRIP_ROWS))
        tasks = products * ceil_div(rows, piece_rows) * ceil_div(columns, piece_columns)
        cost = ceil_div(tasks, threads) * work_of(job, piece_rows, piece_columns)
        if best < 0 or cost < best or tasks > job.tasks and job.tasks < wanted and cost < 1.02 * best:
            best = cost
            job.piece_rows, job.piece_columns, job.tasks = piece_rows, piece_columns, tasks
    job.row_pieces, job.column_pieces = ceil_div(rows, job.piece_rows), ceil_div(columns, job.piece_columns)
    job.chunks = min(job.tasks, threads * PIECES_PER_THREAD)


cdef int gemm(const Array* c, const Array* a, const Array* b, double alpha, double beta,
              const Array* bias) except -1:
    cdef Job job
    job.first.c, job.first.a, job.first.b = last_two_axes(c), last_two_axes(a), last_two_axes(b)
    job.first.update = scaling(alpha, beta)
    if bias != NULL:
        job.first.update.bias, job.first.update.bias_column_stride = bias.data, 1
    collect_batch(&job, c, a, b)
    if job.batch_size == 0 or job.first.c.rows == 0 or job.first.c.columns == 0:
        return 0
    job.table, job.wide, job.out_of_memory = blocks_table(current_isa()), compute_dtype(c.dtype), False
    job.access = PACKED
    orient(&job)
    plan_slices(&job)
    if job.wide != INT64:
        plan_blocks(&job)
    cdef int64_t rows = job.first.c.rows, columns = job.first.c.columns, products = job.batch_size * job.slices
    cdef double work = products * work_of(&job, rows, columns)
    plan_pieces(&job, work)

    cdef size_t slice_bytes = products * rows * columns * item_size(job.wide)
    if job.slices > 1:
        job.slice_sums = <char*>allocate(slice_bytes)
    run_chunks(job.chunks, run_chunk, &job, work)
    if job.slices > 1:
        add_slices(&job)
        release(job.slice_sums, slice_bytes)
    if job.out_of_memory:
        raise MemoryError("matmul: cannot allocate scratch memory")
    return 0


CPU.kernels.gemm = gemm
