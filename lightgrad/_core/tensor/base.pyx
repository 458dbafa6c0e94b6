"""The data of a tensor, and the ways to make one. Nothing here records on the tape ("raw")."""

cimport cython
from cpython.ref cimport Py_CLEAR, Py_XDECREF

from lightgrad._core.tensor import formats
from lightgrad.errors import ArgumentError, DeviceError

from lightgrad._core.kernels.array cimport element_count, is_row_major, item_size
from lightgrad._core.kernels.codes cimport FLOAT32, FLOAT64
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.tensor cimport ids
from lightgrad._core.tensor.lifetime cimport may_join_cycle, recycle_instances, track
from lightgrad._core.tensor.ring cimport remove_link
from lightgrad._core.tensor.shapes cimport checked_count, copy_layout, find_extent, overlaps_itself, shape_of
from lightgrad._core.tensor.spares cimport (
    Py_TYPE, PyObject_GC_UnTrack, Spares, TypeSlots, keep_spare, take_spare,
)
from lightgrad._core.tensor.storage cimport new_buffer

cdef Buffer NO_ELEMENTS = new_buffer(0, CPU)
cdef tuple NO_ARGUMENTS = ()


# Cycles are broken at the hooks and gradients instead, so that a tensor always has a buffer.
@cython.no_gc_clear
cdef class TensorBase:
    def __cinit__(self):
        ids.last_id += 1
        self.uid = ids.last_id
        self.buffer = NO_ELEMENTS
        self.array.data = NO_ELEMENTS.data
        self.array.dtype = FLOAT32
        self.array.ndim = 1
        Py_CLEAR(attributes_of(self)[0])

    def __dealloc__(self):
        withdraw(self)


cdef inline void withdraw(TensorBase x) noexcept:
    """Takes back the borrowed pointers to a tensor that is dying."""
    remove_link(&x.collector_link)
    if x.backlink != NULL:
        x.backlink[0] = NULL
        x.backlink = NULL


cdef TensorBase model = TensorBase()
(<TypeSlots*>TensorBase).tp_dictoffset = <char*>attributes_of(model) - <char*><PyObject*>model
recycle_instances(TensorBase)
cdef type result_class = TensorBase
cdef Spares spares


cdef void destroy_result(PyObject* dead) noexcept:
    cdef TypeSlots* cls = Py_TYPE(dead)
    if cls == <TypeSlots*>result_class and (<PyObject**>(<char*>dead + cls.tp_weaklistoffset))[0] == NULL:
        empty_out(dead)
        if keep_spare(&spares, dead):
            return
    (<TypeSlots*>TensorBase).tp_dealloc(dead)
    Py_XDECREF(<PyObject*>cls)


cdef void empty_out(PyObject* dead) noexcept:
    """Makes a dead tensor fit to be kept as a spare."""
    PyObject_GC_UnTrack(dead)
    withdraw(<TensorBase>dead)
    clear_fields(<TensorBase>dead)


cdef inline void clear_fields(TensorBase x) noexcept:
    x.buffer = NO_ELEMENTS
    if x.entry is not None or x.holder is not None or x.base is not None:
        x.entry = x.holder = x.base = None
    x.origin, x.output_index, x.recorded_writes, x.generation, x.cut_off = ORDINARY, 0, 0, 0, False
    x.is_gradient = False
    Py_CLEAR(attributes_of(x)[0])


def set_result_class(type cls not None):
    """Makes ops return instances of `cls`, the public Tensor, which is defined above the core."""
    global result_class
    if not issubclass(cls, TensorBase) or cls.__dict__.get("__slots__") != ():
        raise TypeError("set_result_class: expected a subclass of TensorBase with empty __slots__")
    recycle_instances(cls)
    (<TypeSlots*>cls).tp_dealloc = destroy_result
    result_class = cls


cdef inline TensorBase blank_tensor():
    """A tensor with a new id. The caller sets its buffer and its array."""
    cdef TypeSlots* cls = <TypeSlots*>result_class
    if spares.count == 0:
        return <TensorBase>cls.tp_new(cls, <PyObject*>NO_ARGUMENTS, NULL)
    cdef TensorBase made = <TensorBase>take_spare(&spares)
    ids.last_id += 1
    made.uid = ids.last_id
    return made


cdef TensorBase expect_tensor(str op, object value):
    if type(value) is not result_class and not isinstance(value, TensorBase):
        raise TypeError(f"{op}: expected a Tensor, got {type(value).__name__}")
    return <TensorBase>value


cdef TensorBase new_tensor(const Array* shaped, DType dtype, device place):
    """An uninitialised row-major tensor with the shape of `shaped`."""
    cdef Buffer buffer = new_buffer(checked_count(shaped) * item_size(dtype), place)
    cdef TensorBase made = blank_tensor()
    cdef int64_t stride = 1
    cdef int axis
    made.buffer = buffer
    made.array.data = buffer.data
    made.array.dtype = dtype
    made.array.ndim = shaped.ndim
    for axis in range(shaped.ndim - 1, -1, -1):
        made.array.shape[axis] = shaped.shape[axis]
        made.array.strides[axis] = stride
        stride *= max(shaped.shape[axis], 1)
    return made


cdef TensorBase new_strided(const Array* layout, DType dtype, device place):
    """An uninitialised tensor with the shape and the strides of `layout`."""
    cdef Array placed
    cdef int64_t first, end
    copy_layout(&placed, layout)
    placed.dtype = dtype
    find_extent(&placed, &first, &end)
    cdef Buffer buffer = new_buffer(end - first, place)
    placed.data = buffer.data - first
    return tensor_over(buffer, &placed)


