from libc.stdint cimport uint64_t

from lightgrad._core.kernels.devices cimport device
from lightgrad._core.tape.actions cimport TapeAction
from lightgrad._core.tensor.base cimport TensorBase
from lightgrad._core.tensor.ring cimport Link
from lightgrad._core.tensor.storage cimport Buffer


cdef class SavedTensor(TensorBase):
    cdef uint64_t version
    cdef bint is_output  # of the entry that saved it, which it must not own
    cdef object restore  # gives the values back, if a packer took them
    cdef device place  # where they were
    cdef Link buffer_link
    cdef bytes fingerprint  # of the values, once a write through `.data` has come near them


cdef SavedTensor snapshot(TapeAction action, TensorBase x)
cdef TensorBase checked(TapeAction action, SavedTensor saved)
cdef TensorBase revived(TapeAction action, SavedTensor saved)
cdef int save(TapeAction action, int key, TensorBase x) except -1
cdef TensorBase load(TapeAction action, int key)
cdef int fingerprint_saved(Buffer buffer) except -1
