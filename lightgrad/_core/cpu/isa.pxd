# 0 is baseline (SSE2 or NEON), 1 is avx2 and 2 is avx512. Another thread may change it, so a kernel call
# reads it once. simd/dispatch.h turns it into a table of micro-kernels.
cdef int chosen_isa


cdef inline int current_isa() noexcept nogil:
    return chosen_isa
