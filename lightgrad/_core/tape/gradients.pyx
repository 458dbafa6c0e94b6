"""The gradients in flight during a backward pass, and the only place where gradients are summed."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.ref cimport Py_INCREF, Py_XDECREF

from lightgrad.errors import AutogradError, ShapeError

from lightgrad._core.kernels.array cimport compute_dtype
from lightgrad._core.kernels.codes cimport ADD
from lightgrad._core.tape.actions cimport Edge, Output, has_edge
from lightgrad._core.tape.recording cimport needs_grad, recording, tape_ops
from lightgrad._core.tape.threads cimport ThreadState, grad_enabled, this_thread
from lightgrad._core.tensor.base cimport expect_tensor, is_exclusive, kernels_of
from lightgrad._core.tensor.ids cimport box_id, unbox_id
from lightgrad._core.tensor.shapes cimport (
    broadcasts_to, has_shape, int_tuple, may_overlap, overlaps_itself, same_shape, shape_of,
)

cdef uint64_t last_token = 0


cdef Gradients new_backward_pass():
    global last_token
    cdef Gradients grads = Gradients.__new__(Gradients)
    last_token += 1
    grads.token = last_token
    return grads


cdef inline int add_in_place(TensorBase total, TensorBase grad) except -1:
    total.buffer.version += 1
    return kernels_of(total).binary(
        ADD, compute_dtype(total.array.dtype), &total.array, &total.array, &grad.array
    )


cdef inline uint64_t sequence_at(Gradients grads, Py_ssize_t first) noexcept:
    return (<TapeAction>grads.slots[first].action).sequence


@cython.final
cdef class Gradients(GradientSlots):
    """A map from TensorId to the gradient summed so far.

        grads = Gradients()
        grads.accumulate(y.id, lightgrad.ones_like(y))
        y.grad_fn.backward(grads)
        grads[x.id]

    A tensor that was written in place has had several values; its id means the latest.
    """

    def __dealloc__(self):
        self.close_all()
        PyMem_Free(self.slots)
        PyMem_Free(self.queue)

    def accumulate(self, id, grad):
        """Adds `grad` to the gradient of `id`. The tensor that is passed in is never changed."""
        cdef uint64_t uid = unbox_id("accumulate", id)
        cdef TensorBase addend = expect_tensor("accumulate", grad)
        cdef TapeAction running = self.running
        cdef int operand
        if running is not None:
            for operand in range(running.input_count):
                if running.inputs[operand].uid == uid:
                    if self.wants(running, operand):
                        self.add(running, operand, addend)
                    return
        if self.token and running is None:
            raise AutogradError("accumulate: a backward pass takes gradients only while an action is running")
        if self.token:
            raise AutogradError(
                f"accumulate: during backward an action can only add to its own inputs, and {id} is not "
                f"among the input_ids that were recorded for {running!r}"
            )
        cdef Py_ssize_t slot = self.slot_of_id(uid)
        if slot < 0:
            self.store(self.append_slot(uid), addend)
            return
        cdef TensorBase total = self.peek(slot)
        if not same_shape(&total.array, &addend.array):
            raise ShapeError(
                f"accumulate: the gradient of {id} has shape {shape_of(&total.array)}, "
                f"not {shape_of(&addend.array)}"
            )
        total = None
        if self.slots[slot].action == NULL:
            self.put(slot, <TensorBase>tape_ops.add(self.peek(slot), addend))
        else:
            self.send(<TapeAction>self.slots[slot].action, self.slots[slot].output_index, addend, None)

    def get(self, id, default=None):
        """The gradient of `id`, or `default`."""
        cdef Py_ssize_t slot = self.slot_of_id(unbox_id("Gradients", id))
        if slot < 0:
            return default
        return self.own(slot) if self.token else self.peek(slot)

    def pop(self, id, *default):
        """Removes and returns the gradient of `id`. Without one, returns `default` or raises KeyError."""
        if len(default) > 1:
            raise TypeError(f"pop: expected at most 2 arguments, got {len(default) + 1}")
        if default and id not in self:
            return default[0]
        grad = self[id]
        cdef Py_ssize_t slot = self.slot_of_id(unbox_id("pop", id))
        if self.token and self.slots[slot].action != <PyObject*>self.running:
            raise AutogradError(f"pop: in a backward pass an action takes only its own outputs, not {id}")
        self.put(slot, None)
        return grad

    def __getitem__(self, id):
        grad = self.get(id)
        if grad is None:
            raise KeyError(id)
        return grad

    def __contains__(self, id):
        return self.slot_of_id(unbox_id("Gradients", id)) >= 0

    def __iter__(self):
        held = {self.slots[slot].uid for slot in range(self.slot_count) if self.slots[slot].grad != NULL}
        return iter([box_id(uid) for uid in sorted(held)])

    def __len__(self):
        return len([id for id in self.__iter__()])

    def __repr__(self):
        return f"Gradients({list(self)})"

    cdef Py_ssize_t slot_of_id(self, uint64_t uid) except -2:
        """The slot with the gradient of the running action's output, else of the latest value; or -1."""
        if self.by_id is None:
            self.by_id = {}
        while self.indexed_count < self.slot_count:
            self.indexed_count += 1
            self.by_id.setdefault(self.slots[self.indexed_count - 1].uid, []).append(self.indexed_count - 1)
        cdef Py_ssize_t slot, latest = -1
        for slot in self.by_id.get(uid, ()):
            if self.slots[slot].grad == NULL:
                continue
            if self.slots[slot].action == NULL or self.slots[slot].action == <PyObject*>self.running:
                return slot
            if latest < 0 or sequence_at(self, slot) > sequence_at(self, latest):
                latest = slot
        return latest

    # Slots. A pass writes its token and first slot into each action, so it finds them without a dictionary.
    # An action that another pass has claimed, in another thread or further up the stack, needs one.

    cdef Py_ssize_t find(self, TapeAction action) except -2:
        if self.token and action.claim == self.token:
            return action.first_slot
        return -1 if self.unclaimed is None else self.unclaimed.get(<size_t><PyObject*>action, -1)

    cdef Py_ssize_t open(self, TapeAction action) except -1:
        if self.token and action.claim == self.token:
            return action.first_slot
        return self.open_unclaimed(action)

    cdef Py_ssize_t open_unclaimed(self, TapeAction action) except -1:
        cdef Py_ssize_t first = -1 if self.unclaimed is None else self.find(action), slot
        if first >= 0:
            return first
        first = self.slot_count
        cdef int output
        for output in range(action.output_count):
            slot = self.append_slot(action.outputs[output].uid)
            Py_INCREF(action)
            self.slots[slot].action = <PyObject*>action
            self.slots[slot].output_index = output
        if self.token and action.claim == 0:
            action.claim, action.first_slot = self.token, first
            return first
        if self.unclaimed is None:
            self.unclaimed = {}
        self.unclaimed[<size_t><PyObject*>action] = first
        return first

    cdef Py_ssize_t append_slot(self, uint64_t uid) except -1:
        cdef Py_ssize_t capacity = max(2 * self.slot_capacity, 64)
        cdef void* grown
        if self.slot_count == self.slot_capacity:
            grown = PyMem_Realloc(self.slots, capacity * sizeof(Slot))
            if grown != NULL:
                self.slots = <Slot*>grown
                grown = PyMem_Realloc(self.queue, capacity * sizeof(Py_ssize_t))
            if grown == NULL:
                raise MemoryError("cannot allocate the gradient slots")
            self.queue, self.slot_capacity = <Py_ssize_t*>grown, capacity
        self.slots[self.slot_count] = Slot(NULL, NULL, uid, 0, False, False)
        self.slot_count += 1
        return self.slot_count - 1

    cdef void close(self, Py_ssize_t first) noexcept:
        """Lets go of an action and its gradients."""
        cdef PyObject* action = self.slots[first].action
        if action == NULL:
            self.put(first, None)
            return
        if (<TapeAction>action).claim == self.token:
            (<TapeAction>action).claim = 0
        elif self.unclaimed is not None:
            self.unclaimed.pop(<size_t>action, None)
        cdef Py_ssize_t slot = first
        while slot < self.slot_count and self.slots[slot].action == action:
            self.slots[slot].action = NULL
            self.put(slot, None)
            Py_XDECREF(action)
            slot += 1

    cdef void close_all(self) noexcept:
        cdef Py_ssize_t slot
        self.queue_length = 0
        for slot in range(self.slot_count):
            self.close(slot)

    cdef void enqueue(self, Py_ssize_t first) noexcept:
        if self.slots[first].queued:
            return
        self.slots[first].queued = True
        cdef Py_ssize_t place = self.queue_length
        self.queue_length += 1
        while place > 0 and sequence_at(self, self.queue[(place - 1) // 2]) < sequence_at(self, first):
            self.queue[place] = self.queue[(place - 1) // 2]
            place = (place - 1) // 2
        self.queue[place] = first

    cdef Py_ssize_t dequeue(self) noexcept:
        """The first slot of the latest waiting action, all of whose consumers have therefore run."""
        cdef Py_ssize_t latest = self.queue[0], place = 0, child
        self.queue_length -= 1
        cdef Py_ssize_t moved = self.queue[self.queue_length]
        while 2 * place + 1 < self.queue_length:
            child = 2 * place + 1
            if child + 1 < self.queue_length:
                child += sequence_at(self, self.queue[child + 1]) > sequence_at(self, self.queue[child])
            if sequence_at(self, self.queue[child]) < sequence_at(self, moved):
                break
            self.queue[place] = self.queue[child]
            place = child
        self.queue[place] = moved
        self.slots[latest].queued = False
        return latest

    # Gradients. The first contribution is borrowed; later ones are added in place once nobody shares it.

    cdef int send(self, TapeAction producer, int output, TensorBase grad, TapeAction sender) except -1:
        cdef const Output* target = &producer.outputs[output]
        if (
            grad.array.dtype != target.dtype or <PyObject*>grad.buffer.device != target.device
            or not has_shape(&grad.array, target.ndim, target.shape)
        ):
            if not self.batch:
                return self.send(producer, output, fitted(grad, target, sender), sender)
            grad = fitted_batch(grad, target, self.batch)
        cdef Py_ssize_t first = self.open(producer)
        self.store(first + output, grad)
        if self.token:
            self.enqueue(first)
        return 0

    cdef int store(self, Py_ssize_t slot, TensorBase grad) except -1:
        cdef PyObject* total = self.slots[slot].grad
        if total == NULL:
            self.put(slot, grad)
        elif self.token and is_exclusive(total) and not recording(<TensorBase>total, grad, None):
            add_in_place(<TensorBase>total, grad)
        else:
            self.put(slot, <TensorBase>tape_ops.add(self.peek(slot), grad))
        return 0

    cdef void put(self, Py_ssize_t slot, TensorBase grad) noexcept:
        cdef PyObject* before = self.slots[slot].grad
        self.slots[slot].grad = NULL
        if grad is not None:
            Py_INCREF(grad)
            self.slots[slot].grad = <PyObject*>grad
        Py_XDECREF(before)

    cdef TensorBase peek(self, Py_ssize_t slot):
        return None if self.slots[slot].grad == NULL else <TensorBase>self.slots[slot].grad

    cdef TensorBase own(self, Py_ssize_t slot):
        """The slot's gradient or None, first made row-major and unshared if it is not."""
        if self.slots[slot].grad == NULL:
            return None
        if not is_exclusive(self.slots[slot].grad) or (needs_grad(self.peek(slot)) and not grad_enabled()):
            self.put(slot, <TensorBase>tape_ops.clone(self.peek(slot)))
        cdef TensorBase grad = self.peek(slot)
        if not needs_grad(grad):
            grad.base, grad.cut_off = None, False
        return grad

    # What actions ask for.

    cdef TensorBase incoming(self, TapeAction action, int output):
        return self.peek(self.open(action) + output)

    cdef TensorBase incoming_owned(self, TapeAction action, int output):
        return self.own(self.open(action) + output)

    cdef bint wants(self, TapeAction action, int operand) except -1:
        if not has_edge(action, operand):
            return False
        if not self.pruned:
            return True
        cdef Py_ssize_t first = self.find(<TapeAction>action.inputs[operand].producer)
        return first >= 0 and self.slots[first].needed

    cdef TensorBase lend(self, TapeAction action, int operand):
        if not self.token or self.produced is not None or grad_enabled():
            return None
        cdef Edge* edge = &action.inputs[operand]
        cdef Py_ssize_t first = self.find(<TapeAction>edge.producer)
        if first < 0:
            return None
        cdef PyObject* total = self.slots[first + edge.output_index].grad
        return <TensorBase>total if total != NULL and is_exclusive(total) else None

    cdef int add(self, TapeAction action, int operand, TensorBase grad) except -1:
        cdef Edge* edge = &action.inputs[operand]
        if self.batch < 0:  # for now the engine takes the batch one at a time, and sends the results together
            grad = fitted(grad, &(<TapeAction>edge.producer).outputs[edge.output_index], action)
            self.produced.append((operand, grad))
            return 0
        if self.produced is not None:
            self.produced.append((operand, grad))
        if not self.token:
            adopt_loose(self, <TapeAction>edge.producer)
        return self.send(<TapeAction>edge.producer, edge.output_index, grad, action)

    cdef int run_alone(self, TapeAction action) except -1:
        """Runs one built-in action for a user who drives the tape by hand. Nothing is freed or recorded."""
        if self.token:
            raise AutogradError(f"backward: {action.label()} cannot be run by hand inside a backward pass")
        action.check_usable()
        adopt_loose(self, action)
        if all([self.incoming(action, output) is None for output in range(action.output_count)]):
            return 0
        cdef ThreadState state = this_thread()
        cdef bint was_enabled = state.grad_enabled
        state.grad_enabled = False
        try:
            action.propagate(self)
        finally:
            state.grad_enabled = was_enabled
        # After an in-place op, the tensor's id must lead to the gradient of its older value.
        cdef int output, operand
        for output in range(action.output_count):
            for operand in range(action.input_count):
                if action.inputs[operand].uid == action.outputs[output].uid:
                    self.put(self.open(action) + output, None)
        return 0


cdef TensorBase fitted(TensorBase grad, const Output* target, TapeAction sender):
    if not broadcasts_to(target.ndim, target.shape, &grad.array):
        source = "the caller" if sender is None else sender.label()
        raise ShapeError(
            f"backward: {source} gave a gradient of shape {shape_of(&grad.array)} for {box_id(target.uid)}, "
            f"which has shape {int_tuple(target.ndim, target.shape)}"
        )
    return <TensorBase>tape_ops.fit(grad, target)


cdef TensorBase fitted_batch(TensorBase grad, const Output* target, Py_ssize_t size):
    cdef Output aligned = target[0]
    cdef int axis, lead = grad.array.ndim - target.ndim
    aligned.ndim = grad.array.ndim
    for axis in range(aligned.ndim):
        aligned.shape[axis] = target.shape[axis - lead] if axis >= lead else 1 if axis else size
    if lead < 1 or grad.array.shape[0] != size or not broadcasts_to(aligned.ndim, aligned.shape, &grad.array):
        raise ShapeError(f"backward: shape {shape_of(&grad.array)} is no batch of {size} gradients")
    grad = <TensorBase>tape_ops.fit(grad, &aligned)
    return grad if lead == 1 else grad.flatten(0, lead - 1)


cdef int adopt_loose(Gradients grads, TapeAction action) except -1:
    """Moves gradients that were given by id alone into the slots of the action that made those tensors."""
    cdef Py_ssize_t slot
    cdef int output
    for output in range(action.output_count):
        slot = grads.slot_of_id(action.outputs[output].uid)
        if slot >= 0 and grads.slots[slot].action == NULL:
            grads.send(action, output, grads.peek(slot), None)
            grads.put(slot, None)
    return 0


cdef int accumulate_into(GradientHolder holder, TensorBase grad, bint owned) except -1:
    """Adds to a `.grad`, in place as PyTorch does. An `owned` gradient is handed over without a copy."""
    cdef TensorBase total
    # Kernels release the GIL, so the sum is taken out while it grows, and merged with whatever another
    # thread has put there in the meantime.
    while holder.grad is not None or not owned:
        total = holder.grad
        if total is None:
            grad, owned = <TensorBase>tape_ops.clone(grad), True
            continue
        holder.grad = None
        try:
            if (
                grad_enabled() or needs_grad(total) or total.buffer.readonly
                or overlaps_itself(&total.array) or may_overlap(&total.array, &grad.array)
                or total.array.dtype != grad.array.dtype or not same_shape(&total.array, &grad.array)
                or total.buffer.device is not grad.buffer.device
            ):
                grad = <TensorBase>tape_ops.add(total, grad)
            else:
                add_in_place(total, grad)
                grad = total
        except BaseException:
            holder.grad = total
            raise
        owned = True
    return holder.set_grad(grad)
