# The geometry of a convolution, its choice of method, and how it is cut into blocks.
#
# A target is computed from a source: the output from the input, or, `backward`, the input's gradient from the
# output's. Along each axis, tap t of position p reads the source at p * step + shift_of(t), and adds to the
# target at p * spread + phase_of(t % period). So strides cost nothing in either direction.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.conv_loops cimport MAX_LANES, Arithmetic, Loops, loops_for
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport CACHE_LINE, Array, compute_dtype, item_size
from lightgrad._core.kernels.codes cimport FLOAT32, DType
from lightgrad._core.kernels.table cimport ConvSettings


cdef enum:
    AXES = 4  # images, depth, height and width; those that a problem lacks have size 1
    DEPTH = 1
    HEIGHT = 2
    WIDTH = 3

    BLOCK_BYTES = 1 << 17  # what a block should stage, to stay in the second-level cache
    MOST_BLOCK_BYTES = 1 << 20  # with the margins that its windows need
    FEWEST_POSITIONS = 64  # of a block, to repay reading the weights
    MOST_POSITIONS = 1024
    FEWEST_LINES = 8  # of a block whose lines are cut, to repay its margins
    BLOCKS_PER_THREAD = 4
    WEIGHT_BYTES = 5 << 17  # of the staged weights, or of their gradient
    FEWEST_SLICE_BYTES = 256  # of a staged row of the target, to repay staging the source for each slice

    # The weight's gradient is summed in parts, whose number must not depend on the threads.
    ITEMS_WANTED = 32
    FEWEST_PART_PIXELS = 512

    TILE = 4  # the side of a tile of outputs in Winograd's method
    WIDE_TILE = 6  # and of its inputs
    POINTS = WIDE_TILE * WIDE_TILE
    FEWEST_WINOGRAD_CHANNELS = 16  # to repay transforming the pixels
    FEWEST_TILES = 16  # and the weights

cdef struct Axis:
    int64_t source_size, source_stride, target_size, target_stride
    int64_t taps, stride, dilation, padding
    int64_t positions, step, spread, period
    int64_t phases  # staged rows of the target for each position
    int64_t lowest, span  # of the shifts
    int64_t block, blocks  # positions in a block, and how many blocks that makes
    bint apart  # each tap's pixels are staged by themselves, since the range that holds all would be longer
    int64_t extent, row_stride  # of a block's staged source

# Where a tensor keeps its channels.
cdef struct Channels:
    char* data
    DType dtype
    int64_t count, stride, group_stride

cdef struct Plan:
    const Loops* loops
    const Arithmetic* arithmetic
    DType wide
    int64_t size  # of a wide element
    bint backward, winograd
    Axis axes[AXES]
    Channels source, target
    Channels weight, bias  # by target channel; the bias has no data if there is none
    int64_t weight_stride  # from one source channel to the next
    int64_t taps, phases, positions, pixels, blocks  # products over the axes; `pixels` is of the target

    # A vector holds neighbouring channels of one group, or, `lanewise`, one channel of neighbouring groups.
    bint lanewise
    int64_t lanes, groups
    int64_t team_size, teams  # a team is the groups that share vectors
    int64_t per_vector  # channels of a group

    # What is staged at one time is a block, for a slice of a team's channels.
    int64_t source_slice, source_slices, target_slice, target_slices
    int64_t parts  # of the blocks, for the weight's gradient; 0 for the other two kernels
    int64_t source_pitch, target_pitch  # of staged rows
    int64_t block_positions, source_rows, target_rows


