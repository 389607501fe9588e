static __device__ float load(const float * x) {
    return x[0];
}

__global__ void scale(const float * x, float * out) {
    out[0] = load(x) * (2.0f);
}

__global__ void shift(const float * x, float * out) {
    out[0] = load(x) + 1.0f;
}

__global__ void unlifted(float * out) {
    out[0] = 2.0f;
}
