from lightgrad._core.kernels cimport Kernels


cdef class device:
    cdef readonly str type
    cdef readonly object index
    cdef Kernels* kernels


cdef device CPU

cdef device parse_device(object value)
