"""Convolutions and their two gradients.

A block of pixels is staged with its channels last and its padding written out. Every window is then the same
list of offsets from its first pixel, so products read windows where they lie, and none is ever copied.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.conv_blocks cimport (
    Region, Slice, Workspace, enter_block, lay_out, region_of, runs_of, source_region, source_slice, stage,
    target_region, target_slice, unstage, weight_region, weight_runs,
)
from lightgrad._core.cpu.conv_loops cimport WINOGRAD_OUTPUT, WINOGRAD_WEIGHT, WINOGRAD_WEIGHT_GRADIENT, Piece
from lightgrad._core.cpu.conv_plan cimport (
    Channels, Plan, cut_correlation, cut_weight_gradient, describe, products_of, vectors_of,
)
from lightgrad._core.cpu.conv_products cimport (
    add_to_target, add_to_weights, map_pixels, map_weights, weight_row,
)
from lightgrad._core.cpu.conv_reshaping cimport (
    as_channels, groups_to_add, packed_as, packed_at, phases_to_split, split_phases, swap_first_axes,
)
from lightgrad._core.cpu.conv_tables cimport Block, Pieces, list_taps, locate
from lightgrad._core.cpu.ranges cimport THREADED_COST, UNLOCKED_COST
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport FLOAT32, SUM, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport (
    NEW_HELPER, OWNER, Role, parallel_for, parallel_for_unlocked, share_loop, thread_count, thread_scratch,
)
from lightgrad._core.kernels.table cimport ConvSettings


cdef enum:
    MOST_SCRATCH_BYTES = 1 << 23  # that a thread keeps

# Says whether its results can be used, which by Winograd's method they cannot unless they are finite.
ctypedef bint (*ItemFunction)(const Plan* plan, Workspace* space, int64_t item) noexcept nogil

cdef struct Job:
    const Plan* plan
    ItemFunction function
    int64_t items, chunks, workspace_bytes
    char* workspaces  # one for each chunk, if they are too large for the threads' own scratch memory
    bint out_of_memory, unusable

cdef struct Chunk:
    Job* job
    int64_t first
    Workspace* space  # NULL for the scratch memory of whichever thread takes an item


# Sharing items among threads

cdef Workspace* workspace_for(const Chunk* chunk, bint is_new) noexcept nogil:
    cdef Job* job = chunk.job
    cdef Workspace* space = chunk.space if chunk.space else <Workspace*>thread_scratch(job.workspace_bytes)
    if space == NULL:
        job.out_of_memory = True
    elif is_new:
        lay_out(job.plan, space, <size_t>space)
    return space


cdef void run_items(void* context, int64_t start, int64_t stop, Role role) noexcept nogil:
    cdef const Chunk* chunk = <const Chunk*>context
    cdef Job* job = chunk.job
    cdef Workspace* space = workspace_for(chunk, role == NEW_HELPER)
    cdef int64_t item
    for item in range(chunk.first + start, chunk.first + stop):
        if not (job.out_of_memory or job.unusable or job.function(job.plan, space, item)):
            job.unusable = True


cdef void run_chunk(void* context, int64_t index) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Chunk chunk = Chunk(job, index * job.items // job.chunks, NULL)
    cdef int64_t count = (index + 1) * job.items // job.chunks - chunk.first
    if job.workspaces:
        chunk.space = <Workspace*>(job.workspaces + index * job.workspace_bytes)
    workspace_for(&chunk, True)
    if job.workspaces:
        run_items(&chunk, 0, count, OWNER)
    else:
        share_loop(count, run_items, &chunk)


cdef double cost_of(const Plan* plan) noexcept:
    """In the units of ranges.pxd. A multiply-add of vectors counts 2, and staging a vector 32."""
    cdef int64_t sources = vectors_of(plan, plan.source.count), targets = vectors_of(plan, plan.target.count)
    cdef double of_pixel = 2.0 * plan.taps * plan.source.count * targets + 32 * (sources + targets)
    return of_pixel * plan.pixels * plan.teams


cdef bint run(const Plan* plan, ItemFunction function, int64_t items) except -1:
    """Says whether the results can be used."""
    cdef Workspace measured
    cdef size_t size = lay_out(plan, &measured, 0)
    cdef double cost = cost_of(plan)
    cdef int64_t chunks = min(items, thread_count()) if cost >= <double>THREADED_COST else 1
    cdef Job job = Job(plan, function, items, chunks, size, NULL, False, False)
    if size > MOST_SCRATCH_BYTES:
        job.workspaces = <char*>allocate(chunks * size)
    if cost < <double>UNLOCKED_COST:
        parallel_for(chunks, run_chunk, &job)
    else:
        parallel_for_unlocked(chunks, run_chunk, &job)
    if job.workspaces:
        release(job.workspaces, chunks * size)
    if job.out_of_memory:
        raise MemoryError(f"convolution: cannot allocate {size} bytes for a thread")
    return not job.unusable


cdef int fill_channels(const Array* out, const Array* values) except -1:
    """With one value for each index of axis 1, or with zeros if `values` is NULL."""
    cdef float zero = 0
    cdef Array spread = out[0]
    spread.data, spread.dtype = <char*>&zero, FLOAT32
    memset(spread.strides, 0, sizeof(spread.strides))
    if values:
        spread.data, spread.dtype, spread.strides[1] = values.data, values.dtype, 1
    return CPU.kernels.copy(out, &spread)


cdef int copy_packed(const Array* array, char* data) except -1:
    cdef Array packed = packed_at(array[0], data)
    return CPU.kernels.copy(&packed, array)


# The output, and the input's gradient

cdef bint correlate_block(const Plan* plan, Workspace* space, int64_t item) noexcept nogil:
    """One block, for one slice of the target."""
    cdef int64_t number = item // plan.blocks, team = number // plan.target_slices, turn
    cdef Slice targets = target_slice(plan, team, number % plan.target_slices)
    cdef Slice sources, next_sources
    cdef Block following
    enter_block(plan, space, item % plan.blocks)
    for turn in range(plan.source_slices):
        sources = source_slice(plan, team, turn)
        if space.weights_number != number * plan.source_slices + turn:
            space.weights_number = number * plan.source_slices + turn
            list_taps(plan, sources.count, &space.taps)
            stage(plan, weight_region(plan, space, sources, targets))
            if plan.winograd:
                map_weights(plan, space, WINOGRAD_WEIGHT, sources.count, targets.count)
        stage(plan, source_region(plan, space, &space.block, sources))

        following = space.block
        next_sources = source_slice(plan, team, (turn + 1) % plan.source_slices)
        if next_sources.first == 0:
            locate(plan, item + 1, &following)
            next_sources.team = (item + 1) // plan.blocks // plan.target_slices % plan.teams
            space.upcoming[0] = runs_of(plan, target_region(plan, space, &space.block, targets))
        else:
            space.upcoming[0] = weight_runs(plan, next_sources, targets)
        space.upcoming[1] = runs_of(plan, source_region(plan, space, &following, next_sources))
        add_to_target(plan, space, sources.count, targets.count, turn > 0)
    if plan.winograd and not map_pixels(plan, space, WINOGRAD_OUTPUT, targets.count):
        return False
    unstage(plan, target_region(plan, space, &space.block, targets), plan.bias.data != NULL)
    return True


cdef bint looks_designed(const Array* weight) except -1:
    """Whether the first few 3 x 3 filters each repeat a value, as ones, blurs, masks and small integers do.

    Programs count with such filters and compare the results with 0, so they need exact sums. Learned ones
    never look like this.
    """
    cdef float taps[4][9]
    cdef Array corner = weight[0], sample
    cdef int number, tap
    corner.shape[0] = corner.shape[1] = 2
    sample = packed_at(corner, <char*>taps)
    sample.dtype = FLOAT32
    CPU.kernels.copy(&sample, &corner)
    for number in range(4):
        if len({taps[number][tap] for tap in range(9)}) == 9:
            return False
    return True


cdef int correlate_in_groups(const Array* target, const Array* source, const Array* weight, const Array* bias,
                             ConvSettings settings, bint backward, int64_t groups) except -1:
    """Gives each group of the source's channels a wide target of its own, and adds those up."""
    cdef int64_t images = target.shape[0], targets = target.shape[1], image = element_count(target) // images
    cdef DType wide = compute_dtype(target.dtype)
    cdef int64_t partial_bytes = groups * images * image * item_size(wide)
    cdef int64_t bias_bytes = groups * targets * item_size(wide), of_group
    cdef size_t spare_bytes = partial_bytes + bias_bytes + element_count(weight) * item_size(weight.dtype)
    cdef char* spare = <char*>allocate(spare_bytes)
    cdef Array partial = target[0], new_weight = weight[0], new_bias, split, total
    partial.dtype, partial.shape[1], settings.groups = wide, groups * targets, groups
    partial = packed_at(partial, spare)
    try:
        if not backward:
            of_group = element_count(weight) // (targets * groups)
            split = swap_first_axes(packed_as(weight.data, weight.dtype, targets, groups, of_group))
            new_weight.shape[0], new_weight.shape[1] = groups * targets, weight.shape[1] // groups
            new_weight = packed_at(new_weight, spare + partial_bytes + bias_bytes)
            copy_packed(&split, new_weight.data)
        if bias:  # which the first group adds
            new_bias = bias[0]
            new_bias.data, new_bias.dtype, new_bias.strides[0] = spare + partial_bytes, wide, 1
            memset(new_bias.data, 0, bias_bytes)
            CPU.kernels.copy(&new_bias, bias)
            new_bias.shape[0] *= groups
        correlate(&partial, source, &new_weight, &new_bias if bias else NULL, &settings, backward)
        split = swap_first_axes(packed_as(spare, wide, images, groups, image))
        total = packed_as(target.data, target.dtype, 1, images, image)
        CPU.kernels.reduce(SUM, &total, &split, 1)
    finally:
        release(spare, spare_bytes)
    return 0


