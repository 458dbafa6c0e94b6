"""Attention's backward pass, which computes the probabilities again, a block at a time.

All the queries of a KV head add to the same gradients of keys and values, so a task takes them all, in order.
If that makes too few tasks, the queries are dealt into shares with separate sums, which are added at the end.
The number of shares depends on the shapes alone, and so do the results.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.attention_blocks cimport (
    SCORE_ROWS, Arena, Block, Dropped, Lookahead, Plan, Prepared, RunningSoftmax, Workspace, attend, block_of,
    drop, expect, head_of, lay_out_workspace, look_ahead, make_plan, multiply_padded, prepare, reserve, score,
    statistic_at, take,
)
from lightgrad._core.cpu.blocks cimport (
    MANY_ROWS, WIDEST_VECTOR, Matrix, RightOperand, Update, column_range, copy_wide, dense, multiply,
    round_up, row_range, run_chunks, scaling, transposed,
)
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport item_size
from lightgrad._core.kernels.pool cimport thread_scratch


cdef enum:
    ENOUGH_TASKS = 16
    QUERIES_PER_SHARE = 512  # fewer would not repay the extra sums
    BACKWARD_WORK = 3  # times that of the forward pass


cdef struct Backward:
    Plan plan
    const Array* grad_query
    const Array* grad_key
    const Array* grad_value
    const Array* grad_out
    const Array* out
    const Array* lse
    int64_t shares
    char* share_sums  # wide (batch, kv_heads, shares, keys, head_dim + value_dim); NULL to sum in place
    bint out_of_memory


cdef struct KeyGradients:
    Matrix key, value


cdef struct BackwardWorkspace:
    Workspace forward
    char* grad_out  # wide copy
    char* probabilities  # (query_block, score_stride), like `grad_scores`
    char* grad_scores
    char* shift
    char* weight
    char* delta
    Matrix grad_query
    Prepared transposed_values, keys, queries, grad_outs


cdef void lay_out(BackwardWorkspace* workspace, const Plan* plan, Arena* arena) noexcept nogil:
    cdef int64_t rows = plan.query_block, stride = round_up(plan.head_dim, WIDEST_VECTOR)
    lay_out_workspace(&workspace.forward, plan, arena)
    workspace.grad_out = take(arena, plan, rows * round_up(plan.value_dim, WIDEST_VECTOR))
    workspace.probabilities = take(arena, plan, rows * plan.score_stride)
    workspace.grad_scores = take(arena, plan, rows * plan.score_stride)
    workspace.shift = take(arena, plan, rows)
    workspace.weight = take(arena, plan, rows)
    workspace.delta = take(arena, plan, rows)
    workspace.grad_query = dense(take(arena, plan, rows * stride), plan.wide, rows, plan.head_dim, stride)
    reserve(&workspace.transposed_values, arena, plan, plan.key_block, plan.value_dim)
    reserve(&workspace.keys, arena, plan, plan.key_block, plan.head_dim)
    reserve(&workspace.queries, arena, plan, rows, plan.head_dim)
    reserve(&workspace.grad_outs, arena, plan, rows, plan.value_dim)


cdef void clear(Matrix matrix) noexcept nogil:
    cdef int64_t row, size = item_size(matrix.dtype)
    for row in range(matrix.rows):
        memset(matrix.data + row * matrix.row_stride * size, 0, matrix.columns * size)


cdef void add_to_queries(const Plan* plan, const Block* block, const Matrix* grad_out, int64_t key,
                         BackwardWorkspace* workspace) noexcept nogil:
    """Fills in the probabilities and their scores' gradients for one block of keys, and uses the latter."""
    cdef Update update = scaling(plan.problem.scale, 1)
    cdef const RightOperand* keys = &workspace.forward.keys.operand
    cdef Matrix scores, grad_scores, rows
    cdef Dropped dropped
    cdef int64_t strip, row, offset
    for strip in range(ceil_div(block.query.rows, SCORE_ROWS)):
        row = strip * SCORE_ROWS
        offset = row * plan.score_stride * item_size(plan.wide)
        scores = score(plan, block, keys, row, key, workspace.probabilities + offset)
        if scores.columns <= 0:
            continue
        look_ahead(&workspace.forward.next)
        grad_scores = scores
        grad_scores.data = workspace.grad_scores + offset
        rows = row_range(grad_out[0], row, SCORE_ROWS)
        multiply_padded(grad_scores, &rows, &workspace.transposed_values.operand, 1)
        if plan.problem.dropout.p:
            drop(plan, block, &grad_scores, row, key, &dropped)
        look_ahead(&workspace.forward.next)
        plan.kernels.softmax_gradient(
            &scores,
            grad_scores.data,
            statistic_at(plan, workspace.shift, row),
            statistic_at(plan, workspace.weight, row),
            statistic_at(plan, workspace.delta, row),
        )
        if plan.problem.dropout.p:
            plan.kernels.drop(&scores, &dropped)
        rows = row_range(workspace.grad_query, row, scores.rows)
        look_ahead(&workspace.forward.next)
        multiply(&rows, &grad_scores, &workspace.keys.operand, &update)
        look_ahead(&workspace.forward.next)


