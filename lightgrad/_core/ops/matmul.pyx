"""Matrix products: `matmul`, and `linear` with its bias."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from lightgrad._core.ops.views import permute
from lightgrad.errors import ArgumentError, DTypeError, ShapeError

from lightgrad._core.interop cimport expect_operand
from lightgrad._core.kernels.array cimport (
    MAX_DIMS, Array, common_dtype, compute_dtype, element_count, is_floating, is_narrow_float,
)
from lightgrad._core.kernels.codes cimport BOOL, FLOAT32, INT64, MUL, DType
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.ops.elementwise_binary cimport plus
from lightgrad._core.ops.views cimport (
    cast, flattened_to_rows, matrix_transposed, reshaped, with_axis, without_axes,
)
from lightgrad._core.tape.actions cimport GradientSlots, Op, TapeAction, has_edge, read_operand_shape
from lightgrad._core.tape.gradients cimport Gradients
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport SavedTensor, load, save
from lightgrad._core.tensor.base cimport (
    array_or_null, check_same_device, check_writable, expect_tensor, kernels_of, new_tensor, raw_copy,
    raw_row_major,
)
from lightgrad._core.tensor.ids cimport box_id
from lightgrad._core.tensor.shapes cimport (
    append_axis, broadcast_shapes, broadcasts_to, copy_layout, find_view_strides, int_tuple, may_overlap,
    overlaps_itself, set_row_major, shape_of,
)


cdef enum:
    NARROW = 16  # fewer columns than this leave a vector's lanes idle
    LARGE = 1 << 12  # elements of a matrix whose packing for each member of a batch would be felt


cdef inline void as_matrices(Array* matrices, const Array* x, int ndim, bint vector_is_row) noexcept:
    """`x` with `ndim` axes, at least two: a vector becomes a row or a column, and batch axes are added."""
    cdef bint column = x.ndim == 1 and not vector_is_row
    cdef int axis
    matrices.data, matrices.dtype, matrices.ndim = x.data, x.dtype, 0
    while matrices.ndim < ndim - x.ndim - column:
        append_axis(matrices, 1, 0)
    for axis in range(x.ndim):
        append_axis(matrices, x.shape[axis], x.strides[axis])
    if column:
        append_axis(matrices, 1, 1)


cdef inline bint fold_batch(Array* matrices) noexcept:
    """Stacks a batch of matrices into one tall matrix, if the strides allow it."""
    cdef Array tall
    cdef int axis
    tall.data, tall.dtype, tall.ndim = matrices.data, matrices.dtype, 2
    tall.shape[0], tall.shape[1] = 1, matrices.shape[matrices.ndim - 1]
    for axis in range(matrices.ndim - 1):
        tall.shape[0] *= matrices.shape[axis]
    if not find_view_strides(&tall, matrices):
        return False
    copy_layout(matrices, &tall)
    return True


cdef inline Array transposed(Array x) noexcept:
    cdef int last = x.ndim - 1
    x.shape[last - 1], x.shape[last] = x.shape[last], x.shape[last - 1]
    x.strides[last - 1], x.strides[last] = x.strides[last], x.strides[last - 1]
    return x


cdef inline bint is_one_matrix(const Array* matrices) noexcept:
    cdef int axis
    for axis in range(matrices.ndim - 2):
        if matrices.shape[axis] != 1:
            return False
    return True


cdef bint multiply_stacked(TensorBase out, Array c, Array a, Array b, const Array* bias) except -1:
    """c = a @ b + bias as one tall product, where b is one matrix. Unless the strides allow that, it takes
    copies, and returns False if those would cost more than reading b for each member of the batch."""
    cdef Array tall_a = a, tall_c = c
    cdef int last = b.ndim - 1
    cdef bint a_folds = fold_batch(&tall_a), c_folds = fold_batch(&tall_c)
    cdef TensorBase stacked, result
    if not (a_folds and c_folds) and (
        element_count(&b) < LARGE or b.shape[last] < 2 * a.shape[last - 1] or overlaps_itself(&a)
    ):
        return False
    if not a_folds:
        stacked = new_tensor(&a, a.dtype, out.buffer.device)
        kernels_of(out).copy(&stacked.array, &a)
        tall_a = stacked.array
        fold_batch(&tall_a)
    if not c_folds:
        result = new_tensor(&c, c.dtype, out.buffer.device)
        tall_c = result.array
        fold_batch(&tall_c)
    b.shape[0], b.strides[0] = b.shape[last - 1], b.strides[last - 1]
    b.shape[1], b.strides[1], b.ndim = b.shape[last], b.strides[last], 2
    kernels_of(out).gemm(&tall_c, &tall_a, &b, 1, 0, bias)
    if not c_folds:
        kernels_of(out).copy(&c, &result.array)
    return True


cdef int multiply_batches(TensorBase out, Array* c, Array* a, Array* b, const Array* bias) except -1:
    cdef int axis
    for axis in range(c.ndim - 2):  # an expanded factor is one that the batch shares
        if a.shape[axis] == b.shape[axis] and (a.strides[axis] == 0 or b.strides[axis] == 0):
            (b if b.strides[axis] == 0 else a).shape[axis] = 1
    if a.shape[a.ndim - 1] == 1 and bias == NULL:  # outer products
        return kernels_of(out).binary(MUL, compute_dtype(c.dtype), c, a, b)
    if is_one_matrix(b):
        if multiply_stacked(out, c[0], a[0], b[0], bias):
            return 0
    elif is_one_matrix(a) and b.shape[b.ndim - 1] < NARROW and bias == NULL:
        if multiply_stacked(out, transposed(c[0]), transposed(b[0]), transposed(a[0]), NULL):
            return 0
    return kernels_of(out).gemm(c, a, b, 1, 0, bias)


cdef TensorBase raw_product(str op, TensorBase a, const Array* b, TensorBase bias):
    """a @ b + bias, for operands whose inner sizes agree."""
    cdef int ndim = max(a.array.ndim, b.ndim, 2), axis
    cdef Array left, right, result, shaped
    as_matrices(&left, &a.array, ndim, True)
    as_matrices(&right, b, ndim, False)
    left.ndim = right.ndim = ndim - 2
    try:
        broadcast_shapes(op, &result, &left, &right)
    except ShapeError:
        raise ShapeError(
            f"{op}: the batch sizes of shapes {shape_of(&a.array)} and {shape_of(b)} do not broadcast"
        ) from None
    left.ndim = right.ndim = ndim
    shaped.ndim = 0
    for axis in range(ndim - 2):
        append_axis(&shaped, result.shape[axis], 0)
    append_axis(&result, left.shape[ndim - 2], 0)
    append_axis(&result, right.shape[ndim - 1], 0)
    if a.array.ndim > 1:
        append_axis(&shaped, left.shape[ndim - 2], 0)
    if b.ndim > 1:
        append_axis(&shaped, right.shape[ndim - 1], 0)
    cdef TensorBase out = new_tensor(&shaped, common_dtype(a.array.dtype, b.dtype), a.buffer.device)
    result.data, result.dtype = out.array.data, out.array.dtype
    set_row_major(&result)
    if ndim == 2:
        kernels_of(out).gemm(&result, &left, &right, 1, 0, array_or_null(bias))
    elif element_count(&result) != 0:
        multiply_batches(out, &result, &left, &right, array_or_null(bias))
    return out


cdef int check_alike(str op, TensorBase a, TensorBase b) except -1:
    if a.array.dtype != b.array.dtype:
        raise DTypeError(
            f"{op}: the operands must have one dtype, got {dtype_of(a.array.dtype)} and "
            f"{dtype_of(b.array.dtype)}"
        )
    return check_same_device(op, a, b)


cdef int add_product(GradientSlots grads, Op action, int operand, TensorBase a, TensorBase b) except -1:
    """Adds a @ b to an operand's gradient: inside the GEMM, if there is a sum so far to add into."""
    cdef TensorBase total = grads.lend(action, operand) if b.array.ndim == 2 else None
    cdef Array left, result
    if total is not None and total.array.ndim == a.array.ndim:
        copy_layout(&left, &a.array)
        copy_layout(&result, &total.array)
        if fold_batch(&left) and fold_batch(&result) and result.shape[0] == left.shape[0]:
            return kernels_of(total).gemm(&result, &left, &b.array, 1, 1, NULL)
    total = None
    return grads.add(action, operand, product(a, b))


