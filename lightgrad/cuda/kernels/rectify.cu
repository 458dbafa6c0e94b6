// ReLU and its relatives. Forward, a thread takes the elements whose bits share a byte. T is the wide type.

// `passed` may be null.
template <class T>
KERNEL rectify(AnyArray out, uint8* passed, AnyArray x, int64 size, int64 bytes, bool leaky, double lowest,
               double highest, double slope) {
    const T low = T(lowest), high = T(highest);
    FOR_THREADS(byte, bytes) {
        unsigned bits = 0;
        for (int64 i = 8 * byte; i < 8 * byte + 8 && i < size; i++) {
            const T value = x.read<T>(i);
            const bool passes = leaky ? value > 0 : !(value <= low || value >= high);
            bits |= unsigned(passes) << i % 8;
            out.write(i, passes ? value : leaky ? value * T(slope) : value <= low ? low : high);
        }
        if (passed) passed[byte] = uint8(bits);
    }
}

template <class T>
KERNEL rectify_backward(AnyArray grad_x, AnyArray grad_out, const uint8* passed, int64 size, bool leaky,
                        double slope) {
    FOR_THREADS(i, size) {
        const T grad = grad_out.read<T>(i);
        grad_x.write(i, passed[i / 8] >> i % 8 & 1 ? grad : leaky ? grad * T(slope) : T(0));
    }
}
