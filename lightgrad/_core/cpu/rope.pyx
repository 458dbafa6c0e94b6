"""Rotary position embedding. A token's query and key heads are rotated while its angles are in cache."""

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.cpu.caches cimport finish_streaming, is_streamed, streamed_part
from lightgrad._core.cpu.convert cimport Loop, Plane, conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport run_ranges
from lightgrad._core.cpu.rows cimport row_cost
from lightgrad._core.kernels.array cimport CACHE_LINE, Array, element_count, is_narrow_float, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport Rotation


cdef extern from "simd/rope.h" nogil:
    ctypedef struct Heads "lg_heads":
        Plane out, x
        int64_t heads, pairs
        bint streamed

    ctypedef void (*Rotator "lg_rotator")(const Heads* token, const void* angles, bint inverse) noexcept nogil

    ctypedef struct Table "lg_rope_table":
        Rotator halves[<int>DTYPE_COUNT]
        Rotator interleaved[<int>DTYPE_COUNT]

    const Table* table_for "lg_rope_for"(int isa)


cdef struct Job:
    const Array* q_out
    const Array* k_out
    const Array* q
    const Array* k
    const Rotation* rotation
    Rotator rotate
    Loop copy
    int64_t streamed


cdef inline const char* angles_of(const Rotation* rotation, int64_t batch, int64_t position) noexcept nogil:
    cdef const Array* table = rotation.table
    cdef const Array* rows = rotation.rows
    cdef int64_t row = rotation.first_row + position
    if rows != NULL:
        row = (<const volatile int64_t*>rows.data)[batch * rows.strides[0] + position * rows.strides[1]]
        if <uint64_t>row >= <uint64_t>table.shape[0]:  # another thread has changed it since it was checked
            row = 0
    return table.data + row * 2 * table.shape[2] * item_size(table.dtype)


cdef inline Plane heads_of(const Array* x, int64_t batch, int64_t position) noexcept nogil:
    cdef int64_t size = item_size(x.dtype)
    return Plane(x.data + (batch * x.strides[0] + position * x.strides[1]) * size, x.strides[2] * size, size)


cdef inline void rotate_token(const Job* job, const Array* out, const Array* x, int64_t batch,
                              int64_t position, const char* angles) noexcept nogil:
    cdef Heads token
    token.out, token.x = heads_of(out, batch, position), heads_of(x, batch, position)
    token.heads, token.pairs = x.shape[2], job.rotation.table.shape[2]
    token.streamed = is_streamed(token.out.data, job.streamed)
    job.rotate(&token, angles, job.rotation.inverse)
    cdef Plane rest[2]
    if x.shape[3] > 2 * token.pairs and token.heads > 0 and token.out.data != token.x.data:
        rest[0], rest[1] = token.out, token.x
        rest[0].data += 2 * token.pairs * token.out.stride
        rest[1].data += 2 * token.pairs * token.x.stride
        job.copy(rest, token.heads, x.shape[3] - 2 * token.pairs)


cdef void rotate_tokens(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t length = job.q.shape[1]
    cdef int64_t batch = start // length, position = start % length
    cdef const char* angles
    for _ in range(stop - start):
        angles = angles_of(job.rotation, batch, position)
        rotate_token(job, job.q_out, job.q, batch, position, angles)
        rotate_token(job, job.k_out, job.k, batch, position, angles)
        position += 1
        if position == length:
            batch, position = batch + 1, 0
    if job.streamed:
        finish_streaming()


cdef inline bint can_stream(const Array* out, const Array* x, int64_t pairs) noexcept:
    """Only whole vectors are streamed, which bfloat16 does not fill, and only into whole cache lines."""
    cdef uint64_t steps = pairs | out.strides[0] | out.strides[1] | out.strides[2]
    cdef bint aligned = (<size_t>out.data | steps * item_size(out.dtype)) % CACHE_LINE == 0
    return aligned and not is_narrow_float(out.dtype) and out.data != x.data


cdef int rope(const Array* q_out, const Array* k_out, const Array* q, const Array* k,
              const Rotation* rotation) except -1:
    cdef const Table* table = table_for(current_isa())
    cdef int dtype = q.dtype
    cdef Rotator rotate = table.interleaved[dtype] if rotation.interleaved else table.halves[dtype]
    cdef Job job = Job(q_out, k_out, q, k, rotation, rotate, conversion(q.dtype, q.dtype), 0)
    cdef int64_t heads = q.shape[2] + k.shape[2]
    if heads == 0 or q.shape[3] == 0:
        return 0
    cdef double size = (<double>element_count(q) + element_count(k)) * item_size(q.dtype)
    if can_stream(q_out, q, rotation.table.shape[2]) and can_stream(k_out, k, rotation.table.shape[2]):
        job.streamed = streamed_part(size, size)
    run_ranges(q.shape[0] * q.shape[1], heads * row_cost(q.shape[3], 1), rotate_tokens, &job)
    return 0


CPU.kernels.rope = rope
