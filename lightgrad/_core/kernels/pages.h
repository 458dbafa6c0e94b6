/* Memory from the system. */
#ifndef LG_PAGES_H
#define LG_PAGES_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { LG_HUGE_PAGE = 2 << 20 };

/* A block for `free`, or NULL. One of a huge page or more asks for huge pages: they save page walks, and lie
 * evenly in the caches, where small pages collide at random. */
static inline void *lg_system_block(size_t size, size_t alignment) {
    void *memory;
    if (posix_memalign(&memory, size >= LG_HUGE_PAGE ? LG_HUGE_PAGE : alignment, size) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (size >= LG_HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
#endif
    return memory;
}

/* Gives back the whole pages of an unused stretch. It stays valid memory. */
static inline void lg_discard_pages(void *memory, size_t size) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t start = ((uintptr_t)memory + page - 1) & -page, end = ((uintptr_t)memory + size) & -page;
    if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
}

/* glibc keeps freed pages that lie between blocks in use, until it is asked. */
static inline void lg_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* The most memory that the process may ask for, as set by `ulimit -v` or `ulimit -d`. */
static inline size_t lg_address_limit(void) {
    struct rlimit all, data;
    if (getrlimit(RLIMIT_AS, &all) != 0 || getrlimit(RLIMIT_DATA, &data) != 0) return SIZE_MAX;
    return all.rlim_cur < data.rlim_cur ? all.rlim_cur : data.rlim_cur;
}

#endif
