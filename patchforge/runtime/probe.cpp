// The smallest harness. If this does not compile, link or run, the machine is at fault and no patch is.
#define WARP_SIZE 32
#include <patchforge/harness.h>

__global__ void write_root(float * values) {
    values[threadIdx.x] = sqrtf(values[threadIdx.x]);
}

int main() {
    const harness::Buffer<float> values(std::vector<float>{4, 9});
    write_root<<<1, 2>>>(values.get());
    if (values.read() != std::vector<float>{2, 3}) {
        harness::fail("a kernel that takes two square roots got them wrong");
    }
}
