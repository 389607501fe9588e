// The 8-bit floats: the Open Compute Project's two, and AMD's "fnuz" two, whose only NaN stands where -0 would.
#pragma once

#include "bfloats.h"
#include "halves.h"

using __hip_fp8_storage_t = unsigned char;

enum __hip_fp8_interpretation_t { __HIP_E4M3, __HIP_E5M2, __HIP_E4M3_FNUZ, __HIP_E5M2_FNUZ };
enum __hip_saturation_t { __HIP_NOSAT, __HIP_SATFINITE };

namespace emulator {

struct SmallFormat {
    int mantissa_bits, bias;
    // The code of the largest finite value.
    int largest;
    bool has_infinity, has_negative_zero;
};

// In the order of __hip_fp8_interpretation_t.
constexpr SmallFormat small_formats[] = {
    {3, 7, 0x7e, false, true}, {2, 15, 0x7b, true, true}, {3, 8, 0x7f, false, false}, {2, 16, 0x7f, false, false},
};

EMULATOR_ROUTINE float float_from_small(uint8_t bits, __hip_fp8_interpretation_t kind) {
    const SmallFormat & format = small_formats[kind];
    const int code = bits & 0x7f, exponent = code >> format.mantissa_bits, one = 1 << format.mantissa_bits;
    float size = ldexpf(float(exponent ? one + code % one : code), max(exponent, 1) - format.bias - format.mantissa_bits);
    if (code > format.largest || (bits == 0x80 && !format.has_negative_zero)) {
        size = format.has_infinity && code == format.largest + 1 ? INFINITY : NAN;
    }
    return bits & 0x80 ? -size : size;
}

EMULATOR_ROUTINE uint8_t small_from_float(float value, __hip_saturation_t saturation, __hip_fp8_interpretation_t kind) {
    const SmallFormat & format = small_formats[kind];
    const int sign = std::signbit(value) ? 0x80 : 0;
    const uint8_t not_a_number = format.has_negative_zero ? sign | 0x7f : 0x80;
    const uint8_t too_large = format.has_infinity ? sign | (format.largest + 1) : not_a_number;
    if (!std::isfinite(value)) {
        return std::isnan(value) ? not_a_number : too_large;
    }
    // HIP looks at the range before it rounds.
    if (fabsf(value) > float_from_small(uint8_t(format.largest), kind)) {
        return saturation == __HIP_SATFINITE ? sign | format.largest : too_large;
    }
    const int exponent = max(value ? ilogbf(value) : -format.bias, 1 - format.bias);
    // A mantissa that rounds up to 2.0 carries into the exponent by itself.
    const int code = ((exponent + format.bias - 1) << format.mantissa_bits) + int(rintf(ldexpf(fabsf(value), format.mantissa_bits - exponent)));
    return code || format.has_negative_zero ? sign | code : 0;
}

template <__hip_fp8_interpretation_t kind>
struct SmallFloat {
    __hip_fp8_storage_t __x;

    SmallFloat() = default;

    template <typename Number, std::enable_if_t<std::is_convertible_v<Number, float>, int> = 0>
    EMULATOR_INLINE SmallFloat(Number value) : __x(small_from_float(rounded_to_odd(double(value)), __HIP_SATFINITE, kind)) {}

    EMULATOR_INLINE operator float() const { return float_from_small(__x, kind); }
};

template <__hip_fp8_interpretation_t kind>
struct alignas(2) SmallPair {
    unsigned short __x;

    SmallPair() = default;
    EMULATOR_INLINE SmallPair(float2 pair) : __x(SmallFloat<kind>(pair.x).__x | SmallFloat<kind>(pair.y).__x << 8) {}

    EMULATOR_INLINE operator float2() const { return {float_from_small(uint8_t(__x), kind), float_from_small(__x >> 8, kind)}; }
    EMULATOR_INLINE operator __half2() const { return __float22half2_rn(*this); }
};

} // namespace emulator

using __hip_fp8_e4m3 = emulator::SmallFloat<__HIP_E4M3>;
using __hip_fp8_e5m2 = emulator::SmallFloat<__HIP_E5M2>;
using __hip_fp8_e4m3_fnuz = emulator::SmallFloat<__HIP_E4M3_FNUZ>;
using __hip_fp8_e5m2_fnuz = emulator::SmallFloat<__HIP_E5M2_FNUZ>;
using __hip_fp8x2_e4m3 = emulator::SmallPair<__HIP_E4M3>;
using __hip_fp8x2_e5m2 = emulator::SmallPair<__HIP_E5M2>;

EMULATOR_INLINE __hip_fp8_storage_t __hip_cvt_float_to_fp8(float value, __hip_saturation_t saturation, __hip_fp8_interpretation_t kind) {
    return emulator::small_from_float(value, saturation, kind);
}
