"""Attention for one block of one head's queries, in memory that does not grow with the sequence.

The queries meet the keys a block at a time, and keep a running maximum and total for the softmax. They are
scored a few at a time, and only as far as they can see.
"""

from lightgrad._core.cpu.blocks cimport (
    WIDEST_VECTOR, Update, blocks_table, choose_access, column_range, dense, even_step, multiply,
    prepare_right, row_range, scaling, transposed,
)
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport CACHE_LINE, compute_dtype


cdef extern from "simd/attention_blocks.h" nogil:
    const AttentionTable* lg_attention_for(int isa)
    void prefetch "__builtin_prefetch"(const void* address, int for_writing, int locality)


cdef enum:
    QUERY_BLOCK = 12 * SCORE_ROWS
    BURST_LINES = 32
    BLOCK_ELEMENTS = 1 << 16  # very wide heads get fewer rows to a block
    # Work, in multiply-adds, beside that of the products:
    SOFTMAX_WORK = 32  # for each score
    READ_WORK = 8  # for each element of a key or a value


cdef void make_plan(Plan* plan, const AttentionProblem* problem) noexcept nogil:
    cdef int isa = current_isa()
    cdef const Array* query = problem.query
    plan.problem, plan.wide = problem, compute_dtype(query.dtype)
    plan.blocks, plan.table = blocks_table(isa), lg_attention_for(isa)
    plan.kernels = plan.table.of[<int>query.dtype]
    plan.batch, plan.heads, plan.queries = query.shape[0], query.shape[1], query.shape[2]
    plan.kv_heads, plan.keys = problem.key.shape[1], problem.key.shape[2]
    plan.head_dim, plan.value_dim = query.shape[3], problem.value.shape[3]

    cdef int64_t row_limit = 1 + BLOCK_ELEMENTS // max(plan.head_dim, plan.value_dim, 1)
    plan.query_block = even_step(plan.queries, min(QUERY_BLOCK, round_up(row_limit, SCORE_ROWS)), SCORE_ROWS)
    plan.query_block = max(1, min(plan.query_block, plan.queries))
    plan.query_blocks = ceil_div(plan.queries, plan.query_block)
    plan.key_block = round_up(max(1, min(<int64_t>KEY_BLOCK, row_limit, plan.keys)), WIDEST_VECTOR)
    plan.score_stride = plan.key_block + SCORE_MARGIN
    cdef double head_elements = <double>(plan.queries + plan.keys) * (plan.head_dim + plan.value_dim)
    plan.looks_ahead = plan.queries > SCORE_ROWS and head_elements <= <double>BLOCK_ELEMENTS
    plan.work = <double>plan.batch * plan.heads * (plan.queries + READ_WORK) * plan.keys
    plan.work *= plan.head_dim + plan.value_dim + SOFTMAX_WORK


cdef void lay_out_state(RunningSoftmax* state, const Plan* plan, Arena* arena) noexcept nogil:
    cdef int64_t rows = plan.query_block, stride = round_up(plan.value_dim, WIDEST_VECTOR)
    state.maximum = take(arena, plan, rows)
    state.total = take(arena, plan, rows)
    state.sums = dense(take(arena, plan, rows * stride), plan.wide, rows, plan.value_dim, stride)


cdef void lay_out_workspace(Workspace* workspace, const Plan* plan, Arena* arena) noexcept nogil:
    workspace.next.count = 0
    workspace.query = take(arena, plan, plan.query_block * round_up(plan.head_dim, WIDEST_VECTOR))
    workspace.scores = take(arena, plan, SCORE_ROWS * plan.score_stride)
    lay_out_state(&workspace.state, plan, arena)
    reserve(&workspace.keys, arena, plan, plan.key_block, plan.head_dim)
    reserve(&workspace.values, arena, plan, plan.key_block, plan.value_dim)


cdef Block block_of(const Plan* plan, int64_t batch, int64_t head, int64_t first_query) noexcept nogil:
    cdef const AttentionProblem* problem = plan.problem
    cdef int64_t kv_head = head // (plan.heads // plan.kv_heads)
    cdef Block block
    block.query = row_range(head_of(problem.query, batch, head), first_query, plan.query_block)
    block.visible, block.step = plan.keys, 0
    block.first_row, block.first_key = (batch * plan.heads + head) * plan.queries + first_query, 0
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


cdef void look_ahead(Lookahead* upcoming) noexcept nogil:
    if upcoming.count == 0:
        return
    cdef Runs* part = &upcoming.parts[upcoming.count - 1]
    cdef int64_t line, row_lines = ceil_div(part.run_size, CACHE_LINE), lines = 0
    while part.runs > 0 and lines < BURST_LINES:
        for line in range(row_lines):
            prefetch(part.run + line * CACHE_LINE, 0, 2)
        part.run += part.stride
        part.runs -= 1
        lines += row_lines
    upcoming.count -= part.runs == 0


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


cdef void drop(const Plan* plan, const Block* block, const Matrix* scores, int64_t first_row,
               int64_t first_key, Dropped* dropped) noexcept nogil:
    cdef Bits stream
    stream.key, stream.counter = plan.problem.dropout.stream.key, plan.problem.dropout.stream.counter
    plan.table.choose_dropped(
        dropped, scores, stream, plan.problem.dropout.p, block.first_row + first_row,
        block.first_key + first_key, plan.keys,
    )
    plan.kernels.drop(scores, dropped)


cdef void attend(const Plan* plan, const Block* block, Workspace* workspace) noexcept nogil:
    cdef const RunningSoftmax* state = &workspace.state
    cdef Matrix scores, sums
    cdef Dropped dropped
    cdef Update update = scaling(1, 0)
    cdef int64_t strip, row, key = 0
    plan.kernels.start(block.query.rows, state.maximum, state.total)
    while key < block.key.rows:
        prepare(&workspace.keys, plan, row_range(block.key, key, plan.key_block), True, plan.query_block)
        prepare(&workspace.values, plan, row_range(block.value, key, plan.key_block), False, plan.query_block)
        for strip in range(ceil_div(block.query.rows, SCORE_ROWS)):
            row = strip * SCORE_ROWS
            scores = score(plan, block, &workspace.keys.operand, row, key, workspace.scores)
            if scores.columns <= 0:
                continue
            look_ahead(&workspace.next)
            sums = row_range(state.sums, row, scores.rows)
            plan.kernels.softmax_step(
                &scores,
                statistic_at(plan, state.maximum, row),
                statistic_at(plan, state.total, row),
                &sums if key > 0 else NULL,
            )
            if plan.problem.dropout.p:
                drop(plan, block, &scores, row, key, &dropped)
            look_ahead(&workspace.next)
            multiply(&sums, &scores, &workspace.values.operand, &update)
            look_ahead(&workspace.next)
        update.beta = 1
        key += plan.key_block
