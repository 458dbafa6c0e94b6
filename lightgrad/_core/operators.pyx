# cython: c_api_binop_methods=True
"""The operators and attributes of Tensor, compiled so that a small op meets no Python frame.

Each binary operator serves both orders of its operands, as in the C API.
"""

cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.object cimport Py_EQ, Py_GT, Py_LE, Py_LT, Py_NE, PyObject, PyObject_GenericSetAttr
from cpython.ref cimport Py_XDECREF

from lightgrad._core.tape.actions import RemovableHandle
from lightgrad.errors import AutogradError, DTypeError, ShapeError

from lightgrad._core.dispatch cimport call_method
from lightgrad._core.interop cimport numpy_view, read_item, wrap_operand
from lightgrad._core.kernels cimport devices
from lightgrad._core.kernels.array cimport Array, element_count, is_complex, is_floating, item_size
from lightgrad._core.kernels.codes cimport (
    ABS, ADD, DIV, EQ, FLOAT64, GE, GT, LE, LT, MUL, NE, NEG, POW, SUB, BinaryOp,
)
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.ops.elementwise_binary cimport binary, binary_name
from lightgrad._core.ops.elementwise_unary cimport power, unary
from lightgrad._core.ops.matmul cimport checked_product
from lightgrad._core.ops.slicing cimport basic_index
from lightgrad._core.ops.views cimport matrix_transposed
from lightgrad._core.ops.writes cimport copy_, update
from lightgrad._core.tape.actions cimport Extras, GradientHolder, TapeAction
from lightgrad._core.tape.engine cimport run_backward
from lightgrad._core.tape.recording cimport (
    holder_of, is_leaf_entry, needs_grad, note_conversion, replace_data, retain_grad, set_requires_grad,
)
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    DATA_ALIAS, TensorBase, alias_of, attributes_of, check_same_device, expect_tensor, is_in_format,
)
from lightgrad._core.tensor.ids cimport box_id
from lightgrad._core.tensor.lifetime cimport CycleRisk, track
from lightgrad._core.tensor.shapes cimport int_tuple, parse_axis, same_shape, shape_of, size_of


cdef extern from *:
    """
    #define lg_view_owner(view) (&(view)->obj)
    """
    PyObject** view_owner "lg_view_owner"(Py_buffer* view)

    object PyObject_GenericGetDict(object instance, void* context)
    int PyObject_GenericSetDict(object instance, object value, void* context) except -1
    int delete_attribute "PyObject_GenericSetAttr"(object instance, object name, PyObject* nothing) except -1

    ctypedef struct NumberSlots "PyNumberMethods":
        void* nb_add
        void* nb_subtract
        void* nb_multiply
        void* nb_true_divide
        void* nb_matrix_multiply

    ctypedef struct TypeSlots "PyTypeObject":
        NumberSlots* tp_as_number


cdef inline bint is_alike(TensorBase x, object other) noexcept:
    if not isinstance(other, TensorBase) or (<TensorBase>other).buffer.device is not x.buffer.device:
        return False
    cdef const Array* array = &(<TensorBase>other).array
    return array.dtype == x.array.dtype and same_shape(array, &x.array)


cdef inline TensorBase as_operand(object value, object partner):
    """`value` as a tensor, or None if it cannot be one. If it is not a tensor, its partner is."""
    if isinstance(value, TensorBase):
        return <TensorBase>value
    return wrap_operand(value, (<TensorBase>partner).array.dtype)


cdef inline bint are_real(TensorBase a, TensorBase b) noexcept:
    return a is not None and b is not None and not (is_complex(a.array.dtype) or is_complex(b.array.dtype))


cdef object recognisable(object value, TensorBase wrapped):
    """NumPy's complex arrays and scalars in a form that the dispatcher knows to be complex."""
    if wrapped is value or not is_complex(wrapped.array.dtype):
        return value
    return wrapped.clone() if wrapped.array.ndim else complex(value)


cdef object intercepted(str name, object left, object right):
    cdef TensorBase a = wrap_operand(left, FLOAT64), b = wrap_operand(right, FLOAT64)
    if a is None or b is None:
        return NotImplemented
    return call_method(name, (recognisable(left, a), recognisable(right, b)))


