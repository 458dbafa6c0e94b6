"""A bounded cache in front of the system allocator.

A training step asks for the same sizes again and again. The system returns large blocks to the kernel when
they are freed, and faulting their pages back in costs more than most ops that fill them.
"""

from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign


cdef extern from *:
    """
    #include <sys/mman.h>
    static void lg_prefer_huge_pages(void *memory, size_t size) {
    #ifdef MADV_HUGEPAGE
        madvise(memory, size, MADV_HUGEPAGE);
    #endif
    }

    /* AddressSanitizer is told which bytes are in use, or the cache would hide overruns and late reads. */
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #define lg_mark_used(memory, used, size) \\
        (ASAN_POISON_MEMORY_REGION(memory, size), ASAN_UNPOISON_MEMORY_REGION(memory, used))
    #else
    #define lg_mark_used(memory, used, size) ((void)0)
    #endif
    """
    void mark_used "lg_mark_used"(void* memory, size_t used, size_t size)
    void prefer_huge_pages "lg_prefer_huge_pages"(void* memory, size_t size)
    int leading_zeros "__builtin_clzll"(unsigned long long value)


cdef enum:
    ALIGNMENT = 64
    LINEAR_CLASSES = 8  # up to here a size class is a multiple of ALIGNMENT; then eight per doubling
    CLASS_COUNT = 8 * 64
    HUGE_PAGE = 2 << 20
    CACHE_ALLOWANCE = 64 << 20
    CACHE_LIMIT = 1 << 30

cdef struct FreeBlock:
    FreeBlock* next

cdef struct SizeClass:
    FreeBlock* blocks
    size_t last_use

cdef SizeClass classes[CLASS_COUNT]
cdef size_t used_bytes = 0, cached_bytes = 0, peak_bytes = 0, allocations = 0


cdef inline int class_of(size_t size) noexcept:
    cdef size_t lines = (size - (size != 0)) // ALIGNMENT
    if lines < LINEAR_CLASSES:
        return <int>lines
    cdef int shift = 60 - leading_zeros(lines)
    return 8 * shift + <int>(lines >> shift)


cdef inline size_t class_size(int index) noexcept:
    if index < LINEAR_CLASSES:
        return (index + 1) * ALIGNMENT
    return (<size_t>(index % 8 + 9) << (index // 8 - 1)) * ALIGNMENT


cdef inline void* take_cached(int index) noexcept:
    global cached_bytes
    cdef FreeBlock* block = classes[index].blocks
    classes[index].blocks = block.next
    cached_bytes -= class_size(index)
    return block


cdef void shrink_cache(size_t target) noexcept:
    """Frees blocks, from the classes that have gone unused longest, until `target` bytes remain."""
    cdef int index, oldest
    while cached_bytes > target:
        oldest = -1
        for index in range(CLASS_COUNT):
            if classes[index].blocks != NULL:
                if oldest < 0 or classes[index].last_use < classes[oldest].last_use:
                    oldest = index
        while classes[oldest].blocks != NULL and cached_bytes > target:
            free(take_cached(oldest))


cdef void* allocate_fresh(size_t size) except NULL:
    # The cache may not raise the process's high-water mark by more than the allowance.
    shrink_cache(max(peak_bytes, used_bytes + size) + CACHE_ALLOWANCE - used_bytes - size)
    cdef bint huge = size >= 2 * HUGE_PAGE
    cdef size_t alignment = HUGE_PAGE if huge else ALIGNMENT
    cdef void* memory = NULL
    if posix_memalign(&memory, alignment, size) != 0:
        shrink_cache(0)
        if posix_memalign(&memory, alignment, size) != 0:
            raise MemoryError(f"cannot allocate {size:,} bytes")
    if huge:
        prefer_huge_pages(memory, size)
    return memory


cdef void* allocate(size_t size) except NULL:
    global used_bytes, peak_bytes, allocations
    if size >> 62:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    cdef int index = class_of(size)
    cdef void* memory
    if classes[index].blocks != NULL:
        memory = take_cached(index)
    else:
        memory = allocate_fresh(class_size(index))
    mark_used(memory, size, class_size(index))
    allocations += 1
    classes[index].last_use = allocations
    used_bytes += class_size(index)
    peak_bytes = max(peak_bytes, used_bytes)
    return memory


cdef void release(void* memory, size_t size) noexcept:
    global used_bytes, cached_bytes
    cdef int index = class_of(size)
    used_bytes -= class_size(index)
    mark_used(memory, sizeof(FreeBlock), class_size(index))
    (<FreeBlock*>memory).next = classes[index].blocks
    classes[index].blocks = <FreeBlock*>memory
    cached_bytes += class_size(index)
    if cached_bytes > CACHE_LIMIT:
        shrink_cache(CACHE_LIMIT)


def empty_cache():
    """Returns all cached blocks to the system, and starts the peak afresh."""
    global peak_bytes
    shrink_cache(0)
    peak_bytes = used_bytes


def statistics():
    """Bytes in use, cached and at the peak, and how many allocations there have been."""
    return {"used": used_bytes, "cached": cached_bytes, "peak": peak_bytes, "allocations": allocations}
