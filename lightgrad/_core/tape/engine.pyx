"""The backward pass: visits the entries that a gradient reaches, latest first, without recursion."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t

from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError, UnsupportedError

from lightgrad._core.kernels.array cimport MAX_DIMS, Array, element_count, is_complex
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.prefetch cimport prefetch, prefetch_object
from lightgrad._core.tape.actions cimport (
    USABLE, Edge, GradientHolder, Op, Output, TapeAction, has_edge, read_output_shape,
)
from lightgrad._core.tape.gradients cimport Gradients, accumulate_into, new_backward_pass
from lightgrad._core.tape.observers cimport op_started, report
from lightgrad._core.tape.recording cimport holder_of, is_leaf_entry, needs_grad, tape_ops
from lightgrad._core.tape.saving cimport SavedTensor
from lightgrad._core.tape.threads cimport ThreadState, this_thread
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor, is_exclusive, new_filled, refuse_devices
from lightgrad._core.tensor.ring cimport remove_link
from lightgrad._core.tensor.shapes cimport has_shape, int_tuple, shape_of


cdef enum:
    LONG_PASS = 2048  # steps, after which the entries are unlikely to be in cache


# The built-in actions whose derivatives take a gradient with one more axis, in front.
cdef frozenset BATCHING = frozenset("""
    Accumulate ActivationGradient Add Cat Clamp Copy Curvature Div Elu Expand Extreme Extremum Linear
    MatMulBackward Mul Norm Pad Permute Pow Reshape Slice Softmax Split Stack Sub Sum Unary ViewAsComplex
    ViewAsReal Where Write
""".split())
cdef object stack_gradients
cdef dict callbacks = {}  # of each thread's innermost pass, if it has any


def call_after_pass(callback):
    """From a hook: has the running pass call this once, when it has filled in every `.grad`."""
    callbacks.setdefault(this_thread(), {})[callback] = None


cpdef object run_backward(list outputs, list seeds, list inputs, bint retain_graph, bint create_graph,
                          bint accumulate):
    """Sends `seeds` back from `outputs`, each a tensor or (action, output index). A seed of None means 1.

    With `inputs` None, every leaf's `.grad` grows. Otherwise only the inputs' gradients are computed, and
    either added to their `.grad` (`accumulate`) or returned, with None where no gradient arrived.
    """
    return run_pass(new_backward_pass(), outputs, seeds, inputs, retain_graph, create_graph, accumulate)


def run_batched_backward(list outputs not None, list seeds not None, list inputs not None, bint retain_graph,
                         bint create_graph):
    """The inputs' gradients for seeds that have one more axis, in front. Ask `widest_gradient` first."""
    cdef Gradients grads = new_backward_pass()
    grads.batch = len(seeds[0])
    return run_pass(grads, outputs, seeds, inputs, retain_graph, create_graph, False)


def widest_gradient(list outputs not None, list inputs not None):
    """The most elements of a gradient between these tensors; None if a pass cannot take a batch, because a
    hook expects one gradient or a saved tensor would be computed anew for each."""
    cdef Gradients grads = new_backward_pass()
    cdef TapeAction action
    cdef Array shaped
    cdef Py_ssize_t slot
    cdef int64_t widest = 1
    prune(grads, [edge_of("an output", x) for x in outputs], [edge_of("an input", x) for x in inputs])
    for slot in range(grads.slot_count):
        action = <TapeAction>grads.slots[slot].action
        read_output_shape(&action.outputs[grads.slots[slot].output_index], &shaped)
        if shaped.ndim > MAX_DIMS - 2 or (action.extras is not None and any(action.extras.hooks.values())):
            return None
        for saved in action.saved_list():
            if (<SavedTensor>saved).restore is not None:
                return None
        if wants_any(grads, action):
            widest = max(widest, element_count(&shaped))
    return widest


def leaves_behind(list outputs not None):
    """The ids of the leaves that these tensors depend on."""
    cdef Gradients grads = new_backward_pass()
    cdef TapeAction action
    cdef int operand
    found = set()
    for x in outputs:
        grads.enqueue(grads.open(edge_of("an output", x)[0]))
    while grads.queue_length:
        action = <TapeAction>grads.slots[grads.dequeue()].action
        if not action.input_count:
            found.add(action.output_id)
        for operand in range(action.input_count):
            if has_edge(action, operand):
                grads.enqueue(grads.open(<TapeAction>action.inputs[operand].producer))
    return found


