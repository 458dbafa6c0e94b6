#include "caches.h"

#include "kernels/array.h"
#include "vector.h"

#ifdef X86
/* Only whole lines are streamed: a part of one would have to be merged in memory. */
static void stream(char *target, const char *source, int64_t size, const char **upcoming, int count) {
    int64_t done = -(uintptr_t)target % LG_CACHE_LINE;
    if (done > size) done = size;
    if (done > 0) memcpy(target, source, done);
    for (; done + LG_CACHE_LINE <= size; done += LG_CACHE_LINE) {
        for (int index = 0; index < count; index++) __builtin_prefetch(upcoming[index] + done);
        UNROLLED for (int64_t part = 0; part < LG_CACHE_LINE; part += VECTOR_BYTES)
            vstream((float *)(target + done + part), (vf32)vload_upto(source + done + part, VECTOR_BYTES));
    }
    if (done < size) memcpy(target + done, source + done, size - done);
}

static void finish_streaming(void) { _mm_sfence(); }

const lg_caches_table LG_TABLE(lg_caches) = {stream, finish_streaming};
#else
const lg_caches_table LG_TABLE(lg_caches) = {NULL, NULL};
#endif
