"""What `compile` must hear of while it records a call, apart from the kernels."""


cdef extern from "Python.h":
    void PyThreadState_EnterTracing(PyThreadState* thread)
    void PyThreadState_LeaveTracing(PyThreadState* thread)


watcher = None
cdef list outer_watchers = []


cdef class Watcher:
    """Watches the thread that enters it. The caller sees to it that no other thread is being watched."""

    def __enter__(self):
        global watcher
        outer_watchers.append(watcher)
        watcher, self.thread = self, PyThreadState_Get()
        return self

    def __exit__(self, *exception):
        global watcher
        watcher, self.thread = outer_watchers.pop(), NULL

    cdef int born(self, object buffer) except -1:
        """Any thread has made a Buffer."""
        return 0

    cdef int exposed(self, object tensor) except -1:
        """The watched thread is handing a tensor's memory to NumPy."""
        return 0

    def call_live(self, function, argument):
        """Neither this watcher nor Python's tracer sees into the call."""
        self.thread = NULL
        PyThreadState_EnterTracing(PyThreadState_Get())
        try:
            return function(argument)
        finally:
            self.thread = PyThreadState_Get()
            PyThreadState_LeaveTracing(self.thread)

    def draw(self, function, generator):
        return Watcher.call_live(self, function, generator)


def call_live(function, argument):
    """`function(argument)`, which a replay calls again: it reads its own state, and updates tensors in place.

    It may read `.grad`, but must set none, draw nothing, and change nothing that the caller looks at.
    """
    if is_watched():
        watcher.call_live(function, argument)
    else:
        function(argument)


def draw(function, generator):
    """The stream that `function(generator)` names. A replay gives its kernels a new one."""
    return watcher.draw(function, generator) if is_watched() else function(generator)
