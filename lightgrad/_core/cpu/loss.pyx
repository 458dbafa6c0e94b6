"""Losses, each with its reduction in the same pass. Cross-entropy makes no array of probabilities."""

from libc.math cimport isnan
from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport describe_matrix, row_cost, rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport BINARY_CROSS_ENTROPY, DTYPE_COUNT, FLOAT32, FLOAT64, SUM, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport (
    REDUCE_MEAN, REDUCE_NONE, CrossEntropyProblem, LossProblem, NllProblem, Reduction,
)

from lightgrad.errors import ArgumentError, OutOfRangeError


cdef extern from "simd/loss.h" nogil:
    enum:
        TILE "LG_LOSS_TILE"

    ctypedef struct LabelledLogits "lg_labelled_logits":
        Plane logits
        const int64_t* target
        void* stats
        int64_t classes, ignore_index

    ctypedef struct Forward "lg_cross_entropy_arguments":
        void* losses
        LabelledLogits problem

    ctypedef struct Backward "lg_cross_entropy_backward_arguments":
        Plane grad_logits, grad_loss
        double divisor
        LabelledLogits problem

    ctypedef struct Nll "lg_nll_arguments":
        const Array* x
        const int64_t* target
        const void* weight
        int64_t ignore_index
        void* each
        double* sums
        double grad

    ctypedef struct Elementwise "lg_elementwise_loss_arguments":
        const void* input
        const void* target
        int64_t count
        double delta
        void* out
        double* sums
        const void* grads
        double grad

    ctypedef struct Table "lg_loss_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]
        RangeFunction nll[<int>DTYPE_COUNT]
        RangeFunction nll_backward[<int>DTYPE_COUNT]
        const RangeFunction* elementwise[<int>DTYPE_COUNT]
        const RangeFunction* elementwise_backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_loss_for"(int isa)


cdef enum:
    PICK_COST = 20


cdef inline double divisor_for(Reduction reduction, double count) noexcept:
    return count if reduction == REDUCE_MEAN else 1


cdef inline LabelledLogits labelled_logits(const CrossEntropyProblem* problem) noexcept:
    return LabelledLogits(
        rows_of(problem.logits), <const int64_t*>problem.target.data, problem.stats.data,
        problem.logits.shape[1], problem.ignore_index,
    )


cdef int64_t count_targets(const CrossEntropyProblem* problem) except -1:
    """How many are not ignored. Raises if one of those is not a class."""
    cdef int64_t row, target, count = 0, classes = problem.logits.shape[1]
    for row in range(problem.logits.shape[0]):
        target = (<const int64_t*>problem.target.data)[row]
        if target != problem.ignore_index:
            if not 0 <= target < classes:
                raise OutOfRangeError(
                    f"cross_entropy: target {target} at position {row} is out of range for {classes} classes"
                    f" (ignore_index is {problem.ignore_index})"
                )
            count += 1
    return count


cdef int cross_entropy(const Array* loss, const CrossEntropyProblem* problem) except -1:
    cdef int64_t rows = problem.logits.shape[0], count = count_targets(problem)
    (<int64_t*>problem.count.data)[0] = count

    cdef DType wide = compute_dtype(loss.dtype)
    cdef Array losses, reduced
    describe_matrix(&losses, <char*>allocate(rows * item_size(wide)), wide, 1, rows)
    describe_matrix(&reduced, loss.data, loss.dtype, 1, rows if problem.reduction == REDUCE_NONE else 1)

    cdef Forward arguments = Forward(losses.data, labelled_logits(problem))
    cdef RangeFunction loop = table_for(current_isa()).forward[<int>loss.dtype]
    run_ranges(rows, row_cost(problem.logits.shape[1], 3), loop, &arguments)
    try:
        if problem.reduction == REDUCE_NONE:
            return CPU.kernels.copy(&reduced, &losses)
        return CPU.kernels.reduce(SUM, &reduced, &losses, divisor_for(problem.reduction, count))
    finally:
        release(losses.data, rows * item_size(wide))


cdef int cross_entropy_backward(const Array* grad_logits, const Array* grad_loss,
                                const CrossEntropyProblem* problem) except -1:
    count_targets(problem)
    cdef double divisor = divisor_for(problem.reduction, (<const int64_t*>problem.count.data)[0])
    cdef Backward arguments = Backward(
        rows_of(grad_logits), rows_of(grad_loss), divisor, labelled_logits(problem)
    )
    cdef RangeFunction loop = table_for(current_isa()).backward[<int>grad_logits.dtype]
    run_ranges(grad_logits.shape[0], row_cost(grad_logits.shape[1], 3), loop, &arguments)
    return 0


cdef inline double element_at(const Array* wide, int64_t index) noexcept:
    return (<const float*>wide.data)[index] if wide.dtype == FLOAT32 else (<const double*>wide.data)[index]


cdef int add_tiles(const Array* total, double* sums, int64_t tiles, int64_t stride, double divisor) except -1:
    cdef Array each, reduced
    describe_matrix(&each, <char*>sums, FLOAT64, 1, tiles)
    describe_matrix(&reduced, total.data, total.dtype, 1, 1)
    each.strides[1] = stride
    return CPU.kernels.reduce(SUM, &reduced, &each, divisor)


