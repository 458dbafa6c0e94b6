"""Tensor ids. Inside the core they are C integers; they become objects only on request."""

cimport cython
from cpython.object cimport PyObject_RichCompare

last_id = 0


@cython.final
cdef class TensorId:
    """Names one tensor for its whole life, in-place writes included. Later tensors have greater ids.

    `tensor.id` gives a tensor's id, `int(id)` its number, and `TensorId(number)` the id again.
    """

    def __init__(self, uint64_t value):
        if self.value != 0:
            raise TypeError("TensorId is immutable")
        self.value = value

    def __richcmp__(self, other, int comparison):
        if not isinstance(other, TensorId):
            return NotImplemented
        return PyObject_RichCompare(self.value, (<TensorId>other).value, comparison)

    def __hash__(self):
        return hash(self.value)

    def __int__(self):
        return self.value

    def __reduce__(self):
        return TensorId, (self.value,)

    def __repr__(self):
        return f"TensorId({self.value})"


cdef TensorId box_id(uint64_t value):
    cdef TensorId boxed = TensorId.__new__(TensorId)
    boxed.value = value
    return boxed


cdef uint64_t unbox_id(str op, object boxed) except 0:
    if not isinstance(boxed, TensorId):
        raise TypeError(f"{op}: expected a TensorId, such as tensor.id, got {type(boxed).__name__}")
    if (<TensorId>boxed).value == 0:
        raise ValueError(f"{op}: no tensor has TensorId(0)")
    return (<TensorId>boxed).value
