"""Loops that copy between element types and strides, for the kernels that compute in only a few."""

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.kernels.codes cimport DTYPE_COUNT


cdef extern from "simd/convert.h" nogil:
    ctypedef struct Table "lg_convert_table":
        Loop convert[<int>DTYPE_COUNT][<int>DTYPE_COUNT]

    const Table* table_for "lg_convert_for"(int isa)


cdef Loop conversion(DType target, DType source) noexcept nogil:
    return table_for(current_isa()).convert[<int>target][<int>source]
