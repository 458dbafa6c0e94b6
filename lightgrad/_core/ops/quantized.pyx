"""Ops on a frozen matrix (rows, columns) that is held as codes and scales: see kernels/table.pxd."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import DTypeError, ShapeError

from lightgrad._core.interop cimport note_read
from lightgrad._core.kernels.array cimport Array, compute_dtype, is_row_major
from lightgrad._core.kernels.codes cimport FLOAT32, INT16, INT32
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.ops.operands cimport as_rows, expect_floating, flat_indices
from lightgrad._core.ops.views cimport cast
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, expect_tensor, kernels_of, new_like, new_tensor,
)
from lightgrad._core.tensor.shapes cimport copy_layout, same_shape, shape_of

cdef str NO_SUCH_ROW = "embedding: index {index} is out of range for a table of {size} rows"


cdef void shapes_for(Array* codes, Array* scales, int64_t rows, int64_t columns, int64_t bits) noexcept:
    codes.ndim, scales.ndim = 4, 3
    codes.shape[0] = scales.shape[0] = (rows + 31) // 32 * 2
    codes.shape[1] = scales.shape[1] = (columns + 31) // 32
    codes.shape[2], codes.shape[3], scales.shape[2] = 4 if bits == 4 else 8, 16, 16


cdef int check_matrix(str op, TensorBase x, TensorBase codes, TensorBase scales, int64_t rows,
                      int64_t columns) except -1:
    cdef Array codes_shaped, scales_shaped
    shapes_for(&codes_shaped, &scales_shaped, rows, columns, codes.array.shape[2])
    if not (
        codes.array.dtype == INT32 and same_shape(&codes.array, &codes_shaped) and is_row_major(&codes.array)
        and scales.array.dtype == INT16 and same_shape(&scales.array, &scales_shaped)
        and is_row_major(&scales.array) and rows >= 0 <= columns
    ):
        raise DTypeError(f"{op}: the codes and scales are not those of a quantised {rows} x {columns} matrix")
    check_same_device(op, codes, scales)
    return check_same_device(op, x, codes)


cdef TensorBase expect_narrow_or_float32(str op, object value):
    cdef TensorBase x = expect_floating(op, "the input", value)
    if compute_dtype(x.array.dtype) != FLOAT32:
        raise DTypeError(f"{op}: quantised weights do not go with {dtype_of(x.array.dtype)}")
    return x


def quantize(matrix, int bits):
    """The codes and scales of a matrix in q4_0 if `bits` is 4, and else in q8_0."""
    cdef TensorBase x = expect_narrow_or_float32("quantize", matrix)
    if x.array.ndim != 2:
        raise ShapeError(f"quantize: needs a matrix, got shape {shape_of(&x.array)}")
    cdef Array rows, codes_shaped, scales_shaped
    x = as_rows(x, &rows)
    shapes_for(&codes_shaped, &scales_shaped, rows.shape[0], rows.shape[1], bits)
    cdef TensorBase codes = new_tensor(&codes_shaped, INT32, x.buffer.device)
    cdef TensorBase scales = new_tensor(&scales_shaped, INT16, x.buffer.device)
    kernels_of(x).quantize(&codes.array, &scales.array, &rows)
    return codes, scales


def quantized_rows(ids, TensorBase codes not None, TensorBase scales not None, int64_t rows, int64_t columns):
    """matrix[ids], in float32."""
    cdef double started = op_started()
    cdef TensorBase index = expect_tensor("embedding", ids)
    check_matrix("embedding", index, codes, scales, rows, columns)
    cdef TensorBase flat = flat_indices("embedding", "the input", index), offsets = new_like(flat)
    note_read(index)
    kernels_of(flat).locate(&offsets.array, NULL, &flat.array, rows, False, NO_SUCH_ROW)
    cdef Array shaped
    shaped.ndim, shaped.shape[0], shaped.shape[1] = 2, flat.array.shape[0], columns
    cdef TensorBase out = new_tensor(&shaped, FLOAT32, flat.buffer.device)
    kernels_of(out).quantized_rows(&out.array, &codes.array, &scales.array, &offsets.array)
    op_finished(started, "QuantizedRows", out, index, None, None)
    return out.view(*shape_of(&index.array), columns)


@cython.final
cdef class QuantizedLinear(Op):
    cdef int64_t rows, columns
    cdef bint is_backward

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase grad = grads.incoming(self, 0), codes = load(self, 0), scales = load(self, 1)
        return grads.add(self, 0, product(grad, codes, scales, self.rows, self.columns, not self.is_backward))


cdef TensorBase product(TensorBase x, TensorBase codes, TensorBase scales, int64_t rows, int64_t columns,
                        bint backward):
    check_matrix("quantized_linear", x, codes, scales, rows, columns)
    if x.array.ndim == 0 or x.array.shape[x.array.ndim - 1] != (rows if backward else columns):
        raise ShapeError(f"linear: input {shape_of(&x.array)} does not fit weight {(rows, columns)}")
    cdef double started = op_started()
    cdef Array x_rows, out_rows
    copy_layout(&out_rows, &x.array)
    out_rows.shape[out_rows.ndim - 1] = columns if backward else rows
    cdef TensorBase out = as_rows(new_tensor(&out_rows, FLOAT32, x.buffer.device), &out_rows)
    _dense = as_rows(x, &x_rows)
    kernels_of(out).quantized_product(&out_rows, &x_rows, &codes.array, &scales.array, backward)
    cdef QuantizedLinear action
    if recording(x, None, None):
        action = QuantizedLinear.__new__(QuantizedLinear)
        action.rows, action.columns, action.is_backward = rows, columns, backward
        record(action, out, x, None, None)
        save(action, 0, codes)
        save(action, 1, scales)
    op_finished(started, "QuantizedLinear", out, x, None, None)
    return out


def quantized_linear(input, TensorBase codes not None, TensorBase scales not None, int64_t rows,
                     int64_t columns, bint backward=False):
    """input @ matrix.T, or input @ matrix if `backward`. Each is the other's derivative."""
    cdef TensorBase x = expect_narrow_or_float32("quantized_linear", input)
    return cast(product(cast(x, FLOAT32), codes, scales, rows, columns, backward), x.array.dtype)
