// HIP's bfloat16, where there is no HIP.
#pragma once

struct hip_bfloat16 {
    uint16_t data;

    hip_bfloat16() = default;

    __host__ __device__ explicit hip_bfloat16(float value) {
        uint32_t bits;
        memcpy(&bits, &value, sizeof(bits));
        const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
        data = uint16_t(is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }

    __host__ __device__ operator float() const {
        const uint32_t bits = uint32_t(data) << 16;
        float value;
        memcpy(&value, &bits, sizeof(value));
        return value;
    }
};
