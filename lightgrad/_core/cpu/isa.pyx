"""Which instruction set the CPU kernels use: the widest that works, unless LIGHTGRAD_ISA names another."""

import os

from lightgrad.errors import ArgumentError


cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>

    /* An instruction set needs the processor to have it and the system to save its registers. */
    static int lg_widest_isa(void) {
        const unsigned avx_features = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
        const unsigned avx512_features = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
        const unsigned avx_registers = 0x06, avx512_registers = 0xe6;
        unsigned eax, ebx, ecx, edx, saved;
        if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & avx_features) != avx_features) return 0;
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
        if ((saved & avx_registers) != avx_registers) return 0;
        if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !(ebx & bit_AVX2)) return 0;
        if ((ebx & avx512_features) != avx512_features) return 1;
        return (saved & avx512_registers) == avx512_registers ? 2 : 1;
    }
    #else
    static int lg_widest_isa(void) { return 0; }
    #endif
    """
    int widest_isa "lg_widest_isa"()


cdef tuple NAMES = ("baseline", "avx2", "avx512")
cdef int widest = widest_isa()
chosen_isa = widest


cdef int choose(object name, str source) except -1:
    global chosen_isa
    available = available_isas()
    if name not in available:
        fault = "does not run on this machine" if name in NAMES else "is not an instruction set"
        raise ArgumentError(f"{source}: {name!r} {fault}; choose from {', '.join(available)}")
    chosen_isa = available.index(name)
    return 0


def available_isas():
    """The instruction sets that this machine runs, narrowest first."""
    return list(NAMES[:widest + 1])


def get_isa():
    """The instruction set in use."""
    return NAMES[chosen_isa]


def set_isa(name):
    """Switches every CPU kernel, in every thread, to one of `available_isas()`."""
    choose(name, "set_isa")


if os.environ.get("LIGHTGRAD_ISA"):
    choose(os.environ["LIGHTGRAD_ISA"], "LIGHTGRAD_ISA")
