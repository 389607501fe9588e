// Floating-point functions beyond the C library's. Those that a GPU approximates are as exact here as the host's.
#pragma once

#include <limits>
#include <math.h>

#include "basics.h"

// Macros, because glibc declares these names and does not export them.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __exp10f(x) powf(10.0f, x)
#define __sincosf(x, sine, cosine) emulator::sine_and_cosine(x, sine, cosine)
#define __isnanf(x) __builtin_isnan(float(x))
#define __isinff(x) __builtin_isinf(float(x))

namespace emulator {

EMULATOR_INLINE void sine_and_cosine(float angle, float * sine, float * cosine) {
    *sine = sinf(angle);
    *cosine = cosf(angle);
}

// As the conversion instructions do: out of range gives the nearest limit, and NaN gives 0.
template <typename Integer>
inline Integer saturated(double whole) {
    constexpr Integer lowest = std::numeric_limits<Integer>::min(), highest = std::numeric_limits<Integer>::max();
    return whole != whole ? 0 : whole <= double(lowest) ? lowest : whole >= double(highest) ? highest : Integer(whole);
}

} // namespace emulator

// With noexcept these agree with a C library that declares them too.
inline float rsqrtf(float x) noexcept { return float(1 / sqrt(double(x))); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }

EMULATOR_INLINE float rcbrtf(float x) { return 1 / cbrtf(x); }
EMULATOR_INLINE float normcdff(float x) { return float(erfc(-x * M_SQRT1_2) / 2); }
EMULATOR_INLINE float fdividef(float a, float b) { return a / b; }
EMULATOR_INLINE float __fdividef(float a, float b) { return a / b; }
// NaN stays NaN, where CUDA gives 0.
EMULATOR_INLINE float __saturatef(float x) { return x < 0 ? 0 : x > 1 ? 1 : x; }

EMULATOR_INLINE float __fadd_rn(float a, float b) { return a + b; }
EMULATOR_INLINE float __fsub_rn(float a, float b) { return a - b; }
EMULATOR_INLINE float __fmul_rn(float a, float b) { return a * b; }
EMULATOR_INLINE float __fdiv_rn(float a, float b) { return a / b; }
EMULATOR_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
EMULATOR_INLINE float __frcp_rn(float x) { return 1 / x; }
EMULATOR_INLINE float __fsqrt_rn(float x) { return sqrtf(x); }
EMULATOR_INLINE float __frsqrt_rn(float x) { return rsqrtf(x); }

#define EMULATOR_TO_INTEGER(name, From, To)                                          \
    EMULATOR_INLINE To name##_rn(From x) { return emulator::saturated<To>(rint(x)); }  \
    EMULATOR_INLINE To name##_rz(From x) { return emulator::saturated<To>(trunc(x)); } \
    EMULATOR_INLINE To name##_rd(From x) { return emulator::saturated<To>(floor(x)); } \
    EMULATOR_INLINE To name##_ru(From x) { return emulator::saturated<To>(ceil(x)); }

EMULATOR_TO_INTEGER(__float2int, float, int)
EMULATOR_TO_INTEGER(__float2ll, float, long long)
EMULATOR_TO_INTEGER(__float2uint, float, unsigned)
EMULATOR_TO_INTEGER(__float2ull, float, unsigned long long)
EMULATOR_TO_INTEGER(__double2int, double, int)

EMULATOR_INLINE float __int2float_rn(int x) { return float(x); }
EMULATOR_INLINE float __uint2float_rn(unsigned x) { return float(x); }
EMULATOR_INLINE float __ll2float_rn(long long x) { return float(x); }
EMULATOR_INLINE float __ull2float_rn(unsigned long long x) { return float(x); }
EMULATOR_INLINE float __double2float_rn(double x) { return float(x); }

EMULATOR_INLINE int __float_as_int(float value) { return same_bits<int>(value); }
EMULATOR_INLINE float __int_as_float(int bits) { return same_bits<float>(bits); }
EMULATOR_INLINE long long __double_as_longlong(double value) { return same_bits<long long>(value); }
EMULATOR_INLINE double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
