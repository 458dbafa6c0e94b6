from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.devices cimport device
from lightgrad._core.tensor.ring cimport Link


cdef class Buffer:
    cdef char* data
    cdef readonly int64_t nbytes
    cdef readonly uint64_t version
    cdef readonly uint64_t serial  # counts buffers in the order they were made; never reused
    cdef readonly bint readonly
    cdef readonly device device
    cdef readonly object _owner  # keeps the memory alive; None if it is the host allocator's
    cdef bint foreign  # others may reach the memory without going through this Buffer
    cdef Link savers  # the SavedTensors on it that have no fingerprint yet


cdef Buffer new_buffer(int64_t nbytes, device place)
cdef Buffer foreign_buffer(char* data, int64_t nbytes, device place, object owner, bint readonly)
