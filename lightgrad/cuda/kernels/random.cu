// The draws of the CPU's simd/random_bits.h and random_body.h, to the last bit. Those files explain them.

struct Stream {
    uint64 key, counter;

    // Philox4x32-10
    DEVICE Pack<unsigned, 4> block(uint64 number) const {
        unsigned a = number, b = number >> 32, c = counter, d = counter >> 32, low = key, high = key >> 32;
        for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
            const uint64 first = uint64(a) * 0xD2511F53, second = uint64(c) * 0xCD9E8D57;
            a = unsigned(second >> 32) ^ b ^ low, b = second;
            c = unsigned(first >> 32) ^ d ^ high, d = first;
        }
        return {{a, b, c, d}};
    }

    DEVICE bool succeeds(uint64 trial, double p) const {
        uint64 digits = p < 1 ? uint64(p * 0x1p64) : ~uint64(0);
        for (uint64 number = trial / 32 * 32; digits != 0; number++) {
            const auto words = block(number);
            for (int word = 0; word < 4; word++, digits <<= 1)
                if ((words[word] >> trial % 32 & 1) != digits >> 63) return digits >> 63;
        }
        return false;
    }
};

DEVICE uint64 half_of(const Pack<unsigned, 4>& words, int half) {
    return words[2 * half] | uint64(words[2 * half + 1]) << 32;
}

// These cannot be fused into a later addition.
DEVICE float times(float a, float b) { return __fmul_rn(a, b); }
DEVICE double times(double a, double b) { return __dmul_rn(a, b); }

template <class Real> DEVICE Real fraction(uint64 bits) {
    return sizeof(Real) == 4 ? Real(bits >> 8) * Real(0x1p-24) : Real(bits >> 12) * Real(0x1p-52);
}

template <class Real> DEVICE Real radius_of(uint64 bits) {
    int n;
    Real u = frexp(sizeof(Real) == 4 ? Real(bits >> 1 | 1) * Real(0x1p-31) : 1 - fraction<Real>(bits), &n);
    if (u < Real(0.7071067811865476)) u *= 2, n--;
    const Real f = u - 1, s = f / (2 + f), square = s * s;
    Real sum = 0;
    for (int odd = sizeof(Real) == 4 ? 9 : 19; odd > 0; odd -= 2) sum = times(sum, square) + Real(-4.0 / odd);
    return sqrt(times(sum, s) + times(Real(n), Real(-2 * 0.6931471805599453)));
}

template <class Real> DEVICE Pack<Real, 2> normal_pair(uint64 radial, uint64 angular) {
    const Real angle = (fraction<Real>(angular) - Real(0.5)) * Real(1.5707963267948966);
    Real square = angle * angle, series = 1;
    for (int k = sizeof(Real) == 4 ? 8 : 16; k > 0; k -= 2)
        series = 1 - times(series, square * Real(1.0 / (k * (k + 1))));
    const Real sine = angle * series, cosine = sqrt(1 - times(sine, sine));
    const Real radius = angular & 1 ? -radius_of<Real>(radial) : radius_of<Real>(radial);
    return {{radius * (angular & 2 ? sine : cosine), radius * (angular & 2 ? cosine : sine)}};
}

// A thread takes a block, which makes two doubles or four floats.
template <class T>
KERNEL draw(AnyArray out, int64 count, Stream stream, double shift, double scale, bool normal) {
    constexpr int PAIRS = 8 / sizeof(T);
    FOR_THREADS(number, (count + 2 * PAIRS - 1) / (2 * PAIRS)) {
        const auto words = stream.block(number);
        for (int pair = 0; pair < PAIRS; pair++) {
            const uint64 low = PAIRS == 2 ? words[pair] : half_of(words, 0);
            const uint64 high = PAIRS == 2 ? words[2 + pair] : half_of(words, 1);
            Pack<T, 2> x = {{fraction<T>(low), fraction<T>(high)}};
            if (normal) x = normal_pair<T>(low, high);
            for (int half = 0; half < 2; half++) {
                const int64 item = (2 * number + half) * PAIRS + pair;
                if (item < count) out.write(item, times(x[half], T(scale)) + T(shift));
            }
        }
    }
}

KERNEL integers(int64* out, int64 count, Stream stream, int64 lowest, int64 highest) {
    const uint64 span = uint64(highest) - uint64(lowest) + 1;
    FOR_THREADS(item, count) {
        const auto words = stream.block(item);
        const uint64 high = half_of(words, 1), below = __umul64hi(half_of(words, 0), span);
        const uint64 scaled = __umul64hi(high, span) + (high * span + below < below);
        out[item] = uint64(lowest) + (span ? scaled : high);
    }
}

KERNEL bernoulli(AnyArray out, int64 count, Stream stream, double p) {
    FOR_THREADS(item, count) out.write(item, float(stream.succeeds(item, p)));
}

// The arrays hold `columns` of each row, and `rows` from `first` on, of matrices of trials (all_rows, width).
struct Window {
    int64 stride, columns, first, rows, all_rows, width;
};

template <class T>
KERNEL dropout(AnyArray out, AnyArray x, int64 count, Window window, Stream stream, double p) {
    const T scale = p < 1 ? 1 / (1 - p) : 0;
    FOR_THREADS(item, count) {
        const int64 row = item / window.columns, column = item % window.columns;
        const int64 trial_row = row / window.rows * window.all_rows + window.first + row % window.rows;
        const bool dropped = stream.succeeds(trial_row * window.width + column, p);
        const int64 offset = row * window.stride + column;
        out.write(offset, x.read<T>(offset) * (dropped ? 0 : scale));
    }
}
