"""Reading, writing and adding at offsets."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from lightgrad.errors import OutOfRangeError

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.nest cimport Axis, Nest, advance, merge_axes, size_from, take_digit
from lightgrad._core.cpu.ranges cimport ceil_div, run_ranges
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport (
    CACHE_LINE, Array, element_count, is_complex, is_floating, item_size,
)
from lightgrad._core.kernels.codes cimport BOOL, DTYPE_COUNT, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pairs cimport move_pairs
from lightgrad._core.kernels.pool cimport thread_count
from lightgrad._core.kernels.table cimport Picks


cdef extern from "simd/index.h" nogil:
    enum:
        LOOKAHEAD "LG_LOOKAHEAD"

    ctypedef struct Matrix "lg_picks":
        Plane picked, table, offsets
        int64_t rows, columns, step, unit, first, count

    ctypedef struct Slots "lg_slots":
        int64_t count
        int64_t* keys

    ctypedef struct Groups "lg_groups":
        Slots slots
        int64_t* starts
        int64_t* positions

    ctypedef void (*PickLoop "lg_pick_loop")(const Matrix* picks) noexcept nogil
    ctypedef void (*GroupAdder "lg_group_adder")(const Matrix* picks, const Groups* groups, int64_t start,
                                                 int64_t stop) noexcept nogil
    ctypedef void (*BandAdder "lg_band_adder")(const Matrix* picks, const Slots* slots,
                                               double* totals) noexcept nogil

    ctypedef struct Table "lg_index_table":
        PickLoop take, put, add_integers, add_bools
        GroupAdder add_groups[<int>DTYPE_COUNT]
        BandAdder add_band[<int>DTYPE_COUNT]

    const Table* table_for "lg_index_for"(int isa)
    int64_t find_slot "lg_find_slot"(const Slots* slots, int64_t key)


cdef enum:
    PICKED, TABLE, OFFSETS, OPERANDS

cdef enum:
    OFFSET_COST = 4
    PICK_COST = 12
    PIECES_EACH = 8  # for a thread, so that a slow one can be helped
    BAND = 16  # columns that are summed side by side, if they are not one slice
    SHORTEST_SLICE = 4  # elements; fewer are not worth grouping the picks for
    DENSE_SHARE = 4  # with up to this many places for each pick, all places get a slot


# Making offsets

cdef struct Location:
    uint64_t* offsets
    const int64_t* outer
    const uint64_t* index
    uint64_t size, wrap  # `wrap` is added to a negative index
    bint failed


cdef void locate_range(void* context, int64_t start, int64_t stop) noexcept nogil:
    """Each index is read once, since another thread could change it after it has been checked."""
    cdef Location job = (<Location*>context)[0]
    cdef uint64_t offset, signs = 0
    cdef int64_t i
    for i in range(start, stop):
        offset = job.index[i]
        offset += job.wrap & -(offset >> 63)
        signs |= offset | (job.size - 1 - offset)
        job.offsets[i] = offset
    if signs >> 63:
        (<Location*>context).failed = True
    elif job.outer != NULL:
        for i in range(start, stop):
            job.offsets[i] += job.outer[i] * job.size


cdef int locate(const Array* offsets, const Array* outer, const Array* index, int64_t size, bint from_end,
                str complaint) except -1:
    cdef const int64_t* values = <const int64_t*>index.data
    cdef int64_t count = element_count(index), wrap = size if from_end else 0, i = 0
    cdef Location job = Location(<uint64_t*>offsets.data, NULL, <const uint64_t*>values, size, wrap, False)
    if outer != NULL:
        job.outer = <const int64_t*>outer.data
    run_ranges(count, OFFSET_COST, locate_range, &job)
    if not job.failed:
        return 0
    while i < count - 1 and -wrap <= values[i] < size:
        i += 1
    raise OutOfRangeError(complaint.format(index=values[i], size=size))


# The loops over picks

cdef struct Walk:
    Nest nest  # picked's axes. The table does not move along the axis of the picks: the offsets move it.
    char* data[<int>OPERANDS]
    int64_t places, step  # the offsets lie in [0, places), and count steps of so many bytes
    int64_t unit  # bytes that a pick moves
    int64_t* own_offsets  # if the places are not evenly spaced: offsets in elements, among which are gaps


cdef int start_walk(Walk* walk, const Array* table, const Array* picked, const Picks* picks) except -1:
    cdef int64_t size = item_size(table.dtype)
    cdef int axis
    cdef Axis* added
    walk.nest.ndim = 0
    for axis in range(picked.ndim - 1, -1, -1):
        if picked.shape[axis] == 1:
            continue
        added = &walk.nest.axes[walk.nest.ndim]
        walk.nest.ndim += 1
        added.size = picked.shape[axis]
        added.strides[<int>PICKED] = picked.strides[axis] * size
        added.strides[<int>TABLE] = (
            0 if axis == picks.axis else table.strides[axis + (picks.span - 1) * (axis > picks.axis)] * size
        )
        added.strides[<int>OFFSETS] = picks.offsets.strides[axis] * 8 if picks.offsets.shape[axis] > 1 else 0
    merge_axes(&walk.nest, OPERANDS, 2)
    walk.data[<int>PICKED], walk.data[<int>TABLE] = picked.data, table.data
    walk.data[<int>OFFSETS], walk.own_offsets = picks.offsets.data, NULL
    walk.places, walk.step, walk.unit = 1, 0, size
    for axis in range(picks.axis + picks.span - 1, picks.axis - 1, -1):
        if walk.places == 1:
            walk.step = table.strides[axis] * size
        elif table.shape[axis] > 1 and table.strides[axis] * size != walk.step * walk.places:
            return count_in_elements(walk, table, picks)
        walk.places *= table.shape[axis]
    return 0


cdef int count_in_elements(Walk* walk, const Array* table, const Picks* picks) except -1:
    cdef int64_t count = element_count(picks.offsets), lowest = 0, reach, rest, i
    cdef int axis
    walk.places, walk.step = 1, walk.unit
    for axis in range(picks.axis, picks.axis + picks.span):
        reach = table.strides[axis] * (table.shape[axis] - 1)
        lowest += min(reach, 0)
        walk.places += max(reach, -reach)
    walk.own_offsets = <int64_t*>allocate(count * sizeof(int64_t))
    for i in range(count):
        rest = (<const int64_t*>picks.offsets.data)[i]
        walk.own_offsets[i] = -1 if rest < 0 else -lowest
        for axis in range(picks.axis + picks.span - 1 if rest > 0 else -1, picks.axis - 1, -1):
            walk.own_offsets[i] += take_digit(&rest, table.shape[axis]) * table.strides[axis]
    walk.data[<int>TABLE] += lowest * walk.unit
    walk.data[<int>OFFSETS] = <char*>walk.own_offsets
    return 0


cdef inline void end_walk(Walk* walk, const Picks* picks) noexcept:
    if walk.own_offsets != NULL:
        release(walk.own_offsets, element_count(picks.offsets) * sizeof(int64_t))


cdef Axis remove_axis(Nest* nest, int axis) noexcept:
    """Leaves at least two axes. One that is not there has size 1."""
    cdef Axis removed
    memset(&removed, 0, sizeof(removed))
    removed.size = 1
    if axis >= nest.ndim:
        return removed
    removed, nest.axes[axis] = nest.axes[axis], removed
    for axis in range(axis, nest.ndim - 1):
        nest.axes[axis], nest.axes[axis + 1] = nest.axes[axis + 1], nest.axes[axis]
    nest.ndim = max(nest.ndim - 1, 2)
    return removed


cdef inline bint has_slices(Walk* walk) noexcept:
    """Whether each offset stands for the whole innermost axis, which is consecutive on both sides."""
    cdef const int64_t* strides = walk.nest.axes[0].strides
    return strides[<int>OFFSETS] == 0 and strides[<int>PICKED] == strides[<int>TABLE] == walk.unit


cdef inline void describe(Matrix* matrix, const Walk* walk, const Axis* rows, const Axis* columns,
                          int first_axis, int64_t position) noexcept nogil:
    """The matrix at a position among the walk's axes from `first_axis` outwards."""
    cdef char* data[<int>OPERANDS]
    cdef Plane* planes[<int>OPERANDS]
    cdef int operand
    for operand in range(OPERANDS):
        data[operand] = walk.data[operand]
    planes = [&matrix.picked, &matrix.table, &matrix.offsets]
    advance(data, OPERANDS, &walk.nest, first_axis, position)
    for operand in range(OPERANDS):
        planes[operand].data = data[operand]
        planes[operand].row_stride, planes[operand].stride = rows.strides[operand], columns.strides[operand]
    matrix.rows, matrix.columns, matrix.step, matrix.unit = rows.size, columns.size, walk.step, walk.unit
    matrix.first, matrix.count = 0, walk.places


