"""GEMM: carries out the plan that matmul_plan makes."""

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.cpu.blocks cimport (
    BY_ROWS, PACKED, STRIP_ROWS, WIDEST_VECTOR, Matrix, RightOperand, Runs, Upcoming, Update, column_range,
    copy_wide, dense, even_step, multiply_ahead, prepare_right, round_up, row_range, run_chunks, runs_of,
    scaling, whole_vectors,
)
from lightgrad._core.cpu.matmul_plan cimport (
    LEFT_BYTES, LEFT_ROWS, RIGHT_BYTES, SPLIT_BLOCK_BYTES, SQUARE, STAGE_BYTES, Gemm, Job, plan_job,
)
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count, item_size
from lightgrad._core.kernels.codes cimport INT64, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport NEW_HELPER, OWNER, Role, share_loop, thread_scratch


cdef enum:
    ROW_SPAN = 1 << 15  # columns of one row, whose sums stay in the second-level cache
    # The rows for a block of b are offered to other threads, unless it is so small that claims would be felt,
    # or the product is over before a helper has started.
    SHARED_BLOCK = 1 << 12
    SHARED_WORK = 1 << 22

# A copy of a's rows serves one block of b, or is kept for the next ones, which only read it.
cdef enum CopyUse:
    PASSING_COPY
    KEPT_COPY
    READ_COPY

# The product of a's rows with one block of b, which is ready in `right`.
cdef struct BlockProduct:
    const Job* job
    Matrix c, a, b
    RightOperand right
    Update update
    char* copy
    CopyUse use
    Upcoming* upcoming  # or NULL


cdef inline char* scratch_for(Job* job) noexcept nogil:
    cdef char* scratch = <char*>thread_scratch(RIGHT_BYTES + LEFT_BYTES + STAGE_BYTES)
    if scratch == NULL:
        job.out_of_memory = True
    return scratch


cdef inline Update update_from(Update update, DType dtype, int64_t row, int64_t column) noexcept nogil:
    if update.bias != NULL:
        update.bias += (row * update.bias_row_stride + column * update.bias_column_stride) * item_size(dtype)
    return update


cdef inline Gemm part_of(const Gemm* whole, int64_t row, int64_t rows, int64_t column,
                         int64_t columns) noexcept nogil:
    cdef Gemm part = whole[0]
    part.c = column_range(row_range(whole.c, row, rows), column, columns)
    part.a = row_range(whole.a, row, rows)
    part.b = column_range(whole.b, column, columns)
    part.update = update_from(whole.update, whole.c.dtype, row, column)
    return part


cdef inline void seek_member(Gemm* member, const Job* job, int64_t index) noexcept nogil:
    """Points a copy of the batch's first product at another."""
    member.c.data, member.a.data, member.b.data = job.first.c.data, job.first.a.data, job.first.b.data
    cdef int axis
    cdef int64_t position
    for axis in range(job.batch_ndim):
        position = index
        if axis < job.batch_ndim - 1:
            position, index = index % job.batch[axis].size, index // job.batch[axis].size
        member.c.data += position * job.batch[axis].c_step
        member.a.data += position * job.batch[axis].a_step
        member.b.data += position * job.batch[axis].b_step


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


cdef void multiply_by_copy(const Job* job, const Matrix* c, Matrix a, const RightOperand* right,
                           const Update* update, char* copy, bint fill, Upcoming* upcoming) noexcept nogil:
    """Multiplies through a wide copy of `a`, which is there already unless `fill` is set."""
    if a.row_stride != 1 or a.column_stride == 1 or right.by_columns:
        if fill:
            copy_wide(job.table, &a, copy)
        else:
            a = dense(copy, job.wide, a.rows, a.columns, whole_vectors(right.kernels, a.columns))
        multiply_ahead(c, &a, right, update, upcoming, upcoming != NULL and not fill)
        return

    # In a column-major `a`, a strip would use a small part of each of many cache lines.
    if fill:
        job.table.of[<int>a.dtype].pack_strips(copy, &a)
    cdef Matrix a_strip = Matrix(copy, job.wide, STRIP_ROWS, a.columns, 1, STRIP_ROWS), c_strip
    cdef int64_t strip, strip_size = STRIP_ROWS * a.columns * item_size(job.wide)
    for strip in range(ceil_div(c.rows, STRIP_ROWS)):
        if upcoming != NULL and not fill:
            upcoming.left = Runs(a_strip.data + strip_size, 1, strip_size, 0, 0)
        c_strip = row_range(c[0], strip * STRIP_ROWS, STRIP_ROWS)
        multiply_ahead(&c_strip, &a_strip, right, update, upcoming, False)
        a_strip.data += strip_size


