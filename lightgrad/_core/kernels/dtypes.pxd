from lightgrad._core.kernels.array cimport BOOL, DType, is_floating


cdef class dtype:
    cdef DType code
    cdef str name


cdef DType default_float

cdef dtype dtype_of(DType code)
cdef int parse_dtype(str op, object value, DType default) except -1
cdef object numpy_dtype(DType code)
cdef int code_of_numpy(object numpy_type) except -2


cdef inline int category(DType code) noexcept:
    """0 for bool, 1 for integers, 2 for floating point."""
    return 2 if is_floating(code) else code != BOOL
