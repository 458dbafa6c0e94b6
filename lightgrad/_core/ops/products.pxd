from lightgrad._core.tensor cimport TensorBase


cdef TensorBase product(TensorBase a, TensorBase b)
