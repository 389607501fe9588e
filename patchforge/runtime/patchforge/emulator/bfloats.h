// HIP's two bfloat16 types: __hip_bfloat16, which follows CUDA's, and the older hip_bfloat16.
#pragma once

#include "short_floats.h"

namespace emulator {

EMULATOR_ROUTINE uint16_t bfloat_from_float(float value) { return hip_bfloat16(value).data; }
EMULATOR_ROUTINE float float_from_bfloat(uint16_t bits) { return same_bits<float>(uint32_t(bits) << 16); }

} // namespace emulator

struct __hip_bfloat16_raw { unsigned short x; };

struct __hip_bfloat16 {
    uint16_t bits;

    __hip_bfloat16() = default;
    EMULATOR_INLINE __hip_bfloat16(float value) : bits(emulator::bfloat_from_float(value)) {}
    EMULATOR_INLINE __hip_bfloat16(__hip_bfloat16_raw raw) : bits(raw.x) {}

    template <typename Wide, std::enable_if_t<std::is_integral_v<Wide> || std::is_same_v<Wide, double>, int> = 0>
    EMULATOR_INLINE __hip_bfloat16(Wide value) : __hip_bfloat16(emulator::rounded_to_odd(double(value))) {}

    EMULATOR_INLINE operator float() const { return emulator::float_from_bfloat(bits); }
    EMULATOR_INLINE operator __hip_bfloat16_raw() const { return {bits}; }
};

struct alignas(4) __hip_bfloat162 {
    __hip_bfloat16 x, y;

    __hip_bfloat162() = default;
    EMULATOR_INLINE constexpr __hip_bfloat162(__hip_bfloat16 x, __hip_bfloat16 y) : x(x), y(y) {}
};

// Rounded to float first, as in HIP.
EMULATOR_INLINE __hip_bfloat16 __hfma(__hip_bfloat16 a, __hip_bfloat16 b, __hip_bfloat16 c) { return fmaf(a, b, c); }

EMULATOR_SHORT_FLOAT(__hip_bfloat16, __hip_bfloat162)
EMULATOR_SCALAR_OPERATORS(hip_bfloat16)
EMULATOR_OPPOSITE_COMPARISONS(hip_bfloat16)

EMULATOR_INLINE __hip_bfloat162 __hmax2(__hip_bfloat162 a, __hip_bfloat162 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
EMULATOR_INLINE __hip_bfloat162 __hmin2(__hip_bfloat162 a, __hip_bfloat162 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }

EMULATOR_INLINE float __bfloat162float(__hip_bfloat16 value) { return value; }
EMULATOR_INLINE __hip_bfloat16 __float2bfloat16(float value) { return value; }
EMULATOR_INLINE __hip_bfloat16 __double2bfloat16(double value) { return value; }
EMULATOR_INLINE float2 __bfloat1622float2(__hip_bfloat162 pair) { return {pair.x, pair.y}; }
EMULATOR_INLINE __hip_bfloat162 __float22bfloat162_rn(float2 pair) { return {pair.x, pair.y}; }
EMULATOR_INLINE __hip_bfloat162 __bfloat162bfloat162(__hip_bfloat16 value) { return {value, value}; }
EMULATOR_INLINE __hip_bfloat162 __halves2bfloat162(__hip_bfloat16 x, __hip_bfloat16 y) { return {x, y}; }
EMULATOR_INLINE __hip_bfloat16 __low2bfloat16(__hip_bfloat162 pair) { return pair.x; }
EMULATOR_INLINE __hip_bfloat16 __high2bfloat16(__hip_bfloat162 pair) { return pair.y; }
EMULATOR_INLINE __hip_bfloat162 __lows2bfloat162(__hip_bfloat162 a, __hip_bfloat162 b) { return {a.x, b.x}; }
EMULATOR_INLINE __hip_bfloat162 __highs2bfloat162(__hip_bfloat162 a, __hip_bfloat162 b) { return {a.y, b.y}; }
EMULATOR_INLINE float __low2float(__hip_bfloat162 pair) { return pair.x; }
EMULATOR_INLINE float __high2float(__hip_bfloat162 pair) { return pair.y; }

EMULATOR_INLINE unsigned short __bfloat16_as_ushort(__hip_bfloat16 value) { return value.bits; }
EMULATOR_INLINE short __bfloat16_as_short(__hip_bfloat16 value) { return short(value.bits); }
EMULATOR_INLINE __hip_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __hip_bfloat16_raw{bits}; }
EMULATOR_INLINE __hip_bfloat16 __short_as_bfloat16(short bits) { return __hip_bfloat16_raw{uint16_t(bits)}; }
