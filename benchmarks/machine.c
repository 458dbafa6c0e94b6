/* The machine's ceilings: multiply-adds in registers, and reads from memory. Built with -march=native. */
#include <stddef.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12 }; /* enough independent sums to hide the latency */

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));

/* Returns the number of operations. `sink` keeps the compiler from dropping them. */
double multiply_add(long steps, float *sink) {
    vector sums[CHAINS], factor = *sink + (vector){0};
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factor + (float)chain;
    for (long step = 0; step < steps; step++)
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
    for (int chain = 0; chain < CHAINS; chain++) *sink += sums[chain][0];
    return 2.0 * LANES * CHAINS * steps;
}

/* Returns the number of bytes read. Several streams keep more cache lines in flight than one. */
double read_memory(long count, float *values) {
    enum { STREAMS = 8 };
    long length = count / LANES / STREAMS;
    vector sums[STREAMS] = {0};
    for (long i = 0; i < length; i++)
        for (int stream = 0; stream < STREAMS; stream++) sums[stream] += ((vector *)values)[stream * length + i];
    for (int stream = 0; stream < STREAMS; stream++)
        for (int lane = 0; lane < LANES; lane++) values[0] += sums[stream][lane];
    return (double)sizeof(vector) * STREAMS * length;
}
