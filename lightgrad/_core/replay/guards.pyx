"""Checks that a call's arguments and surroundings are as they were. _replay/reach.py says what to look at.

A guard is a list of nodes over registers. Each looks at one register's object, and may load its parts into
others. A tensor need only be like the one before: it fills a slot of the program.
"""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.kernels cimport dtypes
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.tape.actions cimport GradientHolder, TapeAction
from lightgrad._core.tape.recording cimport is_leaf_entry, needs_grad
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport TensorBase, attributes_of, expect_tensor
from lightgrad._core.tensor.shapes cimport find_extent

from lightgrad._core.kernels.devices import current_modes


cdef extern from "Python.h":
    """
    /* No two states of any dicts have one edition. From Python 3.13 on, setting an attribute may leave it
     * as it is, so there it is 0, for unknown. */
    static inline uint64_t lg_edition_of(PyObject *dict) {
    #if PY_VERSION_HEX < 0x030D0000
        _Py_COMP_DIAG_PUSH _Py_COMP_DIAG_IGNORE_DEPR_DECLS
        return ((PyDictObject *)dict)->ma_version_tag;
        _Py_COMP_DIAG_POP
    #else
        return 0;
    #endif
    }
    """
    uint64_t edition_of "lg_edition_of"(PyObject* mapping)

    ctypedef struct TypeSlots "PyTypeObject":
        unsigned int tp_version_tag

    int PyGC_Disable()
    int PyGC_Enable()
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)
    Py_ssize_t Py_SIZE(PyObject* sequence)
    Py_ssize_t PyDict_GET_SIZE(PyObject* mapping)
    TypeSlots* Py_TYPE(PyObject* value)
    PyObject* PyCell_GET(PyObject* cell)
    PyObject* PyFunction_GET_CODE(PyObject* function)
    PyObject* PyFunction_GET_DEFAULTS(PyObject* function)
    PyObject* PyFunction_GET_KW_DEFAULTS(PyObject* function)
    PyObject* find_in_type "_PyType_Lookup"(TypeSlots* cls, str name)
    object PyObject_GenericGetDict(object value, void* context)
    double PyFloat_AS_DOUBLE(PyObject* number)


# What a node does with its source and its operand. Where it loads, it does so from its target on.
cdef enum Test:
    TYPE  # is of that very class
    IS  # is that object, or an equal number or text
    SAME  # is what the target holds
    VERSION  # the class is as it was when the guard was made
    SEQUENCE  # the list or tuple has that length; loads the items
    MAPPING  # the dict has that tuple of keys; loads the values, unless the target is -1
    SIZE  # the dict has that length
    ITEM  # loads the dict's value for that key, or ABSENT
    ATTRIBUTES  # loads the instance's dict
    CELL  # loads its value, or ABSENT
    FUNCTION  # loads its code, its defaults and its keywords' defaults
    APPLY  # loads operand(source), which must run no Python
    TENSOR  # is like the tensor in the next slot; loads its gradient and its attributes


TESTS = "TYPE IS SAME VERSION SEQUENCE MAPPING SIZE ITEM ATTRIBUTES CELL FUNCTION APPLY TENSOR".split()
cdef object absent = object()
ABSENT = absent

cdef enum:
    FEW_SPANS = 64  # are sorted faster by insertion

cdef struct Node:
    Test test
    int source, target
    int64_t number
    PyObject* operand
    PyObject* cls  # unless NULL, a TYPE test that comes first
    uint64_t edition  # of the dict that the targets were last loaded from

cdef struct Slot:
    PyObject* device
    int traits, leader
    int sharer  # the first slot with its Buffer, whose version counts for both
    int argument  # its position among the call's, or -1
    int64_t offset  # from the leader
    int64_t offset_in_buffer, buffer_bytes
    int64_t first, end  # for a leader, the bytes that it and its followers span
    Array layout

cdef struct Span:
    size_t start, end


