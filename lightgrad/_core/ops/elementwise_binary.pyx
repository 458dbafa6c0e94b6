"""Type promotion, the elementwise ops of two operands, and `where`."""

cimport cython

from lightgrad.errors import DTypeError

from lightgrad._core.kernels cimport dtypes
from lightgrad._core.kernels.array cimport (
    Array, common_dtype, compute_dtype, is_complex, is_floating, is_inexact, is_narrow_float, is_wide_float,
    kind_of,
)
from lightgrad._core.kernels.codes cimport ADD_PRODUCT, BINARY_NAMES, BOOL, COMPLEX64, EQ, GT, LT, MAXIMUM
from lightgrad._core.kernels.devices cimport CPU, device
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.table cimport BINARY_FAMILY, WHERE_FAMILY
from lightgrad._core.ops.numbers cimport write_elementwise
from lightgrad._core.tape.actions cimport Edge, GradientSlots, Op, Output, TapeAction, has_edge
from lightgrad._core.tape.gradients cimport batch_axes, may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording, tape_ops
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport PYTHON_NUMBER, kernels_of, new_filled, new_like, new_tensor, raw_copy
from lightgrad._core.tensor.shapes cimport broadcast_shapes, has_shape, same_shape
from lightgrad._core.tensor.spares cimport TypeSlots

cdef tuple FUNCTION_NAMES = tuple(BINARY_NAMES.decode().split())
cdef tuple NAMES = tuple([name.title().replace("_", "") for name in FUNCTION_NAMES])


cdef str binary_name(BinaryOp op):
    return <str>NAMES[<int>op]


cdef inline int priority(TensorBase x) noexcept:
    return 0 if x.origin == PYTHON_NUMBER else 1 + (x.array.ndim > 0)


cdef DType promoted(TensorBase a, TensorBase b) noexcept:
    """PyTorch's rule: a 0-d tensor yields to one with axes, and a number to both, within a category."""
    if priority(a) < priority(b):
        return promoted(b, a)
    if priority(a) == priority(b):
        return common_dtype(a.array.dtype, b.array.dtype)
    if kind_of(b.array.dtype) <= kind_of(a.array.dtype):
        return a.array.dtype
    if is_complex(b.array.dtype) and is_floating(a.array.dtype):
        return common_dtype(a.array.dtype, COMPLEX64)
    if is_complex(b.array.dtype) and b.origin == PYTHON_NUMBER:
        return common_dtype(dtypes.default_float, COMPLEX64)
    if b.origin == PYTHON_NUMBER and is_floating(b.array.dtype):
        return dtypes.default_float
    return b.array.dtype


cdef int operand_type(BinaryOp op, TensorBase a, TensorBase b) except -1:
    """The type in which `op` combines its operands: that of its result, unless it compares."""
    cdef DType dtype = a.array.dtype if a.array.dtype == b.array.dtype else promoted(a, b)
    if op == SUB and (a.array.dtype == BOOL or b.array.dtype == BOOL):
        raise DTypeError("sub: cannot subtract with a bool tensor; use ^ or ~, or convert it first")
    if op > DIV and is_complex(dtype):
        dtypes.refuse_complex(FUNCTION_NAMES[<int>op])
    return dtypes.default_float if op == DIV and not is_inexact(dtype) else dtype


cdef inline TensorBase raw_cast(TensorBase x, DType dtype):
    return x if x.array.dtype == dtype else raw_copy(x, dtype)


cdef TensorBase raw_binary(BinaryOp op, TensorBase a, TensorBase b):
    cdef DType dtype = a.array.dtype
    if not (
        op < EQ and dtype == b.array.dtype and is_wide_float(dtype) and a.buffer.device is b.buffer.device
        and (b.array.ndim == 0 or same_shape(&a.array, &b.array))
    ):
        return raw_mixed_binary(op, a, b)
    cdef TensorBase out = new_like(a)
    kernels_of(out).binary(op, dtype, &out.array, &a.array, &b.array)
    return out


