"""Ops whose forward and backward are written in Python."""

cimport cython
from cpython.object cimport PyObject

import inspect

from lightgrad.errors import AutogradError

from lightgrad._core.kernels.array cimport Array, is_inexact
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.tape.actions cimport FREED, USABLE, Op, has_edge, read_output_shape
from lightgrad._core.tape.observers cimport op_started, report
from lightgrad._core.tape.recording cimport (
    add_input, add_output, begin_record, is_leaf_entry, needs_grad, tape_ops,
)
from lightgrad._core.tape.saving cimport SavedTensor, revived, snapshot
from lightgrad._core.tape.threads cimport ThreadState, grad_enabled, this_thread
from lightgrad._core.tensor.base cimport TensorBase, alias_of, expect_tensor, new_filled, raw_copy
from lightgrad._core.tensor.lifetime cimport CycleRisk, track
from lightgrad._core.tensor.ring cimport is_alive
from lightgrad._core.tensor.shapes cimport may_overlap, same_strides


cdef object batched_class, apply_batched


def set_function_batcher(type cls not None, apply):
    """Gives the class of the tensors inside `vmap`, and `apply(function, arguments)` for a call with one."""
    global batched_class, apply_batched
    batched_class, apply_batched = cls, apply


cdef inline bint has_batched(tuple values) noexcept:
    for value in values:
        if type(value) is batched_class:
            return True
    return False


cdef list as_gradient_list(TapeAction action, object returned, Py_ssize_t expected):
    cdef list gradients = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    if len(gradients) < expected or any([extra is not None for extra in gradients[expected:]]):
        raise AutogradError(
            f"backward: {action.label()} must return {expected} gradients, one (or None) for each input, "
            f"but returned {len(gradients)}"
        )
    return gradients[:expected]


cdef int deliver(TapeAction action, GradientSlots grads, list gradients) except -1:
    """Passes on what a Python backward returned: a tensor or None for each of the action's inputs."""
    cdef int operand
    for operand, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if not isinstance(gradient, TensorBase):
            raise TypeError(
                f"backward: {action.label()} must return tensors or None, got {type(gradient).__name__}"
            )
        if grads.wants(action, operand):
            grads.add(action, operand, <TensorBase>gradient)
    return 0


cdef inline bint is_among(object value, tuple values) noexcept:
    for other in values:
        if other is value:
            return True
    return False


cdef bint shares_memory(TensorBase x, list others) except -1:
    cdef TensorBase other
    for other in others:
        if x.buffer is other.buffer or x.buffer.foreign and may_overlap(&x.array, &other.array):
            return True
    return False


cdef TensorBase unpacked(TapeAction action, SavedTensor saved):
    """A saved leaf comes back as itself, so that `backward` can reach its `.grad` and its attributes."""
    cdef TensorBase x = revived(action, saved)
    if not is_leaf_entry(x.entry) or not is_alive((<TapeAction>x.entry).outputs[0].tensor):
        return x
    cdef TensorBase leaf = <TensorBase>(<TapeAction>x.entry).outputs[0].tensor
    if leaf.buffer is x.buffer and leaf.array.data == x.array.data and same_strides(&leaf.array, &x.array):
        return leaf
    return x


