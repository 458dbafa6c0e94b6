# A pass that follows another over more data than the cache holds finds nothing in it, unless it starts where
# that one ended. So each thread takes its run of the items from the back.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.pool cimport thread_count


cdef struct Reversal:
    RangeFunction function
    void* context
    int64_t items, run


cdef inline void visit_reversed(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Reversal* job = <const Reversal*>context
    cdef int64_t item, first, mirrored
    for item in range(start, stop):
        first = item - item % job.run
        mirrored = min(first + job.run, job.items) - 1 - (item - first)
        job.function(job.context, mirrored, mirrored + 1)


cdef inline void run_reversed(int64_t items, int64_t cost_each, RangeFunction function,
                              void* context) noexcept:
    """`run_ranges` for items of several pages each."""
    cdef Reversal job = Reversal(function, context, items, ceil_div(items, thread_count()))
    run_ranges(items, cost_each, visit_reversed, &job)
