from libc.stdint cimport int64_t

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.tensor.base cimport TensorBase


# Some elements of a tensor, as a strided view of a model of it. No address is set. One of the two
# may be complex where the other has its parts.
cdef struct Region:
    Array whole  # no two elements at one address
    Array part
    int64_t offset  # from the whole's first element to the part's, in elements of the smaller type

cdef int region_in_base(str op, TensorBase view, Region* region) except -1
cdef void place_part(const Region* region, TensorBase whole, Array* part) noexcept
cdef int record_view(TensorBase view, TensorBase whole, const Region* region) except -1
cdef TensorBase extracted(TensorBase whole, const Region* region)
cdef TensorBase erased(TensorBase whole, const Region* region)
cdef int raw_erase(TensorBase whole, const Region* region) except -1
