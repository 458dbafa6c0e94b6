# How the profiler, anomaly mode and checkpointing see ops. An op calls op_started(), does its work, and
# calls op_finished(); with no observer, that is two tests of one integer.

from lightgrad._core.tensor.base cimport TensorBase


cdef int observer_count  # on all threads together

cdef double own_clock() except? -1
cdef int report(double started, str name, object action, tuple results, tuple operands) except -1


cdef inline double op_started() except? -1:
    return own_clock() if observer_count else 0.0


cdef inline int op_finished(
    double started, str name, TensorBase result, TensorBase a, TensorBase b, TensorBase c
) except -1:
    return report(started, name, None, (result,), (a, b, c)) if started else 0
