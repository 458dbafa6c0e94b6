/* silu(gate) * up, for one type. */

static void NAME(swiglu)(void *arguments, int64_t start, int64_t stop) {
    const lg_swiglu_arguments a = *(lg_swiglu_arguments *)arguments;
    for (int64_t item = start; item < stop; item++) {
        Piece piece = piece_of(&a, item);
        element *out = lg_row(&a.out, piece.row);
        const element *gate = lg_row(&a.gate, piece.row), *up = lg_row(&a.up, piece.row);
        FOR_VECTORS(i, n, piece.start, piece.stop, {
            prefetch_after(gate + i);
            prefetch_after(up + i);
            prefetch_after(out + i);
            vreal x = vload_partial(gate + i, n);
            vstore_partial(out + i, x * vsigmoid(x) * vload_partial(up + i, n), n);
        });
    }
}

static void NAME(swiglu_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_swiglu_arguments a = *(lg_swiglu_arguments *)arguments;
    for (int64_t item = start; item < stop; item++) {
        Piece piece = piece_of(&a, item);
        element *grad_gate = lg_row(&a.grad_gate, piece.row), *grad_up = lg_row(&a.grad_up, piece.row);
        const element *gate = lg_row(&a.gate, piece.row), *up = lg_row(&a.up, piece.row);
        const element *grad_out = lg_row(&a.out, piece.row);
        FOR_VECTORS(i, n, piece.start, piece.stop, {
            prefetch_after(gate + i);
            prefetch_after(up + i);
            prefetch_after(grad_out + i);
            prefetch_after(grad_gate + i);
            prefetch_after(grad_up + i);
            vreal x = vload_partial(gate + i, n), grad = vload_partial(grad_out + i, n);
            vreal sigmoid = vsigmoid(x);
            vreal slope = sigmoid * (1 + x * (1 - sigmoid));
            vstore_partial(grad_gate + i, grad * vload_partial(up + i, n) * slope, n);
            vstore_partial(grad_up + i, grad * (x * sigmoid), n);
        });
    }
}
