"""The entries of a tape."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_XDECREF

import itertools

from lightgrad.errors import AutogradError, UnsupportedError

from lightgrad._core.kernels.prefetch cimport prefetch_object
from lightgrad._core.tensor.ids cimport box_id
from lightgrad._core.tensor.lifetime cimport CycleRisk, recycle_instances
from lightgrad._core.tensor.ring cimport is_alive, remove_link
from lightgrad._core.tensor.shapes cimport int_tuple


cdef extern from "Python.h":
    ctypedef int (*visitproc)(PyObject*, void*) noexcept
    ctypedef int (*traverseproc)(PyObject*, visitproc, void*) noexcept
    ctypedef struct TypeSlots "PyTypeObject":
        traverseproc tp_traverse
        void* tp_dealloc
        Py_ssize_t tp_dictoffset

    TypeSlots* Py_TYPE(object)
    void Py_CLEAR(PyObject*)


hook_numbers = itertools.count()


class RemovableHandle:
    """Takes a hook off again: call `remove()`, or use it as a context manager."""

    def __init__(self, hooks):
        self._hooks = hooks
        self.id = next(hook_numbers)

    def remove(self):
        self._hooks.pop(self.id, None)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.remove()


class overridable_property:
    """A property that yields to an instance attribute, so that a subclass may store its own `output_id`."""

    def __init__(self, getter):
        self.getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, instance, owner=None):
        return self if instance is None else self.getter(instance)


@cython.final
cdef class Extras:
    """What few entries have, kept apart so that the rest stay small."""

    def __cinit__(self):
        self.hooks, self.retained, self.metadata = {}, {}, {}


cdef class TapeAction:
    """One entry of a tape: an op that ran, and how to send gradients back through it.

    `tensor.grad_fn` is the action that made a tensor. To write your own, override `backward` and pass an
    instance to `ComputationGraph.record`.
    """

    def __dealloc__(self):
        if freeing and self.input_count:
            prefetch_object(self.inputs[0].producer)
        remove_link(&self.tape_link)
        remove_link(&self.collector_link)
        cdef int i
        # The saved tensors go first: then the edges hold the last references to the producers.
        for i in range(self.saved_count):
            Py_CLEAR(self.saved[i])
        for i in range(self.input_count):
            drop_producer(self.inputs[i].producer)
        if self.inputs != self.inline_inputs:
            PyMem_Free(self.inputs)
        if self.outputs != &self.inline_output:
            PyMem_Free(self.outputs)
        free_orphans()

    def backward(self, grads):
        """Reads the outputs' gradients from `grads`, and accumulates the inputs' gradients into it."""
        raise NotImplementedError(f"{type(self).__name__} must override backward(grads)")

    def name(self):
        """The op and its inputs, such as `Add(TensorId(1), TensorId(2))`."""
        return self.label()

    @overridable_property
    def input_ids(self):
        """The ids of all tensor operands, in order."""
        return tuple([box_id(self.inputs[i].uid) for i in range(self.input_count)])

    @overridable_property
    def output_ids(self):
        """The ids of all results, in order."""
        return tuple([box_id(self.outputs[i].uid) for i in range(self.output_count)])

    @overridable_property
    def output_id(self):
        """The id of the first result; None if the action has not been recorded."""
        return box_id(self.outputs[0].uid) if self.output_count else None

    @overridable_property
    def next_functions(self):
        """For each tensor operand, the action that made it and which of its results it is, or (None, 0)."""
        return tuple([edge or (None, 0) for edge in describe(self)[1]])

    def register_hook(self, hook):
        """Calls `hook(grad_inputs, grad_outputs)` after backward has gone through. It must return None."""
        if not callable(hook):
            raise TypeError(f"register_hook: expected a callable, got {type(hook).__name__}")
        if type(self) is GradientHolder:
            raise UnsupportedError("register_hook: for a leaf, use its register_post_accumulate_grad_hook")
        self.need_extras().risk = CycleRisk()
        hooks = self.extras.hooks.setdefault("passed", {})
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        return handle

    def __repr__(self):
        return f"<{self.label()}>"

    cdef str op_name(self):
        return type(self).__name__

    cdef str label(self):
        inputs = ", ".join([repr(box_id(self.inputs[i].uid)) for i in range(self.input_count)])
        return f"{self.op_name()}({inputs})"

    cdef int propagate(self, GradientSlots grads) except -1:
        self.backward(grads)
        return 0

    cdef bint release_saved(self) except -1:
        """Drops what was saved for backward. If there was anything, says so; the action is then spent."""
        cdef int i, count = self.saved_count
        self.saved_count = 0
        if count and self.state == USABLE:
            self.state = FREED  # first, because dropping a tensor can run a finaliser or another thread
        for i in range(count):
            Py_CLEAR(self.saved[i])
        return count != 0

    cdef list saved_list(self):
        return [<object>self.saved[i] for i in range(self.saved_count) if self.saved[i] != NULL]

    cdef int reserve(self, Py_ssize_t inputs, Py_ssize_t outputs) except -1:
        """Makes room for edges and outputs; the counts rise as they are filled in."""
        if self.outputs != NULL:
            raise AutogradError(f"record: {self.label()} is on a tape already; an action is recorded once")
        self.inputs, self.outputs = self.inline_inputs, &self.inline_output
        if inputs > INLINE_INPUTS:
            self.inputs = <Edge*>PyMem_Calloc(inputs, sizeof(Edge))
        if outputs > 1:
            self.outputs = <Output*>PyMem_Calloc(outputs, sizeof(Output))
        if self.inputs == NULL or self.outputs == NULL:
            raise MemoryError("cannot allocate a tape entry")
        return 0

    cdef int check_usable(self) except -1:
        if self.state == USABLE:
            return 0
        if self.state == FREED:
            cause = (
                "an earlier backward pass freed what it had saved. "
                "To go through a graph a second time, pass retain_graph=True the first time"
            )
        elif self.state == CLEARED:
            cause = "its graph was cleared"
        else:
            cause = "the tensor's .data got another shape, dtype or device after the forward pass"
        raise AutogradError(f"backward: cannot go through {self.label()}: {cause}")

    cdef Extras need_extras(self):
        if self.extras is None:
            self.extras = Extras()
        return self.extras


# Freeing a chain of entries must not recurse. An entry that loses its last consumer waits here, linked
# through a field that it no longer needs, and the outermost destructor frees them in a loop.
cdef PyObject* orphans = NULL
cdef bint freeing = False


cdef inline void drop_producer(PyObject* producer) noexcept:
    global orphans
    if producer == NULL or producer.ob_refcnt > 1:
        Py_XDECREF(producer)
        return
    remove_link(&(<TapeAction>producer).tape_link)
    (<TapeAction>producer).tape_link.member = orphans
    orphans = producer


cdef inline void free_orphans() noexcept:
    global orphans, freeing
    cdef PyObject* orphan
    if freeing:
        return
    freeing = True
    while orphans != NULL:
        orphan = orphans
        orphans = (<TapeAction>orphan).tape_link.member
        Py_XDECREF(orphan)
    freeing = False


cdef traverseproc traverse_fields = (<TypeSlots*>TapeAction).tp_traverse


cdef int traverse_action(PyObject* action, visitproc visit, void* argument) noexcept:
    """Adds the references in the C arrays to those that Cython knows of."""
    cdef Edge* inputs = (<TapeAction>action).inputs
    cdef PyObject** saved = (<TapeAction>action).saved
    cdef int i, stop = traverse_fields(action, visit, argument)
    for i in range((<TapeAction>action).input_count):
        if not stop and inputs[i].producer != NULL:
            stop = visit(inputs[i].producer, argument)
    for i in range((<TapeAction>action).saved_count):
        if not stop and saved[i] != NULL:
            stop = visit(saved[i], argument)
    return stop


cdef class Op(TapeAction):
    """A built-in action. Most override `derivative`; one with a fused backward overrides `propagate`."""

    def backward(self, grads):
        """Reads the outputs' gradients from `grads`, and accumulates the inputs' gradients into it."""
        if not isinstance(grads, GradientSlots):
            raise TypeError(f"backward: expected a Gradients, got {type(grads).__name__}")
        (<GradientSlots>grads).run_alone(self)

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase grad = grads.incoming(self, 0)
        cdef int operand
        for operand in range(self.input_count):
            if grads.wants(self, operand):
                grads.add(self, operand, self.derivative(operand, grad))
        return 0

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        """One operand's gradient. It may have the result's shape and type: `Gradients` sums and casts it."""
        raise NotImplementedError(f"{self.op_name()} has no derivative")

    cdef bint runs_user_code(self) noexcept:
        return False


cdef class GradientSlots:
    cdef TensorBase incoming(self, TapeAction action, int output):
        """The gradient of an output, or None if none reached it. It must not be written to."""
        raise NotImplementedError

    cdef TensorBase incoming_owned(self, TapeAction action, int output):
        """The same for a user's code, which might write to it: it shares no memory."""
        raise NotImplementedError

    cdef bint wants(self, TapeAction action, int operand) except -1:
        raise NotImplementedError

    cdef TensorBase lend(self, TapeAction action, int operand):
        """The operand's row-major gradient so far, if a kernel may add into it; else None."""
        raise NotImplementedError

    cdef int add(self, TapeAction action, int operand, TensorBase grad) except -1:
        raise NotImplementedError

    cdef int run_alone(self, TapeAction action) except -1:
        raise NotImplementedError


