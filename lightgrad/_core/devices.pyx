"""Devices: where a tensor's memory is, and which table of kernels works on it."""

cimport cython

from lightgrad.errors import DeviceError

cdef Kernels cpu_kernels


@cython.final
@cython.no_gc
cdef class device:
    """A place where tensors live. `device("cpu")` is the only one."""

    def __cinit__(self, type):
        name = type.type if isinstance(type, device) else type
        if not isinstance(name, str):
            raise TypeError(f"device: expected a name such as 'cpu', got {name!r}")
        if name != "cpu":
            raise DeviceError(f"device: {name!r} is not available; lightgrad runs on 'cpu'")
        self.type = "cpu"
        self.kernels = &cpu_kernels

    def __eq__(self, other):
        return self.kernels == (<device>other).kernels if isinstance(other, device) else NotImplemented

    def __hash__(self):
        return hash(self.type)

    def __reduce__(self):
        return device, (self.type,)

    def __str__(self):
        return self.type

    def __repr__(self):
        return f"device(type={self.type!r})"


CPU = device("cpu")


cdef device parse_device(object value):
    """The device that a `device=` argument names. Tensors on one device share this one object."""
    if value is not None:
        device(value)
    return CPU
