"""Which elements of each row come first. NaN is the largest, and equal values keep their order.

Values become unsigned keys that order the same way, so one sort and one heap serve all types.
"""

from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT32, FLOAT64, DType
from lightgrad._core.kernels.devices cimport CPU


cdef extern from "simd/sort.h" nogil:
    enum:
        BAND "LG_EXTREME_BAND"

    ctypedef struct Extremes "lg_extremes":
        const void* x
        int64_t* out
        int64_t length, columns, bands
        bint largest

    ctypedef struct Table "lg_sort_table":
        RangeFunction first_extremes[<int>DTYPE_COUNT]

    const Table* table_for "lg_sort_for"(int isa)


cdef enum:
    SHORT_ROW = 40  # up to here, insertion is quicker than counting digits
    HEAP_SHARE = 24  # a heap is quicker than a sort if it holds this much less than the row
    KEY_BLOCK = 256
    SORT_COST = 64  # for each element
    HEAP_COST = 8
    SEARCH_COST = 100  # for each row or band, beside its elements

cdef struct Entry:
    uint64_t key
    int64_t index

cdef struct Job:
    const char* x
    DType dtype
    int64_t row_stride, length  # in bytes, and in elements
    int64_t* out  # row-major (rows, count)
    int64_t count
    bint descending
    bint out_of_memory


cdef inline uint32_t float_key(float value) noexcept nogil:
    cdef int32_t bits
    cdef float unsigned_zero = value + <float>0
    memcpy(&bits, &unsigned_zero, sizeof(bits))
    return (<uint32_t>bits ^ (<uint32_t>(bits >> 31) | <uint32_t>1 << 31)) | -<uint32_t>(value != value)


cdef inline uint64_t double_key(double value) noexcept nogil:
    cdef int64_t bits
    cdef double unsigned_zero = value + 0.0
    memcpy(&bits, &unsigned_zero, sizeof(bits))
    return (<uint64_t>bits ^ (<uint64_t>(bits >> 63) | <uint64_t>1 << 63)) | -<uint64_t>(value != value)


cdef void read_keys(const Job* job, uint64_t* keys, const char* row, int64_t first,
                    int64_t count) noexcept nogil:
    cdef uint64_t flip = UINT64_MAX if job.descending else 0
    cdef int64_t i
    if job.dtype == FLOAT32:
        for i in range(count):
            keys[i] = float_key((<const float*>row)[first + i]) ^ <uint32_t>flip
    elif job.dtype == FLOAT64:
        for i in range(count):
            keys[i] = double_key((<const double*>row)[first + i]) ^ flip
    else:
        for i in range(count):
            keys[i] = (<const uint64_t*>row)[first + i] ^ <uint64_t>1 << 63 ^ flip


cdef void insertion_sort(Entry* entries, int64_t count) noexcept nogil:
    cdef int64_t done, place
    cdef Entry entry
    for done in range(1, count):
        entry, place = entries[done], done
        while place > 0 and entries[place - 1].key > entry.key:
            entries[place] = entries[place - 1]
            place -= 1
        entries[place] = entry


cdef void distribute(Entry* target, const Entry* source, int64_t count, int shift) noexcept nogil:
    """A stable counting sort by one byte of the keys."""
    cdef int64_t places[256]
    cdef int64_t i, earlier = 0
    memset(places, 0, sizeof(places))
    for i in range(count):
        places[source[i].key >> shift & 255] += 1
    for i in range(256):
        places[i], earlier = earlier, earlier + places[i]
    for i in range(count):
        target[places[source[i].key >> shift & 255]] = source[i]
        places[source[i].key >> shift & 255] += 1


