from lightgrad._core.kernels.codes cimport DType


cdef class dtype:
    cdef DType code
    cdef str name


cdef DType default_float

cdef dtype dtype_of(DType code)
cdef int parse_dtype(str op, object value, DType default) except -1
cdef int refuse_complex(str op) except -1
cdef object numpy_dtype(DType code)
cdef int code_of_numpy(object numpy_type) except -2
