"""The time loops of LSTM and GRU layers.

Either loop is a series of stages: a product with the recurrent weight, which is packed once, and then the
cell. Threads take rows of the batch through all stages, and never meet. If that would leave each too few rows
for a pass over the weight, they take slices of the units instead, and meet after each stage.
"""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport (
    WIDEST_VECTOR, BlockKernels, Matrix, RightOperand, Runs, Upcoming, Update, blocks_table, column_range,
    dense, last_two_axes, multiply_ahead, round_up, row_range, run_chunks, scaling, threads_for, transposed,
    whole_vectors,
)
from lightgrad._core.cpu.caches cimport second_cache_bytes
from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.cpu.tasks cimport for_each
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport parallel_for
from lightgrad._core.kernels.table cimport Recurrence, RecurrenceGradients


cdef extern from "simd/recurrent.h" nogil:
    ctypedef struct CellArguments "lg_cell_arguments":
        int64_t rows, columns, units
        Plane gates, hidden_before, hidden, memory_before, memory, sums
        Plane grad_out, grad_gates, grad_scores, carried

    ctypedef void (*CellLoop "lg_cell_loop")(const CellArguments* arguments) noexcept nogil

    ctypedef struct Table "lg_recurrent_table":
        CellLoop lstm[<int>DTYPE_COUNT]
        CellLoop lstm_backward[<int>DTYPE_COUNT]
        CellLoop gru[<int>DTYPE_COUNT]
        CellLoop gru_backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_recurrent_for"(int isa)


cdef enum:
    BLOCK_DEPTH = 256
    # The rows that repay a pass over a weight in the second-level cache, and over one beyond it.
    NEAR_ROWS = 2
    FAR_ROWS = 48
    # Groups are at most this tall, so that their state stays in cache, and threads can even out their speeds.
    NEAR_GROUP_ROWS = 48
    FAR_GROUP_ROWS = 192
    READ_WORK = 4  # multiply-adds that reading an element of the weight is worth

cdef struct Job:
    const Recurrence* problem
    const RecurrenceGradients* grads  # NULL in the forward pass
    const BlockKernels* kernels
    CellLoop cell
    int64_t steps, batch, units, stages
    Matrix weight, sums  # a stage's right operand and result; their columns are `parts` runs of all units
    int64_t parts
    char* packed  # the weight, in panels
    int64_t group_rows, slices, slice_units
    int64_t stage  # the one that the slices are at
    bint threaded

# The rows and units that a thread works on.
cdef struct Share:
    int64_t row, rows, unit, units

# Some columns of the weight, and where they are packed.
cdef struct Panel:
    int64_t column, columns, width
    char* data


cdef inline Share slice_of(const Job* job, int64_t index) noexcept nogil:
    cdef int64_t unit = index * job.slice_units
    return Share(0, job.batch, unit, min(job.slice_units, job.units - unit))


cdef inline int64_t panels_in_part(const Job* job) noexcept nogil:
    return ceil_div(job.slice_units, job.kernels.panel_columns)


cdef inline Panel panel_of(const Job* job, const Share* share, int64_t part, int64_t index) noexcept nogil:
    """The last slice may have fewer panels than the others. Past them, `columns` is not positive."""
    cdef int64_t unit = share.unit + index * job.kernels.panel_columns
    cdef int64_t columns = min(job.kernels.panel_columns, share.unit + share.units - unit)
    cdef int64_t earlier = part * round_up(job.units, WIDEST_VECTOR) + min(unit, job.units)
    return Panel(
        part * job.units + unit, columns, whole_vectors(job.kernels, columns),
        job.packed + earlier * job.weight.rows * item_size(job.weight.dtype),
    )


