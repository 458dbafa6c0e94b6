// ReLU and its relatives. Forward, a thread takes the elements whose bits share a byte.

enum { CLAMPED, LEAKY, HARDSIGMOID, HARDSWISH, HARDSWISH_SLOPE };  // table.pxd's Curve

// `passed` may be null.
template <class T>
ROOMY_KERNEL rectify(T* out, uint8* passed, const T* x, int64 size, int64 bytes, int64 curve, double lowest,
                     double highest, double slope) {
    using Real = Wide<T>;
    const Real low = Real(lowest), high = Real(highest);
    FOR_THREADS(byte, bytes) {
        unsigned bits = 0;
        for (int64 i = 8 * byte; i < 8 * byte + 8 && i < size; i++) {
            const Real value = Real(x[i]);
            const bool passes = curve == LEAKY ? value > 0 : !(value <= low || value >= high);
            bits |= unsigned(passes) << i % 8;
            Real result = passes ? value : curve == LEAKY ? value * Real(slope) : value <= low ? low : high;
            if (curve >= HARDSIGMOID) result = (result - low) * Real(slope);
            if (curve == HARDSWISH) result *= value;
            if (curve == HARDSWISH_SLOPE && passes) result += value * Real(slope);
            out[i] = T(result);
        }
        if (passed) passed[byte] = uint8(bits);
    }
}

template <class T>
KERNEL rectify_backward(T* grad_x, const T* grad_out, const uint8* passed, int64 size, int64 curve,
                        double slope) {
    using Real = Wide<T>;
    FOR_THREADS(i, size) {
        const Real grad = Real(grad_out[i]);
        const Real inside = curve == HARDSIGMOID ? grad * Real(slope) : grad;
        grad_x[i] = T(passed[i / 8] >> i % 8 & 1 ? inside : curve == LEAKY ? grad * Real(slope) : Real(0));
    }
}
