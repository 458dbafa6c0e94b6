"""Elementwise kernels: one driver that feeds arrays of any layout and type to simple inner loops.

The driver orders and merges the axes, cuts the innermost two into tiles, and passes each operand that the
loop cannot take as it is through a block of scratch memory.
"""

from libc.stdint cimport INT32_MAX, INT32_MIN, UINT8_MAX, int64_t

from lightgrad._core.cpu.caches cimport finish_streaming, is_streamed, stream, streamed_part
from lightgrad._core.cpu.convert cimport Loop, Plane, conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.nest cimport (
    MAX_OPERANDS, Axis, Nest, add_axis, advance, distance, merge_axes, size_from, swap_axes, take_digit,
)
from lightgrad._core.cpu.ranges cimport THREADED_COST, ceil_div, run_ranges
from lightgrad._core.cpu.spreading cimport spread
from lightgrad._core.kernels.array cimport Array, common_dtype, element_count, is_complex, item_size
from lightgrad._core.kernels.codes cimport (
    BINARY_COUNT, BOOL, DIV, DTYPE_COUNT, EQ, EXP, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, POW,
    SILU_BACKWARD, TERNARY_COUNT, UINT8, UNARY_COUNT, BinaryOp, DType, TernaryOp, UnaryOp,
)
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pairs cimport choose_pairs, combine_pairs, copy_pairs
from lightgrad._core.kernels.pool cimport thread_scratch

from lightgrad.errors import DTypeError


cdef extern from "simd/elementwise.h" nogil:
    ctypedef void (*RunLoop "lg_run_loop")(void* out, const void* a, const void* b, int64_t count,
                                           bint b_varies) noexcept nogil

    ctypedef struct Table "lg_elementwise_table":
        Loop unary[<int>DTYPE_COUNT][<int>UNARY_COUNT]
        Loop binary[<int>DTYPE_COUNT][<int>BINARY_COUNT]
        RunLoop arithmetic[<int>DTYPE_COUNT][<int>DIV + 1]
        Loop ternary[<int>DTYPE_COUNT][<int>TERNARY_COUNT]
        Loop where[<int>DTYPE_COUNT]

    const Table* table_for "lg_elementwise_for"(int isa)


cdef enum:
    BLOCK = 1024  # elements in a tile that is staged or streamed: all operands' blocks fit in L1
    LARGE_BLOCK = 4096  # more if it is transposed or spread, so that it reads and writes longer runs
    TILE = 8192  # elements in any other tile
    TRANSPOSED_SIDE = 64  # of a tile whose operands disagree about which axis is consecutive
    SMALL_PLANE = 64  # fewer elements than this do not pay for a tile, so a longer axis gives the rows
    MAX_LANES = 16
    NARROW = 24  # rows up to this long are mostly ends
    NARROW_FOR_COLUMNS = 12  # a column takes longer to spread than a row
    MANY_ROWS = 32
    CHEAP = 1  # costs per element, as in ranges.pxd
    TRANSCENDENTAL = 4
    STAGING = 2
    BLOCK_BYTES = 8 * LARGE_BLOCK + 1024  # not whole pages, or the blocks would share cache sets

# What to do. Operand 0 is the output.
cdef struct Task:
    Loop loop
    int operands
    const Array* arrays[MAX_OPERANDS]
    DType dtypes[MAX_OPERANDS]  # what the loop reads and writes
    bint any_strides
    int cost

# How to do it. Axis 0 of the nest is a tile's columns, and axis 1 its rows.
cdef struct Plan:
    const Task* task
    Nest nest
    Loop staging[MAX_OPERANDS]  # NULL where the loop takes the operand as it is
    bint spread[MAX_OPERANDS]  # written out in full instead
    bint staged  # any operand is
    int64_t streamed  # the part of the output that bypasses the caches
    int64_t tile_rows, tile_columns
    int64_t tiles_down, tiles_across
    bint out_of_memory


cdef inline bint is_one_run(const Plane* planes, int operands, int64_t columns) noexcept nogil:
    cdef int operand
    for operand in range(operands):
        if planes[operand].row_stride != columns * planes[operand].stride:
            return False
    return True


