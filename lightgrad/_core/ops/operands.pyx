"""What the fused ops share: laying out operands for their kernels, and higher derivatives."""

from lightgrad.errors import DTypeError

from lightgrad._core.kernels.array cimport element_count, is_floating
from lightgrad._core.kernels.codes cimport BOOL, INT64
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.ops.views cimport reshaped
from lightgrad._core.tape.engine cimport run_backward
from lightgrad._core.tape.saving cimport load
from lightgrad._core.tensor.base cimport (
    alias_of, check_same_device, expect_tensor, new_like, raw_copy, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport find_view_strides, set_row_major


cdef TensorBase as_rows(TensorBase x, Array* rows):
    """Shows (..., n) as rows of consecutive elements. Keep the result, which may be a copy, while in use."""
    cdef int axis, last = x.array.ndim - 1
    rows.dtype, rows.ndim = x.array.dtype, 2
    rows.shape[0], rows.shape[1] = 1, x.array.shape[last] if last >= 0 else 1
    for axis in range(last):
        rows.shape[0] *= x.array.shape[axis]
    if not find_view_strides(rows, &x.array) or (rows.shape[1] > 1 and rows.strides[1] != 1):
        x = raw_copy(x, x.array.dtype)
        set_row_major(rows)
    rows.data, rows.strides[1] = x.array.data, 1
    return x


cdef TensorBase new_rows(TensorBase like, Array* rows):
    return as_rows(new_like(like), rows)


cdef TensorBase with_dense_last_axis(TensorBase x):
    cdef int last = x.array.ndim - 1
    return x if x.array.strides[last] == 1 or x.array.shape[last] <= 1 else raw_copy(x, x.array.dtype)


cdef TensorBase expect_floating(str op, str role, object value):
    cdef TensorBase x = expect_tensor(op, value)
    if not is_floating(x.array.dtype):
        raise DTypeError(f"{op}: {role} must be floating point, not {dtype_of(x.array.dtype)}")
    return x


cdef int check_matches(str op, str role, TensorBase x, str model_role, TensorBase model) except -1:
    if x.array.dtype != model.array.dtype:
        raise DTypeError(
            f"{op}: {role} is {dtype_of(x.array.dtype)}, but {model_role} is {dtype_of(model.array.dtype)}"
        )
    return check_same_device(op, model, x)


cdef TensorBase flat_indices(str op, str role, TensorBase indices):
    """Integer indices of any shape as a row-major int64 vector."""
    if is_floating(indices.array.dtype) or indices.array.dtype == BOOL:
        raise DTypeError(f"{op}: {role} must be integers, not {dtype_of(indices.array.dtype)}")
    cdef TensorBase flat = raw_row_major(indices, INT64)
    if flat.array.ndim != 1:
        flat = alias_of(flat)
        flat.array.shape[0] = element_count(&flat.array)
        flat.array.ndim, flat.array.strides[0] = 1, 1
    return flat


cdef int propagate_composed(TapeAction action, GradientSlots grads, composed, tuple settings) except -1:
    """Differentiates `composed(*operands, *settings)` in place of a fused kernel, which leaves no graph.

    The action has saved each operand under its position, but for a last one that it deals with itself.
    """
    cdef list operands = [load(action, operand) for operand in range(action.input_count)]
    if operands[action.input_count - 1] is None:
        operands.pop()
    cdef list wanted = [operand for operand in range(len(operands)) if grads.wants(action, operand)]
    # Fresh views tell the operands apart, even if they are one tensor or depend on each other.
    for operand in wanted:
        operands[operand] = reshaped(<TensorBase>operands[operand], &(<TensorBase>operands[operand]).array)
    result = composed(*operands, *settings)
    gradients = run_backward(
        [result], [grads.incoming(action, 0)], [operands[operand] for operand in wanted], True, True, False
    )
    for operand, gradient in zip(wanted, gradients):
        grads.add(action, operand, expect_tensor("backward", gradient))
    return 0
