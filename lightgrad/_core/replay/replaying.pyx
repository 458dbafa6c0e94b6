"""The front of a compiled function: finds a plan whose guard holds, runs it, and puts it on the tape."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from time import perf_counter

from lightgrad._core.dispatch import running_maps
from lightgrad._core.tape.recording import running_transforms
from lightgrad.errors import AutogradError

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport UINT8
from lightgrad._core.replay.guards cimport Guard
from lightgrad._core.replay.program cimport Program
from lightgrad._core.replay.steps cimport Frame, make_ref, tensor_at
from lightgrad._core.tape cimport observers
from lightgrad._core.tape.actions cimport FREED, USABLE, Edge, GradientSlots, Op, TapeAction
from lightgrad._core.tape.engine cimport run_backward
from lightgrad._core.tape.recording cimport add_input, add_output, begin_record, needs_grad
from lightgrad._core.tape.saving cimport SavedTensor, checked, snapshot
from lightgrad._core.tape.threads cimport ThreadState, this_thread
from lightgrad._core.tensor cimport watching
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor
from lightgrad._core.tensor.lifetime cimport CycleRisk, track
from lightgrad._core.tensor.storage cimport Buffer


cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        void* c_tracefunc

    PyThreadState* PyThreadState_Get()


cdef enum:
    PATIENCE = 8  # calls in a row that no plan fits, before some are not even checked
    MAX_SKIPS = 256

# Replays that are taken back run up a debt of time. Those that succeed repay it, and so do calls in Python.
cdef double FREE_DEBT = 0.02, SAVED_BY_A_REPLAY = 2e-6, SAVED_BY_A_KERNEL = 2e-7, REPAID_SHARE = 0.04

cdef tuple transforms = (running_transforms, running_maps)


cdef inline bint must_see_ops() except -1:
    """A debugger, an outer `compile`, a transform, the profiler and their like need the function to run."""
    cdef ThreadState state = this_thread()
    if PyThreadState_Get().c_tracefunc != NULL or watching.is_watched() or state.packer is not None:
        return True
    if observers.observer_count and state.observers or state.outer_graphs:
        return True
    for variable in transforms:
        if variable.get():
            return True
    return False


@cython.final
cdef class Plan:
    """`rebuild` makes the function's result of the program's tensors; None if it is the only one."""

    cdef readonly Guard guard
    cdef readonly Program program
    cdef readonly object rebuild
    cdef readonly int64_t replays

    def __cinit__(self, Guard guard not None, Program program not None, rebuild):
        self.guard, self.program, self.rebuild = guard, program, rebuild


cdef class Replayer:
    """A subclass has `_learn`, `_rewind` and `_differentiate`."""

    cdef public object _function
    cdef public list _plans  # the latest to fit comes first
    cdef public double _learns_after  # by perf_counter
    cdef public int64_t _calls, _replays, _bails, _misses
    cdef int64_t skips
    cdef double debt  # in seconds

    def __cinit__(self):
        self._plans = []

    def __call__(self, /, *args, **kwargs):
        self._calls += 1
        if self.skips:
            self.skips -= 1
            return self._function(*args, **kwargs)
        if must_see_ops():
            return self._function(*args, **kwargs)
        cdef double started
        if self.debt > FREE_DEBT:
            started = perf_counter()
            result = self._function(*args, **kwargs)
            self.debt -= (<double>perf_counter() - started) * REPAID_SHARE
            return result
        cdef Plan plan
        cdef Frame frame
        cdef list plans = self._plans
        cdef bint has_bailed = False
        for plan in plans or ():
            tensors = None if plan.program.is_running else plan.guard.check(args, kwargs)
            if tensors is None:
                continue
            started = perf_counter() if self._bails else 0
            frame = plan.program.forward(tensors, self)
            if frame is None:
                self.debt += <double>perf_counter() - started if started else 0
                self._bails, has_bailed = self._bails + 1, True
                if self.debt > FREE_DEBT:
                    return self._function(*args, **kwargs)
                continue
            self.debt = max(self.debt - SAVED_BY_A_REPLAY - SAVED_BY_A_KERNEL * plan.program.kernels, 0)
            if plan is not plans[0] and plans is self._plans:
                self._plans = [plan] + [other for other in plans if other is not plan]
            self._replays, plan.replays, self._misses = self._replays + 1, plan.replays + 1, 0
            results = frame.results
            if plan.program.output >= 0:
                put_on_tape(self, plan, frame, args, kwargs)
            return results[0] if plan.rebuild is None else plan.rebuild(results)
        self._misses, tensors = self._misses + 1, None
        if <double>perf_counter() >= self._learns_after:
            return self._learn(args, kwargs, has_bailed)
        self.skips = min(max(self._misses - PATIENCE, 0), MAX_SKIPS)
        return self._function(*args, **kwargs)


@cython.final
cdef class Replayed(Op):
    """The tape's one entry for a replayed call."""

    cdef Replayer replayer
    cdef Plan plan
    cdef Frame frame
    cdef tuple call  # (args, kwargs, the slots' versions)
    cdef list versions  # of the buffers that the backward pass reads; for a given one, a SavedTensor
    cdef CycleRisk risk

    cdef str op_name(self):
        return "Compiled"

    cdef bint runs_user_code(self) noexcept:
        return True

    cdef bint release_saved(self) except -1:
        if not self.versions:
            return False
        self.replayer = self.plan = self.frame = self.call = self.versions = self.risk = None
        self.state = FREED if self.state == USABLE else self.state
        return True

    cdef int propagate(self, GradientSlots grads) except -1:
        if self.frame is None:
            raise AutogradError("backward: the graph of a compiled call has been freed")
        cdef Program program = self.plan.program
        cdef Frame frame = self.frame
        cdef TensorBase seed = grads.incoming(self, 0)
        cdef list gradients = None
        cdef int operand
        for (base, _), version in zip(program.saved, self.versions):
            if not is_unchanged(self, frame.buffers[base], version):
                raise AutogradError(
                    "backward: a tensor that a compiled call needs for its gradient has been modified by an "
                    "in-place operation"
                )
        if not this_thread().grad_enabled:
            gradients = program.backward(frame, seed)
        if gradients is None:
            gradients = self.replayer._differentiate(self.plan, self.call, frame.tensors, frame.streams, seed)
        for operand in range(self.input_count):
            if gradients[operand] is not None and grads.wants(self, operand):
                grads.add(self, operand, expect_tensor("backward", gradients[operand]))
        return 0


