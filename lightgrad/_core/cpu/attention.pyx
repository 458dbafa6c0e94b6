"""Attention's forward pass, in memory that does not grow with the sequence.

A task is one block of one head's queries. It meets the keys a block at a time and keeps a running maximum and
total for the softmax. Within a block it scores a few queries at a time, and only as far as they can see.
"""

from lightgrad._core.array cimport compute_dtype
from lightgrad._core.cpu.blocks cimport (
    WIDEST_VECTOR,
    Update,
    blocks_table,
    ceil_div,
    choose_access,
    column_range,
    copy_wide,
    dense,
    even_step,
    multiply,
    prepare_right,
    row_range,
    run_chunks,
    scaling,
    threads_for,
    transposed,
)
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.devices cimport CPU
from lightgrad._core.pool cimport thread_scratch


cdef extern from "simd/attention.h" nogil:
    const AttentionTable* lg_attention_for(int isa)


cdef enum:
    QUERY_BLOCK = 12 * SCORE_ROWS
    KEY_BLOCK = 256
    BLOCK_ELEMENTS = 1 << 16  # very wide heads get fewer rows to a block
    # Work, in multiply-adds, beside that of the products:
    SOFTMAX_WORK = 32  # for each score
    READ_WORK = 8  # for each element of a key or a value
    CHUNKS_PER_THREAD = 8


cdef struct Forward:
    Plan plan
    const Array* out
    const Array* lse
    int64_t tasks, chunks
    bint out_of_memory


cdef void make_plan(Plan* plan, const AttentionProblem* problem) noexcept nogil:
    cdef int isa = current_isa()
    cdef const Array* query = problem.query
    plan.problem, plan.wide = problem, compute_dtype(query.dtype)
    plan.blocks, plan.kernels = blocks_table(isa), lg_attention_for(isa).of[<int>query.dtype]
    plan.batch, plan.heads, plan.queries = query.shape[0], query.shape[1], query.shape[2]
    plan.kv_heads, plan.keys = problem.key.shape[1], problem.key.shape[2]
    plan.head_dim, plan.value_dim = query.shape[3], problem.value.shape[3]

    cdef int64_t row_limit = 1 + BLOCK_ELEMENTS // max(plan.head_dim, plan.value_dim, 1)
    plan.query_block = even_step(plan.queries, min(QUERY_BLOCK, round_up(row_limit, SCORE_ROWS)), SCORE_ROWS)
    plan.query_block = max(1, min(plan.query_block, plan.queries))
    plan.query_blocks = ceil_div(plan.queries, plan.query_block)
    plan.key_block = round_up(max(1, min(KEY_BLOCK, row_limit, plan.keys)), WIDEST_VECTOR)
    plan.score_stride = plan.key_block + SCORE_MARGIN
    plan.work = <double>plan.batch * plan.heads * (plan.queries + READ_WORK) * plan.keys
    plan.work *= plan.head_dim + plan.value_dim + SOFTMAX_WORK


cdef void lay_out_workspace(Workspace* workspace, const Plan* plan, Arena* arena) noexcept nogil:
    cdef int64_t rows = plan.query_block, stride = round_up(plan.value_dim, WIDEST_VECTOR)
    workspace.query = take(arena, plan, rows * round_up(plan.head_dim, WIDEST_VECTOR))
    workspace.scores = take(arena, plan, SCORE_ROWS * plan.score_stride)
    workspace.maximum = take(arena, plan, rows)
    workspace.total = take(arena, plan, rows)
    workspace.sums = dense(take(arena, plan, rows * stride), plan.wide, rows, plan.value_dim, stride)
    reserve(&workspace.keys, arena, plan, plan.key_block, plan.head_dim)
    reserve(&workspace.values, arena, plan, plan.key_block, plan.value_dim)


cdef Block block_of(const Plan* plan, int64_t batch, int64_t head, int64_t first_query) noexcept nogil:
    cdef const AttentionProblem* problem = plan.problem
    cdef int64_t kv_head = head // (plan.heads // plan.kv_heads)
    cdef Block block
    block.query = row_range(head_of(problem.query, batch, head), first_query, plan.query_block)
    block.visible, block.step = plan.keys, 0
    if problem.causal:
        block.visible = first_query + 1 + min(max(problem.causal_offset, -plan.queries), plan.keys)
        block.step = 1
    cdef int64_t keys = max(0, block.visible + (block.query.rows - 1) * block.step)
    block.key = row_range(head_of(problem.key, batch, kv_head), 0, keys)
    block.value = row_range(head_of(problem.value, batch, kv_head), 0, keys)
    block.mask = block.query  # never read
    if problem.mask != NULL:
        block.mask = row_range(head_of(problem.mask, batch, head), first_query, plan.query_block)
    return block


cdef void prepare(Prepared* prepared, const Plan* plan, Matrix rows, bint transpose,
                  int64_t left_rows) noexcept nogil:
    if prepared.source == rows.data and prepared.rows >= rows.rows:
        return
    prepared.source, prepared.rows = rows.data, rows.rows
    cdef Matrix b = transposed(rows) if transpose else rows
    prepare_right(&prepared.operand, plan.blocks, &b, choose_access(&b, left_rows), prepared.buffer)


cdef void multiply_padded(Matrix c, const Matrix* a, const RightOperand* b, double alpha) noexcept nogil:
    cdef Update update = scaling(alpha, 0)
    if not b.by_columns:
        c.columns = (c.columns + b.kernels.lanes - 1) & -b.kernels.lanes
    multiply(&c, a, b, &update)


