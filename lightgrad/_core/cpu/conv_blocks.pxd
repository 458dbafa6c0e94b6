# One thread's memory for a convolution, and moving blocks between it and the tensors.

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.conv_loops cimport Piece, Runs, Transfer, TransferLoop
from lightgrad._core.cpu.conv_plan cimport AXES, POINTS, Channels, Plan, products_of
from lightgrad._core.cpu.conv_tables cimport (
    Block, Line, Pieces, Taps, list_source, list_target, list_windows, locate, most_source_pieces,
    most_target_pieces, target_extent,
)
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport CACHE_LINE, item_size


# Some channels of each group of a team.
cdef struct Slice:
    int64_t team, first, count

cdef struct Workspace:
    Block block
    int64_t positions
    int64_t* windows
    Line lines[AXES]
    Pieces source_pieces, target_pieces
    Taps taps
    Runs upcoming[2]

    char* source
    char* target
    char* weights  # or their gradient: a row like the target's for each product of a window, and one more
    int64_t weights_number  # which slices they are of

    # For Winograd's method: a matrix of tiles by channels for each point, and the offsets within one.
    char* points
    int64_t tile_pitch, point_stride
    int64_t* tile_offsets
    int64_t* channel_offsets


cdef inline Slice source_slice(const Plan* plan, int64_t team, int64_t number) noexcept nogil:
    cdef int64_t first = number * plan.source_slice
    return Slice(team, first, min(plan.source_slice, plan.source.count - first))


cdef inline Slice target_slice(const Plan* plan, int64_t team, int64_t number) noexcept nogil:
    cdef int64_t first = number * plan.target_slice
    return Slice(team, first, min(plan.target_slice, plan.target.count - first))


cdef inline void* carve(size_t* cursor, int64_t count, int64_t size) noexcept nogil:
    cdef size_t start = cursor[0]
    cursor[0] += ceil_div(count * size, CACHE_LINE) * CACHE_LINE
    return <void*>start


cdef inline int64_t* carve_table(size_t* cursor, int64_t entries) noexcept nogil:
    return <int64_t*>carve(cursor, entries, sizeof(int64_t))


cdef inline char* carve_rows(size_t* cursor, const Plan* plan, int64_t rows, int64_t pitch) noexcept nogil:
    """With the spare row, and a vector for the last store to run over into."""
    return <char*>carve(cursor, (rows + 1) * pitch + plan.lanes, plan.size)


cdef inline size_t lay_out(const Plan* plan, Workspace* space, size_t cursor) noexcept nogil:
    """Puts an empty workspace's arrays after its own place at `cursor`, and gives their end."""
    cdef int64_t count
    cdef int index
    carve(&cursor, 1, sizeof(Workspace))
    space.block.outline = space.weights_number = space.taps.channels = -1
    space.windows = carve_table(&cursor, plan.block_positions)
    for index in range(AXES):
        count = max(plan.axes[index].extent, target_extent(&plan.axes[index]))
        space.lines[index] = Line(carve_table(&cursor, count), carve_table(&cursor, count), 0)
    space.source_pieces.items = <Piece*>carve(&cursor, most_source_pieces(plan), sizeof(Piece))
    space.target_pieces.items = <Piece*>carve(&cursor, most_target_pieces(plan), sizeof(Piece))
    count = plan.source_slice * ceil_div(plan.taps, plan.lanes)
    space.taps.pieces.items = <Piece*>carve(&cursor, count, sizeof(Piece))
    space.taps.offsets = carve_table(&cursor, plan.taps * plan.source_slice)
    space.taps.ends = carve_table(&cursor, plan.phases)
    space.taps.first_rows = carve_table(&cursor, plan.taps)
    space.source = carve_rows(&cursor, plan, plan.source_rows, plan.source_pitch)
    space.target = carve_rows(&cursor, plan, plan.target_rows, plan.target_pitch)
    space.weights = carve_rows(&cursor, plan, products_of(plan) * plan.source_slice, plan.target_pitch)
    if plan.winograd:
        space.tile_pitch = max(plan.source_pitch, plan.target_pitch)
        count = ceil_div(plan.block_positions * space.tile_pitch * plan.size, CACHE_LINE)
        space.point_stride = (count | 1) * CACHE_LINE // plan.size
        space.points = <char*>carve(&cursor, 2 * POINTS * space.point_stride, plan.size)
        space.tile_offsets = carve_table(&cursor, plan.block_positions)
        space.channel_offsets = carve_table(&cursor, plan.source_slice)
    return cursor