cdef TensorBase with_batch_in_depth(TensorBase x, int summed, int ndim, bint is_left):
    """Merges the batch axes in the mask `summed`, which counts `ndim` axes, with the one that a product sums
    over. x has all of them in full, apart from those of size 1."""
    while x.array.ndim < ndim:
        x = with_axis(x, 0)
    cdef list kept = [axis for axis in range(ndim - 2) if not summed >> axis & 1]
    cdef list merged = [axis for axis in range(ndim - 2) if summed >> axis & 1] + [ndim - 2 + is_left]
    cdef Array shaped
    cdef int64_t depth = 1
    shaped.ndim = 0
    for axis in kept:
        append_axis(&shaped, x.array.shape[axis], 0)
    for axis in merged:
        depth *= x.array.shape[axis]
    append_axis(&shaped, x.array.shape[ndim - 2] if is_left else depth, 0)
    append_axis(&shaped, depth if is_left else x.array.shape[ndim - 1], 0)
    order = kept + [ndim - 2] + merged if is_left else kept + merged + [ndim - 1]
    return reshaped(permute(x, order), &shaped)


cdef int add_summed_product(GradientSlots grads, Op action, int operand, TensorBase a,
                            TensorBase b) except -1:
    """`add_product` for an operand that may have been broadcast. If the products would be larger than their
    factors, the GEMM sums them as it goes."""
    cdef int ndim = max(a.array.ndim, b.array.ndim), summed = 0, axis
    if ndim == 2 or (<Gradients>grads).batch:
        return add_product(grads, action, operand, a, b)
    cdef Array target
    read_operand_shape(action, operand, &target)
    cdef TensorBase grad = b if operand else a  # it has every batch axis in full
    cdef double copies = 1
    for axis in range(ndim - 2):
        if axis < ndim - target.ndim or target.shape[axis - ndim + target.ndim] == 1:
            summed |= 1 << axis
            copies *= grad.array.shape[axis]
    cdef double factors = <double>element_count(&a.array) + element_count(&b.array)
    if target.ndim < 2 or copies <= 1 or copies * element_count(&target) <= factors:
        return add_product(grads, action, operand, a, b)
    a, b = with_batch_in_depth(a, summed, ndim, True), with_batch_in_depth(b, summed, ndim, False)
    if target.ndim == 2:
        return add_product(grads, action, operand, a, b)
    return grads.add(action, operand, reshaped(product(a, b), &target))


