from lightgrad._core.tensor cimport TensorBase


cdef TensorBase checked_product(TensorBase a, TensorBase b)
