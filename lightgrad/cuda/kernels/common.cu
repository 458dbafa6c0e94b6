// What all kernels share. The launcher puts the core's codes.h and this file before each of the others.
//
// Nothing is included, so NVRTC needs no headers. A kernel with the parameters <T, N> works on elements of
// type T, N at a time: N elements fill 16 bytes where the data is aligned for that, and otherwise N is 1.
// Blocks have one axis and consist of whole warps. No kernel depends on the size of its grid.

using uint8 = unsigned char;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using float32 = float;
using float64 = double;
using uint64 = unsigned long long;
using boolean = unsigned char;  // as a tensor stores it: any byte but 0 is true

[[maybe_unused]] constexpr int WARP = 32;
constexpr int MAX_THREADS = 512;
constexpr int MAX_DIMS = 12;

#define DEVICE __device__ __forceinline__
// The launcher reads each kernel's parameter types from the text that follows this word.
#define KERNEL __global__ void __launch_bounds__(MAX_THREADS)
// 64 registers for float and else 128, where the assembler would spill some in order to run more blocks.
#define ROOMY_KERNEL __global__ void __launch_bounds__(MAX_THREADS, sizeof(T) == 4 ? 2 : 1)

// Element types

struct bfloat16 {
    unsigned short bits;

    bfloat16() = default;

    // Rounds to nearest, ties to even.
    DEVICE explicit bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
        const unsigned exact = __float_as_uint(x);
        bits = x != x ? 0x7fff : (exact + 0x7fff + (exact >> 16 & 1)) >> 16;
#endif
    }

    DEVICE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

struct float16 {
    unsigned short bits;

    float16() = default;

#ifdef __CUDA_ARCH__
    DEVICE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }

    DEVICE explicit operator float() const {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
        return wide;
    }
#else
    explicit float16(float x) : bits(__builtin_bit_cast(unsigned short, _Float16(x))) {}
    explicit operator float() const { return __builtin_bit_cast(_Float16, bits); }
#endif
};

template <class T> struct Widening { using type = T; };
template <> struct Widening<float16> { using type = float; };
template <> struct Widening<bfloat16> { using type = float; };

// The type that arithmetic on T is done in.
template <class T> using Wide = typename Widening<T>::type;

template <class T> constexpr bool is_integer = false;
template <> constexpr bool is_integer<int64> = true;

// Integers are added and multiplied as unsigned, where they wrap.
template <class Real> DEVICE Real wrapping(Real x) { return x; }
DEVICE uint64 wrapping(int64 x) { return x; }

template <class Real> DEVICE Real infinity() { return __uint_as_float(0x7f800000); }
template <class Real> DEVICE Real not_a_number() { return __uint_as_float(0x7fc00000); }
template <class Real> DEVICE Real sigmoid(Real x) { return 1 / (1 + exp(-x)); }

template <class Real> DEVICE Real silu_slope(Real x) {
    const Real gate = sigmoid(x);
    return gate * (1 + x * (1 - gate));
}

// Packs: N consecutive elements that move in one access

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T lanes[N];

    DEVICE T& operator[](int lane) { return lanes[lane]; }
    DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

#define FOR_LANES(lane) _Pragma("unroll") for (int lane = 0; lane < N; lane++)

template <int N, class T> DEVICE Pack<T, N>& pack_at(T* first) {
    return *reinterpret_cast<Pack<T, N>*>(first);
}

template <int N, class T> DEVICE const Pack<T, N>& pack_at(const T* first) {
    return *reinterpret_cast<const Pack<T, N>*>(first);
}

template <int N, class T> DEVICE Pack<Wide<T>, N> load(const T* source) {
    const Pack<T, N> stored = pack_at<N>(source);
    Pack<Wide<T>, N> values;
    FOR_LANES(lane) values[lane] = Wide<T>(stored[lane]);
    return values;
}

template <int N, class T> DEVICE void store(T* target, const Pack<Wide<T>, N>& values) {
    Pack<T, N> rounded;
    FOR_LANES(lane) rounded[lane] = T(values[lane]);
    pack_at<N>(target) = rounded;
}

// A matrix whose rows hold consecutive elements.
template <class T> struct Rows {
    T* data;
    int64 stride;

    DEVICE T* operator[](int64 row) const { return data + row * stride; }
};

// (batch, seq, heads, head_dim) or (batch, heads, seq, head_dim), with consecutive elements on the last axis.
template <class T> struct Heads {
    T* data;
    int64 strides[3];

    DEVICE T* at(int64 i, int64 j, int64 k) const {
        return data + i * strides[0] + j * strides[1] + k * strides[2];
    }
};

// Dividing work

// Items shared among the blocks, and among all threads of the grid.
#define FOR_BLOCKS(item, count) for (int64 item = blockIdx.x; item < (count); item += gridDim.x)
#define FOR_THREADS(item, count)                                                    \
    for (int64 item = int64(blockIdx.x) * blockDim.x + threadIdx.x; item < (count); \
         item += int64(gridDim.x) * blockDim.x)

// The first column of each pack of a row, shared among the threads of a block.
#define FOR_PACKS(column, columns) \
    for (int64 column = threadIdx.x * N; column < (columns); column += blockDim.x * N)

// Reductions

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};

