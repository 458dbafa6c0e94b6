from libc.stdint cimport uint64_t

from lightgrad._core.tensor.ring cimport Link


cdef class Tape:
    cdef Link entries  # in recording order; each entry is owned by its outputs, not by the tape
    cdef uint64_t token  # never reused; renewed when the tape is cleared
    cdef object leaves  # weak: id -> GradientHolder, for each leaf that an entry has read

    cdef int start_afresh(self) except -1


cdef class ThreadState:
    cdef bint grad_enabled
    cdef list outer_grad_modes
    cdef Tape tape
    cdef object graph  # the ComputationGraph that shows `tape`, made on demand
    cdef list outer_graphs
    cdef object packer  # if set, takes charge of the tensors that ops save
    cdef tuple observers
    cdef int muted  # above 0 inside a built-in op, whose parts observers do not see
    cdef double observed_seconds


cdef ThreadState this_thread()
cdef bint grad_enabled() except -1
