// What HIP 5.2 lacks and ggml's headers name. MMQ uses none of it.
#pragma once

#include <hip/hip_bfloat16.h>

typedef hip_bfloat16 __hip_bfloat16;
struct __hip_bfloat162 { __hip_bfloat16 x, y; };

__device__ __half2 __shfl_xor(__half2 value, int mask, int width);
__device__ __half2 __shfl_up(__half2 value, unsigned delta, int width);
__device__ __half __hmax(__half a, __half b);