// Maximum and Minimum pass NaN on.
struct Maximum {
    template <class T> DEVICE T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

struct Minimum {
    template <class T> DEVICE T operator()(T a, T b) const { return a < b || a != a ? a : b; }
};

// Combines one value from each thread of the block, in a fixed order, and gives every thread the result.
template <class T, class Combine> DEVICE T block_reduce(T value, Combine combine) {
    __shared__ T of_warp[MAX_THREADS / WARP];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    if (blockDim.x == WARP) return value;

    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();  // every warp has written
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();  // every warp has read, so the next call may write
    return value;
}

// The two numbers that define a softmax. They stay apart because a large maximum would round the sum away.
template <class Real> struct Normalizer {
    Real maximum;
    Real sum;  // of exp(x - maximum); 0 if every x is -infinity
};

// One pass over a row, in which each thread rescales its sum whenever its maximum grows.
// `read(column)` gives a pack.
template <class Real, int N, class Read> DEVICE Normalizer<Real> normalizer_of(int64 columns, Read read) {
    const auto finite_or_zero = [](Real maximum) { return maximum == -infinity<Real>() ? 0 : maximum; };
    Real maximum = -infinity<Real>(), sum = 0;
    FOR_PACKS(column, columns) {
        const Pack<Real, N> x = read(column);
        const Real before = maximum;
        FOR_LANES(lane) maximum = fmax(maximum, x[lane]);  // a NaN is skipped here, but reaches the sum
        const Real shift = finite_or_zero(maximum);
        sum *= exp(before - shift);
        FOR_LANES(lane) sum += exp(x[lane] - shift);
    }
    const Real overall = block_reduce(maximum, Maximum());
    return {overall, block_reduce(sum * exp(maximum - finite_or_zero(overall)), Sum())};
}

// log(normalizer.sum). Where the maximum's own 1 has rounded the others away, they are summed again alone.
template <class Real, int N, class Read>
DEVICE Real log_sum_of(Normalizer<Real> normalizer, int64 columns, Read read) {
    if (!(normalizer.sum >= 1 && normalizer.sum < Real(1.0078125))) return log(normalizer.sum);
    Real others = 0;
    FOR_PACKS(column, columns) {
        const Pack<Real, N> x = read(column);
        FOR_LANES(lane) others += x[lane] == normalizer.maximum ? 0 : exp(x[lane] - normalizer.maximum);
    }
    return log1p(block_reduce(others, Sum()));
}

// grad - exp(y) total, for a log-probability y, without losing what the probability lacks of 1.
template <class Real> DEVICE Real log_softmax_gradient(Real grad, Real y, Real total) {
    return y > Real(-0.5) ? (grad - total) - expm1(y) * total : grad - exp(y) * total;
}

// Bad indices

// The first bad index since the host last looked.
struct Fault {
    uint64 complaint;  // the host's number for the message; 0 while there is no fault
    int64 index, size;
};

struct IndexGuard {
    Fault* fault;
    int64 complaint;
    int64 lowest, size;

    // Whether the index may be used. If not, the host will hear of it.
    DEVICE bool admits(int64 index) const {
        if (lowest <= index && index < size) return true;
        if (atomicCAS(&fault->complaint, uint64(0), uint64(complaint)) == 0) {
            fault->index = index;
            fault->size = size;
        }
        return false;
    }
};

// Arrays of any type and layout

template <class T> constexpr bool is_floating = T(0.5) != T(0);
template <> constexpr bool is_floating<bfloat16> = true;
template <> constexpr bool is_floating<float16> = true;

// These two need the type's code, which alone tells a boolean from a uint8.
template <class Compute, class T> DEVICE Compute loaded_as(T stored, int code) {
    return code == LG_BOOL ? Compute(Wide<T>(stored) != 0) : Compute(Wide<T>(stored));
}

template <class T, class Compute> DEVICE T stored_as(Compute value, int code) {
    if constexpr (is_floating<T>)
        return T(Wide<T>(value));
    else
        return code == LG_BOOL ? value != 0 : T(int64(value));
}

// An array whose element type is known only at run time.
struct AnyArray {
    void* data;
    int64 dtype;

    template <class Compute> DEVICE Compute read(int64 offset) const {
#define READ(code, T, ...) \
    case LG_##code: return loaded_as<Compute>(static_cast<const T*>(data)[offset], LG_##code);
        switch (dtype) { LG_DTYPES(READ) }
#undef READ
        return 0;
    }

    template <class Compute> DEVICE void write(int64 offset, Compute value) const {
#define WRITE(code, T, ...) \
    case LG_##code: static_cast<T*>(data)[offset] = stored_as<T>(value, LG_##code); break;
        switch (dtype) { LG_DTYPES(WRITE) }
#undef WRITE
    }
};

// One shape, and the strides of several arrays over it. Axis 0 is the innermost, and there is at least one.
template <int ARRAYS> struct Layout {
    int64 count, ndim;
    int64 shape[MAX_DIMS];
    int64 strides[ARRAYS][MAX_DIMS];

    // Where each array keeps the item with this number.
    DEVICE Pack<int64, ARRAYS> offsets(int64 item) const {
        constexpr int N = ARRAYS;
        Pack<int64, N> result = {};
        // Unrolled, so that the layout is read where it is and not copied to each thread's stack.
#pragma unroll
        for (int axis = 0; axis < MAX_DIMS; axis++) {
            const bool outermost = axis == ndim - 1;
            const int64 outer = outermost ? 0 : uint64(item) / uint64(shape[axis]);
            const int64 position = item - outer * shape[axis];
            FOR_LANES(array) result[array] += position * strides[array][axis];
            if (outermost) break;
            item = outer;
        }
        return result;
    }
};
