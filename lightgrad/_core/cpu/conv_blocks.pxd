# One thread's memory for a convolution, and moving blocks between it and the tensors.

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.conv_loops cimport Piece, Runs, Squares, Transfer, TransferLoop
from lightgrad._core.cpu.conv_plan cimport AXES, HEIGHT, POINTS, TILE, WIDE_TILE, Channels, Plan, vectors_of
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
    int64_t outline  # blocks of one outline share their tables and their padding; -1 at first
    int64_t positions
    int64_t* windows
    Line lines[AXES]
    Pieces source_pieces, target_pieces
    Runs upcoming[2]
    char* source
    char* target

    # For Winograd's method: a matrix of tiles by channels for each point, and the offsets of its rows and columns.
    char* points
    int64_t tile_pitch, point_stride
    int64_t* tile_offsets
    int64_t* channel_offsets

    # For the weight's gradient.
    Taps taps
    char* sums


cdef inline void* carve(size_t* cursor, int64_t size) noexcept nogil:
    """The next `size` bytes. Carving from address 0 measures what is needed."""
    cdef size_t start = cursor[0]
    cursor[0] += (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    return <void*>start


cdef inline int64_t* carve_table(size_t* cursor, int64_t entries) noexcept nogil:
    return <int64_t*>carve(cursor, entries * sizeof(int64_t))


cdef inline void carve_taps(size_t* cursor, const Plan* plan, Taps* taps) noexcept nogil:
    taps.offsets = carve_table(cursor, plan.taps * plan.source_slice)
    taps.ends, taps.first_rows = carve_table(cursor, plan.phases), carve_table(cursor, plan.taps)
    taps.pieces.items = <Piece*>carve(
        cursor, plan.source_slice * ceil_div(plan.taps, plan.lanes) * sizeof(Piece)
    )


cdef inline int64_t staged_bytes(const Plan* plan, int64_t rows, int64_t pitch) noexcept nogil:
    """With the spare row, and a vector for the last store to run over into."""
    return ((rows + 1) * pitch + plan.lanes) * plan.size


cdef inline void carve_workspace(size_t* cursor, const Plan* plan, Workspace* space,
                                 bint for_weights) noexcept nogil:
    cdef int64_t entries
    cdef int index
    space.outline = -1
    space.windows = carve_table(cursor, plan.block_positions)
    for index in range(AXES):
        entries = max(plan.axes[index].extent, target_extent(&plan.axes[index]))
        space.lines[index] = Line(carve_table(cursor, entries), carve_table(cursor, entries), 0)
    space.source_pieces.items = <Piece*>carve(cursor, most_source_pieces(plan) * sizeof(Piece))
    space.target_pieces.items = <Piece*>carve(cursor, most_target_pieces(plan) * sizeof(Piece))
    space.source = <char*>carve(cursor, staged_bytes(plan, plan.source_rows, plan.source_pitch))
    space.target = <char*>carve(cursor, staged_bytes(plan, plan.target_rows, plan.target_pitch))
    if plan.winograd:
        space.tile_pitch = max(plan.source_pitch, plan.target_pitch)
        space.point_stride = (plan.block_positions * space.tile_pitch // plan.lanes | 1) * plan.lanes
        entries = (2 * POINTS if for_weights else POINTS + 1) * space.point_stride
        space.points = <char*>carve(cursor, entries * plan.size)
        space.tile_offsets = carve_table(cursor, plan.block_positions)
        space.channel_offsets = carve_table(cursor, plan.source_slice)
    if for_weights:
        carve_taps(cursor, plan, &space.taps)
        entries = (POINTS if plan.winograd else plan.taps) * plan.source_slice
        space.sums = <char*>carve(cursor, staged_bytes(plan, entries, plan.target_pitch))


cdef inline void enter_block(const Plan* plan, Workspace* space, int64_t number,
                             bint stages_target) noexcept nogil:
    locate(plan, number, &space.block)
    cdef int64_t i, of_image = plan.blocks // plan.axes[0].blocks
    cdef int64_t outline = 2 * (number % of_image) + (space.block.count[0] < plan.axes[0].block)
    if outline == space.outline:
        return
    if plan.winograd and space.outline < 0:
        for i in range(plan.block_positions):
            space.tile_offsets[i] = i * space.tile_pitch
        for i in range(plan.source_slice):
            space.channel_offsets[i] = i
    space.outline = outline
    space.positions = list_windows(plan, &space.block, space.windows)
    if list_source(plan, &space.block, space.lines, &space.source_pieces):
        memset(space.source, 0, plan.source_rows * plan.source_pitch * plan.size)
    cdef int64_t row_bytes = plan.target_pitch * plan.size
    if list_target(plan, &space.block, space.lines, &space.target_pieces) and stages_target:
        memset(space.target, 0, plan.target_rows * row_bytes)
    memset(space.target + plan.target_rows * row_bytes, 0, row_bytes)


cdef inline char* address_of(const Plan* plan, const Channels* channels, Slice part,
                             int64_t offset) noexcept nogil:
    offset += part.team * plan.team_size * channels.group_stride + part.first * channels.stride
    return channels.data + offset * item_size(channels.dtype)


cdef inline void move(const Plan* plan, TransferLoop loop, const Channels* channels, Slice part, int64_t offset,
                      const Pieces* pieces, char* staged, int64_t pitch, const Channels* bias) noexcept nogil:
    cdef int64_t vector, stop = part.first + part.count
    cdef Transfer transfer = Transfer(
        NULL, 0, channels.group_stride if plan.lanewise else channels.stride, staged, pitch, pieces.items,
        pieces.count, NULL, 0,
    )
    for vector in range(vectors_of(plan, part.count)):
        transfer.tensor = address_of(plan, channels, part, offset)
        transfer.lanes = min(
            plan.lanes, plan.groups - part.team * plan.lanes if plan.lanewise else stop - part.first
        )
        if bias != NULL:
            transfer.bias = address_of(plan, bias, part, 0)
            transfer.bias_stride = bias.group_stride if plan.lanewise else bias.stride
        loop(&transfer)
        transfer.staged += plan.lanes * plan.size
        part.first += plan.per_vector


cdef inline void stage(const Plan* plan, const Channels* channels, Slice part, int64_t offset,
                       const Pieces* pieces, char* staged, int64_t pitch) noexcept nogil:
    move(plan, plan.loops.stage[<int>channels.dtype], channels, part, offset, pieces, staged, pitch, NULL)


cdef inline void unstage(const Plan* plan, const Channels* channels, Slice part, int64_t offset,
                         const Pieces* pieces, char* staged, int64_t pitch, const Channels* bias) noexcept nogil:
    move(plan, plan.loops.unstage[<int>channels.dtype], channels, part, offset, pieces, staged, pitch, bias)


cdef inline Runs runs_of(const Plan* plan, const Channels* channels, Slice part, int64_t offset,
                         const Pieces* pieces) noexcept nogil:
    """About the memory that these pieces cover, for prefetching. Nothing, if they are far apart."""
    if pieces.count == 0:
        return Runs(NULL, 0, 0, 0, 0)
    cdef int64_t size = item_size(channels.dtype), images = plan.axes[0].block
    cdef int64_t count = part.count * plan.team_size, stride = channels.stride
    cdef const Piece* last = &pieces.items[pieces.count - 1]
    cdef int64_t length = last.offset + last.count - pieces.items[0].offset
    cdef const char* first = address_of(plan, channels, part, offset + pieces.items[0].offset)
    if plan.blocks == plan.axes[0].blocks:
        return Runs(first, images, count * stride * size, plan.groups * channels.group_stride * size, 0)
    return Runs(first, count if length <= 2 * plan.lanes * pieces.count else 0, length * size, stride * size, 0)


# The squares that Winograd's maps read and write.

cdef inline Squares source_tiles(const Plan* plan, const Workspace* space) noexcept nogil:
    cdef int64_t pitch = plan.source_pitch
    return Squares(space.source, space.windows, 0, plan.axes[HEIGHT].row_stride * pitch, pitch)


cdef inline Squares target_tiles(const Plan* plan, const Workspace* space) noexcept nogil:
    cdef int64_t pitch = plan.target_pitch
    return Squares(space.target, NULL, TILE * TILE * pitch, TILE * pitch, pitch)


cdef inline char* point_at(const Plan* plan, const Workspace* space, int64_t point) noexcept nogil:
    return space.points + point * space.point_stride * plan.size


cdef inline Squares points_from(const Plan* plan, const Workspace* space, int64_t first) noexcept nogil:
    cdef int64_t stride = space.point_stride
    return Squares(point_at(plan, space, first), NULL, space.tile_pitch, WIDE_TILE * stride, stride)


cdef inline Squares filters_at(char* first, int64_t side, int64_t channels, int64_t pitch) noexcept nogil:
    """One for each source channel, in rows that go by tap and then by channel."""
    return Squares(first, NULL, pitch, side * channels * pitch, channels * pitch)
