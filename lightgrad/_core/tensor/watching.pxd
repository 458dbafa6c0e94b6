cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        pass

    PyThreadState* PyThreadState_Get()


cdef class Watcher:
    cdef PyThreadState* thread  # the one that is watched; NULL while it is inside a kernel

    cdef int born(self, object buffer) except -1
    cdef int exposed(self, object tensor) except -1


cdef Watcher watcher  # None nearly always


cdef inline bint is_watched() noexcept:
    return watcher is not None and watcher.thread == PyThreadState_Get()
