"""Cross-entropy."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed
from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype
from lightgrad._core.kernels.codes cimport INT64
from lightgrad._core.kernels.table cimport (
    REDUCE_MEAN, REDUCE_NONE, REDUCE_SUM, CrossEntropyProblem, Reduction,
)
from lightgrad._core.ops.operands cimport as_rows, expect_floating, flat_indices, new_rows, propagate_composed
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_tensor, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport parse_int, shape_of


cdef dict REDUCTIONS = {"none": REDUCE_NONE, "mean": REDUCE_MEAN, "sum": REDUCE_SUM}


@cython.final
cdef class CrossEntropy(Op):
    cdef int64_t ignore_index
    cdef str reduction

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        if grad_enabled():
            settings = self.ignore_index, self.reduction
            return propagate_composed(self, grads, composed.cross_entropy, settings)
        cdef Array rows, grad_rows
        cdef TensorBase logits = as_rows(load(self, 0), &rows), stats = load(self, 2), count = load(self, 3)
        cdef TensorBase target = flat_indices("cross_entropy", "the target", load(self, 1))
        cdef TensorBase grad = raw_row_major(grads.incoming(self, 0), logits.array.dtype)
        cdef TensorBase grad_logits = new_rows(logits, &grad_rows)
        cdef CrossEntropyProblem problem = CrossEntropyProblem(
            &rows, &target.array, self.ignore_index, REDUCTIONS[self.reduction], &stats.array, &count.array
        )
        kernels_of(logits).cross_entropy_backward(&grad_rows, &grad.array, &problem)
        return grads.add(self, 0, grad_logits)


def cross_entropy(input, target, ignore_index, reduction):
    """-log_softmax(input)[target], for input (n, classes) and integer target (n,)."""
    cdef double started = op_started()
    cdef TensorBase logits = expect_floating("cross_entropy", "the input", input)
    cdef TensorBase labels = expect_tensor("cross_entropy", target)
    cdef int64_t ignored = parse_int("cross_entropy", "ignore_index", ignore_index)
    if type(reduction) is not str or reduction not in REDUCTIONS:
        raise ArgumentError(f"cross_entropy: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    if logits.array.ndim != 2 or labels.array.ndim != 1 or labels.array.shape[0] != logits.array.shape[0]:
        raise ShapeError(
            f"cross_entropy: input {shape_of(&logits.array)} and target {shape_of(&labels.array)} are not "
            f"(n, classes) and (n,)"
        )
    check_same_device("cross_entropy", logits, labels)
    cdef Reduction mode = REDUCTIONS[reduction]
    cdef Array rows, shaped
    cdef TensorBase dense = as_rows(logits, &rows), flat = flat_indices("cross_entropy", "the target", labels)
    place = logits.buffer.device
    shaped.ndim, shaped.shape[0], shaped.shape[1] = 2, rows.shape[0], 2
    cdef TensorBase stats = new_tensor(&shaped, compute_dtype(rows.dtype), place)
    shaped.ndim = mode == REDUCE_NONE
    cdef TensorBase loss = new_tensor(&shaped, rows.dtype, place)
    shaped.ndim = 0
    cdef TensorBase count = new_tensor(&shaped, INT64, place)
    cdef CrossEntropyProblem problem = CrossEntropyProblem(
        &rows, &flat.array, ignored, mode, &stats.array, &count.array
    )
    kernels_of(dense).cross_entropy(&loss.array, &problem)
    cdef CrossEntropy action
    if recording(logits, None, None):
        action = CrossEntropy.__new__(CrossEntropy)
        action.ignore_index, action.reduction = ignored, reduction
        record(action, loss, logits, labels, None)
        save(action, 0, logits)
        save(action, 1, labels)
        save(action, 2, stats)
        save(action, 3, count)
    op_finished(started, "CrossEntropy", loss, logits, labels, None)
    return loss
