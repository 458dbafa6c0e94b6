# Calls that pass their arguments on without making a tuple and a dict of them.

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM


cdef extern from "Python.h":
    """
    static inline void lg_enable_vectorcall(void *cls, Py_ssize_t offset, unsigned long flags) {
        PyTypeObject *type = cls;
        type->tp_vectorcall_offset = offset;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | flags;
    }
    """
    ctypedef PyObject* const* Arguments "PyObject *const *"
    # `offset` is that of the instances' field which holds the function to call.
    void enable_vectorcall "lg_enable_vectorcall"(type cls, Py_ssize_t offset, unsigned long flags)
    object PyObject_Vectorcall(object function, Arguments args, size_t count, PyObject* keywords)
    object PyVectorcall_Call(object function, tuple args, dict kwargs)
    Py_ssize_t PyVectorcall_NARGS(size_t count)


cdef inline tuple positional_of(Arguments args, Py_ssize_t count):
    cdef tuple values = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        Py_INCREF(<object>args[i])
        PyTuple_SET_ITEM(values, i, <object>args[i])
    return values


cdef inline dict keywords_of(Arguments values, PyObject* names):
    cdef Py_ssize_t i, count = 0 if names == NULL else len(<tuple>names)
    return {(<tuple>names)[i]: <object>values[i] for i in range(count)}
