"""The memory behind tensors."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyObject

from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.tensor cimport watching
from lightgrad._core.tensor.ring cimport start_ring
from lightgrad._core.tensor.spares cimport Spares, TypeSlots, keep_spare, take_spare

cdef uint64_t last_serial = 0
cdef Spares spares


@cython.final
@cython.no_gc
cdef class Buffer:
    """A block of memory that a tensor and all its views share.

    `version` counts the in-place writes to it. The buffer protocol gives its bytes.
    """

    def __cinit__(self):
        start_ring(&self.savers)

    def __init__(self):
        raise TypeError("Buffer: cannot be created directly; create a tensor")

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.device is not CPU:
            raise BufferError(f"the memory is on {self.device}, not on the host")
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, self.readonly, flags)

    def data_ptr(self):
        """The address of the first byte."""
        return <size_t>self.data

    def __repr__(self):
        return f"Buffer(nbytes={self.nbytes}, device='{self.device}', version={self.version})"


cdef void (*free_buffer)(PyObject*) noexcept
free_buffer = (<TypeSlots*>Buffer).tp_dealloc


# An owner can lead to another foreign buffer, as after `x = from_numpy(x.numpy())`, and freeing a chain of
# them must not recurse. Dead ones wait here, linked through `data`, for the outermost destructor.
cdef PyObject* waiting = NULL
cdef bint freeing = False


cdef void free_in_turn(PyObject* dead) noexcept:
    global waiting, freeing
    (<Buffer>dead).data = <char*>waiting
    waiting = dead
    if freeing:
        return
    freeing = True
    while waiting != NULL:
        dead = waiting
        waiting = <PyObject*>(<Buffer>dead).data
        free_buffer(dead)
    freeing = False


cdef void destroy_buffer(PyObject* dead) noexcept:
    if (<Buffer>dead).foreign:
        free_in_turn(dead)
        return
    if (<Buffer>dead).device is not CPU:
        free_buffer(dead)
        return
    if (<Buffer>dead).data != NULL:
        release((<Buffer>dead).data, (<Buffer>dead).nbytes)
    (<Buffer>dead).data, (<Buffer>dead).version = NULL, 0
    if not keep_spare(&spares, dead):
        free_buffer(dead)


(<TypeSlots*>Buffer).tp_dealloc = destroy_buffer


cdef inline Buffer blank_buffer():
    global last_serial
    cdef Buffer buffer = <Buffer>take_spare(&spares) if spares.count else Buffer.__new__(Buffer)
    last_serial += 1
    buffer.serial = last_serial
    return buffer


cdef void* allocate_on_device(Buffer buffer, int64_t nbytes, device place) except? NULL:
    buffer._owner, address = place.backend.allocate(nbytes)
    return <void*><size_t>address


cdef Buffer new_buffer(int64_t nbytes, device place):
    cdef Buffer buffer = blank_buffer()
    buffer.data = <char*>(allocate(nbytes) if place is CPU else allocate_on_device(buffer, nbytes, place))
    buffer.nbytes = nbytes
    buffer.device = place
    if watching.watcher is not None:
        watching.watcher.born(buffer)
    return buffer


cdef Buffer foreign_buffer(char* data, int64_t nbytes, device place, object owner, bint readonly):
    cdef Buffer buffer = blank_buffer()
    buffer._owner = owner
    buffer.foreign = True
    buffer.data = data
    buffer.nbytes = nbytes
    buffer.readonly = readonly
    buffer.device = place
    if watching.watcher is not None:
        watching.watcher.born(buffer)
    return buffer
