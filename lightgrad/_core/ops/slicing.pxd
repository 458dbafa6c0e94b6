from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase basic_index(TensorBase x, object index)
