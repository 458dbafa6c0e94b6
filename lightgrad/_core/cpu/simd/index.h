#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* Adds the rows of `source` that `rows` lists to the one row `target`, which is rounded once. */
typedef void (*lg_row_adder)(void *target, const lg_plane *source, const int64_t *rows, int64_t count,
                             int64_t columns);

typedef struct {
    lg_row_adder add_rows[LG_DTYPE_COUNT];
} lg_embedding_table;

LG_DECLARE_TABLES(lg_embedding_table, lg_embedding)
