"""In-place writes, also through views.

When gradients are involved, an in-place op is its out-of-place twin followed by one write, so it needs no
second derivative rule. Those whose derivatives need none of the old values write directly: `record_update`.
"""

cimport cython

from lightgrad._core.interop import share_elements
from lightgrad._core.ops.views import convert
from lightgrad._core.tape.threads import swap_grad_mode
from lightgrad.errors import AutogradError, DTypeError, ShapeError, UnsupportedError

from lightgrad._core.interop cimport expect_filler
from lightgrad._core.kernels.array cimport (
    compute_dtype, element_count, is_complex, is_inexact, is_row_major, kind_of,
)
from lightgrad._core.kernels.codes cimport ADD, ADD_PRODUCT, BINARY_COUNT, DIV, SUB, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.pool cimport wait_for_kernels
from lightgrad._core.kernels.table cimport BINARY_FAMILY, TERNARY_FAMILY
from lightgrad._core.ops.elementwise_binary cimport binary_name, operand_type, scaled
from lightgrad._core.ops.elementwise_unary cimport any_binary
from lightgrad._core.ops.numbers cimport is_on_host, write_elementwise
from lightgrad._core.ops.regions cimport Region, erased, extracted, raw_erase, region_in_base
from lightgrad._core.ops.views cimport copied
from lightgrad._core.tape.actions cimport GradientHolder, GradientSlots, Op, TapeAction
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport (
    attach, is_leaf_entry, needs_grad, record, replace_data, retain_grad, tape_ops,
)
from lightgrad._core.tape.saving cimport fingerprint_saved
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    DATA_ALIAS, alias_of, check_same_device, check_writable, expect_tensor, kernels_of, new_filled, raw_copy,
    raw_moved,
)
from lightgrad._core.tensor.shapes cimport broadcasts_to, copy_layout, may_overlap, same_strides, shape_of

cdef tuple IN_PLACE_NAMES = tuple([f"{binary_name(<BinaryOp>op).lower()}_" for op in range(BINARY_COUNT)])


@cython.final
cdef class Write(Op):
    """All of a tensor was overwritten. The operands are its old value and the new one."""

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return grad if operand == 1 else new_filled(&grad.array, grad.array.dtype, grad.buffer.device, 0)


@cython.final
cdef class Accumulate(Op):
    """`+=` or `-=`."""

    cdef BinaryOp op

    cdef str op_name(self):
        return binary_name(self.op)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return scaled(grad, -1) if self.op == SUB and operand == 1 else grad


@cython.final
cdef class WritePart(Op):
    """A tensor was written to through a view. The operands are its old value and the view's new one."""

    cdef Region region

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase part, rest
        if grads.wants(self, 1):
            part = extracted(grads.incoming(self, 0), &self.region)
            part = copied(part, part.array.dtype)
            grads.add(self, 1, part)
        if not grads.wants(self, 0):
            return 0
        if grad_enabled() or not is_row_major(&self.region.whole):
            return grads.add(self, 0, erased(grads.incoming(self, 0), &self.region))
        # Zeroing the part in place keeps a loop that fills n rows linear in n.
        rest = grads.incoming_owned(self, 0)
        raw_erase(rest, &self.region)
        return grads.add(self, 0, rest)


cdef bint is_recorded_write(str op, TensorBase target, TensorBase source) except -1:
    """Whether writing `source` into `target` goes on the tape. Raises if the write is not allowed."""
    check_writable(op, target)
    cdef TensorBase root = target if target.base is None else target.base
    if root.origin == DATA_ALIAS:
        fingerprint_saved(target.buffer)
    if not (is_inexact(target.array.dtype) and grad_enabled()):
        return False
    if is_leaf_entry(root.entry):
        raise AutogradError(
            f"{op}: cannot write to a leaf that requires grad, or to a view of one; do it under no_grad()"
        )
    cdef bint recorded = needs_grad(target) | needs_grad(source) | needs_grad(root)
    if recorded and target.cut_off:
        raise AutogradError(
            f"{op}: this view was taken under no_grad(), so it can only be written to under no_grad()"
        )
    if recorded and root.holder is not None and (<GradientHolder>root.holder).leaf_views:
        refuse_leaf_views(op, target, (<GradientHolder>root.holder).leaf_views)
    return recorded


