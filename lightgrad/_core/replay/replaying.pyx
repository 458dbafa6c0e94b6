"""The front of a compiled function: finds a plan whose guard holds, runs it, and puts it on the tape."""

cimport cython
from cpython.contextvars cimport get_value
from cpython.object cimport PyObject
from cpython.time cimport perf_counter
from libc.stdint cimport int64_t, uint64_t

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
from lightgrad._core.vectorcall cimport (
    Arguments, PyObject_Vectorcall, PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall, keywords_of,
    positional_of,
)


cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        void* c_tracefunc

    PyThreadState* PyThreadState_Get()


cdef enum:
    FORGIVEN_MISSES = 64  # while a function is still getting its plans
    MOST_SKIPS = 256

cdef double REPAID_SHARE = 0.02
cdef double SAVED_BY_A_KERNEL = 2e-7, COST_OF_LOOKING = 1e-6, MOST_CREDIT = 0.02  # in seconds

cdef dict NO_KEYWORDS = {}
cdef tuple transforms = (running_transforms, running_maps)


cdef inline bint must_see_ops() except -1:
    """A debugger, an outer `compile`, a transform, the profiler and their like need the function to run."""
    cdef ThreadState state = this_thread()
    if PyThreadState_Get().c_tracefunc != NULL or watching.is_watched() or state.packer is not None:
        return True
    if observers.observer_count and state.observers or state.outer_graphs:
        return True
    for variable in transforms:
        if get_value(variable):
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
    """A subclass has `_learn`, `_rewind` and `_differentiate`.

    Plans that do not fit, and replays that are taken back, run up a debt of time. Replays repay it with what
    they save, and calls in Python with a share of their own time. While in debt, no plan is tried.
    """

    cdef void* vectorcall
    cdef public object _function
    cdef public list _plans  # the latest to fit comes first
    cdef public double _seconds, _learns_after  # how long the calls have run, apart from learning
    cdef public int64_t _calls, _replays, _bails
    cdef int64_t skips  # calls that go straight to Python, and have been counted beforehand
    cdef int64_t misses
    cdef double debt, forgiven

    def __cinit__(self):
        self._plans, self.vectorcall = [], <void*>call
        enable_vectorcall(type(self), <char*>&self.vectorcall - <char*><PyObject*>self, 0)

    def __call__(self, /, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call(Replayer self, Arguments args, size_t flagged_count, PyObject* keywords):
    self._calls += 1
    function = self._function
    if self.skips:
        self.skips -= 1
    elif not must_see_ops():
        return replay_or_run(self, args, flagged_count, keywords)
    return PyObject_Vectorcall(function, args, flagged_count, keywords)


cdef object replay_or_run(Replayer self, Arguments given, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef tuple args = positional_of(given, count)
    cdef dict kwargs = NO_KEYWORDS if keywords == NULL else keywords_of(given + count, keywords)
    cdef double started = perf_counter()
    cdef Plan plan
    cdef Frame frame
    cdef list plans = self._plans
    cdef bint has_bailed = False, has_missed = False
    for plan in plans:
        if self.debt > 0:
            break
        tensors = None if plan.program.is_running else plan.guard.check(args, kwargs)
        if tensors is None:
            has_missed = True
            continue
        if has_missed:
            started, has_missed = waste_since(self, started), False
        frame = plan.program.forward(tensors, self)
        if frame is None:
            started, self._bails, has_bailed = waste_since(self, started), self._bails + 1, True
            continue
        self._seconds += perf_counter() - started
        self.debt = max(self.debt - SAVED_BY_A_KERNEL * plan.program.kernels, -MOST_CREDIT)
        self._replays, plan.replays = self._replays + 1, plan.replays + 1
        if plan is not plans[0] and plans is self._plans:
            self._plans = [plan] + [other for other in plans if other is not plan]
        results = frame.results
        if plan.program.output >= 0:
            put_on_tape(self, plan, frame, args, kwargs)
        return results[0] if plan.rebuild is None else plan.rebuild(results)
    tensors = None
    if self.debt <= 0 and self._seconds >= self._learns_after:
        return self._learn(args, kwargs, has_bailed)
    started, function = waste_since(self, started - COST_OF_LOOKING), self._function
    result = PyObject_Vectorcall(function, given, flagged_count, keywords)
    cdef double seconds = max(perf_counter() - started, 1e-9)
    self.skips = <int64_t>min(max(self.debt, 0) / (REPAID_SHARE * seconds), <double>MOST_SKIPS)
    self._seconds += (1 + self.skips) * seconds
    self.debt = max(self.debt - (1 + self.skips) * REPAID_SHARE * seconds, -MOST_CREDIT)
    return result


cdef double waste_since(Replayer self, double started) noexcept:
    """Gives the time now."""
    cdef double now = perf_counter()
    self.misses += 1
    if self.misses <= FORGIVEN_MISSES and self.forgiven + now - started < MOST_CREDIT:
        self.forgiven += now - started
    else:
        self.debt += now - started
    return now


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
