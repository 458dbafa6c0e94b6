/* Stand-ins for the entries of the kernel tables, which hand any entry's arguments to one function.
 *
 * On x86-64 and AArch64, integers and pointers travel in one series of registers and stack slots, and doubles
 * in another. So every kernel can be called, and stood in for, as a function of eight words and two doubles. */
#include <stdint.h>

#define LG_WORDS int64_t a, int64_t b, int64_t c, int64_t d, int64_t e, int64_t f, int64_t g, int64_t h
typedef int (*lg_any_kernel)(LG_WORDS, double x, double y);

static int (*lg_listener)(int entry, const int64_t *words, const double *reals);

static inline int lg_call_kernel(void *kernel, const int64_t *w, const double *reals) {
    return ((lg_any_kernel)kernel)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], reals[0], reals[1]);
}

/* The entry's number comes as a third double, which leaves the other arguments where they are. */
static __attribute__((noinline)) int lg_hear(LG_WORDS, double x, double y, double entry) {
    return lg_listener((int)entry, (int64_t[]){a, b, c, d, e, f, g, h}, (double[]){x, y});
}

#define LG_EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define LG_SIXTY_FOUR(X, n) \
    LG_EIGHT(X, n##0) LG_EIGHT(X, n##1) LG_EIGHT(X, n##2) LG_EIGHT(X, n##3) \
    LG_EIGHT(X, n##4) LG_EIGHT(X, n##5) LG_EIGHT(X, n##6) LG_EIGHT(X, n##7)
#define LG_OCTAL_ENTRIES(X) LG_SIXTY_FOUR(X, 00) LG_SIXTY_FOUR(X, 01) LG_EIGHT(X, 020) LG_EIGHT(X, 021)

#define LG_DEFINE_THUNK(n) \
    static int lg_thunk_##n(LG_WORDS, double x, double y) { return lg_hear(a, b, c, d, e, f, g, h, x, y, n); }
#define LG_LIST_THUNK(n) (void *)lg_thunk_##n,

LG_OCTAL_ENTRIES(LG_DEFINE_THUNK)
static void *lg_thunks[] = {LG_OCTAL_ENTRIES(LG_LIST_THUNK)};
enum { LG_THUNK_COUNT = sizeof lg_thunks / sizeof *lg_thunks };