cdef int refuse_leaf_views(str op, TensorBase target, object leaves) except -1:
    """A leaf has no history, so the gradient of what is written would not flow through it."""
    cdef TensorBase leaf
    for leaf in list(leaves.values()):
        if may_overlap(&target.array, &leaf.array) and share_elements(target, leaf):
            raise AutogradError(
                f"{op}: cannot write to memory of which a view, of shape {shape_of(&leaf.array)}, was made a "
                f"leaf by requires_grad_(); clone() the view before that, or write under no_grad()"
            )
    return 0


cdef inline int check_fits(str op, TensorBase target, TensorBase source) except -1:
    if not broadcasts_to(source.array.ndim, source.array.shape, &target.array):
        raise ShapeError(
            f"{op}: shape {shape_of(&source.array)} does not broadcast to the target's shape "
            f"{shape_of(&target.array)}"
        )
    return 0


cdef inline TensorBase apart_from(TensorBase target, TensorBase source):
    """`source`, copied if writing the target element by element could change it before it is read."""
    if not may_overlap(&target.array, &source.array):
        return source
    if (
        target.array.data == source.array.data and target.array.dtype == source.array.dtype
        and same_strides(&target.array, &source.array)
    ):
        return source
    return raw_copy(source, source.array.dtype)


cdef int raw_write(TensorBase target, TensorBase values) except -1:
    """`values` are a number on the host, or else on the target's device and apart from it."""
    target.buffer.version += 1
    if values.buffer.device is not target.buffer.device:
        return kernels_of(target).fill(&target.array, &values.array)
    return kernels_of(target).copy(&target.array, &values.array)


cdef int move_retained(TensorBase view) except -1:
    """Once a view has itself been written to, retain_grad() means its new value alone."""
    cdef TapeAction before = <TapeAction>view.entry
    cdef int output = view.output_index
    if needs_grad(view) and before is not None and before is not view.entry and before.extras is not None:
        before.extras.retained.pop(output, None)
    return 0


cdef int record_update(str op, Op action, TensorBase target, TensorBase other) except -1:
    """Records `action`, which is about to compute `target` in place from itself and `other`, or None."""
    if target.base is None:
        record(action, target, target, other, None)
        target.recorded_writes += 1
        return 0
    cdef TensorBase root = target.base, result = alias_of(target)
    cdef WritePart part = WritePart.__new__(WritePart)
    region_in_base(op, target, &part.region)
    record(action, result, target, other, None)
    record(part, root, root, result, None)
    root.recorded_writes += 1
    return 0 if target.holder is None else move_retained(target)


cdef int write(str op, TensorBase target, TensorBase source) except -1:
    """Copies `source`, broadcast and converted, into `target`."""
    cdef double started = op_started()
    cdef TensorBase root = target if target.base is None else target.base
    cdef Op action = None
    check_fits(op, target, source)
    if is_recorded_write(op, target, source):
        if root is target:
            action = Write.__new__(Write)
        else:
            action = WritePart.__new__(WritePart)
            region_in_base(op, target, &(<WritePart>action).region)
    # Whatever can fail comes first, so that the values and the tape change together or not at all.
    cdef TensorBase values = source
    if source.array.ndim != 0 or source.buffer.device is not CPU:
        values = raw_moved(source, target.buffer.device)
    values = apart_from(target, values)
    if action is not None:
        record(action, root, root, source, None)
        root.recorded_writes += 1
        if root is not target and target.holder is not None:
            move_retained(target)
    raw_write(target, values)
    return op_finished(started, "Write", target, source, None, None)


cdef int check_result_type(str op, TensorBase target, DType result) except -1:
    if kind_of(result) > kind_of(target.array.dtype):
        raise DTypeError(
            f"{op}: the result is {dtype_of(result)}, which does not fit in {dtype_of(target.array.dtype)}"
        )
    return 0


cdef int update(BinaryOp op, TensorBase target, TensorBase other) except -1:
    """target = op(target, other)"""
    cdef str name = <str>IN_PLACE_NAMES[<int>op]
    cdef DType dtype = <DType>operand_type(op, target, other)
    check_result_type(name, target, dtype)
    check_fits(name, target, other)
    cdef bint recorded = is_recorded_write(name, target, other)
    if recorded and op != ADD and op != SUB:
        return update_by_copy(name, op, target, other)
    cdef double started = op_started()
    cdef TensorBase values = other if is_on_host(name, other, target) else apart_from(target, other)
    cdef Accumulate action
    if recorded:
        action = Accumulate.__new__(Accumulate)
        action.op = op
        record_update(name, action, target, other)
    target.buffer.version += 1
    write_elementwise(name, BINARY_FAMILY, op, compute_dtype(dtype), target, target, values, None)
    return op_finished(started, binary_name(op), target, other, None, None)


