/* Vectors as wide as the instruction set being compiled for, and what C's operators do not do to them.
 *
 * Each operation `vname` picks `vname_f32` or `vname_f64` from the type of its argument, so that one body
 * serves every floating type: see template.h. A comparison gives a mask: all ones in the lanes where it
 * holds. Pointers need only their element's alignment.
 */
#ifndef LG_VECTOR_H
#define LG_VECTOR_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "narrow.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if defined(LG_GENERIC_VECTOR_BYTES) /* for testing another processor's shapes without its instructions */
#define VECTOR_BYTES LG_GENERIC_VECTOR_BYTES
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(operation) _mm256_##operation
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(operation) _mm_##operation
#else
#define VECTOR_BYTES 16
#endif

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA
#endif

#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline, unused))
/* A function so long that a call costs it little. Loops that are compiled for size share one copy. */
#ifdef __OPTIMIZE_SIZE__
#define LONG OUTLINED
#else
#define LONG INLINE
#endif
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Arrays of vectors stay in registers only if every loop over them is unrolled. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum { LANES_F32 = VECTOR_BYTES / 4, LANES_F64 = VECTOR_BYTES / 8 };

typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vf64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vi64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vnarrow __attribute__((vector_size(VECTOR_BYTES / 2))); /* LANES_F32 of them */

#define BY_SCALAR(name, x) _Generic((x), float: name##_f32, double: name##_f64)
#define BY_VECTOR(name, v) _Generic((v), vf32: name##_f32, vf64: name##_f64)
#define BY_POINTER(name, p) \
    _Generic(*(p), float: name##_f32, double: name##_f64, bfloat16: name##_bf16, float16: name##_f16)

/* Memory. 16-bit types are widened to float32 when loaded, and rounded when stored. The partial forms touch
 * only the first `count` elements (at least 1; more than a vector means a vector), and load zeros after. */
#define vload(p) BY_POINTER(vload, p)(p)
#define vstore(p, v) BY_POINTER(vstore, p)(p, v)
#define vload_partial(p, count) BY_POINTER(vload_partial, p)(p, count)
#define vstore_partial(p, v, count) BY_POINTER(vstore_partial, p)(p, v, count)
#define vstream(p, v) BY_POINTER(vstream, p)(p, v) /* an aligned vstore that may go past the caches */
#define load_scalar(p) BY_POINTER(load_scalar, p)(p)
#define store_scalar(p, x) BY_POINTER(store_scalar, p)(p, x)

/* Lane by lane. vmax and vmin give `b` if either is NaN; vmaximum and vminimum give NaN. */
#define vsplat(x) BY_SCALAR(vsplat, x)(x)
#define vselect(mask, a, b) BY_VECTOR(vselect, a)(mask, a, b)
#define vkeep(mask, v) BY_VECTOR(vkeep, v)(mask, v)                               /* else zero */
#define vkeep_first(v, count, other) BY_VECTOR(vkeep_first, v)(v, count, other) /* else the scalar `other` */
#define vmax(a, b) BY_VECTOR(vmax, a)(a, b)
#define vmin(a, b) BY_VECTOR(vmin, a)(a, b)
#define vmaximum(a, b) BY_VECTOR(vmaximum, a)(a, b)
#define vminimum(a, b) BY_VECTOR(vminimum, a)(a, b)
#define vabs(v) BY_VECTOR(vabs, v)(v)
#define vcopysign(v, sign) BY_VECTOR(vcopysign, v)(v, sign)
#define vsqrt(v) BY_VECTOR(vsqrt, v)(v)
#define vfma(a, b, c) BY_VECTOR(vfma, a)(a, b, c) /* with HAS_FMA, where one rounding must be certain */

/* Across lanes. vpermute fills lane i from lane sources[i], and vswap from lane i ^ distance: both are
 * quick only with constants. vreduce_max may or may not pass a NaN on. */
#define vlane_numbers(like) BY_VECTOR(vlane_numbers, like)()
#define vpermute(v, sources) BY_VECTOR(vpermute, v)(v, sources)
#define vswap(v, distance) BY_VECTOR(vswap, v)(v, distance)
#define vexchange(a, b, distance) BY_VECTOR(vexchange, *(a))(a, b, distance)
#define vtranspose(square) BY_VECTOR(vtranspose, *(square))(square)
#define vreduce_sum(v) BY_VECTOR(vreduce_sum, v)(v)
#define vreduce_max(v) BY_VECTOR(vreduce_max, v)(v)
#define vany(mask) vany_bits((vu64)(mask))

INLINE int vany_bits(vu64 mask) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(X86)
    return X86(movemask_ps)((vf32)mask) != 0;
#else
    uint64_t any = 0;
    UNROLLED for (int lane = 0; lane < LANES_F64; lane++) any |= mask[lane];
    return any != 0;
#endif
}

/* The first `size` bytes of a vector, where `size` is less than the whole. */
#if defined(__AVX512F__)
INLINE vu64 vload_bytes(const void *source, int64_t size) {
    return (vu64)_mm512_maskz_loadu_epi8((UINT64_C(1) << size) - 1, source);
}

INLINE void vstore_bytes(void *target, vu64 v, int64_t size) {
    _mm512_mask_storeu_epi8(target, (UINT64_C(1) << size) - 1, (__m512i)v);
}
#else
OUTLINED vu64 vload_pieces(const void *source, int64_t size) {
    vu64 v = {0};
    for (int64_t piece = VECTOR_BYTES / 2, done = 0; piece > 0; done += size & piece, piece /= 2)
        if (size & piece) memcpy((char *)&v + done, (const char *)source + done, piece);
    return v;
}

