"""Which elements of each row come first. Nothing is recorded."""

from libc.stdint cimport int64_t

from lightgrad.errors import ArgumentError

from lightgrad._core.kernels.array cimport Array, compute_dtype
from lightgrad._core.kernels.codes cimport INT64
from lightgrad._core.ops.operands cimport as_rows
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor, kernels_of, new_tensor, raw_copy
from lightgrad._core.tensor.shapes cimport copy_layout


def first_in_order(str op not None, input, int64_t count, bint descending):
    """The int64 positions along the last axis of the `count` elements that a stable sort puts first."""
    cdef double started = op_started()
    cdef TensorBase x = expect_tensor(op, input)
    if x.array.dtype != compute_dtype(x.array.dtype):
        x = raw_copy(x, compute_dtype(x.array.dtype))
    cdef Array rows, shaped
    x = as_rows(x, &rows)
    copy_layout(&shaped, &x.array)
    if shaped.ndim == 0 or not 0 <= count <= rows.shape[1]:
        raise ArgumentError(f"{op}: cannot take {count} values from a row of {rows.shape[1]}")
    shaped.shape[shaped.ndim - 1] = count
    cdef TensorBase out = as_rows(new_tensor(&shaped, INT64, x.buffer.device), &shaped)
    kernels_of(x).first_in_order(&shaped, &rows, descending)
    op_finished(started, "Sort", out, <TensorBase>input, None, None)
    return out