cdef inline TensorBase gradient_rows(GradientSlots grads, TensorBase grad):
    """(..., n) -> (rows, n), for each gradient if there is a batch."""
    if not (<Gradients>grads).batch:
        return flattened_to_rows(grad)
    return grad.flatten(1, -2) if grad.array.ndim > 2 else with_axis(grad, 1)


@cython.final
cdef class MatMulBackward(Op):
    """The tape entry of `lhs @ rhs`."""

    cdef int lhs_ndim, rhs_ndim
    cdef bint by_columns  # rhs is a batch of transposed matrices, so their gradients are wanted transposed
    cdef int64_t lhs_sizes[MAX_DIMS]
    cdef int64_t rhs_sizes[MAX_DIMS]

    @property
    def lhs_id(self):
        """The left operand's id, or None if it needs no gradient."""
        return box_id(self.inputs[0].uid) if has_edge(self, 0) else None

    @property
    def rhs_id(self):
        """The right operand's id, or None if it needs no gradient."""
        return box_id(self.inputs[1].uid) if has_edge(self, 1) else None

    @property
    def lhs_data(self):
        """The left operand's Buffer itself, or None if no gradient needs it (any more)."""
        return self.saved_buffer(0)

    @property
    def rhs_data(self):
        """The right operand's Buffer itself, or None if no gradient needs it (any more)."""
        return self.saved_buffer(1)

    @property
    def lhs_shape(self):
        return int_tuple(self.lhs_ndim, self.lhs_sizes)

    @property
    def rhs_shape(self):
        return int_tuple(self.rhs_ndim, self.rhs_sizes)

    cdef object saved_buffer(self, int key):
        if self.saved[key] == NULL or (<SavedTensor>self.saved[key]).restore is not None:
            return None
        return (<SavedTensor>self.saved[key]).buffer

    cdef str op_name(self):
        return "MatMul"

    cdef int propagate(self, GradientSlots grads) except -1:
        # Vectors count as a row on the left and a column on the right, in the gradient too.
        cdef TensorBase grad = grads.incoming(self, 0), lhs, rhs
        if self.rhs_ndim == 1:
            grad = with_axis(grad, grad.array.ndim)
        if self.lhs_ndim == 1:
            grad = with_axis(grad, grad.array.ndim - 1)
        if grads.wants(self, 0):
            rhs = load(self, 1)
            rhs = with_axis(rhs, 0) if self.rhs_ndim == 1 else matrix_transposed(rhs)
            add_summed_product(grads, self, 0, grad, rhs)
        if not grads.wants(self, 1):
            return 0
        lhs = load(self, 0)
        if self.rhs_ndim <= 2:  # one tall product sums over the batch
            lhs, grad = flattened_to_rows(lhs), gradient_rows(grads, grad)
        elif self.lhs_ndim == 1:
            lhs = with_axis(lhs, 0)
        if self.rhs_ndim == 1:
            rhs = product(matrix_transposed(lhs), grad)
            return grads.add(self, 1, without_axes(rhs, 1 << (rhs.array.ndim - 1)))
        if self.by_columns:
            return grads.add(self, 1, matrix_transposed(product(matrix_transposed(grad), lhs)))
        return add_summed_product(grads, self, 1, matrix_transposed(lhs), grad)