cdef inline object apply(BinaryOp op, object left, object right):
    cdef TensorBase a = as_operand(left, right), b = as_operand(right, left)
    if not are_real(a, b):
        return intercepted(binary_name(op).lower(), left, right)
    return power(a, b) if op == POW else binary(op, a, b)


cdef inline object apply_in_place(BinaryOp op, TensorBase x, object other):
    cdef TensorBase y = as_operand(other, x)
    if y is None and hasattr(other, "_level"):  # `vmap` must refuse this, or Python would try x + other
        return call_method(f"{binary_name(op).lower()}_", (x, other))
    if not are_real(x, y):
        return intercepted(f"{binary_name(op).lower()}_", x, other)
    update(op, x, y)
    return x


cdef int expect_cycles(TensorBase x) except -1:
    """An attribute can lead back to its tensor, so the collector must see it and the views that it has."""
    track(<PyObject*>x)
    CycleRisk()
    return 0


cdef bint inherits_operator(object cls, str name) except -1:
    methods = f"__{name}__", f"__r{name}__"
    return all([getattr(cls, method) is getattr(CompiledOperators, method) for method in methods])


cdef int existing_axis(str op, TensorBase x, object dim) except -1:
    if x.array.ndim == 0:
        raise IndexError(f"{op}: a 0-d tensor has no dim {dim}")
    return parse_axis(op, dim, x.array.ndim)


