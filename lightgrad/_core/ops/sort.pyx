"""Which elements of each row come first. Nothing is recorded."""

from libc.stdint cimport int64_t

from lightgrad.errors import ArgumentError, OutOfRangeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.kernels.codes cimport INT64
from lightgrad._core.ops.operands cimport as_rows
from lightgrad._core.ops.scan cimport as_matrices
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tensor.base cimport (
    TensorBase, expect_tensor, kernels_of, new_tensor, raw_copy, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport append_axis, copy_layout, parse_axis, parse_int, shape_of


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


def first_extreme(str op not None, input, dim, bint keepdim, bint largest):
    """The int64 position of the first largest or smallest element, or NaN, along `dim` or among them all."""
    cdef double started = op_started()
    dim = None if dim is None else parse_int(op, "dim", dim)
    cdef TensorBase x = expect_tensor(op, input)
    x = raw_row_major(x, compute_dtype(x.array.dtype))
    cdef int first = 0 if dim is None else parse_axis(op, dim, x.array.ndim), axis
    cdef int end = x.array.ndim if dim is None else first + 1
    cdef Array matrices, shaped, results
    as_matrices(&matrices, x, first, end)
    if matrices.shape[1] == 0:
        raise OutOfRangeError(f"{op}: there is nothing to choose from in shape {shape_of(&x.array)}")
    shaped.ndim = 0
    for axis in range(x.array.ndim):
        if not first <= axis < end:
            append_axis(&shaped, x.array.shape[axis], 0)
        elif keepdim:
            append_axis(&shaped, 1, 0)
    cdef TensorBase out = new_tensor(&shaped, INT64, x.buffer.device)
    as_matrices(&results, out, first, end if keepdim else first)
    if element_count(&matrices):
        kernels_of(x).first_extreme(&results, &matrices, largest)
    op_finished(started, "Argmax" if largest else "Argmin", out, <TensorBase>input, None, None)
    return out