cdef Entry* sort_row(const Job* job, const char* row, Entry* entries, Entry* spare) noexcept nogil:
    """Returns whichever of the two arrays ends up in order."""
    cdef uint64_t* keys = <uint64_t*>spare
    cdef uint64_t varying = 0
    cdef int64_t i
    read_keys(job, keys, row, 0, job.length)
    for i in range(job.length):
        entries[i].key, entries[i].index = keys[i], i
        varying |= keys[i] ^ keys[0]
    if job.length <= SHORT_ROW:
        insertion_sort(entries, job.length)
        return entries
    cdef int shift
    for shift in range(0, 64, 8):
        if varying >> shift & 255:
            distribute(spare, entries, job.length, shift)
            entries, spare = spare, entries
    return entries


cdef inline bint is_later(const Entry* a, const Entry* b) noexcept nogil:
    return a.key > b.key or a.key == b.key and a.index > b.index


cdef void replace_top(Entry* heap, int64_t count, Entry entry) noexcept nogil:
    """The top of the heap is the entry that comes last."""
    cdef int64_t place = 0, child = 1
    while child < count:
        child += child + 1 < count and is_later(&heap[child + 1], &heap[child])
        if not is_later(&heap[child], &entry):
            break
        heap[place], place, child = heap[child], child, 2 * child + 1
    heap[place] = entry


cdef Entry* select_from_row(const Job* job, const char* row, Entry* heap) noexcept nogil:
    cdef uint64_t keys[KEY_BLOCK]
    cdef int64_t i, size, first = 0
    cdef Entry entry
    for i in range(job.count):  # these come after any element, so the first ones replace them
        heap[i].key, heap[i].index = UINT64_MAX, job.length
    while first < job.length:
        size = min(<int64_t>KEY_BLOCK, job.length - first)
        read_keys(job, keys, row, first, size)
        for i in range(size):
            if keys[i] <= heap[0].key:
                entry.key, entry.index = keys[i], first + i
                if is_later(&heap[0], &entry):
                    replace_top(heap, job.count, entry)
        first += size
    for size in range(job.count - 1, 0, -1):
        entry, heap[size] = heap[size], heap[0]
        replace_top(heap, size, entry)
    return heap


cdef inline bint uses_heap(const Job* job) noexcept nogil:
    return job.count <= job.length // HEAP_SHARE


cdef void order_rows(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Entry* entries = <Entry*>malloc((job.count if uses_heap(job) else 2 * job.length) * sizeof(Entry))
    if entries == NULL:
        job.out_of_memory = True
        return
    cdef const Entry* ordered
    cdef int64_t row, i
    for row in range(start, stop):
        if uses_heap(job):
            ordered = select_from_row(job, job.x + row * job.row_stride, entries)
        else:
            ordered = sort_row(job, job.x + row * job.row_stride, entries, entries + job.length)
        for i in range(job.count):
            job.out[row * job.count + i] = ordered[i].index
    free(entries)


cdef int first_in_order(const Array* out, const Array* x, bint descending) except -1:
    cdef Job job = Job(
        x.data, x.dtype, x.strides[0] * item_size(x.dtype), x.shape[1], <int64_t*>out.data, out.shape[1],
        descending, False,
    )
    cdef int64_t cost = HEAP_COST if uses_heap(&job) else SORT_COST
    if job.count > 0:
        run_ranges(x.shape[0], job.length * cost, order_rows, &job)
    if job.out_of_memory:
        raise MemoryError("sort: cannot allocate scratch memory")
    return 0


cdef int first_extreme(const Array* out, const Array* x, bint largest) except -1:
    cdef int64_t length = x.shape[1], columns = x.shape[2], bands = ceil_div(columns, BAND)
    cdef Extremes job = Extremes(x.data, <int64_t*>out.data, length, columns, bands, largest)
    cdef int64_t cost = SEARCH_COST + 2 * length * min(columns, <int64_t>BAND)
    run_ranges(x.shape[0] * job.bands, cost, table_for(current_isa()).first_extremes[<int>x.dtype], &job)
    return 0


CPU.kernels.first_in_order = first_in_order
CPU.kernels.first_extreme = first_extreme
