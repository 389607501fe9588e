#include "api.h"

constexpr int threads = 64;

static __device__ int unused(int value) {
    return value + 1;
}

static __global__ void scale_kernel(const int * x, int * y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) {
        return;
    }
    if (n > 100000) {
        y[i] = 0;
    }
#ifdef __GFX9__
    y[i] = x[i] << 1;
#else
    y[i] = 2 * x[i];
#endif
}

void scale(const int * x, int * y, int n) {
    scale_kernel<<<(n + threads - 1) / threads, threads>>>(x, y, n);
}
