"""Cheap allocation of tensors and tape entries, and their truce with the cycle collector.

A graph alone has no cycles, and letting the collector walk it would cost more than building it. So these
objects start untracked. A cycle needs a user's object (a hook, a Function's context) or a gradient that has
a graph, and whatever holds one of those also holds a CycleRisk. While any CycleRisk lives, every object that
could be part of a cycle is tracked, including those made before it.
"""

cimport cython
from libc.string cimport memset

import gc

from lightgrad._core.kernels.prefetch cimport prefetch_object
from lightgrad._core.tensor.ring cimport append_link, is_alive, remove_link, start_ring


cdef extern from "Python.h":
    ctypedef struct TypeSlots "PyTypeObject":
        Py_ssize_t tp_basicsize
        PyObject* (*tp_alloc)(TypeSlots*, Py_ssize_t) noexcept
        void (*tp_free)(void*) noexcept

    TypeSlots* Py_TYPE(PyObject*)
    PyObject* new_untracked "_PyObject_GC_New"(TypeSlots*)
    PyObject* PyObject_Init(PyObject*, TypeSlots*)
    void PyObject_GC_Del(void*)
    void PyObject_GC_Track(void*)
    bint PyObject_GC_IsTracked(PyObject*)


cdef enum:
    LARGEST_RECYCLED = 1024
    RECYCLED_BYTES_LIMIT = 1 << 30
    FREED_BY_COLLECTION = 8 << 20  # if there are more bytes than this
    MANY_BYTES = 1 << 20  # more than this are unlikely to be in cache

cdef struct Spare:
    PyObject header
    Spare* next

# By size in words. Python's own allocator would hand a freed graph's pages back to the system.
cdef Spare* spares[(LARGEST_RECYCLED >> 3) + 1]
cdef Py_ssize_t spare_bytes = 0
cdef Py_ssize_t risks = 0
cdef Link untracked
start_ring(&untracked)


cdef PyObject* take_instance(TypeSlots* cls, Py_ssize_t items) noexcept:
    global spare_bytes
    cdef Py_ssize_t size = cls.tp_basicsize
    cdef Spare* spare = spares[size // 8] if size <= LARGEST_RECYCLED else NULL
    cdef PyObject* instance
    if spare != NULL:
        spares[size // 8] = spare.next
        spare_bytes -= size
        if spare_bytes > MANY_BYTES:
            prefetch_object(spare.next)
        instance = PyObject_Init(&spare.header, cls)
    else:
        instance = new_untracked(cls)
        if instance == NULL:
            return NULL
    memset(instance + 1, 0, size - sizeof(PyObject))
    return instance


cdef void return_instance(void* instance) noexcept:
    global spare_bytes
    cdef Py_ssize_t size = Py_TYPE(<PyObject*>instance).tp_basicsize
    if size > LARGEST_RECYCLED or spare_bytes >= RECYCLED_BYTES_LIMIT:
        PyObject_GC_Del(instance)
        return
    (<Spare*>instance).next = spares[size // 8]
    spares[size // 8] = <Spare*>instance
    spare_bytes += size


def free_spares(phase, info):
    """As Python does with its own free lists, so that `gc.collect()` gives back a large graph's memory."""
    global spare_bytes
    if spare_bytes <= FREED_BY_COLLECTION or phase != "stop" or info["generation"] != 2:
        return
    cdef Spare* spare
    cdef int words
    for words in range((LARGEST_RECYCLED >> 3) + 1):
        while spares[words] != NULL:
            spare = spares[words]
            spares[words] = spare.next
            PyObject_GC_Del(spare)
    spare_bytes = 0


gc.callbacks.append(free_spares)


cdef void recycle_instances(type cls) noexcept:
    """Makes instances of `cls` and of its later cdef subclasses untracked, and reuses their memory.

    Subclasses written in Python keep the usual allocator, and are always tracked.
    """
    (<TypeSlots*>cls).tp_alloc = take_instance
    (<TypeSlots*>cls).tp_free = return_instance


cdef void track(PyObject* member) noexcept:
    if is_alive(member) and not PyObject_GC_IsTracked(member):
        PyObject_GC_Track(member)


cdef void may_join_cycle(object member, Link* link) noexcept:
    """Says that `member` now points into a graph. It must remove `link` when it dies."""
    if risks:
        track(<PyObject*>member)
    elif link.next == NULL:
        append_link(&untracked, link, member)


@cython.final
@cython.freelist(64)  # each `.grad` has one, and is set anew in every step
cdef class CycleRisk:
    def __cinit__(self):
        global risks
        risks += 1
        while untracked.next != &untracked:
            track(untracked.next.member)
            remove_link(untracked.next)

    def __dealloc__(self):
        global risks
        risks -= 1
