#include <hip/hip_runtime.h>

enum kind { SMALL, LARGE, HUGE_ };

static __device__ const int bonus[2] = {0, 5};

static constexpr __device__ int steps(kind size) {
    switch (size) {
        case SMALL: return 1;
        case LARGE: return 2;
        default:    return 4;
    }
}

template <kind size, typename T>
static __global__ void scale(T * x) {
    constexpr int count = steps(size);
    T sum = 0;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
        sum += x[i];
    }
    if (size == HUGE_) {
        sum += bonus[int(sum) & 1];
    }
    x[7] = sum;
}

float scale_on_gpu(int n) {
    float x[8] = {float(n)};
    if (n < 2) {
        hipLaunchKernelGGL((scale<SMALL, float>), 1, 1, 0, 0, x);
    } else if (n < 100) {
        hipLaunchKernelGGL((scale<LARGE, float>), 1, 1, 0, 0, x);
    } else {
        hipLaunchKernelGGL((scale<HUGE_, float>), 1, 1, 0, 0, x);
    }
    return x[7];
}
