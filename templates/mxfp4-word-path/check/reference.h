// mxfp4 from its definition, sharing no code with any kernel.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

// Value `index` of a matrix: two e2m1 codes a byte, low nibble first, and one E8M0 scale for 32 values.
inline double dequantized(const uint8_t * codes, const uint8_t * scales, size_t index) {
    const int code = codes[index / 2] >> (index % 2 * 4) & 15;
    const int exponent = code >> 1 & 3, mantissa = code & 1;
    const double magnitude = exponent == 0 ? 0.5 * mantissa : (1 + 0.5 * mantissa) * (1 << (exponent - 1));
    const int scale = scales[index / 32];
    return (code & 8 ? -magnitude : magnitude) * (scale == 255 ? INFINITY : std::ldexp(1.0, scale - 127));
}
