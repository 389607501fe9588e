// GPU kernels as host C++: the language's keywords, types and intrinsics on top of fibres.
#pragma once

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so one copy serves them all.
#define __shared__ static

#include "bfloat16.h"
#include "fibres.h"

#define EMULATED_LAUNCH(configuration, ...) emulator::launch(emulator::Launch configuration, [&] { __VA_ARGS__; })
#define EMULATED_DYNAMIC_SHARED(type, name) type * const name = static_cast<type *>(emulator::dynamic_shared)

// Aligned as on a GPU, so that the sanitizer sees a misaligned vector access.
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }

template <typename To, typename From>
To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

struct __half {
    uint16_t bits;

    __half() = default;

    __half(float value) {
        const uint32_t sign = same_bits<uint32_t>(value) >> 16 & 0x8000;
        const float size = std::fabs(value);
        if (!(size < 65520.0f)) {
            bits = uint16_t(sign | (size == size ? 0x7c00 : 0x7e00));
            return;
        }
        const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
        // A mantissa that rounds up to 2.0 carries into the exponent by itself.
        bits = uint16_t(sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent)))));
    }

    operator float() const {
        const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << 13;
        if ((bits & 0x7c00) == 0x7c00) {
            return same_bits<float>(sign | 0x7f800000 | rest);
        }
        return (bits & 0x7c00) ? same_bits<float>(sign | (rest + (112u << 23))) : (sign ? -0x1p-24f : 0x1p-24f) * (bits & 0x3ff);
    }
};

struct alignas(4) __half2 { __half x, y; };

#define _Float16 __half

inline __half __ushort_as_half(uint16_t bits) { return same_bits<__half>(bits); }
inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline float __low2float(__half2 pair) { return pair.x; }
inline float __high2float(__half2 pair) { return pair.y; }
inline float __uint_as_float(uint32_t bits) { return same_bits<float>(bits); }
inline uint32_t __float_as_uint(float value) { return same_bits<uint32_t>(value); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint32_t(uint64_t(a) * b >> 32); }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result = 0;
    for (int byte = 0; byte < 4; ++byte) {
        result |= uint32_t((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
    }
    return result;
}

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) { return a < b ? a : b; }

template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }

template <typename T>
T atomicAdd(T * total, T amount) { return (*total += amount) - amount; }

inline void __syncthreads() { emulator::wait_for_block(); }

template <typename T>
T __shfl_xor(T value, int mask, int = WARP_SIZE) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof(T));
    bits = emulator::exchange(bits, mask);
    memcpy(&value, &bits, sizeof(T));
    return value;
}

namespace harness {

using Stream = void *;

inline void * device_allocate(size_t bytes) { return memset(malloc(bytes ? bytes : 1), 0xa5, bytes); }
inline void device_free(void * data) { free(data); }
inline void device_synchronize() {}

inline void device_copy(void * to, const void * from, size_t bytes) {
    if (bytes) {
        memcpy(to, from, bytes);
    }
}

} // namespace harness
