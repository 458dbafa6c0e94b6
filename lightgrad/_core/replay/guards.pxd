from lightgrad._core.replay.steps cimport Vector


cdef class Guard:
    cdef Vector nodes, registers, slots, spans
    cdef list constants
    cdef readonly list leaders  # for each slot, the first whose memory it overlaps, directly or not
    cdef readonly object modes
    cdef int settings
    cdef bint pins_offsets

    cdef list check(self, tuple args, dict kwargs)
