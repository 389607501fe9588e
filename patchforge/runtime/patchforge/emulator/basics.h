// The few HIP names that every harness may count on. Add none: older harnesses define the others themselves.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "device.h"
#include "inlining.h"

#include "../bfloat16.h"

// Aligned as on a GPU, so that the sanitizer sees a misaligned vector access.
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

EMULATOR_INLINE constexpr uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
EMULATOR_INLINE constexpr uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }

template <typename To, typename From>
EMULATOR_INLINE To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(static_cast<void *>(&to), &from, sizeof(to));
    return to;
}

namespace emulator {

// For a parameter that takes the type of another.
template <typename T>
using Same = typename std::enable_if<true, T>::type;

#ifdef __FLT16_MAX__

EMULATOR_ROUTINE uint16_t half_from_float(float value) { return same_bits<uint16_t>(_Float16(value)); }
EMULATOR_ROUTINE float float_from_half(uint16_t bits) { return same_bits<_Float16>(bits); }

#else

EMULATOR_ROUTINE uint16_t half_from_float(float value) {
    const uint32_t sign = same_bits<uint32_t>(value) >> 16 & 0x8000;
    const float size = std::fabs(value);
    if (!(size < 65520.0f)) {
        return uint16_t(sign | (size == size ? 0x7c00 : 0x7e00));
    }
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    // A mantissa that rounds up to 2.0 carries into the exponent by itself.
    return uint16_t(sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent)))));
}

EMULATOR_ROUTINE float float_from_half(uint16_t bits) {
    const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) {
        return same_bits<float>(sign | 0x7f800000 | rest);
    }
    return (bits & 0x7c00) ? same_bits<float>(sign | (rest + (112u << 23))) : (sign ? -0x1p-24f : 0x1p-24f) * (bits & 0x3ff);
}

#endif

// Rounding this float to a narrower format gives what rounding the double would.
EMULATOR_ROUTINE float rounded_to_odd(double value) {
    const float nearest = float(value);
    if (nearest == value || value != value) {
        return nearest;
    }
    return same_bits<float>((same_bits<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value))) | 1);
}

EMULATOR_ROUTINE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result = 0;
    for (int byte = 0; byte < 4; ++byte) {
        result |= uint32_t((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
    }
    return result;
}

// The hardware ignores the upper bits of a lane's number.
template <typename T>
EMULATOR_INLINE T shuffle(T value, int from, int line) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    bits = read_lane(bits, from & (wave_size - 1), line);
    __builtin_memcpy(static_cast<void *>(&value), &bits, sizeof(T));
    return value;
}

template <typename T, typename Change>
EMULATOR_INLINE T change_atomically(T * place, Change change) {
    begin_atomic();
    const T before = *place;
    *place = change(before);
    end_atomic();
    return before;
}

// To a GPU's min and max, -0 is below 0.
template <typename T>
EMULATOR_INLINE constexpr bool is_below(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
        return a == b ? __builtin_copysign(1, a) < __builtin_copysign(1, b) : a < b;
    } else {
        return a < b;
    }
}

// An atomic sum may overflow, and the sanitizer must not object.
template <typename T>
EMULATOR_INLINE T wrapping_sum(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
        return T(uint64_t(a) + uint64_t(b));
    } else {
        return T(a + b);
    }
}

} // namespace emulator

struct __half {
    uint16_t bits;

    __half() = default;
    EMULATOR_INLINE __half(float value) : bits(emulator::half_from_float(value)) {}

    template <typename Double, std::enable_if_t<std::is_same_v<Double, double>, int> = 0>
    EMULATOR_INLINE __half(Double value) : __half(emulator::rounded_to_odd(value)) {}

    EMULATOR_INLINE operator float() const { return emulator::float_from_half(bits); }
};

struct alignas(4) __half2 {
    __half x, y;

    __half2() = default;
    EMULATOR_INLINE constexpr __half2(__half x, __half y) : x(x), y(y) {}
};

EMULATOR_INLINE __half __ushort_as_half(uint16_t bits) { return same_bits<__half>(bits); }
EMULATOR_INLINE float __half2float(__half value) { return value; }
EMULATOR_INLINE __half __float2half(float value) { return value; }
EMULATOR_INLINE float __low2float(__half2 pair) { return pair.x; }
EMULATOR_INLINE float __high2float(__half2 pair) { return pair.y; }
EMULATOR_INLINE float __uint_as_float(uint32_t bits) { return same_bits<float>(bits); }
EMULATOR_INLINE uint32_t __float_as_uint(float value) { return same_bits<uint32_t>(value); }
EMULATOR_INLINE uint32_t __umulhi(uint32_t a, uint32_t b) { return uint32_t(uint64_t(a) * b >> 32); }
EMULATOR_INLINE uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) { return emulator::pick_bytes(low, high, selector); }

// As with fminf and fmaxf, a number wins against NaN.
template <typename A, typename B, typename Common = std::common_type_t<A, B>>
EMULATOR_INLINE constexpr Common min(A a, B b) { return emulator::is_below(Common(b), Common(a)) || a != a ? Common(b) : Common(a); }

template <typename A, typename B, typename Common = std::common_type_t<A, B>>
EMULATOR_INLINE constexpr Common max(A a, B b) { return emulator::is_below(Common(a), Common(b)) || a != a ? Common(b) : Common(a); }

template <typename T>
EMULATOR_INLINE T atomicAdd(T * total, emulator::Same<T> amount) {
    return emulator::change_atomically(total, [=](T before) { return emulator::wrapping_sum(before, amount); });
}

EMULATOR_INLINE void __syncthreads(int line = __builtin_LINE()) { emulator::wait_for_block(false, line); }

// A lane may read from an earlier group of `width` lanes. For a later one it keeps its own value.
template <typename T>
EMULATOR_INLINE T __shfl_xor(T value, int mask, int width = emulator::wave_size, int line = __builtin_LINE()) {
    const int partner = emulator::lane ^ mask;
    return emulator::shuffle(value, partner < ((emulator::lane + width) & -width) ? partner : emulator::lane, line);
}