cdef void run_staged(const Plan* plan, Plane* planes, int64_t rows, int64_t columns,
                     char* blocks) noexcept nogil:
    cdef Plane pair[2]
    cdef Plane out = planes[0]
    cdef int64_t size, distinct_rows, distinct_columns
    cdef int operand
    for operand in range(plan.task.operands):
        size = item_size(plan.task.dtypes[operand])
        if plan.spread[operand]:
            spread(blocks + operand * BLOCK_BYTES, &planes[operand], rows, columns, size)
            planes[operand] = Plane(blocks + operand * BLOCK_BYTES, columns * size, size)
        if plan.staging[operand] == NULL:
            continue
        distinct_rows = rows if planes[operand].row_stride != 0 else 1
        distinct_columns = columns if planes[operand].stride != 0 else 1
        pair[0].data = blocks + operand * BLOCK_BYTES
        pair[0].row_stride = distinct_columns * size if planes[operand].row_stride != 0 else 0
        pair[0].stride = size if planes[operand].stride != 0 else 0
        if operand > 0:
            pair[1] = planes[operand]
            plan.staging[operand](pair, distinct_rows, distinct_columns)
        planes[operand] = pair[0]
    if is_one_run(planes, plan.task.operands, columns):
        plan.task.loop(planes, 1, rows * columns)
    else:
        plan.task.loop(planes, rows, columns)
    if plan.staging[0] != NULL:
        pair[0], pair[1] = out, planes[0]
        plan.staging[0](pair, rows, columns)


cdef inline void run_streamed(const Plan* plan, Plane* planes, int64_t rows, int64_t columns,
                              char* block) noexcept nogil:
    cdef char* target = planes[0].data
    planes[0].data, planes[0].row_stride = block, columns * planes[0].stride
    plan.task.loop(planes, rows, columns)
    cdef const char* upcoming[MAX_OPERANDS]
    cdef int operand
    for operand in range(1, plan.task.operands):
        upcoming[operand] = planes[operand].data + rows * columns * planes[operand].stride
    stream(target, block, rows * planes[0].row_stride, &upcoming[1], plan.task.operands - 1)


