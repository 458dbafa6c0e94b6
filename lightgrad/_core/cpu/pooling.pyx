"""Maxima and means over windows. simd/pooling.h explains the terms."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, element_count, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport Pooling


cdef extern from "simd/pooling.h" nogil:
    ctypedef enum Mode "lg_pooling_mode":
        WINDOWS "LG_WINDOWS"
        DIVISORS "LG_DIVISORS"
        COVERS "LG_COVERS"

    ctypedef struct Window "lg_window":
        pass

    ctypedef struct Axis "lg_pooling_axis":
        int64_t length, windows, kernel, stride, padding, dilation, inputs, outputs
        bint count_padding
        Mode mode

    ctypedef struct Arguments "lg_pooling_arguments":
        void* out
        void* indices
        const void* x
        int index_size
        int64_t planes, divisor
        Axis depth, height, width
        const Window* slabs
        const Window* rows
        void* strips

    ctypedef struct Routing "lg_routing_arguments":
        void* grad_x
        const void* grad_out
        const void* indices
        int index_size
        int64_t inputs, outputs

    ctypedef struct Loops "lg_pooling_loops":
        int64_t lanes, strip_size
        RangeFunction prepare, maxima, means, route

    ctypedef struct Table "lg_pooling_table":
        Loops of[<int>DTYPE_COUNT]

    Window window_at "lg_window_at"(const Axis* axis, int64_t place)
    const Table* table_for "lg_pooling_for"(int isa)


cdef double describe_axis(Axis* axis, int number, const Array* image, const Array* pooled,
                          const Pooling* pooling, Mode mode) noexcept:
    """Returns about how many taps an output has along it."""
    axis.length, axis.windows = image.shape[1 + number], pooled.shape[1 + number]
    axis.kernel, axis.stride = pooling.kernel[number], pooling.stride[number]
    axis.padding, axis.dilation = pooling.padding[number], pooling.dilation[number]
    axis.inputs = axis.length if mode == WINDOWS else axis.windows
    axis.outputs = axis.length if mode == COVERS else axis.windows
    axis.count_padding, axis.mode = pooling.count_padding, mode
    if axis.kernel == 0 or mode == DIVISORS:
        return ceil_div(axis.inputs, axis.outputs)
    return min(axis.kernel if mode == WINDOWS else ceil_div(axis.kernel, axis.stride), axis.inputs)


cdef int run(char* out, const Array* indices, const char* x, const Array* image, const Array* pooled,
             const Pooling* pooling, Mode mode, bint maxima) except -1:
    cdef const Loops* loops = &table_for(current_isa()).of[<int>image.dtype]
    cdef Arguments a
    a.out, a.x, a.planes, a.divisor = out, x, image.shape[0], pooling.divisor if mode != COVERS else 0
    a.indices = indices.data if indices != NULL else NULL
    a.index_size = item_size(indices.dtype) if indices != NULL else 0
    cdef double taps = describe_axis(&a.depth, 0, image, pooled, pooling, mode)
    taps *= describe_axis(&a.height, 1, image, pooled, pooling, mode)
    taps *= describe_axis(&a.width, 2, image, pooled, pooling, mode)
    cdef int64_t across = ceil_div(a.width.outputs, loops.lanes), place
    cdef size_t size = across * loops.strip_size + (a.depth.outputs + a.height.outputs) * sizeof(Window)
    a.strips = allocate(size)
    cdef Window* windows = <Window*>(<char*>a.strips + across * loops.strip_size)
    a.slabs, a.rows = windows, windows + a.depth.outputs
    for place in range(a.depth.outputs):
        windows[place] = window_at(&a.depth, place)
    for place in range(a.height.outputs):
        windows[a.depth.outputs + place] = window_at(&a.height, place)
    run_ranges(across, 64 * loops.lanes, loops.prepare, &a)
    cdef int64_t strips = a.planes * a.depth.outputs * a.height.outputs * across
    run_ranges(strips, <int64_t>(16 * taps) + 32, loops.maxima if maxima else loops.means, &a)
    release(a.strips, size)
    return 0


cdef int max_pool(const Array* out, const Array* indices, const Array* x, const Pooling* pooling) except -1:
    return run(out.data, indices, x.data, x, out, pooling, WINDOWS, True)


cdef int max_pool_backward(const Array* grad_x, const Array* grad_out, const Array* indices,
                           const Pooling* pooling) except -1:
    cdef int64_t planes = grad_x.shape[0]
    cdef Routing a = Routing(
        grad_x.data, grad_out.data, indices.data, item_size(indices.dtype), element_count(grad_x) // planes,
        element_count(grad_out) // planes,
    )
    cdef RangeFunction loop = table_for(current_isa()).of[<int>grad_x.dtype].route
    run_ranges(planes, a.inputs + 6 * a.outputs + 32, loop, &a)
    return 0


cdef int average_pool(const Array* out, const Array* x, const Pooling* pooling) except -1:
    return run(out.data, NULL, x.data, x, out, pooling, WINDOWS, False)


cdef int average_pool_backward(const Array* grad_x, const Array* grad_out, const Pooling* pooling) except -1:
    cdef size_t size = element_count(grad_out) * item_size(grad_out.dtype)
    cdef char* shares = <char*>allocate(size)
    try:
        run(shares, NULL, grad_out.data, grad_x, grad_out, pooling, DIVISORS, False)
        return run(grad_x.data, NULL, shares, grad_x, grad_out, pooling, COVERS, False)
    finally:
        release(shares, size)


CPU.kernels.max_pool = max_pool
CPU.kernels.max_pool_backward = max_pool_backward
CPU.kernels.average_pool = average_pool
CPU.kernels.average_pool_backward = average_pool_backward
