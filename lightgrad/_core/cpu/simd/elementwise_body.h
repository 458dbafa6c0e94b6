/* Floating-point elementwise loops, for one type. */

/* Up to `n` elements of an input row from column `i` on, or the row's one value. */
INLINE vreal NAME(read)(const char *row, int varies, int64_t i, int64_t n) {
    return varies ? vload_partial((const real *)row + i, n) : vsplat(*(const real *)row);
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
    FOR_VECTORS(i, n, done, columns, {
        if (cost == SLOW) {
            prefetch_after((real *)out + i);
            prefetch_after((const real *)a + i * a_varies);
            if (b != a) prefetch_after((const real *)b + i * b_varies);
        }
        vreal result = function(NAME(read)(a, a_varies, i, n), NAME(read)(b, b_varies, i, n));
        vstore_partial((real *)out + i, result, n);
    });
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

#define DEFINE_MAP(name, inputs, cost, first, second, expression)                   \
    INLINE vreal NAME(name##_of)(vreal first, vreal second) { return expression; }  \
    static void NAME(name)(const lg_plane *planes, int64_t rows, int64_t columns) { \
        NAME(map)(planes, rows, columns, inputs, cost, NAME(name##_of));            \
    }
#define UNARY(name, expression) DEFINE_MAP(name, 1, QUICK, x, unused, expression)
#define SLOW_UNARY(name, expression) DEFINE_MAP(name, 1, SLOW, x, unused, expression)
#define BINARY(name, first, second, expression) DEFINE_MAP(name, 2, QUICK, first, second, expression)
#define SLOW_BINARY(name, first, second, expression) DEFINE_MAP(name, 2, SLOW, first, second, expression)
#define ARITHMETIC(name, expression)                                                                     \
    DEFINE_MAP(name, 2, ONE_INSTRUCTION, a, b, expression)                                               \
    static void NAME(name##_run)(void *out, const void *a, const void *b, int64_t count, int b_varies) { \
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

UNARY(neg, -x)
UNARY(abs, vabs(x))
UNARY(sign, vkeep(x > 0, vconst(1)) - vkeep(x < 0, vconst(1)))
UNARY(relu, vmax(vconst(0), x))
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
SLOW_UNARY(expm1, vexpm1(x))
SLOW_UNARY(log1p, vlog1p(x))
SLOW_UNARY(softplus, vmax(vconst(0), x) + vlog1p(vexp(-vabs(x))))

ARITHMETIC(add, a + b)
ARITHMETIC(sub, a - b)
ARITHMETIC(mul, a * b)
ARITHMETIC(div, a / b)
BINARY(maximum, a, b, vmaximum(a, b))
BINARY(minimum, a, b, vminimum(a, b))
BINARY(leaky_relu, x, slope, vselect(x > 0, x, x * slope))
BINARY(relu_backward, grad, y, vkeep(~(y <= 0), grad))
BINARY(tanh_backward, grad, y, grad * (1 - y * y))
BINARY(sigmoid_backward, grad, y, grad * (1 - y) * y)
SLOW_BINARY(silu_backward, grad, x, grad * NAME(silu_slope)(x))
SLOW_BINARY(gelu_backward, grad, x, grad * NAME(gelu_slope)(x))
SLOW_BINARY(gelu_tanh_backward, grad, x, grad * NAME(gelu_tanh_slope)(x))

UNARY(identity, x)
UNARY(square, x * x)
UNARY(cube, x * x * x)
UNARY(inverse_square, 1 / (x * x))
SLOW_BINARY(any_power, a, b, vpow(a, b))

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
#undef UNARY
#undef SLOW_UNARY
#undef BINARY
#undef SLOW_BINARY
#undef ARITHMETIC
#undef LINEAR
#undef CUBIC
