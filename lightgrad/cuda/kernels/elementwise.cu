// Elementwise kernels. The op is a run-time argument: the branch on it is uniform and costs little beside the
// memory traffic, and one compilation serves all ops.

// The unary and then the binary codes of lightgrad/_core/kernels/array.h, and one more.
enum Op {
    NEG, ABS, SIGN, RELU, FLOOR, CEIL, TRUNC, ROUND,
    EXP, LOG, SQRT, RSQRT, RECIPROCAL, SIN, COS, TANH, ERF, SIGMOID, SILU, GELU, GELU_TANH,
    EXPM1, LOG1P, SOFTPLUS, TAN, ASIN, ACOS, ATAN, SINH, COSH, LOG2, LOG10,
    ADD, SUB, MUL, DIV, POW, MAXIMUM, MINIMUM,
    RELU_BACKWARD, TANH_BACKWARD, SIGMOID_BACKWARD, SILU_BACKWARD, GELU_BACKWARD, GELU_TANH_BACKWARD,
    LEAKY_RELU, ELU, ELU_SLOPE, ATAN2, LOGADDEXP, REMAINDER, FLOOR_DIVIDE,
    EQ, NE, LT, LE, GT, GE,
    COPY
};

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

#define CASE(code, expression)                                        \
    case code:                                                        \
        FOR_LANES(lane) {                                             \
            [[maybe_unused]] const C a = left[lane], b = right[lane]; \
            left[lane] = C(expression);                               \
        }                                                             \
        break

// op(left, right), lane by lane. For the *_BACKWARD ops, `a` is the gradient.
template <class C, int N> DEVICE Pack<C, N> apply(int64 op, Pack<C, N> left, const Pack<C, N>& right) {
    switch (op) {
        CASE(NEG, -wrapping(a));
        CASE(SIGN, (a > 0) - (a < 0));
        CASE(RELU, a < 0 ? 0 : a);
        CASE(ADD, wrapping(a) + wrapping(b));
        CASE(SUB, wrapping(a) - wrapping(b));
        CASE(MUL, wrapping(a) * wrapping(b));
        CASE(POW, power(a, b));
        CASE(MAXIMUM, Maximum()(a, b));
        CASE(MINIMUM, Minimum()(a, b));
        CASE(EQ, a == b);
        CASE(NE, a != b);
        CASE(LT, a < b);
        CASE(LE, a <= b);
        CASE(GT, a > b);
        CASE(GE, a >= b);
    }
    if constexpr (is_integer<C>) {
        switch (op) { CASE(ABS, a < 0 ? -wrapping(a) : wrapping(a)); }
    } else {
        switch (op) {
            CASE(ABS, fabs(a));
            CASE(EXP, exp(a));
            CASE(LOG, log(a));
            CASE(SQRT, sqrt(a));
            CASE(RSQRT, 1 / sqrt(a));
            CASE(RECIPROCAL, 1 / a);
            CASE(SIN, sin(a));
            CASE(COS, cos(a));
            CASE(TANH, tanh(a));
            CASE(ERF, erf(a));
            CASE(SIGMOID, sigmoid(a));
            CASE(SILU, a * sigmoid(a));
            CASE(GELU, a * normal_cdf(a));
            CASE(GELU_TANH, a * gelu_tanh_gate(a));
            CASE(EXPM1, expm1(a));
            CASE(LOG1P, log1p(a));
            CASE(SOFTPLUS, (a < 0 ? 0 : a) + log1p(exp(-fabs(a))));
            CASE(TAN, tan(a));
            CASE(ASIN, asin(a));
            CASE(ACOS, acos(a));
            CASE(ATAN, atan(a));
            CASE(SINH, sinh(a));
            CASE(COSH, cosh(a));
            CASE(LOG2, log2(a));
            CASE(LOG10, log10(a));
            CASE(FLOOR, floor(a));
            CASE(CEIL, ceil(a));
            CASE(TRUNC, trunc(a));
            CASE(ROUND, rint(a));
            CASE(ELU, a <= 0 ? b * expm1(a) : a);
            CASE(ELU_SLOPE, a <= 0 ? b * exp(a) : 1);
            CASE(ATAN2, atan2(a, b));
            CASE(LOGADDEXP, Maximum()(a, b) + log1p(exp(a == b ? C(0) : -fabs(a - b))));
            CASE(REMAINDER, floored_remainder(a, b));
            CASE(FLOOR_DIVIDE, floored_quotient(a, b));
            CASE(LEAKY_RELU, a > 0 ? a : a * b);
            CASE(DIV, a / b);
            CASE(RELU_BACKWARD, b <= 0 ? 0 : a);
            CASE(TANH_BACKWARD, a * (1 - b * b));
            CASE(SIGMOID_BACKWARD, a * (1 - b) * b);
            CASE(SILU_BACKWARD, a * silu_slope(b));
            CASE(GELU_BACKWARD, a * gelu_slope(b));
            CASE(GELU_TANH_BACKWARD, a * gelu_tanh_slope(b));
        }
    }
    return left;
}

// An input is consecutive elements of type T, or else one element of any type that stands for a whole pack.
template <class T, int N> DEVICE Pack<Wide<T>, N> read_pack(AnyArray x, int64 offset, bool consecutive) {
    if (N > 1 && consecutive) return load<N>(static_cast<const T*>(x.data) + offset);
    const Wide<T> value = x.read<Wide<T>>(offset);
    Pack<Wide<T>, N> repeated;
    FOR_LANES(lane) repeated[lane] = value;
    return repeated;
}

// out = op(a, b), computed in Wide<T>; `b` is null for a unary op. The layout counts packs.
// With N = 1 the arrays have any types and strides.
template <class T, int N> KERNEL map(int64 op, Layout<3> layout, AnyArray out, AnyArray a, AnyArray b) {
    FOR_THREADS(item, layout.count) {
        const auto offsets = layout.offsets(item);
        const auto left = read_pack<T, N>(a, offsets[1], layout.strides[1][0] != 0);
        const auto right = b.data ? read_pack<T, N>(b, offsets[2], layout.strides[2][0] != 0) : left;
        const auto result = apply(op, left, right);
        if constexpr (N > 1)
            store(static_cast<T*>(out.data) + offsets[0], result);
        else
            out.write(offsets[0], result[0]);
    }
}

template <class T> KERNEL fill(Layout<1> layout, AnyArray out, T value) {
    FOR_THREADS(item, layout.count) out.write(layout.offsets(item)[0], value);
}

template <class T>
KERNEL where(Layout<4> layout, T* out, const boolean* condition, const T* a, const T* b) {
    FOR_THREADS(item, layout.count) {
        const auto offsets = layout.offsets(item);
        out[offsets[0]] = condition[offsets[1]] ? a[offsets[2]] : b[offsets[3]];
    }
}
