// What cuBLAS lacks: the product of integers, and that of float32 with a 16-bit type.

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

// A float's 24 bits fit three 16-bit numbers, whose products with another are exact. To suit float16's
// range, a row is first scaled by 2^shift, and each part by STEP more than the one before.
constexpr int PARTS = 3;
constexpr float STEP = 2048;
template <class T> constexpr int TOP = 0;  // a scaled row stays below 2^TOP
template <> constexpr int TOP<float16> = 15;

// `rows` walks the rows' numbers, and their starts in x and in the product.
template <class T>
KERNEL split_rows(Layout<3> rows, Rows<T> parts, int64* shifts, AnyArray x, int64 step, int64 depth) {
    constexpr int N = 1;
    FOR_BLOCKS(row, rows.count) {
        const int64 origin = rows.offsets(row)[1];
        float largest = 0;
        FOR_PACKS(k, depth) {
            const float size = fabs(x.read<float>(origin + k * step));
            if (size > largest && size < infinity<float>()) largest = size;
        }
        int exponent;
        frexp(block_reduce(largest, Maximum()), &exponent);
        if (threadIdx.x == 0) shifts[row] = TOP<T> - exponent;
        FOR_PACKS(k, depth) {
            float rest = ldexp(x.read<float>(origin + k * step), TOP<T> - exponent);
            for (int part = 0; part < PARTS; part++) {
                const T rounded = parts[PARTS * row + part][k] = T(rest);
                rest = fabs(rest) < infinity<float>() ? (rest - float(rounded)) * STEP : 0;
            }
        }
    }
}

KERNEL join_rows(Layout<3> rows, AnyArray c, int64 step, int64 columns, Rows<const float> sums,
                 const int64* shifts, double alpha, double beta) {
    FOR_THREADS(item, rows.count * columns) {
        const int64 row = item / columns, column = item % columns, at = rows.offsets(row)[2] + column * step;
        float total = 0;
        for (int part = PARTS - 1; part >= 0; part--) total = total / STEP + sums[PARTS * row + part][column];
        total = ldexp(total, -int(shifts[row])) * float(alpha);
        c.write(at, beta != 0 ? total + float(beta) * c.read<float>(at) : total);
    }
}
