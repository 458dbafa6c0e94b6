"""`gather` on the CPU, and its adjoint, which adds where `gather` reads."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from lightgrad._core.cpu.ranges cimport run_ranges
from lightgrad._core.interop cimport note_read
from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport FLOAT32, FLOAT64, INT32, INT64, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.ops.views cimport copied
from lightgrad._core.tape.actions cimport Op, read_operand_shape
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tensor.base cimport TensorBase, new_filled, new_tensor, raw_row_major


cdef enum:
    PICK_COST = 16
    LONG_SUM = 64  # if a place can get more additions than this, all are made in 64 bits

ctypedef fused bits:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused real:
    float
    double

# `index` and `picked` are row-major, of one shape. An item is all their rows for one position on the axes
# before `axis`, so no two items meet in `table`.
cdef struct Job:
    const Array* table
    const Array* index
    char* picked
    int axis
    int64_t item_rows
    bint adding

# One row of the index. Its pick at `column` is the element column * column_step + pick * pick_step.
cdef struct Row:
    const int64_t* picks
    int64_t length, column_step, pick_step


cdef inline void read_row(const Row* row, const bits* table, bits* picked) noexcept nogil:
    cdef int64_t column
    for column in range(row.length):
        picked[column] = table[column * row.column_step + row.picks[column] * row.pick_step]


cdef inline void add_row(const Row* row, real* table, const real* picked) noexcept nogil:
    cdef int64_t column
    for column in range(row.length):
        table[column * row.column_step + row.picks[column] * row.pick_step] += picked[column]


cdef inline int64_t offset_of_row(const Job* job, int64_t number) noexcept nogil:
    cdef int64_t position, offset = 0
    cdef int axis
    for axis in range(job.index.ndim - 2, -1, -1):
        position = number
        if axis > 0:
            position, number = number % job.index.shape[axis], number // job.index.shape[axis]
        if axis != job.axis:
            offset += position * job.table.strides[axis]
    return offset


cdef void run_items(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int last = job.index.ndim - 1
    cdef int64_t number, size = item_size(job.table.dtype)
    cdef char* table
    cdef char* picked
    cdef Row row
    row.length, row.pick_step = job.index.shape[last], job.table.strides[job.axis]
    row.column_step = 0 if job.axis == last else job.table.strides[last]
    for number in range(start * job.item_rows, stop * job.item_rows):
        row.picks = <const int64_t*>job.index.data + number * row.length
        table = job.table.data + offset_of_row(job, number) * size
        picked = job.picked + number * row.length * size
        if job.adding and job.table.dtype == FLOAT32:
            add_row[float](&row, <float*>table, <float*>picked)
        elif job.adding:
            add_row[double](&row, <double*>table, <double*>picked)
        elif size == 1:
            read_row[uint8_t](&row, <uint8_t*>table, <uint8_t*>picked)
        elif size == 2:
            read_row[uint16_t](&row, <uint16_t*>table, <uint16_t*>picked)
        elif size == 4:
            read_row[uint32_t](&row, <uint32_t*>table, <uint32_t*>picked)
        else:
            read_row[uint64_t](&row, <uint64_t*>table, <uint64_t*>picked)


cdef void run(TensorBase table, TensorBase picked, TensorBase index, int axis, bint adding) noexcept:
    cdef Job job = Job(&table.array, &index.array, picked.array.data, axis, 1, adding)
    cdef int later
    for later in range(axis, index.array.ndim - 1):
        job.item_rows *= index.array.shape[later]
    cdef int64_t item_picks = job.item_rows * index.array.shape[index.array.ndim - 1]
    run_ranges(element_count(&index.array) // item_picks, item_picks * PICK_COST, run_items, &job)


cdef bint is_within(TensorBase index, int64_t size) noexcept:
    """For a row-major index."""
    cdef const uint64_t* picks = <const uint64_t*>index.array.data
    cdef int64_t position
    for position in range(element_count(&index.array)):
        if picks[position] >= <uint64_t>size:
            return False
    return True


cdef bint fits(const Array* index, const Array* table, int axis) noexcept:
    cdef int other
    if index.ndim != table.ndim or element_count(index) == 0:
        return False
    for other in range(index.ndim):
        if other != axis and index.shape[other] > table.shape[other]:
            return False
    return True


# The index is a checked, private copy. It is not a saved tensor, because a checkpoint would compute that
# again, perhaps from an original that has changed.

@cython.final
cdef class Gather(Op):
    cdef int axis
    cdef TensorBase index

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array table
        read_operand_shape(self, 0, &table)
        return spread(grad, self.axis, self.index, &table)


@cython.final
cdef class GatherGradient(Op):
    cdef int axis
    cdef TensorBase index

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return gathered(grad, self.axis, self.index)


cdef TensorBase gathered(TensorBase x, int axis, TensorBase index):
    cdef double started = op_started()
    cdef TensorBase out = new_tensor(&index.array, x.array.dtype, CPU)
    run(x, out, index, axis, False)
    cdef Gather action
    if recording(x, None, None):
        action = Gather.__new__(Gather)
        action.axis, action.index = axis, index
        record(action, out, x, None, None)
    op_finished(started, "Gather", out, x, None, None)
    return out


cdef TensorBase spread(TensorBase picked, int axis, TensorBase index, const Array* table):
    cdef double started = op_started()
    cdef DType wide = FLOAT64 if index.array.shape[axis] > LONG_SUM else compute_dtype(picked.array.dtype)
    cdef TensorBase out = new_filled(table, wide, CPU, 0)
    run(out, raw_row_major(picked, wide), index, axis, True)
    out = raw_row_major(out, picked.array.dtype)
    cdef GatherGradient action
    if recording(picked, None, None):
        action = GatherGradient.__new__(GatherGradient)
        action.axis, action.index = axis, index
        record(action, out, picked, None, None)
    op_finished(started, "GatherGradient", out, picked, None, None)
    return out


def plain_gather(input, dim, index):
    """`gather`, or None unless the arguments are valid, not empty, and on the CPU."""
    if not (isinstance(input, TensorBase) and isinstance(index, TensorBase) and type(dim) is int):
        return None
    cdef TensorBase x = input, picks = index
    if x.buffer.device is not CPU or picks.buffer.device is not CPU:
        return None
    if picks.array.dtype not in (INT32, INT64) or not -x.array.ndim <= dim < x.array.ndim:
        return None
    cdef int axis = dim % x.array.ndim
    if not fits(&picks.array, &x.array, axis):
        return None
    picks = copied(picks, INT64)  # the caller may change the original, even from another thread
    note_read(picks)
    return gathered(x, axis, picks) if is_within(picks, x.array.shape[axis]) else None