cdef void run_tiles(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    cdef char* blocks = NULL
    if plan.staged or plan.streamed:
        blocks = <char*>thread_scratch(MAX_OPERANDS * BLOCK_BYTES)
        if blocks == NULL:
            plan.out_of_memory = True
            return
    cdef const Axis* across = &plan.nest.axes[0]
    cdef const Axis* down = &plan.nest.axes[1]
    cdef int operand, operands = plan.task.operands
    cdef char* corners[MAX_OPERANDS]
    cdef Plane planes[MAX_OPERANDS]
    cdef int64_t tile, position, row, column, rows, columns
    for tile in range(start, stop):
        position = tile
        column = take_digit(&position, plan.tiles_across) * plan.tile_columns
        row = take_digit(&position, plan.tiles_down) * plan.tile_rows
        for operand in range(operands):
            corners[operand] = plan.task.arrays[operand].data
            corners[operand] += row * down.strides[operand] + column * across.strides[operand]
        advance(corners, operands, &plan.nest, 2, position)
        for operand in range(operands):
            planes[operand] = Plane(corners[operand], down.strides[operand], across.strides[operand])
        rows, columns = min(plan.tile_rows, down.size - row), min(plan.tile_columns, across.size - column)
        if plan.staged:
            run_staged(plan, planes, rows, columns, blocks)
        elif is_streamed(planes[0].data, plan.streamed):
            run_streamed(plan, planes, rows, columns, blocks)
        else:
            plan.task.loop(planes, rows, columns)
    if plan.streamed:
        finish_streaming()


cdef inline void build_nest(Nest* nest, const Task* task) noexcept:
    cdef const Array* out = task.arrays[0]
    cdef const Array* array
    cdef Axis* axis
    cdef int from_end, own, operand
    nest.ndim = 0
    for from_end in range(1, out.ndim + 1):
        axis = &nest.axes[nest.ndim]
        axis.size = out.shape[out.ndim - from_end]
        if axis.size == 1:
            continue
        for operand in range(task.operands):
            array = task.arrays[operand]
            own = array.ndim - from_end
            if own < 0 or array.shape[own] == 1:
                axis.strides[operand] = 0
            else:
                axis.strides[operand] = array.strides[own] * item_size(array.dtype)
        add_axis(nest)
    merge_axes(nest, task.operands, 2)


cdef inline bint choose_rows(Nest* nest, int operands) noexcept:
    """Puts the best axis for a tile's rows second. True if an input is transposed between the first two."""
    cdef int operand, axis, best
    for operand in range(1, operands):
        best = 0
        for axis in range(1, nest.ndim):
            if distance(nest.axes[axis].strides[operand]) < distance(nest.axes[best].strides[operand]):
                best = axis
        if best != 0 and nest.axes[0].strides[operand] != 0:
            swap_axes(nest, 1, best)
            return True
    for axis in range(2, nest.ndim):
        if nest.axes[0].size * nest.axes[1].size < SMALL_PLANE and nest.axes[axis].size > nest.axes[1].size:
            swap_axes(nest, 1, axis)
    return False


cdef inline bint inputs_run_down(const Nest* nest, const Task* task) noexcept:
    """True if running along the second axis stages fewer operands: the output, and not several inputs."""
    cdef int operand, gain = -1
    cdef int64_t size, across, down
    for operand in range(1, task.operands):
        size = item_size(task.arrays[operand].dtype)
        across, down = nest.axes[0].strides[operand], nest.axes[1].strides[operand]
        gain += (down == 0 or down == size) - (across == 0 or across == size)
    return gain > 0


cdef inline void choose_staging(Plan* plan) noexcept:
    cdef const Task* task = plan.task
    cdef bint fits
    cdef int64_t stride
    cdef DType dtype
    cdef int operand
    plan.staged = False
    for operand in range(task.operands):
        dtype = task.arrays[operand].dtype
        stride = plan.nest.axes[0].strides[operand]
        fits = task.any_strides or stride == 0 or stride == item_size(dtype)
        if fits and dtype == task.dtypes[operand]:
            plan.staging[operand] = NULL
        elif operand == 0:
            plan.staging[operand] = conversion(dtype, task.dtypes[operand])
        else:
            plan.staging[operand] = conversion(task.dtypes[operand], dtype)
        plan.staged |= plan.staging[operand] != NULL
        plan.spread[operand] = False


cdef inline bint choose_spreading(Plan* plan) noexcept:
    """Spreads the broadcast operands of many narrow rows, if nothing else keeps them from being one run."""
    cdef const Axis* across = &plan.nest.axes[0]
    cdef const Axis* down = &plan.nest.axes[1]
    if plan.staged or plan.task.any_strides or across.size > NARROW or down.size < MANY_ROWS:
        return False
    cdef int operand, broadcast = 0
    for operand in range(plan.task.operands):
        if down.strides[operand] == across.size * across.strides[operand]:
            continue
        if operand == 0 or down.strides[operand] != 0 and across.strides[operand] != 0:
            return False
        if across.strides[operand] == 0 and across.size > NARROW_FOR_COLUMNS:
            return False
        broadcast |= 1 << operand
    for operand in range(plan.task.operands):
        plan.spread[operand] = broadcast >> operand & 1
    plan.staged = broadcast != 0
    return plan.staged


cdef inline int64_t choose_streaming(const Plan* plan) noexcept:
    """For an output whose tiles are single runs, and which is not being read anyway."""
    cdef const Array* out = plan.task.arrays[0]
    cdef const Array* array
    cdef const Axis* across = &plan.nest.axes[0]
    cdef int64_t size = item_size(out.dtype)
    if element_count(out) <= TILE or across.strides[0] != size:
        return 0
    if plan.nest.axes[1].size > 1 and plan.nest.axes[1].strides[0] != across.size * size:
        return 0
    cdef double bytes_read = 0
    cdef int operand
    for operand in range(1, plan.task.operands):
        array = plan.task.arrays[operand]
        if array.data == out.data:
            return 0
        bytes_read += <double>element_count(array) * item_size(array.dtype)
    return streamed_part(bytes_read, <double>element_count(out) * size)


cdef inline int64_t fitting(int64_t size, int64_t room) noexcept:
    """All of an axis if there is room, or else whole vectors if there is room for any."""
    if size <= room:
        return size
    return room - room % MAX_LANES if room >= MAX_LANES else room


cdef int run_planned(const Task* task) except -1:
    if element_count(task.arrays[0]) == 0:
        return 0
    cdef Plan plan
    plan.task, plan.out_of_memory = task, False
    build_nest(&plan.nest, task)
    cdef bint transposed = choose_rows(&plan.nest, task.operands)
    if transposed and inputs_run_down(&plan.nest, task):
        swap_axes(&plan.nest, 0, 1)
    choose_staging(&plan)
    cdef bint spreading = choose_spreading(&plan)
    plan.streamed = 0 if plan.staged or transposed else choose_streaming(&plan)

    cdef int64_t columns = plan.nest.axes[0].size, rows = plan.nest.axes[1].size
    cdef int64_t area = BLOCK if plan.staged or plan.streamed else TILE
    if transposed or spreading:
        area = LARGE_BLOCK
    plan.tile_rows, plan.tile_columns = rows, columns
    if rows * columns > area:
        plan.tile_columns = fitting(columns, area // min(rows, TRANSPOSED_SIDE) if transposed else area)
        plan.tile_rows = fitting(rows, area // plan.tile_columns)
    plan.tiles_across = ceil_div(columns, plan.tile_columns)
    plan.tiles_down = ceil_div(rows, plan.tile_rows)

    cdef int64_t tiles = plan.tiles_across * plan.tiles_down * size_from(&plan.nest, 2)
    cdef int64_t cost = task.cost + (STAGING if plan.staged or transposed else 0)
    run_ranges(tiles, plan.tile_rows * (plan.tile_columns + MAX_LANES) * cost, run_tiles, &plan)
    if plan.out_of_memory:
        raise MemoryError("cannot allocate scratch memory for an elementwise op")
    return 0


cdef inline int64_t run_length(const Array* array) noexcept:
    """How many elements there are if they are consecutive in C order, else -1."""
    if array.ndim == 1 and array.strides[0] == 1:
        return array.shape[0]
    cdef int64_t length = 1
    cdef int axis
    for axis in range(array.ndim - 1, -1, -1):
        if array.strides[axis] != length and array.shape[axis] != 1:
            return -1
        length *= array.shape[axis]
    return length


cdef inline int64_t short_output(Plane* plane, const Array* out, DType dtype, int cost) noexcept:
    """Describes the output as one row and returns its length, or 0 if it is not a short run of `dtype`.

    Such runs are the usual small case, and go straight to the loop without a plan.
    """
    cdef int64_t length = run_length(out)
    plane.data, plane.row_stride, plane.stride = out.data, 0, item_size(dtype)
    cdef bint is_short = 0 < length < THREADED_COST and length * cost < THREADED_COST
    return length if is_short and out.dtype == dtype else 0


cdef inline bint matching_input(Plane* plane, const Array* x, DType dtype, int64_t length,
                                double* scalar) noexcept:
    """Describes an input as one row like the output's, if it is such a row or one value."""
    cdef Plane pair[2]
    cdef int64_t own_length = run_length(x)
    plane.data, plane.row_stride, plane.stride = x.data, 0, 0
    if own_length != 1:
        plane.stride = item_size(dtype)
        return own_length == length and x.dtype == dtype
    if x.dtype != dtype:
        pair[0], pair[1] = Plane(<char*>scalar, 0, 0), Plane(x.data, 0, 0)
        conversion(dtype, x.dtype)(pair, 1, 1)
        plane.data = <char*>scalar
    return True


cdef inline void start_task(Task* task, Loop loop, int cost, const Array* out, DType dtype) noexcept:
    task.loop = loop
    task.cost = cost
    task.any_strides = False
    task.operands = 0
    add_operand(task, out, dtype)


cdef inline void add_operand(Task* task, const Array* array, DType dtype) noexcept:
    task.arrays[task.operands] = array
    task.dtypes[task.operands] = dtype
    task.operands += 1


cdef inline DType narrowest_holding(const Array* x) noexcept:
    """A type that holds the values of `x`. A Python integer arrives as an int64, but is usually small."""
    if x.dtype != INT64 or x.ndim != 0:
        return x.dtype
    cdef int64_t value = (<const int64_t*>x.data)[0]
    if 0 <= value <= UINT8_MAX:
        return UINT8
    return INT32 if INT32_MIN <= value <= INT32_MAX else INT64


cdef DType integer_type(DType result, const Array* a, const Array* b) noexcept:
    """The narrowest type in which to compute what int64 would give, once it is cast to `result`."""
    cdef DType inputs = common_dtype(narrowest_holding(a), narrowest_holding(b))
    if result == BOOL and inputs != BOOL:  # wrapping around could turn true into false
        return INT64
    cdef DType common = common_dtype(result, inputs)
    if common == BOOL or common == UINT8:
        return UINT8
    return INT32 if common in (INT8, INT16, INT32) else INT64


cdef inline int run_unary(Loop loop, int cost, bint any_strides, const Array* out, DType out_dtype,
                          const Array* x, DType x_dtype) except -1:
    cdef Plane planes[2]
    cdef double scalar
    cdef int64_t length = short_output(&planes[0], out, out_dtype, cost)
    if length and matching_input(&planes[1], x, x_dtype, length, &scalar):
        loop(planes, 1, length)
        return 0
    cdef Task task
    start_task(&task, loop, cost, out, out_dtype)
    add_operand(&task, x, x_dtype)
    task.any_strides = any_strides
    return run_planned(&task)


cdef int copy(const Array* out, const Array* x) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return copy_pairs(copy, copy, out, x)
    return run_unary(conversion(out.dtype, x.dtype), CHEAP, True, out, out.dtype, x, x.dtype)


cdef int unary(UnaryOp op, DType compute, const Array* out, const Array* x) except -1:
    if compute == INT64:
        compute = integer_type(out.dtype, x, x)
    cdef Loop loop = table_for(current_isa()).unary[<int>compute][<int>op]
    if loop == NULL:
        raise DTypeError(f"unary kernel {<int>op} needs a floating type")
    return run_unary(loop, TRANSCENDENTAL if op >= EXP else CHEAP, False, out, compute, x, compute)


cdef int any_binary(BinaryOp op, DType compute, const Array* out, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype) or is_complex(a.dtype) or is_complex(b.dtype):
        return combine_pairs(any_binary, op, compute, out, a, b)
    if compute == INT64:
        compute = integer_type(UINT8 if op >= EQ else out.dtype, a, b)
    cdef Loop loop = table_for(current_isa()).binary[<int>compute][<int>op]
    if loop == NULL:
        raise DTypeError(f"binary kernel {<int>op} needs a floating type")
    cdef int cost = TRANSCENDENTAL if op == POW or SILU_BACKWARD <= op < EQ else CHEAP
    cdef DType result = BOOL if op >= EQ else compute

    cdef Plane planes[3]
    cdef double scalars[2]
    cdef int64_t length = short_output(&planes[0], out, result, cost)
    if (length and matching_input(&planes[1], a, compute, length, &scalars[0])
            and matching_input(&planes[2], b, compute, length, &scalars[1])):
        loop(planes, 1, length)
        return 0
    cdef Task task
    start_task(&task, loop, cost, out, result)
    add_operand(&task, a, compute)
    add_operand(&task, b, compute)
    return run_planned(&task)


cdef int binary(BinaryOp op, DType compute, const Array* out, const Array* a, const Array* b) except -1:
    """Floating arithmetic on short runs is most of a small graph, so it has the shortest path."""
    cdef int64_t length = run_length(out)
    cdef bint is_short = op <= DIV and compute != INT64 and 0 < length < THREADED_COST
    if not (is_short and out.dtype == compute and a.dtype == compute and run_length(a) == length):
        return any_binary(op, compute, out, a, b)
    cdef const void* values = b.data
    cdef float number
    if b.ndim == 0 and b.dtype == FLOAT64 and compute == FLOAT32:  # a Python number
        number = <float>(<const double*>b.data)[0]
        values = &number
    elif b.dtype != compute or (b.ndim != 0 and run_length(b) != length):
        return any_binary(op, compute, out, a, b)
    table_for(current_isa()).arithmetic[<int>compute][<int>op](out.data, a.data, values, length, b.ndim != 0)
    return 0


cdef int run_ternary(Loop loop, const Array* out, const Array* a, DType a_dtype, const Array* b,
                     const Array* c) except -1:
    cdef Plane planes[4]
    cdef double scalars[3]
    cdef int64_t length = short_output(&planes[0], out, out.dtype, CHEAP)
    if (length and matching_input(&planes[1], a, a_dtype, length, &scalars[0])
            and matching_input(&planes[2], b, out.dtype, length, &scalars[1])
            and matching_input(&planes[3], c, out.dtype, length, &scalars[2])):
        loop(planes, 1, length)
        return 0
    cdef Task task
    start_task(&task, loop, CHEAP, out, out.dtype)
    add_operand(&task, a, a_dtype)
    add_operand(&task, b, out.dtype)
    add_operand(&task, c, out.dtype)
    return run_planned(&task)


cdef int ternary(TernaryOp op, const Array* out, const Array* a, const Array* b, const Array* c) except -1:
    return run_ternary(table_for(current_isa()).ternary[<int>out.dtype][<int>op], out, a, out.dtype, b, c)


cdef int where(const Array* out, const Array* condition, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype):
        return choose_pairs(where, out, condition, a, b)
    return run_ternary(table_for(current_isa()).where[<int>out.dtype], out, condition, BOOL, a, b)


CPU.kernels.copy = copy
CPU.kernels.unary = unary
CPU.kernels.binary = binary
CPU.kernels.ternary = ternary
CPU.kernels.where = where
