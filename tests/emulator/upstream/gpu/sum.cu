#include "api.h"

static __global__ void sum_kernel(const int * x, int * y) {
    int total = x[threadIdx.x];
    for (int distance = 16; distance; distance /= 2) {
        total += __shfl_xor(total, distance, 32);
    }
    y[threadIdx.x] = total;
}

void sum(const int * x, int * y, int n) {
    sum_kernel<<<1, n>>>(x, y);
}
