cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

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


cdef inline bint may_overwrite_incoming(GradientSlots grads, TapeAction action) except -1:
    """Whether nobody will read the gradient of the action's first output again. Ask before taking it.

    A derivative that is not being recorded can then put its result there, in memory that is in cache.
    """
    if not (<Gradients>grads).token:
        return False
    cdef Py_ssize_t slot = (<Gradients>grads).open(action)
    cdef PyObject* grad = (<Gradients>grads).slots[slot].grad
    return grad != NULL and is_exclusive(grad) and (<TensorBase>grad).entry is None
