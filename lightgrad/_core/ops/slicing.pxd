from lightgrad._core.tensor cimport TensorBase


cdef TensorBase basic_index(TensorBase x, object index)