@cython.final
cdef class FunctionCtx(Op):
    """What a Function's `forward` leaves for its `backward`, and its entry on the tape.

    Keep tensors with `save_for_backward`, so that in-place changes are noticed, and the rest as attributes.
    """

    cdef dict __dict__
    cdef readonly tuple needs_input_grad
    cdef readonly object _function
    cdef bint built_in, materialize
    cdef CycleRisk risk
    cdef tuple to_save, dirty, constant
    cdef list kept  # SavedTensor or None
    cdef list tensor_arguments, tensor_results  # positions among the arguments and the results
    cdef Py_ssize_t result_count

    def __cinit__(self):
        self.needs_input_grad = self.to_save = self.dirty = self.constant = ()
        self.kept = []
        self.materialize = True

    def save_for_backward(self, *tensors):
        """Keeps tensors (or None), which `backward` finds in `saved_tensors`."""
        self.to_save = tuple([x if x is None else expect_tensor("save_for_backward", x) for x in tensors])

    @property
    def saved_tensors(self):
        self.check_usable()
        return tuple([saved if saved is None else unpacked(self, <SavedTensor>saved) for saved in self.kept])

    def save_for_forward(self, *tensors):
        """Has no effect: forward derivatives come from `backward` too, and never from a `jvp`."""

    def mark_dirty(self, *tensors):
        """Names the inputs that `forward` changed in place. It must also return them."""
        self.dirty = tensors

    def mark_non_differentiable(self, *tensors):
        """Names the results that have no gradient."""
        self.constant = tensors

    def set_materialize_grads(self, bint value):
        """With False, `backward` gets None, and not zeros, for a result that no gradient reached."""
        self.materialize = value

    def _input_stand_ins(self):
        """For each input that needs a gradient, an empty tensor with its edge."""
        cdef TensorBase stand_in
        cdef int operand
        stand_ins = []
        for operand in range(self.input_count):
            if has_edge(self, operand):
                stand_in = alias_of(TensorBase.__new__(TensorBase))
                stand_in.entry = <object>self.inputs[operand].producer
                stand_in.output_index = self.inputs[operand].output_index
                stand_ins.append(stand_in)
        return stand_ins

    cdef str op_name(self):
        return "Function" if self._function is None else str(self._function.__name__)

    cdef bint runs_user_code(self) noexcept:
        return not self.built_in

    cdef list saved_list(self):
        return [saved for saved in self.kept if saved is not None]

    cdef bint release_saved(self) except -1:
        kept, self.kept = self.kept, []
        if kept and self.state == USABLE:
            self.state = FREED
        return bool(kept)

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef list incoming = [None] * self.result_count
        cdef Array shaped
        cdef int output
        for output, position in enumerate(self.tensor_results):
            grad = grads.incoming(self, output) if self.built_in else grads.incoming_owned(self, output)
            if grad is None and self.materialize:
                read_output_shape(&self.outputs[output], &shaped)
                grad = new_filled(&shaped, self.outputs[output].dtype, <device>self.outputs[output].device, 0)
            incoming[position] = grad
        backward = self._function.backward
        returned = (self._function.vjp if backward is Function.backward else backward)(self, *incoming)
        gradients = as_gradient_list(self, returned, len(self.needs_input_grad))
        for position, gradient in enumerate(gradients):
            if gradient is not None and position not in self.tensor_arguments:
                raise AutogradError(
                    f"backward: {self.label()} returned a gradient for argument {position}, which is not a "
                    f"tensor"
                )
        gradients = [gradients[position] for position in self.tensor_arguments]
        if not self.built_in and grad_enabled():
            gradients = [guarded_if_cut_off(self, gradient, incoming) for gradient in gradients]
        return deliver(self, grads, gradients)


cdef object guarded_if_cut_off(FunctionCtx ctx, object gradient, list incoming):
    """A gradient without a graph, made from one that has a graph, was computed off the tape."""
    if not isinstance(gradient, TensorBase) or needs_grad(gradient):
        return gradient
    sources = [grad for grad in incoming if grad is not None and needs_grad(grad)]
    if not sources or (not gradient.any() and all([grad.any() for grad in sources])):  # a true zero
        return gradient
    return NotDifferentiable.apply(ctx._function.__name__, gradient, *sources, *ctx._input_stand_ins())


cdef object run_forward(FunctionCtx ctx, tuple arguments):
    cdef ThreadState state = this_thread()
    cdef bint was_enabled = state.grad_enabled
    state.grad_enabled = False
    state.muted += ctx.built_in
    try:
        if ctx._function.setup_context is Function.setup_context:
            return ctx._function.forward(ctx, *arguments)
        returned = ctx._function.forward(*arguments)
        ctx._function.setup_context(ctx, arguments, returned)
        return returned
    finally:
        state.grad_enabled = was_enabled
        state.muted -= ctx.built_in


cdef list record_call(FunctionCtx ctx, tuple arguments, tuple returned):
    """Records the call, and returns the results as the caller is to see them."""
    cdef TensorBase x, out
    cdef list results = list(returned)
    ctx.tensor_arguments = [i for i, value in enumerate(arguments) if isinstance(value, TensorBase)]
    ctx.tensor_results = [i for i, value in enumerate(returned) if isinstance(value, TensorBase)]
    ctx.result_count = len(returned)
    for value in ctx.dirty:
        if not (isinstance(value, TensorBase) and is_among(value, arguments) and is_among(value, returned)):
            raise AutogradError(f"{ctx.op_name()}: mark_dirty takes only inputs that are also results")

    # A result that shared memory with an input or another result could be changed behind the tape's back.
    earlier = [arguments[position] for position in ctx.tensor_arguments]
    for position in ctx.tensor_results:
        x = returned[position]
        results[position] = raw_copy(x, x.array.dtype) if shares_memory(x, earlier) else alias_of(x)
        earlier.append(x)

    begin_record(ctx, len(ctx.tensor_arguments), len(ctx.tensor_results))
    for position in ctx.tensor_arguments:
        add_input(ctx, <TensorBase>arguments[position])
    for position in ctx.tensor_results:
        out = results[position]
        add_output(ctx, out, is_inexact(out.array.dtype) and not is_among(returned[position], ctx.constant))

    for x in ctx.to_save:
        if x is not None and (not is_among(x, arguments) or is_among(x, ctx.dirty)):
            for position in ctx.tensor_results:
                if returned[position] is x:
                    x = results[position]
        ctx.kept.append(None if x is None else snapshot(ctx, x))
    for position in ctx.tensor_results:
        if is_among(returned[position], ctx.dirty):
            tape_ops.write(ctx.op_name(), <TensorBase>returned[position], <TensorBase>results[position])
            results[position] = returned[position]
    return results