INLINE vu64 vload_bytes(const void *source, int64_t size) {
#if defined(__AVX2__)
    if (size % 4 == 0) {
        vi32 wanted = (vi32){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)size;
        return (vu64)_mm256_maskload_ps(source, (__m256i)wanted);
    }
#endif
    return vload_pieces(source, size);
}

/* AVX2 has a masked store too, but on AMD it is slower than this. */
LONG void vstore_bytes(void *target, vu64 v, int64_t size) {
    for (int64_t piece = VECTOR_BYTES / 2, done = 0; piece > 0; done += size & piece, piece /= 2)
        if (size & piece) memcpy((char *)target + done, (const char *)&v + done, piece);
}
#endif

/* As many of `size` bytes as fit in a vector, whatever they hold. */
INLINE vu64 vload_upto(const void *source, int64_t size) {
    if (UNLIKELY(size < VECTOR_BYTES)) return vload_bytes(source, size);
    vu64 v;
    memcpy(&v, source, sizeof v);
    return v;
}

INLINE void vstore_upto(void *target, vu64 v, int64_t size) {
    if (UNLIKELY(size < VECTOR_BYTES))
        vstore_bytes(target, v, size);
    else
        memcpy(target, &v, sizeof v);
}

/* One element of `size` bytes, in every lane. */
INLINE vu64 vrepeat(const void *source, int size) {
    uint64_t bits = 0;
    memcpy(&bits, source, size); /* every supported processor is little-endian */
    if (size == 4) return (vu64)((uint32_t)bits + (vu32){0});
    return bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size))) + (vu64){0};
}

#define LG_TEMPLATE "vector_body.h"
#include "template.h"

INLINE vf32 vwiden_bf16(vnarrow v) {
#if defined(__AVX512F__)
    return (vf32)((vu32)_mm512_cvtepu16_epi32((__m256i)v) << 16);
#elif defined(__AVX2__)
    return (vf32)((vu32)_mm256_cvtepu16_epi32((__m128i)v) << 16);
#else
    return (vf32)(__builtin_convertvector(v, vu32) << 16);
#endif
}

/* As bfloat16_from_float. */
LONG vnarrow vnarrow_bf16(vf32 v) {
    vu32 bits = (vu32)v;
    vu32 rounded = bits + 0x7fff + ((bits >> 16) & 1);
    vu32 halves = (vu32)vselect(v != v, (vf32)(bits | 0x400000), (vf32)rounded) >> 16;
#if defined(__AVX512F__)
    return (vnarrow)_mm512_cvtepi32_epi16((__m512i)halves);
#elif defined(__AVX2__)
    __m256i both = (__m256i)halves;
    return (vnarrow)_mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
#else
    return __builtin_convertvector(halves, vnarrow);
#endif
}

LONG vf32 vwiden_f16(vnarrow v) {
#if defined(__AVX512F__)
    return (vf32)_mm512_cvtph_ps((__m256i)v);
#elif defined(__F16C__)
    return (vf32)_mm256_cvtph_ps((__m128i)v);
#else
    vf32 wide = {0};
    for (int lane = 0; lane < LANES_F32; lane++) wide[lane] = float16_to_float((float16){v[lane]});
    return wide;
#endif
}

LONG vnarrow vnarrow_f16(vf32 v) {
#if defined(__AVX512F__)
    return (vnarrow)_mm512_cvtps_ph((__m512)v, 0);
#elif defined(__F16C__)
    return (vnarrow)_mm256_cvtps_ph((__m256)v, 0);
#else
    vnarrow narrow = {0};
    for (int lane = 0; lane < LANES_F32; lane++) narrow[lane] = float16_from_float(v[lane]).bits;
    return narrow;
#endif
}

typedef union {
    vu64 whole;
    vnarrow low_half;
} vhalves;

#define DEFINE_ACCESS(T, s)                                                                    \
    INLINE float load_scalar_##s(const T *source) { return T##_to_float(*source); }            \
    INLINE void store_scalar_##s(T *target, float x) { *target = T##_from_float(x); }          \
    INLINE vf32 vload_##s(const T *source) {                                                   \
        vnarrow narrow;                                                                        \
        memcpy(&narrow, source, sizeof narrow);                                                \
        return vwiden_##s(narrow);                                                             \
    }                                                                                          \
    INLINE void vstore_##s(T *target, vf32 v) {                                                \
        vnarrow narrow = vnarrow_##s(v);                                                       \
        memcpy(target, &narrow, sizeof narrow);                                                \
    }                                                                                          \
    INLINE void vstream_##s(T *target, vf32 v) { vstore_##s(target, v); }                      \
    INLINE vf32 vload_partial_##s(const T *source, int64_t count) {                            \
        if (LIKELY(count >= LANES_F32)) return vload_##s(source);                              \
        return vwiden_##s((vhalves){.whole = vload_bytes(source, 2 * count)}.low_half);        \
    }                                                                                          \
    INLINE void vstore_partial_##s(T *target, vf32 v, int64_t count) {                         \
        if (LIKELY(count >= LANES_F32))                                                        \
            vstore_##s(target, v);                                                             \
        else                                                                                   \
            vstore_bytes(target, (vhalves){.low_half = vnarrow_##s(v)}.whole, 2 * count);      \
    }

DEFINE_ACCESS(bfloat16, bf16)
DEFINE_ACCESS(float16, f16)
#undef DEFINE_ACCESS

#endif
