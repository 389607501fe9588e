__global__ void demo(const int * x, int * y) {
    __shared__ int shared;
    if (threadIdx.x % 32 == 0) shared = 1;
    __syncthreads();
    y[threadIdx.x % 32] = x[31 - threadIdx.x % 32] + 0*__shfl_xor(shared, 0);
}