cdef tuple off_the_tape(FunctionCtx ctx, tuple returned):
    """The results of a call that is not recorded. A gradient through one would bypass `backward`."""
    return tuple([
        alias_of(x) if isinstance(x, TensorBase) and needs_grad(x) and not is_among(x, ctx.dirty) else x
        for x in returned
    ])


cdef tuple by_position(object function, tuple arguments, dict keywords):
    """The arguments of a call. `setup_context` also sees the defaults."""
    cdef bint takes_ctx = function.setup_context is Function.setup_context
    if not keywords and not getattr(function.forward, "__defaults__", None):
        return arguments
    bound = inspect.signature(function.forward).bind(*[None] * takes_ctx, *arguments, **keywords)
    if not takes_ctx:
        bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{function.__name__}.apply: {list(bound.kwargs)} cannot be passed on by position")
    return bound.args[takes_ctx:]


class Function:
    """An op with your own derivative. Subclass it, write two static methods, and call `apply`.

        class Cube(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x * x

            @staticmethod
            def backward(ctx, grad):
                (x,) = ctx.saved_tensors
                return 3 * x * x * grad

    A `backward` written in tensor ops can be differentiated again.
    """

    _built_in = False  # the library's own: it holds no user's object and never writes to a gradient

    @staticmethod
    def forward(*args, **kwargs):
        """Computes the results from `(ctx, *arguments)`; without `ctx` if `setup_context` is defined."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx, inputs, output):
        """Optionally fills in `ctx` after a `forward` that does not take it."""
        raise NotImplementedError("this Function does not define setup_context")

    @staticmethod
    def backward(ctx, *grad_outputs):
        """Takes a gradient for each result, and returns one (or None) for each argument."""
        raise NotImplementedError("a Function must define backward")

    vjp = backward  # the other name under which a subclass may define it

    @classmethod
    def apply(cls, *arguments, **keywords):
        """Runs `forward`, and records one entry if any tensor argument requires a gradient."""
        if keywords or not cls._built_in and cls.setup_context is not Function.setup_context:
            arguments = by_position(cls, arguments, keywords)
        if has_batched(arguments):
            return apply_batched(cls, arguments)
        cdef double started = op_started()
        cdef FunctionCtx ctx = FunctionCtx.__new__(FunctionCtx)
        ctx._function, ctx.built_in = cls, cls._built_in
        ctx.needs_input_grad = tuple([isinstance(x, TensorBase) and needs_grad(x) for x in arguments])
        cdef bint recorded = this_thread().grad_enabled and any(ctx.needs_input_grad)
        if not ctx.built_in:
            track(<PyObject*>ctx)
            ctx.risk = CycleRisk() if recorded else None
        returned = run_forward(ctx, arguments)
        for changed in ctx.dirty:
            dirty = expect_tensor("mark_dirty", changed)
            dirty.buffer.version += 1
        cdef tuple results = tuple(returned) if isinstance(returned, tuple) else (returned,)
        if recorded and has_batched(results):
            raise AutogradError(f"vmap: {ctx.op_name()} must take its batched tensors as arguments")
        if recorded and any([isinstance(result, TensorBase) for result in results]):
            results = tuple(record_call(ctx, arguments, results))
        else:
            results = off_the_tape(ctx, results)
        ctx.to_save = ctx.dirty = ctx.constant = ()
        if started:
            report(started, ctx.op_name(), None, results, arguments)
        return results if isinstance(returned, tuple) else results[0]


class NoDerivative(AutogradError):
    """A backward pass has reached a NotDifferentiable."""


class NotDifferentiable(Function):
    """Passes `gradient` on, as if it depended on the other tensors in a way that is not known."""

    @staticmethod
    def forward(ctx, op, gradient, *sources):
        ctx.op = op
        return gradient

    @staticmethod
    def backward(ctx, grad):
        raise NoDerivative(f"backward: {ctx.op} has a first derivative only: its backward leaves the tape")
