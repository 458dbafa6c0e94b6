/* What an inner loop sees of an array: two axes of it. */
#ifndef LG_PLANE_H
#define LG_PLANE_H

#include <stdint.h>

typedef struct {
    char *data;
    int64_t row_stride, stride; /* in bytes */
} lg_plane;

/* planes[0] is the output and the inputs follow; there is at least one row. Unless its table says otherwise,
 * a loop needs each row of the output to be consecutive, and each row of an input to be consecutive or one
 * value, with stride 0. */
typedef void (*lg_loop)(const lg_plane *planes, int64_t rows, int64_t columns);

/* Works on the items [start, stop), usually rows, of a struct of arguments that its table names. */
typedef void (*lg_range_loop)(void *arguments, int64_t start, int64_t stop);

static inline void *lg_row(const lg_plane *plane, int64_t row) {
    return plane->data + row * plane->row_stride;
}

/* For a loop whose output either is an input or does not overlap it. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* vectorising is allowed, not demanded */
#define LG_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define LG_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* The same, where the few iterations after the last whole vector need not be written out one by one. */
#ifdef __clang__
#define LG_COMPACT LG_INDEPENDENT
#else
#define LG_COMPACT LG_INDEPENDENT _Pragma("GCC unroll 1")
#endif

#endif
