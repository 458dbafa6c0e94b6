# Dead objects that wait to be used again, emptied but still constructed. For the few types that every op
# makes, Python's way of creating and destroying an object costs more than a small op.

from cpython.object cimport PyObject

from lightgrad._core.kernels.prefetch cimport prefetch


cdef extern from "Python.h":
    ctypedef struct TypeSlots "PyTypeObject":
        Py_ssize_t tp_weaklistoffset, tp_dictoffset
        object (*tp_new)(TypeSlots*, PyObject*, PyObject*)
        void (*tp_dealloc)(PyObject*) noexcept

    TypeSlots* Py_TYPE(PyObject*)
    void PyObject_GC_UnTrack(PyObject*)


cdef enum:
    MAX_SPARES = 4096

cdef struct Spares:
    int count
    PyObject* objects[MAX_SPARES]


cdef inline bint keep_spare(Spares* spares, PyObject* dead) noexcept:
    """False if there is no room, and the caller must free the object."""
    if spares.count == MAX_SPARES:
        return False
    spares.objects[spares.count] = dead
    spares.count += 1
    return True


cdef inline PyObject* take_spare(Spares* spares) noexcept:
    """An object with no references, which a cast brings back to life. There must be one."""
    spares.count -= 1
    cdef size_t line
    if spares.count > 0:  # the next one may have left the cache since it died
        for line in range(3):
            prefetch(<char*>spares.objects[spares.count - 1] + 64 * line)
    return spares.objects[spares.count]