cdef TensorBase checked_product(TensorBase a, TensorBase b):
    if a.array.ndim == 0 or b.array.ndim == 0:
        raise ShapeError(f"matmul: shapes {shape_of(&a.array)} and {shape_of(&b.array)}: both need an axis")
    cdef int64_t inner_a = a.array.shape[a.array.ndim - 1], inner_b = b.array.shape[max(b.array.ndim - 2, 0)]
    if inner_a != inner_b:
        raise ShapeError(
            f"matmul: shapes {shape_of(&a.array)} and {shape_of(&b.array)} do not align: {inner_a} != "
            f"{inner_b}"
        )
    check_alike("matmul", a, b)
    if a.array.dtype == BOOL:
        raise DTypeError("matmul: not defined for bool tensors; convert them first")
    return product(a, b)


cdef TensorBase product(TensorBase a, TensorBase b):
    """a @ b for operands that fit. Unlike the public op, it takes float32 with a 16-bit type."""
    cdef double started = op_started()
    cdef DType dtype = a.array.dtype
    cdef TensorBase out, wide
    if is_floating(dtype) or dtype == INT64:
        out = raw_product("matmul", a, &b.array, None)
    else:
        wide = raw_copy(b, INT64)
        out = raw_copy(raw_product("matmul", raw_copy(a, INT64), &wide.array, None), dtype)
    cdef MatMulBackward action
    if recording(a, b, None):
        action = MatMulBackward.__new__(MatMulBackward)
        action.lhs_ndim, action.rhs_ndim = a.array.ndim, b.array.ndim
        action.by_columns = b.array.ndim == out.array.ndim == 3 and is_batch_by_columns(&b.array, &out.array)
        memcpy(action.lhs_sizes, a.array.shape, sizeof(action.lhs_sizes))
        memcpy(action.rhs_sizes, b.array.shape, sizeof(action.rhs_sizes))
        record(action, out, a, b, None)
        save_factors(action, a, b)
    op_finished(started, "MatMul", out, a, b, None)
    return out


cdef inline bint is_batch_by_columns(const Array* b, const Array* out) noexcept:
    return b.shape[0] == out.shape[0] and b.strides[1] == 1 and b.strides[2] == b.shape[1]


cdef inline int save_factors(TapeAction action, TensorBase a, TensorBase b) except -1:
    if has_edge(action, 1):
        save(action, 0, a)
    if has_edge(action, 0):
        save(action, 1, b)
    return 0