cdef void add_to_keys(const Plan* plan, const Block* block, int64_t key, Matrix sums, char* weights,
                      const RightOperand* right, double alpha, Lookahead* upcoming) noexcept nogil:
    """Adds alpha * weights.T @ right to the rows of `sums` for one block of keys."""
    cdef Update update = scaling(alpha, 1)
    cdef int64_t keys = min(plan.key_block, block.key.rows - key), strip, column, first_row
    cdef Matrix by_key = transposed(dense(weights, plan.wide, block.query.rows, keys, plan.score_stride))
    cdef Matrix a, c
    cdef RightOperand b = right[0]
    # The first query to see one of these keys is not far from seeing them all: its margin covers the rest.
    for strip in range(ceil_div(keys, SCORE_ROWS)):
        column = strip * SCORE_ROWS
        first_row = max(0, key + column + 1 - block.visible)
        a = column_range(row_range(by_key, column, SCORE_ROWS), first_row, block.query.rows)
        b.data = right.data + first_row * right.depth_stride * item_size(plan.wide)
        c = row_range(sums, key + column, a.rows)
        multiply(&c, &a, &b, &update)
        look_ahead(upcoming)


cdef void differentiate_block(const Backward* job, int64_t batch, int64_t head, int64_t first_query,
                              const KeyGradients* sums, BackwardWorkspace* workspace) noexcept nogil:
    cdef const Plan* plan = &job.plan
    cdef Block block = block_of(plan, batch, head, first_query)
    cdef int64_t rows = block.query.rows
    cdef Matrix out = row_range(head_of(job.out, batch, head), first_query, rows)
    cdef Matrix grad_out = row_range(head_of(job.grad_out, batch, head), first_query, rows)
    plan.kernels.row_products(workspace.delta, &out, &grad_out)
    prepare(&workspace.queries, plan, block.query, False, MANY_ROWS)
    prepare(&workspace.grad_outs, plan, grad_out, False, MANY_ROWS)
    if out.dtype != plan.wide:
        copy_wide(plan.blocks, &block.query, workspace.forward.query)
        copy_wide(plan.blocks, &grad_out, workspace.grad_out)

    cdef char* lse = statistic_at(plan, job.lse.data, block.first_row)
    cdef const RunningSoftmax* state = &workspace.forward.state
    if not plan.kernels.weights_from_lse(rows, workspace.shift, workspace.weight, lse):
        attend(plan, &block, &workspace.forward)
        plan.kernels.weights_from_totals(rows, workspace.shift, workspace.weight, state.maximum, state.total)

    cdef Matrix grad_query = workspace.grad_query, keys, values
    memset(grad_query.data, 0, rows * grad_query.row_stride * item_size(plan.wide))
    cdef Lookahead* upcoming = &workspace.forward.next
    cdef int64_t key = 0
    while key < block.key.rows:
        keys, values = row_range(block.key, key, plan.key_block), row_range(block.value, key, plan.key_block)
        prepare(&workspace.forward.keys, plan, keys, True, plan.query_block)
        prepare(&workspace.transposed_values, plan, values, True, plan.query_block)
        prepare(&workspace.keys, plan, keys, False, plan.query_block)
        add_to_queries(plan, &block, &grad_out, key, workspace)
        add_to_keys(
            plan, &block, key, sums.value, workspace.probabilities, &workspace.grad_outs.operand, 1, upcoming
        )
        add_to_keys(
            plan, &block, key, sums.key, workspace.grad_scores, &workspace.queries.operand,
            plan.problem.scale, upcoming,
        )
        key += plan.key_block
    store(plan, row_range(head_of(job.grad_query, batch, head), first_query, rows), grad_query, 0)


cdef inline void store(const Plan* plan, Matrix target, Matrix sums, double beta) noexcept nogil:
    cdef Update update = scaling(1, beta)
    plan.blocks.of[<int>target.dtype].update(&target, sums.data, sums.row_stride, &update)


