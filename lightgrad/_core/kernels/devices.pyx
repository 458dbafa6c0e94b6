"""Devices: where a tensor's memory is, and which table of kernels works on it."""

cimport cython

from lightgrad.errors import DeviceError

cdef Kernels cpu_kernels, cuda_kernels


@cython.final
@cython.no_gc
cdef class device:
    """A place where tensors live: "cpu", or "cuda" (also spelled "cuda:0") for the first visible GPU."""

    def __cinit__(self, type, index=None):
        if not isinstance(type, (str, device)):
            raise TypeError(f"device: expected a name such as 'cpu' or 'cuda', got {type!r}")
        name = str(type) if index is None else f"{type}:{index}"
        if name not in ("cpu", "cuda", "cuda:0"):
            hint = "; choose a GPU with CUDA_VISIBLE_DEVICES" if name.startswith("cuda:") else ""
            raise DeviceError(f"device: {name!r} is not supported, only 'cpu' and 'cuda'{hint}")
        self.type = name.partition(":")[0]
        self.index = 0 if name == "cuda:0" else None
        self.kernels = &cpu_kernels if name == "cpu" else &cuda_kernels

    def __eq__(self, other):
        return self.kernels == (<device>other).kernels if isinstance(other, device) else NotImplemented

    def __hash__(self):
        return hash(self.type)

    def __reduce__(self):
        return device, (self.type, self.index)

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self):
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


CPU, CUDA = device("cpu"), device("cuda:0")
cdef object open_cuda = None


def set_cuda_opener(function):
    """`function` runs at the first use of CUDA. It fills the device's table and returns its allocator."""
    global open_cuda
    open_cuda = function


cdef device parse_device(object value):
    """The device that a `device=` argument names, ready for use. Its tensors all share this one object."""
    if value is None or value is CPU or device(value).kernels == &cpu_kernels:
        return CPU
    if CUDA.backend is None:
        CUDA.backend = open_cuda()
    return CUDA
