#include "mmq.cuh"

__global__ void copy(const float * x, float * y) {
    y[threadIdx.x] = x[threadIdx.x];
}
