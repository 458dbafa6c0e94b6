"""Looking up rows of a table, and adding gradients back into them."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport row_cost, rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU

from lightgrad.errors import OutOfRangeError


cdef extern from "simd/index.h" nogil:
    ctypedef void (*RowAdder "lg_row_adder")(void* target, const Plane* source, const int64_t* rows,
                                             int64_t count, int64_t columns) noexcept nogil

    ctypedef struct Table "lg_embedding_table":
        RowAdder add_rows[<int>DTYPE_COUNT]

    const Table* table_for "lg_embedding_for"(int isa)


cdef struct Lookup:
    Plane out, table
    const volatile int64_t* indices
    int64_t table_rows, columns

# The positions of the indices, grouped by the table row that they name. A group is one thread's work, and
# keeps the order of the indices.
cdef struct Groups:
    int64_t count
    int64_t* table_rows  # (count,)
    int64_t* positions
    int64_t* starts  # (count + 1,), into `positions`

cdef struct Scatter:
    Plane grad_table, grad_out
    int64_t columns
    RowAdder add_rows
    Groups groups


cdef int check_indices(const int64_t* indices, int64_t count, int64_t table_rows) except -1:
    cdef int64_t position
    for position in range(count):
        if <uint64_t>indices[position] >= <uint64_t>table_rows:
            raise OutOfRangeError(
                f"embedding: index {indices[position]} is out of range for a table of {table_rows} rows"
            )
    return 0


cdef void look_up(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Lookup* job = <const Lookup*>context
    cdef int64_t position, row
    for position in range(start, stop):
        row = job.indices[position]
        if <uint64_t>row >= <uint64_t>job.table_rows:  # another thread has changed it since it was checked
            row = 0
        memcpy(
            job.out.data + position * job.out.row_stride, job.table.data + row * job.table.row_stride,
            job.columns * job.table.stride,
        )


cdef int embedding(const Array* out, const Array* table, const Array* indices) except -1:
    check_indices(<const int64_t*>indices.data, indices.shape[0], table.shape[0])
    cdef Lookup job = Lookup(
        rows_of(out), rows_of(table), <const volatile int64_t*>indices.data, table.shape[0], table.shape[1]
    )
    if job.columns > 0:
        run_ranges(indices.shape[0], row_cost(job.columns, 1), look_up, &job)
    return 0


cdef void group_positions(Groups* groups, const int64_t* indices, int64_t count, int64_t padding,
                          int64_t* tally) noexcept:
    """A counting sort. `tally` starts with a zero for each table row."""
    cdef int64_t position, row, group
    groups.count = 0
    for position in range(count):
        row = indices[position]
        if row != padding:
            groups.table_rows[groups.count] = row
            groups.count += tally[row] == 0
            tally[row] += 1

    groups.starts[0] = 0
    for group in range(groups.count):
        row = groups.table_rows[group]
        groups.starts[group + 1] = groups.starts[group] + tally[row]
        tally[row] = groups.starts[group]  # from here on, where the row's next position goes

    for position in range(count):
        row = indices[position]
        if row != padding:
            groups.positions[tally[row]] = position
            tally[row] += 1


cdef void add_groups(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Scatter* job = <const Scatter*>context
    cdef const int64_t* starts = job.groups.starts
    cdef int64_t group
    for group in range(start, stop):
        job.add_rows(
            job.grad_table.data + job.groups.table_rows[group] * job.grad_table.row_stride, &job.grad_out,
            job.groups.positions + starts[group], starts[group + 1] - starts[group], job.columns,
        )


cdef int embedding_backward(const Array* grad_table, const Array* grad_out, const Array* indices,
                            int64_t padding) except -1:
    cdef int64_t count = indices.shape[0], table_rows = grad_table.shape[0], columns = grad_table.shape[1]
    if columns == 0:
        return check_indices(<const int64_t*>indices.data, count, table_rows)

    cdef size_t size = (4 * count + 1 + table_rows) * sizeof(int64_t)
    cdef int64_t* own_indices = <int64_t*>allocate(size)  # a copy, which no other thread can change
    cdef int64_t* tally = own_indices + 4 * count + 1
    cdef Scatter job = Scatter(
        rows_of(grad_table), rows_of(grad_out), columns,
        table_for(current_isa()).add_rows[<int>grad_out.dtype],
        Groups(0, own_indices + count, own_indices + 2 * count, own_indices + 3 * count),
    )
    cdef int64_t group_size
    try:
        memcpy(own_indices, indices.data, count * sizeof(int64_t))
        check_indices(own_indices, count, table_rows)
        memset(tally, 0, table_rows * sizeof(int64_t))
        group_positions(&job.groups, own_indices, count, padding, tally)
        group_size = ceil_div(count, max(job.groups.count, 1))
        run_ranges(job.groups.count, (1 + group_size) * row_cost(columns, 1), add_groups, &job)
    finally:
        release(own_indices, size)
    return 0


CPU.kernels.embedding = embedding
CPU.kernels.embedding_backward = embedding_backward