cdef TensorBase raw_mixed_binary(BinaryOp op, TensorBase a, TensorBase b):
    """The general case, which promotes, broadcasts and hands numbers to the device."""
    cdef DType dtype = <DType>operand_type(op, a, b)
    cdef device place = b.buffer.device if a.buffer.device is CPU else a.buffer.device
    cdef Array broadcast
    cdef const Array* shaped = &a.array
    if b.array.ndim != 0 and not same_shape(&a.array, &b.array):
        broadcast_shapes(FUNCTION_NAMES[<int>op], &broadcast, &a.array, &b.array)
        shaped = &broadcast
    cdef TensorBase out = new_tensor(shaped, BOOL if op >= EQ else dtype, place)
    if op >= EQ and is_narrow_float(dtype):
        # `x == 0.1` asks whether x is the value of its type nearest to 0.1.
        a, b = raw_cast(a, dtype), raw_cast(b, dtype)
    write_elementwise(<str>FUNCTION_NAMES[<int>op], BINARY_FAMILY, op, compute_dtype(dtype), out, a, b, None)
    return out


@cython.final
cdef class Add(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return grad


@cython.final
cdef class Sub(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if operand == 0:
            return grad
        cdef Edge* edge = &self.inputs[1]
        cdef Output* subtracted = &(<TapeAction>edge.producer).outputs[edge.output_index]
        if not (has_shape(&grad.array, subtracted.ndim, subtracted.shape) or batch_axes(self, grad)):
            grad = <TensorBase>tape_ops.fit(grad, subtracted)  # a sum is less to negate
        return scaled(grad, -1)


cdef inline int add_scaled_gradient(GradientSlots grads, Op product, int operand, TensorBase grad,
                                    bint reusable) except -1:
    """grad times the other factor. It goes straight into the sum so far, or over `grad`, where it can."""
    cdef TensorBase factor = load(product, 1 - operand)
    cdef DType dtype = grad.array.dtype
    if factor.array.dtype != dtype or factor.buffer.device is not grad.buffer.device:
        return grads.add(product, operand, times(grad, factor))
    cdef TensorBase total = grads.lend(product, operand)
    if (
        total is not None and total.array.dtype == dtype and is_wide_float(dtype)
        and total.buffer.device is grad.buffer.device and same_shape(&total.array, &grad.array)
    ):
        total.buffer.version += 1
        return kernels_of(total).ternary(ADD_PRODUCT, &total.array, &total.array, &grad.array, &factor.array)
    total = None
    if not reusable:
        return grads.add(product, operand, times(grad, factor))
    kernels_of(grad).binary(MUL, compute_dtype(dtype), &grad.array, &grad.array, &factor.array)
    return grads.add(product, operand, grad)


@cython.final
cdef class Mul(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        if grad_enabled():
            return Op.propagate(self, grads)
        cdef bint reusable = may_overwrite_incoming(grads, self), wants_first = grads.wants(self, 0)
        cdef TensorBase grad = grads.incoming(self, 0)
        if grads.wants(self, 1):
            add_scaled_gradient(grads, self, 1, grad, reusable and not wants_first)
        return add_scaled_gradient(grads, self, 0, grad, reusable) if wants_first else 0

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return times(grad, load(self, 1 - operand))


@cython.final
cdef class Div(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        if has_edge(self, 1) or not (grads.wants(self, 0) and may_overwrite_incoming(grads, self)):
            return Op.propagate(self, grads)
        cdef TensorBase grad = grads.incoming(self, 0)
        cdef DType wide = compute_dtype(grad.array.dtype)
        write_elementwise("div", BINARY_FAMILY, DIV, wide, grad, grad, load(self, 1), None)
        return grads.add(self, 0, grad)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase divisor = load(self, 1)
        if operand == 0:
            return over(grad, divisor)
        # Dividing twice does not overflow where the divisor's square would.
        return times(scaled(grad, -1), over(over(load(self, 0), divisor), divisor))


@cython.final
cdef class Extremum(Op):
    cdef BinaryOp op

    cdef str op_name(self):
        return "Maximum" if self.op == MAXIMUM else "Minimum"

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase own = load(self, operand), other = load(self, 1 - operand)
        # A tie gives half to each.
        shared = selected(binary(EQ, own, other), scaled(grad, 0.5), grad)
        return zeroed_where(binary(LT if self.op == MAXIMUM else GT, own, other), shared)


# These add no field to Op, so they need no destructor of their own.
for cls in (Add, Sub, Mul, Div):
    (<TypeSlots*>cls).tp_dealloc = (<TypeSlots*>Op).tp_dealloc


cdef int record_binary(BinaryOp op, TensorBase out, TensorBase a, TensorBase b) except -1:
    cdef Op action
    if op == ADD:
        return record(Add.__new__(Add), out, a, b, None)
    if op == SUB:
        return record(Sub.__new__(Sub), out, a, b, None)
    if op == MUL:
        action = Mul.__new__(Mul)
    elif op == DIV:
        action = Div.__new__(Div)
    else:
        action = Extremum.__new__(Extremum)
        (<Extremum>action).op = op
    record(action, out, a, b, None)
    if op > DIV or has_edge(action, 1):
        save(action, 0, a)
    if op != MUL or has_edge(action, 0):
        save(action, 1, b)
    return 0


cdef TensorBase binary(BinaryOp op, TensorBase a, TensorBase b):
    """ADD, SUB, MUL, DIV, MAXIMUM, MINIMUM or a comparison, with broadcasting."""
    cdef double started = op_started()
    cdef TensorBase out = raw_binary(op, a, b)
    if op < EQ and recording(a, b, None):
        record_binary(op, out, a, b)
    if started:
        op_finished(started, binary_name(op), out, a, b, None)
    return out


cdef object add_for_tape(object a, object b):
    return binary(ADD, <TensorBase>a, <TensorBase>b)


tape_ops.add = add_for_tape


cdef int write_selected(TensorBase out, TensorBase condition, TensorBase a, TensorBase b) except -1:
    return write_elementwise("where", WHERE_FAMILY, 0, compute_dtype(out.array.dtype), out, condition, a, b)


@cython.final
cdef class Where(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        cdef int operand = 1 if grads.wants(self, 1) else 2
        if grads.wants(self, 1) == grads.wants(self, 2) or not may_overwrite_incoming(grads, self):
            return Op.propagate(self, grads)
        cdef TensorBase grad = grads.incoming(self, 0)
        cdef Array scalar
        scalar.ndim = 0
        cdef TensorBase zero = new_filled(&scalar, grad.array.dtype, CPU, 0)
        if operand == 1:
            write_selected(grad, load(self, 0), grad, zero)
        else:
            write_selected(grad, load(self, 0), zero, grad)
        return grads.add(self, operand, grad)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if operand == 1:
            return selected(load(self, 0), grad, number(0, grad))
        return zeroed_where(load(self, 0), grad)


cdef TensorBase selected(TensorBase condition, TensorBase a, TensorBase b):
    cdef double started = op_started()
    if condition.array.dtype != BOOL:
        raise DTypeError(f"where: the condition must be bool, not {dtype_of(condition.array.dtype)}")
    cdef DType dtype = promoted(a, b)
    cdef Array values, shaped
    broadcast_shapes("where", &values, &a.array, &b.array)
    broadcast_shapes("where", &shaped, &condition.array, &values)
    cdef device place = condition.buffer.device
    if place is CPU:
        place = b.buffer.device if a.buffer.device is CPU else a.buffer.device
    cdef TensorBase out = new_tensor(&shaped, dtype, place)
    write_selected(out, condition, raw_cast(a, dtype), raw_cast(b, dtype))
    if recording(a, b, None):
        action = Where.__new__(Where)
        record(action, out, condition, a, b)
        save(action, 0, condition)
    op_finished(started, "Where", out, condition, a, b)
    return out