@cython.no_gc_clear
cdef class CompiledOperators(TensorBase):
    def __add__(left, right):
        return apply(ADD, left, right)

    def __iadd__(self, other):
        return apply_in_place(ADD, self, other)

    def __sub__(left, right):
        return apply(SUB, left, right)

    def __isub__(self, other):
        return apply_in_place(SUB, self, other)

    def __mul__(left, right):
        return apply(MUL, left, right)

    def __imul__(self, other):
        return apply_in_place(MUL, self, other)

    def __truediv__(left, right):
        return apply(DIV, left, right)

    def __itruediv__(self, other):
        return apply_in_place(DIV, self, other)

    def __pow__(left, right, modulus):
        return apply(POW, left, right) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return apply_in_place(POW, self, other)

    def __matmul__(left, right):
        cdef TensorBase a = as_operand(left, right), b = as_operand(right, left)
        if devices.threads_with_modes or not are_real(a, b):
            return intercepted("matmul", left, right)
        return checked_product(a, b)

    def __neg__(self):
        return unary(NEG, self) if are_real(self, self) else call_method("neg", (self,))

    def __pos__(self):
        return self

    def __abs__(self):
        return unary(ABS, self) if are_real(self, self) else call_method("abs", (self,))

    def __richcmp__(self, other, int comparison):
        if comparison == Py_EQ or comparison == Py_NE:
            return apply(EQ if comparison == Py_EQ else NE, self, other)
        if comparison == Py_LT or comparison == Py_LE:
            return apply(LT if comparison == Py_LT else LE, self, other)
        return apply(GT if comparison == Py_GT else GE, self, other)

    def __setattr__(self, name, value):
        cdef bint had_attributes = attributes_of(self)[0] != NULL
        PyObject_GenericSetAttr(self, name, value)
        if attributes_of(self)[0] != NULL and not had_attributes:
            expect_cycles(self)

    def __delattr__(self, name):
        delete_attribute(self, name, NULL)

    @property
    def __dict__(self):
        if attributes_of(self)[0] == NULL:
            expect_cycles(self)
        return PyObject_GenericGetDict(self, NULL)

    @__dict__.setter
    def __dict__(self, value):
        PyObject_GenericSetDict(self, value, NULL)
        expect_cycles(self)

    def __hash__(self):
        return <Py_hash_t>(<size_t><PyObject*>self >> 4)

    def __getitem__(self, index):
        cdef TensorBase view = basic_index(self, index)
        return self._take(index) if view is None else view

    def __setitem__(self, index, value):
        cdef TensorBase view = basic_index(self, index)
        if view is not None and (isinstance(value, (int, float)) or is_alike(view, value)):
            copy_(view, value)
        else:
            self._assign(index, view, value)

    def __delitem__(self, index):
        raise TypeError("del: a tensor's elements cannot be deleted")

    def __len__(self):
        if self.array.ndim == 0:
            raise TypeError("len: a 0-d tensor has no length")
        return self.array.shape[0]

    def __bool__(self):
        return bool(read_item("bool", self))

    def __float__(self):
        value = read_item("float", self)
        note_conversion("float", self)
        return float(value)

    def __int__(self):
        return int(read_item("int", self))

    def __index__(self):
        if is_floating(self.array.dtype) or element_count(&self.array) != 1:
            raise TypeError("only an integer tensor of one element can be used as an integer")
        return int(read_item("index", self))

    def __getbuffer__(self, Py_buffer* view, int flags):
        if needs_grad(self) and grad_enabled():
            raise BufferError("the tensor requires grad, which a buffer would lose; use detach()")
        array = numpy_view(self)
        Py_XDECREF(<PyObject*>view.obj)  # Cython has put None there; the array becomes the exporter
        view_owner(view)[0] = NULL
        PyObject_GetBuffer(array, view, flags)

    def item(self):
        """The one element, as a Python number."""
        return read_item("item", self)

    @property
    def id(self):
        """This tensor's TensorId."""
        return box_id(self.uid)

    @property
    def shape(self):
        return size_of(&self.array)

    @property
    def ndim(self):
        return self.array.ndim

    @property
    def dtype(self):
        return dtype_of(self.array.dtype)

    @property
    def device(self):
        return self.buffer.device

    @property
    def nbytes(self):
        return element_count(&self.array) * item_size(self.array.dtype)

    @property
    def _buffer(self):
        return self.buffer

    @property
    def _base(self):
        """The tensor that this one is a view of, or None."""
        return self.base

    @property
    def output_nr(self):
        return self.output_index

    @property
    def retains_grad(self):
        return self.holder is not None and needs_grad(self) and not is_leaf_entry(self.entry)

    def size(self, dim=None):
        """The shape, or the size of one axis."""
        return self.shape if dim is None else self.array.shape[existing_axis("size", self, dim)]

    def stride(self, dim=None):
        """The steps between neighbours along each axis, or along one, in elements."""
        if dim is None:
            return int_tuple(self.array.ndim, self.array.strides)
        return self.array.strides[existing_axis("stride", self, dim)]

    def dim(self):
        return self.array.ndim

    def numel(self):
        return element_count(&self.array)

    def is_contiguous(self, *, memory_format=None):
        return is_in_format("is_contiguous", &self.array, memory_format)

    def is_floating_point(self):
        return is_floating(self.array.dtype)

    def data_ptr(self):
        """The address of the first element."""
        return <size_t>self.array.data

    @property
    def T(self):
        """A view with the axes reversed."""
        if self.array.ndim == 2:
            return matrix_transposed(self)
        return self.permute(tuple(range(self.array.ndim - 1, -1, -1)))

    @property
    def mT(self):
        """A view with the last two axes swapped."""
        if self.array.ndim < 2:
            raise ShapeError(f"mT: needs at least 2 dimensions, got shape {shape_of(&self.array)}")
        return matrix_transposed(self)

    @property
    def data(self):
        """The same memory, off the tape. Backward raises if a write through it changes what it needs."""
        cdef TensorBase alias = alias_of(self)
        alias.origin = DATA_ALIAS
        return alias

    @data.setter
    def data(self, value):
        replace_data(self, expect_tensor("data", value))

    @property
    def requires_grad(self):
        return needs_grad(self)

    @requires_grad.setter
    def requires_grad(self, required):
        if not isinstance(required, bool):
            raise TypeError(f"requires_grad: expected a bool, got {required!r}")
        set_requires_grad(self, required)

    @property
    def is_leaf(self):
        return not needs_grad(self) or is_leaf_entry(self.entry)

    @property
    def grad_fn(self):
        """The TapeAction that made this tensor; None for a leaf."""
        return self.entry if needs_grad(self) and not is_leaf_entry(self.entry) else None

    @property
    def _producer(self):
        """The action that last made or wrote these values: for a view, possibly its base's."""
        if self.base is not None and self.recorded_writes != self.base.recorded_writes:
            return self.base.entry
        return None if is_leaf_entry(self.entry) else self.entry

    @property
    def grad(self):
        """The gradient that backward passes have accumulated, or None."""
        return None if self.holder is None else (<GradientHolder>self.holder).grad

    @grad.setter
    def grad(self, value):
        if value is None:
            if self.holder is not None:
                (<GradientHolder>self.holder).set_grad(None)
            return
        cdef TensorBase grad = expect_tensor("grad", value)
        if not same_shape(&grad.array, &self.array):
            raise ShapeError(
                f"grad: shape {shape_of(&grad.array)} is not the tensor's {shape_of(&self.array)}"
            )
        if grad.array.dtype != self.array.dtype:
            raise DTypeError(f"grad: {dtype_of(grad.array.dtype)} is not the tensor's {self.dtype}")
        check_same_device("grad", self, grad)
        if grad is self:
            raise AutogradError("grad: a tensor cannot be its own gradient")
        holder_of(self).set_grad(grad)

    @grad.deleter
    def grad(self):
        self.grad = None

    def backward(self, gradient=None, retain_graph=None, bint create_graph=False, inputs=None):
        """Adds this tensor's gradient to the `.grad` of the leaves that it depends on, or of `inputs`.

        `gradient` has this tensor's shape, and may be left out for a scalar. The pass frees the graph unless
        `retain_graph`. With `create_graph` it is itself recorded, for higher derivatives.
        """
        if inputs is not None:
            inputs = [inputs] if isinstance(inputs, TensorBase) else list(inputs)
        retain = create_graph if retain_graph is None else retain_graph
        run_backward([self], [gradient], inputs, retain, create_graph, True)

    def retain_grad(self):
        """Makes backward fill in the `.grad` of this tensor, though it is not a leaf."""
        retain_grad(self)

    def register_hook(self, hook):
        """Calls `hook(grad)` whenever this tensor's gradient is complete. It may return a replacement."""
        return add_hook("register_hook", self, hook, False)

    def register_post_accumulate_grad_hook(self, hook):
        """Calls `hook(self)` whenever backward has added to the `.grad` of this leaf."""
        return add_hook("register_post_accumulate_grad_hook", self, hook, True)


