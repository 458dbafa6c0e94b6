# The tables of offsets through which a convolution's loops see a block and the weights. Padding, strides and
# dilation are all in these tables, so the loops know nothing of them.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.conv_loops cimport Piece
from lightgrad._core.cpu.conv_plan cimport AXES, DEPTH, HEIGHT, WIDTH, Axis, Plan, phase_of, shift_of
from lightgrad._core.cpu.ranges cimport ceil_div


cdef struct Pieces:
    Piece* items
    int64_t count

cdef struct Block:
    int64_t first[AXES]
    int64_t count[AXES]
    int64_t source_offset, target_offset  # of the first position
    int64_t outline  # blocks of one outline have the same tables and the same padding

# The pixels of a block along one axis: their offsets in the tensor, and their terms of a staged row's number.
cdef struct Line:
    int64_t* offsets
    int64_t* rows
    int64_t count


cdef inline void locate(const Plan* plan, int64_t number, Block* block) noexcept nogil:
    cdef const Axis* axis
    cdef int64_t place, start
    cdef bint is_inner
    cdef int index
    block.source_offset = block.target_offset = block.outline = 0
    for index in range(WIDTH, -1, -1):
        axis = &plan.axes[index]
        place, number = number % axis.blocks, number // axis.blocks
        block.first[index] = place * axis.block
        block.count[index] = min(axis.block, axis.positions - block.first[index])
        block.source_offset += block.first[index] * axis.step * axis.source_stride
        block.target_offset += block.first[index] * axis.spread * axis.target_stride
        start = block.first[index] * axis.step + axis.lowest
        is_inner = (
            start >= 0 and start + (axis.block - 1) * axis.step + axis.span <= axis.source_size
            and (block.first[index] + axis.block) * axis.spread <= axis.target_size
        )
        block.outline = block.outline * (axis.blocks + 1) + (0 if is_inner else place + 1)


cdef inline void add_run(Pieces* pieces, int64_t lanes, int64_t offset, int64_t count, int64_t base,
                         const int64_t* rows, int64_t spare, bint with_gaps) noexcept nogil:
    """Consecutive elements, staged at base + rows[i]. What has no row of its own gets the `spare` one."""
    cdef int64_t start, taken, i
    cdef Piece* piece
    while count > 0:
        piece = pieces.items + pieces.count - 1
        start = offset - piece.offset if pieces.count else -1
        if not 0 <= start < lanes or start < piece.count or (start > piece.count and not with_gaps):
            piece, start = piece + 1, 0
            piece.offset, piece.count = offset, 0
            pieces.count += 1
        for i in range(piece.count, start):
            piece.rows[i] = spare
        taken = min(count, lanes - start)
        for i in range(taken):
            piece.rows[start + i] = min(base + rows[i], spare)
        piece.count = start + taken
        offset, rows, count = offset + taken, rows + taken, count - taken


cdef inline void list_pieces(Pieces* pieces, int64_t lanes, const Line* lines, int64_t spare,
                             bint with_gaps) noexcept nogil:
    cdef const Line* last = &lines[WIDTH]
    cdef int64_t image, plane, line, offset, row, start, stop
    cdef bint is_one_run = True
    for start in range(1, last.count):
        is_one_run &= last.offsets[start] == last.offsets[0] + start
    pieces.count = 0
    for image in range(lines[0].count):
        for plane in range(lines[DEPTH].count):
            for line in range(lines[HEIGHT].count):
                offset = lines[0].offsets[image] + lines[DEPTH].offsets[plane] + lines[HEIGHT].offsets[line]
                row = lines[0].rows[image] + lines[DEPTH].rows[plane] + lines[HEIGHT].rows[line]
                start = 0
                while start < last.count:
                    stop = last.count if is_one_run else start + 1
                    while stop < last.count and last.offsets[stop] == last.offsets[stop - 1] + 1:
                        stop += 1
                    add_run(
                        pieces, lanes, offset + last.offsets[start], stop - start, row, last.rows + start,
                        spare, with_gaps,
                    )
                    start = stop


cdef inline int nested_axis(int level) noexcept nogil:
    """The order of a block's positions, innermost first. Those at one height are consecutive."""
    return WIDTH if level == 0 else HEIGHT if level == AXES - 1 else HEIGHT - level


cdef inline int64_t target_extent(const Axis* axis) noexcept nogil:
    return min(axis.block * axis.spread, axis.target_size)


cdef inline int64_t most_source_pieces(const Plan* plan) noexcept nogil:
    cdef const Axis* axis = &plan.axes[WIDTH]
    cdef int64_t of_tap = min(axis.block, ceil_div(axis.block * axis.step, plan.lanes) + 1)
    cdef int64_t of_line = axis.taps * of_tap if axis.apart else ceil_div(axis.extent, plan.lanes)
    return plan.source_rows // axis.extent * of_line


cdef inline int64_t most_target_pieces(const Plan* plan) noexcept nogil:
    cdef int64_t planes = plan.axes[0].block * target_extent(&plan.axes[DEPTH])
    cdef int64_t lines = planes * target_extent(&plan.axes[HEIGHT])
    return lines * ceil_div(target_extent(&plan.axes[WIDTH]), plan.lanes)


