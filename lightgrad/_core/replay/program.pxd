from libc.stdint cimport int64_t

from lightgrad._core.replay.steps cimport Form, Frame, Vector
from lightgrad._core.tensor.base cimport Origin, TensorBase


cdef enum Source:
    SLOT  # the call's tensor of that number
    GRADIENT  # its `.grad`
    OPERAND  # a new tensor on the step's operand of that number
    EMPTY  # likewise, without elements

cdef struct Item:
    Source source
    int number
    int base  # the earlier item that it is a view of, or -1
    bint cut_off
    Origin origin
    bint is_spent  # it has a graph, which a backward pass has freed


cdef enum Effect:
    SET_GRADIENT  # to the item of that number, or for -1 to None
    COUNT_WRITES  # that number of them
    DROP  # the slot is needed no more

cdef struct Change:
    Effect effect
    int slot
    int64_t number


cdef class Settle(Form):
    cdef Vector items  # the tensors that the next two refer to
    cdef Vector changes
    cdef list results  # items; None unless the step ends the call or its backward pass
    cdef list replaced  # (slot, the id of its gradient before)
    cdef list places  # the device of each operand
    cdef object function, argument

    cdef int add_change(self, Effect effect, int slot, int64_t number) except -1


cdef class Program:
    cdef Vector words
    cdef list forms
    cdef int64_t forward_words  # the rest is the backward pass
    cdef list fixed  # the Buffers of the first bases: the constants, and the devices' arenas
    cdef int64_t base_count
    cdef Vector given  # (base, slot, offset from the tensor's address) for each region of the call's tensors
    cdef list draws  # (function, generator)
    cdef list saved  # (base, its bytes if it is given or else 0) for each that the backward pass takes over
    cdef int64_t seed_base
    cdef readonly list inputs  # the slots that it gives gradients for
    cdef readonly int output  # the result that has a gradient, or -1
    cdef readonly int64_t kernels, steps
    cdef readonly bint is_running, is_costly_to_undo

    cdef Frame forward(self, list tensors, object replayer)
    cdef list backward(self, Frame before, TensorBase seed)
    cdef int run(self, Frame frame, int64_t start, int64_t stop) except -1
