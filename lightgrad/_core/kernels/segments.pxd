# Large stretches of memory from which medium blocks are carved, first fit. So those get huge pages too,
# and the space of one size can serve another without going back to the system.

from libc.stdlib cimport calloc, free
from libc.string cimport memset


cdef extern from "kernels/pages.h":
    enum:
        HUGE_PAGE "LG_HUGE_PAGE"

    void* system_block "lg_system_block"(size_t size, size_t alignment)
    void discard_pages "lg_discard_pages"(void* memory, size_t size)


cdef enum:
    UNIT_BYTES = 16 << 10
    SEGMENT_UNITS = 2048
    SEGMENT_BYTES = SEGMENT_UNITS * UNIT_BYTES

cdef struct Segment:
    Segment* next
    char* memory
    size_t free_units
    size_t longest_gap  # an upper bound, in units
    char taken[SEGMENT_UNITS]

cdef struct Segments:
    Segment* first
    size_t free_bytes


cdef inline bint add_segment(Segments* segments) noexcept:
    """False if there is no memory for it."""
    cdef Segment* segment = <Segment*>calloc(1, sizeof(Segment))
    if segment != NULL:
        segment.memory = <char*>system_block(SEGMENT_BYTES, UNIT_BYTES)
    if segment == NULL or segment.memory == NULL:
        free(segment)
        return False
    segment.free_units = segment.longest_gap = SEGMENT_UNITS
    cdef Segment** last = &segments.first
    while last[0] != NULL:
        last = &last[0].next
    last[0] = segment
    segments.free_bytes += SEGMENT_BYTES
    return True


cdef inline void drop_empty_segments(Segments* segments) noexcept:
    cdef Segment** link = &segments.first
    cdef Segment* segment
    while link[0] != NULL:
        segment = link[0]
        if segment.free_units < SEGMENT_UNITS:
            link = &segment.next
            continue
        link[0] = segment.next
        free(segment.memory)
        free(segment)
        segments.free_bytes -= SEGMENT_BYTES


cdef inline void discard_gaps(Segments* segments) noexcept:
    """Gives back the pages between the blocks, since one small block keeps its whole segment alive."""
    cdef Segment* segment = segments.first
    cdef size_t unit, start
    while segment != NULL:
        start = 0
        for unit in range(<size_t>SEGMENT_UNITS + 1):
            if unit == SEGMENT_UNITS or segment.taken[unit]:
                if unit > start:
                    discard_pages(segment.memory + start * UNIT_BYTES, (unit - start) * UNIT_BYTES)
                start = unit + 1
        segment = segment.next


cdef inline char* carve_from(Segment* segment, size_t units) noexcept:
    cdef size_t unit, gap = 0, longest = 0
    for unit in range(<size_t>SEGMENT_UNITS):
        gap = 0 if segment.taken[unit] else gap + 1
        longest = max(longest, gap)
        if gap == units:
            memset(&segment.taken[unit + 1 - units], True, units)
            segment.free_units -= units
            return segment.memory + (unit + 1 - units) * UNIT_BYTES
    segment.longest_gap = longest
    return NULL


cdef inline void* carve(Segments* segments, size_t size) noexcept:
    """A block of `size` bytes, which is a whole number of units; NULL if no gap is that long."""
    cdef Segment* segment = segments.first
    cdef char* memory
    while segment != NULL:
        memory = carve_from(segment, size // UNIT_BYTES) if segment.longest_gap * UNIT_BYTES >= size else NULL
        if memory != NULL:
            segments.free_bytes -= size
            return memory
        segment = segment.next
    return NULL


cdef inline void put_back(Segments* segments, void* memory, size_t size) noexcept:
    cdef Segment* segment = segments.first
    while <size_t>memory - <size_t>segment.memory >= SEGMENT_BYTES:
        segment = segment.next
    memset(&segment.taken[(<char*>memory - segment.memory) // UNIT_BYTES], False, size // UNIT_BYTES)
    segment.free_units += size // UNIT_BYTES
    segment.longest_gap = segment.free_units
    segments.free_bytes += size
