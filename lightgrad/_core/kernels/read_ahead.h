/* For kernels that follow each other closely and wait for memory. The pool implements it. */
#ifndef LG_READ_AHEAD_H
#define LG_READ_AHEAD_H

#include <stdint.h>

/* Says which memory the job after the next will read, in even, consecutive shares. Workers that have done
 * their part of the next job prefetch the start of their share. A size of 0 ends that. It is only a hint:
 * the memory may be freed meanwhile. */
void lg_pool_read_ahead(const void *memory, int64_t size);

#endif
