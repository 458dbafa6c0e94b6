"""The tape as users see it."""

cimport cython
from libc.stdint cimport uint64_t

from lightgrad.errors import AutogradError, DTypeError

from lightgrad._core.kernels.array cimport is_inexact
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.tape.actions cimport CLEARED, GradientHolder, GradientSlots, Op, TapeAction, has_edge
from lightgrad._core.tape.engine cimport run_backward
from lightgrad._core.tape.function cimport as_gradient_list, deliver
from lightgrad._core.tape.recording cimport (
    add_edge, add_input, add_output, begin_record, is_leaf_entry, needs_grad, retain_grad,
)
from lightgrad._core.tape.threads cimport Tape, ThreadState, this_thread
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor
from lightgrad._core.tensor.ids cimport unbox_id
from lightgrad._core.tensor.lifetime cimport CycleRisk
from lightgrad._core.tensor.ring cimport Link, is_alive, remove_link


class GradFn:
    """The derivative of an op that is recorded by hand with `ComputationGraph.record`."""

    def backward(self, grad_output):
        """Returns one gradient, or None, for each input."""
        raise NotImplementedError(f"{type(self).__name__} must override backward(grad_output)")


@cython.final
cdef class RecordedGradFn(Op):
    cdef readonly object grad_fn

    cdef str op_name(self):
        return type(self.grad_fn).__name__

    cdef bint runs_user_code(self) noexcept:
        return True

    cdef int propagate(self, GradientSlots grads) except -1:
        returned = self.grad_fn.backward(grads.incoming_owned(self, 0))
        return deliver(self, grads, as_gradient_list(self, returned, self.input_count))


cdef list entries_of(Tape tape):
    cdef list entries = []
    cdef Link* link = tape.entries.next
    while link != &tape.entries:
        if is_alive(link.member):
            entries.append(<object>link.member)
        link = link.next
    return entries


cdef TensorBase tensor_at(TapeAction action, int output):
    return <TensorBase>action.outputs[output].tensor if is_alive(action.outputs[output].tensor) else None


