"""Shortcuts for reading a module's members and for calling it.

`Module.__getattr__` and `Module.__call__` say in Python what happens. These do the same in the usual cases
without a Python frame, and leave every other case to them.
"""

from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject, PyObject_GenericGetAttr


cdef extern from "Python.h":
    ctypedef struct TypeSlots "PyTypeObject":
        object (*tp_getattro)(object, object)
        object (*tp_call)(object, object, PyObject*)

    TypeSlots* Py_TYPE(object)
    PyObject* class_attribute "_PyType_Lookup"(TypeSlots*, object)
    object PyObject_GenericGetDict(object, void*)
    object PyObject_Call(object, object, PyObject*)
    object PyMethod_New(object, object)
    bint PyDict_Check(PyObject*)
    Py_ssize_t PyDict_GET_SIZE(PyObject*)


cdef object plain_getattr, plain_call, plain_call_impl
cdef object plain_getattribute = object.__getattribute__


cdef PyObject* find_member(object attributes, object name) except? NULL:
    """NULL also if a registry is of a class that may look names up in its own way."""
    cdef PyObject* found
    for registry_name in ("_parameters", "_buffers", "_modules"):
        found = PyDict_GetItemWithError(attributes, registry_name)
        if found == NULL or type(<object>found) is not dict:
            return NULL
        found = PyDict_GetItemWithError(<object>found, name)
        if found != NULL:
            return found
    return NULL


cdef object get_attribute(object module, object name):
    cdef PyObject* found
    if class_attribute(Py_TYPE(module), name) != NULL:
        try:
            return PyObject_GenericGetAttr(module, name)
        except AttributeError as error:
            try:
                return plain_getattr(module, name)
            except AttributeError:
                raise error from None  # a property's own error says more
    attributes = PyObject_GenericGetDict(module, NULL)
    found = PyDict_GetItemWithError(attributes, name)
    if found == NULL:
        found = find_member(attributes, name)
    return plain_getattr(module, name) if found == NULL else <object>found


cdef inline bint is_empty(object attributes, object name) except -1:
    cdef PyObject* hooks = PyDict_GetItemWithError(attributes, name)
    return hooks != NULL and PyDict_Check(hooks) and PyDict_GET_SIZE(hooks) == 0


cdef object call_module(object module, object args, PyObject* kwargs):
    attributes = PyObject_GenericGetDict(module, NULL)
    if (
        is_empty(attributes, "_forward_hooks")
        and is_empty(attributes, "_forward_pre_hooks")
        and is_empty(attributes, "_backward_hooks")
        and is_empty(attributes, "_backward_pre_hooks")
        and class_attribute(Py_TYPE(module), "_call_impl") == <PyObject*>plain_call_impl
        and PyDict_GetItemWithError(attributes, "_call_impl") == NULL
    ):
        return PyObject_Call(module.forward, args, kwargs)
    return PyObject_Call(PyMethod_New(plain_call, module), args, kwargs)


def set_module_class(type cls not None):
    """Notes the methods that the shortcuts stand for."""
    global plain_getattr, plain_call, plain_call_impl
    plain_getattr, plain_call, plain_call_impl = cls.__getattr__, cls.__call__, cls._call_impl
    install_shortcuts(cls)


def install_shortcuts(type cls not None):
    """For the methods that `cls` does not override. Python undoes this if one is replaced later."""
    cdef TypeSlots* slots = <TypeSlots*>cls
    if (
        class_attribute(slots, "__getattr__") == <PyObject*>plain_getattr
        and class_attribute(slots, "__getattribute__") == <PyObject*>plain_getattribute
    ):
        slots.tp_getattro = get_attribute
    if class_attribute(slots, "__call__") == <PyObject*>plain_call:
        slots.tp_call = call_module
