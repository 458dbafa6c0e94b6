from cpython.object cimport PyObject

from lightgrad._core.tensor.ring cimport Link


cdef class CycleRisk:
    pass


cdef void recycle_instances(type cls) noexcept
cdef void may_join_cycle(object member, Link* link) noexcept
cdef void track(PyObject* member) noexcept
