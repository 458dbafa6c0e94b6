# The sizes of the processor's caches, and writing past them.

from libc.stdint cimport int64_t


cdef enum:
    STREAM_PERIOD = 1 << 19  # of each stretch of this many bytes, the first part is streamed

cdef int64_t second_cache_bytes

# An ordinary store first reads its cache line, and a streaming one does not. So an output gets the room that
# the inputs leave in the last cache, and the rest is streamed. Returns that rest, in bytes for each period.
cdef int64_t streamed_part(double bytes_read, double bytes_written) noexcept nogil

# Copies to memory without passing through the caches. Other threads see it after `finish_streaming`.
# Meanwhile prefetches as many bytes from each of `count` upcoming addresses, which need not be valid.
cdef void stream(char* target, const char* source, int64_t size, const char** upcoming,
                 int count) noexcept nogil
cdef void finish_streaming() noexcept nogil


cdef inline bint is_streamed(const char* target, int64_t part) noexcept nogil:
    return <int64_t>(<size_t>target % STREAM_PERIOD) < part