cdef void pack_panel(void* context, int64_t index) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t panels = panels_in_part(job)
    cdef Share share = slice_of(job, index // (panels * job.parts))
    cdef Panel panel = panel_of(job, &share, index // panels % job.parts, index % panels)
    cdef Matrix source
    if panel.columns > 0:
        source = column_range(job.weight, panel.column, panel.columns)
        job.kernels.pack(panel.data, panel.width, &source)


cdef void multiply_panel(const Job* job, const Share* share, const Matrix* left, Panel panel,
                         Upcoming* upcoming) noexcept nogil:
    cdef Matrix sums = column_range(row_range(job.sums, share.row, share.rows), panel.column, panel.columns)
    cdef RightOperand right = RightOperand(job.kernels, False, panel.data, panel.width, 0)
    cdef Update update = scaling(1, 0)
    if job.grads == NULL and job.problem.bias != NULL:
        update = Update(1, 0, job.problem.bias.data + panel.column * item_size(sums.dtype), 0, 1)
    cdef Matrix block
    cdef int64_t index
    for index in range(ceil_div(left.columns, BLOCK_DEPTH)):
        block = column_range(left[0], index * BLOCK_DEPTH, BLOCK_DEPTH)
        multiply_ahead(&sums, &block, &right, &update, upcoming, False)
        right.data += block.columns * panel.width * item_size(sums.dtype)
        update = scaling(1, 1)


cdef inline Plane plane_at(const Array* array, int64_t step, const Share* share) noexcept nogil:
    """A share of (steps, batch, n) at one step, or of (batch, n)."""
    cdef int64_t size = item_size(array.dtype), row_stride = array.strides[array.ndim - 2]
    cdef int64_t offset = step * array.strides[0] + share.row * row_stride + share.unit
    return Plane(array.data + offset * size, row_stride * size, size)


cdef void multiply_by_weight(const Job* job, const Share* share, const Array* source, int64_t step,
                             int64_t cell_step) noexcept nogil:
    """Multiplies one step of `source`, and meanwhile fetches the gates or gradients that the cell writes."""
    cdef Share rows = Share(share.row, share.rows, 0, job.units)
    cdef Matrix left = dense(
        plane_at(source, step, &rows).data, source.dtype, share.rows, source.shape[2], source.strides[1]
    )
    cdef int64_t size = item_size(source.dtype), gates = job.problem.gates.shape[2] // job.units
    cdef const Array* written = job.problem.gates if job.grads == NULL else job.grads.gates
    cdef Upcoming upcoming
    upcoming.left.runs = 0
    upcoming.right = Runs(
        plane_at(written, cell_step, share).data, share.rows * gates, share.units * size, job.units * size, 0
    )
    cdef int64_t panels = panels_in_part(job), count = job.parts * panels, turn, index
    cdef Panel panel
    for turn in range(count):
        index = count - 1 - turn if step & 1 else turn  # to and fro: the panels read last are still in cache
        panel = panel_of(job, share, index // panels, index % panels)
        if panel.columns > 0:
            multiply_panel(job, share, &left, panel, &upcoming)


cdef void run_cell(const Job* job, const Share* share, int64_t step) noexcept nogil:
    cdef const Recurrence* problem = job.problem
    cdef int64_t size = item_size(job.sums.dtype)
    cdef CellArguments cell
    cell.rows, cell.columns, cell.units = share.rows, share.units, job.units
    cell.sums.data = column_range(row_range(job.sums, share.row, share.rows), share.unit, share.units).data
    cell.sums.row_stride = job.sums.row_stride * size
    cell.gates = plane_at(problem.gates, step, share)
    cell.hidden_before = plane_at(problem.hidden, step, share)
    cell.memory_before = plane_at(problem.memory, step, share)
    cell.hidden = plane_at(problem.hidden, step + 1, share)
    cell.memory = plane_at(problem.memory, step + 1, share)
    if job.grads != NULL:
        cell.grad_out = plane_at(job.grads.out, step, share)
        cell.grad_gates = plane_at(job.grads.gates, step, share)
        cell.grad_scores = plane_at(job.grads.scores, step, share)
        cell.carried = plane_at(job.grads.carried, 0, share)
    job.cell(&cell)


cdef void run_stage(const Job* job, const Share* share, int64_t stage) noexcept nogil:
    """Backward has one more stage than steps: its first is only a cell, and its last only a product."""
    cdef int64_t step = stage if job.grads == NULL else job.steps - 1 - stage
    if job.grads == NULL:
        multiply_by_weight(job, share, job.problem.hidden, step, step)
    elif stage > 0:
        multiply_by_weight(job, share, job.grads.scores, step + 1, max(step, 0))
    if step >= 0:
        run_cell(job, share, step)


cdef void run_group(void* context, int64_t group) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t row = group * job.group_rows, stage
    cdef Share share = Share(row, min(job.group_rows, job.batch - row), 0, job.units)
    for stage in range(job.stages):
        run_stage(job, &share, stage)


cdef void run_slice(void* context, int64_t index) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Share share = slice_of(job, index)
    run_stage(job, &share, job.stage)


cdef void run_stages(void* context, int64_t _) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t index
    for_each(job.slices * job.parts * panels_in_part(job), pack_panel, job, job.threaded)
    if job.slices == 1:
        for_each(ceil_div(job.batch, job.group_rows), run_group, job, job.threaded)
        return
    for index in range(job.stages):
        job.stage = index
        parallel_for(job.slices, run_slice, job)


cdef double plan(Job* job) noexcept:
    """Shares out the work, which changes no result, and returns its amount."""
    cdef int64_t size = item_size(job.weight.dtype), weights = job.weight.rows * job.weight.columns
    cdef double stage_work = <double>weights * (job.batch + READ_WORK) * (size // 4)
    cdef int64_t threads = threads_for(stage_work * job.stages), slices = 1
    cdef bint is_near = weights * size <= second_cache_bytes * 3 // 4
    cdef int64_t tallest = NEAR_GROUP_ROWS if is_near else FAR_GROUP_ROWS
    if job.batch < threads * (NEAR_ROWS if is_near else FAR_ROWS):
        slices = threads_for(stage_work / 2)
    if slices < threads and slices <= job.batch // 2:  # the rows keep more threads busy
        slices = 1
    job.slice_units = round_up(ceil_div(job.units, slices), WIDEST_VECTOR)
    job.slices, job.threaded = ceil_div(job.units, job.slice_units), threads > 1
    job.group_rows = ceil_div(job.batch, threads * ceil_div(job.batch, threads * tallest))
    return stage_work * job.stages


cdef int run(const Recurrence* problem, const RecurrenceGradients* grads, Matrix weight,
             Matrix sums) except -1:
    if element_count(problem.gates) == 0:
        return 0
    cdef int isa = current_isa(), dtype = <int>weight.dtype
    cdef const Table* table = table_for(isa)
    cdef Job job
    job.problem, job.grads, job.kernels = problem, grads, blocks_table(isa).of[dtype]
    if grads == NULL:
        job.cell = table.lstm[dtype] if problem.is_lstm else table.gru[dtype]
    else:
        job.cell = table.lstm_backward[dtype] if problem.is_lstm else table.gru_backward[dtype]
    job.steps, job.batch, job.units = problem.gates.shape[0], problem.gates.shape[1], problem.hidden.shape[2]
    job.stages, job.parts = job.steps + (grads != NULL), weight.columns // job.units
    job.weight, job.sums = weight, sums
    cdef size_t size = job.parts * round_up(job.units, WIDEST_VECTOR) * weight.rows * item_size(weight.dtype)
    job.packed = <char*>allocate(size)
    run_chunks(1, run_stages, &job, plan(&job))
    release(job.packed, size)
    return 0


cdef int recurrent(const Recurrence* problem) except -1:
    cdef const Array* gates = problem.gates
    cdef size_t size = gates.shape[1] * gates.shape[2] * item_size(gates.dtype)
    cdef char* data = <char*>allocate(size)
    cdef Matrix scores = dense(data, gates.dtype, gates.shape[1], gates.shape[2], gates.shape[2])
    try:
        return run(problem, NULL, transposed(last_two_axes(problem.weight)), scores)
    finally:
        release(data, size)


cdef int recurrent_backward(const RecurrenceGradients* grads, const Recurrence* problem) except -1:
    return run(problem, grads, last_two_axes(problem.weight), last_two_axes(grads.hidden))


CPU.kernels.recurrent = recurrent
CPU.kernels.recurrent_backward = recurrent_backward
