"""Embedding."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import OutOfRangeError, ShapeError

from lightgrad._core.interop cimport expect_operand
from lightgrad._core.kernels.array cimport Array, element_count
from lightgrad._core.kernels.codes cimport EQ, INT64
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.ops.elementwise_binary cimport binary, zeroed_where
from lightgrad._core.ops.operands cimport as_rows, expect_floating, flat_indices
from lightgrad._core.ops.views cimport with_axis
from lightgrad._core.tape.actions cimport GradientSlots, Op, read_operand_shape
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_filled, new_tensor, raw_moved,
)
from lightgrad._core.tensor.shapes cimport append_axis, check_ndim, copy_layout, parse_int, shape_of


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
