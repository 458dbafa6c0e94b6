"""The element types, and their NumPy counterparts."""

cimport cython

import numpy as np

from lightgrad.errors import DTypeError, UnsupportedError

from lightgrad._core.kernels.array cimport common_dtype, compute_dtype, is_complex, is_floating, item_size
from lightgrad._core.kernels.codes cimport (
    BFLOAT16, BOOL, COMPLEX64, COMPLEX128, DTYPE_COUNT, DTYPE_NAMES, FLOAT32, FLOAT64, INT64, UINT8,
)


@cython.final
@cython.no_gc
cdef class dtype:
    """An element type, such as `lightgrad.float32`."""

    def __cinit__(self):
        self.name = "bool"

    def __init__(self):
        raise TypeError("dtype: cannot be created; use one such as lightgrad.float32")

    @property
    def is_floating_point(self):
        return is_floating(self.code)

    @property
    def is_complex(self):
        return is_complex(self.code)

    @property
    def is_signed(self):
        return self.code != BOOL and self.code != UINT8

    @property
    def itemsize(self):
        return item_size(self.code)

    def to_real(self):
        """The type of a complex type's parts; any other type itself."""
        return dtype_of(compute_dtype(self.code)) if is_complex(self.code) else self

    def to_complex(self):
        """The smallest complex type that this one promotes to."""
        return dtype_of(common_dtype(self.code, COMPLEX64))

    def __reduce__(self):
        return dtype_named, (self.name,)

    def __repr__(self):
        return f"{shown_package}.{self.name}"


shown_package = "lightgrad"  # programs written for PyTorch take "torch." off a dtype's name
NAMES = tuple(DTYPE_NAMES.decode().split())


cdef dtype make_dtype(int code):
    cdef dtype made = dtype.__new__(dtype)
    made.code = <DType>code
    made.name = NAMES[code]
    return made


cdef tuple ALL = tuple([make_dtype(code) for code in range(DTYPE_COUNT)])
cdef dict NUMPY_TYPES = {code: np.dtype(name) for code, name in enumerate(NAMES) if code != BFLOAT16}
cdef dict NUMPY_CODES = {numpy_type: code for code, numpy_type in NUMPY_TYPES.items()}
default_float = FLOAT32

bool_, uint8, int8, int16, int32, int64, bfloat16, float16, float32, float64, complex64, complex128 = ALL
INTEGERS = uint8, int8, int16, int32, int64
NARROW_FLOATS = bfloat16, float16  # these only store: they are computed in float32 and rounded once


def dtype_named(name):
    return ALL[NAMES.index(name)]


cdef dtype dtype_of(DType code):
    return <dtype>ALL[<int>code]


cdef int parse_dtype(str op, object value, DType default) except -1:
    """The code of a `dtype=` argument, which may also be None or Python's complex, float, int or bool."""
    if value is None:
        return default
    if isinstance(value, dtype):
        return (<dtype>value).code
    if value is float:
        return FLOAT64
    if value is int:
        return INT64
    if value is bool:
        return BOOL
    if value is complex:
        return COMPLEX128
    raise DTypeError(f"{op}: dtype must be a lightgrad dtype such as lightgrad.float32, got {value!r}")


cdef int refuse_complex(str op) except -1:
    raise UnsupportedError(f"{op}: not supported for complex numbers; use .real, .imag or view_as_real")


cdef object numpy_dtype(DType code):
    if code == BFLOAT16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return NUMPY_TYPES[<int>code]


cdef int code_of_numpy(object numpy_type) except -2:
    """The code of a native-endian NumPy dtype, or -1 if it has none."""
    code = NUMPY_CODES.get(numpy_type)
    if code is not None:
        return code
    return BFLOAT16 if numpy_type.name == "bfloat16" and numpy_type.itemsize == 2 else -1


def computed_in(dtype stored not None):
    """The type that arithmetic on `stored` is done in: float32, float64, int64 or a complex one."""
    return stored if is_complex(stored.code) else dtype_of(compute_dtype(stored.code))


def promote_types(dtype type1 not None, dtype type2 not None):
    """The dtype of the sum of two tensors of these dtypes."""
    return dtype_of(common_dtype(type1.code, type2.code))


def get_default_dtype():
    """The type that Python floats and new floating-point tensors get."""
    return dtype_of(default_float)


def set_default_dtype(d, /):
    """Sets the default floating-point type, for all threads."""
    global default_float
    cdef DType code = <DType>parse_dtype("set_default_dtype", d, BOOL)
    if not is_floating(code):
        raise DTypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    default_float = code
