"""Tells the calling thread's observers about each op, forward and backward.

An observer is called as `observer(name, action, seconds, results, operands)`. `action` is None for a forward
op. For a backward one it is the TapeAction, and results and operands are gradients.
"""

from time import perf_counter

from lightgrad._core.tape.threads cimport ThreadState, this_thread

observer_count = 0


def add_observer(observer):
    global observer_count
    cdef ThreadState state = this_thread()
    state.observers += (observer,)
    observer_count += 1


def remove_observer(observer):
    global observer_count
    cdef ThreadState state = this_thread()
    remaining = list(state.observers)
    remaining.remove(observer)
    state.observers = tuple(remaining)
    observer_count -= 1


cdef double own_clock() except? -1:
    """A clock that skips the time already reported, so that nested ops count once. 0 if nobody listens."""
    cdef ThreadState state = this_thread()
    if state.muted or not state.observers:
        return 0.0
    return <double>perf_counter() - state.observed_seconds


cdef int report(double started, str name, object action, tuple results, tuple operands) except -1:
    cdef ThreadState state = this_thread()
    cdef double seconds = <double>perf_counter() - state.observed_seconds - started
    results = tuple([result for result in results if isinstance(result, TensorBase)])
    operands = tuple([operand for operand in operands if isinstance(operand, TensorBase)])
    state.muted += 1
    try:
        for observer in state.observers:
            observer(name, action, seconds, results, operands)
    finally:
        state.muted -= 1
        state.observed_seconds = <double>perf_counter() - started
    return 0
