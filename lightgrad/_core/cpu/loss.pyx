"""Cross-entropy from logits, with no array of probabilities in between."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, run_ranges
from lightgrad._core.cpu.rows cimport describe_matrix, row_cost, rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, SUM, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport REDUCE_MEAN, REDUCE_NONE, CrossEntropyProblem

from lightgrad.errors import OutOfRangeError


cdef extern from "simd/loss.h" nogil:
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

    ctypedef struct Table "lg_loss_table":
        RangeFunction forward[<int>DTYPE_COUNT]
        RangeFunction backward[<int>DTYPE_COUNT]

    const Table* table_for "lg_loss_for"(int isa)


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
        return CPU.kernels.reduce(SUM, &reduced, &losses, count if problem.reduction == REDUCE_MEAN else 1)
    finally:
        release(losses.data, rows * item_size(wide))


cdef int cross_entropy_backward(const Array* grad_logits, const Array* grad_loss,
                                const CrossEntropyProblem* problem) except -1:
    count_targets(problem)
    cdef double divisor = (<const int64_t*>problem.count.data)[0] if problem.reduction == REDUCE_MEAN else 1
    cdef Backward arguments = Backward(
        rows_of(grad_logits), rows_of(grad_loss), divisor, labelled_logits(problem)
    )
    cdef RangeFunction loop = table_for(current_isa()).backward[<int>grad_logits.dtype]
    run_ranges(grad_logits.shape[0], row_cost(grad_logits.shape[1], 3), loop, &arguments)
    return 0


CPU.kernels.cross_entropy = cross_entropy
CPU.kernels.cross_entropy_backward = cross_entropy_backward
