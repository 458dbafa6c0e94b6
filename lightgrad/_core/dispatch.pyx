"""The one point that every public op is called through.

An ordinary call goes straight on, with no Python frame. One with an operand that `vmap` has batched, or that
draws random numbers inside `vmap`, is handed to the batcher. Any other goes to the interceptor: one with
`out=` or another keyword that all ops share, with a complex or foreign operand, or under a mode.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from contextvars import ContextVar
from types import MethodType

from lightgrad._core.kernels cimport devices
from lightgrad._core.kernels.array cimport is_complex
from lightgrad._core.kernels.dtypes cimport dtype
from lightgrad._core.tensor.base cimport TensorBase
from lightgrad._core.vectorcall cimport (
    Arguments, PyObject_Vectorcall, PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall, keywords_of,
    positional_of,
)


cdef extern from "Python.h":
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)
    Py_ssize_t Py_SIZE(PyObject* sequence)
    PyObject* find_in_type "_PyType_Lookup"(type cls, str name)


cdef frozenset SHARED_KEYWORDS = frozenset(["out", "axis", "keepdims", "layout"])
# The ops that may draw random numbers.
cdef frozenset DRAWING = frozenset("""
    alpha_dropout bernoulli bernoulli_ binomial cauchy_ dropout dropout1d dropout2d dropout3d exponential_
    feature_alpha_dropout geometric_ gumbel_softmax host_draws log_normal_ multi_head_attention_forward
    multinomial normal normal_ pca_lowrank poisson rand rand_like randint randint_like randn randn_like
    random_ randperm rrelu rrelu_ scaled_dot_product_attention svd_lowrank uniform_
""".split())
cdef object tensor_class, inherited_override, interceptor, loader, batched_class, batcher
cdef dict methods = {}

running_maps = ContextVar("running_maps", default=())  # the calls of `vmap` in progress, outermost first

cdef enum:
    INTERCEPTED = 1
    BATCHED = 2


def set_handlers(type cls not None, load, intercept):
    """Gives the public Tensor, what imports an entry's `home`, and `intercept(entry, args, kwargs)`."""
    global tensor_class, inherited_override, interceptor, loader
    tensor_class, loader, interceptor = cls, load, intercept
    inherited_override = cls.__dict__["__torch_function__"]


def set_batcher(type cls not None, batch):
    """Gives the class of the tensors inside `vmap`, and `batch(entry, args, kwargs)`."""
    global batched_class, batcher
    batched_class, batcher = cls, batch


cpdef bint overrides(object value) noexcept:
    """Whether the value's class has a `__torch_function__` of its own."""
    cdef PyObject* found = find_in_type(type(value), "__torch_function__")
    return found != NULL and found != <PyObject*>inherited_override and found != <PyObject*>None


cdef int special_kinds(Arguments values, Py_ssize_t count, bint look_inside) noexcept:
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(count):
        value = <object>values[i]
        kind = type(value)
        if kind is tensor_class:
            found |= is_complex((<TensorBase>value).array.dtype)
        elif kind is int or kind is float or value is None:
            pass
        elif kind is list or kind is tuple:
            if look_inside:
                found |= special_kinds(PySequence_Fast_ITEMS(values[i]), Py_SIZE(values[i]), False)
        elif kind is dtype:
            found |= is_complex((<dtype>value).code)
        elif kind is batched_class:
            return BATCHED
        elif isinstance(value, TensorBase) and is_complex((<TensorBase>value).array.dtype):
            found |= INTERCEPTED
        elif isinstance(value, complex) or value is complex or overrides(value):
            found |= INTERCEPTED
    return found


cdef inline bint are_plain(Arguments values, Py_ssize_t count) noexcept:
    """The usual case, for which `special_kinds` would cost a small op a twentieth of its time."""
    cdef Py_ssize_t i
    for i in range(count):
        if type(<object>values[i]) is tensor_class:
            if is_complex((<TensorBase>values[i]).array.dtype):
                return False
        elif type(<object>values[i]) is not int:
            return False
    return True


cdef object call(Entry entry, Arguments args, size_t flagged_count, PyObject* keywords):
    if keywords == NULL and entry.bound is not None and not (entry.draws or devices.threads_with_modes):
        if are_plain(args, PyVectorcall_NARGS(flagged_count)):
            return PyObject_Vectorcall(entry.bound, args, flagged_count, NULL)
    return route(entry, args, flagged_count, keywords)


cdef object route(Entry entry, Arguments args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(flagged_count)
    cdef Py_ssize_t named = 0 if keywords == NULL else Py_SIZE(keywords)
    function = entry.bound if entry.bound is not None else entry.function
    cdef int special = special_kinds(args, count + named, True) | (devices.threads_with_modes != 0)
    if entry.draws and running_maps.get():
        special = BATCHED
    for i in range(named):
        special |= <object>PyTuple_GET_ITEM(<object>keywords, i) in SHARED_KEYWORDS
    if not special or interceptor is None or (entry.is_inner and not special & BATCHED):
        return PyObject_Vectorcall(function, args, flagged_count, keywords)
    handler = batcher if special & BATCHED else interceptor
    return handler(entry, positional_of(args, count), keywords_of(args + count, keywords))


cdef class Entry:
    # A public function. `name` is its path in the package, and `home` the module that defines it.
    cdef void* vectorcall
    cdef readonly str name
    cdef readonly object home
    cdef readonly bint draws  # random numbers, so `vmap` must see it even if no operand is batched
    cdef public bint is_inner  # a part of another op: only `vmap` sees it
    cdef object declared
    cdef object bound  # the same, once all of `home` has run: another thread may still be importing it
    cdef object __weakref__

    def __cinit__(self, str name not None, home=None):
        self.name, self.home, self.vectorcall = name, home, <void*>call
        self.draws = name.rpartition(".")[2] in DRAWING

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
