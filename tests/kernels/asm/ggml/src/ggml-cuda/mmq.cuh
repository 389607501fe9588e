#pragma once
#ifdef GGML_USE_HIP
#include <hip/hip_runtime.h>
#endif
#include <cstdio>

enum type { TYPE_PLAIN, TYPE_CODED = 7 };
static const __device__ signed char values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -9, -12};