cdef int64_t describe_nll(Nll* arguments, const Array* x, const Array* each,
                          const NllProblem* problem) except -1:
    """Checks the targets, and returns the number of their tiles."""
    cdef const int64_t* targets = <const int64_t*>problem.target.data
    cdef int64_t position, count = element_count(problem.target), classes = x.shape[1]
    for position in range(count):
        if not 0 <= targets[position] < classes and targets[position] != problem.ignore_index:
            raise OutOfRangeError(
                f"{problem.op.decode()}: index {targets[position]} is out of range for size {classes}"
            )
    arguments.x, arguments.target, arguments.ignore_index = x, targets, problem.ignore_index
    arguments.weight = problem.weight.data if problem.weight != NULL else NULL
    arguments.each = each.data if problem.reduction == REDUCE_NONE else NULL
    return ceil_div(count, TILE)


cdef int nll_loss(const Array* loss, const Array* x, const NllProblem* problem) except -1:
    cdef Nll arguments
    cdef int64_t tiles = describe_nll(&arguments, x, loss, problem)
    cdef double* sums = <double*>allocate(2 * tiles * sizeof(double))
    arguments.sums = sums
    run_ranges(tiles, TILE * PICK_COST, table_for(current_isa()).nll[<int>x.dtype], &arguments)
    try:
        add_tiles(problem.total, sums + 1, tiles, 2, 1)
        if problem.reduction != REDUCE_NONE:
            add_tiles(loss, sums, tiles, 2, divisor_for(problem.reduction, element_at(problem.total, 0)))
    finally:
        release(sums, 2 * tiles * sizeof(double))
    return 0


cdef int nll_loss_backward(const Array* grad_x, const Array* grad_loss, const NllProblem* problem) except -1:
    cdef Nll arguments
    cdef int64_t tiles = describe_nll(&arguments, grad_x, grad_loss, problem)
    cdef double zero = 0
    cdef Array filler
    filler.data, filler.dtype, filler.ndim = <char*>&zero, grad_x.dtype, 0
    CPU.kernels.copy(grad_x, &filler)
    arguments.grad = 0 if problem.reduction == REDUCE_NONE else element_at(grad_loss, 0)
    arguments.grad /= divisor_for(problem.reduction, element_at(problem.total, 0))
    run_ranges(tiles, TILE * PICK_COST, table_for(current_isa()).nll_backward[<int>grad_x.dtype], &arguments)
    return 0


cdef inline int64_t tile_cost(const LossProblem* problem) noexcept:
    return TILE * (8 if problem.op >= BINARY_CROSS_ENTROPY else 1)


cdef int64_t describe_elementwise(Elementwise* arguments, const LossProblem* problem) noexcept:
    """Returns the number of tiles."""
    arguments.input, arguments.target = problem.input.data, problem.target.data
    arguments.count, arguments.delta = element_count(problem.input), problem.delta
    return ceil_div(arguments.count, TILE)


cdef int check_probabilities(const Array* x, int64_t tile) except -1:
    cdef int64_t index
    for index in range(tile * TILE, min((tile + 1) * TILE, element_count(x))):
        if not 0 <= element_at(x, index) <= 1:
            raise ArgumentError(
                f"binary_cross_entropy: input and target must be between 0 and 1, got {element_at(x, index)}"
            )
    return 0


cdef int elementwise_loss(const Array* loss, const LossProblem* problem) except -1:
    cdef Elementwise arguments
    cdef int64_t tile, tiles = describe_elementwise(&arguments, problem)
    arguments.out = loss.data if problem.reduction == REDUCE_NONE else NULL
    arguments.sums = <double*>allocate(tiles * sizeof(double))
    cdef RangeFunction loop = table_for(current_isa()).elementwise[<int>loss.dtype][<int>problem.op]
    run_ranges(tiles, tile_cost(problem), loop, &arguments)
    try:
        for tile in range(tiles):
            if problem.op == BINARY_CROSS_ENTROPY and isnan(arguments.sums[tile]):
                check_probabilities(problem.input, tile)
                check_probabilities(problem.target, tile)
        if problem.reduction != REDUCE_NONE:
            add_tiles(loss, arguments.sums, tiles, 1, divisor_for(problem.reduction, arguments.count))
    finally:
        release(arguments.sums, tiles * sizeof(double))
    return 0


cdef int elementwise_loss_backward(const Array* grad_input, const Array* grad_loss,
                                   const LossProblem* problem) except -1:
    cdef Elementwise arguments
    cdef int64_t tiles = describe_elementwise(&arguments, problem)
    arguments.out, arguments.grads, arguments.grad = grad_input.data, grad_loss.data, 0
    if problem.reduction != REDUCE_NONE:
        arguments.grads = NULL
        arguments.grad = element_at(grad_loss, 0) / divisor_for(problem.reduction, arguments.count)
    cdef const RangeFunction* loops = table_for(current_isa()).elementwise_backward[<int>grad_input.dtype]
    run_ranges(tiles, tile_cost(problem), loops[<int>problem.op], &arguments)
    return 0


CPU.kernels.nll_loss = nll_loss
CPU.kernels.nll_loss_backward = nll_loss_backward
CPU.kernels.elementwise_loss = elementwise_loss
CPU.kernels.elementwise_loss_backward = elementwise_loss_backward
CPU.kernels.cross_entropy = cross_entropy
CPU.kernels.cross_entropy_backward = cross_entropy_backward
