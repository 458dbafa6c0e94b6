"""What each thread has to itself: its tape and its modes."""

cimport cython
from cpython.object cimport PyObject

from weakref import WeakValueDictionary

from lightgrad._core.tensor.ring cimport remove_link, start_ring


cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        uint64_t id

    PyThreadState* PyThreadState_Get()
    PyObject* PyThreadState_GetDict()


cdef uint64_t last_token = 0


@cython.final
cdef class Tape:
    def __cinit__(self):
        start_ring(&self.entries)
        self.start_afresh()

    def __dealloc__(self):
        remove_link(&self.entries)

    cdef int start_afresh(self) except -1:
        global last_token
        last_token += 1
        self.token = last_token
        self.leaves = WeakValueDictionary()
        return 0


@cython.final
cdef class ThreadState:
    def __cinit__(self):
        self.grad_enabled = True
        self.outer_grad_modes = []
        self.tape = Tape()
        self.outer_graphs = []
        self.observers = ()


# The state lives in the interpreter's dictionary for the thread, and dies with it. Threads switch rarely,
# so remembering the last one under the GIL makes the look-up a comparison.
cdef uint64_t cached_thread = 0
cdef ThreadState cached_state = None


cdef int switch_thread() except -1:
    global cached_thread, cached_state
    cdef PyObject* thread_dict = PyThreadState_GetDict()
    if thread_dict == NULL:
        raise MemoryError("cannot allocate the thread's state")
    state = (<dict>thread_dict).get(ThreadState)
    if state is None:
        state = (<dict>thread_dict).setdefault(ThreadState, ThreadState())
    cached_thread = PyThreadState_Get().id
    cached_state = <ThreadState>state
    return 0


cdef inline bint is_cached() noexcept:
    return cached_thread == PyThreadState_Get().id


cdef int find_thread() except -1:
    # A loop, because dropping a finished thread's state can run finalisers and let another thread in.
    while not is_cached():
        switch_thread()
    return 0


cdef ThreadState this_thread():
    if not is_cached():
        find_thread()
    return cached_state


cdef bint grad_enabled() except -1:
    if not is_cached():
        find_thread()
    return cached_state.grad_enabled


def is_grad_enabled():
    """Whether ops on the calling thread are recorded on its tape."""
    return grad_enabled()


def swap_grad_mode(bint enabled):
    """Sets the calling thread's mode, and returns the one before."""
    cdef ThreadState state = this_thread()
    previous, state.grad_enabled = state.grad_enabled, enabled
    return previous


def push_grad_mode(bint enabled):
    this_thread().outer_grad_modes.append(swap_grad_mode(enabled))


def pop_grad_mode():
    cdef ThreadState state = this_thread()
    state.grad_enabled = state.outer_grad_modes.pop()


def swap_packer(packer):
    """Has `packer(tensor)` called for each tensor that is saved for backward; returns the packer before.

    The entry then keeps only the callable that the packer returns, and calls it to get the values back.
    """
    cdef ThreadState state = this_thread()
    previous, state.packer = state.packer, packer
    return previous