@cython.final
cdef class GradientHolder(TapeAction):
    """Holds a tensor's `.grad`, and is the entry of a leaf.

    Graphs point here and not at the leaf itself, so they form no cycle with it.
    """

    @property
    def variable(self):
        """The tensor, or None if it has died."""
        cdef PyObject* tensor = self.outputs[0].tensor if self.output_count else NULL
        return <object>tensor if is_alive(tensor) else None

    cdef str label(self):
        return f"Leaf({self.output_id})"

    cdef str op_name(self):
        return "Leaf"

    cdef int set_grad(self, TensorBase grad) except -1:
        # A gradient with a graph, or with attributes, can lead back here.
        cdef bint risky = grad is not None and (
            grad.entry is not None or grad.holder is not None or grad.base is not None
            or Py_TYPE(grad).tp_dictoffset != 0
        )
        self.grad_risk = CycleRisk.__new__(CycleRisk) if risky else None
        self.grad = grad
        if grad is not None:
            grad.is_gradient = True
        return 0


# Python sets up a subclass when it is defined, which for the two above was before this line.
for cls in (TapeAction, Op):
    (<TypeSlots*>cls).tp_traverse = traverse_action
for cls in (TapeAction, Op, GradientHolder):
    recycle_instances(cls)
# Op adds no field, and each level of Cython's destructors goes through the cycle collector.
(<TypeSlots*>Op).tp_dealloc = (<TypeSlots*>TapeAction).tp_dealloc


def describe(TapeAction action not None):
    """For drawing: (op name, producers, output shapes, bytes kept alive for backward).

    A producer is (action, output index), or None for an input that needs no gradient.
    """
    producers = [
        (<object>action.inputs[i].producer, action.inputs[i].output_index) if has_edge(action, i) else None
        for i in range(action.input_count)
    ]
    shapes = [int_tuple(action.outputs[i].ndim, action.outputs[i].shape) for i in range(action.output_count)]
    saved_bytes = sum([(<TensorBase>saved).buffer.nbytes for saved in action.saved_list()])
    return action.op_name(), producers, shapes, saved_bytes


def metadata(TapeAction action not None):
    """A dictionary of plain values that stays with the action."""
    return action.need_extras().metadata
