"""The sizes of the processor's caches, and writing past them."""

from lightgrad._core.cpu.isa cimport current_isa


cdef extern from "simd/caches.h" nogil:
    ctypedef struct Table "lg_caches_table":
        void (*stream)(char* target, const char* source, int64_t size, const char** upcoming,
                       int count) noexcept nogil
        void (*finish_streaming)() noexcept nogil

    const Table* table_for "lg_caches_for"(int isa)


cdef int64_t cache_size(int level, int64_t usual) except -1:
    """Linux tells what one core can use. On AMD, sysconf adds up the last caches of all the chiplets."""
    try:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size", "rb") as file:
            return max(int(file.read().strip().removesuffix(b"K")), 0) << 10 or usual
    except (OSError, ValueError):
        return usual


second_cache_bytes = cache_size(2, 512 << 10)

# A job cannot count on all of it: the cache is shared, and does not evict in strict order.
cdef double room = 0.625 * cache_size(3, 32 << 20)


cdef int64_t streamed_part(double bytes_read, double bytes_written) noexcept nogil:
    cdef double excess = bytes_read + bytes_written - room
    if excess <= 0 or table_for(current_isa()).stream == NULL:
        return 0
    return STREAM_PERIOD if excess >= bytes_written else <int64_t>(STREAM_PERIOD * excess / bytes_written)


cdef void stream(char* target, const char* source, int64_t size, const char** upcoming,
                 int count) noexcept nogil:
    table_for(current_isa()).stream(target, source, size, upcoming, count)


cdef void finish_streaming() noexcept nogil:
    table_for(current_isa()).finish_streaming()


def set_room(double size):
    """How many bytes a job may read and write before it streams, so that tests need no large tensors."""
    global room
    before, room = room, size
    return before
