"""Running sums and products. Nothing is recorded."""

from libc.stdint cimport int64_t

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tensor.base cimport (
    TensorBase, expect_tensor, kernels_of, new_tensor, raw_fill, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport append_axis, parse_axis


cdef TensorBase accumulated(str op, object input, int64_t dim, bint multiply, bint running):
    cdef double started = op_started()
    cdef TensorBase given = expect_tensor(op, input)
    cdef TensorBase x = raw_row_major(given, compute_dtype(given.array.dtype))
    cdef Array shaped, matrices, results
    cdef int axis = parse_axis(op, dim, x.array.ndim), other
    shaped.ndim = 0
    for other in range(x.array.ndim):
        if running or other != axis:
            append_axis(&shaped, x.array.shape[other], 0)
    cdef TensorBase out = new_tensor(&shaped, x.array.dtype, x.buffer.device)
    as_matrices(&matrices, x, axis, axis + 1)
    as_matrices(&results, out, axis, axis + running)
    if element_count(&matrices) == 0:
        raw_fill(out, multiply)
    else:
        kernels_of(x).scan(&results, &matrices, multiply)
    out = raw_row_major(out, given.array.dtype)
    op_finished(started, "Scan", out, given, None, None)
    return out


def cumsum(input, int64_t dim):
    return accumulated("cumsum", input, dim, False, True)


def cumprod(input, int64_t dim):
    return accumulated("cumprod", input, dim, True, True)


def prod(input, int64_t dim):
    return accumulated("prod", input, dim, True, False)
