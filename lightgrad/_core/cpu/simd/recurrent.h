/* The cells of recurrent layers: what one step does between its matrix products. */
#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* Some units of some rows of the batch, at one step. table.pxd says what the arrays hold. */
typedef struct {
    int64_t rows, columns;
    int64_t units; /* from one gate to the next within a row */
    lg_plane gates, hidden_before, hidden, memory_before, memory;
    lg_plane sums; /* of the step's product: the scores, or in backward the gradient of `hidden` */
    lg_plane grad_out, grad_gates, grad_scores, carried;
} lg_cell_arguments;

typedef void (*lg_cell_loop)(const lg_cell_arguments *arguments);

typedef struct {
    lg_cell_loop lstm[LG_DTYPE_COUNT], lstm_backward[LG_DTYPE_COUNT];
    lg_cell_loop gru[LG_DTYPE_COUNT], gru_backward[LG_DTYPE_COUNT];
} lg_recurrent_table;

LG_DECLARE_TABLES(lg_recurrent_table, lg_recurrent)
