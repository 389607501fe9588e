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
        float value;
#ifdef __CUDA_ARCH__
        // A shift would cost nvcc two instructions for the upper half of a register, where AMD needs one.
        asm("mov.b32 %0, {0, %1};" : "=f"(value) : "h"(data));
#else
        const uint32_t bits = uint32_t(data) << 16;
        memcpy(&value, &bits, sizeof(value));
#endif
        return value;
    }
};
