// ReLU and its relatives. Forward, a thread takes the elements whose bits share a byte.

// `passed` may be null.
template <class T>
KERNEL rectify(T* out, uint8* passed, const T* x, int64 size, int64 bytes, bool leaky, double lowest,
               double highest, double slope) {
    using Real = Wide<T>;
    const Real low = Real(lowest), high = Real(highest);
    FOR_THREADS(byte, bytes) {
        unsigned bits = 0;
        for (int64 i = 8 * byte; i < 8 * byte + 8 && i < size; i++) {
            const Real value = Real(x[i]);
            const bool passes = leaky ? value > 0 : !(value <= low || value >= high);
            bits |= unsigned(passes) << i % 8;
            out[i] = T(passes ? value : leaky ? value * Real(slope) : value <= low ? low : high);
        }
        if (passed) passed[byte] = uint8(bits);
    }
}

template <class T>
KERNEL rectify_backward(T* grad_x, const T* grad_out, const uint8* passed, int64 size, bool leaky,
                        double slope) {
    using Real = Wide<T>;
    FOR_THREADS(i, size) {
        const Real grad = Real(grad_out[i]);
        grad_x[i] = T(passed[i / 8] >> i % 8 & 1 ? grad : leaky ? grad * Real(slope) : Real(0));
    }
}