cdef inline bint has_hooks(TensorBase x) except -1:
    if x.entry is None or (<TapeAction>x.entry).extras is None:
        return False
    return bool((<TapeAction>x.entry).extras.retained) or any((<TapeAction>x.entry).extras.hooks.values())


cdef inline int traits_of(TensorBase x) except -1:
    cdef int traits = needs_grad(x)
    traits |= is_leaf_entry(x.entry) << 1 | (x.base is None) << 2 | x.cut_off << 3 | x.buffer.readonly << 4
    return traits | has_hooks(x) << 5 | <int>x.origin << 6


def parts_of(TensorBase x not None):
    """Whether it has hooks, and what a TENSOR node loads."""
    attributes = None if attributes_of(x)[0] == NULL else <object>attributes_of(x)[0]
    gradient = None if x.holder is None else (<GradientHolder>x.holder).grad
    return needs_grad(x) and has_hooks(x), gradient, attributes


def identity_of(TensorBase x not None):
    """What a call must leave as it is, though it may differ between calls."""
    return needs_grad(x), x.entry, x.buffer, (<size_t>x.array.data, x.dtype, *x.shape, *x.stride())


cpdef bint is_same_value(object a, object b) except -1:
    if a is b or type(a) is not type(b):
        return a is b
    cdef double x, y
    if type(a) is float:  # by its bits, for NaN and -0.0
        x, y = PyFloat_AS_DOUBLE(<PyObject*>a), PyFloat_AS_DOUBLE(<PyObject*>b)
        return memcmp(&x, &y, sizeof(double)) == 0
    if type(a) is tuple:
        return len(a) == len(b) and all(map(is_same_value, a, b))
    return (type(a) is int or type(a) is str or type(a) is bytes) and a == b


cdef inline bint is_like(TensorBase x, const Slot* slot) except -1:
    cdef int axis
    if x.array.dtype != slot.layout.dtype or x.array.ndim != slot.layout.ndim:
        return False
    for axis in range(x.array.ndim):
        if x.array.shape[axis] != slot.layout.shape[axis]:
            return False
        if x.array.strides[axis] != slot.layout.strides[axis]:
            return False
    return <PyObject*>x.buffer.device == slot.device and traits_of(x) == slot.traits


cdef int by_start(const void* a, const void* b) noexcept nogil:
    cdef size_t first = (<const Span*>a).start, second = (<const Span*>b).start
    return (first > second) - (first < second)


cdef inline void sort_spans(Span* spans, Py_ssize_t count) noexcept:
    if count > FEW_SPANS:
        qsort(spans, count, sizeof(Span), by_start)
        return
    cdef Span span
    cdef Py_ssize_t i, place
    for i in range(1, count):
        span, place = spans[i], i
        while place and spans[place - 1].start > span.start:
            spans[place], place = spans[place - 1], place - 1
        spans[place] = span


cdef inline int current_settings() except -1:
    return grad_enabled() | current_isa() << 1 | <int>dtypes.default_float << 8


cdef inline PyObject* or_else(PyObject* value, object default) noexcept:
    return <PyObject*>default if value == NULL else value