cdef object version_of(Replayed action, int64_t base, int64_t nbytes):
    if not nbytes:
        return (<Buffer>action.frame.buffers[base]).version
    cdef Array run
    run.dtype, run.ndim, run.shape[0], run.strides[0] = UINT8, 1, nbytes, 1
    return snapshot(action, <TensorBase>tensor_at(action.frame, make_ref(base, 0), &run))


cdef bint is_unchanged(Replayed action, Buffer buffer, object version) except -1:
    """A write through `.data` that leaves the values as they were does not count."""
    if type(version) is int:
        return buffer.version == version
    try:
        return checked(action, <SavedTensor>version) is not None
    except AutogradError:
        return False


cdef int put_on_tape(Replayer replayer, Plan plan, Frame frame, tuple args, dict kwargs) except -1:
    cdef Replayed action = Replayed.__new__(Replayed)
    cdef TensorBase output = frame.results[plan.program.output]
    frame.results = None  # or the output would own itself
    action.replayer, action.plan, action.frame = replayer, plan, frame
    action.call = args, kwargs, [(<TensorBase>x).buffer.version for x in frame.tensors]
    action.versions = [version_of(action, base, nbytes) for base, nbytes in plan.program.saved]
    track(<PyObject*>action)
    action.risk = CycleRisk()
    begin_record(action, len(plan.program.inputs), 1)
    for slot in plan.program.inputs:
        add_input(action, <TensorBase>frame.tensors[slot])
    return add_output(action, output, True)


def inputs_behind(TensorBase output not None, list tensors not None, uint64_t position):
    """The slots that the tape leads to from `output`; None if it leads elsewhere, or through a user's code.

    What has been recorded up to `position` is outside.
    """
    cdef TensorBase x
    cdef TapeAction action
    cdef const Edge* edge
    cdef int operand
    slots = {(id(x.entry), x.output_index): slot for slot, x in enumerate(tensors) if needs_grad(x)}
    found, seen, waiting = set(), set(), [(output.entry, output.output_index)]
    while waiting:
        action, index = waiting.pop()
        if (id(action), index) in slots:
            found.add(slots[id(action), index])
        elif action.sequence <= position or action.extras is not None or action.state != USABLE:
            return None
        elif not isinstance(action, Op) or (<Op>action).runs_user_code():
            return None
        elif id(action) not in seen:
            seen.add(id(action))
            for saved in action.saved_list():
                if isinstance(saved, SavedTensor) and (<SavedTensor>saved).restore is not None:
                    return None
            for operand in range(action.input_count):
                edge = &action.inputs[operand]
                if edge.producer != NULL:
                    waiting.append((<object>edge.producer, edge.output_index))
    return sorted(found)


def spent_among(list results not None, uint64_t position, bint on_all_paths):
    """Those whose graph has an entry, recorded after `position`, that a backward pass has freed.

    With `on_all_paths`, no way must be left to what was there before.
    """
    cdef TapeAction action
    cdef int operand
    cdef dict producers = {}, spent = {}, closed = {}
    tracked = [x for x in results if needs_grad(expect_tensor("compile", x))]
    waiting = [(<TensorBase>x).entry for x in tracked]
    while waiting:
        action = waiting.pop()
        if action.sequence > position and action.sequence not in producers:
            producers[action.sequence], spent[action.sequence] = [], action.state == FREED
            for operand in range(0 if action.state == FREED else action.input_count):
                if action.inputs[operand].producer != NULL:
                    waiting.append(<object>action.inputs[operand].producer)
                    producers[action.sequence].append((<TapeAction>action.inputs[operand].producer).sequence)
    for sequence in sorted(producers):
        closed[sequence] = all(map(closed.get, producers[sequence]))
        spent[sequence] |= any(map(spent.get, producers[sequence]))
    if on_all_paths:
        spent = {sequence: closed[sequence] for sequence in spent if spent[sequence]}
    return [x for x in tracked if spent.get((<TapeAction>(<TensorBase>x).entry).sequence)]


def gradients_at(list inputs not None, output, seed, bint create_graph):
    """What reaches each input from `output` without passing through another. The graph is kept."""
    cdef TapeAction action
    counts = {}
    for x in inputs:
        if needs_grad(expect_tensor("backward", x)):
            action = (<TensorBase>x).entry
            counts.setdefault(action, action.input_count)
            action.input_count = 0  # which makes it look like a leaf
    try:
        return run_backward([output], [seed], inputs, True, create_graph, False)
    finally:
        for action, count in counts.items():
            action.input_count = count
