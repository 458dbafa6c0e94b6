from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase checked_product(TensorBase a, TensorBase b)
