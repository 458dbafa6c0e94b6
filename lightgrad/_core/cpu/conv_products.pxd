# The arithmetic on a staged block, directly or by Winograd's method. That spreads NaN and infinities too far,
# so the maps that end it say whether all is finite.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.conv_blocks cimport Workspace
from lightgrad._core.cpu.conv_loops cimport (
    WINOGRAD_INPUT, WINOGRAD_OUTPUT, WINOGRAD_OUTPUT_GRADIENT, WINOGRAD_WEIGHT, Product, Squares,
)
from lightgrad._core.cpu.conv_plan cimport (
    DEPTH, HEIGHT, POINTS, TILE, WIDE_TILE, WIDTH, Axis, Plan, vectors_of,
)
from lightgrad._core.cpu.ranges cimport ceil_div


cdef inline char* weight_row(const Plan* plan, const Workspace* space, int64_t row) noexcept nogil:
    return space.weights + row * plan.target_pitch * plan.size


cdef inline char* point_at(const Plan* plan, const Workspace* space, int64_t point) noexcept nogil:
    return space.points + point * space.point_stride * plan.size


cdef inline int64_t first_source_point(const Plan* plan) noexcept nogil:
    """After the target's. If those are written once, each replaces an operand that is still in the cache."""
    return <int64_t>POINTS if plan.parts or plan.source_slices > 1 else 1


cdef inline bint map_pixels(const Plan* plan, const Workspace* space, int which,
                            int64_t channels) noexcept nogil:
    """Between the block's source or target and its points."""
    cdef int64_t pitch = plan.target_pitch, stride = space.point_stride, vectors = vectors_of(plan, channels)
    cdef Squares tiles = Squares(space.target, NULL, TILE * TILE * pitch, TILE * pitch, pitch)
    cdef Squares points = Squares(space.points, NULL, space.tile_pitch, WIDE_TILE * stride, stride)
    if which == WINOGRAD_OUTPUT:
        return plan.loops.winograd[which](&tiles, &points, space.positions, vectors)
    if which == WINOGRAD_INPUT:
        pitch, points.data = plan.source_pitch, point_at(plan, space, first_source_point(plan))
        tiles = Squares(space.source, space.windows, 0, plan.axes[HEIGHT].row_stride * pitch, pitch)
    return plan.loops.winograd[which](&points, &tiles, space.positions, vectors)


cdef inline bint map_weights(const Plan* plan, const Workspace* space, int which, int64_t sources,
                             int64_t targets) noexcept nogil:
    """Between taps and points, in place."""
    cdef int64_t pitch = plan.target_pitch, stride = sources * pitch, vectors = vectors_of(plan, targets)
    cdef Squares taps = Squares(space.weights, NULL, pitch, 3 * stride, stride)
    cdef Squares points = Squares(space.weights, NULL, pitch, WIDE_TILE * stride, stride)
    if which == WINOGRAD_WEIGHT:
        return plan.loops.winograd[which](&points, &taps, sources, vectors)
    return plan.loops.winograd[which](&taps, &points, sources, vectors)


cdef inline Product new_product(const Plan* plan, Workspace* space, int64_t targets,
                                bint accumulate) noexcept nogil:
    return Product(
        a=space.source, lanewise=plan.lanewise, rows=NULL, steps=NULL, height=0, depth=0, row_run=1,
        step_run=1, b=NULL, c=NULL, b_pitch=plan.target_pitch, c_pitch=plan.target_pitch,
        vectors=vectors_of(plan, targets), accumulate=accumulate, upcoming=&space.upcoming[0],
    )


cdef inline void find_lines(const Plan* plan, int64_t position, int64_t* first, int64_t* stop) noexcept nogil:
    """The lines of the windows at this height that are not padding; or one, if all are."""
    cdef const Axis* axis = &plan.axes[HEIGHT]
    cdef int64_t top = position * axis.step + axis.lowest
    first[0] = min(ceil_div(-top, axis.dilation), axis.taps - 1)
    stop[0] = max(min(ceil_div(axis.source_size - top, axis.dilation), axis.taps), first[0] + 1)


