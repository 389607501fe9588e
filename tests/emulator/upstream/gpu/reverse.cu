#include "api.h"

static __global__ void reverse_kernel(const int * x, int * y, int n) {
    extern __shared__ int row[];
    row[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = row[n - 1 - threadIdx.x];
}

void reverse(const int * x, int * y, int n) {
    reverse_kernel<<<1, n, n * sizeof(int)>>>(x, y, n);
}
