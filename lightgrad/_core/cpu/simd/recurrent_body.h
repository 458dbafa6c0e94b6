/* The LSTM and GRU cells, for one type. */

/* A gradient that fades over many steps becomes zero before its products would be denormal, and slow. */
INLINE vreal NAME(unless_faded)(vreal grad) {
    return vkeep(~(vabs(grad) < (real)(REAL_BITS == 32 ? 0x1p-103 : 0x1p-970)), grad);
}

static void NAME(lstm)(const lg_cell_arguments *arguments) {
    const lg_cell_arguments a = *arguments;
    FOR_UNITS {
        vreal admit = vsigmoid(GET(gates, 0) + GET(sums, 0));
        vreal keep = vsigmoid(GET(gates, 1) + GET(sums, 1));
        vreal candidate = vtanh(GET(gates, 2) + GET(sums, 2));
        vreal emit = vsigmoid(GET(gates, 3) + GET(sums, 3));
        PUT_COLD(memory, 0, keep * GET(memory_before, 0) + admit * candidate);
        PUT(gates, 0, admit);
        PUT(gates, 1, keep);
        PUT(gates, 2, candidate);
        PUT(gates, 3, emit);
    }
    /* In one loop with the above, the chain of dependent operations is too long to overlap the next. */
    FOR_UNITS PUT_COLD(hidden, 0, GET(gates, 3) * vtanh(GET(memory, 0)));
}

static void NAME(lstm_backward)(const lg_cell_arguments *arguments) {
    const lg_cell_arguments a = *arguments;
    FOR_UNITS {
        vreal admit = GET_COLD(gates, 0), keep = GET_COLD(gates, 1);
        vreal candidate = GET_COLD(gates, 2), emit = GET_COLD(gates, 3);
        vreal squashed = vtanh(GET(memory, 0)), before = GET_COLD(memory_before, 0);
        vreal grad_hidden = GET_COLD(grad_out, 0) + GET(sums, 0);
        vreal grad_memory = GET(carried, 0) + grad_hidden * emit * (1 - squashed * squashed);
        PUT(grad_gates, 0, NAME(unless_faded)(grad_memory * candidate * (admit * (1 - admit))));
        PUT(grad_gates, 1, NAME(unless_faded)(grad_memory * before * (keep * (1 - keep))));
        PUT(grad_gates, 2, NAME(unless_faded)(grad_memory * admit * (1 - candidate * candidate)));
        PUT(grad_gates, 3, NAME(unless_faded)(grad_hidden * squashed * (emit * (1 - emit))));
        PUT(carried, 0, NAME(unless_faded)(grad_memory * keep));
    }
}

static void NAME(gru)(const lg_cell_arguments *arguments) {
    const lg_cell_arguments a = *arguments;
    FOR_UNITS {
        vreal reset = vsigmoid(GET(gates, 0) + GET(sums, 0));
        vreal keep = vsigmoid(GET(gates, 1) + GET(sums, 1));
        PUT(gates, 0, reset);
        PUT(gates, 1, keep);
    }
    FOR_UNITS {
        vreal score = GET(sums, 2), candidate = vtanh(GET(gates, 2) + GET(gates, 0) * score);
        PUT_COLD(hidden, 0, candidate + GET(gates, 1) * (GET(hidden_before, 0) - candidate));
        PUT(gates, 2, candidate);
        PUT_COLD(memory, 0, score);
    }
}

static void NAME(gru_backward)(const lg_cell_arguments *arguments) {
    const lg_cell_arguments a = *arguments;
    FOR_UNITS {
        vreal reset = GET_COLD(gates, 0), keep = GET_COLD(gates, 1), candidate = GET_COLD(gates, 2);
        vreal grad_hidden = GET_COLD(grad_out, 0) + GET(sums, 0) + GET(carried, 0);
        vreal grad_candidate = NAME(unless_faded)(grad_hidden * (1 - keep) * (1 - candidate * candidate));
        vreal grad_reset = NAME(unless_faded)(grad_candidate * GET_COLD(memory, 0) * (reset * (1 - reset)));
        vreal change = GET_COLD(hidden_before, 0) - candidate;
        vreal grad_keep = NAME(unless_faded)(grad_hidden * change * (keep * (1 - keep)));
        PUT(grad_gates, 0, grad_reset);
        PUT(grad_gates, 1, grad_keep);
        PUT(grad_gates, 2, grad_candidate);
        PUT_COLD(grad_scores, 0, grad_reset);
        PUT_COLD(grad_scores, 1, grad_keep);
        PUT_COLD(grad_scores, 2, grad_candidate * reset);
        PUT(carried, 0, NAME(unless_faded)(grad_hidden * keep));
    }
}
