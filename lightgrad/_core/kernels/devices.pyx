"""Devices: where a tensor's memory is, and which table of kernels works on it."""

cimport cython

from _thread import _local

from lightgrad.errors import DeviceError, UnsupportedError

from lightgrad._core.kernels.array cimport Array

cdef Kernels cpu_kernels, cuda_kernels, meta_kernels
# Programs compare with these, and ask whether they are there, so they can be named but not used.
cdef tuple ABSENT_TYPES = ("mps", "xpu", "xla", "hpu", "mtia")


@cython.final
@cython.no_gc
cdef class device:
    """A place where tensors live: "cpu", "cuda" for the first visible GPU, or "meta", which holds no values.

    In a `with` block, it is the default for new tensors.
    """

    def __cinit__(self, type, index=None):
        if isinstance(type, int) and index is None:
            type, index = "cuda", type
        if not isinstance(type, (str, device)):
            raise TypeError(f"device: expected a name such as 'cpu' or 'cuda', got {type!r}")
        name = str(type) if index is None else f"{type}:{index}"
        self.type, colon, number = name.partition(":")
        if self.type not in ("cpu", "cuda", "meta", *ABSENT_TYPES) or (colon and not number.isdecimal()):
            raise DeviceError(f"device: {name!r} is not supported, only 'cpu', 'cuda' and 'meta'")
        self.index = int(number) if colon else None
        if self.type == "cpu" or self.type == "meta":
            self.kernels = &cpu_kernels if self.type == "cpu" else &meta_kernels
        elif self.type == "cuda" and not self.index:
            self.kernels = &cuda_kernels

    def __eq__(self, other):
        if not isinstance(other, device):
            return NotImplemented
        return self.kernels == (<device>other).kernels and (self.kernels != NULL or str(self) == str(other))

    def __hash__(self):
        return hash(self.type)

    def __reduce__(self):
        return device, (self.type, self.index)

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self):
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __enter__(self):
        vars(local).setdefault("outer_devices", []).append(swap_default_device(self))
        return self

    def __exit__(self, *exception):
        swap_default_device(local.outer_devices.pop())


CPU, CUDA = device("cpu"), device("cuda:0")
cdef device META = device("meta")
cdef object open_cuda = None


def set_cuda_opener(function):
    """`function` runs at the first use of CUDA. It fills the device's table and returns its allocator."""
    global open_cuda
    open_cuda = function


cdef device parse_device(object value):
    """The device that a `device=` argument names, ready for use. Its tensors all share this one object."""
    if value is None and threads_with_modes:
        value = current_modes()[0]
    if value is None or value is CPU:
        return CPU
    cdef device named = device(value)
    if named.kernels == NULL:
        hint = "; choose a GPU with CUDA_VISIBLE_DEVICES" if named.type == "cuda" else ""
        raise DeviceError(f"device: '{named}' is not supported, only 'cpu', 'cuda' and 'meta'{hint}")
    if named.kernels != &cuda_kernels:
        return CPU if named.kernels == &cpu_kernels else META
    if CUDA.backend is None:
        CUDA.backend = open_cuda()
    return CUDA


# A thread's modes are its default device, or None, and the dtype of autocast for each type of device.
NO_MODES = None, {}
cdef object local = _local()


cpdef tuple current_modes():
    return getattr(local, "modes", NO_MODES) if threads_with_modes else NO_MODES


cpdef tuple swap_modes(tuple modes):
    """Sets the calling thread's modes, and returns those before."""
    global threads_with_modes
    before = current_modes()
    place, autocast = modes
    local.modes = modes if place is not None or autocast else NO_MODES
    threads_with_modes += (local.modes is not NO_MODES) - (before is not NO_MODES)
    return before


def swap_default_device(place):
    place = None if place is None or device(place) == CPU else device(place)
    return swap_modes((place, current_modes()[1]))[0]


# The meta device has a table of kernels that do nothing, on addresses that nothing reads.
cdef int do_nothing() except -1:
    return 0


cdef int refuse_reading(const Array* host, const Array* x) except -1:
    raise UnsupportedError("a tensor on the meta device has no values to read or copy; see Module.to_empty")


cdef tuple call_on_host(object function, tuple tensors):
    if tensors:
        raise UnsupportedError("this op needs values, which a tensor on the meta device does not have")
    return tuple([result.to(META) for result in cpu_kernels.host_call(function, tensors)])


class Addresses:
    """Each meta buffer has its own, so that none seems to overlap another."""

    used = 0

    def allocate(self, nbytes):
        start, self.used = self.used, (self.used + (nbytes | 63) + 1) % 2**60
        return None, 2**60 + start


cdef size_t slot
for slot in range(sizeof(Kernels) // sizeof(void*)):
    (<void**>&meta_kernels)[slot] = <void*>do_nothing
meta_kernels.download, meta_kernels.host_call, META.backend = refuse_reading, call_on_host, Addresses()
