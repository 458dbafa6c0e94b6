"""The one point that every public op is called through.

An ordinary call goes straight on, with no Python frame. Any other is handed to the interceptor: one with
`out=` or another keyword that all ops share, with a complex or foreign operand, or under a mode.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from types import MethodType

from lightgrad._core.kernels cimport devices
from lightgrad._core.kernels.array cimport is_complex
from lightgrad._core.kernels.dtypes cimport dtype
from lightgrad._core.tensor.base cimport TensorBase


cdef extern from "Python.h":
    """
    static void lg_enable_vectorcall(void *cls, Py_ssize_t offset, unsigned long flags) {
        PyTypeObject *type = cls;
        type->tp_vectorcall_offset = offset;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | flags;
    }
    """
    ctypedef PyObject* const* Arguments "PyObject *const *"
    void enable_vectorcall "lg_enable_vectorcall"(type cls, Py_ssize_t offset, unsigned long flags)
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR
    object PyObject_Vectorcall(object function, Arguments args, size_t count, PyObject* keywords)
    object PyVectorcall_Call(object function, tuple args, dict kwargs)
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)
    Py_ssize_t Py_SIZE(PyObject* sequence)
    PyObject* find_in_type "_PyType_Lookup"(type cls, str name)


cdef frozenset SHARED_KEYWORDS = frozenset(["out", "axis", "keepdims", "layout"])
cdef object tensor_class, inherited_override, interceptor, loader
cdef dict methods = {}


def set_handlers(type cls not None, load, intercept):
    """Gives the public Tensor, what imports an entry's `home`, and `intercept(entry, args, kwargs)`."""
    global tensor_class, inherited_override, interceptor, loader
    tensor_class, loader, interceptor = cls, load, intercept
    inherited_override = cls.__dict__["__torch_function__"]


cpdef bint overrides(object value) noexcept:
    """Whether the value's class has a `__torch_function__` of its own."""
    cdef PyObject* found = find_in_type(type(value), "__torch_function__")
    return found != NULL and found != <PyObject*>inherited_override and found != <PyObject*>None


cdef bint any_is_special(Arguments values, Py_ssize_t count, bint look_inside) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        value = <object>values[i]
        kind = type(value)
        if kind is tensor_class:
            if is_complex((<TensorBase>value).array.dtype):
                return True
        elif kind is int or kind is float or value is None:
            pass
        elif kind is list or kind is tuple:
            if look_inside and any_is_special(PySequence_Fast_ITEMS(values[i]), Py_SIZE(values[i]), False):
                return True
        elif kind is dtype:
            if is_complex((<dtype>value).code):
                return True
        elif isinstance(value, TensorBase) and is_complex((<TensorBase>value).array.dtype):
            return True
        elif isinstance(value, complex) or value is complex or overrides(value):
            return True
    return False


cdef object call(Entry entry, Arguments args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(flagged_count)
    cdef Py_ssize_t named = 0 if keywords == NULL else Py_SIZE(keywords)
    function = entry.bound if entry.bound is not None else entry.function
    cdef bint special = devices.threads_with_modes or any_is_special(args, count + named, True)
    for i in range(named):
        special = special or <object>PyTuple_GET_ITEM(<object>keywords, i) in SHARED_KEYWORDS
    if not special or interceptor is None:
        return PyObject_Vectorcall(function, args, flagged_count, keywords)
    kwargs = {(<tuple>keywords)[i]: <object>args[count + i] for i in range(named)}
    return interceptor(entry, tuple([<object>args[i] for i in range(count)]), kwargs)


cdef class Entry:
    # A public function. `name` is its path in the package, and `home` the module that defines it.
    cdef void* vectorcall
    cdef readonly str name
    cdef readonly object home
    cdef object declared
    cdef object bound  # the same, once all of `home` has run: another thread may still be importing it
    cdef object __weakref__

    def __cinit__(self, str name not None, home=None):
        self.name, self.home, self.vectorcall = name, home, <void*>call

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    @property
    def function(self):
        """The op itself. Its module is imported when it is first needed."""
        if self.bound is None:
            if self.home is not None and loader is not None:
                loader(self.home)
            self.bound = self.declared
        if self.bound is None:
            raise ImportError(f"{self.name}: {self.home} does not declare it; run `make build`")
        return self.bound

    @function.setter
    def function(self, value):
        self.declared, self.bound = value, None

    @property
    def __wrapped__(self):
        return self.function

    @property
    def __doc__(self):
        return self.function.__doc__

    @property
    def __name__(self):
        return self.name.rpartition(".")[2]

    @property
    def __module__(self):
        return f"lightgrad.{self.name}".rpartition(".")[0]

    def __getattr__(self, name):
        if name == "__qualname__":  # a type cannot have a property of this name
            return self.__reduce__()
        raise AttributeError(f"the function {self.name} has no attribute {name!r}")

    def __reduce__(self):
        return self.__name__

    def __repr__(self):
        return f"<function {self.__module__}.{self.__qualname__}>"


@cython.final
cdef class Method(Entry):
    # The same for a method of Tensor.

    def __cinit__(self, str name not None, home=None):
        methods[name] = self

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    @property
    def __doc__(self):
        return self.function.__doc__

    def __reduce__(self):
        return f"Tensor.{self.name}"


cdef object call_method(str name, tuple operands):
    """For an operator whose operands are not ordinary."""
    return methods[name](*operands)


cdef Entry model = Entry("model")
cdef Py_ssize_t offset = <char*>&model.vectorcall - <char*><PyObject*>model
enable_vectorcall(Entry, offset, 0)
enable_vectorcall(Method, offset, Py_TPFLAGS_METHOD_DESCRIPTOR)
