"""The kernels of linear algebra on tensors, unrecorded. lightgrad/ops/linalg.py makes ops of them."""

from libc.stdint cimport int64_t

from lightgrad.errors import DTypeError, ShapeError

from lightgrad._core.kernels.array cimport Array, element_count, is_wide_float
from lightgrad._core.kernels.codes cimport BOOL, FLOAT64, INT64
from lightgrad._core.ops.operands cimport check_matches
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_filled, new_like, new_tensor, raw_copy,
    raw_fill, raw_row_major, tensor_over,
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


cdef int check_right_sides(str op, TensorBase a, TensorBase b) except -1:
    check_matches(op, "B", b, "A", a)
    if int_tuple(a.array.ndim - 1, a.array.shape) != int_tuple(max(b.array.ndim - 1, 0), b.array.shape):
        raise ShapeError(f"{op}: A {shape_of(&a.array)} and B {shape_of(&b.array)} do not align")
    return 0


def solve_triangular(matrices, right_sides, bint upper, bint unit):
    """x with a @ x = b, for a and b of one batch shape. Reads one triangle of a."""
    cdef str op = "linalg.solve_triangular"
    cdef TensorBase a = expect_square(op, matrices), b = expect_tensor(op, right_sides)
    check_right_sides(op, a, b)
    cdef TensorBase x = raw_copy(b, b.array.dtype), solutions = as_batch(x), triangles = as_batch(a)
    kernels_of(x).solve_triangular(&solutions.array, &triangles.array, upper, unit)
    return x


def lu_factor(str op not None, matrices):
    """(lu, order, summary), as in the kernel table. The last two have one axis for the whole batch."""
    cdef TensorBase a = expect_square(op, matrices), lu = new_like(a)
    cdef TensorBase factors = as_batch(lu), given = as_batch(a)
    cdef Array layout = factors.array
    layout.ndim = 2
    cdef TensorBase order = new_tensor(&layout, INT64, a.buffer.device)
    layout.shape[1] = 3
    cdef TensorBase summary = new_tensor(&layout, FLOAT64, a.buffer.device)
    kernels_of(a).lu_factor(&factors.array, &order.array, &summary.array, &given.array)
    return lu, order, summary


def lu_solve(factors, row_order, right_sides, bint transpose):
    """x with a @ x = b, for the a that has these factors or its transpose. A b of None is the identity."""
    cdef str op = "linalg.solve"
    cdef TensorBase lu = expect_square(op, factors), order = expect_tensor(op, row_order), x
    if right_sides is None:
        x = new_like(lu)
    else:
        check_right_sides(op, lu, expect_tensor(op, right_sides))
        x = raw_copy(right_sides, lu.array.dtype)
    lu = as_batch(lu)
    check_same_device(op, lu, order)
    if order.array.dtype != INT64 or shape_of(&order.array) != int_tuple(2, lu.array.shape):
        raise ShapeError(f"{op}: the order of the rows does not fit factors of shape {shape_of(&lu.array)}")
    order = raw_row_major(order, INT64)
    cdef TensorBase solutions = as_batch(x)
    kernels_of(x).lu_solve(&solutions.array, &lu.array, &order.array, transpose, right_sides is None)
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