@cython.final
cdef class Guard:
    """`nodes` are (test, source, operand, target). The first two registers hold the args and the kwargs.

    The nodes are taken on trust: each must follow one that has checked its source's type.
    """

    def __cinit__(self, list nodes not None, int registers, list tensors not None, bint pins_offsets):
        self.nodes, self.registers, self.slots, self.spans = [Vector() for _ in range(4)]
        self.registers.grow(registers * sizeof(PyObject*))
        self.constants, self.pins_offsets = [parts[2] for parts in nodes], pins_offsets
        self.settings, self.modes = current_settings(), current_modes()
        cdef Node* node = NULL
        positions, arguments = {}, []  # by register, and by slot
        for test, source, operand, target in nodes:
            if test == "CONSTANT":  # loads the operand, once and for all
                (<PyObject**>self.registers.data)[<int>target] = <PyObject*>operand
                continue
            if node == NULL or node.test != TYPE or node.source != source or test == "TYPE":
                node = <Node*>self.nodes.grow(sizeof(Node))
            node[0] = Node(TESTS.index(test), source, target, 0, <PyObject*>operand, node.cls, 0)
            if node.test == TYPE:
                node.cls = node.operand
            elif node.test == SEQUENCE or node.test == SIZE:
                node.number = operand
                if source == 0:
                    positions = {target + position: position for position in range(operand)}
            elif node.test == MAPPING and not operand:
                node.test = SIZE
            elif node.test == VERSION:
                find_in_type(<TypeSlots*>operand, "forward")  # a class gets its version at a look-up
                node.number = (<TypeSlots*>operand).tp_version_tag or -1
            elif node.test == TENSOR:
                node.number = len(arguments)
                arguments.append(positions.get(source, -1))

        cdef Slot* slot = <Slot*>self.slots.grow(len(tensors) * sizeof(Slot))
        cdef TensorBase x
        cdef Py_ssize_t i
        cdef int leader = -1
        self.spans.grow(len(tensors) * sizeof(Span))
        starts, sharers = [], {}
        for i in range(len(tensors)):
            x = expect_tensor("compile", tensors[i])
            slot[i].device, slot[i].traits, slot[i].layout = <PyObject*>x.buffer.device, traits_of(x), x.array
            slot[i].offset_in_buffer, slot[i].buffer_bytes = x.array.data - x.buffer.data, x.buffer.nbytes
            slot[i].sharer, slot[i].argument = sharers.setdefault(x.buffer, i), arguments[i]
            find_extent(&x.array, &slot[i].first, &slot[i].end)
            slot[i].end = max(slot[i].end, slot[i].first + 1)  # so that two slots are never one empty tensor
            starts.append((<size_t>x.array.data + slot[i].first, i))
        for start, i in sorted(starts):
            if leader < 0 or start >= <size_t>slot[leader].layout.data + slot[leader].end:
                leader = i
            slot[i].leader, slot[i].offset = leader, slot[i].layout.data - slot[leader].layout.data
            slot[leader].end = max(slot[leader].end, slot[i].offset + slot[i].end)
        self.leaders = [slot[i].leader for i in range(len(tensors))]

    def bind(self, tuple args not None, dict kwargs not None):
        """The tensors for the slots, or None."""
        return self.check(args, kwargs)

    cdef list check(self, tuple args, dict kwargs):
        if current_settings() != self.settings or not may_take(self, args) or current_modes() != self.modes:
            return None
        cdef PyObject** held = <PyObject**>self.registers.data
        cdef list tensors = [None] * len(self.leaders), temporaries = []
        held[0], held[1] = <PyObject*>args, <PyObject*>kwargs
        cdef bint was_collecting = PyGC_Disable()  # the registers borrow, and a finaliser could free anything
        try:
            holds = run_nodes(self, held, tensors, temporaries) and are_apart_as_before(self, tensors)
            return tensors if holds else None
        except Exception:  # such as for a slot that has been deleted
            return None
        finally:
            if was_collecting:
                PyGC_Enable()


cdef inline bint may_take(Guard guard, tuple args) except -1:
    """Most plans differ in their arguments, which fill the first slots. So this saves running their nodes."""
    cdef const Slot* slot = <Slot*>guard.slots.data
    while <char*>slot < guard.slots.data + guard.slots.size and 0 <= slot.argument < len(args):
        value = args[slot.argument]
        if not (isinstance(value, TensorBase) and is_like(<TensorBase>value, slot)):
            return False
        slot += 1
    return True


cdef bint load_values(const Node* node, PyObject* mapping, PyObject** target) except -1:
    if node.test == ITEM:
        target[0] = or_else(PyDict_GetItemWithError(<object>mapping, <object>node.operand), absent)
        return True
    cdef PyObject** keys = PySequence_Fast_ITEMS(node.operand)
    cdef PyObject* key
    cdef Py_ssize_t i, position = 0
    if PyDict_GET_SIZE(mapping) != Py_SIZE(node.operand):
        return False
    for i in range(Py_SIZE(node.operand)):
        PyDict_Next(<object>mapping, &position, &key, NULL if node.target < 0 else target + i)
        if key != keys[i] and not is_same_value(<object>key, <object>keys[i]):
            return False
    return True


