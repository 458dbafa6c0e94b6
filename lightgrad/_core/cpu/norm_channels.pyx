"""Batch and group normalisation.

Forward and backward take the same three steps: total each tile, settle each set's totals into a few terms for
each channel, and combine the data with the terms. Tiles follow the order of memory, so that a thread meets
the samples that it wrote in the op before. A group takes all three steps while it is in cache.
"""

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane, conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.ranges_reversed cimport run_reversed
from lightgrad._core.cpu.rows cimport describe_matrix, rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT32, SUM, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport thread_count, thread_scratch
from lightgrad._core.kernels.table cimport INV_STD, MEAN, RESIDUAL, SQUARES, ChannelNormProblem


cdef extern from "simd/norm_channels.h" nogil:
    ctypedef struct Tile "lg_norm_tile":
        char* out
        const char* x
        const char* grad
        int64_t stride, rows, runs, length, ahead

    ctypedef struct Sums "lg_norm_sums":
        double centre, sum, products

    ctypedef struct Terms "lg_norm_terms":
        char* centre
        char* slope
        char* shift
        char* gain

    ctypedef void (*Total "lg_norm_total")(const Tile* tile, const void* centres, Sums* sums) noexcept nogil
    ctypedef void (*Combine "lg_norm_combine")(const Tile* tile, const Terms* terms) noexcept nogil

    ctypedef struct Table "lg_norm_channels_table":
        Total total[<int>DTYPE_COUNT]
        Combine combine[<int>DTYPE_COUNT]

    const Table* table_for "lg_norm_channels_for"(int isa)


cdef enum:
    TILE = 4096  # elements, which are read twice from the first-level cache
    TILE_ROWS = 8  # each is a stream for the prefetcher to follow
    SHORT_RUN = 16  # with fewer positions than this, each becomes a run of its own
    COLUMN_ROWS = 32  # the rows of a tile of such runs


# Cuts (rows, runs, length) into tiles: bands of rows, and across each band either several runs to a tile or
# several pieces to a run.
cdef struct Tiling:
    int64_t rows, runs, length
    int64_t tile_rows, tile_runs, pieces
    int64_t bands, across


cdef struct Job:
    const ChannelNormProblem* problem
    const Table* loops
    DType wide
    char* out
    const char* x
    const char* grad
    bint grouped  # a row is a set; otherwise a row is a sample
    int64_t sets, count  # and the elements in each
    int64_t channels  # in a set
    int64_t repeats  # runs to a channel
    Tiling summed, combined
    Sums* sums  # (bands, pieces, runs) of `summed`; NULL if there is nothing to total
    Terms terms  # (sets, channels, repeats)
    char* grad_weights  # (sets, channels), or NULL
    char* grad_biases
    RangeFunction settle
    bint from_the_back  # the direction of the present pass
    bint out_of_memory


