"""Calls of kernels on fixed memory, for the next token of a language model. Nothing is recorded.

Shapes and dtypes are not checked: models/_stepping.py takes them from layers that have just run as ops.
"""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import OutOfRangeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport ADD
from lightgrad._core.kernels.table cimport AttentionProblem, Dropout, Kernels, Rotation
from lightgrad._core.tape.observers cimport op_started
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor, kernels_of


cdef extern from "kernels/read_ahead.h":
    void read_ahead "lg_pool_read_ahead"(const void* memory, int64_t size)


cdef enum:
    LARGE = 1 << 16  # bytes of a weight that threads share

cdef enum:
    NORM, PRODUCT, QUANTIZED, SUM, SWIGLU, ATTEND

cdef tuple KERNELS = ("rms_norm", "gemm", "quantized_product", "add", "swiglu", "attention")


@cython.final
@cython.no_gc
cdef class Call:
    """A kernel and its arrays, in the table's order. `factor` is eps, alpha or the scores' scale.

    "attention" takes out, lse, q, k and v, the rotations' table, and the stores of keys and values. All but
    lse and the table are (batch, seq, heads, head_dim). It rotates q and k, and stores k and v first.
    """

    cdef int kernel
    cdef double factor, beta
    cdef int64_t window, weight_bytes
    cdef Kernels* kernels
    cdef list buffers
    cdef Array arrays[8]

    def __cinit__(self, kernel, *tensors, double factor=1, bint adds=False, int64_t window=0):
        self.kernel, self.factor, self.beta, self.window = KERNELS.index(kernel), factor, adds, window
        self.kernels, self.buffers = kernels_of(expect_tensor(kernel, tensors[0])), []
        cdef TensorBase x
        cdef int place = 0
        for x in tensors[:8]:
            if x is not None:
                self.arrays[place] = x.array
                self.buffers.append(x.buffer)
            place += 1
        if self.kernel == PRODUCT or self.kernel == QUANTIZED:
            self.weight_bytes = element_count(&self.arrays[2]) * item_size(self.arrays[2].dtype)


cdef Array positions(const Array* x, int64_t first, int64_t end) noexcept:
    cdef Array part = x[0]
    part.data += first * x.strides[1] * item_size(x.dtype)
    part.shape[1] = end - first
    return part


cdef Array heads_first(Array x) noexcept:
    x.shape[1], x.shape[2], x.strides[1], x.strides[2] = x.shape[2], x.shape[1], x.strides[2], x.strides[1]
    return x


cdef int attend(Call call, int64_t position) except -1:
    cdef Array* a = call.arrays
    if not 0 <= position < min(a[5].shape[0], a[6].shape[1], a[7].shape[1]):
        raise OutOfRangeError(f"the cache has no room at position {position}")
    cdef Array key = positions(&a[6], position, position + 1)
    cdef Array value = positions(&a[7], position, position + 1)
    cdef Rotation rotation = Rotation(&a[5], NULL, position, False, False)
    call.kernels.rope(&a[2], &key, &a[2], &a[3], &rotation)
    call.kernels.copy(&value, &a[4])

    cdef int64_t first = max(position + 1 - call.window, 0) if call.window else 0
    cdef Array out = heads_first(a[0]), query = heads_first(a[2])
    key = heads_first(positions(&a[6], first, position + 1))
    value = heads_first(positions(&a[7], first, position + 1))
    cdef Dropout none
    none.stream.key = none.stream.counter = 0
    none.p = 0
    cdef AttentionProblem problem = AttentionProblem(&query, &key, &value, NULL, call.factor, False, 0, &none)
    return call.kernels.attention(&out, &a[1], &problem)


def is_observed():
    """Whether a profiler or the like listens for ops."""
    return op_started() != 0


cdef int announce_weight(list calls, Py_ssize_t first) except -1:
    """Lets idle threads fetch the first large weight from that call on."""
    cdef Call call
    cdef Py_ssize_t place
    for place in range(first, len(calls)):
        call = calls[place]
        if call.weight_bytes >= LARGE:
            read_ahead(call.arrays[2].data, call.weight_bytes)
            return 0
    read_ahead(NULL, 0)
    return 0


def run_calls(list calls not None, int64_t position):
    """Makes the calls in turn, for the token at `position`."""
    cdef Call call
    cdef Array* a
    cdef Py_ssize_t done = 0
    for call in calls:
        a, done = call.arrays, done + 1
        if call.weight_bytes >= LARGE:
            announce_weight(calls, done)
        if call.kernel == NORM:
            call.kernels.rms_norm(&a[0], NULL, &a[1], NULL, &a[2], &a[3], NULL, call.factor)
        elif call.kernel == PRODUCT:
            call.kernels.gemm(&a[0], &a[1], &a[2], call.factor, call.beta, &a[3] if a[3].ndim else NULL)
        elif call.kernel == QUANTIZED:
            call.kernels.quantized_product(&a[0], &a[1], &a[2], &a[3], False)
        elif call.kernel == SUM:
            call.kernels.binary(ADD, compute_dtype(a[0].dtype), &a[0], &a[1], &a[2])
        elif call.kernel == SWIGLU:
            call.kernels.swiglu(&a[0], &a[1], &a[2])
        else:
            attend(call, position)
