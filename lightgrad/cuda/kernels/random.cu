// NumPy's PCG64 stream of uniform numbers, so that a seed gives the same numbers on both devices. Its state
// moves by an affine map modulo 2^128, so a thread can jump to its place in a few dozen multiplications.

struct uint128 {
    uint64 low, high;

    DEVICE uint128 operator+(uint128 other) const {
        const uint64 sum = low + other.low;
        return {sum, high + other.high + (sum < low)};
    }

    DEVICE uint128 operator*(uint128 other) const {
        return {low * other.low, __umul64hi(low, other.low) + low * other.high + high * other.low};
    }
};

struct Jump {
    uint128 factor, addend;

    DEVICE uint128 operator()(uint128 state) const { return state * factor + addend; }
    DEVICE Jump then(Jump next) const { return {factor * next.factor, next(addend)}; }

    DEVICE Jump times(uint64 count) const {
        Jump total = {{1, 0}, {0, 0}};
        for (Jump doubled = *this; count != 0; count >>= 1, doubled = doubled.then(doubled))
            if (count & 1) total = total.then(doubled);
        return total;
    }
};

struct Stream {
    uint128 state;
    Jump step;
};

DEVICE uint64 output_of(uint128 state) {
    const uint64 folded = state.high ^ state.low, rotation = state.high >> 58;
    return folded >> rotation | folded << (-rotation & 63);
}

// Each output of 64 bits makes one double in [0, 1), or two floats.
DEVICE void write_uniform(double* out, int64 draw, uint64 bits) { out[draw] = double(bits >> 11) * 0x1p-53; }

DEVICE void write_uniform(float* out, int64 draw, uint64 bits) {
    out[2 * draw] = float(unsigned(bits) >> 8) * 0x1p-24f;
    out[2 * draw + 1] = float(unsigned(bits >> 40)) * 0x1p-24f;
}

template <class T> KERNEL uniform(T* out, Stream stream, int64 draws) {
    const Jump turn = stream.step.times(uint64(gridDim.x) * blockDim.x);
    uint128 state = stream.step.times(uint64(blockIdx.x) * blockDim.x + threadIdx.x + 1)(stream.state);
    FOR_THREADS(draw, draws) {
        write_uniform(out, draw, output_of(state));
        state = turn(state);
    }
}