# Moves that are exact, so that only their order at each place matters

cdef struct Moves:
    Walk walk
    PickLoop loop
    int cut_axis  # -1 if each piece goes through all picks, and writes to its own share of the places
    int64_t piece_size


cdef void move_pieces(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Moves* job = <const Moves*>context
    cdef Walk walk = job.walk
    cdef int64_t first = start * job.piece_size, end = stop * job.piece_size, position
    cdef Axis* cut
    cdef int operand
    cdef Matrix matrix
    if job.cut_axis >= 0:
        cut = &walk.nest.axes[job.cut_axis]
        cut.size = min(end, cut.size) - first
        for operand in range(OPERANDS):
            walk.data[operand] += first * cut.strides[operand]
    for position in range(size_from(&walk.nest, 2)):
        describe(&matrix, &walk, &walk.nest.axes[1], &walk.nest.axes[0], 2, position)
        if job.cut_axis < 0:
            matrix.first, matrix.count = first, end - first
        job.loop(&matrix)


cdef int axis_to_cut(const Nest* nest, bint writing, int64_t pieces) noexcept:
    """The outermost that is long enough, else the longest, else -1. Picks that write must stay in order."""
    cdef int axis, longest = -1
    for axis in range(nest.ndim - 1, -1, -1):
        if nest.axes[axis].size > 1 and not (writing and nest.axes[axis].strides[<int>TABLE] == 0):
            if nest.axes[axis].size >= pieces:
                return axis
            if longest < 0 or nest.axes[axis].size > nest.axes[longest].size:
                longest = axis
    return longest


cdef int move(const Array* table, const Array* picked, const Picks* picks, PickLoop loop, bint writing,
              bint copying) except -1:
    if element_count(picked) == 0:
        return 0
    cdef Moves job
    start_walk(&job.walk, table, picked, picks)
    if copying and has_slices(&job.walk):
        job.walk.unit *= remove_axis(&job.walk.nest, 0).size
    cdef int64_t pieces = PIECES_EACH * thread_count(), length = job.walk.places
    job.loop, job.cut_axis = loop, axis_to_cut(&job.walk.nest, writing, pieces)
    if job.cut_axis >= 0:
        length = job.walk.nest.axes[job.cut_axis].size
        if job.cut_axis == 0 and job.walk.nest.axes[1].size > 1:  # narrow strips would share cache lines
            pieces = min(<int64_t>thread_count(), ceil_div(length * job.walk.unit, CACHE_LINE))
    else:
        pieces = thread_count() if writing and job.walk.unit >= CACHE_LINE else 1
    job.piece_size = ceil_div(length, pieces)
    pieces = ceil_div(length, job.piece_size)
    cdef int64_t cost = size_from(&job.walk.nest, 0) * (PICK_COST + job.walk.unit // 4)
    run_ranges(pieces, ceil_div(cost, max(pieces, 1)), move_pieces, &job)
    end_walk(&job.walk, picks)
    return 0


# Floating sums, in which one thread makes all of a place's total

cdef struct Sums:
    Walk walk  # without these two axes:
    Axis picks, columns
    Groups groups  # for bands, only the count of slots
    GroupAdder add_groups
    BandAdder add_band
    bint hashed
    int64_t band, bands, items, piece_size
    double* scratch  # for each piece, a total and perhaps a key in each slot


cdef void count_slots(Sums* job, int64_t columns) noexcept:
    cdef int64_t count = 2, picks = job.picks.size
    job.hashed = job.walk.own_offsets != NULL or picks == 1 or job.walk.places > DENSE_SHARE * picks
    while job.hashed and count < 2 * picks * columns:
        count *= 2
    job.groups.slots.count = count if job.hashed else job.walk.places * columns
    job.groups.slots.keys = NULL


cdef void group_picks(Groups* groups, const int64_t* offsets, int64_t count, int64_t* hashes) noexcept:
    """A counting sort by slot. `starts` and `positions` begin as zeros."""
    cdef const int64_t* slots = offsets
    cdef int64_t* starts = groups.starts
    cdef int64_t i
    if groups.slots.keys != NULL:
        memset(groups.slots.keys, -1, groups.slots.count * sizeof(int64_t))
        for i in range(count):
            hashes[i] = -1
            if offsets[i] >= 0:
                hashes[i] = find_slot(&groups.slots, offsets[i])
                groups.slots.keys[hashes[i]] = offsets[i]
        slots = hashes
    for i in range(count):
        if slots[i] >= 0:
            starts[slots[i] + 2] += 1
    for i in range(2, groups.slots.count + 1):
        starts[i] += starts[i - 1]
    for i in range(count):  # this moves each start up from the slot before
        if slots[i] >= 0:
            groups.positions[starts[slots[i] + 1]] = i
            starts[slots[i] + 1] += 1


cdef void add_slots(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Sums* job = <const Sums*>context
    cdef int64_t position, slots = job.groups.slots.count
    cdef Matrix matrix
    for position in range(start // slots, ceil_div(stop, slots)):
        describe(&matrix, &job.walk, &job.picks, &job.columns, 0, position)
        job.add_groups(
            &matrix, &job.groups, max(start - position * slots, 0), min(stop - position * slots, slots)
        )


cdef int add_slices(Sums* job) except -1:
    count_slots(job, 1)
    cdef int64_t count = job.picks.size, slots = job.groups.slots.count
    cdef int64_t zeros = slots + 2 + count + LOOKAHEAD
    cdef size_t size = (zeros + (slots + count if job.hashed else 0)) * sizeof(int64_t)
    cdef int64_t* scratch = <int64_t*>allocate(size)
    memset(scratch, 0, zeros * sizeof(int64_t))
    job.groups.starts, job.groups.positions = scratch, scratch + slots + 2
    if job.hashed:
        job.groups.slots.keys = scratch + zeros + count
    group_picks(&job.groups, <const int64_t*>job.walk.data[<int>OFFSETS], count, scratch + zeros)
    job.walk.unit *= job.columns.size
    cdef int64_t cost = ceil_div(count * (PICK_COST + job.walk.unit // 2), slots)
    run_ranges(size_from(&job.walk.nest, 0) * slots, cost, add_slots, job)
    release(scratch, size)
    return 0


cdef void add_pieces(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Sums* job = <const Sums*>context
    cdef Slots slots = job.groups.slots
    cdef double* totals = job.scratch + start * scratch_each(job)
    cdef int64_t item, position, first
    cdef Matrix matrix
    if job.hashed:
        slots.keys = <int64_t*>(totals + slots.count)
    for item in range(start * job.piece_size, min(stop * job.piece_size, job.items)):
        position = item
        first = take_digit(&position, job.bands) * job.band
        describe(&matrix, &job.walk, &job.picks, &job.columns, 0, position)
        matrix.columns = min(job.band, matrix.columns - first)
        matrix.picked.data += first * matrix.picked.stride
        matrix.table.data += first * matrix.table.stride
        matrix.offsets.data += first * matrix.offsets.stride
        job.add_band(&matrix, &slots, totals)


cdef inline int64_t scratch_each(const Sums* job) noexcept nogil:
    """A cache line more keeps the threads apart."""
    return job.groups.slots.count * (1 + job.hashed) + CACHE_LINE // 8


cdef int add_bands(Sums* job) except -1:
    job.band = min(job.columns.size, <int64_t>BAND)
    count_slots(job, job.band)
    job.bands = ceil_div(job.columns.size, job.band)
    job.items = size_from(&job.walk.nest, 0) * job.bands
    job.piece_size = ceil_div(job.items, thread_count())
    cdef int64_t pieces = ceil_div(job.items, job.piece_size)
    cdef size_t size = pieces * scratch_each(job) * sizeof(double)
    job.scratch = <double*>allocate(size)
    run_ranges(pieces, job.piece_size * job.picks.size * job.band * 2 * PICK_COST, add_pieces, job)
    release(job.scratch, size)
    return 0


cdef int add_floats(Sums* job, DType dtype, int64_t offset_count) except -1:
    cdef const Table* loops = table_for(current_isa())
    cdef Nest* nest = &job.walk.nest
    cdef bint sliced = has_slices(&job.walk) and nest.axes[0].size >= SHORTEST_SLICE
    cdef int axis = 0
    while axis < nest.ndim and (nest.axes[axis].strides[<int>TABLE] != 0 or nest.axes[axis].size == 1):
        axis += 1
    job.picks = remove_axis(nest, axis)
    job.columns = remove_axis(nest, 0 if axis > 0 else nest.ndim)
    job.add_groups, job.add_band = loops.add_groups[<int>dtype], loops.add_band[<int>dtype]
    return add_slices(job) if sliced and offset_count == job.picks.size else add_bands(job)


cdef int take(const Array* picked, const Array* table, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(take, picked, table, picks)
    return move(table, picked, picks, table_for(current_isa()).take, False, True)


cdef int put(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put, table, picked, picks)
    return move(table, picked, picks, table_for(current_isa()).put, True, True)


cdef int put_add(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put_add, table, picked, picks)
    cdef const Table* loops = table_for(current_isa())
    if not is_floating(table.dtype):
        return move(
            table, picked, picks, loops.add_bools if table.dtype == BOOL else loops.add_integers, True, False
        )
    if element_count(picked) == 0:
        return 0
    cdef Sums job
    start_walk(&job.walk, table, picked, picks)
    try:
        return add_floats(&job, table.dtype, element_count(picks.offsets))
    finally:
        end_walk(&job.walk, picks)


CPU.kernels.locate = locate
CPU.kernels.take = take
CPU.kernels.put = put
CPU.kernels.put_add = put_add