cdef inline void multiply_lines(const Plan* plan, const Workspace* space, Product* product,
                                int64_t sources) noexcept nogil:
    """Leaves out the padding above and below, which is a large part of a small image."""
    cdef int64_t top = space.block.first[HEIGHT], heights = space.block.count[HEIGHT], start = 0, end = 0
    cdef int64_t of_height = space.positions // heights, of_line = plan.axes[WIDTH].taps * sources
    cdef int64_t first, stop, next_first, next_stop
    if plan.source_pitch * plan.axes[WIDTH].step == 1:
        product.row_run = space.block.count[WIDTH]
    while start < heights:
        find_lines(plan, top + start, &first, &stop)
        next_first, next_stop = first, stop
        while end < heights and next_first == first and next_stop == stop:
            end += 1
            find_lines(plan, top + end, &next_first, &next_stop)
        product.rows, product.height = space.windows + start * of_height, (end - start) * of_height
        product.steps, product.depth = space.taps.offsets + first * of_line, (stop - first) * of_line
        product.b = weight_row(plan, space, first * of_line)
        product.c = space.target + start * of_height * plan.target_pitch * plan.size
        plan.arithmetic.product(product)
        start = end


cdef inline void multiply_phases(const Plan* plan, const Workspace* space, Product* product) noexcept nogil:
    cdef int64_t row = 0, phase
    product.rows, product.c_pitch = space.windows, plan.phases * plan.target_pitch
    for phase in range(plan.phases):
        product.steps, product.depth = space.taps.offsets + row, space.taps.ends[phase] - row
        product.b = weight_row(plan, space, row)
        product.c = space.target + phase * plan.target_pitch * plan.size
        plan.arithmetic.product(product)
        row += product.depth


cdef inline void multiply_points(const Plan* plan, const Workspace* space, Product* product,
                                 int64_t sources) noexcept nogil:
    cdef int64_t point
    map_pixels(plan, space, WINOGRAD_INPUT, sources)
    product.rows, product.steps = space.tile_offsets, space.channel_offsets
    product.depth, product.c_pitch = sources, space.tile_pitch
    for point in range(POINTS):
        product.a = point_at(plan, space, first_source_point(plan) + point)
        product.b, product.c = weight_row(plan, space, point * sources), point_at(plan, space, point)
        plan.arithmetic.product(product)


cdef inline void add_to_target(const Plan* plan, Workspace* space, int64_t sources, int64_t targets,
                               bint accumulate) noexcept nogil:
    """Or, by Winograd's method, to its points."""
    cdef Product product = new_product(plan, space, targets, accumulate)
    product.height, product.step_run = space.positions, sources
    if plan.winograd:
        multiply_points(plan, space, &product, sources)
    elif plan.phases == plan.axes[HEIGHT].spread == plan.axes[DEPTH].taps == 1:
        multiply_lines(plan, space, &product, sources)
    else:
        multiply_phases(plan, space, &product)


cdef inline void add_to_weights(const Plan* plan, Workspace* space, int64_t sources, int64_t targets,
                                bint accumulate) noexcept nogil:
    """Or, by Winograd's method, to their points."""
    cdef Product product = new_product(plan, space, targets, accumulate)
    cdef int64_t point
    product.depth, product.row_run = space.positions, sources
    if not plan.winograd:
        product.rows, product.height, product.steps = space.taps.offsets, plan.taps * sources, space.windows
        product.b, product.c = space.target, space.weights
        plan.arithmetic.product(&product)
        return
    map_pixels(plan, space, WINOGRAD_INPUT, sources)
    map_pixels(plan, space, WINOGRAD_OUTPUT_GRADIENT, targets)
    product.rows, product.steps = space.channel_offsets, space.tile_offsets
    product.height, product.b_pitch = sources, space.tile_pitch
    for point in range(POINTS):
        product.a = point_at(plan, space, first_source_point(plan) + point)
        product.b, product.c = point_at(plan, space, point), weight_row(plan, space, point * sources)
        plan.arithmetic.product(&product)
