// Half precision, beyond what basics.h has.
#pragma once

#include "short_floats.h"

using half = __half;
using half2 = __half2;

// A double holds enough of the sum for it to be rounded only once.
EMULATOR_INLINE __half __hfma(__half a, __half b, __half c) { return double(a) * double(b) + double(c); }

EMULATOR_SHORT_FLOAT(__half, __half2)
EMULATOR_OPPOSITE_COMPARISONS(__half)

namespace emulator {

EMULATOR_ROUTINE float2 floats_from_halves(__half2 pair) { return {pair.x, pair.y}; }
EMULATOR_ROUTINE __half2 halves_from_floats(float x, float y) { return {x, y}; }

} // namespace emulator

EMULATOR_INLINE __half2 make_half2(__half x, __half y) { return {x, y}; }
EMULATOR_INLINE __half2 __halves2half2(__half x, __half y) { return {x, y}; }
EMULATOR_INLINE __half2 __half2half2(__half value) { return {value, value}; }
EMULATOR_INLINE __half __low2half(__half2 pair) { return pair.x; }
EMULATOR_INLINE __half __high2half(__half2 pair) { return pair.y; }
EMULATOR_INLINE __half2 __low2half2(__half2 pair) { return {pair.x, pair.x}; }
EMULATOR_INLINE __half2 __high2half2(__half2 pair) { return {pair.y, pair.y}; }
EMULATOR_INLINE __half2 __lows2half2(__half2 a, __half2 b) { return {a.x, b.x}; }
EMULATOR_INLINE __half2 __highs2half2(__half2 a, __half2 b) { return {a.y, b.y}; }

EMULATOR_INLINE float2 __half22float2(__half2 pair) { return emulator::floats_from_halves(pair); }
EMULATOR_INLINE __half2 __floats2half2_rn(float x, float y) { return emulator::halves_from_floats(x, y); }
EMULATOR_INLINE __half2 __float22half2_rn(float2 pair) { return __floats2half2_rn(pair.x, pair.y); }
EMULATOR_INLINE __half2 __float2half2_rn(float value) { return __floats2half2_rn(value, value); }
EMULATOR_INLINE __half __float2half_rn(float value) { return value; }
EMULATOR_INLINE __half __int2half_rn(int value) { return float(value); }
EMULATOR_INLINE __half __uint2half_rn(unsigned value) { return float(value); }
EMULATOR_INLINE __half __short2half_rn(short value) { return float(value); }
EMULATOR_INLINE __half __ushort2half_rn(unsigned short value) { return float(value); }

inline __half __float2half_rz(float value) {
    const __half nearest = value;
    return __ushort_as_half(nearest.bits - (fabsf(nearest) > fabsf(value)));
}

EMULATOR_INLINE int __half2int_rz(__half value) { return __float2int_rz(value); }
// HIP truncates here, whatever the name says.
EMULATOR_INLINE int __half2int_rn(__half value) { return __float2int_rz(value); }

EMULATOR_INLINE unsigned short __half_as_ushort(__half value) { return value.bits; }
EMULATOR_INLINE short __half_as_short(__half value) { return short(value.bits); }
EMULATOR_INLINE __half __short_as_half(short bits) { return __ushort_as_half(uint16_t(bits)); }
