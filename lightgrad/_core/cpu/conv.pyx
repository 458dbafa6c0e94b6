"""Convolutions and their two gradients.

A block of pixels is staged with its channels last and its padding written out. Every window is then the same list
of offsets from its first pixel, so products read windows where they lie, and none is ever copied.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.conv_blocks cimport (
    Slice, Workspace, carve, carve_taps, carve_workspace, enter_block, filters_at, point_at, points_from,
    runs_of, source_tiles, stage, target_tiles, unstage,
)
from lightgrad._core.cpu.conv_loops cimport (
    WINOGRAD_INPUT, WINOGRAD_OUTPUT, WINOGRAD_OUTPUT_GRADIENT, WINOGRAD_WEIGHT, WINOGRAD_WEIGHT_GRADIENT,
    Piece, Product, Squares,
)
from lightgrad._core.cpu.conv_plan cimport (
    POINTS, WIDE_TILE, Channels, Plan, bit_length, cut, describe, panel_width, vectors_of,
)
from lightgrad._core.cpu.conv_tables cimport Block, Pieces, Taps, list_taps, locate
from lightgrad._core.cpu.ranges cimport THREADED_COST, UNLOCKED_COST, ceil_div, run_ranges
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count
from lightgrad._core.kernels.codes cimport FLOAT32, SUM
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport (
    NEW_HELPER, Role, parallel_for, parallel_for_unlocked, share_loop, thread_count, thread_scratch,
)
from lightgrad._core.kernels.table cimport ConvSettings


cdef enum:
    MOST_SCRATCH_BYTES = 1 << 23  # that a thread keeps
    BLOCKS_PER_THREAD = 4
    SUMS_BYTES = 5 << 17  # of the slice of the weight's gradient that one item works on
    SUM_DEPTH = 128  # positions in one of its products, whose operands then stay in the first-level cache
    # That gradient is summed in parts, whose number must not depend on the threads.
    ITEMS_WANTED = 32
    FEWEST_PART_PIXELS = 512

ctypedef void (*ItemFunction)(Job* job, Workspace* space, int64_t item) noexcept nogil

cdef struct Job:
    Plan plan
    Channels weight, bias  # by target channel
    int64_t weight_stride  # from one source channel to the next
    int64_t source_slices, target_slices
    bint not_finite  # Winograd's method spreads NaN and infinities too far, so its result must not be used

    Taps taps
    char* packed  # the weights: for each team, panels of `panel_rows` rows of `width` vectors
    int64_t width, panels, panel_rows

    int64_t parts  # of the weight's gradient; 0 for the other two kernels

    ItemFunction function
    int64_t items, chunks, workspace_bytes
    char* workspaces  # one for each chunk, if they are too large for the threads' own scratch memory
    bint out_of_memory


# Sharing items among threads

cdef struct Chunk:
    Job* job
    int64_t first
    Workspace* space


cdef Workspace* new_workspace(Job* job, void* memory) noexcept nogil:
    cdef size_t cursor = <size_t>memory
    if memory == NULL:
        job.out_of_memory = True
    else:
        carve_workspace(&cursor, &job.plan, <Workspace*>carve(&cursor, sizeof(Workspace)), job.parts > 0)
    return <Workspace*>memory


cdef void run_items(void* context, int64_t start, int64_t stop, Role role) noexcept nogil:
    cdef const Chunk* chunk = <const Chunk*>context
    cdef Job* job = chunk.job
    cdef Workspace* space = chunk.space if job.workspaces else <Workspace*>thread_scratch(job.workspace_bytes)
    cdef int64_t item
    if role == NEW_HELPER:
        space = new_workspace(job, space)
    for item in range(chunk.first + start, chunk.first + stop):
        if not (job.out_of_memory or job.not_finite):
            job.function(job, space, item)


cdef void run_chunk(void* context, int64_t index) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t first = index * job.items // job.chunks, count = (index + 1) * job.items // job.chunks - first
    cdef Chunk chunk = Chunk(job, first, NULL)
    if job.workspaces:
        chunk.space = new_workspace(job, job.workspaces + index * job.workspace_bytes)
        run_items(&chunk, 0, count, Role.OWNER)
    elif new_workspace(job, thread_scratch(job.workspace_bytes)):
        share_loop(count, run_items, &chunk)


cdef double cost_of(const Plan* plan) noexcept:
    """In the units of ranges.pxd. A multiply-add of vectors counts 2, and staging one 32."""
    cdef int64_t sources = vectors_of(plan, plan.source.count), targets = vectors_of(plan, plan.target.count)
    cdef double of_pixel = 2.0 * plan.taps * plan.source.count * targets + 32 * (sources + targets)
    return of_pixel * plan.pixels * plan.teams


cdef int run(Job* job, ItemFunction function, int64_t items) except -1:
    cdef Workspace measured
    cdef size_t size = 0
    cdef double cost = cost_of(&job.plan)
    carve(&size, sizeof(Workspace))
    carve_workspace(&size, &job.plan, &measured, job.parts > 0)
    job.function, job.items, job.workspace_bytes = function, items, size
    job.chunks = min(items, thread_count()) if cost >= <double>THREADED_COST else 1
    job.workspaces = <char*>allocate(job.chunks * size) if size > MOST_SCRATCH_BYTES else NULL
    job.out_of_memory = job.not_finite = False
    if cost < <double>UNLOCKED_COST:
        parallel_for(job.chunks, run_chunk, job)
    else:
        parallel_for_unlocked(job.chunks, run_chunk, job)
    if job.workspaces:
        release(job.workspaces, job.chunks * size)
    if job.out_of_memory:
        raise MemoryError(f"convolution: cannot allocate {size} bytes for a thread")
    return 0


cdef inline Slice slice_of(int64_t team, int64_t number, int64_t size, int64_t channels) noexcept nogil:
    return Slice(team, number * size, min(size, channels - number * size))


cdef inline void multiply(const Plan* plan, const Product* product) noexcept nogil:
    (plan.arithmetic.lanewise_product if plan.lanewise else plan.arithmetic.product)(product)


cdef void describe_job(Job* job, const Array* target, const Array* source, const Array* weight,
                       const Array* bias, const ConvSettings* settings, bint backward,
                       bint winograd_allowed) noexcept:
    cdef Plan* plan = &job.plan
    describe(plan, target, source, weight, settings, backward, winograd_allowed)
    cdef int64_t targets = plan.target.count, outer = weight.shape[1] * plan.taps
    job.weight = Channels(
        weight.data, weight.dtype, targets, plan.taps if backward else outer,
        plan.source.count * targets * plan.taps,
    )
    job.weight_stride = outer if backward else plan.taps
    job.bias = Channels(NULL, weight.dtype, targets, 1, targets)
    if bias:
        job.bias.data = bias.data


cdef int fill_channels(const Array* out, const Array* values) except -1:
    """With one value for each index of axis 1, or with zeros if `values` is NULL."""
    cdef float zero = 0
    cdef Array spread = out[0]
    spread.data, spread.dtype = <char*>&zero, FLOAT32
    memset(spread.strides, 0, sizeof(spread.strides))
    if values:
        spread.data, spread.dtype, spread.strides[1] = values.data, values.dtype, 1
    return CPU.kernels.copy(out, &spread)


# The output, and the input's gradient

cdef inline char* panel_at(const Job* job, int64_t team, int64_t panel, int64_t row) noexcept nogil:
    row += (team * job.panels + panel) * job.panel_rows
    return job.packed + row * job.width * job.plan.lanes * job.plan.size


cdef void pack_panels(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const Plan* plan = &job.plan
    cdef int64_t item, channels = plan.source.count, pitch = job.width * plan.lanes
    cdef Squares filters, points
    cdef Slice part
    for item in range(start, stop):
        part = slice_of(item // job.panels, item % job.panels, job.width * plan.per_vector, plan.target.count)
        panel = panel_at(job, 0, item, 0)
        stage(plan, &job.weight, part, 0, &job.taps.pieces, panel, pitch)
        if plan.winograd:
            filters, points = filters_at(panel, 3, channels, pitch), filters_at(panel, WIDE_TILE, channels, pitch)
            plan.loops.winograd[<int>WINOGRAD_WEIGHT](&points, &filters, channels, vectors_of(plan, part.count))


cdef void correlate_block(Job* job, Workspace* space, int64_t item) noexcept nogil:
    cdef const Plan* plan = &job.plan
    cdef int64_t group_item = item // job.target_slices, team = group_item % plan.teams, phase, point
    cdef Slice sources = Slice(team, 0, plan.source.count)
    cdef Slice targets = slice_of(team, item % job.target_slices, plan.target_slice, plan.target.count)
    cdef int64_t panel = vectors_of(plan, targets.first) // job.width, pitch = job.width * plan.lanes
    cdef Block following
    enter_block(plan, space, group_item // plan.teams, False)
    stage(
        plan, &plan.source, sources, space.block.source_offset, &space.source_pieces, space.source,
        plan.source_pitch,
    )
    locate(plan, (group_item + 1) // plan.teams, &following)
    sources.team = (team + 1) % plan.teams
    space.upcoming[0] = runs_of(plan, &plan.target, targets, space.block.target_offset, &space.target_pieces)
    space.upcoming[1] = runs_of(plan, &plan.source, sources, following.source_offset, &space.source_pieces)

    cdef Product product = Product(
        space.source, space.windows, NULL, space.positions, 0, NULL, pitch, job.width, job.panel_rows * pitch,
        NULL, plan.phases * plan.target_pitch, vectors_of(plan, targets.count), False, &space.upcoming[0],
    )
    cdef int64_t row = 0
    cdef Squares tiles, points
    if plan.winograd:
        tiles, points = source_tiles(plan, space), points_from(plan, space, 1)
        plan.loops.winograd[<int>WINOGRAD_INPUT](&points, &tiles, space.positions, vectors_of(plan, sources.count))
        product.rows, product.steps = space.tile_offsets, space.channel_offsets
        product.depth, product.c_pitch = sources.count, space.tile_pitch
        for point in range(POINTS):  # each result replaces the operand before, which is still in the cache
            product.a, product.c = point_at(plan, space, point + 1), point_at(plan, space, point)
            product.b = panel_at(job, team, panel, point * sources.count)
            multiply(plan, &product)
        tiles, points = target_tiles(plan, space), points_from(plan, space, 0)
        if not plan.loops.winograd[<int>WINOGRAD_OUTPUT](&tiles, &points, space.positions, product.vectors):
            job.not_finite = True
    else:
        for phase in range(plan.phases):
            product.steps, product.depth = job.taps.offsets + row, job.taps.ends[phase] - row
            product.b = panel_at(job, team, panel, row)
            product.c = space.target + phase * plan.target_pitch * plan.size
            multiply(plan, &product)
            row += product.depth
    unstage(
        plan, &plan.target, targets, space.block.target_offset, &space.target_pieces, space.target,
        plan.target_pitch, &job.bias if job.bias.data else NULL,
    )


cdef size_t carve_weights(size_t cursor, Job* job) noexcept:
    cdef const Plan* plan = &job.plan
    carve_taps(&cursor, plan, &job.taps)
    job.packed = <char*>cursor
    return <size_t>panel_at(job, plan.teams, 0, 0)


cdef int correlate(const Array* target, const Array* source, const Array* weight, const Array* bias,
                   const ConvSettings* settings, bint backward, bint winograd_allowed) except -1:
    if element_count(target) == 0:
        return 0
    if element_count(source) == 0:
        return fill_channels(target, bias)
    cdef Job job
    cdef Plan* plan = &job.plan
    describe_job(&job, target, source, weight, bias, settings, backward, winograd_allowed)
    cdef int64_t sources = plan.source.count, targets = plan.target.count, threads = thread_count()
    job.parts, job.width = 0, panel_width(plan, vectors_of(plan, targets))
    job.panels = ceil_div(vectors_of(plan, targets), job.width)
    job.panel_rows = (POINTS if plan.winograd else plan.taps) * sources

    # The order of no sum depends on these cuts. Channels are sliced only for want of blocks.
    cdef int64_t blocks_wanted = ceil_div(BLOCKS_PER_THREAD * threads, plan.teams)
    cut(plan, sources, targets, blocks_wanted)
    cdef int64_t slice_panels = ceil_div(job.panels, ceil_div(threads, plan.blocks * plan.teams))
    plan.target_slice = slice_panels * job.width * plan.per_vector
    job.target_slices = ceil_div(job.panels, slice_panels)

    cdef size_t size = carve_weights(0, &job)
    cdef void* memory = allocate(size)
    try:
        carve_weights(<size_t>memory, &job)
        list_taps(plan, sources, job.weight_stride, &job.taps)
        run_ranges(plan.teams * job.panels, 32 * job.panel_rows * job.width, pack_panels, &job)
        run(&job, correlate_block, plan.blocks * plan.teams * job.target_slices)
    finally:
        release(memory, size)
    return correlate(target, source, weight, bias, settings, backward, False) if job.not_finite else 0


cdef int conv(const Array* out, const Array* x, const Array* weight, const Array* bias,
              const ConvSettings* settings) except -1:
    return correlate(out, x, weight, bias, settings, False, True)


cdef int conv_input_gradient(const Array* grad_x, const Array* grad_out, const Array* weight, const Array* bias,
                             const ConvSettings* settings) except -1:
    return correlate(grad_x, grad_out, weight, bias, settings, True, True)


# The weight's gradient

cdef inline int64_t block_in_turn(const Plan* plan, int64_t turn) noexcept nogil:
    """Goes through the images first, so that the outline of the blocks seldom changes."""
    cdef int64_t batches = plan.axes[0].blocks
    return turn % batches * (plan.blocks // batches) + turn // batches


cdef void add_block(const Job* job, Workspace* space, Slice sources, Slice targets,
                    bint accumulate) noexcept nogil:
    """Adds a staged block's share to the sums, whose rows are in the order of the taps or the points."""
    cdef const Plan* plan = &job.plan
    cdef int64_t first = 0, point, pitch = plan.target_pitch, vectors = vectors_of(plan, targets.count)
    cdef int64_t width = panel_width(plan, vectors)
    cdef Product product = Product(
        space.source, space.taps.offsets, NULL, plan.taps * sources.count, 0, NULL, pitch, width,
        width * plan.lanes, space.sums, pitch, vectors, accumulate, &space.upcoming[0],
    )
    cdef Squares tiles, points
    if not plan.winograd:
        while first < space.positions:
            product.steps, product.depth = space.windows + first, min(space.positions - first, <int64_t>SUM_DEPTH)
            product.b = space.target + first * pitch * plan.size
            multiply(plan, &product)
            first, product.accumulate = first + product.depth, True
        return
    tiles, points = source_tiles(plan, space), points_from(plan, space, 0)
    plan.loops.winograd[<int>WINOGRAD_INPUT](&points, &tiles, space.positions, vectors_of(plan, sources.count))
    tiles, points = target_tiles(plan, space), points_from(plan, space, POINTS)
    plan.loops.winograd[<int>WINOGRAD_OUTPUT_GRADIENT](&points, &tiles, space.positions, vectors)
    product.rows, product.height = space.channel_offsets, sources.count
    product.steps, product.depth, product.b_pitch = space.tile_offsets, space.positions, space.tile_pitch
    for point in range(POINTS):
        product.a, product.b = point_at(plan, space, point), point_at(plan, space, POINTS + point)
        product.c = space.sums + point * sources.count * pitch * plan.size
        multiply(plan, &product)