cdef inline void enter_block(const Plan* plan, Workspace* space, int64_t number) noexcept nogil:
    cdef int64_t i, outline = space.block.outline, row_bytes = plan.target_pitch * plan.size
    locate(plan, number, &space.block)
    if space.block.outline == outline:
        return
    if plan.winograd and outline < 0:
        for i in range(plan.block_positions):
            space.tile_offsets[i] = i * space.tile_pitch
        for i in range(plan.source_slice):
            space.channel_offsets[i] = i
    space.positions = list_windows(plan, &space.block, space.windows)
    if list_source(plan, &space.block, space.lines, &space.source_pieces):
        memset(space.source, 0, plan.source_rows * plan.source_pitch * plan.size)
    if list_target(plan, &space.block, space.lines, &space.target_pieces) and plan.parts:
        memset(space.target, 0, plan.target_rows * row_bytes)
    memset(space.target + plan.target_rows * row_bytes, 0, row_bytes)


# Some pixels of some channels of a tensor, and the rows that stage them.
cdef struct Region:
    const Channels* channels
    Slice part
    int64_t offset
    const Pieces* pieces
    char* staged
    int64_t pitch


cdef inline Region region_of(const Channels* channels, Slice part, int64_t offset, const Pieces* pieces,
                             char* staged, int64_t pitch) noexcept nogil:
    cdef Region region
    region.channels, region.offset, region.pieces = channels, offset, pieces
    region.part, region.staged, region.pitch = part, staged, pitch
    return region


cdef inline Region source_region(const Plan* plan, const Workspace* space, const Block* block,
                                 Slice part) noexcept nogil:
    return region_of(
        &plan.source, part, block.source_offset, &space.source_pieces, space.source, plan.source_pitch
    )


cdef inline Region target_region(const Plan* plan, const Workspace* space, const Block* block,
                                 Slice part) noexcept nogil:
    return region_of(
        &plan.target, part, block.target_offset, &space.target_pieces, space.target, plan.target_pitch
    )


cdef inline Region weight_region(const Plan* plan, const Workspace* space, Slice sources,
                                 Slice targets) noexcept nogil:
    cdef int64_t offset = sources.first * plan.weight_stride
    return region_of(&plan.weight, targets, offset, &space.taps.pieces, space.weights, plan.target_pitch)


cdef inline char* address_of(const Plan* plan, const Channels* channels, Slice part,
                             int64_t offset) noexcept nogil:
    offset += part.team * plan.team_size * channels.group_stride + part.first * channels.stride
    return channels.data + offset * item_size(channels.dtype)


cdef inline void move(const Plan* plan, TransferLoop loop, Region region, bint with_bias) noexcept nogil:
    cdef Slice part = region.part
    cdef int64_t groups_left = plan.groups - part.team * plan.team_size
    cdef Transfer transfer = Transfer(
        NULL, 0, region.channels.group_stride if plan.lanewise else region.channels.stride, region.staged,
        region.pitch, region.pieces.items, region.pieces.count, NULL,
        plan.bias.group_stride if plan.lanewise else 1,
    )
    while part.count > 0:
        transfer.tensor = address_of(plan, region.channels, part, region.offset)
        transfer.lanes = min(plan.lanes, groups_left if plan.lanewise else part.count)
        if with_bias:
            transfer.bias = address_of(plan, &plan.bias, part, 0)
        loop(&transfer)
        transfer.staged += plan.lanes * plan.size
        part.first, part.count = part.first + plan.per_vector, part.count - plan.per_vector


cdef inline void stage(const Plan* plan, Region region) noexcept nogil:
    move(plan, plan.loops.stage[<int>region.channels.dtype], region, False)


cdef inline void unstage(const Plan* plan, Region region, bint with_bias) noexcept nogil:
    move(plan, plan.loops.unstage[<int>region.channels.dtype], region, with_bias)


cdef inline Runs runs_of(const Plan* plan, Region region) noexcept nogil:
    """About the memory of a region of pixels, for prefetching. None, if its lines are far apart."""
    cdef const Pieces* pieces = region.pieces
    if pieces.count == 0:
        return Runs(NULL, 0, 0, 0, 0)
    cdef int64_t size = item_size(region.channels.dtype), stride = region.channels.stride * size
    cdef int64_t channels = region.part.count * plan.team_size, start = pieces.items[0].offset
    cdef const Piece* last = &pieces.items[pieces.count - 1]
    cdef int64_t length = last.offset + last.count - start
    cdef const char* first = address_of(plan, region.channels, region.part, region.offset + start)
    if plan.blocks == plan.axes[0].blocks:  # whole images
        length, stride = channels * stride, plan.groups * region.channels.count * stride
        return Runs(first, plan.axes[0].block, length, stride, 0)
    return Runs(first, channels if length <= 2 * plan.lanes * pieces.count else 0, length * size, stride, 0)


cdef inline Runs weight_runs(const Plan* plan, Slice sources, Slice targets) noexcept nogil:
    cdef int64_t size = item_size(plan.weight.dtype), filter_bytes = plan.taps * size
    cdef const char* first = address_of(plan, &plan.weight, targets, sources.first * plan.weight_stride)
    if plan.backward:
        return Runs(first, sources.count, targets.count * filter_bytes, plan.weight_stride * size, 0)
    return Runs(first, targets.count, sources.count * filter_bytes, plan.weight.stride * size, 0)
