/* Instructions that only some processors with AVX-512 have. Code that uses them goes in the AVX-512 copy of a
 * simd/x.c, under `#ifdef LG_EXTENSIONS`, in functions with a `target` attribute. extensions.pxd says when
 * those may be called. */
#ifndef LG_EXTENSIONS_H
#define LG_EXTENSIONS_H

/* What multiplies bfloat16 faster than float32: AVX512-BF16's dot products of pairs, or AMX's tiles. Both sum
 * in float32, and take denormals as zero. */
typedef enum { LG_NO_UNIT, LG_DOT_UNIT, LG_AMX } lg_bfloat16_unit;

#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define LG_COMPILER_HAS_EXTENSIONS
#endif

#ifdef __x86_64__
#define lg_is_amd() __builtin_cpu_is("amd")
#else
#define lg_is_amd() 0
#endif

/* AMD's cores read memory fastest as one long stream. Intel's need several side by side. */
#define lg_prefers_one_stream() lg_is_amd()

#if defined(LG_COMPILER_HAS_EXTENSIONS) && defined(__AVX512F__)
#define LG_EXTENSIONS

#include <stdint.h>

/* AMX has eight tile registers, here all of 16 rows of 64 bytes. A thread sets those shapes before it uses
 * them, and releases them after, so that the system need not save them. */
static inline void lg_tiles_begin(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

static inline void lg_tiles_end(void) { __asm__ volatile("tilerelease"); }

/* Tiles are named by literal digits, and strides are in bytes. GCC's own intrinsic for a load does not say
 * that it reads memory, so the stores before it could be dropped. */
#define LG_TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define LG_TILE_READ(instruction, tile, from, stride) \
    __asm__ volatile(instruction " (%0,%1), %%tmm" #tile : : "r"(from), "r"((int64_t)(stride)) : "memory")
#define LG_TILE_LOAD(tile, from, stride) LG_TILE_READ("tileloadd", tile, from, stride)
#define LG_TILE_STREAM(tile, from, stride) LG_TILE_READ("tileloaddt1", tile, from, stride) /* read once */
#define LG_TILE_STORE(tile, to, stride) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" : : "r"(to), "r"((int64_t)(stride)) : "memory")
/* sums += a @ b, by an instruction such as "tdpbf16ps" or "tdpbssd". */
#define LG_TILE_MULTIPLY(instruction, sums, a, b) \
    __asm__ volatile(instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

#endif
#endif