cdef void sum_part(Job* job, Workspace* space, int64_t item) noexcept nogil:
    """One part of the blocks, for one slice of the weight and, with the first such slice, of the bias."""
    cdef const Plan* plan = &job.plan
    cdef int64_t slices = job.source_slices * job.target_slices, pitch = plan.target_pitch
    cdef int64_t team = item // slices % plan.teams, part = item // slices // plan.teams, turn
    cdef Slice sources = slice_of(team, item % job.source_slices, plan.source_slice, plan.source.count)
    cdef Slice targets = slice_of(team, item % slices // job.source_slices, plan.target_slice, plan.target.count)
    cdef int64_t vectors = vectors_of(plan, targets.count), first_turn = part * plan.blocks // job.parts
    cdef int64_t rows = (POINTS if plan.winograd else plan.taps) * sources.count
    cdef char* totals = space.sums + rows * pitch * plan.size
    cdef bint with_bias = job.bias.data != NULL and sources.first == 0
    cdef Block following
    list_taps(plan, sources.count, job.weight_stride, &space.taps)
    memset(totals, 0, pitch * plan.size)
    for turn in range(first_turn, (part + 1) * plan.blocks // job.parts):
        enter_block(plan, space, block_in_turn(plan, turn), True)
        stage(
            plan, &plan.source, sources, space.block.source_offset, &space.source_pieces, space.source,
            plan.source_pitch,
        )
        stage(plan, &plan.target, targets, space.block.target_offset, &space.target_pieces, space.target, pitch)
        locate(plan, block_in_turn(plan, turn + 1), &following)
        space.upcoming[0] = runs_of(plan, &plan.source, sources, following.source_offset, &space.source_pieces)
        space.upcoming[1] = runs_of(plan, &plan.target, targets, following.target_offset, &space.target_pieces)
        if with_bias:
            plan.arithmetic.add_rows(totals, space.target, space.positions * plan.phases, pitch, vectors)
        add_block(job, space, sources, targets, turn > first_turn)

    cdef Squares filters = filters_at(space.sums, 3, sources.count, pitch)
    cdef Squares points = filters_at(space.sums, WIDE_TILE, sources.count, pitch)
    if plan.winograd:
        if not plan.loops.winograd[<int>WINOGRAD_WEIGHT_GRADIENT](&filters, &points, sources.count, vectors):
            job.not_finite = True
    cdef int64_t offset = part * plan.groups * job.weight.group_stride + sources.first * job.weight_stride
    unstage(plan, &job.weight, targets, offset, &space.taps.pieces, space.sums, pitch, NULL)
    cdef Piece piece
    cdef Pieces single = Pieces(&piece, 1)
    if with_bias:
        piece.offset, piece.count, piece.rows[0] = 0, 1, 0
        unstage(plan, &job.bias, targets, part * plan.groups * job.bias.group_stride, &single, totals, pitch, NULL)


cdef Array as_matrix(const Array* array, int64_t rows) noexcept:
    """`rows` consecutive arrays like this one."""
    cdef Array matrix
    matrix.data, matrix.dtype, matrix.ndim = array.data, array.dtype, 2
    matrix.shape[0], matrix.shape[1] = rows, element_count(array)
    matrix.strides[0], matrix.strides[1] = matrix.shape[1], 1
    return matrix


cdef int add_parts(const Array* total, const Channels* partial, int64_t parts) except -1:
    cdef Array out = as_matrix(total, 1), addends = as_matrix(total, parts)
    addends.data, addends.dtype = partial.data, partial.dtype
    return CPU.kernels.reduce(SUM, &out, &addends, 1)


cdef int sum_blocks(const Array* grad_weight, const Array* grad_bias, const Array* grad_out, const Array* x,
                    const ConvSettings* settings, bint winograd_allowed) except -1:
    cdef Job job
    cdef Plan* plan = &job.plan
    describe_job(&job, grad_out, x, grad_weight, grad_bias, settings, False, winograd_allowed)
    cdef int64_t side = 16 * plan.per_vector, taps = POINTS if plan.winograd else plan.taps
    while side > plan.per_vector and (
        taps * min(side, plan.source.count) * vectors_of(plan, min(side, plan.target.count)) * plan.lanes
        * plan.size > SUMS_BYTES
    ):
        side //= 2
    job.source_slices, job.target_slices = ceil_div(plan.source.count, side), ceil_div(plan.target.count, side)
    cdef int64_t slices = plan.teams * job.source_slices * job.target_slices
    cdef int64_t fewest_pixels = FEWEST_PART_PIXELS * (2 if plan.winograd else 1)
    cdef int64_t parts = max(min(ceil_div(ITEMS_WANTED, slices), plan.pixels // fewest_pixels), 1)
    cut(plan, min(side, plan.source.count), min(side, plan.target.count), parts)
    job.parts = <int64_t>1 << (bit_length(min(parts, plan.blocks)) - 1)

    cdef int64_t weight_bytes = job.parts * element_count(grad_weight) * plan.size
    cdef size_t size = weight_bytes + job.parts * grad_weight.shape[0] * plan.size
    cdef char* memory = <char*>allocate(size) if job.parts > 1 else NULL
    if memory:
        job.weight.data, job.bias.data = memory, memory + weight_bytes if grad_bias else NULL
        job.weight.dtype = job.bias.dtype = plan.wide
    try:
        run(&job, sum_part, job.parts * slices)
        if memory and not job.not_finite:
            add_parts(grad_weight, &job.weight, job.parts)
            if grad_bias:
                add_parts(grad_bias, &job.bias, job.parts)
    finally:
        if memory:
            release(memory, size)
    return sum_blocks(grad_weight, grad_bias, grad_out, x, settings, False) if job.not_finite else 0


cdef int conv_weight_gradient(const Array* grad_weight, const Array* grad_out, const Array* x,
                              const Array* grad_bias, const ConvSettings* settings) except -1:
    if element_count(x) and element_count(grad_out):
        return sum_blocks(grad_weight, grad_bias, grad_out, x, settings, True)
    return fill_channels(grad_weight, NULL)


CPU.kernels.conv = conv
CPU.kernels.conv_input_gradient = conv_input_gradient
CPU.kernels.conv_weight_gradient = conv_weight_gradient
