"""Rotary position embedding of a query and a key at once, given a table of cosines and sines."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import DTypeError, OutOfRangeError, ShapeError

from lightgrad._core.interop cimport read_item
from lightgrad._core.kernels.array cimport compute_dtype, element_count, is_row_major
from lightgrad._core.kernels.codes cimport INT64, MAX, MIN
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport Rotation
from lightgrad._core.ops.operands cimport check_matches, expect_floating, with_dense_last_axis
from lightgrad._core.ops.reduce cimport raw_reduce
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_started, report
from lightgrad._core.tape.recording cimport add_input, add_output, begin_record, needs_grad, recording
from lightgrad._core.tensor.base cimport (
    TensorBase, alias_of, array_or_null, check_same_device, check_writable, expect_tensor, kernels_of,
    new_like, raw_copy, raw_moved,
)
from lightgrad._core.tensor.shapes cimport has_shape, may_overlap, same_shape, same_strides, shape_of


@cython.final
@cython.no_gc
cdef class Angles:
    """Which row of which table each token is rotated by.

    `table` is (rows, 2, rotary_dim / 2). A token's row is rows[batch, seq], or else first_row + seq.
    """

    cdef TensorBase table, rows
    cdef int64_t first_row
    cdef bint interleaved

    def __cinit__(self, table, rows, int64_t first_row, bint interleaved):
        self.table = alias_of(expect_floating("rope", "the table", table))
        if self.table.ndim != 3 or self.table.array.shape[1] != 2 or not is_row_major(&self.table.array):
            raise ShapeError(f"rope: the table must be row-major (rows, 2, pairs), not {table.shape}")
        if rows is not None:
            self.rows = raw_copy(expect_tensor("rope", rows), INT64)  # so that they stay in range
            # A device's kernel checks them itself, which spares waiting for it here.
            if element_count(&self.rows.array) and self.table.buffer.device is CPU:
                for extreme in (MIN, MAX):
                    self.check_rows(read_item("rope", raw_reduce(extreme, self.rows, -1, False, INT64, 1)), 1)
            self.rows = raw_moved(self.rows, self.table.buffer.device)
        self.first_row, self.interleaved = first_row, interleaved

    cdef int check_rows(self, int64_t first, int64_t count) except -1:
        if count and not 0 <= first <= self.table.array.shape[0] - count:
            raise OutOfRangeError(
                f"rope: {count} positions from {first} do not fit a table of {self.table.array.shape[0]}"
            )
        return 0

    cdef int check(self, TensorBase q, TensorBase k) except -1:
        check_matches("rope", "k", k, "q", q)
        check_same_device("rope", q, self.table)
        if q.array.ndim != 4 or k.array.ndim != 4 or not (
            q.array.shape[0] == k.array.shape[0] and q.array.shape[1] == k.array.shape[1]
            and q.array.shape[3] == k.array.shape[3] >= 2 * self.table.array.shape[2]
        ):
            raise ShapeError(
                f"rope: q {shape_of(&q.array)} and k {shape_of(&k.array)} must be (batch, seq, heads, "
                f"head_dim), "
                f"differ only in heads, and have head_dim >= {2 * self.table.array.shape[2]}"
            )
        if self.table.array.dtype != compute_dtype(q.array.dtype):
            raise DTypeError("rope: the table is not of the type that q is computed in")
        if self.rows is None:
            return self.check_rows(self.first_row, q.array.shape[1])
        if not has_shape(&self.rows.array, 2, q.array.shape):
            raise ShapeError(
                f"rope: positions {shape_of(&self.rows.array)} do not fit q {shape_of(&q.array)}"
            )
        return 0

    cdef int raw_rotate(self, TensorBase q_out, TensorBase k_out, TensorBase q, TensorBase k,
                        bint inverse) except -1:
        cdef Rotation rotation = Rotation(
            &self.table.array, array_or_null(self.rows), self.first_row, self.interleaved, inverse
        )
        q, k = with_dense_last_axis(q), with_dense_last_axis(k)
        return kernels_of(q).rope(&q_out.array, &k_out.array, &q.array, &k.array, &rotation)


@cython.final
cdef class Rope(Op):
    """A rotation's derivative is the inverse rotation, so the entry keeps no activations."""

    cdef Angles angles
    cdef bint inverse

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase grad_q = grads.incoming(self, 0) if grads.wants(self, 0) else None
        cdef TensorBase grad_k = grads.incoming(self, 1) if grads.wants(self, 1) else None
        if grad_q is None and grad_k is None:
            return 0
        q, k = rotated(
            without_heads(grad_k) if grad_q is None else grad_q,
            without_heads(grad_q) if grad_k is None else grad_k,
            self.angles, not self.inverse,
        )
        if grad_q is not None:
            grads.add(self, 0, <TensorBase>q)
        if grad_k is not None:
            grads.add(self, 1, <TensorBase>k)
        return 0