cdef bint run_nodes(Guard guard, PyObject** held, list tensors, list temporaries) except -1:
    cdef Node* nodes = <Node*>guard.nodes.data
    cdef Node* node
    cdef PyObject* source
    cdef PyObject** target
    cdef Py_ssize_t n, i
    cdef uint64_t edition
    for n in range(guard.nodes.size // <int64_t>sizeof(Node)):
        node = nodes + n
        source, target = held[node.source], held + node.target
        if node.cls != NULL and <PyObject*>Py_TYPE(source) != node.cls:
            return False
        if node.test == IS:
            if source != node.operand and not is_same_value(<object>source, <object>node.operand):
                return False
        elif node.test == SIZE:
            if PyDict_GET_SIZE(source) != node.number:
                return False
        elif node.test == MAPPING or node.test == ITEM:
            edition = edition_of(source)
            if not edition or edition != node.edition:
                node.edition = 0
                if not load_values(node, source, target):
                    return False
                node.edition = edition
        elif node.test == TYPE:
            continue
        elif node.test == SAME:
            if source != target[0]:
                return False
        elif node.test == VERSION:
            if (<TypeSlots*>node.operand).tp_version_tag != node.number:
                return False
        elif node.test == SEQUENCE:
            if Py_SIZE(source) != node.number:
                return False
            for i in range(node.number):
                target[i] = PySequence_Fast_ITEMS(source)[i]
        elif node.test == CELL:
            target[0] = or_else(PyCell_GET(source), absent)
        elif node.test == FUNCTION:
            target[0], target[1] = PyFunction_GET_CODE(source), or_else(PyFunction_GET_DEFAULTS(source), None)
            target[2] = or_else(PyFunction_GET_KW_DEFAULTS(source), None)
        elif node.test == ATTRIBUTES:
            loaded = PyObject_GenericGetDict(<object>source, NULL)
            target[0] = <PyObject*>loaded
        elif node.test == APPLY:
            loaded = (<object>node.operand)(<object>source)
            temporaries.append(loaded)
            target[0] = <PyObject*>loaded
        elif not is_like(<TensorBase>source, <Slot*>guard.slots.data + node.number):
            return False
        else:
            tensors[node.number] = <object>source
            holder = (<TensorBase>source).holder
            target[0] = <PyObject*>holder if holder is None else <PyObject*>(<GradientHolder>holder).grad
            target[1] = or_else(attributes_of(<TensorBase>source)[0], None)
    return True


cdef bint are_apart_as_before(Guard guard, list tensors) except -1:
    """Tensors overlap exactly as they did, and no two slots hold one tensor."""
    cdef const Slot* slot = <Slot*>guard.slots.data
    cdef Span* spans = <Span*>guard.spans.data
    cdef TensorBase x, leader
    cdef Py_ssize_t i, count = 0
    for i in range(len(tensors)):
        x, leader = <TensorBase>tensors[i], <TensorBase>tensors[slot[i].leader]
        if x.buffer is not (<TensorBase>tensors[slot[i].sharer]).buffer:
            return False
        if guard.pins_offsets and (
            x.array.data - x.buffer.data != slot[i].offset_in_buffer
            or x.buffer.nbytes != slot[i].buffer_bytes
        ):
            return False
        if slot[i].leader == i:
            spans[count] = Span(<size_t>x.array.data + slot[i].first, <size_t>x.array.data + slot[i].end)
            count += 1
        elif x.buffer is not leader.buffer or x.array.data - leader.array.data != slot[i].offset:
            return False
    if count < len(tensors) and len({id(x) for x in tensors}) < len(tensors):
        return False
    sort_spans(spans, count)
    for i in range(1, count):
        if spans[i].start < spans[i - 1].end:
            return False
    return True
