# Whether a kernel may use instructions beyond AVX-512's own (simd/extensions.h). Both are false unless `isa`,
# from current_isa(), is AVX-512. A kernel call asks once.

cdef bint has_vnni(int isa) noexcept nogil

# Tiles of int8 and bfloat16, with AVX512-BF16 and VNNI. The first call asks the system for them, which makes
# every signal frame of the process larger: so ask only when about to use them.
cdef bint has_amx(int isa) noexcept nogil
