/* How a module finds its micro-kernels. simd/x.c is compiled once per instruction set, with LG_ISA set to
 * its name, and each copy defines one table of function pointers.
 *
 *   simd/x.h   typedef struct { ... } lg_x_table;
 *              LG_DECLARE_TABLES(lg_x_table, lg_x)
 *
 *   simd/x.c   const lg_x_table LG_TABLE(lg_x) = { ... };
 *
 *   x.pyx      cdef extern from "simd/x.h" nogil:
 *                  const lg_x_table* lg_x_for(int isa)
 *              table = lg_x_for(current_isa())
 */
#ifndef LG_DISPATCH_H
#define LG_DISPATCH_H

#define LG_PASTE_TOKENS(a, b) a##_##b
#define LG_PASTE(a, b) LG_PASTE_TOKENS(a, b)

#define LG_TABLE(name) LG_PASTE(name, LG_ISA)

#ifdef __x86_64__
#define LG_DECLARE_TABLES(type, name)                                                                     \
    extern __attribute__((visibility("hidden"))) const type name##_baseline, name##_avx2, name##_avx512;  \
    static inline const type *name##_for(int isa) {                                                       \
        return isa == 2 ? &name##_avx512 : isa == 1 ? &name##_avx2 : &name##_baseline;                    \
    }
#else
#define LG_DECLARE_TABLES(type, name)                                                                     \
    extern __attribute__((visibility("hidden"))) const type name##_baseline;                              \
    static inline const type *name##_for(int isa) {                                                       \
        (void)isa;                                                                                        \
        return &name##_baseline;                                                                          \
    }
#endif

#endif
