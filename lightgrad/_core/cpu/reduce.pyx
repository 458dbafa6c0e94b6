"""Sums, maxima and minima over any axes.

The results are cut into tiles, and the elements behind each result into leaves that an inner loop takes in
one call. Leaves are joined in a tree, so the rounding error of a sum grows with the logarithm of its length.
When there are too few tiles to share among threads, the leaves are cut into parts, and a second reduction
joins the parts' results.
"""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Loop, Plane, conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.nest cimport (
    Axis, Nest, add_axis, advance, distance, merge_axes, size_from, take_digit,
)
from lightgrad._core.cpu.ranges cimport RANGE_COST, THREADED_COST, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport describe_matrix
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport (
    INTEGRAL, Array, common_dtype, compute_dtype, element_count, is_complex, is_floating, is_row_major,
    item_size, kind_of,
)
from lightgrad._core.kernels.codes cimport (
    DTYPE_COUNT, FLOAT32, FLOAT64, INT8, INT16, INT32, SUM, SUM_SQUARES, DType, ReduceOp,
)
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pairs cimport sum_pairs
from lightgrad._core.kernels.pool cimport thread_scratch


cdef extern from "simd/reduce.h" nogil:
    ctypedef void (*Reducer "lg_reducer")(void* results, const char* x, int64_t count, int64_t length,
                                          int64_t stride, bint merge) noexcept nogil

    ctypedef struct Table "lg_reduce_table":
        Reducer along[<int>DTYPE_COUNT][4]
        Reducer across[<int>DTYPE_COUNT][4]

    const Table* table_for "lg_reduce_for"(int isa)


cdef enum:
    X = 0  # the operands of the nests
    OUT = 1
    TILE_WORDS = 512  # a tile's results, in units of 8 bytes
    STAGE = 2048  # elements converted at a time
    LEAF_ALONG = 16384  # the longest leaf of consecutive elements
    LEAF_ACROSS = 16  # the longest leaf of rows
    FAN_IN = 8  # of the tree
    MAX_LEVELS = 21  # of the tree, if it has 2^63 leaves
    ENOUGH_TASKS = 64

cdef struct Scratch:
    double stage[STAGE]
    double results[TILE_WORDS]
    double partials[MAX_LEVELS][TILE_WORDS]

cdef struct Plan:
    char* x
    char* out
    Nest kept  # axis 0 is cut into tiles
    Nest reduced  # axis 0 is cut into leaves
    bint along  # a leaf's elements are closer together than a tile's results
    DType compute
    Reducer reducer
    Reducer joiner  # of partial results
    Loop load  # NULL if the reducer can read x as it is
    Loop store  # NULL if it can write to `out` as it is
    double divisor
    int64_t tile_size, tiles_per_axis, tiles
    int64_t leaf_size, leaves_per_axis, leaves
    int64_t leaves_per_part, part_stride
    bint out_of_memory


