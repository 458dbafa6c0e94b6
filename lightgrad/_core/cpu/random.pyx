"""Random draws and dropout. An element's draw follows from its position, so tiles are independent."""

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.cpu.convert cimport Plane, conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT32, INT64, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport Dropout, Stream


cdef extern from "simd/random.h" nogil:
    enum:
        TILE "LG_RANDOM_TILE"

    ctypedef struct Bits "lg_stream":
        uint64_t key, counter

    ctypedef struct Distribution "lg_distribution":
        Bits stream
        double shift, scale, p
        int64_t lowest, highest

    ctypedef void (*Draw "lg_draw")(void* tile, const Distribution* distribution, int64_t first,
                                    int64_t count) noexcept nogil

    ctypedef struct DropoutArguments "lg_dropout_arguments":
        void* out
        const void* x
        int64_t count
        Bits stream
        double p

    ctypedef struct Table "lg_random_table":
        Draw uniform[<int>DTYPE_COUNT]
        Draw normal[<int>DTYPE_COUNT]
        Draw integers, bernoulli
        RangeFunction dropout[<int>DTYPE_COUNT]

    const Table* table_for "lg_random_for"(int isa)


cdef struct Job:
    const Array* out
    Draw draw
    DType drawn
    Distribution distribution


cdef void fill_tiles(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t total = element_count(job.out), size = item_size(job.out.dtype), tile, count
    cdef double staged[TILE]
    cdef Plane planes[2]
    planes[1].data, planes[1].row_stride, planes[1].stride = <char*>staged, 0, item_size(job.drawn)
    for tile in range(start, stop):
        planes[0].data, planes[0].row_stride, planes[0].stride = job.out.data + tile * TILE * size, 0, size
        count = min(total - tile * TILE, <int64_t>TILE)
        if count == TILE and job.drawn == job.out.dtype:
            job.draw(planes[0].data, &job.distribution, tile * TILE, count)
        else:
            job.draw(staged, &job.distribution, tile * TILE, count)
            conversion(job.out.dtype, job.drawn)(planes, 1, count)


cdef int fill(Job* job, const Array* out, Stream stream, Draw draw, DType drawn, int cost) except -1:
    job.out, job.draw, job.drawn = out, draw, drawn
    job.distribution.stream.key, job.distribution.stream.counter = stream.key, stream.counter
    run_ranges(ceil_div(element_count(out), TILE), TILE * cost, fill_tiles, job)
    return 0


cdef int uniform(const Array* out, Stream stream, double shift, double scale) except -1:
    cdef Job job
    cdef DType wide = compute_dtype(out.dtype)
    job.distribution.shift, job.distribution.scale = shift, scale
    return fill(&job, out, stream, table_for(current_isa()).uniform[<int>wide], wide, 4)


cdef int normal(const Array* out, Stream stream, double shift, double scale) except -1:
    cdef Job job
    cdef DType wide = compute_dtype(out.dtype)
    job.distribution.shift, job.distribution.scale = shift, scale
    return fill(&job, out, stream, table_for(current_isa()).normal[<int>wide], wide, 10)


cdef int integers(const Array* out, Stream stream, int64_t lowest, int64_t highest) except -1:
    cdef Job job
    job.distribution.lowest, job.distribution.highest = lowest, highest
    return fill(&job, out, stream, table_for(current_isa()).integers, INT64, 20)


cdef int bernoulli(const Array* out, Stream stream, double p) except -1:
    cdef Job job
    job.distribution.p = p
    return fill(&job, out, stream, table_for(current_isa()).bernoulli, FLOAT32, 3)


cdef int dropout(const Array* out, const Array* x, const Dropout* settings) except -1:
    cdef DropoutArguments arguments
    arguments.out, arguments.x, arguments.count, arguments.p = out.data, x.data, element_count(x), settings.p
    arguments.stream.key, arguments.stream.counter = settings.stream.key, settings.stream.counter
    cdef RangeFunction loop = table_for(current_isa()).dropout[<int>x.dtype]
    run_ranges(ceil_div(arguments.count, TILE), TILE * 3, loop, &arguments)
    return 0


CPU.kernels.uniform = uniform
CPU.kernels.normal = normal
CPU.kernels.integers = integers
CPU.kernels.bernoulli = bernoulli
CPU.kernels.dropout = dropout
