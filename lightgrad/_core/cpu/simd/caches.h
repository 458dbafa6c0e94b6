#include <stdint.h>

#include "cpu/simd/dispatch.h"

/* Both are NULL where the instruction set has no streaming stores. */
typedef struct {
    void (*stream)(char *target, const char *source, int64_t size, const char **upcoming, int count);
    void (*finish_streaming)(void);
} lg_caches_table;

LG_DECLARE_TABLES(lg_caches_table, lg_caches)
