cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.tape.actions cimport GradientHolder, GradientSlots, TapeAction
from lightgrad._core.tensor.base cimport TensorBase, is_exclusive


cdef struct Slot:
    PyObject* action  # owned; NULL for a gradient that was given by id alone, and once closed
    PyObject* grad  # owned, or NULL
    uint64_t uid
    int output_index
    # In an action's first slot:
    bint queued
    bint needed  # a requested gradient is at this action or behind it


@cython.final
cdef class Gradients(GradientSlots):
    cdef Slot* slots  # an action's outputs are consecutive
    cdef Py_ssize_t slot_count, slot_capacity
    cdef Py_ssize_t* queue  # first slots of the actions that wait to run: a heap, latest on top
    cdef Py_ssize_t queue_length
    cdef uint64_t token  # names a backward pass; 0 for a Gradients that a user made
    cdef dict unclaimed  # address of an action -> first slot, where the action itself cannot say
    cdef dict by_id  # id -> slots, for the first `indexed_count` slots
    cdef Py_ssize_t indexed_count
    cdef bint pruned  # only `needed` actions get gradients
    cdef TapeAction running
    cdef list produced  # what the running action has added, if an observer wants to know
    cdef Py_ssize_t batch  # unless 0, every gradient has a first axis of this size that its tensor lacks

    cdef Py_ssize_t find(self, TapeAction action) except -2
    cdef Py_ssize_t open(self, TapeAction action) except -1
    cdef Py_ssize_t open_unclaimed(self, TapeAction action) except -1
    cdef Py_ssize_t append_slot(self, uint64_t uid) except -1
    cdef void close(self, Py_ssize_t first) noexcept
    cdef void close_all(self) noexcept
    cdef void enqueue(self, Py_ssize_t first) noexcept
    cdef Py_ssize_t dequeue(self) noexcept
    cdef int send(self, TapeAction producer, int output, TensorBase grad, TapeAction sender) except -1
    cdef int store(self, Py_ssize_t slot, TensorBase grad) except -1
    cdef void put(self, Py_ssize_t slot, TensorBase grad) noexcept
    cdef TensorBase peek(self, Py_ssize_t slot)
    cdef TensorBase own(self, Py_ssize_t slot)
    cdef Py_ssize_t slot_of_id(self, uint64_t uid) except -2


cdef Gradients new_backward_pass()
cdef int accumulate_into(GradientHolder holder, TensorBase grad, bint owned) except -1


cdef inline int batch_axes(TapeAction action, TensorBase grad) noexcept:
    """1 if this is a batch of gradients for the action's result, else 0."""
    return grad.array.ndim - action.outputs[0].ndim


cdef inline void put_axis_first(Array* array, int64_t size, int64_t stride) noexcept:
    cdef int axis
    for axis in range(array.ndim, 0, -1):
        array.shape[axis], array.strides[axis] = array.shape[axis - 1], array.strides[axis - 1]
    array.shape[0], array.strides[0] = size, stride
    array.ndim += 1


cdef inline bint may_overwrite_incoming(GradientSlots grads, TapeAction action) except -1:
    """Whether nobody will read the gradient of the action's first output again. Ask before taking it.

    A derivative that is not being recorded can then put its result there, in memory that is in cache.
    """
    if not (<Gradients>grads).token:
        return False
    cdef Py_ssize_t slot = (<Gradients>grads).open(action)
    cdef PyObject* grad = (<Gradients>grads).slots[slot].grad
    return grad != NULL and is_exclusive(grad) and (<TensorBase>grad).entry is None
