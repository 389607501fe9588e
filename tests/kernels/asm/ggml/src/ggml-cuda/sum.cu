#include "mmq.cuh"

template <type T>
__global__ void sum(const float * x, const unsigned char * codes, float * y, int n) {
    float sum = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < n; i += 32) {
        if (T == TYPE_PLAIN) {
            sum += x[i];
        } else {
            sum += values[codes[i] & 15];
        }
    }
    y[threadIdx.x] = sum;
}

__global__ void complain() {
    printf("no code at line %d\n", __LINE__);
}

void launch(const float * x, const unsigned char * codes, float * y) {
    sum<TYPE_PLAIN><<<1, 32>>>(x, codes, y, 64);
    sum<TYPE_CODED><<<1, 32>>>(x, codes, y, 64);
}