cdef object run_pass(Gradients grads, list outputs, list seeds, list inputs, bint retain_graph,
                     bint create_graph, bint accumulate):
    cdef ThreadState state = this_thread()
    cdef bint was_enabled = state.grad_enabled
    cdef TapeAction action
    cdef int index
    if len(outputs) != len(seeds):
        raise ShapeError(f"backward: got {len(seeds)} gradients for {len(outputs)} outputs")
    if accumulate and inputs is not None and not inputs:
        raise ArgumentError("backward: inputs is empty; leave it out to give every leaf its gradient")
    roots = [edge_of("an output", output) for output in outputs]
    targets = None if inputs is None else [edge_of("an input", x) for x in inputs]
    packer, state.packer = state.packer, None
    state.grad_enabled = create_graph
    outer_callbacks = callbacks.pop(state, None) if callbacks else None
    try:
        if targets is not None:
            prune(grads, roots, targets)
        for (action, index), seed in zip(roots, seeds):
            seed = seed if grads.batch else checked_seed(&action.outputs[index], seed)
            grads.send(action, index, expect_tensor("backward", seed), None)
        if targets is None:
            run_queue(grads, None, retain_graph, True)
            return run_callbacks(state)
        arrived = {(id(action), index): None for action, index in targets}
        run_queue(grads, arrived, retain_graph, accumulate)
        if accumulate:
            for x, (action, index) in zip(inputs, targets):
                grad = arrived.pop((id(action), index), None)
                # run_hooks has filled in a gradient that is retained.
                if grad is not None and (action.extras is None or index not in action.extras.retained):
                    accumulate_into(holder_of(expect_tensor("backward", x)), <TensorBase>grad, True)
                    if action.extras is not None:
                        run_late_hooks(action)
            return run_callbacks(state)
        return [arrived[id(action), index] for action, index in targets]
    finally:
        state.grad_enabled = was_enabled
        state.packer = packer
        grads.running = None
        grads.close_all()
        if callbacks:
            callbacks.pop(state, None)
        if outer_callbacks is not None:
            callbacks[state] = outer_callbacks


cdef inline object run_callbacks(ThreadState state):
    if callbacks:
        for callback in callbacks.pop(state, ()):
            callback()


cdef tuple edge_of(str role, object value):
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], TapeAction):
        if 0 <= value[1] < (<TapeAction>value[0]).output_count:
            return value[0], int(value[1])
    cdef TensorBase x = expect_tensor("backward", value)
    if not needs_grad(x):
        raise AutogradError(
            f"backward: {role} of shape {shape_of(&x.array)} does not require grad: no tensor that it "
            f"depends on has requires_grad=True, or it was computed under no_grad"
        )
    return x.entry, x.output_index


cdef TensorBase checked_seed(const Output* output, object seed):
    cdef Array shaped
    read_output_shape(output, &shaped)
    if seed is not None:
        return checked_gradient("backward", output, seed)
    if element_count(&shaped) != 1:
        raise AutogradError(
            f"backward: an output of shape {shape_of(&shaped)} needs a gradient argument; only a scalar "
            f"output implies one"
        )
    if is_complex(output.dtype):
        raise AutogradError("backward: a complex output needs a gradient argument; a loss must be real")
    return new_filled(&shaped, output.dtype, <device>output.device, 1.0)


cdef TensorBase checked_gradient(str op, const Output* output, object given):
    cdef TensorBase grad = expect_tensor(op, given)
    if not has_shape(&grad.array, output.ndim, output.shape):
        raise ShapeError(
            f"{op}: got a gradient of shape {shape_of(&grad.array)} for a tensor of shape "
            f"{int_tuple(output.ndim, output.shape)}"
        )
    if grad.buffer.device is not <device>output.device:
        refuse_devices(op, <device>output.device, grad.buffer.device)
    return grad


cdef int prune(Gradients grads, list roots, list targets) except -1:
    """Marks the actions that lie on a path from a root to a target."""
    cdef uint64_t earliest = UINT64_MAX
    cdef TapeAction action, producer
    cdef Py_ssize_t first
    cdef int operand
    for action, _ in targets:
        earliest = min(earliest, action.sequence)
        first = grads.open(action)
        grads.slots[first].needed = True
    for action, _ in roots:
        grads.enqueue(grads.open(action))
    latest_first = []
    while grads.queue_length:
        first = grads.dequeue()
        latest_first.append(first)
        action = <TapeAction>grads.slots[first].action
        for operand in range(action.input_count):
            if has_edge(action, operand):
                producer = <TapeAction>action.inputs[operand].producer
                if producer.sequence >= earliest:
                    grads.enqueue(grads.open(producer))
    grads.pruned = True
    for first in reversed(latest_first):
        if wants_any(grads, <TapeAction>grads.slots[first].action):
            grads.slots[first].needed = True
    return 0


cdef bint wants_any(Gradients grads, TapeAction action) except -1:
    cdef int operand
    for operand in range(action.input_count):
        if grads.wants(action, operand):
            return True
    return False


