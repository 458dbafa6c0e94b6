# The arithmetic on a staged block, directly or by Winograd's method. Each function that gives a truth value says
# whether its results can be used: Winograd's method spreads NaN and infinities too far.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.conv_blocks cimport Workspace
from lightgrad._core.cpu.conv_loops cimport (
    WINOGRAD_INPUT, WINOGRAD_OUTPUT, WINOGRAD_OUTPUT_GRADIENT, WINOGRAD_WEIGHT, WINOGRAD_WEIGHT_GRADIENT,
    Product, Squares,
)
from lightgrad._core.cpu.conv_plan cimport HEIGHT, POINTS, TILE, WIDE_TILE, Plan, vectors_of


cdef inline char* weight_row(const Plan* plan, const Workspace* space, int64_t row) noexcept nogil:
    return space.weights + row * plan.target_pitch * plan.size


cdef inline char* point_at(const Plan* plan, const Workspace* space, int64_t point) noexcept nogil:
    return space.points + point * space.point_stride * plan.size


cdef inline int64_t first_source_point(const Plan* plan) noexcept nogil:
    """The target's come first. If they are written once, each replaces an operand that is still in the cache."""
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


cdef inline void add_to_target(const Plan* plan, Workspace* space, int64_t sources, int64_t targets,
                               bint accumulate) noexcept nogil:
    """Or, by Winograd's method, to its points."""
    cdef Product product = new_product(plan, space, targets, accumulate)
    cdef int64_t row = 0, phase, point
    product.height, product.step_run = space.positions, sources
    if not plan.winograd:
        product.rows, product.c_pitch = space.windows, plan.phases * plan.target_pitch
        for phase in range(plan.phases):
            product.steps, product.depth = space.taps.offsets + row, space.taps.ends[phase] - row
            product.b = weight_row(plan, space, row)
            product.c = space.target + phase * plan.target_pitch * plan.size
            plan.arithmetic.product(&product)
            row += product.depth
        return
    map_pixels(plan, space, WINOGRAD_INPUT, sources)
    product.rows, product.steps = space.tile_offsets, space.channel_offsets
    product.depth, product.c_pitch = sources, space.tile_pitch
    for point in range(POINTS):
        product.a = point_at(plan, space, first_source_point(plan) + point)
        product.b, product.c = weight_row(plan, space, point * sources), point_at(plan, space, point)
        plan.arithmetic.product(&product)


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
