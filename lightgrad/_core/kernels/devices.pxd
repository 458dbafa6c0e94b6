from lightgrad._core.kernels.table cimport Kernels


cdef class device:
    cdef readonly str type
    cdef readonly object index
    cdef Kernels* kernels
    cdef object backend  # allocates the memory of a device other than the CPU; None until it is first used


cdef device CPU, CUDA
cdef int threads_with_modes

cdef device parse_device(object value)
