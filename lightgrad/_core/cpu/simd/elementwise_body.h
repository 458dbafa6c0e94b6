/* Floating-point elementwise loops, for one type. */

/* Up to `n` elements of an input row from column `i` on, or the row's one value. */
INLINE vreal NAME(read)(const char *row, int varies, int64_t i, int64_t n) {
    return varies ? vload_partial((const real *)row + i, n) : vsplat(*(const real *)row);
}

INLINE void NAME(map_vector)(char *out, const char *a, int a_varies, const char *b, int b_varies, int64_t i,
                             int64_t n, Cost cost, vreal (*function)(vreal, vreal)) {
    if (cost >= SLOW) {
        prefetch_after((real *)out + i);
        prefetch_after((const real *)a + i * a_varies);
        if (b != a) prefetch_after((const real *)b + i * b_varies);
    }
    vreal result = function(NAME(read)(a, a_varies, i, n), NAME(read)(b, b_varies, i, n));
    vstore_partial((real *)out + i, result, n);
}

/* The compiler moves the tests out of the loop where `function` is cheap enough to feel them. */
INLINE void NAME(map_row)(char *out, const char *a, int a_varies, const char *b, int b_varies,
                          int64_t columns, Cost cost, vreal (*function)(vreal, vreal)) {
    int64_t done = 0;
    if (cost == ONE_INSTRUCTION && a_varies && b_varies) {
        for (; done + 4 * LANES <= columns; done += 4 * LANES) {
            UNROLLED for (int v = 0; v < 4 * LANES; v += LANES) {
                vreal result = function(vload((const real *)a + done + v), vload((const real *)b + done + v));
                vstore((real *)out + done + v, result);
            }
        }
    }
#ifdef __OPTIMIZE_SIZE__ /* FOR_VECTORS then tests each vector's length, which a quick op would feel */
    for (; cost < SLOW && done + LANES <= columns; done += LANES)
        NAME(map_vector)(out, a, a_varies, b, b_varies, done, LANES, cost, function);
#endif
    if (cost == RARE) {
        for (; done < columns; done += LANES)
            NAME(map_vector)(out, a, a_varies, b, b_varies, done, columns - done, cost, function);
        return;
    }
    FOR_VECTORS(i, n, done, columns, NAME(map_vector)(out, a, a_varies, b, b_varies, i, n, cost, function););
}

INLINE void NAME(map)(const lg_plane *planes, int64_t rows, int64_t columns, int inputs, Cost cost,
                      vreal (*function)(vreal, vreal)) {
    char *out = planes[0].data;
    const char *a = planes[1].data, *b = planes[inputs].data;
    const int a_varies = planes[1].stride != 0, b_varies = planes[inputs].stride != 0;
    for (;;) {
        NAME(map_row)(out, a, a_varies, b, b_varies, columns, cost, function);
        if (--rows == 0) return;
        out += planes[0].row_stride;
        a += planes[1].row_stride;
        b += planes[inputs].row_stride;
    }
}

INLINE void NAME(map_three)(const lg_plane *planes, int64_t rows, int64_t columns,
                            vreal (*function)(vreal, vreal, vreal)) {
    const lg_plane a = planes[1], b = planes[2], c = planes[3];
    for (int64_t row = 0; row < rows; row++) {
        real *out = lg_row(&planes[0], row);
        FOR_VECTORS(i, n, 0, columns, {
            vreal result = function(NAME(read)(lg_row(&a, row), a.stride != 0, i, n),
                                    NAME(read)(lg_row(&b, row), b.stride != 0, i, n),
                                    NAME(read)(lg_row(&c, row), c.stride != 0, i, n));
            vstore_partial(out + i, result, n);
        });
    }
}

