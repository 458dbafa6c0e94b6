"""Runs ranges of a kernel's items on the thread pool."""

from lightgrad._core.kernels.pool cimport parallel_for, parallel_for_unlocked


cdef enum:
    MAX_RANGES = 1024  # enough to balance many cores; longer ranges stream better

cdef struct Job:
    RangeFunction function
    void* context
    int64_t items
    int64_t range_size


cdef void run_range(void* context, int64_t index) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t start = index * job.range_size
    job.function(job.context, start, min(start + job.range_size, job.items))


cdef void run_threaded(int64_t items, int64_t cost_each, RangeFunction function, void* context) noexcept:
    cdef int64_t range_size = max(ceil_div(RANGE_COST, cost_each), ceil_div(items, MAX_RANGES))
    cdef Job job = Job(function, context, items, range_size)
    if <double>items * cost_each < <double>UNLOCKED_COST:
        parallel_for(ceil_div(items, range_size), run_range, &job)
    else:
        parallel_for_unlocked(ceil_div(items, range_size), run_range, &job)
