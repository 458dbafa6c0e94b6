# Elementwise kernels for operands that may be 0-d tensors on the host, which a GPU takes as arguments.

from lightgrad._core.kernels.array cimport is_complex
from lightgrad._core.kernels.codes cimport BinaryOp, DType, TernaryOp
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport BINARY_FAMILY, TERNARY_FAMILY, Family
from lightgrad._core.tensor.base cimport TensorBase, array_or_null, kernels_of, raw_moved, refuse_devices


cdef inline bint is_on_host(str name, TensorBase x, TensorBase out) except -1:
    """Whether `x` is a number for out's device. As in PyTorch, only a 0-d operand may come from the CPU."""
    if x is None or x.buffer.device is out.buffer.device:
        return False
    if x.array.ndim != 0 or x.buffer.device is not CPU:
        refuse_devices(name, out.buffer.device, x.buffer.device)
    return True


cdef inline int write_elementwise(str name, Family family, int op, DType compute, TensorBase out,
                                  TensorBase a, TensorBase b, TensorBase c) except -1:
    cdef int on_host = is_on_host(name, a, out) | is_on_host(name, b, out) << 1
    on_host |= is_on_host(name, c, out) << 2
    if on_host:
        if not (is_complex(out.array.dtype) or is_complex(a.array.dtype) or is_complex(b.array.dtype)):
            return kernels_of(out).with_numbers(
                family, op, compute, &out.array, &a.array, &b.array, array_or_null(c), on_host
            )
        a, b = raw_moved(a, out.buffer.device), raw_moved(b, out.buffer.device)
        c = None if c is None else raw_moved(c, out.buffer.device)
    if family == BINARY_FAMILY:
        return kernels_of(out).binary(<BinaryOp>op, compute, &out.array, &a.array, &b.array)
    if family == TERNARY_FAMILY:
        return kernels_of(out).ternary(<TernaryOp>op, &out.array, &a.array, &b.array, &c.array)
    return kernels_of(out).where(&out.array, &a.array, &b.array, &c.array)
