# For kernels that go through several parallel phases inside one chunk, which has let go of the GIL.

from libc.stdint cimport int64_t

from lightgrad._core.kernels.pool cimport ChunkFunction, parallel_for


cdef inline void for_each(int64_t tasks, ChunkFunction function, void* context, bint threaded) noexcept nogil:
    cdef int64_t task
    if threaded:
        parallel_for(tasks, function, context)
    else:
        for task in range(tasks):
            function(context, task)
