"""The kernels of linear algebra on tensors, unrecorded. lightgrad/ops/linalg.py makes ops of them."""

from libc.stdint cimport int64_t

from lightgrad.errors import DTypeError, ShapeError

from lightgrad._core.kernels.array cimport Array, element_count, is_wide_float
from lightgrad._core.kernels.codes cimport BOOL
from lightgrad._core.ops.operands cimport check_matches
from lightgrad._core.tensor.base cimport (
    TensorBase, expect_tensor, kernels_of, new_filled, new_like, raw_copy, raw_fill, tensor_over,
)
from lightgrad._core.tensor.shapes cimport (
    append_axis, find_view_strides, int_tuple, same_shape, set_row_major, shape_of,
)


cdef TensorBase as_batch(TensorBase x):
    """(..., rows, columns) as (batch, rows, columns). A row-major tensor is never copied."""
    cdef Array batch
    cdef int axis
    batch.data, batch.dtype, batch.ndim = x.array.data, x.array.dtype, 0
    append_axis(&batch, 1, 0)
    for axis in range(x.array.ndim - 2):
        batch.shape[0] *= x.array.shape[axis]
    for axis in range(x.array.ndim - 2, x.array.ndim):
        append_axis(&batch, x.array.shape[axis], 0)
    if not find_view_strides(&batch, &x.array):
        x = raw_copy(x, x.array.dtype)
        batch.data = x.array.data
        set_row_major(&batch)
    return tensor_over(x.buffer, &batch)


cdef TensorBase expect_square(str op, object value):
    cdef TensorBase a = expect_tensor(op, value)
    if not is_wide_float(a.array.dtype):
        raise DTypeError(f"{op}: the kernel takes float32 or float64, not {value.dtype}")
    if a.array.ndim < 2 or a.array.shape[a.array.ndim - 1] != a.array.shape[a.array.ndim - 2]:
        raise ShapeError(f"{op}: needs square matrices, got shape {shape_of(&a.array)}")
    return a


def solve_triangular(matrices, right_sides, bint upper, bint unit):
    """x with a @ x = b, for a and b of one batch shape. Reads one triangle of a."""
    cdef str op = "linalg.solve_triangular"
    cdef TensorBase a = expect_square(op, matrices), b = expect_tensor(op, right_sides)
    check_matches(op, "B", b, "A", a)
    if int_tuple(a.array.ndim - 1, a.array.shape) != int_tuple(max(b.array.ndim - 1, 0), b.array.shape):
        raise ShapeError(f"{op}: A {shape_of(&a.array)} and B {shape_of(&b.array)} do not align")
    cdef TensorBase x = raw_copy(b, b.array.dtype), solutions = as_batch(x), triangles = as_batch(a)
    kernels_of(x).solve_triangular(&solutions.array, &triangles.array, upper, unit)
    return x


def cholesky(matrices):
    """The lower factors. The last element of one is NaN if its matrix is not positive definite."""
    cdef TensorBase a = expect_square("linalg.cholesky", matrices), lower = new_like(a)
    cdef TensorBase factors = as_batch(lower), given = as_batch(a)
    kernels_of(a).cholesky(&factors.array, &given.array)
    return lower


def cholesky_backward(grad_lower, factors):
    """The symmetric gradient of the matrices that have these lower factors."""
    cdef str op = "linalg.cholesky"
    cdef TensorBase lower = expect_square(op, factors), grad = expect_tensor(op, grad_lower)
    check_matches(op, "the gradient", grad, "the factor", lower)
    if not same_shape(&grad.array, &lower.array):
        raise ShapeError(f"{op}: gradient {shape_of(&grad.array)} does not fit {shape_of(&lower.array)}")
    cdef TensorBase out = new_like(lower), results = as_batch(out)
    grad, lower = as_batch(grad), as_batch(lower)
    kernels_of(out).cholesky_backward(&results.array, &grad.array, &lower.array)
    return out


def lower_mask(str op not None, matrices, diagonal):
    """Whether each place in the last two axes is on or below a diagonal: a view of one flag per diagonal."""
    cdef TensorBase x = expect_tensor(op, matrices)
    if x.array.ndim < 2:
        raise ShapeError(f"{op}: needs at least 2 dimensions, got shape {shape_of(&x.array)}")
    cdef int64_t rows = x.array.shape[x.array.ndim - 2], columns = x.array.shape[x.array.ndim - 1]
    if element_count(&x.array) == 0:
        rows = columns = 1
    cdef Array layout
    layout.ndim = 0
    append_axis(&layout, rows + columns - 1, 1)
    cdef TensorBase flags = new_filled(&layout, BOOL, x.buffer.device, 0)
    layout = flags.array
    layout.shape[0] = rows + max(-rows, min(diagonal, columns - 1))
    raw_fill(tensor_over(flags.buffer, &layout), 1)
    layout.data, layout.ndim = flags.array.data + rows - 1, 0
    append_axis(&layout, rows, -1)
    append_axis(&layout, columns, 1)
    return tensor_over(flags.buffer, &layout)