cdef bint add_scaled_in_place(BinaryOp op, TensorBase target, TensorBase other, TensorBase factor) except -1:
    """target += other * factor in one pass, for like tensors, unless that would have to be recorded."""
    if is_recorded_write(<str>IN_PLACE_NAMES[<int>op], target, other):
        return False
    cdef double started = op_started()
    cdef TensorBase values = apart_from(target, other)
    target.buffer.version += 1
    write_elementwise("add_", TERNARY_FAMILY, ADD_PRODUCT, target.array.dtype, target, target, values, factor)
    op_finished(started, binary_name(op), target, other, None, None)
    return True


cdef int update_by_copy(str name, BinaryOp op, TensorBase target, TensorBase other) except -1:
    # The op must not save what is about to be overwritten.
    cdef TensorBase before = copied(target, target.array.dtype) if needs_grad(other) or op > DIV else target
    if other.buffer is target.buffer or may_overlap(&target.array, &other.array):
        other = copied(other, other.array.dtype)
    cdef TensorBase result = any_binary(op, before, other)
    check_same_device(name, target, result)
    if target.base is not None or result.array.dtype != target.array.dtype or result.entry is None:
        return write(name, target, result)
    raw_write(target, result)
    target.recorded_writes += 1
    return attach(target, <TapeAction>result.entry, 0)


cpdef copy_(input, src, bint non_blocking=False):
    """Overwrites the tensor with `src`, broadcast and converted."""
    cdef TensorBase target = expect_tensor("copy_", input)
    cdef TensorBase source = expect_filler("copy_", src, target.array.dtype)
    if is_complex(source.array.dtype) > is_complex(target.array.dtype):
        source = convert(source, target.dtype)
    write("copy_", target, source)
    return target


def begin_raw_write(str op not None, input, source=None):
    """True if the caller may now write to the tensor's memory itself; False if the write must be recorded."""
    cdef TensorBase target = expect_tensor(op, input)
    if is_recorded_write(op, target, None if source is None else expect_tensor(op, source)):
        return False
    target.buffer.version += 1
    return True


def apply_in_place(str op not None, input, function, *operands):
    """Overwrites the tensor with function(tensor, *operands)."""
    cdef TensorBase target = expect_tensor(op, input)
    if grad_enabled() and any([isinstance(x, TensorBase) and needs_grad(x) for x in (target, *operands)]):
        # The function must not save what is about to be overwritten.
        operands = tuple([
            x.clone() if isinstance(x, TensorBase) and (<TensorBase>x).buffer is target.buffer else x
            for x in operands
        ])
        input = copied(target, target.array.dtype)
    cdef TensorBase result = expect_tensor(op, function(input, *operands))
    check_result_type(op, target, result.array.dtype)
    write(op, target, result)
    return target


def reshape_in_place(str op not None, input, function, *arguments):
    """Gives the tensor the layout of function(tensor, *arguments), a view that has each element once."""
    cdef TensorBase x = expect_tensor(op, input), view
    if needs_grad(x) and is_leaf_entry(x.entry) and grad_enabled():
        raise AutogradError(f"{op}: cannot change a leaf that requires grad; do it under no_grad()")
    cdef bint has_history = x.entry is not None and not is_leaf_entry(x.entry)
    outer_mode = swap_grad_mode(has_history)
    try:
        view = expect_tensor(op, function(x, *arguments))
    finally:
        swap_grad_mode(outer_mode)
    if view.buffer is not x.buffer or element_count(&view.array) != element_count(&x.array):
        raise UnsupportedError(f"{op}: the result is no view of the same elements")
    if x.holder is not None and not has_history:
        replace_data(x, view)
        return x
    cdef bint retained = x.holder is not None
    wait_for_kernels()
    copy_layout(&x.array, &view.array)
    if has_history and view is not x:
        attach(x, <TapeAction>view.entry, view.output_index)
        if retained:  # the holder has the old shape
            x.holder = None
            retain_grad(x)
    return x


tape_ops.write = write