cdef object add_hook(str op, TensorBase x, object hook, bint is_late):
    if not callable(hook):
        raise TypeError(f"{op}: expected a callable, got {type(hook).__name__}")
    if not needs_grad(x):
        raise AutogradError(f"{op}: the tensor does not require a gradient")
    if is_late and not is_leaf_entry(x.entry):
        raise AutogradError(f"{op}: the tensor is not a leaf")
    cdef Extras extras = (<TapeAction>x.entry).need_extras()
    extras.risk = CycleRisk()
    hooks = extras.hooks.setdefault("accumulated" if is_late else x.output_index, {})
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


class TensorOperators(CompiledOperators):
    __slots__ = ()

    def __init_subclass__(cls, **options):
        """Gives a subclass the C operators that it does not override; Python would look them up by name."""
        super(TensorOperators, cls).__init_subclass__(**options)
        cdef NumberSlots* own = (<TypeSlots*>cls).tp_as_number
        cdef NumberSlots* compiled = (<TypeSlots*>CompiledOperators).tp_as_number
        if inherits_operator(cls, "add"):
            own.nb_add = compiled.nb_add
        if inherits_operator(cls, "sub"):
            own.nb_subtract = compiled.nb_subtract
        if inherits_operator(cls, "mul"):
            own.nb_multiply = compiled.nb_multiply
        if inherits_operator(cls, "truediv"):
            own.nb_true_divide = compiled.nb_true_divide
        if inherits_operator(cls, "matmul"):
            own.nb_matrix_multiply = compiled.nb_matrix_multiply