@cython.final
cdef class Linear(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase grad = grads.incoming(self, 0), rows
        if grads.wants(self, 0):
            add_product(grads, self, 0, grad, load(self, 1))
        if grads.wants(self, 1):
            rows = flattened_to_rows(load(self, 0))
            add_product(grads, self, 1, matrix_transposed(gradient_rows(grads, grad)), rows)
        if grads.wants(self, 2):
            grads.add(self, 2, grad)
        return 0


def matmul(input, other):
    """The matrix product, with PyTorch's rules for vectors and for batches, which broadcast."""
    return checked_product(expect_operand("matmul", input, BOOL), expect_operand("matmul", other, BOOL))


def linear(input, weight, bias=None):
    """input @ weight.T + bias, for input (..., in), weight (out, in) and bias (out,)."""
    cdef TensorBase x = expect_tensor("linear", input), w = expect_tensor("linear", weight)
    cdef TensorBase b = None if bias is None else expect_tensor("linear", bias)
    check_linear_shapes(x, w)
    check_alike("linear", x, w)
    if w.array.ndim == 1 or not is_floating(x.array.dtype):
        out = checked_product(x, w if w.array.ndim == 1 else matrix_transposed(w))
        return out if b is None else plus(out, b)
    return biased_linear(x, w, b)


def add_product_(total, a, b):
    """total += a @ b for matrices, unrecorded, in one GEMM. float32 and the 16-bit types may be mixed."""
    cdef TensorBase c = expect_tensor("matmul", total)
    cdef TensorBase left = expect_tensor("matmul", a), right = expect_tensor("matmul", b), x
    for x in (c, left, right):
        check_same_device("matmul", c, x)
        if not is_floating(x.array.dtype) or compute_dtype(x.array.dtype) != compute_dtype(c.array.dtype):
            raise DTypeError(f"matmul: cannot add {a.dtype} @ {b.dtype} into {total.dtype}")
    if not (
        c.array.ndim == left.array.ndim == right.array.ndim == 2
        and left.array.shape[1] == right.array.shape[0]
        and c.array.shape[0] == left.array.shape[0] and c.array.shape[1] == right.array.shape[1]
    ):
        raise ShapeError(f"matmul: cannot add {a.shape} @ {b.shape} into {total.shape}")
    if may_overlap(&c.array, &left.array) or may_overlap(&c.array, &right.array):
        raise ArgumentError("matmul: the sum must not share memory with a factor")
    check_writable("matmul", c)
    c.buffer.version += 1
    kernels_of(c).gemm(&c.array, &left.array, &right.array, 1, 1, NULL)


def widening_linear(input, weight, bias=None):
    """`linear` that also takes a float32 input with a 16-bit weight, which the GEMM widens as it reads."""
    cdef TensorBase x = expect_tensor("linear", input), w = expect_tensor("linear", weight)
    if x.array.dtype != FLOAT32 or not is_narrow_float(w.array.dtype) or w.array.ndim != 2:
        return linear(x, w, bias)
    check_linear_shapes(x, w)
    check_same_device("linear", x, w)
    return biased_linear(x, w, None if bias is None else cast(expect_tensor("linear", bias), FLOAT32))


cdef inline int check_linear_shapes(TensorBase x, TensorBase w) except -1:
    if x.array.ndim == 0 or w.array.ndim not in (1, 2) or (
        x.array.shape[x.array.ndim - 1] != w.array.shape[w.array.ndim - 1]
    ):
        raise ShapeError(
            f"linear: input {shape_of(&x.array)} and weight {shape_of(&w.array)} are not (..., in) and "
            f"(out, in)"
        )
    return 0


cdef inline TensorBase biased_linear(TensorBase x, TensorBase weight, TensorBase bias):
    if bias is not None:
        check_alike("linear", x, bias)
        if bias.array.ndim != 1 or bias.array.shape[0] != weight.array.shape[0]:
            return linear_with_broadcast_bias(x, weight, bias)
    return fused_linear(x, weight, bias)


cdef TensorBase linear_with_broadcast_bias(TensorBase x, TensorBase weight, TensorBase bias):
    cdef TensorBase out = fused_linear(cast(x, compute_dtype(x.array.dtype)), weight, None)
    if not broadcasts_to(bias.array.ndim, bias.array.shape, &out.array):
        raise ShapeError(f"linear: bias {shape_of(&bias.array)} does not fit output {shape_of(&out.array)}")
    return cast(plus(out, bias), x.array.dtype)


cdef TensorBase fused_linear(TensorBase x, TensorBase weight, TensorBase bias):
    cdef double started = op_started()
    cdef Array transposed
    transposed.data, transposed.dtype, transposed.ndim = weight.array.data, weight.array.dtype, 0
    append_axis(&transposed, weight.array.shape[1], weight.array.strides[1])
    append_axis(&transposed, weight.array.shape[0], weight.array.strides[0])
    cdef TensorBase out = raw_product(
        "linear", x, &transposed, None if bias is None else raw_row_major(bias, bias.array.dtype)
    )
    if recording(x, weight, bias):
        action = Linear.__new__(Linear)
        record(action, out, x, weight, bias)
        save_factors(action, x, weight)
    op_finished(started, "Linear", out, x, weight, bias)
    return out
