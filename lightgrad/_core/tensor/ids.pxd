from libc.stdint cimport uint64_t


cdef class TensorId:
    cdef uint64_t value


cdef uint64_t last_id  # process-wide; the GIL is its lock

cdef TensorId box_id(uint64_t value)
cdef uint64_t unbox_id(str op, object boxed) except 0
