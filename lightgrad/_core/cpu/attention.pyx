"""Attention's forward pass.

A task is one block of one head's queries. If a few queries face many keys, as in decoding, that makes too few
tasks, so the keys are cut into spans whose results are merged. The cuts depend on the shapes alone.
"""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.attention_backward cimport attention_backward
from lightgrad._core.cpu.attention_blocks cimport (
    Arena, Block, Lookahead, Plan, RunningSoftmax, Workspace, attend, block_of, expect, head_of,
    lay_out_state, lay_out_workspace, make_plan, statistic_at,
)
from lightgrad._core.cpu.blocks cimport (
    WIDEST_VECTOR, Matrix, column_range, copy_wide, round_up, row_range, run_chunks, threads_for,
)
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport thread_scratch
from lightgrad._core.kernels.table cimport AttentionProblem


cdef enum:
    CHUNKS_PER_THREAD = 8
    ENOUGH_TASKS = 16
    SPAN_KEYS = 512  # at least


cdef struct Forward:
    Plan plan
    const Array* out
    const Array* lse
    int64_t tasks, chunks
    int64_t spans, span_keys
    char* span_states  # one for each task, if there are several spans
    size_t state_bytes
    bint out_of_memory


cdef RunningSoftmax state_of_task(const Forward* job, int64_t task) noexcept nogil:
    cdef Arena arena = Arena(job.span_states + task * job.state_bytes, 0)
    cdef RunningSoftmax state
    lay_out_state(&state, &job.plan, &arena)
    return state


cdef void finish(const Forward* job, int64_t head_index, int64_t first_query,
                 const RunningSoftmax* state) noexcept nogil:
    cdef const Plan* plan = &job.plan
    cdef Matrix out = head_of(job.out, head_index // plan.heads, head_index % plan.heads)
    out = row_range(out, first_query, plan.query_block)
    cdef char* lse = statistic_at(plan, job.lse.data, head_index * plan.queries + first_query)
    plan.kernels.finish(&out, lse, state)


cdef void expect_head(const Forward* job, int64_t head_index, Lookahead* upcoming) noexcept nogil:
    cdef const Plan* plan = &job.plan
    cdef int64_t batch, head
    upcoming.count = 0
    if head_index < plan.batch * plan.heads and plan.looks_ahead:
        batch, head = head_index // plan.heads, head_index % plan.heads
        expect(upcoming, head_of(job.out, batch, head))
        expect(upcoming, head_of(plan.problem.query, batch, head))
        expect(upcoming, head_of(plan.problem.value, batch, head // (plan.heads // plan.kv_heads)))
        expect(upcoming, head_of(plan.problem.key, batch, head // (plan.heads // plan.kv_heads)))


cdef void run_task(const Forward* job, int64_t task, Workspace* workspace) noexcept nogil:
    cdef const Plan* plan = &job.plan
    # A head's last block comes first: it sees the most keys, and the others can reuse their packed copy.
    cdef int64_t first_query = (plan.query_blocks - 1 - task % plan.query_blocks) * plan.query_block
    cdef int64_t head_index = task // (plan.query_blocks * job.spans)
    cdef Block block = block_of(plan, head_index // plan.heads, head_index % plan.heads, first_query)
    if block.query.dtype != plan.wide:
        copy_wide(plan.blocks, &block.query, workspace.query)
    if job.spans == 1:
        if task % plan.query_blocks == 0:
            expect_head(job, head_index + 1, &workspace.next)
        attend(plan, &block, workspace)
        finish(job, head_index, first_query, &workspace.state)
        return
    cdef int64_t first_key = min(task % job.spans * job.span_keys, block.key.rows)
    block.key = row_range(block.key, first_key, job.span_keys)
    block.value = row_range(block.value, first_key, job.span_keys)
    block.mask = column_range(block.mask, first_key, job.span_keys)
    block.visible -= first_key
    block.first_key = first_key
    workspace.state = state_of_task(job, task)
    attend(plan, &block, workspace)


cdef void merge_spans(const Forward* job) noexcept nogil:
    cdef RunningSoftmax state, other
    cdef int64_t head_index, span
    for head_index in range(job.tasks // job.spans):
        state = state_of_task(job, head_index * job.spans)
        for span in range(1, job.spans):
            other = state_of_task(job, head_index * job.spans + span)
            job.plan.kernels.merge(&state, &other)
        finish(job, head_index, 0, &state)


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


cdef int plan_spans(Forward* job) except -1:
    cdef const Plan* plan = &job.plan
    cdef int64_t heads = plan.batch * plan.heads
    job.spans = 1
    if plan.query_blocks != 1 or not 0 < heads < ENOUGH_TASKS or plan.keys < 2 * SPAN_KEYS:
        return 0
    job.span_keys = round_up(ceil_div(plan.keys, min(ENOUGH_TASKS, plan.keys // SPAN_KEYS)), WIDEST_VECTOR)
    job.spans = ceil_div(plan.keys, job.span_keys)
    cdef Arena arena = Arena(NULL, 0)
    cdef RunningSoftmax state
    lay_out_state(&state, plan, &arena)
    job.state_bytes = arena.used
    job.span_states = <char*>allocate(heads * job.spans * job.state_bytes)
    return 0


cdef int attend_all(const Array* out, const Array* lse, const AttentionProblem* problem) except -1:
    cdef Forward job
    make_plan(&job.plan, problem)
    plan_spans(&job)
    job.out, job.lse, job.out_of_memory = out, lse, False
    job.tasks = job.plan.batch * job.plan.heads * job.plan.query_blocks * job.spans
    cdef int64_t threads = threads_for(job.plan.work)
    job.chunks = min(job.tasks, 1 if threads == 1 else threads * CHUNKS_PER_THREAD)
    run_chunks(job.chunks, run_chunk, &job, job.plan.work)
    if job.spans > 1:
        merge_spans(&job)
        release(job.span_states, job.tasks * job.state_bytes)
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
CPU.kernels.attention_backward = attention_backward