cdef Tiling tiling(int64_t rows, int64_t runs, int64_t length, int64_t most_rows) noexcept nogil:
    cdef Tiling t
    t.rows, t.runs, t.length = rows, runs, length
    t.tile_rows = max(min(TILE // length, most_rows, rows), 1)
    t.tile_runs = max(TILE // (t.tile_rows * length), 1)
    t.pieces = ceil_div(length, TILE)
    t.bands, t.across = ceil_div(rows, t.tile_rows), ceil_div(runs, t.tile_runs) * t.pieces
    return t


cdef inline double get(const Job* job, const char* values, int64_t index) noexcept nogil:
    return (<const float*>values)[index] if job.wide == FLOAT32 else (<const double*>values)[index]


cdef inline void put(const Job* job, char* values, int64_t index, double value) noexcept nogil:
    if job.wide == FLOAT32:
        (<float*>values)[index] = <float>value
    else:
        (<double*>values)[index] = value


cdef inline double statistic(const Job* job, int which, int64_t set_id) noexcept nogil:
    return get(job, job.problem.statistics.data, which * job.sets + set_id)


cdef inline void put_statistic(const Job* job, int which, int64_t set_id, double value) noexcept nogil:
    put(job, job.problem.statistics.data, which * job.sets + set_id, value)


cdef inline double of_channel(const Job* job, const Array* values, int64_t channel,
                              double default) noexcept nogil:
    return default if values == NULL else get(job, values.data, channel)


cdef inline void put_term(const Job* job, char* term, int64_t slot, double value) noexcept nogil:
    if job.repeats == 1:
        put(job, term, slot, value)
        return
    cdef int64_t run
    for run in range(slot * job.repeats, (slot + 1) * job.repeats):
        put(job, term, run, value)


# The passes over the data.

cdef void convert(const Tile* tile, Plane target, DType target_type, Plane source,
                  DType source_type) noexcept nogil:
    cdef Plane planes[2]
    planes[0], planes[1] = target, source
    conversion(target_type, source_type)(planes, tile.rows, tile.runs * tile.length)


cdef inline Plane plane_of(const Tile* tile, const char* data, DType dtype) noexcept nogil:
    return Plane(<char*>data, tile.stride * item_size(dtype), item_size(dtype))


cdef Tile widened(const Tile* tile, DType dtype, char* scratch) noexcept nogil:
    """A float32 copy of a 16-bit tile. Its result takes the place of its x."""
    cdef Tile wide = tile[0]
    wide.stride, wide.ahead, wide.out, wide.x = tile.runs * tile.length, 0, scratch, scratch
    convert(tile, plane_of(&wide, wide.x, FLOAT32), FLOAT32, plane_of(tile, tile.x, dtype), dtype)
    if tile.grad != NULL:
        wide.grad = scratch + TILE * sizeof(float)
        convert(tile, plane_of(&wide, wide.grad, FLOAT32), FLOAT32, plane_of(tile, tile.grad, dtype), dtype)
    return wide


cdef void visit(Job* job, int64_t start, int64_t stop, bint combining) noexcept nogil:
    cdef const Tiling* t = &job.combined if combining else &job.summed
    cdef DType dtype = job.problem.x.dtype
    cdef char* scratch = NULL
    if dtype != job.wide:
        scratch = <char*>thread_scratch(2 * TILE * sizeof(float))
        if scratch == NULL:
            job.out_of_memory = True
            return
    cdef int64_t number, band, run, piece, offset, term
    cdef Tile tile, wide
    cdef Terms terms
    for number in range(start, stop):
        band, run, piece = number // t.across, number % t.across // t.pieces * t.tile_runs, number % t.pieces
        tile.stride, tile.rows = t.runs * t.length, min(t.tile_rows, t.rows - band * t.tile_rows)
        tile.runs, tile.length = min(t.tile_runs, t.runs - run), min(TILE, t.length - piece * TILE)
        offset = (band * t.tile_rows * tile.stride + run * t.length + piece * TILE) * item_size(dtype)
        tile.ahead = tile.runs * tile.length * (tile.rows if t.across == 1 else 1) * item_size(dtype)
        if job.from_the_back:
            tile.ahead = -tile.ahead
        tile.x = job.x + offset
        tile.grad = job.grad + offset if job.grad != NULL else NULL
        tile.out = job.out + offset if combining else NULL
        wide = tile if scratch == NULL else widened(&tile, dtype, scratch)
        term = (band * t.runs + run if job.grouped else run) * item_size(job.wide)
        if not combining:
            job.loops.total[<int>job.wide](
                &wide, job.terms.centre + term, job.sums + (band * t.pieces + piece) * t.runs + run
            )
            continue
        terms = job.terms
        terms.centre, terms.slope = terms.centre + term, terms.slope + term
        terms.shift, terms.gain = terms.shift + term, terms.gain + term
        job.loops.combine[<int>job.wide](&wide, &terms)
        if scratch != NULL:
            convert(&tile, plane_of(&tile, tile.out, dtype), dtype,
                    plane_of(&wide, scratch, FLOAT32), FLOAT32)


cdef void total_tiles(void* job, int64_t start, int64_t stop) noexcept nogil:
    visit(<Job*>job, start, stop, False)


cdef void combine_tiles(void* job, int64_t start, int64_t stop) noexcept nogil:
    visit(<Job*>job, start, stop, True)


# What lies between them.

cdef inline void find_statistics(const Job* job, int64_t set_id) noexcept nogil:
    """Joins the tiles' sums. Means are taken from the first centre, so none of their digits is lost."""
    cdef const Tiling* t = &job.summed
    cdef int64_t first_band = set_id if job.grouped else 0, bands = 1 if job.grouped else t.bands
    cdef const Sums* first = job.sums + (set_id * t.pieces if job.grouped else set_id * job.repeats)
    cdef const Sums* part
    cdef double origin = first.centre, mean = 0, squares = 0, total, count, distance
    cdef int64_t band, piece, run, rows
    for _ in range(2):  # first for the mean, then for the squares about it
        total = squares = 0
        for band in range(bands):
            rows = min(t.tile_rows, t.rows - (first_band + band) * t.tile_rows)
            for piece in range(t.pieces):
                count = rows * min(TILE, t.length - piece * TILE)
                part = first + (band * t.pieces + piece) * t.runs
                for run in range(job.repeats):
                    distance = part[run].centre - origin - mean
                    total += part[run].sum + count * distance
                    squares += part[run].products + distance * (2 * part[run].sum + count * distance)
        mean += total / job.count
    if squares < 0:
        squares = 0
    put_statistic(job, MEAN, set_id, origin + mean)
    put_statistic(job, RESIDUAL, set_id, origin - statistic(job, MEAN, set_id) + mean)
    put_statistic(job, SQUARES, set_id, squares)
    put_statistic(job, INV_STD, set_id, 1 / sqrt(squares / job.count + job.problem.eps))
    move_towards(job, job.problem.running_mean, set_id, origin + mean)
    move_towards(job, job.problem.running_var, set_id, squares / (job.count - 1))


cdef inline void move_towards(const Job* job, const Array* running, int64_t set_id,
                              double value) noexcept nogil:
    cdef double momentum = job.problem.momentum
    if running != NULL:
        put(job, running.data, set_id, (1 - momentum) * get(job, running.data, set_id) + momentum * value)


cdef inline void take_running_statistics(const Job* job, int64_t set_id) noexcept nogil:
    cdef const ChannelNormProblem* problem = job.problem
    put_statistic(job, MEAN, set_id, get(job, problem.running_mean.data, set_id))
    put_statistic(job, RESIDUAL, set_id, 0)
    put_statistic(job, SQUARES, set_id, 0)
    put_statistic(job, INV_STD, set_id, 1 / sqrt(get(job, problem.running_var.data, set_id) + problem.eps))


cdef inline int64_t first_channel(const Job* job, int64_t set_id) noexcept nogil:
    return set_id % job.problem.groups * job.channels if job.grouped else set_id


cdef void settle_forward(void* context, int64_t start, int64_t stop) noexcept nogil:
    """No value is nearer to the true mean than the rounded mean is, so the residual is at most the spread,
    and can go into the shift."""
    cdef Job own = (<const Job*>context)[0]  # which no store can change, so it stays in registers
    cdef const Job* job = &own
    cdef int64_t set_id, first, member, slot
    cdef double mean, residual, inv_std, slope, bias
    for set_id in range(start, stop):
        if job.problem.frozen:
            take_running_statistics(job, set_id)
        else:
            find_statistics(job, set_id)
        first, inv_std = first_channel(job, set_id), statistic(job, INV_STD, set_id)
        mean, residual = statistic(job, MEAN, set_id), statistic(job, RESIDUAL, set_id)
        for member in range(job.channels if job.out != NULL else 0):
            slot = set_id * job.channels + member
            slope = inv_std * of_channel(job, job.problem.weight, first + member, 1)
            bias = of_channel(job, job.problem.bias, first + member, 0)
            put_term(job, job.terms.centre, slot, mean)
            put_term(job, job.terms.slope, slot, slope)
            if not job.problem.frozen:
                bias -= residual * slope
            put_term(job, job.terms.shift, slot, bias)


cdef inline Sums channel_sums(const Job* job, int64_t set_id, int64_t member) noexcept nogil:
    cdef const Tiling* t = &job.summed
    cdef int64_t place = set_id * t.pieces * t.runs + member if job.grouped else set_id * job.repeats
    cdef const Sums* first = job.sums + place
    cdef Sums total
    cdef int64_t part, run
    total.centre = total.sum = total.products = 0
    for part in range(t.pieces if job.grouped else t.bands * t.pieces):
        for run in range(part * t.runs, part * t.runs + job.repeats):
            total.sum += first[run].sum
            total.products += first[run].products
    return total


cdef void settle_backward(void* context, int64_t start, int64_t stop) noexcept nogil:
    """With u = (x - mean) / std and g = grad_out * weight, the gradient is (g - mean(g) - u mean(g u)) / std.

    With frozen statistics it is g / std, which is combined like a forward pass over grad_out.
    """
    cdef Job own = (<const Job*>context)[0]
    cdef const Job* job = &own
    cdef int64_t set_id, first, member, slot
    cdef double inv_std, residual, weight, along_unit, sum_g, sum_gu, slope, shift
    cdef Sums sums
    for set_id in range(start, stop):
        inv_std, residual = statistic(job, INV_STD, set_id), statistic(job, RESIDUAL, set_id)
        first, sum_g, sum_gu = first_channel(job, set_id), 0, 0
        for member in range(job.channels):
            slot = set_id * job.channels + member
            weight = of_channel(job, job.problem.weight, first + member, 1)
            put_term(job, job.terms.slope if job.problem.frozen else job.terms.gain, slot, weight * inv_std)
            if job.sums == NULL:
                continue
            sums = channel_sums(job, set_id, member)
            along_unit = (sums.products - residual * sums.sum) * inv_std
            sum_g += weight * sums.sum
            sum_gu += weight * along_unit
            if job.grad_weights != NULL:
                put(job, job.grad_weights, slot, along_unit)
                put(job, job.grad_biases, slot, sums.sum)
        slope = -sum_gu / job.count * inv_std * inv_std
        shift = -sum_g / job.count * inv_std - residual * slope
        for slot in range(set_id * job.channels, (set_id + 1) * job.channels):
            if job.problem.frozen:
                put_term(job, job.terms.centre, slot, 0)
                put_term(job, job.terms.shift, slot, 0)
            else:
                put_term(job, job.terms.slope, slot, slope)
                put_term(job, job.terms.shift, slot, shift)


cdef void spread_means(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t set_id, slot
    for set_id in range(start, stop):
        for slot in range(set_id * job.channels, (set_id + 1) * job.channels):
            put_term(job, job.terms.centre, slot, statistic(job, MEAN, set_id))


# The whole.

cdef void run_groups(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef Job* job = <Job*>context
    if job.grad != NULL:
        spread_means(job, start, stop)
    total_tiles(job, start * job.summed.across, stop * job.summed.across)
    job.settle(job, start, stop)
    if job.out != NULL:
        combine_tiles(job, start * job.combined.across, stop * job.combined.across)


cdef void run_tiles(Job* job, const Tiling* t, RangeFunction function, bint from_the_back) noexcept:
    cdef int64_t tiles = t.bands * t.across, cost = 2 * job.sets * job.count // tiles + 64
    job.from_the_back = from_the_back
    if from_the_back:
        run_reversed(tiles, cost, function, job)
    else:
        run_ranges(tiles, cost, function, job)


cdef void run_steps(Job* job) noexcept:
    """The passes go back and forth, as they would between a convolution and a rectifier."""
    cdef bint backward = job.grad != NULL
    cdef int64_t terms = job.channels * job.repeats
    cdef int64_t parts = job.summed.bands * job.summed.pieces * job.summed.runs // job.sets
    if job.sums != NULL:
        if backward:
            run_ranges(job.sets, 4 * terms, spread_means, job)
        run_tiles(job, &job.summed, total_tiles, not backward)
    run_ranges(job.sets, 8 * (terms + parts + 8), job.settle, job)
    if job.problem.frozen and backward:
        job.x, job.grad = job.grad, NULL
    if job.out != NULL:
        run_tiles(job, &job.combined, combine_tiles, backward)


cdef void plan(Job* job, const ChannelNormProblem* problem, const Array* out, const Array* grad) noexcept:
    cdef int64_t batch = problem.x.shape[0], channels = problem.x.shape[1], positions = problem.x.shape[2]
    job.problem, job.loops, job.wide = problem, table_for(current_isa()), compute_dtype(problem.x.dtype)
    job.out, job.x, job.grad = rows_of(out).data, problem.x.data, rows_of(grad).data
    job.settle = settle_forward if grad == NULL else settle_backward
    job.grad_weights = job.grad_biases = NULL
    job.grouped, job.from_the_back, job.out_of_memory = problem.groups > 0, False, False
    if job.grouped:
        job.sets, job.channels, job.repeats = batch * problem.groups, channels // problem.groups, 1
        job.count = job.channels * positions
        job.combined = tiling(job.sets, job.channels, positions, 1)
        job.summed = tiling(job.sets, 1, job.count, 1) if grad == NULL else job.combined
        return
    job.sets, job.channels, job.count = channels, 1, batch * positions
    job.repeats = positions if positions < SHORT_RUN else 1
    cdef int64_t runs = channels * job.repeats, length = positions // job.repeats
    job.summed = tiling(batch, runs, length, COLUMN_ROWS if length == 1 else TILE_ROWS)
    job.combined = tiling(batch, runs, length, TILE // (runs * length))


cdef int run(Job* job, bint totals) except -1:
    cdef int64_t sums_size = job.summed.bands * job.summed.pieces * job.summed.runs * sizeof(Sums) * totals
    cdef int64_t term_size = job.sets * job.channels * job.repeats * item_size(job.wide)
    cdef char* memory = <char*>allocate(sums_size + 4 * term_size)
    job.sums = <Sums*>memory if totals else NULL
    job.terms.centre, job.terms.slope = memory + sums_size, memory + sums_size + term_size
    job.terms.shift, job.terms.gain = job.terms.slope + term_size, job.terms.slope + 2 * term_size
    if job.grouped and job.sets >= 2 * thread_count():  # both ways give the same bits
        run_ranges(job.sets, 2 * job.count + 32 * job.channels + 128, run_groups, job)
    else:
        run_steps(job)
    release(memory, sums_size + 4 * term_size)
    if job.out_of_memory:
        raise MemoryError("normalisation: no memory for a thread's scratch space")
    return 0


cdef int channel_norm(const Array* out, const ChannelNormProblem* problem) except -1:
    cdef Job job
    plan(&job, problem, out, NULL)
    return run(&job, not problem.frozen)


cdef int sum_samples(const Array* total, char* samples, int64_t batch) except -1:
    cdef Array rows, row
    describe_matrix(&rows, samples, total.dtype, batch, total.shape[0])
    describe_matrix(&row, total.data, total.dtype, 1, total.shape[0])
    return CPU.kernels.reduce(SUM, &row, &rows, 1)


cdef int channel_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                               const Array* grad_out, const ChannelNormProblem* problem) except -1:
    cdef Job job
    plan(&job, problem, grad_x, grad_out)
    if grad_weight == NULL or not job.grouped:
        job.grad_weights, job.grad_biases = rows_of(grad_weight).data, rows_of(grad_bias).data
        return run(&job, grad_weight != NULL or not problem.frozen)
    cdef int64_t size = job.sets * job.channels * item_size(job.wide)
    job.grad_weights = <char*>allocate(2 * size)
    job.grad_biases = job.grad_weights + size
    try:
        run(&job, True)
        sum_samples(grad_weight, job.grad_weights, problem.x.shape[0])
        return sum_samples(grad_bias, job.grad_biases, problem.x.shape[0])
    finally:
        release(job.grad_weights, 2 * size)


CPU.kernels.channel_norm = channel_norm
CPU.kernels.channel_norm_backward = channel_norm_backward
