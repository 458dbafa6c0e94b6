# What attention's forward and backward passes share. simd/attention_blocks.h documents the kernels.

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.cpu.blocks cimport (
    BlocksTable, Matrix, RightOperand, Runs, last_two_axes, round_up, runs_of,
)
from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, DType
from lightgrad._core.kernels.table cimport AttentionProblem


cdef extern from "simd/attention_blocks.h" nogil:
    enum:
        SCORE_ROWS "LG_SCORE_ROWS"
        KEY_BLOCK "LG_SCORE_COLUMNS"
        SCORE_MARGIN "LG_SCORE_MARGIN"

    ctypedef struct RunningSoftmax "lg_running_softmax":
        char* maximum
        char* total
        Matrix sums

    ctypedef struct Bits "lg_stream":
        uint64_t key, counter

    ctypedef struct Dropped "lg_dropped_scores":
        pass

    ctypedef struct AttentionKernels "lg_attention_kernels":
        void (*hide)(const Matrix* scores, const Matrix* mask, int64_t visible, int64_t step) noexcept nogil
        void (*softmax_step)(const Matrix* scores, char* maximum, char* total,
                             const Matrix* sums) noexcept nogil
        void (*softmax_gradient)(const Matrix* scores, char* gradients, const char* shift, const char* weight,
                                 const char* delta) noexcept nogil
        void (*drop)(const Matrix* scores, const Dropped* dropped) noexcept nogil
        void (*start)(int64_t rows, char* maximum, char* total) noexcept nogil
        void (*merge)(const RunningSoftmax* state, const RunningSoftmax* other) noexcept nogil
        void (*finish)(const Matrix* out, char* lse, const RunningSoftmax* state) noexcept nogil
        int (*weights_from_lse)(int64_t rows, char* shift, char* weight, const char* lse) noexcept nogil
        void (*weights_from_totals)(int64_t rows, char* shift, char* weight, const char* maximum,
                                    const char* total) noexcept nogil
        void (*row_products)(char* delta, const Matrix* out, const Matrix* grad_out) noexcept nogil

    ctypedef struct AttentionTable "lg_attention_table":
        const AttentionKernels* of[<int>DTYPE_COUNT]
        void (*choose_dropped)(Dropped* dropped, const Matrix* scores, Bits stream, double p, int64_t row,
                               int64_t key, int64_t keys) noexcept nogil


cdef struct Plan:
    const AttentionProblem* problem
    const BlocksTable* blocks
    const AttentionTable* table
    const AttentionKernels* kernels
    DType wide
    int64_t batch, heads, kv_heads, queries, keys, head_dim, value_dim
    int64_t query_block, query_blocks  # rows in a block, and blocks in a head
    int64_t key_block, score_stride
    bint looks_ahead  # two heads fit in the second-level cache, and one has arithmetic to overlap
    double work  # multiply-adds of a forward pass


# One block of one head's queries, and all that it attends to.
cdef struct Block:
    Matrix query, key, value, mask  # `key` and `value` end with the last row that any of the queries sees
    int64_t visible, step  # query i sees the keys before visible + i * step
    int64_t first_row, first_key  # among the weights of all heads


# A right operand that is kept for as long as the same rows are asked for.
cdef struct Prepared:
    RightOperand operand
    char* buffer
    const char* source
    int64_t rows


# Hands out the parts of one allocation. With a NULL base it only measures.
cdef struct Arena:
    char* base
    size_t used


# The memory of the next task. A head's rows are short and far apart, so the processor does not foresee them.
cdef struct Lookahead:
    Runs parts[8]  # the last comes first
    int count


cdef struct Workspace:
    Lookahead next
    char* query  # wide copy
    char* scores
    RunningSoftmax state
    Prepared keys, values


cdef void make_plan(Plan* plan, const AttentionProblem* problem) noexcept nogil
cdef void lay_out_state(RunningSoftmax* state, const Plan* plan, Arena* arena) noexcept nogil
cdef void lay_out_workspace(Workspace* workspace, const Plan* plan, Arena* arena) noexcept nogil
cdef Block block_of(const Plan* plan, int64_t batch, int64_t head, int64_t first_query) noexcept nogil

# Readies `rows` (or their transpose) to be multiplied by `left_rows` rows.
cdef void prepare(Prepared* prepared, const Plan* plan, Matrix rows, bint transpose,
                  int64_t left_rows) noexcept nogil

# c = alpha * a @ b, and whatever else fills up the last vector of each row.
cdef void multiply_padded(Matrix c, const Matrix* a, const RightOperand* b, double alpha) noexcept nogil

# The masked scores of up to SCORE_ROWS queries against a block of keys, up to the last key that they see.
cdef Matrix score(const Plan* plan, const Block* block, const RightOperand* keys, int64_t first_row,
                  int64_t first_key, char* buffer) noexcept nogil

# Applies dropout to a matrix that is laid out as `score` gave it, and keeps the trials for another.
cdef void drop(const Plan* plan, const Block* block, const Matrix* scores, int64_t first_row,
               int64_t first_key, Dropped* dropped) noexcept nogil

# Leaves the result in the workspace's `state`. Its queries must be wide.
cdef void attend(const Plan* plan, const Block* block, Workspace* workspace) noexcept nogil


# Prefetches a few more lines: a longer burst would stall the arithmetic that it is meant to overlap.
cdef void look_ahead(Lookahead* upcoming) noexcept nogil


cdef inline void expect(Lookahead* upcoming, Matrix rows) noexcept nogil:
    upcoming.parts[upcoming.count] = runs_of(rows)
    upcoming.count += 1


cdef inline char* take(Arena* arena, const Plan* plan, int64_t elements) noexcept nogil:
    cdef size_t start = arena.used
    arena.used += round_up(elements * item_size(plan.wide), 64)
    return arena.base + start if arena.base != NULL else NULL


cdef inline void reserve(Prepared* prepared, Arena* arena, const Plan* plan, int64_t rows,
                         int64_t columns) noexcept nogil:
    cdef int64_t panel = plan.blocks.of[<int>plan.wide].panel_columns
    prepared.buffer = take(arena, plan, round_up(rows, panel) * round_up(columns, panel))
    prepared.source, prepared.rows = NULL, 0


cdef inline Matrix head_of(const Array* array, int64_t batch, int64_t head) noexcept nogil:
    cdef Matrix matrix = last_two_axes(array)
    matrix.data += (batch * array.strides[0] + head * array.strides[1]) * item_size(array.dtype)
    return matrix


cdef inline char* statistic_at(const Plan* plan, char* statistics, int64_t row) noexcept nogil:
    return statistics + row * item_size(plan.wide)
