"""A bounded cache in front of the system allocator.

A training step asks for the same sizes again and again. The system returns large blocks to the kernel when
they are freed, and faulting their pages back in costs more than most ops that fill them.
"""

from libc.stdlib cimport free

import gc

from lightgrad._core.kernels.prefetch cimport prefetch
from lightgrad._core.kernels.segments cimport (
    HUGE_PAGE, UNIT_BYTES, Segments, add_segment, carve, discard_gaps, drop_empty_segments, put_back,
    system_block,
)


cdef extern from *:
    """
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
    int leading_zeros "__builtin_clzll"(unsigned long long value)


cdef extern from "kernels/pages.h":
    void trim_heap "lg_trim_heap"()
    size_t address_limit "lg_address_limit"()


cdef enum:
    ALIGNMENT = 64
    LINEAR_CLASSES = 8  # up to here a size class is a multiple of ALIGNMENT; then eight per doubling
    CLASS_COUNT = 8 * 64

cdef size_t CACHE_ALLOWANCE = 64 << 20, LARGEST_CACHE = 1 << 30
cdef size_t FREED_BY_COLLECTION = 16 << 20  # if more bytes than this are idle

cdef struct FreeBlock:
    FreeBlock* next

cdef struct SizeClass:
    FreeBlock* blocks
    size_t last_use

cdef SizeClass classes[CLASS_COUNT]
cdef Segments segments
cdef size_t used_bytes = 0, cached_bytes = 0, peak_bytes = 0, allocations = 0
# Others cannot use what is cached. So the limit falls to nothing when memory runs out, and then grows back.
cdef size_t cache_limit = largest_cache()


cdef size_t largest_cache() noexcept:
    return min(LARGEST_CACHE, address_limit() // 16)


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
    prefetch(block.next)
    cached_bytes -= class_size(index)
    return block


cdef inline bint is_carved(size_t size) noexcept:
    """Whether the blocks of a class come from the segments. From this size on, a class is whole units."""
    return 8 * UNIT_BYTES <= size < 2 * HUGE_PAGE


cdef int stalest_class(bint only_carved) noexcept:
    """Of the classes with cached blocks, the one that has gone unused longest; -1 if there is none."""
    cdef int index, stalest = -1
    for index in range(CLASS_COUNT):
        if classes[index].blocks != NULL and (is_carved(class_size(index)) or not only_carved):
            if stalest < 0 or classes[index].last_use < classes[stalest].last_use:
                stalest = index
    return stalest


cdef void evict(int index) noexcept:
    cdef void* memory = take_cached(index)
    if is_carved(class_size(index)):
        mark_used(memory, 0, class_size(index))
        put_back(&segments, memory, class_size(index))
    else:
        free(memory)


cdef inline bint is_over(size_t target) noexcept:
    """Gaps in the segments count, but never so far that they leave the cache less than its allowance."""
    return cached_bytes + segments.free_bytes > target and cached_bytes > min(target, CACHE_ALLOWANCE)


cdef void shrink_cache(size_t target) noexcept:
    """Frees blocks, the stalest first, until the idle memory is down to `target` bytes."""
    cdef int index
    if cached_bytes + segments.free_bytes > target:
        drop_empty_segments(&segments)
    while is_over(target):
        index = stalest_class(False)
        while classes[index].blocks != NULL and is_over(target):
            evict(index)
            if is_carved(class_size(index)):
                drop_empty_segments(&segments)


cdef void* carve_from_cache(size_t size) noexcept:
    """Gives cached blocks back to the segments until this one fits. NULL if it never does."""
    cdef void* memory = carve(&segments, size)
    cdef int index
    while memory == NULL:
        index = stalest_class(True)
        if index < 0:
            break
        evict(index)
        memory = carve(&segments, size)
    return memory


cdef void* take_from_system(size_t size) noexcept:
    if not is_carved(size):
        return system_block(size, ALIGNMENT)
    return carve(&segments, size) if add_segment(&segments) else NULL


cdef void* allocate_fresh(size_t size) except NULL:
    global cache_limit
    cdef size_t allowance
    cdef void* memory = carve_from_cache(size) if is_carved(size) else NULL
    if memory == NULL:
        # The cache may not raise the process's high-water mark by more than the allowance.
        allowance = max(CACHE_ALLOWANCE, peak_bytes // 8)
        shrink_cache(max(peak_bytes, used_bytes + size) + allowance - used_bytes - size)
        memory = take_from_system(size)
    if memory == NULL:
        shrink_cache(0)
        memory = take_from_system(size)
    if memory == NULL:
        cache_limit = 0
        raise MemoryError(f"cannot allocate {size:,} bytes")
    # Asking for the limit is a system call, which a small block is not worth.
    cache_limit = min(cache_limit + size, largest_cache() if size >= UNIT_BYTES else LARGEST_CACHE)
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
    if cached_bytes > cache_limit:
        shrink_cache(cache_limit)


def empty_cache():
    """Returns all cached blocks to the system, and starts the peak afresh."""
    global peak_bytes
    shrink_cache(0)
    discard_gaps(&segments)
    trim_heap()
    peak_bytes = used_bytes


def empty_after_collection(phase, info):
    """As Python does with its own free lists, so that `gc.collect()` gives memory back."""
    cdef size_t idle = cached_bytes + segments.free_bytes
    if phase == "stop" and info["generation"] == 2 and idle > FREED_BY_COLLECTION:
        empty_cache()


gc.callbacks.append(empty_after_collection)


def statistics():
    """Bytes in use, cached, free in the segments and at the peak, and how many allocations there were."""
    sizes = {"used": used_bytes, "cached": cached_bytes, "gaps": segments.free_bytes, "peak": peak_bytes}
    return {**sizes, "allocations": allocations}
