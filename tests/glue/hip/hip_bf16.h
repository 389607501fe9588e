// What HIP 5.2 lacks and ggml's headers name. MMQ does no bfloat16 arithmetic.
#pragma once

#include <hip/hip_bfloat16.h>

typedef hip_bfloat16 __hip_bfloat16;
struct __hip_bfloat162 { __hip_bfloat16 x, y; };