cdef inline PyObject* recorded_before(PyObject* action) noexcept:
    if action == NULL or (<TapeAction>action).tape_link.next == NULL:
        return NULL
    return (<TapeAction>action).tape_link.previous.member


cdef void look_ahead(TapeAction action) noexcept:
    """Prefetches down the tape, a level at each step: an entry, what it saved, and those tensors' memory."""
    cdef PyObject* first = recorded_before(<PyObject*>action)
    cdef PyObject* second = recorded_before(first)
    cdef PyObject* saved
    cdef int key
    if second == NULL:
        return
    # Asking the third entry's link for its member would wait for memory.
    cdef size_t link_offset = <char*>&action.tape_link - <char*><PyObject*>action
    prefetch_object(<void*>(<size_t>(<TapeAction>second).tape_link.previous - link_offset))
    for key in range((<TapeAction>second).saved_count):
        prefetch_object((<TapeAction>second).saved[key])
    for key in range((<TapeAction>first).saved_count):
        saved = (<TapeAction>first).saved[key]
        if saved != NULL:
            prefetch(<PyObject*>(<TensorBase>saved).buffer)
            prefetch(<char*><PyObject*>(<TensorBase>saved).buffer + 64)
            prefetch((<TensorBase>saved).array.data)


cdef object run_queue(Gradients grads, dict arrived, bint retain_graph, bint fill_retained):
    cdef TapeAction action
    cdef Py_ssize_t first, steps = 0
    cdef int output
    cdef bint hooks_wait
    while grads.queue_length:
        first = grads.dequeue()
        action = <TapeAction>grads.slots[first].action
        if steps > LONG_PASS:
            look_ahead(action)
        # As in PyTorch, `grad` gives an input whose gradient flows on what it had before its hooks.
        hooks_wait = action.extras is not None and not fill_retained and wants_any(grads, action)
        if action.extras is not None and not hooks_wait:
            run_hooks(grads, action, first, fill_retained)
        if arrived is not None:
            for output in range(action.output_count):
                if (id(action), output) in arrived:
                    arrived[id(action), output] = hand_over(grads, action, first + output)
        if hooks_wait:
            run_hooks(grads, action, first, False)
        if is_leaf_entry(action):
            action.check_usable()
            if arrived is None and not (<GradientHolder>action).switched_off:
                deposit(grads, <GradientHolder>action, first)
                if action.extras is not None:
                    run_late_hooks(action)
        elif arrived is None or wants_any(grads, action):
            grads.running = action
            run_action(grads, action)
            grads.running = None
            if not (retain_graph or action.pinned):
                retire(action)
        grads.close(first)
        steps += 1
        if steps % 16 == 0:
            PyErr_CheckSignals()


cdef TensorBase hand_over(Gradients grads, TapeAction action, Py_ssize_t slot):
    """The slot's gradient for the caller to keep: a copy, if it is still to flow on."""
    if grads.slots[slot].grad != NULL and wants_any(grads, action):
        return <TensorBase>tape_ops.clone(grads.peek(slot))
    return grads.own(slot)


cdef inline int deposit(Gradients grads, GradientHolder holder, Py_ssize_t slot) except -1:
    if holder.grad is None:
        return accumulate_into(holder, grads.own(slot), True)
    return add_to_grad(grads, holder, slot, 0)


cdef int add_to_grad(Gradients grads, GradientHolder holder, Py_ssize_t first, int output) except -1:
    """Adds to a `.grad` in place. The pass may have borrowed that very tensor, as in `y.backward(x.grad)`."""
    cdef Py_ssize_t place
    if holder.grad is not None and not is_exclusive(<PyObject*>holder.grad):
        lender = holder.grad.buffer
        stop_borrowing(grads, first, lender)
        for place in range(grads.queue_length):
            stop_borrowing(grads, grads.queue[place], lender)
    return accumulate_into(holder, grads.peek(first + output), False)


cdef inline int stop_borrowing(Gradients grads, Py_ssize_t first, object buffer) except -1:
    cdef Py_ssize_t slot
    for slot in range(first, first + (<TapeAction>grads.slots[first].action).output_count):
        if grads.slots[slot].grad != NULL and (<TensorBase>grads.slots[slot].grad).buffer is buffer:
            grads.own(slot)
    return 0


cdef inline int run_action(Gradients grads, TapeAction action) except -1:
    if action.state != USABLE:
        action.check_usable()
    cdef double started = op_started()
    if started or action.extras is not None and action.extras.hooks.get("passed"):
        return run_observed(grads, action, started)
    return propagate(grads, action)


cdef inline int propagate(Gradients grads, TapeAction action) except -1:
    if grads.batch and not takes_a_batch(action):
        return run_for_each(grads, action)
    return action.propagate(grads)


cdef bint takes_a_batch(TapeAction action) except -1:
    return isinstance(action, Op) and type(action).__name__ in BATCHING


