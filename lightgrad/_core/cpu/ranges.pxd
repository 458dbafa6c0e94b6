# Cuts a kernel's items (rows, tiles, ...) into ranges for the thread pool. The cuts depend on sizes alone.
# Cost is counted in float32 additions of one element in cache: roughly a tenth of a nanosecond each.

from libc.stdint cimport int64_t

ctypedef void (*RangeFunction)(void* context, int64_t start, int64_t stop) noexcept nogil

cdef enum:
    RANGE_COST = 1 << 13  # makes up for claiming a range
    THREADED_COST = 1 << 15  # makes up for handing work to another core
    UNLOCKED_COST = 1 << 19  # makes up for having to win the GIL back


cdef void run_threaded(int64_t items, int64_t cost_each, RangeFunction function, void* context) noexcept


cdef inline void run_ranges(int64_t items, int64_t cost_each, RangeFunction function, void* context) noexcept:
    """Calls `function` on ranges that cover [0, items). The caller holds the GIL."""
    if <double>items * cost_each >= <double>THREADED_COST:
        run_threaded(items, cost_each, function, context)
    elif items > 0:
        function(context, 0, items)


cdef inline int64_t ceil_div(int64_t count, int64_t size) noexcept nogil:
    if count <= size:  # the usual case in small kernels, which would feel a division
        return count > 0
    return (count - 1) // size + 1
