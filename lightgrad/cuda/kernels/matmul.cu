// The matrix product of integers, which cuBLAS lacks.

// `layout` walks c, and with it the starts of a's rows and of b's columns.
KERNEL integer_product(Layout<3> layout, int64* c, const int64* a, int64 a_step, const int64* b,
                       int64 b_step, int64 depth, int64 alpha, int64 beta) {
    FOR_THREADS(item, layout.count) {
        const auto offsets = layout.offsets(item);
        uint64 total = 0;  // unsigned, so that it wraps
        for (int64 k = 0; k < depth; k++)
            total += uint64(a[offsets[1] + k * a_step]) * uint64(b[offsets[2] + k * b_step]);
        c[offsets[0]] = total * alpha + (beta != 0 ? uint64(c[offsets[0]]) * beta : 0);
    }
}