@cython.final
cdef class ComputationGraph:
    """A tape: the recorded actions, in order. Inside `with graph:`, the thread's ops are recorded on it.

    An automatic entry leaves the tape when backward has passed it or no tensor can reach it. What is
    registered or recorded by hand stays until `clear()`.
    """

    cdef Tape tape
    cdef dict registered  # id -> tensor
    cdef list pinned
    cdef set read_without_producer  # ids that hand-recorded entries took as leaves or constants

    def __cinit__(self):
        self.tape = Tape()
        self.registered, self.pinned, self.read_without_producer = {}, [], set()

    def __init__(self):
        pass

    def __enter__(self):
        cdef ThreadState state = this_thread()
        state.outer_graphs.append((state.graph, state.tape))
        state.graph, state.tape = self, self.tape
        return self

    def __exit__(self, *exception):
        cdef ThreadState state = this_thread()
        if state.graph is not self or not state.outer_graphs:
            raise AutogradError("ComputationGraph: this graph is not the one that the thread entered last")
        state.graph, state.tape = state.outer_graphs.pop()

    def __iter__(self):
        return iter(entries_of(self.tape))

    def __reversed__(self):
        return reversed(entries_of(self.tape))

    def __len__(self):
        return len(entries_of(self.tape))

    def __repr__(self):
        return f"<ComputationGraph of {len(self)} actions>"

    def len(self):
        """The number of actions on the tape."""
        return len(entries_of(self.tape))

    def is_empty(self):
        """Whether the tape has no actions."""
        return not entries_of(self.tape)

    def register_tensor(self, tensor):
        """Keeps a tensor alive and known by its id, and keeps its gradient even if it is not a leaf."""
        cdef TensorBase x = expect_tensor("register_tensor", tensor)
        self.registered[x.uid] = x
        if needs_grad(x):
            retain_grad(x)

    def record(self, output_id, grad_fn, input_ids):
        """Says that the tensor `output_id` was computed from `input_ids`, and how to differentiate that.

        `grad_fn` is a GradFn or a TapeAction of your own. Record an op before the ops that use its output.
        Inputs that do not require a gradient get none.
        """
        cdef TensorBase output = self.known_tensor("record", output_id), x
        cdef list inputs = [self.known_value("record", id) for id in input_ids]
        if not is_inexact(output.array.dtype):
            raise DTypeError(f"record: the output must be floating point, not {dtype_of(output.array.dtype)}")
        sources = {x.uid for x in only_tensors(inputs) if not needs_grad(x) or is_leaf_entry(x.entry)}
        if output.uid in sources or output.uid in self.read_without_producer:
            raise AutogradError(
                f"record: {output_id} has been used as an input already; record ops in the order they ran"
            )
        cdef TapeAction action = as_action(grad_fn)
        action.need_extras().risk = CycleRisk()
        with self:
            begin_record(action, len(inputs), 1)
            for value in inputs:
                if isinstance(value, TensorBase):
                    add_input(action, <TensorBase>value)
                else:
                    add_edge(action, <TapeAction>value[0], value[1])
        output.base, output.cut_off = None, False
        output.recorded_writes += 1
        add_output(action, output, True)
        action.pinned = True
        self.pinned.append(action)
        self.read_without_producer |= sources
        self.register_tensor(output)

    def get_tensor(self, id):
        """The live tensor with this id, if it is registered or an action here touches it; else None."""
        value = self.find(unbox_id("get_tensor", id))
        return value if isinstance(value, TensorBase) else None

    def backward(self, output_id, grad_output=None, *, retain_graph=None, bint create_graph=False):
        """Like `Tensor.backward`, by id. Entries that were recorded by hand are never freed."""
        retain = create_graph if retain_graph is None else retain_graph
        output = self.known_value("backward", output_id)
        run_backward([output], [grad_output], None, retain, create_graph, True)

    def get_grad(self, id):
        """The accumulated gradient of a leaf or of a registered tensor, or None."""
        cdef GradientHolder holder = self.holder(unbox_id("get_grad", id))
        return None if holder is None else holder.grad

    def clear_grad(self, id):
        """Forgets the accumulated gradient of this id, if there is one."""
        cdef GradientHolder holder = self.holder(unbox_id("clear_grad", id))
        if holder is not None:
            holder.set_grad(None)

    def clear(self):
        """Empties the tape and forgets all tensors. Backward through a cleared action raises."""
        cdef TapeAction action
        for action in entries_of(self.tape):
            action.state = CLEARED
            remove_link(&action.tape_link)
            action.release_saved()
        self.tape.start_afresh()
        self.registered, self.pinned, self.read_without_producer = {}, [], set()

    cdef GradientHolder holder(self, uint64_t uid):
        holder = self.tape.leaves.get(uid)
        if holder is not None:
            return <GradientHolder>holder
        value = self.find(uid)
        return <GradientHolder>(<TensorBase>value).holder if isinstance(value, TensorBase) else None

    cdef object find(self, uint64_t uid):
        """The tensor with this id; (action, output index) if only its entry is left; else None."""
        if uid in self.registered:
            return self.registered[uid]
        cdef TapeAction action = self.tape.leaves.get(uid)
        cdef int i
        if action is not None:
            return value_at(action, 0)
        for action in reversed(entries_of(self.tape)):
            for i in range(action.output_count):
                if action.outputs[i].uid == uid:
                    return value_at(action, i)
            for i in range(action.input_count):
                if has_edge(action, i) and action.inputs[i].uid == uid:
                    return value_at(<TapeAction>action.inputs[i].producer, action.inputs[i].output_index)
        return None

    cdef object known_value(self, str op, object id):
        value = self.find(unbox_id(op, id))
        if value is None:
            raise AutogradError(
                f"{op}: {id} is not in this graph: it was never registered or recorded here, or it has been "
                f"freed by a backward pass or cleared"
            )
        return value

    cdef TensorBase known_tensor(self, str op, object id):
        value = self.known_value(op, id)
        if not isinstance(value, TensorBase):
            raise AutogradError(f"{op}: the tensor {id} no longer exists")
        return <TensorBase>value


cdef list only_tensors(list values):
    return [value for value in values if isinstance(value, TensorBase)]


cdef object value_at(TapeAction action, int output):
    tensor = tensor_at(action, output)
    return (action, output) if tensor is None else tensor


cdef TapeAction as_action(object grad_fn):
    if isinstance(grad_fn, Op) or is_leaf_entry(grad_fn):
        raise TypeError(f"record: the built-in {type(grad_fn).__name__} cannot be recorded by hand")
    if isinstance(grad_fn, TapeAction):
        return <TapeAction>grad_fn
    if isinstance(grad_fn, TensorBase) or not callable(getattr(grad_fn, "backward", None)):
        raise TypeError(f"record: grad_fn must be a GradFn or a TapeAction, got {type(grad_fn).__name__}")
    cdef RecordedGradFn action = RecordedGradFn.__new__(RecordedGradFn)
    action.grad_fn = grad_fn
    return action


def current_graph():
    """The graph that the calling thread records on."""
    cdef ThreadState state = this_thread()
    cdef ComputationGraph graph
    if state.graph is None:
        graph = ComputationGraph()
        graph.tape = state.tape
        state.graph = graph
    return state.graph