cdef int correlate(const Array* target, const Array* source, const Array* weight, const Array* bias,
                   const ConvSettings* settings, bint backward) except -1:
    if element_count(target) == 0 or element_count(source) == 0:
        return fill_channels(target, bias)
    cdef Plan plan
    cdef int64_t groups
    for winograd_allowed in (True, False):
        describe(&plan, target, source, weight, bias, settings, backward, winograd_allowed)
        groups = groups_to_add(&plan)
        if groups > 1:
            return correlate_in_groups(target, source, weight, bias, settings[0], backward, groups)
        if plan.winograd and looks_designed(weight):
            continue
        cut_correlation(&plan, thread_count())
        if run(&plan, correlate_block, plan.teams * plan.target_slices * plan.blocks):
            return 0


cdef int conv(const Array* out, const Array* x, const Array* weight, const Array* bias,
              const ConvSettings* settings) except -1:
    return correlate(out, x, weight, bias, settings, False)


cdef int interleave(Array to, Array source, int axis, int64_t last_phases) except -1:
    """Copies phases to their pixels. Unless it is 0, the last position has only `last_phases`."""
    cdef int64_t whole = to.shape[axis] - (last_phases > 0), size = item_size(to.dtype)
    to.shape[axis] = source.shape[axis] = whole
    CPU.kernels.copy(&to, &source)
    if last_phases == 0:
        return 0
    to.data += whole * to.strides[axis] * size
    source.data += whole * source.strides[axis] * size
    to.shape[axis] = source.shape[axis] = 1
    to.shape[2] = source.shape[2] = last_phases
    return CPU.kernels.copy(&to, &source)


