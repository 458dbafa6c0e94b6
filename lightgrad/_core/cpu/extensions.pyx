"""Finds what some processors add to AVX-512: VNNI, and a unit that multiplies bfloat16."""

import os

from lightgrad.errors import ArgumentError

from lightgrad._core.cpu.isa cimport current_isa


cdef extern from "simd/extensions.h" nogil:
    """
    #if defined(LG_COMPILER_HAS_EXTENSIONS) && defined(__linux__)
    #include <cpuid.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    static int lg_find_vnni(void) {
        unsigned eax, ebx, ecx, edx;
        return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_AVX512VNNI);
    }

    static int lg_find_bfloat16(void) {
        unsigned eax, ebx, ecx, edx;
        return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVX512BF16);
    }

    /* Intel's dot products of bfloat16 are no faster than its float32. */
    static int lg_find_dot_unit(void) { return lg_is_amd() && lg_find_bfloat16(); }

    /* Linux grants the tiles to all of a process's threads, and to its forks. It refuses if it is too old to
     * save them, or if a thread has a signal stack that is too small for them. */
    static int lg_obtain_amx(void) {
        enum { AMX_BF16_TILE_INT8 = 1 << 22 | 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
        unsigned eax, ebx, ecx, edx;
        if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (~edx & AMX_BF16_TILE_INT8)) return 0;
        return lg_find_bfloat16() && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
    }
    #else
    static int lg_find_vnni(void) { return 0; }
    static int lg_find_dot_unit(void) { return 0; }
    static int lg_obtain_amx(void) { return 0; }
    #endif
    """
    bint find_vnni "lg_find_vnni"()
    bint find_dot_unit "lg_find_dot_unit"()
    bint obtain_amx "lg_obtain_amx"()


cdef enum:
    AVX512 = 2
    UNASKED = -1

cdef int vnni = UNASKED, dot_unit = UNASKED, amx = UNASKED  # threads that ask at once get the same answer
cdef bint unit_allowed = True


cdef bint has_vnni(int isa) noexcept nogil:
    global vnni
    if isa == AVX512 and vnni == UNASKED:
        vnni = find_vnni()
    return isa == AVX512 and vnni


cdef bint has_dot_unit(int isa) noexcept nogil:
    global dot_unit
    if not unit_allowed or not has_vnni(isa):
        return False
    if dot_unit == UNASKED:
        dot_unit = find_dot_unit()
    return dot_unit


cdef bint has_amx(int isa) noexcept nogil:
    global amx
    if not unit_allowed or not has_vnni(isa):
        return False
    if amx == UNASKED:
        amx = obtain_amx()
    return amx


def bfloat16_unit():
    """What large products of bfloat16 run on, or None if they are widened to float32."""
    return (None, "avx512-bf16", "amx")[<int>bfloat16_unit_of(current_isa())]


def allow_bfloat16_unit(bint allowed):
    """Lets every CPU kernel use that unit, if there is one, or stops them. Returns the earlier setting."""
    global unit_allowed
    before, unit_allowed = unit_allowed, allowed
    return before


setting = os.environ.get("LIGHTGRAD_BF16_UNIT") or "1"
if setting not in ("0", "1"):
    raise ArgumentError(f"LIGHTGRAD_BF16_UNIT: {setting!r} is neither 0 nor 1")
unit_allowed = setting == "1"