cdef inline void multiply_rows(const BlockProduct* block, int64_t row, int64_t end) noexcept nogil:
    """If a's rows must be copied, that is done LEFT_ROWS at a time, and `row` is a multiple of that."""
    cdef const Job* job = block.job
    cdef Matrix c = row_range(block.c, row, end - row), a = row_range(block.a, row, block.a.rows)
    cdef bint fill = block.use != READ_COPY, cold
    cdef Update update
    if job.split != NULL:
        update = update_from(block.update, c.dtype, row, 0)
        job.split.multiply(
            &c, &a, &block.b, block.right.data, &update, <char*>block.right.data + SPLIT_BLOCK_BYTES,
            &block.upcoming.right if block.upcoming != NULL else NULL, job.unit,
        )
        return
    if job.a_in_place:
        cold = a.column_stride == 1 or fill  # down its columns, prefetching is not free
        multiply_ahead(&c, &a, &block.right, &block.update, block.upcoming, block.upcoming != NULL and cold)
        return
    cdef int64_t copy_stride = 0
    if block.use != PASSING_COPY:
        copy_stride = round_up(a.columns, WIDEST_VECTOR) * item_size(job.wide)
    while row < end:
        if block.upcoming != NULL and fill:
            block.upcoming.left = runs_of(row_range(block.a, min(row + LEFT_ROWS, block.a.rows), LEFT_ROWS))
        c, a = row_range(block.c, row, LEFT_ROWS), row_range(block.a, row, LEFT_ROWS)
        multiply_by_copy(
            job, &c, a, &block.right, &block.update, block.copy + row * copy_stride, fill, block.upcoming
        )
        row += LEFT_ROWS


cdef inline int64_t rows_in_item(const Job* job) noexcept nogil:
    return SQUARE if job.split != NULL else 2 * STRIP_ROWS if job.a_in_place else LEFT_ROWS


cdef inline void prepare_block(BlockProduct* block, char* scratch) noexcept nogil:
    if block.job.split == NULL:
        prepare_right(&block.right, block.job.table, &block.b, block.job.access, scratch)
    else:
        block.job.split.split_right(scratch, &block.b)
        block.right.data = scratch


cdef bint equip_helper(BlockProduct* block, Role role) noexcept nogil:
    """A helper packs b anew. Were it to read the owner's copy, the owner's next packing would have to win
    each cache line back."""
    cdef char* scratch = scratch_for(<Job*>block.job)
    if scratch == NULL:
        return False
    if role == NEW_HELPER:
        prepare_block(block, scratch)
    block.right.data, block.upcoming = scratch, NULL
    if block.use == PASSING_COPY:
        block.copy = scratch + RIGHT_BYTES
    return True


cdef void multiply_items(void* context, int64_t start, int64_t stop, Role role) noexcept nogil:
    """The last item takes the rows that are left over."""
    cdef BlockProduct block = (<const BlockProduct*>context)[0]
    if role != OWNER and not equip_helper(&block, role):
        return
    cdef int64_t rows = rows_in_item(block.job)
    multiply_rows(&block, start * rows, stop * rows if (stop + 1) * rows <= block.c.rows else block.c.rows)


cdef inline Matrix block_of_b(const Job* job, const Gemm* span, int64_t k, int64_t column) noexcept nogil:
    """Past the last column comes the first block of the next depth, and past that an empty block."""
    if column >= span.b.columns:
        k, column = min(k + job.block_depth, span.b.rows), 0
    return column_range(row_range(span.b, k, job.block_depth), column, job.block_columns)


