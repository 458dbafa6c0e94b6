// The part of CUDA C++ that lightgrad's kernels use, for g++.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "scheduler.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emulator::barrier(__LINE__)
#define __shfl_xor_sync(mask, value, distance) \
    emulator::exchange(mask, value, threadIdx.x ^ (distance), __LINE__)

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}

// Fibers switch only where they wait, so these are atomic.
inline void atomicMin(long long* place, long long value) { *place = value < *place ? value : *place; }

inline unsigned long long atomicCAS(unsigned long long* place, unsigned long long expected,
                                    unsigned long long value) {
    const unsigned long long old = *place;
    if (old == expected) *place = value;
    return old;
}

namespace emulator {

template <class T> T exchange(unsigned mask, T value, unsigned source_lane, int line) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shuffle(mask, bits, source_lane, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// A parameter's type as NumPy's kind and size. A pointer is an unsigned number.
struct Parameter {
    int kind, size;
};

template <class T> constexpr Parameter describe() {
    if (std::is_same_v<T, bool>) return {'b', sizeof(T)};
    if (std::is_floating_point_v<T>) return {'f', sizeof(T)};
    if (std::is_integral_v<T> && std::is_signed_v<T>) return {'i', sizeof(T)};
    return {std::is_class_v<T> ? 'V' : 'u', sizeof(T)};
}

template <auto kernel> struct Entry;

template <class... Types, void (*kernel)(Types...)> struct Entry<kernel> {
    static constexpr Parameter parameters[] = {describe<Types>()..., {0, 0}};

    template <std::size_t... position> static void call(void** arguments, std::index_sequence<position...>) {
        kernel(*static_cast<Types*>(arguments[position])...);
    }

    static void body(void** arguments) { call(arguments, std::index_sequence_for<Types...>()); }
};

}  // namespace emulator

#define EXPORT_KERNEL(number, ...)                                                                \
    extern "C" const emulator::Parameter* parameters_##number() {                                 \
        return emulator::Entry<__VA_ARGS__>::parameters;                                          \
    }                                                                                             \
    extern "C" const char* launch_##number(void** arguments, unsigned blocks, unsigned threads) { \
        return emulator::launch(emulator::Entry<__VA_ARGS__>::body, arguments, blocks, threads);  \
    }
