// Blocks run one after another, so a grid cannot wait for itself. The device says that it has no cooperative launch.
#pragma once

#include "hip_runtime.h"

namespace cooperative_groups {

struct thread_block {
    void sync() const { __syncthreads(); }
    unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
    unsigned thread_rank() const { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
    dim3 group_index() const { return blockIdx; }
    dim3 thread_index() const { return threadIdx; }
};

struct grid_group {
    void sync() const { emulator::lack("a barrier for the whole grid"); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }

} // namespace cooperative_groups
