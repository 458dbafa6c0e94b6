"""Running sums and products. Nothing is recorded."""

from libc.stdint cimport int64_t

from lightgrad.errors import ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.kernels.codes cimport FLOAT64
from lightgrad._core.ops.operands cimport expect_floating
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_tensor, raw_fill, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport append_axis, parse_axis, shape_of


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


def product_gradient(input, grad, int64_t dim):
    """The float64 gradient of `cumprod`, or of `prod` if `grad` lacks the axis."""
    cdef TensorBase x = expect_floating("prod", "the input", input), given = expect_tensor("prod", grad)
    check_same_device("prod", x, given)
    x = raw_row_major(x, compute_dtype(x.array.dtype))
    given = raw_row_major(given, x.array.dtype)
    cdef int axis = parse_axis("prod", dim, x.array.ndim)
    cdef bint running = given.array.ndim == x.array.ndim
    cdef TensorBase out = new_tensor(&x.array, FLOAT64, x.buffer.device)
    cdef Array matrices, grads, results
    as_matrices(&matrices, x, axis, axis + 1)
    as_matrices(&grads, given, axis, axis + running)
    as_matrices(&results, out, axis, axis + 1)
    if (
        grads.shape[0] != matrices.shape[0] or grads.shape[2] != matrices.shape[2]
        or (running and grads.shape[1] != matrices.shape[1])
    ):
        raise ShapeError(f"prod: a gradient of shape {shape_of(&given.array)} does not fit the input")
    if element_count(&matrices):
        kernels_of(x).product_backward(&results, &grads, &matrices)
    return out
