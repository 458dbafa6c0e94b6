/* The thread pool's machinery. pool.pxd documents the functions. */
#ifndef LG_POOL_IMPL_H
#define LG_POOL_IMPL_H

#include <stddef.h>
#include <stdint.h>

#define LG_MAX_THREADS 1024

typedef enum { LG_OWNER, LG_NEW_HELPER, LG_HELPER } lg_role;

typedef void (*lg_chunk_function)(void *context, int64_t chunk);
typedef void (*lg_shared_function)(void *context, int64_t start, int64_t stop, lg_role role);

#pragma GCC visibility push(hidden)
int lg_pool_init(void); /* 0, or an errno value */
int lg_pool_size(void);
void lg_pool_resize(int threads);
void lg_pool_run(int64_t chunks, lg_chunk_function function, void *context);
void lg_pool_share(int64_t items, lg_shared_function function, void *context);
void *lg_thread_scratch(size_t size);
#pragma GCC visibility pop

#endif
