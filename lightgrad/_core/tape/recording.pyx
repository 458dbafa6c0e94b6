"""Puts entries on the tape, and ties tensors to them."""

from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint64_t

import sys
import warnings
from contextvars import ContextVar
from weakref import WeakValueDictionary

from lightgrad.errors import AutogradError, DTypeError

from lightgrad._core.kernels.array cimport is_inexact
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.pool cimport wait_for_kernels
from lightgrad._core.tape.actions cimport RESHAPED, Edge
from lightgrad._core.tape.threads cimport Tape, this_thread
from lightgrad._core.tensor.base cimport raw_copy, raw_moved
from lightgrad._core.tensor.lifetime cimport CycleRisk, may_join_cycle
from lightgrad._core.tensor.ring cimport append_link
from lightgrad._core.tensor.shapes cimport copy_layout, same_shape, same_strides, shape_of

cdef uint64_t last_sequence = 0

# For each transform of `lightgrad.func` whose function is running: its `tape_position()`, and its leaves.
running_transforms = ContextVar("running_transforms", default=())


cdef int record(TapeAction action, TensorBase result, TensorBase a, TensorBase b, TensorBase c) except -1:
    """Records an op with one result and up to three operands, after recording() has said yes."""
    begin_record(action, 3, 1)
    add_input(action, a)
    if b is not None:
        add_input(action, b)
    if c is not None:
        add_input(action, c)
    return add_output(action, result, True)


cdef int begin_record(TapeAction action, Py_ssize_t inputs, Py_ssize_t outputs) except -1:
    """Starts an entry; add its inputs, then its outputs. needs_grad() must have seen each input."""
    global last_sequence
    action.reserve(inputs, outputs)
    state = this_thread()
    append_link(&state.tape.entries, &action.tape_link, action)
    may_join_cycle(action, &action.collector_link)
    last_sequence += 1
    action.sequence = last_sequence
    return 0


cdef int add_input(TapeAction action, TensorBase x) except -1:
    if x.entry is not None:
        return add_edge(action, <TapeAction>x.entry, x.output_index)
    action.inputs[action.input_count].uid = x.uid
    action.input_count += 1
    return 0


cdef int add_edge(TapeAction action, TapeAction producer, int output_index) except -1:
    if producer.sequence >= action.sequence:
        raise AutogradError(f"{action.op_name()}: another thread wrote to an operand during the op")
    cdef Edge* edge = &action.inputs[action.input_count]
    Py_INCREF(producer)
    edge.producer = <PyObject*>producer
    edge.output_index = output_index
    edge.uid = producer.outputs[output_index].uid
    action.input_count += 1
    cdef Tape tape
    if is_leaf_entry(producer):
        tape = this_thread().tape
        if (<GradientHolder>producer).tape_token != tape.token:
            tape.leaves[edge.uid] = producer
            (<GradientHolder>producer).tape_token = tape.token
    return 0


cdef int add_output(TapeAction action, TensorBase result, bint differentiable) except -1:
    cdef Output* output = &action.outputs[action.output_count]
    cdef int axis
    output.uid = result.uid
    output.device = <PyObject*>result.buffer.device
    output.dtype = result.array.dtype
    output.ndim = result.array.ndim
    for axis in range(output.ndim):
        output.shape[axis] = result.array.shape[axis]
    action.output_count += 1
    return attach(result, action, action.output_count - 1) if differentiable else 0


cdef inline void cut_backlink(TensorBase x) noexcept:
    if x.backlink != NULL:
        x.backlink[0] = NULL
        x.backlink = NULL


cdef int attach(TensorBase x, TapeAction action, int output_index) except -1:
    """Makes an output of `action` the current value of `x`."""
    cdef Output* output = &action.outputs[output_index]
    cdef TapeAction before = <TapeAction>x.entry
    cdef int index_before = x.output_index
    cut_backlink(x)
    if output.tensor != NULL:
        cut_backlink(<TensorBase>output.tensor)
    output.uid = x.uid
    output.tensor = <PyObject*>x
    x.backlink = &output.tensor
    x.output_index = output_index
    x.entry = action
    may_join_cycle(x, &x.collector_link)
    if x.is_gradient:  # a gradient that gets a graph, as by `w.grad.add_(w)`, can lead back to itself
        action.need_extras().risk = CycleRisk()
    # retain_grad() follows the tensor through an in-place write; hooks stay with the old value.
    if before is not None and before.extras is not None and index_before in before.extras.retained:
        action.need_extras().retained[output_index] = before.extras.retained[index_before]
        # A view gets its new entry when it is next looked at, and a mere look must change no gradient.
        if x.base is None:
            del before.extras.retained[index_before]
    return 0