cdef int run_for_each(Gradients grads, TapeAction action) except -1:
    """Gives the action the batch's gradients one at a time, and stacks what it makes of them."""
    cdef Py_ssize_t first = grads.open(action), size = grads.batch, sample
    cdef bint built_in = isinstance(action, Op) and not (<Op>action).runs_user_code()
    cdef dict columns = {}
    cdef list column
    cdef int output
    batches = [grads.incoming(action, output) for output in range(action.output_count)]
    batches = [batch if batch is None else batch.unbind() for batch in batches]
    observed, grads.batch = grads.produced, -size
    for sample in range(size):
        for output, batch in enumerate(batches):
            grads.put(first + output, None if batch is None else batch[sample])
        grads.produced = []
        action.propagate(grads)
        for operand, grad in grads.produced:
            column = columns.get(operand) or columns.setdefault(operand, [None] * size)
            grad = grad if built_in else tape_ops.clone(grad)  # a user's code may fill one tensor each time
            column[sample] = grad if column[sample] is None else tape_ops.add(column[sample], grad)
    grads.produced, grads.batch = observed, size
    for operand, column in columns.items():
        grads.add(action, operand, expect_tensor("backward", stack_gradients(column)))
    return 0


def set_stacker(function):
    """Gives what stacks a list of gradients, in which None stands for zeros."""
    global stack_gradients
    stack_gradients = function


cdef int run_observed(Gradients grads, TapeAction action, double started) except -1:
    cdef ThreadState state = this_thread()
    cdef bint built_in = isinstance(action, Op) and not (<Op>action).runs_user_code()
    incoming = tuple([grads.incoming(action, output) for output in range(action.output_count)])
    produced = grads.produced = []
    state.muted += built_in
    try:
        propagate(grads, action)
    finally:
        state.muted -= built_in
        grads.produced = None
    if started:
        report(started, action.op_name(), action, tuple([grad for _, grad in produced]), incoming)
    if action.extras is not None and action.extras.hooks.get("passed"):
        show_gradients(action, produced, incoming)
    return 0


cdef int show_gradients(TapeAction action, list produced, tuple incoming) except -1:
    """The action's own hooks get copies, since the gradients have been sent on."""
    cdef Edge* edge
    cdef list outgoing = [None] * action.input_count
    for operand, grad in produced:
        edge = &action.inputs[<int>operand]
        grad = tape_ops.clone(tape_ops.fit(grad, &(<TapeAction>edge.producer).outputs[edge.output_index]))
        outgoing[operand] = grad if outgoing[operand] is None else tape_ops.add(outgoing[operand], grad)
    incoming = tuple([grad if grad is None else tape_ops.clone(grad) for grad in incoming])
    for hook in list(action.extras.hooks["passed"].values()):
        if hook(tuple(outgoing), incoming) is not None:
            raise UnsupportedError("backward: a grad_fn's hook cannot replace gradients; hook the tensors")
    return 0


cdef inline int retire(TapeAction action) except -1:
    """Takes an entry off the tape. As in PyTorch, one that saved nothing can still be gone through."""
    remove_link(&action.tape_link)
    return action.release_saved()


cdef int run_hooks(Gradients grads, TapeAction action, Py_ssize_t first, bint fill_retained) except -1:
    cdef Py_ssize_t slot
    cdef int output
    cdef GradientHolder holder
    extras = action.extras
    for output in range(action.output_count):
        slot = first + output
        if grads.slots[slot].grad == NULL:
            continue
        is_owned = False  # hooks in a row get the very same tensor, and may leave notes on it
        for hook in list(extras.hooks.get(output, {}).values()):
            replacement = hook(grads.peek(slot) if is_owned else grads.own(slot))
            is_owned = replacement is None
            if replacement is not None:
                grads.put(slot, checked_replacement(&action.outputs[output], replacement))
                replacement = None
        if fill_retained and output in extras.retained:
            holder = extras.retained[output]
            if holder.pass_token != grads.token:  # of a view's values, only the latest that the pass reaches
                holder.pass_token = grads.token
                add_to_grad(grads, holder, first, output)
    return 0


cdef int run_late_hooks(TapeAction leaf) except -1:
    for hook in list(leaf.extras.hooks.get("accumulated", {}).values()):
        if (x := leaf.variable) is not None and hook(x) is not None:
            raise AutogradError("backward: a post-accumulate hook must return None; let it change .grad")
    return 0


cdef TensorBase checked_replacement(const Output* output, object replacement):
    cdef TensorBase grad = checked_gradient("hook", output, replacement)
    if grad.array.dtype != output.dtype:
        raise DTypeError(
            f"hook: returned {dtype_of(grad.array.dtype)} for a gradient of type {dtype_of(output.dtype)}"
        )
    return grad