cdef inline int64_t shift_of(const Plan* plan, const Axis* axis, int64_t tap) noexcept nogil:
    cdef int64_t reach = tap * axis.dilation - axis.padding
    if not plan.backward:
        return reach
    return -(reach // axis.stride) if reach >= 0 else ceil_div(-reach, axis.stride)


cdef inline int64_t phase_of(const Plan* plan, const Axis* axis, int64_t number) noexcept nogil:
    if plan.winograd or axis.spread == 1:
        return number
    return shift_of(plan, axis, number) * axis.stride + number * axis.dilation - axis.padding


cdef inline int64_t vectors_of(const Plan* plan, int64_t channels) noexcept nogil:
    return ceil_div(channels, plan.per_vector)


cdef inline int64_t pitch_for(const Plan* plan, int64_t channels) noexcept nogil:
    """Long rows get an odd number of cache lines, so that they do not crowd into a few sets."""
    cdef int64_t pitch = vectors_of(plan, channels) * plan.lanes
    cdef int64_t lines = ceil_div(pitch * plan.size, CACHE_LINE)
    return pitch if lines < 4 else (lines | 1) * CACHE_LINE // plan.size


cdef inline int64_t products_of(const Plan* plan) noexcept nogil:
    """Of a position, for one pair of channels."""
    return <int64_t>POINTS if plan.winograd else plan.taps


cdef inline int64_t floor_power_of_two(int64_t number) noexcept:
    while number & (number - 1):
        number &= number - 1
    return number


cdef inline int64_t gcd(int64_t a, int64_t b) noexcept:
    while b:
        a, b = b, a % b
    return a


cdef inline void describe_axis(const Plan* plan, Axis* axis) noexcept:
    cdef int64_t first = shift_of(plan, axis, 0), last = shift_of(plan, axis, axis.taps - 1)
    axis.lowest, axis.span = min(first, last), max(first, last) - min(first, last) + 1
    axis.step, axis.spread = 1 if plan.backward else axis.stride, axis.stride if plan.backward else 1
    axis.period = axis.stride // gcd(axis.stride, axis.dilation) if plan.backward else 1
    axis.phases = min(axis.period, axis.taps)
    axis.positions = ceil_div(axis.target_size, axis.spread)


cdef inline bint suits_winograd(const Plan* plan) noexcept:
    cdef const Axis* axes = &plan.axes[0]
    cdef int64_t tiles = axes[0].positions * axes[DEPTH].positions
    cdef int index
    for index in range(HEIGHT, AXES):
        if axes[index].taps != 3 or axes[index].stride != 1 or axes[index].dilation != 1:
            return False
        tiles *= ceil_div(axes[index].positions, TILE)
    return (
        plan.wide == FLOAT32 and not plan.lanewise and axes[DEPTH].taps == 1 and axes[DEPTH].stride == 1
        and min(plan.source.count, plan.target.count) >= FEWEST_WINOGRAD_CHANNELS
        and tiles >= FEWEST_TILES and 2 * plan.pixels >= tiles * TILE * TILE
    )


cdef inline void describe(Plan* plan, const Array* target, const Array* source, const Array* weight,
                          const Array* bias, const ConvSettings* settings, bint backward,
                          bint winograd_allowed) noexcept:
    """All but the slices and the blocks. No array is empty."""
    cdef int index, dimension
    cdef Axis* axis
    plan.loops, plan.wide = loops_for(current_isa()), compute_dtype(source.dtype)
    plan.arithmetic, plan.size = plan.loops.arithmetic[<int>plan.wide], item_size(plan.wide)
    plan.backward, plan.groups, plan.lanes = backward, settings.groups, plan.arithmetic.lanes

    cdef int64_t source_stride = 1, target_stride = 1
    for index in range(WIDTH, 0, -1):
        axis, dimension = &plan.axes[index], source.ndim - AXES + index
        axis.source_stride, axis.target_stride = source_stride, target_stride
        axis.source_size = axis.target_size = axis.taps = axis.stride = axis.dilation = 1
        axis.padding = 0
        if dimension >= 2:
            axis.source_size, axis.target_size = source.shape[dimension], target.shape[dimension]
            axis.taps, axis.stride = weight.shape[dimension], settings.stride[dimension - 2]
            axis.dilation, axis.padding = settings.dilation[dimension - 2], settings.padding[dimension - 2]
        source_stride, target_stride = source_stride * axis.source_size, target_stride * axis.target_size
    axis = &plan.axes[0]
    axis.source_size = axis.target_size = source.shape[0]
    axis.source_stride, axis.target_stride = source.shape[1] * source_stride, target.shape[1] * target_stride
    axis.taps, axis.stride, axis.dilation, axis.padding = 1, 1, 1, 0

    cdef int64_t sources = source.shape[1] // plan.groups, targets = target.shape[1] // plan.groups
    plan.source = Channels(source.data, source.dtype, sources, source_stride, sources * source_stride)
    plan.target = Channels(target.data, target.dtype, targets, target_stride, targets * target_stride)
    plan.pixels = source.shape[0] * target_stride
    # Lanewise products load twice as much, so they must save a third of the multiply-adds.
    plan.lanewise = (
        3 * ceil_div(plan.groups, plan.lanes) * targets <= 2 * plan.groups * ceil_div(targets, plan.lanes)
    )
    plan.team_size = plan.lanes if plan.lanewise else 1
    plan.teams, plan.per_vector = ceil_div(plan.groups, plan.team_size), plan.lanes // plan.team_size

    for index in range(AXES):
        describe_axis(plan, &plan.axes[index])
    plan.winograd = winograd_allowed and suits_winograd(plan)
    plan.taps = plan.phases = plan.positions = 1
    for index in range(AXES):
        axis = &plan.axes[index]
        if plan.winograd and index >= HEIGHT:  # a position is then a tile
            axis.step = axis.spread = axis.phases = TILE
            axis.positions, axis.span = ceil_div(axis.target_size, TILE), WIDE_TILE
        plan.taps *= axis.taps
        plan.phases *= axis.phases
        plan.positions *= axis.positions

    cdef int64_t outer = weight.shape[1] * plan.taps, inner = plan.taps
    plan.weight = Channels(
        weight.data, weight.dtype, targets, inner if backward else outer, sources * targets * plan.taps
    )
    plan.weight_stride, plan.parts = outer if backward else inner, 0
    plan.bias = Channels(NULL, weight.dtype, targets, 1, targets)
    if bias:
        plan.bias.data, plan.bias.dtype = bias.data, bias.dtype


cdef inline double shape_blocks(Plan* plan, int64_t wanted) noexcept:
    """Makes blocks of up to `wanted` positions, and gives about the bytes that one needs."""
    cdef int64_t most, whole_range, lines = plan.axes[DEPTH].positions * plan.axes[HEIGHT].positions
    cdef double targets = 1
    cdef Axis* axis
    cdef int index
    plan.blocks = plan.block_positions = plan.source_rows = 1
    for index in range(WIDTH, -1, -1):
        axis, most = &plan.axes[index], wanted // plan.block_positions
        if index == WIDTH:  # lines are cut only if they are long, since short runs of memory are slow
            most = min(most, max(most * axis.step // min(lines, <int64_t>FEWEST_LINES), 64) // axis.step)
        axis.blocks = ceil_div(axis.positions, max(most, 1))
        axis.block = ceil_div(axis.positions, axis.blocks)
        if index == WIDTH and axis.blocks > 1 and axis.block > 4 * MAX_LANES:  # into whole pieces
            axis.block = ceil_div(axis.block, MAX_LANES) * MAX_LANES
            axis.blocks = ceil_div(axis.positions, axis.block)
        whole_range = (axis.block - 1) * axis.step + axis.span
        axis.apart = <double>axis.taps * axis.block < whole_range and not (plan.winograd and index >= HEIGHT)
        axis.extent, axis.row_stride = axis.taps * axis.block if axis.apart else whole_range, plan.source_rows
        plan.source_rows *= axis.extent
        plan.block_positions *= axis.block
        plan.blocks *= axis.blocks
        targets *= min(axis.block * axis.spread, axis.target_size)
    plan.target_rows = plan.block_positions * plan.phases
    cdef double elements = <double>plan.source_rows * plan.source_pitch + plan.target_rows * plan.target_pitch
    return elements * plan.size + (plan.source_rows + targets) * sizeof(int64_t)


cdef inline void cut(Plan* plan, int64_t source_slice, int64_t target_slice, int64_t blocks_wanted) noexcept:
    plan.source_slice, plan.source_slices = source_slice, ceil_div(plan.source.count, source_slice)
    plan.target_slice, plan.target_slices = target_slice, ceil_div(plan.target.count, target_slice)
    plan.source_pitch = source_slice if source_slice < plan.per_vector else pitch_for(plan, source_slice)
    plan.target_pitch = pitch_for(plan, target_slice)
    cdef int64_t position_bytes = (plan.source_pitch + plan.target_pitch) * plan.phases * plan.size
    cdef int64_t wanted = min(BLOCK_BYTES // position_bytes, plan.positions // blocks_wanted)
    cdef int64_t fewest = <int64_t>FEWEST_TILES if plan.winograd else <int64_t>FEWEST_POSITIONS
    if plan.source_slices > 1 and not plan.parts:  # each block then stages the weights anew
        fewest *= 2 if plan.winograd else 4
    # The sides of images tend to be powers of two.
    wanted = floor_power_of_two(max(min(wanted, <int64_t>MOST_POSITIONS), fewest))
    while shape_blocks(plan, wanted) > <double>MOST_BLOCK_BYTES and wanted > FEWEST_TILES:
        wanted //= 2


cdef inline int64_t fitting(const Plan* plan, int64_t room, int64_t bytes_each, int64_t channels) noexcept:
    """The size of even slices, of whole vectors, of channels that take `bytes_each` in so much room."""
    cdef int64_t most = max(room // bytes_each // plan.per_vector, 1), vectors = vectors_of(plan, channels)
    return min(ceil_div(vectors, ceil_div(vectors, most)) * plan.per_vector, channels)


cdef inline int64_t weight_bytes(const Plan* plan, int64_t sources, int64_t targets) noexcept:
    return products_of(plan) * sources * vectors_of(plan, targets) * plan.lanes * plan.size


cdef inline void cut_correlation(Plan* plan, int64_t threads) noexcept:
    """Only the slices of the source bear on the order of a sum, and they do not depend on the threads."""
    cdef int64_t sources = plan.source.count, targets = plan.target.count
    cdef int64_t narrow = min(targets, FEWEST_SLICE_BYTES // plan.size // plan.team_size)
    if weight_bytes(plan, sources, narrow) <= WEIGHT_BYTES:
        targets = fitting(plan, WEIGHT_BYTES, weight_bytes(plan, sources, 1) // plan.per_vector, targets)
    else:
        sources, targets = fitting(plan, WEIGHT_BYTES // 2, weight_bytes(plan, 1, narrow), sources), narrow
    cdef int64_t slices = plan.teams * ceil_div(plan.target.count, targets)
    cut(plan, sources, targets, ceil_div(BLOCKS_PER_THREAD * threads, slices))
    if slices * plan.blocks < threads:
        cut(plan, sources, fitting(plan, targets, ceil_div(threads, slices * plan.blocks), targets), 1)


cdef inline void cut_weight_gradient(Plan* plan) noexcept:
    cdef int64_t side = 16 * plan.per_vector, sources = plan.source.count, targets = plan.target.count
    while side > plan.per_vector:
        if weight_bytes(plan, min(side, sources), min(side, targets)) <= WEIGHT_BYTES:
            break
        side //= 2
    sources, targets = fitting(plan, side, 1, sources), fitting(plan, side, 1, targets)
    cdef int64_t slices = ceil_div(plan.source.count, sources) * ceil_div(plan.target.count, targets)
    cdef int64_t most = plan.pixels // (FEWEST_PART_PIXELS * (2 if plan.winograd else 1))
    plan.parts = max(min(ceil_div(ITEMS_WANTED, plan.teams * slices), most), 1)
    cut(plan, sources, targets, plan.parts)
    plan.parts = floor_power_of_two(min(plan.parts, plan.blocks))