cdef KeyGradients gradients_of_group(const Backward* job, int64_t group) noexcept nogil:
    cdef KeyGradients gradients
    gradients.key = head_of(job.grad_key, group // job.plan.kv_heads, group % job.plan.kv_heads)
    gradients.value = head_of(job.grad_value, group // job.plan.kv_heads, group % job.plan.kv_heads)
    return gradients


cdef KeyGradients sums_of_task(const Backward* job, int64_t task) noexcept nogil:
    if job.share_sums == NULL:
        return gradients_of_group(job, task)
    cdef const Plan* plan = &job.plan
    cdef int64_t width = plan.head_dim + plan.value_dim
    cdef char* data = job.share_sums + task * plan.keys * width * item_size(plan.wide)
    cdef Matrix both = dense(data, plan.wide, plan.keys, width, width)
    cdef KeyGradients sums
    sums.key = column_range(both, 0, plan.head_dim)
    sums.value = column_range(both, plan.head_dim, plan.value_dim)
    return sums


cdef void expect_group(const Backward* job, int64_t group, Lookahead* upcoming) noexcept nogil:
    """Its keys and values, and its first head."""
    cdef const Plan* plan = &job.plan
    cdef int64_t batch = group // plan.kv_heads, kv_head = group % plan.kv_heads
    cdef int64_t head = kv_head * (plan.heads // plan.kv_heads)
    if batch < plan.batch and plan.looks_ahead:
        expect(upcoming, head_of(job.grad_query, batch, head))
        expect(upcoming, head_of(plan.problem.query, batch, head))
        expect(upcoming, head_of(job.out, batch, head))
        expect(upcoming, head_of(job.grad_out, batch, head))
        expect(upcoming, head_of(plan.problem.value, batch, kv_head))
        expect(upcoming, head_of(plan.problem.key, batch, kv_head))
        expect(upcoming, head_of(job.grad_value, batch, kv_head))
        expect(upcoming, head_of(job.grad_key, batch, kv_head))


cdef void run_task(void* context, int64_t task) noexcept nogil:
    cdef Backward* job = <Backward*>context
    cdef const Plan* plan = &job.plan
    cdef BackwardWorkspace workspace
    cdef Arena arena = Arena(NULL, 0)
    lay_out(&workspace, plan, &arena)
    arena = Arena(<char*>thread_scratch(arena.used), 0)
    if arena.base == NULL:
        job.out_of_memory = True
        return
    lay_out(&workspace, plan, &arena)

    cdef KeyGradients sums = sums_of_task(job, task)
    clear(sums.key)
    clear(sums.value)
    cdef int64_t group = task // job.shares, group_heads = plan.heads // plan.kv_heads
    cdef int64_t batch = group // plan.kv_heads, first_head = group % plan.kv_heads * group_heads
    expect_group(job, group + 1, &workspace.forward.next)
    # Dealt in turn from the last queries to the first, the shares come out even under a causal mask.
    cdef int64_t turn = task % job.shares, first_query
    while turn < group_heads * plan.query_blocks:
        first_query = (plan.query_blocks - 1 - turn // group_heads) * plan.query_block
        differentiate_block(job, batch, first_head + turn % group_heads, first_query, &sums, &workspace)
        turn += job.shares


cdef void add_shares(void* context, int64_t group) noexcept nogil:
    cdef const Backward* job = <const Backward*>context
    cdef KeyGradients total = sums_of_task(job, group * job.shares), other
    cdef int64_t share
    for share in range(1, job.shares):
        other = sums_of_task(job, group * job.shares + share)
        store(&job.plan, total.key, other.key, 1)
        store(&job.plan, total.value, other.value, 1)
    cdef KeyGradients gradients = gradients_of_group(job, group)
    store(&job.plan, gradients.key, total.key, 0)
    store(&job.plan, gradients.value, total.value, 0)


cdef int attention_backward(const Array* grad_query, const Array* grad_key, const Array* grad_value,
                            const Array* grad_out, const Array* out, const Array* lse,
                            const AttentionProblem* problem) except -1:
    cdef Backward job
    cdef Plan* plan = &job.plan
    make_plan(plan, problem)
    cdef int64_t groups = plan.batch * plan.kv_heads
    if groups == 0:
        return 0
    job.grad_query, job.grad_key, job.grad_value = grad_query, grad_key, grad_value
    job.grad_out, job.out, job.lse = grad_out, out, lse
    job.share_sums, job.out_of_memory = NULL, False
    cdef int64_t group_queries = plan.heads // plan.kv_heads * plan.queries
    job.shares = max(1, min(ceil_div(ENOUGH_TASKS, groups), group_queries // QUERIES_PER_SHARE))

    cdef int64_t sum_count = groups * job.shares * plan.keys * (plan.head_dim + plan.value_dim)
    if job.shares > 1 or out.dtype != plan.wide:
        job.share_sums = <char*>allocate(sum_count * item_size(plan.wide))
    run_chunks(groups * job.shares, run_task, &job, BACKWARD_WORK * plan.work)
    if job.share_sums != NULL:
        run_chunks(groups, add_shares, &job, <double>sum_count * WIDEST_VECTOR)
        release(job.share_sums, sum_count * item_size(plan.wide))
    if job.out_of_memory:
        raise MemoryError("attention: cannot allocate scratch memory")
    return 0
