// Elementwise kernels. The op is a run-time argument: the branch on it is uniform and costs little beside the
// memory traffic, and one compilation serves all ops.

// The unary codes of codes.h, then the binary ones, and one more.
constexpr int BINARY = LG_UNARY_COUNT, COPY = BINARY + LG_BINARY_COUNT;

template <class Real> DEVICE Real normal_cdf(Real x) {
    return Real(0.5) * erf(x * Real(0.7071067811865476)) + Real(0.5);
}

template <class Real> DEVICE Real gelu_slope(Real x) {
    return normal_cdf(x) + x * exp(Real(-0.5) * x * x) * Real(0.3989422804014327);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative x. Here 2 u = LINEAR x + CUBIC x^3.
constexpr double LINEAR = 1.5957691216057308, CUBIC = LINEAR * 0.044715;

template <class Real> DEVICE Real gelu_tanh_gate(Real x) {
    return sigmoid(x * (Real(LINEAR) + Real(CUBIC) * x * x));
}

template <class Real> DEVICE Real gelu_tanh_slope(Real x) {
    const Real gate = gelu_tanh_gate(x);
    return gate + x * gate * (1 - gate) * (Real(LINEAR) + 3 * Real(CUBIC) * x * x);
}

// The common exponents are exact, as on the CPU.
template <class Real> DEVICE Real power(Real base, Real exponent) {
    if (exponent == 2) return base * base;
    if (exponent == 1) return base;
    if (exponent == 3) return base * base * base;
    if (exponent == Real(0.5)) return sqrt(base);
    if (exponent == Real(-0.5)) return 1 / sqrt(base);
    if (exponent == -1) return 1 / base;
    return pow(base, exponent);
}

// A negative power is a fraction, which truncates to zero, unless the base is 1 or -1.
DEVICE int64 power(int64 base, int64 exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint64 result = 1;
    for (uint64 square = base; exponent != 0; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return result;
}

// Whether fmod's result does not have the divisor's sign, as Python's has.
template <class Real> DEVICE bool against(Real rest, Real b) {
    return (rest < 0 && b > 0) || (rest > 0 && b < 0);
}

template <class Real> DEVICE Real floored_remainder(Real a, Real b) {
    const Real rest = fmod(a, b);
    return against(rest, b) ? rest + b : copysign(rest, b);
}

template <class Real> DEVICE Real floored_quotient(Real a, Real b) {
    if (b == 0) return a / b;
    const Real rest = fmod(a, b), quotient = (a - rest) / b - against(rest, b), below = floor(quotient);
    if (quotient == 0) return copysign(quotient, a / b);
    return quotient - below > Real(0.5) ? below + 1 : below;
}

// The ops, by their names in codes.h. Those that are not here are CUDA's functions of the same name.
// For the *_backward ops, `a` is the gradient.
namespace ops {

#define UNARY_OP(name, expression) \
    template <class C> DEVICE C name(C a) { return C(expression); }
#define BINARY_OP(name, expression) \
    template <class C> DEVICE C name(C a, C b) { return C(expression); }

UNARY_OP(neg, -wrapping(a))
UNARY_OP(abs, a < 0 ? C(-wrapping(a)) : a == 0 ? 0 : a)
UNARY_OP(sign, (a > 0) - (a < 0))
UNARY_OP(relu, a < 0 ? 0 : a)
UNARY_OP(round, rint(a))
UNARY_OP(rsqrt, 1 / sqrt(a))
UNARY_OP(reciprocal, 1 / a)
UNARY_OP(silu, a * sigmoid(a))
UNARY_OP(gelu, a * normal_cdf(a))
UNARY_OP(gelu_tanh, a * gelu_tanh_gate(a))
UNARY_OP(softplus, (a < 0 ? 0 : a) + log1p(exp(-fabs(a))))

BINARY_OP(add, wrapping(a) + wrapping(b))
BINARY_OP(sub, wrapping(a) - wrapping(b))
BINARY_OP(mul, wrapping(a) * wrapping(b))
BINARY_OP(div, a / b)
BINARY_OP(pow, power(a, b))
BINARY_OP(maximum, Maximum()(a, b))
BINARY_OP(minimum, Minimum()(a, b))
BINARY_OP(relu_backward, b <= 0 ? 0 : a)
BINARY_OP(tanh_backward, a * (1 - b * b))
BINARY_OP(sigmoid_backward, a * (1 - b) * b)
BINARY_OP(silu_backward, a * silu_slope(b))
BINARY_OP(gelu_backward, a * gelu_slope(b))
BINARY_OP(gelu_tanh_backward, a * gelu_tanh_slope(b))
BINARY_OP(elu, a <= 0 ? b * expm1(a) : a)
BINARY_OP(elu_slope, a <= 0 ? b * exp(a) : 1)
BINARY_OP(logaddexp, Maximum()(a, b) + log1p(exp(a == b ? C(0) : -fabs(a - b))))
BINARY_OP(remainder, floored_remainder(a, b))
BINARY_OP(floor_divide, floored_quotient(a, b))
BINARY_OP(eq, a == b)
BINARY_OP(ne, a != b)
BINARY_OP(lt, a < b)
BINARY_OP(le, a <= b)
BINARY_OP(gt, a > b)
BINARY_OP(ge, a >= b)

template <class C> DEVICE C clamp(C x, C lowest, C highest) { return minimum(maximum(x, lowest), highest); }

// Adding -0 keeps the product from being fused into the sum.
template <class C> DEVICE C add_product(C a, C b, C c) { return a + fma(b, c, C(-0.0)); }

template <class C> DEVICE C tanh_curvature(C a, C b, C y) { return a * b * (-2 * y); }
template <class C> DEVICE C sigmoid_curvature(C a, C b, C y) { return a * b * (1 - 2 * y); }

#define CASE(code, expression)                                        \
    case code:                                                        \
        FOR_LANES(lane) {                                             \
            [[maybe_unused]] const C a = left[lane], b = right[lane]; \
            left[lane] = expression;                                  \
        }                                                             \
        break;
#define UNARY_CASE(code, name) CASE(LG_##code, name(a))
#define BINARY_CASE(code, name) CASE(BINARY + LG_##code, name(a, b))

// op(left, right), lane by lane.
template <class C, int N> DEVICE Pack<C, N> apply(int64 op, Pack<C, N> left, const Pack<C, N>& right) {
    if (op == COPY) return left;
    if constexpr (is_integer<C>) {
        switch (op) { LG_INTEGER_UNARY_OPS(UNARY_CASE) LG_INTEGER_BINARY_OPS(BINARY_CASE) }
    } else {
        switch (op) { LG_UNARY_OPS(UNARY_CASE) LG_BINARY_OPS(BINARY_CASE) }
    }
    return left;
}

}  // namespace ops

// An array, or else a number of that array's type, which has come among the kernel's arguments.
struct Operand {
    AnyArray array;
    int64 bits;

    template <class C> DEVICE C read(int64 offset) const {
        if (array.data) return array.read<C>(offset);
#define READ(code, T, ...)                      \
    case LG_##code: {                           \
        T number;                               \
        memcpy(&number, &bits, sizeof number);  \
        return loaded_as<C>(number, LG_##code); \
    }
        switch (array.dtype) { LG_DTYPES(READ) }
#undef READ
        return 0;
    }
};

// An input is consecutive elements, or else one element that stands for a whole pack.
template <class C, int N> DEVICE Pack<C, N> read_pack(Operand x, int64 offset, bool consecutive) {
    Pack<C, N> values = {};
    if (N == 1 || !consecutive) {
        const C value = x.read<C>(offset);
        FOR_LANES(lane) values[lane] = value;
        return values;
    }
#define READ(code, T, ...)                                                            \
    case LG_##code: {                                                                 \
        const auto stored = pack_at<N>(static_cast<const T*>(x.array.data) + offset); \
        FOR_LANES(lane) values[lane] = loaded_as<C>(stored[lane], LG_##code);         \
    } break;
    switch (x.array.dtype) { LG_DTYPES(READ) }
    return values;
}

template <class C, int N> DEVICE void write_pack(AnyArray out, int64 offset, const Pack<C, N>& values) {
#define WRITE(code, T, ...)                                                   \
    case LG_##code: {                                                         \
        Pack<T, N> stored;                                                    \
        FOR_LANES(lane) stored[lane] = stored_as<T>(values[lane], LG_##code); \
        pack_at<N>(static_cast<T*>(out.data) + offset) = stored;              \
    } break;
    switch (out.dtype) { LG_DTYPES(WRITE) }
}

// out = op(a, b), computed in T, for arrays of any types. The layout counts packs.
template <class T, int N> ROOMY_KERNEL map(int64 op, Layout<3> layout, AnyArray out, Operand a, Operand b) {
    FOR_THREADS(item, layout.count) {
        const auto offsets = layout.offsets(item);
        const auto left = read_pack<T, N>(a, offsets[1], layout.strides[1][0] != 0);
        const auto right = read_pack<T, N>(b, offsets[2], layout.strides[2][0] != 0);
        write_pack(out, offsets[0], ops::apply(op, left, right));
    }
}

// The code after the ternary ones is that of `where`.
template <class C> KERNEL ternary(int64 op, Layout<4> layout, AnyArray out, Operand a, Operand b, Operand c) {
    FOR_THREADS(item, layout.count) {
        const auto offsets = layout.offsets(item);
        const C x = a.read<C>(offsets[1]), y = b.read<C>(offsets[2]), z = c.read<C>(offsets[3]);
        C result = x != 0 ? y : z;
#define TERNARY_CASE(code, name) \
    case LG_##code: result = ops::name(x, y, z); break;
        if constexpr (!is_integer<C>) switch (op) { LG_TERNARY_OPS(TERNARY_CASE) }
        out.write(offsets[0], result);
    }
}