cdef TensorBase new_in_format(str op, const Array* shaped, DType dtype, device place, object memory_format):
    """An uninitialised tensor with the shape of `shaped`. A format of None means row-major."""
    cdef TensorBase made = new_tensor(shaped, dtype, place)
    cdef int64_t stride = 1
    cdef int axis
    if memory_format is not None:
        for axis in formats.axis_order(op, memory_format, made.array.ndim)[::-1]:
            made.array.strides[axis] = stride
            stride *= max(made.array.shape[axis], 1)
    return made


cdef bint is_in_format(str op, const Array* array, object memory_format) except -1:
    if memory_format is None:
        return is_row_major(array)
    cdef Array own = array[0], ordered = array[0]
    cdef int place, axis
    if not formats.fits(op, memory_format, own.ndim):
        return False
    for place, axis in enumerate(formats.axis_order(op, memory_format, own.ndim)):
        ordered.shape[place], ordered.strides[place] = own.shape[axis], own.strides[axis]
    return is_row_major(&ordered)


cdef TensorBase new_filled(const Array* shaped, DType dtype, device place, double value):
    cdef TensorBase made = new_tensor(shaped, dtype, place)
    raw_fill(made, value)
    return made


cdef TensorBase tensor_over(Buffer buffer, const Array* layout):
    cdef TensorBase made = blank_tensor()
    made.buffer = buffer
    copy_layout(&made.array, layout)
    return made


cdef TensorBase raw_copy(TensorBase x, DType dtype):
    cdef TensorBase copied = new_tensor(&x.array, dtype, x.buffer.device)
    kernels_of(x).copy(&copied.array, &x.array)
    return copied


cdef TensorBase raw_row_major(TensorBase x, DType dtype):
    """`x` itself if it is row-major and of this type, else a copy that is."""
    return x if x.array.dtype == dtype and is_row_major(&x.array) else raw_copy(x, dtype)


cdef int raw_fill(TensorBase x, double value) except -1:
    cdef Array number
    cdef float narrow = <float>value
    number.ndim = 0
    if x.array.dtype == FLOAT32:
        number.data, number.dtype = <char*>&narrow, FLOAT32
    else:
        number.data, number.dtype = <char*>&value, FLOAT64
    return raw_fill_from(x, &number)


cdef int raw_fill_from(TensorBase x, const Array* number) except -1:
    if x.buffer.device is CPU:
        return kernels_of(x).copy(&x.array, number)
    return kernels_of(x).fill(&x.array, number)


cdef TensorBase raw_moved(TensorBase x, device place):
    """`x` itself if it is on that device, else a copy there."""
    if x.buffer.device is place:
        return x
    cdef TensorBase moved = new_tensor(&x.array, x.array.dtype, place)
    cdef TensorBase dense = raw_row_major(x, x.array.dtype)
    if place is CPU:
        kernels_of(dense).download(&moved.array, &dense.array)
    elif dense.array.ndim == 0:
        place.kernels.fill(&moved.array, &dense.array)
    else:
        place.kernels.upload(&moved.array, &dense.array)
    return moved


cdef TensorBase raw_operand_on(str op, TensorBase x, device place):
    """An elementwise operand for a kernel on `place`. As in PyTorch, only a 0-d one may come from the CPU."""
    if x.buffer.device is not place and (x.array.ndim != 0 or x.buffer.device is not CPU):
        refuse_devices(op, place, x.buffer.device)
    return raw_moved(x, place)


cdef int refuse_devices(str op, device first, device second) except -1:
    raise DeviceError(
        f"{op}: the tensors must be on one device, got {first} and {second}; move one with .to()"
    )


cdef void set_base(TensorBase view, TensorBase source) noexcept:
    view.base = source if source.base is None else source.base
    view.recorded_writes = source.recorded_writes
    view.generation = source.generation
    view.cut_off = source.cut_off
    may_join_cycle(view, &view.collector_link)
    if type(view.base) is not result_class or attributes_of(view.base)[0] != NULL:
        track(<PyObject*>view)  # a tensor may keep its own views in attributes


cdef int check_writable(str op, TensorBase x) except -1:
    if x.buffer.readonly:
        raise ArgumentError(f"{op}: cannot write to a tensor whose memory is read-only; clone() it first")
    if not is_row_major(&x.array) and overlaps_itself(&x.array):
        raise ArgumentError(
            f"{op}: cannot write to a tensor of shape {shape_of(&x.array)} whose elements share memory, "
            f"as those of expand() do; clone() it first"
        )
    return 0


cdef bint is_exclusive(PyObject* tensor) noexcept:
    """True if the caller's reference is the only way to reach this tensor's memory, and it is dense.

    Such a tensor can be written to or handed over without a copy. Counting references proves it, where a
    flag would have to be kept right by every op, hook and user-defined action.
    """
    if tensor.ob_refcnt != 1 or type(<object>tensor) is not result_class:
        return False
    cdef PyObject* buffer = <PyObject*>(<TensorBase>tensor).buffer
    cdef PyObject* base = <PyObject*>(<TensorBase>tensor).base
    cdef const Array* array = &(<TensorBase>tensor).array
    if base == <PyObject*>None:
        if buffer.ob_refcnt != 1:
            return False
    elif base.ob_refcnt != 1 or buffer.ob_refcnt != 2 or <PyObject*>(<TensorBase>base).buffer != buffer:
        return False
    return (
        not (<Buffer>buffer).foreign
        and is_row_major(array)
        and element_count(array) * item_size(array.dtype) == (<Buffer>buffer).nbytes
    )