#define TERNARY(name, first, second, third, expression)                                         \
    INLINE vreal NAME(name##_of)(vreal first, vreal second, vreal third) { return expression; } \
    static void NAME(name)(const lg_plane *planes, int64_t rows, int64_t columns) {             \
        NAME(map_three)(planes, rows, columns, NAME(name##_of));                                \
    }
#define DEFINE_MAP(name, inputs, cost, first, second, expression)                   \
    INLINE vreal NAME(name##_of)(vreal first, vreal second) { return expression; }  \
    static void NAME(name)(const lg_plane *planes, int64_t rows, int64_t columns) { \
        NAME(map)(planes, rows, columns, inputs, cost, NAME(name##_of));            \
    }
#define UNARY(name, expression) DEFINE_MAP(name, 1, QUICK, x, unused, expression)
#define SLOW_UNARY(name, expression) DEFINE_MAP(name, 1, SLOW, x, unused, expression)
#define RARE_UNARY(name, expression) DEFINE_MAP(name, 1, RARE, x, unused, expression)
#define BINARY(name, first, second, expression) DEFINE_MAP(name, 2, QUICK, first, second, expression)
#define SLOW_BINARY(name, first, second, expression) DEFINE_MAP(name, 2, SLOW, first, second, expression)
#define RARE_BINARY(name, first, second, expression) DEFINE_MAP(name, 2, RARE, first, second, expression)
#define ARITHMETIC(name, expression, brief)                                                              \
    DEFINE_MAP(name, 2, ONE_INSTRUCTION, a, b, expression)                                               \
    static void NAME(name##_run)(void *out, const void *a, const void *b, int64_t count, int b_varies) { \
        if (count <= SHORT_RUN) return NAME(map_row)(out, a, 1, b, b_varies, count, QUICK, NAME(brief)); \
        NAME(map_row)(out, a, 1, b, b_varies, count, QUICK, NAME(name##_of));                            \
    }

INLINE vreal NAME(gelu_value)(vreal x) {
    vreal density;
    return x * vnormal_cdf(x, &density);
}

INLINE vreal NAME(gelu_slope)(vreal x) {
    vreal density, cdf = vnormal_cdf(x, &density);
    return cdf + x * density;
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative x; 2 u = LINEAR x + CUBIC x^3. */
#define LINEAR ((real)1.5957691216057308)
#define CUBIC ((real)(1.5957691216057308 * 0.044715))

INLINE vreal NAME(gelu_tanh_logit)(vreal x) { return x * (LINEAR + CUBIC * x * x); }

INLINE vreal NAME(gelu_tanh_slope)(vreal x) {
    /* The sigmoid and its complement, each without a subtraction, whose error x^3 would magnify. */
    vreal odds = vexp(-vabs(NAME(gelu_tanh_logit)(x)));
    vreal larger = 1 / (1 + odds), smaller = odds * larger;
    return vselect(x < 0, smaller, larger) + x * smaller * larger * (LINEAR + 3 * CUBIC * x * x);
}

INLINE vreal NAME(silu_slope)(vreal x) {
    vreal gate = vsigmoid(x);
    return gate * (1 + x * (1 - gate));
}

INLINE vreal NAME(vsoftplus_tail)(vreal x) { return vlog1p(vexp(-vabs(x))); }

/* As `vtimes`. Intel's processors take 60 ns over a product that meets a denormal, and 2 by way of
 * doubles. Gradients fade that far along a chain of small ops, whose runs are too short to feel the test. */
INLINE vreal NAME(steady_product)(vreal a, vreal b) {
#if REAL_BITS == 32 && defined(X86) && VECTOR_BYTES > 16
    const uint32_t tiny = (127 - 63) << 24; /* 2^-63, shifted past the sign */
    vmask is_tiny = (((vbits)a << 1) - 1 < tiny) | (((vbits)b << 1) - 1 < tiny); /* and not zero */
    if (LIKELY(!vany(is_tiny))) return NAME(vtimes)(a, b);
    typedef float vhalf __attribute__((vector_size(VECTOR_BYTES / 2)));
    union { vreal whole; vhalf halves[2]; } x = {a}, y = {b};
    UNROLLED for (int h = 0; h < 2; h++) {
        vf64 exact = X86(cvtps_pd)(x.halves[h]) * X86(cvtps_pd)(y.halves[h]);
        __asm__("" : "+v"(exact)); /* or the compiler would take the short way */
        x.halves[h] = X86(cvtpd_ps)(exact);
    }
    return x.whole;
#else
    return NAME(vtimes)(a, b);
#endif
}

UNARY(neg, -x)
UNARY(abs, vabs(x))
UNARY(sign, vkeep(x > 0, vconst(1)) - vkeep(x < 0, vconst(1)))
DEFINE_MAP(relu, 1, ONE_INSTRUCTION, x, unused, vmax(vconst(0), x))
UNARY(floor, NAME(vfloor)(x))
UNARY(ceil, NAME(vceil)(x))
UNARY(trunc, NAME(vtrunc)(x))
UNARY(round, NAME(vround)(x))
SLOW_UNARY(exp, vexp(x))
SLOW_UNARY(log, vlog(x))
UNARY(sqrt, vsqrt(x))
UNARY(rsqrt, 1 / vsqrt(x))
UNARY(reciprocal, 1 / x)
SLOW_UNARY(sin, vsin(x))
SLOW_UNARY(cos, vcos(x))
SLOW_UNARY(tanh, vtanh(x))
SLOW_UNARY(erf, verf(x))
SLOW_UNARY(sigmoid, vsigmoid(x))
SLOW_UNARY(silu, x * vsigmoid(x))
SLOW_UNARY(gelu, NAME(gelu_value)(x))
SLOW_UNARY(gelu_tanh, x * vsigmoid(NAME(gelu_tanh_logit)(x)))
RARE_UNARY(expm1, vexpm1(x))
RARE_UNARY(log1p, vlog1p(x))
RARE_UNARY(softplus, vmax(vconst(0), x) + NAME(vsoftplus_tail)(x))
RARE_UNARY(tan, vtan(x))
RARE_UNARY(asin, vasin(x))
RARE_UNARY(acos, vacos(x))
RARE_UNARY(atan, vatan(x))
RARE_UNARY(sinh, vsinh(x))
RARE_UNARY(cosh, vcosh(x))
RARE_UNARY(log2, vlog2(x))
RARE_UNARY(log10, vlog10(x))

ARITHMETIC(add, a + b, add_of)
ARITHMETIC(sub, a - b, sub_of)
ARITHMETIC(mul, a * b, steady_product)
ARITHMETIC(div, a / b, div_of)
BINARY(maximum, a, b, vmaximum(a, b))
BINARY(minimum, a, b, vminimum(a, b))
DEFINE_MAP(relu_backward, 2, ONE_INSTRUCTION, grad, y, vkeep(~(y <= 0), grad))
BINARY(tanh_backward, grad, y, grad * (1 - y * y))
BINARY(sigmoid_backward, grad, y, grad * (1 - y) * y)
SLOW_BINARY(silu_backward, grad, x, grad * NAME(silu_slope)(x))
SLOW_BINARY(gelu_backward, grad, x, grad * NAME(gelu_slope)(x))
SLOW_BINARY(gelu_tanh_backward, grad, x, grad * NAME(gelu_tanh_slope)(x))
RARE_BINARY(elu, x, alpha, vselect(x <= 0, alpha * vexpm1(vkeep(x <= 0, x)), x))
RARE_BINARY(elu_slope, x, alpha, vselect(x <= 0, alpha * vexp(x), vconst(1)))
RARE_BINARY(atan2, y, x, vatan2(y, x))
RARE_BINARY(logaddexp, a, b, vmaximum(a, b) + NAME(vsoftplus_tail)(vkeep(a != b, a - b)))
RARE_BINARY(remainder, a, b, NAME(vremainder)(a, b))
RARE_BINARY(floor_divide, a, b, NAME(vfloor_divide)(a, b))

TERNARY(clamp, x, lowest, highest, vmin(highest, vmax(lowest, x)))
TERNARY(add_long_product, a, b, c, a + NAME(vtimes)(b, c))
TERNARY(add_short_product, a, b, c, a + NAME(steady_product)(b, c))
TERNARY(tanh_curvature, a, b, y, a * b * (-2 * y))
TERNARY(sigmoid_curvature, a, b, y, a * b * (1 - 2 * y))

static void NAME(add_product)(const lg_plane *planes, int64_t rows, int64_t columns) {
    (rows * columns <= SHORT_RUN ? NAME(add_short_product) : NAME(add_long_product))(planes, rows, columns);
}

UNARY(identity, x)
UNARY(square, x * x)
UNARY(cube, x * x * x)
UNARY(inverse_square, 1 / (x * x))
RARE_BINARY(any_power, a, b, vpow(a, b))

static lg_loop NAME(loop_for_exponent)(real exponent) {
    if (exponent == 2) return NAME(square);
    if (exponent == 1) return NAME(identity);
    if (exponent == 3) return NAME(cube);
    if (exponent == 0.5) return NAME(sqrt);
    if (exponent == -0.5) return NAME(rsqrt);
    if (exponent == -1) return NAME(reciprocal);
    if (exponent == -2) return NAME(inverse_square);
    return NAME(any_power);
}

static void NAME(pow)(const lg_plane *planes, int64_t rows, int64_t columns) {
    const lg_plane *exponent = &planes[2];
    int constant = exponent->stride == 0 && exponent->row_stride == 0;
    lg_loop loop = constant ? NAME(loop_for_exponent)(*(const real *)exponent->data) : NAME(any_power);
    loop(planes, rows, columns);
}

#undef DEFINE_MAP
#undef TERNARY
#undef UNARY
#undef SLOW_UNARY
#undef RARE_UNARY
#undef BINARY
#undef SLOW_BINARY
#undef RARE_BINARY
#undef ARITHMETIC
#undef LINEAR
#undef CUBIC