cdef void reduce_staged(const Plan* plan, char* block, char* results, char* x, int64_t count, int64_t length,
                        bint merge) noexcept nogil:
    cdef Plane pair[2]
    cdef int64_t size = item_size(plan.compute)
    cdef int64_t result_stride = plan.kept.axes[0].strides[X]
    cdef int64_t element_stride = plan.reduced.axes[0].strides[X]
    cdef int64_t batch, done = 0
    while done < count:
        batch = min(count - done, STAGE // length)
        if plan.along:
            pair[0] = Plane(block, length * size, size)
            pair[1] = Plane(x + done * result_stride, result_stride, element_stride)
            plan.load(pair, batch, length)
        else:
            pair[0] = Plane(block, batch * size, size)
            pair[1] = Plane(x + done * result_stride, element_stride, result_stride)
            plan.load(pair, length, batch)
        plan.reducer(results + done * size, block, batch, length, pair[0].row_stride, merge)
        done += batch


cdef inline void reduce_leaf(const Plan* plan, Scratch* scratch, char* results, char* x, int64_t count,
                             int64_t leaf, bint merge) noexcept nogil:
    cdef const Axis* axis = &plan.reduced.axes[0]
    cdef int64_t first = take_digit(&leaf, plan.leaves_per_axis) * plan.leaf_size
    cdef int64_t length = min(plan.leaf_size, axis.size - first)
    x += first * axis.strides[X]
    advance(&x, 1, &plan.reduced, 1, leaf)
    if plan.load != NULL:
        reduce_staged(plan, <char*>scratch.stage, results, x, count, length, merge)
    elif plan.along:
        plan.reducer(results, x, count, length, plan.kept.axes[0].strides[X], merge)
    else:
        plan.reducer(results, x, count, length, axis.strides[X], merge)


cdef void reduce_leaves(const Plan* plan, Scratch* scratch, int level, char* results, char* x, int64_t count,
                        int64_t start, int64_t stop) noexcept nogil:
    cdef int64_t leaf, branch = FAN_IN
    if stop - start <= FAN_IN:
        for leaf in range(start, stop):
            reduce_leaf(plan, scratch, results, x, count, leaf, leaf != start)
        return
    while branch * FAN_IN < stop - start:
        branch *= FAN_IN
    cdef char* partial = <char*>scratch.partials[level]
    reduce_leaves(plan, scratch, level + 1, results, x, count, start, start + branch)
    leaf = start + branch
    while leaf < stop:
        reduce_leaves(plan, scratch, level + 1, partial, x, count, leaf, min(leaf + branch, stop))
        plan.joiner(results, partial, count, 1, 0, True)
        leaf += branch


cdef inline void divide(char* results, DType dtype, int64_t count, double divisor) noexcept nogil:
    cdef int64_t i
    if dtype == FLOAT32:
        for i in range(count):
            (<float*>results)[i] = <float>((<float*>results)[i] / divisor)
    elif dtype == FLOAT64:
        for i in range(count):
            (<double*>results)[i] /= divisor


cdef void run_tasks(void* context, int64_t start, int64_t stop) noexcept nogil:
    """A task is one part of one tile."""
    cdef Plan* plan = <Plan*>context
    cdef Scratch* scratch = <Scratch*>thread_scratch(sizeof(Scratch))
    if scratch == NULL:
        plan.out_of_memory = True
        return
    cdef const Axis* axis = &plan.kept.axes[0]
    cdef char* corners[2]
    cdef char* results
    cdef Plane pair[2]
    cdef int64_t task, part, tile, first, count, leaf, end
    for task in range(start, stop):
        part = task
        tile = take_digit(&part, plan.tiles)
        first = take_digit(&tile, plan.tiles_per_axis) * plan.tile_size
        count = min(plan.tile_size, axis.size - first)
        corners[X] = plan.x + first * axis.strides[X]
        corners[OUT] = plan.out + first * axis.strides[OUT] + part * plan.part_stride
        advance(corners, 2, &plan.kept, 1, tile)

        results = corners[OUT] if plan.store == NULL else <char*>scratch.results
        leaf = part * plan.leaves_per_part
        end = min(leaf + plan.leaves_per_part, plan.leaves)
        reduce_leaves(plan, scratch, 0, results, corners[X], count, leaf, end)
        if plan.divisor != 1:
            divide(results, plan.compute, count, plan.divisor)
        if plan.store != NULL:
            pair[0] = Plane(corners[OUT], 0, axis.strides[OUT])
            pair[1] = Plane(results, 0, item_size(plan.compute))
            plan.store(pair, 1, count)


cdef inline void build_nests(Plan* plan, const Array* out, const Array* x) noexcept:
    """The strides of `out` are left in elements."""
    cdef Nest* nest
    cdef Axis* axis
    cdef int64_t out_stride = 1
    cdef int index
    plan.kept.ndim = plan.reduced.ndim = 0
    for index in range(x.ndim - 1, -1, -1):
        if x.shape[index] != 1:
            nest = &plan.reduced if out.shape[index] == 1 else &plan.kept
            axis = &nest.axes[nest.ndim]
            axis.size = x.shape[index]
            axis.strides[X] = x.strides[index] * item_size(x.dtype)
            axis.strides[OUT] = out_stride
            add_axis(nest)
            out_stride *= out.shape[index]
    merge_axes(&plan.kept, 2, 1)
    merge_axes(&plan.reduced, 1, 1)


cdef inline void choose_loops(Plan* plan, ReduceOp op, DType source) noexcept:
    cdef const Table* table = table_for(current_isa())
    cdef const Axis* kept = &plan.kept.axes[0]
    cdef const Axis* reduced = &plan.reduced.axes[0]
    plan.along = kept.size == 1 or distance(reduced.strides[X]) < distance(kept.strides[X])
    cdef int compute = plan.compute
    plan.reducer = table.along[compute][<int>op] if plan.along else table.across[compute][<int>op]
    plan.joiner = table.across[compute][<int>joining(op)]
    cdef bint consecutive = (reduced if plan.along else kept).strides[X] == item_size(source)
    plan.load = NULL if consecutive and source == plan.compute else conversion(plan.compute, source)


cdef inline void cut(Plan* plan) noexcept:
    cdef int64_t results = plan.kept.axes[0].size, length = plan.reduced.axes[0].size
    plan.tile_size = min(results, TILE_WORDS * (2 if plan.compute == FLOAT32 else 1))
    if plan.along:
        plan.leaf_size = min(length, <int64_t>(LEAF_ALONG if plan.load == NULL else STAGE))
        if plan.tile_size * plan.leaf_size > LEAF_ALONG:
            plan.tile_size = LEAF_ALONG // plan.leaf_size
    else:
        plan.leaf_size = min(length, <int64_t>LEAF_ACROSS)
    plan.tiles_per_axis = ceil_div(results, plan.tile_size)
    plan.tiles = plan.tiles_per_axis * size_from(&plan.kept, 1)
    plan.leaves_per_axis = ceil_div(length, plan.leaf_size)
    plan.leaves = plan.leaves_per_axis * size_from(&plan.reduced, 1)


cdef inline int64_t leaf_cost(const Plan* plan) noexcept:
    """Each run costs something however short it is."""
    cdef int64_t runs = plan.tile_size if plan.along else plan.leaf_size
    return (plan.tile_size * plan.leaf_size + 16 * runs) * (1 if plan.load == NULL else 3)


cdef inline int run(Plan* plan, int64_t parts, char* out, DType dtype, double divisor) except -1:
    cdef int axis
    for axis in range(plan.kept.ndim):
        plan.kept.axes[axis].strides[OUT] *= item_size(dtype)
    cdef bint consecutive = plan.tile_size == 1 or plan.kept.axes[0].strides[OUT] == item_size(dtype)
    plan.store = NULL if consecutive and dtype == plan.compute else conversion(dtype, plan.compute)
    plan.out = out
    plan.divisor = divisor
    plan.out_of_memory = False
    run_ranges(plan.tiles * parts, plan.leaves_per_part * leaf_cost(plan), run_tasks, plan)
    if plan.out_of_memory:
        raise MemoryError("cannot allocate scratch memory for a reduction")
    return 0


cdef int reduce_in_parts(Plan* plan, ReduceOp op, const Array* out, double divisor) except -1:
    cdef int64_t count = element_count(out), parts = ceil_div(plan.leaves, plan.leaves_per_part)
    cdef Array partials, flat_out
    plan.part_stride = count * item_size(plan.compute)
    describe_matrix(&partials, <char*>allocate(parts * plan.part_stride), plan.compute, parts, count)
    describe_matrix(&flat_out, out.data, out.dtype, 1, count)
    try:
        run(plan, parts, partials.data, plan.compute, 1)
        return reduce_planned(joining(op), plan.compute, &flat_out, &partials, divisor, False)
    finally:
        release(partials.data, parts * plan.part_stride)


cdef int reduce_planned(ReduceOp op, DType compute, const Array* out, const Array* x, double divisor,
                        bint may_split) except -1:
    cdef Plan plan
    plan.x = x.data
    plan.compute = compute
    build_nests(&plan, out, x)
    choose_loops(&plan, op, x.dtype)
    cut(&plan)

    plan.leaves_per_part = plan.leaves
    plan.part_stride = 0
    cdef int64_t cost = leaf_cost(&plan)
    if may_split and plan.tiles < ENOUGH_TASKS and <double>plan.leaves * cost >= <double>THREADED_COST:
        plan.leaves_per_part = ceil_div(plan.leaves, ENOUGH_TASKS // plan.tiles)
        plan.leaves_per_part = max(plan.leaves_per_part, ceil_div(RANGE_COST, cost))
        if plan.leaves_per_part < plan.leaves:
            return reduce_in_parts(&plan, op, out, divisor)
    return run(&plan, 1, out.data, out.dtype, divisor)


cdef inline ReduceOp joining(ReduceOp op) noexcept:
    return SUM if op == SUM_SQUARES else op


cdef int sum_nothing(const Array* out, double divisor) except -1:
    cdef double value = 0 / divisor if is_floating(out.dtype) else 0
    cdef Array scalar
    scalar.data, scalar.dtype, scalar.ndim = <char*>&value, FLOAT64, 0
    return CPU.kernels.copy(out, &scalar)


cdef inline bint reduce_unplanned(ReduceOp op, const Array* out, const Array* x, int64_t length) noexcept:
    """For short runs, or the columns of a small matrix, with the bits that a plan would give."""
    cdef const Table* table = table_for(current_isa())
    cdef int64_t row = 0, count = element_count(out), stride = count * item_size(x.dtype)
    cdef int64_t run = length if count == 1 else x.shape[x.ndim - 1]
    if count == 1 or out.shape[x.ndim - 1] == 1 and run > 1 and count * run == length <= RANGE_COST:
        table.along[<int>x.dtype][<int>op](out.data, x.data, count, run, run * item_size(x.dtype), False)
        return True
    if x.ndim != 2 or out.shape[0] != 1 or x.shape[0] > FAN_IN * LEAF_ACROSS or length > RANGE_COST:
        return False
    while row < x.shape[0]:
        table.across[<int>x.dtype][<int>op](
            out.data, x.data + row * stride, count, min(LEAF_ACROSS, x.shape[0] - row), stride, row > 0
        )
        row += LEAF_ACROSS
    return True


cdef int reduce(ReduceOp op, const Array* out, const Array* x, double divisor) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return sum_pairs(reduce, op, out, x, divisor)
    cdef int64_t length = element_count(x)
    if length == 0:
        return sum_nothing(out, divisor)
    # As in PyTorch, the elements of an integer sum become integers before they are added.
    cdef DType compute = compute_dtype(
        out.dtype if kind_of(out.dtype) == INTEGRAL else common_dtype(x.dtype, out.dtype)
    )
    if op != SUM and op != SUM_SQUARES:
        divisor = 1
        if x.dtype == out.dtype and not is_floating(x.dtype):
            compute = INT32 if x.dtype in (INT8, INT16) else x.dtype
    cdef bint is_plain = length < THREADED_COST and x.dtype == compute and out.dtype == compute
    if is_plain and is_row_major(x) and reduce_unplanned(op, out, x, length):
        if divisor != 1:
            divide(out.data, compute, element_count(out), divisor)
        return 0
    return reduce_planned(op, compute, out, x, divisor, True)


CPU.kernels.reduce = reduce