cdef TensorBase without_heads(TensorBase x):
    cdef TensorBase empty = alias_of(x)
    empty.array.shape[2] = 0
    return empty


cdef tuple rotated(TensorBase q, TensorBase k, Angles angles, bint inverse):
    cdef double started = op_started()
    angles.check(q, k)
    cdef TensorBase q_out = new_like(q), k_out = new_like(k)
    angles.raw_rotate(q_out, k_out, q, k, inverse)
    cdef Rope action
    if recording(q, k, None):
        action = Rope.__new__(Rope)
        action.angles, action.inverse = angles, inverse
        begin_record(action, 2, 2)
        add_input(action, q)
        add_input(action, k)
        add_output(action, q_out, needs_grad(q))
        add_output(action, k_out, needs_grad(k))
    if started:
        report(started, "Rope", None, (q_out, k_out), (q, k))
    return q_out, k_out


def rotate(q, k, Angles angles not None):
    """q and k, (batch, seq, heads, head_dim), rotated."""
    return rotated(expect_floating("rope", "q", q), expect_tensor("rope", k), angles, False)


cdef bint is_direct_target(TensorBase out, TensorBase source, TensorBase other_source) except -1:
    """Whether the kernel can write `out` without spoiling an input that it has yet to read."""
    if out.array.shape[3] > 1 and out.array.strides[3] != 1 or may_overlap(&out.array, &other_source.array):
        return False
    in_place = out.array.data == source.array.data and same_strides(&out.array, &source.array)
    return in_place or not may_overlap(&out.array, &source.array)


def rotate_into(q_out, k_out, q, k, Angles angles not None, bint inverse):
    """The rotation or its inverse, unrecorded, into the caller's tensors, which may be q and k themselves."""
    cdef double started = op_started()
    cdef TensorBase q_in = expect_floating("rope", "q", q), k_in = expect_tensor("rope", k)
    cdef TensorBase q_target = expect_tensor("rope", q_out), k_target = expect_tensor("rope", k_out), x, out
    angles.check(q_in, k_in)
    for out, x in ((q_target, q_in), (k_target, k_in)):
        check_writable("rope", out)
        check_matches("rope", "an output", out, "its input", x)
        if not same_shape(&out.array, &x.array):
            raise ShapeError(f"rope: output {shape_of(&out.array)} does not fit input {shape_of(&x.array)}")
    q_target.buffer.version += 1
    k_target.buffer.version += 1
    if is_direct_target(q_target, q_in, k_in) and is_direct_target(k_target, k_in, q_in):
        angles.raw_rotate(q_target, k_target, q_in, k_in, inverse)
    else:
        results = new_like(q_in), new_like(k_in)
        angles.raw_rotate(results[0], results[1], q_in, k_in, inverse)
        for out, x in zip((q_target, k_target), results):
            kernels_of(out).copy(&out.array, &x.array)
    if started:
        report(started, "Rope", None, (q_target, k_target), (q_in, k_in))
