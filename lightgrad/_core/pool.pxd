from libc.stdint cimport int64_t

ctypedef void (*ChunkFunction)(void* context, int64_t chunk) noexcept nogil

# Calls function(context, chunk) for each chunk in [0, chunks), on the calling thread and on whichever
# workers are free, and returns when all are done. Safe from several threads at once and from inside a chunk.
cdef void parallel_for(int64_t chunks, ChunkFunction function, void* context) noexcept nogil

cdef int thread_count() noexcept nogil
