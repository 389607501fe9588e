// The thin layer that lets nvcc compile HIP kernels.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "bfloat16.h"

// nvcc 13.0 crashes on _Float16 in device code.
#define _Float16 __half

template <typename T>
__device__ __forceinline__ T __shfl_xor(T value, int mask, int width = 32) {
    return __shfl_xor_sync(0xffffffff, value, mask, width);
}

#define GPU(name) cuda##name
#include "gpu.h"
