/* Memory from the system. */
#ifndef LG_PAGES_H
#define LG_PAGES_H

#include <stdlib.h>
#include <sys/mman.h>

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

#endif