cdef void sum_over_depth(const Job* job, const Gemm* span, char* scratch) noexcept nogil:
    """The blocks of b at one depth share the columns of a, which are fetched, or copied, for the first."""
    cdef Update update = span.update
    cdef Upcoming upcoming
    cdef BlockProduct block
    cdef int64_t k = 0, column, size
    block.job, block.copy = job, scratch + RIGHT_BYTES
    block.upcoming = &upcoming if job.access == PACKED else NULL
    while True:  # an empty depth updates c too
        block.a = column_range(span.a, k, job.block_depth)
        block.use, column = KEPT_COPY if span.c.columns > job.block_columns else PASSING_COPY, 0
        if job.sparse != NULL:
            block.b = row_range(span.b, k, job.block_depth)
            column = job.sparse(&span.c, &block.a, &block.b, &update, job.fetching, scratch)
        while column < span.c.columns:
            block.b = block_of_b(job, span, k, column)
            block.c = column_range(span.c, column, job.block_columns)
            block.update = update_from(update, span.c.dtype, 0, column)
            prepare_block(&block, scratch)
            column += job.block_columns
            upcoming.left.runs, upcoming.right = 0, runs_of(block_of_b(job, span, k, column))
            size = block.b.rows * block.b.columns
            if job.access == PACKED and size >= SHARED_BLOCK and span.c.rows >= SHARED_WORK // size:
                share_loop(max(1, span.c.rows // rows_in_item(job)), multiply_items, &block)
            else:
                multiply_rows(&block, 0, span.c.rows)
            block.use = READ_COPY
        k += job.block_depth
        if k >= span.a.columns:
            return
        update = scaling(update.alpha, 1)


cdef void sum_through_stage(const Job* job, const Gemm* span, char* scratch) noexcept nogil:
    cdef char* stage = scratch + RIGHT_BYTES + LEFT_BYTES
    cdef int64_t stride = round_up(span.c.columns, WIDEST_VECTOR)
    cdef Gemm sums = span[0]
    sums.c, sums.update = dense(stage, job.wide, span.c.rows, span.c.columns, stride), scaling(1, 0)
    sum_over_depth(job, &sums, scratch)
    job.table.of[<int>span.c.dtype].update(&span.c, stage, stride, &span.update)


cdef void multiply_one_row(const Job* job, const Gemm* piece, char* scratch) noexcept nogil:
    cdef int64_t index, columns = even_step(piece.c.columns, ROW_SPAN, WIDEST_VECTOR)
    cdef Gemm span
    for index in range(ceil_div(piece.c.columns, columns)):
        span = part_of(piece, 0, 1, index * columns, columns)
        job.row_kernel(scratch, &span.a, &span.b)
        job.table.of[<int>span.c.dtype].update(&span.c, scratch, 0, &span.update)


cdef void multiply_piece(const Job* job, const Gemm* piece, char* scratch) noexcept nogil:
    if job.wide == INT64:
        multiply_integers(piece)
        return
    if job.row_kernel != NULL:
        multiply_one_row(job, piece, scratch)
        return
    cdef int64_t panel = job.panel_columns, column = 0, columns, row
    cdef int64_t rows = even_step(piece.c.rows, job.span_rows, job.strip_rows)
    cdef Gemm span
    while column < piece.c.columns:
        columns = min(job.span_columns, piece.c.columns - column)
        if job.access == BY_ROWS and columns > panel:
            columns &= -panel  # a ragged edge has to be packed, so it gets a span to itself
        row = 0
        while row < piece.c.rows:
            span = part_of(piece, row, rows, column, columns)
            if job.staged:
                sum_through_stage(job, &span, scratch)
            else:
                sum_over_depth(job, &span, scratch)
            row += rows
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
    cdef Gemm product = job.first
    seek_member(&product, job, index // job.slices)
    if job.slices > 1:
        product.c, product.update = sums_of_slice(job, index), scaling(1, 0)
        product.a = column_range(product.a, k, job.slice_depth)
        product.b = row_range(product.b, k, job.slice_depth)
    product = part_of(&product, row, job.piece_rows, column, job.piece_columns)
    multiply_piece(job, &product, scratch)


cdef void multiply_small_products(const Job* job, int64_t first, int64_t end, char* scratch) noexcept nogil:
    """Skips the loops over pieces and blocks, which would take longer than a tiny product does."""
    cdef Gemm product = job.first
    cdef BlockProduct block
    cdef int64_t index, done = 0
    block.job, block.upcoming = job, NULL
    block.copy, block.use = scratch + RIGHT_BYTES, PASSING_COPY
    for index in range(first, end):
        seek_member(&product, job, index)
        if job.sparse != NULL:
            done = job.sparse(&product.c, &product.a, &product.b, &product.update, job.fetching, scratch)
        if done == product.c.columns:
            continue
        block.c, block.a, block.b, block.update = product.c, product.a, product.b, product.update
        if done:
            block.c = column_range(product.c, done, product.c.columns)
            block.b = column_range(product.b, done, product.c.columns)
            block.update = update_from(product.update, job.wide, 0, done)
        prepare_right(&block.right, job.table, &block.b, job.access, scratch)
        multiply_rows(&block, 0, product.c.rows)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef char* scratch = scratch_for(job)
    if scratch == NULL:
        return
    cdef int64_t first = 0, end = job.tasks, task
    if job.chunks > 1:
        first, end = job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks
    if job.single_block:
        multiply_small_products(job, first, end, scratch)
        return
    for task in range(first, end):
        run_task(job, task, scratch)


cdef void add_slices(const Job* job) noexcept nogil:
    """Adds up each product's slices pairwise, and updates c with the total."""
    cdef Update add = scaling(1, 1)
    cdef Matrix total, other
    cdef Gemm product = job.first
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
        seek_member(&product, job, member)
        job.table.of[<int>product.c.dtype].update(&product.c, total.data, total.row_stride, &product.update)


cdef int gemm(const Array* c, const Array* a, const Array* b, double alpha, double beta,
              const Array* bias) except -1:
    cdef Job job
    if not plan_job(&job, c, a, b, alpha, beta, bias):
        return 0
    cdef size_t slice_bytes
    if job.slices == 1:
        run_chunks(job.chunks, run_chunk, &job, job.work)
    else:
        slice_bytes = job.slices * element_count(c) * item_size(job.wide)
        job.slice_sums = <char*>allocate(slice_bytes)
        run_chunks(job.chunks, run_chunk, &job, job.work)
        add_slices(&job)
        release(job.slice_sums, slice_bytes)
    return check_memory(&job)


cdef inline int check_memory(const Job* job) except -1:
    if job.out_of_memory:
        raise MemoryError("matmul: cannot allocate scratch memory")
    return 0


cdef int repeat_job(Job* job, char* c, char* a, char* b, char* bias) except -1:
    job.first.c.data, job.first.update.bias, job.out_of_memory = c, bias, False
    if job.is_flipped:
        a, b = b, a
    job.first.a.data, job.first.b.data = a, b
    run_chunk(job, 0)
    return check_memory(job)


CPU.kernels.gemm = gemm