cdef GradientHolder holder_of(TensorBase x):
    global last_sequence
    cdef GradientHolder holder = <GradientHolder>x.holder
    if holder is None:
        holder = GradientHolder.__new__(GradientHolder)
        holder.reserve(0, 1)
        add_output(holder, x, False)
        last_sequence += 1
        holder.sequence = last_sequence
        x.holder = holder
        may_join_cycle(holder, &holder.collector_link)
        may_join_cycle(x, &x.collector_link)
    return holder


cdef int note_leaf_view(GradientHolder of_base, TensorBase view) except -1:
    if of_base.leaf_views is None:
        of_base.leaf_views = WeakValueDictionary()
    of_base.leaf_views[view.uid] = view
    return 0


def tape_position():
    return last_sequence


cpdef int note_conversion(str op, object value) except -1:
    """Objects if `value` is a tensor whose gradient is about to be dropped, though nobody asked for that."""
    if not (isinstance(value, TensorBase) and recording(<TensorBase>value, None, None)):
        return 0
    complaint = f"{op}: converting a tensor with requires_grad=True drops its gradient"
    advice = "use lightgrad's ops, such as exp and stack, or call detach() or item() if that is meant"
    transforms = running_transforms.get()
    # What is older than the transforms, such as a captured parameter, cannot depend on their arguments.
    if transforms and (<TapeAction>(<TensorBase>value).entry).sequence > transforms[0][0]:
        raise AutogradError(f"{complaint}, so the derivative would be wrong; {advice}")
    warnings.warn(f"{complaint}; {advice}", stacklevel=users_stack_level())
    return 0


cdef int users_stack_level() except -1:
    """Python shows a warning once for each line, so the line must be the caller's and not the library's."""
    cdef int level = 1
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("lightgrad."):
        frame, level = frame.f_back, level + 1
    return level


cpdef int set_requires_grad(TensorBase x, bint required) except -1:
    if x is None:
        raise TypeError("requires_grad: expected a Tensor, got None")
    if needs_grad(x) == required:
        return 0
    if required:
        if not is_inexact(x.array.dtype):
            raise DTypeError(
                f"requires_grad: only floating-point tensors have gradients, not {dtype_of(x.array.dtype)}"
            )
        # A leaf's history starts here, even if it was made as a view.
        if x.base is not None:
            note_leaf_view(holder_of(x.base), x)
        x.base, x.cut_off = None, False
        holder_of(x).switched_off = False
        return attach(x, holder_of(x), 0)
    if not is_leaf_entry(x.entry):
        raise AutogradError("requires_grad: only a leaf can stop requiring a gradient; use detach()")
    forget_entry(x)
    return 0


cdef void forget_entry(TensorBase x) noexcept:
    if x.entry is not None and x.entry is x.holder:  # a leaf, and not a saved alias of one
        (<GradientHolder>x.entry).switched_off = True
    cut_backlink(x)
    x.entry = None


cdef int retain_grad(TensorBase x) except -1:
    if not needs_grad(x):
        raise AutogradError("retain_grad: the tensor does not require a gradient")
    if not is_leaf_entry(x.entry):
        holder = holder_of(x)
        (<TapeAction>x.entry).need_extras().retained[x.output_index] = holder
    return 0


cdef int replace_data(TensorBase x, TensorBase data) except -1:
    """Points `x` at the elements of `data`. It keeps its id, its hooks and its place in graphs."""
    if x.buffer is data.buffer and x.array.data == data.array.data and same_strides(&x.array, &data.array):
        return 0  # so its views, and its base, still follow it
    cdef bint required = needs_grad(x)
    cdef bint keeps_shape = same_shape(&x.array, &data.array)
    cdef bint keeps_form = (
        keeps_shape and x.array.dtype == data.array.dtype and x.buffer.device is data.buffer.device
    )
    if required and not is_inexact(data.array.dtype):
        raise DTypeError(
            f"data: a tensor that requires a gradient cannot become {dtype_of(data.array.dtype)}"
        )
    if required and not keeps_form and not is_leaf_entry(x.entry):
        raise AutogradError(
            f"data: only a leaf can change its shape, dtype or device; this tensor of shape "
            f"{shape_of(&x.array)} "
            f"is the result of {(<TapeAction>x.entry).label()}"
        )
    wait_for_kernels()  # another thread's may be reading the old buffer
    _let_go_last = x.buffer, x.base  # freeing them can run a finaliser, which must find `x` whole
    x.buffer = data.buffer
    copy_layout(&x.array, &data.array)
    x.base, x.cut_off = None, False
    x.generation += 1
    if keeps_form or (x.holder is None and not required):
        return 0

    cdef GradientHolder old = holder_of(x)
    old.state = RESHAPED
    x.holder = None
    cdef GradientHolder new = holder_of(x)
    new.extras = old.extras
    if required:
        attach(x, new, 0)
    if keeps_shape and old.grad is not None:
        new.set_grad(raw_moved(raw_copy(old.grad, x.array.dtype), x.buffer.device))
    return 0
