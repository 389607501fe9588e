// MLX's float formats from their definitions, sharing no code with any kernel.
#include <cmath>
#include <cstddef>
#include <cstdint>

enum class Format { mxfp4, mxfp8, nvfp4, affine };

constexpr int bits_of(Format format) { return format == Format::mxfp8 ? 8 : 4; }
constexpr int group_size_of(Format format) { return format == Format::nvfp4 ? 16 : format == Format::affine ? 64 : 32; }

inline double minifloat(int code, int exponent_bits, int mantissa_bits) {
    const int exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1), bias = (1 << (exponent_bits - 1)) - 1;
    const double fraction = std::ldexp(code & ((1 << mantissa_bits) - 1), -mantissa_bits);
    const double magnitude = exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

// Value `index` of a matrix. Codes are e2m1, low nibble first, or e4m3 in mxfp8. Scales are E8M0, or e4m3 in nvfp4.
inline double dequantized(const uint8_t * codes, const uint8_t * scales, size_t index, Format format = Format::mxfp4) {
    const int scale = scales[index / group_size_of(format)];
    const double value = format == Format::mxfp8 ? minifloat(codes[index], 4, 3) : minifloat(codes[index / 2] >> (index % 2 * 4) & 15, 2, 1);
    return value * (format == Format::nvfp4 ? minifloat(scale, 4, 3) : scale == 255 ? INFINITY : std::ldexp(1.0, scale - 127));
}