cdef inline bint list_source(const Plan* plan, const Block* block, Line* lines,
                             Pieces* pieces) noexcept nogil:
    """Says whether the block reaches into the padding, whose rows are in no piece."""
    cdef int64_t runs, length, step, run, start, i, at
    cdef const Axis* axis
    cdef bint padded = False
    cdef Line* line
    cdef int index
    for index in range(AXES):
        axis = &plan.axes[index]
        line = &lines[index]
        if axis.apart:
            runs, length, step = axis.taps, block.count[index], axis.step
        else:
            runs, length, step = 1, (block.count[index] - 1) * axis.step + axis.span, 1
        line.count = 0
        for run in range(runs):
            start = shift_of(plan, axis, run) if axis.apart else axis.lowest
            for i in range(length):
                at = start + i * step
                if 0 <= block.first[index] * axis.step + at < axis.source_size:
                    line.offsets[line.count] = at * axis.source_stride
                    line.rows[line.count] = (run * axis.block + i) * axis.row_stride
                    line.count += 1
        padded |= line.count < runs * length
    list_pieces(pieces, plan.lanes, lines, plan.source_rows, True)
    return padded


cdef inline bint list_target(const Plan* plan, const Block* block, Line* lines,
                             Pieces* pieces) noexcept nogil:
    """A position's phases are consecutive rows. Says whether some rows lie past the edge of the tensor."""
    cdef int64_t position_rows = plan.phases, phase_rows = 1, length, phase, position, at
    cdef const Axis* axis
    cdef bint padded = False
    cdef Line* line
    cdef int level, index
    for level in range(AXES):
        index = nested_axis(level)
        axis = &plan.axes[index]
        line = &lines[index]
        length = block.count[index] * axis.spread
        line.count = min(length, axis.target_size - block.first[index] * axis.spread)
        padded |= line.count < length
        for at in range(line.count):  # a pixel that no tap reaches keeps the spare row, of zeros
            line.offsets[at], line.rows[at] = at * axis.target_stride, plan.target_rows
        for phase in range(axis.phases):
            at, position = phase_of(plan, axis, phase), 0
            while at < line.count:
                line.rows[at] = position * position_rows + phase * phase_rows
                at, position = at + axis.spread, position + 1
        position_rows, phase_rows = position_rows * block.count[index], phase_rows * axis.phases
    list_pieces(pieces, plan.lanes, lines, plan.target_rows, False)
    return padded


cdef inline int64_t list_windows(const Plan* plan, const Block* block, int64_t* windows) noexcept nogil:
    """Where each position's window starts in the staged source. Gives their number."""
    cdef int64_t count = 1, step, position, i
    cdef const Axis* axis
    cdef int level, index
    windows[0] = 0
    for level in range(AXES):
        index = nested_axis(level)
        axis = &plan.axes[index]
        step = (1 if axis.apart else axis.step) * axis.row_stride * plan.source_pitch
        for position in range(1, block.count[index]):
            for i in range(count):
                windows[position * count + i] = windows[i] + position * step
        count *= block.count[index]
    return count


# The products of a window, in the order of the staged weights' rows: by phase, then by tap, then by channel.
cdef struct Taps:
    int64_t channels
    int64_t* offsets  # of each product's operand, from the start of a staged window
    int64_t* ends  # of each phase's products
    int64_t* first_rows  # of each tap, in the weight's own order
    Pieces pieces  # of one target channel's weights


cdef inline void list_taps(const Plan* plan, int64_t channels, Taps* taps) noexcept nogil:
    """For a slice of so many source channels."""
    if channels == taps.channels:
        return
    taps.channels = channels
    cdef int64_t row = 0, phase, member, members, rest, tap, number, inner_taps, place, channel
    cdef int64_t firsts[AXES]
    cdef int64_t counts[AXES]
    cdef const Axis* axis
    cdef int level, index
    for phase in range(1 if plan.winograd else plan.phases):
        rest, members = phase, 1
        for level in range(AXES):
            index = nested_axis(level)
            axis = &plan.axes[index]
            firsts[index], rest = rest % axis.phases, rest // axis.phases
            counts[index] = ceil_div(axis.taps - firsts[index], axis.period)
            members *= counts[index]
        for member in range(members):
            # Backward, the last tap reads the first pixel.
            rest, number, place, inner_taps = members - 1 - member if plan.backward else member, 0, 0, 1
            for index in range(WIDTH, 0, -1):
                axis = &plan.axes[index]
                tap, rest = firsts[index] + rest % counts[index] * axis.period, rest // counts[index]
                number, inner_taps = number + tap * inner_taps, inner_taps * axis.taps
                place += axis.row_stride * (
                    tap * axis.block if axis.apart else shift_of(plan, axis, tap) - axis.lowest
                )
            taps.first_rows[number] = row
            for channel in range(channels):
                taps.offsets[row + channel] = place * plan.source_pitch + channel * plan.team_size
            row += channels
        taps.ends[phase] = row
    taps.pieces.count = 0
    for channel in range(channels):
        place = channel * plan.weight_stride
        add_run(&taps.pieces, plan.lanes, place, plan.taps, channel, taps.first_rows, row, False)