cdef int correlate_phases(const Array* target, const Array* source, const Array* weight, const Array* bias,
                          ConvSettings settings, int axis, int64_t phases) except -1:
    """A transposed convolution, with the phases of one axis as channels."""
    cdef Array split_target = split_phases(target, axis, phases)
    cdef Array split_weight = split_phases(weight, axis, phases)
    cdef Array new_target, new_weight, new_bias, repeated
    cdef int64_t size = item_size(target.dtype), channels = target.shape[1]
    cdef int64_t target_bytes = element_count(&split_target) * size
    cdef int64_t weight_bytes = element_count(weight) * size
    cdef size_t spare_bytes = target_bytes + weight_bytes + channels * phases * size
    cdef char* spare = <char*>allocate(spare_bytes)
    settings.stride[axis - 2] = max(settings.stride[axis - 2] // phases, 1)
    settings.padding[axis - 2] //= phases
    try:
        new_target = as_channels(split_target, spare)
        if target.shape[axis] % phases:
            new_target.data = spare
        new_weight = as_channels(split_weight, spare + target_bytes)
        if new_weight.data != weight.data:
            copy_packed(&split_weight, new_weight.data)
        if bias:
            repeated = bias[0]
            repeated.ndim, repeated.shape[0], repeated.shape[1] = 2, channels, phases
            repeated.strides[0], repeated.strides[1] = 1, 0
            new_bias = packed_at(repeated, spare + target_bytes + weight_bytes)
            CPU.kernels.copy(&new_bias, &repeated)
            new_bias.ndim, new_bias.shape[0], new_bias.strides[0] = 1, channels * phases, 1
        conv_input_gradient(&new_target, source, &new_weight, &new_bias if bias else NULL, &settings)
        if new_target.data != target.data:
            interleave(split_target, packed_at(split_target, spare), axis + 1, target.shape[axis] % phases)
    finally:
        release(spare, spare_bytes)
    return 0


cdef int conv_input_gradient(const Array* grad_x, const Array* grad_out, const Array* weight,
                             const Array* bias, const ConvSettings* settings) except -1:
    cdef int64_t phases
    cdef int axis
    for axis in range(2, grad_x.ndim if element_count(grad_x) and element_count(grad_out) else 0):
        phases = phases_to_split(grad_x, grad_out, weight, settings, axis)
        if phases > 1:
            return correlate_phases(grad_x, grad_out, weight, bias, settings[0], axis, phases)
    return correlate(grad_x, grad_out, weight, bias, settings, True)


# The weight's gradient

cdef bint sum_part(const Plan* plan, Workspace* space, int64_t item) noexcept nogil:
    """One part of the blocks, for one slice of the weight and, with the first such slice, of the bias."""
    cdef int64_t slices = plan.source_slices * plan.target_slices, pitch = plan.target_pitch
    cdef int64_t team = item // slices % plan.teams, part = item // slices // plan.teams
    cdef int64_t number, first = part * plan.blocks // plan.parts
    cdef Slice sources = source_slice(plan, team, item % plan.source_slices)
    cdef Slice targets = target_slice(plan, team, item % slices // plan.source_slices)
    cdef char* totals = weight_row(plan, space, products_of(plan) * sources.count)
    cdef bint with_bias = plan.bias.data != NULL and sources.first == 0
    cdef Block following
    list_taps(plan, sources.count, &space.taps)
    memset(totals, 0, pitch * plan.size)
    for number in range(first, (part + 1) * plan.blocks // plan.parts):
        enter_block(plan, space, number)
        stage(plan, source_region(plan, space, &space.block, sources))
        stage(plan, target_region(plan, space, &space.block, targets))
        locate(plan, number + 1, &following)
        space.upcoming[0] = runs_of(plan, source_region(plan, space, &following, sources))
        space.upcoming[1] = runs_of(plan, target_region(plan, space, &following, targets))
        if with_bias:
            plan.arithmetic.add_rows(
                totals, space.target, space.positions * plan.phases, pitch, vectors_of(plan, targets.count)
            )
        add_to_weights(plan, space, sources.count, targets.count, number > first)
    if plan.winograd and not map_weights(plan, space, WINOGRAD_WEIGHT_GRADIENT, sources.count, targets.count):
        return False

    cdef Region region = weight_region(plan, space, sources, targets)
    region.offset += part * plan.groups * plan.weight.group_stride
    unstage(plan, region, False)
    cdef Piece piece
    cdef Pieces single = Pieces(&piece, 1)
    if with_bias:
        piece.offset, piece.count, piece.rows[0] = part * plan.groups * plan.bias.group_stride, 1, 0
        unstage(plan, region_of(&plan.bias, targets, 0, &single, totals, pitch), False)
    return True


cdef int add_parts(const Array* total, const Channels* partial, int64_t parts) except -1:
    cdef Array out = packed_as(total.data, total.dtype, 1, 1, element_count(total))
    cdef Array addends = packed_as(partial.data, partial.dtype, parts, 1, element_count(total))
    return CPU.kernels.reduce(SUM, &out, &addends, 1)


cdef bint sum_parts(Plan* plan, const Array* grad_weight, const Array* grad_bias) except -1:
    cdef int64_t items = plan.parts * plan.teams * plan.source_slices * plan.target_slices
    if plan.parts == 1:
        return run(plan, sum_part, items)
    cdef size_t weight_bytes = plan.parts * element_count(grad_weight) * plan.size
    cdef size_t size = weight_bytes + plan.parts * grad_weight.shape[0] * plan.size
    plan.weight.data = <char*>allocate(size)
    plan.weight.dtype = plan.bias.dtype = plan.wide
    if grad_bias:
        plan.bias.data = plan.weight.data + weight_bytes
    try:
        if not run(plan, sum_part, items):
            return False
        add_parts(grad_weight, &plan.weight, plan.parts)
        if grad_bias:
            add_parts(grad_bias, &plan.bias, plan.parts)
        return True
    finally:
        release(plan.weight.data, size)


cdef int conv_weight_gradient(const Array* grad_weight, const Array* grad_out, const Array* x,
                              const Array* grad_bias, const ConvSettings* settings) except -1:
    if element_count(x) == 0 or element_count(grad_out) == 0:
        return fill_channels(grad_weight, NULL)
    cdef Plan plan
    for winograd_allowed in (True, False):
        describe(&plan, grad_out, x, grad_weight, grad_bias, settings, False, winograd_allowed)
        cut_weight_gradient(&plan)
        if sum_parts(&plan, grad_weight, grad_bias):
            return 0


CPU.kernels.conv = conv
CPU.kernels.conv_input_gradient = conv_input_gradient
CPU.kernels.conv_weight_gradient = conv_weight_gradient