cdef Matrix score(const Plan* plan, const Block* block, const RightOperand* keys, int64_t first_row,
                  int64_t first_key, char* buffer) noexcept nogil:
    cdef Matrix query = row_range(block.query, first_row, SCORE_ROWS), mask
    cdef int64_t visible = block.visible + first_row * block.step - first_key
    cdef int64_t columns = min(visible + (query.rows - 1) * block.step, block.key.rows - first_key)
    cdef Matrix scores = dense(buffer, plan.wide, query.rows, min(columns, plan.key_block), plan.score_stride)
    if scores.columns <= 0:
        return scores
    multiply_padded(scores, &query, keys, plan.problem.scale)
    visible = min(visible, scores.columns)
    if plan.problem.mask == NULL:
        plan.kernels.hide(&scores, NULL, visible, block.step)
    else:
        mask = column_range(row_range(block.mask, first_row, SCORE_ROWS), first_key, scores.columns)
        plan.kernels.hide(&scores, &mask, visible, block.step)
    return scores


cdef void attend(const Plan* plan, const Block* block, Workspace* workspace) noexcept nogil:
    cdef Matrix scores, sums
    cdef Update update = scaling(1, 0)
    cdef int64_t strip, row, key = 0
    plan.kernels.start(block.query.rows, workspace.maximum, workspace.total)
    while key < block.key.rows:
        prepare(&workspace.keys, plan, row_range(block.key, key, plan.key_block), True, plan.query_block)
        prepare(&workspace.values, plan, row_range(block.value, key, plan.key_block), False, plan.query_block)
        for strip in range(ceil_div(block.query.rows, SCORE_ROWS)):
            row = strip * SCORE_ROWS
            scores = score(plan, block, &workspace.keys.operand, row, key, workspace.scores)
            if scores.columns <= 0:
                continue
            sums = row_range(workspace.sums, row, scores.rows)
            plan.kernels.softmax_step(
                &scores,
                statistic_at(plan, workspace.maximum, row),
                statistic_at(plan, workspace.total, row),
                &sums if key > 0 else NULL,
            )
            multiply(&sums, &scores, &workspace.values.operand, &update)
        update.beta = 1
        key += plan.key_block


cdef void run_task(const Forward* job, int64_t task, Workspace* workspace) noexcept nogil:
    cdef const Plan* plan = &job.plan
    # A head's last block comes first: it sees the most keys, and the others can reuse their packed copy.
    cdef int64_t first_query = (plan.query_blocks - 1 - task % plan.query_blocks) * plan.query_block
    cdef int64_t head_index = task // plan.query_blocks
    cdef int64_t batch = head_index // plan.heads, head = head_index % plan.heads
    cdef Block block = block_of(plan, batch, head, first_query)
    if block.query.dtype != plan.wide:
        copy_wide(plan.blocks, &block.query, workspace.query)
    attend(plan, &block, workspace)
    cdef Matrix out = row_range(head_of(job.out, batch, head), first_query, plan.query_block)
    cdef char* lse = statistic_at(plan, job.lse.data, head_index * plan.queries + first_query)
    plan.kernels.finish(&out, lse, &workspace.sums, workspace.maximum, workspace.total)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Forward* job = <Forward*>context
    cdef Workspace workspace
    cdef Arena arena = Arena(NULL, 0)
    lay_out_workspace(&workspace, &job.plan, &arena)
    arena = Arena(<char*>thread_scratch(arena.used), 0)
    if arena.base == NULL:
        job.out_of_memory = True
        return
    lay_out_workspace(&workspace, &job.plan, &arena)
    cdef int64_t task
    for task in range(job.tasks * chunk // job.chunks, job.tasks * (chunk + 1) // job.chunks):
        run_task(job, task, &workspace)


cdef int attend_all(const Array* out, const Array* lse, const AttentionProblem* problem) except -1:
    cdef Forward job
    make_plan(&job.plan, problem)
    job.out, job.lse, job.out_of_memory = out, lse, False
    job.tasks = job.plan.batch * job.plan.heads * job.plan.query_blocks
    cdef int64_t threads = threads_for(job.plan.work)
    job.chunks = min(job.tasks, 1 if threads == 1 else threads * CHUNKS_PER_THREAD)
    run_chunks(job.chunks, run_chunk, &job, job.plan.work)
    if job.out_of_memory:
        raise MemoryError("attention: cannot allocate scratch memory")
    return 0


cdef Array heads_as_queries(const Array* array, int64_t kv_heads) noexcept nogil:
    """Views (batch, heads, 1, n) as (batch, kv_heads, heads / kv_heads, n)."""
    cdef Array view = array[0]
    view.shape[1], view.shape[2] = kv_heads, array.shape[1] // kv_heads
    view.strides[1], view.strides[2] = array.strides[1] * view.shape[2], array.strides[1]
    return view


cdef int attention(const Array* out, const Array* lse, const AttentionProblem* problem) except -1:
    cdef int64_t kv_heads = problem.key.shape[1], keys = problem.key.shape[2]
    if problem.query.shape[2] != 1 or kv_heads == 0 or problem.causal and problem.causal_offset < keys - 1:
        return attend_all(out, lse, problem)

    # One query that sees the whole cache: a group's heads act as queries, so that the cache is read once.
    cdef Array grouped_out = heads_as_queries(out, kv_heads)
    cdef Array query = heads_as_queries(problem.query, kv_heads), mask
    cdef AttentionProblem grouped = problem[0]
    grouped.query, grouped.causal = &query, False
    if problem.mask != NULL:
        mask = heads_as_queries(problem.mask, kv_heads)
        grouped.mask = &mask
    return attend_all(&grouped_out, lse, &grouped)


CPU.kernels.attention = attention
