# Whether a kernel may use instructions beyond AVX-512's own (simd/extensions.h). It may not unless `isa`,
# from current_isa(), is AVX-512. A kernel call asks once.

cdef extern from "cpu/simd/extensions.h" nogil:
    ctypedef enum Bfloat16Unit "lg_bfloat16_unit":
        NO_UNIT "LG_NO_UNIT"
        DOT_UNIT "LG_DOT_UNIT"
        AMX "LG_AMX"


cdef bint has_vnni(int isa) noexcept nogil

cdef bint has_dot_unit(int isa) noexcept nogil

# The first call asks the system for the tiles, which makes every signal frame of the process larger: so ask
# only when about to use them.
cdef bint has_amx(int isa) noexcept nogil


cdef inline Bfloat16Unit bfloat16_unit_of(int isa) noexcept nogil:
    return AMX if has_amx(isa) else DOT_UNIT if has_dot_unit(isa) else NO_UNIT
