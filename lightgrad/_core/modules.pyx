"""Shortcuts for reading a module's members and for calling it.

`Module.__getattr__` and `Module.__call__` say in Python what happens. These do the same in the usual cases
without a Python frame, and leave every other case to them.
"""

from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.object cimport PyObject, PyObject_GenericGetAttr
from cpython.tuple cimport PyTuple_GET_ITEM


cdef extern from "Python.h":
    ctypedef struct TypeSlots "PyTypeObject":
        object (*tp_getattro)(object, object)
        object (*tp_call)(object, object, PyObject*)

    TypeSlots* Py_TYPE(object)
    PyObject* class_attribute "_PyType_Lookup"(TypeSlots*, object)
    object PyObject_GenericGetDict(object, void*)
    object PyObject_Call(object, object, PyObject*)
    bint PyFunction_Check(PyObject*)
    object PyMethod_New(object, object)
    bint PyDict_Check(PyObject*)
    Py_ssize_t PyDict_GET_SIZE(PyObject*)


cdef object plain_getattr, plain_call, plain_call_impl, linear_forward, linear
cdef tuple global_hooks = ()  # the dicts of hooks that every call runs
cdef object plain_getattribute = object.__getattribute__


cdef inline PyObject* lookup(object attributes, Py_ssize_t place, object name) except? NULL:
    """Tries the place where `Module.__init__` puts the entry, which is quicker than hashing."""
    cdef PyObject* key
    cdef PyObject* value
    if PyDict_Next(attributes, &place, &key, &value) and key == <PyObject*>name:
        return value
    return PyDict_GetItemWithError(attributes, name)


cdef tuple REGISTRIES = ("_parameters", "_buffers", "_modules")


cdef PyObject* find_member(object attributes, object name) except? NULL:
    """NULL also if a registry is of a class that may look names up in its own way."""
    cdef PyObject* found
    cdef Py_ssize_t place
    for place in range(3):
        found = lookup(attributes, place, REGISTRIES[place])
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


cdef inline bint is_empty(object attributes, Py_ssize_t place, object name) except -1:
    cdef PyObject* hooks = lookup(attributes, place, name)
    return hooks != NULL and PyDict_Check(hooks) and PyDict_GET_SIZE(hooks) == 0


cdef inline bint class_only_runs_forward(object module, object attributes) except -1:
    cdef Py_ssize_t table
    for table in range(len(global_hooks)):
        if PyDict_GET_SIZE(<PyObject*>PyTuple_GET_ITEM(global_hooks, table)):
            return False
    return (
        is_empty(attributes, 3, "_forward_hooks")
        and is_empty(attributes, 4, "_forward_pre_hooks")
        and is_empty(attributes, 5, "_backward_hooks")
        and is_empty(attributes, 6, "_backward_pre_hooks")
        and class_attribute(Py_TYPE(module), "_call_impl") == <PyObject*>plain_call_impl
    )


cdef inline object own_call(object module, object attributes):
    """What `Module.compile` has put in place of the class's call, or None."""
    cdef PyObject* found = PyDict_GetItemWithError(attributes, "_call_impl")
    return None if found == NULL else module._call_impl


cdef object call_with_one(object module, object argument):
    """The usual call, which needs neither a tuple nor a bound method."""
    attributes = PyObject_GenericGetDict(module, NULL)
    call = own_call(module, attributes)
    if call is not None:
        return call(argument)
    if not class_only_runs_forward(module, attributes):
        return plain_call(module, argument)
    return forward_one(module, attributes, argument)


cdef inline object forward_one(object module, object attributes, object argument):
    cdef PyObject* forward = class_attribute(Py_TYPE(module), "forward")
    if (
        forward == NULL
        or not PyFunction_Check(forward)
        or Py_TYPE(module).tp_getattro != get_attribute
        or PyDict_GetItemWithError(attributes, "forward") != NULL
    ):
        return module.forward(argument)
    if forward == <PyObject*>linear_forward:
        return linear(argument, get_attribute(module, "weight"), get_attribute(module, "bias"))
    return (<object>forward)(module, argument)


cdef object call_module(object module, object args, PyObject* kwargs):
    if kwargs == NULL and len(<tuple>args) == 1:
        return call_with_one(module, (<tuple>args)[0])
    attributes = PyObject_GenericGetDict(module, NULL)
    call = own_call(module, attributes)
    if call is None and class_only_runs_forward(module, attributes):
        call = module.forward
    return PyObject_Call(PyMethod_New(plain_call, module) if call is None else call, args, kwargs)


def _call_uncompiled(module, /, *args, **kwargs):
    """A method of Module: the call that its class defines."""
    attributes = PyObject_GenericGetDict(module, NULL)
    if not class_only_runs_forward(module, attributes):
        return type(module)._call_impl(module, *args, **kwargs)
    if len(args) == 1 and not kwargs:
        return forward_one(module, attributes, args[0])
    return module.forward(*args, **kwargs)


def call_in_turn(modules, input, /):
    """Passes `input` through each of the modules."""
    for module in modules:
        input = call_with_one(module, input) if Py_TYPE(module).tp_call == call_module else module(input)
    return input


def set_module_class(type cls not None, tuple hook_tables not None):
    """Notes the methods that the shortcuts stand for, and the dicts of global hooks."""
    global plain_getattr, plain_call, plain_call_impl, global_hooks
    global_hooks = hook_tables
    plain_getattr, plain_call, plain_call_impl = cls.__getattr__, cls.__call__, cls._call_impl
    install_shortcuts(cls)


def global_hook_tables():
    return global_hooks


def set_linear_forward(forward, function):
    """Notes that `forward(layer, input)` is `function(input, layer.weight, layer.bias)`."""
    global linear_forward, linear
    linear_forward, linear = forward, function


def install_shortcuts(cls):
    """For the methods that `cls` does not override. Python undoes this if one is replaced later."""
    if not isinstance(cls, type):  # declaring it a `type` would refuse one with a metaclass, such as an ABC
        raise TypeError(f"expected a class, got {cls!r}")
    cdef TypeSlots* slots = <TypeSlots*>cls
    if (
        class_attribute(slots, "__getattr__") == <PyObject*>plain_getattr
        and class_attribute(slots, "__getattribute__") == <PyObject*>plain_getattribute
    ):
        slots.tp_getattro = get_attribute
    if class_attribute(slots, "__call__") == <PyObject*>plain_call:
        slots.tp_call = call_module
