"""The memory behind tensors."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

from lightgrad._core.allocator cimport allocate, release
from lightgrad._core.devices cimport CPU

cdef uint64_t last_serial = 0


@cython.final
@cython.no_gc
@cython.freelist(4096)
cdef class Buffer:
    """A block of memory that a tensor and all its views share.

    `version` counts the in-place writes to it. The buffer protocol gives its bytes.
    """

    def __cinit__(self):
        global last_serial
        last_serial += 1
        self.serial = last_serial

    def __init__(self):
        raise TypeError("Buffer: cannot be created directly; create a tensor")

    def __dealloc__(self):
        if self.device is CPU and not self.foreign and self.data != NULL:
            release(self.data, self.nbytes)

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.device is not CPU:
            raise BufferError(f"the memory is on {self.device}, not on the host")
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, self.readonly, flags)

    def data_ptr(self):
        """The address of the first byte."""
        return <size_t>self.data

    def __repr__(self):
        return f"Buffer(nbytes={self.nbytes}, device='{self.device}', version={self.version})"


cdef Buffer new_buffer(int64_t nbytes, device place):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    if place is CPU:
        buffer.data = <char*>allocate(nbytes)
    else:
        buffer._owner, address = place.backend.allocate(nbytes)
        buffer.data = <char*><size_t>address
    buffer.nbytes = nbytes
    buffer.device = place
    return buffer


cdef Buffer foreign_buffer(char* data, int64_t nbytes, device place, object owner, bint readonly):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer._owner = owner
    buffer.foreign = True
    buffer.data = data
    buffer.nbytes = nbytes
    buffer.readonly = readonly
    buffer.device = place
    return buffer
