/* AMX's product of tiles by AVX512-BF16's dot products, on operands that are laid out for AMX: a tile is
 * 16 vectors of 16 pairs of bfloat16. */

enum { DOTTED_ROWS = 8 };

/* Adds to DOTTED_ROWS rows of 32 sums, or with `afresh` replaces them. Each step along the depth takes that
 * many vectors of `a`, which are `a_step` vectors after those of the step before, and two tiles of `b`. */
static __attribute__((noinline)) void add_pair_dots(float *sums, int64_t stride, int afresh, const vf32 *a,
                                                    int64_t a_step, const vf32 *b, int64_t steps) {
    enum { TILE = 16, SUMS = 2 * DOTTED_ROWS };
    enum { RUN = 4 }; /* steps that are summed apart, since each product rounds the running sum */
    for (int64_t step = 0; step < steps; afresh = 0) {
        vf32 held[SUMS];
        UNROLLED for (int v = 0; v < SUMS; v++) held[v] = vsplat(0.f);
        for (const int64_t end = smaller(step + RUN, steps); step < end; step++, a += a_step, b += 2 * TILE) {
#pragma GCC unroll 2
            for (int pair = 0; pair < TILE; pair++) {
                UNROLLED for (int v = 0; v < SUMS; v++) {
                    const vf32 left = (vf32)_mm512_set1_ps(((const float *)(a + v / 2))[pair]);
                    __asm__("vdpbf16ps %2, %1, %0" : "+v"(held[v]) : "v"(left), "v"(b[v % 2 * TILE + pair]));
                }
            }
        }
        UNROLLED for (int v = 0; v < SUMS; v++) {
            float *to = sums + v / 2 * stride + v % 2 * TILE;
            vstore(to, afresh ? held[v] : held[v] + vload(to));
        }
    }
}
