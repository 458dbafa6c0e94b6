"""Fused ops that pick by index: embedding and cross-entropy."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed
from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError

from lightgrad._core.actions cimport GradientSlots, Op, read_operand_shape
from lightgrad._core.array cimport EQ, INT64, Array, compute_dtype, element_count
from lightgrad._core.devices cimport CPU
from lightgrad._core.interop cimport expect_operand
from lightgrad._core.kernels cimport REDUCE_MEAN, REDUCE_NONE, REDUCE_SUM, CrossEntropyProblem, Reduction
from lightgrad._core.observers cimport op_finished, op_started
from lightgrad._core.ops.arithmetic cimport binary, zeroed_where
from lightgrad._core.ops.fused cimport as_rows, expect_floating, flat_indices, new_rows, propagate_composed
from lightgrad._core.ops.views cimport with_axis
from lightgrad._core.recording cimport record, recording
from lightgrad._core.saving cimport load, save
from lightgrad._core.shapes cimport append_axis, check_ndim, copy_layout, parse_int, shape_of
from lightgrad._core.tensor cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_filled, new_tensor, raw_moved,
    raw_row_major,
)
from lightgrad._core.threads cimport grad_enabled


@cython.final
cdef class Embedding(Op):
    cdef int64_t padding

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 1):
            return 0
        cdef TensorBase grad = grads.incoming(self, 0), indices = load(self, 0)
        cdef TensorBase total = grads.lend(self, 1)  # a tied output layer has been here first
        if total is not None:
            return add_rows(total, grad, indices, self.padding)
        cdef Array table
        read_operand_shape(self, 1, &table)
        total = new_filled(&table, grad.array.dtype, grad.buffer.device, 0)
        add_rows(total, grad, indices, self.padding)
        cdef EmbeddingGradient action
        if recording(grad, None, None):
            action = EmbeddingGradient.__new__(EmbeddingGradient)
            action.padding = self.padding
            record(action, total, grad, None, None)
            save(action, 0, indices)
        return grads.add(self, 1, total)


cdef int add_rows(TensorBase table, TensorBase grad, TensorBase indices, int64_t padding) except -1:
    cdef Array rows
    cdef TensorBase dense = as_rows(grad, &rows), flat = flat_indices("embedding", "the input", indices)
    return kernels_of(dense).embedding_backward(&table.array, &rows, &flat.array, padding)


@cython.final
cdef class EmbeddingGradient(Op):
    cdef int64_t padding

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase indices = load(self, 0)
        is_padding = binary(EQ, indices, expect_operand("embedding", self.padding, INT64))
        return zeroed_where(with_axis(is_padding, indices.array.ndim), embedding(indices, grad, None))


def all_within(indices, int64_t start, int64_t stop):
    """Whether the integers all lie in [start, stop)."""
    cdef TensorBase flat = raw_moved(flat_indices("index", "the index", expect_tensor("index", indices)), CPU)
    cdef const int64_t* values = <const int64_t*>flat.array.data
    cdef int64_t position
    for position in range(flat.array.shape[0]):
        if not start <= values[position] < stop:
            return False
    return True


def summed_rows(rows, indices, int64_t count):
    """A matrix of `count` rows, to which each of `rows` is added at its index. It is not recorded."""
    cdef TensorBase source = expect_floating("index_add", "the source", rows)
    cdef TensorBase places = expect_tensor("index_add", indices)
    check_same_device("index_add", source, places)
    if source.array.ndim != 2 or element_count(&places.array) != source.array.shape[0] or count < 0:
        raise ShapeError(f"index_add: rows {shape_of(&source.array)} need an index each, into {count} rows")
    cdef Array table
    table.ndim, table.shape[0], table.shape[1] = 2, count, source.array.shape[1]
    cdef TensorBase total = new_filled(&table, source.array.dtype, source.buffer.device, 0)
    add_rows(total, source, places, -1)
    return total


def embedding(input, weight, padding_idx):
    """weight[input], for weight (count, dim). The row `padding_idx` gets no gradient."""
    cdef double started = op_started()
    cdef TensorBase indices = expect_tensor("embedding", input)
    cdef TensorBase table = expect_floating("embedding", "the weight", weight)
    cdef int64_t padding = -1 if padding_idx is None else parse_int("embedding", "padding_idx", padding_idx)
    if table.array.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (count, dim), got shape {shape_of(&table.array)}")
    cdef int64_t count = table.array.shape[0]
    if padding_idx is not None:
        if not -count <= padding < count:
            raise OutOfRangeError(f"embedding: padding_idx {padding} is out of range for {count} rows")
        padding = (padding + count) % count
    check_same_device("embedding", table, indices)
    cdef TensorBase flat = flat_indices("embedding", "the input", indices)
    cdef Array shaped, out_rows, table_rows
    check_ndim("embedding", indices.array.ndim + 1)
    copy_layout(&shaped, &indices.array)
    append_axis(&shaped, table.array.shape[1], 0)
    cdef TensorBase out = as_rows(new_tensor(&shaped, table.array.dtype, table.buffer.device), &out_rows)
    cdef TensorBase dense = as_rows(table, &table_rows)
    kernels_of(dense).embedding(&out_rows, &table_rows, &flat.array)
    cdef Embedding action
    if recording(table, None, None):
        action = Embedding.__new__(Embedding)
        action.padding = padding
        record(action, out, indices, table, None)
        save(action, 0, indices)
    op_finished(started, "Embedding", out, indices, table, None)
    return out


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
