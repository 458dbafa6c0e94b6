from libc.stdint cimport int64_t


cdef extern from "kernels/pool_impl.h":
    ctypedef enum Role "lg_role":
        OWNER "LG_OWNER"
        NEW_HELPER "LG_NEW_HELPER"  # this is the thread's first range of another thread's loop
        HELPER "LG_HELPER"  # it has done nothing else since its last range of that loop

ctypedef void (*ChunkFunction)(void* context, int64_t chunk) noexcept nogil
ctypedef void (*SharedFunction)(void* context, int64_t start, int64_t stop, Role role) noexcept nogil

# Calls function(context, chunk) for each chunk in [0, chunks), on the calling thread and on whichever
# workers are free, and returns when all are done. Safe from several threads at once and from inside a chunk.
# Each thread starts on its own run of consecutive chunks. A chunk must not take the GIL.
cdef void parallel_for(int64_t chunks, ChunkFunction function, void* context) noexcept nogil

# A loop inside a chunk: calls `function` on ranges that cover [0, items), and returns when all are done.
# Threads that have run out of chunks may take some. `function` must not use the pool.
cdef void share_loop(int64_t items, SharedFunction function, void* context) noexcept nogil

cdef int thread_count() noexcept nogil

# At least `size` bytes that belong to the calling thread, aligned to 64, or NULL if memory has run out.
# The thread's next call reuses them, and they are freed only when it ends: keep the size bounded.
cdef void* thread_scratch(size_t size) noexcept nogil

# parallel_for with the GIL released, so that other Python threads run meanwhile. Call it with the GIL.
cdef void parallel_for_unlocked(int64_t chunks, ChunkFunction function, void* context) noexcept

# Returns once no thread is inside a kernel. Until the caller lets go of the GIL, no op is half done.
cdef void wait_for_kernels() noexcept
